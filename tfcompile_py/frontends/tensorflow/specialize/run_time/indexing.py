"""Gathers, scatters and segments. An index in the padding is made one that XLA drops."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import required
from tfcompile_py.frontends.tensorflow.specialize.run_time.selections import Part
from tfcompile_py.frontends.tensorflow.specialize.run_time.table import Node, need_fixed, treats
from tfcompile_py.frontends.tensorflow.specialize.scratch import moves
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import (
    Array,
    agreed,
    bounds_of,
    data_of,
    filled,
    full,
    like,
    padded,
    positions,
    resized,
    resized_along,
    sizes_of,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import (
    NoBound,
    Size,
    as_tensor,
    bound_of,
    entries_of,
    product,
    settled,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Refusal, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


def _nowhere(indices: Array) -> tf.Tensor:
    """Return signed indices, with -1 in the padding."""
    return filled(like(indices, tf.cast(data_of(indices), tf.int64)) if indices.dtype.is_unsigned else indices, -1)


def _leading(x: Array, count: int) -> list[int | None]:
    """Label the first axes with their numbers."""
    return [axis if axis < count else None for axis in range(x.shape.rank)]


def _not_empty(x: Array, axes: Sequence[int]) -> tf.Tensor:
    """Indices that are all padding may meet an empty axis, which XLA rejects."""
    return resized(data_of(x), [max(bound, axis in axes) for axis, bound in enumerate(bounds_of(x))])


@treats("Gather", "GatherV2", takes=[0, 1])
def gather(node: Node, x: Array, indices: Array, *axis: tf.Tensor) -> Array:
    along = int(required(axis[0], "axis")) % x.shape.rank if axis else 0
    batch = node.attrs.get("batch_dims", 0)
    batch += indices.shape.rank if batch < 0 else 0
    (x, indices), _ = agreed([x, indices], [_leading(x, batch), _leading(indices, batch)])
    sizes = sizes_of(x)
    data = node(_not_empty(x, [along]), data_of(indices), *axis)
    return padded(data, [*sizes[:along], *sizes_of(indices)[batch:], *sizes[along + 1 :]])


@treats("ResourceGather", axes="Any of the indices", takes=[1])
def gather_from_variable(node: Node, handle: tf.Tensor, indices: Array) -> Array:
    batch = node.attrs["batch_dims"]
    need_fixed(indices, range(batch % (indices.shape.rank + 1)))
    data = node(handle, data_of(indices))
    return padded(data, [*sizes_of(indices), *bounds_of(data)[indices.shape.rank :]])


@treats("GatherNd", axes="Any but the last of the indices")
def gather_nd(node: Node, x: Array, indices: Array) -> Array:
    need_fixed(indices, [-1])
    *outer, depth = sizes_of(indices)
    return padded(node(_not_empty(x, range(depth)), data_of(indices)), [*outer, *sizes_of(x)[depth:]])


def _scattered(target: Array, indices: Array, updates: Array) -> tuple[Array, tf.Tensor, tf.Tensor]:
    """Return the target, indices and updates of a scatter by index vectors, with bounds that agree."""
    if indices.shape.rank == 1:
        indices = moves.with_new_axis(indices, 1)
    need_fixed(indices, [-1])
    outer, depth = indices.shape.rank - 1, indices.shape[-1]
    inner = list(range(depth - target.shape.rank, 0))
    labels = [[None] * depth + inner, _leading(indices, outer), [*range(outer), *inner]]
    (target, indices, updates), _ = agreed([target, indices, updates], labels)
    return target, _nowhere(indices), data_of(updates)


@treats(
    *(f"TensorScatter{kind}" for kind in ("Update", "Add", "Sub", "Min", "Max")),
    axes="Any but the last of the indices",
)
def tensor_scatter(node: Node, target: Array, indices: Array, updates: Array) -> Array:
    target, places, values = _scattered(target, indices, updates)
    return like(target, node(data_of(target), places, values)) if all(bounds_of(target)) else target


@treats("ScatterNd", axes="Any but the last of the indices", takes=[0, 1], sized_by=[2])
def scatter_nd(node: Node, indices: Array, updates: Array, shape: tf.Tensor) -> Array:
    sizes = entries_of(shape)
    target, places, values = _scattered(_blank(sizes, 0, updates.dtype), indices, updates)
    return like(target, node(places, values, tf.constant(bounds_of(target), places.dtype)))


def _blank(sizes: Sequence[Size], value: Any, dtype: tf.DType) -> Array:
    return padded(full([bound_of(size) for size in sizes], value, dtype), sizes)


@treats(
    *(f"ResourceScatter{kind}" for kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max")),
    axes="Any of the indices",
    takes=[1, 2],
)
def scatter_into_variable(node: Node, handle: tf.Tensor, indices: Array, updates: Array) -> list[tf.Tensor]:
    rank = indices.shape.rank
    (indices, updates), _ = agreed([indices, updates], [range(rank), _leading(updates, rank)])
    need_fixed(updates, range(rank, updates.shape.rank))
    return node.run(handle, _nowhere(indices), data_of(updates))


@treats("SparseToDense", takes=[0, 2], sized_by=[1])
def sparse_to_dense(node: Node, indices: Array, shape: tf.Tensor, values: Array, default: tf.Tensor) -> Array:
    while indices.shape.rank < 2:
        indices = moves.with_new_axis(indices, -1)
    if not values.shape.rank:
        values = padded(tf.broadcast_to(values, bounds_of(indices)[:1]), sizes_of(indices)[:1])
    target, places, updates = _scattered(_blank(entries_of(shape), default, default.dtype), indices, values)
    return like(target, tf.tensor_scatter_nd_update(data_of(target), places, updates))


@treats("InvertPermutation")
def invert_permutation(node: Node, x: Array) -> Array:
    order = tf.cast(positions(bounds_of(x)[0]), x.dtype)
    return like(x, tf.tensor_scatter_nd_update(order, _nowhere(x)[:, None], order))


def _segmented(data: Array, ids: Array) -> tuple[tf.Tensor, Array, list[Size]]:
    """Return data and ids with bounds that agree, and the sizes of one segment's result."""
    rank = ids.shape.rank
    (data, ids), _ = agreed([data, ids], [_leading(data, rank), range(rank)])
    return data_of(data), ids, sizes_of(data)[rank:]


