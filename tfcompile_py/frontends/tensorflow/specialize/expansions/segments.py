"""Reductions over sorted segments, and counting."""

from collections.abc import Callable
from functools import partial

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, expands, known, required
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import Array, bounded
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import NoBound, Size, bound_of, settled
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import UnknownShape, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

Reduction = Callable[[tf.Tensor, tf.Tensor, int], tf.Tensor]


def _sizes(data: tf.Tensor, ids: tf.Tensor, count: int) -> tf.Tensor:
    """Return the number of rows in each segment, in a shape that broadcasts against the result."""
    sizes = current().folded(tf.math.unsorted_segment_sum(tf.fill(tf.shape(ids), 1), ids, count))
    return tf.reshape(sizes, [count, *[1] * (data.shape.rank - 1)])


def _mean(data: tf.Tensor, ids: tf.Tensor, count: int) -> tf.Tensor:
    divide = tf.truncatediv if data.dtype.is_integer else tf.divide
    return divide(
        tf.math.unsorted_segment_sum(data, ids, count), tf.cast(tf.maximum(_sizes(data, ids, count), 1), data.dtype)
    )


def _sqrt_n(data: tf.Tensor, ids: tf.Tensor, count: int) -> tf.Tensor:
    sizes = tf.cast(tf.maximum(_sizes(data, ids, count), 1), data.dtype)
    return tf.math.unsorted_segment_sum(data, ids, count) / tf.sqrt(sizes)


def _zero_if_empty(reduce: Reduction, data: tf.Tensor, ids: tf.Tensor, count: int) -> tf.Tensor:
    return tf.where(_sizes(data, ids, count) > 0, reduce(data, ids, count), tf.zeros([], data.dtype))


def _most(count: Size, refusal: str) -> int:
    try:
        return bound_of(count)
    except NoBound:
        raise UnknownShape(refusal) from None


def _sorted_segments(reduce: Reduction, data: tf.Tensor, ids: tf.Tensor) -> Array:
    """The result has a row for each id up to the last."""
    if (values := known(ids)) is not None:
        check(
            (values[:-1] <= values[1:]).all() and (values >= 0).all(),
            "its segment ids must be sorted, and not negative",
        )
    count = settled(tf.maximum(tf.reduce_max(ids), -1) + 1)
    most = _most(
        count,
        "the size of its result is its last segment id, which has no known bound. Make the ids a constant, "
        "limit them with tf.minimum(ids, n - 1), or use an unsorted segment op with a constant num_segments.",
    )
    return bounded(reduce(data, ids, most), count)


def _sparse_segments(
    reduce: Reduction, data: tf.Tensor, indices: tf.Tensor, ids: tf.Tensor, num_segments: tf.Tensor | None = None
) -> Array:
    rows = tf.gather(data, indices)
    if num_segments is None:
        return _sorted_segments(reduce, rows, ids)
    count = settled(num_segments)
    return bounded(reduce(rows, ids, bound_of(count)), count)


_REDUCTIONS: dict[str, Reduction] = {
    "Sum": tf.math.unsorted_segment_sum,
    "Prod": tf.math.unsorted_segment_prod,
    "Mean": _mean,
    "SqrtN": _sqrt_n,
    "Max": partial(_zero_if_empty, tf.math.unsorted_segment_max),
    "Min": partial(_zero_if_empty, tf.math.unsorted_segment_min),
}
for _name in ("Sum", "Prod", "Mean", "Max", "Min"):
    expands(f"Segment{_name}")(partial(_sorted_segments, _REDUCTIONS[_name]))
for _name in ("Sum", "Mean", "SqrtN"):
    _ops = (f"SparseSegment{_name}", f"SparseSegment{_name}WithNumSegments")
    expands(*_ops, ignoring=["sparse_gradient"])(partial(_sparse_segments, _REDUCTIONS[_name]))


@expands("Bincount")
def bincount(values: tf.Tensor, size: tf.Tensor, weights: tf.Tensor) -> Array:
    return dense_bincount(tf.reshape(values, [-1]), size, tf.reshape(weights, [-1]), binary_output=False)


@expands("DenseBincount")
def dense_bincount(values: tf.Tensor, size: tf.Tensor, weights: tf.Tensor, *, binary_output: bool) -> Array:
    """`tf.math.bincount` computes the number of bins from the data, even when it has limits."""
    count = settled(size)
    bins = _most(count, "its number of bins depends on data, and has no known bound. Give it a maxlength.")
    counts = tf.raw_ops.DenseBincount(input=values, size=bins, weights=weights, binary_output=binary_output)
    return bounded(tf.ensure_shape(counts, [*values.shape[:-1], bins]), count, -1)


@expands("HistogramFixedWidth")
def histogram(values: tf.Tensor, value_range: tf.Tensor, nbins: tf.Tensor, *, dtype: tf.DType) -> tf.Tensor:
    count = int(required(nbins, "nbins"))
    low, high = tf.unstack(tf.cast(value_range, tf.float64), 2)
    offsets = tf.maximum(tf.cast(tf.reshape(values, [-1]), tf.float64), low) - low
    bins = tf.cast(tf.minimum(offsets / ((high - low) / count), count - 1), tf.int32)
    return tf.math.unsorted_segment_sum(tf.ones_like(bins, dtype), bins, count)
