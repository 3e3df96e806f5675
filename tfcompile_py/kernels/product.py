"""The matrix product behind every matmul and convolution: out[b, m, n] = epilogue(sum of lhs[b, m, k] * rhs[b, k, n]).

The left operand is never copied. Its rows and its depth may each be several strided runs, which is all that a
convolution needs. A part is one register tile; parts go down a block of rows before they move to the next columns.
A microcontroller has no cache to keep the columns in, so there a part is a whole row of tiles.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np

from tfcompile_py.ir.view import NotAView, Run, View, innermost
from tfcompile_py.kernels import matrix_unit, thin
from tfcompile_py.kernels.arithmetic import INT32, Arithmetic, Bytes, Coding, choose_arithmetic
from tfcompile_py.kernels.byte_panels import pack_bytes
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.formula import Formula
from tfcompile_py.kernels.output import Output
from tfcompile_py.kernels.panels import Columns, InPlace, Packed, Repacked, Widened, scales_by_group
from tfcompile_py.kernels.phases import extents, one_or_other
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.sizes import LINE, LINE_BYTES, SMALL_TILE, ceil_divide, even_step, round_up
from tfcompile_py.kernels.sums import Sums, outer_depth, row_offsets
from tfcompile_py.kernels.tile_results import TileResults
from tfcompile_py.kernels.tiling import LATENCY, choose_tile
from tfcompile_py.llvm.builder import Builder, Expr, Index, Pointer
from tfcompile_py.llvm.short_floats import convert

_PAGE_BYTES = 4096
DEEPEST = 1024  # A tile's columns would no longer stay in L2.
_UNROLLED_SUMS = 16  # LLVM interleaves unrolled steps, and a larger tile has no registers to spare for that.
_AHEAD_BYTES = 2048
_SURE_TILES = 4
_FEW_ROWS = 40  # Up to here, vectors multiply floats as fast as the matrix unit.
_ROWS_TO_WIDEN = 128  # So many pay for writing narrow weights out as floats.
_SMALL_LOOP = 32  # The most multiply-adds in a microcontroller's inner loop.
_ROWS_PER_THREAD = 48  # With this many, a thread does better to keep to its rows and read all the weights.

_Prefetch = Callable[[Index, int], None]


def multiply(
    draft: Draft, lhs: View, rhs: View, coding: Coding, out: View, epilogue: Formula, trip: View | None = None
) -> Phase:
    """Each batch has the same number of parts, and they are consecutive.

    `trip` views the counter of a loop around the product. On odd trips the parts run backwards, and so begin with the
    weights that the trip before left in the cache.
    """
    lhs, layers = draft.bind(lhs), 1
    if thin.suits(draft, lhs, rhs, coding):
        return thin.multiply(draft, lhs, rhs, Output(draft, out, epilogue))
    # Between layers, the result must hold the sums.
    if coding == Coding(out.dtype) and rhs.dtype == out.dtype and not draft.target.is_microcontroller:
        lhs, rhs, layers = _in_layers(lhs, rhs)
    on_tiles = matrix_unit.multiply(draft, lhs, rhs, coding, layers, out, epilogue)
    # Splitting floats costs the same for few rows as for many, so a run-time size chooses.
    may_be_few = epilogue.lives and coding.sums != INT32 and out.shape[0] == 1 and out.shape[1] > _FEW_ROWS
    if on_tiles and not may_be_few:
        return on_tiles
    kernel = _Product(draft, lhs, rhs, coding, layers, out, epilogue, trip and draft.bind(trip))
    on_vectors = Phase(kernel.emit, kernel.parts, kernel.cycles)
    if not on_tiles:
        return on_vectors

    def has_many(frame: Frame) -> Expr:
        b = frame.begin.b
        return kernel.output.finisher.is_used(frame, b.index(0), b.index(_FEW_ROWS), count=kernel.m - _FEW_ROWS)

    return one_or_other(has_many, on_tiles, on_vectors)


def _in_layers(lhs: View, rhs: View) -> tuple[View, View, int]:
    """Cut a long depth into equal layers, which become the inner part of the batch."""
    (batch, m, depth), n = lhs.shape, rhs.shape[2]
    for count in range(ceil_divide(depth, DEEPEST), depth // 256 if depth > DEEPEST else 0):
        if depth % count == 0:
            with suppress(NotAView):
                left = lhs.reshape((batch, m, count, depth // count)).group((0, 2), (1,), (3,))
                return left, rhs.reshape((batch * count, depth // count, n)), count
    return lhs, rhs, 1


def _in_vectors(sums: list[Expr], lanes: int) -> list[Expr]:
    """Gather sums that were made one by one."""
    if sums[0].lanes == lanes:
        return sums
    scalars = [total.lane(0) for total in sums]
    scalars += scalars[-1:] * (-len(scalars) % lanes)
    return [sums[0].b.vector(scalars[first : first + lanes]) for first in range(0, len(scalars), lanes)]


class _Product:
    def __init__(
        self,
        draft: Draft,
        lhs: View,
        rhs: View,
        coding: Coding,
        layers: int,
        out: View,
        epilogue: Formula,
        trip: View | None,
    ) -> None:
        self.is_small = draft.target.is_microcontroller
        self.lhs, self.layers, self.trip = lhs, layers, None if self.is_small else trip
        target, self.depths = draft.target, lhs.axes[2] or (Run(1, 1),)
        _, self.m, depth = lhs.shape
        batch, self.n = lhs.shape[0] // layers, rhs.shape[2]

        self.scales, self.is_grouped = None, False
        if coding.scales:
            scales = scales_by_group(coding.scales)
            self.scales, self.is_grouped = Packed(draft, scales), scales.shape[1] > 1
            if self.is_grouped:  # Each group becomes a run.
                group, (size, stride) = depth // coding.scales.shape[1], self.depths[-1]
                self.depths = (*self.depths[:-1], Run(size // group, group * stride), Run(group, stride))
        run = self.depths[-1].size
        self.arithmetic = arithmetic = choose_arithmetic(target, coding, lhs.dtype, rhs, run)
        self.result_lanes = draft.lanes(coding.sums)
        self.lanes = arithmetic.lanes or self.result_lanes
        self.steps = depth // run * ceil_divide(run, arithmetic.depth)
        self.first_sums = packed = widening = None
        if isinstance(arithmetic, Bytes):
            packed, self.first_sums, epilogue = pack_bytes(draft, rhs, arithmetic, run, epilogue)
        elif rhs.is_constant:
            packed = Packed(draft, rhs, arithmetic, run)
            is_narrow = arithmetic.right_cost and arithmetic.depth == 1 and not self.is_small
            if is_narrow and self.m >= _ROWS_TO_WIDEN and depth <= 4 * DEEPEST and not epilogue.lives:
                widening, arithmetic = arithmetic, Arithmetic(Coding(coding.sums), coding.sums)
                self.arithmetic = arithmetic
        self.output = Output(draft, out, epilogue)

        # Rows half a page apart compete for two sets of the cache.
        most_rows = 8 if lhs.stride(1) * lhs.dtype.itemsize % (_PAGE_BYTES // 2) == 0 else 16
        most_rows = SMALL_TILE if self.is_small else most_rows
        tile = choose_tile(target, arithmetic, self.m, self.n, self.steps, innermost(lhs.axes[1]).size, most_rows)
        self.rows, self.width = tile.rows, tile.vectors * self.lanes
        self.tiles, self.panels = ceil_divide(self.m, self.rows), ceil_divide(self.n, self.width)

        spanned_bytes = depth * abs(rhs.stride(1)) * rhs.dtype.itemsize
        self.rhs: Packed | InPlace | Repacked | Widened
        if packed:
            self.rhs = Widened(draft, packed, widening, depth, self.width) if widening else packed
        elif InPlace.suits(rhs) and (self.tiles <= 2 or spanned_bytes <= target.l1_bytes):
            self.rhs = InPlace(draft, rhs)
        else:
            self.rhs = Repacked(draft, rhs, self.width)

        self.by_rows = self.is_small and not isinstance(self.rhs, Repacked)
        self.block = 1 if self.by_rows else self._tiles_in_block(draft, batch)
        self.blocks = ceil_divide(self.tiles, self.block)
        self.parts = batch * self.blocks * (1 if self.by_rows else self.panels * self.block)
        draft.notes.append(
            f"product in {coding.sums} of {lhs.dtype} and {rhs.dtype}, {type(self.rhs).__name__.lower()}: "
            f"tiles of {self.rows}x{self.width}, {self.block} to a block, {layers} layer(s)"
        )
        finishing = self.m * self.n / self.lanes * epilogue.instructions / 2
        self.cycles = batch * (layers * tile.cycles + finishing)
        large_weights = isinstance(self.rhs, Packed) and self.rhs.nbytes > target.l1_bytes
        # Nibbles take so long to unpack that the next tile's can all be fetched meanwhile.
        self.prefetches_columns = large_weights and (self.block > 1 or (self.is_grouped and not self.is_small))
        # The core's own prefetching falls behind where a step reads only part of a line, and no other tile reads it.
        is_narrow = arithmetic.packed.itemsize < 4 and not self.is_small
        self.prefetches_panels = large_weights and is_narrow and not self.prefetches_columns
        large_rows = lhs.is_dense and lhs.nbytes > target.l2_bytes // 2 and not self.is_small
        self.prefetches_rows = large_rows and batch == 1 and not isinstance(self.rhs, Repacked | Widened)

    def _tiles_in_block(self, draft: Draft, batch: int) -> int:
        """If all columns stay in L2, a block's rows stay in L1; if not, the rows stay in L2 while the columns pass."""
        target, depths, depth = draft.target, self.lhs.axes[2], self.lhs.shape[2]
        if isinstance(self.rhs, Repacked | Widened):
            room = target.l2_bytes  # Each block copies all the columns again, which costs more than rows from L3.
        elif self.steps * self.n * self.arithmetic.packed.itemsize <= target.l2_bytes // 4:
            room = target.l1_bytes // 2
        else:
            room = target.l2_bytes // 2
        # The windows of a convolution overlap.
        row_size = min(depth, abs(self.lhs.stride(1)) * depths[0].size) if len(depths) > 1 else depth
        block = even_step(self.tiles, room // (self.rows * max(row_size, 1) * self.lhs.dtype.itemsize))
        if batch == 1 and self.m >= _ROWS_PER_THREAD * draft.threads:
            return ceil_divide(self.tiles, round_up(ceil_divide(self.tiles, block), draft.threads))
        return block

    def emit(self, b: Builder, frame: Frame) -> None:
        open_columns, is_used = self.rhs.opener(b, frame), partial(self.output.finisher.is_used, frame, count=self.rows)
        with b.loop(self.layers) as layer, b.loop(frame.end, start=frame.begin) as part:
            if self.trip:
                odd = (address(frame, self.trip).view(np.int32).load() & 1).differs(0)
                part = b.select(odd, frame.begin + frame.end - 1 - part, part)
            with self._tiles_of(part) as (batch, tile, panel, within), b.when(is_used(batch, tile * self.rows)):
                first, column = tile * self.rows, panel * self.width
                columns = open_columns(batch * self.layers + layer, column)
                matrix = address(frame, self.lhs, batch * self.layers + layer)
                scales, initial = (
                    each.columns(frame, batch, column) if each else None for each in (self.scales, self.first_sums)
                )
                for width in extents(b, panel, self.n, self.width):
                    for rows in self._heights(frame, batch, tile):
                        starts = [matrix + offset for offset in row_offsets(self.lhs.axes[1], first, rows, self.rows)]
                        prefetch = self._prefetcher(starts[0], columns, within, width)
                        sums = self._accumulate(starts, columns, scales, initial, width, prefetch)
                        lanes = self.result_lanes
                        results = TileResults(self.output, frame, batch, first, self.rows, column, width, lanes)
                        results.finish([_in_vectors(row, lanes) for row in sums], layer, self.layers)

    def _heights(self, frame: Frame, batch: Expr, tile: Expr) -> Iterator[int]:
        """Branch on the rows of a tile that exist, and on whether a run-time size uses only half of them."""
        b, half = tile.b, ceil_divide(self.rows, 2)
        for rows in extents(b, tile, self.m, self.rows):
            if rows < self.rows or rows == 1 or not self.output.epilogue.lives:
                yield rows
                continue
            is_whole = self.output.finisher.is_used(frame, batch, tile * rows + half, count=rows - half)
            with b.either(is_whole) as (whole, halved):
                with whole:
                    yield rows
                with halved:
                    yield half

    @contextmanager
    def _tiles_of(self, part: Expr) -> Iterator[tuple[Expr, Expr, Expr, Expr]]:
        """Yield a tile's batch, its place down and across, and its place in its block."""
        b = part.b
        if self.by_rows:
            batch, tile = divmod(part, self.tiles)
            with b.loop(self.panels) as panel:
                yield batch, tile, panel, b.index(0)
            return
        rest, within = divmod(part, self.block)
        rest, panel = divmod(rest, self.panels)
        batch, block = divmod(rest, self.blocks)
        tile = block * self.block + within
        with b.when(tile < self.tiles):
            yield batch, tile, panel, within

    def _prefetcher(self, row: Pointer, columns: Columns, within: Expr, width: int) -> _Prefetch:
        """The next tile's rows and the next columns follow these in memory. Fetch a little of them at each step."""
        lines = ceil_divide(width, LINE)
        # All tiles of a block take part in fetching the columns, or just the first where the others may be skipped.
        helpers = min(self.block, _SURE_TILES) if self.output.epilogue.lives else self.block
        share = ceil_divide(lines * LINE, helpers)
        within = row.b.minimum(within, helpers - 1) if helpers < self.block else within
        # Weights lie in the order of their use, so a lead that passes the last columns serves the next layer.
        lead = max(lines * columns.line_stride, row.b.target.l2_bytes // 8 // columns.start.dtype.itemsize)
        next_columns = columns.start + lead + within * (share * self.steps)
        streams = [(next_columns, share, 2)] * self.prefetches_columns
        next_rows = row + self.rows * self.lhs.shape[2]
        streams += [(next_rows, self.rows * self.arithmetic.depth, 1)] * self.prefetches_rows

        def prefetch(position: Index, steps: int) -> None:
            for start, count, level in streams:
                for ahead in range(0, count * steps, LINE_BYTES // start.dtype.itemsize):
                    (start + position * count + ahead).prefetch(level)

        return prefetch

    def _accumulate(
        self,
        starts: Sequence[Pointer],
        columns: Columns,
        scales: Columns | None,
        first_row: Columns | None,
        width: int,
        prefetch: _Prefetch,
    ) -> list[list[Expr]]:
        b, a, lanes, run = starts[0].b, self.arithmetic, self.lanes, self.depths[-1]
        firsts, zero = range(0, width, lanes), b.constant(0, a.coding.sums, lanes)
        # A column of ones sums each row of the left operand, which the weights' zero point is multiplied with.
        counts_left = isinstance(a, Bytes) and bool(a.coding.weight_zero)
        initial = [first_row.load(0, first, lanes, lanes) if first_row else zero for first in firsts]
        initial += [zero] * counts_left
        whole, rest = divmod(run.size, a.depth)
        size = len(starts) * len(initial)
        sets, unroll = self._sets_and_unrolling(size, whole)
        sums = Sums(a, len(starts), initial, sets)

        def steps(offset: Index, position: Index, count: int, live: int = a.depth) -> None:
            prefetch(position, count)
            for step in range(count * self.prefetches_panels):
                columns.prefetch(b.index(position + step), width, _AHEAD_BYTES)
            pointers = [start + offset for start in starts]
            for step in range(count):
                packed = [columns.load(position + step, first, lanes, width - first) for first in firsts]
                if counts_left:
                    packed.append(b.constant(([0] * (a.depth - live) + [1] * live) * lanes, np.int8).view(a.packed))
                for piece in range(a.pieces):
                    vectors = [a.right(vector, piece) for vector in packed]
                    for row, pointer in enumerate(pointers):
                        left = self._left(pointer + step * a.depth * run.stride, live, piece)
                        sums.add(row, step * a.pieces + piece, left, vectors)

        with outer_depth(b, self.depths) as (offset, count):
            position, looped, stride = count * (whole + bool(rest)), whole - whole % unroll, a.depth * run.stride
            if looped:
                with b.loop(looped, step=unroll) as k:
                    steps(offset + k * stride, position + k, unroll)
            steps(offset + looped * stride, position + looped, whole - looped)
            if rest:  # These steps end with the run, and those before them meet weights of zero.
                steps(offset + (run.size - a.depth) * run.stride, position + whole, 1, rest)
            if scales and self.is_grouped:
                if self.prefetches_columns and self.block == 1:
                    scales.prefetch(b.index(count), width, _AHEAD_BYTES // 8)
                # The sums are kept in units of the present group's scale, which needs no second set of them.
                for index, first in enumerate(firsts):
                    this, following = (self._scale(scales, count + ahead, first) for ahead in (0, 1))
                    sums.scale(index, this / following)
        if scales and not self.is_grouped:
            for index, first in enumerate(firsts):
                sums.scale(index, self._scale(scales, 0, first))
        totals = sums.totals()
        if counts_left:
            return [[total - row[-1] * int(a.coding.weight_zero) for total in row[:-1]] for row in totals]
        return totals

    def _sets_and_unrolling(self, sums: int, steps: int) -> tuple[int, int]:
        if self.is_small:
            most = min(max(_SMALL_LOOP // (sums * self.arithmetic.pieces), 1), 4)  # With more, LLVM spills.
            return 1, max(count for count in range(1, most + 1) if steps % count == 0)
        sets = max(min(2 * LATENCY // sums, steps // 4), 1)
        return sets, 1 if sums > _UNROLLED_SUMS else max(steps, 1) if steps <= 4 else max(sets, 2)

    def _left(self, first: Pointer, live: int, piece: int) -> Expr:
        """The left operand of one packed step, of which only the last `live` steps count."""
        a, (size, stride) = self.arithmetic, self.depths[-1]
        if not isinstance(a, Bytes) or (stride == 1 and size >= a.depth):
            return a.broadcast(first, stride, piece, self.lanes)
        return a.gather(first, stride, live, piece, self.lanes)

    def _scale(self, scales: Columns, group: Index, first: int) -> Expr:
        return convert(scales.load(group, first, self.lanes, self.lanes), self.arithmetic.coding.sums)
