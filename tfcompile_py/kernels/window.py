"""Windows that keep channels apart: depthwise convolution, pooling, and reduction over positions.

Vectors run along the channels. Padding is never stored: rows outside the image are skipped as the code runs, and
columns outside it when the code is generated. Integers take four rows at a time, and meet their zero point outside.
A microcontroller makes one pixel at a time and skips columns as the code runs too, so that one body serves all.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from tfcompile_py.ir.slide import Slide
from tfcompile_py.ir.view import View
from tfcompile_py.kernels.arithmetic import Arithmetic, Bytes, Coding, choose_for_channels
from tfcompile_py.kernels.convolution import as_rows, describe
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.formula import FUNCTIONS, Formula, load_vector
from tfcompile_py.kernels.output import Output
from tfcompile_py.kernels.phases import extents
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.rowwise import identity
from tfcompile_py.kernels.sizes import ceil_divide, even_step
from tfcompile_py.llvm.builder import Builder, Expr, Index, Mutable, Pointer
from tfcompile_py.llvm.short_floats import convert

MOST_COLUMN_TAPS = 32  # They are unrolled.
_SMALL_VECTORS = 4

# For each pixel of a tile, the taps that fall inside the image.
_Pattern = tuple[tuple[int, ...], ...]
# For one tap across, the pieces of the left operand to multiply, and by what.
_Weights = list[tuple[int, Expr]]


@dataclass(frozen=True)
class Window:
    image: View  # [batch, height, width, channels], with contiguous channels and a strided width.
    slides: tuple[Slide, Slide]
    coding: Coding
    epilogue: Formula
    combine: str = "add"  # Or "maximum" or "minimum".
    weights: View | None = None  # [rows, columns, channels], with contiguous channels.
    border: float | None = None  # What a maximum or minimum meets outside the image.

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
        kernel = _WindowKernel(draft, self, draft.bind(as_rows(image)), as_rows(out))
        work = self.flops / 2 + math.prod(self.shape) * (2 + self.epilogue.instructions / 2)
        return Phase(kernel.emit, math.prod(self.shape[:2]) * kernel.tiles * kernel.groups, work / kernel.lanes)


def _byte_planes(weights: np.ndarray, arithmetic: Bytes) -> list[View]:
    """Pack the rows four at a time. Weights that need nine bits become the sum of several bytes."""
    planes: list[View] = []
    rest = np.pad(weights, [(0, -len(weights) % arithmetic.depth), (0, 0), (0, 0)])
    while not planes or rest.any():
        plane = rest.clip(-128, 127)
        packed = arithmetic.pack(plane.reshape(-1, arithmetic.depth, *plane.shape[1:]).swapaxes(1, 2))
        planes.append(View.dense(packed.flatten(), packed.shape))
        rest = rest - plane
    return planes


class _WindowKernel:
    def __init__(self, draft: Draft, task: Window, image: View, out: View) -> None:
        coding, epilogue = task.coding, task.epilogue.rearranged(as_rows)
        self.task, self.image = task, image
        self.down, self.across = task.slides
        _, self.height, self.width, self.channels = task.image.shape
        self.arithmetic, planes, self.first_sums = Arithmetic(coding, coding.sums), [], None
        if task.weights:
            self.arithmetic = choose_for_channels(draft.target, coding, image.dtype, task.weights)
            planes = [task.weights]
        self.lanes = self.arithmetic.lanes or draft.lanes(coding.sums)
        if task.weights and isinstance(self.arithmetic, Bytes):
            weights = task.weights.to_array().astype(np.int32) - int(coding.weight_zero)
            planes = _byte_planes(weights, self.arithmetic)
            bias, epilogue = epilogue.split_bias()
            first_sums = (bias - self.arithmetic.left_zero * weights.sum(axis=(0, 1))).astype(np.int32)
            self.first_sums = draft.bind(View.dense(first_sums, first_sums.shape))
        self.planes, self.scales = [*map(draft.bind, planes)], coding.scales and draft.bind(coding.scales)
        self.output = Output(draft, out, epilogue)

        held = self.across.taps * max(len(planes), 1) * self.arithmetic.pieces
        room = draft.target.vector_registers - 3 - min(held + self.arithmetic.spare_registers, 7)
        self.pixels = even_step(self.across.outputs, min(room, 14 if epilogue.instructions < 16 else 7))
        self.vectors = even_step(ceil_divide(self.channels, self.lanes), min(room, 8) // self.pixels)
        self.is_small = draft.target.is_microcontroller
        if self.is_small:
            vectors = ceil_divide(self.channels, self.lanes)
            most = 1 if self.arithmetic.lanes else _SMALL_VECTORS
            self.pixels, self.vectors = 1, max(count for count in range(1, most + 1) if vectors % count == 0)
        self.tiles = ceil_divide(self.across.outputs, self.pixels)
        self.groups = ceil_divide(self.channels, self.vectors * self.lanes)
        draft.notes.append(
            f"window in {coding.sums} of {image.dtype}: tiles of {self.pixels}x{self.vectors * self.lanes}"
        )
        self.blank = None  # Stands for the rows outside the image.
        if self.first_sums and (self.down.before > 0 or self.down.reach - self.down.before > self.height):
            span = self.across._replace(outputs=self.pixels).reach * image.stride(1) + self.channels
            self.blank = draft.reserve("private", [span], image.dtype)

    def _pattern(self, tile: int) -> _Pattern:
        slide = self.across
        if self.is_small:
            return (tuple(range(slide.taps)),)
        starts = (x * slide.stride - slide.before for x in range(slide.outputs)[tile * self.pixels :][: self.pixels])
        return tuple(tuple(t for t in range(slide.taps) if 0 <= x + t * slide.dilation < self.width) for x in starts)

    def emit(self, b: Builder, frame: Frame) -> None:
        first_tile, last_tile = divmod(frame.begin, self.groups)[0], divmod(frame.end - 1, self.groups)[0]
        with b.loop(last_tile + 1, start=first_tile) as flat:
            row, tile = divmod(flat, self.tiles)
            batch, y = divmod(row, self.down.outputs)
            first = b.maximum(frame.begin - flat * self.groups, 0)
            last = b.minimum(frame.end - flat * self.groups, self.groups)
            is_used = self.output.finisher.is_used(frame, row, tile * self.pixels, count=self.pixels)
            if self.blank:
                with b.when(self._reaches_outside(y * self.down.stride - self.down.before)):
                    b.clear(address(frame, self.blank), self.blank.nbytes, int(self.task.coding.left_zero))
            for pattern, alike in itertools.groupby(range(self.tiles), self._pattern):
                tiles = list(alike)
                with b.when((tile >= tiles[0]) & (tile <= tiles[-1]) & is_used), b.loop(last, start=first) as group:
                    for count in extents(b, group, self.channels, self.vectors * self.lanes):
                        channel = group * (self.vectors * self.lanes)
                        self._tile(b, frame, pattern, batch, y, tile * self.pixels, channel, count)

    def _tile(
        self, b: Builder, frame: Frame, pattern: _Pattern, batch: Expr, y: Expr, x: Expr, channel: Expr, count: int
    ) -> None:
        down, lanes = self.down, self.lanes
        firsts = range(0, count, lanes)
        top = y * down.stride - down.before
        totals = [
            [b.variable(self._initial(frame, taps, top, x, channel + first, count - first)) for first in firsts]
            for taps in pattern
        ]
        left = x * self.across.stride - self.across.before
        for step, rows in self._rows(b, frame, batch, top, left):
            if self.is_small:
                self._add_pixel(frame, totals[0], step, rows[0], left, channel, count)
                continue
            for index, first in enumerate(firsts):
                weights = [
                    self._weights(frame, step, t, channel + first, count - first) for t in range(self.across.taps)
                ]
                column = [pixel_totals[index] for pixel_totals in totals]
                self._add_rows(pattern, column, [row + channel + first for row in rows], weights, count - first)
        for index, first in enumerate(firsts if self.scales else ()):
            assert self.scales
            scale = load_vector(self.scales, address(frame, self.scales), channel + first, lanes, count - first)
            for pixel_totals in totals:
                pixel_totals[index].set(pixel_totals[index].get() * convert(scale, self.task.coding.sums))
        start = self.output.row(frame, batch * down.outputs + y)
        results = []
        for pixel, pixel_totals in enumerate(totals):
            views = zip(start, self.output.views, strict=True)
            place = [pointer + x * view.stride(1) + pixel * view.stride(1) for pointer, view in views]
            own = zip(firsts, pixel_totals, strict=True)
            results += [self.output.place(place, channel, first, total.get(), count - first) for first, total in own]
        self.output.finisher.store(results)

    def _rows(
        self, b: Builder, frame: Frame, batch: Expr, top: Expr, left: Expr
    ) -> Iterator[tuple[Index, list[Pointer]]]:
        """Yield each step down the window, and where the tile's first window begins in the rows of that step."""

        def locate(tap: Index) -> tuple[Expr, Pointer]:
            row = top + tap * self.down.dilation
            pointer = address(frame, self.image, batch * self.height + row) + left * self.image.stride(1)
            return (row >= 0) & (row < self.height), pointer

        def or_blank(inside: Expr, row: Pointer) -> Pointer:
            return row.unless(~inside, address(frame, self.blank)) if self.blank else row

        depth = self.arithmetic.depth
        whole, rest = divmod(self.down.taps, depth)
        if whole:
            with b.loop(whole) as step:
                if self.first_sums:
                    yield step, [or_blank(*locate(step * depth + tap)) for tap in range(depth)]
                else:
                    inside, row = locate(step)
                    with b.when(inside):
                        yield step, [row]
        if rest:
            yield whole, [or_blank(*locate(whole * depth + tap)) for tap in range(rest)]

    def _reaches_outside(self, top: Expr) -> Expr:
        return (top < 0) | (top + (self.down.taps - 1) * self.down.dilation >= self.height)

    def _initial(self, frame: Frame, taps: tuple[int, ...], top: Expr, x: Expr, channel: Index, count: int) -> Expr:
        if self.first_sums:
            return (address(frame, self.first_sums) + channel).load(self.lanes, count)
        b, dtype = top.b, self.task.coding.sums
        neutral = b.constant(identity(self.task.combine, dtype), dtype)
        if self.task.border is None:
            return neutral.spread(self.lanes)
        if len(taps) < self.across.taps:
            return b.constant(self.task.border, dtype, self.lanes)
        outside = self._reaches_outside(top)
        if self.is_small:
            left = x * self.across.stride - self.across.before
            outside |= (left < 0) | (left + (self.across.taps - 1) * self.across.dilation >= self.width)
        return b.select(outside, self.task.border, neutral).spread(self.lanes)

    def _weights(self, frame: Frame, step: Index, tap: int, channel: Index, count: int) -> _Weights:
        a = self.arithmetic
        packed = [(address(frame, plane, step, tap) + channel).load(self.lanes, count) for plane in self.planes]
        return [(piece, a.right(vector, piece)) for vector in packed for piece in range(a.pieces)]

    def _add(self, total: Mutable, pieces: list[Expr], weights: _Weights) -> None:
        if not weights:
            total.set(FUNCTIONS[self.task.combine].apply(total.get(), *pieces))
        for piece, weight in weights:
            total.set(self.arithmetic.multiply_add(pieces[piece], weight, total.get()))

    def _add_pixel(
        self, frame: Frame, totals: list[Mutable], step: Index, row: Pointer, left: Expr, channel: Expr, count: int
    ) -> None:
        """Add one row of one window, checking the taps that some window has outside the image."""
        b, slide = row.b, self.across
        for tap in range(slide.taps):
            column = tap * slide.dilation
            is_safe = slide.before <= column < self.width + slide.before - (slide.outputs - 1) * slide.stride
            with nullcontext() if is_safe else b.when((left + column).view(np.uint32) < self.width):
                for total, first in zip(totals, range(0, count, self.lanes), strict=True):
                    packed = (row + channel + (column * self.image.stride(1) + first)).load(self.lanes, count - first)
                    weights = self._weights(frame, step, tap, channel + first, count - first)
                    self._add(total, [self.arithmetic.left(packed, 0)], weights)

    def _add_rows(
        self,
        pattern: _Pattern,
        totals: list[Mutable],
        rows: list[Pointer],
        weights: list[_Weights],
        count: int,
    ) -> None:
        """Load each input of one step once, and add it to every output whose window holds it."""
        a, b, slide = self.arithmetic, rows[0].b, self.across
        meets_border = isinstance(a, Bytes) and a.left_zero != 0
        meetings = sorted(
            (pixel * slide.stride + tap * slide.dilation, tap in taps, pixel, tap)
            for pixel, taps in enumerate(pattern)
            for tap in (range(slide.taps) if meets_border else taps)
        )
        for (column, inside), users in itertools.groupby(meetings, lambda meeting: meeting[:2]):
            if inside:
                packed = a.interleave([(row + column * self.image.stride(1)).load(self.lanes, count) for row in rows])
            else:
                packed = b.constant(a.coding.left_zero, self.image.dtype, a.depth * self.lanes).view(a.packed)
            pieces = [a.left(packed, piece) for piece in range(a.pieces)]
            for _, _, pixel, tap in users:
                self._add(totals[pixel], pieces, weights[tap])
