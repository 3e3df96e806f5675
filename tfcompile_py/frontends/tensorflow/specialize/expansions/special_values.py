"""Ops whose XLA kernels part from TensorFlow's at narrow indices, NaN, signed zeros or the ends of a domain."""

import math
from functools import partial

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import expands, known
from tfcompile_py.frontends.tensorflow.specialize.scratch.loops import loop
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


def _is_narrow(indices: tf.Tensor) -> bool:
    """XLA counts positions in the type of the indices, where they wrap."""
    return indices.dtype.size < 4


@expands("OneHot")
def one_hot(indices: tf.Tensor, depth: tf.Tensor, on: tf.Tensor, off: tf.Tensor, *, axis: int) -> tf.Tensor | None:
    if not _is_narrow(indices):
        return None
    return tf.raw_ops.OneHot(indices=tf.cast(indices, tf.int32), depth=depth, on_value=on, off_value=off, axis=axis)


@expands("GatherV2")
def gather(x: tf.Tensor, indices: tf.Tensor, axis: tf.Tensor, *, batch_dims: int) -> tf.Tensor | None:
    if not _is_narrow(indices):
        return None
    return tf.raw_ops.GatherV2(params=x, indices=tf.cast(indices, tf.int32), axis=axis, batch_dims=batch_dims)


@expands("ClipByValue")
def clip(x: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor | None:
    """`low` wins where the range is inverted, and an end that is NaN does not clip."""
    least, most = known(low), known(high)
    if x.dtype.is_complex or x.dtype.is_quantized or (least is not None and most is not None and np.all(least <= most)):
        return None
    capped = tf.where(high < x, high, x)
    return tf.where(capped < low, low, capped)


def _arg_extreme(largest: bool, x: tf.Tensor, axis: tf.Tensor, *, output_type: tf.DType) -> tf.Tensor | None:
    """TensorFlow starts from the last finite number, and NaN never replaces it."""
    if not x.dtype.is_floating:
        return None
    start = tf.constant(x.dtype.min if largest else x.dtype.max, x.dtype)
    x = tf.where(x > start if largest else x < start, x, start)
    return (tf.raw_ops.ArgMax if largest else tf.raw_ops.ArgMin)(input=x, dimension=axis, output_type=output_type)


expands("ArgMax")(partial(_arg_extreme, True))
expands("ArgMin")(partial(_arg_extreme, False))


@expands("TopKV2")
def top_k(x: tf.Tensor, k: tf.Tensor, *, sorted: bool, index_type: tf.DType) -> list[tf.Tensor] | None:
    """Zeros of either sign tie, as after `x * mask`. XLA puts -0 below 0."""
    if not x.dtype.is_floating:
        return None
    unsigned = tf.where(tf.equal(x, 0), tf.zeros([], x.dtype), x)
    return list(tf.raw_ops.TopKV2(input=unsigned, k=k, sorted=sorted, index_type=index_type))


def _search(is_upper: bool, rows: tf.Tensor, values: tf.Tensor, *, out_type: tf.DType) -> tf.Tensor | None:
    """By bisection, as TensorFlow does. XLA compares all pairs, and puts NaN first."""
    if not (rows.shape.is_fully_defined() and values.shape.is_fully_defined() and rows.shape.num_elements()):
        return None

    def halve(turn: tf.Tensor, first: tf.Tensor, count: tf.Tensor) -> list[tf.Tensor]:
        half = tf.bitwise.right_shift(count, 1)
        middle = tf.gather(rows, tf.minimum(first + half, rows.shape[1] - 1), batch_dims=1)
        is_beyond = (count > 0) & (~(values < middle) if is_upper else middle < values)
        return [turn + 1, tf.where(is_beyond, first + half + 1, first), tf.where(is_beyond, count - half - 1, half)]

    initial = [tf.constant(0), tf.zeros(values.shape, tf.int32), tf.fill(values.shape, rows.shape[1])]
    return tf.cast(loop(initial, lambda turn, *_: turn < rows.shape[1].bit_length(), halve)[1], out_type)


expands("LowerBound")(partial(_search, False))
expands("UpperBound")(partial(_search, True))


@expands("Bucketize")
def bucketize(x: tf.Tensor, *, boundaries: list[float]) -> tf.Tensor | None:
    """NaN belongs in the last bucket."""
    if not x.dtype.is_floating:
        return None
    return tf.where(tf.math.is_nan(x), len(boundaries), tf.raw_ops.Bucketize(input=x, boundaries=boundaries))


expands("Round")(lambda x: x if x.dtype.is_integer else None)
# XLA takes the floor before it rounds the quotient.
expands("FloorDiv")(lambda x, y: tf.floor(x / y) if x.dtype == tf.bfloat16 else None)


@expands("Ndtri")
def inverse_normal(p: tf.Tensor) -> tf.Tensor:
    """XLA inverts erf at 2p - 1, which loses a small p. Newton's method on log(p) finds it from a first guess."""
    tail = tf.cast(tf.minimum(p, 1 - p), tf.float64)
    square = -2 * tf.math.log(tail)
    x = tf.sqrt(square - tf.math.log(square * (2 * math.pi)))
    for _ in range(3):
        area = 0.5 * tf.math.erfc(x * math.sqrt(0.5))
        x += tf.math.log(area / tail) * area * tf.exp(0.5 * x * x) * math.sqrt(2 * math.pi)
    far = tf.where(p < 0.5, -tf.cast(x, p.dtype), tf.cast(x, p.dtype))
    near = tf.where(p < 0, tf.constant(np.nan, p.dtype), tf.math.ndtri(p))
    return tf.where((tail > 0) & (tail < 1e-2), far, near)


expands("Igamma")(lambda a, x: tf.where(tf.equal(x, 0), tf.zeros([], x.dtype), tf.math.igamma(a, x)))
expands("Igammac")(lambda a, x: tf.where((a > 0) & (x >= 0), tf.math.igammac(a, x), tf.constant(np.nan, x.dtype)))


@expands("Betainc")
def incomplete_beta(a: tf.Tensor, b: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Where one parameter is zero, all the mass lies at one end."""
    is_limit = tf.equal(tf.minimum(a, b), 0) & (a + b > 0) & (x >= 0) & (x <= 1)
    return tf.where(is_limit, tf.cast(tf.equal(a, 0), x.dtype), tf.math.betainc(a, b, x))
