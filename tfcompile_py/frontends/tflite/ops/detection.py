"""Non-maximum suppression, alone and as the last step of a detector."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from flatbuffers import flexbuffers

from tfcompile_py.frontends.tflite.builder import Builder
from tfcompile_py.frontends.tflite.node import Node, require
from tfcompile_py.frontends.tflite.ops.reductions import first_extreme
from tfcompile_py.frontends.tflite.ops.rules import lowers
from tfcompile_py.ir import Value

_GONE = -np.inf
_DETECTIONS_PER_CLASS = 100
Suppress = Callable[[Builder, Value, Value], Value]  # (builder, scores, overlaps with the chosen box) -> scores.


class _Boxes(NamedTuple):
    top: Value
    left: Value
    bottom: Value
    right: Value


class _Chosen(NamedTuple):
    """The vectors hold zeros after `count` entries."""

    count_: Value
    classes: Value
    boxes: Value
    scores: Value


def _columns(w: Builder, matrix: Value) -> list[Value]:
    return [w.reshape(w.cut(matrix, 1, column, column + 1), [-1]) for column in range(4)]


def _overlaps(w: Builder, boxes: _Boxes, index: Value) -> Value:
    """The intersection over union of one box with each."""
    one = _Boxes(*(w.row(side, index) for side in boxes))
    areas = [w.multiply(w.subtract(b.bottom, b.top), w.subtract(b.right, b.left)) for b in (one, boxes)]
    height = w.subtract(w.apply("minimum", one.bottom, boxes.bottom), w.apply("maximum", one.top, boxes.top))
    width = w.subtract(w.apply("minimum", one.right, boxes.right), w.apply("maximum", one.left, boxes.left))
    shared = w.multiply(w.clip(height, 0, None), w.clip(width, 0, None))
    ratio = w.divide(shared, w.subtract(w.add(*areas), shared))
    return w.select(w.test(w.apply("minimum", *areas), "GT", 0), ratio, 0)


def _choose(w: Builder, boxes: _Boxes, scores: Value, most: int, most_per_class: int, suppress: Suppress) -> _Chosen:
    """Take the best of the [classes, boxes] scores again and again. Each choice affects only its own class."""

    def goes_on(w: Builder, count: Value, *rest: Value) -> Value:
        return w.apply("and", w.test(count, "LT", most), w.test(w.fold("maximum", rest[-1], [0]), "GT", _GONE))

    def step(w: Builder, count: Value, *rest: Value) -> list[Value]:
        *chosen, taken, scores, best = rest
        group = first_extreme(w, "maximum", best, 0)
        row, score, so_far = w.row(scores, group), w.row(best, group), w.add(w.row(taken, group), 1)
        places = w.iota(row.shape, 0)
        index = w.fold("minimum", w.select(w.test(row, "EQ", score), places, row.shape[0]), [0])
        row = w.select(w.test(places, "EQ", index), _GONE, suppress(w, row, _overlaps(w, boxes, index)))
        left = w.select(w.test(so_far, "LT", most_per_class), w.fold("maximum", row, [0]), _GONE)
        chosen = [w.with_row(vector, count, entry) for vector, entry in zip(chosen, (group, index, score), strict=True)]
        updates = zip((taken, scores, best), (so_far, row, left), strict=True)
        return [w.add(count, 1), *chosen, *(w.with_row(whole, group, part) for whole, part in updates)]

    empty = [w.constant(0, np.int32), *(w.constant(0, dtype, [most]) for dtype in (np.int32, np.int32, np.float32))]
    if not most or not scores.type.size:
        return _Chosen(*empty)
    start = [*empty, w.constant(0, np.int32, scores.shape[:1]), scores, w.fold("maximum", scores, [1])]
    return _Chosen(*w.loop(start, goes_on, step)[:4])


@lowers("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(n: Node) -> list[Value]:
    w, scores, most, is_soft = n.w, n.stored(1), n.number(2), n.operator.name.endswith("V5")
    most_overlap, least_score = (w.reshape(n.stored(position), ()) for position in (3, 4))
    y1, x1, y2, x2 = _columns(w, n.stored(0))
    boxes = _Boxes(*(w.apply(name, *pair) for name in ("minimum", "maximum") for pair in ((y1, y2), (x1, x2))))

    def kept(w: Builder, scores: Value) -> Value:
        return w.select(w.test(scores, "GT", least_score), scores, _GONE)

    def suppress(w: Builder, scores: Value, overlaps: Value) -> Value:
        if is_soft:
            sigma = w.reshape(n.stored(5), ())
            rate = w.select(w.test(sigma, "GT", 0), w.divide(-0.5, sigma), 0)
            scores = kept(w, w.multiply(scores, w.op("exponential", w.multiply(w.multiply(overlaps, rate), overlaps))))
        return w.select(w.test(overlaps, "GE", most_overlap), _GONE, scores)

    chosen = _choose(w, boxes, w.expand(kept(w, scores), 0), most, most, suppress)
    return [chosen.boxes, *[chosen.scores] * is_soft, chosen.count_]


def _decode(n: Node, options: dict[str, float]) -> _Boxes:
    """Each box is given by its centre and size, relative to an anchor."""
    w, codes = n.w, n.real(0)
    y, x, height, width = _columns(w, w.reshape(codes, codes.shape[1:]))
    anchor_y, anchor_x, anchor_height, anchor_width = _columns(w, n.real(2))

    def ends(centre: Value, size: Value, at: Value, unit: Value, scales: str) -> tuple[Value, Value]:
        middle = w.add(w.multiply(w.divide(centre, options[f"{scales[0]}_scale"]), unit), at)
        half = w.multiply(w.multiply(w.op("exponential", w.divide(size, options[f"{scales[1]}_scale"])), 0.5), unit)
        return w.subtract(middle, half), w.add(middle, half)

    (top, bottom), (left, right) = (
        ends(y, height, anchor_y, anchor_height, "yh"),
        ends(x, width, anchor_x, anchor_width, "xw"),
    )
    return _Boxes(top, left, bottom, right)


@lowers("custom operator TFLite_Detection_PostProcess")
def detection_postprocess(n: Node) -> list[Value]:
    """Gives boxes, classes, scores and their number. The regular form suppresses within each class, the fast across."""
    w, options = n.w, flexbuffers.Loads(n.operator.options)
    most, classes, per_box = (
        int(options[name]) for name in ("max_detections", "num_classes", "max_classes_per_detection")
    )
    boxes, (batch, anchors, columns) = _decode(n, options), n.stored(1).shape
    require(batch == 1 and columns - classes in (0, 1) and min(most, per_box) > 0, "its options do not fit its inputs")
    scores = w.cut(w.reshape(n.real(1), (anchors, columns)), 1, columns - classes, columns)  # Without the background.

    def choose(by_class: Value, most_per_class: int) -> _Chosen:
        kept = w.select(w.test(by_class, "GE", options["nms_score_threshold"]), by_class, _GONE)
        threshold = options["nms_iou_threshold"]
        return _choose(
            w, boxes, kept, most, most_per_class, lambda w, s, o: w.select(w.test(o, "GT", threshold), _GONE, s)
        )

    is_regular = options.get("use_regular_nms", False)
    if is_regular:
        chosen = choose(w.transpose(scores, (1, 0)), int(options.get("detections_per_class", _DETECTIONS_PER_CLASS)))
        best, labels = w.expand(chosen.scores, 1), w.expand(chosen.classes, 1)
    else:
        chosen = choose(w.expand(w.fold("maximum", scores, [1]), 0), most)
        best, labels = w.results("chlo.top_k", w.take(scores, chosen.boxes, 0), k=min(per_box, classes))
    corners = w.concatenate([w.expand(w.take(side, chosen.boxes, 0), 1) for side in boxes], 1)
    is_found = w.test(w.iota((most, 1, 1), 0), "LT", chosen.count_)

    def laid_out(entries: Value) -> Value:
        """From [detections, classes, numbers], with room for `per_box` classes in each detection or after them all."""
        entries = w.select(is_found, w.convert(entries, np.float32), 0)
        edges = [(0, most * (per_box - 1)), (0, 0)] if is_regular else [(0, 0), (0, per_box - entries.shape[1])]
        return w.pad(entries, w.constant(0, np.float32), [*edges, (0, 0)])

    corners = w.reshape(laid_out(w.broadcast(corners, (*best.shape, 4), (0, 2))), (1, -1, 4))
    labels, best = (w.reshape(laid_out(w.expand(each, 2)), (1, -1)) for each in (labels, best))
    return [corners, labels, best, w.reshape(w.convert(chosen.count_, np.float32), [1])]
