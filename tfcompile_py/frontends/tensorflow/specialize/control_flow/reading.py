"""Read the NodeDefs of a graph or of a library function, which name tensors differently, as a Region."""

from collections.abc import Callable, Mapping, Sequence

from tfcompile_py.errors import GraphError
from tfcompile_py.frontends.tensorflow import op_defs
from tfcompile_py.frontends.tensorflow.graphs import (
    FunctionDef,
    NodeDef,
    control_inputs,
    data_inputs,
    node_of,
    split_tensor,
)
from tfcompile_py.frontends.tensorflow.handles import READING_OPS
from tfcompile_py.frontends.tensorflow.specialize.control_flow.branches import find_conditionals
from tfcompile_py.frontends.tensorflow.specialize.control_flow.frames import find_loops
from tfcompile_py.frontends.tensorflow.specialize.control_flow.regions import Node, Output, Region

_WITH_REFERENCE_FORM = ("Enter", "Exit", "NextIteration", "Switch", "Merge")
DATAFLOW_OPS = frozenset(["LoopCond", *_WITH_REFERENCE_FORM, *(f"Ref{op}" for op in _WITH_REFERENCE_FORM)])


def read_graph(nodes: Sequence[NodeDef], functions: Mapping[str, FunctionDef], results: Sequence[Output]) -> Region:
    """Arrange nodes, given in any order. Raises GraphError for cycles and malformed frames."""
    return _arrange([_node(node, functions, lambda name: [Output(*split_tensor(name))]) for node in nodes], [], results)


def read_function(function: FunctionDef, functions: Mapping[str, FunctionDef]) -> Region:
    signature = function.signature
    parameters = [Output(argument.name) for argument in signature.input_arg]
    tensors = {parameter.node: [parameter] for parameter in parameters}
    unknown = set()
    for node in function.node_def:
        definition = op_defs.op_def(node, functions)
        if definition is None:
            unknown.add(node.name)
            continue
        for port, name in enumerate(op_defs.output_names(node, definition)):
            tensors[name] = [Output(node.name, port)]
            tensors.setdefault(name.rpartition(":")[0], []).append(Output(node.name, port))  # A whole list of outputs.

    def parse(name: str) -> list[Output]:
        if name not in tensors and node_of(name) not in unknown:
            raise GraphError(f"function '{signature.name}' has no tensor '{name}'. Export the model again.")
        return tensors.get(name, [Output(node_of(name))])

    results = [output for argument in signature.output_arg for output in parse(function.ret.get(argument.name, ""))]
    return _arrange([_node(node, functions, parse) for node in function.node_def], parameters, results)


def _arrange(nodes: list[Node], parameters: Sequence[Output], results: Sequence[Output]) -> Region:
    return find_conditionals(find_loops(nodes, parameters, results), parameters, results)


def _node(node: NodeDef, functions: Mapping[str, FunctionDef], parse: Callable[[str], list[Output]]) -> Node:
    definition = op_defs.op_def(node, functions)
    return Node(
        node.name,
        node.op.removeprefix("Ref") if node.op in DATAFLOW_OPS else node.op,
        inputs=[output for name in data_inputs(node) for output in parse(name)],
        controls=[node_of(name) for name in control_inputs(node)],
        definition=node,
        stateful=definition is not None and definition.is_stateful and node.op not in READING_OPS,
    )
