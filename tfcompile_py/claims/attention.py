"""Find a product, a softmax and a second product, in whatever layout, and describe them as one attention."""

from dataclasses import dataclass, replace

import numpy as np

from tfcompile_py.claims.contractions import with_epilogue
from tfcompile_py.claims.demand import is_only_a_count, mask_counts
from tfcompile_py.claims.fusion import Fuser
from tfcompile_py.claims.reading import Arrange
from tfcompile_py.ir import Op, Value
from tfcompile_py.ir.view import NotAView, View
from tfcompile_py.kernels.attention import Attention
from tfcompile_py.kernels.attention.kernel import F32
from tfcompile_py.kernels.formula import Formula
from tfcompile_py.passes.graph import RESHAPING, Graph, combiner, is_static, matrix_axes, rearrange

_LEAST_KEYS = 4
_MOST_WIDTH = 512


@dataclass(frozen=True)
class _Layout:
    """Where the scores lie, as [batch, query, key], in any tensor of their flat order."""

    scores: View

    def __call__(self, view: View) -> View:
        runs = [run for axis in self.scores.axes for run in axis]
        order = sorted(range(len(runs)), key=lambda index: -runs[index].stride)
        by_run = view.reshape([runs[index].size for index in order]).transpose(np.argsort(order))
        ends = np.cumsum([len(axis) for axis in self.scores.axes])
        return by_run.group(*map(range, [0, *ends], ends))


def claim_attention(fuser: Fuser, op: Op) -> tuple[Attention, Value] | None:
    """The task that ends in the product `op`, and the value that its epilogue ends with."""
    if not _is_fed_product(fuser, op):
        return None
    taken = set(fuser.taken)
    try:
        task = _describe(fuser, op)
    except NotAView:
        task = None
    if task is None:
        fuser.taken = taken
        return None
    return with_epilogue(fuser, op, task, strided=False)


def _is_fed_product(fuser: Fuser, op: Op) -> bool:
    is_single = all(value.dtype == F32 for value in (*op.operands, *op.results))
    is_product = op.name == "dot_general" and is_static(op) and is_single
    return is_product and fuser.is_free(op) and not any(map(fuser.graph.is_known, op.operands))


def _describe(fuser: Fuser, second: Op) -> Attention | None:
    graph = fuser.graph
    weights = next(graph.views(second.operands[0], RESHAPING)).group(*matrix_axes(second, "lhs"))
    layout, softmax = _Layout(weights), weights.buffer
    padding = _key_mask(graph, softmax, 0, layout)
    softmax = _flat(graph, padding[0].operands[1]) if padding else softmax
    if masked := graph.producer(softmax, "multiply"):  # Keras zeroes the rows that are wholly masked.
        softmax = next((x for x in masked.operands if graph.producer(_flat(graph, x), "divide")), softmax)
    divide = graph.producer(_flat(graph, softmax), "divide")
    powers = divide and _flat(graph, divide.operands[0])
    zeroed = _key_mask(graph, powers, 0, layout) if powers and padding else None
    powers = _flat(graph, zeroed[0].operands[1]) if zeroed and padding and zeroed[1] is padding[1] else powers
    exponential = powers and graph.producer(powers, "exponential")
    subtract = exponential and graph.producer(_flat(graph, exponential.operands[0]), "subtract")
    if not divide or not exponential or not subtract or weights.shape[2] < _LEAST_KEYS:
        return None
    total, most = _along_keys(graph, divide, "add", layout), _along_keys(graph, subtract, "maximum", layout)
    if not total or not most or not (first := _first_product(fuser, subtract.operands[0])):
        return None
    scores, last = fuser.epilogue(first, layout, takes_masks=True)
    inside = {
        subtract,
        exponential,
        divide,
        total,
        most,
        second,
        *filter(None, [masked, padding and padding[0], zeroed and zeroed[0]]),
    }
    if last is not _flat(graph, subtract.operands[0]) or not _stays_inside(fuser, last, inside, second):
        return None
    fuser.taken |= inside - {second}
    factor = Formula.own(F32)
    if masked:
        if sum(_flat(graph, x) is divide.result for x in masked.operands) != 1:
            return None
        factor = fuser.formula([masked], softmax, layout)
    sides = _by_score(fuser, first, layout)
    queries, keys = sides[::-1] if any(run.stride for run in sides[0].axes[2]) else sides
    if any(run.stride for run in (*queries.axes[2], *keys.axes[1])) or queries.axes[3] != ((queries.shape[3], 1),):
        return None
    right, count = second.operands[1], None
    turned = graph.producer(right, "transpose") if padding else None  # Transposes sink past a mask.

    def as_values(view: View) -> View:
        return (rearrange(view, turned) if turned else view).group(*matrix_axes(second, "rhs"))

    if padding:  # The padding of the keys is masked three times: in the scores, the weights and the values.
        hidden = _key_mask(graph, last, -np.inf, layout)
        filled = _key_mask(
            graph, turned.operands[0] if turned else right, 0, lambda view: as_values(view).transpose((0, 2, 1))
        )
        if not hidden or not filled or not hidden[1] is filled[1] is padding[1]:
            return None
        right, count = filled[0].operands[1], View.dense(padding[1], ())
    values = fuser.view(right, lambda view: _strided(as_values(view)))
    if max(keys.shape[3], values.shape[2]) > _MOST_WIDTH:
        return None
    keys = _strided(keys.group([0], [2], [3]))
    return Attention(queries.group([0], [1], [3]), keys, values, scores, factor, Formula.own(F32), count)


