"""Rules for the ops that shift steps, or read a few neighbouring ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfcompile_py.claims.operands import widened
from tfcompile_py.ir import Op
from tfcompile_py.passes.graph import combiner
from tfcompile_py.variants.streams.chunker import PLACED, Chunker, streams
from tfcompile_py.variants.streams.history import NeedsWhole, Stream, cut, put
from tfcompile_py.variants.streams.stepwise import each_step, first_only, moved

_LONGEST_PATTERN = 1024  # Of the indices of a gather.


@streams("slice")
def crop(c: Chunker, op: Op) -> Stream:
    stream, a = first_only(c, op), op.attributes
    axis, start, step = stream.axis, a["start_indices"][stream.axis], a["strides"][stream.axis]
    if op.result.shape[axis] != op.operands[0].shape[axis]:
        stream = replace(stream.unfolded(), delay=stream.delay + start)
    if step > 1:
        window = c.window(stream, 1, step, 1)
        stream = Stream(cut(c, window.steps, axis, 0, window.outputs, step), axis, window.delay)
    whole = {"start_indices": 0, "limit_indices": stream.chunk.shape[axis], "strides": 1}
    return moved(c, op, stream, axis, **{name: put(a[name], axis, value) for name, value in whole.items()})


@streams("pad")
def pad(c: Chunker, op: Op) -> Stream:
    stream, a = first_only(c, op), op.attributes
    axis, names = stream.axis, ("edge_padding_low", "edge_padding_high", "interior_padding")
    low, high, gap = (a[name][axis] for name in names)
    if c.graph.number(op.operands[1]) != stream.before:
        stream = c.delayed(stream, 0)
    if low or high or gap:
        stream = c.padded(stream, op.operands[0].shape[axis], (low, high), c.number(op.operands[1]), gap + 1)
    return moved(c, op, stream, axis, **{name: put(a[name], axis, 0) for name in names})


@streams("concatenate")
def concatenate(c: Chunker, op: Op) -> Stream | Sequence[Stream | str]:
    axis, pieces = op.attributes["dimension"], op.operands
    along = [index for index, piece in enumerate(pieces) if piece in c.streams and c.streams[piece].axis == axis]
    if not along:
        return each_step(c, op)
    if sum(piece in c.streams for piece in pieces) > 1:
        raise NeedsWhole("joins sequences end to end")
    (index,) = along
    stream, length = c.streams[pieces[index]], pieces[index].shape[axis]
    for piece in reversed(pieces[:index]):
        stream, length = c.padded(stream, length, (piece.shape[axis], 0), c.number(piece)), length + piece.shape[axis]
    return c.padded(stream, length, (0, op.result.shape[axis] - length), 0)


@streams("convolution")
def convolution(c: Chunker, op: Op) -> Stream:
    stream, a = first_only(c, op), op.attributes
    if stream.axis == a["input_batch_dimension"] and a["batch_group_count"] == 1:
        return moved(c, op, c.delayed(stream, 0), a["output_batch_dimension"])
    if stream.axis not in a["input_spatial_dimensions"]:
        raise NeedsWhole("takes the steps of the sequence as its channels")
    at = a["input_spatial_dimensions"].index(stream.axis)
    image, weights = op.operands
    narrow, zero = widened(c.graph, image) or (image, 0)
    if narrow.dtype.kind not in "iu" or zero not in range(np.iinfo(narrow.dtype).min, np.iinfo(narrow.dtype).max + 1):
        narrow, zero = image, 0
    # Bytes stay bytes in the history, since an integer kernel reads them in place.
    stream = c.padded(c.streams[narrow], image.shape[stream.axis], a["padding"][at], zero, a["lhs_dilation"][at])
    taps, axis = weights.shape[a["kernel_spatial_dimensions"][at]], a["output_spatial_dimensions"][at]
    window = c.window(stream, taps, a["window_strides"][at], a["rhs_dilation"][at])
    settings = {"padding": (0, 0), "lhs_dilation": 1, "rhs_dilation": window.dilation}
    changes = {name: put(a[name], at, value) for name, value in settings.items()}
    steps = c.op("convert", window.steps, shape=window.steps.shape, dtype=image.dtype)
    steps = c.op("subtract", steps, c.constant(zero, image.dtype, steps.shape)) if zero else steps
    return Stream(c.again(op, [steps, weights], axis, window.outputs, **changes)[0], axis, window.delay)


@streams("reduce_window")
def pool(c: Chunker, op: Op) -> Stream:
    if len(op.results) > 1:
        raise NeedsWhole("pools several tensors at once")
    stream, a = first_only(c, op), op.attributes
    axis, length, fill = stream.axis, op.operands[0].shape[stream.axis], c.number(op.operands[1])
    names = "window_dimensions", "window_strides", "window_dilations", "base_dilations", "padding"
    taps, stride, dilation, spacing, edges = (a[name][axis] for name in names)
    if (taps, stride, spacing, *edges) == (1, 1, 1, 0, 0):
        return moved(c, op, c.delayed(stream, 0), axis)
    if taps >= length and edges[0] >= length - 1 and (stride, dilation, spacing, edges[1]) == (1, 1, 1, 0):
        return _running_total(c, op, c.padded(stream, length, (edges[0] - taps + 1, 0), fill), fill)
    if taps >= length:
        raise NeedsWhole("has a window as long as the sequence")
    window = c.window(c.padded(stream, length, edges, fill, spacing), taps, stride, dilation)
    settings = {"padding": (0, 0), "base_dilations": 1, "window_dilations": window.dilation}
    changes = {name: put(a[name], axis, value) for name, value in settings.items()}
    return Stream(c.again(op, [window.steps, op.operands[1]], axis, window.outputs, **changes)[0], axis, window.delay)


def _running_total(c: Chunker, op: Op, stream: Stream, fill: np.generic) -> Stream:
    """A cumulative sum is spelled as a window that always reaches back to the start."""
    a, axis, size, name = op.attributes, stream.axis, stream.size, combiner(op)
    alone = all(taps == 1 for other, taps in enumerate(a["window_dimensions"]) if other != axis)
    if not name or not alone or (name == "add" and fill) or a["padding"][axis][0] < a["window_dimensions"][axis] - 1:
        raise NeedsWhole("has a window as long as the sequence")
    stream = c.filled(c.delayed(stream, 0), fill)
    settings = {"window_dimensions": size, "padding": (size - 1, 0)}
    within = moved(c, op, stream, axis, **{key: put(a[key], axis, value) for key, value in settings.items()}).chunk
    total = c.variable("total", put(within.shape, axis, 1), within.dtype, fill)
    chunk = c.op(name, c.broadcast(total, within.shape), within)
    c.updates[total] = cut(c, chunk, axis, size - 1, 1)
    return replace(stream, chunk=chunk)


@streams("gather")
def gather(c: Chunker, op: Op) -> Stream:
    a, (table, indices) = op.attributes, op.operands
    if a["operand_batching_dims"] or (table in c.streams and indices in c.streams):
        raise NeedsWhole("looks up steps at places that depend on data")
    picking = [axis for axis in range(len(indices.shape)) if axis != a["index_vector_dim"]]
    picked = [axis for axis in range(len(op.result.shape)) if axis not in a["offset_dims"]]
    places = dict(zip(picking, picked, strict=True))
    if indices in c.streams:
        stream = c.delayed(c.streams[indices], 0)
        if stream.axis not in places:
            raise NeedsWhole("takes the sequence as one index")
        (chunk,) = c.again(op, [table, stream.chunk], places[stream.axis], stream.size * stream.folds)
        return replace(stream, chunk=chunk, axis=places[stream.axis])
    stream, sizes = c.streams[table], a["slice_sizes"]
    if sizes[stream.axis] == table.shape[stream.axis]:
        kept = [axis for axis in range(len(sizes)) if axis not in a["collapsed_slice_dims"]]
        sizes = put(sizes, stream.axis, stream.chunk.shape[stream.axis])
        return moved(c, op, stream, a["offset_dims"][kept.index(stream.axis)], slice_sizes=sizes)
    along = next((axis for axis in picking if indices.shape[axis] > 1), None)
    if along is None or a["start_index_map"] != (stream.axis,) or (starts := c.known(indices)) is None:
        raise NeedsWhole("picks steps from anywhere in the sequence")
    return _frames(c, op, np.moveaxis(starts, along, 0).astype(np.int64), along, places[along])


def _frames(c: Chunker, op: Op, starts: np.ndarray, along: int, axis: int) -> Stream:
    """Framing and repeating gather steps in a pattern that moves along the sequence."""
    table, indices = op.operands
    stream = c.streams[table]
    width = op.attributes["slice_sizes"][stream.axis]
    if starts.min() < 0 or starts.max() + width > table.shape[stream.axis]:
        raise NeedsWhole(PLACED)
    for period in range(1, min(len(starts) // 2, _LONGEST_PATTERN) + 1):
        stride = int(starts[period].flat[0] - starts.flat[0])
        if stride > 0 and (starts[period:] - starts[:-period] == stride).all():
            break
    else:
        raise NeedsWhole("picks steps in no pattern that repeats along the sequence")
    first, last = int(starts[:period].min()), int(starts[:period].max())
    window = c.window(replace(stream, delay=stream.delay + first), last - first + width, stride, 1)
    pattern = np.concatenate([starts[:period] - first + stride * turn for turn in range(window.outputs)])
    operands = [window.steps, c.constant(np.moveaxis(pattern, 0, along), indices.dtype)]
    return Stream(c.again(op, operands, axis, len(pattern))[0], axis, window.delay * period)
