"""Known values in the narrow form that they are stored in."""

from dataclasses import dataclass, replace

import numpy as np

from tfcompile_py.ir import Op, Value
from tfcompile_py.ir.dtypes import is_float
from tfcompile_py.passes.constants import as_view, evaluated
from tfcompile_py.passes.graph import MOVING, Graph, distinct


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
    if op.name in ("concatenate", "gather"):
        return _joined(graph, op) if op.name == "concatenate" else None
    operands = (
        sorted(op.operands, key=lambda x: not _has_narrow_source(graph, x)) if op.name == "multiply" else op.operands
    )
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
        shifted = _as_integers(inner.stored.astype(np.int64) - zero)
        return shifted and replace(shifted, scale=scale)
    if op.name == "convert":
        holds_bytes = inner.stored.itemsize == 1 and is_float(value.dtype) and not inner.zero and inner.scale is None
        return inner if holds_bytes or np.can_cast(operands[0].dtype, value.dtype) else None
    if value.dtype.name not in ("float32", "float64"):
        return None
    other = evaluated(graph, operands[1])
    if op.name in ("multiply", "divide"):
        scale = np.ones((), value.dtype) if inner.scale is None else distinct(inner.scale)
        with np.errstate(all="ignore"):
            scale = scale * distinct(other) if op.name == "multiply" else scale / distinct(other)
        return replace(inner, scale=np.broadcast_to(scale, value.shape)) if np.isfinite(scale).all() else None
    unit = np.ones(1) if inner.scale is None else distinct(inner.scale)
    if np.ptp(distinct(other)) != 0 and inner.scale is None:  # A zero point for each channel or group.
        return _as_integers(evaluated(graph, value))
    if np.ptp(distinct(other)) != 0 or np.ptp(unit) != 0 or not unit.flat[0]:
        return None
    offset = float(other.flat[0]) / float(unit.flat[0])
    return replace(inner, zero=inner.zero + (offset if op.name == "subtract" else -offset))


def _has_narrow_source(graph: Graph, value: Value) -> bool:
    op = graph.producers[value]
    return value.dtype.itemsize <= 2 or (op.name != "gather" and any(_has_narrow_source(graph, x) for x in op.operands))


def _as_integers(array: np.ndarray) -> Coded | None:
    with np.errstate(invalid="ignore"):
        holding = (stored for dtype in (np.int8, np.int16) if ((stored := array.astype(dtype)) == array).all())
        return next(map(Coded, holding), None)


def _joined(graph: Graph, op: Op) -> Coded | None:
    pieces = [coded for operand in op.operands if (coded := decode(graph, operand))]
    if len(pieces) < len(op.operands) or len({(piece.stored.dtype, piece.zero) for piece in pieces}) > 1:
        return None
    axis, one = op.attributes["dimension"], np.ones((), op.result.dtype)
    stored = np.concatenate([piece.stored for piece in pieces], axis)
    if all(piece.scale is None for piece in pieces):
        return Coded(stored, pieces[0].zero)
    scales = [np.broadcast_to(one if each.scale is None else each.scale, each.stored.shape) for each in pieces]
    return Coded(stored, pieces[0].zero, np.concatenate(scales, axis))


def moved(op: Op, array: np.ndarray) -> np.ndarray:
    if op.name == "reverse":
        return np.flip(array, op.attributes["dimensions"])
    view = as_view(op, array)
    return array.reshape(op.result.shape) if view is None else view
