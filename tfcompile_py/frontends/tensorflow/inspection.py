"""Find out what a model holds, and whether it compiles, without generating code."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tfcompile_py.errors import ConfigError, Error
from tfcompile_py.frontends.config import DTYPES, Config, Feed, Fetch, OpenShape, shape_from_proto
from tfcompile_py.frontends.tensorflow import graphs, guessing
from tfcompile_py.frontends.tensorflow.graphs import GraphDef, node_of
from tfcompile_py.frontends.tensorflow.handles import VARIABLE_OPS, variable_name
from tfcompile_py.frontends.tensorflow.opening import open_parts, signature_key
from tfcompile_py.frontends.tensorflow.source import LoadedModel
from tfcompile_py.frontends.tensorflow.source_model import SourceModel
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.ir.program import Program
from tfcompile_py.limits import Limits

_TRIAL_SIZE = 64  # For an open size other than the batch: large enough for most stacks of strided convolutions.


@dataclass
class Inspection:
    selected_by: str
    config: Config  # What is selected, or what to start from if that cannot be fed as it is.
    variables: dict[str, tuple[np.dtype | None, OpenShape]]
    op_counts: Counter[str]
    parameters: int
    assumed: dict[str, tuple[int, ...]] = field(default_factory=dict)  # Shapes made up for the trial.
    state: set[str] = field(default_factory=set)  # The variables that are not frozen.
    program: Program | None = None
    obstacle: str = ""
    notes: list[str] = field(default_factory=list)


def inspect_source(
    source: LoadedModel,
    config: Config | None,
    signature: str | None,
    shapes: Mapping[str, Sequence[int]],
    limits: Limits,
) -> Inspection:
    limits.check("nodes", len(source.graph.node), source.label)
    part: Config | str
    if config:
        selected_by, part = "the Config", config
    elif source.signatures or signature:
        has_default = signature or "serving_default" in source.signatures
        part = signature_key(source, signature if has_default else next(iter(source.signatures)))
        selected_by, config = f"signature '{part}'", _signature_config(source, part, limits)
    else:
        fetches = [Fetch(tensor) for tensor in guessing.likely_fetches(source.graph)]
        selected_by = "a guess"
        part = config = guessing.starter_config(source.graph, fetches, {}, limits)

    config = _with_shapes(config, shapes)
    graph = _needed_graph(source.graph, config)
    variables = {
        variable_name(node): (DTYPES.get(node.attr["dtype"].type), shape_from_proto(node.attr["shape"].shape))
        for node in graph.node
        if node.op in VARIABLE_OPS
    }
    op_counts = Counter(node.op for node in graphs.all_nodes(graph))
    parameters = _constant_count(graph) + sum(_count(shape) for _, shape in variables.values())
    inspection = Inspection(selected_by, config, variables, op_counts, parameters)
    if source.read_variable is None and set(variables) - {variable.node_name for variable in config.variables}:
        inspection.notes.append("The variables have no values: compile with --checkpoint.")
        source = replace(source, read_variable=lambda name: _zeros(name, *variables[name], limits))
    try:
        model = open_parts(source, [part], limits)[0]
        given = {model.feed_name(key): shape for key, shape in shapes.items()}
        inspection.state = {v.name for v in model.variables} | {v.node_name for v in config.variables}
        inspection.assumed = _assumed_shapes(model, given)
        inspection.program = model.lower(given | inspection.assumed)
    except Error as error:
        inspection.obstacle = str(error)
    return inspection


def _signature_config(source: LoadedModel, key: str, limits: Limits) -> Config:
    signature = source.signatures[key]
    nodes = {node.name: node for node in source.graph.node}

    def config_name(name: str) -> str:
        return name if name.isascii() and name.isidentifier() else ""

    known = {}
    for name, endpoint in signature.inputs.items():
        node = nodes.get(node_of(endpoint.tensor))
        if node and "dtype" in node.attr and (dtype := DTYPES.get(node.attr["dtype"].type)):
            feed = Feed(endpoint.tensor, endpoint.shape, config_name(name), dtype)
            known[feed.tensor] = feed
    fetches = {
        endpoint.tensor: Fetch(endpoint.tensor, config_name(name))
        for name, endpoint in signature.outputs.items()
        if guessing.is_numeric(nodes, graphs.functions_by_name(source.graph), endpoint.tensor)
    }
    starter = guessing.starter_config(source.graph, list(fetches.values()), known, limits)
    # A signature's unused inputs stay, and its order holds.
    return Config([*known.values(), *(feed for feed in starter.feeds if feed.tensor not in known)], starter.fetches)


def _with_shapes(config: Config, shapes: Mapping[str, Sequence[int]]) -> Config:
    feeds = []
    for feed in config.feeds:
        keys = [key for key in (feed.name, feed.tensor, feed.tensor.removesuffix(":0")) if key in shapes]
        feeds.append(replace(feed, shape=shapes[keys[0]]) if keys else feed)
    return Config(feeds, config.fetches, config.variables)


def _needed_graph(graph: GraphDef, config: Config) -> GraphDef:
    nodes = {node.name: node for node in graph.node}
    needed = GraphDef(node=graphs.ancestors(nodes, config.fetch_nodes, [feed.tensor for feed in config.feeds]))
    needed.library.function.extend(graphs.needed_functions(needed.node, graphs.functions_by_name(graph)))
    return needed


def _constant_count(graph: GraphDef) -> int:
    """Count the elements of constants, apart from scalars and the integers that describe shapes."""
    tensors = [node.attr["value"].tensor for node in graphs.all_nodes(graph) if node.op == "Const"]
    not_weights = {dtype.as_datatype_enum for dtype in (tf.int32, tf.int64, tf.bool, tf.string)}
    shapes = [shape_from_proto(tensor.tensor_shape) for tensor in tensors if tensor.dtype not in not_weights]
    return sum(_count(shape) for shape in shapes if shape)


def _count(shape: OpenShape) -> int:
    return math.prod(max(size or 0, 0) for size in shape or ())


def _zeros(name: str, dtype: np.dtype | None, shape: OpenShape, limits: Limits) -> np.ndarray:
    if dtype is None or shape is None or None in shape:
        raise ConfigError(f"the shape of variable '{name}' is known only from a checkpoint; name one with --checkpoint")
    limits.check("tensor_bytes", math.prod(filter(None, shape)) * dtype.itemsize, f"variable '{name}'")
    return np.broadcast_to(np.zeros((), dtype), [size or 0 for size in shape])


def _assumed_shapes(model: SourceModel, given: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
    assumed = {}
    for feed in model.feeds:
        shape = given.get(feed.name, feed.shape)
        if shape is None or None in shape or -1 in shape:
            sizes = enumerate(shape or ())
            assumed[feed.name] = tuple(
                size if size is not None and size >= 0 else _TRIAL_SIZE if axis else 1 for axis, size in sizes
            )
    return assumed
