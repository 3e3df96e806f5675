"""TF2's TensorList ops."""

from dataclasses import replace

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, expands, known, required
from tfcompile_py.frontends.tensorflow.specialize.scratch.lists import TensorList, with_rows
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import current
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
    return TensorList(element_dtype, _as_shape(element_shape), num_elements)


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
    items = {row: tf.zeros_like(item) for row, item in value.items.items()}
    return replace(
        value, items=items, pushed=None, buffer=None if value.buffer is None else tf.zeros_like(value.buffer)
    )


@expands("AddN", takes_lists=True)
def add_n(values: list[TensorList]) -> TensorList | None:
    if not isinstance(values[0], TensorList):
        return None
    buffers = [value.dense() for value in values if not value.is_blank]
    rows = max((buffer.shape[0] or 0 for buffer in buffers), default=0)
    total = replace(values[0], pushed=None)
    return total.holding(tf.add_n([with_rows(buffer, rows) for buffer in buffers])) if buffers else total
