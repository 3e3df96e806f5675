"""softmax(queries @ keys) @ values, a block of keys at a time, with a running maximum and sum.

Vectors run along the queries, so keys and values are read in place and the softmax never crosses lanes. Too few
queries for that, as in a decoder's step, are taken one by one. A block is skipped if its masks leave it no weight.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfcompile_py.ir.view import View, merge, offset_along
from tfcompile_py.kernels import functions
from tfcompile_py.kernels.arithmetic import Arithmetic, Coding
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.formula import Formula, Step
from tfcompile_py.kernels.lanes import combine_lanes, sum_each, transpose
from tfcompile_py.kernels.output import Output
from tfcompile_py.kernels.phases import extents, side_by_side
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.rowwise import map_rows
from tfcompile_py.kernels.sizes import ceil_divide, even_step, round_up
from tfcompile_py.kernels.sums import Sums
from tfcompile_py.llvm.builder import Builder, Expr, Index, Mutable, Pointer

F32 = np.dtype(np.float32)
_FLOATS = Arithmetic(Coding(F32), F32)
_LOWEST = float(np.finfo(F32).min)
_UNDERFLOW = 104.0  # So far below the maximum, a score's exponential is 0.
_BLOCK_KEYS = 48
_FEW_QUERIES = 4
_MOST_HELD = 16  # Vectors of one query, or of its result.


@dataclass(frozen=True)
class Attention:
    queries: View  # [batch, m, depth], with a contiguous depth.
    keys: View  # [batch, n, depth], strided but for the batch.
    values: View  # [batch, n, width], likewise.
    scores: Formula  # Of each product of a query and a key. Its inputs are [batch, m, n].
    weights: Formula  # Multiplies each result of the softmax by what does not depend on it.
    epilogue: Formula

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.queries.shape[:2], self.values.shape[2])

    @property
    def name(self) -> str:
        batch, m, depth = self.queries.shape
        return f"attention {batch} of {m}x{self.keys.shape[1]}x{depth}"

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.shape[:2]) * self.keys.shape[1] * (self.keys.shape[2] + self.shape[2])

    def phases(self, draft: Draft, out: View) -> list[Phase]:
        lanes, (_, m, depth) = draft.lanes(F32), self.queries.shape
        are_rows = self.keys.stride(2) == self.values.stride(2) == 1 and max(depth, self.shape[2]) <= _MOST_HELD * lanes
        kernel = (_OneByOne if m <= min(_FEW_QUERIES, lanes // 2) and are_rows else _SideBySide)(draft, self, out)
        work = Phase(kernel.emit, kernel.parts, self.flops / lanes / 3)
        return [side_by_side(kernel.copies), work] if kernel.copies else [work]


def _ceiling(formula: Formula) -> str | None:
    """What bounds a masked score: "masks" alone, or they and the "products"; None if nothing is masked or known."""
    rises, adds, selects = {next(i for i, step in enumerate(formula.steps) if step.name == "own")}, False, False

    def is_positive(step: Step) -> bool:
        return step.name == "number" and step.detail > 0

    for index, step in enumerate(formula.steps):
        rising = [position for position, argument in enumerate(step.arguments) if argument in rises]
        others = [formula.steps[argument] for argument in step.arguments]
        if not rising:
            continue
        is_scaled = step.name in ("multiply", "divide", "multiply_add") and 0 in rising and is_positive(others[1])
        is_added = step.name == "add" or rising == [{"multiply_add": 2, "subtract": 0}.get(step.name)]
        is_selected = step.name == "select" and 0 not in rising
        is_limited = step.name in ("tanh", "at_least", "at_most") and rising == [0]
        if not (is_scaled or is_added or is_selected or is_limited):
            return None
        rises.add(index)
        adds, selects = adds or is_added or step.name == "multiply_add", selects or is_selected
    return "products" if adds else "masks" if selects else None


class _Kernel:
    """What both forms share. The vectors of the formulas' inputs run along `axis`."""

    axis: int
    parts: int

    def __init__(self, draft: Draft, task: Attention, out: View) -> None:
        self.lanes, self.copies = draft.lanes(F32), list[Phase]()
        self.queries, self.keys, self.values = map(draft.bind, (task.queries, task.keys, task.values))
        (self.batch, self.m, self.depth), (_, self.n, self.width) = task.queries.shape, task.values.shape
        self.scores, self.weights = (
            formula.rearranged(lambda view: self._readable(draft, view)) for formula in (task.scores, task.weights)
        )
        self.ceiling, self.output = _ceiling(task.scores), Output(draft, out, task.epilogue)

    def _readable(self, draft: Draft, view: View) -> View:
        """The view, or a copy of it that vectors can be read from."""
        if view.group([self.axis]).is_vectorizable:
            return draft.bind(view)
        order = (0, 3 - self.axis, self.axis)
        *outer, inner = view.transpose(order).axes
        distinct = replace(view, axes=(*(tuple(run for run in axis if run.stride) for axis in outer), inner))
        if view.is_constant:
            copy = draft.bind(View.dense(distinct.to_array().flatten(), distinct.shape))
        else:
            copy = draft.reserve("scratch", distinct.shape, view.dtype)
            self.copies.append(map_rows(draft, Formula.copy(distinct), copy))
        axes = []
        for axis, pitch in zip(outer, (math.prod(copy.shape[1:]), copy.shape[2]), strict=True):
            pitches = (pitch * math.prod(r.size for r in axis[i + 1 :] if r.stride) for i in range(len(axis)))
            axes.append(merge((run.size, run.stride and step) for run, step in zip(axis, pitches, strict=True)))
        return replace(copy, axes=(*axes, copy.axes[2])).transpose(order)

    def apply(self, formula: Formula, frame: Frame, own: Expr, place: Sequence[Index], count: int) -> Expr:
        def leaf(index: int) -> Expr | None:
            step = formula.steps[index]
            if step.name != "input":
                return own if step.name == "own" else None
            view = formula.inputs[step.detail]
            pointer = address(frame, view, *place)
            is_uniform = not any(run.stride for run in view.axes[self.axis])
            return pointer.load().spread(self.lanes) if is_uniform else pointer.load(self.lanes, count)

        return formula.evaluate(own.b, self.lanes, len(formula.steps) - 1, leaf)

    def store(self, frame: Frame, batch: Expr, query: Expr, vectors: Sequence[Expr]) -> None:
        row, columns = self.output.row(frame, batch, query), zip(range(0, self.width, self.lanes), vectors, strict=True)
        self.output.finisher.store([self.output.place(row, 0, at, own, self.width - at) for at, own in columns])

    def matters(self, ceiling: Expr, most: Expr, count: int) -> Expr:
        """Whether any of `count` lanes could have a weight."""
        is_heavy = ~(ceiling - most < -_UNDERFLOW)
        return is_heavy & most.b.first_lanes(count, self.lanes) if count < self.lanes else is_heavy

    def any_lane(self, flags: Expr) -> Expr:
        return combine_lanes(flags.astype(np.int32), Expr.__or__).lane(0).differs(0)


