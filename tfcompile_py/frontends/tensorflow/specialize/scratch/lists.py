"""TensorLists and TensorArrays, as plain tensors.

While every write has a constant index, a list is a dictionary of tensors, whose shapes may differ. Otherwise it is one
buffer with a row for each element that it can ever have, and zeros where nothing was written.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.scratch import spans
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import (
    ArrayHandle,
    InvalidNode,
    Refusal,
    UnknownShape,
    current,
)
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

# isort: split
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.core.framework.tensor_pb2 import TensorProto

UNBOUNDED_LIST = Refusal(
    f"a list grows, and no bound on its length follows from the graph's constants within {spans.MOST_ITERATIONS:,} "
    "iterations. Give the loop a constant maximum_iterations, or the list a fixed size."
)


def bounded(tensor: tf.Tensor, size: tf.Tensor, axis: int = 0) -> tf.Tensor:
    """Keep the first `size` entries along an axis. If `size` depends on data, the whole axis is its bound."""
    value = current().value_of(size)
    if value is not None:
        return tensor if value == tensor.shape[axis] else tensor[(slice(None),) * axis + (slice(int(value)),)]
    result = gen_xla_ops.xla_set_dynamic_dimension_size(tensor, axis, tf.cast(size, tf.int32))
    result.set_shape([None if index == axis else extent for index, extent in enumerate(tensor.shape)])
    return result


def with_rows(buffer: tf.Tensor, rows: int) -> tf.Tensor:
    """Cut a tensor, or pad it with zeros, along its first axis."""
    present = buffer.shape[0]
    if present is None or present == rows:
        return buffer
    if present > rows:
        return buffer[:rows]
    return tf.concat([buffer, _zeros([rows - present, *buffer.shape[1:]], buffer.dtype)], 0)


def _zeros(shape: Sequence[int | tf.Tensor], dtype: tf.DType) -> tf.Tensor:
    return tf.fill(
        tf.stack(shape) if shape else tf.zeros([0], tf.int32), current().constant(np.zeros((), dtype.as_numpy_dtype))
    )


@dataclass(frozen=True, eq=False)
class TensorList:
    dtype: tf.DType
    declared_shape: tf.TensorShape  # Of the elements; may be partly or wholly unknown.
    length: tf.Tensor
    items: Mapping[int, tf.Tensor] = field(default_factory=dict)
    buffer: tf.Tensor | None = None  # If set, `items` is empty.
    most: int | None = None  # A declared limit on the length.
    # The distinct integer constants that were pushed, serialized, if nothing else was written. The gradient of a loop
    # pops the shapes that each iteration pushed, and needs them as constants.
    pushed: frozenset[bytes] | None = None

    @staticmethod
    def empty(dtype: tf.DType, element_shape: tf.TensorShape, limit: tf.Tensor) -> "TensorList":
        """A negative limit is no limit."""
        most = current().value_of(limit)
        length = current().constant(0, tf.int32)
        return TensorList(
            dtype, element_shape, length, most=None if most is None or most < 0 else int(most), pushed=frozenset()
        )

    @staticmethod
    def from_tensor(tensor: tf.Tensor) -> "TensorList":
        if not tensor.shape.rank:
            raise UnknownShape("its elements come from a tensor that is a scalar, or whose rank depends on data.")
        rows = tensor.shape[0]
        length = tf.shape(tensor)[0] if rows is None else current().constant(rows, tf.int32)
        return TensorList(tensor.dtype, tensor.shape[1:], length, buffer=with_rows(tensor, max(rows or 0, 1)))

    @property
    def element_shape(self) -> tf.TensorShape:
        """The most that is known of a shape that all elements share."""
        if self.buffer is not None:
            return self.buffer.shape[1:]
        shapes = [item.shape for item in self.items.values()]
        return shapes[0] if shapes and all(shape == shapes[0] for shape in shapes) else self.declared_shape

    @property
    def is_blank(self) -> bool:
        return self.buffer is None and not self.items

    def greatest_length(self) -> int | None:
        bounds = [bound for bound in (spans.greatest(current(), self.length), self.most) if bound is not None]
        return min(bounds, default=None)

    def shares_elements_with(self, other: "TensorList") -> bool:
        return self.buffer is other.buffer and (self.items is other.items or not (self.items or other.items))

    def knowing(self, element_shape: tf.TensorShape) -> "TensorList":
        if not self.declared_shape.is_compatible_with(element_shape):
            return self
        return replace(self, declared_shape=self.declared_shape.merge_with(element_shape))

    def static_length(self) -> int | None:
        value = current().value_of(self.length)
        return None if value is None else int(value)

    def dense(self, element_shape: tf.TensorShape | None = None) -> tf.Tensor:
        """Return the elements as one buffer, with at least one row."""
        shapes = [self.element_shape, *(item.shape for item in self.items.values()), element_shape]
        shape = tf.TensorShape(None)
        for other in shapes:
            if not shape.is_compatible_with(other):
                raise Refusal(
                    f"one list holds elements of the shapes {shape} and {other}, and is stacked or indexed by a value "
                    "that is known only at run time. Pad the elements to one shape."
                )
            shape = shape.merge_with(other)
        if self.buffer is not None:
            return self.buffer
        if not shape.is_fully_defined():
            raise UnknownShape(f"its list has elements of the shape {shape}. Give the list a full element_shape.")
        capacity = self.greatest_length()
        if capacity is None:
            # XLA can still bound a length that is the size of a bounded tensor.
            current().missing_bounds += 1
            buffer = _zeros([self.length, *shape], self.dtype)
            buffer.set_shape([None, *shape])
            for position, item in self.items.items():
                buffer = _put(buffer, current().constant(position, tf.int32), item)
            return buffer
        rows = max(self.items, default=-1) + 1
        if not rows:
            return _zeros([max(capacity, 1), *shape], self.dtype)
        blank = _zeros(list(shape), self.dtype)
        return with_rows(tf.stack([self.items.get(row, blank) for row in range(rows)]), max(capacity, 1))

    def holding(self, buffer: tf.Tensor) -> "TensorList":
        return replace(self, items={}, buffer=buffer)

    def grown_to(self, length: tf.Tensor) -> "TensorList":
        """Set a length that is no less than the present one."""
        trace = current()
        grown = replace(self, length=trace.folded(length))
        if self.buffer is None:
            return grown
        capacity = grown.greatest_length()
        if capacity is None or self.buffer.shape[0] is None:
            trace.missing_bounds += 1
            return grown.holding(trace.refused(UNBOUNDED_LIST, self.dtype, self.buffer.shape, [self.buffer]))
        return grown.holding(with_rows(self.buffer, max(capacity, self.buffer.shape[0])))

    def resized(self, length: tf.Tensor) -> "TensorList":
        size = current().value_of(length)
        if self.is_blank:
            return replace(self, length=length, pushed=None)
        if self.buffer is None and size is not None:
            return replace(self, length=length, pushed=None, items={i: x for i, x in self.items.items() if i < size})
        buffer = self.holding(self.dense()).grown_to(length).dense()
        kept = tf.range(tf.shape(buffer)[0]) < length
        return replace(self, length=length, pushed=None).holding(
            tf.raw_ops.Select(condition=kept, x=buffer, y=tf.zeros_like(buffer))
        )

    def _position(self, index: tf.Tensor) -> int | None:
        """Return a constant index, checked against a constant length."""
        value, length = current().value_of(index), self.static_length()
        if value is not None and (value < 0 or (length is not None and value >= length)):
            raise InvalidNode(f"index {value} is outside its list of length {length}.")
        return None if value is None else int(value)

    def read(self, index: tf.Tensor) -> tf.Tensor:
        position = self._position(index)
        if position is not None and position in self.items:
            return self.items[position]
        if self.buffer is None and (position is not None or not self.items) and self.element_shape.is_fully_defined():
            return _zeros(list(self.element_shape), self.dtype)
        buffer = self.dense()
        if not buffer.shape.is_fully_defined():
            return tf.gather(buffer, index)
        if position is not None and position < buffer.shape[0]:
            return buffer[position]
        row = gen_xla_ops.xla_dynamic_slice(buffer, _corner(buffer, index), [1, *buffer.shape[1:]])
        return tf.reshape(row, buffer.shape[1:])

    def write(self, index: tf.Tensor, item: tf.Tensor, *, grows: bool = False) -> "TensorList":
        is_static = self.buffer is None and current().value_of(index) is not None
        target = self if is_static else self.holding(self.dense(item.shape))
        if grows:
            target = target.grown_to(tf.maximum(self.length, index + 1))
        target, position = replace(target, pushed=None), target._position(index)
        if is_static and position is not None:
            return replace(target, items={**self.items, position: item})
        return target.holding(_put(target.dense(), index, item))

    def push(self, item: tf.Tensor) -> "TensorList":
        is_static = self.buffer is None and self.static_length() is not None
        target = self if is_static else self.holding(self.dense(item.shape))
        value = current().value_of(item) if item.dtype.is_integer else None
        pushed = None if value is None else frozenset([tf.make_tensor_proto(value).SerializeToString()])
        return replace(
            target.grown_to(self.length + 1).write(self.length, item), pushed=all_pushed(self.pushed, pushed)
        )

    def pop(self) -> tuple["TensorList", tf.Tensor]:
        last = current().folded(self.length - 1)
        item = self.read(last)
        rest = self.resized(last) if self.buffer is None else self.write(last, tf.zeros_like(item))
        if self.pushed is not None and len(self.pushed) == 1:
            item = current().literal(TensorProto.FromString(*self.pushed))
        return replace(rest, length=last, pushed=self.pushed), item

    def gather(self, indices: tf.Tensor) -> tf.Tensor:
        if (count := _prefix_length(indices)) is not None:
            return self._first(count)
        positions = current().value_of(indices)
        if positions is not None and self.items:
            return tf.stack([self.read(current().constant(position)) for position in positions])
        return tf.gather(self.dense(), indices)

    def scatter(self, indices: tf.Tensor, items: tf.Tensor, *, grows: bool = False) -> "TensorList":
        count = _prefix_length(indices)
        if self.is_blank and count is not None and (items.shape[0] is None or self.static_length() == items.shape[0]):
            return replace(TensorList.from_tensor(items), length=current().folded(tf.maximum(self.length, count)))
        target = replace(self, pushed=None).holding(self.dense(items.shape[1:]))
        if grows:
            end = tf.reduce_max(indices) + 1 if count is None else count
            target = target.grown_to(tf.maximum(self.length, end))
        if self.is_blank and count is not None and (rows := target.dense().shape[0]) is not None:
            return target.holding(with_rows(items, rows))
        return target.holding(tf.tensor_scatter_nd_update(target.dense(), indices[:, None], items))

    def stack(self) -> tf.Tensor:
        return self._first(self.length)

    def _first(self, count: tf.Tensor) -> tf.Tensor:
        return bounded(self.dense(), count)

    def concat(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the elements joined along their first axis, and the size of each along it."""
        length = self.static_length()
        if self.buffer is None and length:
            items = [self.read(current().constant(row, tf.int32)) for row in range(length)]
            return tf.concat(items, 0), tf.stack([tf.shape(item, tf.int64)[0] for item in items])
        buffer = self.dense()
        if not buffer.shape.is_fully_defined():
            raise UnknownShape("the size of its list depends on data. Give the list a fixed size.")
        capacity, rows, *rest = buffer.shape
        joined = bounded(tf.reshape(buffer, [capacity * rows, *rest]), self.length * rows)
        return joined, bounded(tf.fill([capacity], tf.constant(rows, tf.int64)), self.length)


