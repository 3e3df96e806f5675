"""The matrix product behind every matmul and convolution: out[b, m, n] = epilogue(sum of lhs[b, m, k] * rhs[b, k, n]).

The left operand is never copied. Its rows and its depth may each be several strided runs, which is all that a
convolution needs. A part is one register tile; parts go down a block of rows before they move to the next columns.
"""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from tfcompile_py.ir.view import NotAView, View, innermost
from tfcompile_py.kernels import thin
from tfcompile_py.kernels.draft import F32, Draft, address
from tfcompile_py.kernels.formula import Formula, Output
from tfcompile_py.kernels.panels import Columns, InPlace, Packed, Repacked
from tfcompile_py.kernels.phases import extents
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.sizes import LINE, ceil_divide, even_step, round_up
from tfcompile_py.kernels.sums import Sums, outer_depth, row_offsets
from tfcompile_py.kernels.tiling import LATENCY, choose_tile
from tfcompile_py.llvm.builder import Builder, Expr, Index, Pointer, llvm_type

_PAGE_FLOATS = 1024
_INLINE_INSTRUCTIONS = 8  # A longer epilogue is emitted once, in a loop over the tile's rows.
_DEEPEST = 1024  # A tile's columns would no longer stay in L2.
_UNROLLED_SUMS = 16  # LLVM interleaves unrolled steps, and a larger tile has no registers to spare for that.
_ROWS_PER_THREAD = 48  # With this many, a thread does better to keep to its rows and read all the weights.


def multiply(draft: Draft, lhs: View, rhs: View, out: View, epilogue: Formula, trip: View | None = None) -> Phase:
    """Each batch has the same number of parts, and they are consecutive.

    `trip` views the counter of a loop around the product. On odd trips the parts run backwards, and so begin with the
    weights that the trip before left in the cache.
    """
    lhs, output = draft.bind(lhs), Output(draft, out, epilogue)
    if thin.suits(draft, lhs, rhs):
        return thin.multiply(draft, lhs, rhs, output)
    kernel = _Product(draft, *_in_layers(lhs, rhs), output, trip and draft.bind(trip))
    return Phase(kernel.emit, kernel.parts, kernel.cycles)


