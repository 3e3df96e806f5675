"""Eigenvalues and eigenvectors of a symmetric matrix: reflect it to a tridiagonal one, then take implicit QR steps.

The shifts, the rotations and the test of convergence are TensorFlow's, since they decide the vectors' signs.
"""

from collections.abc import Sequence

from tfcompile_py.kernels.linalg.matrices import Matrix, Work
from tfcompile_py.kernels.linalg.products import set_product, subtract_product
from tfcompile_py.kernels.linalg.reflectors import make_reflector, multiply_out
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


def eigh(work: Work, a: Matrix, *results: Matrix, lower: bool) -> None:
    """The results are the vectors as columns, if they are wanted, and the values in ascending order."""
    *vectors, values = results
    b, size, eps = work.b, a.rows, float(work.limits.eps)
    w, triangle = work.zeros(size, size), a if lower else a.transposed
    with b.loop(size) as row, b.loop(row + 1) as column:
        w[row, column] = w[column, row] = triangle[row, column]
    scale, d, e = Scale(work, w), values.start, off_diagonal(work, size)
    taus = _tridiagonalize(work, w, d, e)
    rows = [work.copy_of(multiply_out(work, w.transposed, taus, size - 1, offset=1).transposed) for _ in vectors]

    def is_negligible(k: Expr) -> Expr:
        relative = e[k] * (1 / eps)
        # The floor keeps the bulge of a step from underflowing, which would stall it.
        return relative * relative <= b.maximum(abs(d[k]) + abs(d[k + 1]), eps * eps / 256)

    with unreduced_blocks(work, size, e, is_negligible, scale) as (first, last):
        _step(work, d, e, first, last, rows)
    _negate(work, values)
    sort_descending(work, values, rows)
    _negate(work, values)
    for result, found in zip(vectors, rows, strict=True):
        work.move(result, found.transposed)
    scale.restore(values, vectors)


def _negate(work: Work, values: Matrix) -> None:
    with work.b.loop(values.columns) as k:
        values[0, k] = -values[0, k]


def _tridiagonalize(work: Work, w: Matrix, d: Pointer, e: Pointer) -> Pointer:
    """Leave the reflectors in the rows of `w`, and return their taus."""
    b, size = work.b, w.rows
    taus, pair = work.matrix(1, size).start, work.matrix(2, size)
    with b.loop(size - 1) as k:
        v, p, rest = w.row(k), pair.row(1), (k + 1, size)
        d[k] = w[k, k]
        e[k], tau = make_reflector(work, v, k + 1)
        taus[k] = tau
        # Reflecting from both sides subtracts v p' + p v', where p = tau w v - (tau² v' w v / 2) v.
        set_product(work, p, v, w, rows=0, columns=rest, depth=rest)
        overlap = work.accumulator()
        with work.vectors(*rest) as column:
            overlap.set(b.multiply_add(work.load(p, 0, column), work.load(v, 0, column), overlap.get()))
        along = work.total(overlap) * tau * -0.5
        with work.vectors(*rest) as column:
            part = work.load(v, 0, column)
            corrected = b.multiply_add(along, part, work.load(p, 0, column)) * tau
            pair.at(0, column).store(part)
            pair.at(1, column).store(b.select(work.beyond(column, k), corrected, 0))
        subtract_product(work, w, pair.upside_down.transposed, pair, rows=rest, columns=rest, depth=(0, 2))
    d[size - 1] = w[size - 1, size - 1]
    return taus


def _step(work: Work, d: Pointer, e: Pointer, first: Expr, last: Expr, rows: Sequence[Matrix]) -> None:
    """Chase a bulge down the block, shifted by the eigenvalue of its last 2x2 corner nearer to its last entry."""
    b = work.b
    half_gap, corner = (d[last - 1] - d[last]) * 0.5, e[last - 1] * e[last - 1]
    root = b.intrinsic("sqrt", b.multiply_add(half_gap, half_gap, corner))
    shift = d[last] - corner / (half_gap + b.select(half_gap >= 0, root, -root))
    diagonal, beside = b.variable(d[first]), b.variable(e[first])
    x, bulge = b.variable(d[first] - shift), b.variable(e[first])
    with b.loop(last, start=first) as k:
        cosine, sine, radius = givens(work, x.get(), bulge.get())
        e[k - 1] = radius
        top_left, bottom_left = rotated(cosine, sine, diagonal.get(), beside.get())
        top_right, bottom_right = rotated(cosine, sine, beside.get(), d[k + 1])
        d[k], between = rotated(cosine, sine, top_left, top_right)
        x.set(between)
        diagonal.set(rotated(cosine, sine, bottom_left, bottom_right)[1])
        bulge.set(sine * e[k + 1])
        beside.set(cosine * e[k + 1])
        rotate_rows(work, rows, k, k + 1, cosine, sine)
    e[first - 1], e[last - 1], d[last] = 0, x.get(), diagonal.get()
