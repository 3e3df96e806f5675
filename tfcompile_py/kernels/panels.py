"""The right operand of a matrix product, arranged so that a tile reads whole vectors.

Constants are packed at compile time into panels of 16 columns, whatever the target and the tile, so that every CPU
and batch size shares one copy; a microcontroller's are narrower. A fed operand is read in place or packed as it is
needed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tfcompile_py.ir.view import Run, View, merge, offset_along
from tfcompile_py.kernels.arithmetic import Arithmetic, Bytes
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.lanes import transpose
from tfcompile_py.kernels.phases import extents
from tfcompile_py.kernels.plan import Frame
from tfcompile_py.kernels.sizes import LINE, LINE_BYTES, SMALL_TILE, ceil_divide
from tfcompile_py.llvm.builder import Builder, Expr, Index, Pointer


@dataclass(frozen=True)
class Columns:
    """The columns of one tile."""

    start: Pointer
    depth_stride: int
    line_stride: int = LINE  # From one panel to the next.
    is_padded: bool = True  # Whether a whole vector may be read at the last column.
    line: int = LINE  # The columns of a panel.

    def load(self, depth: Index, column: int, lanes: int, count: int) -> Expr:
        panel, within = divmod(column, self.line)
        pointer = self.start + depth * self.depth_stride + (panel * self.line_stride + within)
        return pointer.load(lanes, None if self.is_padded else count)

    def prefetch(self, depth: Expr, width: int, lead_bytes: int) -> None:
        """Call this at each depth. Where a line holds several depths, the panels take turns."""
        size = self.start.dtype.itemsize
        turns = max(LINE_BYTES // (self.depth_stride * size), 1)
        ahead = self.start + depth * self.depth_stride + divmod(depth, turns)[1] * self.line_stride + lead_bytes // size
        for first in range(0, ceil_divide(width, self.line), turns):
            (ahead + first * self.line_stride).prefetch()


# Gives the columns of the tile at a batch and a first column.
Opener = Callable[[Expr, Expr], Columns]


def panel_columns(draft: Draft, arithmetic: Arithmetic | None) -> int:
    if arithmetic and arithmetic.tile:
        return arithmetic.tile[1]
    return SMALL_TILE if draft.target.is_microcontroller else LINE


class Packed:
    """Constants [batch, depth, n]. With an arithmetic, each `run` of the depth is packed into whole elements; the
    steps that are left over make the end of one more."""

    def __init__(self, draft: Draft, rhs: View, arithmetic: Arithmetic | None = None, run: int = 1) -> None:
        repeats, n = rhs.axes[0], rhs.shape[2]
        distinct = View(rhs.buffer, (merge(each for each in repeats if each.stride), *rhs.axes[1:]), rhs.offset)
        matrices = distinct.to_array()
        if arithmetic and (arithmetic.depth > 1 or isinstance(arithmetic, Bytes)):
            matrices = _pack(matrices, arithmetic, run)
        depth = matrices.shape[1]
        is_small = draft.target.is_microcontroller
        line = panel_columns(draft, arithmetic)
        self.line, self.line_stride = line, depth * line
        panels = np.zeros((len(matrices), ceil_divide(n, line), depth, line), matrices.dtype)
        for index, first in enumerate(range(0, n, line)):
            panels[:, index, :, : min(line, n - first)] = matrices[:, :, first : first + line]
        self.nbytes, self.matrix_bytes = panels.nbytes, panels[0].nbytes
        batch = [
            Run(size, panels[0].size * math.prod(r.size for r in repeats[i + 1 :] if r.stride) * bool(stride))
            for i, (size, stride) in enumerate(repeats)
        ]
        columns = (Run(panels.shape[1], self.line_stride), Run(line, 1))
        self.view = draft.bind(View(panels.reshape(-1), (tuple(batch), merge(columns) if is_small else columns)))

    def columns(self, frame: Frame, batch: Index, column: Index) -> Columns:
        return Columns(address(frame, self.view, batch, column), self.line, self.line_stride, line=self.line)

    def opener(self, b: Builder, frame: Frame) -> Opener:
        return lambda batch, column: self.columns(frame, batch, column)


def _pack(matrices: np.ndarray, arithmetic: Arithmetic, run: int) -> np.ndarray:
    batch, _, n = matrices.shape
    runs = matrices.reshape(batch, -1, run, n)
    if rest := run % arithmetic.depth:
        runs = np.insert(runs, [run - rest] * (arithmetic.depth - rest), 0, axis=2)
    return arithmetic.pack(runs.reshape(batch, -1, arithmetic.depth, n))


def for_each_matrix(view: View, change: Callable[[np.ndarray], np.ndarray]) -> View:
    """Change a constant batch of matrices, and keep one copy where all are the same."""
    is_repeated = not any(run.stride for run in view.axes[0])
    changed = change((replace(view, axes=((), *view.axes[1:])) if is_repeated else view).to_array())
    return View.of_array(np.broadcast_to(changed, (view.shape[0], *changed.shape[1:])))


def scales_by_group(scales: View) -> View:
    """One row for each group, and a last row of ones; or just one row, if no column's scale changes."""
    if not any(run.stride for run in scales.axes[1]):
        return replace(scales, axes=(scales.axes[0], (), scales.axes[2]))
    return for_each_matrix(scales, lambda rows: np.concatenate([rows, np.ones_like(rows[:, :1])], axis=1))


