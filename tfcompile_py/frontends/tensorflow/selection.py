"""Cut out the part of a graph that a Config or a signature selects.

The result still means what the original does to TensorFlow, apart from asserts and prints, which do nothing.
"""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tfcompile_py.errors import ConfigError, GraphError, UnsupportedError
from tfcompile_py.frontends.config import DTYPES, TYPE_NUMBERS, Config, checked_shape, shape_from_proto
from tfcompile_py.frontends.tensorflow import graphs, op_defs, refusals, tables, validation, weights
from tfcompile_py.frontends.tensorflow.graphs import CONTROL, GraphDef, NodeDef, node_of, split_tensor, type_attr
from tfcompile_py.frontends.tensorflow.source import Input, LoadedModel, Output, StoredSignature, Table
from tfcompile_py.limits import Limits


@dataclass(frozen=True)
class Request:
    feeds: tuple[Input, ...]
    fetches: tuple[Output, ...]
    effects: tuple[str, ...] = ()  # Nodes that must run although no fetch needs them.


@dataclass(frozen=True)
class Selection:
    """A checked graph with a Placeholder for each feed and large constant, and an Identity for each fetch."""

    graph: GraphDef
    feed_nodes: tuple[str, ...]
    fetch_nodes: tuple[str, ...]
    effects_node: str
    weights: weights.Weights
    tables: Mapping[str, Table] = field(default_factory=dict)  # What loading puts in the static tables, by shared name.

    @property
    def roots(self) -> tuple[str, ...]:
        return (*self.fetch_nodes, self.effects_node)

    def pruned(self) -> "Selection":
        """Give a copy to rewrite."""
        return replace(self, graph=graphs.prune(self.graph, self.feed_nodes + self.roots), weights={**self.weights})


