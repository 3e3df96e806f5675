"""The operands of a product with weights, in each of the three ways that a file can store them.

Float weights go with float inputs, and quantized weights with quantized inputs and an integer bias. In the third,
"dynamic range", the weights are quantized and the inputs are floats, which LiteRT rounds to 8 bits at each call.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfcompile_py.frontends.tflite.builder import Builder
from tfcompile_py.frontends.tflite.model import Quantization, Tensor
from tfcompile_py.frontends.tflite.node import Node, dequantized, require, scale_of, to_real
from tfcompile_py.ir import Value


def is_dynamic_range(n: Node, data: int, weights: int) -> bool:
    return n.tensor(weights).is_quantized and not n.tensor(data).is_quantized


def as_signed(w: Builder, stored: Value, tensor: Tensor) -> tuple[Value, Quantization]:
    """Dynamic-range weights are signed and have no zero point, though the first converter called them uint8."""
    assert tensor.quantization
    if stored.dtype == np.uint8 and tensor.type == "uint8":
        array = w.known(stored)
        stored = w.op("bitcast_convert", stored, dtype=np.int8) if array is None else w.constant(array.view(np.int8))
    return stored, replace(tensor.quantization, zero_point=np.zeros(1, np.int64))


def real_weights(n: Node, data: int, position: int, stored: Value | None = None) -> Value:
    """`stored` may be the weights rearranged, with their channels left in place."""
    stored, tensor = stored or n.stored(position), n.tensor(position)
    if is_dynamic_range(n, data, position):
        return dequantized(n.w, *as_signed(n.w, stored, tensor))
    return to_real(n.w, stored, tensor)


def real_bias(n: Node, position: int, data: Tensor, weights: Tensor) -> Value:
    """An integer bias is added to the sum of products as it is, whatever scale the file states for it."""
    bias = n.stored(position)
    bias = n.w.reshape(bias, [-1])
    if bias.dtype.kind != "i":
        return to_real(n.w, bias, n.tensor(position))
    return dequantized(n.w, bias, Quantization(scale_of(data) * scale_of(weights), np.zeros(1, np.int64)))


def add_bias(n: Node, sums: Value, position: int, data: int, weights: int) -> Value:
    if not n.has(position):
        return sums
    bias = real_bias(n, position, n.tensor(data), n.tensor(weights))
    require(bias.shape == sums.shape[-1:], f"it has {sums.shape[-1]} channels, and a bias for {bias.shape[0]}")
    return n.w.add(sums, bias)


def round_to_bytes(w: Builder, x: Value, axes: Sequence[int], asymmetric: bool) -> Value:
    """Round to 8 bits over the range that `axes` span. Without this, results differ from LiteRT's by about 1%."""

    def spread(value: Value) -> Value:
        return w.broadcast(value, x.shape, [axis for axis in range(len(x.shape)) if axis not in axes])

    if asymmetric:
        low = w.clip(w.fold("minimum", x, axes), None, 0)
        extent, levels = w.subtract(w.clip(w.fold("maximum", x, axes), 0, None), low), 255
    else:
        extent, levels = w.fold("maximum", w.op("abs", x), axes), 127
    extent = w.select(w.test(extent, "EQ", 0), 1, extent)
    inverse = w.divide(levels, extent)
    steps = w.op("round_nearest_even", w.multiply(x, spread(inverse)))
    if asymmetric:
        # Moving the zero point to a whole number may push the largest element one step too far.
        top = w.add(w.op("round_nearest_even", w.multiply(low, inverse)), levels)
        steps = w.apply("minimum", steps, spread(top))
    return w.multiply(steps, spread(w.divide(extent, levels)))