@treats(*(f"UnsortedSegment{kind}" for kind in ("Sum", "Prod", "Min", "Max")), takes=[0, 1], sized_by=[2])
def unsorted_segments(node: Node, data: Array, ids: Array, num_segments: tf.Tensor) -> Array:
    (rows, ids, inner), (count,) = _segmented(data, ids), entries_of(num_segments)
    return padded(node(rows, _nowhere(ids), as_tensor(bound_of(count), num_segments.dtype)), [count, *inner])


@treats(*(f"Segment{kind}" for kind in ("Sum", "Prod", "Mean", "Min", "Max")))
def sorted_segments(node: Node, data: Array, ids: Array) -> Array:
    rows, ids, inner = _segmented(data, ids)
    result = node(rows, _nowhere(ids))
    return padded(data_of(result), [sizes_of(result)[0], *inner])


@treats(
    *(f"SparseSegment{kind}{form}" for kind in ("Sum", "Mean", "SqrtN") for form in ("", "WithNumSegments")),
    takes=[0, 1, 2],
)
def sparse_segments(node: Node, data: Array, indices: Array, ids: Array, *num_segments: tf.Tensor) -> Array:
    (indices, ids), _ = agreed([indices, ids], ["n", "n"])
    result = node(_not_empty(data, [0]), data_of(indices), _nowhere(ids), *num_segments)
    return padded(data_of(result), [sizes_of(result)[0], *sizes_of(data)[1:]])


@treats("Bincount", "DenseBincount", takes=[0, 2])
def bincount(node: Node, values: Array, size: tf.Tensor, weights: Array) -> Array:
    if weights.shape.num_elements() != 0:
        (values, weights), _ = agreed([values, weights], [range(values.shape.rank)] * 2)
    result = node(filled(values, values.dtype.max), size, data_of(weights))
    return padded(data_of(result), [*sizes_of(values)[: result.shape.rank - 1], sizes_of(result)[-1]])


