"""Ops that choose elements by their values, which is where run-time sizes begin."""

import math
from dataclasses import dataclass

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, known, required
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
    padded,
    positions,
    sizes_of,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import as_tensor, at_most, product
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


@dataclass(frozen=True, eq=False)
class Part(Padded):
    """One result of a partition."""

    whole: Array
    siblings: list[Array]


@treats("Where", sized_by=[])
def where(node: Node, condition: Array) -> Array:
    """Tensors that are masked alike get the very same size, so they need not be broadcast to each other."""
    check(condition.shape.rank, "its input must not be a scalar")
    source = condition
    while not isinstance(source, Padded) and source.op.type == "Reshape":
        source = source.op.inputs[0]
    trace, key = current(), (current().block, source, tuple(bounds_of(condition)))
    if key not in trace.selections:
        data = data_of(condition)
        mask = filled(like(condition, data if data.dtype.is_bool else tf.not_equal(data, tf.zeros_like(data))), False)
        places = moves.kept_positions(tf.reshape(mask, [-1]))
        count = at_most(as_tensor(sizes_of(places)[0]), product(sizes_of(condition)))
        bounds = bounds_of(condition)
        columns = [
            data_of(places) // max(math.prod(bounds[axis + 1 :]), 1) % max(bound, 1)
            for axis, bound in enumerate(bounds)
        ]
        trace.selections[key] = padded(tf.cast(tf.stack(columns, 1), tf.int64), [count, len(bounds)])
    return trace.selections[key]


@treats("DynamicPartition", sized_by=[])
def partition(node: Node, x: Array, partitions: Array) -> list[Array]:
    rank = partitions.shape.rank
    (rows, numbers), _ = agreed([x, partitions], [range(x.shape.rank), range(rank)])
    rows, numbers = moves.flattened(rows, rank), moves.flattened(numbers)
    parts: list[Array] = []
    for number in range(node.attrs["num_partitions"]):
        if not isinstance(numbers, Padded) and (values := known(numbers)) is not None:
            places = current().constant(np.flatnonzero(values == number).astype(np.int32))
        else:
            places = moves.kept_positions(like(numbers, tf.equal(data_of(numbers), number)))
        part = moves.picked(rows, places)
        parts.append(Part(part.data, part.sizes, x, parts) if isinstance(part, Padded) else part)
    return parts


@treats("ListDiff", sized_by=[])
def list_diff(node: Node, x: Array, y: Array) -> list[Array]:
    matches = padded(tf.equal(data_of(x)[:, None], data_of(y)), [*sizes_of(x), *sizes_of(y)])
    places = moves.kept_positions(like(x, ~tf.reduce_any(filled(matches, False, [1]), 1)))
    return [moves.picked(x, places), like(places, tf.cast(data_of(places), node.attrs["out_idx"]))]


@treats("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2", takes=[0], sized_by=[])
def unique(node: Node, x: Array, axes: tf.Tensor | None = None) -> list[Array]:
    """Padding comes after the live entries, so it is never the first of its kind among them."""
    axis = 0 if axes is None or not axes.shape.num_elements() else required(axes, "axis").item() % x.shape.rank
    size, bound, dtype = sizes_of(x)[axis], bounds_of(x)[axis], node.attrs["out_idx"]
    if not bound:
        return [x, *[full([0], 0, dtype)] * 2]
    own = positions(bound)
    is_sortable = x.shape.rank == 1 and not x.dtype.is_complex
    firsts = _firsts_by_sorting(data_of(x)) if is_sortable else _firsts_by_comparing(x, axis)
    is_first = tf.equal(firsts, own)
    places = moves.kept_positions(padded(is_first, [size]))
    numbers = tf.gather(tf.cumsum(tf.cast(is_first, tf.int32), exclusive=True), firsts)
    numbers = padded(tf.cast(tf.minimum(numbers, bound - 1), dtype), [size])
    counts = tf.math.unsorted_segment_sum(full([bound], 1, dtype), filled(numbers, -1), bound)
    return [moves.picked(x, places, axis), numbers, padded(counts, sizes_of(places))]


def _firsts_by_sorting(x: tf.Tensor) -> tf.Tensor:
    """Return the first position at which each element's value occurs. The sort keeps equal elements in order."""
    keys = tf.where(tf.equal(x, 0), tf.zeros_like(x), x) if x.dtype.is_floating else tf.cast(x, tf.int64)  # -0 is 0.
    ordered, order = tf.math.top_k(keys, x.shape[0])
    starts = tf.concat([[True], tf.not_equal(ordered[1:], ordered[:-1])], 0)
    leaders = tf.gather(order, data_of(moves.kept_positions(starts)))
    runs = tf.cumsum(tf.cast(starts, tf.int32)) - 1
    return tf.tensor_scatter_nd_update(tf.zeros_like(order), order[:, None], tf.gather(leaders, runs))


def _firsts_by_comparing(x: Array, axis: int) -> tf.Tensor:
    others, bound = [other for other in range(x.shape.rank) if other != axis], bounds_of(x)[axis]
    rows = tf.reshape(tf.transpose(filled(x, 0, others), [axis, *others]), [bound, math.prod(bounds_of(x)) // bound])
    own = positions(bound)
    return tf.reduce_min(tf.where(tf.reduce_all(tf.equal(rows[:, None], rows), 2), own, own[:, None]), 1)


@treats("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in range(2, 6)), takes=[0, 1])
def suppress(node: Node, boxes: Array, scores: Array, *rest: tf.Tensor) -> list[Array]:
    (boxes, scores), _ = agreed([bounded(boxes, 4, 1), scores], ["nc", "n"])
    return node.run(data_of(boxes), filled(scores, -np.inf), *rest)


@treats("NonMaxSuppressionWithOverlaps", takes=[0, 1])
def suppress_with_overlaps(node: Node, overlaps: Array, scores: Array, *rest: tf.Tensor) -> list[Array]:
    (overlaps, scores), _ = agreed([overlaps, scores], ["nn", "n"])
    return node.run(data_of(overlaps), filled(scores, -np.inf), *rest)


@treats("CombinedNonMaxSuppression", axes="The batch and the boxes", takes=[0, 1])
def suppress_combined(node: Node, boxes: Array, scores: Array, *rest: tf.Tensor) -> list[Array]:
    need_fixed(boxes, [2, 3])
    need_fixed(scores, [2])
    (boxes, scores), sizes = agreed([boxes, scores], ["bnqc", "bnk"])
    return [bounded(result, sizes["b"]) for result in node.run(data_of(boxes), filled(scores, -np.inf), *rest)]


@treats("CTCGreedyDecoder", axes="The time", takes=[0])
def ctc_greedy_decoder(node: Node, logits: Array, lengths: tf.Tensor) -> list[Array]:
    need_fixed(logits, [1, 2])
    return node.run(data_of(logits), lengths)
