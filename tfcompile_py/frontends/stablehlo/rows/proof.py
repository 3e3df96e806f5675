"""Label every value of a program in which the sizes that grow with the batch, and no others, are multiples of it."""

from collections.abc import Sequence

import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.frontends.protocol import RowProof
from tfcompile_py.frontends.rows import MIXES, PLACED, SHARED_NOISE, SIZED, Flaw, Numbers, Rows, divisors, meet
from tfcompile_py.frontends.stablehlo.rows import rules
from tfcompile_py.frontends.stablehlo.rows.sizes import FENCE
from tfcompile_py.ir import Block, Op, Program, Value

Label = Rows | Flaw | None  # None: the value has nothing to do with the batch.
_SMALL = 64  # The most elements of a constant that is computed.
_NEUTRAL = {"add": 0, "multiply": 1}


def _blame(op: Op, reason: str) -> Flaw:
    return Flaw(f"node {op.location!r} ({op.name}) {reason}" if op.location else f"a {op.name} op {reason}")


class Proof:
    def __init__(self, batch: int) -> None:
        self._batch = batch
        self._labels: dict[Value, Label] = {}
        self._producers: dict[Value, Op] = {}
        self._constants: dict[Value, np.ndarray | None] = {}

    def of(self, program: Program, has_batch: Sequence[bool]) -> RowProof:
        self._producers = {value: op for op in program.body.walk() for value in op.results}
        labels = self._block(program.body, [Rows(0) if is_open else None for is_open in has_batch])
        for port, label in zip(program.signature.fetches, labels, strict=True):
            if isinstance(label, Flaw):
                return RowProof(label.reason)
            if label and label.numbers:
                return RowProof(f"fetch {port.name!r} {PLACED}")
            if label and port.shape[0] != self._batch:
                return RowProof(f"fetch {port.name!r} does not have the batch as its first dimension")
        return RowProof(None, tuple(map(bool, labels)))

    def _block(self, block: Block, arguments: Sequence[Label]) -> list[Label]:
        self._labels.update(zip(block.arguments, arguments, strict=True))
        for op in block.ops:
            self._labels.update(zip(op.results, self._op(op), strict=True))
        return [self._labels[value] for value in block.results]

    def _op(self, op: Op) -> Sequence[Label]:
        operands = [self._labels[value] for value in op.operands]
        if op.name == "while":
            return self._while(op, operands)
        if op.name == "case":
            branches = [self._block(region, []) for region in op.regions]
            return [operands[0] or _merge(op, labels) for labels in zip(*branches, strict=True)]
        if op.name == "optimization_barrier":
            is_fence = op.location.startswith(FENCE)
            return [Flaw(f"node {op.location.removeprefix(FENCE)!r} {SIZED}")] if is_fence else operands
        if op.name == "select" and self._asks_if_row_is_negative(op.operands[0]):
            return operands[2:]
        if op.name in _NEUTRAL:  # As in `arange`.
            for rows, other in zip(operands, op.operands[::-1], strict=True):
                if isinstance(rows, Rows) and rows.numbers and self._is_all(other, _NEUTRAL[op.name]):
                    return [rows]
        if op.name == "gather" and self._picks_unflawed(op):
            return [None]
        if any(any(self._block(region, [None] * len(region.arguments))) for region in op.regions):
            return [_blame(op, SIZED)] * len(op.results)
        return [self._plain_op(op, _that_matter(op, operands))] * len(op.results)

    def _asks_if_row_is_negative(self, condition: Value) -> bool:
        """JAX adds the size of the axis to an index if it is."""
        test = self._producers.get(condition)
        if not test or test.attributes.get("comparison_direction") != "LT":
            return False
        rows = self._labels[test.operands[0]]
        return isinstance(rows, Rows) and rows.numbers == Numbers() and self._is_all(test.operands[1], 0)

    def _is_all(self, value: Value, number: int) -> bool:
        while (op := self._producers.get(value)) and op.name == "broadcast_in_dim":
            value = op.operands[0]
        return (array := self._constant(value)) is not None and bool((array == number).all())

    def _constant(self, value: Value) -> np.ndarray | None:
        op = self._producers.get(value)
        if not op or self._labels[value] or op.regions or len(op.results) > 1 or value.type.size > _SMALL:
            return None
        if value not in self._constants:
            operands = [array for array in map(self._constant, op.operands) if array is not None]
            self._constants[value] = (
                interpreter.evaluate(op, operands)[0] if len(operands) == len(op.operands) else None
            )
        return self._constants[value]

    def _picks_unflawed(self, gather: Op) -> bool:
        """JAX finds the bounds of an index by looking axes up in the whole shape."""
        table, indices = gather.operands
        parts = self._producers.get(table)
        if not parts or parts.name != "concatenate" or len(table.shape) != 1 or table.type.size > _SMALL:
            return False
        if (places := self._constant(indices)) is None:
            return False
        marks = np.concatenate([np.full(x.shape, bool(self._labels[x]), table.dtype) for x in parts.operands])
        return not interpreter.evaluate(gather, [marks, places])[0].any()

    def _while(self, op: Op, labels: list[Label]) -> list[Label]:
        """Weaken the labels until an iteration preserves them."""
        while True:
            merged = [_merge(op, pair) for pair in zip(labels, self._block(op.regions[1], labels), strict=True)]
            if merged == labels:
                break
            labels = merged
        (condition,) = self._block(op.regions[0], labels)
        return [condition or label for label in labels]

    def _grown_axes(self, value: Value) -> list[int]:
        return [axis for axis, size in enumerate(value.shape) if size and size % self._batch == 0]

    def _plain_op(self, op: Op, labels: Sequence[Label]) -> Label:
        if flaws := [label for label in labels if isinstance(label, Flaw)]:
            return flaws[0]
        operands = [label if isinstance(label, Rows) else None for label in labels]
        if any(rows and rows.numbers and not rules.accepts_row_numbers(op, i) for i, rows in enumerate(operands)):
            return _blame(op, PLACED)
        axes, *others = map(self._grown_axes, op.results)
        if len(axes) > 1 or any(other != axes for other in others):
            return _blame(op, MIXES if any(operands) else SIZED)
        if op.name == "slice" and self._is_placed_by_batch(op, operands[0]):
            return _blame(op, SIZED)
        if any(operands):
            label = rules.carry(op, operands, self._batch, axes[0]) if axes else None
            return label if label and label.axis == axes[0] else _blame(op, MIXES)
        if not axes:
            return _blame(op, SHARED_NOISE) if op.name == "rng" else None
        share = op.results[0].shape[axes[0]] // self._batch
        if op.name == "iota" and op.attributes["iota_dimension"] == axes[0]:
            return Rows(axes[0], numbers=Numbers()) if share == 1 else _blame(op, PLACED)
        is_splat = op.name == "constant" and not op.attributes["value"].strides[axes[0]]
        if is_splat or op.name in ("broadcast_in_dim", "iota", "rng"):
            return Rows(axes[0], divisors(share))
        return _blame(op, PLACED)

    def _is_placed_by_batch(self, op: Op, rows: Rows | None) -> bool:
        bounds = enumerate(zip(op.attributes["start_indices"], op.attributes["limit_indices"], strict=True))
        others = [bound for axis, pair in bounds if not rows or axis != rows.axis for bound in pair]
        return any(bound and bound % self._batch == 0 for bound in others)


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


def _merge(op: Op, labels: Sequence[Label]) -> Label:
    """The label of a value that may come from any of several places."""
    if flaws := [label for label in labels if isinstance(label, Flaw)]:
        return flaws[0]
    if not any(labels):
        return None
    return meet([label if isinstance(label, Rows) else None for label in labels]) or _blame(op, MIXES)
