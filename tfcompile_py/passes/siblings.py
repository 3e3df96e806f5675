"""Make one matmul of several that read the same input, as attention's queries, keys and values do."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from tfcompile_py.ir import Block, Op, Value
from tfcompile_py.ir.dataflow import uses
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.ir.view import View
from tfcompile_py.ir.writer import Writer
from tfcompile_py.passes.coded import decode
from tfcompile_py.passes.graph import Graph, is_float, is_static, matrix_axes

_FEWEST = 3  # Of two, as in a gated layer, one does better in the other's epilogue.


def merge_siblings(body: Block) -> Block | None:
    """None if there are none. The result needs simplifying."""
    merger = _Merger(body)
    families: defaultdict[Hashable, list[Op]] = defaultdict(list)
    for op in body.ops:
        if (key := merger.family(op)) is not None:
            families[key].append(op)
    large = [family for family in families.values() if len(family) >= _FEWEST]
    if not large:
        return None
    replacements = {op: ops for family in large for op, ops in merger.merged(family).items()}
    # Weights come first, since each family now runs where its first member did.
    ordered = sorted(body.ops, key=lambda op: not (len(op.results) == 1 and merger.graph.is_known(op.result)))
    return Block(body.arguments, [new for op in ordered for new in replacements.get(op, [op])], body.results)


class _Merger:
    def __init__(self, body: Block) -> None:
        self.graph = Graph(body)
        self._users: defaultdict[Value, list[Op | None]] = defaultdict(list)
        for value, user in (*((v, op) for op in body.ops for v in uses(op)), *((v, None) for v in body.results)):
            self._users[value].append(user)

    def family(self, op: Op) -> Hashable:
        if (
            op.name != "dot_general"
            or not is_static(op)
            or not is_float(op)
            or op.attributes["lhs_batching_dimensions"]
        ):
            return None
        lhs, weights = op.operands
        rows = next(self.graph.views(lhs, ("reshape",))).group(*matrix_axes(op, "lhs"))
        if not rows.is_dense or not self.graph.is_known(weights) or len(self._users[weights]) > 1:
            return None
        if (array := self.graph.array(weights)) is not None:
            return (rows.buffer, rows.shape) if all(array.strides) else None
        coded = decode(self.graph, weights)
        return coded and (rows.buffer, rows.shape, coded.stored.dtype, coded.zero)

    def merged(self, family: Sequence[Op]) -> dict[Op, list[Op]]:
        """What takes the place of the first product, and of the op that ends each member."""
        w, first = Writer([], family[0].location), family[0]
        _, rows, depth = View.dense(None, first.operands[0].shape).group(*matrix_axes(first, "lhs")).shape
        widths = [op.result.type.size // rows for op in family]
        weights = [
            w.op(
                "reshape",
                w.transpose(op.operands[1], [axis for axes in matrix_axes(op, "rhs") for axis in axes]),
                shape=(depth, width),
            )
            for op, width in zip(family, widths, strict=True)
        ]
        operands = w.op("reshape", first.operands[0], shape=(rows, depth)), w.op("concatenate", *weights, dimension=1)
        whole, ends = (
            w.op("dot_general", *operands, lhs_contracting_dimensions=(1,), rhs_contracting_dimensions=(0,)),
            family,
        )
        while following := self._alike(ends, rows):
            row = [_first_row(self.graph, op, rows) for op in following if len(op.operands) > 1]
            joined = (
                [w.constant(np.concatenate([each for each in row if each is not None]), shape=whole.shape)]
                if row
                else []
            )
            whole, ends = w.op(following[0].name, whole, *joined), following
        found: dict[Op, list[Op]] = {}
        for index, end in enumerate(ends):
            own, start, limit = Writer([], end.location), (0, sum(widths[:index])), (rows, sum(widths[: index + 1]))
            piece = own.op("slice", whole, start_indices=start, limit_indices=limit, strides=(1, 1))
            found[end] = [*own.ops, Op("reshape", [piece], end.results, location=end.location)]
        return found | {first: [*w.ops, *found.get(first, [first])]}

    def _alike(self, ends: Sequence[Op], rows: int) -> list[Op]:
        """The next op of each member, if all do the same to each row with a constant, as adding a bias does."""
        following = []
        for end in ends:
            value, users = end.result, self._users[end.result]
            while len(users) == 1 and users[0] and users[0].name == "reshape":
                value, users = users[0].result, self._users[users[0].result]
            op = users[0] if len(users) == 1 else None
            if (
                not op
                or op.name not in ELEMENTWISE
                or not is_float(op)
                or op.operands[0] is not value
                or len(op.operands) > 2
            ):
                return []
            if len(op.operands) == 2 and _first_row(self.graph, op, rows) is None:
                return []
            following.append(op)
        return (
            following if len({op.name for op in following}) == 1 and not any(op.attributes for op in following) else []
        )


def _first_row(graph: Graph, op: Op, rows: int) -> np.ndarray | None:
    """The constant operand of a binary op, if it is the same for all rows."""
    if (array := graph.array(op.operands[1])) is None:
        return None
    axis = next((axis for axis in range(array.ndim + 1) if math.prod(array.shape[:axis]) == rows), None)
    if axis is None or any(
        stride and size > 1 for stride, size in zip(array.strides[:axis], array.shape, strict=False)
    ):
        return None
    return array[(0,) * axis].reshape(-1)