def _key_mask(graph: Graph, value: Value, fill: float, arrange: Arrange) -> tuple[Op, Value] | None:
    """The select and the count, if the value is filled from a count on. `arrange` puts the keys last."""
    select = graph.producer(value, "select")
    if not select or graph.number(select.operands[2]) != fill or not is_only_a_count(graph, select.operands[0]):
        return None
    for axis, count in mask_counts(graph, select.operands[0]).items():
        positions = arrange(View.dense(None, [value.shape[axis]]).broadcast(value.shape, [axis]))
        if positions.axes[2] == ((value.shape[axis], 1),):
            return select, count
    return None


def _flat(graph: Graph, value: Value) -> Value:
    return next(graph.views(value, ("reshape",))).buffer


def _strided(view: View) -> View:
    if any(len(axis) > 1 for axis in view.axes[1:]):
        raise NotAView
    return view


def _along_keys(graph: Graph, op: Op, name: str, layout: _Layout) -> Op | None:
    """The reduction, if the op's second operand is its first, reduced along the keys and broadcast back."""
    operand, spread = op.operands
    view = next(graph.views(spread, (*RESHAPING, "broadcast_in_dim")))
    reduce = graph.producer(view.buffer, "reduce")
    if not reduce or combiner(reduce) != name or _flat(graph, reduce.operands[0]) is not _flat(graph, operand):
        return None
    shape, axes = reduce.operands[0].shape, reduce.attributes["dimensions"]
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    by_row = layout(View.dense(None, reduce.result.shape).broadcast(shape, kept))
    is_by_row = reduce.result.type.size * by_row.shape[2] == by_row.size and by_row.axes[2] == ((by_row.shape[2], 0),)
    is_neutral = graph.number(reduce.operands[1]) == (0 if name == "add" else -np.inf)
    return reduce if is_by_row and is_neutral and layout(view).axes == by_row.axes else None


def _first_product(fuser: Fuser, scores: Value) -> Op | None:
    waiting = [scores]
    for value in waiting:
        op = fuser.graph.producers.get(value)
        if op and _is_fed_product(fuser, op):
            return op
        if op and fuser.is_elementwise(op) and len(waiting) < 32:
            waiting += op.operands
    return None


def _stays_inside(fuser: Fuser, value: Value, inside: set[Op], last: Op) -> bool:
    """Whether only these ops, and movement between them, use the value and all that follows from it."""
    return all(
        user is last
        or (
            user is not None
            and (user in inside or user.name in (*RESHAPING, "broadcast_in_dim"))
            and user not in fuser.taken
            and _stays_inside(fuser, user.result, inside, last)
        )
        for user in fuser.users[value]
    )


def _by_score(fuser: Fuser, product: Op, layout: _Layout) -> list[View]:
    """The operands of the first product, as [batch, query, key, depth]."""
    lhs = fuser.view(product.operands[0], lambda view: view.group(*matrix_axes(product, "lhs")))
    rhs = fuser.view(product.operands[1], lambda view: view.group(*matrix_axes(product, "rhs"))).transpose((0, 2, 1))
    shape = (*lhs.shape[:2], rhs.shape[1])
    return [
        replace(view, axes=(*layout(view.group([0], [1]).broadcast(shape, (0, axis))).axes, view.axes[2]))
        for axis, view in ((1, lhs), (2, rhs))
    ]
