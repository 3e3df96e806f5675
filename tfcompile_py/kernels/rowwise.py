"""One kernel for a formula over rows, reductions along them included: activations, softmax, layer norm, copies."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tfcompile_py.ir.view import View, innermost
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.formula import FUNCTIONS, Formula, load_input
from tfcompile_py.kernels.lanes import combine_all, combine_lanes
from tfcompile_py.kernels.output import Finisher, Place
from tfcompile_py.kernels.phases import extents
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.sizes import ceil_divide, even_step, round_up
from tfcompile_py.llvm.builder import Builder, Expr, Index, Pointer

_PART_COLUMNS = 2048  # Longer rows are shared between threads, unless they are reduced.
_UNROLL = 4
_MOST_UNROLLED = 128  # Instructions.
_SHORT_ROW = 8  # In vectors. Reducing one is mostly waiting, so several are worked on in turn.
_ROWS_IN_TURN = 4
_LONGEST_SUM = 1024  # In vectors. A longer row is summed in blocks, which is more exact.


def identity(combine: str, dtype: np.dtype) -> float:
    """The number that "add", "multiply", "maximum" or "minimum" leaves others unchanged with."""
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-math.inf, math.inf)
    return {"add": 0, "multiply": 1, "maximum": low, "minimum": high}[combine]


@dataclass(frozen=True)
class Rowwise:
    """With reductions, the formula's inputs are [rows, columns], and the result is that or [rows, 1]."""

    formula: Formula
    shape: tuple[int, ...]

    @property
    def name(self) -> str:
        names = dict.fromkeys(step.name for step in self.formula.steps if step.arguments)
        return f"{' '.join(list(names)[:4]) or 'copy'} {'x'.join(map(str, self.shape))}"

    @property
    def flops(self) -> int:
        return math.prod(self.shape) * sum(bool(step.arguments) for step in self.formula.steps)

    def phases(self, draft: Draft, out: View) -> list[Phase]:
        return [map_rows(draft, self.formula, out)]


def common_row(views: list[View]) -> int:
    """The longest rows along which all the views, of one size, can be read as vectors."""
    runs = [innermost(view.runs) for view in views]
    return math.gcd(*(run.size if run.stride in (0, 1) else 1 for run in runs))


def map_rows(draft: Draft, formula: Formula, out: View) -> Phase:
    if not any(step.name == "reduce" for step in formula.steps):
        columns = common_row([out, *formula.inputs])
        out = _as_rows(out, columns)
        formula = formula.rearranged(partial(_as_rows, columns=columns))
    kernel = _RowKernel(draft, formula, out)
    vectors = out.shape[0] * ceil_divide(kernel.columns, kernel.lanes)
    return Phase(
        kernel.emit, ceil_divide(out.shape[0], kernel.rows) * kernel.pieces, vectors * (2 + formula.instructions / 2)
    )


def nearest_choice(index: Expr, choices: int) -> Expr:
    b = index.b
    return b.index(b.minimum(b.maximum(index, 0), min(choices - 1, np.iinfo(index.dtype).max)))


def picked_rows(frame: Frame, formula: Formula, *indices: Index) -> list[Pointer]:
    """Where a row starts in each input of a bound formula."""
    starts = [address(frame, view, *indices) for view in formula.inputs]
    for pick in formula.picks:
        if pick.choices:
            starts[pick.rows] += nearest_choice(starts[pick.indices].load(), pick.choices) * pick.stride
    return starts


