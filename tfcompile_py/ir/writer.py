"""Append ops to a block. Their result types come from the rules of `inference`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tfcompile_py.ir.inference import Malformed, infer
from tfcompile_py.ir.program import Block, Op, TensorType, Value
from tfcompile_py.ir.schema import fill_defaults


class Writer:
    def __init__(self, ops: list[Op], location: str = "") -> None:
        self.ops = ops
        self.location = location

    def append(
        self,
        name: str,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        regions: Sequence[Block] = (),
        **attributes: Any,
    ) -> list[Value]:
        results = [Value(type_) for type_ in types]
        self.ops.append(fill_defaults(Op(name, list(operands), results, attributes, list(regions), self.location)))
        return list(results)

    def op(
        self,
        name: str,
        *operands: Value,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        regions: Sequence[Block] = (),
        **attributes: Any,
    ) -> Value:
        """An op with one result. `shape` and `dtype` are needed only where its operands and attributes cannot tell."""
        # Rules check what is stated, so they find it in the result.
        result = Value(TensorType(() if shape is None else tuple(shape), np.dtype(bool if dtype is None else dtype)))
        op = fill_defaults(Op(name, list(operands), [result], attributes, list(regions), self.location))
        if shape is None or dtype is None:
            (known,) = infer(op)
            sizes, bounded = (known.shape, known.bounded) if shape is None else (result.shape, ())
            element = known.dtype if dtype is None else result.dtype
            if sizes is None or element is None:
                raise Malformed(f"{name} cannot tell its result's {'shape' if sizes is None else 'dtype'}")
            result.type = TensorType(sizes, element, bounded)
        self.ops.append(op)
        return result

    def results(self, name: str, *operands: Value, regions: Sequence[Block] = (), **attributes: Any) -> list[Value]:
        """An op with any number of results, whose types it can tell."""
        op = fill_defaults(Op(name, list(operands), [], attributes, list(regions), self.location))
        for known in infer(op):
            if known.shape is None or known.dtype is None:
                raise Malformed(f"{name} cannot tell the types of its results")
            op.results.append(Value(TensorType(known.shape, known.dtype, known.bounded)))
        self.ops.append(op)
        return list(op.results)

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None, shape: Sequence[int] | None = None) -> Value:
        array = np.asarray(value, dtype)
        array = array if shape is None else np.broadcast_to(array, tuple(shape))
        return self.op("constant", value=array)

    def broadcast(self, operand: Value, shape: Sequence[int], dimensions: Sequence[int] | None = None) -> Value:
        """By default the operand's axes become the last ones, as in numpy."""
        axes = range(len(shape) - len(operand.shape), len(shape)) if dimensions is None else dimensions
        return self.op("broadcast_in_dim", operand, shape=shape, broadcast_dimensions=tuple(axes))

    def transpose(self, operand: Value, permutation: Sequence[int]) -> Value:
        return self.op("transpose", operand, permutation=tuple(permutation))

    def compare(self, direction: str, lhs: Value, rhs: Value) -> Value:
        return self.op("compare", lhs, rhs, comparison_direction=direction)

    def region(self, types: Sequence[TensorType], body: Callable[..., Sequence[Value]]) -> Block:
        """A block whose results are `body(writer, *arguments)`."""
        inner, arguments = Writer([], self.location), [Value(type_) for type_ in types]
        return Block(arguments, inner.ops, list(body(inner, *arguments)))

    def combiner(self, name: str, dtype: np.dtype) -> Block:
        """The region of a reduction by one binary op."""
        return self.region([TensorType((), dtype)] * 2, lambda inner, lhs, rhs: [inner.op(name, lhs, rhs)])

    def reduce(self, name: str, operand: Value, initial: ArrayLike, dimensions: Sequence[int]) -> Value:
        start, body = self.constant(initial, operand.dtype), self.combiner(name, operand.dtype)
        return self.op("reduce", operand, start, regions=[body], dimensions=tuple(dimensions))
