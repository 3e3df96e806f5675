"""Finish a matrix product's tile of sums with the epilogue, and store it."""

import itertools
from collections.abc import Sequence

from tfcompile_py.kernels.output import Output
from tfcompile_py.kernels.phases import extents
from tfcompile_py.kernels.plan import Frame
from tfcompile_py.kernels.sizes import ceil_divide, even_step
from tfcompile_py.kernels.sums import row_offsets
from tfcompile_py.llvm.builder import Expr, Pointer, llvm_type

_INLINE_INSTRUCTIONS = 8  # A longer epilogue is emitted once, in a loop over the tile's rows.


class TileResults:
    """The place of one tile in the result."""

    def __init__(
        self,
        output: Output,
        frame: Frame,
        batch: Expr,
        first: Expr,
        tile_rows: int,
        column: Expr,
        width: int,
        lanes: int,
    ) -> None:
        self.output, self.frame, self.b, self.lanes = output, frame, batch.b, lanes
        self.batch, self.first, self.tile_rows = batch, first, tile_rows
        self.column, self.vectors = column, [(at, width - at) for at in range(0, width, lanes)]  # Offset and count.

    def _rows(self, count: int) -> list[list[Pointer]]:
        output = self.output
        matrices = output.row(self.frame, self.batch)
        offsets = [row_offsets(view.axes[1], self.first, count, self.tile_rows) for view in output.views]
        return [[matrix + at[row] for matrix, at in zip(matrices, offsets, strict=True)] for row in range(count)]

    def finish(self, sums: list[list[Expr]], layer: Expr, layers: int) -> None:
        """Between layers, the result holds the sums so far."""
        b = self.b
        if layers == 1:
            self._store(sums)
            return
        totals = [[b.variable(vector) for vector in row] for row in sums]
        places = [
            (total, row[0] + self.column + at, count)
            for row, row_totals in zip(self._rows(len(sums)), totals, strict=True)
            for total, (at, count) in zip(row_totals, self.vectors, strict=True)
        ]
        with b.when(layer > 0):
            for total, pointer, count in places:
                total.set(total.get() + pointer.load(self.lanes, count))
        with b.either(layer < layers - 1) as (early, last):
            with early:
                for total, pointer, count in places:
                    pointer.store(total.get(), count)
            with last:
                self._store([[total.get() for total in row] for row in totals])

    def _store(self, sums: list[list[Expr]]) -> None:
        b, lanes, output = self.b, self.lanes, self.output

        across = len(self.vectors)
        together = even_step(len(sums), max(output.epilogue.strands, output.finisher.together) // across)

        def store(rows: Sequence[Sequence[Pointer]], values: Sequence[Expr]) -> None:
            places = zip(itertools.product(rows, self.vectors), values, strict=True)
            output.finisher.store([output.place(row, self.column, at, own, n) for (row, (at, n)), own in places])

        if output.epilogue.instructions <= _INLINE_INSTRUCTIONS or len(sums) == together:
            store(self._rows(len(sums)), [value for values in sums for value in values])
            return
        dtype = sums[0][0].dtype
        spilled = Pointer(b, b.allocate(llvm_type(dtype, lanes), len(sums) * across), dtype)
        for index, value in enumerate(value for values in sums for value in values):
            (spilled + index * lanes).store(value)
        with b.loop(ceil_divide(len(sums), together)) as group:
            down = group * together
            for rows in extents(b, group, len(sums), together):
                values = [(spilled + (down * across + index) * lanes).load(lanes) for index in range(rows * across)]
                store([output.row(self.frame, self.batch, self.first + down + row) for row in range(rows)], values)
