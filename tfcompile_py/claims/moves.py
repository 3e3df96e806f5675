"""Claim the transposes, gathers and running totals that XLA would make one element at a time."""

import math

from tfcompile_py.claims.fusion import Fuser
from tfcompile_py.ir import Op
from tfcompile_py.ir.view import NotAView, View
from tfcompile_py.kernels.moves import SHORTEST_SIDE, Take, Transposition
from tfcompile_py.kernels.rowwise import identity
from tfcompile_py.kernels.scan import Scan
from tfcompile_py.kernels.task import Task
from tfcompile_py.passes.graph import combiner, is_static, taken_axis
from tfcompile_py.passes.windows import RUNNING, running_axis

_LEAST_ELEMENTS = 1 << 11  # XLA fuses fewer with what is around them.
_LEAST_SCANNED = 64
_RUNS = range(2, 8)  # XLA gathers single elements in vectors, and row kernels read longer runs in place.


def claim_move(fuser: Fuser, op: Op) -> Task | None:
    describe = {"transpose": _transposition, "gather": _take, "reduce_window": _scan}.get(op.name)
    if not describe or len(op.results) > 1 or not is_static(op) or op.result.dtype.itemsize > 8:
        return None
    return None if fuser.graph.is_known(op.result) else describe(fuser, op)


def _transposition(fuser: Fuser, op: Op) -> Task | None:
    is_cut = any(user and user.name in ("slice", "dynamic_slice", "gather") for user in fuser.users[op.result])
    view = next(fuser.graph.views(op.result))
    runs = view.runs
    along = next((run for run in runs[:-1] if run.stride == 1), None)
    if is_cut or view.size < _LEAST_ELEMENTS or not along or min(along.size, runs[-1].size) < SHORTEST_SIDE:
        return None
    return Transposition(view.reshape([run.size for run in runs]))


def _contiguous(view: View, shape: tuple[int, ...], axis: int) -> View:
    view = view.reshape(shape)
    if len(view.axes[axis]) > 1 or view.stride(axis) != 1:
        raise NotAView
    return view


def _take(fuser: Fuser, op: Op) -> Task | None:
    if (axis := taken_axis(op)) is None or op.result.type.size < _LEAST_ELEMENTS:
        return None
    table, indices = op.operands
    shape = math.prod(table.shape[:axis]), table.shape[axis], math.prod(table.shape[axis + 1 :])
    if shape[0] == 1 or shape[2] not in _RUNS or fuser.graph.is_known(table):
        return None
    source = fuser.view(table, lambda view: _contiguous(view, shape, 2))
    return Take(source, fuser.view(indices, lambda view: view.reshape([view.size])))


def _scan(fuser: Fuser, op: Op) -> Task | None:
    operand, start = op.operands
    if not (found := running_axis(op)) or op.result.shape != operand.shape or operand.type.size < _LEAST_SCANNED:
        return None
    name, (axis, is_backwards) = combiner(op, RUNNING), found
    is_number = operand.dtype.name in ("float32", "float64", "int32", "int64")
    if not name or not is_number or fuser.graph.number(start) != identity(name, operand.dtype):
        return None
    shape = math.prod(operand.shape[:axis]), operand.shape[axis], math.prod(operand.shape[axis + 1 :])
    return Scan(fuser.view(operand, lambda view: _contiguous(view, shape, 1 + (shape[2] > 1))), name, is_backwards)
