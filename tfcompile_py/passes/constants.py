"""Work out at compile time what depends only on constants. Broadcasts stay views, and narrow weights narrow."""

from dataclasses import replace

import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.ir import Op, TensorType, Value
from tfcompile_py.ir.dataflow import uses
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.passes.graph import CONTROL_FLOW, distinct, has_effects
from tfcompile_py.passes.rewriter import ANY, Editor, rewrites

_FREE_ELEMENTS = 1 << 12  # A result may always be this large, however little its operands store.
_WIDENED_ELEMENTS = 1 << 10  # Larger constants are stored as they came, and widened where they are used.


@rewrites(ANY)
def fold(e: Editor, op: Op) -> list[Value] | None:
    arrays = [array for value in op.operands if (array := e.array(value)) is not None]
    if not arrays or len(arrays) < len(op.operands) or op.name in CONTROL_FLOW or has_effects(op):
        return None
    if uses(op) != op.operands:
        return None
    allowed = max(sum(distinct(array).size for array in arrays), _FREE_ELEMENTS)
    if (moved := as_view(op, arrays[0])) is not None:
        return [e.constant(moved)]
    if op.name in ("convert", "dequantize") and op.result.dtype.itemsize > arrays[0].itemsize:
        is_number = arrays[0].dtype != bool and op.result.dtype.kind != "c"
        if op.name == "dequantize" or (is_number and distinct(arrays[0]).size > _WIDENED_ELEMENTS):
            return None
    if op.name in ELEMENTWISE:
        shape = np.broadcast_shapes(*(distinct(array).shape for array in arrays))
        if TensorType(shape, op.result.dtype).size > allowed:
            return None
        small = replace(op, results=[Value(TensorType(shape, op.result.dtype))])
        (array,) = interpreter.evaluate(small, [np.broadcast_to(distinct(array), shape) for array in arrays])
        return [e.constant(array, shape=op.result.shape)]
    if any(value.type.size > allowed for value in (*op.operands, *op.results)):
        return None
    return [e.constant(array) for array in interpreter.evaluate(op, arrays)]


def as_view(op: Op, array: np.ndarray) -> np.ndarray | None:
    attributes = op.attributes
    if op.name == "transpose":
        return array.transpose(attributes["permutation"])
    if op.name == "slice":
        bounds = map(slice, attributes["start_indices"], attributes["limit_indices"], attributes["strides"])
        return np.asarray(array[tuple(bounds)])
    if op.name == "broadcast_in_dim":
        dimensions, shape = attributes["broadcast_dimensions"], op.result.shape
        new_axes = [axis for axis in range(len(shape)) if axis not in dimensions]
        return np.broadcast_to(np.expand_dims(array.transpose(np.argsort(dimensions)), new_axes), shape)
    if op.name == "reshape":
        try:
            return array.reshape(op.result.shape, copy=False)
        except ValueError:
            return None
    return None
