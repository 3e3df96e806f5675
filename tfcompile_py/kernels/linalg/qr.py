"""Householder QR in LAPACK's packed form: R on and above the diagonal, the reflectors below it, and their taus."""

import numpy as np

from tfcompile_py.kernels.linalg.matrices import Matrix, Work, swap
from tfcompile_py.kernels.linalg.reflectors import ColumnReflector, multiply_out, reflect_by_block


def qr(work: Work, a: Matrix, packed: Matrix, taus: Matrix) -> None:
    b, w = work.b, work.copy_of(a)
    reflector = ColumnReflector(work, w)
    with b.loop(taus.columns, step=work.block) as first:
        after = first + work.block
        last = b.minimum(after, taus.columns)
        with b.loop(last, start=first) as k:
            taus[0, k] = reflector.clear(k, b.minimum(after, a.columns))
        if a.columns > work.block:
            with b.when(after < a.columns):
                reflect_by_block(work, w, after, w, taus.start, (first, last))
    work.move(packed, w)


def pivoted_qr(work: Work, a: Matrix, packed: Matrix, taus: Matrix, order: Matrix) -> None:
    """Each step takes the column with the most that the earlier ones do not span."""
    b, w = work.b, work.copy_of(a)
    reflector, squares = ColumnReflector(work, w), work.matrix(1, a.columns)
    shrink = 1 / b.minimum(work.largest_entry(w), 1 / float(work.limits.tiny))
    with b.loop(a.columns) as column:
        order[0, column] = column.astype(np.int32)
    with b.loop(taus.columns) as k:
        with work.vectors(k, a.columns) as column:
            total = work.accumulator()
            with b.loop(a.rows, start=k) as row:
                scaled = work.load(w, row, column) * shrink
                total.set(b.multiply_add(scaled, scaled, total.get()))
            squares.at(0, column).store(total.get())
        pivot = work.position_of_greatest(squares, k)
        swap(order.at(0, k), order.at(0, pivot))
        with b.loop(a.rows) as row:
            swap(w.at(row, k), w.at(row, pivot))
        taus[0, k] = reflector.clear(k, a.columns)
    work.move(packed, w)


def product_of_reflectors(work: Work, packed: Matrix, taus: Matrix, q: Matrix) -> None:
    work.move(q, multiply_out(work, packed, taus.start, taus.columns))
