"""Windows that keep channels apart: depthwise convolution, pooling, and reduction over positions.

Vectors run along the channels. Padding is never stored: rows outside the image are skipped as the code runs, and
columns outside it when the code is generated.
"""

import itertools
import math
from dataclasses import dataclass, field

from tfcompile_py.ir.slide import Slide
from tfcompile_py.ir.view import View
from tfcompile_py.kernels.convolution import as_rows, describe
from tfcompile_py.kernels.draft import F32, Draft, address
from tfcompile_py.kernels.formula import FUNCTIONS, Formula, Output
from tfcompile_py.kernels.phases import extents
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.rowwise import IDENTITIES
from tfcompile_py.kernels.sizes import ceil_divide, even_step
from tfcompile_py.llvm.builder import Builder, Expr, Index, Mutable, Pointer

MOST_COLUMN_TAPS = 32  # They are unrolled.

# For each pixel of a tile, the taps that fall inside the image.
_Pattern = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Window:
    image: View  # [batch, height, width, channels], with contiguous channels and a strided width.
    slides: tuple[Slide, Slide]
    combine: str = "add"  # Or "maximum" or "minimum".
    weights: View | None = None  # [rows, columns, channels], with contiguous channels.
    border: float | None = None  # What a maximum or minimum meets outside the image.
    epilogue: Formula = field(default_factory=Formula)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.image.shape[0], *(slide.outputs for slide in self.slides), self.image.shape[3])

    @property
    def name(self) -> str:
        return describe("depthwise" if self.weights else f"pool {self.combine}", self.slides, self.shape)

    @property
    def flops(self) -> int:
        return math.prod(self.shape) * math.prod(slide.taps for slide in self.slides) * (2 if self.weights else 1)

    def phases(self, draft: Draft, out: View) -> list[Phase]:
        return [self.by_rows(draft, self.image, out)]

    def by_rows(self, draft: Draft, image: View, out: View) -> Phase:
        """Each output row has the same number of parts, and they are consecutive."""
        output = Output(draft, as_rows(out), self.epilogue.rearranged(as_rows))
        kernel = _WindowKernel(draft, self, draft.bind(as_rows(image)), output)
        work = self.flops / 2 + math.prod(self.shape) * (2 + self.epilogue.instructions / 2)
        return Phase(kernel.emit, math.prod(self.shape[:2]) * kernel.tiles * kernel.groups, work / draft.lanes)


class _WindowKernel:
    def __init__(self, draft: Draft, task: Window, image: View, output: Output) -> None:
        self.task, self.image, self.output, self.lanes = task, image, output, draft.lanes
        self.weights = draft.bind(task.weights) if task.weights else None
        self.down, self.across = task.slides
        _, self.height, self.width, self.channels = task.image.shape
        room = draft.target.vector_registers - 3 - min(self.across.taps, 7)
        self.pixels = even_step(self.across.outputs, min(room, 14 if task.epilogue.instructions < 16 else 7))
        self.vectors = even_step(ceil_divide(self.channels, self.lanes), min(room, 8) // self.pixels)
        self.tiles = ceil_divide(self.across.outputs, self.pixels)
        self.groups = ceil_divide(self.channels, self.vectors * self.lanes)

    def _pattern(self, tile: int) -> _Pattern:
        slide = self.across
        starts = (x * slide.stride - slide.before for x in range(slide.outputs)[tile * self.pixels :][: self.pixels])
        return tuple(tuple(t for t in range(slide.taps) if 0 <= x + t * slide.dilation < self.width) for x in starts)

    def emit(self, b: Builder, frame: Frame) -> None:
        first_tile, last_tile = divmod(frame.begin, self.groups)[0], divmod(frame.end - 1, self.groups)[0]
        with b.loop(last_tile + 1, start=first_tile) as flat:
            row, tile = divmod(flat, self.tiles)
            batch, y = divmod(row, self.down.outputs)
            first = b.maximum(frame.begin - flat * self.groups, 0)
            last = b.minimum(frame.end - flat * self.groups, self.groups)
            for pattern, alike in itertools.groupby(range(self.tiles), self._pattern):
                tiles = list(alike)
                with b.when((tile >= tiles[0]) & (tile <= tiles[-1])), b.loop(last, start=first) as group:
                    for count in extents(b, group, self.channels, self.vectors * self.lanes):
                        channel = group * (self.vectors * self.lanes)
                        self._tile(b, frame, pattern, batch, y, tile * self.pixels, channel, count)

    def _tile(
        self, b: Builder, frame: Frame, pattern: _Pattern, batch: Expr, y: Expr, x: Expr, channel: Expr, count: int
    ) -> None:
        down, lanes = self.down, self.lanes
        firsts = range(0, count, lanes)
        top = y * down.stride - down.before
        totals = [[b.variable(self._initial(b, taps, top)) for _ in firsts] for taps in pattern]
        left = x * self.across.stride - self.across.before
        with b.loop(down.taps) as tap:
            row = top + tap * down.dilation
            with b.when((row >= 0) & (row < self.height)):
                pixels = address(frame, self.image, batch * self.height + row) + left * self.image.stride(1)
                for index, first in enumerate(firsts):
                    weights = self._weights(frame, tap, channel + first, count - first)
                    column = [pixel_totals[index] for pixel_totals in totals]
                    self._add_row(pattern, column, pixels + channel + first, weights, count - first)
        start = self.output.row(frame, batch * down.outputs + y)
        results = []
        for pixel, pixel_totals in enumerate(totals):
            views = zip(start, self.output.views, strict=True)
            place = [pointer + x * view.stride(1) + pixel * view.stride(1) for pointer, view in views]
            results += [(place, first, total) for first, total in zip(firsts, pixel_totals, strict=True)]
        for place, first, total in b.woven(results, even_step(len(results), self.task.epilogue.strands)):
            self.output.store(place, channel + first, total.get(), count - first)

    def _initial(self, b: Builder, taps: tuple[int, ...], top: Expr) -> Expr:
        identity = b.constant(IDENTITIES[self.task.combine], F32)
        if self.task.border is None:
            return identity.spread(self.lanes)
        if len(taps) < self.across.taps:
            return b.constant(self.task.border, F32, self.lanes)
        outside = (top < 0) | (top + (self.down.taps - 1) * self.down.dilation >= self.height)
        return b.select(outside, self.task.border, identity).spread(self.lanes)

    def _weights(self, frame: Frame, row: Expr, channel: Index, count: int) -> list[Expr]:
        if self.weights is None:
            return []
        taps = range(self.across.taps)
        return [(address(frame, self.weights, row, tap) + channel).load(self.lanes, count) for tap in taps]

    def _add_row(
        self, pattern: _Pattern, totals: list[Mutable], pixels: Pointer, weights: list[Expr], count: int
    ) -> None:
        """Load each input of one row once, and add it to every output whose window holds it."""
        slide = self.across
        meetings = sorted(
            (pixel * slide.stride + tap * slide.dilation, pixel, tap)
            for pixel, taps in enumerate(pattern)
            for tap in taps
        )
        for column, users in itertools.groupby(meetings, lambda meeting: meeting[0]):
            value = (pixels + column * self.image.stride(1)).load(self.lanes, count)
            for _, pixel, tap in users:
                total = totals[pixel]
                if weights:
                    total.set(value.b.multiply_add(value, weights[tap], total.get()))
                else:
                    total.set(FUNCTIONS[self.task.combine].apply(total.get(), value))
