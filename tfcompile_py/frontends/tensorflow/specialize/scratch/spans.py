"""Bounds on the elements of integer and bool tensors, found by running ops and loops on intervals.

They bound run-time sizes, give a growing list its capacity, and show which counters have a known final value.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Branches, Repetition, Trace
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

Span = tuple[float, float]  # The least and the greatest value; false and true are 0 and 1.
Known = dict[tf.Tensor, Span]

MOST_ITERATIONS = 50_000  # Of all the loops run to answer one question.
ENDLESS = 1 << 30  # A bound this large is none.
_MOST_FLOATS = 8  # Only so small a float tensor can be part of a size.
_PATIENCE = 128  # Iterations after which a loop must show that it is heading for its end.
ANY: Span = (-math.inf, math.inf)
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
    if b[0] <= 0:
        return ANY
    quotients = [x if math.isinf(x) else x // y for x in a for y in b]
    return min(quotients), max(quotients)


def _divide(a: Span, b: Span) -> Span:
    return _multiply(a, (1 / b[1], 1 / b[0])) if b[0] > 0 or b[1] < 0 else ANY


def _rounded(function: Callable[[float], int], a: Span) -> Span:
    low, high = (function(end) if math.isfinite(end) else end for end in a)
    return low, high


def _floor_mod(a: Span, b: Span) -> Span:
    if b[0] <= 0:
        return ANY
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
    "Abs": lambda a: (max(a[0], -a[1], 0), max(-a[0], a[1])),
    "RealDiv": _divide,
    "Floor": partial(_rounded, math.floor),
    "Ceil": partial(_rounded, math.ceil),
    "Round": partial(_rounded, round),
}
# Ops that only move elements, and the inputs that these come from.
MOVED_INPUTS: dict[str, slice] = {
    **dict.fromkeys(("Reshape", "Squeeze", "ExpandDims", "Transpose", "ReverseV2", "Tile", "BroadcastTo"), slice(1)),
    **dict.fromkeys(("StridedSlice", "Slice", "XlaDynamicSlice", "Unpack", "SplitV"), slice(1)),
    **dict.fromkeys(("Gather", "GatherV2", "GatherNd"), slice(1)),
    **dict.fromkeys(("Split", "Fill"), slice(1, 2)),
    **dict.fromkeys(("PadV2", "TensorScatterUpdate"), slice(0, 3, 2)),
    "XlaDynamicUpdateSlice": slice(2),
    "ConcatV2": slice(-1),
    "Pack": slice(None),
}


def _derivation(tensor: tf.Tensor, inputs: list[tf.Tensor]) -> tuple[list[tf.Tensor], Callable[..., Span]] | None:
    """Return the tensors whose spans decide that of an op's result, and how."""
    op = tensor.op.type
    if not inputs or (tensor.dtype.is_bool and inputs[0].dtype.is_floating):  # A NaN lies in no span.
        return None
    if op in _ARITHMETIC:
        return inputs, _ARITHMETIC[op]
    if op in MOVED_INPUTS:
        return inputs[MOVED_INPUTS[op]], _hull
    if op == "Cast":
        return inputs, _hull if tensor.dtype.is_floating else partial(_rounded, math.trunc)
    if op == "OneHot":
        return inputs[2:], _hull
    if op == "Pad":
        return inputs[:1], partial(_hull, (0, 0))
    count, results = inputs[0].shape.num_elements(), tensor.shape.num_elements()
    if not count or not results:
        return None
    if op in ("ArgMax", "ArgMin") or (op, tensor.value_index) == ("TopKV2", 1):
        choices = inputs[0].shape[-1] if op == "TopKV2" else count // results
        return [], lambda: (0, choices - 1)
    if op in ("All", "Any", "Max", "Min", "TopKV2"):
        return inputs[:1], _hull
    if op in ("Sum", "Cumsum", "UnsortedSegmentSum") and tensor.dtype.is_integer:
        return inputs[:1], partial(_multiply, (count // results,) * 2 if op == "Sum" else (0, count))
    return None


@dataclass
class Run:
    """The values that a loop's parameters take."""

    in_body: list[Span]
    final: list[Span]


def holds(outer: Span, inner: Span) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def is_counter(tensor: tf.Tensor) -> bool:
    return tensor.shape.rank == 0 and (tensor.dtype.is_integer or tensor.dtype.is_bool)


def span_of(trace: Trace, tensor: tf.Tensor) -> Span:
    evaluator, known = _Evaluator(trace), dict(trace.spans)
    span = evaluator.span(tensor, known)
    trace.spans.update((output, known[output]) for output in evaluator.loop_outputs if output in known)
    return span


def greatest(trace: Trace, tensor: tf.Tensor) -> int | None:
    """Return a bound on the elements of an integer tensor, if one can be proved."""
    high = span_of(trace, tensor)[1]
    return int(high) if high < ENDLESS else None


def run_loop(trace: Trace, loop: Repetition, *, only_if_exact: bool = False) -> Run:
    return _Evaluator(trace).run(loop, dict(trace.spans), only_if_exact)


@dataclass
class _Formula:
    """How the span of one tensor follows from the spans of others. Asking TensorFlow at each iteration is slow."""

    sources: list[tf.Tensor]
    combine: Callable[..., Span] | None  # None for the result of a loop.
    confine: Callable[[Span], Span]  # To what the tensor's type makes of it.


class _Evaluator:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.iterations_left = MOST_ITERATIONS
        self.loop_outputs: set[tf.Tensor] = set()  # Worth remembering, for a loop takes long to run.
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
                known[top] = formula.confine(formula.combine(*spans))
            else:
                loop, _ = self.trace.step_of(top).owner  # type: ignore[misc]
                assert isinstance(loop, Repetition)
                known.update(zip(loop.outputs, self.run(loop, known, only_if_exact=False).final, strict=True))
                self.loop_outputs.update(loop.outputs)
        return known[tensor]

    def find_formula(self, tensor: tf.Tensor) -> _Formula:
        step, dtype = self.trace.step_of(tensor), tensor.dtype
        confine = _blurred if dtype.is_floating else partial(_within, _dtype_span(dtype))
        owner, position = step.owner or (None, 0)
        is_small_float = dtype in (tf.float32, tf.float64) and (tensor.shape.num_elements() or 0) <= _MOST_FLOATS
        if dtype.is_integer or dtype.is_bool or is_small_float:
            if (value := self.trace.value_of(tensor)) is not None:
                span = (value.min().item(), value.max().item()) if value.size else (0, 0)
                return _Formula([], lambda: span if np.isfinite(value).all() else ANY, confine)
            if isinstance(owner, Branches):
                combine = _select if owner.selector.dtype.is_bool else lambda _, *spans: _hull(*spans)
                return _Formula(
                    [owner.selector, *(block.results[position] for block in owner.blocks)], combine, confine
                )
            if owner is not None and is_counter(tensor) and any(tensor is output for output in owner.outputs):
                return _Formula([], None, confine)
            if derivation := _derivation(tensor, list(step.inputs)):
                return _Formula(*derivation, confine)
        return _Formula([], lambda: ANY, confine)

    def run(self, loop: Repetition, outer: Known, only_if_exact: bool) -> Run:
        def test(spans: list[Span]) -> tuple[Span, Known]:
            known = outer | dict(zip(loop.parameters, spans, strict=True))
            return self.span(loop.condition.results[0], known), known

        def counted(tensors: list[tf.Tensor], known: Known) -> list[Span]:
            return [self.span(tensor, known) if is_counter(tensor) else ANY for tensor in tensors]

        spans = counted(loop.initial, outer)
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
                unknown = [_within(_dtype_span(parameter.dtype), ANY) for parameter in loop.parameters]
                return Run(unknown, unknown)
            visits.append(spans)
            spans = counted(loop.body.results, known)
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
    return _EITHER if dtype.is_bool else (dtype.min, dtype.max) if dtype.is_integer else ANY


def _blurred(span: Span) -> Span:
    """Allow for the rounding of floats, and for their overflow."""
    low, high = span[0] - abs(span[0]) * 1e-6, span[1] + abs(span[1]) * 1e-6
    return low if abs(low) < ENDLESS else -math.inf, high if abs(high) < ENDLESS else math.inf


def _within(limits: Span, span: Span) -> Span:
    """Forget a span that the type cannot hold, for the value would wrap."""
    if holds(limits, span):
        return span
    if limits[1] - limits[0] < 256:
        return limits
    is_open = limits[0] <= -(2**31) and all(math.isinf(end) or limits[0] <= end <= limits[1] for end in span)
    return span if is_open else ANY
