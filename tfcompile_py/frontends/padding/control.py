"""Loops, branches, and the ops that ask about sizes."""

from collections.abc import Sequence

from tfcompile_py.frontends.padding.padder import Padder, pads, refusal
from tfcompile_py.frontends.padding.sizes import least
from tfcompile_py.ir import Op, Value


@pads("get_dimension_size")
def dimension_size(p: Padder, op: Op) -> Value:
    return p.vector([p.sizes(op.operands[0])[op.attributes["dimension"]]], op.result)


@pads("shape_assertion")
def shape_assertion(p: Padder, op: Op) -> list[Value]:
    (holds,) = p.listed(op.operands[0])
    if not least(holds):
        message = op.attributes["message"].partition(". Using the following")[0].partition(" Please see")[0]
        raise refusal(f"the function does not take {p.named.example(holds)} ({message[:300]})")
    return []


def _check_same(p: Padder, first: Sequence[Value], second: Sequence[Value], reason: str) -> None:
    if [*map(p.sizes, first)] != [*map(p.sizes, second)]:
        raise refusal(reason)


@pads("while")
def loop(p: Padder, op: Op) -> None:
    body = op.regions[1]
    unchanged = [result is argument for result, argument in zip(body.results, body.arguments, strict=True)]
    for values in (*(region.arguments for region in op.regions), op.results):
        for value, first, is_unchanged in zip(values, op.operands, unchanged, strict=True):
            p.resize(value, p.sizes(first))
            if is_unchanged and first in p.numbers:
                p.numbers[value] = p.numbers[first]
    for region in op.regions:
        p.rewrite(region)
    _check_same(p, op.operands, body.results, "a size changes from one trip of its loop to the next")
    p.ops.append(op)


@pads("case")
def branch(p: Padder, op: Op) -> list[Value] | None:
    if op.operands[0] in p.numbers and isinstance(index := p.listed(op.operands[0])[0], int):
        p.rewrite(chosen := op.regions[index if 0 <= index < len(op.regions) else -1])
        p.ops += chosen.ops
        return chosen.results
    for region in op.regions:
        p.rewrite(region)
        _check_same(p, op.regions[0].results, region.results, "its branches give different sizes")
    p.keep(op, *map(p.sizes, op.regions[0].results))
    return None
