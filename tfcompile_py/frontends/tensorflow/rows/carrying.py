"""Carry the rows of a node's inputs to its outputs, along the axes that `axes` gives."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfcompile_py.frontends.rows import MIXES, PLACED, SIZED, Numbers, Rows, divisors, joined_numbers
from tfcompile_py.frontends.tensorflow.rows.axes import FOLLOW, SHAPE_INPUTS, STACKING, Axes
from tfcompile_py.frontends.tensorflow.rows.calls import STAND_IN, Call
from tfcompile_py.frontends.tensorflow.rows.facts import UNKNOWN, Fact, Size, Tensor, Unproven, filled
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_MOVES = ("ExpandDims", "Squeeze", "Transpose", "Tile", "BroadcastTo", "EnsureShape")
_NEUTRAL = {"Mul": 1, "Add": 0, "AddV2": 0}


def as_shaped(call: Call) -> Call:
    """Put a tensor of that shape in the place of an input that is a shape."""
    position = SHAPE_INPUTS.get(call.op)
    return replace(call, inputs=[filled(call.entries(at)) if at == position else x for at, x in enumerate(call.inputs)])


def carry(call: Call) -> list[Fact]:
    shaped = as_shaped(call)
    if any(tensor.is_sized for tensor in shaped.inputs):
        raise Unproven(SIZED)
    if call.op not in FOLLOW:
        raise Unproven("is not known to keep the rows of a batch apart")
    pairs: list[tuple[Any, Axes]] = list(itertools.zip_longest(shaped.inputs, FOLLOW[call.op](shaped), fillvalue=()))
    targets = {axes[x.rows.axis] if axes else None for x, axes in pairs if x.rows}
    if len(targets) > 1 or (target := targets.pop()) is None:
        raise Unproven(MIXES)
    stacks = call.op in STACKING
    for tensor, axes in pairs:
        for axis in (axis for axis, followed in enumerate(axes) if followed == target):
            if not isinstance(tensor.dims[axis], Size) and (tensor.dims[axis] != 1 or stacks):
                raise Unproven(PLACED)
    with_rows = [tensor for tensor, _ in pairs if tensor.rows]
    runs = frozenset.intersection(*(tensor.rows.runs for tensor in with_rows))
    if not runs or (not stacks and len({tensor.share for tensor in with_rows}) > 1):
        raise Unproven(MIXES)
    outputs = call.infer()
    numbers = _numbers(shaped, pairs[0][1], outputs[0]) if any(x.rows.numbers for x in with_rows) else None
    fill = call.inputs[0].uniform if call.op in _MOVES else None

    def labelled(position: int, output: Tensor) -> Fact:
        if output.shape is None:
            return call.blame(UNKNOWN)
        if position and call.op.startswith(("FusedBatchNorm", "QuantizeV2")):  # These describe the whole tensor.
            return call.blame(MIXES)
        size = output.dims[target] if target < len(output.dims) else 0
        share = (size or 0) // STAND_IN if stacks else with_rows[0].share
        if size not in (None, share * STAND_IN) or not (kept := runs & divisors(share)):
            return call.blame(MIXES)
        return with_batch(call, output.dims, Rows(target, kept, numbers), share, fill)

    return [labelled(position, output) for position, output in enumerate(outputs)]


def with_batch(call: Call, dims: Sequence[Any], rows: Rows, share: int, fill: Any = None) -> Tensor:
    shape = tuple(Size(share) if axis == rows.axis else size for axis, size in enumerate(dims))
    call.notes.open_shapes += None in shape
    return Tensor(shape, rows, fill=fill)


def _numbers(call: Call, axes: Axes, output: Tensor) -> Numbers:
    """Row numbers may only be put together into indices."""
    first, numbers = call.inputs[0], None
    if call.op == "Pack":
        if all(not x.rows or x.rows.numbers in (None, Numbers()) for x in call.inputs):
            numbers = joined_numbers([(x.rows, 1) for x in call.inputs], call.attr("axis").i % len(output.dims))
    elif call.op == "ConcatV2":
        (axis,), parts = call.axes(-1, call.rank()), call.inputs[:-1]
        if all(isinstance(x.dims[axis], int) for x in parts):
            numbers = joined_numbers([(x.rows, x.dims[axis]) for x in parts], axis)
    elif call.op in _NEUTRAL:
        for tensor, other in itertools.permutations(call.inputs):
            if tensor.rows and tensor.rows.numbers == Numbers() and other.uniform == _NEUTRAL[call.op]:
                numbers = Numbers()
    elif call.op in _MOVES or (call.op == "Cast" and call.output_types[0] in (tf.int32, tf.int64)):
        numbers = first.rows.numbers
        if (old := numbers.axis) is not None:
            new = axes[old]
            numbers = replace(numbers, axis=new) if new is not None and output.dims[new] == first.dims[old] else None
    if numbers is None:
        raise Unproven(PLACED)
    return numbers
