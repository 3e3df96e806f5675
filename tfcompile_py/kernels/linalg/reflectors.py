"""Householder reflectors I - tau v v', with the signs that LAPACK and Eigen give them. The first entry of v is 1."""

import numpy as np

from tfcompile_py.kernels.linalg.matrices import Matrix, Work
from tfcompile_py.kernels.linalg.products import set_product, subtract_product
from tfcompile_py.kernels.sizes import ceil_divide
from tfcompile_py.llvm.builder import Expr, Index, Pointer


def make_reflector(work: Work, x: Matrix, head: Expr) -> tuple[Expr, Expr]:
    """Turn one padded row, from `head` on, into the v that clears all after it. Return what is left there, and tau.

    The entries before `head` become zero as far back as its vector reaches.
    """
    b = work.b

    def tail(column: Expr) -> Expr:
        return b.select(work.beyond(column, head), work.load(x, 0, column), 0)

    largest, squares, first = work.accumulator(), work.accumulator(), x[0, head]
    with work.vectors(head, x.columns) as column:
        largest.set(b.maximum(largest.get(), abs(tail(column))))
    tail_size = work.greatest(largest)
    unit = _power_of_two_near(work, b.maximum(tail_size, abs(first)))
    shrink = 1 / unit
    with work.vectors(head, x.columns) as column:
        scaled = tail(column) * shrink
        squares.set(b.multiply_add(scaled, scaled, squares.get()))
    tail_squares, alpha = work.total(squares), first * shrink
    is_needed = (tail_size > 0) | tail_squares.differs(0)  # The second for NaN.
    norm = b.intrinsic("sqrt", b.multiply_add(alpha, alpha, tail_squares))
    beta = b.select(alpha >= 0, -norm, norm)
    divisor = b.select(is_needed, alpha - beta, 1)
    with work.vectors(head, x.columns) as column:
        others = b.select(work.beyond(column, head - 1), work.number(1), 0)
        x.at(0, column).store(b.select(work.beyond(column, head), work.load(x, 0, column) * shrink / divisor, others))
    return b.select(is_needed, beta * unit, first), b.select(is_needed, (beta - alpha) / beta, 0)


def _power_of_two_near(work: Work, size: Expr) -> Expr:
    """Dividing by it rounds nothing, and keeps squares in range. Its reciprocal is a normal number too."""
    b, tiny, bits = work.b, float(work.limits.tiny), np.dtype(f"int{work.limits.bits}")
    clamped = b.minimum(b.maximum(size, tiny), 1 / tiny)
    return (clamped.view(bits) & -(1 << work.limits.nmant)).view(work.dtype)


class ColumnReflector:
    """Clears the columns of a working copy below the diagonal, one at a time, and keeps each v there."""

    def __init__(self, work: Work, w: Matrix) -> None:
        self._work, self._w = work, w
        self._v, self._y = work.zeros(1, w.rows), work.matrix(1, w.columns)

    def clear(self, k: Expr, stop: Index) -> Expr:
        """Only the columns before `stop`, which ends a vector or the row, are reflected. Return tau."""
        work, b, w, v, y = self._work, self._work.b, self._w, self._v, self._y
        below, columns = (k, w.rows), (k + 1, stop)
        with b.loop(w.rows, start=k) as row:
            v[0, row] = w[row, k]
        beta, tau = make_reflector(work, v, k)
        set_product(work, y, v, w, rows=0, columns=columns, depth=below)
        with work.vectors(*columns) as column:
            scaled = b.select(work.beyond(column, k), work.load(y, 0, column) * tau, 0)
            y.at(0, column).store(scaled)
        subtract_product(work, w, v.transposed, y, rows=below, columns=columns, depth=(0, 1))
        with b.loop(w.rows, start=k + 1) as row:
            w[row, k] = v[0, row]
        w[k, k] = beta
        return tau


def reflect_by_block(
    work: Work,
    target: Matrix,
    start: Index,
    vectors: Matrix,
    taus: Pointer,
    block: tuple[Expr, Expr],
    *,
    offset: int = 0,
    backwards: bool = False,
) -> None:
    """Apply a block of reflectors, one after another, to the columns of `target` from `start` on.

    The reflector k is the column k of `vectors` below the row k + `offset`. Each meets the target as the earlier ones
    left it, which their inner products account for; so all of them take just two passes over the target.
    """
    b, (first, last) = work.b, block
    count, below, columns = last - first, (first, target.rows), (start, target.columns)
    v = work.matrix(target.rows, work.block)
    overlaps, y = work.matrix(work.block, work.block), work.matrix(work.block, target.columns)
    with b.loop(count) as j:
        head = first + j + offset
        with b.loop(head, start=first) as row:
            v[row, j] = 0
        v[head, j] = 1
        with b.loop(target.rows, start=head + 1) as row:
            v[row, j] = vectors[row, first + j]
    set_product(work, overlaps, v.transposed, v, rows=(0, count), columns=(0, count), depth=below)
    set_product(work, y, v.transposed, target, rows=(0, count), columns=columns, depth=below)
    with b.loop(count) as turn:
        j = count - 1 - turn if backwards else turn
        subtract_product(work, y, overlaps, y, rows=j, columns=columns, depth=(j + 1, count) if backwards else (0, j))
        work.scale_row(y, j, taus[first + j], start)
    subtract_product(work, target, v, y, rows=below, columns=columns, depth=(0, count))


def multiply_out(work: Work, vectors: Matrix, taus: Pointer, count: int, offset: int = 0) -> Matrix:
    """The first columns of the product of `count` reflectors, in a new matrix of the shape of `vectors`."""
    b, q, blocks = work.b, work.identity(vectors.rows, vectors.columns), ceil_divide(count, work.block)
    with b.loop(blocks) as turn:
        first = (blocks - 1 - turn) * work.block
        block = (first, b.minimum(first + work.block, count))
        reflect_by_block(work, q, first, vectors, taus, block, offset=offset, backwards=True)
    return q
