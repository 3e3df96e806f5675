"""Convolutions, pools and resizing, over any batch and any extent."""

from functools import partial
from typing import Any

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rounding import divided, round_half_away, unfused
from tfcompile_py.frontends.tensorflow.specialize.run_time.table import Node, need_fixed, treats
from tfcompile_py.frontends.tensorflow.specialize.scratch import moves
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import (
    Array,
    Padded,
    agreed,
    bounded,
    bounds_of,
    data_of,
    filled,
    full,
    like,
    lowest,
    padded,
    resized,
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
    product,
    same,
    settled,
    steps_in,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_SPATIAL = "The batch and the spatial ones"


def _spatial_axes(node: Node, rank: int) -> tuple[int, range]:
    """Return the axis of the channels, and those of the windows."""
    return (1, range(2, rank)) if node.attrs["data_format"].startswith("NC") else (rank - 1, range(1, rank - 1))


def _edges(node: Node, axis: int, size: Size, window: int) -> tuple[Size, Size]:
    """Return the node's padding before an axis, and no less than that after it."""
    if node.attrs["padding"] == "SAME":
        stride = node.attrs["strides"][axis]
        total = window - 1 if stride == 1 else greater(window - 1 - (size - 1) % stride, 0)
        return settled(total // 2), window // 2
    return (
        tuple(node.attrs["explicit_paddings"][2 * axis : 2 * axis + 2])
        if node.attrs["padding"] == "EXPLICIT"
        else (0, 0)
    )


def _framed(node: Node, x: Array, windows: dict[int, int], value: float) -> tuple[tf.Tensor, list[Size]]:
    """Apply the node's padding around the live part. Return data for VALID windows, and the result's sizes."""
    counts = sizes_of(x)
    for axis, window in windows.items():
        size, stride = counts[axis], node.attrs["strides"][axis]
        before, after = _edges(node, axis, size, window)
        is_same = node.attrs["padding"] == "SAME"
        counts[axis] = steps_in(size if is_same else size + (before + after - window + 1), stride)
        x = moves.extended(x, axis, before, after, value)
        x = Padded(resized_along(data_of(x), axis, max(bounds_of(x)[axis], window)), tuple(sizes_of(x)))
    # Fast convolutions mix the pixels of a tile, so even padding that no live window covers must be harmless.
    return filled(x, value, windows), counts


def _unpadded(node: Node) -> dict[str, Any]:
    return {"padding": "VALID"} | ({"explicit_paddings": []} if "explicit_paddings" in node.attrs else {})


@treats("Conv2D", "Conv3D", "DepthwiseConv2dNative", axes="Any but the kernel's extent, and channels in groups")
def convolution(node: Node, x: Array, kernel: Array) -> Array:
    channels, axes = _spatial_axes(node, x.shape.rank)
    is_depthwise = node.op.startswith("Depthwise")
    need_fixed(kernel, [*range(len(axes)), *([-1] if is_depthwise else [])])
    if not (is_depthwise or same(sizes_of(x)[channels], sizes_of(kernel)[-2])):  # Padding would shift the groups.
        need_fixed(x, [channels])
        need_fixed(kernel, [-2, -1])
    if x.shape[channels] is None or kernel.shape[-2] is None:
        labels = [["c" if axis == channels else None for axis in range(x.shape.rank)], [*[None] * len(axes), "c", None]]
        (x, kernel), _ = agreed([x, kernel], labels)
        x = like(x, filled(x, 0, [channels]))
    weights, sizes = filled(kernel, 0), sizes_of(x)
    if set(axes).isdisjoint(run_time_axes(x)):
        result = node(data_of(x), weights)
        sizes = [sizes[0], *result.shape[1:]]
    else:
        extents = zip(axes, bounds_of(kernel), strict=False)
        data, sizes = _framed(node, x, {axis: (n - 1) * node.attrs["dilations"][axis] + 1 for axis, n in extents}, 0)
        result = node(data, weights, **_unpadded(node))
    sizes[channels] = product(sizes_of(kernel)[-2 if is_depthwise else -1 :])
    return padded(result, sizes)


@treats("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(node: Node, x: Array) -> Array:
    channels, axes = _spatial_axes(node, x.shape.rank)
    if any(node.attrs[name][axis] != 1 for name in ("ksize", "strides") for axis in (0, channels)):
        need_fixed(x, range(1, x.shape.rank))
        return bounded(node(data_of(x)), sizes_of(x)[0])
    if set(axes).isdisjoint(run_time_axes(x)):
        result = node(data_of(x))
        return padded(result, [result.shape[axis] if axis in axes else n for axis, n in enumerate(sizes_of(x))])
    windows, is_mean = {axis: node.attrs["ksize"][axis] for axis in axes}, node.op.startswith("Avg")
    data, sizes = _framed(node, x, windows, 0 if is_mean else lowest(x.dtype))
    result = node(data, **_unpadded(node))
    if is_mean and node.attrs["padding"] == "SAME":
        shape = [bound if axis in axes else 1 for axis, bound in enumerate(bounds_of(x))]
        ones = padded(full(shape, 1, x.dtype), [n if axis in axes else 1 for axis, n in enumerate(sizes_of(x))])
        result /= node(_framed(node, ones, windows, 0)[0], **_unpadded(node))
    return padded(result, sizes)


@treats("ExtractImagePatches", axes=_SPATIAL)
def patches(node: Node, x: Array) -> Array:
    need_fixed(x, [3])
    windows = {axis: (node.attrs["ksizes"][axis] - 1) * node.attrs["rates"][axis] + 1 for axis in (1, 2)}
    data, sizes = _framed(node, x, windows, 0)
    result = node(data, **_unpadded(node))
    return padded(result, [*sizes[:3], result.shape[3]])


@treats("DepthToSpace", "SpaceToDepth", axes=_SPATIAL)
def rearranged_blocks(node: Node, x: Array) -> Array:
    channels, axes = _spatial_axes(node, 4)
    need_fixed(x, [channels])
    block, sizes, bounds = node.attrs["block_size"], sizes_of(x), bounds_of(x)
    for axis in axes:
        if node.op == "DepthToSpace":
            sizes[axis] *= block
        else:
            sizes[axis], bounds[axis] = sizes[axis] // block, -(-bounds[axis] // block) * block
    result = node(resized(data_of(x), bounds))
    sizes[channels] = result.shape[channels]
    return padded(result, sizes)


@treats("Conv2DBackpropInput", "Conv3DBackpropInputV2", axes=_SPATIAL, takes=[2])
def transposed_convolution(node: Node, shape: tf.Tensor, kernel: tf.Tensor, x: Array) -> Array:
    channels, axes = _spatial_axes(node, x.shape.rank)
    need_fixed(x, [channels])
    given, bounds = entries_of(shape), bounds_of(x)
    sizes = dict(zip(axes, given if len(given) == len(axes) else given[axes.start : axes.stop], strict=True))
    bounds[channels] = bounds_of(kernel)[-2] if len(given) == len(axes) else bound_of(given[channels])
    if all(isinstance(size, int) for size in sizes.values()) and set(axes).isdisjoint(run_time_axes(x)):
        fixed = [sizes.get(axis, bound) for axis, bound in enumerate(bounds)]
        return bounded(node(current().constant(fixed, shape.dtype), kernel, data_of(x)), sizes_of(x)[0])
    strides = node.attrs["strides"]
    windows = {axis: (n - 1) * node.attrs["dilations"][axis] + 1 for axis, n in zip(axes, kernel.shape, strict=False)}
    for axis, window in windows.items():  # Every pixel that a window reaches, and what the strides skip after it.
        bounds[axis] = bounds[axis] * strides[axis] + window - 1
    whole = node(current().constant(bounds, shape.dtype), kernel, filled(x, 0, axes), **_unpadded(node))
    result = bounded(whole, sizes_of(x)[0])
    for axis, window in windows.items():
        result = moves.sliced(result, axis, _edges(node, axis, sizes[axis], window)[0], sizes[axis])
    return result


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
