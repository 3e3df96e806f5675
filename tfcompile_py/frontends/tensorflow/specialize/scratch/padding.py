"""Tensors with axes whose size is known only at run time.

Such a tensor is a static one, as large as the bounds, and its live sizes. The live elements come first along each axis.
The rest is padding, and may hold anything: whoever lets it reach a live element fills it first.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import Size, same, settled, span
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import SMALL, UnknownShape, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


@dataclass(frozen=True, eq=False)
class Padded:
    data: tf.Tensor
    sizes: tuple[Size, ...]  # A number is that of `data`, and a tensor lies between 0 and that number.

    @property
    def dtype(self) -> tf.DType:
        return self.data.dtype

    @property
    def shape(self) -> tf.TensorShape:
        return tf.TensorShape([size if isinstance(size, int) else None for size in self.sizes])


Array: TypeAlias = tf.Tensor | Padded


def data_of(x: Array) -> tf.Tensor:
    return x.data if isinstance(x, Padded) else x


def has_bounds(x: Array) -> bool:
    return data_of(x).shape.is_fully_defined()


def bounds_of(x: Array) -> list[int]:
    if has_bounds(x):
        return data_of(x).shape.as_list()
    step = current().step_of(x)
    while unknown := [each for each in step.inputs if not has_bounds(each)]:
        step = current().step_of(unknown[0])
    raise UnknownShape(
        f"it needs the result of node '{step.origin.node}' ({step.origin.op}), whose size has no known bound. "
        "Make that size a constant, or limit it with tf.minimum."
    )


def sizes_of(x: Array) -> list[Size]:
    return list(x.sizes if isinstance(x, Padded) else bounds_of(x))


def run_time_axes(x: Array) -> list[int]:
    return [axis for axis, size in enumerate(sizes_of(x)) if not isinstance(size, int)]


def padded(data: tf.Tensor, sizes: Sequence[Size]) -> Array:
    """Keep the first `sizes` entries along the axes of `data`, and as little padding as the sizes allow."""
    pairs = [_within(settled(size), bound) for size, bound in zip(sizes, bounds_of(data), strict=True)]
    data, live = resized(data, [bound for _, bound in pairs]), tuple(size for size, _ in pairs)
    return data if all(isinstance(size, int) for size in live) else Padded(data, live)


def _within(size: Size, bound: int) -> tuple[Size, int]:
    if isinstance(size, int):
        return max(size, 0), max(size, 0)
    low, high = span(size)
    if min(high, bound) <= 0:
        return 0, 0
    size = tf.maximum(size, 0) if low < 0 else size
    return (tf.minimum(size, bound), bound) if high > bound else (size, int(high))


def with_axis(x: Array, axis: int, data: tf.Tensor, size: Size) -> Array:
    """Return `data` with the sizes of `x`, except along one axis."""
    sizes = sizes_of(x)
    sizes[axis] = size
    return padded(data, sizes)


def bounded(x: Array, size: Size, axis: int = 0) -> Array:
    """Keep the first `size` entries along an axis."""
    return with_axis(x, axis, data_of(x), size)


def like(x: Array, data: tf.Tensor) -> Array:
    return Padded(data, x.sizes) if isinstance(x, Padded) else data


def scalar(value: Any, dtype: tf.DType) -> tf.Tensor:
    return value if tf.is_tensor(value) else current().constant(np.array(value).astype(dtype.as_numpy_dtype), dtype)


def full(shape: Sequence[int], value: Any, dtype: tf.DType) -> tf.Tensor:
    return tf.fill(current().constant(np.array(shape, np.int64)), scalar(value, dtype))


def lowest(dtype: tf.DType) -> float:
    return -np.inf if dtype.is_floating else 0 if dtype.is_bool else dtype.min


def highest(dtype: tf.DType) -> float:
    return np.inf if dtype.is_floating else 1 if dtype.is_bool else dtype.max


def resized(data: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """Cut each axis of a static tensor, or fill it up with zeros."""
    present = bounds_of(data)
    kept = [min(pair) for pair in zip(present, shape, strict=True)]
    if kept != present:
        data = tf.slice(data, [0] * len(kept), kept)
    if kept != list(shape):
        data = tf.pad(data, [[0, new - old] for old, new in zip(kept, shape, strict=True)])
    return data


def resized_along(data: tf.Tensor, axis: int, bound: int) -> tf.Tensor:
    shape = bounds_of(data)
    shape[axis] = bound
    return resized(data, shape)


def positions(count: int, axis: int = 0, rank: int = 1) -> tf.Tensor:
    """Return 0 to `count - 1`, laid along one axis."""
    shape = [count] + [1] * (rank - 1 - axis % rank)
    if count > SMALL:
        return tf.reshape(tf.range(count), shape)
    return current().constant(np.arange(count, dtype=np.int32).reshape(shape))


def is_live(x: Array, axes: Iterable[int] | None = None) -> tf.Tensor | None:
    """Return a mask that broadcasts against the data, or None if those axes have no padding."""
    sizes, bounds = sizes_of(x), bounds_of(x)
    chosen = run_time_axes(x) if axes is None else sorted({axis % len(sizes) for axis in axes} & {*run_time_axes(x)})
    masks = [positions(bounds[axis], axis, len(sizes)) < sizes[axis] for axis in chosen]
    return reduce(tf.logical_and, masks) if masks else None


def filled(x: Array, value: Any, axes: Iterable[int] | None = None) -> tf.Tensor:
    """Return the data, with `value` in the padding of some axes or of all."""
    mask = is_live(x, axes)
    return data_of(x) if mask is None else tf.where(mask, data_of(x), scalar(value, x.dtype))


def conformed(x: Array, shape: tf.TensorShape) -> Array:
    """Fix the sizes that TensorFlow would check against `shape`."""
    if not isinstance(x, Padded) or shape.rank != len(x.sizes):
        return x
    return padded(x.data, [size if fixed is None else fixed for size, fixed in zip(x.sizes, shape, strict=True)])


def agreed(
    values: Sequence[Array], labels: Sequence[Sequence[Hashable]], broadcasting: Collection[Hashable] = ()
) -> tuple[list[Array], Mapping[Hashable, Size]]:
    """Give one size and one bound to the axes that share a label other than None; also return each label's size.

    TensorFlow demands that they are equal, except that under a label in `broadcasting` a size of 1 stretches.
    """
    datas, sizes = [data_of(x) for x in values], [sizes_of(x) for x in values]
    places, found = defaultdict(list), {}
    for position, names in enumerate(labels):
        for axis, name in enumerate(names):
            if name is not None:
                found[name] = sizes[position][axis]
                if not (name in broadcasting and same(found[name], 1)):
                    places[name].append((position, axis))
    for name, axes in places.items():
        members = [(sizes[position][axis], datas[position].shape[axis]) for position, axis in axes]
        stretches = name in broadcasting and not all(same(size, members[0][0]) for size, _ in members)
        found[name], bound = _common(members, stretches)
        for position, axis in axes:
            own, data = sizes[position][axis], resized_along(datas[position], axis, bound)
            if stretches and not isinstance(own, int) and span(own)[0] <= 1 < bound:
                data = tf.where(tf.equal(own, 1), resized_along(data, axis, 1), data)
            datas[position], sizes[position][axis] = data, found[name]
    pairs = zip(datas, sizes, strict=True)
    return [data if all(isinstance(n, int) for n in own) else Padded(data, tuple(own)) for data, own in pairs], found


def _common(members: Sequence[tuple[Size, int]], stretches: bool) -> tuple[Size, int]:
    if fixed := [member for member in members if isinstance(member[0], int)]:
        return fixed[0]
    if not stretches:
        return min(members, key=lambda member: member[1])
    size = reduce(lambda a, b: tf.where(tf.equal(a, 1), b, a), (size for size, _ in members))
    return size, max(bound for _, bound in members)


def broadcast(values: Sequence[Array]) -> tuple[list[Array], list[Size]]:
    """Return operands whose data broadcasts as their live elements do, and the sizes of the result."""
    labels = [range(-len(sizes_of(x)), 0) for x in values]
    longest = max(labels, key=len)
    operands, sizes = agreed(values, labels, longest)
    return operands, [sizes[axis] for axis in longest]
