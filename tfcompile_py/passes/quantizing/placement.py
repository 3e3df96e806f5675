"""Choose the tensors that become bytes, so that integer layers follow each other with no floats between."""

from collections import Counter
from collections.abc import Callable, Collection

from tfcompile_py.ir import Block, Op, Value
from tfcompile_py.ir.dataflow import uses
from tfcompile_py.passes.graph import MOVING, Graph, combiner, is_static

_LINEAR = ("add", "subtract", "multiply", "divide", "negate", "maximum", "minimum")
_TABLED = ("logistic", "tanh", "chlo.erf", "chlo.erfc", "exponential", "exponential_minus_one")
_POOLS = ("reduce", "reduce_window")


class Placement:
    """Within one block. A value is *integral* if integer arithmetic can make it from the results of `layers`."""

    def __init__(self, graph: Graph, block: Block, layers: Collection[Op], is_kept: Callable[[Op], bool]) -> None:
        self._graph = graph
        self._integral: set[Value] = set()
        self._roots: dict[Value, Value] = {}  # The one tensor that a value is a function of, element by element.
        self._tabled: set[Value] = set()
        for op in block.ops:
            if op in layers or (not is_kept(op) and self._has_integer_form(op)):
                self._note(op)
        wanted = {op.operands[0] for op in block.ops if op in layers}
        for op in reversed(block.ops):
            if op not in layers and not wanted.isdisjoint(op.results) and op.results[0] in self._integral:
                wanted.update(self._varying(op))
        counts = Counter(value for op in block.ops for value in set(uses(op)))
        self.shared: set[Value] = set()  # All users read these as bytes. Other inputs of layers are quantized for them.
        for op in block.ops:
            if op in layers:
                self._need(op.operands[0])
            elif not wanted.isdisjoint(op.results) and op.results[0] in self._integral:
                self._need_operands(op, counts)

    def is_bytes(self, value: Value) -> bool:
        return self._source(value) in self.shared

    def _varying(self, op: Op) -> list[Value]:
        return [value for value in op.operands if not self._graph.is_known(value)]

    def _has_integer_form(self, op: Op) -> bool:
        varying = self._varying(op)
        if len(op.results) != 1 or not is_static(op) or not varying or not self._integral.issuperset(varying):
            return False
        if op.name == "divide" and self._graph.number(op.operands[0]) is not None:
            return varying[0] in self._tabled  # As JAX spells the logistic function.
        if op.name in ("divide", "maximum", "minimum"):
            return varying == op.operands[:1]
        if op.name in _POOLS:
            return combiner(op) is not None
        return op.name in (*_LINEAR, *_TABLED, *MOVING, "concatenate") or self._keeps_bytes(op)

    def _keeps_bytes(self, op: Op) -> bool:
        if op.name in _POOLS:
            return combiner(op) in ("maximum", "minimum")
        return op.name in MOVING or (op.name == "pad" and self._graph.number(op.operands[1]) == 0)

    def _note(self, op: Op) -> None:
        self._integral.add(op.result)
        varying = self._varying(op)
        roots = {self._roots.get(value, value) for value in varying}
        numbers = all(value in varying or self._graph.number(value) is not None for value in op.operands)
        if op.name in (*_LINEAR, *_TABLED) and numbers and len(roots) == 1:
            self._roots[op.result] = roots.pop()
            if op.name in _TABLED or len(varying) > 1 or not self._tabled.isdisjoint(varying):
                self._tabled.add(op.result)

    def _source(self, value: Value) -> Value:
        """Go up through the ops that take bytes to bytes."""
        while value in self._integral and value not in self.shared and self._keeps_bytes(self._graph.producers[value]):
            value = self._graph.producers[value].operands[0]
        return value

    def _need(self, value: Value) -> None:
        if value in self._integral:
            self.shared.add(self._source(value))

    def _need_operands(self, op: Op, counts: Counter[Value]) -> None:
        varying = self._varying(op)
        if op.result in self._roots:
            if op.result in self._tabled:
                self._need(self._roots[op.result])
            return
        for value in varying:
            is_product = op.name == "multiply" and len(varying) > 1
            is_last = op.name == "concatenate"  # Its pieces take the scale of the whole.
            if (
                op.name in (*_POOLS, "pad")
                or is_product
                or counts[value] > 1
                or (value in self._tabled and not is_last)
            ):
                self._need(value)
        if op.name == "concatenate":
            self._need(op.result)
        elif len(varying) > 1 and not any(map(self.is_bytes, varying)):
            self._need(varying[0])  # One kernel can finish only one of two sums.
