"""Elementwise formulas: the epilogue of a kernel, or the whole of a row kernel."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tfcompile_py.ir.view import NotAView, View
from tfcompile_py.kernels import functions
from tfcompile_py.llvm import cortex_m
from tfcompile_py.llvm.builder import Builder, Expr, Index, Pointer
from tfcompile_py.llvm.narrow_integers import look_up
from tfcompile_py.llvm.short_floats import SHORT_FLOATS, convert

_SINGLE = ("float32",)
_FLOATS = (*_SINGLE, "float64")
_NUMBERS = (*_FLOATS, "int8", "uint8", "int16", "uint16", "int32")


class Function(NamedTuple):
    apply: Callable[..., Expr]
    instructions: int = 1
    dtypes: tuple[str, ...] = _FLOATS  # Of the ops that a formula takes.


def _nearest(x: Expr) -> Expr:
    """The nearest int32, ties to even, for a float32 whose size is under 2^22."""
    rounder = np.float32(1.5 * 2**23)  # Adding it leaves the integer in the low bits.
    return (x + float(rounder)).view(np.int32) - int(rounder.view(np.int32))


FUNCTIONS = {
    "abs": Function(abs),
    "add": Function(operator.add, 1, _NUMBERS),
    "and": Function(operator.and_, 1, ("int32",)),
    "atan2": Function(functions.atan2, 30, _SINGLE),
    "at_least": Function(lambda x, limit: x.b.maximum(x, limit)),  # For a limit that is never NaN.
    "at_most": Function(lambda x, limit: x.b.minimum(x, limit)),
    "ceil": Function(lambda x: x.b.intrinsic("ceil", x)),
    "chlo.atan": Function(lambda x: functions.atan2(x, x.b.constant(1, x.dtype, x.lanes)), 30, _SINGLE),
    "chlo.erf": Function(functions.erf, 22, _SINGLE),
    "chlo.erfc": Function(functions.erfc, 28, _SINGLE),
    "cosine": Function(functions.cos, 22, _SINGLE),
    "divide": Function(operator.truediv, 6),
    "exponential": Function(functions.exp, 14, _SINGLE),
    "exponential_minus_one": Function(functions.expm1, 18, _SINGLE),
    "floor": Function(lambda x: x.b.intrinsic("floor", x)),
    "log": Function(functions.log, 26, _SINGLE),
    "log_plus_one": Function(functions.log1p, 38, _SINGLE),
    "logistic": Function(functions.logistic, 22, _SINGLE),
    "maximum": Function(functions.maximum, 3, _NUMBERS),
    "minimum": Function(functions.minimum, 3, _NUMBERS),
    "multiply": Function(operator.mul, 1, _NUMBERS),
    "multiply_add": Function(lambda x, y, addend: x.b.multiply_add(x, y, addend)),
    "nearest": Function(_nearest),
    "negate": Function(operator.neg),
    "not": Function(operator.invert),
    "or": Function(operator.or_),
    "power": Function(functions.power, 80, _SINGLE),
    "round_nearest_even": Function(lambda x: x.b.intrinsic("roundeven", x)),
    "rsqrt": Function(lambda x: 1.0 / x.b.intrinsic("sqrt", x), 14),
    "select": Function(lambda condition, x, y: x.b.select(condition, x, y)),
    "sine": Function(functions.sin, 22, _SINGLE),
    "sqrt": Function(lambda x: x.b.intrinsic("sqrt", x), 8),
    "subtract": Function(operator.sub, 1, _NUMBERS),
    "tanh": Function(functions.tanh, 22, _SINGLE),
    "EQ": Function(Expr.equals),
    "NE": Function(Expr.differs),
    "LT": Function(operator.lt),
    "LE": Function(operator.le),
    "GT": Function(operator.gt),
    "GE": Function(operator.ge),
}
_OTHER_INSTRUCTIONS = {"convert": 1, "look_up": 5}


class Step(NamedTuple):
    """One of FUNCTIONS on earlier steps, or: "own", the kernel's own value; "input" and "number", told by `detail`;
    "convert"; "look_up", of a uint8 in the table `detail`; "reduce", which combines the last axis with the function
    that `detail` names; "position", along that axis."""

    name: str
    dtype: np.dtype
    arguments: tuple[int, ...] = ()
    detail: Any = None


class Pick(NamedTuple):
    """One input lies further on by a stride, times an index that another input holds for each row or each element."""

    rows: int
    indices: int
    stride: int
    choices: int | None  # A row's index out of range takes the nearest of these. None if each element has an offset.


class Live(NamedTuple):
    """Only the results whose position is below a count are used. A kernel may leave the others unwritten."""

    positions: View  # Shaped as the result, over no buffer: the offset of each element is its position.
    limit: View  # One int32.


@dataclass(frozen=True)
class Formula:
    """The last step is the result. Every input has the shape of the kernel's result."""

    steps: tuple[Step, ...]
    inputs: tuple[View, ...] = ()
    picks: tuple[Pick, ...] = ()  # Only in a row kernel.
    lives: tuple[Live, ...] = ()

    @staticmethod
    def copy(view: View) -> "Formula":
        return Formula((Step("input", view.dtype, detail=0),), (view,))

    @staticmethod
    def own(dtype: np.dtype) -> "Formula":
        return Formula((Step("own", dtype),))

    @property
    def dtype(self) -> np.dtype:
        return self.steps[-1].dtype

    @property
    def widest(self) -> np.dtype:
        return max((step.dtype for step in self.steps), key=lambda dtype: dtype.itemsize)

    @property
    def instructions(self) -> int:
        names = [step.name for step in self.steps]
        return sum(FUNCTIONS[n].instructions if n in FUNCTIONS else _OTHER_INSTRUCTIONS.get(n, 0) for n in names)

    @property
    def strands(self) -> int:
        """The most vectors to work on at once. A core overlaps those of a short formula by itself."""
        return 1 if self.instructions <= 8 else 8 if self.instructions <= 48 else 4 if self.instructions <= 128 else 1

    def of_number(self, number: float) -> "Formula":
        """This formula where the kernel's own value is a known number."""
        steps = (Step("number", step.dtype, detail=number) if step.name == "own" else step for step in self.steps)
        return replace(self, steps=tuple(steps))

    def split_bias(self) -> tuple[np.ndarray | int, "Formula"]:
        """The constant row that is added to the own value before all else, or 0; and the formula without it."""
        own = next(index for index, step in enumerate(self.steps) if step.name == "own")
        users = [index for index, step in enumerate(self.steps) if own in step.arguments]
        if len(users) != 1 or (add := self.steps[users[0]]).name != "add" or add.arguments[0] != own:
            return 0, self
        addend = self.steps[add.arguments[1]]
        view = self.inputs[addend.detail] if addend.name == "input" else None
        if view is None or not view.is_constant or any(run.stride for axis in view.axes[:-1] for run in axis):
            return 0, self
        steps = tuple(self.steps[own] if step is add else step for step in self.steps)
        inputs = list(self.inputs)
        if sum(add.arguments[1] in step.arguments for step in self.steps) == 1:
            inputs[addend.detail] = replace(view, buffer=view.buffer[:0])  # Nothing reads it, so it is not stored.
        return replace(view, axes=view.axes[-1:]).to_array(), replace(self, steps=steps, inputs=tuple(inputs))

    def rearranged(self, change: Callable[[View], View]) -> "Formula":
        lives = []
        for live in self.lives:
            with suppress(NotAView):
                lives.append(live._replace(positions=change(live.positions)))
        return replace(self, inputs=tuple(change(view) for view in self.inputs), lives=tuple(lives))

    def evaluate(self, b: Builder, lanes: int, wanted: int, leaf: Callable[[int], Expr | None]) -> Expr:
        """Emit one step. `leaf` supplies the own value, inputs and reductions, and any step that it has at hand."""
        known: dict[int, Expr] = {}

        def value(index: int) -> Expr:
            if index not in known:
                step = self.steps[index]
                if (supplied := leaf(index)) is not None:
                    known[index] = supplied
                elif step.name == "number":
                    known[index] = _number(b, step, lanes)
                elif step.name == "convert":
                    known[index] = convert(value(*step.arguments), step.dtype)
                elif step.name == "nearest" and cortex_m.rounds(b.target) and (clamp := self.clamp(*step.arguments)):
                    known[index] = cortex_m.nearest_between(value(clamp[0]), round(clamp[1]), round(clamp[2]))
                elif step.name == "look_up":
                    known[index] = look_up(step.detail, value(*step.arguments))
                else:
                    known[index] = FUNCTIONS[step.name].apply(*map(value, step.arguments))
            return known[index]

        return value(wanted)

    def clamp(self, index: int) -> tuple[int, float, float] | None:
        """If a step keeps an earlier one between two numbers: that one, and the numbers."""
        limits = []
        for name in ("at_most", "at_least"):
            step = self.steps[index]
            if step.name != name or (limit := self.steps[step.arguments[1]]).name != "number":
                return None
            index = step.arguments[0]
            limits.append(float(np.float32(limit.detail)))
        high, low = limits
        return (index, low, high) if low <= high else None


def _number(b: Builder, step: Step, lanes: int) -> Expr:
    is_short = step.dtype.name in SHORT_FLOATS
    return b.constant(np.array(step.detail, step.dtype).view(np.uint16) if is_short else step.detail, step.dtype, lanes)


def load_input(formula: Formula, starts: Sequence[Pointer], index: int, column: Index, lanes: int, count: int) -> Expr:
    """`starts` has the present row of each input."""
    for pick in formula.picks:
        if pick.rows == index and pick.choices is None:
            return starts[index].gather(load_input(formula, starts, pick.indices, column, lanes, count))
    return load_vector(formula.inputs[index], starts[index], column, lanes, count)


def load_vector(view: View, pointer: Pointer, column: Index, lanes: int, count: int) -> Expr:
    """Read along the last axis of a vectorizable view, from the start of one of its rows."""
    return (pointer + column).load(lanes, count) if view.stride(-1) else pointer.load().spread(lanes)
