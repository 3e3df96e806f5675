"""Run a stream over a whole sequence, so that it can be compared with the model that it came from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfcompile_py.abi import Routine
from tfcompile_py.errors import InputError
from tfcompile_py.ir import Block, Program, Value
from tfcompile_py.ir.signature import Port
from tfcompile_py.ir.writer import Writer
from tfcompile_py.runtime import array_files
from tfcompile_py.variants.streams import Streamed
from tfcompile_py.variants.streams.history import corner, cut, put
from tfcompile_py.variants.streams.loops import counted, inline

_SPARE_CALLS = 16


def _size(port: Port) -> int:
    assert port.stream_axis is not None
    return port.shape[port.stream_axis]


def _calls_to_check(stream: Program) -> int:
    """Enough to get past every delay, and to go round the longest ring."""
    waits = [-(-port.delay // _size(port)) for port in stream.signature.fetches if port.delay]
    writes = [op.operands for op in stream.body.ops if op.name == "dynamic_update_slice"]
    turns = [ring.type.size // chunk.type.size for ring, chunk, *_ in writes if ring in stream.body.arguments]
    return _SPARE_CALLS + 2 * max(waits, default=0) + max(turns, default=0)


@dataclass(frozen=True)
class Joined:
    """Takes the arguments of `whole`, and gives those steps of its fetches that the calls of `stream` reach."""

    stream: Program
    whole: Program

    @property
    def calls(self) -> int:
        pairs = zip(self.stream.signature.feeds, self.whole.signature.feeds, strict=True)
        return min(own.shape[port.stream_axis] // _size(port) for port, own in pairs if port.stream_axis is not None)

    def _reached(self) -> list[tuple[Port, int]]:
        """Each fetch, and how many steps of it the calls give after its delay."""
        pairs = zip(self.stream.signature.fetches, self.whole.signature.fetches, strict=True)
        return [
            (port, 0 if axis is None else max(min(own.shape[axis], self.calls * _size(port) - port.delay), 0))
            for port, own in pairs
            for axis in [port.stream_axis]
        ]

    def trimmed(self, fetches: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The whole sequence's fetches, without the steps that the delay holds back."""
        return [_steps(array, port, 0, count) for array, (port, count) in zip(fetches, self._reached(), strict=True)]

    def call(self, model: Callable[..., Sequence[np.ndarray]], feeds: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Call a compiled stream for each chunk in turn."""
        ports = self.stream.signature.feeds
        sizes = [0 if port.stream_axis is None else _size(port) for port in ports]
        results = [
            model(*(_steps(x, port, call * size, size) for x, port, size in zip(feeds, ports, sizes, strict=True)))
            for call in range(self.calls)
        ]
        return [
            _steps(chunks[-1] if axis is None else np.concatenate(chunks, axis), port, port.delay, count)
            for chunks, (port, count) in zip(zip(*results, strict=True), self._reached(), strict=True)
            for axis in [port.stream_axis]
        ]

    def program(self) -> Program:
        """The same as `call`, as a loop around the stream's program."""
        signature, arguments = self.stream.signature, [Value(each.type) for each in self.whole.body.arguments]
        feeds, constants, count = arguments[: len(signature.feeds)], arguments[len(signature.feeds) :], self.calls

        def start(w: Writer, port: Port, call: Value) -> tuple[Value, ...]:
            size = 0 if port.stream_axis is None else _size(port)
            place = w.op("multiply", call, w.constant(size, np.int32))
            return corner(w, len(port.shape), port.stream_axis or 0, place) if port.shape else ()

        def trip(w: Writer, call: Value, *values: Value) -> list[Value]:
            joined, state = values[: len(signature.fetches)], values[len(signature.fetches) :]
            chunks = [
                w.op("dynamic_slice", feed, *start(w, port, call), slice_sizes=port.shape)
                for feed, port in zip(feeds, signature.feeds, strict=True)
            ]
            results = inline(w, self.stream.body, [*chunks, *constants, *state])
            parts = zip(joined, results, signature.fetches, strict=False)
            joined = tuple(w.op("dynamic_update_slice", old, new, *start(w, port, call)) for old, new, port in parts)
            return [*joined, *results[len(joined) :]]

        w = Writer([])
        blanks = [
            w.constant(0, port.dtype, port.shape if axis is None else put(port.shape, axis, count * _size(port)))
            for port in signature.fetches
            for axis in [port.stream_axis]
        ]
        state = [w.constant(0 if x.initial is None else x.initial, x.dtype, x.shape) for x in signature.written]
        results = [
            value if port.stream_axis is None else cut(w, value, port.stream_axis, port.delay, steps)
            for value, (port, steps) in zip(counted(w, count, [*blanks, *state], trip), self._reached(), strict=False)
        ]
        fetches = tuple(replace(port, shape=x.shape) for port, x in zip(signature.fetches, results, strict=True))
        return Program(Block(arguments, w.ops, results), replace(self.whole.signature, fetches=fetches))


def _steps(array: np.ndarray, port: Port, start: int, count: int) -> np.ndarray:
    return array if port.stream_axis is None else array.take(range(start, start + count), port.stream_axis)


def whole_sequences(
    source: Streamed, stream: Program, inputs: Mapping[str, Any] | None
) -> tuple[Joined, list[np.ndarray]]:
    """The comparison to make, and the given feeds, if any, without the steps that do not fill a chunk."""
    ports = stream.signature.feeds
    shapes = {port.name: port.shape for port in ports}
    if inputs is None:
        return Joined(stream, source.whole(shapes, _calls_to_check(stream))), []
    feeds = array_files.match_feeds(ports, inputs)
    lengths = {
        port: feed.shape[port.stream_axis]
        for port, feed in zip(ports, feeds, strict=True)
        if port.stream_axis is not None and feed.ndim == len(port.shape)
    }
    calls = min((length // _size(port) for port, length in lengths.items()), default=_calls_to_check(stream))
    fewest = 1 + max((port.delay // _size(port) for port in stream.signature.fetches if port.delay), default=0)
    if calls < fewest:
        raise InputError(f"the inputs fill {calls} chunks, but the first result takes {fewest}; give whole sequences")
    whole = source.whole(shapes, calls)
    for index, (port, own) in enumerate(zip(ports, whole.signature.feeds, strict=True)):
        if port.stream_axis is not None and port in lengths:
            feeds[index] = _steps(feeds[index], port, 0, min(own.shape[port.stream_axis], lengths[port]))
    named = {port.name: feed for port, feed in zip(ports, feeds, strict=True)}
    ((_, _, feeds),) = array_files.fitting([Routine("", "", whole.signature)], named)
    return Joined(stream, whole), feeds
