"""Operators that combine the elements along some axes."""

import math

import numpy as np

from tfcompile_py.frontends.tflite.builder import Builder, axis_of, neutral
from tfcompile_py.frontends.tflite.node import Node, dtype_of, require, to_stored
from tfcompile_py.frontends.tflite.ops.rules import lowers
from tfcompile_py.ir import Value

_SELECTING = {"REDUCE_MAX": "maximum", "REDUCE_MIN": "minimum", "REDUCE_ANY": "or", "REDUCE_ALL": "and"}
_INDEX_BITS = 23  # What an int32 has left beside its sign and a byte.


def reduced_axes(n: Node) -> list[int]:
    rank = len(n.stored(0).shape)
    return sorted({axis_of(axis, rank) for axis in n.ints(1)}) if rank else []


def _keeping_axes(n: Node, result: Value) -> Value:
    result, axes = to_stored(n.w, result, n.output), reduced_axes(n)
    shape = [1 if axis in axes else size for axis, size in enumerate(n.stored(0).shape)]
    return n.w.reshape(result, shape) if n.options("Reducer").keepDims else result


@lowers(*_SELECTING)
def reduce_stored(n: Node) -> Value:
    return _keeping_axes(n, n.w.fold(_SELECTING[n.operator.name], n.stored(0), reduced_axes(n)))


@lowers("SUM", "REDUCE_PROD")
def reduce_real(n: Node) -> Value:
    return _keeping_axes(n, n.w.fold("add" if n.operator.name == "SUM" else "multiply", n.real(0), reduced_axes(n)))


@lowers("MEAN")
def mean(n: Node) -> Value:
    w, x, axes = n.w, n.real(0), reduced_axes(n)
    count = max(math.prod(x.shape[axis] for axis in axes), 1)
    if x.dtype.kind == "f":
        return _keeping_axes(n, w.multiply(w.fold("add", x, axes), 1 / count))
    return _keeping_axes(n, w.convert(w.divide(w.fold("add", w.convert(x, np.int64), axes), count), x.dtype))


def first_extreme(w: Builder, name: str, x: Value, axis: int) -> Value:
    """The index of the first "maximum" or "minimum"."""
    last, positions = x.shape[axis] - 1, w.iota(x.shape, axis)
    if x.dtype.itemsize == 1 and last >> _INDEX_BITS == 0:
        # With the position below the byte, one pass finds both.
        rank = w.multiply(w.convert(x, np.int32), (1 << _INDEX_BITS) * (-1 if name == "maximum" else 1))
        return w.apply("and", w.fold("minimum", w.add(rank, positions), [axis]), (1 << _INDEX_BITS) - 1)
    return w.fold("minimum", w.select(w.test(x, "EQ", w.along(name, x, [axis])), positions, last), [axis])


@lowers("ARG_MAX", "ARG_MIN")
def arg_extreme(n: Node) -> Value:
    w, x, name = n.w, n.stored(0), "maximum" if n.operator.name == "ARG_MAX" else "minimum"
    axis = axis_of(n.number(1), len(x.shape))
    if x.dtype.kind == "f":
        x = w.select(w.test(x, "EQ", x), x, neutral(name, x.dtype))  # LiteRT passes over NaN.
    return w.convert(first_extreme(w, name, x, axis), dtype_of(n.output))


@lowers("TOPK_V2")
def top_k(n: Node) -> list[Value]:
    values, indices = n.w.results("chlo.top_k", n.stored(0), k=n.number(1))
    return [values, n.w.convert(indices, dtype_of(n.operator.outputs[1]))]


@lowers("CUMSUM")
def cumsum(n: Node) -> Value:
    w, x, options = n.w, n.stored(0), n.options("Cumsum")
    axis = axis_of(n.number(1), len(x.shape))
    size = x.shape[axis]
    edges = (size - 1 + options.exclusive, -int(options.exclusive))[:: -1 if options.reverse else 1]
    padding = tuple(edges if other == axis else (0, 0) for other in range(len(x.shape)))
    return w.fold_windows("add", x, [size if other == axis else 1 for other in range(len(x.shape))], padding=padding)


@lowers("SOFTMAX", "LOG_SOFTMAX")
def softmax(n: Node) -> Value:
    w, x = n.w, n.real(0)
    last = [axis_of(-1, len(x.shape))]
    shifted = w.subtract(x, w.along("maximum", x, last))
    if n.operator.name == "LOG_SOFTMAX":
        total = w.fold("add", w.op("exponential", shifted), last, keep=True)
        return w.subtract(shifted, w.op("log", total))
    beta = n.options("Softmax").beta
    powers = w.op("exponential", shifted if beta == 1 else w.multiply(shifted, beta))
    return w.divide(powers, w.along("add", powers, last))


@lowers("L2_NORMALIZATION")
def l2_normalization(n: Node) -> Value:
    w, x = n.w, n.real(0)
    require(not n.options("L2Norm").fusedActivationFunction, "it cannot have an activation")
    norm = w.op("sqrt", w.fold("add", w.multiply(x, x), [axis_of(-1, len(x.shape))], keep=True))
    return w.divide(x, w.clip(norm, 1e-6, None))


@lowers("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(n: Node) -> Value:
    w, x, options = n.w, n.real(0), n.options("LocalResponseNormalization")
    require(options.radius >= 0, "its radius is negative")
    radius = min(options.radius, x.shape[-1])
    padding = ((0, 0), (0, 0), (0, 0), (radius, radius))
    sums = w.fold_windows("add", w.multiply(x, x), (1, 1, 1, 2 * radius + 1), padding=padding)
    return w.multiply(x, w.apply("power", w.add(w.multiply(sums, options.alpha), options.bias), -options.beta))


@lowers("RFFT2D")
def rfft2d(n: Node) -> Value:
    """A spectrogram comes as a transform of one row."""
    w, x, (height, width) = n.w, n.stored(0), n.ints(1)
    require(min(height, width) > 0, "its lengths must be positive")
    edges = [(0, 0)] * (len(x.shape) - 2) + [(0, height - x.shape[-2]), (0, width - x.shape[-1])]
    x = w.pad(x, w.constant(0, x.dtype), edges)
    return w.op("fft", x, fft_type="RFFT", fft_length=(width,) if height == 1 else (height, width))
