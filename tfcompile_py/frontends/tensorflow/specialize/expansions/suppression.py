"""Non-maximum suppression: a loop that takes the best box left and suppresses its neighbours.

It runs once for each box selected, and never forms the matrix of all overlaps.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, expands, known, required, shape_of
from tfcompile_py.frontends.tensorflow.specialize.scratch.lists import TensorList
from tfcompile_py.frontends.tensorflow.specialize.scratch.loops import loop
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import Array, bounded
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import at_most, span
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

Traits = Sequence[tf.Tensor]  # What decides the overlaps of some boxes, each with one entry for a box.

_LOWEST = float(np.finfo(np.float32).min)
_BLOCK = 128


class _Boxes(NamedTuple):
    traits: Callable[[tf.Tensor], Traits]  # Of the boxes with these indices.
    overlaps: Callable[[Traits, Traits], tf.Tensor]  # Of candidates with selected boxes, which broadcast.


def _by_corners(boxes: tf.Tensor, first: tf.Tensor | int = 0, step: int = 1) -> _Boxes:
    """Box i is row `first + i * step`, with its corners in either order."""

    def traits(indices: tf.Tensor) -> Traits:
        y1, x1, y2, x2 = tf.unstack(tf.cast(tf.gather(boxes, first + indices * step), tf.float32), 4, axis=1)
        top, left, bottom, right = tf.minimum(y1, y2), tf.minimum(x1, x2), tf.maximum(y1, y2), tf.maximum(x1, x2)
        return top, left, bottom, right, (bottom - top) * (right - left)

    def overlaps(candidates: Traits, selected: Traits) -> tf.Tensor:
        (top, left, bottom, right, area), (its_top, its_left, its_bottom, its_right, its_area) = candidates, selected
        height = tf.maximum(tf.minimum(bottom, its_bottom) - tf.maximum(top, its_top), 0)
        width = tf.maximum(tf.minimum(right, its_right) - tf.maximum(left, its_left), 0)
        shared = height * width
        return tf.where((area > 0) & (its_area > 0), shared / (area + its_area - shared), 0)

    return _Boxes(traits, overlaps)


def _picked(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, index, batch_dims=1)


def _candidates(scores: tf.Tensor, threshold: tf.Tensor | float) -> tf.Tensor:
    scores = tf.cast(scores, tf.float32)
    return tf.where(scores > tf.cast(threshold, tf.float32), scores, -np.inf)


def _ranked(candidates: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The indices from the best score down along the last axis, and how many of them are candidates."""
    order = tf.math.top_k(tf.where(tf.equal(candidates, 0), 0.0, candidates), candidates.shape[-1]).indices
    return order, tf.reduce_sum(tf.where(candidates > -np.inf, 1, 0), -1)


def _select(
    boxes: _Boxes, order: tf.Tensor, total: tf.Tensor, most: tf.Tensor, capacity: int, threshold: tf.Tensor | float
) -> list[tf.Tensor]:
    """The selected indices, padded with zeros to `capacity`, and their count.

    The `total` candidates are taken a block at a time, so those after the last selected box cost nothing.
    """
    size, threshold, most = min(_BLOCK, order.shape[0]), tf.cast(threshold, tf.float32), tf.minimum(most, capacity)
    places, slots = tf.range(size), tf.range(capacity)

    def take_block(start: tf.Tensor, selected: tf.Tensor, count: tf.Tensor) -> list[tf.Tensor]:
        indices = tf.gather(order, tf.minimum(start + places, order.shape[0] - 1))
        traits = boxes.traits(indices)
        earlier = boxes.overlaps([x[:, None] for x in traits], boxes.traits(selected))
        worst = tf.reduce_max(tf.where((earlier > threshold) & (slots < count), 1.0, 0.0), 1)
        left = tf.where((worst < 1) & (start + places < total), places, size)

        def take_box(best: tf.Tensor, left: tf.Tensor, selected: tf.Tensor, count: tf.Tensor) -> list[tf.Tensor]:
            overlaps = boxes.overlaps(traits, [tf.gather(x, best) for x in traits])
            left = tf.where((overlaps > threshold) | (left <= best), size, left)
            selected = tf.where(tf.equal(slots, count), tf.gather(indices, best), selected)
            return [tf.reduce_min(left), left, selected, count + 1]

        initial = [tf.reduce_min(left), left, selected, count]
        return [start + size, *loop(initial, lambda best, _, __, count: (best < size) & (count < most), take_box)[2:]]

    initial = [tf.constant(0), tf.zeros([capacity], tf.int32), tf.constant(0)]
    return loop(initial, lambda start, _, count: (start < total) & (count < most), take_block)[1:]


