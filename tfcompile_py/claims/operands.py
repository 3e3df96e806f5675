"""See through the conversions, zero points and scales between a narrow tensor and the op that uses it."""

import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

from tfcompile_py.ir import Op, Value
from tfcompile_py.ir.view import View
from tfcompile_py.kernels.arithmetic import Coding
from tfcompile_py.passes.coded import Coded, decode
from tfcompile_py.passes.graph import Graph, distinct

NARROW = ("int8", "uint8", "int16", "uint16", "float16", "bfloat16")
_THIN_COLUMNS = 8  # So few are summed along the depth, which wants them widened beforehand.
_LEAST_GROUP = 8
_MOST_SCALE_RATIO = 2.0**24  # A product keeps its sums in units of one group's scale after another.


def widened(graph: Graph, value: Value) -> tuple[Value, float] | None:
    """The narrow tensor and the zero point, where `value` is the one converted and less the other."""
    zero = 0.0
    if (op := graph.producer(value, "add", "subtract")) and (number := graph.number(op.operands[1])) is not None:
        value, zero = op.operands[0], number if op.name == "subtract" else -number
    convert = graph.producer(value, "convert")
    if not convert or value.dtype.name not in ("float32", "float64", "int32"):
        return None
    source = convert.operands[0]
    return (source, zero) if source.dtype.name in NARROW and np.can_cast(source.dtype, value.dtype) else None


def fed_bytes(graph: Graph, op: Op) -> Value | None:
    """The signed bytes that are a matmul's right operand, where they are not weights and have no zero point."""
    is_plain = op.name == "dot_general" and len(op.attributes["lhs_contracting_dimensions"]) == 1
    if not is_plain or op.result.dtype != np.int32 or graph.is_known(op.operands[1]):
        return None
    source, zero = widened(graph, op.operands[1]) or (op.operands[1], 0)
    return source if source.dtype == np.int8 and not zero else None


def as_bytes(weights: np.ndarray) -> Coded | None:
    """Integers as int8 and a zero point, which is 0 if that will do."""
    stored = distinct(weights)
    low, high = int(stored.min()), int(stored.max())
    zero = 0 if low >= -128 and high <= 127 else -128 - low
    if high + zero > 127 or abs(zero) > 128:
        return None
    return Coded(np.broadcast_to((stored.astype(np.int32) + zero).astype(np.int8), weights.shape), zero)


def stored_weights(
    graph: Graph, value: Value, arrange: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, Coding] | None:
    """Known floats as they are stored, if a kernel can widen them. `arrange` puts their depth and columns last."""
    coded = decode(graph, value)
    if not coded or arrange(coded.stored).shape[-1] <= _THIN_COLUMNS:
        return None
    coded = _without_zero(coded)
    scales = None if coded.scale is None else _in_groups(arrange(coded.scale))
    if coded.scale is not None and scales is None:
        return None
    return arrange(coded.stored), Coding(value.dtype, 0, coded.zero, None if scales is None else View.of_array(scales))


def _without_zero(coded: Coded) -> Coded:
    """The same weights with their zero point taken away beforehand, if int8 holds the differences."""
    if coded.stored.dtype.kind in "iu" and float(coded.zero).is_integer() and abs(coded.zero) < 1 << 16:
        plain = as_bytes(coded.stored.astype(np.int32) - int(coded.zero)) if coded.zero else as_bytes(coded.stored)
        if plain and not plain.zero:
            return Coded(plain.stored, 0, coded.scale)
    return coded


def _in_groups(scales: np.ndarray) -> np.ndarray | None:
    """Of scales [..., depth, columns], one row for each group along the depth, in as few bits as hold them."""
    scale, (*outer, depth, columns) = distinct(scales), scales.shape
    others = (*range(scale.ndim - 2), -1)
    changes = np.flatnonzero((scale[..., 1:, :] != scale[..., :-1, :]).any(axis=others)) + 1
    group = math.gcd(depth, *changes.tolist())
    scale = scale[..., ::group, :]
    by_column = scale.reshape(-1, scale.shape[-1])
    if (by_column == by_column[0]).all():
        scale = by_column[0]
    else:
        sizes = np.abs(by_column)
        if group < _LEAST_GROUP or not (sizes * _MOST_SCALE_RATIO > sizes.max(axis=0)).all():
            return None
    with np.errstate(over="ignore"):
        shorter = (scale.astype(dtype) for dtype in (ml_dtypes.bfloat16, np.float16))
        scale = next((each for each in shorter if (each.astype(scale.dtype) == scale).all()), scale)
    shape = (*outer, depth // group, columns)
    return np.broadcast_to(np.broadcast_to(scale, (*scale.shape[:-1], shape[-1])).copy(), shape)
