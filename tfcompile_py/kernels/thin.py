"""A matrix product with too few columns to fill a vector: each sum is a vector along the depth, added up at the end."""

from collections.abc import Sequence

from tfcompile_py.ir.view import Axis, View, innermost
from tfcompile_py.kernels.arithmetic import Arithmetic, Coding
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.lanes import sum_each
from tfcompile_py.kernels.output import Output
from tfcompile_py.kernels.phases import extents
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.sizes import LINE, SMALL_TILE, ceil_divide, even_step
from tfcompile_py.kernels.sums import Sums, outer_depth, row_offsets
from tfcompile_py.kernels.tiling import LATENCY
from tfcompile_py.llvm.builder import Builder, Expr, Index, Pointer


def suits(draft: Draft, lhs: View, rhs: View, coding: Coding) -> bool:
    if coding != Coding(lhs.dtype) or rhs.dtype != lhs.dtype:
        return False
    lanes = draft.lanes(lhs.dtype)
    run, (_, depth, n) = innermost(lhs.axes[2]), rhs.shape
    # Adding up each sum's lanes costs more the more columns there are, and a long depth must pay for it.
    few = n <= min(4, lanes) or (n <= lanes // 2 and run.size >= n * LINE)
    return few and run.stride == 1 and run.size >= LINE and (rhs.is_constant or rhs.axes[1] == ((depth, 1),))


def multiply(draft: Draft, lhs: View, rhs: View, output: Output) -> Phase:
    (batches, m, depth), n = lhs.shape, rhs.shape[2]
    lanes, transposed = draft.lanes(lhs.dtype), rhs.transpose((0, 2, 1))
    if rhs.is_constant:  # Written out, since a vector is read along the depth even where the constant repeats.
        transposed = View.dense(transposed.to_array().flatten(), transposed.shape)
    rhs = draft.bind(transposed)
    most_rows = SMALL_TILE if draft.target.is_microcontroller else 8
    tile_rows = even_step(m, min(most_rows, (draft.target.vector_registers - 2) // n - 1))
    tiles = ceil_divide(m, tile_rows)
    draft.notes.append(f"thin product in {lhs.dtype}: tiles of {tile_rows}x{n}")

    def emit(b: Builder, frame: Frame) -> None:
        with b.loop(frame.end, start=frame.begin) as part:
            batch, tile = divmod(part, tiles)
            matrix, first = address(frame, lhs, batch), tile * tile_rows
            columns = [address(frame, rhs, batch, column) for column in range(n)]
            for rows in extents(b, tile, m, tile_rows):
                starts = [matrix + offset for offset in row_offsets(lhs.axes[1], first, rows, tile_rows)]
                for row, sums in enumerate(_accumulate(b, lhs.axes[2], starts, columns, lanes)):
                    output.store(output.row(frame, batch, first + row), 0, sum_each(sums), n)

    return Phase(emit, batches * tiles, batches * m * (n * depth / lanes + 8))


def _accumulate(
    b: Builder, depths: Axis, starts: Sequence[Pointer], columns: Sequence[Pointer], lanes: int
) -> list[list[Expr]]:
    size, sets = innermost(depths).size, ceil_divide(LATENCY, len(starts) * len(columns))
    dtype = starts[0].dtype
    sums = Sums(Arithmetic(Coding(dtype), dtype), len(starts), [b.constant(0, dtype, lanes)] * len(columns), sets)

    def steps(offset: Index, position: Index, count: int) -> None:
        for step, at in enumerate(range(0, count, lanes)):
            vectors = [(column + position + at).load(lanes, count - at) for column in columns]
            for row, start in enumerate(starts):
                sums.add(row, step, (start + offset + at).load(lanes, count - at), vectors)

    with outer_depth(b, depths) as (offset, count):
        position, looped = count * size, size - size % (sets * lanes)
        if looped:
            with b.loop(looped, step=sets * lanes) as k:
                steps(offset + k, position + k, sets * lanes)
        steps(offset + looped, position + looped, size - looped)
    return sums.totals()
