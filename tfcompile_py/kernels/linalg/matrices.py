"""Matrices in memory, and the padded working copies whose rows the factorisations take a vector at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tfcompile_py.kernels.lanes import combine_lanes, transpose
from tfcompile_py.kernels.sizes import round_up
from tfcompile_py.llvm.builder import Builder, Expr, Index, Mutable, Number, Pointer

Span = tuple[Index, Index]  # A start and a stop.

_LINE_BYTES = 64
_LEAST_BLOCK = 8
_TRANSPOSED_LANES = 8


@dataclass(frozen=True)
class Matrix:
    start: Pointer
    rows: int
    columns: int
    down: int  # Elements from one row to the next.
    across: int = 1

    def at(self, row: Index, column: Index = 0) -> Pointer:
        return self.start + row * self.down + column * self.across

    def __getitem__(self, place: tuple[Index, Index]) -> Expr:
        return self.at(*place)[0]

    def __setitem__(self, place: tuple[Index, Index], value: Number) -> None:
        self.at(*place)[0] = value

    @property
    def transposed(self) -> "Matrix":
        return Matrix(self.start, self.columns, self.rows, self.across, self.down)

    @property
    def upside_down(self) -> "Matrix":
        return Matrix(self.at(self.rows - 1), self.rows, self.columns, -self.down, self.across)

    def row(self, index: Index) -> "Matrix":
        return Matrix(self.at(index), 1, self.columns, self.down, self.across)


class Work:
    """A worker's memory, and the sizes of vectors and blocks that suit rows of about `width` elements."""

    def __init__(self, b: Builder, memory: Pointer, dtype: np.dtype, width: int) -> None:
        self.b, self.dtype, self.limits = b, dtype, np.finfo(dtype)
        whole_row = 1 << (width - 1).bit_length()
        self.lanes = min(max(b.target.vector_bytes // dtype.itemsize, 1), whole_row)
        self.block = min(max(self.lanes, _LEAST_BLOCK), whole_row)  # The columns that are factored together.
        self.nbytes = 0
        self._memory = memory

    def matrix(self, rows: int, columns: int) -> Matrix:
        """A new matrix of garbage, whose rows are padded to whole blocks."""
        down, line = round_up(columns, self.block), _LINE_BYTES // self.dtype.itemsize
        if down % (4 * line) == 0:
            down += line  # Otherwise a column would fall into few of the cache's sets.
        start = (self._memory + self.nbytes).view(self.dtype)
        self.nbytes += round_up(rows * down * self.dtype.itemsize, _LINE_BYTES)
        return Matrix(start, rows, columns, down)

    def zeros(self, rows: int, columns: int) -> Matrix:
        matrix = self.matrix(rows, columns)
        self.b.clear(matrix.start, rows * matrix.down * self.dtype.itemsize)
        return matrix

    def identity(self, rows: int, columns: int) -> Matrix:
        matrix = self.zeros(rows, columns)
        with self.b.loop(min(rows, columns)) as k:
            matrix[k, k] = 1
        return matrix

    def copy_of(self, source: Matrix) -> Matrix:
        """Its padding holds zeros."""
        matrix = (self.zeros if source.columns % self.block else self.matrix)(source.rows, source.columns)
        self.move(matrix, source)
        return matrix

    def number(self, value: float) -> Expr:
        return self.b.constant(value, self.dtype)

    def accumulator(self) -> Mutable:
        return self.b.variable(self.b.constant(0, self.dtype, self.lanes))

    def total(self, accumulator: Mutable) -> Expr:
        return combine_lanes(accumulator.get(), Expr.__add__).lane(0)

    def greatest(self, accumulator: Mutable) -> Expr:
        return combine_lanes(accumulator.get(), self.b.maximum).lane(0)

    @contextmanager
    def vectors(self, start: Index, stop: Index) -> Iterator[Expr]:
        """The first column of each aligned vector that holds part of a span."""
        with self.b.loop(stop, start=start & -self.lanes, step=self.lanes) as column:
            yield column

    def load(self, matrix: Matrix, row: Index, column: Index) -> Expr:
        return matrix.at(row, column).load(self.lanes)

    def beyond(self, column: Index, limit: Index, lanes: int | None = None) -> Expr:
        """Which lanes of the vector at `column` lie to the right of the column `limit`."""
        return self.b.constant(range(lanes or self.lanes), np.int32) > self.b.index(limit - column).astype(np.int32)

    def fill(self, matrix: Matrix, value: float) -> None:
        with self.b.loop(matrix.rows) as row, self.b.loop(matrix.columns) as column:
            matrix[row, column] = value

    def scale_row(self, matrix: Matrix, row: Index, factor: Expr, start: Index = 0) -> None:
        with self.vectors(start, matrix.columns) as column:
            matrix.at(row, column).store(self.load(matrix, row, column) * factor)

    def swap_rows(self, matrix: Matrix, first: Index, second: Index) -> None:
        with self.vectors(0, matrix.columns) as column:
            x, y = self.load(matrix, first, column), self.load(matrix, second, column)
            matrix.at(first, column).store(y)
            matrix.at(second, column).store(x)

    def largest_entry(self, matrix: Matrix) -> Expr:
        """The greatest magnitude; 1 if all are zero, and NaN if any is not finite."""
        largest, poison = self.accumulator(), self.accumulator()
        with self.b.loop(matrix.rows) as row, self.vectors(0, matrix.columns) as column:
            x = self.load(matrix, row, column)
            largest.set(self.b.maximum(largest.get(), abs(x)))
            poison.set(poison.get() + x * 0)
        found = self.greatest(largest)
        return self.b.select(found > 0, found, 1) + self.total(poison)

    def position_of_greatest(self, entries: Matrix, start: Expr, *, magnitudes: bool = False) -> Expr:
        """The first greatest entry of one row, from `start` on. A NaN never counts."""
        b = self.b
        best, position = b.variable(self.number(-np.inf)), b.variable(start)
        with b.loop(entries.columns, start=start) as index:
            entry = abs(entries[0, index]) if magnitudes else entries[0, index]
            position.set(b.select(entry > best.get(), index, position.get()))
            best.set(b.maximum(best.get(), entry))
        return position.get()

    def move(self, destination: Matrix, source: Matrix) -> None:
        """Copy between matrices that are each contiguous along one axis. Neither needs padding."""
        b = self.b
        if destination.across != 1:
            destination, source = destination.transposed, source.transposed
        if source.across == 1:
            with b.loop(source.rows) as row:
                b.copy(destination.at(row), source.at(row), source.columns * self.dtype.itemsize)
            return
        side = min(self.lanes, _TRANSPOSED_LANES)
        rows, columns = source.rows // side * side, source.columns // side * side
        if rows and columns:
            with b.loop(rows, step=side) as row, b.loop(columns, step=side) as column:
                for i, vector in enumerate(transpose([source.at(row, column + j).load(side) for j in range(side)])):
                    destination.at(row + i, column).store(vector)
        for top, bottom, left in (0, rows, columns), (rows, source.rows, 0):
            if top < bottom and left < source.columns:
                with b.loop(bottom, start=top) as row, b.loop(source.columns, start=left) as column:
                    destination[row, column] = source[row, column]


def swap(first: Pointer, second: Pointer) -> None:
    first[0], second[0] = second[0], first[0]
