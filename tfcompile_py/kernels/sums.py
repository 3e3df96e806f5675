"""What the forms of matrix product have in common: a tile of sums, and the walk over the left operand."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from tfcompile_py.ir.view import Axis, innermost, offset_along
from tfcompile_py.kernels.arithmetic import Arithmetic
from tfcompile_py.kernels.lanes import combine_all
from tfcompile_py.llvm.builder import Builder, Expr, Index


class Sums:
    """A small tile keeps several sets of sums, or each multiply-add would wait for the one before."""

    def __init__(self, arithmetic: Arithmetic, rows: int, initial: Sequence[Expr], sets: int) -> None:
        """Each row's sums begin as `initial`."""
        b, lanes = initial[0].b, initial[0].lanes
        zero = b.constant(0, arithmetic.coding.sums, lanes)
        self._arithmetic = arithmetic
        self._sums = [
            [[b.variable(zero if turn else first) for turn in range(sets)] for first in initial] for _ in range(rows)
        ]

    def add(self, row: int, step: int, left: Expr, rights: Sequence[Expr]) -> None:
        for right, sets in zip(rights, self._sums[row], strict=True):
            total = sets[step % len(sets)]
            total.set(self._arithmetic.multiply_add(left, right, total.get()))

    def scale(self, column: int, factor: Expr) -> None:
        for row in self._sums:
            for total in row[column]:
                total.set(total.get() * factor)

    def totals(self) -> list[list[Expr]]:
        return [[combine_all([total.get() for total in sets], Expr.__add__) for sets in row] for row in self._sums]


@contextmanager
def outer_depth(b: Builder, axis: Axis) -> Iterator[tuple[Index, Index]]:
    """Loop over all but the innermost run; yield the offset in the left operand and how many such runs came before."""
    offset: Index = 0
    count: Index = 0
    with ExitStack() as loops:
        for run in axis[:-1]:
            index = loops.enter_context(b.loop(run.size))
            offset, count = offset + index * run.stride, count * run.size + index
        yield offset, count


def row_offsets(axis: Axis, first: Expr, rows: int, tile_rows: int) -> list[Index]:
    """Where a tile's rows start. If no tile can leave its run, they are a constant distance apart."""
    run = innermost(axis)
    if len(axis) <= 1 or run.size % tile_rows == 0:
        start = offset_along(axis, first)
        return [start + row * run.stride for row in range(rows)]
    return [offset_along(axis, first + row) for row in range(rows)]
