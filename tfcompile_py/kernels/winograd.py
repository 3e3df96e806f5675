"""3x3 convolution by Winograd's minimal filtering, which trades multiplications for larger weights.

A tile of m x m outputs takes (m + 2)^2 multiplications instead of 9 m^2. Tiles are transformed, multiplied with the
transformed weights at each of their (m + 2)^2 positions, and transformed back.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tfcompile_py.ir.view import View
from tfcompile_py.kernels.arithmetic import Coding
from tfcompile_py.kernels.convolution import Convolution
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.formula import Formula
from tfcompile_py.kernels.output import Output
from tfcompile_py.kernels.phases import extents, run_parts
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.product import multiply
from tfcompile_py.kernels.sizes import LINE, ceil_divide, even_step, round_up
from tfcompile_py.llvm.builder import Builder, Expr, Index

# With zero and infinity, these and their negatives are the interpolation points. Those of the larger tile lose
# several times less precision than the usual 1 and 2.
_POINTS = {2: (1.0,), 4: (math.sqrt(0.5), math.sqrt(2.0))}
# Costs in multiply-adds of one float: fetching a weight from memory, and transforming one element of a tile.
_FETCH_COST = 24
_TRANSFORM_COST = 10
_FEWEST_TILES = 24  # In a block; fewer would not pay for fetching the weights again.


@cache
def _matrices(m: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The transforms of inputs, weights and outputs, by Toom and Cook's construction."""
    points = np.array([0.0, *(sign * point for point in _POINTS[m] for sign in (1, -1))])
    others = [np.delete(points, index) for index in range(len(points))]
    inputs = np.array([*(np.r_[np.poly(rest)[::-1], 0] for rest in others), np.poly(points)[::-1]])
    scales = np.array([np.prod(point - rest) for point, rest in zip(points, others, strict=True)])
    weights = np.vstack([np.vander(points, 3, increasing=True) / scales[:, None], np.eye(3)[-1]])
    outputs = np.vstack([np.vander(points, m, increasing=True), np.eye(m)[-1]]).T
    return inputs.round(12), weights, outputs.round(12)


def _combine(coefficients: Sequence[float], values: Sequence[Expr]) -> Expr:
    terms = sorted(((c, v) for c, v in zip(coefficients, values, strict=True) if c), key=lambda term: term[0] != 1)
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
    for coefficient, value in terms[1:]:
        if abs(coefficient) == 1:
            total = total + value if coefficient > 0 else total - value
        else:
            total = value.b.multiply_add(value, coefficient, total)
    return total


def _transform_inputs(m: int, values: Sequence[Expr]) -> list[Expr]:
    """The rows for a point and its negative are the sum and the difference of the same even and odd terms."""
    matrix = _matrices(m)[0]
    results = [_combine(matrix[0], values)]
    for row in matrix[1:-1:2]:
        even, odd = _combine(row[::2], values[::2]), _combine(row[1::2], values[1::2])
        results += [even + odd, even - odd]
    return [*results, _combine(matrix[-1], values)]


def _transform_outputs(m: int, values: Sequence[Expr]) -> list[Expr]:
    """Even outputs use the sums of the values at a point and its negative; odd ones use the differences."""
    pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
    folded = ([x + y for x, y in pairs], [x - y for x, y in pairs])
    return [
        _combine([row[0], *row[1:-1:2], row[-1]], [values[0], *folded[index % 2], values[-1]])
        for index, row in enumerate(_matrices(m)[2])
    ]


def choose_tile_size(convolution: Convolution) -> int | None:
    """The output tile that makes a convolution cheapest, if any does. Neither the batch nor the target has a say,
    so that all variants of a model share their weights."""
    image, weights, slides = convolution.image, convolution.weights, convolution.slides
    plain = len(slides) == 2 and all((s.taps, s.stride, s.dilation, s.spacing) == (3, 1, 1, 1) for s in slides)
    if convolution.coding != Coding(weights.dtype) or weights.dtype != np.float32:
        return None  # The transforms would widen narrow weights, and lose what float64 is chosen for.
    if not (plain and weights.is_constant and convolution.groups == 1 and image.stride(-1) == 1):
        return None
    channels, filters = weights.shape[-2], round_up(weights.shape[-1], LINE)
    if channels < LINE or weights.shape[-1] < LINE // 2 or not np.isfinite(weights.buffer).all():
        return None

    def cost(m: int) -> float:
        tiles = math.prod(ceil_divide(slide.outputs, m) for slide in slides)
        transforms = tiles * (round_up(channels, LINE) + filters) * _TRANSFORM_COST
        return (m + 2) ** 2 * (max(tiles, _FETCH_COST) * channels * filters + transforms)

    direct = 9 * channels * filters * max(math.prod(slide.outputs for slide in slides), _FETCH_COST)
    best = min(_POINTS, key=cost)
    return best if cost(best) < 0.85 * direct else None


@dataclass(frozen=True)
class Winograd:
    convolution: Convolution
    m: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.convolution.shape

    @property
    def name(self) -> str:
        return f"winograd {self.convolution.name}"

    @property
    def flops(self) -> int:
        return self.convolution.flops

    def phases(self, draft: Draft, out: View) -> list[Phase]:
        return _WinogradKernel(draft, self.convolution, self.m, out).phases()


