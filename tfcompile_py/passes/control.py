"""Take out of loops and conditionals what need not be there."""

import math
from collections.abc import Hashable

from tfcompile_py.ir import Block, Op, Value
from tfcompile_py.ir.dataflow import needed_ops, uses
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.passes.graph import has_effects, is_float
from tfcompile_py.passes.rewriter import Editor, rewrites
from tfcompile_py.passes.shapes import take

_MOST_HOISTED_ELEMENTS = 1 << 22


@rewrites("case")
def known_branch(e: Editor, op: Op) -> list[Value] | None:
    if (index := e.number(op.operands[0])) is None:
        return None
    branch = op.regions[int(index) if 0 <= index < len(op.regions) else -1]
    if [value.type for value in branch.results] != [value.type for value in op.results]:
        return None
    e.ops.extend(branch.ops)
    return branch.results


@rewrites("while")
def drop_idle_state(e: Editor, op: Op) -> list[Value] | None:
    """Use unchanging values directly, so that weights are seen to be constants; drop those that nothing reads."""
    condition, body = op.regions
    positions = range(len(op.operands))
    fixed = {i for i in positions if body.results[i] in (body.arguments[i], op.operands[i])}
    needed = {i for i in positions if e.uses[op.results[i]] or e.uses[condition.arguments[i]]}
    effects = [value for inner in body.ops if has_effects(inner) for value in uses(inner)]
    while True:
        wanted = [*effects, *(body.results[i] for i in needed)]
        read = {*wanted, *(value for inner in needed_ops(body.ops, wanted) for value in uses(inner))}
        if not (more := {i for i in positions if body.arguments[i] in read} - needed):
            break
        needed |= more
    kept = sorted(needed - fixed)
    if not kept or len(kept) == len(positions):
        return None
    for i in set(positions) - set(kept):
        for region in op.regions:
            e.substitute(region.arguments[i], op.operands[i])
    regions = [
        Block([condition.arguments[i] for i in kept], condition.ops, condition.results),
        Block([body.arguments[i] for i in kept], body.ops, [body.results[i] for i in kept]),
    ]
    results = e.append("while", [op.operands[i] for i in kept], [op.results[i].type for i in kept], regions)
    return [dict(zip(kept, results, strict=True)).get(i, op.operands[i]) for i in positions]


@rewrites("while")
def merge_twin_state(e: Editor, op: Op) -> list[Value] | None:
    """Keras carries a recurrent layer's last output beside its state, and each trip would copy one to the other."""
    body = op.regions[1]
    firsts: dict[Hashable, int] = {}

    def origin(value: Value) -> Hashable:
        number, reshape = e.number(value), e.producer(value, "reshape")
        return (
            (repr(number), value.dtype, value.type.size)
            if number is not None
            else reshape.operands[0]
            if reshape
            else value
        )

    for index in sorted(range(len(op.results)), key=lambda index: not e.uses[body.arguments[index]]):
        first = firsts.setdefault((origin(op.operands[index]), origin(body.results[index])), index)
        if first != index and e.uses[op.results[index]] and not any(e.uses[r.arguments[index]] for r in op.regions):
            results = e.append("while", op.operands, [result.type for result in op.results], op.regions)
            results[index] = e.reshape(results[first], results[index].shape)
            return results
    return None


@rewrites("while")
def hoist_projection(e: Editor, op: Op) -> list[Value] | None:
    """A recurrent layer multiplies one step of its input by weights on each trip. Do all steps at once, before."""
    condition, body = op.regions
    inside = {*body.arguments, *(result for inner in body.ops for result in inner.results)}
    counters = _counters(e, body)
    for position, dot in enumerate(body.ops):
        if not _is_projection(e, dot):
            continue
        joined = e.producer(dot.operands[0], "concatenate")
        last_axis = len(dot.operands[0].shape) - 1
        pieces = joined.operands if joined and joined.attributes["dimension"] == last_axis else dot.operands[:1]
        step = _step_of_sequence(e, pieces[0], inside, counters, dot.result.shape[-1])
        if step is None:
            continue
        weights, width = _known_again(e, dot.operands[1]), pieces[0].shape[-1]
        sequence, columns = step.operands[0], weights.shape[1]
        first_rows = take(e, weights, (0, 0), (width, columns))
        projected = _project(e, dot, sequence, first_rows)
        outer, e.ops = e.ops, []
        sizes = (*step.result.shape[:-1], columns)
        total = e.again(step, projected, *step.operands[1:], shape=sizes, slice_sizes=sizes)
        total = e.reshape(total, dot.result.shape)
        for piece in pieces[1:]:
            rows = take(e, weights, (width, 0), (piece.shape[-1], columns))
            total, width = e.op("add", _project(e, dot, piece, rows), total), width + piece.shape[-1]
        new_body = Block(body.arguments, [*body.ops[:position], *e.ops, *body.ops[position:]], body.results)
        e.ops = outer
        e.substitute(dot.result, total)
        return e.append("while", op.operands, [result.type for result in op.results], [condition, new_body])
    return None


def _known_again(e: Editor, value: Value) -> Value:
    """Write the ops of a known value anew, since they may lie inside the loop."""
    op = e.producers[value]
    return e.again(op, *(_known_again(e, operand) for operand in op.operands))


def _is_projection(e: Editor, op: Op) -> bool:
    if op.name != "dot_general" or not e.producer(op.result, op.name) or not e.uses[op.result] or not is_float(op):
        return False
    (lhs, rhs), a = op.operands, op.attributes
    contracted = a["lhs_contracting_dimensions"], a["rhs_contracting_dimensions"], a["rhs_batching_dimensions"]
    return e.is_known(rhs) and len(rhs.shape) == 2 and contracted == ((len(lhs.shape) - 1,), (0,), ())


def _project(e: Editor, dot: Op, lhs: Value, weights: Value) -> Value:
    shape = (*lhs.shape[:-1], weights.shape[1])
    return e.again(dot, lhs, weights, shape=shape, lhs_contracting_dimensions=(len(shape) - 1,))


def _counters(e: Editor, body: Block) -> set[Value]:
    """The values that depend only on how many trips have been made."""
    counters = set(e.counters(body))
    for op in body.ops:
        varying = [value for value in op.operands if e.array(value) is None]
        if (op.name in ELEMENTWISE or op.name == "reshape") and varying and counters.issuperset(varying):
            counters.add(op.result)
    return counters


def _step_of_sequence(e: Editor, value: Value, inside: set[Value], counters: set[Value], columns: int) -> Op | None:
    """The op that takes `value`, with whole rows, from a tensor outside the loop at a place that a counter gives."""
    reshape = e.producer(value, "reshape")
    step = e.producer(reshape.operands[0] if reshape else value, "dynamic_slice")
    if not step or step.operands[0] in inside or step.operands[0].shape[-1:] != value.shape[-1:]:
        return None
    sequence, *indices = step.operands
    moving = [i for i, size, taken in zip(indices, sequence.shape, step.result.shape, strict=True) if taken < size]
    whole_rows = step.result.shape[-1] == value.shape[-1]
    small = math.prod(sequence.shape[:-1]) * columns <= _MOST_HOISTED_ELEMENTS
    return step if whole_rows and small and len(moving) == 1 and moving[0] in counters else None
