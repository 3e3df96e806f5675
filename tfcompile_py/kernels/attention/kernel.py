"""What both forms of attention share: their operands, their masks, and knowing when a block has no weight."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfcompile_py.ir.view import View, merge
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.formula import Formula, Step
from tfcompile_py.kernels.output import Output
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.rowwise import map_rows
from tfcompile_py.llvm.builder import Expr, Index

F32 = np.dtype(np.float32)
LOWEST = float(np.finfo(F32).min)
_UNDERFLOW = 104.0  # So far below the maximum, a score's exponential is 0.


@dataclass(frozen=True)
class Operands:
    queries: View  # [batch, m, depth], with a contiguous depth.
    keys: View  # [batch, n, depth], strided but for the batch.
    values: View  # [batch, n, width], likewise.
    scores: Formula  # Of each product of a query and a key. Its inputs are [batch, m, n].
    weights: Formula  # Multiplies each result of the softmax by what does not depend on it.
    epilogue: Formula
    count: View | None = None  # One int32: if given, only so many keys and values take part.

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.queries.shape[:2], self.values.shape[2])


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


class Kernel:
    """The vectors of the formulas' inputs run along `axis`."""

    axis: int
    parts: int

    def __init__(self, draft: Draft, task: Operands, out: View) -> None:
        self.lanes, self.copies = draft.lanes(F32), list[Phase]()
        self.queries, self.keys, self.values = map(draft.bind, (task.queries, task.keys, task.values))
        (self.batch, self.m, self.depth), (_, self.n, self.width) = task.queries.shape, task.values.shape
        self.scores, self.weights = (
            formula.rearranged(lambda view: self._readable(draft, view)) for formula in (task.scores, task.weights)
        )
        self.count = task.count and draft.bind(task.count)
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

    def live_keys(self, frame: Frame) -> Expr:
        b = frame.begin.b
        return b.minimum(b.index(address(frame, self.count).load()), self.n) if self.count else b.index(self.n)

    def inverse(self, frame: Frame, total: Expr) -> Expr:
        """With no keys at all, the result is an empty sum."""
        return total.b.select(self.live_keys(frame) > 0, 1.0 / total, 0.0)

    def store(self, frame: Frame, batch: Expr, query: Expr, vectors: Sequence[Expr]) -> None:
        row, columns = self.output.row(frame, batch, query), zip(range(0, self.width, self.lanes), vectors, strict=True)
        self.output.finisher.store([self.output.place(row, 0, at, own, self.width - at) for at, own in columns])

    def matters(self, ceiling: Expr, most: Expr, count: int) -> Expr:
        """Whether any of `count` lanes could have a weight."""
        is_heavy = ~(ceiling - most < -_UNDERFLOW)
        return is_heavy & most.b.first_lanes(count, self.lanes) if count < self.lanes else is_heavy
