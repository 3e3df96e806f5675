"""Elementwise formulas: the epilogue of a kernel, or the whole of a row kernel."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tfcompile_py.ir.view import View
from tfcompile_py.kernels import functions
from tfcompile_py.kernels.draft import F32, Draft, address
from tfcompile_py.kernels.plan import Frame
from tfcompile_py.llvm.builder import Builder, Expr, Index, Pointer


class Function(NamedTuple):
    apply: Callable[..., Expr]
    instructions: int = 1


FUNCTIONS = {
    "abs": Function(abs),
    "add": Function(operator.add),
    "and": Function(operator.and_),
    "at_least": Function(lambda x, limit: x.b.maximum(x, limit)),  # For a limit that is never NaN.
    "at_most": Function(lambda x, limit: x.b.minimum(x, limit)),
    "chlo.erf": Function(functions.erf, 22),
    "chlo.erfc": Function(functions.erfc, 28),
    "divide": Function(operator.truediv, 6),
    "exponential": Function(functions.exp, 14),
    "exponential_minus_one": Function(functions.expm1, 18),
    "log": Function(functions.log, 26),
    "logistic": Function(functions.logistic, 22),
    "maximum": Function(functions.maximum, 3),
    "minimum": Function(functions.minimum, 3),
    "multiply": Function(operator.mul),
    "multiply_add": Function(lambda x, y, addend: x.b.multiply_add(x, y, addend)),
    "negate": Function(operator.neg),
    "not": Function(operator.invert),
    "or": Function(operator.or_),
    "rsqrt": Function(lambda x: 1.0 / x.b.intrinsic("sqrt", x), 14),
    "select": Function(lambda condition, x, y: x.b.select(condition, x, y)),
    "sqrt": Function(lambda x: x.b.intrinsic("sqrt", x), 8),
    "subtract": Function(operator.sub),
    "tanh": Function(functions.tanh, 22),
    "EQ": Function(Expr.equals),
    "NE": Function(Expr.differs),
    "LT": Function(operator.lt),
    "LE": Function(operator.le),
    "GT": Function(operator.gt),
    "GE": Function(operator.ge),
}


class Step(NamedTuple):
    """One of FUNCTIONS on earlier steps, or: "own", the kernel's own value; "input" and "number", told by `detail`;
    "reduce", which combines the last axis with the function that `detail` names."""

    name: str
    arguments: tuple[int, ...] = ()
    detail: Any = None


@dataclass(frozen=True)
class Formula:
    """The last step is the result. Every input has the shape of the kernel's result."""

    steps: tuple[Step, ...] = (Step("own"),)
    inputs: tuple[View, ...] = ()

    @staticmethod
    def copy(view: View) -> "Formula":
        return Formula((Step("input", detail=0),), (view,))

    @property
    def instructions(self) -> int:
        return sum(FUNCTIONS[step.name].instructions for step in self.steps if step.name in FUNCTIONS)

    @property
    def strands(self) -> int:
        """The most vectors to work on at once. A core overlaps those of a short formula by itself."""
        return 1 if self.instructions <= 8 else 8 if self.instructions <= 48 else 4 if self.instructions <= 128 else 1

    def of_number(self, number: float) -> "Formula":
        """This formula where the kernel's own value is a known number."""
        steps = (Step("number", detail=number) if step.name == "own" else step for step in self.steps)
        return replace(self, steps=tuple(steps))

    def rearranged(self, change: Callable[[View], View]) -> "Formula":
        return replace(self, inputs=tuple(change(view) for view in self.inputs))

    def evaluate(self, b: Builder, lanes: int, wanted: int, leaf: Callable[[int], Expr | None]) -> Expr:
        """Emit one step. `leaf` supplies the own value, inputs and reductions, and any step that it has at hand."""
        known: dict[int, Expr] = {}

        def value(index: int) -> Expr:
            if index not in known:
                step = self.steps[index]
                if (supplied := leaf(index)) is not None:
                    known[index] = supplied
                elif step.name == "number":
                    known[index] = b.constant(step.detail, F32, lanes)
                else:
                    known[index] = FUNCTIONS[step.name].apply(*map(value, step.arguments))
            return known[index]

        return value(wanted)


def load_vector(view: View, pointer: Pointer, column: Index, lanes: int, count: int) -> Expr:
    """Read along the last axis of a vectorizable view, from the start of one of its rows."""
    return (pointer + column).load(lanes, count) if view.stride(-1) else pointer.load().spread(lanes)


class Output:
    """Finishes a kernel's vectors with its epilogue and stores them."""

    def __init__(self, draft: Draft, out: View, epilogue: Formula) -> None:
        self.views = [out, *map(draft.bind, epilogue.inputs)]
        self.epilogue = epilogue
        self.lanes = draft.lanes

    def row(self, frame: Frame, *indices: Index) -> list[Pointer]:
        """Where a row starts in the result and in each of the epilogue's inputs."""
        return [address(frame, view, *indices) for view in self.views]

    def store(self, row: Sequence[Pointer], column: Index, own: Expr, count: int) -> None:
        def leaf(index: int) -> Expr | None:
            step = self.epilogue.steps[index]
            if step.name == "input":
                return load_vector(self.views[1 + step.detail], row[1 + step.detail], column, self.lanes, count)
            return own if step.name == "own" else None

        (row[0] + column).store(self.epilogue.evaluate(own.b, self.lanes, len(self.epilogue.steps) - 1, leaf), count)
