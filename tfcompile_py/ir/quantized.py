"""Quantized tensors: integers that stand for (q - zero point) * scale.

Two elementwise ops of ours mark where they begin and end, so that a front end can write the arithmetic between in
float32. `passes.quantizing` replaces both, with integer arithmetic wherever it can; no back end has to run them.

    dequantize(q, scale, zero_point) = float32(q - zero_point) * scale
    quantize(x, scale, zero_point) = round_nearest_even(x / scale) + zero_point, clamped

The zero point has the integers' dtype. Scales for channels or groups are broadcast to the tensor's shape.
"""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tfcompile_py.ir.program import Value
from tfcompile_py.ir.writer import Writer


def dequantize(w: Writer, q: Value, scale: ArrayLike, zero_point: ArrayLike = 0) -> Value:
    """`scale` and `zero_point` are broadcast as in numpy."""
    operands = q, w.constant(scale, np.float32, q.shape), w.constant(zero_point, q.dtype, q.shape)
    return w.op("dequantize", *operands, shape=q.shape, dtype=np.float32)


def quantize(w: Writer, x: Value, scale: ArrayLike, zero_point: ArrayLike, dtype: DTypeLike) -> Value:
    operands = x, w.constant(scale, np.float32, x.shape), w.constant(zero_point, dtype, x.shape)
    return w.op("quantize", *operands, shape=x.shape, dtype=dtype)
