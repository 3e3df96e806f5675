"""Ops whose result has a size that depends on data. XLA takes them if that size is given a bound."""

from collections.abc import Callable

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import expands, known, required, shape_of
from tfcompile_py.frontends.tensorflow.specialize.scratch import spans
from tfcompile_py.frontends.tensorflow.specialize.scratch.lists import bounded
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Refusal, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

# Ops whose outputs hold only elements of their first input.
_SELECTING_OPS = (
    *("Reshape", "Squeeze", "ExpandDims", "StridedSlice", "Slice", "Gather", "GatherV2", "ReverseV2", "Tile"),
    *("DynamicPartition", "XlaSetDynamicDimensionSize"),
)


def greatest_element(ids: tf.Tensor) -> int | None:
    """Return a bound on the elements of an integer tensor, if the ops that made it prove one."""
    while known(ids) is None and (
        ids.op.type in _SELECTING_OPS
        or (ids.op.type, ids.value_index) == ("TopKV2", 0)
        or (ids.op.type == "Cast" and not ids.op.inputs[0].dtype.is_floating)
    ):
        ids = ids.op.inputs[0]
    if (values := known(ids)) is not None:
        return int(values.max(initial=-1))
    op, inputs = ids.op.type, list(ids.op.inputs)
    if ids.dtype.is_bool or ids.dtype.size == 1:
        return 1 if ids.dtype.is_bool else ids.dtype.max
    if op in ("Minimum", "Maximum"):
        bounds = [bound for bound in map(greatest_element, inputs) if bound is not None]
        return min(bounds, default=None) if op == "Minimum" else max(bounds) if len(bounds) == 2 else None
    if op in ("ClipByValue", "FloorMod"):
        return greatest_element(inputs[-1])
    if op == "Cumsum" and (step := greatest_element(inputs[0])) is not None and ids.shape.is_fully_defined():
        return step * ids.shape.num_elements()
    is_index = op in ("ArgMax", "ArgMin", "Where") or (op.startswith(("Unique", "TopK")) and ids.value_index == 1)
    return inputs[0].shape.num_elements() if is_index else None


