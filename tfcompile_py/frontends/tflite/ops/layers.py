"""Convolutions, matrix products and pools."""

import functools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcompile_py.frontends.tflite.builder import Builder, highest, lowest
from tfcompile_py.frontends.tflite.model import Operator
from tfcompile_py.frontends.tflite.node import Node, require, scale_of, to_real, to_stored, zero_point_of
from tfcompile_py.frontends.tflite.ops.activations import RANGES, activate, activation_name, unless_clipping
from tfcompile_py.frontends.tflite.ops.rules import lowers
from tfcompile_py.frontends.tflite.ops.weights import add_bias, is_dynamic_range, real_weights, round_to_bytes
from tfcompile_py.frontends.tflite.schema import generated
from tfcompile_py.ir import Value

Pairs = tuple[tuple[int, int], ...]
_NEWEST_FULLY_CONNECTED = 14  # Later versions describe their weights in fields that the schema does not have.


def _padding(options: Any, sizes: Sequence[int], taps: Sequence[int], strides: Sequence[int]) -> Pairs:
    """`taps` count the gaps of a dilated filter."""
    require(min(*taps, *strides) > 0, "its window and strides must be positive")
    require(options.padding in (generated.Padding.SAME, generated.Padding.VALID), "its padding is unknown")
    if options.padding == generated.Padding.VALID:
        require(all(size >= n for size, n in zip(sizes, taps, strict=True)), "its window is larger than its input")
        return ((0, 0),) * len(sizes)
    totals = [max(n - (size - 1) % stride - 1, 0) for size, n, stride in zip(sizes, taps, strides, strict=True)]
    return tuple((total // 2, total - total // 2) for total in totals)


def _geometry(options: Any, kernel: Value) -> tuple[tuple[int, ...], tuple[int, ...], list[int]]:
    """The strides, the dilations, and how far the filter reaches."""
    axes = "DHW"[5 - len(kernel.shape) :]
    strides = tuple(getattr(options, f"stride{axis}") for axis in axes)
    dilations = tuple(getattr(options, f"dilation{axis}Factor", 1) for axis in axes)
    require(min(dilations) > 0, "its dilations must be positive")
    return strides, dilations, [(n - 1) * gap + 1 for n, gap in zip(kernel.shape[:-2], dilations, strict=True)]


def _convolution(w: Builder, image: Value, kernel: Value, **geometry: Any) -> Value:
    """Of a [batch, *positions, channels] image by [*taps, channels, filters] weights."""
    last, positions = len(image.shape) - 1, tuple(range(1, len(image.shape) - 1))
    return w.op(
        "convolution",
        image,
        kernel,
        input_batch_dimension=0,
        input_spatial_dimensions=positions,
        input_feature_dimension=last,
        kernel_spatial_dimensions=tuple(range(last - 1)),
        kernel_input_feature_dimension=last - 1,
        kernel_output_feature_dimension=last,
        output_batch_dimension=0,
        output_spatial_dimensions=positions,
        output_feature_dimension=last,
        feature_group_count=image.shape[-1] // kernel.shape[-2],
        batch_group_count=1,
        **geometry,
    )


def _image(n: Node, data: int, weights: int, asymmetric: bool) -> Value:
    image = n.real(data)
    if is_dynamic_range(n, data, weights):
        return round_to_bytes(n.w, image, range(1, len(image.shape)), asymmetric)
    return image


_CONVOLUTIONS = {
    "CONV_2D": ("Conv2D", (1, 2, 3, 0)),
    "DEPTHWISE_CONV_2D": ("DepthwiseConv2D", (1, 2, 0, 3)),
    "CONV_3D": ("Conv3D", (0, 1, 2, 3, 4)),
}


@lowers(*_CONVOLUTIONS, refusal=unless_clipping)
def convolve(n: Node) -> Value:
    kind, order = _CONVOLUTIONS[n.operator.name]
    options, kernel = n.options(kind), n.w.transpose(real_weights(n, 0, 1), order)
    scales = scale_of(n.tensor(1)).tolist() if n.tensor(1).is_quantized else []
    image = _image(n, 0, 1, asymmetric=kind == "DepthwiseConv2D" or len(set(scales)) > 1)
    strides, dilations, reach = _geometry(options, kernel)
    padding = _padding(options, image.shape[1:-1], reach, strides)
    sums = _convolution(n.w, image, kernel, window_strides=strides, padding=padding, rhs_dilation=dilations)
    return activate(n.w, add_bias(n, sums, 2, 0, 1), options)


def _convolve_transposed(n: Node, data: int, bias: int, sizes: Sequence[int], options: Any) -> Value:
    """The weights are input 1. Reversing them is left to numpy, so that they stay a plain constant."""
    w, stored = n.w, n.stored(1)
    taps, order = ((1, 2), (1, 2, 3, 0)) if len(stored.shape) == 4 else ((0, 1, 2), (0, 1, 2, 4, 3))
    array = w.known(stored)
    stored = w.reverse(stored, taps) if array is None else w.constant(np.flip(array, taps).copy())
    kernel, image = w.transpose(real_weights(n, data, 1, stored), order), _image(n, data, 1, asymmetric=True)
    require(image.shape[-1] == kernel.shape[-2], "its filter does not fit its input's channels")
    strides, dilations, reach = _geometry(options, kernel)
    axes = zip(_padding(options, sizes, reach, strides), reach, strides, image.shape[1:-1], sizes, strict=True)
    padding = tuple((k - 1 - low, size + low - (count - 1) * stride - 1) for (low, _), k, stride, count, size in axes)
    sums = _convolution(w, image, kernel, padding=padding, lhs_dilation=strides, rhs_dilation=dilations)
    return activate(w, add_bias(n, sums, bias, data, 1), options)


@lowers("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", data=2, refusal=unless_clipping)
def transpose_conv(n: Node) -> Value:
    options = n.options("TransposeConv" if n.operator.name == "TRANSPOSE_CONV" else "Conv3D")
    return _convolve_transposed(n, 2, 3, n.ints(0)[1:-1], options)


@lowers("custom operator Convolution2DTransposeBias")
def transpose_conv_with_bias(n: Node) -> Value:
    """MediaPipe's. Its options are a C struct, in which the paddings count from 1."""
    options = generated.TransposeConvOptionsT()
    padding, options.strideW, options.strideH = struct.unpack_from("<3i", n.operator.options)
    options.padding = padding - 1
    axes = zip(n.stored(0).shape[1:-1], n.stored(1).shape[1:-1], (options.strideH, options.strideW), strict=True)
    same = options.padding == generated.Padding.SAME
    sizes = [size * stride if same else (size - 1) * stride + taps for size, taps, stride in axes]
    is_resized = n.stored(0).shape[1:] != n.tensor(0).shape[1:]
    return _convolve_transposed(n, 0, 2, sizes if is_resized else n.output.shape[1:-1] or sizes, options)


def _unless_plain_weights(operator: Operator) -> str:
    if operator.version > _NEWEST_FULLY_CONNECTED:
        return f"version {operator.version}"
    return "shuffled weights" if getattr(operator.options, "weightsFormat", 0) else unless_clipping(operator)


@lowers("FULLY_CONNECTED", refusal=_unless_plain_weights)
def fully_connected(n: Node) -> Value:
    w, options, weights = n.w, n.options("FullyConnected"), real_weights(n, 0, 1)
    _, depth = weights.shape
    shape = n.stored(0).shape
    require(not options.keepNumDims or shape[-1] == depth, "its weights do not fit its input")
    rows = to_real(w, w.reshape(n.stored(0), (-1, depth)), n.tensor(0))
    if is_dynamic_range(n, 0, 1):
        rows = round_to_bytes(w, rows, [1], options.asymmetricQuantizeInputs or n.tensor(1).is_blockwise)
    result = to_stored(w, activate(w, add_bias(n, w.project(rows, weights), 2, 0, 1), options), n.output)
    return w.reshape(result, (*shape[:-1], weights.shape[0])) if options.keepNumDims else result


@lowers("BATCH_MATMUL")
def batch_matmul(n: Node) -> Value:
    w, options, lhs, rhs = n.w, n.options("BatchMatMul"), n.real(0), real_weights(n, 0, 1)
    require(min(len(lhs.shape), len(rhs.shape)) >= 2, "its inputs must be matrices")
    if is_dynamic_range(n, 0, 1):
        lhs = round_to_bytes(w, lhs, [len(lhs.shape) - 1 - options.adjX], options.asymmetricQuantizeInputs)
    batch: tuple[int, ...] = ()
    if len(rhs.shape) > 2:
        batch = np.broadcast_shapes(lhs.shape[:-2], rhs.shape[:-2])
        lhs, rhs = (w.spread(each, (*batch, *each.shape[-2:])) for each in (lhs, rhs))
    return w.op(
        "dot_general",
        lhs,
        rhs,
        lhs_batching_dimensions=tuple(range(len(batch))),
        rhs_batching_dimensions=tuple(range(len(batch))),
        lhs_contracting_dimensions=(len(lhs.shape) - 1 - options.adjX,),
        rhs_contracting_dimensions=(len(batch) + options.adjY,),
    )


def _pool(n: Node, name: str, image: Value) -> tuple[Value, np.ndarray]:
    """Also gives how many elements of the image each window holds."""
    options, sizes = n.options("Pool2D"), image.shape[1:-1]
    taps, strides = (options.filterHeight, options.filterWidth), (options.strideH, options.strideW)
    padding = _padding(options, sizes, taps, strides)
    n.w.check_size([size + sum(edges) for size, edges in zip(sizes, padding, strict=True)], image.dtype)
    geometry = {"window_strides": (1, *strides, 1), "padding": ((0, 0), *padding, (0, 0))}
    pooled = n.w.fold_windows(name, image, (1, *taps, 1), **geometry)
    counts = []
    for size, length, stride, (low, _), outputs in zip(sizes, taps, strides, padding, pooled.shape[1:-1], strict=True):
        starts = np.arange(outputs) * stride - low
        inside = np.minimum(starts + length, size) - np.maximum(starts, 0)
        counts.append(inside[:1] if len(set(inside)) == 1 else inside)
    return pooled, functools.reduce(np.multiply.outer, counts)[..., None]


@lowers("MAX_POOL_2D", refusal=unless_clipping)
def max_pool(n: Node) -> Value:
    pooled, _ = _pool(n, "maximum", n.stored(0))
    if not n.output.is_quantized:
        return activate(n.w, pooled, n.options("Pool2D"))

    def stored(limit: int | None) -> float | None:
        steps = np.inf if limit is None else round(limit / float(scale_of(n.output)[0])) + zero_point_of(n.output)
        return steps if lowest(pooled.dtype) < steps < highest(pooled.dtype) else None

    return n.w.clip(pooled, *map(stored, RANGES[activation_name(n.options("Pool2D"))]))


@lowers("AVERAGE_POOL_2D", refusal=unless_clipping)
def average_pool(n: Node) -> Value:
    """LiteRT averages the integers, so the result has the input's scale."""
    sums, counts = _pool(n, "add", n.real(0))
    return to_stored(n.w, activate(n.w, n.w.multiply(sums, 1 / counts), n.options("Pool2D")), n.tensor(0))


@lowers("L2_POOL_2D", refusal=unless_clipping)
def l2_pool(n: Node) -> Value:
    x = n.real(0)
    sums, counts = _pool(n, "add", n.w.multiply(x, x))
    return activate(n.w, n.w.op("sqrt", n.w.multiply(sums, 1 / counts)), n.options("Pool2D"))
