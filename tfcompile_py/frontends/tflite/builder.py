"""A Writer with numpy's manners, which can also tell what is known at compile time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tfcompile_py import interpreter
from tfcompile_py.ir import Block, Op, TensorType, Value
from tfcompile_py.ir.writer import Writer
from tfcompile_py.limits import Limits

Operand = Value | np.ndarray | np.floating | float
_NEVER_KNOWN = ("while", "case", "rng")


class Entry(NamedTuple):
    """An element of a vector of integers: a number, plus perhaps an element of a value that is known only later."""

    number: int
    unknown: tuple[Value, int] | None = None


@dataclass
class Facts:
    """What the builders of one program share."""

    limits: Limits
    producers: dict[Value, Op] = field(default_factory=dict)
    constants: dict[Value, np.ndarray | None] = field(default_factory=dict)  # None until someone asks.


def lowest(dtype: np.dtype) -> float:
    return False if dtype.kind == "b" else np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def highest(dtype: np.dtype) -> float:
    return True if dtype.kind == "b" else np.iinfo(dtype).max if dtype.kind in "iu" else np.inf


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} among {rank}")
    return axis % rank


def with_size(shape: Sequence[int], axis: int, *sizes: int) -> tuple[int, ...]:
    """`shape` with one axis replaced by any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


