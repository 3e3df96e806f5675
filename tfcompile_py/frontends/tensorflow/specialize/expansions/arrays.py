"""Shapes, joins, checks that are dropped, and order statistics."""

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import expands, shape_of
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


@expands("Shape")
def shape(tensor: tf.Tensor, *, out_type: tf.DType) -> tf.Tensor | None:
    return current().constant(tensor.shape.as_list(), out_type) if tensor.shape.is_fully_defined() else None


@expands("ShapeN")
def shapes(tensors: list[tf.Tensor], *, out_type: tf.DType) -> list[tf.Tensor]:
    return [tf.shape(tensor, out_type) for tensor in tensors]


@expands("Size")
def size(tensor: tf.Tensor, *, out_type: tf.DType) -> tf.Tensor | None:
    return current().constant(tensor.shape.num_elements(), out_type) if tensor.shape.is_fully_defined() else None


@expands("Rank")
def rank(tensor: tf.Tensor) -> tf.Tensor | None:
    return None if tensor.shape.rank is None else current().constant(tensor.shape.rank, tf.int32)


@expands("EnsureShape")
def ensure_shape(tensor: tf.Tensor, *, shape: tf.TensorShape) -> tf.Tensor | None:
    return tensor if tensor.shape.is_fully_defined() else None


@expands("Assert", "PrintV2", "DisableCopyOnRead", ignoring=["summarize", "output_stream", "end"])
def drop(*inputs: tf.Tensor) -> tuple[()]:
    return ()


@expands("Print", ignoring=["message", "first_n", "summarize"])
def drop_print(tensor: tf.Tensor, data: list[tf.Tensor]) -> tf.Tensor:
    return tensor


@expands("AccumulateNV2", ignoring=["shape"])
def accumulate_n(inputs: list[tf.Tensor]) -> tf.Tensor:
    return tf.add_n(inputs)


@expands("ParallelConcat", ignoring=["shape"])
def parallel_concat(values: list[tf.Tensor]) -> tf.Tensor:
    return tf.concat(values, 0)


@expands("ConjugateTranspose")
def conjugate_transpose(x: tf.Tensor, order: tf.Tensor) -> tf.Tensor | None:
    """XLA's kernel makes a real tensor complex."""
    return None if x.dtype.is_complex else tf.transpose(x, order)


@expands("NthElement")
def nth_element(tensor: tf.Tensor, n: tf.Tensor, *, reverse: bool) -> tf.Tensor:
    count = shape_of(tensor)[-1]
    descending = tf.math.top_k(tensor, count).values
    return tf.gather(descending, n if reverse else count - 1 - n, axis=-1)


expands("InplaceUpdate")(lambda x, rows, values: tf.tensor_scatter_nd_update(x, rows[:, None], values))
expands("InplaceAdd")(lambda x, rows, values: tf.tensor_scatter_nd_add(x, rows[:, None], values))
expands("InplaceSub")(lambda x, rows, values: tf.tensor_scatter_nd_sub(x, rows[:, None], values))
expands("ScatterNdNonAliasingAdd")(lambda x, indices, values: tf.tensor_scatter_nd_add(x, indices, values))


@expands("BroadcastArgs")
def broadcast_shapes(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """XLA's kernel takes only constants."""
    rank = max(*shape_of(first), *shape_of(second))
    first, second = (tf.concat([tf.ones([rank - x.shape[0]], x.dtype), x], 0) for x in (first, second))
    return tf.where(tf.equal(first, 1), second, first)
