"""Write out the operators of a subgraph, one rule at a time. Shapes follow from the feeds', as when LiteRT resizes."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from tfcompile_py.errors import GraphError, UnsupportedError
from tfcompile_py.frontends.padding import Padder
from tfcompile_py.frontends.tflite import ops
from tfcompile_py.frontends.tflite.builder import Builder
from tfcompile_py.frontends.tflite.model import Model, Operator, Subgraph, Tensor
from tfcompile_py.frontends.tflite.named_sizes import lower_padded
from tfcompile_py.frontends.tflite.node import Item, Node, State, dtype_of, require, to_stored
from tfcompile_py.frontends.tflite.reader import DAMAGE
from tfcompile_py.frontends.tflite.variables import tensor_variable_name
from tfcompile_py.ir import Value

Watch = Callable[[Node, Sequence[Item]], None]  # Is shown each operator and its results.


class Lowering:
    def __init__(self, model: Model, watch: Watch | None = None, padder: Padder | None = None) -> None:
        self._padder = padder
        self._model = model
        self._watch = watch
        self._running: list[int] = []
        self._count = 0

    def call(self, w: Builder, index: int, arguments: Sequence[Item], state: State) -> list[Item]:
        """A whole subgraph. It updates `state`."""
        subgraph = self._model.subgraphs[index]
        require(len(arguments) == len(subgraph.inputs), f"subgraph {index} takes {len(subgraph.inputs)} inputs")
        given = dict(zip(subgraph.inputs, arguments, strict=True))
        for tensor, item in given.items():
            _check_type(item, tensor)
        location = w.location
        results = self.run(w, subgraph, subgraph.operators, given, subgraph.outputs, state)
        w.location = location
        return results

    def run(
        self,
        w: Builder,
        subgraph: Subgraph,
        operators: Iterable[Operator],
        given: Mapping[Tensor, Item],
        wanted: Iterable[Tensor],
        state: State,
    ) -> list[Item]:
        if subgraph.index in self._running:
            raise UnsupportedError(f"subgraph {subgraph.index} runs itself")
        w.facts.limits.check("depth", len(self._running), self._model.label)
        items = dict(given)

        def find(tensor: Tensor) -> Item:
            if tensor.is_variable and tensor not in given:
                return state[tensor_variable_name(subgraph, tensor)]
            if tensor not in items:
                w.location = tensor.name
                items[tensor] = w.constant(np.zeros(tensor.shape, tensor.dtype) if tensor.data is None else tensor.data)
            return items[tensor]

        self._running.append(subgraph.index)
        try:
            for operator in operators:
                self._count += 1
                w.facts.limits.check("nodes", self._count, f"{self._model.label}, with its subgraphs written out,")
                operands = [find(tensor) if tensor else None for tensor in operator.inputs]
                node = Node(w, subgraph, operator, operands, state, self.call, self._model.subgraphs)
                items |= {tensor: item for tensor, item in self._apply(node) if tensor not in given}
            return [find(tensor) for tensor in wanted]
        finally:
            self._running.pop()

    def _apply(self, node: Node) -> list[tuple[Tensor, Item]]:
        w, operator = node.w, node.operator
        w.location = operator.location
        place = f"{operator.name} '{operator.location}'"
        try:
            padder = self._padder if len(self._running) == 1 else None
            stored = lower_padded(padder, node, _lower) if padder else _lower(node)
            if self._watch:
                self._watch(node, stored)
            return [(tensor, _check_type(item, tensor)) for tensor, item in zip(operator.outputs, stored, strict=True)]
        except UnsupportedError as error:
            raise type(error)(f"{place}: {error}") from None
        except DAMAGE as error:
            operands = ", ".join(str(item.type) for item in node.items if isinstance(item, Value))
            raise GraphError(f"{place} cannot run on {operands or 'no inputs'}: {error}") from None


def _lower(n: Node) -> list[Item]:
    found, outputs = ops.RULES[n.operator.name].lower(n), n.operator.outputs
    results = found if isinstance(found, list) else [found]
    require(len(results) == len(outputs), f"it must have {len(results)} outputs")
    pairs = zip(results, outputs, strict=True)
    return [to_stored(n.w, item, tensor) if isinstance(item, Value) else item for item, tensor in pairs]


def _check_type(item: Item, tensor: Tensor) -> Item:
    if isinstance(item, Value):
        require(item.dtype == dtype_of(tensor), f"'{tensor.name}' is {tensor.type}, but is given {item.dtype}")
    return item
