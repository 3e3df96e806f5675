"""Move padding, strides and dilation into and out of convolutions and pools, whichever way saves work."""

import math

import numpy as np

from tfcompile_py.ir import Op, Value
from tfcompile_py.ir.dataflow import captured
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.ir.slide import Slide
from tfcompile_py.ir.view import View
from tfcompile_py.passes.graph import RESHAPING, combiner, is_tuned
from tfcompile_py.passes.rewriter import Editor, rewrites
from tfcompile_py.passes.shapes import edges, surround, take

_MOST_RESIDUES = 64  # A transposed convolution gets code for each residue of its strides.


def channels_last(rank: int) -> dict[str, object]:
    """The dimension numbers of [batch, *positions, channels] images and [*taps, channels, filters] weights."""
    positions = tuple(range(1, rank - 1))
    return {
        "input_batch_dimension": 0,
        "input_spatial_dimensions": positions,
        "input_feature_dimension": rank - 1,
        "kernel_spatial_dimensions": tuple(range(rank - 2)),
        "kernel_input_feature_dimension": rank - 2,
        "kernel_output_feature_dimension": rank - 1,
        "output_batch_dimension": 0,
        "output_spatial_dimensions": positions,
        "output_feature_dimension": rank - 1,
    }


def slides_of(op: Op) -> tuple[Slide, ...] | None:
    """The geometry of a convolution in the one form that the rules and kernels know."""
    a = op.attributes
    if not is_tuned(op) or a["batch_group_count"] != 1 or any(a["window_reversal"]):
        return None
    if not channels_last(len(op.result.shape)).items() <= a.items():
        return None
    taps, outputs, before = op.operands[1].shape[:-2], op.result.shape[1:-1], (low for low, _ in a["padding"])
    return tuple(map(Slide, taps, outputs, a["window_strides"], a["rhs_dilation"], before, a["lhs_dilation"]))


def convolve(e: Editor, op: Op, image: Value, slides: list[Slide]) -> Value:
    """Write the convolution `op` again over another image and geometry."""
    sizes = zip(slides, image.shape[1:-1], strict=True)
    padding = tuple((s.before, s.reach - s.before - (size - 1) * s.spacing - 1) for s, size in sizes)
    return e.again(
        op,
        image,
        op.operands[1],
        shape=(image.shape[0], *(slide.outputs for slide in slides), op.result.shape[-1]),
        padding=padding,
        window_strides=tuple(slide.stride for slide in slides),
        rhs_dilation=tuple(slide.dilation for slide in slides),
    )


@rewrites("convolution")
def absorb_pad(e: Editor, op: Op) -> Value | None:
    slides, pad = slides_of(op), e.producer(op.operands[0], "pad")
    if not slides or not pad or e.number(pad.operands[1]) != 0 or not (pairs := edges(pad)):
        return None
    if any(pairs[0] + pairs[-1]) or any(slide.spacing > 1 for slide in slides):
        return None
    widened = [slide._replace(before=slide.before + low) for slide, (low, _) in zip(slides, pairs[1:-1], strict=True)]
    return convolve(e, op, pad.operands[0], widened)


@rewrites("reduce_window")
def absorb_pad_into_pool(e: Editor, op: Op) -> Value | None:
    pad = e.producer(op.operands[0], "pad")
    if len(op.results) > 1 or not pad or pad.operands[1] is not op.operands[1] or not (pairs := edges(pad)):
        return None
    if set(op.attributes["base_dilations"]) != {1} or np.min(op.attributes["padding"]) < 0:
        return None
    padding = tuple(map(tuple, np.add(pairs, op.attributes["padding"]).tolist()))
    return e.again(op, *pad.operands, padding=padding)


@rewrites("convolution")
def slice_before_pointwise(e: Editor, op: Op) -> Value | None:
    """A strided 1x1 convolution skips pixels. As a slice, that can move on up, so that they are never computed."""
    slides, image = slides_of(op), op.operands[0]
    if not slides or op.result.shape[1:-1] == image.shape[1:-1]:
        return None
    sizes = zip(slides, image.shape[1:-1], strict=True)
    if any(s.taps > 1 or s.spacing > 1 or s.before > 0 or s.reach - s.before > size for s, size in sizes):
        return None
    starts, steps = [0, *(-slide.before for slide in slides), 0], [1, *(slide.stride for slide in slides), 1]
    kept = take(e, image, starts, (*op.result.shape[:-1], image.shape[-1]), steps)
    return convolve(e, op, kept, [Slide(1, slide.outputs) for slide in slides])


