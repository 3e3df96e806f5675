"""Run what a model does once when it is loaded: a SavedModel's init op, and the initializers of static tables.

TensorFlow runs it, after the checks that any selection gets. Only the steps that touch a wanted variable or table run.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from tfcompile_py.errors import GraphError, UnsupportedError
from tfcompile_py.frontends.config import DTYPES
from tfcompile_py.frontends.tensorflow import graphs, op_defs, tables, validation
from tfcompile_py.frontends.tensorflow.graphs import GraphDef, NodeDef, node_of
from tfcompile_py.frontends.tensorflow.handles import VARIABLE_OPS, variable_name
from tfcompile_py.frontends.tensorflow.inlining import inline_calls
from tfcompile_py.frontends.tensorflow.reference import Session
from tfcompile_py.frontends.tensorflow.resources import RESOURCE_OPS
from tfcompile_py.frontends.tensorflow.selection import Request, Selection, Selector
from tfcompile_py.frontends.tensorflow.source import LoadedModel, Table
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.frontends.tensorflow.weights import constant_attrs
from tfcompile_py.limits import Limits


def initialize(
    source: LoadedModel, selections: Sequence[Selection], limits: Limits
) -> tuple[LoadedModel, dict[str, Table]]:
    """Give the source with the values that loading leaves in the selections' variables, and their tables' contents."""
    wanted = {variable_name(node) for each in selections for node in each.graph.node if node.op in RESOURCE_OPS}
    steps = _steps_that_touch(source, wanted)
    if not steps:
        return source, {}
    graph = graphs.prune(source.graph, steps)
    validation.check_structure(graph, limits)
    graph = _with_assets(inline_calls(graph), source.assets)
    try:
        selection = Selector(replace(source, graph=graph), limits).select(Request((), (), tuple(steps)))
    except UnsupportedError as error:
        raise UnsupportedError(f"in the ops that initialise {source.label}, {error}") from None

    resources = {variable_name(node): node for node in selection.graph.node if node.op in RESOURCE_OPS}
    variables = [name for name, node in resources.items() if node.op in VARIABLE_OPS]
    values: dict[str, np.ndarray] = {}
    with closing(Session(selection.graph)) as session:
        _check_sizes(session.graph, limits)
        session.assign(_restored(source, variables))
        session.run([], [selection.effects_node], selection.weights)
        for name in wanted.intersection(variables):
            with suppress(GraphError):  # It still has no value, which is reported with any others.
                values[name] = session.read_variable(name)
        contents = {name: session.read_table(name) for name in wanted.intersection(resources) - set(variables)}

    def read_variable(name: str) -> np.ndarray | None:
        return values.get(name) if name in values or not source.read_variable else source.read_variable(name)

    return replace(source, read_variable=read_variable) if values else source, contents


def _steps_that_touch(source: LoadedModel, wanted: set[str]) -> list[str]:
    nodes = {node.name: node for node in source.graph.node} if wanted and source.init_ops else {}
    touching: set[str] = set()
    for node in graphs.ancestors(nodes, source.init_ops):
        is_wanted = node.op in RESOURCE_OPS and variable_name(node) in wanted
        if is_wanted or not touching.isdisjoint(map(node_of, node.input)):
            touching.add(node.name)

    def members(name: str) -> list[str]:
        return [node_of(edge) for edge in nodes[name].input] if name in touching and nodes[name].op == "NoOp" else []

    return [name for name in graphs.reachable(source.init_ops, members) if name in touching and not members(name)]


def _restored(source: LoadedModel, names: Sequence[str]) -> dict[str, np.ndarray]:
    """A checkpoint that cannot be read matters only if a variable is left without a value."""
    values = {}
    for name in names:
        with suppress(GraphError):
            if source.read_variable and (value := source.read_variable(name)) is not None:
                values[name] = value
    return values


def _check_sizes(graph: tf.Graph, limits: Limits) -> None:
    for op in graph.get_operations():
        for tensor in op.outputs:
            if tensor.shape.is_fully_defined() and tensor.dtype.as_datatype_enum in DTYPES:
                size = math.prod(tensor.shape.as_list()) * tensor.dtype.size
                limits.check("tensor_bytes", size, f"a result of node '{op.name}' ({op.type})")


def _with_assets(graph: GraphDef, assets: Mapping[str, str]) -> GraphDef:
    """Read the tables' text files into constants. Any op that still uses a file is refused later."""
    nodes = {node.name: node for node in graph.node}
    origin = _origin_finder(nodes)
    for node in nodes.values():
        if node.op == tables.TEXT_FILE_OP and len(graphs.data_inputs(node)) == 2:
            table, file = (nodes[origin(tensor)] for tensor in node.input[:2])
            if table.op == tables.TABLE_OP and file.name in assets:
                op_defs.tidy(node, {})
                contents = tables.read_text_file(table, node, assets[file.name])
                tables.set_import(graph, node, node.input[0], table, contents)
    for name in assets.keys() & nodes.keys():
        graphs.set_node(nodes[name], "Const", **constant_attrs(np.array(assets[name].encode(), object)))
    return graph


def _origin_finder(nodes: Mapping[str, NodeDef]) -> Callable[[str], str]:
    """Give a function that follows a tensor back through copies, and the variable that holds an asset's path."""
    assigned = {
        node_of(node.input[0]): node.input[1]
        for node in nodes.values()
        if node.op == "AssignVariableOp" and len(node.input) > 1
    }

    def earlier(tensor: str) -> list[str]:
        name, index = graphs.split_tensor(tensor)
        if nodes[name].op in ("Identity", "IdentityN", "ReadVariableOp"):
            return graphs.data_inputs(nodes[name])[index : index + 1]
        return [assigned[name]] if name in assigned else []

    return lambda tensor: node_of(graphs.reachable([tensor], earlier)[0])