def compacted(rows: tf.Tensor, is_kept: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Move the kept rows to the front, in order; return the result and their number."""
    count = shape_of(is_kept)[0]
    ones = tf.cast(is_kept, tf.int32)
    targets = tf.where(is_kept, tf.cumsum(ones, exclusive=True), count)
    sources = tf.math.unsorted_segment_sum(tf.range(count), targets, count + 1)[:count]
    return tf.gather(rows, sources), tf.reduce_sum(ones)


@expands("UniqueWithCounts", "UniqueWithCountsV2")
def unique_with_counts(tensor: tf.Tensor, axes: tf.Tensor | None = None, *, out_idx: tf.DType) -> list[tf.Tensor]:
    axis = (
        0 if axes is None or axes.shape.num_elements() == 0 else int(required(axes, "axis").item()) % tensor.shape.rank
    )
    distinct, index = tf.raw_ops.UniqueV2(x=tensor, axis=[axis], out_idx=tf.int32)
    counts = tf.math.unsorted_segment_sum(tf.ones_like(index, out_idx), index, shape_of(tensor)[axis])
    return [distinct, tf.cast(index, out_idx), bounded(counts, tf.reduce_max(index) + 1)]


@expands("ListDiff")
def list_diff(x: tf.Tensor, y: tf.Tensor, *, out_idx: tf.DType) -> list[tf.Tensor]:
    """XLA's kernel takes only constants."""
    is_kept = tf.reduce_all(tf.not_equal(x[:, None], y), 1)
    index, count = compacted(tf.range(shape_of(x)[0], dtype=out_idx), is_kept)
    return [bounded(tf.gather(x, index), count), bounded(index, count)]


def constant_offset(end: tf.Tensor, start: tf.Tensor) -> np.ndarray | None:
    """Return the constant c if `end` was computed as `start + c`."""
    if end.op.type not in ("Add", "AddV2"):
        return None
    left, right = end.op.inputs
    return known(right) if left is start else known(left) if right is start else None


@expands("Range")
def arange(start: tf.Tensor, limit: tf.Tensor, delta: tf.Tensor) -> tf.Tensor | None:
    first, step, trace = known(start), known(delta), current()
    if not start.dtype.is_integer or step is None or step <= 0 or known(limit) is not None:
        return None
    if (width := constant_offset(limit, start)) is not None:
        return start + trace.constant(np.arange(0, int(width), int(step)), start.dtype)
    last = spans.greatest(trace, limit)
    if first is None or last is None:
        trace.missing_bounds += 1  # A loop around it may find a bound.
        return None
    return bounded(tf.range(start, max(last, first), delta), tf.maximum((limit - start + delta - 1) // delta, 0))


def entries_of(vector: tf.Tensor) -> list[tf.Tensor] | None:
    if (values := known(vector)) is not None:
        return [current().constant(value) for value in values]
    return list(vector.op.inputs) if vector.op.type == "Pack" else None


@expands("SparseToDense", ignoring=["validate_indices"])
def sparse_to_dense(indices: tf.Tensor, shape: tf.Tensor, values: tf.Tensor, default: tf.Tensor) -> tf.Tensor | None:
    sizes = entries_of(shape) if known(shape) is None else None
    bounds = [spans.greatest(current(), size) for size in sizes or []]
    if sizes is None or None in bounds:
        return None
    dense = tf.raw_ops.SparseToDense(
        sparse_indices=indices,
        output_shape=tf.constant(bounds, shape.dtype),
        sparse_values=values,
        default_value=default,
    )
    for axis, size in enumerate(sizes):
        dense = bounded(dense, size, axis)
    return dense


def _counted(count: Callable[[int], tf.Tensor], size: tf.Tensor) -> tf.Tensor:
    """`tf.math.bincount` computes the number of bins from the data, even when it has limits."""
    least, most = spans.span_of(current(), size)
    if not np.isfinite(most):
        raise Refusal("its number of bins depends on data, and has no known bound. Give it a maxlength.")
    counts = count(int(most))
    return counts if least == most else bounded(counts, size, counts.shape.rank - 1)


@expands("Bincount")
def bincount(values: tf.Tensor, size: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return dense_bincount(tf.reshape(values, [-1]), size, tf.reshape(weights, [-1]), binary_output=False)


@expands("DenseBincount")
def dense_bincount(values: tf.Tensor, size: tf.Tensor, weights: tf.Tensor, *, binary_output: bool) -> tf.Tensor:
    def count(bins: int) -> tf.Tensor:
        return tf.raw_ops.DenseBincount(input=values, size=bins, weights=weights, binary_output=binary_output)

    return _counted(count, size)


@expands("DynamicStitch", "ParallelDynamicStitch")
def stitch(indices: list[tf.Tensor], data: list[tf.Tensor]) -> tf.Tensor | None:
    """XLA's kernel takes only constant indices. A row that no index names is undefined, which bounds the size."""
    if all(known(part) is not None for part in indices):
        return None
    source = indices[0].op
    is_partition = source.type == "DynamicPartition" and set(indices) == set(source.outputs)
    all_indices = known(source.inputs[0]) if is_partition else None  # As in a lookup in a sharded embedding.
    rows = sum(int(np.prod(shape_of(part))) for part in indices) if all_indices is None else int(all_indices.max()) + 1
    row_shape = data[0].shape[indices[0].shape.rank :]
    result = tf.zeros([rows, *row_shape], data[0].dtype)
    for part, values in zip(indices, data, strict=True):
        result = tf.tensor_scatter_nd_update(result, tf.expand_dims(part, -1), values)
    if all_indices is not None:
        return result
    return bounded(result, tf.minimum(tf.reduce_max([tf.reduce_max(part) for part in indices]) + 1, rows))
