"""Turn TF1's reference variables into resource variables, so that later stages know only one kind.

A reference, and an Identity of one such as "v/read", is the variable's own buffer: a consumer sees every write that
happened before it runs. So a written variable is read once for each consumer, as late as possible.
"""

from collections.abc import Collection

from tfcompile_py.frontends.tensorflow import graphs, op_defs
from tfcompile_py.frontends.tensorflow.graphs import (
    AttrValue,
    GraphDef,
    NodeDef,
    add_node,
    node_of,
    set_node,
    type_attr,
)
from tfcompile_py.frontends.tensorflow.handles import REFERENCE_VARIABLE_OPS, variable_name
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_RESOURCE = type_attr(tf.resource.as_datatype_enum)
_PLAIN_OPS = {"RefIdentity": "Identity", "RefSwitch": "Switch", "RefEnter": "Enter"}
_ASSIGNMENTS = {"Assign": "AssignVariableOp", "AssignAdd": "AssignAddVariableOp", "AssignSub": "AssignSubVariableOp"}


def is_reference_op(op: str) -> bool:
    return op in (*REFERENCE_VARIABLE_OPS, *_PLAIN_OPS, "IsVariableInitialized") or _resource_writer(op) is not None


def convert_reference_variables(graph: GraphDef, fetch_nodes: Collection[str]) -> None:
    nodes = {node.name: node for node in graph.node}
    variables = [node for node in nodes.values() if node.op in REFERENCE_VARIABLE_OPS]
    if not variables:
        return
    aliases = _aliases(graph, variables, fetch_nodes)
    written = {
        variable_name(aliases[node_of(tensor)])
        for node in nodes.values()
        for tensor in node.input[: _written_input_count(node)]
        if node_of(tensor) in aliases
    }
    dtypes = {name: variable.attr["dtype"].type for name, variable in aliases.items()}
    handles = {name for name, variable in aliases.items() if variable_name(variable) in written}
    fetched = [f"^{node_of(nodes[name].input[0])}" for name in fetch_nodes]
    switches = {name for name, node in nodes.items() if node.op in ("Switch", "RefSwitch")}
    taken = set(nodes)

    for name, node in nodes.items():
        if node.op == "IsVariableInitialized":
            true = AttrValue(tensor=tf.make_tensor_proto(True))
            set_node(node, "Const", graphs.control_inputs(node), dtype=type_attr(true.tensor.dtype), value=true)
        # A control edge from a Switch belongs to neither branch, and a Merge does not wait for all its inputs.
        is_merge = node.op in ("Merge", "RefMerge")
        before = [] if is_merge else [f"^{other}" for other in map(node_of, node.input) if other not in switches]
        before = list(dict.fromkeys(before + (fetched if name in fetch_nodes else [])))
        first_value = max(_written_input_count(node), name in aliases)
        for position, tensor in list(enumerate(graphs.data_inputs(node)))[first_value:]:
            if node_of(tensor) in handles:
                node.input[position] = graphs.take_name(f"{name}/read", taken)
                dtype = type_attr(dtypes[node_of(tensor)])
                add_node(graph, node.input[position], "ReadVariableOp", [tensor, *before], dtype=dtype)
        if node.op in REFERENCE_VARIABLE_OPS:
            _convert_variable(graph, node, name in handles, taken)
        elif name in handles and _resource_writer(node.op):
            _convert_writer(graph, node, taken)
        elif name in aliases:
            node.op = _PLAIN_OPS.get(node.op, node.op)
            node.attr["T"].CopyFrom(_RESOURCE if name in handles else type_attr(dtypes[name]))


def _aliases(graph: GraphDef, variables: list[NodeDef], fetch_nodes: Collection[str]) -> dict[str, NodeDef]:
    """Map each node whose output is a variable's buffer to that variable."""
    forwarders: dict[str, list[str]] = {}
    for node in graph.node:
        forwards = node.op in ("Identity", "Switch", *_PLAIN_OPS) or bool(_resource_writer(node.op))
        if node.op in ("Enter", "RefEnter"):  # A loop variable starts from the value, and is a tensor after that.
            forwards = node.attr["is_constant"].b
        if forwards and node.name not in fetch_nodes:
            forwarders.setdefault(node_of(node.input[0]), []).append(node.name)
    return {
        name: variable
        for variable in variables
        for name in graphs.reachable([variable.name], lambda name: forwarders.get(name, ()))
    }


def _resource_writer(op: str) -> op_defs.OpDef | None:
    """Give the op that does to a resource variable what `op` does to a reference."""
    definition = op_defs.op_def(NodeDef(op=op), {})
    if definition is None or not definition.input_arg or not definition.input_arg[0].is_ref or op == "CountUpTo":
        return None
    return op_defs.op_def(NodeDef(op=_ASSIGNMENTS.get(op, f"Resource{op}")), {})


def _written_input_count(node: NodeDef) -> int:
    definition = op_defs.op_def(node, {})
    return sum(argument.is_ref for argument in definition.input_arg) if definition and _resource_writer(node.op) else 0


def _convert_variable(graph: GraphDef, node: NodeDef, is_written: bool, taken: set[str]) -> None:
    attrs = {"dtype": type_attr(node.attr["dtype"].type), "shape": AttrValue(shape=node.attr["shape"].shape)}
    if node.op == "Variable" and not node.attr["shape"].shape.dim:
        attrs["shape"] = graphs.shape_attr(None)  # This op cannot tell a scalar from an unknown shape.
    handle = node if is_written else graph.node.add(name=graphs.take_name(f"{node.name}/handle", taken))
    set_node(handle, "VarHandleOp", shared_name=AttrValue(s=variable_name(node).encode()), **attrs)
    if not is_written:
        set_node(node, "ReadVariableOp", [handle.name], dtype=attrs["dtype"])


def _convert_writer(graph: GraphDef, node: NodeDef, taken: set[str]) -> None:
    definition = _resource_writer(node.op)
    assert definition is not None
    attrs = {**node.attr, "dtype": node.attr["T"]}
    kept = {attr.name: attrs[attr.name] for attr in definition.attr if attr.name in attrs}
    write = add_node(graph, graphs.take_name(f"{node.name}/write", taken), definition.name, node.input, **kept)
    op_defs.fill_defaults(write, definition)
    set_node(node, "Identity", [node.input[0], f"^{write.name}"], T=_RESOURCE)
