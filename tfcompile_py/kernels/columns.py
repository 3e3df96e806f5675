"""Reduce a formula down columns: moments, bags of embeddings, the gradient of a bias.

Rows are combined a few at a time, those totals within a slab, and the slabs at last. So long sums stay exact, and
threads share a tall matrix.
"""

import math
from dataclasses import dataclass

from tfcompile_py.ir.view import View
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.formula import FUNCTIONS, Formula, load_input
from tfcompile_py.kernels.output import Output
from tfcompile_py.kernels.phases import extents
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.rowwise import identity, picked_rows
from tfcompile_py.kernels.sizes import ceil_divide, even_step, round_up
from tfcompile_py.llvm.builder import Builder, Expr, Index, Pointer

_FEW_ROWS = 48
_PART_COLUMNS = 512
_ENOUGH_PARTS = 16
_SHORTEST_SLAB = 512


@dataclass(frozen=True)
class ColumnReduction:
    formula: Formula
    source_shape: tuple[int, int, int]  # [batch, rows, columns], as the formula's inputs are.
    combine: str
    epilogue: Formula

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source_shape[::2]

    @property
    def name(self) -> str:
        return f"{self.combine} down {'x'.join(map(str, self.source_shape))}"

    @property
    def flops(self) -> int:
        return math.prod(self.source_shape) * (1 + sum(bool(step.arguments) for step in self.formula.steps))

    def phases(self, draft: Draft, out: View) -> list[Phase]:
        kernel = _Kernel(draft, self, out)
        cycles = math.prod(self.source_shape) / kernel.lanes * (2 + self.formula.instructions / 2)
        first = Phase(kernel.emit_slabs, kernel.parts * kernel.slabs, cycles)
        return (
            [first] if kernel.slabs == 1 else [first, Phase(kernel.emit_totals, kernel.parts, out.size * kernel.slabs)]
        )


class _Kernel:
    def __init__(self, draft: Draft, task: ColumnReduction, out: View) -> None:
        self.task, self.formula, self.output = (
            task,
            task.formula.rearranged(draft.bind),
            Output(draft, out, task.epilogue),
        )
        (batch, self.rows, self.columns), self.dtype = task.source_shape, task.formula.dtype
        self.lanes, is_small = draft.lanes(task.formula.widest), draft.target.is_microcontroller
        self.group = self.lanes * (1 if is_small or task.formula.instructions > 128 else 4)
        self.width = round_up(even_step(self.columns, self.group if is_small else _PART_COLUMNS), self.group)
        self.pieces = ceil_divide(self.columns, self.width)
        self.parts = batch * self.pieces
        self.slab = even_step(self.rows, max(ceil_divide(self.rows * self.parts, _ENOUGH_PARTS), _SHORTEST_SLAB))
        self.slabs = ceil_divide(self.rows, self.slab)
        shape = (self.parts, self.slabs, self.width) if self.slabs > 1 else (1, 1, self.width)
        self.totals = draft.reserve("scratch" if self.slabs > 1 else "private", shape, self.dtype)

    def emit_slabs(self, b: Builder, frame: Frame) -> None:
        with b.loop(frame.end, start=frame.begin) as flat:
            part, slab = divmod(flat, self.slabs)
            (batch, piece), totals = divmod(part, self.pieces), address(frame, self.totals, part, slab)
            with b.loop(self.width, step=self.lanes) as at:
                (totals + at).store(self._neutral(b))
            stop, few = b.minimum((slab + 1) * self.slab, self.rows), even_step(self.slab, _FEW_ROWS)
            width = b.minimum(self.columns - piece * self.width, self.width)
            with b.loop(stop, start=slab * self.slab, step=few) as top, b.loop(width, step=self.group) as at:
                column = piece * self.width + at
                for count in extents(b, divmod(column, self.group)[0], self.columns, self.group):
                    self._add_rows(frame, batch, (top, b.minimum(top + few, stop)), column, count, totals + at)
            if self.slabs == 1:
                self._finish(frame, part)

    def emit_totals(self, b: Builder, frame: Frame) -> None:
        with b.loop(frame.end, start=frame.begin) as part:
            self._finish(frame, part)

    def _neutral(self, b: Builder) -> Expr:
        return b.constant(identity(self.task.combine, self.dtype), self.dtype, self.lanes)

    def _add_rows(
        self, frame: Frame, batch: Expr, rows: tuple[Expr, Expr], column: Expr, count: int, totals: Pointer
    ) -> None:
        b, lanes, formula, combine = batch.b, self.lanes, self.formula, FUNCTIONS[self.task.combine].apply
        recent = {at: b.variable(self._neutral(b)) for at in range(0, count, lanes)}
        with b.loop(rows[1], start=rows[0]) as row:
            starts = picked_rows(frame, formula, batch, row)
            for at in b.woven(list(recent), formula.strands):
                recent[at].set(combine(recent[at].get(), self._value(b, starts, column + at, count - at)))
        for at, total in recent.items():
            (totals + at).store(combine((totals + at).load(lanes), total.get()))

    def _value(self, b: Builder, starts: list[Pointer], column: Index, count: int) -> Expr:
        def leaf(index: int) -> Expr | None:
            step = self.formula.steps[index]
            return (
                load_input(self.formula, starts, step.detail, column, self.lanes, count)
                if step.name == "input"
                else None
            )

        return self.formula.evaluate(b, self.lanes, len(self.formula.steps) - 1, leaf)

    def _finish(self, frame: Frame, part: Expr) -> None:
        b, lanes, (batch, piece) = part.b, self.lanes, divmod(part, self.pieces)
        with b.loop(b.minimum(self.columns - piece * self.width, self.width), step=lanes) as at:
            total, column = b.variable((address(frame, self.totals, part) + at).load(lanes)), piece * self.width + at
            if self.slabs > 1:
                with b.loop(self.slabs, start=1) as slab:
                    more = (address(frame, self.totals, part, slab) + at).load(lanes)
                    total.set(FUNCTIONS[self.task.combine].apply(total.get(), more))
            for count in extents(b, divmod(column, lanes)[0], self.columns, lanes):
                self.output.store(self.output.row(frame, batch), column, total.get(), count)
