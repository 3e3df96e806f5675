"""Find out what a model holds, and whether it compiles, without generating code."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tfcompile_py.errors import ConfigError, Error
from tfcompile_py.frontends.config import DTYPES, Config, Feed, Fetch, OpenShape, format_shape, shape_from_proto
from tfcompile_py.frontends.protocol import Description, trial_shape
from tfcompile_py.frontends.tensorflow import graphs, guessing
from tfcompile_py.frontends.tensorflow.graphs import GraphDef, node_of
from tfcompile_py.frontends.tensorflow.handles import VARIABLE_OPS, variable_name
from tfcompile_py.frontends.tensorflow.opening import open_parts, signature_key
from tfcompile_py.frontends.tensorflow.source import LoadedModel
from tfcompile_py.frontends.tensorflow.source_model import SourceModel
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.ir.program import Program, TensorType
from tfcompile_py.limits import Limits


def describe_signatures(
    source: LoadedModel,
    config: Config | None,
    signatures: Sequence[str],
    shapes: Mapping[str, Sequence[int]],
    limits: Limits,
) -> Iterator[Description]:
    """The first also lists all of the model's signatures."""
    listed = [[key, f"({', '.join(x.inputs)}) -> ({', '.join(x.outputs)})"] for key, x in source.signatures.items()]
    for signature in signatures or [""]:
        description = _describe(source, config, signature, shapes, limits)
        yield replace(description, tables={"Signatures": listed, **description.tables})
        listed = []


def _describe(
    source: LoadedModel,
    config: Config | None,
    signature: str,
    shapes: Mapping[str, Sequence[int]],
    limits: Limits,
) -> Description:
    limits.check("nodes", len(source.graph.node), source.label)
    part: Config | str
    if config:
        selected_by, part = "the Config", config
    elif source.signatures or signature:
        has_default = signature or "serving_default" in source.signatures
        part = signature_key(source, (signature or None) if has_default else next(iter(source.signatures)))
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
    notes, state, assumed, program, obstacle = [], set(), {}, None, ""
    if source.read_variable is None and set(variables) - {variable.node_name for variable in config.variables}:
        notes.append("The variables have no values: compile with --checkpoint.")
        source = replace(source, read_variable=lambda name: _zeros(name, *variables[name], limits))
    try:
        model = open_parts(source, [part], limits)[0]
        given = {model.feed_name(key): shape for key, shape in shapes.items()}
        state = {v.name for v in model.variables} | {v.node_name for v in config.variables}
        assumed = _assumed_shapes(model, given)
        program = model.lower(given | assumed)
    except Error as error:
        obstacle = str(error)
    tables = _port_tables(config, selected_by, program)
    tables["Variables"] = [
        [name, f"{dtype or ''}{format_shape(shape)}", "state" if name in state else "frozen" if program else ""]
        for name, (dtype, shape) in sorted(variables.items())
    ]
    return Description(tables, op_counts, parameters, program, assumed, obstacle, notes, _starter_text(config))


def _port_tables(config: Config, selected_by: str, program: Program | None) -> dict[str, list[list[str]]]:
    ports = program.signature.fetches if program else ()
    types = {port.tensor: str(TensorType(port.shape, port.dtype, port.bounded)) for port in ports}
    return {
        f"Feeds, from {selected_by}": [
            [x.tensor, f"{x.dtype or ''}{format_shape(x.shape)}", x.name] for x in config.feeds
        ],
        f"Fetches, from {selected_by}": [[x.tensor, types.get(x.tensor, ""), x.name] for x in config.fetches],
    }


def _starter_text(config: Config) -> str:
    header = "# A starter Config. Remove the fetches that you do not need.\n"
    if any(feed.shape is None or None in feed.shape for feed in config.feeds):
        header += "# A first size of -1 means any batch. Fill in other -1s and any unknown_rank, or pass --shape.\n"
    return header + config.to_text()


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
            assumed[feed.name] = trial_shape(shape or ())
    return assumed
