"""Ops that work on each element by itself."""

from collections.abc import Callable

import numpy as np
from scipy import special

from tfcompile_py.interpreter.rules import Array, Call, evaluates, widen
from tfcompile_py.ir.dtypes import bits_dtype, is_float

_IN_OWN_DTYPE: dict[str, Callable[..., Array]] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "ceil": np.ceil,
    "chlo.conj": np.conj,
    "chlo.is_inf": np.isinf,
    "chlo.is_neg_inf": lambda x: x == -np.inf,
    "chlo.is_pos_inf": lambda x: x == np.inf,
    "chlo.square": lambda x: x * x,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "floor": np.floor,
    "imag": np.imag,
    "is_finite": np.isfinite,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "multiply": np.multiply,
    "negate": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "popcnt": lambda x: np.bitwise_count(_bits(x)),
    "real": np.real,
    "round_nearest_even": np.rint,
    "select": np.where,
    "subtract": np.subtract,
    "xor": np.bitwise_xor,
}
# Computed in 64 bits and rounded once.
_IN_64_BITS: dict[str, Callable[..., Array]] = {
    "cbrt": np.cbrt,
    "chlo.acos": np.arccos,
    "chlo.acosh": np.arccosh,
    "chlo.asin": np.arcsin,
    "chlo.asinh": np.arcsinh,
    "chlo.atan": np.arctan,
    "chlo.atanh": np.arctanh,
    "chlo.bessel_i1e": special.i1e,
    "chlo.cosh": np.cosh,
    "chlo.digamma": lambda x: np.where(x == 0, np.nan, special.digamma(x)),
    "chlo.erf": special.erf,
    "chlo.erf_inv": special.erfinv,
    "chlo.erfc": special.erfc,
    "chlo.lgamma": lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)),
    "chlo.polygamma": lambda n, x: np.where((n < 0) | (n != np.floor(n)), np.nan, special.polygamma(n, x)),
    "chlo.sinh": np.sinh,
    "chlo.zeta": special.zeta,
    "cosine": np.cos,
    "exponential": np.exp,
    "exponential_minus_one": np.expm1,
    "log": np.log,
    "log_plus_one": special.log1p,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sine": np.sin,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
}
_COMPARISONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


def _in_64_bits(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *operands: function(*map(widen, operands))


for _name, _function in _IN_OWN_DTYPE.items():
    evaluates(_name)(_function)
for _name, _function in _IN_64_BITS.items():
    evaluates(_name)(_in_64_bits(_function))


def _bits(operand: Array) -> Array:
    return operand.view(bits_dtype(operand.dtype))


def _signed(operand: Array) -> Array:
    return operand.view(f"int{8 * operand.itemsize}")


def total_order_key(operand: Array) -> Array:
    """Integers that order floats from -NaN through -0 and +0 to +NaN."""
    bits = _signed(operand)
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


@evaluates("compare")
def compare(lhs: Array, rhs: Array, *, comparison_direction: str, compare_type: str) -> Array:
    if compare_type == "TOTALORDER" and is_float(lhs.dtype):
        lhs, rhs = total_order_key(lhs), total_order_key(rhs)
    return _COMPARISONS[comparison_direction](lhs, rhs)


@evaluates("atan2")
def atan2(lhs: Array, rhs: Array) -> Array:
    y, x = widen(lhs), widen(rhs)
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)) if y.dtype.kind == "c" else np.arctan2(y, x)


@evaluates("complex")
def complex_(lhs: Array, rhs: Array, *, call: Call) -> Array:
    # Multiplying by 1j would turn an infinite part into NaN.
    result = np.empty(np.broadcast_shapes(lhs.shape, rhs.shape), call.dtypes[0])
    result.real, result.imag = lhs, rhs
    return result


