"""For each float op, how to compute it from `Scaled` operands. A rule returns None to leave the op in floats."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from tfcompile_py.ir import Op, Value
from tfcompile_py.passes.coded import decode, moved
from tfcompile_py.passes.constants import evaluated
from tfcompile_py.passes.graph import MOVING, Graph, combiner
from tfcompile_py.passes.quantizing.scaled import F32, I32, Scaled, Steps, compact, exact_float


@dataclass(frozen=True)
class Context:
    w: Steps
    graph: Graph
    forms: Mapping[Value, Scaled]
    rounds_biases: bool  # Whether a bias may become the nearest multiple of the sums' scale.

    def known(self, value: Value) -> np.ndarray | None:
        array = compact(evaluated(self.graph, value)) if self.graph.is_known(value) else None
        return array if array is not None and not np.isnan(array).any() else None

    def again(self, op: Op, *operands: Value) -> Value:
        """The same op on another dtype."""
        regions = [self.w.combiner(name, operands[0].dtype)] if op.regions and (name := combiner(op)) else []
        shape, dtype = op.result.shape, operands[0].dtype
        return self.w.op(op.name, *operands, shape=shape, dtype=dtype, regions=regions, **op.attributes)


Rule = Callable[[Context, Op, Scaled], Scaled | None]  # It is given the first operand's form.
RULES: dict[str, Rule] = {}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


@_rule(*MOVING)
def _move(c: Context, op: Op, x: Scaled) -> Scaled | None:
    scale = x.scale if x.scale.size == 1 else compact(moved(op, np.broadcast_to(x.scale, x.value.shape)))
    return replace(x, value=c.again(op, x.value), scale=scale)


@_rule("gather", "dynamic_slice")
def _pick(c: Context, op: Op, x: Scaled) -> Scaled | None:
    return replace(x, value=c.again(op, x.value, *op.operands[1:])) if x.is_plain else None


@_rule("pad")
def _pad(c: Context, op: Op, x: Scaled) -> Scaled | None:
    if not x.is_plain or c.graph.number(op.operands[1]) != 0:
        return None
    return replace(x, value=c.again(op, x.value, c.w.constant(x.zero, x.value.dtype)))


@_rule("maximum", "minimum")
def _limit(c: Context, op: Op, x: Scaled) -> Scaled | None:
    if (limit := c.graph.number(op.operands[1])) is None or math.isnan(limit):
        return None
    choose = max if op.name == "maximum" else min
    return replace(x, low=choose(x.low, limit), high=choose(x.high, limit))


@_rule("negate")
def _negate(c: Context, op: Op, x: Scaled) -> Scaled:
    return x.negated


@_rule("add", "subtract")
def _add(c: Context, op: Op, x: Scaled) -> Scaled | None:
    if y := c.forms.get(op.operands[1]):
        return c.w.plus(x, y if op.name == "add" else y.negated)
    if (addend := c.known(op.operands[1])) is None:
        return None
    return c.w.plus_constant(x, addend if op.name == "add" else -addend, c.rounds_biases)


@_rule("multiply", "divide")
def _multiply(c: Context, op: Op, x: Scaled) -> Scaled | None:
    if y := c.forms.get(op.operands[1]):
        return c.w.times(x, y) if op.name == "multiply" else None
    if (factor := c.known(op.operands[1])) is None:
        return None
    x = c.w.unclamped(x)
    with np.errstate(all="ignore"):
        scale = x.scale * factor if op.name == "multiply" else x.scale / factor
    return replace(x, scale=scale) if np.isfinite(scale.astype(F32)).all() else None


@_rule("reduce", "reduce_window")
def _reduce(c: Context, op: Op, x: Scaled) -> Scaled | None:
    name, start = combiner(op), c.graph.number(op.operands[1])
    if not x.is_plain or (name, start) not in (("add", 0), ("maximum", -math.inf), ("minimum", math.inf)):
        return None
    if name != "add":
        limits = np.iinfo(x.value.dtype)
        neutral = c.w.constant(limits.min if name == "maximum" else limits.max, x.value.dtype)
        return replace(x, value=c.again(op, x.value, neutral))
    window = op.attributes.get("window_dimensions") or [x.value.shape[axis] for axis in op.attributes["dimensions"]]
    largest = x.largest * math.prod(window)
    dtype = exact_float(largest)
    return Scaled(c.again(op, c.w.shifted(x, dtype), c.w.constant(0, dtype)), x.scale, 0, largest)


def depth_axes(op: Op) -> tuple[int, ...]:
    """The axes of a contraction's right operand that are summed over."""
    a = op.attributes
    if op.name == "dot_general":
        return a["rhs_contracting_dimensions"]
    return (*a["kernel_spatial_dimensions"], a["kernel_input_feature_dimension"])


def along_result(op: Op, by_column: np.ndarray) -> np.ndarray:
    """Lay an array that is shaped as a contraction's right operand, with a depth of one, along its result's axes."""
    a, shape = op.attributes, [1] * len(op.result.shape)
    if op.name == "convolution":
        shape[a["output_feature_dimension"]] = by_column.size
        return by_column.reshape(shape)
    batch, depth = a["rhs_batching_dimensions"], a["rhs_contracting_dimensions"]
    free = [axis for axis in range(by_column.ndim) if axis not in batch + depth]
    shape[: len(batch)] = [by_column.shape[axis] for axis in batch]
    shape[len(shape) - len(free) :] = [by_column.shape[axis] for axis in free]
    return by_column.transpose(*batch, *depth, *free).reshape(shape)


def integer_weights(graph: Graph, op: Op) -> tuple[np.ndarray, np.ndarray] | None:
    """A contraction's weights as integers, and their scales along its result; if no scale changes with the depth."""
    coded = decode(graph, op.operands[1]) if graph.is_known(op.operands[1]) else None
    if not coded or coded.stored.dtype.kind not in "iu" or not float(coded.zero).is_integer():
        return None
    scale = compact(1 if coded.scale is None else coded.scale)
    if scale.ndim and any(scale.shape[axis] > 1 for axis in depth_axes(op)):
        return None
    weights = coded.stored.astype(np.int64) - int(coded.zero) if coded.zero else coded.stored
    holding = (dtype for dtype in (np.int8, np.int16) if (weights.astype(dtype) == weights).all())
    if (dtype := next(holding, None)) is None:
        return None
    return weights.astype(dtype, copy=False), along_result(op, scale) if scale.ndim else scale


@_rule("dot_general", "convolution")
def _contract(c: Context, op: Op, x: Scaled) -> Scaled | None:
    if not x.is_plain:
        return None
    if (y := c.forms.get(op.operands[1])) and y.is_plain:
        largest = x.largest * y.largest * math.prod(y.value.shape[axis] for axis in depth_axes(op))
        sums = c.again(op, *(c.w.shifted(each, exact_float(largest)) for each in (x, y)))
        return Scaled(sums, x.scale * y.scale, 0, largest)
    if not (found := integer_weights(c.graph, op)):
        return None
    weights, scale = found
    largest = x.largest * float(np.abs(weights, dtype=np.int32).sum(axis=depth_axes(op), dtype=np.int64).max())
    are_bytes = x.value.dtype.itemsize == 1 and int(weights.max()) - int(weights.min()) < 256 and largest < 1 << 31
    dtype = I32 if are_bytes else np.dtype(np.float64)
    sums = c.again(op, c.w.shifted(x, dtype), c.w.converted(c.w.constant(weights), dtype))
    return Scaled(sums, x.scale * scale, 0, largest)
