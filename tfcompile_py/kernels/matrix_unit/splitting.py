"""Split a product's operands into pieces, in units so small that they run while the matrix unit is busy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfcompile_py.ir.view import View, innermost, offset_along
from tfcompile_py.kernels.arithmetic import Coding, choose_arithmetic
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.matrix_unit import pieces
from tfcompile_py.kernels.matrix_unit.pieces import ALL, F32, TILE
from tfcompile_py.kernels.matrix_unit.squares import WIDTH
from tfcompile_py.kernels.panels import Columns, InPlace, Opener, Packed, Repacked, scales_by_group
from tfcompile_py.kernels.phases import extents
from tfcompile_py.kernels.plan import Frame
from tfcompile_py.kernels.sizes import LINE, ceil_divide, even_step
from tfcompile_py.llvm.builder import Builder, Expr, Pointer
from tfcompile_py.llvm.matrix_tiles import MOST_ROWS
from tfcompile_py.llvm.narrow_integers import constant_table
from tfcompile_py.llvm.short_floats import convert

_UNIT_STEPS = 4
_UNIT_ROWS = 2


@dataclass(frozen=True)
class Depth:
    """Each run of the left operand's depth is padded to whole vectors, and a step takes two vectors."""

    lhs: View

    @property
    def run(self) -> int:
        return innermost(self.lhs.axes[2]).size

    @property
    def vectors(self) -> int:
        return self.lhs.shape[2] // self.run * ceil_divide(self.run, LINE)

    @property
    def steps(self) -> int:
        return ceil_divide(self.vectors, 2)

    def _starts(self) -> np.ndarray:
        outer, within = np.divmod(np.arange(2 * self.steps).clip(max=self.vectors - 1), ceil_divide(self.run, LINE))
        return outer * self.run + within * LINE

    def start(self, vector: Expr) -> Expr:
        return _look_up(self._starts(), vector)

    def offset(self, vector: Expr) -> Expr:
        return _look_up(offset_along(self.lhs.axes[2], self._starts()), vector)

    def count(self, vector: Expr) -> Expr | None:
        """The lanes that are not padding; None if all vectors are whole."""
        counts = (self.run - self._starts() % self.run).clip(max=LINE) * (np.arange(2 * self.steps) < self.vectors)
        return None if (counts == LINE).all() else _look_up(counts, vector)


def _look_up(table: np.ndarray, index: Expr) -> Expr:
    step = int(table[1] - table[0])
    if (np.diff(table) == step).all():
        return index * step + int(table[0])
    return index.b.index(constant_table(index.b, table.astype(np.int64))[index])


class Progress:
    """Counts the units that are done, through items of `units` each."""

    def __init__(self, b: Builder, units: int, work: Callable[[Expr, Expr], None]) -> None:
        self._b, self._units, self._work, self._done = b, units, work, b.variable(0)

    def restart(self) -> None:
        self._done.set(0)

    def skip_to(self, item: Expr) -> None:
        self._done.set(self._b.maximum(self._done.get(), item * self._units))

    def reach(self, item: Expr, turn: Expr, turns: int) -> None:
        """Do all items before this one, and so many of its turns."""
        b = self._b
        stop = item * self._units + divmod(turn * self._units + (turns - 1), turns)[0]
        with b.loop(stop, start=self._done.get()) as unit:
            self._work(*divmod(unit, self._units))
            self._done.set(unit + 1)


class Rows:
    """The left operand. An item is a square's rows."""

    def __init__(self, lhs: View) -> None:
        self._lhs, self._depth = lhs, Depth(lhs)
        self._together = even_step(self._depth.steps, _UNIT_STEPS)
        self._in_row = ceil_divide(self._depth.steps, self._together)
        self.units = 2 * MOST_ROWS * self._in_row

    def split(
        self, frame: Frame, matrix: Expr, square: Expr, unit: Expr, place: Pointer, is_used: Callable[[Expr], Expr]
    ) -> None:
        b, depth = unit.b, self._depth
        within, group = divmod(unit, self._in_row)
        row, lanes = square * (2 * MOST_ROWS) + within, b.constant(range(LINE), np.int32)
        with b.when((row < self._lhs.shape[1]) & is_used(row)):
            source, first = address(frame, self._lhs, matrix, row), group * self._together
            first = b.minimum(first, depth.steps - self._together) if depth.steps % self._together else first
            for step in (first + ahead for ahead in range(self._together)):
                values = []
                for vector in (step * 2, step * 2 + 1):
                    pointer, count = source + depth.offset(vector), depth.count(vector)
                    values.append(
                        pointer.load(LINE) if count is None else pointer.load_where(lanes < count.astype(np.int32))
                    )
                pieces.store(place + step * (ALL * 2 * TILE) + within * LINE, values[0], values[1])


