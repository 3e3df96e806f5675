"""Slices whose position, whose length or whose axis's size is known only at run time."""

import itertools
import math
from typing import Any

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, required
from tfcompile_py.frontends.tensorflow.specialize.run_time.table import Node, treats
from tfcompile_py.frontends.tensorflow.specialize.scratch import moves, spans
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import (
    Array,
    bounds_of,
    broadcast,
    data_of,
    filled,
    full,
    like,
    padded,
    positions,
    sizes_of,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import (
    Size,
    bound_of,
    difference,
    entries_of,
    greater,
    lesser,
    product,
    settled,
    span,
    steps_in,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


@treats("Slice", takes=[0], sized_by=[2])
def plain_slice(node: Node, x: Array, begin: tf.Tensor, size: tf.Tensor) -> Array:
    for axis, (start, count) in enumerate(zip(entries_of(begin), entries_of(size), strict=True)):
        x = moves.sliced(x, axis, start, _or_else(count, sizes_of(x)[axis] - start))
    return x


def _or_else(count: Size, rest: Size) -> Size:
    """A count of -1 stands for the rest."""
    if isinstance(count, int):
        return settled(rest) if count < 0 else count
    return count if span(count)[0] >= 0 else tf.where(count < 0, rest, count)


@treats("Split", takes=[1])
def split(node: Node, axis: tf.Tensor, x: Array) -> list[Array]:
    along, parts = int(required(axis, "split_dim")) % x.shape.rank, node.attrs["num_split"]
    count = settled(sizes_of(x)[along] // parts)
    return [moves.sliced(x, along, product([part, count]), count) for part in range(parts)]


@treats("SplitV", takes=[0], sized_by=[1])
def split_by_sizes(node: Node, x: Array, sizes: tf.Tensor, axis: tf.Tensor) -> list[Array]:
    along, counts = int(required(axis, "split_dim")) % x.shape.rank, entries_of(sizes)
    rest = sizes_of(x)[along] - sum(greater(count, 0) for count in counts)
    counts = [_or_else(count, rest) for count in counts]
    starts = itertools.accumulate(counts, initial=0)
    return [moves.sliced(x, along, settled(start), count) for start, count in zip(starts, counts, strict=False)]


@treats("StridedSlice", axes="Any, with constant strides", takes=[0], sized_by=[])
def strided_slice(node: Node, x: Array, begin: tf.Tensor, end: tf.Tensor, strides: tf.Tensor) -> Array:
    steps = required(strides, "strides").tolist()

    def has(mask: str, entry: int) -> bool:
        return bool(node.attrs[f"{mask}_mask"] >> entry & 1)

    indexing = [entry for entry in range(len(steps)) if not (has("ellipsis", entry) or has("new_axis", entry))]
    skipped, axis, shrunk = x.shape.rank - len(indexing), 0, []
    for entry, (start, stop, step) in enumerate(zip(entries_of(begin), entries_of(end), steps, strict=True)):
        if has("ellipsis", entry):
            axis += skipped
            continue
        if has("new_axis", entry):
            x = moves.with_new_axis(x, axis)
        elif has("shrink_axis", entry):
            x = moves.sliced(x, axis, _from_the_start(start, sizes_of(x)[axis]), 1)
            shrunk.append(axis)
        else:
            x = _range_of(x, axis, None if has("begin", entry) else start, None if has("end", entry) else stop, step)
        axis += 1
    sizes = [size for axis, size in enumerate(sizes_of(x)) if axis not in shrunk]
    return padded(tf.squeeze(data_of(x), shrunk), sizes) if shrunk else x


@treats("ResourceStridedSliceAssign", axes="Any, with constant strides", takes=[4], sized_by=[1, 2])
def assign_slice(node: Node, handle: tf.Tensor, *rest: Any) -> list[Array]:
    old = tf.raw_ops.ReadVariableOp(resource=handle, dtype=node.attrs["T"])
    tf.raw_ops.AssignVariableOp(resource=handle, value=update_slice(node, old, *rest))
    return []


def _window(node: Node, bounds: list[int], begin: tf.Tensor, strides: tf.Tensor) -> list[Size | None] | None:
    """For a slice such as `x[:, i]`: the index on each axis, or None where it takes all."""
    count = len(steps := required(strides, "strides").tolist())
    whole, single = node.attrs["begin_mask"] & node.attrs["end_mask"], node.attrs["shrink_axis_mask"]
    is_plain = not (node.attrs["ellipsis_mask"] or node.attrs["new_axis_mask"]) and set(steps) == {1}
    if not is_plain or (whole | single) + 1 != 1 << count:
        return None
    starts = [_from_the_start(at, bounds[i]) if single >> i & 1 else None for i, at in enumerate(entries_of(begin))]
    return starts + [None] * (len(bounds) - count)


@treats("TensorStridedSliceUpdate", axes="Any, with constant strides", takes=[0, 4], sized_by=[1, 2])
def update_slice(node: Node, x: Array, *rest: Any) -> Array:
    """The slice of the elements' numbers says where the values go. A decoder's one row needs no numbers."""
    *where, values = rest
    if tf.is_tensor(x) and tf.is_tensor(values) and (starts := _window(node, bounds_of(x), where[0], where[2])):
        pairs = list(zip(starts, bounds_of(x), strict=True))
        update = tf.broadcast_to(values, [size for start, size in pairs if start is None])
        update = tf.reshape(update, [size if start is None else 1 for start, size in pairs])
        return moves.overwritten(x, update, [0 if start is None else start for start in starts])
    bounds = bounds_of(x)
    numbers = strided_slice(node, like(x, tf.reshape(positions(math.prod(bounds)), bounds)), *where)
    (numbers, values), _ = broadcast([numbers, values])
    updates = tf.reshape(tf.broadcast_to(data_of(values), bounds_of(numbers)), [-1])
    flat = tf.tensor_scatter_nd_update(tf.reshape(data_of(x), [-1]), tf.reshape(filled(numbers, -1), [-1, 1]), updates)
    return like(x, tf.reshape(flat, bounds))


@treats("StridedSliceGrad", axes="Any, with constant strides", takes=[4], sized_by=[0])
def slice_gradient(node: Node, shape: tf.Tensor, *rest: Any) -> Array:
    sizes = entries_of(shape)
    return update_slice(node, padded(full([bound_of(size) for size in sizes], 0, rest[-1].dtype), sizes), *rest)


def _from_the_start(index: Size, size: Size) -> Size:
    low, high = span(index)
    return index if low >= 0 else settled(index + size) if high < 0 else tf.where(index < 0, index + size, index)


def _range_of(x: Array, axis: int, start: Size | None, stop: Size | None, step: int) -> Array:
    """Take `start:stop:step`, as Python would."""
    check(step, "a stride is 0")
    size, trace = sizes_of(x)[axis], current()
    if start is None and stop is None and step == 1:
        return x
    width = None if start is None or stop is None else difference(stop, start)
    if isinstance(size, int) and tf.is_tensor(start) and step == 1 and width is not None and 0 < width <= size:
        # A loop may yet show that its window `x[i : i + n]` stays inside, and so has a fixed size.
        if not spans.holds((0, size - width), span(start)):
            trace.missing_bounds += 1
            trace.guessed_bounds += trace.is_provisional
        if trace.is_provisional or spans.holds((0, size - width), span(start)):
            return moves.sliced(x, axis, start, width)
    least, most = (0, size) if step > 0 else (-1, settled(size - 1))

    def clamped(index: Size) -> Size:
        return lesser(greater(_from_the_start(index, size), least), most)

    first = (least if step > 0 else most) if start is None else clamped(start)
    last = (most if step > 0 else least) if stop is None else clamped(stop)
    count = steps_in(settled(last - first if step > 0 else first - last), abs(step))
    if width is not None and width * step > 0:
        count = lesser(count, steps_in(abs(width), abs(step)))
    if isinstance(start, int) and start < 0 < step:
        count = lesser(count, -start)
    # Beyond the end nothing is taken, so a constant start need not be clamped.
    return moves.sliced(x, axis, start if isinstance(start, int) and start >= 0 < step else first, count, step)
