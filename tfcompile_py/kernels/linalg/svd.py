"""The singular value decomposition of a square matrix.

A small one takes two-sided Jacobi rotations in TensorFlow's order, which gives its vectors TensorFlow's signs. A larger
one is reflected to a bidiagonal matrix and takes implicit QR steps; the largest entry of each right vector is positive.
"""

from collections.abc import Sequence

from tfcompile_py.ir.factorizations import JACOBI_SIZE
from tfcompile_py.kernels.linalg.matrices import Matrix, Work
from tfcompile_py.kernels.linalg.reflectors import ColumnReflector, make_reflector, multiply_out
from tfcompile_py.kernels.linalg.rotations import (
    Scale,
    givens,
    off_diagonal,
    rotate_rows,
    rotated,
    sort_descending,
    unreduced_blocks,
)
from tfcompile_py.llvm.builder import Expr, Pointer

Rows = Sequence[Matrix]  # The vectors of one side as rows; none if they are not wanted.

_MOST_SWEEPS = 60


def svd(work: Work, a: Matrix, values: Matrix, *vectors: Matrix) -> None:
    """The values in descending order; and if they are wanted, the left vectors as columns and the right as rows."""
    b, w = work.b, work.copy_of(a)
    scale, is_small = Scale(work, w), a.rows < JACOBI_SIZE
    left, right = (_jacobi if is_small else _bidiagonal_qr)(work, w, values.start, scale, bool(vectors))
    with b.loop(a.rows) as k:
        for rows in left:
            work.scale_row(rows, k, _sign(work, values[0, k]))
        values[0, k] = abs(values[0, k])
        if vectors and not is_small:
            sign = _sign(work, right[0][k, work.position_of_greatest(right[0].row(k), b.index(0), magnitudes=True)])
            for rows in (*left, *right):
                work.scale_row(rows, k, sign)
    sort_descending(work, values, [*left, *right])
    if vectors:
        work.move(vectors[0], left[0].transposed)
        work.move(vectors[1], right[0])
    scale.restore(values, vectors)


def _sign(work: Work, x: Expr) -> Expr:
    return work.b.select(x < 0, work.number(-1), 1)


def _jacobi(work: Work, w: Matrix, d: Pointer, scale: Scale, has_vectors: bool) -> tuple[Rows, Rows]:
    b, size, limits = work.b, w.rows, work.limits
    left, right = ([work.identity(size, size)] if has_vectors else [] for _ in range(2))
    largest = b.variable(work.number(float(limits.tiny / limits.eps)))  # Of all that the diagonal has held.
    with b.loop(size) as k:
        largest.set(b.maximum(largest.get(), abs(w[k, k])))
    sweeps, has_changed = b.variable(0), b.variable(b.constant(True, bool))
    with b.repeat() as sweep:
        sweep.unless(has_changed.get() & (sweeps.get() < _MOST_SWEEPS))
        sweeps.set(sweeps.get() + 1)
        has_changed.set(False)
        with (
            b.loop(size, start=1) as p,
            b.loop(p) as q,
            b.when(b.maximum(abs(w[p, q]), abs(w[q, p])) > largest.get() * float(2 * limits.eps)),
        ):
            of_rows, of_columns = _diagonalizing(work, w[p, p], w[p, q], w[q, p], w[q, q])
            rotate_rows(work, [w, *left], p, q, *of_rows)
            rotate_rows(work, right, p, q, *of_columns)
            with b.loop(size) as row:
                w[row, p], w[row, q] = rotated(*of_columns, w[row, p], w[row, q])
            largest.set(b.maximum(largest.get(), b.maximum(abs(w[p, p]), abs(w[q, q]))))
            has_changed.set(True)
    scale.fail_unless(~has_changed.get())
    with b.loop(size) as k:
        d[k] = w[k, k]
    return left, right


def _diagonalizing(work: Work, pp: Expr, pq: Expr, qp: Expr, qq: Expr) -> tuple[tuple[Expr, Expr], tuple[Expr, Expr]]:
    """Rotations of the rows and of the columns that make a 2x2 block diagonal: one makes it symmetric first."""
    b, skew = work.b, qp - pq
    trace = b.select(skew.equals(0), 1, (pp + qq) * _sign(work, skew))
    cosine, sine, _ = givens(work, trace, abs(skew))
    top, (off, bottom) = rotated(cosine, sine, pp, qp)[0], rotated(cosine, sine, pq, qq)
    ratio = (top - bottom) / (2 * abs(off))
    root = b.intrinsic("sqrt", b.multiply_add(ratio, ratio, 1))
    tangent = b.select(off.equals(0), 0, _sign(work, off) / b.select(ratio > 0, ratio + root, ratio - root))
    right_cosine = 1 / b.intrinsic("sqrt", b.multiply_add(tangent, tangent, 1))
    right_sine = tangent * right_cosine
    return rotated(right_cosine, -right_sine, cosine, sine), (right_cosine, right_sine)