@treats("HistogramFixedWidth", takes=[0])
def histogram(node: Node, values: Array, value_range: tf.Tensor, nbins: tf.Tensor) -> Array:
    """The padding is counted in the first bin, and taken out again."""
    counts = node(filled(values, value_range[0]), value_range, nbins)
    surplus = as_tensor(math.prod(bounds_of(values)) - product(sizes_of(values)), counts.dtype)
    return counts - tf.one_hot(0, counts.shape[0], dtype=counts.dtype) * surplus


@treats("DynamicStitch", "ParallelDynamicStitch", axes="Any, if the indices have a bound", sized_by=[])
def stitch(node: Node, *inputs: Array) -> Array:
    """XLA's kernel takes only constant indices."""
    indices, parts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    count = _stitched_count(indices)
    inner = sizes_of(parts[0])[indices[0].shape.rank :]
    try:
        result = _blank([count, *inner], 0, parts[0].dtype)
    except NoBound:
        raise Refusal(
            "the size of its result is its greatest index, which has no known bound. "
            "Limit the indices with tf.minimum(indices, n - 1)."
        ) from None
    for places, part in zip(indices, parts, strict=True):
        result, vectors, values = _scattered(
            result, moves.with_new_axis(moves.with_new_axis(places, 0), -1), moves.with_new_axis(part, 0)
        )
        result = like(result, tf.tensor_scatter_nd_update(data_of(result), vectors, values))
    return result


def _stitched_count(indices: Sequence[Array]) -> Size:
    """All the parts of a partition have the greatest index of the whole, as in a lookup in a sharded embedding."""
    first = indices[0]
    if isinstance(first, Part) and set(indices) == set(first.siblings):
        indices = [first.whole]
    greatest = [tf.cast(tf.reduce_max(filled(part, -1)), tf.int32) for part in indices if all(bounds_of(part))]
    return settled(reduce(tf.maximum, greatest, as_tensor(-1)) + 1)


@treats("SparseTensorDenseAdd", takes=[0, 1, 3])
def add_to_dense(node: Node, indices: Array, values: Array, shape: tf.Tensor, dense: Array) -> Array:
    dense, places, updates = _scattered(dense, indices, values)
    return like(dense, tf.tensor_scatter_nd_add(data_of(dense), places, updates))


def _sparse(indices: Array, values: Array, shape: tf.Tensor) -> tuple[list[tf.Tensor], list[Size]]:
    """Return a static sparse tensor whose padding is zeros outside it, and its live sizes."""
    need_fixed(indices, [1])
    (indices, values), _ = agreed([indices, values], [["n", None], "n"])
    sizes = entries_of(shape)
    bounds = current().constant([bound_of(size) for size in sizes], tf.int64)
    return [filled(indices, -1), filled(values, 0), bounds], sizes


@treats("SparseTensorDenseMatMul", takes=[0, 1, 3], sized_by=[2])
def sparse_matmul(node: Node, indices: Array, values: Array, shape: tf.Tensor, dense: Array) -> Array:
    sparse, sizes = _sparse(indices, values, shape)
    inner, columns = int(node.attrs["adjoint_b"]), sizes_of(dense)[not node.attrs["adjoint_b"]]
    data = resized_along(data_of(dense), inner, int(required(sparse[2], "a_shape")[int(not node.attrs["adjoint_a"])]))
    return padded(node(*sparse, data), [sizes[node.attrs["adjoint_a"]], columns])


@treats("SparseReduceSum", takes=[0, 1], sized_by=[2])
def sparse_sum(node: Node, indices: Array, values: Array, shape: tf.Tensor, axes: tf.Tensor) -> Array:
    sparse, sizes = _sparse(indices, values, shape)
    summed = set((required(axes, "reduction_axes").ravel() % len(sizes)).tolist())
    kept = [1 if axis in summed else n for axis, n in enumerate(sizes) if node.attrs["keep_dims"] or axis not in summed]
    return padded(node(*sparse, axes), kept)


@treats("SparseReorder", axes="The number of values", takes=[0, 1])
def sparse_reorder(node: Node, indices: Array, values: Array, shape: tf.Tensor) -> list[Array]:
    need_fixed(indices, [1])
    (indices, values), _ = agreed([indices, values], [["n", None], "n"])
    new_indices, new_values = node.run(filled(indices, shape), data_of(values), shape)
    return [like(indices, new_indices), like(values, new_values)]