class _OneByOne(_Kernel):
    axis = 2

    def __init__(self, draft: Draft, task: Attention, out: View) -> None:
        super().__init__(draft, task, out)
        self.parts = self.batch * self.m
        self.held = draft.reserve("private", [self.lanes], F32)
        draft.notes.append("attention, one query at a time")

    def _row(self, start: Pointer, size: int) -> list[Expr]:
        return [(start + at).load(self.lanes, size - at) for at in range(0, size, self.lanes)]

    def emit(self, b: Builder, frame: Frame) -> None:
        lanes, zero = self.lanes, b.constant(0, F32, self.lanes)
        with b.loop(frame.end, start=frame.begin) as part:
            batch, row = divmod(part, self.m)
            query = self._row(address(frame, self.queries, batch, row), self.depth)
            most, total = b.variable(b.constant(_LOWEST, F32, lanes)), b.variable(zero)
            sums = [b.variable(zero) for _ in range(0, self.width, lanes)]
            with b.loop(ceil_divide(self.n, lanes)) as block:
                for count in extents(b, block, self.n, lanes):
                    place, is_needed = (batch, row, block * lanes), b.constant(True, bool)
                    if self.ceiling:  # A bound on the products would cost as much as they do.
                        ceiling = self.apply(self.scores, frame, b.constant(math.inf, F32, lanes), place, count)
                        is_needed = self.any_lane(self.matters(ceiling, most.get(), count))
                    with b.when(is_needed):
                        self._block(frame, query, place, count, most, total, sums)
            divisor = combine_lanes(total.get(), Expr.__add__)
            self.store(frame, batch, row, [each.get() / divisor for each in sums])

    def _block(
        self,
        frame: Frame,
        query: list[Expr],
        place: tuple[Expr, Expr, Expr],
        count: int,
        most: Mutable,
        total: Mutable,
        sums: list[Mutable],
    ) -> None:
        (batch, _, first), b = place, query[0].b
        keys, values = (address(frame, view, batch, first) for view in (self.keys, self.values))
        products = []
        for key in range(count):
            vectors = self._row(keys + key * self.keys.stride(1), self.depth)
            products.append(query[0] * vectors[0])
            for left, right in zip(query[1:], vectors[1:], strict=True):
                products[-1] = b.multiply_add(left, right, products[-1])
        scores = self.apply(self.scores, frame, sum_each(products), place, count)
        scores = b.select(b.first_lanes(count, self.lanes), scores, -math.inf)
        greater = b.maximum(most.get(), combine_lanes(b.maximum(most.get(), scores), b.maximum))
        fading, powers = functions.exp(most.get() - greater), functions.exp(scores - greater)
        most.set(greater)
        total.set(b.multiply_add(total.get(), fading, powers))
        held = address(frame, self.held)
        held.store(self.apply(self.weights, frame, powers, place, count))
        for each in sums:
            each.set(each.get() * fading)
        with b.loop(count) as key:
            for each, vector in zip(sums, self._row(values + key * self.values.stride(1), self.width), strict=True):
                each.set(b.multiply_add(held[key], vector, each.get()))


