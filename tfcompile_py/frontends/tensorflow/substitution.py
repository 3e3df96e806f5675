"""Replace a node, in a graph or in one of its functions, by a call of arithmetic that is written in Python."""

from collections.abc import Callable, Iterable, Sequence

from tfcompile_py.frontends.tensorflow import graphs, op_defs
from tfcompile_py.frontends.tensorflow.graphs import AttrValue, FunctionDef, GraphDef, NodeDef
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


def add_function(graph: GraphDef, compute: Callable[..., tf.Tensor], dtypes: Iterable[int]) -> FunctionDef:
    """Trace `compute` for arguments of any shape."""
    specs = [tf.TensorSpec(None, dtype) for dtype in dtypes]
    taken = set(graphs.functions_by_name(graph))
    function = graph.library.function.add()
    function.CopyFrom(tf.function(compute, autograph=False).get_concrete_function(*specs).function_def)
    function.signature.name = graphs.take_name("tfcompile_py_substitute", taken)
    for node in function.node_def:
        op_defs.tidy(node, {})
    return function


def set_call(node: NodeDef, function: FunctionDef, inputs: Sequence[str]) -> None:
    """Within a function, `rename_outputs` must follow."""
    signature = function.signature
    takes, gives = ([argument.type for argument in side] for side in (signature.input_arg, signature.output_arg))
    attrs = {"Tin": AttrValue(list={"type": takes}), "Tout": AttrValue(list={"type": gives})}
    edges = [*inputs, *graphs.control_inputs(node)]
    graphs.set_node(node, "PartitionedCall", edges, f=AttrValue(func={"name": signature.name}), **attrs)
    op_defs.tidy(node, {})


def rename_outputs(graph: GraphDef) -> None:
    """Within a function, consumers name the output that they read, and a replaced node's had another name."""
    for function in graph.library.function:
        replaced = {node.name for node in function.node_def if node.op in ("Identity", "Const", "PartitionedCall")}
        for node in function.node_def:
            node.input[:] = [_renamed(tensor, replaced) for tensor in node.input]
        function.ret.update({name: _renamed(tensor, replaced) for name, tensor in function.ret.items()})


def _renamed(tensor: str, replaced: set[str]) -> str:
    name, index = graphs.split_tensor(tensor)
    return f"{name}:output:{index}" if name in replaced and index != graphs.CONTROL else tensor
