"""Bounds on integer and bool scalars, found by running loops on intervals.

They give a growing list its capacity, and show which counters have a known final value.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Branches, Repetition, Trace
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

Span = tuple[float, float]  # The least and the greatest value; false and true are 0 and 1.
Known = dict[tf.Tensor, Span]

MOST_ITERATIONS = 50_000  # Of all the loops run to answer one question.
_PATIENCE = 128  # Iterations after which a loop must show that it is heading for its end.
_ANY: Span = (-math.inf, math.inf)
_EITHER: Span = (0, 1)


def _hull(*spans: Span) -> Span:
    return min(low for low, _ in spans), max(high for _, high in spans)


def _less(a: Span, b: Span) -> Span:
    return a[1] < b[0], a[0] < b[1]


def _not(a: Span) -> Span:
    return 1 - a[1], 1 - a[0]


def _equal(a: Span, b: Span) -> Span:
    return a[0] == a[1] == b[0] == b[1], a[0] <= b[1] and b[0] <= a[1]


def _minimum(a: Span, b: Span) -> Span:
    return min(a[0], b[0]), min(a[1], b[1])


def _maximum(a: Span, b: Span) -> Span:
    return max(a[0], b[0]), max(a[1], b[1])


def _add(a: Span, b: Span) -> Span:
    return a[0] + b[0], a[1] + b[1]


def _multiply(a: Span, b: Span) -> Span:
    products = [x * y if x and y else 0 for x in a for y in b]
    return min(products), max(products)


def _floor_divide(a: Span, b: Span) -> Span:
    return (a[0] // b[0], a[1] // b[0]) if 0 < b[0] == b[1] and math.isfinite(a[1] - a[0]) else _ANY


def _floor_mod(a: Span, b: Span) -> Span:
    if b[0] <= 0:
        return _ANY
    return (a[0] % b[0],) * 2 if a[0] == a[1] and b[0] == b[1] else (0, b[1] - 1)


def _select(which: Span, a: Span, b: Span) -> Span:
    return _hull(a, b) if which[0] != which[1] else a if which[0] else b


_ARITHMETIC: dict[str, Callable[..., Span]] = {
    "Add": _add,
    "AddV2": _add,
    "Sub": lambda a, b: _add(a, (-b[1], -b[0])),
    "Neg": lambda a: (-a[1], -a[0]),
    "Mul": _multiply,
    "FloorDiv": _floor_divide,
    "FloorMod": _floor_mod,
    "Minimum": _minimum,
    "Maximum": _maximum,
    "ClipByValue": lambda a, low, high: _maximum(_minimum(a, high), low),
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessEqual": lambda a, b: _not(_less(b, a)),
    "GreaterEqual": lambda a, b: _not(_less(a, b)),
    "Equal": _equal,
    "NotEqual": lambda a, b: _not(_equal(a, b)),
    "LogicalNot": _not,
    "LogicalAnd": _minimum,
    "LogicalOr": _maximum,
    "Select": _select,
    "SelectV2": _select,
    "Cast": lambda a: a,
    "Reshape": lambda a, _: a,
    "All": lambda a, _: a,
    "Any": lambda a, _: a,
}


@dataclass
class Run:
    """The values that a loop's parameters take."""

    in_body: list[Span]
    final: list[Span]


def is_counter(tensor: tf.Tensor) -> bool:
    return tensor.shape.rank == 0 and (tensor.dtype.is_integer or tensor.dtype.is_bool)


def span_of(trace: Trace, tensor: tf.Tensor) -> Span:
    return _Evaluator(trace).span(tensor, dict(trace.spans))


def greatest(trace: Trace, tensor: tf.Tensor) -> int | None:
    """Return a bound on an integer scalar, if one can be proved."""
    high = span_of(trace, tensor)[1]
    return int(high) if math.isfinite(high) else None


def run_loop(trace: Trace, loop: Repetition, *, only_if_exact: bool = False) -> Run:
    return _Evaluator(trace).run(loop, dict(trace.spans), only_if_exact)


