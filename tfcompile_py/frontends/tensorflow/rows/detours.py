"""Idioms in which a value depends on the batch for a few nodes, and then provably no longer does."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tfcompile_py.frontends.rows import SIZED, Flaw, Rows
from tfcompile_py.frontends.tensorflow.rows import shaping
from tfcompile_py.frontends.tensorflow.rows.axes import ELEMENTWISE
from tfcompile_py.frontends.tensorflow.rows.calls import Call
from tfcompile_py.frontends.tensorflow.rows.facts import BATCH, Size, Tensor, holding, is_shared

Outputs = list[Any] | None
_WITH_AXES_LAST = ("ConcatV2", "Max", "Mean", "Min", "Sum", "ExpandDims")


@dataclass(frozen=True)
class _Squeezed(Flaw):
    """It lacks the batch's axis if there is only one row. A Reshape makes up for that."""

    otherwise: Tensor


@dataclass(frozen=True)
class _AtLeast(Flaw):
    """No element is less than the floor; if `is_pinched`, none is more either."""

    floor: int
    is_pinched: bool = False


class _BatchTimes(Flaw):
    """The batch size times a number that is unknown, but has nothing to do with it."""


class _Stacked(Flaw):
    """A matrix in which each row of the batch has equally many consecutive rows."""


def follow(call: Call, on_tensors: Callable[[Call], list[Any]]) -> Outputs:
    return _pinched(call, on_tensors) or _squeezed(call, on_tensors) or _stacked(call)


def _pinched(call: Call, on_tensors: Callable[[Call], list[Any]]) -> Outputs:
    """`bincount` gets a fixed length as `minimum(n, maximum(n, the batch's largest))`."""
    if call.op == "DenseBincount":
        values, size, weights = call.inputs
        if (
            isinstance(size, _AtLeast)
            and size.is_pinched
            and isinstance(values, Tensor)
            and isinstance(weights, Tensor)
        ):
            return on_tensors(replace(call, inputs=[values, holding(size.floor), weights]))
    elif call.op in ("Maximum", "Minimum") and call.output_types[0].is_integer:
        limit, other = call.inputs
        if isinstance(limit, Tensor) and limit.uniform is not None:
            if call.op == "Maximum" and isinstance(other, Flaw):
                return [_AtLeast(other.reason, limit.uniform)]
            if call.op == "Minimum" and isinstance(other, _AtLeast) and other.floor >= limit.uniform:
                return [_AtLeast(other.reason, limit.uniform, is_pinched=True)]
    return None


def _squeezed(call: Call, on_tensors: Callable[[Call], list[Any]]) -> Outputs:
    if call.op == "Squeeze" and not call.attr("squeeze_dims").list.i:
        if not isinstance(tensor := call.inputs[0], Tensor) or not tensor.rows:
            return None
        if None in tensor.dims:
            return [call.blame("drops every axis whose size happens to be 1; name the axes")]
        kept = shaping.reshaped(call, tensor, [size for size in tensor.dims if size != 1])
        flaw = call.blame("drops the batch as the first dimension if it is 1; name the axes")
        return [kept if tensor.share > 1 else _Squeezed(flaw.reason, kept)]
    squeezed = [fact for fact in call.inputs if isinstance(fact, _Squeezed)]
    others = [fact for fact in call.inputs if not isinstance(fact, _Squeezed)]
    if not squeezed or not all(isinstance(fact, Tensor) for fact in others):
        return None
    whole = replace(call, inputs=[fact.otherwise if isinstance(fact, _Squeezed) else fact for fact in call.inputs])
    if call.op == "Reshape":
        return on_tensors(whole)
    # What counts its axes from the end does the same whether or not there is one more in front.
    rank = len(squeezed[0].otherwise.dims)
    if not all(fact.otherwise.rows == Rows(0) and len(fact.otherwise.dims) == rank for fact in squeezed):
        return None
    if call.op in _WITH_AXES_LAST:
        counts_from_end = len(others) == 1 and all(-rank < axis < 0 for axis in whole.ints(-1))
    else:
        has_no_axes = call.op in ELEMENTWISE or call.op in ("Softmax", "LogSoftmax")
        counts_from_end = has_no_axes and all(is_shared(fact) and len(fact.dims) < rank for fact in others)
    if not counts_from_end:
        return None
    return [replace(squeezed[0], otherwise=x) if isinstance(x, Tensor) else x for x in on_tensors(whole)]


def _stacked(call: Call) -> Outputs:
    """A dense layer folds the batch and an unknown length into one axis, multiplies, and unfolds them."""
    if not call.inputs or not all(isinstance(fact, Tensor) for fact in call.inputs[1:]):
        return None
    first, *others = call.inputs
    if isinstance(first, Tensor) and call.op in ("Prod", "Mul") and all(x.is_small for x in call.inputs):
        is_whole_product = call.rank() == 1 and others[0].table.size == 1 and not call.attr("keep_dims").b
        is_one_number = first.dims == others[0].dims == () if call.op == "Mul" else is_whole_product
        factors = [*call.entries(0), *(call.entries(1) if call.op == "Mul" else ())]
        if is_one_number and None in factors and [x for x in factors if isinstance(x, Size | Flaw)] == [BATCH]:
            return [holding(_BatchTimes(call.blame(SIZED).reason))]
    if call.op == "Reshape" and others[0].is_small and len(sizes := call.entries(1)) > 1:
        if any(isinstance(size, Size | Flaw) for size in sizes[1:]):
            return None
        if isinstance(first, _Stacked) and sizes[0] == BATCH:
            return [Tensor(tuple(None if size == -1 else size for size in sizes), Rows(0))]
        has_rows = isinstance(first, Tensor) and first.rows == Rows(0) and first.dims[0] == BATCH and None in first.dims
        if has_rows and len(sizes) == 2:
            keeps_columns = sizes[0] == -1 and sizes[1] is not None and sizes[1] == first.dims[-1]
            if keeps_columns or isinstance(sizes[0], _BatchTimes):
                return [_Stacked(call.blame(SIZED).reason)]
    if not isinstance(first, _Stacked) or not all(is_shared(x) and x.shape is not None for x in others):
        return None
    is_elementwise = call.op in ("BiasAdd", *ELEMENTWISE) and all(len(x.dims) < 2 for x in others)
    is_product = call.op == "MatMul" and not call.attr("transpose_a").b
    return [_Stacked(first.reason)] if is_elementwise or is_product else None
