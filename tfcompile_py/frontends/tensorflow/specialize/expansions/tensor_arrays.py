"""TF1's TensorArrays and stacks.

Their contents follow the handle, in the order in which nodes are traced. A flow only forces that order, so every flow
is the same constant.
"""

from dataclasses import replace

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, expands
from tfcompile_py.frontends.tensorflow.specialize.expansions.tensor_lists import pieces
from tfcompile_py.frontends.tensorflow.specialize.scratch.lists import TensorList
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import (
    Array,
    bounds_of,
    data_of,
    filled,
    like,
    resized,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import ArrayHandle, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


def _versions(op: str) -> list[str]:
    return [f"TensorArray{op}V2", f"TensorArray{op}V3"]


def _contents(handle: ArrayHandle) -> TensorList:
    check(isinstance(handle, ArrayHandle), "its first input is not the handle of a TensorArray or a stack")
    return current().arrays[handle]


def _sum(new: Array, old: Array) -> Array:
    """What was never written is zero, whatever its size."""
    return like(new, data_of(new) + resized(filled(old, 0), bounds_of(new)))


def _store(handle: ArrayHandle, contents: TensorList) -> tf.Tensor:
    current().arrays[handle] = contents
    return current().constant(0.0, tf.float32)


@expands(
    *_versions(""), ignoring=["clear_after_read", "identical_element_shapes", "tensor_array_name"], takes_lists=True
)
def create(
    size: tf.Tensor, *, dtype: tf.DType, element_shape: tf.TensorShape, dynamic_size: bool
) -> tuple[ArrayHandle, tf.Tensor]:
    blank = TensorList(dtype, element_shape, size)
    handle = ArrayHandle(grows=dynamic_size)
    for source in current().gradient_sources:  # Made now, because a loop carries only the arrays that precede it.
        handle.gradients[source] = ArrayHandle(accumulates=True)
        _store(handle.gradients[source], blank)
    return handle, _store(handle, blank)


@expands(*_versions("Grad"), takes_lists=True)
def gradient(handle: ArrayHandle, flow: tf.Tensor, *, source: str) -> tuple[ArrayHandle, tf.Tensor]:
    forward = _contents(handle)
    check(source in handle.gradients, "it takes the gradient of a gradient array")
    contents = current().arrays[handle.gradients[source]]
    if isinstance(contents, TensorList) and contents.is_blank:
        _store(handle.gradients[source], replace(contents, length=forward.length, declared_shape=forward.element_shape))
    return handle.gradients[source], flow


@expands(*_versions("Size"), takes_lists=True)
def size_of(handle: ArrayHandle, flow: tf.Tensor) -> tf.Tensor:
    return _contents(handle).length


@expands(*_versions("Read"), ignoring=["dtype"], takes_lists=True)
def read(handle: ArrayHandle, index: tf.Tensor, flow: tf.Tensor) -> tf.Tensor:
    return _contents(handle).read(index)


@expands(*_versions("Write"), takes_lists=True)
def write(handle: ArrayHandle, index: tf.Tensor, value: tf.Tensor, flow: tf.Tensor) -> tf.Tensor:
    contents = _contents(handle)
    if handle.accumulates and not contents.is_blank:
        value = _sum(value, contents.knowing(value.shape).read(index))
    return _store(handle, contents.write(index, value, grows=handle.grows))


@expands(*_versions("Gather"), ignoring=["dtype"], takes_lists=True)
def gather(handle: ArrayHandle, indices: tf.Tensor, flow: tf.Tensor, *, element_shape: tf.TensorShape) -> tf.Tensor:
    return _contents(handle).knowing(element_shape).gather(indices)


@expands(*_versions("Scatter"), takes_lists=True)
def scatter(handle: ArrayHandle, indices: tf.Tensor, value: tf.Tensor, flow: tf.Tensor) -> tf.Tensor:
    contents = _contents(handle)
    if handle.accumulates and not contents.is_blank:
        value = _sum(value, contents.knowing(value.shape[1:]).gather(indices))
    return _store(handle, contents.scatter(indices, value, grows=handle.grows))


@expands(*_versions("Concat"), ignoring=["dtype", "element_shape_except0"], takes_lists=True)
def concat(handle: ArrayHandle, flow: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return _contents(handle).concat()


@expands(*_versions("Split"), takes_lists=True)
def split(handle: ArrayHandle, value: tf.Tensor, lengths: tf.Tensor, flow: tf.Tensor) -> tf.Tensor:
    for index, piece in enumerate(pieces(value, lengths)):
        flow = write(handle, current().constant(index, tf.int32), piece, flow)
    return flow


@expands(*_versions("Close"), "StackCloseV2", takes_lists=True)
def close(handle: ArrayHandle) -> tuple[()]:
    return ()


@expands("StackV2", ignoring=["stack_name"], takes_lists=True)
def create_stack(max_size: tf.Tensor, *, elem_type: tf.DType) -> ArrayHandle:
    handle = ArrayHandle(grows=True)
    _store(handle, TensorList.empty(elem_type, tf.TensorShape(None), max_size))
    return handle


@expands("StackPushV2", ignoring=["swap_memory"], takes_lists=True)
def push(handle: ArrayHandle, element: tf.Tensor) -> tf.Tensor:
    _store(handle, _contents(handle).push(element))
    return element


@expands("StackPopV2", ignoring=["elem_type"], takes_lists=True)
def pop(handle: ArrayHandle) -> tf.Tensor:
    rest, element = _contents(handle).pop()
    _store(handle, rest)
    return element