class _SideBySide(_Kernel):
    axis = 1

    def __init__(self, draft: Draft, task: Attention, out: View) -> None:
        super().__init__(draft, task, out)
        lanes, registers = self.lanes, draft.target.vector_registers
        vectors = even_step(ceil_divide(self.m, lanes), 3 if registers > 16 else 2)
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
            for count in extents(b, span, self.m, self.span):
                _Span(self, frame, batch, span * self.span, count).emit()


class _Span:
    """The queries of one part. Buffers hold one row for each step of depth, each key, or each column of the result."""

    def __init__(self, kernel: _SideBySide, frame: Frame, batch: Expr, first: Expr, count: int) -> None:
        self.kernel, self.frame, self.b, self.lanes = kernel, frame, batch.b, kernel.lanes
        self.batch, self.first, self.count = batch, first, count
        self.offsets = range(0, count, kernel.lanes)
        self.zero = self.b.constant(0, F32, self.lanes)
        self.most = [self.b.variable(self.b.constant(_LOWEST, F32, self.lanes)) for _ in self.offsets]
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
        with b.loop(kernel.n, step=kernel.block) as start:
            keys = b.minimum(kernel.n - start, kernel.block)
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
            with b.when(~kernel.any_lane(found.get())), b.loop(stop, start=first) as key:
                for at, most in zip(self.offsets, self.most, strict=True):
                    ceiling = self._apply(kernel.scores, bound, at, start + key)
                    found.set(found.get() | kernel.matters(ceiling, most.get(), self.count - at))
        return kernel.any_lane(found.get())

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
        for at, total in zip(self.offsets, self.totals, strict=True):
            (inverses + at).store(1.0 / total.get())
        with b.loop(self.count, step=lanes) as at:
            with b.loop(kernel.width, step=lanes) as column:
                inverse = (inverses + at).load(lanes)
                starts = [address(self.frame, kernel.sums, column + step) + at for step in range(lanes)]
                turned = [start.load(lanes) * inverse for start in starts]
                for row, vector in enumerate(transpose(turned)):
                    address(self.frame, kernel.results, row, column).store(vector)
            with b.loop(b.minimum(self.count - at, lanes)) as row:
                start = address(self.frame, kernel.results, row)
                vectors = [(start + column).load(lanes) for column in range(0, kernel.width, lanes)]
                kernel.store(self.frame, self.batch, self.first + at + row, vectors)