class Selector:
    """Looks up tensors in one source, and selects subgraphs of it."""

    def __init__(self, source: LoadedModel, limits: Limits) -> None:
        limits.check("nodes", len(source.graph.node), source.label)
        self._source = source
        self._limits = limits
        self._nodes = {node.name: node for node in source.graph.node}
        self._functions = graphs.functions_by_name(source.graph)
        self._large: weights.Weights = {}  # Shared by every selection.
        self._constants: dict[str, NodeDef] = {}
        if len(self._nodes) < len(source.graph.node):
            name, count = Counter(node.name for node in source.graph.node).most_common(1)[0]
            raise GraphError(f"{source.label} has {count} nodes named '{name}'; names must be unique")

    def from_config(self, config: Config) -> Request:
        feeds, fetches = [], []
        for feed, name in zip(config.feeds, _port_names(config.feeds), strict=True):
            given = TYPE_NUMBERS.get(feed.dtype)
            dtype = self._feed_type(f"feed '{feed.tensor}'", feed.tensor, given, config.fetch_nodes)
            feeds.append(Input(name, feed.tensor, DTYPES[dtype], checked_shape(feed.shape, name), bool(feed.name)))
        for fetch, name in zip(config.fetches, _port_names(config.fetches), strict=True):
            subject = f"fetch '{fetch.tensor}'"
            fed = [TYPE_NUMBERS[feed.dtype] for feed in feeds if feed.tensor == fetch.tensor]
            found = fed[0] if fed else self._fetch_type(subject, fetch.tensor)
            if found and fetch.dtype is not None and fetch.dtype != DTYPES[found]:
                raise ConfigError(f"{subject} is {DTYPES[found]}, but the Config says {fetch.dtype}")
            fetches.append(Output(name, fetch.tensor, bool(fetch.name), checked_shape(fetch.shape, name)))
        return Request(tuple(feeds), tuple(fetches))

    def from_signature(self, key: str, signature: StoredSignature) -> Request:
        feeds: list[Input] = []
        fetches, effects = [], list(signature.effects)
        roots = [node_of(endpoint.tensor) for endpoint in signature.outputs.values()]
        for name, endpoint in {**signature.inputs, **signature.outputs}.items():
            if not endpoint.tensor:
                raise UnsupportedError(
                    f"'{name}' of signature '{key}' is sparse or ragged. Use a Config for its parts."
                )
        for name, endpoint in signature.inputs.items():
            subject, tensor = f"input '{name}' of signature '{key}'", _canonical(endpoint.tensor)
            for other in feeds:
                if other.tensor == tensor:
                    warnings.warn(f"{subject} is the same tensor as '{other.name}', which is ignored", stacklevel=2)
            dtype, shape = self._feed_type(subject, tensor, None, roots), checked_shape(endpoint.shape, subject)
            node = self._nodes[node_of(tensor)]
            # Before version 22, a Placeholder's empty shape meant an unknown one.
            if shape is None and node.op == "Placeholder" and "shape" in node.attr and node.attr["shape"].shape.dim:
                shape = checked_shape(shape_from_proto(node.attr["shape"].shape), subject)
            feeds.append(Input(name, tensor, DTYPES[dtype], shape))
        for name, endpoint in signature.outputs.items():
            subject, tensor = f"output '{name}' of signature '{key}'", _canonical(endpoint.tensor)
            if self._output_types(subject, tensor) == []:  # Such as a training op.
                effects.append(node_of(tensor))
            else:
                self._fetch_type(subject, tensor)
                fetches.append(Output(name, tensor))
        return Request(tuple(feeds), tuple(fetches), tuple(effects))

    def select(self, request: Request) -> Selection:
        nodes = dict(self._nodes)
        taken = set(nodes)
        fed: dict[tuple[str, int], str] = {}
        feed_nodes: list[str] = []
        for feed in reversed(request.feeds):  # Of two feeds for one tensor, the last counts, as in TensorFlow.
            edge = split_tensor(feed.tensor)
            keeps_name = nodes[edge[0]].op in graphs.PLACEHOLDERS and edge[1] == 0 and edge not in fed
            name = edge[0] if keeps_name else graphs.take_name(f"{graphs.RESERVED}feed", taken)
            attrs = {"dtype": type_attr(TYPE_NUMBERS[feed.dtype]), "shape": graphs.shape_attr(None)}
            nodes[name] = NodeDef(name=name, op="Placeholder", attr=attrs)
            fed.setdefault(edge, name)
            feed_nodes.insert(0, name)

        roots = []
        for fetch in request.fetches:
            producer = nodes[fed.get(split_tensor(fetch.tensor), node_of(fetch.tensor))]
            is_fed = split_tensor(fetch.tensor) in fed
            dtype = producer.attr["dtype"].type if is_fed else self._fetch_type(fetch.name, fetch.tensor)
            name = graphs.take_name(f"{graphs.RESERVED}fetch", taken)
            roots.append(NodeDef(name=name, op="Identity", input=[fetch.tensor], attr={"T": type_attr(dtype or 1)}))
        effects = [f"^{name}" for name in request.effects]
        roots.append(NodeDef(name=graphs.take_name(f"{graphs.RESERVED}effects", taken), op="NoOp", input=effects))
        nodes.update((root.name, root) for root in roots)

        graph = GraphDef(versions=self._source.graph.versions)
        self._copy_needed(nodes, [*feed_nodes, *(root.name for root in roots)], fed, graph)
        selection = Selection(
            graph,
            tuple(feed_nodes),
            tuple(root.name for root in roots[:-1]),
            roots[-1].name,
            {node.name: self._large[node.name] for node in graph.node if node.name in self._large},
        )
        validation.check_structure(graph, self._limits)
        refusals.refuse_early(graph, {*selection.feed_nodes, *selection.weights}, selection.roots)
        validation.check_nodes(graph, self._limits)
        return selection

    def _copy_needed(
        self, nodes: Mapping[str, NodeDef], roots: Sequence[str], fed: Mapping[tuple[str, int], str], graph: GraphDef
    ) -> None:
        copies: dict[str, NodeDef] = {}
        constants: dict[str, NodeDef] = {}  # Measured together before any is decoded.

        def copy_node(name: str) -> list[str]:
            if name not in nodes:
                return []  # Validation reports it, with its consumer.
            if nodes[name].op == "Const" and not nodes[name].input:
                constants[name] = nodes[name]
                return []
            copies[name] = node = NodeDef()
            node.CopyFrom(nodes[name])
            op_defs.tidy(node, self._functions)
            tables.stop_waiting_for_lookups(node, nodes)
            for position, tensor in enumerate(node.input):
                producer, index = split_tensor(tensor)
                # Consumers of a fed variable or constant must not pull the node back in just to wait for it.
                waits_for_feed = index == CONTROL and (producer, 0) in fed and not nodes[producer].input
                if waits_for_feed or (producer, index) in fed:
                    node.input[position] = f"^{fed[producer, 0]}" if waits_for_feed else fed[producer, index]
            return [node_of(tensor) for tensor in node.input]

        order = graphs.reachable(roots, copy_node)
        total = sum(weights.constant_bytes(node, self._limits) for node in constants.values())
        self._limits.check("weight_bytes", total, "the graph's constants")
        copies |= {name: self._lifted(node) for name, node in constants.items()}
        graph.node.extend(copies[name] for name in order if name in copies)
        graph.library.function.extend(graphs.needed_functions(graph.node, self._functions))
        for function in graph.library.function:
            for node in function.node_def:
                op_defs.tidy(node, self._functions)
            _drop_unused(function)

    def _lifted(self, constant: NodeDef) -> NodeDef:
        if constant.name not in self._constants:
            self._constants[constant.name] = node = NodeDef()
            node.CopyFrom(weights.lift(constant, self._large, self._limits))
            op_defs.tidy(node, {})
        return self._constants[constant.name]

    def _output_types(self, subject: str, tensor: str) -> list[int] | None:
        """Give the output types of a tensor's node, or None if its op is unknown."""
        name = node_of(tensor)
        if name not in self._nodes:
            nearest = graphs.nearest_names(name, self._nodes) or " 'tfcompile-py inspect' lists likely ones."
            raise ConfigError(f"{subject}: {self._source.label} has no node named '{name}'.{nearest}")
        node = self._nodes[name]
        definition = op_defs.op_def(node, self._functions)
        return None if definition is None else op_defs.output_types(node, definition)

    def _tensor_type(self, subject: str, tensor: str) -> int | None:
        types = self._output_types(subject, tensor)
        name, index = split_tensor(tensor)
        if types is not None and index >= len(types):
            op = self._nodes[name].op
            raise ConfigError(f"{subject}: node '{name}' ({op}) has {len(types)} outputs, so none has index {index}")
        return None if types is None else types[index]

    def _feed_type(self, subject: str, tensor: str, given: int | None, roots: Sequence[str]) -> int:
        if given and split_tensor(tensor)[1] >= len(self._output_types(subject, tensor) or ()):
            return given
        dtype = self._tensor_type(subject, tensor)
        if not dtype and not given:
            op = self._nodes[node_of(tensor)].op
            raise ConfigError(f"{subject}: the type of this '{op}' node is unknown. Give it, as in: type: DT_FLOAT")
        if given and dtype and given != dtype and self._has_consumers(tensor):
            raise ConfigError(
                f"{subject}: the Config says {DTYPES[given]}, but the graph needs {refusals.type_name(dtype)}. "
                "Correct or remove the feed's type."
            )
        dtype = given or dtype
        if dtype not in DTYPES:
            graph = graphs.prune(self._source.graph, roots)
            validation.check_structure(graph, self._limits)
            advice = refusals.feed_instead(graph, [node_of(tensor)], roots)
            raise UnsupportedError(f"{subject} is a {refusals.type_name(dtype)}, and only numbers can be fed. {advice}")
        return dtype

    def _fetch_type(self, subject: str, tensor: str) -> int | None:
        dtype = self._tensor_type(subject, tensor)
        if dtype is not None and dtype not in DTYPES:
            raise UnsupportedError(
                f"{subject} is a {refusals.type_name(dtype)}, and only numbers can be fetched. "
                "Use a Config that fetches the numbers that it is made from."
            )
        return dtype

    def _has_consumers(self, tensor: str) -> bool:
        wanted = split_tensor(tensor)
        return any(split_tensor(other) == wanted for node in self._nodes.values() for other in node.input)


def _drop_unused(function: graphs.FunctionDef) -> None:
    """Remove what only an assert needed. Old functions have no control outputs, and run every stateful node."""
    nodes = {node.name: node for node in function.node_def}
    roots = [*map(node_of, function.ret.values()), *function.control_ret.values()]
    roots += [name for name, node in nodes.items() if getattr(op_defs.op_def(node, {}), "is_stateful", True)]
    needed = {node.name for node in graphs.ancestors(nodes, roots)}
    for position in reversed(range(len(function.node_def))):
        if function.node_def[position].name not in needed:
            del function.node_def[position]


def _canonical(tensor: str) -> str:
    name, index = split_tensor(tensor)
    return f"{name}:{max(index, 0)}"


def _port_names(entries: Sequence) -> list[str]:
    """An entry without a name goes by its tensor's, less ":0" if that is free."""
    given = {entry.name for entry in entries}
    short = [entry.tensor.removesuffix(":0") for entry in entries]
    return [entry.name or (entry.tensor if name in given else name) for entry, name in zip(entries, short, strict=True)]
