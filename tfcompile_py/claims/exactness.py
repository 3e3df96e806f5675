"""Find the convolutions whose rounding a later op could magnify, and which therefore must not use Winograd's algorithm.

A direct convolution gives exact results on zeros, masks and small integers, and equal results on equal windows.
Winograd's adds noise from the whole tile. That is rounding like any other, until it meets an op with an edge just
where such results lie: `> 0`, `floor`, `log`, or a tie in `argmax`. A trained bias moves results off those edges.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.ir import Block, Op, TensorType, Value
from tfcompile_py.ir.dataflow import uses
from tfcompile_py.ir.dtypes import is_float
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.passes.graph import RESHAPING, Graph, distinct


class _Edge(NamedTuple):
    biases: int  # How many trained biases the noise has to pass to be harmless.
    at_zero: bool = False  # Whether the edge is only that of a pole or a root.


_STEP, _POLE = _Edge(1), _Edge(1, at_zero=True)
_TIE = _Edge(3)  # Equal windows stay equal under a bias; but each layer widens the flat region that a tie needs.

_STEPS = {
    *("bitcast_convert", "ceil", "floor", "quantize", "reduce_precision", "remainder", "round_nearest_afz"),
    *("round_nearest_even", "sign"),
}
_POLES = {"atan2", "cbrt", "log", "power", "sqrt"}
_TIES = {"chlo.top_k", "is_finite", "select_and_scatter", "sort"}
_SMALLEST_GUARD = 9e-6  # As in 1 / sqrt(variance + 1e-5). A smaller one lets noise through.


def direct_convolutions(graph: Graph, body: Block) -> set[Op]:
    """The convolutions, at any depth of `body`, whose results lead to an edge."""
    if not any(op.name == "convolution" for op in body.walk()):
        return set()
    carried = _carried(body)
    pending, seen, found = list(_edges(graph, body)), set(), set()
    while pending:
        value, edge = item = pending.pop()
        if item in seen or not is_float(value.dtype):
            continue
        seen.add(item)
        op = graph.producers.get(value)
        if op is None or value in carried:
            pending += [(source, edge) for source in carried.get(value, ())]
            continue
        if op.name == "convolution":
            found.add(op)
        edge = edge._replace(biases=edge.biases - _adds_trained_bias(graph, op))
        if edge.biases and not (edge.at_zero and _keeps_from_zero(graph, op)):
            pending += [(source, edge) for source in uses(op)]
    return found


def _carried(body: Block) -> dict[Value, list[Value]]:
    """Where the arguments and results of loops and branches come from."""
    sources: dict[Value, list[Value]] = {}
    for op in body.walk():
        if op.name == "while":
            for targets in (op.results, *(region.arguments for region in op.regions)):
                sources.update(
                    zip(targets, map(list, zip(op.operands, op.regions[1].results, strict=True)), strict=True)
                )
        elif op.name == "case":
            sources.update({result: [arm.results[at] for arm in op.regions] for at, result in enumerate(op.results)})
    return sources


def _edges(graph: Graph, body: Block) -> Iterator[tuple[Value, _Edge]]:
    users: dict[Value, list[Op | None]] = {}
    for block in (body, *(region for op in body.walk() for region in op.regions)):
        for value, user in (*((v, op) for op in block.ops for v in op.operands), *((v, None) for v in block.results)):
            users.setdefault(value, []).append(user)
    for op in body.walk():
        if op.name == "compare":
            yield from _compared(graph, op, users.get(op.result, []))
        elif _divides_by_little(graph, op):
            yield from ((value, _POLE) for value in op.operands)
        elif op.name == "multiply":
            for value, factor in (op.operands, op.operands[::-1]):
                if _divides_by_little(graph, _behind(graph, factor)):
                    yield value, _POLE
        elif op.name in _POLES:
            yield from ((value, _POLE) for value in op.operands)
        elif op.name in _STEPS or (op.name == "convert" and not is_float(op.result.dtype)):
            yield from ((value, _STEP) for value in op.operands)
        elif op.name in _TIES or (op.name in ("reduce", "reduce_window") and len(op.results) > 1):
            yield from ((value, _TIE) for value in op.operands)


def _behind(graph: Graph, value: Value, *further: str) -> Op | None:
    while op := graph.producer(value, *RESHAPING, "broadcast_in_dim", *further):
        value = op.operands[0]
    return graph.producers.get(value)


def _divides_by_little(graph: Graph, op: Op | None) -> bool:
    if op is None or op.name not in ("divide", "rsqrt"):
        return False
    source = _behind(graph, op.operands[-1], "sqrt", "reduce")
    return source is None or not (source.name == "constant" or _keeps_from_zero(graph, source))


def _compared(graph: Graph, compare: Op, users: list[Op | None]) -> Iterator[tuple[Value, _Edge]]:
    for value, other in (compare.operands, compare.operands[::-1]):
        limit = graph.array(other)
        if limit is None:
            yield value, _TIE
        elif not all(_joins_up(graph, user, {value: distinct(limit)}) for user in users):
            yield value, _STEP


def _joins_up(graph: Graph, user: Op | None, known: dict[Value, np.ndarray | None]) -> bool:
    """Whether a comparison chooses between formulas that meet at its limit, as in a leaky ReLU or an ELU."""
    if user is None or user.name != "select":
        return False
    one, other = (_work_out(graph, arm, known, depth=8) for arm in user.operands[1:])
    return one is not None and other is not None and np.allclose(one, other, rtol=1e-5, atol=1e-7)


def _work_out(graph: Graph, value: Value, known: dict[Value, np.ndarray | None], depth: int) -> np.ndarray | None:
    """A value that follows from constants and `known` by a few elementwise ops."""
    if value not in known:
        array, op = graph.array(value), graph.producer(value, *ELEMENTWISE)
        known[value] = None if array is None else distinct(array)
        operands = [_work_out(graph, operand, known, depth - 1) for operand in op.operands] if op and depth else [None]
        if op and all(operand is not None for operand in operands):
            arrays = np.broadcast_arrays(*operands)  # type: ignore[arg-type]
            small = replace(op, results=[Value(TensorType(arrays[0].shape, value.dtype))])
            (known[value],) = interpreter.evaluate(small, arrays)
    return known[value]


def _constant_operand(graph: Graph, op: Op) -> np.ndarray | None:
    return next((distinct(array) for value in op.operands if (array := graph.array(value)) is not None), None)


def _adds_trained_bias(graph: Graph, op: Op) -> bool:
    """Numbers that a person wrote are few, round, zero or tiny."""
    bias = _constant_operand(graph, op) if op.name == "add" else None
    if bias is None or not bias.all():
        return False
    sizes = np.unique(np.abs(bias.astype(np.float64)))
    odd = sizes[(sizes > 1e-4) & (sizes * 16 % 1 != 0)]
    return len(odd) > max(1, min(bias.size // 2, 8))


def _keeps_from_zero(graph: Graph, op: Op) -> bool:
    """After an exponential, noise is in proportion to the value."""
    guard = _constant_operand(graph, op) if op.name in ("add", "maximum") else None
    return op.name in ("exponential", "logistic") or (guard is not None and bool((guard > _SMALLEST_GUARD).all()))
