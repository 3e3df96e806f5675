"""Put channels last, and sink the transposes that this makes until they cancel."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcompile_py.ir import Op, Value
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.passes.graph import RESHAPING, combiner, is_float, is_tuned
from tfcompile_py.passes.rewriter import Editor, rewrites
from tfcompile_py.passes.windows import channels_last, slides_of


def _inverse(permutation: Sequence[int]) -> list[int]:
    return np.argsort(permutation).tolist()


def _permuted(values: Sequence[Any], permutation: Sequence[int]) -> tuple[Any, ...]:
    return tuple(values[axis] for axis in permutation)


@rewrites("convolution")
def convolve_channels_last(e: Editor, op: Op) -> Value | None:
    a = op.attributes
    if not is_tuned(op) or a["batch_group_count"] != 1 or slides_of(op) is not None:
        return None
    image_axes, result_axes = (
        (a[f"{side}_batch_dimension"], *a[f"{side}_spatial_dimensions"], a[f"{side}_feature_dimension"])
        for side in ("input", "output")
    )
    features = a["kernel_input_feature_dimension"], a["kernel_output_feature_dimension"]
    weights = e.transpose(op.operands[1], (*a["kernel_spatial_dimensions"], *features))
    if reversed_axes := tuple(axis for axis, flag in enumerate(a["window_reversal"]) if flag):
        weights = e.op("reverse", weights, dimensions=reversed_axes)
    changes: dict[str, Any] = channels_last(len(image_axes)) | {"window_reversal": (False,) * len(a["window_reversal"])}
    image, shape = e.transpose(op.operands[0], image_axes), _permuted(op.result.shape, result_axes)
    return e.transpose(e.again(op, image, weights, shape=shape, **changes), _inverse(result_axes))


@rewrites("dot_general")
def weights_on_the_right(e: Editor, op: Op) -> Value | None:
    """Vectors run along the right operand's columns, so weights times a few fed columns is turned around."""
    (lhs, rhs), a = op.operands, op.attributes
    if not is_tuned(op) or not e.is_known(lhs) or e.is_known(rhs):
        return None
    batches, shape = len(a["lhs_batching_dimensions"]), op.result.shape
    split = len(lhs.shape) - len(a["lhs_contracting_dimensions"])
    # Narrow weights are widened only on the right.
    if e.array(lhs) is not None and math.prod(shape[split:]) >= min(16, math.prod(shape[batches:split])):
        return None
    return _turned_around(e, op)


def _turned_around(e: Editor, op: Op) -> Value:
    (lhs, rhs), a, shape = op.operands, op.attributes, op.result.shape
    batches, split = len(a["lhs_batching_dimensions"]), len(lhs.shape) - len(a["lhs_contracting_dimensions"])
    order = [*range(batches), *range(split, len(shape)), *range(batches, split)]
    swapped: dict[str, Any] = {("r" if name[0] == "l" else "l") + name[1:]: value for name, value in a.items()}
    return e.transpose(e.again(op, rhs, lhs, shape=_permuted(shape, order), **swapped), _inverse(order))


@rewrites(*ELEMENTWISE, "concatenate")
def sink_through_elementwise(e: Editor, op: Op) -> Value | None:
    if op.name == "convert" and op.result.dtype == np.int32 and op.operands[0].dtype.itemsize == 1:
        return None  # Integer products read their bytes through a transpose, but not after one.
    rest = [v for v in op.operands if not e.is_known(v) and not e.producer(v, "broadcast_in_dim")]
    sources = [e.producer(value, "transpose") for value in rest]
    permutations = {source and source.attributes["permutation"] for source in sources}
    if len(permutations) != 1 or not (permutation := permutations.pop()) or not all(v.shape for v in op.operands):
        return None
    back = _inverse(permutation)
    changes = {"dimension": permutation[op.attributes["dimension"]]} if op.name == "concatenate" else {}
    operands = [e.transpose(value, back) for value in op.operands]
    return e.transpose(e.again(op, *operands, shape=_permuted(op.result.shape, back), **changes), permutation)


@rewrites("pad", "reduce_window")
def sink_through_windows(e: Editor, op: Op) -> Value | None:
    source = e.producer(op.operands[0], "transpose")
    if not source or (op.regions and not combiner(op)):
        return None
    permutation = source.attributes["permutation"]
    back = _inverse(permutation)
    changes: dict[str, Any] = {name: _permuted(per_axis, back) for name, per_axis in op.attributes.items()}
    inner = e.again(op, source.operands[0], op.operands[1], shape=_permuted(op.result.shape, back), **changes)
    return e.transpose(inner, permutation)


@rewrites("reduce")
def sink_through_reduce(e: Editor, op: Op) -> Value | None:
    source = e.producer(op.operands[0], "transpose")
    if not source or not is_float(op) or not combiner(op):
        return None
    operand, permutation = source.operands[0], source.attributes["permutation"]
    reduced = tuple(sorted(permutation[axis] for axis in op.attributes["dimensions"]))
    kept = [axis for axis in permutation if axis not in reduced]
    inner = e.again(op, operand, op.operands[1], shape=_permuted(operand.shape, sorted(kept)), dimensions=reduced)
    return e.transpose(inner, [sorted(kept).index(axis) for axis in kept])


def _is_softmax(e: Editor, value: Value) -> bool:
    """Its weights may be filled, converted or multiplied by a mask, and its powers filled."""
    while op := e.producer(value, *RESHAPING, "select", "convert"):
        value = op.operands[op.name == "select"]
    masked = e.producer(value, "multiply")
    divides = filter(None, (e.producer(x, "divide") for x in (masked.operands if masked else [value])))
    powers = (divide.operands[0] for divide in divides)
    return any(e.producer(op.operands[1] if (op := e.producer(x, "select")) else x, "exponential") for x in powers)


@rewrites("dot_general")
def softmax_on_the_left(e: Editor, op: Op) -> Value | None:
    """Attention then leaves each query's result in one row, which is how the next product reads it."""
    lhs, rhs = op.operands
    is_backwards = _is_softmax(e, rhs) and not (_is_softmax(e, lhs) or e.is_known(lhs))
    return _turned_around(e, op) if is_float(op) and is_backwards else None
