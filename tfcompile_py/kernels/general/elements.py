"""Read and write elements of any dtype as the numbers that a kernel computes with.

A number is a list of parts: one, or the real and the imaginary.
"""

from collections.abc import Sequence

import numpy as np

from tfcompile_py.errors import UnsupportedError
from tfcompile_py.llvm.builder import Expr, Index, Pointer
from tfcompile_py.llvm.short_floats import SHORT_FLOATS, narrow, widen


def part_count(dtype: np.dtype) -> int:
    return 2 if dtype.kind == "c" else 1


def working_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype of one part while sums are formed. Integers wrap, so wider sums end in the same low bits."""
    if dtype.name in SHORT_FLOATS:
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
    return [(widen(value) if tensor.dtype.name in SHORT_FLOATS else value).astype(working)]


def store(tensor: Pointer, index: Index, parts: Sequence[Expr]) -> None:
    if tensor.dtype.kind == "c":
        for position, part in enumerate(parts):
            (tensor + index).view(part.dtype)[position] = part
    else:
        (value,) = parts
        tensor[index] = narrow(value, tensor.dtype) if tensor.dtype.name in SHORT_FLOATS else value.astype(tensor.dtype)
