"""Ops whose XLA kernel takes the bound of an axis for its size, when that size depends on data."""

from collections.abc import Iterable

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import expands, required
from tfcompile_py.frontends.tensorflow.specialize.scratch.lists import bounded
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import UnknownShape
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


def bounded_axes(x: tf.Tensor) -> list[int]:
    return [] if x.shape.rank is None else [axis for axis, size in enumerate(x.shape) if size is None]


def sized_like(x: tf.Tensor, result: tf.Tensor) -> tf.Tensor:
    """Give back the true sizes to a result that has lost them."""
    for axis in bounded_axes(x):
        result = bounded(result, tf.shape(x)[axis], axis)
    return result


def _refuse_along(x: tf.Tensor, axes: Iterable[int]) -> None:
    if set(axes) & set(bounded_axes(x)):
        raise UnknownShape("it works along an axis whose size depends on data. Pad that axis to a fixed size first.")


@expands("OnesLike")
def ones_like(x: tf.Tensor) -> tf.Tensor | None:
    return tf.fill(tf.shape(x), tf.ones([], x.dtype)) if bounded_axes(x) else None


@expands("Roll")
def roll(x: tf.Tensor, shifts: tf.Tensor, axes: tf.Tensor) -> tf.Tensor | None:
    if not bounded_axes(x):
        return None
    for index, axis in enumerate(required(axes, "axis").ravel().tolist()):
        size = tf.shape(x)[axis]
        shift = tf.cast(tf.reshape(shifts, [-1])[index], tf.int32)
        x = tf.gather(x, (tf.range(size) - shift) % tf.maximum(size, 1), axis=axis)
    return x


@expands("ReverseSequence")
def reverse_sequence(x: tf.Tensor, lengths: tf.Tensor, *, seq_dim: int, batch_dim: int) -> tf.Tensor | None:
    return sized_like(x, tf.reverse_sequence(x, lengths, seq_dim, batch_dim)) if bounded_axes(x) else None


@expands("Unique")
def unique(x: tf.Tensor, *, out_idx: tf.DType) -> list[tf.Tensor] | None:
    if not bounded_axes(x):
        return None
    distinct, index = tf.unique(x, out_idx)
    return [distinct, sized_like(x, index)]


@expands("MirrorPad", ignoring=["mode"])
def mirror_pad(x: tf.Tensor, paddings: tf.Tensor) -> None:
    if bounded_axes(x):
        _refuse_along(x, np.flatnonzero(required(paddings, "paddings").any(1)).tolist())


@expands("AvgPool", "AvgPool3D", ignoring=["strides", "data_format"])
def average_pool(x: tf.Tensor, *, ksize: list[int], padding: str) -> None:
    _refuse_along(x, (axis for axis, size in enumerate(ksize) if size > 1 and padding == "SAME"))


@expands("Diag", "MatrixDiag", "MatrixDiagV2", "MatrixDiagV3", ignoring=["align"])
def diagonal(x: tf.Tensor, *_: tf.Tensor) -> None:
    _refuse_along(x, bounded_axes(x))
