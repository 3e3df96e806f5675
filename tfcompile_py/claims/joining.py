"""Claim concatenations and pads, so that the kernel of each piece writes straight to its place."""

from tfcompile_py.claims.fusion import DTYPES, Fuser
from tfcompile_py.ir import Op, Value
from tfcompile_py.ir.view import NotAView, View
from tfcompile_py.kernels.concatenation import Concatenation
from tfcompile_py.kernels.formula import Formula
from tfcompile_py.kernels.rowwise import Rowwise, common_row
from tfcompile_py.kernels.task import Task
from tfcompile_py.passes.graph import is_static
from tfcompile_py.passes.shapes import edges

_MOST_PIECES = 16
_SHORTEST_WRITE = 4
_SHORTEST_COPY = 8
_LEAST_COPIED = 1 << 10  # Elements. Fewer are not worth code of their own.


def claim_joined(fuser: Fuser, op: Op, tasks: dict[Value, Task], read: set[Value]) -> None:
    """Add the op's task to `tasks`, in place of those of its pieces. Kernels have `read` some values already."""
    if not is_static(op) or op.result.dtype.name not in DTYPES or not fuser.is_free(op):
        return
    pieces = _Pieces(fuser, op, tasks)
    task = pieces.concatenated() if op.name == "concatenate" else pieces.padded()
    is_worth_copying = op.result.type.size >= _LEAST_COPIED and pieces.shortest >= _SHORTEST_COPY
    if not read.isdisjoint(pieces.joined):  # A pool sees through this pad.
        return
    gains = pieces.joined or (is_worth_copying and fuser.feeds_kernels(op.result))
    if task and gains and pieces.shortest >= _SHORTEST_WRITE:
        tasks[op.result] = task
        for source in pieces.joined:
            del tasks[source]


class _Pieces:
    def __init__(self, fuser: Fuser, op: Op, tasks: dict[Value, Task]) -> None:
        self._fuser, self._op, self._tasks = fuser, op, tasks
        self._whole = View.dense(None, op.result.shape)
        self.joined: list[Value] = []  # Those whose own kernels write them.
        self.shortest = op.result.type.size  # Of the runs that the operands are written in.

    def concatenated(self) -> Task | None:
        op, axis = self._op, self._op.attributes["dimension"]
        if len(op.operands) > _MOST_PIECES:
            return None
        pieces = ((x.shape[axis], self._piece(x, self._whole.take(axis, 0, x.shape[axis]))) for x in op.operands)
        return Concatenation(op.result.shape, axis, tuple(pieces))

    def padded(self) -> Task | None:
        operand, fill = self._op.operands
        pairs, number = edges(self._op), self._fuser.graph.number(fill)
        if pairs is None or number is None:
            return None
        place, shape = self._whole, list(operand.shape)
        for axis, size in enumerate(shape):
            place = place.take(axis, 0, size)
        task, filling = self._piece(operand, place), Formula.own(operand.dtype).of_number(number)
        for axis, pair in reversed(list(enumerate(pairs))):
            if any(pair):
                low, high = ((n, Rowwise(filling, (*shape[:axis], n, *shape[axis + 1 :]))) for n in pair)
                pieces = tuple(piece for piece in (low, (shape[axis], task), high) if piece[0])
                shape[axis] += sum(pair)
                task = Concatenation(tuple(shape), axis, pieces)
        return task

    def _piece(self, operand: Value, place: View) -> Task:
        view = self._fuser.view(operand, lambda view: view)
        source = view.buffer if isinstance(view.buffer, Value) else None
        task = self._tasks.get(source) if source and view.is_dense and view.size == source.type.size else None
        alone = source and self._fuser.feeds_one_op(source) and self._op.operands.count(operand) == 1
        self.shortest = min(self.shortest, common_row([place]))
        if source and task and alone and _can_write(task, place):
            self.joined.append(source)
            return task
        return Rowwise(Formula.copy(view), operand.shape)


def _can_write(task: Task, place: View) -> bool:
    try:
        out = place.reshape(task.shape)
    except NotAView:
        return False
    return out.is_strided and (not out.axes or out.stride(-1) == 1)
