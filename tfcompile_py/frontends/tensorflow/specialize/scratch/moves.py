"""Move the live elements of padded tensors: reshape, join, pad, slice and compact them."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import (
    Array,
    Padded,
    agreed,
    bounds_of,
    data_of,
    filled,
    full,
    padded,
    positions,
    resized_along,
    scalar,
    sizes_of,
    with_axis,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import (
    NoBound,
    Size,
    as_tensor,
    at_most,
    bound_of,
    greater,
    product,
    same,
    settled,
    span,
)
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

# isort: split
from tensorflow.compiler.tf2xla.ops import gen_xla_ops


def gathered(data: tf.Tensor, indices: tf.Tensor, axis: int = 0) -> tf.Tensor:
    """Gather with indices that may be wild, even from an empty axis."""
    return tf.gather(resized_along(data, axis, max(data.shape[axis], 1)), indices, axis=axis)


def taken(x: Array, axis: int, indices: tf.Tensor, size: Size) -> Array:
    """Gather along an axis, by a vector whose first `size` entries are live."""
    return with_axis(x, axis, gathered(data_of(x), indices, axis), size)


def sliced(x: Array, axis: int, start: Size, count: Size, step: int = 1) -> Array:
    """Take `count` entries along an axis, all of which are live."""
    data, bound = data_of(x), bounds_of(x)[axis]
    if isinstance(start, int) and step > 0:
        rest = data if (start, step) == (0, 1) else data[(slice(None),) * axis + (slice(start, None, step),)]
        return with_axis(x, axis, rest, count)
    if isinstance(count, int) and step == 1 and 0 <= count <= bound:
        shape = bounds_of(x)
        shape[axis] = count
        corner = tf.stack([as_tensor(start if other == axis else 0) for other in range(len(shape))])
        return with_axis(x, axis, gen_xla_ops.xla_dynamic_slice(data, corner, shape), count)
    most = max(int(min(span(count)[1], -(-bound // abs(step)))), 0)
    return taken(x, axis, start + step * positions(most), count)


def transposed(x: Array, order: Sequence[int]) -> Array:
    return padded(tf.transpose(data_of(x), order), [sizes_of(x)[axis] for axis in order])


def extended(x: Array, axis: int, before: Size, after: Size, value: Any) -> Array:
    """Put `value` before and after the live entries along an axis."""
    if same(before, 0) and same(after, 0):
        return x
    own, rank = sizes_of(x)[axis], len(sizes_of(x))
    size = settled(before + own + after)
    bound, value = bound_of(size), scalar(value, x.dtype)
    if isinstance(before, int):
        edges = [[0, 0]] * rank
        edges[axis] = [before, max(bound - before - bounds_of(x)[axis], 0)]
        data = tf.raw_ops.PadV2(input=filled(x, value, [axis]), paddings=edges, constant_values=value)
        return with_axis(x, axis, data, size)
    sources = positions(bound, axis, rank) - before
    moved = gathered(data_of(x), tf.reshape(sources, [bound]), axis)
    return with_axis(x, axis, tf.where((sources >= 0) & (sources < own), moved, value), size)


def concatenated(values: Sequence[Array], axis: int) -> Array:
    rank = len(sizes_of(values[0]))
    axis %= rank
    values, _ = agreed(values, [[None if other == axis else other for other in range(rank)]] * len(values))
    data, offset = tf.concat([data_of(x) for x in values], axis), 0
    for x in values:
        if not isinstance(offset, int):  # Each part overwrites the padding of the one before.
            data = overwritten(data, data_of(x), [offset if other == axis else 0 for other in range(rank)])
        offset = offset + sizes_of(x)[axis]
    return with_axis(values[0], axis, data, offset)


def overwritten(x: tf.Tensor, update: tf.Tensor, corner: Sequence[Size]) -> tf.Tensor:
    return gen_xla_ops.xla_dynamic_update_slice(x, update, tf.stack([*map(as_tensor, corner)]))


def kept_positions(is_kept: Array) -> Array:
    """Return the positions at which a vector is true, in order."""
    (size,), (bound,) = sizes_of(is_kept), bounds_of(is_kept)
    if not bound:
        return positions(0)
    mask = filled(is_kept, False)
    ones = tf.cast(mask, tf.int32)
    targets = tf.where(mask, tf.cumsum(ones, exclusive=True), bound)
    sources = tf.tensor_scatter_nd_update(full([bound], 0, tf.int32), targets[:, None], positions(bound))
    return padded(sources, [at_most(tf.reduce_sum(ones), size)])


def picked(x: Array, indices: Array, axis: int = 0) -> Array:
    """Gather along an axis by a vector."""
    return taken(x, axis, data_of(indices), sizes_of(indices)[0])


def reshaped(x: Array, target: Sequence[Size]) -> Array:
    """One size of `target` may be -1."""
    source, target = sizes_of(x), _completed(sizes_of(x), list(target))
    if len(source) == len(target) and all(map(same, source, target)):
        return x
    if any(same(size, 0) for size in (*source, *target)):
        return padded(full([bound_of(size) for size in target], 0, x.dtype), target)
    old = [(size, bound) for size, bound in zip(source, bounds_of(x), strict=True) if not same(size, 1)]
    new = [size for size in target if not same(size, 1)]
    head: list[int] = []
    tail: list[int] = []
    for end, bounds in (0, head), (-1, tail):  # These axes stay as they are.
        while old and new and same(old[end][0], new[end]):
            bounds.append(old.pop(end)[1])
            new.pop(end)
    flat = tf.reshape(data_of(x), [math.prod(head), math.prod(bound for _, bound in old), math.prod(tail)])
    data, middle = _spread(_closed_up(flat, old), new)
    wide = iter([*head, *middle, *reversed(tail)])
    return padded(tf.reshape(data, [1 if same(size, 1) else next(wide) for size in target]), target)


def _completed(source: list[Size], target: list[Size]) -> list[Size]:
    """Work out the size that is left open."""
    varying = [axis for axis, size in enumerate(target) if not isinstance(size, int)]
    opened = [axis for axis, size in enumerate(target) if span(size)[0] < 0]
    if not opened and len(varying) == 1 and isinstance(product(source), int) and product(source):
        opened = varying
    if not opened:
        return target
    if len(opened) > 1:
        raise NoBound
    others = [size for axis, size in enumerate(target) if axis != opened[0]]
    above, below = list(source), []
    for size in others:
        twin = next((index for index, own in enumerate(above) if own is size), None)
        below += [size] if twin is None else []
        above = above if twin is None else above[:twin] + above[twin + 1 :]
    missing = _quotient(above, below)
    if not all(span(size)[0] > 0 for size in others) and not all(span(size)[0] > 0 for size in (*above, *below)):
        # If the new shape has a zero, TensorFlow leaves out the zeros of both.
        without_zeros = _quotient(*([greater(size, 1) for size in sizes] for sizes in (above, below)))
        missing = tf.where(tf.equal(product(others), 0), as_tensor(without_zeros), as_tensor(missing))
    target[opened[0]] = settled(missing)
    return target


def _quotient(above: list[Size], below: list[Size]) -> Size:
    top, bottom = (math.prod(size for size in sizes if isinstance(size, int)) for sizes in (above, below))
    shared = math.gcd(top, bottom) or 1
    dividend = product([top // shared, *(size for size in above if not isinstance(size, int))])
    divisor = greater(product([bottom // shared, *(size for size in below if not isinstance(size, int))]), 1)
    return dividend if same(divisor, 1) else dividend // divisor


def _closed_up(flat: tf.Tensor, axes: Sequence[tuple[Size, int]]) -> tf.Tensor:
    """Remove the gaps from the middle of three axes, which stands for `axes`."""
    if all(isinstance(size, int) for size, _ in axes[1:]):
        return flat
    rest, sources, stride = positions(flat.shape[1]), 0, 1
    for size, bound in reversed(axes[1:]):
        divisor = greater(size, 1)
        sources, rest, stride = sources + rest % divisor * stride, rest // divisor, stride * bound
    return gathered(flat, sources + rest * stride, 1)


def _spread(flat: tf.Tensor, sizes: Sequence[Size]) -> tuple[tf.Tensor, list[int]]:
    """Make room in the middle of three axes for the padding of `sizes`; also return their bounds."""
    inner = product(sizes[1:])
    if isinstance(inner, int):
        bounds = [size if isinstance(size, int) else flat.shape[1] // inner for size in sizes]
        return resized_along(flat, 1, math.prod(bounds)), bounds
    bounds = [bound_of(size) for size in sizes]
    offsets = [positions(bound, axis, len(bounds)) * product(sizes[axis + 1 :]) for axis, bound in enumerate(bounds)]
    return gathered(flat, tf.reshape(reduce(tf.add, offsets), [-1]), 1), bounds


def flattened(x: Array, count: int | None = None) -> Array:
    """Merge the first `count` axes, or all."""
    sizes = sizes_of(x)
    count = len(sizes) if count is None else count
    return reshaped(x, [product(sizes[:count]), *sizes[count:]])


def with_new_axis(x: Array, axis: int) -> Array:
    sizes = sizes_of(x)
    sizes.insert(axis % (len(sizes) + 1), 1)
    data = tf.expand_dims(data_of(x), axis)
    return Padded(data, tuple(sizes)) if isinstance(x, Padded) else data