@rewrites("slice")
def absorb_slice(e: Editor, op: Op) -> Value | None:
    source, shape = e.sole(op.operands[0], "convolution"), op.result.shape
    if not source or not (slides := slides_of(source)):
        return None
    if (shape[0], shape[-1]) != (source.result.shape[0], source.result.shape[-1]):
        return None
    kept = zip(slides, shape[1:-1], op.attributes["start_indices"][1:-1], op.attributes["strides"][1:-1], strict=True)
    thinned = [
        s._replace(outputs=n, stride=s.stride * step, before=s.before - at * s.stride) for s, n, at, step in kept
    ]
    # XLA rejects padding that crops more than the image has.
    sizes = zip(thinned, source.operands[0].shape[1:-1], strict=True)
    if any(s.reach <= s.before or -s.before > (size - 1) * s.spacing for s, size in sizes):
        return None
    return convolve(e, source, source.operands[0], thinned)


@rewrites("convolution")
def undo_space_to_batch(e: Editor, op: Op) -> Value | None:
    """TensorFlow spells dilation as a plain convolution between SpaceToBatch and BatchToSpace."""
    slides, image = slides_of(op), op.operands[0]
    view = next(e.views(image, RESHAPING))
    if not slides or view.is_dense or any((s.stride, s.spacing) != (1, 1) for s in slides):
        return None
    sizes, channels = image.shape[1:-1], image.shape[-1]
    rates: list[int] = []
    pitch = channels
    for axis in range(len(sizes), 0, -1):
        rates.insert(0, max(view.stride(axis) // pitch, 1) if sizes[axis - 1] > 1 else 1)
        pitch *= rates[0] * sizes[axis - 1]
    batch, remainder = divmod(image.shape[0], math.prod(rates))
    if remainder:
        return None
    order = [*range(2, 2 * len(sizes) + 1, 2), 0, *range(1, 2 * len(sizes) + 2, 2)]

    def blocks(lengths: tuple[int, ...], depth: int) -> list[int]:
        return [batch, *(n for pair in zip(lengths, rates, strict=True) for n in pair), depth]

    if View.dense(None, blocks(sizes, channels)).transpose(order).runs != view.runs:
        return None
    whole = e.reshape(view.buffer, (batch, *(size * rate for size, rate in zip(sizes, rates, strict=True)), channels))
    dilated = [
        Slide(s.taps, s.outputs * r, 1, s.dilation * r, s.before * r) for s, r in zip(slides, rates, strict=True)
    ]
    result = e.reshape(convolve(e, op, whole, dilated), blocks(op.result.shape[1:-1], op.result.shape[-1]))
    return e.reshape(e.transpose(result, order), op.result.shape)


@rewrites("convolution")
def repeat_channels(e: Editor, op: Op) -> Value | None:
    """Give a depthwise convolution with a multiplier one input channel for each filter."""
    (image, weights), filters = op.operands, op.result.shape[-1]
    if not slides_of(op) or weights.shape[-2] > 1 or not 1 < image.shape[-1] < filters < 8 * image.shape[-1]:
        return None
    repeated = e.broadcast(image, (*image.shape, filters // image.shape[-1]), range(len(image.shape)))
    return e.again(op, e.reshape(repeated, (*image.shape[:-1], filters)), weights, feature_group_count=filters)


@rewrites("convolution")
def residues_as_filters(e: Editor, op: Op) -> Value | None:
    """A transposed convolution with long strides is a plain one whose filters each make a block of pixels."""
    (image, weights), slides = op.operands, slides_of(op)
    if not slides or math.prod(s.spacing for s in slides) <= _MOST_RESIDUES or op.attributes["feature_group_count"] > 1:
        return None
    if any((s.stride, s.dilation) != (1, 1) or s.taps % s.spacing or s.before < s.spacing - 1 for s in slides):
        return None
    rank, (channels, filters), block = len(slides), weights.shape[-2:], [s.spacing for s in slides]
    shifts = [(-1 - s.before) % s.spacing for s in slides]  # Where the result starts within the first block.
    plain = [
        Slide(s.taps // s.spacing, -(-(s.outputs + shift) // s.spacing), before=(s.before + shift) // s.spacing)
        for s, shift in zip(slides, shifts, strict=True)
    ]
    split = e.reshape(weights, [*(n for s in slides for n in (s.taps // s.spacing, s.spacing)), channels, filters])
    inner = tuple(range(1, 2 * rank, 2))
    moved = e.transpose(e.op("reverse", split, dimensions=inner), [*range(0, 2 * rank + 1, 2), *inner, 2 * rank + 1])
    wide = e.reshape(moved, [*moved.shape[: rank + 1], math.prod(block) * filters])
    batch, counts = image.shape[0], [slide.outputs for slide in plain]
    padding = tuple((s.before, s.reach - s.before - size) for s, size in zip(plain, image.shape[1:-1], strict=True))
    blocks = e.again(op, image, wide, shape=(batch, *counts, wide.shape[-1]), padding=padding, lhs_dilation=(1,) * rank)
    order = [0, *(n for axis in range(1, rank + 1) for n in (axis, axis + rank)), 2 * rank + 1]
    pixels = e.transpose(e.reshape(blocks, [batch, *counts, *block, filters]), order)
    whole = e.reshape(pixels, [batch, *(count * size for count, size in zip(counts, block, strict=True)), filters])
    return take(e, whole, [0, *shifts, 0], op.result.shape)


@rewrites("reduce_window")
def count_taps(e: Editor, op: Op) -> Value | None:
    """An average pool counts the pixels in its windows by summing ones, which XLA would take minutes to fold."""
    a, operand = op.attributes, op.operands[0]
    if combiner(op) != "add" or e.number(operand) != 1 or e.number(op.operands[1]) != 0:
        return None
    if set(a["base_dilations"]) != {1}:
        return None
    total = np.ones((), np.int64)
    for axis, size in enumerate(operand.shape):
        starts = np.arange(op.result.shape[axis]) * a["window_strides"][axis] - a["padding"][axis][0]
        places = np.add.outer(starts, np.arange(a["window_dimensions"][axis]) * a["window_dilations"][axis])
        counts = ((places >= 0) & (places < size)).sum(1)
        total = np.multiply.outer(total, counts if np.ptp(counts) else counts[:1])
    return e.constant(total, op.result.dtype, op.result.shape)


@rewrites("reduce_window")
def whole_window(e: Editor, op: Op) -> Value | None:
    """A global pool is a reduction, whose kernels do not unroll the window."""
    a, shape = op.attributes, op.operands[0].shape
    if not combiner(op) or np.any(a["padding"]) or {*a["base_dilations"], *a["window_dilations"]} != {1}:
        return None
    axes = tuple(axis for axis, size in enumerate(a["window_dimensions"]) if size > 1)
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    if not axes or kept != op.result.shape or any(a["window_dimensions"][axis] < shape[axis] for axis in axes):
        return None
    return e.reshape(e.op("reduce", *op.operands, regions=op.regions, dimensions=axes), kept)


RUNNING = ("add", "multiply", "maximum", "minimum")  # What a kernel keeps running totals of.
_LEAST_DOUBLED = 1 << 10


def running_axis(op: Op) -> tuple[int, bool] | None:
    """If each window holds all that lies on one side along one axis: that axis, and whether the side is its end."""
    a, axes = op.attributes, [axis for axis, size in enumerate(op.attributes["window_dimensions"]) if size > 1]
    if (
        len(op.results) > 1
        or len(axes) != 1
        or {*a["base_dilations"], *a["window_dilations"], *a["window_strides"]} != {1}
    ):
        return None
    (axis,), length = axes, op.operands[0].shape[axes[0]]
    low, high = a["padding"][axis]
    if a["window_dimensions"][axis] != length or np.abs(a["padding"]).sum() != low + high:
        return None
    return (axis, not low) if sorted((low, high)) in ([0, length - 1], [0, length]) else None


def _one_side(rank: int, axis: int, is_end: bool, count: int) -> tuple[tuple[int, int], ...]:
    return tuple((0, 0) if each != axis else (0, count) if is_end else (count, 0) for each in range(rank))


@rewrites("reduce_window")
def inclusive_totals(e: Editor, op: Op) -> Value | None:
    """Totals that leave out each element itself are the others, after one that is empty."""
    if not (found := running_axis(op)) or op.result.shape == op.operands[0].shape:
        return None
    (operand, start), rank, name = op.operands, len(op.result.shape), combiner(op, RUNNING)
    if name not in ("maximum", "minimum") and e.number(start) != {"add": 0, "multiply": 1, None: -math.inf}[name]:
        return None
    padding = _one_side(rank, *found, operand.shape[found[0]] - 1)
    return surround(
        e, e.again(op, operand, start, shape=operand.shape, padding=padding), start, _one_side(rank, *found, 1)
    )


@rewrites("reduce_window")
def totals_by_doubling(e: Editor, op: Op) -> Value | None:
    """Running totals by a formula, such as log-sum-exp, in a few passes of whole vectors."""
    (region,), total, start = op.regions, op.operands[0], op.operands[-1]
    if not (found := running_axis(op)) or op.result.shape != total.shape or total.type.size < _LEAST_DOUBLED:
        return None
    is_formula = all(x.name in (*ELEMENTWISE, "constant") and not x.result.shape for x in region.ops)
    if len(region.ops) < 2 or not is_formula or captured(region) or e.number(start) != -math.inf:
        return None
    (axis, is_backwards), shape = found, total.shape
    for distance in (1 << level for level in range((shape[axis] - 1).bit_length())):
        padded = surround(e, total, start, _one_side(len(shape), *found, distance))
        earlier = take(e, padded, [distance * (is_backwards and each == axis) for each in range(len(shape))], shape)
        total = e.for_each_element(region, region.results[0], (total, earlier) if is_backwards else (earlier, total))
    return total
