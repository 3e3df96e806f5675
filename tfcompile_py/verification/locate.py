"""Find the first node at which the interpreter parts from the source framework."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.interpreter import measures
from tfcompile_py.ir import Op, Program, Value
from tfcompile_py.ir.dataflow import needed_ops, uses


@dataclass(frozen=True)
class Culprit:
    node: str
    op: Op
    remark: str = ""


def against_judge(
    program: Program,
    arguments: Sequence[np.ndarray],
    result: Value,
    inner: Mapping[str, Sequence[np.ndarray]],
    tolerance_of: measures.Tolerances,
) -> Culprit | None:
    """`inner` has the framework's outputs for each node. Only nodes on which `result` depends are looked at."""
    ops = needed_ops(program.body.ops, [result])
    producers = {value: op for op in ops for value in op.results}
    nodes = {op: _node_of(op, inner) for op in ops}
    # A node may become many ops. Its outputs are the values that leave it.
    outputs = {value for op in ops for value in uses(op) if value in producers and nodes[producers[value]] != nodes[op]}
    outputs = (outputs | {result}) - measures.random_values(program)
    verdicts: dict[Value, bool] = {}

    def watch(op: Op, operands: list[np.ndarray], results: list[np.ndarray]) -> list[np.ndarray]:
        for value, got in zip(op.results, results, strict=True):
            alike = [
                want for want in inner.get(nodes.get(op, ""), ()) if (want.shape, want.dtype) == (got.shape, got.dtype)
            ]
            if value in outputs and alike:
                verdicts[value] = any(measures.agree(measures.excused(got, x), x, tolerance_of(value)) for x in alike)
        return results

    interpreter.run(program, arguments, watch=watch)
    wrong = next((value for value, agrees in verdicts.items() if not agrees), None)
    if wrong is None:
        return None
    unchecked = needed_ops(
        [op for op in ops if op is producers[wrong] or verdicts.keys().isdisjoint(op.results)], [wrong]
    )
    hidden = next((op for op in unchecked if op.name in ("while", "case")), None)
    remark = f"The cause may be inside {hidden.location!r}, where the framework cannot be watched." if hidden else ""
    return Culprit(nodes[producers[wrong]], producers[wrong], remark)


def _node_of(op: Op, inner: Mapping[str, object]) -> str:
    """The front end expands some nodes into several, which it names "NODE/Part"."""
    parent = op.location.rpartition("/")[0]
    return parent if op.location not in inner and parent in inner and op.name != "constant" else op.location
