"""Follow the streamed axis through a program of whole sequences, and write each op again for one chunk."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.ir import Block, Op, TensorType, Value
from tfcompile_py.ir.dataflow import dependents, needed_ops, uses
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.passes.graph import Graph, distinct
from tfcompile_py.variants.streams.history import History, NeedsWhole, Stream, cut_at, put

# A result that is not a stream has the reason why nothing may use it.
Rule = Callable[["Chunker", Op], Stream | Sequence[Stream | str]]
RULES: dict[str, Rule] = {}
PLACED = "depends on a step's place in the sequence"


def streams(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


class Chunker(History):
    """Values that do not follow from a streamed feed are kept as they are."""

    def __init__(self, whole: Block, feeds: Mapping[Value, Stream], calls: int) -> None:
        super().__init__()
        self.graph = Graph(whole)
        self.streams = dict(feeds)
        self.calls = calls  # That the whole sequence fills.
        self._whole = whole
        self._fed = dependents(whole, whole.arguments)

    def again(self, op: Op, operands: Sequence[Value], axis: int, size: int, **changes: Any) -> list[Value]:
        """Write `op` over other operands, with `size` places along an axis of its results."""
        types = [TensorType(put(result.shape, axis, size), result.dtype) for result in op.results]
        return self.append(op.name, operands, types, op.regions, **op.attributes | changes)

    def known(self, value: Value) -> np.ndarray | None:
        """The value, if no feed or variable has a part in it."""
        if value in self._fed:
            return None
        arrays: dict[Value, np.ndarray] = {}
        for op in needed_ops(self._whole.ops, [value]) if self.graph.array(value) is None else ():
            operands = [arrays[operand] for operand in op.operands]
            captured = {used: arrays[used] for used in uses(op)}
            arrays.update(zip(op.results, interpreter.evaluate(op, operands, captured), strict=True))
        return arrays.get(value, self.graph.array(value))

    def number(self, value: Value) -> Any:
        """The one number that fills a value."""
        array = self.known(value)
        if array is None or (distinct(array) != array.flat[0]).any():
            raise NeedsWhole("extends the sequence with something other than one constant")
        return array.flat[0]

    def aligned(self, values: Sequence[Value]) -> tuple[list[Value], Stream]:
        """Chunks that hold the same steps of each value, and one of the streams among them. Scalars stay scalars."""
        found = [self.streams[value] for value in values if value in self.streams]
        if len({(stream.axis, stream.size, stream.folds) for stream in found}) > 1:
            raise NeedsWhole("combines each step with steps from all over the sequence")
        delay = max(0, *(stream.delay for stream in found))
        like = replace(found[0], delay=delay)
        return [self.beside(value, like) if value.shape else value for value in values], like

    def beside(self, value: Value, like: Stream) -> Value:
        """The chunk of a value that holds the same steps as `like`."""
        if value in self.streams:
            return self.delayed(self.streams[value], like.delay).chunk
        axis, size = like.axis, like.size * like.folds
        if (array := self.known(value)) is not None:
            return self._table(array, like)
        op = self.graph.producers.get(value)
        if op and op.name == "broadcast_in_dim":
            sizes = dict(zip(op.attributes["broadcast_dimensions"], op.operands[0].shape, strict=True))
            if sizes.get(axis, 1) == 1:
                return self.again(op, op.operands, axis, size)[0]
        if op and op.name in ELEMENTWISE:
            return self.again(op, [self.beside(x, like) if x.shape else x for x in op.operands], axis, size)[0]
        if op and op.name == "reshape" and value.shape[axis] in (shape := op.operands[0].shape):
            inner = shape.index(value.shape[axis])
            if np.prod(shape[:inner]) == np.prod(value.shape[:axis]):
                return self.again(op, [self.beside(op.operands[0], replace(like, axis=inner))], axis, size)[0]
        raise NeedsWhole("takes a whole sequence that is not streamed; if that is a feed, stream it too")

    def _table(self, array: np.ndarray, like: Stream) -> Value:
        """A constant may vary only near the ends, as the divisors of a padded average do."""
        axis, length, stored = like.axis, array.shape[like.axis], distinct(array)
        usual = stored.take([stored.shape[axis] // 2], axis)
        differs = (stored != usual) & ((stored == stored) | (usual == usual))
        unusual = np.flatnonzero(differs.any(axis=tuple(set(range(array.ndim)) - {axis})))
        if not unusual.size:
            return self.constant(usual, shape=put(array.shape, axis, like.size * like.folds))
        head = int(unusual[unusual < length // 2].max(initial=-1)) + 1
        tail = int(unusual[unusual > length // 2].min(initial=length))
        if like.folds > 1 or 2 * (tail - head) < length or tail < min(self.calls * like.size - like.delay, length):
            raise NeedsWhole(PLACED)
        steps = np.arange(-like.delay, head + like.size).clip(0, head)
        table = self.constant(stored.take(steps, axis), shape=put(array.shape, axis, len(steps)))
        # A dynamic slice stops at the table's end.
        return cut_at(self, table, axis, self.elapsed(like.size, head + like.delay), like.size)

    def padded(self, stream: Stream, length: int, edges: Sequence[int], fill: Any, spacing: int = 1) -> Stream:
        """Pad or crop a sequence of `length` steps, and set them `spacing` apart."""
        low, high = edges
        if high >= spacing:  # Steps that a crop has cut off must not show where the whole sequence has padding.
            stream = self.delayed(stream, self.calls * stream.size - length)
        if low > 0 or spacing > 1:
            stream = self.filled(stream.unfolded(), fill)
        if spacing > 1:
            none = (0,) * len(stream.chunk.shape)
            gaps = put(none, stream.axis, spacing - 1)
            operands = stream.chunk, self.constant(fill, stream.chunk.dtype)
            chunk = self.op("pad", *operands, edge_padding_low=none, edge_padding_high=gaps, interior_padding=gaps)
            stream = replace(stream, chunk=chunk, delay=stream.delay * spacing)
        return replace(stream.unfolded(), delay=stream.delay - low)