def all_pushed(*sets: frozenset[bytes] | None) -> frozenset[bytes] | None:
    """Join what several lists know of their pushes. Two distinct constants say as little as any values."""
    known = [each for each in sets if each is not None]
    union = frozenset().union(*known)
    return union if len(known) == len(sets) and len(union) < 2 else None


def _corner(buffer: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    return tf.stack([index, *[0] * (buffer.shape.rank - 1)])


def _put(buffer: tf.Tensor, index: tf.Tensor, item: tf.Tensor) -> tf.Tensor:
    return gen_xla_ops.xla_dynamic_update_slice(buffer, tf.expand_dims(item, 0), _corner(buffer, index))


def _prefix_length(indices: tf.Tensor) -> tf.Tensor | None:
    """Return n if the indices are 0, 1, ..., n - 1."""
    trace = current()
    values = trace.value_of(indices)
    if values is not None:
        return trace.constant(values.size, tf.int32) if np.array_equal(values, np.arange(values.size)) else None
    if indices.op.type == "XlaSetDynamicDimensionSize" and _prefix_length(indices.op.inputs[0]) is not None:
        return indices.op.inputs[2]
    if indices.op.type == "Range":
        start, limit, delta = indices.op.inputs
        if trace.value_of(start) == 0 and trace.value_of(delta) == 1:
            return limit
    return None


Value: TypeAlias = tf.Tensor | TensorList | ArrayHandle
