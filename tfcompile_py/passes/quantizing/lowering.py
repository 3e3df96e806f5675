"""Replace `quantize` and `dequantize`, and the float ops between them, by arithmetic on the integers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfcompile_py.ir import Block, Op, Value
from tfcompile_py.ir.dataflow import needed_ops
from tfcompile_py.passes.graph import CONTROL_FLOW, MOVING, Graph, combiner, has_effects, is_static
from tfcompile_py.passes.quantizing import tables
from tfcompile_py.passes.quantizing.forms import RULES, Context
from tfcompile_py.passes.quantizing.scaled import F32, Scaled, Steps, compact
from tfcompile_py.passes.quantizing.tables import Table

# How many of their first operands these ops only move or choose among, so that either signedness will do.
_SIGNLESS = {**dict.fromkeys((*MOVING, "gather", "dynamic_slice"), 1), "pad": 2, "concatenate": None}
_EXTREMES = ("reduce", "reduce_window")


class Lowering:
    """Goes through the ops in order. Each value is still defined, from its best form; most then go unused.

    Bytes pass between ops as `byte`, the signedness that the target's instructions take.
    """

    def __init__(self, body: Block, byte: np.dtype, rounds_biases: bool) -> None:
        self._graph, self._byte, self._rounds_biases = Graph(body), byte, rounds_biases
        self._made: dict[Value, Op] = {}
        self._forms: dict[Value, Scaled] = {}
        self._tables: dict[Value, Table] = {}
        self._twins: dict[Value, Value] = {}  # The same bytes as `byte`.

    def block(self, block: Block) -> Block:
        ops: list[Op] = []
        for op in block.ops:
            w = Steps([], op.location, self._made)
            if op.name in CONTROL_FLOW:
                w.ops.append(replace(op, regions=[self.block(region) for region in op.regions]))
            elif len(op.results) == 1 and (value := self._lower(w, op)):
                w.ops.append(Op("reshape", [value], op.results, location=op.location))
            else:
                w.ops.append(op)
            self._made.update((result, new) for new in w.ops for result in new.results)
            ops += w.ops
        effects = [result for op in ops if has_effects(op) for result in op.results]
        return Block(block.arguments, needed_ops(ops, [*block.results, *effects]), block.results)

    def _lower(self, w: Steps, op: Op) -> Value | None:
        if op.name == "dequantize":
            return self._dequantize(w, op)
        if op.name == "quantize":
            return self._quantize(w, op)
        if not is_static(op):
            return None
        if not self._twins.keys().isdisjoint(op.operands[:2] if op.name != "concatenate" else op.operands):
            return self._on_twins(w, op)
        operands = op.operands
        if op.name in ("add", "multiply") and operands[0] not in self._forms:
            operands = operands[::-1]
        form = None
        if op.name in RULES and op.result.dtype == F32 and (x := self._forms.get(operands[0])):
            context = Context(w, self._graph, self._forms, self._rounds_biases)
            form = RULES[op.name](context, replace(op, operands=operands), x)
        if table := tables.follow(self._graph, op, self._tables):
            self._tables[op.result] = table if form else replace(table, is_costly=True)
        if form is None:
            return None
        self._forms[op.result] = form
        return w.real(form)

    def _as_byte(self, w: Steps, value: Value) -> Value:
        return self._twins.get(value) or w.flipped(value, self._byte)

    def _moves_zero(self, dtype: np.dtype) -> int:
        return int(np.iinfo(self._byte).min - np.iinfo(dtype).min) if dtype.itemsize == 1 else 0

    def _on_twins(self, w: Steps, op: Op) -> Value | None:
        is_extreme = op.name in _EXTREMES and combiner(op) in ("maximum", "minimum")
        if op.result.dtype.itemsize > 1 or op.result.dtype.kind not in "iu" or not (op.name in _SIGNLESS or is_extreme):
            return None
        count = _SIGNLESS.get(op.name)
        data = []
        for value in op.operands[:count]:
            number = self._graph.number(value)
            is_number = number is not None and not value.shape
            shifted = (number or 0) + self._moves_zero(value.dtype)
            data.append(w.constant(shifted, self._byte) if is_number else self._as_byte(w, value))
        twin = Context(w, self._graph, {}, False).again(op, *data, *op.operands[len(data) :])
        self._twins[op.result] = twin
        return w.flipped(twin, op.result.dtype)

    def _dequantize(self, w: Steps, op: Op) -> Value:
        q, scale, zero = op.operands
        scales, number = self._graph.array(scale), self._graph.number(zero)
        if scales is None or number is None or self._graph.is_known(q) or not is_static(op) or q.dtype.itemsize > 2:
            value = w.converted(q, F32)
            value = value if number == 0 else w.op("subtract", value, w.converted(zero, F32))
            return w.op("multiply", value, scale)
        limits = np.iinfo(q.dtype)
        stored = self._as_byte(w, q) if q.dtype.itemsize == 1 else q
        largest = max(limits.max - number, number - limits.min)
        form = self._forms[op.result] = Scaled(
            stored, compact(scales), int(number) + self._moves_zero(q.dtype), largest
        )
        if q.dtype.itemsize == 1:
            own = Table(stored, Table.of_bytes(q).entries)
            if table := tables.follow(self._graph, op, {q: self._tables.get(q, own)}):
                self._tables[op.result] = table
        return w.real(form)

    def _quantize(self, w: Steps, op: Op) -> Value:
        x, dtype = op.operands[0], op.result.dtype
        scale, zero = map(self._graph.number, op.operands[1:])
        if scale is None or zero is None or dtype.itemsize > 2 or not is_static(op):
            return _quantized_in_floats(w, op)
        stored = self._byte if dtype.itemsize == 1 else dtype
        shift = self._moves_zero(dtype)

        def of_form(form: Scaled) -> Value:
            return w.quantized(form, scale, int(zero) + shift, stored)

        def of_table(value: Value) -> Value | None:
            table = tables.follow(self._graph, replace(op, operands=[value, *op.operands[1:]]), self._tables)
            if not table or not table.is_costly:
                return None
            return replace(table, entries=(table.entries.astype(np.int32) + shift).astype(stored)).written(w)

        if table := tables.follow(self._graph, op, self._tables):
            self._tables[op.result] = table
        result = self._piecewise(w, x, of_table, of_form)
        if dtype.itemsize > 1:
            return result
        self._twins[op.result] = result
        return w.flipped(result, dtype)

    def _piecewise(
        self, w: Steps, x: Value, of_table: Callable[[Value], Value | None], of_form: Callable[[Scaled], Value]
    ) -> Value:
        """Quantize each piece of a concatenation by itself, where its kernel can do it."""
        if joined := self._graph.producer(x, "concatenate"):
            pieces = (self._piecewise(w, piece, of_table, of_form) for piece in joined.operands)
            return w.op("concatenate", *pieces, **joined.attributes)
        if looked_up := of_table(x):
            return looked_up
        return of_form(self._forms.get(x) or tables.softmax(w, self._graph, x, self._forms) or Scaled(x, np.ones(())))


def _quantized_in_floats(w: Steps, op: Op) -> Value:
    x, scale, zero = op.operands
    wide = np.dtype(np.float64 if op.result.dtype.itemsize > 2 else np.float32)
    value = w.op(
        "add", w.converted(w.op("round_nearest_even", w.op("divide", x, scale)), wide), w.converted(zero, wide)
    )
    limits = np.iinfo(op.result.dtype)
    return w.converted(w.apply("minimum", w.apply("maximum", value, limits.min), limits.max), op.result.dtype)
