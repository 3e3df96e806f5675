"""Ops that read shapes, or take sizes that may be multiples of the batch."""

import math
from dataclasses import replace
from typing import Any

from tfcompile_py.frontends.rows import MIXES, PLACED, SIZED, Flaw, Numbers, Rows, divisors, reshaped_runs
from tfcompile_py.frontends.tensorflow.rows import sizes
from tfcompile_py.frontends.tensorflow.rows.calls import Call, Rule
from tfcompile_py.frontends.tensorflow.rows.carrying import with_batch
from tfcompile_py.frontends.tensorflow.rows.facts import BATCH, UNKNOWN, Entry, Size, Tensor, Unproven, filled, holding

_ENDLESS = 2**31 - 1  # Converters write the end of an axis as the largest integer.


def _shape(call: Call) -> list[Tensor]:
    return [Tensor((None,)) if x.shape is None else holding(list(x.shape)) for x in call.inputs]


def _size(call: Call) -> list[Tensor]:
    shape = call.inputs[0].shape
    if shape is None:
        return [Tensor(())]
    return [holding(len(shape) if call.op == "Rank" else sizes.fold(call, "Mul", 1, list(shape)))]


def _like(call: Call) -> list[Tensor]:
    shape = call.inputs[0].shape
    return [Tensor(None) if shape is None else filled(shape, int(call.op == "OnesLike"))]


def _fill(call: Call) -> list[Tensor] | None:
    shape, *value = call.inputs
    if shape.rows or not shape.is_small or any(x.is_sized or x.rows for x in value):
        return None
    return [filled(call.entries(0), value[0].uniform if value else None)]


def _range(call: Call) -> list[Tensor] | None:
    if [call.entries(position) for position in range(3)] != [[0], [BATCH], [1]]:
        return None
    return [Tensor((BATCH,), Rows(0, numbers=Numbers()))]


def _reshape(call: Call) -> list[Tensor] | None:
    return [reshaped(call, call.inputs[0], call.entries(1))] if call.inputs[0].rows else None


def reshaped(call: Call, tensor: Tensor, new: list[Entry]) -> Tensor:
    assert tensor.rows
    old = tensor.dims
    if None in (*old, *new):
        if tensor.rows != Rows(0) or old[0] != BATCH or new[:1] != [BATCH]:
            raise Unproven(UNKNOWN)
        new = [None if size == -1 else size for size in new]
        return with_batch(call, filled(new).dims, tensor.rows, 1)
    per_row = _per_row(old)
    if -1 in new:
        if not (others := abs(_per_row(filled(new).dims))) or per_row % others:
            raise Unproven(MIXES)
        has_batch = any(isinstance(size, Size) for size in new)
        new[new.index(-1)] = per_row // others if has_batch else Size(per_row // others)
    result = filled(new)
    if not result.rows or _per_row(new) != per_row:
        raise Unproven("takes only one batch size")
    axis = result.rows.axis
    steps = math.prod(old[tensor.rows.axis + 1 :]), math.prod(new[axis + 1 :])
    if not (runs := reshaped_runs(tensor.rows.runs, *steps, result.share)):
        raise Unproven(MIXES)
    numbers = tensor.rows.numbers and tensor.rows.numbers.reshaped(old, new)
    if tensor.rows.numbers and not numbers:
        raise Unproven(PLACED)
    return Tensor(result.shape, Rows(axis, runs, numbers), fill=tensor.fill)


def _per_row(shape: Any) -> int:
    return math.prod(size.share if isinstance(size, Size) else size for size in shape)


def _tile(call: Call) -> list[Tensor] | None:
    """A copy for each row."""
    tensor, counts = call.inputs
    if not counts.is_sized or tensor.is_sized or tensor.rows:
        return None
    result = filled([sizes.fold(call, "Mul", 1, list(x)) for x in zip(tensor.dims, call.entries(1), strict=True)])
    if not result.rows:
        return [result]
    runs = frozenset(run for run in result.rows.runs if run % tensor.dims[result.rows.axis] == 0)
    return [replace(result, rows=replace(result.rows, runs=runs), fill=tensor.uniform)]


def _slice(call: Call) -> list[Tensor] | None:
    if not (rows := call.inputs[0].rows):
        return None
    starts, counts = call.entries(1), call.entries(2)
    start, count = starts.pop(rows.axis), counts.pop(rows.axis)
    end = call.inputs[0].dims[rows.axis] if count == -1 else sizes.fold(call, "Add", 0, [start, count])
    return [_sliced(call, start, end, rows.axis, [*starts, *counts])]


def _strided_slice(call: Call) -> list[Tensor] | None:
    if not (rows := call.inputs[0].rows):
        return None
    starts, ends, strides = (call.entries(position) for position in (1, 2, 3))

    def has(mask: str, place: int) -> bool:
        return bool(call.attr(f"{mask}_mask").i >> place & 1)

    whole = call.inputs[0].dims[rows.axis]
    skipped = call.rank() - sum(not has("ellipsis", at) and not has("new_axis", at) for at in range(len(starts)))
    axis, shift, start, end, others = 0, 0, 0, whole, []
    for place, stride in enumerate(strides):
        if has("ellipsis", place):
            axis += skipped
        elif has("new_axis", place):
            shift += axis <= rows.axis
        else:
            if axis != rows.axis:
                others += [starts[place], ends[place], stride]
                shift -= axis < rows.axis and has("shrink_axis", place)
            elif stride != 1 or has("shrink_axis", place):
                raise Unproven(MIXES)
            else:
                start = 0 if has("begin", place) else starts[place]
                end = whole if has("end", place) else ends[place]
            axis += 1
    if isinstance(end, int) and end >= _ENDLESS:
        end = whole
    return [_sliced(call, start, end, rows.axis + shift, others)]


def _sliced(call: Call, start: Entry, end: Entry, axis: int, others: list[Entry]) -> Tensor:
    """A slice may keep whole batches, as when [steps * batch, n] is split into steps."""
    tensor = call.inputs[0]
    call.notes.landmarks.update(abs(bound) // tensor.share for bound in (start, end) if isinstance(bound, int))
    if any(isinstance(entry, Size | Flaw) for entry in others):
        raise Unproven(SIZED)
    if tensor.rows.numbers and tensor.rows.numbers.axis is not None:
        raise Unproven(PLACED)
    if not all(bound == 0 or (isinstance(bound, Size) and not bound.offset) for bound in (start, end)):
        raise Unproven(MIXES)
    first, last = (bound and bound.share for bound in (start, end))
    runs = tensor.rows.runs & divisors(math.gcd(first, last))
    if not 0 <= first < last <= tensor.share or not runs:
        raise Unproven(MIXES)
    return with_batch(call, call.infer()[0].dims, Rows(axis, runs, tensor.rows.numbers), last - first, tensor.fill)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Shape", "ShapeN"), _shape),
    **dict.fromkeys(("Size", "Rank"), _size),
    **dict.fromkeys(("ZerosLike", "OnesLike"), _like),
    **dict.fromkeys(("Fill", "Empty"), _fill),
    "Range": _range,
    "Reshape": _reshape,
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    "Tile": _tile,
}
