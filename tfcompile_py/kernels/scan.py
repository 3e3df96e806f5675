"""Running sums, products and extremes along one axis."""

import math
from dataclasses import dataclass

from tfcompile_py.ir.view import View
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.formula import FUNCTIONS
from tfcompile_py.kernels.phases import extents
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.rowwise import identity
from tfcompile_py.kernels.sizes import ceil_divide, even_step
from tfcompile_py.llvm.builder import Builder, Expr, Pointer

_PART_COLUMNS = 1024
_VECTORS_IN_RUN = 64  # A row's total grows once for so many vectors, which keeps the error of a long sum small.


@dataclass(frozen=True)
class Scan:
    source: View  # [batch, length, columns], whose last axis longer than one is contiguous.
    combine: str
    is_backwards: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def name(self) -> str:
        return f"running {self.combine} {'x'.join(map(str, self.shape))}"

    @property
    def flops(self) -> int:
        return math.prod(self.shape)

    def phases(self, draft: Draft, out: View) -> list[Phase]:
        (batches, _, columns), source, lanes = self.shape, draft.bind(self.source), draft.lanes(out.dtype)
        width = even_step(ceil_divide(columns, lanes), _PART_COLUMNS // lanes) * lanes
        pieces = ceil_divide(columns, width)

        def emit(b: Builder, frame: Frame) -> None:
            with b.loop(frame.end, start=frame.begin) as part:
                batch, piece = divmod(part, pieces)
                if columns == 1:
                    self._along_row(address(frame, source, batch), address(frame, out, batch), lanes)
                else:
                    for count in extents(b, piece, columns, width):
                        self._down_columns(frame, (source, out), batch, piece * width, count, lanes)

        return [Phase(emit, batches * pieces, self.flops / lanes * (8 if columns == 1 else 3))]

    def _down_columns(
        self, frame: Frame, views: tuple[View, View], batch: Expr, first: Expr, width: int, lanes: int
    ) -> None:
        """A single vector's total stays in a register. Wider rows add the result's row before."""
        b, length, combine = batch.b, self.shape[1], FUNCTIONS[self.combine].apply
        neutral = b.constant(identity(self.combine, views[1].dtype), views[1].dtype, lanes)
        total = b.variable(neutral)
        with b.loop(length) as step, b.loop(ceil_divide(width, lanes)) as vector:
            row, column = length - 1 - step if self.is_backwards else step, first + vector * lanes
            source, out = (address(frame, view, batch, row) + column for view in views)
            for count in extents(b, vector, width, lanes):
                if width > lanes:
                    total.set(neutral)
                    with b.when(step > 0):
                        total.set((out + views[1].stride(1) * (1 if self.is_backwards else -1)).load(lanes, count))
                total.set(combine(total.get(), source.load(lanes, count)))
                out.store(total.get(), count)

    def _along_row(self, source: Pointer, out: Pointer, lanes: int) -> None:
        b, length, combine = out.b, self.shape[1], FUNCTIONS[self.combine].apply
        neutral, vectors = b.constant(identity(self.combine, out.dtype), out.dtype, lanes), ceil_divide(length, lanes)
        toward, last = (1, 0) if self.is_backwards else (-1, lanes - 1)
        earlier = b.variable(neutral)
        with b.loop(vectors, step=_VECTORS_IN_RUN) as first:
            recent = b.variable(neutral)
            with b.loop(b.minimum(first + _VECTORS_IN_RUN, vectors), start=first) as step:
                vector = vectors - 1 - step if self.is_backwards else step
                for count in extents(b, vector, length, lanes):
                    value = (source + vector * lanes).load(lanes, count)
                    value = b.select(b.first_lanes(count, lanes), value, neutral) if count < lanes else value
                    for level in range(lanes.bit_length() - 1):
                        picks = [lane + (toward << level) for lane in range(lanes)]
                        value = combine(value.shuffle([p if 0 <= p < lanes else lanes for p in picks], neutral), value)
                    (out + vector * lanes).store(combine(earlier.get(), combine(recent.get(), value)), count)
                    recent.set(combine(recent.get(), value.shuffle([last] * lanes)))
            earlier.set(combine(earlier.get(), recent.get()))
