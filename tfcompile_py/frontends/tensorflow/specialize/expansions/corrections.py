"""Ops that XLA has, in the cases where its kernel rejects the node or disagrees with TensorFlow's CPU kernel."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.bounded_axes import bounded_axes, sized_like
from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import expands, known, shape_of
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


@expands("Cast", ignoring=["Truncate"])
def cast(x: tf.Tensor, *, DstT: tf.DType) -> tf.Tensor | None:
    """TensorFlow looks only at a real part. A float that a narrow integer cannot hold wraps, where XLA saturates."""
    if x.dtype.is_complex and (DstT.is_bool or DstT.is_integer):
        real = tf.math.real(x)
        return tf.cast(real, DstT) if (narrow := cast(real, DstT=DstT)) is None else narrow
    return tf.cast(tf.cast(x, tf.int32), DstT) if x.dtype.is_floating and DstT.is_integer and DstT.size < 4 else None


def _shift(op: Callable[..., tf.Tensor], x: tf.Tensor, bits: tf.Tensor) -> tf.Tensor:
    """TensorFlow clamps the number of bits."""
    least, most = (tf.constant(end, x.dtype) for end in (0, 8 * x.dtype.size - 1))
    return op(x, current().folded(tf.where(bits < least, least, tf.where(bits > most, most, bits))))


expands("LeftShift")(partial(_shift, tf.bitwise.left_shift))
expands("RightShift")(partial(_shift, tf.bitwise.right_shift))


def _scan(
    op: Callable[..., tf.Tensor], x: tf.Tensor, axis: tf.Tensor, *, exclusive: bool, reverse: bool
) -> tf.Tensor | None:
    """XLA lacks these for uncommon integers, which wrap alike in a wider type. It also forgets a bounded size."""
    if x.dtype.is_integer and x.dtype not in (tf.int32, tf.int64):
        return sized_like(x, tf.cast(op(tf.cast(x, tf.int64), axis, exclusive, reverse), x.dtype))
    return sized_like(x, op(x, axis, exclusive, reverse)) if bounded_axes(x) else None


expands("Cumsum")(partial(_scan, tf.cumsum))
expands("Cumprod")(partial(_scan, tf.math.cumprod))


@expands("InTopK", "InTopKV2")
def in_top_k(scores: tf.Tensor, targets: tf.Tensor, k_input: tf.Tensor | None = None, *, k: int = 0) -> tf.Tensor:
    """The answer is false for a target that is out of range, and for a row that is not finite."""
    own = tf.gather(scores, targets, batch_dims=1)
    better = tf.reduce_sum(tf.cast(scores > own[:, None], targets.dtype), 1)
    is_valid = (
        (targets >= 0) & (targets < tf.shape(scores, targets.dtype)[1]) & tf.reduce_all(tf.math.is_finite(scores), 1)
    )
    return is_valid & (better < (k if k_input is None else k_input))


@expands("MaxPool")
def max_pool(
    x: tf.Tensor, *, ksize: list[int], strides: list[int], padding: str, explicit_paddings: list[int], data_format: str
) -> tf.Tensor | None:
    if padding != "EXPLICIT":
        return None
    padded = tf.pad(x, np.reshape(explicit_paddings, [4, 2]), constant_values=tf.constant(x.dtype.min, x.dtype))
    return tf.raw_ops.MaxPool(input=padded, ksize=ksize, strides=strides, padding="VALID", data_format=data_format)


@expands("Conv2DBackpropInput", ignoring=["use_cudnn_on_gpu"])
def conv2d_transpose(
    sizes: tf.Tensor,
    kernel: tf.Tensor,
    gradient: tf.Tensor,
    *,
    strides: list[int],
    padding: str,
    explicit_paddings: list[int],
    data_format: str,
    dilations: list[int],
) -> tf.Tensor | None:
    """The sizes may be just the height and the width."""
    spatial = known(sizes)
    if spatial is None or spatial.size != 2:
        return None
    extents = dict(zip("NHWC", [shape_of(gradient)[0], *spatial, shape_of(kernel)[2]], strict=True))
    return tf.raw_ops.Conv2DBackpropInput(
        input_sizes=[extents[axis] for axis in data_format],
        filter=kernel,
        out_backprop=gradient,
        strides=strides,
        padding=padding,
        explicit_paddings=explicit_paddings,
        data_format=data_format,
        dilations=dilations,
    )


@expands("AdjustHue")
def adjust_hue(images: tf.Tensor, delta: tf.Tensor) -> tf.Tensor:
    """XLA's kernel goes through HSV, which turns a pixel without a positive channel gray."""
    darkest = tf.reduce_min(images, -1, keepdims=True)
    return tf.raw_ops.AdjustHue(images=images - darkest, delta=delta) + darkest