class InPlace:
    def __init__(self, draft: Draft, rhs: View) -> None:
        self.view = draft.bind(rhs)

    @staticmethod
    def suits(rhs: View) -> bool:
        return len(rhs.axes[1]) <= 1 and rhs.is_vectorizable and rhs.stride(2) == 1

    def opener(self, b: Builder, frame: Frame) -> Opener:
        stride = self.view.stride(1)
        return lambda batch, column: Columns(address(frame, self.view, batch, 0, column), stride, is_padded=False)


class Repacked:
    """Copies a tile's columns to private memory whenever they differ from the previous tile's."""

    def __init__(self, draft: Draft, rhs: View, width: int) -> None:
        self.view, self.width, self.lanes = draft.bind(rhs), width, draft.lanes(rhs.dtype)
        _, self.depth, self.n = rhs.shape
        self.panel = draft.reserve("private", (self.depth, width), rhs.dtype)

    def opener(self, b: Builder, frame: Frame) -> Opener:
        held_offset, held_column = b.variable(0), b.variable(-1)
        panel = address(frame, self.panel)

        def open_columns(batch: Expr, column: Expr) -> Columns:
            offset = b.index(offset_along(self.view.axes[0], batch))
            matrix = address(frame, self.view) + offset
            with b.when(offset.differs(held_offset.get()) | column.differs(held_column.get())):
                held_offset.set(offset)
                held_column.set(column)
                for width in extents(b, divmod(column, self.width)[0], self.n, self.width):
                    self._pack(b, panel, matrix, column, width)
            return Columns(panel, self.width)

        return open_columns

    def _pack(self, b: Builder, panel: Pointer, matrix: Pointer, first: Expr, width: int) -> None:
        _, depths, columns = self.view.axes
        lanes = self.lanes
        if self.view.is_vectorizable and self.view.stride(2) == 1:
            with b.loop(self.depth) as depth:
                row = matrix + offset_along(depths, depth) + first
                for column in range(0, width, lanes):
                    (panel + depth * self.width + column).store((row + column).load(lanes, width - column))
        elif depths == (Run(self.depth, 1),):
            with b.loop(ceil_divide(width, lanes)) as across, b.loop(ceil_divide(self.depth, lanes)) as down:
                # Past the edge, the last column is read again.
                picks = [b.minimum(first + across * lanes + lane, self.n - 1) for lane in range(lanes)]
                for count in extents(b, down, self.depth, lanes):
                    starts = [matrix + offset_along(columns, pick) + down * lanes for pick in picks]
                    for step, vector in enumerate(transpose([start.load(lanes, count) for start in starts])[:count]):
                        (panel + (down * lanes + step) * self.width + across * lanes).store(vector)
        else:
            with b.loop(self.depth) as depth, b.loop(width) as across:
                element = matrix[offset_along(depths, depth) + offset_along(columns, first + across)]
                panel[depth * self.width + across] = element


class Widened:
    """Widens a tile's narrow columns into private memory, for the many rows that then read them."""

    def __init__(self, draft: Draft, packed: Packed, arithmetic: Arithmetic, depth: int, width: int) -> None:
        self.packed, self.arithmetic, self.depth, self.width = packed, arithmetic, depth, width
        self.panel = draft.reserve("private", (depth, width), arithmetic.coding.sums)
        self.lanes, self.n = draft.lanes(arithmetic.coding.sums), packed.view.shape[1]

    def opener(self, b: Builder, frame: Frame) -> Opener:
        held, panel = b.variable(-1), address(frame, self.panel)

        def open_columns(batch: Expr, column: Expr) -> Columns:
            with b.when((key := offset_along(self.packed.view.axes[0], batch) + column).differs(held.get())):
                held.set(key)
                narrow = self.packed.columns(frame, batch, column)
                for width in extents(b, divmod(column, self.width)[0], self.n, self.width):
                    with b.loop(self.depth) as depth:
                        for at in range(0, width, self.lanes):
                            wide = self.arithmetic.right(narrow.load(depth, at, self.lanes, self.lanes), 0)
                            (panel + depth * self.width + at).store(wide)
            return Columns(panel, self.width)

        return open_columns
