"""The rules for image and detection ops against TensorFlow's CPU kernels, over their attributes."""

import numpy as np
import pytest

from tests.support.rewrites import IMAGES, Table, each, floats, integers, tf

TABLE = Table()
case, sweep = TABLE.case, TABLE.sweep

# Resizing.
SIZES = each("size", [14, 15], [3, 2], [7, 1], [10, 4])
MODES = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
for resize in ("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic"):
    sweep(resize, {"images": IMAGES}, SIZES, MODES)
    sweep(resize, {"images": integers(256, 1, 1, 41, 3, dtype=np.uint8)}, each("size", [2, 82], [1, 13]), MODES)
sweep("ResizeArea", {"images": IMAGES}, SIZES, MODES[:2])
sweep("ResizeArea", {"images": integers(256, 1, 40, 23, 1)}, size=[3, 4])
KERNELS = ("lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic")
sweep(
    "ScaleAndTranslate",
    {"images": IMAGES},
    each("kernel_type", *KERNELS),
    [{"antialias": True, "translation": [0.0, 0.0]}, {"antialias": False, "translation": [0.7, -2.0]}],
    size=[3, 9],
    scale=[3 / 7, 9 / 5],
)

# Sampling at positions that are fed.
CROPS = np.float32([[0, 0, 1, 1], [0.1, 0.3, 0.8, 0.6], [0.9, 1, 0.2, 0], [-0.3, 0.2, 1.4, 0.7], [0.3, 0.1, 1, 1]])
sweep(
    "CropAndResize",
    {"image": IMAGES, "boxes": CROPS, "box_ind": np.int32([0, 1, 1, 0, 1])},
    each("crop_size", [4, 8], [1, 3]),
    [{}, {"method": "nearest", "extrapolation_value": 9.0}],
)
TO_THE_EDGE = np.concatenate([np.abs(floats(200, 2)) % 1, np.ones([200, 2], np.float32)], 1)
sweep(
    "CropAndResize", {"image": integers(256, 1, 38, 50, 1), "boxes": TO_THE_EDGE}, box_ind=[0] * 200, crop_size=[7, 14]
)
WARPS = np.float32([[0.9, 0.31, -3.2, -0.42, 1.7, 2.1, 0.01, 0.02], [3.1, 0, -12.3, 0, -2.9, 4.3, 0, 0]])
sweep(
    "ImageProjectiveTransformV3",
    {"images": IMAGES, "transforms": WARPS},
    each("interpolation", "NEAREST", "BILINEAR"),
    each("fill_mode", "CONSTANT", "REFLECT", "WRAP", "NEAREST"),
    output_shape=[8, 9],
    fill_value=0.5,
)
sweep(
    "ImageProjectiveTransformV2",
    {"images": IMAGES, "transforms": WARPS[:1]},
    output_shape=[4, 4],
    interpolation="BILINEAR",
)
sweep(
    "ExtractGlimpseV2",
    {"input": IMAGES, "offsets": np.float32([[0.4, -0.7], [1.2, 0.1]])},
    each("centered", False, True),
    each("normalized", False, True),
    size=[3, 4],
    uniform_noise=False,
    noise="zero",
)
FRAMES = np.stack([CROPS, CROPS[::-1] * 0.8])
sweep("DrawBoundingBoxes", {"images": IMAGES, "boxes": FRAMES})
sweep("DrawBoundingBoxesV2", {"images": IMAGES, "boxes": FRAMES, "colors": floats(2, 4)})
sweep("DrawBoundingBoxes", {"images": IMAGES[..., :1], "boxes": FRAMES})

