"""Spell arithmetic in one way, so that later rules and the kernels have fewer forms to know."""

import itertools
import math

import numpy as np

from tfcompile_py.ir import Op, Value
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.passes.graph import combiner, is_float
from tfcompile_py.passes.rewriter import Editor, rewrites


@rewrites("clamp", "select")
def spread_scalars(e: Editor, op: Op) -> Value | None:
    shape = op.result.shape
    if all(value.shape == shape for value in op.operands):
        return None
    return e.again(op, *(value if value.shape == shape else e.broadcast(value, shape) for value in op.operands))


@rewrites("clamp")
def split_clamp(e: Editor, op: Op) -> Value | None:
    low, operand, high = op.operands
    return e.op("minimum", e.op("maximum", operand, low), high) if is_float(op) else None


@rewrites("select")
def known_choice(e: Editor, op: Op) -> Value | None:
    choice = e.number(op.operands[0])
    return None if choice is None else op.operands[1 if choice else 2]


@rewrites("add", "multiply", "maximum", "minimum")
def constant_last(e: Editor, op: Op) -> Value | None:
    lhs, rhs = op.operands
    return e.again(op, rhs, lhs) if is_float(op) and e.array(lhs) is not None and e.array(rhs) is None else None


@rewrites("subtract")
def add_negative(e: Editor, op: Op) -> Value | None:
    lhs, rhs = op.operands
    return e.op("add", lhs, e.op("negate", rhs)) if is_float(op) and e.array(rhs) is not None else None


@rewrites("multiply", "divide")
def times_one(e: Editor, op: Op) -> Value | None:
    return op.operands[0] if e.number(op.operands[1]) == 1 else None


@rewrites("maximum", "minimum")
def no_limit(e: Editor, op: Op) -> Value | None:
    return op.operands[0] if e.number(op.operands[1]) == (-math.inf if op.name == "maximum" else math.inf) else None


@rewrites("divide")
def divide_by_power_of_two(e: Editor, op: Op) -> Value | None:
    divisor = e.number(op.operands[1]) if is_float(op) else None
    if not divisor or not 2.0**-100 < abs(divisor) < 2.0**100 or abs(math.frexp(divisor)[0]) != 0.5:
        return None
    return e.op("multiply", op.operands[0], e.constant(1 / divisor, op.result.dtype, op.result.shape))


@rewrites("power", "chlo.square")
def small_power(e: Editor, op: Op) -> Value | None:
    base, exponent = op.operands[0], e.number(op.operands[1]) if op.name == "power" else 2
    if not is_float(op) or exponent not in (2, 3):
        return None
    square = e.op("multiply", base, base)
    return square if exponent == 2 else e.op("multiply", square, base)


@rewrites("power")
def integer_power(e: Editor, op: Op) -> Value | None:
    """XLA looks only at the six lowest bits of an exponent."""
    base, exponent = op.operands
    if base.dtype.kind not in "iu":
        return None
    known, limits = e.array(exponent), np.iinfo(base.dtype)
    least, most = (limits.min, limits.max) if known is None else (int(known.min()), int(known.max()))
    if least >= 0 and most < 64:
        return None
    zero, one = (e.constant(number, base.dtype, base.shape) for number in (0, 1))
    result, square = one, base
    for bit in range(most.bit_length() or 1):
        is_set = e.compare("NE", e.op("and", exponent, e.constant(1 << bit, base.dtype, base.shape)), zero)
        result, square = (
            e.op("select", is_set, e.op("multiply", result, square), result),
            e.op("multiply", square, square),
        )
    if least >= 0:
        return result
    # Only 1 and -1 have a reciprocal that is an integer.
    vanishes = e.op("and", e.compare("LT", exponent, zero), e.compare("NE", e.op("abs", base), one))
    return e.op("select", vanishes, zero, result)


