"""Fold per-channel scales and offsets, such as a batch norm's, into the weights and bias of a contraction."""

import math

import numpy as np

from tfcompile_py.ir import Op, Value
from tfcompile_py.passes.graph import distinct, is_float
from tfcompile_py.passes.rewriter import Editor, rewrites
from tfcompile_py.passes.windows import slides_of


def _per_channel(e: Editor, value: Value) -> np.ndarray | None:
    """A finite constant that varies only along the last axis."""
    array = e.array(value)
    if array is None or not array.ndim or math.prod(distinct(array).shape[:-1]) > 1:
        return None
    return distinct(array).reshape(-1) if np.isfinite(distinct(array)).all() else None


def _weighted(e: Editor, value: Value) -> tuple[Op, np.ndarray] | None:
    """The contraction behind a value and its weights, whose last axis is the value's."""
    op = e.sole(value, "convolution", "dot_general")
    if not op or not is_float(op) or (weights := e.array(op.operands[1])) is None:
        return None
    if op.name == "convolution":
        return (op, weights) if slides_of(op) else None
    used = op.attributes["rhs_batching_dimensions"] + op.attributes["rhs_contracting_dimensions"]
    return (op, weights) if weights.ndim and weights.ndim - 1 not in used else None


def _biased(e: Editor, value: Value) -> tuple[Value, np.ndarray] | None:
    add = e.sole(value, "add")
    if not add or not _weighted(e, add.operands[0]) or (bias := _per_channel(e, add.operands[1])) is None:
        return None
    return add.operands[0], bias


def _stays_normal(weights: np.ndarray, scale: np.ndarray) -> bool:
    """Whether scaled weights keep well clear of overflow and of being flushed to zero."""
    stored = distinct(weights)
    largest = max(float(stored.max()), -float(stored.min())) * np.abs(scale.astype(np.float64))
    return stored.shape == weights.shape and bool(np.all((largest < 1e20) & ((largest > 1e-20) | (scale == 0))))


@rewrites("multiply")
def fold_scale(e: Editor, op: Op) -> Value | None:
    operand, factor = op.operands
    if not is_float(op) or (scale := _per_channel(e, factor)) is None:
        return None
    product, bias = _biased(e, operand) or (operand, None)
    if not (found := _weighted(e, product)) or not _stays_normal(found[1], scale):
        return None
    contraction, weights = found
    scaled = e.again(contraction, contraction.operands[0], e.constant(weights * scale))
    return scaled if bias is None else e.op("add", scaled, e.constant(bias * scale, shape=scaled.shape))


@rewrites("add")
def fold_offset(e: Editor, op: Op) -> Value | None:
    if not (found := _biased(e, op.operands[0])) or (offset := _per_channel(e, op.operands[1])) is None:
        return None
    product, bias = found
    return e.op("add", product, e.constant(bias + offset, shape=product.shape))


@rewrites("convolution")
def gate_weights(e: Editor, op: Op) -> Value | None:
    """Where a computed gate scales each channel, as in squeeze-and-excitation, scale the smaller weights instead."""
    image, weights = op.operands
    gated = e.sole(image, "multiply")
    if not gated or not slides_of(op) or op.attributes["feature_group_count"] > 1 or e.array(weights) is None:
        return None
    if 2 * weights.type.size > image.type.size or math.prod(weights.shape[:-2]) > 1:
        return None
    for plain, gate in (gated.operands, gated.operands[::-1]):
        spread = e.producer(gate, "broadcast_in_dim")
        view = next(e.views(gate, ("broadcast_in_dim",)))
        if spread and view.runs == ((image.type.size // image.shape[-1], 0), (image.shape[-1], 1)):
            channels = e.reshape(view.buffer, image.shape[-1:])
            scales = e.broadcast(channels, weights.shape, [len(weights.shape) - 2])
            return e.again(op, plain, e.op("multiply", weights, scales))
    return None
