"""Any function of one byte is a table of 256 entries."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.ir import Op, TensorType, Value
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.passes.graph import Graph, combiner
from tfcompile_py.passes.quantizing.scaled import F32, F64, I32, SINGLE_BITS, Scaled, Steps

_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class Table:
    source: Value  # Bytes.
    entries: np.ndarray  # For each, from the least to the greatest.
    is_costly: bool = False  # Whether looking it up beats working it out.

    @staticmethod
    def of_bytes(source: Value) -> "Table":
        return Table(source, (np.arange(256) + np.iinfo(source.dtype).min).astype(source.dtype))

    def written(self, w: Steps) -> Value:
        return _look_up(w, self.entries, w.flipped(self.source, _BYTE))


def _look_up(w: Steps, entries: np.ndarray, index: Value) -> Value:
    return w.op(
        "gather",
        w.constant(entries),
        w.converted(index, I32),
        collapsed_slice_dims=(0,),
        start_index_map=(0,),
        index_vector_dim=len(index.shape),
        slice_sizes=(1,),
    )


def follow(graph: Graph, op: Op, tables: Mapping[Value, Table]) -> Table | None:
    """The table of an elementwise op whose operands are numbers, or tables of the same bytes."""
    given = [tables[value] for value in op.operands if value in tables]
    if op.name not in ELEMENTWISE or len({table.source for table in given}) != 1:
        return None
    operands = []
    for value in op.operands:
        if value in tables:
            operands.append(tables[value].entries)
        elif (number := graph.number(value)) is not None:
            operands.append(np.full(256, number, value.dtype))
        else:
            return None
    *inputs, result = (Value(TensorType((256,), value.dtype)) for value in (*op.operands, op.result))
    (entries,) = interpreter.evaluate(replace(op, operands=inputs, results=[result]), operands)
    return Table(given[0].source, entries, len(given) > 1 or any(table.is_costly for table in given))


def softmax(w: Steps, graph: Graph, value: Value, forms: Mapping[Value, Scaled]) -> Scaled | None:
    """Look up the exponential of each byte's distance from the greatest, as integers whose sum is exact."""
    divide = graph.producer(value, "divide")
    if not divide or not (exponential := graph.producer(divide.operands[0], "exponential")):
        return None
    shifted, beta = exponential.operands[0], 1.0
    if (scaling := graph.producer(shifted, "multiply")) and (number := graph.number(scaling.operands[1])):
        shifted, beta = scaling.operands[0], number
    if not (subtract := graph.producer(shifted, "subtract")) or not (x := forms.get(subtract.operands[0])):
        return None
    axes = _spread_reduction(graph, divide, "add")
    if not axes or axes != _spread_reduction(graph, subtract, "maximum"):
        return None
    if not x.is_plain or x.value.dtype.itemsize > 1 or beta < 0:
        return None

    def spread(summary: Value) -> Value:
        return w.broadcast(summary, value.shape, [axis for axis in range(len(value.shape)) if axis not in axes])

    numbers = w.converted(x.value, F32)
    distance = w.op("subtract", spread(w.reduce("maximum", numbers, -np.inf, axes)), numbers)
    entries = np.rint(np.exp(-np.arange(256) * x.scale * beta) * 2.0**SINGLE_BITS).astype(F32)
    powers = _look_up(w, entries, w.converted(w.rounded(distance, 0, 255), _BYTE))
    total = w.converted(w.reduce("add", w.converted(powers, F64), 0, axes), F32)
    return Scaled(w.op("divide", powers, spread(total)), np.ones(()))


def _spread_reduction(graph: Graph, op: Op, name: str) -> tuple[int, ...] | None:
    """The axes, if the op's second operand is its first, reduced along them and broadcast back."""
    operand, spread = op.operands
    view = next(graph.views(spread, ("reshape", "broadcast_in_dim")))
    reduce = graph.producer(view.buffer, "reduce")
    if not reduce or combiner(reduce) != name or reduce.operands[0] is not operand:
        return None
    axes = tuple(sorted(reduce.attributes["dimensions"]))
    kept = [axis for axis in range(len(operand.shape)) if axis not in axes]
    neutral = graph.number(reduce.operands[1]) == (0 if name == "add" else -np.inf)
    return (
        axes
        if neutral and view.runs == view.dense(None, reduce.result.shape).broadcast(operand.shape, kept).runs
        else None
    )