@rewrites("bitcast_convert")
def pack_bools(e: Editor, op: Op) -> Value | None:
    """A bool is one bit in StableHLO, and a byte in XLA."""
    (operand,), packs = op.operands, op.result.dtype != bool
    if (operand.dtype == bool) != packs:
        return None
    flags, words = (operand, op.result) if packs else (op.result, operand)
    unsigned, last = np.dtype(f"uint{8 * words.dtype.itemsize}"), len(words.shape)
    places = e.constant(1 << np.arange(flags.shape[-1], dtype=unsigned), unsigned, flags.shape)
    zeros = e.constant(0, unsigned, flags.shape)
    if packs:
        bits = e.reduce("or", e.op("select", operand, places, zeros), 0, [last])
        return e.op("bitcast_convert", bits, shape=words.shape, dtype=words.dtype)
    bits = e.op("bitcast_convert", operand, shape=words.shape, dtype=unsigned)
    return e.compare("NE", e.op("and", e.broadcast(bits, flags.shape, range(last)), places), zeros)


@rewrites("batch_norm_inference", "batch_norm_training")
def expand_batch_norm(e: Editor, op: Op) -> list[Value] | None:
    if not is_float(op):
        return None
    operand, scale, offset, *statistics = op.operands
    feature = op.attributes["feature_index"]

    def spread(value: Value) -> Value:
        return e.broadcast(value, operand.shape, [feature])

    def average(value: Value) -> Value:
        total = e.reduce("add", value, 0, [axis for axis in range(len(operand.shape)) if axis != feature])
        return e.op("divide", total, e.constant(operand.type.size // scale.type.size, scale.dtype, scale.shape))

    mean = statistics[0] if statistics else average(operand)
    centred = e.op("subtract", operand, spread(mean))
    variance = statistics[1] if statistics else average(e.op("multiply", centred, centred))
    deviation = e.op("sqrt", e.op("add", variance, e.constant(op.attributes["epsilon"], scale.dtype, scale.shape)))
    result = e.op("add", e.op("multiply", centred, spread(e.op("divide", scale, deviation))), spread(offset))
    return [result, mean, variance][: len(op.results)]


def reduced_span(op: Op) -> tuple[int, int, int] | None:
    """The sizes before, of and after the axes that a reduction combines, if those are neighbours."""
    shape = op.operands[0].shape
    reduced = [axis for axis in op.attributes["dimensions"] if shape[axis] > 1]
    if not reduced:
        return None
    first, last = min(reduced), max(reduced) + 1
    before, size, after = (math.prod(sizes) for sizes in (shape[:first], shape[first:last], shape[last:]))
    return (before, size, after) if before * after == op.result.type.size else None


@rewrites("reduce")
def split_scattered_axes(e: Editor, op: Op) -> Value | None:
    """Kernels reduce only neighbouring axes, so take the largest group of them by itself."""
    (operand, *start), axes, name = op.operands, op.attributes["dimensions"], combiner(op)
    if not is_float(op) or not name or (name == "add" and e.number(start[0]) != 0) or reduced_span(op):
        return None
    runs = itertools.groupby(range(len(operand.shape)), lambda axis: axis in axes)
    groups = [tuple(group) for is_reduced, group in runs if is_reduced]
    size, group = max(((math.prod(operand.shape[axis] for axis in each), each) for each in groups), default=(0, ()))
    if size < 8 or len(groups) < 2:
        return None
    partial = e.op("reduce", operand, *start, regions=op.regions, dimensions=group)
    others = tuple(axis - len(group) * (axis > group[0]) for axis in axes if axis not in group)
    return e.op("reduce", partial, *start, regions=[e.combiner(name, operand.dtype)], dimensions=others)


@rewrites("slice")
def slice_before_elementwise(e: Editor, op: Op) -> Value | None:
    """Compute only the elements that are kept."""
    source = e.sole(op.operands[0], *ELEMENTWISE)
    if not source:
        return None
    sliced = [e.op("slice", value, shape=op.result.shape, **op.attributes) for value in source.operands]
    return e.again(source, *sliced, shape=op.result.shape)
