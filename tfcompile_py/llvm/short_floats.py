"""Conversions that include float16 and bfloat16, which the builder holds as integers."""

import ml_dtypes
import numpy as np
from llvmlite import ir

from tfcompile_py.llvm.builder import Expr, llvm_type

SHORT_FLOATS = ("float16", "bfloat16")


def convert(value: Expr, dtype: np.dtype) -> Expr:
    """Between any two real dtypes. A float must fit the integer that it becomes."""
    if value.dtype == dtype:
        return value
    b, lanes = value.b, value.lanes
    # `lowering.half` chooses between the hardware's conversions of float16 and those below.
    half = ir.HalfType() if lanes is None else ir.VectorType(ir.HalfType(), lanes)
    if value.dtype == np.float16:
        single = np.dtype(np.float32)
        value = Expr(b, b.ir.fpext(b.ir.bitcast(value.value, half), llvm_type(single, lanes)), single, lanes)
    elif value.dtype.name == "bfloat16":
        value = widen(value)
    if dtype.name not in SHORT_FLOATS:
        return value.astype(dtype)
    value = value if value.dtype.kind == "f" else value.astype(np.float32)
    if dtype == np.float16:
        return Expr(b, b.ir.bitcast(b.ir.fptrunc(value.value, half), llvm_type(dtype, lanes)), dtype, lanes)
    return narrow(value, dtype)


def widen(value: Expr) -> Expr:
    """The float32 equal to a float16 or a bfloat16, whether or not denormals are flushed."""
    b = value.b
    bits = value.view(np.uint16).astype(np.uint32)
    if value.dtype.name == "bfloat16":
        return (bits << 16).view(np.float32)
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + ((127 - 15) << 23)
    denormal = (magnitude.view(np.int32).astype(np.float32) * 2.0**-24).view(np.uint32)
    widened = b.select(magnitude < 0x400, denormal, b.select(magnitude < 0x7C00, normal, normal | 0x7F800000))
    return (widened | (bits & 0x8000) << 16).view(np.float32)


def narrow(value: Expr, dtype: np.dtype) -> Expr:
    """Round a float32 or a float64 to the nearest float16 or bfloat16, ties to even, with integer arithmetic."""
    b = value.b
    wide, short = ml_dtypes.finfo(value.dtype), ml_dtypes.finfo(dtype)
    bits = value.view(f"uint{wide.bits}")
    if wide.nexp == short.nexp:  # Only the significand is cut, and a carry goes rightly into the exponent.
        kept = b.select(value.differs(value), bits | 1 << 22, bits + 0x7FFF + (bits >> 16 & 1))
        return (kept >> 16).astype(np.uint16).view(dtype)
    magnitude = bits & (1 << wide.bits - 1) - 1
    exponent = b.maximum(magnitude >> wide.nmant, 1)
    significand = magnitude - (exponent - 1 << wide.nmant)  # With its leading one, unless it is denormal.

    # Below the smallest normal exponent, each step costs one more bit of the significand.
    smallest = wide.maxexp - short.maxexp + 1
    kept_exponent = b.maximum(exponent, smallest)
    dropped = b.minimum(kept_exponent - exponent + (wide.nmant - short.nmant), wide.nmant + 2)
    half = b.constant(1, bits.dtype, bits.lanes) << dropped - 1
    rounded = significand + (half - 1) + (significand >> dropped & 1) >> dropped

    infinity = (1 << short.nexp) - 1 << short.nmant
    result = b.minimum((kept_exponent - smallest << short.nmant) + rounded, infinity)
    is_nan = magnitude > (1 << wide.nexp) - 1 << wide.nmant
    result = b.select(is_nan, infinity | 1 << short.nmant - 1, result)
    return (result | bits >> wide.bits - 16 & 0x8000).astype(np.uint16).view(dtype)
