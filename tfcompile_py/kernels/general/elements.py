"""Read and write elements of any dtype as the numbers that a kernel computes with.

A number is a list of parts: one, or the real and the imaginary.
"""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from tfcompile_py.errors import UnsupportedError
from tfcompile_py.llvm.builder import Expr, Index, Pointer

_SHORT_FLOATS = ("float16", "bfloat16")


def part_count(dtype: np.dtype) -> int:
    return 2 if dtype.kind == "c" else 1


def working_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype of one part while sums are formed. Integers wrap, so wider sums end in the same low bits."""
    if dtype.name in _SHORT_FLOATS:
        return np.dtype(np.float32)
    if dtype.kind in "biu":
        return np.dtype(np.int64 if dtype.itemsize == 8 else np.int32)
    if dtype.kind in "fc" and dtype.itemsize >= 4:
        return np.finfo(dtype).dtype
    raise UnsupportedError(f"native code cannot compute with {dtype.name}. Convert the operands to float32 or int32.")


def load(tensor: Pointer, index: Index, working: np.dtype) -> list[Expr]:
    if tensor.dtype.kind == "c":
        parts = (tensor + index).view(working_dtype(tensor.dtype))
        return [parts[0].astype(working), parts[1].astype(working)]
    value = tensor[index]
    return [(widen(value) if tensor.dtype.name in _SHORT_FLOATS else value).astype(working)]


def store(tensor: Pointer, index: Index, parts: Sequence[Expr]) -> None:
    if tensor.dtype.kind == "c":
        for position, part in enumerate(parts):
            (tensor + index).view(part.dtype)[position] = part
    else:
        (value,) = parts
        tensor[index] = (
            narrow(value, tensor.dtype) if tensor.dtype.name in _SHORT_FLOATS else value.astype(tensor.dtype)
        )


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