def _select_softly(
    boxes: _Boxes,
    scores: tf.Tensor,
    most: tf.Tensor,
    capacity: int,
    overlap_threshold: tf.Tensor | float,
    score_threshold: tf.Tensor | float,
    sigma: tf.Tensor,
) -> list[tf.Tensor]:
    """Each selected box lowers all other scores, so their order is not known beforehand. Also returns the scores."""
    scores, overlap_threshold, sigma = (tf.cast(x, tf.float32) for x in (scores, overlap_threshold, sigma))
    places = tf.range(scores.shape[0])
    traits = boxes.traits(places)

    def goes_on(count: tf.Tensor, left: tf.Tensor, *_: object) -> tf.Tensor:
        return (count < tf.minimum(most, capacity)) & (tf.reduce_max(left) > -np.inf)

    def take_box(count: tf.Tensor, left: tf.Tensor, indices: TensorList, kept: TensorList) -> list:
        # A negative score is raised, but TensorFlow's queue still takes that box in its first turn.
        ranks = tf.where(left > -np.inf, tf.minimum(left, scores), left)
        index = tf.reduce_min(tf.where(tf.equal(ranks, tf.reduce_max(ranks)), places, scores.shape[0]))
        overlaps = boxes.overlaps(traits, [tf.gather(x, index) for x in traits])
        is_gone = ((overlaps > overlap_threshold) & (sigma <= 0)) | tf.equal(places, index)
        lowered = _candidates(left * tf.exp(tf.math.divide_no_nan(-0.5, sigma) * overlaps * overlaps), score_threshold)
        written = indices.write(count, index), kept.write(count, tf.gather(left, index))
        return [count + 1, tf.where(is_gone, -np.inf, lowered), *written]

    length = current().constant(capacity, tf.int32)
    lists = [TensorList(dtype, tf.TensorShape([]), length) for dtype in (tf.int32, tf.float32)]
    count, _, indices, kept = loop([tf.constant(0), _candidates(scores, score_threshold), *lists], goes_on, take_box)
    return [indices.stack(), kept.stack(), count]


def _suppress(
    boxes: _Boxes,
    scores: tf.Tensor,
    most: tf.Tensor,
    capacity: int,
    overlap_threshold: tf.Tensor | float,
    score_threshold: tf.Tensor | float,
    sigma: tf.Tensor | None = None,
) -> list[tf.Tensor]:
    """Return the selected indices and their scores, padded with zeros to `capacity`, and their count."""
    if not capacity or scores.shape[0] == 0:
        return [tf.zeros([capacity], tf.int32), tf.zeros([capacity]), tf.constant(0)]
    if sigma is not None and known(sigma) != 0:
        return _select_softly(boxes, scores, most, capacity, overlap_threshold, score_threshold, sigma)
    candidates = _candidates(scores, score_threshold)
    indices, count = _select(boxes, *_ranked(candidates), most, capacity, overlap_threshold)
    return [indices, tf.where(tf.range(capacity) < count, tf.gather(candidates, indices), 0), count]


def _capacity(scores: tf.Tensor, most: tf.Tensor, *, padded: bool = False) -> int:
    limit = int(required(most, "max_output_size")) if padded else span(most)[1]
    check(limit >= 0, "its max_output_size is negative")
    return int(limit if padded else min(limit, shape_of(scores)[-1]))


@expands("NonMaxSuppressionV5")
def soft_nms(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    most: tf.Tensor,
    iou_threshold: tf.Tensor | float,
    score_threshold: tf.Tensor | float,
    sigma: tf.Tensor | None,
    *,
    pad_to_max_output_size: bool = False,
) -> list[tf.Tensor]:
    capacity = _capacity(scores, most, padded=pad_to_max_output_size)
    indices, kept, count = _suppress(_by_corners(boxes), scores, most, capacity, iou_threshold, score_threshold, sigma)
    outputs, count = [indices, tf.cast(kept, scores.dtype)], at_most(count, capacity)
    return [*(outputs if pad_to_max_output_size else [bounded(x, count) for x in outputs]), count]


