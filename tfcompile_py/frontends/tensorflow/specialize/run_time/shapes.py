"""Ops that report sizes, that rearrange axes, and that make a tensor of a given size."""

import itertools
import math
from typing import Any

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import known, required
from tfcompile_py.frontends.tensorflow.specialize.run_time.table import Node, treats
from tfcompile_py.frontends.tensorflow.specialize.scratch import moves
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import (
    Array,
    agreed,
    bounded,
    bounds_of,
    conformed,
    data_of,
    filled,
    like,
    padded,
    positions,
    resized,
    resized_along,
    run_time_axes,
    sizes_of,
    with_axis,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import (
    as_tensor,
    bound_of,
    entries_of,
    greater,
    product,
    same,
    settled,
    shape_vector,
    span,
    steps_in,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Refusal, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


@treats("Shape", "ShapeN")
def shapes(node: Node, *inputs: Array) -> list[tf.Tensor]:
    return [shape_vector(sizes_of(x), node.attrs["out_type"]) for x in inputs]


@treats("Size")
def size_of(node: Node, x: Array) -> tf.Tensor:
    return as_tensor(product(sizes_of(x)), node.attrs["out_type"])


@treats("Rank")
def rank_of(node: Node, x: Array) -> tf.Tensor:
    return as_tensor(x.shape.rank)


@treats("EnsureShape")
def ensure_shape(node: Node, x: Array) -> Array:
    return conformed(x, node.attrs["shape"])


@treats("Reshape", takes=[0], sized_by=[1])
def reshape(node: Node, x: Array, shape: tf.Tensor) -> Array:
    return moves.reshaped(x, entries_of(shape))


@treats("ExpandDims", takes=[0])
def expand_dims(node: Node, x: Array, axis: tf.Tensor) -> Array:
    return moves.with_new_axis(x, required(axis, "dim").item())


@treats("Squeeze", axes="Any, if the axes to remove are listed")
def squeeze(node: Node, x: Array) -> Array:
    sizes = sizes_of(x)
    axes = {axis % len(sizes) for axis in node.attrs["squeeze_dims"]}
    if not axes and any(span(sizes[axis])[0] <= 1 for axis in run_time_axes(x)):
        raise Refusal(
            f"the rank of its result depends on data, for its input has the shape {x.shape}. "
            "List the axes to remove, as in tf.squeeze(x, axis=1)."
        )
    axes = axes or {axis for axis, size in enumerate(sizes) if same(size, 1)}
    data = resized(data_of(x), [1 if axis in axes else bound for axis, bound in enumerate(bounds_of(x))])
    kept = [size for axis, size in enumerate(sizes) if axis not in axes]
    return padded(tf.squeeze(data, sorted(axes)) if axes else data, kept)


@treats("Transpose", "ConjugateTranspose", takes=[0])
def transpose(node: Node, x: Array, order: tf.Tensor) -> Array:
    return padded(node(data_of(x), order), [sizes_of(x)[axis] for axis in required(order, "perm")])


@treats("Fill", "RandomUniform", "RandomStandardNormal", "RandomUniformInt", "TruncatedNormal", takes=[], sized_by=[0])
def of_a_shape(node: Node, shape: tf.Tensor, *rest: tf.Tensor) -> Array:
    sizes = entries_of(shape)
    return padded(node(current().constant(np.array([*map(bound_of, sizes)]), shape.dtype), *rest), sizes)


@treats("BroadcastTo", takes=[0], sized_by=[1])
def broadcast_to(node: Node, x: Array, shape: tf.Tensor) -> Array:
    sizes, data = entries_of(shape), data_of(x)
    for axis, own in enumerate(sizes_of(x), -x.shape.rank):
        if isinstance(own, int) and own != 1:
            sizes[axis] = own
        elif not isinstance(own, int):
            data = resized_along(data, axis, bound_of(sizes[axis]))
            if own is not sizes[axis]:
                data = tf.where(tf.equal(own, 1), resized_along(data, axis, 1), data)
    return padded(tf.broadcast_to(data, [bound_of(size) for size in sizes]), sizes)


@treats("Tile", takes=[0], sized_by=[1])
def tile(node: Node, x: Array, multiples: tf.Tensor) -> Array:
    counts = entries_of(multiples)
    for axis, (own, count) in enumerate(zip(sizes_of(x), counts, strict=True)):
        size = settled(product([own, count]))
        if same(count, 1):
            continue
        if isinstance(own, int):
            repeats = [bound_of(count) if other == axis else 1 for other in range(len(counts))]
            x = with_axis(x, axis, tf.tile(data_of(x), repeats), size)
        else:
            x = moves.taken(x, axis, positions(bound_of(size)) % greater(own, 1), size)
    return x


@treats("Range", takes=[], sized_by=[])
def arange(node: Node, start: tf.Tensor, limit: tf.Tensor, delta: tf.Tensor) -> Array:
    if start.dtype.is_floating:
        count = settled(tf.cast(tf.math.ceil(tf.abs((limit - start) / delta)), tf.int32))
    elif (step := known(delta)) is not None and step:
        extent = limit - start if step > 0 else start - limit
        count = steps_in(settled(extent), abs(int(step)))
    else:
        count = steps_in(settled(tf.abs(limit - start) + tf.abs(delta) - 1) // greater(settled(tf.abs(delta)), 1), 1)
    return padded(start + tf.cast(positions(bound_of(count)), start.dtype) * delta, [count])


@treats("OneHot", takes=[0], sized_by=[1])
def one_hot(node: Node, indices: Array, depth: tf.Tensor, on: tf.Tensor, off: tf.Tensor) -> Array:
    sizes, count = sizes_of(indices), settled(depth)
    sizes.insert(node.attrs["axis"] % (len(sizes) + 1), count)
    return padded(node(data_of(indices), as_tensor(bound_of(count)), on, off), sizes)


@treats("ConcatV2")
def concat(node: Node, *inputs: Array) -> Array:
    return moves.concatenated(inputs[:-1], int(required(inputs[-1], "axis")))


@treats("Concat")
def old_concat(node: Node, axis: tf.Tensor, *inputs: Array) -> Array:
    return concat(node, *inputs, axis)


@treats("Pack")
def pack(node: Node, *inputs: Array) -> Array:
    operands, _ = agreed(inputs, [range(x.shape.rank) for x in inputs])
    sizes = sizes_of(operands[0])
    sizes.insert(node.attrs["axis"] % (len(sizes) + 1), len(inputs))
    return padded(node(*map(data_of, operands)), sizes)


@treats("Unpack")
def unpack(node: Node, x: Array) -> list[Array]:
    x = bounded(x, node.attrs["num"], node.attrs["axis"])
    sizes = sizes_of(x)
    del sizes[node.attrs["axis"]]
    return [padded(data, sizes) for data in node.run(data_of(x))]


@treats("Pad", "PadV2", takes=[0], sized_by=[1])
def pad(node: Node, x: Array, paddings: tf.Tensor, value: Any = 0) -> Array:
    edges = entries_of(paddings)
    for axis in range(x.shape.rank):
        x = moves.extended(x, axis, edges[2 * axis], edges[2 * axis + 1], value)
    return x


@treats("MirrorPad", takes=[0], sized_by=[1])
def mirror_pad(node: Node, x: Array, paddings: tf.Tensor) -> Array:
    edges, repeats = entries_of(paddings), int(node.attrs["mode"] == "SYMMETRIC")
    for axis, own in enumerate(sizes_of(x)):
        before, after = edges[2 * axis : 2 * axis + 2]
        if not (same(before, 0) and same(after, 0)):
            size = settled(before + own + after)
            index = positions(int(min(span(size)[1], 3 * bounds_of(x)[axis]))) - before
            index = tf.where(index < 0, -index - repeats, tf.where(index < own, index, 2 * own - 2 + repeats - index))
            x = moves.taken(x, axis, index, size)
    return x


@treats("ReverseV2", takes=[0])
def reverse(node: Node, x: Array, axes: tf.Tensor) -> Array:
    for axis in required(axes, "axis").tolist():
        size = sizes_of(x)[axis]
        x = moves.sliced(x, axis % x.shape.rank, size - 1, size, -1)
    return x


@treats("Roll", takes=[0])
def roll(node: Node, x: Array, shifts: tf.Tensor, axes: tf.Tensor) -> Array:
    for axis, shift in zip(required(axes, "axis").ravel().tolist(), entries_of(shifts), strict=True):
        size = sizes_of(x)[axis]
        x = moves.taken(x, axis, (positions(bounds_of(x)[axis]) - shift) % greater(size, 1), size)
    return x


@treats("ReverseSequence")
def reverse_sequence(node: Node, x: Array, lengths: Array) -> Array:
    rank = x.shape.rank
    (x, lengths), _ = agreed([x, lengths], [range(rank), [node.attrs["batch_dim"] % rank]])
    return like(x, node(data_of(x), filled(lengths, 0)))


@treats("SpaceToBatchND", takes=[0], sized_by=[2])
def space_to_batch(node: Node, x: Array, block_shape: tf.Tensor, paddings: tf.Tensor) -> Array:
    blocks, edges = required(block_shape, "block_shape").tolist(), entries_of(paddings)
    for axis in range(len(blocks)):
        x = moves.extended(x, axis + 1, edges[2 * axis], edges[2 * axis + 1], 0)
    batch, *sizes = sizes_of(x)
    count, rest = len(blocks), sizes[len(blocks) :]
    outer = [settled(size // block) for size, block in zip(sizes, blocks, strict=False)]
    x = moves.reshaped(x, [batch, *itertools.chain(*zip(outer, blocks, strict=True)), *rest])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, x.shape.rank)]
    return moves.flattened(moves.transposed(x, order), count + 1)


@treats("BatchToSpaceND", takes=[0], sized_by=[2])
def batch_to_space(node: Node, x: Array, block_shape: tf.Tensor, crops: tf.Tensor) -> Array:
    blocks, edges = required(block_shape, "block_shape").tolist(), entries_of(crops)
    batch, *sizes = sizes_of(x)
    count, batch = len(blocks), settled(batch // math.prod(blocks))
    x = moves.reshaped(x, [*blocks, batch, *sizes])
    pairs = itertools.chain(*((count + 1 + axis, axis) for axis in range(count)))
    x = moves.transposed(x, [count, *pairs, *range(2 * count + 1, x.shape.rank)])
    for axis, block in enumerate(blocks, 1):
        present, (before, after) = sizes_of(x), edges[2 * axis - 2 : 2 * axis]
        x = moves.reshaped(x, [*present[:axis], product([present[axis], block]), *present[axis + 2 :]])
        x = moves.sliced(x, axis, before, settled(sizes_of(x)[axis] - before - after))
    return x
