"""Elementary float32 functions on whole vectors, within a few units in the last place.

The coefficients are minimax fits of the relative error, lowest order first. NaN passes through every function.
"""

import math
from collections.abc import Sequence

import numpy as np

from tfcompile_py.llvm.builder import Builder, Expr
from tfcompile_py.llvm.functions import lane_by_lane

_EXPM1 = (0.499999982, 0.166665435, 0.0416672004, 0.00836653815, 0.00138825181)  # (e^r - 1 - r) / r^2, |r| < ln(2)/2
_EXP = (1.0, 1.0, 0.500001951, 0.16666787, 0.0416245192, 0.00834149446, 0.00160219254)  # -ln(2)/2 < r < ln(2)
_ERF_NUMERATOR = (1.12837915, 0.190406889, 0.052748785, 0.00376563667, 0.000284883444, 2.05008766e-06)
_ERF_DENOMINATOR = (1.0, 0.502076453, 0.114109292, 0.0149692559, 0.0011625408, 3.80917565e-05)  # erf(x) / x, in x^2
_ERFC_NUMERATOR = (1.0, 1.015452868, 0.471202739, 0.094034971)
_ERFC_DENOMINATOR = (1.0, 2.143815531, 1.890465428, 0.834546458, 0.166695878)  # erfc(x) e^(x^2), 0 <= x < 9.2
_EXP2 = (1.0, 0.693146978, 0.240222421, 0.055507337, 0.009671513, 0.001326473)  # 2^r, |r| < 1/2
_LOG = (0.666667765, 0.39977527, 0.298721531)  # (2 atanh(s) / s - 2) / s^2, in s^2
_SIN = (-0.166666666, 0.0083333307, -0.000198408159, 2.75227258e-06, -2.38424195e-08)  # (sin(r) - r) / r^3, in r^2
# (atan(r) - r) / r^3, in r^2, |r| <= 1
_ATAN = (-0.333331262, 0.199931451, -0.142058909, 0.106455745, -0.0750862775, 0.0426980282, -0.016052801, 0.00284219888)
_PI = (3.1415927410125732, -8.742277657347586e-08, -3.4302490200117637e-15)  # As a sum of three floats.
_WIDE_LOG2 = tuple(2 / math.log(2) / odd for odd in range(1, 14, 2))  # Taylor's: log2((1 + s) / (1 - s)) / s, in s^2
_WIDE_EXP2 = tuple(math.log(2) ** order / math.factorial(order) for order in range(9))
_TINY = float(np.finfo(np.float32).tiny)
_LN2_HIGH = 355 / 512  # Few bits, so that a product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in the low bits.
_MANTISSA_BITS = 23


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = x.b.multiply_add(x, coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        total = x.b.multiply_add(total, x, coefficient)
    return total


def _clamp(x: Expr, low: float, high: float) -> Expr:
    return x.b.minimum(x.b.maximum(x, low), high)


def _power_of_two(biased: Expr) -> Expr:
    """The float whose exponent field is the low bits of `biased`."""
    return (biased.view(np.int32) << _MANTISSA_BITS).view(np.float32)


def _reduce(x: Expr, power: int, most: int | None = None) -> tuple[Expr, Expr]:
    """Split x into n ln(2) + r, with n up to `most`, and return r and 2^(n + power)."""
    b = x.b
    rounder = _ROUNDER + 127 + power
    biased = b.multiply_add(x, 1 / math.log(2), rounder)
    biased = biased if most is None else b.minimum(biased, rounder + most)
    n = biased - rounder
    r = b.multiply_add(n, -_LN2_LOW, b.multiply_add(n, -_LN2_HIGH, x))
    return r, _power_of_two(biased)


def exp(x: Expr) -> Expr:
    # At the lower limit the scale is zero. 2^128 is no float, so from there on r grows, until the product overflows.
    r, scale = _reduce(x.b.maximum(x, -88.0), 0, most=127)
    return _polynomial(r, _EXP) * scale


def _scaled_expm1(x: Expr, power: int) -> Expr:
    r, scale = _reduce(x, power)
    return x.b.multiply_add(scale, x.b.multiply_add(r * r, _polynomial(r, _EXPM1), r), scale - 2.0**power)


def expm1(x: Expr) -> Expr:
    return x.b.select(abs(x) < 2.0**-25, x, _scaled_expm1(_clamp(x, -20.0, 89.0), -1) * 2.0)


def tanh(x: Expr) -> Expr:
    grown = _scaled_expm1(_clamp(x + x, -20.0, 20.0), 0)
    return grown / (grown + 2.0)


def logistic(x: Expr) -> Expr:
    return 1.0 / (1.0 + exp(-x))


def erf(x: Expr) -> Expr:
    # The fit passes 1 before the limit, so that large arguments give exactly 1.
    x = _clamp(x, -4.5, 4.5)
    square = x * x
    return _clamp(x * _polynomial(square, _ERF_NUMERATOR) / _polynomial(square, _ERF_DENOMINATOR), -1.0, 1.0)


def erfc(x: Expr) -> Expr:
    b = x.b
    size = b.minimum(abs(x), math.sqrt(127 * math.log(2)))  # At the limit the scale is zero.
    slope = size * (-1 / math.log(2))
    biased = b.multiply_add(slope, size, _ROUNDER + 127)
    fraction = _polynomial(b.multiply_add(slope, size, (_ROUNDER + 127) - biased), _EXP2)
    ratio = _polynomial(size, _ERFC_NUMERATOR) / _polynomial(size, _ERFC_DENOMINATOR)
    tail = ratio * _power_of_two(biased) * fraction
    return b.select(x.view(np.int32) < 0, 2.0 - tail, tail)


def _split_float(x: Expr) -> tuple[Expr, Expr]:
    """The exponent, and a mantissa within a factor of sqrt(2) of one."""
    bits = x.view(np.int32)
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> _MANTISSA_BITS
    return exponent, (bits - (exponent << _MANTISSA_BITS)).view(np.float32)


def log(x: Expr) -> Expr:
    b, (exponent, mantissa) = x.b, _split_float(x)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square = s * s
    near_one = b.multiply_add(s * square, _polynomial(square, _LOG), s + s)
    finite = b.multiply_add(exponent.astype(np.float32), math.log(2), near_one)
    beyond = b.select(x < 0.0, x * 0.0 + math.nan, b.select(x < 1.0, -math.inf, x))
    return b.select((x >= _TINY) & (x < math.inf), finite, beyond)


def log1p(x: Expr) -> Expr:
    """The ratio makes up for the rounding of the sum."""
    rounded = x + 1.0
    return x.b.select(rounded.equals(1.0) | rounded.equals(math.inf), x, log(rounded) * (x / (rounded - 1.0)))


def _or_from_libm(name: str, ordinary: Expr, is_rare: Expr, *arguments: Expr) -> Expr:
    b, result = ordinary.b, ordinary.b.variable(ordinary)
    with b.when(is_rare.any()):
        result.set(b.select(is_rare, lane_by_lane(name, *arguments), ordinary))
    return result.get()


def _has_wide_arithmetic(b: Builder) -> bool:
    """Vectors of float64, and a multiply-add that rounds once."""
    return b.target.has("fma") or b.target.architecture == "aarch64"


def _wave(name: str, x: Expr, shift: float) -> Expr:
    """sin(x + shift * pi)"""
    b = x.b
    if not _has_wide_arithmetic(b):
        return lane_by_lane(name, x)
    biased = b.multiply_add(x, 1 / math.pi, shift) + _ROUNDER
    r, halves = x, biased - _ROUNDER - shift
    for piece in _PI:
        r = b.intrinsic("fma", halves, -piece, r)
    value = _clamp(b.multiply_add(r * r * r, _polynomial(r * r, _SIN), r), -1.0, 1.0)
    value = (value.view(np.int32) ^ biased.view(np.int32) << 31).view(np.float32)
    return _or_from_libm(name, b.select(abs(x) < 2.0**-12, 1.0 if shift else x, value), abs(x) > 2.0**16, x)


def sin(x: Expr) -> Expr:
    return _wave("sin", x, 0.0)


def cos(x: Expr) -> Expr:
    return _wave("cos", x, 0.5)


def atan2(y: Expr, x: Expr) -> Expr:
    b, rise, run = x.b, abs(y), abs(x)
    is_steep = rise > run
    ratio = b.select(is_steep, run, rise) / b.select(is_steep, rise, run)
    ratio = b.select(rise.equals(run), b.select(run > 0.0, b.constant(1, x.dtype), 0.0), ratio)  # Zeros, infinities.
    angle = b.multiply_add(ratio * ratio * ratio, _polynomial(ratio * ratio, _ATAN), ratio)
    angle = b.select(is_steep, math.pi / 2 - angle, angle)
    return b.intrinsic("copysign", b.select(x.view(np.int32) < 0, math.pi - angle, angle), y)


def power(x: Expr, y: Expr) -> Expr:
    """In float64, so that a power that float32 holds comes out exactly."""
    b = x.b
    if not _has_wide_arithmetic(b):
        return lane_by_lane("pow", x, y)
    exponent, mantissa = _split_float(abs(x))
    s = (mantissa.astype(np.float64) - 1.0) / (mantissa.astype(np.float64) + 1.0)
    product = b.multiply_add(s, _polynomial(s * s, _WIDE_LOG2), exponent.astype(np.float64)) * y.astype(np.float64)
    biased = (product := _clamp(product, -200.0, 200.0)) + 1.5 * 2.0**52
    fraction = _polynomial(product - (biased - 1.5 * 2.0**52), _WIDE_EXP2)
    size = (fraction.view(np.int64) + (biased.view(np.int64) << 52)).view(np.float64).astype(np.float32)
    size = b.select(x.equals(0.0), 0.0, size)
    half = y * 0.5
    signed = b.select(b.intrinsic("floor", half).equals(half), size, b.intrinsic("copysign", size, x))
    result = b.select(b.intrinsic("floor", y).equals(y), signed, b.select(x < 0.0, math.nan, size))
    is_usual = (abs(x) < math.inf) & (abs(y) < math.inf) & ((abs(x) >= _TINY) | (x.equals(0.0) & (y > 0.0)))
    return _or_from_libm("pow", result, ~is_usual, x, y)


def maximum(x: Expr, y: Expr) -> Expr:
    return x.b.select(y.differs(y), y, x.b.maximum(x, y))


def minimum(x: Expr, y: Expr) -> Expr:
    return x.b.select(y.differs(y), y, x.b.minimum(x, y))
