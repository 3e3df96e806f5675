"""Ops that treat each entry along some axes by itself, and ops whose expansions know about padding."""

from functools import partial
from typing import Any

from tfcompile_py.frontends.tensorflow.specialize.run_time.table import Node, by_its_rule, need_fixed, treats
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import (
    Array,
    agreed,
    bounded,
    bounds_of,
    data_of,
    filled,
    like,
    padded,
)
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


def _independent(pattern: str, node: Node, *inputs: Array) -> list[Array]:
    """`pattern` names the axes of the first inputs, then those of the results, of which the last name repeats.

    A letter may have a run-time size, and so may the leading axes `*`. A dot may not, nor what a name leaves out.
    """
    given, made = (side.split(",") for side in pattern.split("->"))
    labels = [_labels(name, x.shape.rank) for name, x in zip([*given, *[""] * len(inputs)], inputs, strict=False)]
    for x, own in zip(inputs, labels, strict=True):
        need_fixed(x, [axis for axis, label in enumerate(own) if label is None])
    operands, sizes = agreed(inputs, labels)
    results = []
    for position, data in enumerate(node.run(*map(data_of, operands))):
        name = made[min(position, len(made) - 1)]
        own = _labels(name, data.shape.rank) if data.shape.num_elements() != 0 else [None] * data.shape.rank
        results.append(padded(data, [sizes.get(label, n) for label, n in zip(own, bounds_of(data), strict=True)]))
    return results


def _labels(name: str, rank: int) -> list[Any]:
    letters = [None if letter == "." else letter for letter in name.lstrip("*")]
    if name.startswith("*"):
        return [*range(rank - len(letters)), *letters][:rank]
    return [*letters, *[None] * rank][:rank]


@treats("DrawBoundingBoxes", "DrawBoundingBoxesV2", axes="The batch and the boxes", takes=[0, 1])
def draw_boxes(node: Node, images: Array, boxes: Array, *colors: tf.Tensor) -> Array:
    """The boxes of the padding are inside out, so they cover nothing."""
    need_fixed(images, [1, 2, 3])
    (images, boxes), _ = agreed([images, bounded(boxes, 4, 2)], [["b", None, None, None], "bnc"])
    outside = tf.constant([2.0, 2.0, -1.0, -1.0])
    return like(images, node(data_of(images), filled(boxes, outside, [1]), *colors))


for _axes, _pattern, _ops in [
    ("Any but the last", "*.->*.", "AdjustHue AdjustSaturation RGBToHSV HSVToRGB LRN FFT IFFT RFFT IRFFT"),
    ("Any but the last", "*.->*.", "FakeQuantWithMinMaxVarsPerChannel"),
    ("Any but the last", "*.,*.->*.", "Cross"),
    ("Any but the last two", "*..->*..", "FFT2D IFFT2D RFFT2D IRFFT2D Qr"),
    ("Any but the last two", "*..->*.,*..", "SelfAdjointEigV2 Svd"),
    ("The batch", "n->n", "ResizeBicubic ResizeArea ScaleAndTranslate"),
    ("The batch", "n->n", "ExtractVolumePatches Dilation2D MaxPoolV2 MaxPoolWithArgmax"),
    ("Any of the indices", "n->.n", "UnravelIndex"),
    ("The batch", "n,,n->n", "ExtractGlimpseV2"),
    ("The batch", "n,n->n", "GRUBlockCell"),
    ("The batch", "n,n,n->n", "LSTMBlockCell"),
    ("The batch and the boxes", "b..c,n,n->n..c", "CropAndResize"),
    ("The number of values", "n->n,", "SparseReshape"),
    ("The number of values", "n,n->n", "SparseDenseCwiseAdd SparseDenseCwiseMul"),
]:
    treats(*_ops.split(), axes=_axes)(partial(_independent, _pattern))

by_its_rule(
    *(f"TensorList{kind}" for kind in ("FromTensor", "SetItem", "PushBack", "Gather", "Scatter", "ScatterV2")),
    "TensorListScatterIntoExistingList",
    *(f"TensorArray{kind}V3" for kind in ("Write", "Gather", "Scatter")),
)
