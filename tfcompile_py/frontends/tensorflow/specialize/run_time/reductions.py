"""Reductions, scans and order statistics. Padding is filled with a value that changes nothing."""

from collections.abc import Callable

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import required
from tfcompile_py.frontends.tensorflow.specialize.run_time.table import Node, treats
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import (
    Array,
    agreed,
    bounds_of,
    broadcast,
    data_of,
    filled,
    highest,
    like,
    lowest,
    padded,
    resized_along,
    run_time_axes,
    sizes_of,
    with_axis,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import Size, as_tensor, product, same, settled, span
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_NEUTRAL: dict[str, Callable[[tf.DType], float]] = {
    **dict.fromkeys(("Sum", "Any", "EuclideanNorm", "Cumsum"), lambda _: 0),
    **dict.fromkeys(("Prod", "All", "Cumprod"), lambda _: 1),
    **dict.fromkeys(("Max", "ArgMax"), lowest),
    **dict.fromkeys(("Min", "ArgMin"), highest),
    "CumulativeLogsumexp": lambda dtype: dtype.min,
}


def _axes(x: Array, axes: tf.Tensor) -> set[int]:
    return {axis % x.shape.rank for axis in required(axes, "axis").ravel().tolist()}


def _without(x: Array, axes: set[int], keep_dims: bool) -> list[Size]:
    return [1 if axis in axes else size for axis, size in enumerate(sizes_of(x)) if keep_dims or axis not in axes]


@treats("Sum", "Prod", "Max", "Min", "All", "Any", "EuclideanNorm", "ArgMax", "ArgMin", takes=[0])
def reduction(node: Node, x: Array, axis: tf.Tensor) -> Array:
    """Of equal extremes the first wins, so padding never does."""
    axes = _axes(x, axis)
    data = node(filled(x, _NEUTRAL[node.op](x.dtype), axes), axis)
    return padded(data, _without(x, axes, node.attrs.get("keep_dims", False)))


def mean_of(x: Array, axes: set[int], keep_dims: bool) -> Array:
    wide = tf.int64 if x.dtype.is_integer else tf.float32 if x.dtype.size == 2 else x.dtype
    total = tf.reduce_sum(tf.cast(filled(x, 0, axes), wide), sorted(axes), keep_dims)
    count = as_tensor(product(sizes_of(x)[axis] for axis in axes))
    if x.dtype.is_integer:
        data = tf.truncatediv(total, tf.cast(tf.maximum(count, 1), wide))
    else:
        data = total / tf.cast(tf.cast(count, wide.real_dtype), wide)
    return padded(tf.cast(data, x.dtype), _without(x, axes, keep_dims))


@treats("Mean", takes=[0])
def mean(node: Node, x: Array, axis: tf.Tensor) -> Array:
    axes, keep_dims = _axes(x, axis), node.attrs["keep_dims"]
    if axes.isdisjoint(run_time_axes(x)):
        return padded(node(data_of(x), axis), _without(x, axes, keep_dims))
    return mean_of(x, axes, keep_dims)


@treats("L2Loss")
def l2_loss(node: Node, x: Array) -> Array:
    return node(filled(x, 0))


@treats("Cumsum", "Cumprod", "CumulativeLogsumexp", takes=[0])
def scan(node: Node, x: Array, axis: tf.Tensor) -> Array:
    return like(x, node(filled(x, _NEUTRAL[node.op](x.dtype), _axes(x, axis)), axis))


@treats("Softmax", "LogSoftmax")
def softmax(node: Node, x: Array) -> Array:
    return like(x, node(filled(x, -np.inf, [-1])))


@treats("SoftmaxCrossEntropyWithLogits")
def cross_entropy(node: Node, logits: Array, labels: Array) -> list[Array]:
    (logits, labels), sizes = broadcast([logits, labels])
    bounds = np.maximum(bounds_of(logits), bounds_of(labels)).tolist()
    logits, labels = (padded(tf.broadcast_to(data_of(x), bounds), sizes) for x in (logits, labels))
    logs = tf.nn.log_softmax(filled(logits, -np.inf, [1]))
    losses = tf.reduce_sum(filled(like(logits, -logs * data_of(labels)), 0, [1]), 1)
    return [padded(losses, sizes[:1]), like(logits, tf.exp(logs) - data_of(labels))]


@treats("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(node: Node, logits: Array, labels: Array) -> list[Array]:
    (logits, labels), _ = agreed([logits, labels], ["nc", "n"])
    targets = like(logits, tf.one_hot(data_of(labels), bounds_of(logits)[1], dtype=logits.dtype))
    logs = tf.nn.log_softmax(filled(logits, -np.inf, [1]))
    losses = -tf.gather(logs, data_of(labels), batch_dims=1)
    return [like(labels, losses), like(logits, tf.exp(logs) - data_of(targets))]


@treats("TopKV2", takes=[0], sized_by=[1])
def top_k(node: Node, x: Array, k: tf.Tensor) -> list[Array]:
    """Of equal values the first comes first, so padding comes last."""
    count = settled(k)
    most = count if isinstance(count, int) else int(min(span(count)[1], bounds_of(x)[-1]))
    least = max(span(data_of(x))[0], lowest(x.dtype)) if x.dtype.is_integer else -np.inf  # Keeps the values' span.
    data = resized_along(filled(x, least, [-1]), -1, max(most, bounds_of(x)[-1]))
    return [with_axis(x, -1, result, count) for result in node.run(data, as_tensor(max(most, 0), k.dtype))]


@treats("NthElement", takes=[0])
def nth_element(node: Node, x: Array, n: tf.Tensor) -> Array:
    last = (lowest if node.attrs["reverse"] else highest)(x.dtype)
    return padded(node(filled(x, last, [-1]), n), sizes_of(x)[:-1])


@treats("InTopKV2", "InTopK", takes=[0, 1])
def in_top_k(node: Node, scores: Array, targets: Array, *k: tf.Tensor) -> Array:
    (scores, targets), sizes = agreed([scores, targets], ["nc", "n"])
    found = node(filled(scores, scores.dtype.min, [1]), data_of(targets), *k)
    return like(targets, found & (data_of(targets) < as_tensor(sizes["c"], targets.dtype)))


@treats("LowerBound", "UpperBound")
def search(node: Node, rows: Array, values: Array) -> Array:
    (rows, values), sizes = agreed([rows, values], ["bn", "bm"])
    found = node(filled(rows, highest(rows.dtype), [1]), data_of(values))
    return like(values, tf.minimum(found, as_tensor(sizes["n"], found.dtype)))


@treats("AdjustContrastv2", takes=[0])
def adjust_contrast(node: Node, images: Array, factor: tf.Tensor) -> Array:
    rank = images.shape.rank
    means = data_of(mean_of(images, {rank - 3, rank - 2}, keep_dims=True))
    return like(images, (data_of(images) - means) * tf.cast(factor, images.dtype) + means)


@treats("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(node: Node, x: Array, *vectors: Array) -> list[Array]:
    channels = 1 if node.attrs["data_format"].startswith("NC") else x.shape.rank - 1
    labels = [[None if same(sizes_of(vector)[0], 0) else channels] for vector in vectors]
    (x, *tied), sizes = agreed([x, *vectors], [range(x.shape.rank), *labels])
    others = set(range(x.shape.rank)) - {channels}
    if not node.attrs["is_training"] or others.isdisjoint(run_time_axes(x)):
        y, *rest = node.run(data_of(x), *map(data_of, tied))
    else:
        y, *rest = _normalised_in_training(node, x, others, *map(data_of, tied))
    return [like(x, y), *(padded(vector, [sizes[channels]]) for vector in rest[:2]), *rest[2:]]


def _normalised_in_training(node: Node, x: Array, axes: set[int], *vectors: tf.Tensor) -> list[tf.Tensor]:
    scale, offset, *running = vectors
    wide = tf.cast(data_of(x), scale.dtype)
    means = data_of(mean_of(like(x, wide), axes, keep_dims=True))
    variances = data_of(mean_of(like(x, tf.square(wide - means)), axes, keep_dims=True))
    moments = [tf.reshape(moment, [-1]) for moment in (means, variances)]
    y, _, _, *reserved = node.run(data_of(x), scale, offset, *moments, is_training=False)
    count = tf.cast(product(sizes_of(x)[axis] for axis in axes), scale.dtype)
    moments[1] *= count / tf.maximum(count - 1, 1)
    if (factor := node.attrs["exponential_avg_factor"]) != 1:
        moments = [old * (1 - factor) + new * factor for old, new in zip(running, moments, strict=True)]
    return [y, *moments, *reserved]
