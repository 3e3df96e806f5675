"""What the forms of matrix product have in common: a tile of sums, and the walk over the left operand."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from tfcompile_py.ir.view import Axis, extent, innermost, offset_along
from tfcompile_py.kernels.draft import F32
from tfcompile_py.kernels.lanes import combine_all
from tfcompile_py.llvm.builder import Builder, Expr, Index


class Sums:
    """A small tile keeps several sets of sums, or each multiply-add would wait for the one before."""

    def __init__(self, b: Builder, rows: int, columns: int, sets: int, lanes: int) -> None:
        zero = b.constant(0, F32, lanes)
        self._sums = [[[b.variable(zero) for _ in range(sets)] for _ in range(columns)] for _ in range(rows)]

    def add(self, row: int, step: int, left: Expr, rights: Sequence[Expr]) -> None:
        for right, sets in zip(rights, self._sums[row], strict=True):
            total = sets[step % len(sets)]
            total.set(left.b.multiply_add(left, right, total.get()))

    def totals(self) -> list[list[Expr]]:
        return [[combine_all([total.get() for total in sets], Expr.__add__) for sets in row] for row in self._sums]


@contextmanager
def outer_depth(b: Builder, axis: Axis) -> Iterator[tuple[Index, Index]]:
    """Loop over all but the innermost run; yield the offset in the left operand and the position along the depth."""
    offset: Index = 0
    position: Index = 0
    with ExitStack() as loops:
        for level, run in enumerate(axis[:-1]):
            index = loops.enter_context(b.loop(run.size))
            offset, position = offset + index * run.stride, position + index * extent(axis[level + 1 :])
        yield offset, position


def row_offsets(axis: Axis, first: Expr, rows: int, tile_rows: int) -> list[Index]:
    """Where a tile's rows start. If no tile can leave its run, they are a constant distance apart."""
    run = innermost(axis)
    if len(axis) <= 1 or run.size % tile_rows == 0:
        start = offset_along(axis, first)
        return [start + row * run.stride for row in range(rows)]
    return [offset_along(axis, first + row) for row in range(rows)]
