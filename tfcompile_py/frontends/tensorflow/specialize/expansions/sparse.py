"""Sparse and ragged tensors."""

from typing import Any

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, expands, required, shape_of
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


@expands("SparseTensorDenseAdd")
def add_to_dense(indices: tf.Tensor, values: tf.Tensor, shape: tf.Tensor, dense: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_add(dense, indices, values)


@expands("SparseTensorDenseMatMul")
def matmul(
    indices: tf.Tensor, values: tf.Tensor, shape: tf.Tensor, dense: tf.Tensor, *, adjoint_a: bool, adjoint_b: bool
) -> tf.Tensor:
    row_axis = int(adjoint_a)
    rows = tf.gather(tf.linalg.adjoint(dense) if adjoint_b else dense, indices[:, 1 - row_axis])
    products = (tf.math.conj(values) if adjoint_a else values)[:, None] * rows
    return tf.math.unsorted_segment_sum(products, indices[:, row_axis], int(required(shape, "a_shape")[row_axis]))


def _strides(shape: tf.Tensor) -> tf.Tensor:
    return current().folded(tf.math.cumprod(shape, exclusive=True, reverse=True))


@expands("SparseReshape")
def reshape(indices: tf.Tensor, shape: tf.Tensor, new_shape: tf.Tensor) -> list[tf.Tensor]:
    missing = tf.reduce_prod(shape) // tf.maximum(tf.abs(tf.reduce_prod(new_shape)), 1)
    new_shape = current().folded(tf.where(new_shape < 0, missing, new_shape))
    flat = tf.reduce_sum(indices * _strides(shape), 1, keepdims=True)
    return [flat // _strides(new_shape) % new_shape, new_shape]


@expands("SparseReorder")
def reorder(indices: tf.Tensor, values: tf.Tensor, shape: tf.Tensor) -> list[tf.Tensor]:
    order = tf.math.top_k(-tf.reduce_sum(indices * _strides(shape), 1), shape_of(values)[0]).indices
    return [current().folded(tf.gather(indices, order)), tf.gather(values, order)]


def _dense_at(indices: tf.Tensor, dense: tf.Tensor) -> tf.Tensor:
    """Read a dense tensor that is broadcast to the shape of a sparse one."""
    sizes = shape_of(dense)
    return tf.gather_nd(dense, indices[:, indices.shape[1] - len(sizes) :] % sizes) if sizes else dense


expands("SparseDenseCwiseAdd")(lambda indices, values, shape, dense: values + _dense_at(indices, dense))
expands("SparseDenseCwiseMul")(lambda indices, values, shape, dense: values * _dense_at(indices, dense))


@expands("SparseReduceSum")
def reduce_sum(
    indices: tf.Tensor, values: tf.Tensor, shape: tf.Tensor, axes: tf.Tensor, *, keep_dims: bool
) -> tf.Tensor:
    sizes = required(shape, "input_shape")
    is_kept = ~np.isin(np.arange(len(sizes)), required(axes, "reduction_axes") % len(sizes))
    sums = tf.scatter_nd(indices * is_kept.astype(np.int64), values, np.where(is_kept, sizes, 1))
    return sums if keep_dims else tf.reshape(sums, sizes[is_kept])


# A ragged op with constant partitions only moves values. TensorFlow's kernel, run on row numbers, says where to.


@expands("RaggedTensorToTensor")
def ragged_to_dense(
    shape: tf.Tensor,
    values: tf.Tensor,
    default: tf.Tensor,
    partitions: list[tf.Tensor],
    *,
    row_partition_types: list[str],
) -> tf.Tensor:
    count, *inner = shape_of(values)
    sizes = required(shape, "shape")
    outer = sizes[: len(sizes) - len(inner)] if sizes.ndim else sizes
    for partition in partitions:
        required(partition, "row_partition_tensors")
    rows = _moved(
        tf.raw_ops.RaggedTensorToTensor(
            shape=outer,
            values=tf.range(count),
            default_value=count,
            row_partition_tensors=partitions,
            row_partition_types=row_partition_types,
        )
    )
    wanted = sizes[len(outer) :] if sizes.ndim else inner
    check(
        all(size in (-1, present) for size, present in zip(wanted, inner, strict=True)), "it resizes a dense dimension"
    )
    return tf.gather(tf.concat([values, tf.broadcast_to(default, [1, *inner])], 0), rows)


@expands("RaggedGather", ignoring=["OUTPUT_RAGGED_RANK"])
def ragged_gather(splits: list[tf.Tensor], values: tf.Tensor, indices: tf.Tensor) -> list[Any]:
    for split in splits:
        required(split, "params_nested_splits")
    new_splits, rows = tf.raw_ops.RaggedGather(
        params_nested_splits=splits,
        params_dense_values=tf.range(shape_of(values)[0]),
        indices=indices,
        OUTPUT_RAGGED_RANK=len(splits) + required(indices, "indices").ndim - 1,
    )
    return [*map(_moved, new_splits), tf.gather(values, _moved(rows))]


@expands("RaggedTensorToSparse")
def ragged_to_sparse(splits: list[tf.Tensor], values: tf.Tensor) -> list[tf.Tensor]:
    for split in splits:
        required(split, "rt_nested_splits")
    indices, _, shape = tf.raw_ops.RaggedTensorToSparse(
        rt_nested_splits=splits, rt_dense_values=tf.zeros(shape_of(values))
    )
    return [_moved(indices), tf.reshape(values, [-1]), _moved(shape)]


def _moved(rows: tf.Tensor) -> tf.Tensor:
    folded = current().folded(rows)
    check(folded is not rows, "its partitions do not fit its values")
    return folded