# Windows.
PADDINGS = each("padding", "SAME", "VALID")
sweep(
    "MaxPoolWithArgmax",
    {"input": np.round(IMAGES)},
    PADDINGS,
    [{"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1]}, {"ksize": [1, 3, 4, 1], "strides": [1, 1, 2, 1]}],
    each("include_batch_in_index", False, True),
)
STEPS = [{"strides": [1, 2, 1, 1], "rates": [1] * 4}, {"strides": [1] * 4, "rates": [1, 2, 3, 1]}]
sweep("Dilation2D", {"input": IMAGES, "filter": floats(3, 2, 3)}, PADDINGS, STEPS)
sweep("ExtractImagePatches", {"images": np.where(IMAGES > 2, np.inf, IMAGES)}, PADDINGS, STEPS, ksizes=[1, 3, 2, 1])
sweep(
    "ExtractVolumePatches", {"input": floats(2, 3, 4, 5, 2)}, PADDINGS, ksizes=[1, 2, 3, 2, 1], strides=[1, 1, 2, 3, 1]
)

# Non-maximum suppression, with tied scores, negative scores, flipped corners and an empty box.
BOXES = np.concatenate([floats(30, 2) * 0.2, floats(30, 2, seed=1) * 0.2 + 0.6], 1)
BOXES[3], BOXES[4] = BOXES[3, [2, 3, 0, 1]], 0.5
DETECTIONS = {"boxes": BOXES, "scores": np.round(floats(30), 1)}
LIMITS = each("max_output_size", 0, 3, 40)
PADDED = each("pad_to_max_output_size", False, True)
sweep("NonMaxSuppression", DETECTIONS, max_output_size=9, iou_threshold=0.3)
sweep(
    "NonMaxSuppressionV2",
    DETECTIONS | {"max_output_size": np.int32(4)},
    more=[{"max_output_size": np.int32(99)}],
    iou_threshold=0.4,
)
sweep("NonMaxSuppressionV3", DETECTIONS, LIMITS, each("iou_threshold", 0.0, 0.5), score_threshold=-0.2)
sweep("NonMaxSuppressionV4", DETECTIONS, LIMITS, PADDED, iou_threshold=0.4, score_threshold=0.1)
SOFTNESS = each("soft_nms_sigma", 0.0, 0.3)
sweep(
    "NonMaxSuppressionV5",
    DETECTIONS,
    SOFTNESS,
    PADDED,
    each("score_threshold", 0.2, -9.0),
    max_output_size=28,
    iou_threshold=0.4,
)
sweep(
    "NonMaxSuppressionWithOverlaps",
    {"overlaps": floats(30, 30), "scores": DETECTIONS["scores"]},
    max_output_size=9,
    overlap_threshold=0.8,
    score_threshold=-1.0,
)
for boxes_per_anchor in (1, 3):
    sweep(
        "CombinedNonMaxSuppression",
        {"boxes": BOXES[: 10 * boxes_per_anchor].reshape(2, 5, -1, 4) * 2, "scores": floats(2, 5, 3)},
        [
            {"max_total_size": 4},
            {"max_total_size": 20, "clip_boxes": False},
            {"max_total_size": 20, "pad_per_class": True},
        ],
        max_output_size_per_class=2,
        iou_threshold=0.3,
        score_threshold=-0.5,
    )

# More boxes than are taken at a time, so that later blocks meet what earlier ones selected.
CROWD = np.concatenate([floats(400, 2) * 0.3, floats(400, 2) * 0.3 + 0.4 + floats(400, 2, seed=1) * 0.1], 1)
sweep(
    "NonMaxSuppressionV4",
    {"boxes": CROWD, "scores": np.round(floats(400, seed=2), 1)},
    each("max_output_size", 60, 400),
    each("score_threshold", -9.0, 0.0),
    iou_threshold=0.4,
    pad_to_max_output_size=True,
)
sweep(
    "CombinedNonMaxSuppression",
    {"boxes": CROWD.reshape(2, 200, 1, 4), "scores": floats(2, 200, 3, seed=3) - np.float32([0, 2, 9])},
    each("score_threshold", -0.9, -1.5, -np.inf),
    each("max_total_size", 70, 160),
    max_output_size_per_class=50,
    iou_threshold=0.4,
)


def detect_and_crop(boxes, scores, image):
    boxes, scores = (tf.boolean_mask(x, scores > 0) for x in (boxes, scores))
    chosen = tf.image.non_max_suppression(boxes, scores, 20, 0.4)
    return chosen, tf.image.crop_and_resize(image, tf.gather(boxes, chosen), tf.zeros_like(chosen), [2, 3])


case(
    "bounded_detections",
    detect_and_crop,
    *DETECTIONS.values(),
    IMAGES,
    more=[[BOXES, -np.ones(30, np.float32), IMAGES]],
)


@pytest.mark.parametrize("case", TABLE.cases, ids=str)
def test_matches_tensorflow(case):
    case.check()


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [case for case in TABLE.cases if case.name.startswith(("CropAndResize", "bounded", "NonMax", "Combined"))],
    ids=str,
)
def test_matches_tensorflow_natively(case):
    case.check("native")
