"""How a kernel reads a value with the fewest copies."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfcompile_py.ir import Op, Value
from tfcompile_py.ir.view import NotAView, View, innermost
from tfcompile_py.kernels.rowwise import common_row
from tfcompile_py.passes.graph import Graph, distinct, taken_axis

SHORTEST_ROW = 8
_MOST_POSITIONS = 1 << 12
_SHARING_ROWS = 8  # With fewer, a list of offsets is too large a part of the result.

Arrange = Callable[[View], View]  # Gives a view the form that a kernel needs, or raises NotAView.


class Picked(NamedTuple):
    first_rows: View  # Shaped as the result, as if every index were 0.
    indices: View
    stride: int
    choices: int | None


def constant_view(array: np.ndarray) -> View:
    """A constant that repeats within less than a few vectors is written out further."""
    view = View.of_array(array)
    if innermost(view.runs).size >= min(SHORTEST_ROW, array.size):
        return view
    axis = next((i for i in reversed(range(array.ndim)) if math.prod(array.shape[i:]) >= 64), 0)
    if math.prod(array.shape[axis:]) > 1 << 14:
        return view
    written = np.broadcast_to(distinct(array), (*distinct(array).shape[:axis], *array.shape[axis:])).copy()
    return View.of_array(np.broadcast_to(written, array.shape))


def as_it_is(view: View) -> View:
    return view


class Reader:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def array(self, value: Value) -> np.ndarray | None:
        """A constant, or positions that are few enough to store."""
        iota = self.graph.producer(value, "iota")
        if not iota or value.shape[axis := iota.attributes["iota_dimension"]] > _MOST_POSITIONS:
            return self.graph.array(value)
        positions = np.arange(value.shape[axis]).astype(value.dtype)
        return np.broadcast_to(positions.reshape(-1, *[1] * (len(value.shape) - 1 - axis)), value.shape)

    def picked(self, value: Value, arrange: Arrange) -> Picked | None:
        """The way to read a gather along one axis in place."""
        op = self.graph.producer(value, "gather")
        if not op or (axis := taken_axis(op)) is None:
            return None
        table, indices = op.operands
        sizes = math.prod(table.shape[:axis]), indices.type.size, math.prod(table.shape[axis + 1 :])
        if self.graph.is_known(table) and self.array(table) is None:
            return None
        if sizes[2] < SHORTEST_ROW:
            return self._picked_by_element(op, axis, sizes, arrange)

        def by_position(view: View) -> View:
            view = view.reshape((sizes[0], table.shape[axis], sizes[2]))
            if len(view.axes[1]) > 1 or common_row([view.group([2])]) < SHORTEST_ROW:
                raise NotAView
            return view

        source, index = self.view(table, by_position), self.view(indices, lambda view: view.reshape([view.size]))
        try:
            rows = arrange(source.take(1, 0, 1).broadcast(sizes, range(3)).reshape(value.shape))
            index = arrange(index.broadcast(sizes, [1]).reshape(value.shape))
        except NotAView:
            return None
        is_uniform = innermost(index.runs).stride == 0
        return Picked(rows, index, source.stride(1), table.shape[axis]) if is_uniform else None

    def _picked_by_element(self, op: Op, axis: int, sizes: tuple[int, int, int], arrange: Arrange) -> Picked | None:
        """As a resize reads an image of few channels: all rows share one list of offsets."""
        (table, indices), (rows, count, run) = op.operands, sizes
        known, length = self.graph.array(indices), table.shape[axis] * run
        if known is None or table.dtype.name not in ("float32", "int32") or rows < _SHARING_ROWS or length >> 31:
            return None
        starts = known.reshape(-1, 1).astype(np.int64).clip(0, table.shape[axis] - 1) * run
        offsets = View.dense((starts + np.arange(run)).astype(np.int32).reshape(-1), [count * run])

        def by_row(view: View) -> View:
            view = view.reshape((rows, length))
            if common_row([view.group([1])]) < length or not view.stride(1):
                raise NotAView
            return view

        spread = self.view(table, by_row).take(1, 0, 1).broadcast((rows, count * run), range(2))
        try:
            views = [arrange(view.reshape(op.result.shape)) for view in (spread, offsets.broadcast(spread.shape, [1]))]
        except NotAView:
            return None
        return Picked(views[0], views[1], 1, None)

    def view(self, value: Value, arrange: Arrange) -> View:
        """The way to read a value that skips the most copies."""
        array = self.array(value)
        for view in self.graph.views(value) if array is None else [View.of_array(array)]:
            try:
                return arrange(view)
            except NotAView:
                continue
        return arrange(View.dense(value, value.shape))

    def can_read(self, value: Value, arrange: Arrange) -> bool:
        """Whether the kernel can read a value without a broadcast being written out for it."""
        array = self.array(value)
        try:
            arrange(
                next(self.graph.views(value, ("reshape", "broadcast_in_dim")))
                if array is None
                else View.of_array(array)
            )
        except NotAView:
            return False
        return True

    def in_long_rows(self, value: Value) -> View:
        """A transpose is worth copying to get them; a broadcast only in small part."""
        array = self.array(value)
        if array is not None:
            return constant_view(array)
        deepest, *others = self.graph.views(value)
        is_broadcast = not all(run.stride for run in deepest.runs)
        copies = [view for view in others if not is_broadcast or view.buffer.type.size * 16 <= view.size]
        wishes = (4 * SHORTEST_ROW, SHORTEST_ROW) if is_broadcast else (SHORTEST_ROW,)
        return next((view for row in wishes for view in (deepest, *copies) if common_row([view]) >= row), deepest)
