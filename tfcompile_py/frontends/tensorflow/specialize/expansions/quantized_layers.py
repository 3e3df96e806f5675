"""TensorFlow 1's quantized ops, level for level. Each takes and gives tensors together with their ranges."""

from functools import reduce
from typing import TypeAlias

from tfcompile_py.frontends.tensorflow.specialize.expansions import quantization
from tfcompile_py.frontends.tensorflow.specialize.expansions.quantized_ranges import (
    Range,
    levels_of,
    narrowed,
    product_range,
    settled,
    symmetric,
    used_range,
    widened,
)
from tfcompile_py.frontends.tensorflow.specialize.expansions.rounding import divided
from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, expands, shape_of
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Refusal
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

Tensor: TypeAlias = tf.Tensor
_EIGHT_TO_32 = (tf.quint8, tf.quint8, tf.qint32)


def _require(types: tuple[tf.DType, ...], *supported: tuple[tf.DType, ...]) -> None:
    """The supported types, of the inputs and then the output, are those that TensorFlow has a kernel for."""
    if types not in supported:
        found, *known = (f"({', '.join(dtype.name for dtype in each)})" for each in (types, *supported))
        raise Refusal(f"its types are {found}, but it is supported only for {' and '.join(known)}.")


def _centred(x: Tensor, given: Range) -> Tensor:
    return levels_of(x) - tf.cast(given.unclamped_level(0.0), tf.int32)


@expands("Dequantize")
def dequantize(
    x: Tensor, low: Tensor, high: Tensor, *, mode: str, narrow_range: bool, axis: int, dtype: tf.DType
) -> Tensor:
    """This replaces the general rule, for the cases in which a last bit matters to the ops here."""
    if axis != -1 or not (x.dtype == tf.qint32 or (x.dtype == tf.quint8 and mode == "MIN_FIRST")):
        return quantization.dequantize(x, low, high, mode=mode, narrow_range=narrow_range, axis=axis, dtype=dtype)
    given, levels = Range.of(x, low, high), levels_of(x, tf.float32)
    if mode == "MIN_FIRST":
        return tf.cast(given.array_values(levels), dtype)
    if mode == "SCALED":
        return tf.cast(levels * (tf.maximum(-given.low, given.high) / 2.0**31), dtype)
    return tf.cast(settled(settled(levels + 2.0**31) * (given.width / 2.0**32)) + given.low, dtype)