@dataclass
class _Formula:
    """How the span of one tensor follows from the spans of others. Asking TensorFlow at each iteration is slow."""

    sources: list[tf.Tensor]
    combine: Callable[..., Span] | None  # None for the result of a loop.
    dtype_span: Span


class _Evaluator:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.iterations_left = MOST_ITERATIONS
        self.formula = cache(self.find_formula)

    def span(self, tensor: tf.Tensor, known: Known) -> Span:
        pending = [tensor]
        while pending:
            top = pending.pop()
            if top in known:
                continue
            formula = self.formula(top)
            spans = [known.get(source) for source in formula.sources]
            if None in spans:
                pending += [top, *formula.sources]
            elif formula.combine is not None:
                known[top] = _within(formula.dtype_span, formula.combine(*spans))
            else:
                loop, _ = self.trace.step_of(top).owner  # type: ignore[misc]
                assert isinstance(loop, Repetition)
                known.update(zip(loop.outputs, self.run(loop, known, only_if_exact=False).final, strict=True))
        return known[tensor]

    def find_formula(self, tensor: tf.Tensor) -> _Formula:
        step, limits = self.trace.step_of(tensor), _dtype_span(tensor.dtype)
        owner, position = step.owner or (None, 0)
        if is_counter(tensor):
            if (value := self.trace.value_of(tensor)) is not None:
                span = (int(value), int(value))
                return _Formula([], lambda: span, limits)
            if isinstance(owner, Branches):
                combine = _select if owner.selector.dtype.is_bool else lambda _, *spans: _hull(*spans)
                return _Formula([owner.selector, *(block.results[position] for block in owner.blocks)], combine, limits)
            if owner is not None and any(tensor is output for output in owner.outputs):
                return _Formula([], None, limits)
            if step.op.type in _ARITHMETIC:
                return _Formula(list(step.inputs), _ARITHMETIC[step.op.type], limits)
        return _Formula([], lambda: _ANY, limits)

    def run(self, loop: Repetition, outer: Known, only_if_exact: bool) -> Run:
        def test(spans: list[Span]) -> tuple[Span, Known]:
            known = outer | dict(zip(loop.parameters, spans, strict=True))
            return self.span(loop.condition.results[0], known), known

        spans = [self.span(initial, outer) for initial in loop.initial]
        visits: list[list[Span]] = []
        exits: list[list[Span]] = []
        while True:
            (must, may), known = test(spans)
            if not must:
                exits.append(spans)
            if not may:
                break
            self.iterations_left -= 1
            is_endless = len(visits) == _PATIENCE and test(list(map(_extrapolated, visits[0], spans)))[0][1]
            if is_endless or self.iterations_left < 0 or (only_if_exact and not must):
                unknown = [_within(_dtype_span(parameter.dtype), _ANY) for parameter in loop.parameters]
                return Run(unknown, unknown)
            visits.append(spans)
            spans = [self.span(result, known) for result in loop.body.results]
            if spans == visits[-1]:
                exits.append(spans)
                break
        in_body, final = ([_hull(*column) for column in zip(*rows, strict=True)] for rows in (visits or exits, exits))
        return Run(in_body, final)


def _extrapolated(first: Span, present: Span) -> Span:
    """Guess where a counter will be after the most iterations that are ever run."""
    if not math.isfinite(sum(first) + sum(present)) or (max(present) <= 1 and min(present) >= 0):
        return present
    low, high = (
        start + (now - start) * MOST_ITERATIONS // _PATIENCE for start, now in zip(first, present, strict=True)
    )
    return low, high


def _dtype_span(dtype: tf.DType) -> Span:
    return _EITHER if dtype.is_bool else (dtype.min, dtype.max) if dtype.is_integer else _ANY


def _within(limits: Span, span: Span) -> Span:
    """Forget a span that the type cannot hold, for the value would wrap."""
    if limits[0] <= span[0] and span[1] <= limits[1]:
        return span
    if limits == _EITHER:
        return _EITHER
    is_open = limits[0] <= -(2**31) and all(math.isinf(end) or limits[0] <= end <= limits[1] for end in span)
    return span if is_open else _ANY
