"""Convolutions, pools and resizing, over any batch and any extent."""

from functools import partial
from typing import Any

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rounding import divided, round_half_away, unfused
from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import required
from tfcompile_py.frontends.tensorflow.specialize.run_time.table import Node, need_fixed, treats
from tfcompile_py.frontends.tensorflow.specialize.scratch import moves
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import (
    Array,
    Padded,
    bounded,
    bounds_of,
    data_of,
    filled,
    full,
    lowest,
    padded,
    resized_along,
    run_time_axes,
    sizes_of,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import (
    Size,
    as_tensor,
    bound_of,
    entries_of,
    greater,
    settled,
    shape_vector,
    steps_in,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_SPATIAL = "The batch and the spatial ones"


def _spatial_axes(node: Node, rank: int) -> tuple[int, range]:
    """Return the axis of the channels, and those of the windows."""
    return (1, range(2, rank)) if node.attrs["data_format"].startswith("NC") else (rank - 1, range(1, rank - 1))


def _framed(node: Node, x: Array, windows: dict[int, int], value: float) -> tuple[tf.Tensor, list[Size]]:
    """Apply the node's padding around the live part. Return data for VALID windows, and the result's sizes."""
    counts = sizes_of(x)
    for axis, window in windows.items():
        size, stride = counts[axis], node.attrs["strides"][axis]
        if node.attrs["padding"] == "SAME":
            counts[axis] = steps_in(size, stride)
            total = window - 1 if stride == 1 else greater(window - 1 - (size - 1) % stride, 0)
            before, after = settled(total // 2), window // 2
        else:
            is_explicit = node.attrs["padding"] == "EXPLICIT"
            before, after = node.attrs["explicit_paddings"][2 * axis : 2 * axis + 2] if is_explicit else (0, 0)
            counts[axis] = steps_in(size + (before + after - window + 1), stride)
        x = moves.extended(x, axis, before, after, value)
        x = Padded(resized_along(data_of(x), axis, max(bounds_of(x)[axis], window)), tuple(sizes_of(x)))
    # Fast convolutions mix the pixels of a tile, so even padding that no live window covers must be harmless.
    return filled(x, value, windows), counts


def _unpadded(node: Node) -> dict[str, Any]:
    return {"padding": "VALID"} | ({"explicit_paddings": []} if "explicit_paddings" in node.attrs else {})


@treats("Conv2D", "Conv3D", "DepthwiseConv2dNative", axes=_SPATIAL, takes=[0])
def convolution(node: Node, x: Array, kernel: tf.Tensor) -> Array:
    channels, axes = _spatial_axes(node, x.shape.rank)
    need_fixed(x, [channels])
    if set(axes).isdisjoint(run_time_axes(x)):
        return bounded(node(data_of(x), kernel), sizes_of(x)[0])
    extents = zip(axes, bounds_of(kernel), strict=False)
    data, sizes = _framed(node, x, {axis: (n - 1) * node.attrs["dilations"][axis] + 1 for axis, n in extents}, 0)
    result = node(data, kernel, **_unpadded(node))
    sizes[channels] = result.shape[channels]
    return padded(result, sizes)


@treats("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D", axes=_SPATIAL)
def pool(node: Node, x: Array) -> Array:
    channels, axes = _spatial_axes(node, x.shape.rank)
    need_fixed(x, [channels])
    if set(axes).isdisjoint(run_time_axes(x)):
        return bounded(node(data_of(x)), sizes_of(x)[0])
    windows, is_mean = {axis: node.attrs["ksize"][axis] for axis in axes}, node.op.startswith("Avg")
    data, sizes = _framed(node, x, windows, 0 if is_mean else lowest(x.dtype))
    result = node(data, **_unpadded(node))
    if is_mean and node.attrs["padding"] == "SAME":
        shape = [bound if axis in axes else 1 for axis, bound in enumerate(bounds_of(x))]
        ones = padded(full(shape, 1, x.dtype), [n if axis in axes else 1 for axis, n in enumerate(sizes_of(x))])
        result /= node(_framed(node, ones, windows, 0)[0], **_unpadded(node))
    sizes[channels] = result.shape[channels]
    return padded(result, sizes)


@treats("Conv2DBackpropInput", "Conv3DBackpropInputV2", axes="The batch", takes=[2])
def transposed_convolution(node: Node, shape: tf.Tensor, kernel: tf.Tensor, x: Array) -> Array:
    need_fixed(x, range(1, x.shape.rank))
    sizes = entries_of(shape)
    if len(sizes) == x.shape.rank:
        sizes[0] = bounds_of(x)[0]
    fixed = required(shape_vector(sizes, shape.dtype), "input_sizes")
    return bounded(node(current().constant(fixed), kernel, data_of(x)), sizes_of(x)[0])


@treats("ResizeBilinear", "ResizeNearestNeighbor", takes=[0], sized_by=[1])
def resize(node: Node, images: Array, size: tf.Tensor) -> Array:
    """Positions are rounded as in TensorFlow's kernels, because a last bit can select another pixel."""
    new_sizes, sizes = entries_of(size), sizes_of(images)
    if all(isinstance(each, int) for each in (*new_sizes, *sizes[1:3])):
        return padded(node(data_of(images), current().constant(new_sizes, tf.int32)), [sizes[0], *new_sizes, sizes[3]])
    corners, half = node.attrs["align_corners"], 0.5 * node.attrs["half_pixel_centers"]
    data = tf.cast(data_of(images), tf.float32) if node.op == "ResizeBilinear" else data_of(images)
    for axis in 2, 1:
        old, new = as_tensor(sizes[axis]), as_tensor(new_sizes[axis - 1])
        shortened = tf.cast(new > 1, tf.int32) * int(corners)
        scale = divided(tf.cast(old - shortened, tf.float32), tf.cast(new - shortened, tf.float32))
        places = unfused((np.arange(bound_of(new_sizes[axis - 1]), dtype=np.float32) + np.float32(half)) * scale)
        pixels = partial(_pixels, data, axis, old)
        if node.op == "ResizeNearestNeighbor":
            data = pixels(round_half_away(places) if corners else tf.floor(places))
        else:
            places -= half
            before, fractions = pixels(tf.floor(places)), places - tf.floor(places)
            data = before + (pixels(tf.math.ceil(places)) - before) * tf.reshape(fractions, [-1, *[1] * (3 - axis)])
    return padded(data, [sizes[0], *new_sizes, sizes[3]])


def _pixels(data: tf.Tensor, axis: int, size: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    return moves.gathered(data, tf.maximum(tf.minimum(tf.cast(places, tf.int32), size - 1), 0), axis)
