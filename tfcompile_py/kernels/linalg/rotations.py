"""What the eigenvalue and singular value iterations share. Vectors are kept as rows, so rotating them is contiguous."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tfcompile_py.kernels.linalg.matrices import Matrix, Work, swap
from tfcompile_py.llvm.builder import Expr, Pointer

_SWEEPS_PER_VALUE = 30  # About two are usual.


class Scale:
    """Divides a working copy by its largest entry, so that no square overflows, and remembers whether all went well."""

    def __init__(self, work: Work, w: Matrix) -> None:
        self._work, b = work, work.b
        largest = work.largest_entry(w)
        self._factor = b.variable(largest)
        with b.loop(w.rows) as row, work.vectors(0, w.columns) as column:
            # What is not finite becomes zeros, which take no iterations.
            w.at(row, column).store(b.select(largest > 0, work.load(w, row, column) / largest, 0))

    def fail_unless(self, condition: Expr) -> None:
        self._factor.set(self._work.b.select(condition, self._factor.get(), np.nan))

    def restore(self, values: Matrix, vectors: Sequence[Matrix]) -> None:
        """Scale the values back. After a failure, all results become NaN."""
        work, factor = self._work, self._factor.get()
        with work.b.loop(values.columns) as k:
            values[0, k] = values[0, k] * factor
        with work.b.when(factor.differs(factor)):
            for matrix in vectors:
                work.fill(matrix, np.nan)


def givens(work: Work, x: Expr, z: Expr) -> tuple[Expr, Expr, Expr]:
    """The cosine and sine that turn (x, z) into (r, 0), and r, which is not negative. Neither may be huge."""
    b, limits = work.b, work.limits
    cosine, sine, radius = (b.variable(x) for _ in range(3))

    def turn(x: Expr, z: Expr) -> Expr:
        length = b.intrinsic("sqrt", b.multiply_add(x, x, z * z))
        cosine.set(x / length)
        sine.set(z / length)
        return length

    radius.set(turn(x, z))
    with b.when(radius.get() < float(np.sqrt(limits.tiny / limits.eps))):  # The squares lost digits, or all of them.
        boost, is_zero = 2.0 ** (-3 * limits.minexp // 4), x.equals(0) & z.equals(0)
        radius.set(b.select(is_zero, 0, turn(b.select(is_zero, 1, x * boost), z * boost) / boost))
    return cosine.get(), sine.get(), radius.get()


def rotated(cosine: Expr, sine: Expr, x: Expr, y: Expr) -> tuple[Expr, Expr]:
    return x.b.multiply_add(cosine, x, sine * y), x.b.multiply_add(cosine, y, -(sine * x))


def rotate_rows(work: Work, matrices: Sequence[Matrix], first: Expr, second: Expr, cosine: Expr, sine: Expr) -> None:
    for matrix in matrices:
        with work.vectors(0, matrix.columns) as column:
            x, y = rotated(cosine, sine, work.load(matrix, first, column), work.load(matrix, second, column))
            matrix.at(first, column).store(x)
            matrix.at(second, column).store(y)


def off_diagonal(work: Work, size: int) -> Pointer:
    """Room for the entries beside a diagonal, with a zero before the first and after the last."""
    return work.zeros(1, size + 1).start + 1


@contextmanager
def unreduced_blocks(
    work: Work, size: int, e: Pointer, is_negligible: Callable[[Expr], Expr], scale: Scale
) -> Iterator[tuple[Expr, Expr]]:
    """Yield the first and last index of the lowest block that has nothing negligible in `e`, until there is none."""
    b = work.b
    last, sweeps = b.variable(size - 1), b.variable(_SWEEPS_PER_VALUE * size)
    with b.repeat() as iteration:
        iteration.unless((last.get() > 0) & (sweeps.get() > 0))
        first = b.variable(last.get())
        with b.repeat() as search:
            search.unless(first.get() > 0)
            search.unless(~is_negligible(first.get() - 1))
            first.set(first.get() - 1)
        e[first.get() - 1] = 0
        with b.either(first.get().equals(last.get())) as (converged, otherwise):
            with converged:
                last.set(last.get() - 1)
            with otherwise:
                sweeps.set(sweeps.get() - 1)
                yield first.get(), last.get()
    scale.fail_unless(last.get().equals(0))


def sort_descending(work: Work, values: Matrix, vectors: Sequence[Matrix]) -> None:
    with work.b.loop(values.columns - 1) as k:
        greatest = work.position_of_greatest(values, k)
        swap(values.at(0, k), values.at(0, greatest))
        for matrix in vectors:
            work.swap_rows(matrix, k, greatest)