def _as_rows(view: View, columns: int) -> View:
    return view.reshape((view.size // columns, columns))


class _RowKernel:
    """Makes one sweep along a row for each depth of reduction, and one for the result."""

    def __init__(self, draft: Draft, formula: Formula, out: View) -> None:
        self.finisher, formula = Finisher(draft, formula), formula.rearranged(draft.bind)
        self.formula, self.out, self.lanes = formula, out, draft.lanes(formula.widest)
        self.columns = max(view.shape[1] for view in (out, *formula.inputs))
        self.depths: list[int] = []  # How many reductions, one after another, each step waits for.
        self.varies: list[bool] = []  # Whether it changes along the row.
        by_element = {pick.rows for pick in formula.picks if pick.choices is None}
        for step in formula.steps:
            reduces = step.name == "reduce"
            self.depths.append(max((self.depths[i] for i in step.arguments), default=0) + reduces)
            streams = step.name == "position" or (
                step.name == "input" and (formula.inputs[step.detail].stride(-1) != 0 or step.detail in by_element)
            )
            self.varies.append(streams or (not reduces and any(self.varies[i] for i in step.arguments)))
        self.width = self.columns if self.depths[-1] else min(self.columns, _PART_COLUMNS)
        self.pieces = ceil_divide(self.columns, self.width)
        short = self.depths[-1] and self.columns <= _SHORT_ROW * self.lanes
        is_small = draft.target.is_microcontroller
        self.rows = even_step(out.shape[0], _ROWS_IN_TURN if short and not is_small else 1)
        self.unroll = 1 if is_small else _UNROLL
        # A costly value that one sweep reduces is kept for the later sweeps, as are the exponentials of a softmax.
        reduced = [step.arguments[0] for step in formula.steps if step.name == "reduce"]
        reused = {i for step in formula.steps if step.name != "reduce" for i in step.arguments}
        self.kept = {
            index: draft.reserve("private", [self.rows, round_up(self.columns, self.lanes)], formula.steps[index].dtype)
            for index in dict.fromkeys(reduced)
            if index in reused and self.varies[index] and self._is_costly(index)
        }

    def _is_costly(self, index: int) -> bool:
        return Formula(self.formula.steps[index : index + 1]).instructions > 3

    def emit(self, b: Builder, frame: Frame) -> None:
        def is_used(part: Expr) -> Expr:
            group, piece = divmod(part, self.pieces)
            if self.pieces > 1:
                return self.finisher.is_used(frame, group, piece * self.width, count=self.width)
            return self.finisher.is_used(frame, group * self.rows, count=self.rows)

        with b.loop(frame.end, start=frame.begin) as part, b.when(is_used(part)):
            group, piece = divmod(part, self.pieces)
            # Past the end, the last row is made again.
            rows = [b.minimum(group * self.rows + turn, self.out.shape[0] - 1) for turn in range(self.rows)]
            states = []
            for turn, row in enumerate(rows):
                inputs = picked_rows(frame, self.formula, row)
                states.append(_Row(self, b, inputs, {i: address(frame, view, turn) for i, view in self.kept.items()}))
            for depth in range(self.depths[-1]):
                for state in states:
                    state.reduce(depth)
            for row, state in zip(rows, states, strict=True):
                out = address(frame, self.out, row)
                if self.out.shape[1] < self.columns:
                    out.store(state.value(len(self.depths) - 1, 0, 1).lane(0))
                else:
                    state.write(out, piece)


class _Row:
    def __init__(self, kernel: _RowKernel, b: Builder, inputs: list[Pointer], kept: dict[int, Pointer]) -> None:
        self.kernel, self.b, self.inputs, self.kept = kernel, b, inputs, kept
        self.uniform: dict[int, Expr] = {}
        self.stored: set[int] = set()

    def value(self, wanted: int, column: Index, count: int) -> Expr:
        formula, lanes = self.kernel.formula, self.kernel.lanes

        def leaf(index: int) -> Expr | None:
            step = formula.steps[index]
            if index in self.uniform:
                return self.uniform[index]
            if index in self.stored:
                return (self.kept[index] + column).load(lanes)
            if step.name == "input":
                return load_input(formula, self.inputs, step.detail, column, lanes, count)
            if step.name == "position":
                return self.b.constant(range(lanes), step.dtype) + self.b.index(column).astype(step.dtype)
            return None

        return formula.evaluate(self.b, lanes, wanted, leaf)

    def _hoist(self, depth: int) -> None:
        for index, step in enumerate(self.kernel.formula.steps):
            if self.kernel.depths[index] == depth and not self.kernel.varies[index] and step.name != "reduce":
                self.uniform[index] = self.value(index, 0, 1)

    def _sweep(self, start: Index, width: int, visit: Callable[[Index, list[tuple[int, int]]], None]) -> None:
        """Call `visit` with a column, and the offset and count of each vector that is to be worked on with it."""
        lanes, formula = self.kernel.lanes, self.kernel.formula
        step = lanes * (self.kernel.unroll if formula.instructions <= _MOST_UNROLLED else 1)
        looped = width - width % step
        if looped:
            with self.b.loop(looped, step=step) as column:
                visit(column + start, [(at, lanes) for at in range(0, step, lanes)])
        if looped < width:
            visit(start, [(at, min(lanes, width - at)) for at in range(looped, width, lanes)])

    def reduce(self, depth: int) -> None:
        b, kernel, lanes = self.b, self.kernel, self.kernel.lanes
        self._hoist(depth)
        for index, step in enumerate(kernel.formula.steps):
            if step.name == "reduce" and kernel.depths[index] == depth + 1:
                (source,) = step.arguments
                neutral = b.constant(identity(step.detail, step.dtype), step.dtype, lanes)
                self.uniform[index] = self._total(source, step.detail, neutral)

    def _total(self, source: int, name: str, neutral: Expr) -> Expr:
        b, lanes, combine = self.b, self.kernel.lanes, FUNCTIONS[name].apply
        slots = min(self.kernel.unroll, ceil_divide(self.kernel.columns, lanes))
        totals = {slot: b.variable(neutral) for slot in range(slots)}

        def visit(column: Index, vectors: list[tuple[int, int]]) -> None:
            for slot, (at, count) in b.woven(list(enumerate(vectors)), self.kernel.formula.strands):
                value = self.value(source, column + at, count)
                if source in self.kept:
                    (self.kept[source] + column + at).store(value)
                if count < lanes:
                    value = b.select(b.first_lanes(count, lanes), value, neutral)
                totals[slot].set(combine(totals[slot].get(), value))

        def sweep(start: Index, width: int) -> Expr:
            for total in totals.values():
                total.set(neutral)
            self._sweep(start, width, visit)
            return combine_all([total.get() for total in totals.values()], combine)

        columns, block = self.kernel.columns, _LONGEST_SUM * lanes
        if name != "add" or columns <= block:
            whole = sweep(0, columns)
        else:
            so_far = b.variable(neutral)
            with b.loop(ceil_divide(columns, block)) as piece:
                for width in extents(b, piece, columns, block):
                    so_far.set(so_far.get() + sweep(piece * block, width))
            whole = so_far.get()
        if source in self.kept:
            self.stored.add(source)
        return combine_lanes(whole, combine)

    def write(self, out: Pointer, piece: Index) -> None:
        kernel = self.kernel
        self._hoist(kernel.depths[-1])

        def visit(column: Index, vectors: list[tuple[int, int]]) -> None:
            values = [partial(self.value, column=column + at, count=count) for at, count in vectors]
            kernel.finisher.store([Place(out, column, *at, value) for at, value in zip(vectors, values, strict=True)])

        for width in extents(self.b, piece, kernel.columns, kernel.width):
            self._sweep(piece * kernel.width, width, visit)
