"""A batched matrix product of any dtype, whose callers say where each element is. Dot and convolution are both one.

Each factor is first copied into panels of the working dtype, laid out as [depth][part][row], so that the inner loop
knows nothing of strides, padding or storage formats. The right factor is packed once, and the left block by block.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from tfcompile_py.kernels.general import elements
from tfcompile_py.kernels.plan import Frame, Phase, Plan
from tfcompile_py.llvm.builder import Builder, Expr, Index, Mutable, Pointer
from tfcompile_py.target import Target

_MOST_PANELS_IN_A_BLOCK = 8
_CYCLES_PER_COPY = 1.5


@dataclass(frozen=True)
class Factor:
    dtype: np.dtype
    rows: int  # How many sums of one batch it takes part in, whichever side it is on.
    # From a batch, a row and the depth coordinates: the element's offset, and whether it exists (None for always).
    locate: Callable[[Expr, Expr, Sequence[Expr]], tuple[Index, Expr | None]]
    has_adjacent_rows: bool


@dataclass(frozen=True)
class Contraction:
    """result[batch, i, j] is the sum over all depth coordinates of left[batch, i, ...] * right[batch, j, ...]."""

    batches: int
    depth: tuple[int, ...]
    left: Factor
    right: Factor
    dtype: np.dtype
    locate_result: Callable[[Expr, Expr, Expr], Index]


def plan_zeros(name: str, nbytes: int) -> Plan:
    """For a result that is empty, or whose sums are."""
    return Plan(name, [Phase(lambda b, frame: b.clear(frame.results[0], nbytes))] if nbytes else [])


def plan_contraction(name: str, task: Contraction, target: Target) -> Plan:
    return _Generator(task, target).plan(name)


class _Generator:
    def __init__(self, task: Contraction, target: Target) -> None:
        self.task = task
        self.working = elements.working_dtype(task.dtype)
        self.parts = elements.part_count(task.dtype)
        self.depth = math.prod(task.depth)

        # Vectors run along the right factor's rows, unless it has too few to fill one.
        widest = max(1, target.vector_bytes // self.working.itemsize)
        self.vectors_on_left = task.right.rows < min(widest, task.left.rows)
        spanned, repeated = (task.left, task.right) if self.vectors_on_left else (task.right, task.left)
        self.lanes = min(widest, 1 << (spanned.rows - 1).bit_length())
        self.vectors = 2 if spanned.rows > self.lanes and self.parts == 1 else 1
        self.scalars = min(repeated.rows, 6, (target.vector_registers - 4) // 2)
        widths = (self.vectors * self.lanes, self.scalars)
        self.left_width, self.right_width = widths if self.vectors_on_left else widths[::-1]

        self.left_panels = -(-task.left.rows // self.left_width)
        self.right_panels = -(-task.right.rows // self.right_width)
        self.left_size = self.depth * self.parts * self.left_width
        self.right_size = self.depth * self.parts * self.right_width
        fitting = target.l2_bytes // 4 // (self.left_size * self.working.itemsize)
        self.block_panels = max(1, min(fitting, self.left_panels, _MOST_PANELS_IN_A_BLOCK))
        self.blocks = -(-self.left_panels // self.block_panels)

    def plan(self, name: str) -> Plan:
        task = self.task
        sums = task.batches * task.left.rows * task.right.rows
        products = sums * self.depth * self.parts**2
        packed = task.batches * self.right_panels * self.right_size
        copies = task.batches * self.left_panels * self.left_size + sums
        return Plan(
            name,
            [
                Phase(self._pack_right, task.batches * self.right_panels, packed * _CYCLES_PER_COPY),
                Phase(self._multiply, task.batches * self.blocks, products / self.lanes + copies * _CYCLES_PER_COPY),
            ],
            scratch_bytes=packed * self.working.itemsize,
            private_bytes=self.block_panels * self.left_size * self.working.itemsize,
            flops=2 * products,
        )

    def _pack_right(self, b: Builder, frame: Frame) -> None:
        with b.loop(frame.end, start=frame.begin) as part:
            panel = frame.scratch.view(self.working) + part * self.right_size
            batch, j = divmod(part, self.right_panels)
            self._pack(panel, self.right_width, self.task.right, frame.operands[1], batch, j * self.right_width)

    def _multiply(self, b: Builder, frame: Frame) -> None:
        block = frame.private.view(self.working)
        with b.loop(frame.end, start=frame.begin) as part:
            batch, number = divmod(part, self.blocks)
            first = number * self.block_panels
            panels = b.minimum(self.left_panels - first, self.block_panels)
            with b.loop(panels) as i:
                row = (first + i) * self.left_width
                self._pack(block + i * self.left_size, self.left_width, self.task.left, frame.operands[0], batch, row)
            with b.loop(self.right_panels) as j, b.loop(panels) as i:
                left = block + i * self.left_size
                right = frame.scratch.view(self.working) + (batch * self.right_panels + j) * self.right_size
                tile = self._sum_tile(left, right) if self.vectors_on_left else self._sum_tile(right, left)
                self._store_tile(tile, frame.results[0], batch, (first + i) * self.left_width, j * self.right_width)

    def _pack(self, panel: Pointer, width: int, factor: Factor, tensor: Pointer, batch: Expr, first_row: Expr) -> None:
        b = panel.b
        with ExitStack() as loops:
            nest = [*self.task.depth, width] if factor.has_adjacent_rows else [width, *self.task.depth]
            coordinates = [loops.enter_context(b.loop(size)) for size in nest]
            row = coordinates.pop(-1 if factor.has_adjacent_rows else 0)
            # The last row is repeated to fill the panel; the sums of those copies are never stored.
            offset, exists = factor.locate(batch, b.minimum(first_row + row, factor.rows - 1), coordinates)
            if exists is not None:
                offset = b.select(exists, offset, 0)
            step = b.index(0)
            for coordinate, size in zip(coordinates, self.task.depth, strict=True):
                step = step * size + coordinate
            for part, value in enumerate(elements.load(tensor.view(factor.dtype), offset, self.working)):
                panel[(step * self.parts + part) * width + row] = (
                    value if exists is None else b.select(exists, value, 0)
                )

    def _sum_tile(self, spanned: Pointer, repeated: Pointer) -> Pointer:
        """Multiply two panels into a tile on the stack, laid out as [repeated row][part][spanned row]."""
        b, lanes, width = spanned.b, self.lanes if self.lanes > 1 else None, self.vectors * self.lanes
        zero = b.constant(0, self.working, lanes)
        columns, parts = range(0, width, self.lanes), range(self.parts)
        sums = {(row, column): [b.variable(zero) for _ in parts] for row in range(self.scalars) for column in columns}
        with b.loop(self.depth) as step:
            xs, ys = spanned + step * (self.parts * width), repeated + step * (self.parts * self.scalars)
            vectors = {column: [(xs + part * width + column).load(lanes) for part in parts] for column in columns}
            for row in range(self.scalars):
                scalar = [ys[part * self.scalars + row].spread(lanes) for part in parts]
                for column in columns:
                    _accumulate(sums[row, column], vectors[column], scalar)
        tile = Pointer(b, b.allocate(zero.value.type, len(sums) * self.parts), self.working)
        for (row, column), total in sums.items():
            for part in parts:
                (tile + (row * self.parts + part) * width + column).store(total[part].get())
        return tile

    def _store_tile(self, tile: Pointer, result: Pointer, batch: Expr, first_i: Expr, first_j: Expr) -> None:
        b, task, width = tile.b, self.task, self.vectors * self.lanes
        with (
            b.loop(b.minimum(task.left.rows - first_i, self.left_width)) as i,
            b.loop(b.minimum(task.right.rows - first_j, self.right_width)) as j,
        ):
            row, column = (j, i) if self.vectors_on_left else (i, j)
            number = [tile[(row * self.parts + part) * width + column] for part in range(self.parts)]
            elements.store(result.view(task.dtype), task.locate_result(batch, first_i + i, first_j + j), number)


def _accumulate(total: Sequence[Mutable], x: Sequence[Expr], y: Sequence[Expr]) -> None:
    terms = [(0, x[0], y[0])]
    if len(total) == 2:
        terms += [(0, -x[1], y[1]), (1, x[0], y[1]), (1, x[1], y[0])]
    for part, u, v in terms:
        before = total[part].get()
        total[part].set(u.b.multiply_add(u, v, before) if u.dtype.kind == "f" else before + u * v)
