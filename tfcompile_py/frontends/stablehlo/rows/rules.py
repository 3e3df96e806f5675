"""How each op carries the batch from its operands to its results.

A rule gives the label that all the results share, or None if the op may combine rows.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence

from tfcompile_py.frontends.rows import Numbers, Rows, joined_numbers, meet, reshaped_runs
from tfcompile_py.ir import Op
from tfcompile_py.ir.schema import ELEMENTWISE

Operands = Sequence[Rows | None]
# Given an op, an operand's position and an axis of it: the axis of the result that follows it element for element.
Follow = Callable[[Op, int, int], int | None]


def carry(op: Op, operands: Operands, batch: int, grown: int) -> Rows | None:
    """`grown` is the one axis along which the results grow with the batch."""
    if op.name == "reshape":
        return _reshape(op, operands[0], grown, batch)
    if op.name == "slice":
        return _slice(op, operands[0], batch)
    if op.name in _RULES:
        return _RULES[op.name](op, operands)
    follow = _same if op.name in ELEMENTWISE else _AXES.get(op.name, lambda *_: None)
    return meet([_moved(rows, follow(op, position, rows.axis)) for position, rows in enumerate(operands) if rows])


def accepts_row_numbers(op: Op, position: int) -> bool:
    """Row numbers may only be put together into indices, and used as such."""
    return {
        "broadcast_in_dim": True,
        "concatenate": True,
        "reshape": True,
        "convert": op.results[0].dtype.name in ("int32", "int64"),
        "gather": position == 1,
        "scatter": position == len(op.results),
    }.get(op.name, False)


def _moved(rows: Rows, axis: int | None) -> Rows | None:
    return None if axis is None else Rows(axis, rows.runs)


def _same(op: Op, position: int, axis: int) -> int:
    return axis


def _same_if(untouched: Callable[[Op, int], bool]) -> Follow:
    return lambda op, position, axis: axis if untouched(op, axis) else None


def _leading(trailing: int) -> Follow:
    return _same_if(lambda op, axis: axis < len(op.operands[0].shape) - trailing)


def _has_entries(**neutral: object) -> Follow:
    """For an op that leaves an axis alone if its attributes have these entries there."""
    return _same_if(lambda op, axis: all(op.attributes[k][axis] == v for k, v in neutral.items() if k in op.attributes))


def _others(rank: int, *excluded: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if not any(axis in axes for axes in excluded)]


def _reduce(op: Op, position: int, axis: int) -> int | None:
    kept = _others(len(op.operands[0].shape), op.attributes["dimensions"])
    return kept.index(axis) if axis in kept else None


def _dot_general(op: Op, position: int, axis: int) -> int | None:
    batching = [op.attributes[f"{side}_batching_dimensions"] for side in ("lhs", "rhs")]
    contracting = [op.attributes[f"{side}_contracting_dimensions"] for side in ("lhs", "rhs")]
    free = [_others(len(op.operands[side].shape), batching[side], contracting[side]) for side in (0, 1)]
    if axis in free[position]:
        return len(batching[0]) + position * len(free[0]) + free[position].index(axis)
    return batching[position].index(axis) if axis in batching[position] else None


def _convolution(op: Op, position: int, axis: int) -> int | None:
    on_images = (position, axis, op.attributes["batch_group_count"]) == (0, op.attributes["input_batch_dimension"], 1)
    return op.attributes["output_batch_dimension"] if on_images else None


def _batch_norm_inference(op: Op, position: int, axis: int) -> int:
    return op.attributes["feature_index"] if position else axis


def _triangular_solve(op: Op, position: int, axis: int) -> int | None:
    rank = len(op.result.shape)
    right_hand_sides = rank - 1 if op.attributes["left_side"] else rank - 2
    return axis if axis < rank - 2 or (position, axis) == (1, right_hand_sides) else None


_WINDOW = _has_entries(window_dimensions=1, window_strides=1, base_dilations=1, padding=(0, 0))
_AXES: dict[str, Follow] = {
    "batch_norm_inference": _batch_norm_inference,
    "bitcast_convert": _same,
    "chlo.top_k": _leading(1),
    "cholesky": _leading(2),
    "convolution": _convolution,
    "custom_call": _leading(2),
    "dot_general": _dot_general,
    "dynamic_slice": _same_if(lambda op, axis: op.result.shape[axis] == op.operands[0].shape[axis]),
    "fft": _same_if(lambda op, axis: axis < len(op.result.shape) - len(op.attributes["fft_length"])),
    "map": _same,
    "pad": _has_entries(edge_padding_low=0, edge_padding_high=0, interior_padding=0),
    "reduce": _reduce,
    "reduce_window": _WINDOW,
    "reverse": _same_if(lambda op, axis: axis not in op.attributes["dimensions"]),
    "select_and_scatter": _WINDOW,
    "sort": _same_if(lambda op, axis: axis != op.attributes["dimension"]),
    "transpose": lambda op, position, axis: op.attributes["permutation"].index(axis),
    "triangular_solve": _triangular_solve,
}


def _reshape(op: Op, rows: Rows | None, axis: int, batch: int) -> Rows | None:
    assert rows
    old, new = op.operands[0].shape, op.result.shape
    runs = reshaped_runs(rows.runs, math.prod(old[rows.axis + 1 :]), math.prod(new[axis + 1 :]), new[axis] // batch)
    numbers = rows.numbers and rows.numbers.reshaped(old, new)
    return Rows(axis, runs, numbers) if runs and bool(numbers) == bool(rows.numbers) else None


def _broadcast_in_dim(op: Op, operands: Operands) -> Rows | None:
    (rows,) = operands
    assert rows
    moved = dataclasses.replace(rows, axis=op.attributes["broadcast_dimensions"][rows.axis])
    return moved if rows.numbers in (None, Numbers()) else None


def _slice(op: Op, rows: Rows | None, batch: int) -> Rows | None:
    """A slice may keep whole batches, as when [steps * batch, n] is split into steps."""
    assert rows
    start, limit, stride = (op.attributes[key][rows.axis] for key in ("start_indices", "limit_indices", "strides"))
    runs = frozenset(run for run in rows.runs if math.gcd(start, limit) % (run * batch) == 0)
    return Rows(rows.axis, runs) if runs and stride == 1 else None


def _concatenate(op: Op, operands: Operands) -> Rows | None:
    axis, joined = op.attributes["dimension"], meet([rows and Rows(rows.axis, rows.runs) for rows in operands])
    if not joined or not any(rows and rows.numbers for rows in operands):
        return joined
    numbers = joined_numbers(zip(operands, (operand.shape[axis] for operand in op.operands), strict=True), axis)
    return dataclasses.replace(joined, numbers=numbers) if numbers else None


def _dynamic_update_slice(op: Op, operands: Operands) -> Rows | None:
    rows = meet(operands[:2])
    return rows if rows and op.operands[0].shape[rows.axis] == op.operands[1].shape[rows.axis] else None


def _picks_own_row(op: Op, table: Rows | None, indices: Rows, position: int, keys: Sequence[str]) -> bool:
    """Whether each row of the indices looks into its own row of the table, or else into a table without rows."""
    index_map, table_batching, index_batching = (op.attributes[key] for key in keys)
    vector_axis, shape = op.attributes["index_vector_dim"], op.operands[position].shape
    if indices.axis == vector_axis:
        return False
    if not indices.numbers:
        return not table or (table.axis, indices.axis) in zip(table_batching, index_batching, strict=True)
    if not table or vector_axis != len(shape) - 1 or op.operands[0].shape[table.axis] != shape[indices.axis]:
        return False
    places = indices.numbers.along(vector_axis, shape[-1]) or ()
    return {index_map[place] for place in places} == {table.axis} and 1 in table.runs & indices.runs


def _gather(op: Op, operands: Operands) -> Rows | None:
    (table, indices), attributes = operands, op.attributes
    if indices:
        keys = "start_index_map", "operand_batching_dims", "start_indices_batching_dims"
        if not _picks_own_row(op, table, indices, 1, keys) or (table and attributes["slice_sizes"][table.axis] != 1):
            return None
        lookups = _others(len(op.result.shape), attributes["offset_dims"])
        axis = lookups[indices.axis - (indices.axis > attributes["index_vector_dim"])]
        return meet([Rows(axis, rows.runs) for rows in operands if rows])
    assert table
    shape = op.operands[0].shape
    kept = _others(len(shape), attributes["collapsed_slice_dims"], attributes["operand_batching_dims"])
    if table.axis not in kept or attributes["slice_sizes"][table.axis] != shape[table.axis]:
        return None
    return _moved(table, attributes["offset_dims"][kept.index(table.axis)])


def _scatter(op: Op, operands: Operands) -> Rows | None:
    count, attributes = len(op.results), op.attributes
    table, indices, updates = meet(operands[:count]), operands[count], meet(operands[count + 1 :])
    if not table or not updates:
        return None
    shape, windows = op.operands[0].shape, attributes["update_window_dims"]
    kept = _others(len(shape), attributes["inserted_window_dims"], attributes["input_batching_dims"])
    height = op.operands[-1].shape[windows[kept.index(table.axis)]] if table.axis in kept else 1
    if indices:
        keys = "scatter_dims_to_operand_dims", "input_batching_dims", "scatter_indices_batching_dims"
        if not _picks_own_row(op, table, indices, count, keys) or height != 1:
            return None
        lookups = _others(len(op.operands[-1].shape), windows)
        aligned = updates.axis == lookups[indices.axis - (indices.axis > attributes["index_vector_dim"])]
    else:
        aligned = (table.axis, updates.axis) in zip(kept, windows, strict=True) and height == shape[table.axis]
    return meet([Rows(table.axis, rows.runs) for rows in operands if rows]) if aligned else None


_RULES: dict[str, Callable[[Op, Operands], Rows | None]] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": _concatenate,
    "convert": lambda op, operands: operands[0],
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": _scatter,
}
