"""Arithmetic on small tensors, such as shapes, entry by entry. An entry may be a multiple of the batch size."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tfcompile_py.frontends.rows import SIZED, Flaw
from tfcompile_py.frontends.tensorflow.rows.axes import ELEMENTWISE
from tfcompile_py.frontends.tensorflow.rows.calls import Call
from tfcompile_py.frontends.tensorflow.rows.facts import Entry, Size, Tensor, Unproven, holding
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

# The inputs whose entries an op only moves about.
_MOVED = {
    **dict.fromkeys(
        """BroadcastTo DataFormatVecPermute ExpandDims Gather GatherNd GatherV2 Pad Reshape ReverseV2 Roll Slice SplitV
        Squeeze StridedSlice Tile Transpose Unpack EnsureShape""".split(),  # noqa: SIM905
        slice(1),
    ),
    **dict.fromkeys(("Concat", "Fill", "Select", "SelectV2", "Split"), slice(1, None)),
    **dict.fromkeys(("PadV2", "TensorScatterUpdate"), slice(0, None, 2)),
    "ConcatV2": slice(-1),
    "Pack": slice(None),
}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "Equal": operator.eq,
    "NotEqual": operator.ne,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
}
_REDUCTIONS = {"Prod": "Mul", "Sum": "Add", "Max": "Maximum", "Min": "Minimum"}
_INTEGERS = (tf.int32, tf.int64)


class Several(Flaw):
    """Whether the batch has more than one row."""


def compute(call: Call) -> list[Tensor]:
    """For a node without rows, of whose inputs some entries are known and others not."""
    if call.op in _MOVED:
        return _move(call)
    if call.op in _REDUCTIONS and call.rank() == 1 and call.ints(1):
        first, *rest = call.entries(0)
        total = fold(call, _REDUCTIONS[call.op], first, rest)
        return [holding([total] if call.attr("keep_dims").b else total)]
    if call.op == "BroadcastArgs":
        rank = max(len(call.entries(position)) for position in (0, 1))
        shapes = [([1] * rank + call.entries(position))[len(call.entries(position)) :] for position in (0, 1)]
        return [holding([_broadcast(call, *pair) for pair in zip(*shapes, strict=True)])]
    if call.op not in ELEMENTWISE:
        raise Unproven(SIZED)
    tables = [tensor.table for tensor in call.inputs]
    numbers = [holding(np.frompyfunc(lambda entry: entry if _is_number(entry) else 1, 1, 1)(t)) for t in tables]

    def entry(result: Entry, *operands: Entry) -> Entry:
        return result if all(map(_is_number, operands)) else _symbolic(call, call.op, *operands)

    return [holding(np.frompyfunc(entry, len(tables) + 1, 1)(call.infer(numbers)[0].table, *tables))]


def fold(call: Call, op: str, start: Entry, entries: list[Entry]) -> Entry:
    return functools.reduce(functools.partial(_symbolic, call, op), entries, start)


def _is_number(entry: Entry) -> bool:
    return entry is not None and not isinstance(entry, Size | Flaw)


def _move(call: Call) -> list[Tensor]:
    """Have TensorFlow move a code for each entry. Padding brings the code 0."""
    moved = range(len(call.inputs))[_MOVED[call.op]]
    is_small = all(tensor.is_small for tensor in call.inputs)
    if not is_small or call.input_types[moved[0]] not in (*_INTEGERS, tf.float32, tf.float64):
        raise Unproven(SIZED)
    entries, coded = [0], []
    for position, tensor in enumerate(call.inputs):
        if position in moved:
            coded.append(holding(np.arange(tensor.table.size).reshape(tensor.dims) + len(entries)))
            entries += call.entries(position)
        elif tensor.is_known:
            coded.append(tensor)
        else:
            raise Unproven(SIZED)
    outputs = call.infer(coded)
    if not all(output.is_known for output in outputs):
        raise Unproven(SIZED)
    return [holding(np.frompyfunc(lambda code: entries[int(code)], 1, 1)(output.table)) for output in outputs]


def _broadcast(call: Call, first: Entry, second: Entry) -> Entry:
    if first in (1, second) or second == 1:
        return second if first == 1 else first
    return call.blame(SIZED) if any(isinstance(entry, Size | Flaw) for entry in (first, second)) else None


def _size(share: int, offset: int) -> Entry:
    return Size(share, offset) if share else offset


def _symbolic(call: Call, op: str, *operands: Entry) -> Entry:
    for operand in operands:
        if isinstance(operand, Flaw):
            return Flaw(operand.reason)
    if None in operands:
        return call.blame(SIZED) if any(isinstance(operand, Size) for operand in operands) else None
    if op in ("Cast", "Neg", "Abs") and call.output_types[0] in _INTEGERS:
        (size,) = operands
        if op != "Abs" or min(size.share, size.offset) >= 0:
            return Size(-size.share, -size.offset) if op == "Neg" else size
    if len(operands) != 2:
        return call.blame(SIZED)
    (a, b), (c, d) = ((x.share, x.offset) if isinstance(x, Size) else (0, x) for x in operands)
    if op in ("Add", "AddV2"):
        return _size(a + c, b + d)
    if op == "Sub":
        return _size(a - c, b - d)
    if op == "Mul" and not a * c:
        return _size(a * d + b * c, b * d)
    if op in ("FloorDiv", "Div", "TruncateDiv", "FloorMod", "Mod", "TruncateMod"):
        if not c and d and not a % d and (not b % d or op.startswith("Floor")):
            return b % d if op.endswith("Mod") else _size(a // d, b // d)
        if c and not b and not d and not a % c:
            return 0 if op.endswith("Mod") else a // c
        if not c:
            call.notes.landmarks.add(abs(d // a))
    if op in _COMPARISONS:
        return _compare(call, _COMPARISONS[op], a - c, b - d)
    if op in ("Maximum", "Minimum"):
        for operand, test in zip(operands[:: 1 if op == "Maximum" else -1], (operator.ge, operator.le), strict=True):
            if _compare(call, test, a - c, b - d) is True:
                return operand
    return call.blame(SIZED)


def _compare(call: Call, test: Callable[[Any, Any], bool], share: int, offset: int) -> Entry:
    """Compare `share * batch + offset` with 0. The outcome can change only where that passes through 0."""
    turn = max(-offset // share, 1) if share else 1
    if share:
        call.notes.landmarks.add(turn)
    outcomes = {test(share * batch + offset, 0) for batch in (1, turn, turn + 1)}
    if len(outcomes) > 1:
        is_several = (test, share, offset) == (operator.gt, 1, -1)
        return Several(call.blame(SIZED).reason) if is_several else call.blame(SIZED)
    if test(offset, 0) not in outcomes:
        call.notes.asks_if_empty = call.subject
    return outcomes.pop()
