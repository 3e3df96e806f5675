"""What a stream is, and the state that lets an op look back along one."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tfcompile_py.ir import TensorType, Value
from tfcompile_py.ir.signature import Variable
from tfcompile_py.ir.writer import Writer

# The count of calls falls back to this on reaching its double: it never looks young again, and rings stay in step.
_OLD_AGE = 1 << 29


class NeedsWhole(Exception):
    """Holds the end of a sentence that starts with the node at hand."""


class Misfit(Exception):
    """An op takes steps in groups that the chunk does not fill. Holds the factor by which the chunk must grow."""


@dataclass(frozen=True)
class Stream:
    """In call n, place p of the chunk holds step `n * size + p - delay` of a sequence. Steps below 0 hold anything.

    Padding can make the delay negative. The steps that no call holds then all equal `before`.
    """

    chunk: Value
    axis: int
    delay: int = 0
    before: Any = 0
    folds: int = 1  # How many sequences a reshape has laid end to end along the axis.

    @property
    def size(self) -> int:
        return self.chunk.shape[self.axis] // self.folds

    def unfolded(self) -> "Stream":
        if self.folds > 1:
            raise NeedsWhole("works along an axis that holds several sequences end to end")
        return self


class Window(NamedTuple):
    """All that the windows of one call read. The first starts at place 0, with its taps `dilation` apart."""

    steps: Value
    dilation: int
    outputs: int
    delay: int  # Of the outputs.


def put(values: Sequence[Any], axis: int, value: Any) -> tuple[Any, ...]:
    return (*values[:axis], value, *values[axis + 1 :])


def cut(w: Writer, value: Value, axis: int, start: int, size: int, step: int = 1) -> Value:
    rank = len(value.shape)
    starts, limits = put((0,) * rank, axis, start), put(value.shape, axis, start + (size - 1) * step + 1)
    return w.op("slice", value, start_indices=starts, limit_indices=limits, strides=put((1,) * rank, axis, step))


def corner(w: Writer, rank: int, axis: int, start: Value) -> tuple[Value, ...]:
    """The indices of a dynamic slice that moves along one axis."""
    return put([w.constant(0, start.dtype)] * rank, axis, start)


def cut_at(w: Writer, value: Value, axis: int, start: Value, size: int) -> Value:
    indices = corner(w, len(value.shape), axis, start)
    return w.op("dynamic_slice", value, *indices, slice_sizes=put(value.shape, axis, size))


class History(Writer):
    """Writes the program of one call, and declares its state."""

    def __init__(self) -> None:
        super().__init__([])
        self.variables: dict[Value, Variable] = {}
        self.updates: dict[Value, Value] = {}
        self._shared: dict[Hashable, Value] = {}

    def variable(self, role: str, shape: Sequence[int], dtype: np.dtype, initial: Any = 0) -> Value:
        value, first = Value(TensorType(tuple(shape), dtype)), np.broadcast_to(np.asarray(initial, dtype), shape)
        name = f"stream/{role}_{len(self.variables)}"
        self.variables[value] = Variable(name, value.shape, dtype, initial=first if first.any() else None, history=True)
        return value

    def index(self, number: int) -> Value:
        return self.constant(number, np.int32)

    def _calls(self) -> Value:
        if "calls" not in self._shared:
            calls = self._shared["calls"] = self.variable("calls", (), np.dtype(np.int32))
            following = self.op("add", calls, self.index(1))
            wraps = self.compare("EQ", following, self.index(2 * _OLD_AGE))
            self.updates[calls] = self.op("select", wraps, self.index(_OLD_AGE), following)
        return self._shared["calls"]

    def elapsed(self, size: int, most: int) -> Value:
        """The places that earlier calls have filled, or any number from `most` up once there are that many."""
        return self.op("multiply", self.op("minimum", self._calls(), self.index(-(-most // size))), self.index(size))

    def filled(self, stream: Stream, fill: Any) -> Stream:
        """Make all steps below 0 equal `fill`."""
        if stream.delay < 0 and stream.before != fill:
            stream = self.delayed(stream, 0)
        chunk, key = stream.chunk, (stream.chunk, stream.delay, fill)
        if stream.delay > 0 and key not in self._shared:
            first = self.op("subtract", self.index(stream.delay), self.elapsed(stream.size, stream.delay))
            places = self.constant(np.arange(stream.unfolded().size), np.int32)
            early = self.compare("LT", places, self.broadcast(first, places.shape))
            early = self.broadcast(early, chunk.shape, [stream.axis])
            self._shared[key] = self.op("select", early, self.constant(fill, chunk.dtype, chunk.shape), chunk)
        return replace(stream, chunk=self._shared.get(key, chunk), before=fill)

    def delayed(self, stream: Stream, delay: int) -> Stream:
        """The same sequence with a delay of at least `delay`."""
        if delay <= stream.delay:
            return stream
        axis, shape = stream.axis, stream.chunk.shape
        if stream.folds > 1:
            apart = self.op(
                "reshape", stream.chunk, shape=(*shape[:axis], stream.folds, stream.size, *shape[axis + 1 :])
            )
            later = self.delayed(replace(stream, chunk=apart, axis=axis + 1, folds=1), delay)
            chunk = self.op("reshape", later.chunk, shape=shape)
        else:
            (chunk,) = self._look_back(stream, [delay - stream.delay], stream.size)
        return replace(stream, chunk=chunk, delay=delay)

    def window(self, stream: Stream, taps: int, stride: int, dilation: int) -> Window:
        """For windows of which number j starts at step `j * stride`. Each is given as soon as its last tap is in."""
        if stream.unfolded().size % stride:
            raise Misfit(stride // math.gcd(stride, stream.size))
        reach, outputs = (taps - 1) * dilation, stream.size // stride
        delay = max((reach + stream.delay) // stride, 0)
        lag, span = delay * stride - stream.delay, (outputs - 1) * stride + 1
        if dilation < span or dilation == 1:
            return Window(self._look_back(stream, [lag], span + reach)[0], dilation, outputs, delay)
        pieces = self._look_back(stream, [lag - tap * dilation for tap in range(taps)], span)
        return Window(self.op("concatenate", *pieces, dimension=stream.axis), span, outputs, delay)

    def _look_back(self, stream: Stream, lags: Sequence[int], span: int) -> list[Value]:
        """For each lag, `span` places from that far ahead of this call's first."""
        depth, size, axis = max(lags), stream.unfolded().size, stream.axis
        if depth <= 0:
            return [cut(self, stream.chunk, axis, -lag, span) for lag in lags]
        if len(lags) == 1 and depth <= span:  # Nearly all of it is read, so moving it along costs no more.
            return [cut(self, self._line(stream, depth), axis, 0, span)]
        slots = 1 << (-(-depth // size)).bit_length()
        ring, found = self._ring(stream, slots), []
        for lag in lags:
            pieces, place = [], -lag
            while place < span - lag:
                call, start = divmod(place, size)
                count = min(size - start, span - lag - place)
                if call:
                    at = self.op("add", self._slot(call, slots, size), self.index(start))
                    pieces.append(cut_at(self, ring, axis, at, count))
                else:
                    pieces.append(cut(self, stream.chunk, axis, start, count))
                place += count
            found.append(self.op("concatenate", *pieces, dimension=axis))
        return found

    def _store(self, role: str, stream: Stream, places: int) -> Value:
        shape = put(stream.chunk.shape, stream.axis, places)
        return self.variable(role, shape, stream.chunk.dtype, stream.before if stream.delay < 0 else 0)

    def _line(self, stream: Stream, depth: int) -> Value:
        """The last `depth` places, and then the chunk."""
        if (key := ("line", stream, depth)) not in self._shared:
            past = self._store("recent", stream, depth)
            self._shared[key] = self.op("concatenate", past, stream.chunk, dimension=stream.axis)
            self.updates[past] = cut(self, self._shared[key], stream.axis, stream.size, depth)
        return self._shared[key]

    def _ring(self, stream: Stream, slots: int) -> Value:
        """The chunks of the last calls, this one included. Each stays where it was written."""
        if (key := ("ring", stream, slots)) not in self._shared:
            ring = self._store("ring", stream, slots * stream.size)
            place = corner(self, len(ring.shape), stream.axis, self._slot(0, slots, stream.size))
            self._shared[key] = self.updates[ring] = self.op("dynamic_update_slice", ring, stream.chunk, *place)
        return self._shared[key]

    def _slot(self, call: int, slots: int, size: int) -> Value:
        """Where in a ring the chunk of a call starts, counting calls from this one."""
        slot = self.op("and", self.op("add", self._calls(), self.index(call)), self.index(slots - 1))
        return self.op("multiply", slot, self.index(size))