@evaluates("divide")
def divide(lhs: Array, rhs: Array) -> Array:
    if lhs.dtype.kind not in "iu":
        return lhs / rhs
    return np.where(rhs == 0, ~np.zeros_like(lhs), (lhs - np.fmod(lhs, rhs)) // rhs)


@evaluates("remainder")
def remainder(lhs: Array, rhs: Array) -> Array:
    if lhs.dtype.kind not in "iu":
        return np.fmod(widen(lhs), widen(rhs))
    return np.where(rhs == 0, lhs, np.fmod(lhs, rhs))


@evaluates("power")
def power(lhs: Array, rhs: Array) -> Array:
    if lhs.dtype.kind not in "iu":
        return np.power(widen(lhs), widen(rhs))
    # Only 1 and -1 have a reciprocal that is an integer.
    return np.where((rhs < 0) & (np.abs(lhs) != 1), 0, np.power(lhs, np.where(rhs < 0, rhs & 1, rhs)))


@evaluates("sign")
def sign(operand: Array) -> Array:
    return np.where(operand == 0, operand, np.sign(operand))


@evaluates("round_nearest_afz")
def round_nearest_afz(operand: Array) -> Array:
    x = widen(operand)
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


@evaluates("chlo.next_after")
def next_after(lhs: Array, rhs: Array, *, call: Call) -> Array:
    declared = call.op.result.dtype
    return np.nextafter(lhs.astype(declared), rhs.astype(declared))


@evaluates("chlo.mulhi")
def mulhi(lhs: Array, rhs: Array) -> Array:
    return (lhs.astype(object) * rhs.astype(object)) >> (8 * lhs.itemsize)


@evaluates("count_leading_zeros")
def count_leading_zeros(operand: Array) -> Array:
    smeared, width = _bits(operand), 8 * operand.itemsize
    for step in range(width.bit_length() - 1):
        smeared = smeared | (smeared >> (1 << step))
    return width - np.bitwise_count(smeared)


@evaluates("shift_left")
def shift_left(lhs: Array, rhs: Array) -> Array:
    return np.where(_bits(rhs) < 8 * lhs.itemsize, _bits(lhs) << _bits(rhs), 0).view(lhs.dtype)


@evaluates("shift_right_logical")
def shift_right_logical(lhs: Array, rhs: Array) -> Array:
    return np.where(_bits(rhs) < 8 * lhs.itemsize, _bits(lhs) >> _bits(rhs), 0).view(lhs.dtype)


@evaluates("shift_right_arithmetic")
def shift_right_arithmetic(lhs: Array, rhs: Array) -> Array:
    amount = np.minimum(_bits(rhs), 8 * lhs.itemsize - 1)
    return (_signed(lhs) >> _signed(amount)).view(lhs.dtype)


@evaluates("convert")
def convert(operand: Array, *, call: Call) -> Array:
    (dtype,) = call.dtypes
    if operand.dtype.kind == "c" and dtype.kind != "c":
        operand = operand.real
    if dtype.kind == "b":
        return operand != 0
    if dtype.kind in "iu" and is_float(operand.dtype):
        # Out of range saturates and NaN becomes zero.
        x, limits = widen(operand), np.iinfo(dtype)
        inside = np.where((x > limits.min) & (x < limits.max), x, 0).astype(dtype)
        return np.where(x >= limits.max, limits.max, np.where(x <= limits.min, limits.min, inside))
    return operand.astype(dtype, copy=False)


@evaluates("bitcast_convert")
def bitcast_convert(operand: Array, *, call: Call) -> Array:
    source, target = call.op.operands[0].dtype, call.op.result.dtype
    operand = operand.astype(source, copy=False)
    if source.kind == "b" and target.kind != "b":  # A bool is one bit.
        return np.packbits(operand, axis=-1, bitorder="little").view(target)[..., 0]
    if target.kind == "b" and source.kind != "b":
        return np.unpackbits(np.ascontiguousarray(operand[..., None]).view(np.uint8), axis=-1, bitorder="little")
    if source.itemsize > target.itemsize:
        return np.ascontiguousarray(operand[..., None]).view(target)
    if source.itemsize < target.itemsize:
        return np.ascontiguousarray(operand).view(target)[..., 0]
    return operand.view(target)


@evaluates("reduce_precision")
def reduce_precision(operand: Array, *, exponent_bits: int, mantissa_bits: int, call: Call) -> Array:
    x = widen(operand)
    fraction, exponent = np.frexp(x)
    digits = min(mantissa_bits, 52) + 1
    scaled = np.ldexp(fraction, digits)
    # Without a mantissa, a tie goes to the even exponent.
    whole = (
        np.rint(scaled)
        if mantissa_bits
        else np.where((abs(scaled) == 1.5) & (exponent % 2 == 0), np.trunc(scaled), np.rint(scaled))
    )
    rounded = np.ldexp(whole, exponent - digits)
    if exponent_bits >= {"float16": 5, "float64": 11}.get(call.op.result.dtype.name, 8):
        return rounded
    largest = 2 ** (exponent_bits - 1)
    size = np.where(abs(rounded) >= 2.0**largest, np.inf, abs(rounded))
    return np.copysign(np.where(size < 2.0 ** (2 - largest), 0, size), x)


@evaluates("map")
def map_(*inputs: Array, call: Call) -> list[Array]:
    return call.scalar_region()(*inputs)


@evaluates("dequantize")
def dequantize(q: Array, scale: Array, zero_point: Array) -> Array:
    return (q.astype(np.int64) - zero_point).astype(scale.dtype) * scale


@evaluates("quantize")
def quantize(x: Array, scale: Array, zero_point: Array) -> Array:
    limits = np.iinfo(zero_point.dtype)
    return np.fmin(np.fmax(np.rint(x / scale).astype(np.float64) + zero_point, limits.min), limits.max)
