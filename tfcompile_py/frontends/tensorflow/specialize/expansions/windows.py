"""Ops over sliding windows of channels-last images."""

import math
from collections.abc import Sequence

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, expands, shape_of
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


class _Windows:
    """Every window of a tensor, as [batch, *positions, offset in the window, channels]."""

    def __init__(
        self, x: tf.Tensor, sizes: Sequence[int], strides: Sequence[int], padding: str, rates: Sequence[int] = ()
    ):
        batch, *extents, channels = shape_of(x)
        rank = len(extents)
        check(
            all(a[0] == a[-1] == 1 for a in (sizes, strides, rates) if a),
            "its window must not cross images or channels",
        )
        self.pixels: np.ndarray = np.zeros([1] * 2 * rank, np.int32)  # Row-major, and clamped into the image.
        self.is_inside: np.ndarray = np.ones([1] * 2 * rank, bool)
        for axis, extent in enumerate(extents):
            size, stride, rate = sizes[axis + 1], strides[axis + 1], rates[axis + 1] if rates else 1
            span = (size - 1) * rate + 1
            count = -(-extent // stride) if padding == "SAME" else max((extent - span) // stride + 1, 0)
            before = max((count - 1) * stride + span - extent, 0) // 2 if padding == "SAME" else 0
            index = np.add.outer(np.arange(count) * stride - before, np.arange(size) * rate).astype(np.int32)
            index = np.expand_dims(index, [other for other in range(2 * rank) if other % rank != axis])
            self.pixels = self.pixels * extent + np.clip(index, 0, extent - 1)
            self.is_inside = self.is_inside & (index >= 0) & (index < extent)
        shape = [*self.pixels.shape[:rank], math.prod(sizes)]
        self.pixels, self.is_inside = self.pixels.reshape(shape), self.is_inside.reshape([*shape, 1])
        self.values = tf.gather(tf.reshape(x, [batch, math.prod(extents), channels]), self.pixels, axis=1)


@expands("MaxPoolWithArgmax")
def max_pool_with_argmax(
    x: tf.Tensor, *, ksize: list[int], strides: list[int], padding: str, Targmax: tf.DType, include_batch_in_index: bool
) -> list[tf.Tensor]:
    """The first of equal maxima wins. Padding repeats the edge, so it can only win in place of the same pixel."""
    batch, height, width, channels = shape_of(x)
    windows = _Windows(x, ksize, strides, padding)
    maxima = tf.reduce_max(windows.values, 3)
    candidates = tf.where(windows.values < maxima[:, :, :, None], height * width - 1, windows.pixels[..., None])
    pixel = tf.cast(tf.reduce_min(candidates, 3), Targmax)
    if include_batch_in_index:
        pixel += tf.range(batch, dtype=Targmax)[:, None, None, None] * (height * width)
    return [maxima, pixel * channels + tf.range(channels, dtype=Targmax)]


@expands("Dilation2D")
def dilation(x: tf.Tensor, kernel: tf.Tensor, *, strides: list[int], rates: list[int], padding: str) -> tf.Tensor:
    height, width, channels = shape_of(kernel)
    windows = _Windows(x, [1, height, width, 1], strides, padding, rates)
    sums = windows.values + tf.reshape(kernel, [height * width, channels])
    return tf.reduce_max(tf.where(windows.is_inside, sums, tf.constant(x.dtype.min, x.dtype)), 3)


@expands("ExtractVolumePatches")
def volume_patches(x: tf.Tensor, *, ksizes: list[int], strides: list[int], padding: str) -> tf.Tensor:
    return image_patches(x, ksizes=ksizes, strides=strides, padding=padding, rates=[])


@expands("ExtractImagePatches")
def image_patches(x: tf.Tensor, *, ksizes: list[int], strides: list[int], rates: list[int], padding: str) -> tf.Tensor:
    """XLA's kernel convolves with an identity matrix, which is slow and spreads NaN and infinity."""
    windows = _Windows(x, ksizes, strides, padding, rates)
    patches = windows.values
    if not windows.is_inside.all():
        patches = tf.where(windows.is_inside, patches, tf.zeros([], x.dtype))
    *positions, size, channels = shape_of(patches)
    return tf.reshape(patches, [*positions, size * channels])
