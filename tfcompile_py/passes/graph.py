"""Questions that rules and claims ask about ops and their producers."""

from collections.abc import Iterator, Sequence

import numpy as np

from tfcompile_py.ir import Block, Op, Value
from tfcompile_py.ir.view import NotAView, View

CONTROL_FLOW = ("while", "case")
RESHAPING = ("reshape", "transpose")
MOVING = (*RESHAPING, "broadcast_in_dim", "slice", "reverse")
DECODING = (*MOVING, "concatenate", "gather", "convert", "dequantize", "add", "subtract", "multiply", "divide")


def has_effects(op: Op) -> bool:
    """Whether it matters how often the op runs."""
    return op.name in ("rng", "custom_call") or any(has_effects(inner) for r in op.regions for inner in r.ops)


def is_static(op: Op) -> bool:
    """Whether all its tensors have a known size, above zero."""
    return all(not value.type.bounded and 0 not in value.shape for value in (*op.operands, *op.results))


def is_float(op: Op) -> bool:
    """Whether all its tensors are float32, or all float64."""
    return {value.dtype.name for value in (*op.operands, *op.results)} in ({"float32"}, {"float64"})


def is_tuned(op: Op) -> bool:
    """Whether a contraction is in a dtype that the tuned kernels sum in."""
    return is_float(op) or all(value.dtype == np.int32 for value in (*op.operands, *op.results))


def distinct(array: np.ndarray) -> np.ndarray:
    """The array with its broadcast axes cut to size one."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def combiner(op: Op, names: Sequence[str] = ("add", "maximum", "minimum")) -> str | None:
    """The one commutative op that a reduction applies, if that is all it does."""
    (region,) = op.regions
    if len(op.results) != 1 or len(region.ops) != 1:
        return None
    (only,) = region.ops
    plain = only.results == region.results and {*only.operands} == {*region.arguments} and len(only.operands) == 2
    return only.name if plain and only.name in names else None


def matrix_axes(op: Op, side: str) -> list[Sequence[int]]:
    """The axes of a product's "lhs" as [batch, rows, depth], or of its "rhs" as [batch, depth, columns]."""
    batch, depth = (op.attributes[f"{side}_{role}_dimensions"] for role in ("batching", "contracting"))
    free = [axis for axis in range(len(op.operands[side == "rhs"].shape)) if axis not in batch + depth]
    return [batch, free, depth] if side == "lhs" else [batch, depth, free]


def taken_rows(op: Op) -> bool:
    """Whether the op is a gather of one whole row of a matrix for each index, as an embedding is."""
    if op.name != "gather" or len(op.operands[0].shape) != 2:
        return False
    a, (table, indices) = op.attributes, op.operands
    whole = a["slice_sizes"] == (1, table.shape[1]) and a["start_index_map"] == (0,) and not a["operand_batching_dims"]
    last = a["offset_dims"][-1:] == (len(op.result.shape) - 1,) and 1 not in a["collapsed_slice_dims"]
    return whole and last and indices.type.size * table.shape[1] == op.result.type.size


def taken_axis(op: Op) -> int | None:
    """The axis, if the op is a gather like numpy's `take`: the indices' shape stands in for one axis."""
    if op.name != "gather" or len(op.attributes["start_index_map"]) != 1 or op.attributes["operand_batching_dims"]:
        return None
    a, (table, indices), (axis,) = op.attributes, op.operands, op.attributes["start_index_map"]
    before, after, rank = table.shape[:axis], table.shape[axis + 1 :], len(op.result.shape)
    is_whole = a["slice_sizes"] == (*before, 1, *after) and a["collapsed_slice_dims"] == (axis,)
    is_in_place = a["offset_dims"] == (*range(axis), *range(rank - len(after), rank))
    return axis if is_whole and is_in_place and indices.dtype.kind in "iu" else None


def rearrange(view: View, op: Op) -> View:
    """Apply an op that only moves data to a view of its operand."""
    attributes, shape = op.attributes, op.result.shape
    if op.name == "reshape":
        return view.reshape(shape)
    if op.name == "transpose":
        return view.transpose(attributes["permutation"])
    if op.name == "broadcast_in_dim":
        return view.broadcast(shape, attributes["broadcast_dimensions"])
    if op.name == "slice":
        for axis, (start, step) in enumerate(zip(attributes["start_indices"], attributes["strides"], strict=True)):
            view = view.take(axis, start, shape[axis], step)
        return view
    for axis in attributes["dimensions"]:
        view = view.take(axis, shape[axis] - 1, shape[axis], -1)
    return view


class Graph:
    """Knows the op behind each value."""

    def __init__(self, body: Block | None = None) -> None:
        self.producers = {result: op for op in body.walk() for result in op.results} if body else {}

    def producer(self, value: Value, *names: str) -> Op | None:
        """The op behind a value, if it is static and has one of `names`."""
        op = self.producers.get(value)
        return op if op is not None and op.name in names and is_static(op) else None

    def array(self, value: Value) -> np.ndarray | None:
        op = self.producers.get(value)
        return op.attributes["value"] if op is not None and op.name == "constant" else None

    def is_known(self, value: Value, depth: int = 12) -> bool:
        """Whether it is a constant, or only widens, scales and moves one that is kept narrow."""
        if self.array(value) is not None:
            return True
        op = self.producer(value, *DECODING) if depth else None
        return op is not None and all(self.is_known(operand, depth - 1) for operand in op.operands)

    def number(self, value: Value) -> float | None:
        """The number that fills a real constant."""
        array = self.array(value)
        if array is None or array.dtype.kind == "c" or distinct(array).size != 1:
            return None
        return distinct(array).item()

    def counters(self, body: Block) -> list[Value]:
        """The arguments of a loop's body that go up or down by one on each trip."""
        return [
            argument
            for argument, result in zip(body.arguments, body.results, strict=True)
            if (add := self.producer(result, "add", "subtract")) and add.operands[0] is argument
            if self.number(add.operands[1]) in (1, -1) and argument.dtype in (np.int32, np.int64)
        ]

    def views(self, value: Value, through: tuple[str, ...] = MOVING) -> Iterator[View]:
        """Ways to read a value, from the one that skips the most data movement to the value itself."""
        moves: list[Op] = []
        while len(moves) < 8 and (op := self.producer(value, *through)):
            moves.insert(0, op)
            value = op.operands[0]
        for skipped, source in enumerate([value, *(op.result for op in moves)]):
            view = View.dense(source, source.shape)
            try:
                for op in moves[skipped:]:
                    view = rearrange(view, op)
            except NotAView:
                continue
            yield view
