"""The one register-blocked loop nest behind every factorisation: a product of parts of two matrices.

`out` and `right` are working copies, taken in whole vectors, so `columns` is widened to the vectors that it touches.
`left` may have any strides. Each element's terms are added in order, so equal rows stay equal to the last bit.
"""

from tfcompile_py.kernels.linalg.matrices import Matrix, Span, Work
from tfcompile_py.kernels.sizes import ceil_divide
from tfcompile_py.llvm.builder import Index

_TILE_VECTORS = 2
_SINGLE_ROW_VECTORS = 4


def tile_rows(work: Work) -> int:
    return 8 if work.b.target.vector_registers >= 32 else 4


def subtract_product(
    work: Work, out: Matrix, left: Matrix, right: Matrix, *, rows: Span | Index, columns: Span, depth: Span
) -> None:
    _product(work, out, left, right, rows, columns, depth, subtracts=True)


def set_product(
    work: Work, out: Matrix, left: Matrix, right: Matrix, *, rows: Span | Index, columns: Span, depth: Span
) -> None:
    _product(work, out, left, right, rows, columns, depth, subtracts=False)


def _product(
    work: Work,
    out: Matrix,
    left: Matrix,
    right: Matrix,
    rows: Span | Index,
    columns: Span,
    depth: Span,
    subtracts: bool,
) -> None:
    b, lanes = work.b, work.lanes
    if not isinstance(rows, tuple):
        out, left, rows = out.row(rows), left.row(rows), (0, 1)
    height = min(tile_rows(work), out.rows)
    width = min(_TILE_VECTORS if height > 1 else _SINGLE_ROW_VECTORS, ceil_divide(out.columns, lanes))
    first_vector, last_vector = columns[0] & -lanes, (columns[1] - 1) & -lanes
    with b.loop(rows[1], start=rows[0], step=height) as top:
        # A tile that sticks out repeats its last row or vector, and stores the same numbers there twice.
        tile = [top, *(b.minimum(top + i, rows[1] - 1) for i in range(1, height))]
        factors = [left.row(row) for row in tile]
        with b.loop(columns[1], start=first_vector, step=width * lanes) as first:
            starts = [first, *(b.minimum(first + j * lanes, last_vector) for j in range(1, width))]
            sums = [
                [b.variable(work.load(out, row, start)) if subtracts else work.accumulator() for start in starts]
                for row in tile
            ]
            with b.loop(depth[1], start=depth[0]) as k:
                vectors = [-work.load(right, k, start) if subtracts else work.load(right, k, start) for start in starts]
                for factor, row_sums in zip(factors, sums, strict=True):
                    spread = factor[0, k].spread(lanes)
                    for vector, total in zip(vectors, row_sums, strict=True):
                        total.set(b.multiply_add(spread, vector, total.get()))
            for row, row_sums in zip(tile, sums, strict=True):
                for start, total in zip(starts, row_sums, strict=True):
                    out.at(row, start).store(total.get())
