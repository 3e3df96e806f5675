"""Several layers run together, a row at a time, so that what passes between them never leaves the cache.

Each layer writes its rows to a small ring. Before a layer makes a row, the layer before it is brought up to date.
A thread that starts in the middle of an image makes again the few earlier rows that its first window reaches.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfcompile_py.ir.slide import Slide
from tfcompile_py.ir.view import Run, View
from tfcompile_py.kernels.convolution import Convolution
from tfcompile_py.kernels.draft import Draft
from tfcompile_py.kernels.phases import run_parts
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.window import Window
from tfcompile_py.llvm.builder import Builder, Expr, Mutable

Layer = Convolution | Window
_CACHED_BYTES = 384 << 10  # What stays in any L2 cache beside a layer's input and result.
_SHORTEST_ROW = 12  # Shorter rows do not pay for reading the weights once a row.


def gains_from_joining(layers: Sequence[Layer]) -> bool:
    """Whether the last layer should run together with those before it, which already do."""
    *_, previous, last = layers
    if not all(isinstance(layer, Window) or layer.is_planar for layer in (previous, last)):
        return False
    _, height, width, channels = previous.shape
    if isinstance(last, Convolution) and last.slides != (Slide(1, height), Slide(1, width)):
        return False  # Its taps would not be evenly spaced in the ring.
    weights = sum(layer.weights.nbytes for layer in layers if layer.weights)
    rings = sum(_rows_read(layer) * layer.image.nbytes // math.prod(layer.image.shape[:2]) for layer in layers[1:])
    large = height * width * channels * last.image.dtype.itemsize >= _CACHED_BYTES and width >= _SHORTEST_ROW
    return large and weights + rings <= _CACHED_BYTES * 3 // 2


def _rows_read(layer: Layer) -> int:
    return (layer.slides[0].taps - 1) * layer.slides[0].dilation + 1


@dataclass(frozen=True)
class Strips:
    layers: tuple[Layer, ...]  # The image of each but the first is the result of the one before.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layers[-1].shape

    @property
    def name(self) -> str:
        return " + ".join(layer.name for layer in self.layers)

    @property
    def flops(self) -> int:
        return sum(layer.flops for layer in self.layers)

    def phases(self, draft: Draft, out: View) -> list[Phase]:
        first, *rest = self.layers
        outs = [*(_ring(draft, reader.image, _rows_read(reader)) for reader in rest), out]
        padding: list[Phase] = []
        if isinstance(first, Window):
            stages = [first.by_rows(draft, first.image, outs[0])]
        else:
            padding, image, origin = first.pad(draft, [first.slides])
            stages = [first.multiply(draft, image, origin, outs[0], by_rows=True)]
        stages += [_follow(draft, *arguments) for arguments in zip(rest, outs[:-1], outs[1:], strict=True)]

        def emit(b: Builder, frame: Frame) -> None:
            made = [b.variable(0) for _ in rest]
            self._make_rows(b, frame, stages, made, frame.begin, frame.end)

        return [*padding, Phase(emit, math.prod(self.shape[:2]), sum(stage.cycles for stage in stages))]

    def _make_rows(
        self, b: Builder, frame: Frame, stages: list[Phase], made: list[Mutable], begin: Expr, end: Expr
    ) -> None:
        """Make rows of the last of `stages`, counted through the batch. `made` says how far each earlier one is."""
        level = len(stages) - 1
        layer, stage = self.layers[level], stages[level]
        with b.loop(end, start=begin) as row:
            if level:
                slide, height = layer.slides[0], layer.image.shape[1]
                batch, y = divmod(row, slide.outputs)
                top = y * slide.stride - slide.before
                first = b.maximum(batch * height + b.maximum(top, 0), made[level - 1].get())
                last = batch * height + b.minimum(top + _rows_read(layer), height)
                self._make_rows(b, frame, stages[:-1], made, first, last)
                made[level - 1].set(b.maximum(last, made[level - 1].get()))
            parts, uneven = divmod(stage.parts, math.prod(layer.shape[:2]))
            assert not uneven
            run_parts(b, frame, stage, row * parts, (row + 1) * parts)


def _ring(draft: Draft, image: View, rows: int) -> View:
    """Images in which rows that are `rows` apart share their memory. To be indexed only through `as_rows`."""
    batch, height, width, channels = image.shape
    ring = draft.reserve("private", (rows, width, channels), image.dtype)
    heights = (Run(height, 0),) if rows == 1 else (Run(-(-height // rows), 0), *ring.axes[0])
    return replace(ring, axes=((Run(batch, 0),), heights, *ring.axes[1:]))


def _follow(draft: Draft, layer: Layer, ring: View, out: View) -> Phase:
    if isinstance(layer, Window):
        return layer.by_rows(draft, ring, out)
    return layer.multiply(draft, ring, [0, 0], out, by_rows=True)