class Builder(Writer):
    def __init__(self, facts: Facts, location: str = "") -> None:
        super().__init__([], location)
        self.facts = facts

    def op(self, name: str, *operands: Value, **keywords: Any) -> Value:
        result = super().op(name, *operands, **keywords)
        self.note(self.ops[-1])
        return result

    def results(self, name: str, *operands: Value, regions: Sequence[Block] = (), **attributes: Any) -> list[Value]:
        results = super().results(name, *operands, regions=regions, **attributes)
        self.note(self.ops[-1])
        return results

    def region(self, types: Sequence[TensorType], body: Callable[..., Sequence[Value]]) -> Block:
        inner, arguments = Builder(self.facts, self.location), [Value(type_) for type_ in types]
        return Block(arguments, inner.ops, list(body(inner, *arguments)))

    def note(self, op: Op) -> None:
        self.facts.limits.check("nodes", len(self.facts.producers), "the program")
        for result in op.results:
            self.check_size(result.shape, result.dtype)
            self.facts.producers[result] = op
            self.facts.constants.pop(result, None)  # An op is noted again once it has been padded.
            if op.name not in _NEVER_KNOWN and all(value in self.facts.constants for value in op.operands):
                self.facts.constants[result] = op.attributes.get("value")

    def check_size(self, shape: Sequence[int], dtype: np.dtype) -> None:
        if min(shape, default=0) < 0:
            raise ValueError(f"the shape {list(shape)} has a negative size")
        size = math.prod(filter(None, shape)) * dtype.itemsize
        self.facts.limits.check("tensor_bytes", size, f"the result of '{self.location}'")

    def known(self, value: Value) -> np.ndarray | None:
        """Its contents, if they do not depend on feeds or variables."""
        constants = self.facts.constants
        pending = [value] if value in constants else []
        while pending:
            op = self.facts.producers[pending[-1]]
            if constants[pending[-1]] is not None:
                pending.pop()
            elif missing := [operand for operand in op.operands if constants[operand] is None]:
                pending += missing
            else:
                operands = [np.asarray(constants[operand]) for operand in op.operands]
                constants.update(zip(op.results, interpreter.evaluate(op, operands), strict=True))
        return constants.get(value)

    def entries(self, vector: Value) -> list[Entry]:
        return [self._entry(vector, position) for position in range(vector.type.size)]

    def _entry(self, value: Value, position: int) -> Entry:
        if (array := self.known(value)) is not None:
            return Entry(int(array.flat[position]))
        op = self.facts.producers.get(value)
        if op and op.name == "reshape":
            return self._entry(op.operands[0], position)
        if op and op.name == "concatenate" and len(value.shape) == 1:
            return [entry for operand in op.operands for entry in self.entries(operand)][position]
        if op and op.name == "add":
            lhs, rhs = (self._entry(operand, position) for operand in op.operands)
            if not (lhs.unknown and rhs.unknown):
                return Entry(lhs.number + rhs.number, lhs.unknown or rhs.unknown)
        return Entry(0, (value, position))

    def scalar(self, entry: Entry) -> Value:
        if entry.unknown is None:
            return self.constant(entry.number, np.int32)
        value, position = entry.unknown
        element = self.reshape(self.cut(self.reshape(value, [-1]), 0, position, position + 1), ())
        return self.add(self.convert(element, np.int32), entry.number)

    def spread(self, operand: Value, shape: Sequence[int]) -> Value:
        return operand if operand.shape == tuple(shape) else self.broadcast(operand, shape)

    def _alike(self, operands: Sequence[Operand], *others: Value) -> list[Value]:
        """Broadcast as in numpy. Numbers and arrays take the dtype of the first value among the operands."""
        dtype = next(each.dtype for each in operands if isinstance(each, Value))
        shape = np.broadcast_shapes(*(getattr(each, "shape", ()) for each in (*operands, *others)))
        return [self.spread(x, shape) if isinstance(x, Value) else self.constant(x, dtype, shape) for x in operands]

    def apply(self, name: str, *operands: Operand) -> Value:
        return self.op(name, *self._alike(operands))

    def add(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply("add", lhs, rhs)

    def subtract(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply("subtract", lhs, rhs)

    def multiply(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply("multiply", lhs, rhs)

    def divide(self, lhs: Operand, rhs: Operand) -> Value:
        return self.apply("divide", lhs, rhs)

    def clip(self, operand: Value, low: float | None, high: float | None) -> Value:
        operand = operand if low is None else self.apply("maximum", operand, low)
        return operand if high is None else self.apply("minimum", operand, high)

    def test(self, lhs: Operand, direction: str, rhs: Operand) -> Value:
        return self.compare(direction, *self._alike([lhs, rhs]))

    def select(self, condition: Value, chosen: Operand, other: Operand) -> Value:
        choices = self._alike([chosen, other], condition)
        return self.op("select", self.spread(condition, choices[0].shape), *choices)

    def convert(self, operand: Value, dtype: DTypeLike) -> Value:
        return operand if operand.dtype == dtype else self.op("convert", operand, dtype=dtype)

    def iota(self, shape: Sequence[int], axis: int, dtype: DTypeLike = np.int32) -> Value:
        return self.op("iota", shape=shape, dtype=dtype, iota_dimension=axis)

    def reshape(self, operand: Value, shape: Sequence[int]) -> Value:
        """One size may be -1."""
        sizes = list(shape)
        if -1 in sizes:
            sizes[sizes.index(-1)] = operand.type.size // max(-math.prod(sizes), 1)
        return operand if operand.shape == tuple(sizes) else self.op("reshape", operand, shape=sizes)

    def expand(self, operand: Value, axis: int) -> Value:
        return self.reshape(operand, (*operand.shape[:axis], 1, *operand.shape[axis:]))

    def slice(self, operand: Value, ranges: Sequence[range]) -> Value:
        """Each range may be empty, or run backwards."""
        rising = [(each if each.step > 0 else each[::-1]) for each in ranges]
        spans = [(each[0], each[-1] + 1, each.step) if each else (0, 0, 1) for each in rising]
        if spans != [(0, size, 1) for size in operand.shape]:
            starts, limits, strides = zip(*spans, strict=True)
            operand = self.op("slice", operand, start_indices=starts, limit_indices=limits, strides=strides)
        return self.reverse(operand, [axis for axis, each in enumerate(ranges) if each.step < 0])

    def cut(self, operand: Value, axis: int, start: int, stop: int) -> Value:
        return self.slice(operand, [range(start, stop) if a == axis else range(n) for a, n in enumerate(operand.shape)])

    def reverse(self, operand: Value, axes: Sequence[int]) -> Value:
        return self.op("reverse", operand, dimensions=tuple(axes)) if axes else operand

    def concatenate(self, operands: Sequence[Value], axis: int) -> Value:
        return operands[0] if len(operands) == 1 else self.op("concatenate", *operands, dimension=axis)

    def pad(self, operand: Value, filler: Value, edges: Sequence[Sequence[int]]) -> Value:
        low, high = (tuple(pair[side] for pair in edges) for side in (0, 1))
        interior = (0,) * len(edges)
        return self.op("pad", operand, filler, edge_padding_low=low, edge_padding_high=high, interior_padding=interior)

    def _row_start(self, operand: Value, index: Value) -> list[Value]:
        return [index, *[self.constant(0, index.dtype)] * (len(operand.shape) - 1)]

    def row(self, operand: Value, index: Value) -> Value:
        sizes = (1, *operand.shape[1:])
        kept = self.op("dynamic_slice", operand, *self._row_start(operand, index), slice_sizes=sizes)
        return self.reshape(kept, sizes[1:])

    def with_row(self, operand: Value, index: Value, row: Value) -> Value:
        return self.op("dynamic_update_slice", operand, self.expand(row, 0), *self._row_start(operand, index))

    def take(self, operand: Value, indices: Value, axis: int, batches: int = 0) -> Value:
        """As numpy's `take`, for each of the first `batches` axes, which the operand and the indices share."""
        rank, inserted = len(operand.shape), len(indices.shape) - batches
        return self.op(
            "gather",
            operand,
            indices,
            offset_dims=(*range(batches, axis), *range(axis + inserted, rank - 1 + inserted)),
            collapsed_slice_dims=(axis,),
            operand_batching_dims=tuple(range(batches)),
            start_indices_batching_dims=tuple(range(batches)),
            start_index_map=(axis,),
            index_vector_dim=len(indices.shape),
            slice_sizes=tuple(1 if a == axis or a < batches else size for a, size in enumerate(operand.shape)),
        )

    def fold(self, name: str, operand: Value, axes: Sequence[int], keep: bool = False) -> Value:
        """Reduce by a binary op. With `keep`, the axes stay, with size 1."""
        result = self.reduce(name, operand, neutral(name, operand.dtype), sorted(axes)) if axes else operand
        return self.reshape(result, [1 if a in axes else n for a, n in enumerate(operand.shape)]) if keep else result

    def along(self, name: str, operand: Value, axes: Sequence[int]) -> Value:
        """A reduction, broadcast back to the operand's shape."""
        kept = [axis for axis in range(len(operand.shape)) if axis not in axes]
        return self.broadcast(self.fold(name, operand, axes), operand.shape, kept)

    def fold_windows(self, name: str, operand: Value, taps: Sequence[int], **attributes: Any) -> Value:
        initial, body = self.constant(neutral(name, operand.dtype), operand.dtype), self.combiner(name, operand.dtype)
        return self.op("reduce_window", operand, initial, regions=[body], window_dimensions=tuple(taps), **attributes)

    def project(self, operand: Value, weights: Value) -> Value:
        """Multiply the last axis by [outputs, inputs] weights."""
        last = len(operand.shape) - 1
        return self.op(
            "dot_general", operand, weights, lhs_contracting_dimensions=(last,), rhs_contracting_dimensions=(1,)
        )

    def loop(
        self, start: Sequence[Value], condition: Callable[..., Value], body: Callable[..., Sequence[Value]]
    ) -> list[Value]:
        """Both functions take a builder, then the values that are carried."""
        types = [value.type for value in start]
        regions = [self.region(types, lambda *arguments: [condition(*arguments)]), self.region(types, body)]
        return self.results("while", *start, regions=regions)


def neutral(name: str, dtype: np.dtype) -> float:
    """The number that a binary op leaves its other operand unchanged by."""
    if name in ("maximum", "minimum"):
        return lowest(dtype) if name == "maximum" else highest(dtype)
    return {"add": 0, "or": 0, "multiply": 1, "and": 1}[name]
