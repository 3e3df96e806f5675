"""Turn a model of whole sequences into one that takes a chunk at each call.

The model is lowered for a whole sequence. `chunker` follows the streamed axis through that program, with a rule for
each op from `stepwise`, `windows` and `loops`; an op without one is refused. `history` keeps the past as variables.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress

import numpy as np

from tfcompile_py.errors import ConfigError, GraphError, LimitError
from tfcompile_py.frontends.protocol import Dump, Judge, RowProof, Source
from tfcompile_py.ir.program import Program
from tfcompile_py.options import Options
from tfcompile_py.variants.quantized import in_integers
from tfcompile_py.variants.streams.history import put
from tfcompile_py.variants.streams.rewriting import chunk_program, require_same

Shapes = Mapping[str, Sequence[int]]
_LONG_ELEMENTS = 1 << 18  # In a feed whose length is open, at the longer of the two lengths that are compared.
_FEWEST_STEPS = 1 << 12
_FEWEST_CALLS = 16
_FIXED_BATCH = "a stream keeps a history for each row, so its batch is fixed; give it in --shape (shapes= in Python)"


def streamed(source: Source, options: Options) -> Source:
    if len(options.signatures) > 1 or any(len(shapes) > 1 for shapes in options.shapes.values()):
        raise ConfigError("a stream has one history, so it takes one signature and one shape; compile each by itself")
    if options.batch_sizes:
        raise ConfigError(f"{_FIXED_BATCH}, and leave out --batch_sizes")
    if options.activation_type:
        raise ConfigError(
            "--activation_type cannot be used with --stream, as ranges are taken from one call at a time. "
            "Use --weight_type alone, or stream a .tflite file that is in integers already."
        )
    return Streamed(source, options)


class Streamed:
    """A source whose shapes are those of a chunk. Its judge still takes whole sequences."""

    def __init__(self, source: Source, options: Options) -> None:
        self._source = source
        self._options = options
        self._axes = {source.feed_name(key): axis for key, axis in options.stream.items()}

    @property
    def judge_name(self) -> str:
        return self._source.judge_name

    @property
    def open_shapes(self) -> Mapping[str, tuple[int, ...]]:
        return {name: shape for name, shape in self._source.open_shapes.items() if name not in self._axes}

    def feed_name(self, key: str) -> str:
        return self._source.feed_name(key)

    def judge(self, program: Program) -> AbstractContextManager[Judge]:
        """`program` is one that `whole` gave."""
        return self._source.judge(program)

    def customary_feeds(self) -> dict[int, np.ndarray]:
        return self._source.customary_feeds()

    def prove_rows(self, shapes: Shapes) -> RowProof:
        name = next(name for name, shape in shapes.items() if -1 in shape)
        raise ConfigError(f"the first size of feed {name!r} is open, but {_FIXED_BATCH}")

    def lower(self, shapes: Shapes | None = None, dump: Dump | None = None) -> Program:
        shapes = shapes or {}
        axes = self._checked_axes(shapes)
        sizes = {name: shapes[name][axis] for name, axis in axes.items()}
        if fixed := self._fixed_whole(shapes, dump):
            return chunk_program(fixed, axes, sizes).program
        calls = self._many_calls(shapes)
        while True:
            try:
                long = chunk_program(self._open_whole(shapes, calls | 1, dump), axes, sizes)
                break
            except LimitError:
                if (calls := calls // 4) < _FEWEST_CALLS:
                    raise
        require_same(long, chunk_program(self._open_whole(shapes, calls // 4 * 2), axes, sizes))
        return long.program

    def whole(self, shapes: Shapes, calls: int) -> Program:
        """The model as it came, for a sequence of so many chunks unless its length is fixed."""
        return self._fixed_whole(shapes) or self._open_whole(shapes, calls)

    def _checked_axes(self, shapes: Shapes) -> dict[str, int]:
        for name, axis in self._axes.items():
            if (shape := shapes.get(name)) is None:
                raise ConfigError(f"give the shape of one chunk of {name!r} with --shape (shapes= in Python)")
            if not -len(shape) <= axis < len(shape) or min(shape) < 1:
                raise ConfigError(f"a chunk of {name!r} with the shape {list(shape)} has no steps on axis {axis}")
        return {name: axis % len(shapes[name]) for name, axis in self._axes.items()}

    def _many_calls(self, shapes: Shapes) -> int:
        axes = self._checked_axes(shapes)
        elements = max(math.prod(shapes[name]) for name in axes)
        steps = max(shapes[name][axis] for name, axis in axes.items())
        return max(_LONG_ELEMENTS // elements, _FEWEST_STEPS // steps, _FEWEST_CALLS)

    def _lower_whole(self, shapes: Shapes, dump: Dump | None) -> Program:
        """A quantized model is put into integers first, so that it rounds as it does for the whole sequence."""
        return in_integers(self._source.lower(shapes, dump), self._options)

    def _open_whole(self, shapes: Shapes, calls: int, dump: Dump | None = None) -> Program:
        axes = self._checked_axes(shapes).items()
        longer = {name: put(shapes[name], axis, shapes[name][axis] * calls) for name, axis in axes}
        return self._lower_whole({**shapes, **longer}, dump)

    def _can_grow(self, shapes: Shapes) -> bool:
        with suppress(ConfigError, GraphError):
            self._open_whole(shapes, self._many_calls(shapes) // 4)
            return True
        return False

    def _fixed_whole(self, shapes: Shapes, dump: Dump | None = None) -> Program | None:
        """None if the model leaves the length open."""
        axes, stated = self._checked_axes(shapes), self._source.open_shapes
        given = {name: shape for name, shape in shapes.items() if name not in axes}
        for name in axes.keys() & stated.keys():
            if len(stated[name]) != len(shapes[name]) or stated[name][axes[name]] < 0:
                return None
            given[name] = put(shapes[name], axes[name], stated[name][axes[name]])
        try:
            program = self._lower_whole(given, dump)
        except ConfigError:
            if axes.keys() <= stated.keys():
                raise
            return None  # Some formats tell of an open size only by asking for it.
        except GraphError:
            if self._can_grow(shapes):  # A .tflite file holds 1 for an open size, at which its ops may not fit.
                return None
            raise
        own = {port.name: port.shape for port in program.signature.feeds}
        for name, axis in axes.items():
            if misfit := _why_no_chunk(name, tuple(shapes[name]), axis, own):
                if name in own and self._can_grow(shapes):
                    return None
                raise ConfigError(misfit)
        return program


def _why_no_chunk(name: str, chunk: tuple[int, ...], axis: int, own: Mapping[str, tuple[int, ...]]) -> str | None:
    if name not in own:
        return f"there is no feed named {name!r}. The feeds are: {', '.join(own)}."
    if len(own[name]) != len(chunk) or put(own[name], axis, chunk[axis]) != chunk:
        return f"feed {name!r} has shape {list(own[name])}, of which {list(chunk)} is no chunk along axis {axis}"
    if own[name][axis] < max(chunk[axis], 2):
        return (
            f"the model fixes the length of {name!r} at {own[name][axis]}, too short to stream in chunks of "
            f"{chunk[axis]}. Choose a shorter chunk, or leave the length open in the model and its Config."
        )
    return None
