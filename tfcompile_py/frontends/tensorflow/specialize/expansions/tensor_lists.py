"""TF2's TensorList ops."""

from dataclasses import replace

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, expands, known, required
from tfcompile_py.frontends.tensorflow.specialize.scratch import spans
from tfcompile_py.frontends.tensorflow.specialize.scratch.lists import TensorList
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import data_of, full, like, padded
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import bound_of, entries_of, span
from tfcompile_py.frontends.tensorflow.specialize.scratch.storage import Storage
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import UnknownShape, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_TYPES = ["element_dtype"]


def _as_shape(element_shape: tf.Tensor) -> tf.TensorShape:
    """Read a shape in which -1 means unknown. The first write settles what is not known here."""
    sizes = known(element_shape)
    if sizes is None or sizes.ndim == 0:
        return tf.TensorShape(None)
    return tf.TensorShape([None if size < 0 else size for size in sizes])


def pieces(tensor: tf.Tensor, lengths: tf.Tensor) -> list[tf.Tensor]:
    sizes = required(lengths, "lengths")
    return tf.split(tensor, sizes.tolist()) if sizes.size else []


@expands("EmptyTensorList", takes_lists=True)
def empty(element_shape: tf.Tensor, max_num_elements: tf.Tensor, *, element_dtype: tf.DType) -> TensorList:
    return TensorList.empty(element_dtype, _as_shape(element_shape), max_num_elements)


@expands("TensorListReserve", takes_lists=True)
def reserve(element_shape: tf.Tensor, num_elements: tf.Tensor, *, element_dtype: tf.DType) -> TensorList:
    blank = TensorList(element_dtype, _as_shape(element_shape), num_elements)
    if known(element_shape) is not None or element_shape not in current().shape_vectors:
        return blank
    sizes, rows = entries_of(element_shape), blank.greatest_length()
    if rows is None or not all(spans.holds((0, spans.ENDLESS - 1), span(size)) for size in sizes):
        return blank
    zeros = full([max(rows, 1), *map(bound_of, sizes)], 0, element_dtype)
    return blank.holding(Storage.of(padded(zeros, [max(rows, 1), *sizes])))


@expands("TensorListFromTensor", takes_lists=True)
def from_tensor(tensor: tf.Tensor, element_shape: tf.Tensor) -> TensorList:
    return TensorList.from_tensor(tensor)


@expands("TensorListLength", takes_lists=True)
def length(handle: TensorList) -> tf.Tensor:
    return handle.length


@expands("TensorListElementShape", takes_lists=True)
def element_shape_of(handle: TensorList, *, shape_type: tf.DType) -> tf.Tensor:
    shape = handle.declared_shape
    return tf.constant(-1 if shape.rank is None else [-1 if size is None else size for size in shape], shape_type)


@expands("TensorListResize", takes_lists=True)
def resize(handle: TensorList, size: tf.Tensor) -> TensorList:
    return handle.resized(size)


@expands("TensorListGetItem", ignoring=_TYPES, takes_lists=True)
def get_item(handle: TensorList, index: tf.Tensor, element_shape: tf.Tensor) -> tf.Tensor:
    return handle.knowing(_as_shape(element_shape)).read(index)


@expands("TensorListSetItem", takes_lists=True)
def set_item(
    handle: TensorList, index: tf.Tensor, item: tf.Tensor, *, resize_if_index_out_of_bounds: bool
) -> TensorList:
    return handle.write(index, item, grows=resize_if_index_out_of_bounds)


@expands("TensorListPushBack", takes_lists=True)
def push_back(handle: TensorList, item: tf.Tensor) -> TensorList:
    return handle.push(item)


@expands("TensorListPopBack", ignoring=_TYPES, takes_lists=True)
def pop_back(handle: TensorList, element_shape: tf.Tensor) -> tuple[TensorList, tf.Tensor]:
    return handle.knowing(_as_shape(element_shape)).pop()


@expands("TensorListStack", ignoring=_TYPES, takes_lists=True)
def stack(handle: TensorList, element_shape: tf.Tensor, *, num_elements: int) -> tf.Tensor:
    if num_elements >= 0:
        check(handle.static_length() in (None, num_elements), f"its list does not have {num_elements} elements")
        handle = replace(handle, length=current().constant(num_elements, tf.int32))
    return handle.knowing(_as_shape(element_shape)).stack()


@expands("TensorListGather", ignoring=_TYPES, takes_lists=True)
def gather(handle: TensorList, indices: tf.Tensor, element_shape: tf.Tensor) -> tf.Tensor:
    return handle.knowing(_as_shape(element_shape)).gather(indices)


@expands("TensorListScatter", "TensorListScatterV2", takes_lists=True)
def scatter(
    tensor: tf.Tensor, indices: tf.Tensor, element_shape: tf.Tensor, num_elements: tf.Tensor | None = None
) -> TensorList:
    size = -1 if num_elements is None else int(required(num_elements, "num_elements"))
    blank = reserve(element_shape, current().constant(max(size, 0), tf.int32), element_dtype=tensor.dtype)
    return blank.scatter(indices, tensor, grows=size < 0)


@expands("TensorListScatterIntoExistingList", takes_lists=True)
def scatter_into(handle: TensorList, tensor: tf.Tensor, indices: tf.Tensor) -> TensorList:
    """Indices that are known only at run time are taken to be within a list that already has a length."""
    return handle.scatter(indices, tensor, grows=known(indices) is not None or handle.static_length() == 0)


@expands("TensorListConcat", "TensorListConcatV2", ignoring=[*_TYPES, "element_shape"], takes_lists=True)
def concat(
    handle: TensorList, element_shape: tf.Tensor | None = None, leading_dims: tf.Tensor | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    return (handle if element_shape is None else handle.knowing(_as_shape(element_shape))).concat()


@expands("TensorListSplit", takes_lists=True)
def split(tensor: tf.Tensor, element_shape: tf.Tensor, lengths: tf.Tensor) -> TensorList:
    items = dict(enumerate(pieces(tensor, lengths)))
    return TensorList(tensor.dtype, _as_shape(element_shape), current().constant(np.int32(len(items))), items)


# Gradients of loops make lists of zeros, and add lists up.


@expands("ZerosLike", takes_lists=True)
def zeros_like(value: TensorList | tf.Tensor) -> TensorList | None:
    if not isinstance(value, TensorList):
        return None
    items = {row: like(item, tf.zeros_like(data_of(item))) for row, item in value.items.items()}
    storage = value.storage and replace(value.storage, buffer=tf.zeros_like(value.storage.buffer))
    return replace(value, items=items, pushed=None, storage=storage)


@expands("AddN", takes_lists=True)
def add_n(values: list[TensorList]) -> TensorList | None:
    if not isinstance(values[0], TensorList):
        return None
    layouts = [layout for value in values for layout in value.layouts]
    stores = [value.dense(*layouts) for value in values if not value.is_blank]
    total = replace(values[0], pushed=None)
    if not stores:
        return total
    stores = [store.with_rows(max(each.rows for each in stores)) for store in stores]
    if stores[0].loose:
        raise UnknownShape("it adds lists whose elements have sizes that depend on data. Pad them to a fixed size.")
    return total.holding(replace(stores[0], buffer=tf.add_n([store.buffer for store in stores])))
