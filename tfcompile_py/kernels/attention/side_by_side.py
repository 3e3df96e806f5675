"""Attention with one query in each lane."""

import math
from collections.abc import Callable

from tfcompile_py.ir.view import View, offset_along
from tfcompile_py.kernels import functions
from tfcompile_py.kernels.arithmetic import Arithmetic, Coding
from tfcompile_py.kernels.attention.kernel import F32, LOWEST, Kernel, Operands
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.formula import Formula
from tfcompile_py.kernels.lanes import combine_lanes, transpose
from tfcompile_py.kernels.phases import extents
from tfcompile_py.kernels.plan import Frame
from tfcompile_py.kernels.sizes import ceil_divide, even_step, round_up
from tfcompile_py.kernels.sums import Sums
from tfcompile_py.llvm.builder import Builder, Expr, Index, Pointer

_FLOATS = Arithmetic(Coding(F32), F32)
_BLOCK_KEYS = 48


class SideBySide(Kernel):
    axis = 1

    def __init__(self, draft: Draft, task: Operands, out: View) -> None:
        super().__init__(draft, task, out)
        lanes, registers = self.lanes, draft.target.vector_registers
        vectors = even_step(ceil_divide(self.m, lanes), 3 if registers > 16 and not task.epilogue.lives else 2)
        self.tile_rows = max(min((registers - 2) // vectors - 1, 8), 1)
        self.span, self.block = vectors * lanes, round_up(even_step(self.n, _BLOCK_KEYS), self.tile_rows)
        self.spans = ceil_divide(self.m, self.span)
        self.parts = self.batch * self.spans
        self.turned, self.powers, self.sums = (
            draft.reserve("private", (round_up(rows, lanes), self.span), F32)
            for rows in (self.depth, self.block, self.width)
        )
        self.results = draft.reserve("private", (lanes, round_up(self.width, lanes)), F32)
        draft.notes.append(f"attention: {self.span} queries by {self.block} keys, tiles of {self.tile_rows} rows")

    def emit(self, b: Builder, frame: Frame) -> None:
        with b.loop(frame.end, start=frame.begin) as part:
            batch, span = divmod(part, self.spans)
            with b.when(self.output.finisher.is_used(frame, batch, span * self.span, count=self.span)):
                for count in extents(b, span, self.m, self.span):
                    _Span(self, frame, batch, span * self.span, count).emit()


class _Span:
    """The queries of one part. Buffers hold one row for each step of depth, each key, or each column of the result."""

    def __init__(self, kernel: SideBySide, frame: Frame, batch: Expr, first: Expr, count: int) -> None:
        self.kernel, self.frame, self.b, self.lanes = kernel, frame, batch.b, kernel.lanes
        self.batch, self.first, self.count = batch, first, count
        self.offsets = range(0, count, kernel.lanes)
        self.zero = self.b.constant(0, F32, self.lanes)
        self.most = [self.b.variable(self.b.constant(LOWEST, F32, self.lanes)) for _ in self.offsets]
        self.totals = [self.b.variable(self.zero) for _ in self.offsets]

    def _vectors(self, buffer: View, row: Index) -> list[Pointer]:
        return [address(self.frame, buffer, row) + at for at in self.offsets]

    def _apply(self, formula: Formula, own: Expr, at: int, key: Index) -> Expr:
        return self.kernel.apply(formula, self.frame, own, (self.batch, self.first + at, key), self.count - at)

    def emit(self) -> None:
        b, kernel = self.b, self.kernel
        self._turn_queries()
        b.clear(address(self.frame, kernel.sums), kernel.sums.nbytes)
        bound = self._largest_product() if kernel.ceiling == "products" else b.constant(math.inf, F32, self.lanes)
        with b.loop(live := kernel.live_keys(self.frame), step=kernel.block) as start:
            keys = b.minimum(live - start, kernel.block)
            with b.when(self._is_needed(bound, start, keys) if kernel.ceiling else b.constant(True, bool)):
                before = [most.get() for most in self.most]
                self._score(start, keys)
                fading = [functions.exp(old - most.get()) for old, most in zip(before, self.most, strict=True)]
                self._exponentiate(start, keys, fading)
                self._weigh(start, keys, fading)
        self._finish()

    def _turn_queries(self) -> None:
        b, kernel, lanes = self.b, self.kernel, self.lanes
        with b.loop(self.count, step=lanes) as at, b.loop(ceil_divide(kernel.depth, lanes)) as down:
            rows = [b.minimum(self.first + at + lane, kernel.m - 1) for lane in range(lanes)]
            starts = [address(self.frame, kernel.queries, self.batch, row) + down * lanes for row in rows]
            for count in extents(b, down, kernel.depth, lanes):
                for step, vector in enumerate(transpose([start.load(lanes, count) for start in starts])):
                    (address(self.frame, kernel.turned, down * lanes + step) + at).store(vector)

    def _largest_product(self) -> Expr:
        """No product exceeds the length of its query times that of all the keys."""
        b, kernel, lanes = self.b, self.kernel, self.lanes
        queries, keys = b.variable(self.zero), b.variable(self.zero)
        with b.loop(kernel.depth) as step:
            for pointer in self._vectors(kernel.turned, step):
                queries.set(b.multiply_add(pointer.load(lanes), pointer.load(lanes), queries.get()))
        across = 2 if kernel.keys.stride(2) == 1 else 1
        size, matrix = kernel.keys.shape[across], address(self.frame, kernel.keys, self.batch)
        step_size = lanes if kernel.keys.stride(across) == 1 else 1
        with b.loop(kernel.keys.shape[3 - across]) as line, b.loop(ceil_divide(size, step_size)) as piece:
            start = matrix + line * kernel.keys.stride(3 - across) + piece * (step_size * kernel.keys.stride(across))
            for count in extents(b, piece, size, step_size):
                vector = start.load(lanes, count)
                keys.set(b.multiply_add(vector, vector, keys.get()))
        return b.intrinsic("sqrt", queries.get() * combine_lanes(keys.get(), Expr.__add__)) * 2

    def _is_needed(self, bound: Expr, start: Expr, keys: Expr) -> Expr:
        b, kernel = self.b, self.kernel
        found = b.variable(b.constant(False, bool, self.lanes))
        for first, stop in ((0, 1), (1, keys)):  # Most blocks show at their first key that they are needed.
            with b.when(~found.get().any()), b.loop(stop, start=first) as key:
                for at, most in zip(self.offsets, self.most, strict=True):
                    ceiling = self._apply(kernel.scores, bound, at, start + key)
                    found.set(found.get() | kernel.matters(ceiling, most.get(), self.count - at))
        return found.get().any()

    def _tile(self, rows: int, left: Callable[[int, Expr], Expr], right: View, depth: Index) -> list[list[Expr]]:
        sums = Sums(_FLOATS, rows, [self.zero] * len(self.offsets), 1)
        with self.b.loop(depth) as step:
            vectors = [pointer.load(self.lanes) for pointer in self._vectors(right, step)]
            for row in range(rows):
                sums.add(row, 0, left(row, step).spread(self.lanes), vectors)
        return sums.totals()

    def _score(self, start: Expr, keys: Expr) -> None:
        b, kernel = self.b, self.kernel
        rows, (_, down, along) = min(kernel.tile_rows, kernel.n), kernel.keys.axes
        with b.loop(keys, step=rows) as top:
            # The last tile begins early enough to end with the keys, and what lies before the block goes unused.
            first = b.minimum(start + top, kernel.n - rows)
            matrix = address(self.frame, kernel.keys, self.batch, first)

            def left(row: int, step: Expr) -> Expr:
                return matrix[offset_along(along, step) + offset_along(down, row)]

            for row, products in enumerate(self._tile(rows, left, kernel.turned, kernel.depth)):
                places = self._vectors(kernel.powers, b.maximum(first - start + row, 0))
                for at, product, place, most in zip(self.offsets, products, places, self.most, strict=True):
                    score = self._apply(kernel.scores, product, at, first + row)
                    place.store(score)
                    most.set(b.maximum(most.get(), score))

    def _exponentiate(self, start: Expr, keys: Expr, fading: list[Expr]) -> None:
        b, kernel = self.b, self.kernel
        added = [b.variable(self.zero) for _ in self.offsets]
        with b.loop(keys) as key:
            strands = list(zip(self.offsets, self._vectors(kernel.powers, key), self.most, added, strict=True))
            for at, place, most, total in b.woven(strands, len(strands)):
                power = functions.exp(place.load(self.lanes) - most.get())
                total.set(total.get() + power)
                place.store(self._apply(kernel.weights, power, at, start + key))
        for total, factor, more in zip(self.totals, fading, added, strict=True):
            total.set(b.multiply_add(total.get(), factor, more.get()))

    def _weigh(self, start: Expr, keys: Expr, fading: list[Expr]) -> None:
        b, kernel = self.b, self.kernel
        step, (_, down, along) = even_step(kernel.width, kernel.tile_rows), kernel.values.axes
        with b.loop(ceil_divide(kernel.width, step)) as tile:
            matrix = address(self.frame, kernel.values, self.batch, start, tile * step)

            def left(row: int, key: Expr) -> Expr:
                return matrix[offset_along(down, key) + offset_along(along, row)]

            for rows in extents(b, tile, kernel.width, step):
                for row, sums in enumerate(self._tile(rows, left, kernel.powers, keys)):
                    places = self._vectors(kernel.sums, tile * step + row)
                    for place, factor, more in zip(places, fading, sums, strict=True):
                        place.store(b.multiply_add(place.load(self.lanes), factor, more))

    def _finish(self) -> None:
        b, kernel, lanes = self.b, self.kernel, self.lanes
        inverses = address(self.frame, kernel.powers)
        for offset, total in zip(self.offsets, self.totals, strict=True):
            (inverses + offset).store(kernel.inverse(self.frame, total.get()))
        with b.loop(self.count, step=lanes) as at:
            with b.loop(kernel.width, step=lanes) as column:
                inverse = (inverses + at).load(lanes)
                starts = [address(self.frame, kernel.sums, column + step) + at for step in range(lanes)]
                turned = [start.load(lanes) * inverse for start in starts]
                for lane, vector in enumerate(transpose(turned)):
                    address(self.frame, kernel.results, lane, column).store(vector)
            with b.loop(b.minimum(self.count - at, lanes)) as row:
                start = address(self.frame, kernel.results, row)
                vectors = [(start + column).load(lanes) for column in range(0, kernel.width, lanes)]
                kernel.store(self.frame, self.batch, self.first + at + row, vectors)
