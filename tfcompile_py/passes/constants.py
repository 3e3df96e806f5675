"""Work out at compile time what depends only on constants. Broadcasts stay views, and narrow weights narrow."""

from dataclasses import replace

import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.ir import Op, TensorType, Value
from tfcompile_py.ir.dataflow import uses
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.passes.graph import CONTROL_FLOW, DECODING, Graph, distinct, has_effects
from tfcompile_py.passes.rewriter import ANY, Editor, rewrites

_FREE_ELEMENTS = 1 << 12  # A result may always be this large, however little its operands store.
_WIDENED_ELEMENTS = 1 << 10  # Larger constants are stored as they came, and widened where they are used.


@rewrites(ANY)
def fold(e: Editor, op: Op) -> list[Value] | None:
    if not op.operands or op.name in CONTROL_FLOW or has_effects(op):
        return None
    # What may be part of widening a narrow constant is left for the kernels, but nothing else waits for run time.
    is_ready = (lambda value: e.array(value) is not None) if op.name in DECODING else e.is_known
    if not all(map(is_ready, op.operands)) or uses(op) != op.operands:
        return None
    arrays = [evaluated(e, value) for value in op.operands]
    allowed = max(sum(distinct(array).size for array in arrays), _FREE_ELEMENTS)
    if (moved := as_view(op, arrays[0])) is not None:
        return [e.constant(moved)]
    if op.name == "dequantize" or (op.name == "convert" and _stays_narrow(arrays[0], op.result.dtype)):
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


def _stays_narrow(array: np.ndarray, dtype: np.dtype) -> bool:
    is_narrow = array.dtype != bool and array.itemsize <= 2 and distinct(array).size > _WIDENED_ELEMENTS
    return is_narrow and dtype.itemsize > array.itemsize and dtype.kind != "c"


def evaluated(graph: Graph, value: Value) -> np.ndarray:
    """A known value, worked out."""
    op = graph.producers[value]
    if op.name == "constant":
        return op.attributes["value"]
    return interpreter.evaluate(op, [evaluated(graph, operand) for operand in op.operands])[0]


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