@expands("RequantizationRange")
def requantization_range(x: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    _require((x.dtype,), (tf.qint32,))
    return used_range(levels_of(x), Range.of(x, low, high))[:2]


@expands("Requantize")
def requantize(
    x: Tensor, low: Tensor, high: Tensor, new_low: Tensor, new_high: Tensor, *, out_type: tf.DType
) -> list[Tensor]:
    _require((x.dtype, out_type), (tf.qint32, tf.quint8))
    wanted = Range.of(x, new_low, new_high)._replace(dtype=out_type)
    return wanted.outputs(narrowed(levels_of(x), Range.of(x, low, high), wanted))


@expands("QuantizeDownAndShrinkRange")
def shrink(x: Tensor, low: Tensor, high: Tensor, *, out_type: tf.DType) -> list[Tensor]:
    return requantize(x, low, high, *requantization_range(x, low, high), out_type=out_type)


@expands("QuantizedMatMul", ignoring=["Tactivation"])
def matmul(
    a: Tensor, b: Tensor, *ends: Tensor, Toutput: tf.DType, transpose_a: bool, transpose_b: bool
) -> list[Tensor]:
    _require((a.dtype, b.dtype, Toutput), _EIGHT_TO_32)
    of_a, of_b = Range.of(a, *ends[:2]), Range.of(b, *ends[2:])
    return product_range(of_a, of_b).outputs(tf.matmul(_centred(a, of_a), _centred(b, of_b), transpose_a, transpose_b))


@expands("QuantizedConv2D")
def convolution(
    x: Tensor, kernel: Tensor, *ends: Tensor, out_type: tf.DType, strides: list[int], padding: str, dilations: list[int]
) -> list[Tensor]:
    """Where the strides leave rows over, this op centres its windows, and Conv2D does not."""
    _require((x.dtype, kernel.dtype, out_type), _EIGHT_TO_32)
    stride = strides[1]
    check(strides == [1, stride, stride, 1] and dilations == [1] * 4, "it needs equal strides and no dilation")
    of_x, of_kernel = Range.of(x, *ends[:2]), Range.of(kernel, *ends[2:])
    kept, pads = [], []
    for extent, size in zip(shape_of(x)[1:3], shape_of(kernel), strict=False):
        count = -(-(extent if padding == "SAME" else extent - size + 1) // stride)
        span = (count - 1) * stride + size
        start = int((extent - span - (padding == "VALID")) / 2)
        kept.append(slice(max(start, 0), start + span))
        pads.append([max(-start, 0), max(start + span - extent, 0)])
    zero = tf.cast(of_x.unclamped_level(0.0), tf.int32)
    border = tf.where(zero > 0, zero % 256 - zero, 0)  # TensorFlow pads with zero's level, as a byte.
    padded = tf.pad(_centred(x, of_x)[:, kept[0], kept[1]], [[0, 0], *pads, [0, 0]], constant_values=border)
    return product_range(of_x, of_kernel).outputs(tf.nn.conv2d(padded, _centred(kernel, of_kernel), stride, "VALID"))


@expands("QuantizedMul")
def multiply(a: Tensor, b: Tensor, *ends: Tensor, Toutput: tf.DType) -> list[Tensor]:
    _require((a.dtype, b.dtype, Toutput), _EIGHT_TO_32)
    of_a, of_b = Range.of(a, *ends[:2]), Range.of(b, *ends[2:])
    return product_range(of_a, of_b).outputs(_centred(a, of_a) * _centred(b, of_b))


@expands("QuantizedAdd")
def add(a: Tensor, b: Tensor, *ends: Tensor, Toutput: tf.DType) -> list[Tensor]:
    _require((a.dtype, b.dtype, Toutput), _EIGHT_TO_32)
    of_a, of_b = Range.of(a, *ends[:2]), Range.of(b, *ends[2:])
    total = symmetric(_largest([of_a, of_b]) * 2.0**14)
    if a.shape.num_elements() != 1 and b.shape.num_elements() == 1:
        a, b, of_a, of_b = b, a, of_b, of_a
    is_scalar = a.shape.num_elements() == 1
    first = total.level(of_a.value(levels_of(a))) if is_scalar else widened(levels_of(a), of_a, total)
    return total.outputs(first + widened(levels_of(b), of_b, total))


def _largest(ranges: list[Range]) -> Tensor:
    return reduce(tf.maximum, [end for each in ranges for end in (-each.low, each.high)])


@expands("QuantizedBiasAdd")
def bias_add(x: Tensor, bias: Tensor, *ends: Tensor, out_type: tf.DType) -> list[Tensor]:
    _require((x.dtype, bias.dtype, out_type), _EIGHT_TO_32, (tf.qint8, tf.qint8, tf.qint32))
    of_x, of_bias = Range.of(x, *ends[:2]), Range.of(bias, *ends[2:])
    total = symmetric(_largest([of_x, of_bias]) * 2.0**17)
    terms = [total.array_levels(given.array_values(levels_of(y))) for y, given in ((x, of_x), (bias, of_bias))]
    return total.outputs(terms[0] + (terms[1] + total.level(0.0)))


@expands("QuantizedBatchNormWithGlobalNormalization")
def batch_norm(
    *inputs: Tensor, out_type: tf.DType, variance_epsilon: float, scale_after_normalization: bool
) -> list[Tensor]:
    _require((inputs[0].dtype, out_type), (tf.quint8, tf.qint32))
    x, mean, variance, beta, gamma = (
        Range.of(*inputs[start : start + 3]).value(levels_of(inputs[start])) for start in range(0, 15, 3)
    )
    scale = settled(divided(tf.ones_like(variance), settled(tf.sqrt(variance + variance_epsilon))))
    scale = settled(scale * gamma) if scale_after_normalization else scale
    total = symmetric(tf.constant(2.0**20))
    scaled = tf.truncatediv(total.level(x) * total.level(scale), total.level(1.0))
    return total.outputs(scaled + total.level(settled(beta - settled(mean * scale))))


@expands("QuantizedRelu")
def relu(x: Tensor, *ends: Tensor, out_type: tf.DType) -> list[Tensor]:
    _require((x.dtype, out_type), (tf.quint8, tf.quint8), (tf.qint32, tf.qint32))
    given = Range.of(x, *ends)
    return given.outputs(tf.maximum(levels_of(x), given.level(0.0)))


@expands("QuantizedRelu6")
def relu6(x: Tensor, *ends: Tensor, out_type: tf.DType) -> list[Tensor]:
    given, positive = Range.of(x, *ends), relu(x, *ends, out_type=out_type)[0]
    return given.outputs(tf.minimum(levels_of(positive), given.level(6.0)))


@expands("QuantizedMaxPool")
def max_pool(x: Tensor, *ends: Tensor, ksize: list[int], strides: list[int], padding: str) -> list[Tensor]:
    _require((x.dtype,), (tf.quint8,))
    return Range.of(x, *ends).outputs(tf.nn.max_pool2d(levels_of(x, tf.float32), ksize, strides, padding))


@expands("QuantizedAvgPool")
def average_pool(x: Tensor, *ends: Tensor, ksize: list[int], strides: list[int], padding: str) -> list[Tensor]:
    """The mean is rounded down. The margin keeps a whole one from falling just short."""
    _require((x.dtype,), (tf.quint8,))
    return Range.of(x, *ends).outputs(tf.nn.avg_pool2d(levels_of(x, tf.float64), ksize, strides, padding) + 1e-10)


@expands("QuantizedReshape")
def reshape(x: Tensor, shape: Tensor, *ends: Tensor) -> list[Tensor]:
    _require((x.dtype,), (tf.quint8,), (tf.qint32,))
    return Range.of(x, *ends).outputs(tf.reshape(levels_of(x), shape))


@expands("QuantizedConcat")
def concat(axis: Tensor, values: list[Tensor], lows: list[Tensor], highs: list[Tensor]) -> list[Tensor]:
    _require((values[0].dtype,), (tf.quint8,), (tf.qint32,))
    ranges = [Range.of(*each) for each in zip(values, lows, highs, strict=True)]
    low, high = reduce(tf.minimum, [each.low for each in ranges], 0.0), reduce(tf.maximum, [r.high for r in ranges])
    total = symmetric(tf.maximum(-low, tf.abs(high))) if values[0].dtype == tf.qint32 else Range(low, high, tf.quint8)
    parts = []
    for levels, given in zip(map(levels_of, values), ranges, strict=True):
        is_unchanged = tf.equal(given.low, total.low) & tf.equal(given.high, total.high)
        parts.append(tf.where(is_unchanged, levels, total.array_levels(given.array_values(levels))))
    return total.outputs(tf.concat(parts, axis))
