"""Walk one model's programs for two batch sizes side by side, and label every value.

Constants are computed and compared as data. All other ops must match one for one, apart from sizes along the batch.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tfcompile_py.ir import Block, Op, Program, Value
from tfcompile_py.ir.dataflow import needed_ops, uses
from tfcompile_py.variants.batching import rules
from tfcompile_py.variants.batching.labels import (
    MIXES,
    PLACED,
    SIZED,
    Flaw,
    Label,
    Rows,
    blame,
    divisors,
    label_constant,
    same_bits,
)

_SIZES_ALONG_OPERAND = ("start_indices", "limit_indices", "slice_sizes")
_NEVER_CONSTANT = ("rng", "set_dimension_size")


class _DifferentPrograms(Exception):
    def __init__(self, flaw: Flaw) -> None:
        self.flaw = flaw


class Proof:
    """`op` and `value` belong to the program for the larger batch, and `twin` is the same thing in the other."""

    def __init__(self, small: int, large: int) -> None:
        self._batches = small, large
        self._constants: dict[Value, np.ndarray] = {}
        self._twins: dict[Value, Value] = {}
        self._labels: dict[Value, Label] = {}
        self._varying: dict[Block, list[Op]] = {}

    def compare(self, small: Program, large: Program) -> str | None:
        """The first reason why the rows of some result are not independent, if there is one."""
        pairs = zip(large.body.arguments, small.body.arguments, strict=True)
        arguments: list[Label] = [None if value.shape == twin.shape else Rows(0) for value, twin in pairs]
        fetching = Op("return", [], [], location=", ".join(port.name for port in large.signature.fetches))
        try:
            labels = self._block(large.body, small.body, arguments, fetching)
        except _DifferentPrograms as difference:
            return difference.flaw.reason
        labels = [blame(fetching, PLACED) if isinstance(label, Rows) and label.numbered else label for label in labels]
        return next((label.reason for label in labels if isinstance(label, Flaw)), None)

    def _varying_ops(self, block: Block) -> list[Op]:
        """Compute the block's constants, and return its other ops."""
        from tfcompile_py.interpreter import evaluate

        if block not in self._varying:
            self._varying[block] = []
            for op in needed_ops(block.ops, block.results):
                inputs = {value: self._constants[value] for value in uses(op) if value in self._constants}
                fixed = not any(inner.name in _NEVER_CONSTANT for inner in Block([], [op], []).walk())
                if fixed and inputs.keys() == set(uses(op)):
                    results = evaluate(op, [inputs[operand] for operand in op.operands], inputs)
                    self._constants.update(zip(op.results, results, strict=True))
                else:
                    self._varying[block].append(op)
        return self._varying[block]

    def _block(self, block: Block, other: Block, arguments: Sequence[Label], owner: Op) -> list[Label]:
        self._define(block.arguments, other.arguments, arguments)
        ops, twins = self._varying_ops(block), self._varying_ops(other)
        for op, twin in zip(ops, twins, strict=False):
            if _outline(op) != _outline(twin):
                raise self._difference(op)
            self._define(op.results, twin.results, self._op(op, twin))
        if len(ops) != len(twins):
            raise self._difference(max(ops, twins, key=len)[min(len(ops), len(twins))])
        return [self._use(value, twin, owner) for value, twin in zip(block.results, other.results, strict=True)]

    def _difference(self, op: Op) -> _DifferentPrograms:
        flaws = [label for value in op.operands if isinstance(label := self._labels.get(value), Flaw)]
        return _DifferentPrograms(flaws[0] if flaws else blame(op, SIZED))

    def _define(self, values: Sequence[Value], twins: Sequence[Value], labels: Sequence[Label]) -> None:
        self._twins.update(zip(values, twins, strict=True))
        self._labels.update(zip(values, labels, strict=True))

    def _grown_axes(self, value: Value, twin: Value) -> list[int] | None:
        """None unless every size that differs is in proportion to the batch."""
        if (len(value.shape), value.dtype) != (len(twin.shape), twin.dtype):
            return None
        small, large = self._batches
        sizes = {
            axis: pair for axis, pair in enumerate(zip(value.shape, twin.shape, strict=True)) if pair[0] != pair[1]
        }
        in_step = all(size % large == 0 and size // large * small == other for size, other in sizes.values())
        return list(sizes) if in_step else None

    def _use(self, value: Value, twin: Value, user: Op) -> Label:
        if value not in self._constants or twin not in self._constants:
            if self._twins.get(value) is not twin:
                raise self._difference(user)
            return self._labels[value]
        axes, arrays = self._grown_axes(value, twin), (self._constants[twin], self._constants[value])
        if axes == []:
            return None if same_bits(*arrays) else blame(user, SIZED)
        if axes is None or len(axes) > 1:
            return blame(user, SIZED)
        uniform = same_bits(arrays[1], arrays[1].take([0], axes[0]))
        return label_constant(arrays, self._batches, axes[0]) or blame(user, SIZED if uniform else PLACED)

    def _op(self, op: Op, twin: Op) -> Sequence[Label]:
        operands = [self._use(value, other, op) for value, other in zip(op.operands, twin.operands, strict=True)]
        if op.name == "while":
            return self._while(op, twin, operands)
        if op.name == "case":
            branches = [self._block(*regions, [], op) for regions in zip(op.regions, twin.regions, strict=True)]
            return [operands[0] or _merge(op, labels) for labels in zip(*branches, strict=True)]
        if op.name == "optimization_barrier":
            return operands
        for region, other in zip(op.regions, twin.regions, strict=True):
            operands += filter(None, self._block(region, other, [None] * len(region.arguments), op))
        return [self._plain_op(op, twin, _that_matter(op, operands))] * len(op.results)

    def _while(self, op: Op, twin: Op, labels: list[Label]) -> list[Label]:
        """Weaken the labels until an iteration preserves them."""
        while True:
            after = self._block(op.regions[1], twin.regions[1], labels, op)
            merged = [_merge(op, pair) for pair in zip(labels, after, strict=True)]
            if merged == labels:
                break
            labels = merged
        (condition,) = self._block(op.regions[0], twin.regions[0], labels, op)
        return [condition or label for label in labels]

    def _plain_op(self, op: Op, twin: Op, labels: Sequence[Label]) -> Label:
        if flaws := [label for label in labels if isinstance(label, Flaw)]:
            return flaws[0]
        operands = [label if isinstance(label, Rows) else None for label in labels]
        if any(rows and rows.numbered and not rules.accepts_row_numbers(op, i) for i, rows in enumerate(operands)):
            return blame(op, PLACED)
        axes, *others = (self._grown_axes(*pair) for pair in zip(op.results, twin.results, strict=True))
        if axes is None or len(axes) > 1 or any(other != axes for other in others):
            return blame(op, MIXES if any(operands) else SIZED)
        batch, label = self._batches[1], None
        if any(operands):
            label = rules.carry(op, operands, batch, axes[0]) if axes else None
            if not label or label.axis != axes[0]:
                return blame(op, MIXES)
        elif axes and op.name in ("broadcast_in_dim", "rng"):
            label = Rows(axes[0], divisors(op.result.shape[axes[0]] // batch))
        elif axes:
            return blame(op, PLACED)
        elif op.name == "rng":
            return blame(op, "draws random numbers that all rows share")
        axis = operands[0].axis if operands and operands[0] else None
        same = _per_row(op, axis, batch) == _per_row(twin, axis, self._batches[0])
        return label if same else blame(op, SIZED)


def _outline(op: Op) -> tuple[Any, ...]:
    return op.name, len(op.operands), len(op.results), [len(region.arguments) for region in op.regions]


def _that_matter(op: Op, labels: list[Label]) -> list[Label]:
    """Forget operands that cannot affect the result: a slice of a whole axis starts at 0, wherever it is told to."""
    if op.name == "rng":
        return labels[:2]
    if op.name not in ("dynamic_slice", "dynamic_update_slice"):
        return labels
    whole, first_index = op.operands[0].shape, len(op.operands) - len(op.result.shape)
    part = op.result.shape if op.name == "dynamic_slice" else op.operands[1].shape
    starts = [None if whole[axis] == part[axis] else label for axis, label in enumerate(labels[first_index:])]
    return labels[:first_index] + starts


def _per_row(op: Op, axis: int | None, batch: int) -> dict[str, Any]:
    """The attributes, with sizes along the batch as shares of it."""
    attributes = dict(op.attributes)
    for key in _SIZES_ALONG_OPERAND:
        picks_one_row = op.name == "gather" and axis in _looked_up(op)
        if key in attributes and axis is not None and not picks_one_row:
            attributes[key] = [Fraction(size, batch) if at == axis else size for at, size in enumerate(attributes[key])]
    return attributes


def _looked_up(gather: Op) -> tuple[int, ...]:
    return *gather.attributes["start_index_map"], *gather.attributes["operand_batching_dims"]


def _merge(op: Op, labels: Sequence[Label]) -> Label:
    """The label of a value that may come from any of several places."""
    if flaws := [label for label in labels if isinstance(label, Flaw)]:
        return flaws[0]
    if not any(labels):
        return None
    return rules.meet([label if isinstance(label, Rows) else None for label in labels]) or blame(op, MIXES)
