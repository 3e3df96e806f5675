"""Arithmetic on sizes, each of which is a number or an int32 scalar that is known only at run time.

Equal sizes should be the same tensor and fixed ones should be numbers, so `n + (6 - n)` is 6, and `tf.shape(x)[1]` is
the very size that `x` has. Missing that only costs speed, or a bound.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.scratch import spans
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import UnknownShape, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

Size: TypeAlias = int | tf.Tensor
_Sum = tuple[dict[tf.Tensor, int], int]  # The factor of each tensor, and a constant.

_DEEPEST = 24  # Ops to look back through.
_MOST_ENTRIES = 32
_ENTRYWISE = frozenset(
    [
        *("Add", "AddV2", "Sub", "Neg", "Mul", "FloorDiv", "FloorMod", "Minimum", "Maximum", "Cast", "SelectV2"),
        *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"),
    ]
)


class NoBound(UnknownShape):
    def __init__(self) -> None:
        super().__init__("the size of its result depends on data, and has no known bound. Limit it with tf.minimum.")


def span(size: Size) -> spans.Span:
    return (size, size) if isinstance(size, int) else spans.span_of(current(), size)


def same(a: Size, b: Size) -> bool:
    return a == b if isinstance(a, int) and isinstance(b, int) else a is b


def as_tensor(size: Size, dtype: tf.DType = tf.int32) -> tf.Tensor:
    return current().constant(size, dtype) if isinstance(size, int) else tf.cast(size, dtype)


def bound_of(size: Size) -> int:
    """Return the most that a size can be. It is a guess only inside a loop that will be traced again."""
    high, trace = span(size)[1], current()
    if high < spans.ENDLESS:
        return max(int(high), 0)
    trace.missing_bounds += 1
    if not trace.is_provisional:
        raise NoBound
    trace.guessed_bounds += 1
    return 1


def settled(size: Size) -> Size:
    """Return the simplest form of an integer scalar of any type."""
    terms, constant = ({}, size) if isinstance(size, int) else _as_sum(size, {})
    if not terms:
        return min(max(constant, -spans.ENDLESS), spans.ENDLESS)
    if not constant and list(terms.values()) == [1]:
        (size,) = terms
    assert not isinstance(size, int)
    low, high = span(size)
    if low == high:
        return settled(int(low))
    if size.dtype.size > 4 and max(-low, high) > spans.ENDLESS:
        size = tf.clip_by_value(tf.cast(size, tf.int64), -spans.ENDLESS, spans.ENDLESS)
    return tf.cast(size, tf.int32)


def difference(a: Size, b: Size) -> int | None:
    """Return `a - b` if it is the same whatever the data."""
    terms, constant = _combined(_as_sum(as_tensor(a), {}), _as_sum(as_tensor(b), {}), -1)
    return None if terms else constant


def lesser(a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else settled(tf.minimum(as_tensor(a), as_tensor(b)))


def greater(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else settled(tf.maximum(as_tensor(a), as_tensor(b)))


def product(sizes: Iterable[Size]) -> Size:
    sizes = list(sizes)
    fixed = math.prod(size for size in sizes if isinstance(size, int))
    varying = [size for size in sizes if not isinstance(size, int)]
    if not fixed or not varying:
        return fixed
    return reduce(tf.multiply, varying if fixed == 1 else [*varying, fixed])


def steps_in(extent: Size, step: int) -> Size:
    """How many multiples of `step`, from 0 on, are less than `extent`."""
    return greater(extent if step == 1 else (extent + (step - 1)) // step, 0)


def at_most(count: tf.Tensor, limit: Size) -> tf.Tensor:
    """State the limit of a count. The identity hides how it was counted, which would tie its span to some padding."""
    return tf.minimum(tf.maximum(tf.identity(count), 0), limit)


def _combined(a: _Sum, b: _Sum, factor: int) -> _Sum:
    terms = Counter(a[0])
    terms.update({tensor: factor * weight for tensor, weight in b[0].items()})
    return {tensor: weight for tensor, weight in terms.items() if weight}, a[1] + factor * b[1]


def _as_sum(x: tf.Tensor, seen: dict[tf.Tensor, _Sum], depth: int = 0) -> _Sum:
    if x not in seen:
        value = current().value_of(x)
        found = ({}, int(value)) if value is not None else _look_through(x, seen, depth) if depth < _DEEPEST else None
        seen[x] = found or ({x: 1}, 0)
    return seen[x]


def _look_through(x: tf.Tensor, seen: dict[tf.Tensor, _Sum], depth: int) -> _Sum | None:
    op, inputs = x.op.type, list(x.op.inputs)
    if op not in ("Cast", "Add", "AddV2", "Sub", "Mul", "Minimum", "Maximum"):
        return None
    if any(each.dtype not in (tf.int32, tf.int64) for each in (x, *inputs)):
        return None
    a, b = (_as_sum(each, seen, depth + 1) for each in (inputs[0], inputs[-1]))
    if op == "Cast":
        return a if inputs[0].dtype.size <= x.dtype.size or max(map(abs, span(inputs[0]))) <= spans.ENDLESS else None
    if op == "Mul":
        return None if a[0] and b[0] else _combined(({}, 0), *((a, b[1]) if a[0] else (b, a[1])))
    if op not in ("Minimum", "Maximum"):
        return _combined(a, b, -1 if op == "Sub" else 1)
    terms, constant = _combined(a, b, -1)
    ends = [sorted(weight * end for end in span(tensor)) for tensor, weight in terms.items()]
    low, high = (constant + sum(end[side] for end in ends) for side in (0, 1))
    return (a if (high <= 0) == (op == "Minimum") else b) if high <= 0 or low >= 0 else None


def entries_of(tensor: tf.Tensor) -> list[Size]:
    """Return the elements of a shape, or of another small integer tensor, in row-major order."""
    if not tensor.shape.is_fully_defined():
        raise UnknownShape("the rank of its result depends on data. Give it a shape of fixed length.")
    return [settled(entry) for entry in _entries(tensor, 0).flat]


def shape_vector(sizes: Sequence[Size], dtype: tf.DType) -> tf.Tensor:
    return _packed(_objects([as_tensor(size, dtype) for size in sizes], [len(sizes)]))


def simplified(tensor: tf.Tensor) -> tf.Tensor:
    """Work out, entry by entry, what an op makes of a shape of which only some entries are constants."""
    entries = _followed(tensor, 0) if current().value_of(tensor) is None else None
    return tensor if entries is None or not entries.size else _packed(entries)


def _objects(items: Sequence[tf.Tensor], shape: Sequence[int]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _packed(entries: np.ndarray) -> tf.Tensor:
    trace = current()
    if not entries.ndim:
        return trace.folded(entries.item())
    vector = tf.raw_ops.Pack(values=list(entries.flat))
    packed = trace.folded(vector if entries.ndim == 1 else tf.reshape(vector, entries.shape))
    trace.shape_vectors.add(packed)
    return packed


def _entries(tensor: tf.Tensor, depth: int) -> np.ndarray:
    trace, shape = current(), tensor.shape.as_list()
    if (values := trace.value_of(tensor)) is not None:
        return _objects([trace.constant(value, tensor.dtype) for value in values.flat], shape)
    if not shape:
        return _objects([tensor], shape)
    followed = _followed(tensor, depth) if depth < _DEEPEST else None
    return _objects(tf.unstack(tf.reshape(tensor, [-1])), shape) if followed is None else followed


def _followed(tensor: tf.Tensor, depth: int) -> np.ndarray | None:
    trace, op, inputs = current(), tensor.op, list(tensor.op.inputs)
    for each in (tensor, *inputs):
        count = each.shape.num_elements()
        if count is None or count > _MOST_ENTRIES or not (each.dtype.is_integer or each.dtype.is_bool):
            return None
    shape, attrs = tensor.shape.as_list(), op.node_def.attr
    if op.type in _ENTRYWISE:
        columns = zip(*(np.broadcast_to(_entries(each, depth + 1), shape).flat for each in inputs), strict=True)
        return _objects([trace.add_op(op.type, column, attrs).outputs[0] for column in columns], shape)
    if op.type == "Prod" and math.prod(shape) == 1:
        return _objects([as_tensor(product(entries_of(inputs[0])), tensor.dtype)], shape)
    moved = range(len(inputs))[spans.MOVED_INPUTS.get(op.type, slice(0))]
    others = (each for position, each in enumerate(inputs) if position not in moved)
    if not moved or tensor.dtype not in (tf.int32, tf.int64) or any(trace.value_of(each) is None for each in others):
        return None
    pool: list[tf.Tensor] = []
    for position in moved:  # The op itself, run on the entries' numbers, says where each goes.
        entries = _entries(inputs[position], depth + 1)
        inputs[position] = trace.constant(len(pool) + np.arange(entries.size).reshape(entries.shape), tensor.dtype)
        pool += entries.flat
    numbers = trace.value_of(trace.add_op(op.type, inputs, attrs).outputs[tensor.value_index])
    return None if numbers is None else _objects([pool[number] for number in numbers.flat], shape)
