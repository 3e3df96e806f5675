"""The rule for a recurrent layer: a loop that takes one step on each trip. What it carries becomes state."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfcompile_py.ir import Block, Op, Value
from tfcompile_py.ir.dataflow import captured, needed_ops
from tfcompile_py.ir.writer import Writer
from tfcompile_py.variants.streams.chunker import PLACED, Chunker, streams
from tfcompile_py.variants.streams.history import NeedsWhole, Stream, corner, cut_at, put

_NOT_RECURRENT = "is a loop that does not take the steps one at a time, from the first to the last"
_LAST = "gives its result only at the end of the sequence (a Keras layer needs return_sequences=True, and not stateful)"


class _Recurrence:
    """The parts of a loop, once it is seen to be one."""

    def __init__(self, c: Chunker, op: Op) -> None:
        self._c = c
        condition, self.body = op.regions[0], _with_slices(op.regions[1])
        self.starts = dict(zip(self.body.arguments, op.operands, strict=True))
        self.following = dict(zip(self.body.arguments, self.body.results, strict=True))
        self.counters = [argument for argument in self.body.arguments if self._counts(argument)]
        if any(value in c.streams for value in (*op.operands, *captured(condition))):
            raise NeedsWhole(_NOT_RECURRENT)
        self.trips = self._trips(condition.results[0], dict(zip(condition.arguments, self.starts, strict=True)))
        self.reads: dict[Op, int] = {}  # With the axis of the steps.
        self.writes: dict[Value, tuple[Op, int]] = {}  # By the argument that collects them.
        for inner in self.body.ops:
            if inner.name == "dynamic_slice" and (axis := self._step_axis(inner, inner.result)) is not None:
                self.reads[inner] = axis
            collects = inner.name == "dynamic_update_slice" and self.following.get(inner.operands[0]) is inner.result
            if collects and (axis := self._step_axis(inner, inner.operands[1])) is not None:
                self.writes[inner.operands[0]] = inner, axis
        self.carried = [each for each in self.starts if each not in self.writes and each not in self.counters]
        self.steps = [write.operands[1] for write, _ in self.writes.values()]
        results = [*(self.following[argument] for argument in self.carried), *self.steps]
        ops = needed_ops([inner for inner in self.body.ops if inner not in self.reads], results)
        # One step, without the counting, the reading and the writing.
        self.cell = Block([*self.carried, *(read.result for read in self.reads)], ops, results)
        outside = set(captured(self.cell))
        if not outside.isdisjoint(self.counters):
            raise NeedsWhole(f"{PLACED}, or runs backwards")
        if not outside.isdisjoint([*c.streams, *self.writes]):
            raise NeedsWhole(_NOT_RECURRENT)

    def _counts(self, argument: Value) -> bool:
        graph = self._c.graph
        add = graph.producer(self.following[argument], "add")
        counts = add and add.operands[0] is argument and graph.number(add.operands[1]) == 1
        return bool(counts) and argument.dtype.kind == "i" and graph.number(self.starts[argument]) == 0

    def _trips(self, goes_on: Value, arguments: dict[Value, Value]) -> int:
        graph = self._c.graph
        if both := graph.producer(goes_on, "and"):
            return min(self._trips(operand, arguments) for operand in both.operands)
        test = graph.producer(goes_on, "compare")
        counts = test and test.attributes["comparison_direction"] == "LT" and arguments.get(test.operands[0])
        if test and counts in self.counters and (limit := graph.number(test.operands[1])) is not None:
            return int(limit)
        raise NeedsWhole(_NOT_RECURRENT)

    def _step_axis(self, op: Op, step: Value) -> int | None:
        """The axis along which an op takes or puts this trip's step of a whole sequence."""
        sequence = op.operands[0]
        if op.name == "dynamic_slice" and sequence not in captured(self.body):
            return None
        for axis, index in enumerate(op.operands[len(op.operands) - len(step.shape) :]):
            if (add := self._c.graph.producer(index, "add")) and self._c.graph.number(add.operands[1]) == 0:
                index = add.operands[0]
            if index in self.counters and sequence.shape == put(step.shape, axis, self.trips) and step.shape[axis] == 1:
                return axis
        return None


