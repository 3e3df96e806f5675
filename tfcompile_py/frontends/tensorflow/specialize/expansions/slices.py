"""Strided slices whose position, or whose axis's size, is known only at run time."""

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import expands, known, required, shape_of
from tfcompile_py.frontends.tensorflow.specialize.expansions.sizes import constant_offset, entries_of
from tfcompile_py.frontends.tensorflow.specialize.scratch import spans
from tfcompile_py.frontends.tensorflow.specialize.scratch.lists import bounded
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Refusal, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


@expands("StridedSlice")
def strided_slice(
    x: tf.Tensor,
    begin: tf.Tensor,
    end: tf.Tensor,
    strides: tf.Tensor,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> tf.Tensor | None:
    masks = {
        "begin_mask": begin_mask,
        "end_mask": end_mask,
        "ellipsis_mask": ellipsis_mask,
        "new_axis_mask": new_axis_mask,
        "shrink_axis_mask": shrink_axis_mask,
    }
    return (_moving_window if x.shape.is_fully_defined() else _from_the_end)(x, begin, end, strides, **masks)


def _moving_window(
    x: tf.Tensor, begin: tf.Tensor, end: tf.Tensor, strides: tf.Tensor, **masks: int
) -> tf.Tensor | None:
    """Give `x[:, i : i + n]` a fixed size if the window provably stays inside, so its loop need not be unrolled."""
    if known(begin) is not None or masks["ellipsis_mask"] or masks["new_axis_mask"] or masks["shrink_axis_mask"]:
        return None
    trace, starts, ends, steps = current(), entries_of(begin), entries_of(end), known(strides)
    if starts is None or ends is None or steps is None or (steps != 1).any():
        return None
    corner, sizes = [trace.constant(0, begin.dtype)] * x.shape.rank, shape_of(x)
    for axis, (start, stop) in enumerate(zip(starts, ends, strict=True)):
        if (masks["begin_mask"] & masks["end_mask"]) >> axis & 1:
            continue
        width = constant_offset(stop, start)
        if (masks["begin_mask"] | masks["end_mask"]) >> axis & 1 or width is None or not 0 < width <= sizes[axis]:
            return None
        least, most = spans.span_of(trace, start)
        if least < 0 or most + width > sizes[axis]:
            trace.missing_bounds += 1
            if not trace.is_provisional:
                return None
        corner[axis], sizes[axis] = start, int(width)
    return tf.slice(x, tf.stack(corner), tf.constant(sizes, begin.dtype))


def _from_the_end(x: tf.Tensor, begin: tf.Tensor, end: tf.Tensor, strides: tf.Tensor, **masks: int) -> tf.Tensor | None:
    """XLA counts `x[-1]` and `x[-2:]` from the bound of an axis whose size depends on data, so gather those first."""
    if x.shape.rank is None:
        return None
    entries, starts, ends = range(shape_of(begin)[0]), known(begin), known(end)
    indexing = [entry for entry in entries if not masks["new_axis_mask"] >> entry & 1]
    gathered = shrunk = 0
    for place, entry in enumerate(indexing):
        axis, bit = place - len(indexing) if masks["ellipsis_mask"] % (1 << entry) else place, 1 << entry
        if masks["ellipsis_mask"] & bit or x.shape[axis] is not None or (starts is not None and starts[entry] >= 0):
            continue
        axis, size = axis % x.shape.rank, tf.shape(x, begin.dtype)[axis]
        if masks["shrink_axis_mask"] & bit:
            x = tf.gather(x, [tf.where(begin[entry] < 0, begin[entry] + size, begin[entry])], axis=axis)
            gathered, shrunk = gathered | bit, shrunk | bit
        elif starts is not None and not masks["begin_mask"] & bit:
            ends_from_start = not masks["end_mask"] & bit and (ends is None or ends[entry] > 0)
            if ends_from_start or required(strides, "strides")[entry] < 0:
                raise Refusal(
                    "it counts back from the end of an axis whose size depends on data, and then runs backwards "
                    "or to a fixed place. Split it into two slices."
                )
            count = -int(starts[entry])
            tail = tf.gather(x, tf.maximum(size - count, 0) + tf.range(count, dtype=size.dtype), axis=axis)
            x, gathered = bounded(tail, tf.minimum(size, count), axis), gathered | bit
    if not gathered:
        return None
    moved, single = ([bool(mask >> entry & 1) for entry in entries] for mask in (gathered, shrunk))
    begin, end = tf.where(moved, tf.zeros_like(begin), begin), tf.where(single, tf.ones_like(end), end)
    return tf.raw_ops.StridedSlice(input=x, begin=begin, end=end, strides=strides, **masks)
