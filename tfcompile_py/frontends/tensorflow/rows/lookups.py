"""Ops whose indices may hold each row's own number, with which a row looks into its own part of a table."""

from tfcompile_py.frontends.rows import MIXES, PLACED, SIZED, Numbers, Rows, meet
from tfcompile_py.frontends.tensorflow.rows.calls import Call, Rule
from tfcompile_py.frontends.tensorflow.rows.carrying import as_shaped, with_batch
from tfcompile_py.frontends.tensorflow.rows.facts import Tensor, Unproven
from tfcompile_py.frontends.tensorflow.rows.sizes import Several


def _own_rows(table: Tensor, indices: Tensor) -> Rows | None:
    """The rows of the places that index vectors pick in their own row of the table; None if they have no numbers."""
    if not indices.rows or not indices.rows.numbers:
        return None
    last, depth = len(indices.dims) - 1, indices.dims[-1]
    places = indices.rows.numbers.along(last, depth) if isinstance(depth, int) else None
    if not table.rows or table.rows.numbers or table.share != 1 or places != {table.rows.axis}:
        raise Unproven(PLACED)
    return Rows(indices.rows.axis, indices.rows.runs)


def _gather(call: Call) -> list[Tensor] | None:
    table, indices, *_ = call.inputs
    if not indices.rows or indices.rows.numbers != Numbers():
        return None
    (axis,) = call.axes(2, call.rank())
    if table.rows != Rows(axis) or table.share != 1 or call.attr("batch_dims").i:
        raise Unproven(PLACED)
    return [with_batch(call, call.infer()[0].dims, Rows(axis + indices.rows.axis, indices.rows.runs), indices.share)]


def _select(call: Call) -> list[Tensor] | None:
    """`vectorized_map` takes row 0 instead of a row's own if there is only one, which is the same."""
    several, indices, zero = call.inputs
    is_idiom = several.shape == zero.shape == () and isinstance(several.flaw, Several) and zero.uniform == 0
    return [indices] if is_idiom and indices.rows and indices.rows.numbers == Numbers() else None


def _gather_nd(call: Call) -> list[Tensor] | None:
    rows = _own_rows(*call.inputs)
    return [with_batch(call, call.infer()[0].dims, rows, call.inputs[1].share)] if rows else None


def _scatter_nd(call: Call) -> list[Tensor] | None:
    inputs = as_shaped(call).inputs
    table, indices, updates = (inputs[2], *inputs[:2]) if call.op == "ScatterNd" else inputs
    if not (rows := _own_rows(table, indices)):
        return None
    if not meet([rows, updates.rows]):
        raise Unproven(MIXES)
    return [Tensor(table.shape, Rows(table.rows.axis))]


def _crop_and_resize(call: Call) -> list[Tensor] | None:
    images, boxes, indices, size = call.inputs
    if not indices.rows or indices.rows.numbers != Numbers():
        return None
    rows = meet([Rows(0, indices.rows.runs), boxes.rows])
    if not rows or images.rows != Rows(0) or images.share != 1 or size.rows or size.is_sized:
        raise Unproven(SIZED if size.is_sized else MIXES)
    return [with_batch(call, call.infer()[0].dims, rows, indices.share)]


_SCATTERS = ("ScatterNd", *(f"TensorScatter{how}" for how in ("Add", "Max", "Min", "Sub", "Update")))
RULES: dict[str, Rule] = {
    **dict.fromkeys(_SCATTERS, _scatter_nd),
    "CropAndResize": _crop_and_resize,
    "GatherNd": _gather_nd,
    "GatherV2": _gather,
    "SelectV2": _select,
}
