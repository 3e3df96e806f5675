"""TensorLists and TensorArrays, as plain tensors.

While every write has a constant index, a list is a dictionary of tensors. Otherwise it is one buffer with a row for
each element that it can ever have.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.scratch import moves, spans
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import (
    Array,
    Padded,
    bounded,
    conformed,
    data_of,
    filled,
    full,
    has_bounds,
    like,
    sizes_of,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import as_tensor, same, settled
from tfcompile_py.frontends.tensorflow.specialize.scratch.storage import Layout, Storage
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import (
    ArrayHandle,
    InvalidNode,
    Refusal,
    UnknownShape,
    current,
)
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

# isort: split
from tensorflow.core.framework.tensor_pb2 import TensorProto


def without_bound(storage: Storage) -> Storage:
    """Return a stand-in for the storage of a list that may be of any length."""
    trace, buffer = current(), storage.buffer
    trace.missing_bounds += 1
    refusal = Refusal(
        f"no bound on a list's length follows from the graph's constants within {spans.MOST_ITERATIONS:,} "
        "iterations. Give the loop a constant maximum_iterations, or the list a fixed size."
    )
    return replace(storage, buffer=trace.refused(refusal, buffer.dtype, buffer.shape, [buffer]))


@dataclass(frozen=True, eq=False)
class TensorList:
    dtype: tf.DType
    declared_shape: tf.TensorShape  # Of the elements; may be partly or wholly unknown.
    length: tf.Tensor
    items: Mapping[int, Array] = field(default_factory=dict)
    storage: Storage | None = None  # If set, `items` is empty.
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
    def from_tensor(tensor: Array) -> "TensorList":
        if not tensor.shape.rank:
            raise UnknownShape("its elements come from a tensor that is a scalar, or whose rank depends on data.")
        storage = Storage.of(like(tensor, filled(tensor, 0, [0])))
        length = as_tensor(sizes_of(tensor)[0])
        return TensorList(tensor.dtype, tensor.shape[1:], length, storage=storage.with_rows(max(storage.rows, 1)))

    @property
    def element_shape(self) -> tf.TensorShape:
        """The most that is known of a shape that all elements share."""
        if self.storage is not None:
            return self.storage.layout.shape
        shapes = [item.shape for item in self.items.values()]
        return shapes[0] if shapes and all(shape == shapes[0] for shape in shapes) else self.declared_shape

    @property
    def is_blank(self) -> bool:
        return self.storage is None and not self.items

    @property
    def layouts(self) -> list[Layout]:
        return [self.storage.layout] if self.storage else [Layout.of(item) for item in self.items.values()]

    def greatest_length(self) -> int | None:
        bounds = [bound for bound in (spans.greatest(current(), self.length), self.most) if bound is not None]
        return min(bounds, default=None)

    def shares_elements_with(self, other: "TensorList") -> bool:
        return self.storage is other.storage and (self.items is other.items or not (self.items or other.items))

    def knowing(self, element_shape: tf.TensorShape) -> "TensorList":
        if not self.declared_shape.is_compatible_with(element_shape):
            return self
        return replace(self, declared_shape=self.declared_shape.merge_with(element_shape))

    def static_length(self) -> int | None:
        value = current().value_of(self.length)
        return None if value is None else int(value)

    def dense(self, *others: Layout) -> Storage:
        """Return the elements in one buffer, which has at least one row, and room for elements like the `others`."""
        layouts = [*self.layouts, *others]
        if not layouts and not self.declared_shape.is_fully_defined():
            shape = self.declared_shape
            raise UnknownShape(f"its list has elements of the shape {shape}. Give the list a full element_shape.")
        layout = Layout.common(layouts or [Layout(tuple(self.declared_shape))])
        if self.storage is not None:
            return self.storage.fitted(layout)
        capacity = self.greatest_length()
        if capacity is None:
            return without_bound(Storage.blank(layout, 1, self.dtype))
        if not self.items:
            return Storage.blank(layout, max(capacity, 1), self.dtype)
        items = map(self.items.get, range(max(self.items) + 1))
        return Storage.stacked(items, layout, self.dtype).with_rows(max(capacity, 1))

    def holding(self, storage: Storage) -> "TensorList":
        return replace(self, items={}, storage=storage)

    def grown_to(self, length: tf.Tensor) -> "TensorList":
        """Set a length that is no less than the present one."""
        grown = replace(self, length=current().folded(length))
        if self.storage is None:
            return grown
        capacity = grown.greatest_length()
        if capacity is None:
            return grown.holding(without_bound(self.storage))
        return grown.holding(self.storage.with_rows(max(capacity, self.storage.rows)))

    def resized(self, length: tf.Tensor) -> "TensorList":
        size = current().value_of(length)
        if self.is_blank:
            return replace(self, length=length, pushed=None)
        if self.storage is None and size is not None:
            return replace(self, length=length, pushed=None, items={i: x for i, x in self.items.items() if i < size})
        storage = self.holding(self.dense()).grown_to(length).dense()
        cleared = Storage.of(filled(bounded(storage.buffer, length), 0)).with_rows(storage.rows).buffer
        return replace(self, length=length, pushed=None).holding(replace(storage, buffer=cleared))

    def _position(self, index: tf.Tensor) -> int | None:
        """Return a constant index, checked against a constant length."""
        value, length = current().value_of(index), self.static_length()
        if value is not None and (value < 0 or (length is not None and value >= length)):
            raise InvalidNode(f"index {value} is outside its list of length {length}.")
        return None if value is None else int(value)

    def _admitted(self, item: Array) -> Array:
        """An element has the declared shape, whatever else is known of it."""
        if not has_bounds(item) and self.declared_shape.is_fully_defined():
            return tf.reshape(item, self.declared_shape)
        return conformed(item, self.declared_shape)

    def read(self, index: tf.Tensor) -> Array:
        position = self._position(index)
        if position is not None and position in self.items:
            return self.items[position]
        if self.storage is None and (position is not None or not self.items) and self.element_shape.is_fully_defined():
            return full(list(self.element_shape), 0, self.dtype)
        return self.dense().read(index)

    def write(self, index: tf.Tensor, item: Array, *, grows: bool = False) -> "TensorList":
        item = self._admitted(item)
        is_static = self.storage is None and current().value_of(index) is not None
        target = self if is_static else self.holding(self.dense(Layout.of(item)))
        if grows:
            target = target.grown_to(tf.maximum(self.length, index + 1))
        target, position = replace(target, pushed=None), target._position(index)
        if is_static and position is not None:
            return replace(target, items={**self.items, position: item})
        return target.holding(target.dense().write(index, item))

    def push(self, item: Array) -> "TensorList":
        item = self._admitted(item)
        is_static = self.storage is None and self.static_length() is not None
        target = self if is_static else self.holding(self.dense(Layout.of(item)))
        value = current().value_of(item) if item.dtype.is_integer and not isinstance(item, Padded) else None
        pushed = None if value is None else frozenset([tf.make_tensor_proto(value).SerializeToString()])
        return replace(
            target.grown_to(self.length + 1).write(self.length, item), pushed=all_pushed(self.pushed, pushed)
        )

    def pop(self) -> tuple["TensorList", Array]:
        last = current().folded(self.length - 1)
        item = self.read(last)
        rest = (
            self.resized(last) if self.storage is None else self.write(last, like(item, tf.zeros_like(data_of(item))))
        )
        if self.pushed is not None and len(self.pushed) == 1:
            item = current().literal(TensorProto.FromString(*self.pushed))
        return replace(rest, length=last, pushed=self.pushed), item

    def gather(self, indices: Array) -> Array:
        if (count := _prefix_length(indices)) is not None:
            return self.dense().first(settled(count))
        positions = None if isinstance(indices, Padded) else current().value_of(indices)
        if positions is not None and self.items:
            items = [self.read(current().constant(position)) for position in positions]
            layout = Layout.common([Layout.of(item) for item in items])
            return Storage.stacked(items, layout, self.dtype).first(len(items))
        return self.dense().gather(indices)

    def scatter(self, indices: Array, items: Array, *, grows: bool = False) -> "TensorList":
        count = _prefix_length(indices)
        if self.is_blank and count is not None and same(settled(self.length), settled(count)):
            return replace(TensorList.from_tensor(bounded(items, count)), length=self.length)
        target = replace(self, pushed=None).holding(self.dense(Layout.of(items, 1)))
        if grows:
            end = tf.reduce_max(filled(indices, -1)) + 1 if count is None else count
            target = target.grown_to(tf.maximum(self.length, end))
        if self.is_blank and count is not None and target.greatest_length() is not None:
            return target.holding(TensorList.from_tensor(items).dense().with_rows(target.dense().rows))
        return target.holding(target.dense().scatter(indices, items))

    def stack(self) -> Array:
        return self.dense().first(settled(self.length))

    def concat(self) -> tuple[Array, Array]:
        """Return the elements joined along their first axis, and the size of each along it."""
        length = self.static_length()
        if self.storage is None and length:
            items = [self.read(current().constant(row, tf.int32)) for row in range(length)]
            return moves.concatenated(items, 0), tf.stack([as_tensor(sizes_of(item)[0], tf.int64) for item in items])
        return self.dense().joined(settled(self.length))


def all_pushed(*sets: frozenset[bytes] | None) -> frozenset[bytes] | None:
    """Join what several lists know of their pushes. Two distinct constants say as little as any values."""
    known = [each for each in sets if each is not None]
    union = frozenset().union(*known)
    return union if len(known) == len(sets) and len(union) < 2 else None


def _prefix_length(indices: Array) -> tf.Tensor | None:
    """Return n if the indices are 0, 1, ..., n - 1."""
    trace, data = current(), data_of(indices)
    values = trace.value_of(data)
    if values is not None:
        return as_tensor(sizes_of(indices)[0]) if np.array_equal(values, np.arange(values.size)) else None
    if data.op.type == "Range":
        start, limit, delta = data.op.inputs
        if trace.value_of(start) == 0 and trace.value_of(delta) == 1:
            return limit
    return None


Value: TypeAlias = tf.Tensor | Padded | TensorList | ArrayHandle
