"""Non-maximum suppression: a loop that takes the best box left and suppresses its neighbours.

It runs once for each box selected, and never forms the matrix of all overlaps.
"""

from collections.abc import Callable

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, expands, known, required, shape_of
from tfcompile_py.frontends.tensorflow.specialize.scratch.lists import TensorList
from tfcompile_py.frontends.tensorflow.specialize.scratch.loops import loop
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import Array, bounded
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import at_most, span
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

# Both work on many groups of boxes at once. The first maps one index in each group to its overlap with every box.
Overlaps = Callable[[tf.Tensor], tf.Tensor]

_LOWEST = float(np.finfo(np.float32).min)


def _intersection_over_union(boxes: tf.Tensor) -> Overlaps:
    """`boxes` is [groups, boxes, 4], with the corners in either order."""
    y1, x1, y2, x2 = tf.unstack(tf.cast(boxes, tf.float32), 4, axis=2)
    sides = [tf.minimum(y1, y2), tf.minimum(x1, x2), tf.maximum(y1, y2), tf.maximum(x1, x2)]
    top, left, bottom, right = sides
    areas = (bottom - top) * (right - left)

    def overlaps(index: tf.Tensor) -> tf.Tensor:
        its_top, its_left, its_bottom, its_right, its_area = (_picked(x, index)[:, None] for x in (*sides, areas))
        height = tf.maximum(tf.minimum(bottom, its_bottom) - tf.maximum(top, its_top), 0)
        width = tf.maximum(tf.minimum(right, its_right) - tf.maximum(left, its_left), 0)
        shared = height * width
        return tf.where((areas > 0) & (its_area > 0), shared / (areas + its_area - shared), 0)

    return overlaps


def _picked(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, index, batch_dims=1)


def _suppress(
    overlaps: Overlaps,
    scores: tf.Tensor,
    most: tf.Tensor,
    capacity: int,
    overlap_threshold: tf.Tensor | float,
    score_threshold: tf.Tensor | float,
    sigma: tf.Tensor | None = None,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the indices and scores chosen in each group, padded with zeros to `capacity`, and how many there are."""
    groups = scores.shape[0]
    scores, overlap_threshold, score_threshold = (
        tf.cast(x, tf.float32) for x in (scores, overlap_threshold, score_threshold)
    )
    if not capacity or scores.shape[1] == 0:
        return tf.zeros([groups, capacity], tf.int32), tf.zeros([groups, capacity]), tf.zeros([groups], tf.int32)
    is_hard = sigma is None or known(sigma) == 0

    def goes_on(step: tf.Tensor, left: tf.Tensor, *_: object) -> tf.Tensor:
        return (step < tf.minimum(most, capacity)) & tf.reduce_any(left > -np.inf)

    def select(step: tf.Tensor, left: tf.Tensor, counts: tf.Tensor, indices: TensorList, kept: TensorList) -> list:
        # Soft suppression raises a negative score, but TensorFlow's queue still takes that box in its first turn.
        index = tf.argmax(left if is_hard else tf.minimum(left, scores), 1, tf.int32)
        score = _picked(left, index)
        found = score > -np.inf
        overlap = overlaps(index)
        suppressed = overlap > overlap_threshold
        if not is_hard:
            width = tf.cast(sigma, tf.float32)
            suppressed &= width <= 0
            left *= tf.exp(tf.math.divide_no_nan(-0.5, width) * overlap * overlap)
            suppressed |= ~(left > score_threshold)
        suppressed |= tf.equal(tf.range(left.shape[1]), index[:, None])
        return [
            step + 1,
            tf.where(suppressed, -np.inf, left),
            counts + tf.cast(found, tf.int32),
            indices.write(step, tf.where(found, index, 0)),
            kept.write(step, tf.where(found, score, 0)),
        ]

    lists = [
        TensorList(dtype, tf.TensorShape([groups]), current().constant(capacity, tf.int32))
        for dtype in (tf.int32, tf.float32)
    ]
    candidates = tf.where(scores > score_threshold, scores, -np.inf)
    _, _, counts, indices, kept = loop(
        [tf.constant(0), candidates, tf.zeros([groups], tf.int32), *lists], goes_on, select
    )
    return tf.transpose(indices.stack()), tf.transpose(kept.stack()), counts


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
    overlaps = _intersection_over_union(boxes[None])
    chosen = _suppress(overlaps, scores[None], most, capacity, iou_threshold, score_threshold, sigma)
    indices, kept, count = (x[0] for x in chosen)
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
    def overlaps(index: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tf.gather(matrix, index, axis=1))

    indices, _, counts = _suppress(
        overlaps, scores[None], most, _capacity(scores, most), overlap_threshold, score_threshold
    )
    return bounded(indices[0], at_most(counts[0], indices.shape[1]))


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
    boxes = tf.broadcast_to(tf.transpose(boxes, [0, 2, 1, 3]), [batch, classes, count, 4])
    boxes = tf.reshape(boxes, [batch * classes, count, 4])
    scores = tf.reshape(tf.transpose(scores, [0, 2, 1]), [batch * classes, count])
    overlaps = _intersection_over_union(boxes)
    indices, kept, counts = _suppress(overlaps, scores, most_per_class, capacity, iou_threshold, score_threshold)

    ranked = tf.reshape(tf.where(tf.sequence_mask(counts, capacity), kept, -np.inf), [batch, classes * capacity])
    best, order = tf.math.top_k(ranked, min(total, classes * capacity))
    chosen = _picked(tf.reshape(_picked(boxes, indices), [batch, classes * capacity, 4]), order)
    found = best > -np.inf
    padding = [[0, 0], [0, total - best.shape[1]]]
    return [
        tf.pad(
            tf.where(found[..., None], tf.clip_by_value(chosen, 0, 1) if clip_boxes else chosen, 0), [*padding, [0, 0]]
        ),
        tf.pad(tf.where(found, best, 0), padding),
        tf.pad(tf.where(found, tf.cast(order // max(capacity, 1), tf.float32), 0), padding),
        tf.reduce_sum(tf.cast(found, tf.int32), 1),
    ]