def _in_layers(lhs: View, rhs: View) -> tuple[View, View, int]:
    """Cut a long depth into equal layers, which become the inner part of the batch."""
    (batch, m, depth), n = lhs.shape, rhs.shape[2]
    for count in range(ceil_divide(depth, _DEEPEST), depth // 256 if depth > _DEEPEST else 0):
        if depth % count == 0:
            with suppress(NotAView):
                left = lhs.reshape((batch, m, count, depth // count)).group((0, 2), (1,), (3,))
                return left, rhs.reshape((batch * count, depth // count, n)), count
    return lhs, rhs, 1


class _Product:
    def __init__(self, draft: Draft, lhs: View, rhs: View, layers: int, output: Output, trip: View | None) -> None:
        self.lhs, self.layers, self.output, self.trip, self.lanes = lhs, layers, output, trip, draft.lanes
        target = draft.target
        _, self.m, self.depth = lhs.shape
        batch, self.n = lhs.shape[0] // layers, rhs.shape[2]
        # Rows half a page apart compete for two sets of the cache.
        most_rows = 8 if lhs.stride(1) % (_PAGE_FLOATS // 2) == 0 else 16
        tile = choose_tile(target, self.m, self.n, self.depth, innermost(lhs.axes[1]).size, most_rows)
        self.rows, self.width = tile.rows, tile.vectors * self.lanes
        self.tiles, self.panels = ceil_divide(self.m, self.rows), ceil_divide(self.n, self.width)

        spanned_bytes = self.depth * abs(rhs.stride(1)) * F32.itemsize
        self.rhs: Packed | InPlace | Repacked
        if rhs.is_constant:
            self.rhs = Packed(draft, rhs)
        elif InPlace.suits(rhs) and (self.tiles <= 2 or spanned_bytes <= target.l1_bytes):
            self.rhs = InPlace(draft, rhs)
        else:
            self.rhs = Repacked(draft, rhs, self.width)

        self.block = self._tiles_in_block(draft, batch)
        self.blocks = ceil_divide(self.tiles, self.block)
        self.parts = batch * self.blocks * self.panels * self.block
        finishing = self.m * self.n / self.lanes * output.epilogue.instructions / 2
        self.cycles = batch * (layers * tile.cycles + finishing)
        large_weights = isinstance(self.rhs, Packed) and self.rhs.nbytes > target.l1_bytes
        self.prefetches_columns = large_weights and self.block > 1
        large_rows = lhs.is_dense and lhs.size * F32.itemsize > target.l2_bytes // 2
        self.prefetches_rows = large_rows and batch == 1 and not isinstance(self.rhs, Repacked)

    def _tiles_in_block(self, draft: Draft, batch: int) -> int:
        """If all columns stay in L2, a block's rows stay in L1; if not, the rows stay in L2 while the columns pass."""
        target, depths = draft.target, self.lhs.axes[2]
        if isinstance(self.rhs, Repacked):
            room = target.l2_bytes  # Each block copies all the columns again, which costs more than rows from L3.
        elif self.depth * self.n * F32.itemsize <= target.l2_bytes // 4:
            room = target.l1_bytes // 2
        else:
            room = target.l2_bytes // 2
        # The windows of a convolution overlap.
        row_floats = min(self.depth, abs(self.lhs.stride(1)) * depths[0].size) if len(depths) > 1 else self.depth
        block = even_step(self.tiles, room // (self.rows * max(row_floats, 1) * F32.itemsize))
        if batch == 1 and self.m >= _ROWS_PER_THREAD * draft.threads:
            return ceil_divide(self.tiles, round_up(ceil_divide(self.tiles, block), draft.threads))
        return block

    def emit(self, b: Builder, frame: Frame) -> None:
        open_columns = self.rhs.opener(b, frame)
        with b.loop(self.layers) as layer, b.loop(frame.end, start=frame.begin) as part:
            if self.trip:
                odd = (address(frame, self.trip).view(np.int32).load() & 1).differs(0)
                part = b.select(odd, frame.begin + frame.end - 1 - part, part)
            rest, within = divmod(part, self.block)
            rest, panel = divmod(rest, self.panels)
            batch, block = divmod(rest, self.blocks)
            tile = block * self.block + within
            with b.when(tile < self.tiles):
                first, column = tile * self.rows, panel * self.width
                columns = open_columns(batch * self.layers + layer, column)
                matrix = address(frame, self.lhs, batch * self.layers + layer)
                for width in extents(b, panel, self.n, self.width):
                    for rows in extents(b, tile, self.m, self.rows):
                        starts = [matrix + offset for offset in row_offsets(self.lhs.axes[1], first, rows, self.rows)]
                        prefetch = self._prefetcher(starts[0], columns, within, width)
                        sums = self._accumulate(b, starts, columns, width, prefetch)
                        _Tile(self, frame, batch, first, column, width).finish(layer, sums)

    def _prefetcher(self, row: Pointer, columns: Columns, within: Expr, width: int) -> Callable[[Index, int], None]:
        """The next tile's rows and the next columns follow these in memory. Fetch a little of them at each step."""
        lines = ceil_divide(width, LINE)
        share = ceil_divide(lines * LINE, self.block)  # All tiles of a block take part in fetching the columns.
        # Weights lie in the order of their use, so a lead that passes the last columns serves the next layer.
        lead = max(lines * columns.line_stride, row.b.target.l2_bytes // 8 // F32.itemsize)
        next_columns = columns.start + lead + within * (share * self.depth)
        streams = [(next_columns, share, 2)] * self.prefetches_columns
        streams += [(row + self.rows * self.depth, self.rows, 1)] * self.prefetches_rows

        def prefetch(position: Index, steps: int) -> None:
            for start, floats, level in streams:
                for ahead in range(0, floats * steps, LINE):
                    (start + position * floats + ahead).prefetch(level)

        return prefetch

    def _accumulate(
        self,
        b: Builder,
        starts: Sequence[Pointer],
        columns: Columns,
        width: int,
        prefetch: Callable[[Index, int], None],
    ) -> list[list[Expr]]:
        lanes, run = self.lanes, innermost(self.lhs.axes[2])
        firsts = range(0, width, lanes)
        size = len(starts) * len(firsts)
        sets = max(min(2 * LATENCY // size, run.size // 4), 1)
        unroll = 1 if size > _UNROLLED_SUMS else run.size if run.size <= 4 else max(sets, 2)
        sums = Sums(b, len(starts), len(firsts), sets, lanes)

        def steps(offset: Index, position: Index, count: int) -> None:
            prefetch(position, count)
            pointers = [start + offset for start in starts]
            for step in range(count):
                vectors = [columns.load(position + step, first, lanes, width - first) for first in firsts]
                for row, pointer in enumerate(pointers):
                    sums.add(row, step, pointer[step * run.stride].spread(lanes), vectors)

        with outer_depth(b, self.lhs.axes[2]) as (offset, position):
            looped = run.size - run.size % unroll
            with b.loop(looped, step=unroll) as k:
                steps(offset + k * run.stride, position + k, unroll)
            steps(offset + looped * run.stride, position + looped, run.size - looped)
        return sums.totals()


class _Tile:
    """The place of one tile in the result."""

    def __init__(self, product: _Product, frame: Frame, batch: Expr, first: Expr, column: Expr, width: int) -> None:
        self.product, self.frame, self.b = product, frame, batch.b
        self.batch, self.first, self.column = batch, first, column
        self.vectors = [(column + at, width - at) for at in range(0, width, product.lanes)]  # Column and count.

    def _rows(self, count: int) -> list[list[Pointer]]:
        output = self.product.output
        matrices = output.row(self.frame, self.batch)
        offsets = [row_offsets(view.axes[1], self.first, count, self.product.rows) for view in output.views]
        return [[matrix + at[row] for matrix, at in zip(matrices, offsets, strict=True)] for row in range(count)]

    def finish(self, layer: Expr, sums: list[list[Expr]]) -> None:
        """Between layers, the result holds the sums so far."""
        b, layers = self.b, self.product.layers
        if layers == 1:
            self._store(sums)
            return
        totals = [[b.variable(vector) for vector in row] for row in sums]
        places = [
            (total, row[0] + column, count)
            for row, row_totals in zip(self._rows(len(sums)), totals, strict=True)
            for total, (column, count) in zip(row_totals, self.vectors, strict=True)
        ]
        with b.when(layer > 0):
            for total, pointer, count in places:
                total.set(total.get() + pointer.load(self.product.lanes, count))
        with b.either(layer < layers - 1) as (early, last):
            with early:
                for total, pointer, count in places:
                    pointer.store(total.get(), count)
            with last:
                self._store([[total.get() for total in row] for row in totals])

    def _store(self, sums: list[list[Expr]]) -> None:
        b, lanes, output = self.b, self.product.lanes, self.product.output

        across, strands = len(self.vectors), output.epilogue.strands
        together = even_step(len(sums), strands // across)

        def store(rows: Sequence[Sequence[Pointer]], values: Sequence[Expr]) -> None:
            places = list(zip(itertools.product(rows, self.vectors), values, strict=True))
            for (row, (column, count)), value in b.woven(places, even_step(len(places), strands)):
                output.store(row, column, value, count)

        if output.epilogue.instructions <= _INLINE_INSTRUCTIONS or len(sums) == together:
            store(self._rows(len(sums)), [value for values in sums for value in values])
            return
        spilled = Pointer(b, b.allocate(llvm_type(F32, lanes), len(sums) * across), F32)
        for index, value in enumerate(value for values in sums for value in values):
            (spilled + index * lanes).store(value)
        with b.loop(ceil_divide(len(sums), together)) as group:
            down = group * together
            for rows in extents(b, group, len(sums), together):
                values = [(spilled + (down * across + index) * lanes).load(lanes) for index in range(rows * across)]
                store([output.row(self.frame, self.batch, self.first + down + row) for row in range(rows)], values)
