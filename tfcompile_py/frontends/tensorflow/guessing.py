"""Guess what to feed and fetch in a graph that comes without a Config or a signature."""

import re
from collections.abc import Mapping

from tfcompile_py.errors import Error, GraphError
from tfcompile_py.frontends.config import DTYPES, Config, Feed, Fetch, OpenShape, shape_from_proto
from tfcompile_py.frontends.tensorflow import graphs, op_defs, refusals, tables, validation
from tfcompile_py.frontends.tensorflow.graphs import GraphDef, NodeDef, node_of, split_tensor
from tfcompile_py.frontends.tensorflow.inlining import inline_calls
from tfcompile_py.frontends.tensorflow.reference_variables import is_reference_op
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.limits import Limits

_TRAINING_SCOPE = re.compile(r"(^|/)(gradients|gradient_tape|save|Initializer|summaries)(_\d+)?/")
# What TF1 control flow and shape arithmetic leave unused.
_LEFTOVERS = ("Switch", "Enter", "Exit", "Shape", "Size", "Rank", "Const", "ReadVariableOp", *graphs.PLACEHOLDERS)


def likely_fetches(graph: GraphDef) -> list[str]:
    """List the numeric tensors that depend on an input, and that nothing uses but training and bookkeeping."""
    functions = graphs.functions_by_name(graph)
    nodes = {node.name: node for node in graph.node}
    depths = graphs.frame_depths(nodes)
    has_inputs = any(node.op in graphs.PLACEHOLDERS for node in graph.node)
    computed: dict[str, NodeDef] = {}
    for node in graphs.execution_order(nodes):
        is_fed = node.op in graphs.PLACEHOLDERS or any(node_of(tensor) in computed for tensor in node.input)
        if (is_fed or not has_inputs) and not _TRAINING_SCOPE.search(node.name):
            computed[node.name] = node

    used: set[str] = set()
    fetches = []
    for node in reversed(computed.values()):
        is_result = node.name not in used and not depths[node.name] and node.op not in _LEFTOVERS
        is_result = is_result and not is_reference_op(node.op) and is_numeric(nodes, functions, node.name)
        if is_result:
            fetches.append(f"{node.name}:0")
        if is_result or node.name in used:
            used.update(map(node_of, node.input))
    return fetches[::-1]


def is_numeric(nodes: Mapping[str, NodeDef], functions: Mapping[str, graphs.FunctionDef], tensor: str) -> bool:
    """Whether a tensor exists and may be a number."""
    name, index = split_tensor(tensor)
    definition = op_defs.op_def(nodes[name], functions) if name in nodes else None
    if definition is None:
        return name in nodes
    types = op_defs.output_types(nodes[name], definition)
    return index < len(types) and types[index] in DTYPES


def starter_config(graph: GraphDef, fetches: list[Fetch], known: Mapping[str, Feed], limits: Limits) -> Config:
    """Feed what the fetches need, but after any strings and any nodes that cannot compile. `known` goes by tensor."""
    if not fetches:
        raise GraphError("no node of the graph looks like a numeric result, so write its Config by hand")
    roots = [node_of(fetch.tensor) for fetch in fetches]
    needed = graphs.prune(graph, roots)
    validation.check_structure(needed, limits)
    needed = inline_calls(needed)
    nodes = {node.name: node for node in needed.node}
    for node in needed.node:
        op_defs.silence(node)
        tables.stop_waiting_for_lookups(node, nodes)
    needed = graphs.prune(needed, roots)
    nodes = {node.name: node for node in needed.node}
    stages = [name for name in refusals.input_stages(needed) if nodes[name].op not in tables.READER_OPS]
    tensors = refusals.tensors_after(needed, stages + tables.string_lookups(needed), roots)
    placeholders = [node.name for node in graphs.ancestors(nodes, roots, tensors) if node.op in graphs.PLACEHOLDERS]
    feeds = []
    for tensor in [f"{name}:0" for name in placeholders] + tensors:
        name, index = split_tensor(tensor)
        definition = op_defs.op_def(nodes[name], {})
        dtype = DTYPES.get(op_defs.output_types(nodes[name], definition)[index]) if definition else "float32"
        feeds.append(known.get(tensor) or Feed(tensor, _likely_shape(needed, nodes[name], index, limits), dtype=dtype))
    return Config(feeds, fetches)


def _likely_shape(graph: GraphDef, node: NodeDef, index: int, limits: Limits) -> OpenShape:
    if node.op in graphs.PLACEHOLDERS:
        shape = shape_from_proto(node.attr["shape"].shape) if "shape" in node.attr else None
        # Before version 22, a Placeholder's empty shape meant an unknown one.
        return None if shape == () and graph.versions.producer < 22 else shape
    if "_output_shapes" in node.attr and index < len(recorded := node.attr["_output_shapes"].list.shape):
        return shape_from_proto(recorded[index])
    producers = graphs.prune(graph, [node.name])
    # Shape inference runs the nodes that have constant inputs.
    if any(refusals.outside_effect(other) for other in graphs.all_nodes(producers)):
        return None
    for other in graphs.all_nodes(producers):
        op_defs.tidy(other, {})
    try:
        validation.check_nodes(producers, limits)
        with tf.Graph().as_default():
            (tensor,) = tf.import_graph_def(producers, return_elements=[f"{node.name}:{index}"])
    except (Error, ValueError, tf.errors.OpError):
        return None
    return shape_from_proto(tensor.shape.as_proto())
