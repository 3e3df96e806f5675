"""The elements of a list in one buffer, with a row for each. Elements may differ in size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tfcompile_py.frontends.tensorflow.specialize.scratch import moves
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import (
    Array,
    bounds_of,
    data_of,
    filled,
    full,
    like,
    padded,
    positions,
    resized,
    resized_along,
    run_time_axes,
    sizes_of,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import Size, as_tensor, settled
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Refusal, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

# isort: split
from tensorflow.compiler.tf2xla.ops import gen_xla_ops


@dataclass(frozen=True)
class Layout:
    """The room that one element takes, and the axes along which an element may be smaller."""

    bounds: tuple[int, ...]
    loose: frozenset[int] = frozenset()

    @staticmethod
    def of(x: Array, skipped: int = 0) -> "Layout":
        loose = frozenset(axis - skipped for axis in run_time_axes(x) if axis >= skipped)
        return Layout(tuple(bounds_of(x)[skipped:]), loose)

    @staticmethod
    def common(layouts: Sequence["Layout"]) -> "Layout":
        if len({len(each.bounds) for each in layouts}) > 1:
            raise Refusal(
                "one list holds elements of several ranks, and is stacked or indexed by a value that is known only "
                "at run time. Give the elements one rank."
            )
        columns = list(zip(*(each.bounds for each in layouts), strict=True))
        uneven = frozenset(axis for axis, column in enumerate(columns) if len(set(column)) > 1)
        return Layout(tuple(map(max, columns)), uneven.union(*(each.loose for each in layouts)))

    @property
    def shape(self) -> tf.TensorShape:
        return tf.TensorShape([None if axis in self.loose else bound for axis, bound in enumerate(self.bounds)])


@dataclass(frozen=True, eq=False)
class Storage:
    """Rows that were never written hold zeros."""

    buffer: tf.Tensor
    loose: frozenset[int] = frozenset()
    extents: tf.Tensor | None = None  # Each row's shape, if any axis is loose; -1 until it is written.

    @staticmethod
    def of(rows: Array) -> "Storage":
        """Store the slices along the first axis, and whatever padding that axis has."""
        loose, (count, *_) = Layout.of(rows, 1).loose, bounds_of(rows)
        extents = _repeated(sizes_of(rows)[1:], count) if loose else None
        return Storage(data_of(rows), loose, extents)

    @staticmethod
    def blank(layout: Layout, rows: int, dtype: tf.DType) -> "Storage":
        extents = full([rows, len(layout.bounds)], -1, tf.int32) if layout.loose else None
        return Storage(full([rows, *layout.bounds], 0, dtype), layout.loose, extents)

    @staticmethod
    def stacked(items: Iterable[Array | None], layout: Layout, dtype: tf.DType) -> "Storage":
        blank = Storage.blank(layout, 1, dtype)
        rows = [blank if x is None else Storage.of(moves.with_new_axis(x, 0)).fitted(layout) for x in items]
        extents = tf.concat([row.extents for row in rows], 0) if layout.loose else None
        return Storage(tf.concat([row.buffer for row in rows], 0), layout.loose, extents)

    @property
    def rows(self) -> int:
        return self.buffer.shape[0]

    @property
    def layout(self) -> Layout:
        return Layout(tuple(self.buffer.shape[1:]), self.loose)

    def fitted(self, layout: Layout, rows: int | None = None) -> "Storage":
        """Change to a layout that holds the present one, and to another number of rows."""
        rows = self.rows if rows is None else rows
        if (layout, rows) == (self.layout, self.rows):
            return self
        extents = self.extents
        if layout.loose:
            own = self.layout.bounds
            if extents is None:
                extents = _repeated(own, self.rows)
            elif newly := layout.loose - self.loose:
                extents = tf.where([axis in newly for axis in range(len(own))], list(own), extents)
            extents = resized_along(extents + 1, 0, rows) - 1
        return Storage(resized(self.buffer, [rows, *layout.bounds]), layout.loose, extents)

    def with_rows(self, rows: int) -> "Storage":
        return self.fitted(self.layout, rows)

    def read(self, index: tf.Tensor) -> Array:
        row = _row(self.buffer, index)
        if self.extents is None:
            return row
        own = _row(self.extents, index)
        return padded(row, self._sizes(tf.where(own < 0, tf.reduce_max(self.extents, 0), own)))

    def write(self, index: tf.Tensor, item: Array) -> "Storage":
        row = Storage.of(moves.with_new_axis(item, 0)).fitted(self.layout)
        extents = None if self.extents is None else _put(self.extents, index, row.extents)
        return Storage(_put(self.buffer, index, row.buffer), self.loose, extents)

    def scatter(self, indices: Array, items: Array) -> "Storage":
        places = filled(indices, -1)[:, None]
        rows = Storage.of(items).fitted(self.layout, places.shape[0])
        extents = None if self.extents is None else tf.tensor_scatter_nd_update(self.extents, places, rows.extents)
        return Storage(tf.tensor_scatter_nd_update(self.buffer, places, rows.buffer), self.loose, extents)

    def gather(self, indices: Array) -> Array:
        extents = None if self.extents is None else tf.gather(self.extents, data_of(indices))
        return Storage(tf.gather(self.buffer, data_of(indices)), self.loose, extents).first(sizes_of(indices)[0])

    def first(self, count: Size) -> Array:
        """Stack the first rows. TensorFlow demands that those that were written have one shape."""
        if self.extents is None or not self.rows:
            return padded(self.buffer, [count, *self.layout.bounds])
        shape = tf.reduce_max(tf.where(positions(self.rows, 0, 2) < count, self.extents, -1), 0)
        return padded(self.buffer, [count, *self._sizes(tf.where(shape < 0, self.extents[0], shape))])

    def joined(self, count: Size) -> tuple[Array, Array]:
        """Concatenate the first rows along their own first axis; also return the size of each along it."""
        rows, (bound, *_) = self.first(count), self.layout.bounds
        if self.extents is None or 0 not in self.loose:
            return moves.flattened(rows, 2), padded(full([self.rows], bound, tf.int64), [count])
        lengths = padded(self.extents[:, 0], [count])
        is_kept = padded(positions(bound) < data_of(lengths)[:, None], [count, bound])
        whole = padded(self.buffer, [count, bound, *sizes_of(rows)[2:]])
        joined = moves.picked(moves.flattened(whole, 2), moves.kept_positions(moves.flattened(is_kept)))
        return joined, like(lengths, tf.cast(data_of(lengths), tf.int64))

    def _sizes(self, shape: tf.Tensor) -> list[Size]:
        bounds = enumerate(self.layout.bounds)
        return [settled(shape[axis]) if axis in self.loose else bound for axis, bound in bounds]


def _repeated(sizes: Sequence[Size], rows: int) -> tf.Tensor:
    return tf.broadcast_to(tf.stack([as_tensor(size) for size in sizes]), [rows, len(sizes)])


def _corner(buffer: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    return tf.stack([index, *[0] * (buffer.shape.rank - 1)])


def _row(buffer: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    position = current().value_of(index)
    if position is not None and position < buffer.shape[0]:
        return buffer[int(position)]
    row = gen_xla_ops.xla_dynamic_slice(buffer, _corner(buffer, index), [1, *buffer.shape[1:]])
    return tf.reshape(row, buffer.shape[1:])


def _put(buffer: tf.Tensor, index: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
    return gen_xla_ops.xla_dynamic_update_slice(buffer, row, _corner(buffer, index))
