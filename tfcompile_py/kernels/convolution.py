"""Convolution in any number of dimensions, as a matrix product whose left operand is a view of the padded image."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from tfcompile_py.ir.slide import Slide
from tfcompile_py.ir.view import Run, View, merge
from tfcompile_py.kernels.arithmetic import Coding
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.formula import Formula
from tfcompile_py.kernels.phases import run_parts, side_by_side
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.product import multiply
from tfcompile_py.kernels.rowwise import map_rows
from tfcompile_py.llvm.builder import Builder


def as_rows(image: View) -> View:
    """A batch of 2-D images as one tall image."""
    return image.group((0, 1), (2,), (3,))


def describe(kind: str, slides: tuple[Slide, ...], shape: tuple[int, ...]) -> str:
    return f"{kind} {'x'.join(str(slide.taps) for slide in slides)} -> {'x'.join(map(str, shape))}"


@dataclass(frozen=True)
class Convolution:
    image: View  # [batch, *positions, channels], strided.
    weights: View  # [*taps, channels of a group, filters], strided.
    slides: tuple[Slide, ...]
    coding: Coding
    epilogue: Formula

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.image.shape[0], *(slide.outputs for slide in self.slides), self.weights.shape[-1])

    @property
    def groups(self) -> int:
        return self.image.shape[-1] // self.weights.shape[-2]

    @property
    def is_transposed(self) -> bool:
        return any(slide.spacing > 1 for slide in self.slides)

    @property
    def is_planar(self) -> bool:
        return len(self.slides) == 2 and self.groups == 1 and not self.is_transposed and self.weights.is_constant

    @property
    def name(self) -> str:
        return describe(f"conv {self.image.shape[-1]} channels", self.slides, self.shape)

    @property
    def flops(self) -> int:
        spacing = math.prod(slide.spacing for slide in self.slides)
        return 2 * math.prod(self.shape[:-1]) * self.weights.size // spacing

    def phases(self, draft: Draft, out: View) -> list[Phase]:
        if draft.target.is_microcontroller and self._suits_band():
            return [self._through_band(draft, out)]
        pieces = self._without_zeros(out) if self.is_transposed else [(self, out)]
        products = [(piece, view) for piece, view in pieces if piece.weights.size]
        phases = [
            map_rows(draft, piece.epilogue.of_number(0), view) for piece, view in pieces if not piece.weights.size
        ]
        if not products:
            return [side_by_side(phases)]
        padding, image, origin = self.pad(draft, [piece.slides for piece, _ in products])
        phases += [piece.multiply(draft, image, origin, view) for piece, view in products]
        return [*padding, side_by_side(phases)]

    def multiply(self, draft: Draft, image: View, origin: list[int], out: View, by_rows: bool = False) -> Phase:
        """The product over a padded image. With `by_rows`, each output row of a 2-D convolution is a batch."""
        rank, groups, channels = len(self.slides), self.groups, self.weights.shape[-2]
        positions, taps, offset = [*image.axes[0]], [], image.offset
        for axis, (slide, start) in enumerate(zip(self.slides, origin, strict=True), 1):
            positions.append(Run(slide.outputs, slide.stride * image.stride(axis)))
            taps.append((slide.taps, slide.dilation * image.stride(axis)))
            offset += (start - slide.before) * image.stride(axis)
        depth = merge([*taps, (channels, image.stride(-1))])
        lhs = View(image.buffer, (merge([(groups, channels * image.stride(-1))]), merge(positions), depth), offset)
        filters = self.shape[-1] // groups

        def as_matrices(view: View) -> View:
            view = view.group(range(rank + 1), [-1])
            view = view.reshape((view.shape[0], groups, filters)).transpose((1, 0, 2))
            return view.broadcast((lhs.shape[0], *view.shape[1:]), range(3))

        def arrange(view: View) -> View:
            if by_rows:
                return as_rows(view)
            columns = View(view.buffer, view.axes[-1:]).reshape((groups, filters)).axes
            return replace(view, axes=(columns[0], view.group(range(rank + 1)).axes[0], columns[1]))

        if by_rows:
            lhs = replace(lhs, axes=(merge(positions[:-1]), merge(positions[-1:]), depth))
        rhs, coding = self._rearranged_weights(as_matrices)
        return multiply(draft, lhs, rhs, coding, arrange(out), self.epilogue.rearranged(arrange))

    def _suits_band(self) -> bool:
        image = self.image
        if not (self.is_planar and self.weights.size and image.is_dense):
            return False
        is_padded = any(
            s.before > 0 or s.reach - s.before > n for s, n in zip(self.slides, image.shape[1:], strict=False)
        )
        return is_padded and (image.dtype.itemsize == 1 or not self.coding.left_zero)

    def _through_band(self, draft: Draft, out: View) -> Phase:
        """Pad only the rows that one output row reads, which takes little memory."""
        (down, across), (batches, height, width, channels) = self.slides, self.image.shape
        image, origin, zero = draft.bind(as_rows(self.image)), max(across.before, 0), int(self.coding.left_zero)
        padded_width = origin + max(width, across.reach - across.before)
        band = draft.reserve("private", (down.taps, padded_width, channels), image.dtype)
        repeated = replace(band, axes=(merge([(batches, 0)]), *band.axes))
        in_place = replace(self, slides=(Slide(down.taps, down.outputs, stride=0), across))
        product = in_place.multiply(draft, repeated, [0, origin], out, by_rows=True)
        parts, row_bytes = product.parts // (batches * down.outputs), width * channels * image.dtype.itemsize

        def emit(b: Builder, frame: Frame) -> None:
            b.clear(address(frame, band), band.nbytes, zero)
            with b.loop(frame.end, start=frame.begin) as row:
                batch, y = divmod(row, down.outputs)
                with b.loop(down.taps) as tap:
                    source, place = (
                        y * down.stride - down.before + tap * down.dilation,
                        address(frame, band, tap, origin),
                    )
                    with b.either((source >= 0) & (source < height)) as (inside, outside):
                        with inside:
                            b.copy(place, address(frame, image, batch * height + source), row_bytes)
                        with outside:
                            b.clear(place, row_bytes, zero)
                run_parts(b, frame, product, row * parts, (row + 1) * parts)

        return Phase(emit, batches * down.outputs, product.cycles)

    def _rearranged_weights(self, change: Callable[[View], View]) -> tuple[View, Coding]:
        return change(self.weights), replace(self.coding, scales=self.coding.scales and change(self.coding.scales))

    def _without_zeros(self, out: View) -> list[tuple["Convolution", View]]:
        """Split a transposed convolution into plain ones, one for each set of outputs that meets the same taps."""
        pieces = []
        for residues in itertools.product(*(range(min(slide.spacing, slide.outputs)) for slide in self.slides)):
            piece, view = self, out
            for axis, residue in enumerate(residues):
                piece, view = piece._at_residue(view, axis, residue)
            pieces.append((piece, view))
        return pieces

    def _at_residue(self, out: View, axis: int, residue: int) -> tuple["Convolution", View]:
        taps, outputs, stride, dilation, before, spacing = self.slides[axis]
        start = residue * stride - before
        met = [tap for tap in range(taps) if (start + tap * dilation) % spacing == 0]
        first, step = met[0] if met else 0, spacing // math.gcd(spacing, dilation)
        count = len(range(residue, outputs, spacing))
        slide = Slide(len(met), count, stride, step * dilation // spacing, -((start + first * dilation) // spacing))

        def thin(view: View) -> View:
            return view.take(axis + 1, residue, count, spacing)

        slides = (*self.slides[:axis], slide, *self.slides[axis + 1 :])
        weights, coding = self._rearranged_weights(lambda view: view.take(axis, first, len(met), step))
        return Convolution(self.image, weights, slides, coding, self.epilogue.rearranged(thin)), thin(out)

    def pad(self, draft: Draft, readers: list[tuple[Slide, ...]]) -> tuple[list[Phase], View, list[int]]:
        """Surround the image with the zeros that its readers reach. Returns the code, the result, and its place."""
        image, sizes = self.image, self.image.shape[1:-1]
        by_axis = list(zip(*readers, strict=True))
        origin = [max(0, *(slide.before for slide in slides)) for slides in by_axis]
        ends = [max(size, *(s.reach - s.before for s in slides)) for size, slides in zip(sizes, by_axis, strict=True)]
        padded_sizes = tuple(start + end for start, end in zip(origin, ends, strict=True))
        if padded_sizes == sizes:
            return [], image, origin
        padded = inside = draft.reserve("scratch", (image.shape[0], *padded_sizes, image.shape[-1]), image.dtype)
        borders = []
        for axis, (start, size, end) in enumerate(zip(origin, sizes, ends, strict=True), 1):
            borders += [inside.take(axis, 0, start), inside.take(axis, start + size, end - size)]
            inside = inside.take(axis, start, size)
        zeros = Formula.own(image.dtype).of_number(self.coding.left_zero)
        phases = [map_rows(draft, zeros, border) for border in borders if border.size]
        return [side_by_side([*phases, map_rows(draft, Formula.copy(image), inside)])], padded, origin
