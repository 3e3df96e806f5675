"""Triangular solves, Cholesky and LU: a few rows or columns are finished at a time, and a product does the rest."""

import numpy as np

from tfcompile_py.kernels.linalg.matrices import Matrix, Span, Work, swap
from tfcompile_py.kernels.linalg.products import subtract_product, tile_rows
from tfcompile_py.llvm.builder import Expr


def triangular_solve(
    work: Work,
    a: Matrix,
    rhs: Matrix,
    solution: Matrix,
    *,
    left_side: bool,
    lower: bool,
    unit_diagonal: bool,
    transpose_a: str,
) -> None:
    b, size, step = work.b, a.rows, tile_rows(work)
    if (transpose_a != "NO_TRANSPOSE") == left_side:
        a, lower = a.transposed, not lower
    if not left_side:
        rhs, solution = rhs.transposed, solution.transposed
    x = unknowns = work.copy_of(rhs)
    if not lower:  # Read from its last corner, an upper triangle is a lower one.
        a, unknowns = a.upside_down.transposed.upside_down.transposed, x.upside_down
    with b.loop(size, step=step) as first:
        rows, columns = (first, b.minimum(first + step, size)), (0, x.columns)
        if size > step:
            subtract_product(work, unknowns, a, unknowns, rows=rows, columns=columns, depth=(0, first))
        _substitute(work, a, unknowns, rows, columns, unit_diagonal)
    work.move(solution, x)


def _substitute(work: Work, a: Matrix, x: Matrix, rows: Span, columns: Span, unit_diagonal: bool) -> None:
    """Solve with the lower triangle of one diagonal block of `a`."""
    with work.b.loop(rows[1], start=rows[0]) as row:
        subtract_product(work, x, a, x, rows=row, columns=columns, depth=(rows[0], row))
        if not unit_diagonal:
            with work.vectors(*columns) as column:
                x.at(row, column).store(work.load(x, row, column) / a[row, row])


def cholesky(work: Work, a: Matrix, factor: Matrix, *, lower: bool) -> None:
    """The other triangle is not read, and becomes zero. A matrix that is not positive definite gives NaN throughout."""
    b, size, step = work.b, a.rows, tile_rows(work)
    u = work.copy_of(a.transposed if lower else a)
    is_definite = b.variable(b.constant(True, bool))
    with b.loop(size, step=step) as first:
        last = b.minimum(first + step, size)
        if size > step:
            subtract_product(work, u, u.transposed, u, rows=(first, last), columns=(first, size), depth=(0, first))
        with b.loop(last, start=first) as row:
            subtract_product(work, u, u.transposed, u, rows=row, columns=(row, size), depth=(first, row))
            is_definite.set(is_definite.get() & (u[row, row] > 0))
            root = b.intrinsic("sqrt", u[row, row])
            with work.vectors(0, row & -work.lanes) as column:
                u.at(row, column).store(b.constant(0, work.dtype, work.lanes))
            with work.vectors(row, size) as column:
                others = b.select(work.beyond(column, row - 1), root, 0)
                u.at(row, column).store(b.select(work.beyond(column, row), work.load(u, row, column) / root, others))
    work.move(factor, u.transposed if lower else u)
    with b.when(~is_definite.get()):
        work.fill(factor, np.nan)


def lu(work: Work, a: Matrix, factors: Matrix, pivots: Matrix, order: Matrix) -> None:
    """L and U in one matrix; the row that each step swapped in; and the resulting order of the rows."""
    b, steps, w = work.b, pivots.columns, work.copy_of(a)
    with b.loop(a.rows) as row:
        order[0, row] = row.astype(np.int32)
    with b.loop(steps, step=work.block) as first:
        last = b.minimum(first + work.block, steps)
        with b.loop(last, start=first) as k:
            pivot = work.position_of_greatest(w.transposed.row(k), k, magnitudes=True)
            pivots[0, k] = pivot.astype(np.int32)
            work.swap_rows(w, k, pivot)
            swap(order.at(0, k), order.at(0, pivot))
            _eliminate(work, w, k, first)
        if a.columns > work.block:
            rest = (first + work.block, a.columns)
            _substitute(work, w, w, (first, last), rest, unit_diagonal=True)
            subtract_product(work, w, w, w, rows=(last, a.rows), columns=rest, depth=(first, last))
    work.move(factors, w)


def _eliminate(work: Work, w: Matrix, k: Expr, first: Expr) -> None:
    """Clear the column `k` below the diagonal, within the block of columns that starts at `first`."""
    b, lanes = work.b, work.block
    pivot, pivot_row = b.select(w[k, k].equals(0), 1, w[k, k]), w.at(k, first).load(lanes)
    changing, later = work.beyond(first, k - 1, lanes), work.beyond(first, k, lanes)
    with b.loop(w.rows, start=k + 1) as row:
        multiplier, old = w[row, k] / pivot, w.at(row, first).load(lanes)
        reduced = b.multiply_add(multiplier, -pivot_row, old)
        w.at(row, first).store(b.select(later, reduced, b.select(changing, multiplier, old)))