def _bidiagonal_qr(work: Work, w: Matrix, d: Pointer, scale: Scale, has_vectors: bool) -> tuple[Rows, Rows]:
    b, size, e = work.b, w.rows, off_diagonal(work, w.rows)
    taus = _bidiagonalize(work, w, d, e)
    left, right = (
        [work.copy_of(multiply_out(work, side, taus.at(offset), size - 1, offset).transposed)] if has_vectors else []
        for offset, side in enumerate([w, w.transposed])
    )

    def is_lost(entry: Expr, neighbours: Pointer) -> Expr:
        # The floor keeps the bulge of a step, a product of three entries, from underflowing.
        floor, around = float(work.limits.tiny) ** 0.25, abs(neighbours[0]) + abs(neighbours[1])
        return abs(entry) <= b.multiply_add(around, float(work.limits.eps), floor)

    with unreduced_blocks(work, size, e, lambda k: is_lost(e[k], d + k), scale) as (first, last):
        zero = b.variable(-1)
        with b.loop(last, start=first) as k:
            zero.set(b.select(is_lost(d[k], e + (k - 1)), k, zero.get()))
        with b.either(zero.get() < 0) as (regular, singular):
            with regular:
                _step(work, d, e, first, last, left, right)
            with singular:
                _clear_row(work, d, e, zero.get(), last, left)
    return left, right


def _bidiagonalize(work: Work, w: Matrix, d: Pointer, e: Pointer) -> Matrix:
    """Leave the left reflectors in the columns of `w` and the right ones in its rows. Return a row of taus for each."""
    b, size = work.b, w.rows
    taus, reflector, v = work.matrix(2, size), ColumnReflector(work, w), work.matrix(1, size)
    with b.loop(size - 1) as k:
        taus[0, k] = reflector.clear(k, size)
        d[k] = w[k, k]
        with work.vectors(k + 1, size) as column:
            v.at(0, column).store(work.load(w, k, column))
        e[k], tau = make_reflector(work, v, k + 1)
        taus[1, k] = tau
        with work.vectors(k + 1, size) as column:
            w.at(k, column).store(b.select(work.beyond(column, k), work.load(v, 0, column), work.load(w, k, column)))
        with b.loop(size, start=k + 1) as row:
            overlap = work.accumulator()
            with work.vectors(k + 1, size) as column:
                overlap.set(b.multiply_add(work.load(w, row, column), work.load(v, 0, column), overlap.get()))
            along = work.total(overlap) * -tau
            with work.vectors(k + 1, size) as column:
                w.at(row, column).store(b.multiply_add(along, work.load(v, 0, column), work.load(w, row, column)))
    d[size - 1] = w[size - 1, size - 1]
    return taus


def _step(work: Work, d: Pointer, e: Pointer, first: Expr, last: Expr, left: Rows, right: Rows) -> None:
    """Chase a bulge down the block, shifted by the smaller singular value of its last 2x2 corner."""
    b = work.b
    above, corner, below = abs(d[last - 1]), e[last - 1] * e[last - 1], abs(d[last])
    total, gap = (b.intrinsic("sqrt", b.multiply_add(x, x, corner)) for x in (above + below, above - below))
    shift = 2 * above * below / (total + gap)
    diagonal, beside = b.variable(d[first]), b.variable(e[first])
    x, bulge = b.variable((d[first] - shift) * (d[first] + shift)), b.variable(d[first] * e[first])
    with b.loop(last, start=first) as k:
        cosine, sine, e[k - 1] = givens(work, x.get(), bulge.get())
        top_left, top_right = rotated(cosine, sine, diagonal.get(), beside.get())
        bottom_left, bottom_right = sine * d[k + 1], cosine * d[k + 1]
        rotate_rows(work, right, k, k + 1, cosine, sine)
        cosine, sine, d[k] = givens(work, top_left, bottom_left)
        top_right, bottom_right = rotated(cosine, sine, top_right, bottom_right)
        x.set(top_right)
        diagonal.set(bottom_right)
        bulge.set(sine * e[k + 1])
        beside.set(cosine * e[k + 1])
        rotate_rows(work, left, k, k + 1, cosine, sine)
    e[first - 1], e[last - 1], d[last] = 0, x.get(), diagonal.get()


def _clear_row(work: Work, d: Pointer, e: Pointer, row: Expr, last: Expr, left: Rows) -> None:
    """A step cannot pass a zero on the diagonal. Rotating the rest of its row away splits the block there."""
    stray = work.b.variable(e[row])
    d[row] = e[row] = 0
    with work.b.loop(last + 1, start=row + 1) as k:
        cosine, sine, d[k] = givens(work, d[k], stray.get())
        stray.set(-(sine * e[k]))
        e[k] = cosine * e[k]
        rotate_rows(work, left, k, row, cosine, sine)
