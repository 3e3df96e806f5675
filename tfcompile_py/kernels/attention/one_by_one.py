"""Attention for one query at a time, with vectors along the depth and along the keys."""

import math

from tfcompile_py.ir.view import View
from tfcompile_py.kernels import functions
from tfcompile_py.kernels.attention.kernel import F32, LOWEST, Kernel, Operands
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.lanes import combine_lanes, sum_each
from tfcompile_py.kernels.phases import extents
from tfcompile_py.kernels.plan import Frame
from tfcompile_py.llvm.builder import Builder, Expr, Mutable, Pointer


class OneByOne(Kernel):
    axis = 2

    def __init__(self, draft: Draft, task: Operands, out: View) -> None:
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
            most, total = b.variable(b.constant(LOWEST, F32, lanes)), b.variable(zero)
            sums = [b.variable(zero) for _ in range(0, self.width, lanes)]
            with b.loop((self.live_keys(frame) + (lanes - 1)) // lanes) as block:
                for count in extents(b, block, self.n, lanes):
                    place, is_needed = (batch, row, block * lanes), b.constant(True, bool)
                    if self.ceiling:  # A bound on the products would cost as much as they do.
                        ceiling = self.apply(self.scores, frame, b.constant(math.inf, F32, lanes), place, count)
                        is_needed = self.matters(ceiling, most.get(), count).any()
                    with b.when(is_needed):
                        self._block(frame, query, place, count, most, total, sums)
            inverse = self.inverse(frame, combine_lanes(total.get(), Expr.__add__))
            self.store(frame, batch, row, [each.get() * inverse for each in sums])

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
        with b.loop(b.minimum(self.live_keys(frame) - first, count)) as live:
            for each, vector in zip(sums, self._row(values + live * self.values.stride(1), self.width), strict=True):
                each.set(b.multiply_add(held[live], vector, each.get()))
