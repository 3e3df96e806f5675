"""Give every variable and table a top-level node and a shared name of its own, by which later stages know it."""

from collections import defaultdict

from tfcompile_py.frontends.tensorflow import graphs
from tfcompile_py.frontends.tensorflow.graphs import GraphDef, NodeDef
from tfcompile_py.frontends.tensorflow.handles import VARIABLE_OPS, variable_name
from tfcompile_py.frontends.tensorflow.tables import TABLE_OP

RESOURCE_OPS = (*VARIABLE_OPS, TABLE_OP)
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # TensorFlow shares no resource of this name.


def with_distinct_resources(original: GraphDef) -> GraphDef:
    """Give the graph itself if nothing has to change, and otherwise a copy."""
    if not _made_tables(original) and not _new_names(original):
        return original
    graph = GraphDef()
    graph.CopyFrom(original)
    for call, table in _made_tables(graph):
        graphs.set_node(call, TABLE_OP, graphs.control_inputs(call), **table.attr)
    for node, name in _new_names(graph):
        node.attr["shared_name"].s = name.encode()
    return graph


def _made_tables(graph: GraphDef) -> list[tuple[NodeDef, NodeDef]]:
    """A model that was loaded and saved again makes each table in a function. Pair the calls with those tables."""
    functions, pairs = graphs.functions_by_name(graph), []
    for call in graph.node:
        if call.op in graphs.CALLS and not graphs.data_inputs(call):
            inner = [node for function in graphs.needed_functions([call], functions) for node in function.node_def]
            made = [node for node in inner if node.op not in (*graphs.CALLS, "Identity", "NoOp")]
            if [node.op for node in made] == [TABLE_OP]:
                pairs.append((call, made[0]))
    return pairs


def _new_names(graph: GraphDef) -> list[tuple[NodeDef, str]]:
    """Handles of one name mean different things if they differ in their container or in their kind."""
    by_name: dict[str, dict[tuple[str, str], list[NodeDef]]] = defaultdict(lambda: defaultdict(list))
    for node in graph.node:
        if node.op in RESOURCE_OPS:
            container = node.attr["container"].s.decode(errors="replace") if "container" in node.attr else ""
            kind = node.name if variable_name(node) == _ANONYMOUS else node.op.removesuffix("V2")
            by_name[variable_name(node)][container or "localhost", kind].append(node)
    taken, renamed = set(by_name), []
    for name, resources in by_name.items():
        for (container, _), handles in resources.items() if len(resources) > 1 else ():
            new_name = graphs.take_name(handles[0].name if name == _ANONYMOUS else f"{container}/{name}", taken)
            renamed += [(handle, new_name) for handle in handles]
    return renamed
