"""Known values in the narrow form that they are stored in."""

from dataclasses import dataclass, replace

import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.ir import Op, Value
from tfcompile_py.ir.dtypes import is_float
from tfcompile_py.passes.constants import as_view
from tfcompile_py.passes.graph import MOVING, Graph, distinct


def evaluated(graph: Graph, value: Value) -> np.ndarray:
    """A known value, worked out."""
    op = graph.producers[value]
    return interpreter.evaluate(op, [evaluated(graph, operand) for operand in op.operands])[0]


@dataclass(frozen=True)
class Coded:
    """Weights that are (stored - zero) * scale."""

    stored: np.ndarray
    zero: float = 0
    scale: np.ndarray | None = None  # Of the same shape.


def decode(graph: Graph, value: Value) -> Coded | None:
    """A known value in the form that it is stored in, if it has that form."""
    op = graph.producers[value]
    if op.name == "constant":
        return Coded(op.attributes["value"])
    operands = sorted(op.operands, key=lambda x: graph.array(x) is not None) if op.name == "multiply" else op.operands
    if (inner := decode(graph, operands[0])) is None:
        return None
    if op.name in MOVING:
        return Coded(moved(op, inner.stored), inner.zero, None if inner.scale is None else moved(op, inner.scale))
    if op.name == "dequantize":
        scale, zero = (graph.array(operand) for operand in op.operands[1:])
        if scale is None or zero is None or inner.zero or inner.scale is not None:
            return None
        if np.ptp(distinct(zero)) == 0:
            return Coded(inner.stored, int(zero.flat[0]), scale)
        return Coded(inner.stored.astype(np.int32) - zero, 0, scale)
    if op.name == "convert":
        holds_bytes = inner.stored.itemsize == 1 and is_float(value.dtype) and not inner.zero and inner.scale is None
        return inner if holds_bytes or np.can_cast(operands[0].dtype, value.dtype) else None
    if value.dtype.name not in ("float32", "float64") or (other := graph.array(operands[1])) is None:
        return None
    if op.name in ("multiply", "divide"):
        scale = np.ones((), value.dtype) if inner.scale is None else distinct(inner.scale)
        with np.errstate(all="ignore"):
            scale = scale * distinct(other) if op.name == "multiply" else scale / distinct(other)
        return replace(inner, scale=np.broadcast_to(scale, value.shape)) if np.isfinite(scale).all() else None
    unit = np.ones(1) if inner.scale is None else distinct(inner.scale)
    if np.ptp(distinct(other)) != 0 or np.ptp(unit) != 0 or not unit.flat[0]:
        return None
    offset = float(other.flat[0]) / float(unit.flat[0])
    return replace(inner, zero=inner.zero + (offset if op.name == "subtract" else -offset))


def moved(op: Op, array: np.ndarray) -> np.ndarray:
    if op.name == "reverse":
        return np.flip(array, op.attributes["dimensions"])
    view = as_view(op, array)
    return array.reshape(op.result.shape) if view is None else view