def is_grouped(coding: Coding) -> bool:
    return bool(coding.scales and any(run.stride for run in coding.scales.axes[1]))


def is_finite(rhs: View) -> bool:
    return rhs.is_constant and bool(np.isfinite(rhs.buffer).all())


def count_pieces(rhs: View, coding: Coding) -> int:
    """How many hold each weight exactly."""
    zero = coding.weight_zero
    if rhs.dtype == F32 or is_grouped(coding):
        return ALL
    if rhs.dtype == np.int8:
        return 1 if float(zero).is_integer() and abs(zero) <= 128 else ALL
    return ALL if zero else 1 if rhs.dtype.name == "bfloat16" else 2


class Panels:
    """The right operand. An item is a square's columns."""

    def __init__(self, draft: Draft, lhs: View, rhs: View, coding: Coding) -> None:
        self._depth, self._n, self._is_finite = Depth(lhs), rhs.shape[2], is_finite(rhs)
        self._scales, self._group, self.pieces = None, self._depth.run, count_pieces(rhs, coding)
        if coding.scales and is_grouped(coding):
            self._scales = Packed(draft, scales_by_group(coding.scales))
            self._group = rhs.shape[1] // coding.scales.shape[1]
        self._arithmetic = choose_arithmetic(draft.target, coding, F32, rhs, self._group)
        self.source: Packed | InPlace | Repacked
        if rhs.is_constant:
            self.source = Packed(draft, rhs, self._arithmetic, self._group)
        else:
            self.source = InPlace(draft, rhs) if InPlace.suits(rhs) else Repacked(draft, rhs, WIDTH)
        self._unit_rows = _UNIT_ROWS * (1 if self.pieces > 1 else 2)
        self.units = self._depth.steps * LINE // self._unit_rows

    def split(self, frame: Frame, opener: Opener, matrix: Expr, panel: Expr, unit: Expr, place: Pointer) -> None:
        b, columns = unit.b, opener(matrix, panel * WIDTH)
        scales = self._scales.columns(frame, matrix, panel * WIDTH) if self._scales else None
        step, first = divmod(unit * self._unit_rows, LINE)
        place += step * (self.pieces * 2 * TILE) + first * LINE
        vectors = [(self._depth.start(vector), self._depth.count(vector)) for vector in (step * 2, step * 2 + 1)]
        for width in extents(b, panel, self._n, WIDTH):
            for side, column in enumerate(range(0, width, LINE)):
                lows, highs = (self._weights(columns, scales, *x, first, column, width) for x in vectors)
                for row, pair in enumerate(zip(lows, highs, strict=True)):
                    pieces.store(place + (side * TILE + row * LINE), *pair, self.pieces, self._is_finite)

    def _weights(
        self,
        columns: Columns,
        scales: Columns | None,
        start: Expr,
        count: Expr | None,
        first: Expr,
        column: int,
        width: int,
    ) -> list[Expr]:
        """A unit's steps of depth from `first` of a vector on; zeros where the depth is padded."""
        b, a, weights = first.b, self._arithmetic, []
        for row in range(0, self._unit_rows, a.depth):
            is_there = None if count is None else first + row < count
            depth, ahead = (start + first, row) if is_there is None else (start + b.select(is_there, first + row, 0), 0)
            packed = columns.load(divmod(depth, a.depth)[0] + ahead // a.depth, column, LINE, width - column)
            for piece in range(a.depth):
                weight = a.right(packed, piece)
                if scales:
                    weight *= convert(scales.load(divmod(depth + ahead, self._group)[0], column, LINE, LINE), F32)
                weights.append(weight if is_there is None else b.select(is_there, weight, 0.0))
        return weights
