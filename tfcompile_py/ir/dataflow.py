"""Which values depend on which."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from tfcompile_py.ir.program import Block, Op, Value

# Constants up to this size are indices and coefficients: the passes compare their values, and XLA can fold them.
SMALL_CONSTANT = 64


def captured(block: Block) -> list[Value]:
    """The values that a block takes from the blocks around it."""
    defined = {*block.arguments, *(result for op in block.ops for result in op.results)}
    used = dict.fromkeys([*(value for op in block.ops for value in uses(op)), *block.results])
    return [value for value in used if value not in defined]


def uses(op: Op) -> list[Value]:
    """The operands, and whatever the regions capture."""
    return [*op.operands, *(value for region in op.regions for value in captured(region))]


def needed_ops(ops: Sequence[Op], results: Iterable[Value]) -> list[Op]:
    """The ops on which `results` depend, in order."""
    needed, kept = set(results), []
    for op in reversed(ops):
        if not needed.isdisjoint(op.results):
            needed.update(uses(op))
            kept.append(op)
    return kept[::-1]


def dependents(block: Block, sources: Iterable[Value], through: Callable[[Op], bool] = lambda op: True) -> set[Value]:
    """`sources` and the values, at any depth, that they flow into by way of control flow and the ops `through`."""
    following: dict[Value, list[Value]] = {}
    for op in block.walk():
        for source, targets in _flows(op, through):
            following.setdefault(source, []).extend(targets)
    reached = set(sources)
    pending = list(reached)
    while pending:
        fresh = set(following.get(pending.pop(), ())) - reached
        reached |= fresh
        pending += fresh
    return reached


def _flows(op: Op, through: Callable[[Op], bool]) -> Iterator[tuple[Value, list[Value]]]:
    if op.name == "while":
        cond, body = op.regions
        carried = zip(op.operands, body.results, cond.arguments, body.arguments, op.results, strict=True)
        for first, following, *targets in carried:
            yield first, targets
            yield following, targets
        deciding = cond.results
    elif op.name == "case":
        for branch in op.regions:
            yield from ((value, [result]) for value, result in zip(branch.results, op.results, strict=True))
        deciding = op.operands
    else:
        deciding = uses(op)
    if through(op):
        yield from ((value, op.results) for value in deciding)
