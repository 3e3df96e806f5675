"""LU decomposition with partial pivoting, as a loop of ordinary ops, for what our kernel does not take."""

import numpy as np

from tfcompile_py.ir.program import Value
from tfcompile_py.ir.writer import Writer


def lu_decomposition(writer: Writer, matrices: Value) -> list[Value]:
    """L and U in one matrix; the row that each step swapped in; and the resulting order of the rows."""
    *batch, height, width = matrices.shape
    steps = min(height, width)
    pivots = writer.constant(0, np.int32, (*batch, steps))
    order = writer.op("iota", shape=(*batch, height, 1), dtype=np.int32, iota_dimension=len(batch))
    state = [writer.constant(0, np.int32), matrices, pivots, order]
    if matrices.type.size:
        types = [value.type for value in state]
        condition = writer.region(types, lambda w, step, *_: [w.compare("LT", step, w.constant(steps, np.int32))])
        state = writer.append("while", state, types, [condition, writer.region(types, _eliminate)])
    return [state[1], state[2], writer.op("reshape", state[3], shape=(*batch, height))]


def _magnitude(w: Writer, value: Value) -> Value:
    """As LAPACK measures a pivot, so that the same rows are swapped."""
    if value.dtype.kind != "c":
        return w.op("abs", value)
    parts = (w.op(part, value, dtype=np.finfo(value.dtype).dtype) for part in ("real", "imag"))
    return w.op("add", *(w.op("abs", part) for part in parts))


def _eliminate(w: Writer, step: Value, a: Value, pivots: Value, order: Value) -> list[Value]:
    """Clear the column `step` below the diagonal."""
    rank = len(a.shape)
    down, across = rank - 2, rank - 1

    def counts(like: Value, axis: int) -> Value:
        return w.op("iota", shape=like.shape, dtype=np.int32, iota_dimension=axis)

    def spread(value: Value, like: Value) -> Value:
        return w.broadcast(value, like.shape, range(len(value.shape)))

    def where(direction: str, axis: int, index: Value, inside: Value, outside: Value) -> Value:
        chosen = w.compare(direction, counts(outside, axis), spread(index, outside))
        return w.op("select", chosen, spread(inside, outside), outside)

    def line(value: Value, axis: int) -> Value:
        starts = [step if other == axis else w.constant(0, np.int32) for other in range(rank)]
        sizes = (*value.shape[:axis], 1, *value.shape[axis + 1 :])
        return w.op("dynamic_slice", value, *starts, shape=sizes, dtype=value.dtype, slice_sizes=sizes)

    def swapped(value: Value, row: Value) -> Value:
        alone = w.reduce("add", where("NE", down, row, w.constant(0, value.dtype), value), 0, [down])
        moved_up = w.broadcast(alone, value.shape, [*range(down), across])
        return where("EQ", down, step, moved_up, where("EQ", down, row, line(value, down), value))

    sizes = _magnitude(w, line(a, across))
    sizes = where("LT", down, step, w.constant(-1, sizes.dtype), sizes)
    smaller = w.compare("LT", sizes, spread(w.reduce("maximum", sizes, -1, [down, across]), sizes))
    candidates = w.op("select", smaller, w.constant(a.shape[down], np.int32, sizes.shape), counts(sizes, down))
    row = w.reduce("minimum", candidates, a.shape[down], [down, across])
    row = w.op("maximum", row, spread(step, row))

    a = swapped(a, row)
    column = line(a, across)
    pivot = spread(line(column, down), column)
    singular = w.compare("EQ", pivot, w.constant(0, a.dtype, pivot.shape))
    multipliers = w.op("select", singular, column, w.op("divide", column, pivot))
    reduced = w.op("subtract", a, w.op("multiply", spread(multipliers, a), spread(line(a, down), a)))
    below = where("EQ", across, step, multipliers, where("GT", across, step, reduced, a))
    following = w.op("add", step, w.constant(1, np.int32))
    return [following, where("GT", down, step, below, a), where("EQ", down, step, row, pivots), swapped(order, row)]
