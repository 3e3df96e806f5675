"""Inline a graph's top-level function calls and change nothing else, so that the tensors inside can be named."""

from collections import deque
from collections.abc import Collection, Mapping

from tfcompile_py.frontends.tensorflow import graphs, op_defs
from tfcompile_py.frontends.tensorflow.graphs import RESERVED, FunctionDef, GraphDef, NodeDef, add_node, split_tensor


def inline_calls(graph: GraphDef, wanted: Collection[str] | None = None) -> GraphDef:
    """Give a copy in which a called function's nodes are named "call/node".

    With `wanted`, only the calls that hold those nodes are inlined, which ends even if a function is recursive.
    """
    inlined = GraphDef()
    inlined.CopyFrom(graph)
    functions = graphs.functions_by_name(graph)
    has_frames = any(node.op in ("Switch", "Enter") for node in graph.node)
    pending = deque(inlined.node)
    while pending:
        node = pending.popleft()
        if wanted is not None and not any(name.startswith(f"{node.name}/") for name in wanted):
            continue
        function = functions.get(node.attr["f"].func.name if node.op in graphs.CALLS else node.op)
        if function is not None and function.signature.output_arg and not function.signature.attr:
            pending.extend(_inline(inlined, node, function, functions, has_frames))
    return inlined


def _inline(
    graph: GraphDef, call: NodeDef, function: FunctionDef, functions: Mapping[str, FunctionDef], has_frames: bool
) -> list[NodeDef]:
    signature = function.signature
    tensors = dict(zip((argument.name for argument in signature.input_arg), graphs.data_inputs(call), strict=False))
    tensors |= {f"^{name}": f"^{graphs.node_of(tensor)}" for name, tensor in tensors.items()}
    effects = list(function.control_ret.values())
    for node in function.node_def:
        if definition := op_defs.op_def(node, functions):
            names = op_defs.output_names(node, definition)
            tensors.update((name, f"{call.name}/{node.name}:{index}") for index, name in enumerate(names))
            effects += [node.name] if definition.is_stateful and not function.control_ret else []

    def outer(tensor: str) -> str:
        name, index = split_tensor(tensor)
        return tensors.get(tensor, f"^{call.name}/{name}" if index == graphs.CONTROL else f"{call.name}/{name}:{index}")

    # Waiting for the call's data too keeps the body in the call's own TF1 loop or branch.
    waits = call.input if has_frames else graphs.control_inputs(call)
    start = add_node(graph, f"{call.name}/{RESERVED}start", "NoOp", [f"^{graphs.node_of(tensor)}" for tensor in waits])
    controls = [f"^{start.name}"] if waits else []
    body = [
        add_node(graph, f"{call.name}/{node.name}", node.op, [*map(outer, node.input), *controls], **node.attr)
        for node in function.node_def
    ]
    results = [outer(function.ret.get(output.name, "")) for output in signature.output_arg]
    types = graphs.AttrValue(list={"type": [output.type for output in signature.output_arg]})
    graphs.set_node(call, "IdentityN", [*results, *(outer(f"^{name}") for name in effects), *controls], T=types)
    return body