def _with_slices(body: Block) -> Block:
    """A .tflite file takes a step with a gather of one index."""
    w = Writer([])
    for op in body.ops:
        if op.name != "gather" or op.operands[1].shape or len(op.attributes["start_index_map"]) != 1:
            w.ops.append(op)
            continue
        (sequence, index), (axis,) = op.operands, op.attributes["start_index_map"]
        indices = corner(w, len(sequence.shape), axis, index)
        step = w.op("dynamic_slice", sequence, *indices, slice_sizes=op.attributes["slice_sizes"])
        w.ops.append(Op("reshape", [step], op.results, location=op.location))
    return Block(body.arguments, w.ops, body.results)


def inline(writer: Writer, block: Block, arguments: list[Value]) -> list[Value]:
    """Write a block's ops with other values for its arguments."""
    renamed = dict(zip(block.arguments, arguments, strict=True))

    def copy(inner: Block) -> Block:
        ops = [
            replace(op, operands=[renamed.get(x, x) for x in op.operands], regions=list(map(copy, op.regions)))
            for op in inner.ops
        ]
        return Block(inner.arguments, ops, [renamed.get(x, x) for x in inner.results])

    copied = copy(block)
    writer.ops += copied.ops
    return copied.results


def counted(writer: Writer, trips: int, values: list[Value], trip: Callable[..., list[Value]]) -> list[Value]:
    """Apply `trip(writer, number, *values)` so many times."""
    zero, one, limit = (writer.constant(number, np.int32) for number in (0, 1, trips))
    if trips == 1:
        return trip(writer, zero, *values)
    types = [value.type for value in (zero, *values)]
    goes_on = writer.region(types, lambda w, number, *_: [w.compare("LT", number, limit)])
    body = writer.region(types, lambda w, number, *rest: [w.op("add", number, one), *trip(w, number, *rest)])
    return writer.append("while", [zero, *values], types, [goes_on, body])[1:]


@streams("while")
def recurrent(c: Chunker, op: Op) -> list[Stream | str]:
    loop = _Recurrence(c, op)
    found = [(c.streams[read.operands[0]], axis) for read, axis in loop.reads.items() if read.operands[0] in c.streams]
    if len({stream.unfolded().size for stream, _ in found}) != 1 or any(stream.axis != axis for stream, axis in found):
        raise NeedsWhole(_NOT_RECURRENT)
    like = replace(found[0][0], delay=max(0, *(stream.delay for stream, _ in found)))
    chunks = [(c.beside(read.operands[0], replace(like, axis=axis)), axis) for read, axis in loop.reads.items()]
    axes, count = [axis for _, axis in loop.writes.values()], len(loop.carried)

    starts = [loop.starts[argument] for argument in loop.carried]
    arrays = [None if like.delay else c.known(start) for start in starts]
    states = [
        c.variable("carried", start.shape, start.dtype, 0 if array is None else array)
        for start, array in zip(starts, arrays, strict=True)
    ]
    # What cannot be the state's initial value is put in when step 0 arrives.
    first = c.op("subtract", c.index(like.delay), c.elapsed(like.size, like.delay + 1))

    def trip(w: Writer, place: Value, *values: Value) -> list[Value]:
        carried = [
            w.op("select", w.compare("EQ", place, first), start, value) if array is None else value
            for start, array, value in zip(starts, arrays, values[:count], strict=True)
        ]
        steps = [cut_at(w, chunk, axis, place, 1) for chunk, axis in chunks]
        results = inline(w, loop.cell, [*carried, *steps])
        collected = [
            w.op("dynamic_update_slice", chunk, step, *corner(w, len(chunk.shape), axis, place))
            for chunk, step, axis in zip(values[count:], results[count:], axes, strict=True)
        ]
        return [*results[:count], *collected]

    blanks = [c.constant(0, x.dtype, put(x.shape, axis, like.size)) for x, axis in zip(loop.steps, axes, strict=True)]
    results = counted(c, like.size, [*states, *blanks], trip)
    c.updates.update(zip(states, results[:count], strict=True))
    outputs = dict(zip(loop.writes, map(Stream, results[count:], axes, [like.delay] * len(axes)), strict=True))
    return [outputs.get(argument, _LAST) for argument in loop.body.arguments]