class _WinogradKernel:
    def __init__(self, draft: Draft, task: Convolution, m: int, out: View) -> None:
        dtype = task.coding.sums
        self.m, self.lanes, self.slides = m, draft.lanes(dtype), task.slides
        self.image, self.output = draft.bind(task.image), Output(draft, out, task.epilogue)
        self.channels, self.filters = task.weights.shape[-2:]
        self.grid = [ceil_divide(slide.outputs, m) for slide in task.slides]
        self.tiles = task.shape[0] * math.prod(self.grid)
        positions = (m + 2) ** 2
        tile_bytes = positions * (self.channels + self.filters) * dtype.itemsize
        most = max(draft.target.l2_bytes // 2 // tile_bytes, _FEWEST_TILES)
        # Many tiles go through all three steps a block at a time, in the cache; few are shared out step by step.
        self.blocks = 1 if self.tiles < 3 * most else round_up(ceil_divide(self.tiles, most), 2)
        self.block = even_step(self.tiles, ceil_divide(self.tiles, self.blocks))
        self.blocks = ceil_divide(self.tiles, self.block)

        def reserve(width: int) -> View:
            # The spare line keeps a tile's positions out of each other's cache sets.
            stride = round_up(width, self.lanes)
            planes = draft.reserve(
                "scratch" if self.blocks == 1 else "private", (positions, self.block * stride + LINE), dtype
            )
            return planes.take(1, 0, self.block * stride).reshape((positions, self.block, stride)).take(2, 0, width)

        self.inputs, self.products = reserve(self.channels), reserve(self.filters)
        transform = _matrices(m)[1]
        both = np.kron(transform, transform)
        weights = task.weights.to_array().reshape(9, -1)
        transformed = np.stack([(row @ weights).astype(dtype) for row in both])
        rhs = View.dense(transformed.reshape(-1), (positions, self.channels, self.filters))
        self.product = multiply(draft, self.inputs, rhs, task.coding, self.products, Formula.own(dtype))

    def phases(self) -> list[Phase]:
        cycles = self.tiles * (self.m + 2) ** 2 * _TRANSFORM_COST / (2 * self.lanes)
        if self.blocks > 1:
            total = cycles * (self.channels + self.filters) + self.blocks * self.product.cycles
            return [Phase(self._emit_blocks, self.blocks, total)]
        forward = Phase(lambda b, frame: self._forward(b, frame, 0), self.tiles, cycles * self.channels)
        backward = Phase(lambda b, frame: self._backward(b, frame, 0), self.tiles, cycles * self.filters)
        return [forward, self.product, backward]

    def _emit_blocks(self, b: Builder, frame: Frame) -> None:
        with b.loop(frame.end, start=frame.begin) as block:
            first = block * self.block
            tiles = replace(frame, begin=first, end=b.minimum(first + self.block, self.tiles))
            self._forward(b, tiles, first)
            run_parts(b, frame, self.product)
            self._backward(b, tiles, first)

    def _corner(self, tile: Expr) -> tuple[Expr, Expr, Expr]:
        rest, across = divmod(tile, self.grid[1])
        batch, down = divmod(rest, self.grid[0])
        return batch, down * self.m, across * self.m

    def _forward(self, b: Builder, frame: Frame, first: Index) -> None:
        side, lanes = self.m + 2, self.lanes
        with b.loop(frame.end, start=frame.begin) as tile:
            batch, *corner = self._corner(tile)
            # Outside the image, read its edge and mask that away.
            offsets, masks = [], []
            for axis, (start, slide) in enumerate(zip(corner, self.slides, strict=True), 1):
                wanted = [start + (step - slide.before) for step in range(side)]
                nearest = [b.minimum(b.maximum(at, 0), self.image.shape[axis] - 1) for at in wanted]
                offsets.append([at * self.image.stride(axis) for at in nearest])
                masks.append([-x.equals(y).astype(np.int32) for x, y in zip(wanted, nearest, strict=True)])

            def masked(value: Expr, mask: Expr) -> Expr:
                return (value.view(np.int32) & mask).view(value.dtype)

            with b.loop(ceil_divide(self.channels, lanes)) as vector:
                image = address(frame, self.image, batch) + vector * lanes
                out = address(frame, self.inputs, 0, tile - first) + vector * lanes
                for count in extents(b, vector, self.channels, lanes):
                    columns = []
                    for column in offsets[1]:
                        pixels = [(image + column + row).load(lanes, count) for row in offsets[0]]
                        columns.append(_transform_inputs(self.m, list(map(masked, pixels, masks[0]))))
                    for i, row_values in enumerate(zip(*columns, strict=True)):
                        for j, value in enumerate(_transform_inputs(self.m, list(map(masked, row_values, masks[1])))):
                            (out + (i * side + j) * self.inputs.stride(0)).store(value)

    def _backward(self, b: Builder, frame: Frame, first: Index) -> None:
        side, lanes = self.m + 2, self.lanes
        with b.loop(frame.end, start=frame.begin) as tile, b.loop(ceil_divide(self.filters, lanes)) as vector:
            batch, top, left = self._corner(tile)
            products = address(frame, self.products, 0, tile - first) + vector * lanes
            corner = self.output.row(frame, batch, top, left)
            for count in extents(b, vector, self.filters, lanes):
                planes = [products + position * self.products.stride(0) for position in range(side * side)]
                columns = [[plane.load(lanes, count) for plane in planes[j::side]] for j in range(side)]
                for i, row in enumerate(zip(*(_transform_outputs(self.m, column) for column in columns), strict=True)):
                    for j, value in enumerate(_transform_outputs(self.m, row)):
                        views = zip(corner, self.output.views, strict=True)
                        place = [pointer + (i * view.stride(1) + j * view.stride(2)) for pointer, view in views]
                        with b.when(self._exists(b, 0, top, i) & self._exists(b, 1, left, j)):
                            self.output.store(place, vector * lanes, value, count)

    def _exists(self, b: Builder, axis: int, corner: Expr, step: int) -> Expr:
        outputs = self.slides[axis].outputs
        return b.constant(True, bool) if step <= (outputs - 1) % self.m else corner + step < outputs