@expands("NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4")
def nms(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    most: tf.Tensor,
    iou_threshold: tf.Tensor | float,
    score_threshold: tf.Tensor | float = _LOWEST,
    *,
    pad_to_max_output_size: bool = False,
) -> list[tf.Tensor]:
    indices, _, count = soft_nms(
        boxes, scores, most, iou_threshold, score_threshold, None, pad_to_max_output_size=pad_to_max_output_size
    )
    return [indices, count]


@expands("NonMaxSuppression")
def first_nms(boxes: tf.Tensor, scores: tf.Tensor, most: tf.Tensor, *, iou_threshold: float) -> list[tf.Tensor]:
    return nms(boxes, scores, most, iou_threshold)


@expands("NonMaxSuppressionWithOverlaps")
def nms_with_overlaps(
    matrix: tf.Tensor, scores: tf.Tensor, most: tf.Tensor, overlap_threshold: tf.Tensor, score_threshold: tf.Tensor
) -> Array:
    flat, width = tf.reshape(matrix, [-1]), shape_of(matrix)[1]
    boxes = _Boxes(lambda indices: [indices], lambda rows, columns: tf.gather(flat, rows[0] * width + columns[0]))
    indices, _, count = _suppress(boxes, scores, most, _capacity(scores, most), overlap_threshold, score_threshold)
    return bounded(indices, at_most(count, indices.shape[0]))


@expands("CombinedNonMaxSuppression")
def combined_nms(*inputs: tf.Tensor, pad_per_class: bool, clip_boxes: bool) -> list[tf.Tensor]:
    boxes, scores, most_per_class, most_in_all, iou_threshold, score_threshold = inputs
    batch, count, classes = shape_of(scores)
    per_class, total = (
        int(required(most_per_class, "max_output_size_per_class")),
        int(required(most_in_all, "max_total_size")),
    )
    check(per_class > 0 and total > 0, "its output sizes must be positive")
    total = min(total, per_class * classes) if pad_per_class else total
    capacity = min(per_class, count)
    variants, groups = shape_of(boxes)[2], batch * classes
    boxes = tf.reshape(boxes, [-1, 4])
    candidates = _candidates(tf.reshape(tf.transpose(scores, [0, 2, 1]), [groups, count]), score_threshold)

    def first_box(group: tf.Tensor) -> tf.Tensor:
        return group // classes * (count * variants) + group % classes % variants

    def take_group(group: tf.Tensor, *lists: TensorList) -> list:
        own = _by_corners(boxes, first_box(group), variants)
        order, total = (tf.gather(x, group) for x in ranks)
        found = _select(own, order, total, most_per_class, capacity, iou_threshold)
        return [group + 1, *(each.write(group, value) for each, value in zip(lists, found, strict=True))]

    indices, counts = tf.zeros([groups, capacity], tf.int32), tf.zeros([groups], tf.int32)
    if groups and capacity:
        ranks, length = _ranked(candidates), current().constant(groups, tf.int32)
        lists = [TensorList(tf.int32, tf.TensorShape(shape), length) for shape in ([capacity], [])]
        indices, counts = (
            x.stack() for x in loop([tf.constant(0), *lists], lambda at, *_: at < groups, take_group)[1:]
        )

    # TensorFlow ranks an unused place too, as an empty box of class -1 with a score of -1.
    is_used = tf.sequence_mask(counts, capacity)
    kept = tf.where(is_used, _picked(candidates, indices), -1.0)
    best, order = tf.math.top_k(tf.reshape(kept, [batch, classes * capacity]), min(total, classes * capacity))
    rows = tf.reshape(first_box(tf.range(groups))[:, None] + indices * variants, [batch, classes * capacity])
    is_box = _picked(tf.reshape(is_used, rows.shape), order)
    found = tf.sequence_mask(tf.reduce_sum(tf.reshape(counts, [batch, classes]), 1), best.shape[1])
    chosen = tf.where(is_box[..., None], tf.gather(boxes, _picked(rows, order)), 0)
    padding = [[0, 0], [0, total - best.shape[1]]]
    return [
        tf.pad(
            tf.where(found[..., None], tf.clip_by_value(chosen, 0, 1) if clip_boxes else chosen, 0), [*padding, [0, 0]]
        ),
        tf.pad(tf.where(found, best, 0), padding),
        tf.pad(tf.where(found, tf.where(is_box, tf.cast(order // max(capacity, 1), tf.float32), -1), 0), padding),
        tf.reduce_sum(tf.cast(found, tf.int32), 1),
    ]
