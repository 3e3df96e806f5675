"""Run TensorFlow's own kernels on a selection, as the judge of every back end."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import numpy as np

from tfcompile_py.errors import GraphError
from tfcompile_py.frontends.config import DTYPES
from tfcompile_py.frontends.protocol import Arrays
from tfcompile_py.frontends.tensorflow import graphs, op_defs
from tfcompile_py.frontends.tensorflow.graphs import RESERVED, GraphDef, add_node, type_attr
from tfcompile_py.frontends.tensorflow.handles import VARIABLE_OPS, variable_name
from tfcompile_py.frontends.tensorflow.inlining import inline_calls
from tfcompile_py.frontends.tensorflow.selection import Selection
from tfcompile_py.frontends.tensorflow.source import Table
from tfcompile_py.frontends.tensorflow.tables import TABLE_OP
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.host.xla_flags import xla_flags_hidden
from tfcompile_py.ir.signature import Variable


class Reference:
    """TensorFlow as a `Judge`. Use it as a context manager."""

    def __init__(self, selection: Selection, state: Mapping[str, Variable], frozen: Mapping[str, np.ndarray]) -> None:
        self._selection = selection
        self._variables = state
        self._frozen = frozen
        self._sessions: list[Session] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for session in self._sessions:
            session.close()

    def answer(self, arguments: Arrays) -> Arrays:
        fetches = self._run(self._original, arguments, [f"{name}:0" for name in self._selection.fetch_nodes])
        written = {name: value for name, value in self._state(arguments).items() if not self._variables[name].readonly}
        has, read = self._original.has_variable, self._original.read_variable
        return [*fetches, *(read(name) if has(name) else value for name, value in written.items())]

    def observe(self, arguments: Arrays) -> dict[str, Arrays]:
        """Give the outputs of each numeric node outside loops and branches, producers first."""
        counts = self._inlined.observed
        tensors = [f"{RESERVED}observe/{name}:{index}" for name, count in counts.items() for index in range(count)]
        values = iter(self._run(self._inlined, arguments, tensors))
        return {name: [next(values) for _ in range(count)] for name, count in counts.items()}

    def _state(self, arguments: Arrays) -> dict[str, np.ndarray]:
        return dict(zip(self._variables, arguments[len(self._selection.feed_nodes) :], strict=True))

    @xla_flags_hidden()
    def _run(self, session: "Session", arguments: Arrays, tensors: Sequence[str]) -> Arrays:
        session.assign(self._state(arguments))
        feeds = dict(zip(self._selection.feed_nodes, arguments, strict=False))
        return session.run(tensors, self._selection.roots, {**self._selection.weights, **feeds})

    @cached_property
    def _original(self) -> "Session":
        return self._start(self._selection.graph)

    @cached_property
    def _inlined(self) -> "Session":
        graph = self._selection.graph
        return self._start(graphs.prune(inline_calls(graph), [node.name for node in graph.node]), observes=True)

    @xla_flags_hidden()
    def _start(self, graph: GraphDef, observes: bool = False) -> "Session":
        self._sessions.append(session := Session(graph, observes))
        session.assign(self._frozen)
        session.fill(self._selection.tables)
        return session


class Session:
    """A session on a copy of a graph, whose variables and tables can be set and read by their shared names."""

    def __init__(self, original: GraphDef, observes: bool = False) -> None:
        graph = GraphDef()
        graph.CopyFrom(original)
        self.observed = _add_observers(graph) if observes else {}
        self._variables = {variable_name(node): node.name for node in graph.node if node.op in VARIABLE_OPS}
        self._tables = {variable_name(node): node.name for node in graph.node if node.op == TABLE_OP}
        for node in list(graph.node):
            if node.op in VARIABLE_OPS:
                _add_accessors(graph, node)
            elif node.op == TABLE_OP:
                _add_table_accessors(graph, node)
        self.graph = tf.Graph()
        with _translated_errors(), self.graph.as_default():
            tf.import_graph_def(graph, name="")
            self._session = tf.compat.v1.Session(config=_session_options(graph))

    def close(self) -> None:
        self._session.close()

    def run(self, tensors: Sequence[str], targets: Sequence[str], arguments: Mapping[str, Any]) -> list[np.ndarray]:
        with _translated_errors():
            values, _ = self._session.run([tensors, targets], {f"{name}:0": value for name, value in arguments.items()})
        return [np.array(value) for value in values]  # Copies, since a result may be a variable's own buffer.

    def assign(self, values: Mapping[str, np.ndarray]) -> None:
        nodes = {self._variables[name]: np.array(value) for name, value in values.items() if name in self._variables}
        if nodes:
            arguments = {f"{RESERVED}value/{node}": value for node, value in nodes.items()}
            self.run([], [f"{RESERVED}assign/{node}" for node in nodes], arguments)

    def has_variable(self, name: str) -> bool:
        return name in self._variables

    def read_variable(self, name: str) -> np.ndarray:
        return self.run([f"{RESERVED}read/{self._variables[name]}:0"], [], {})[0]

    def fill(self, tables: Mapping[str, Table]) -> None:
        for name, node in self._tables.items():
            arguments = {f"{RESERVED}keys/{node}": tables[name].keys, f"{RESERVED}values/{node}": tables[name].values}
            self.run([], [f"{RESERVED}assign/{node}"], arguments)

    def read_table(self, name: str) -> Table:
        return Table(*self.run([f"{RESERVED}read/{self._tables[name]}:{index}" for index in (0, 1)], [], {}))


def _session_options(graph: GraphDef) -> tf.compat.v1.ConfigProto:
    """Grappler would fuse and reorder the arithmetic that is the judge here, but the CPU kernels need channels last."""
    options = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    rewrites = options.graph_options.rewrite_options
    formats = [node.attr["data_format"].s for node in graphs.all_nodes(graph) if "data_format" in node.attr]
    rewrites.disable_meta_optimizer = not any(layout.startswith(b"NC") for layout in formats)
    rewrites.optimizers.append("layout")
    rewrites.cpu_layout_conversion = rewrites.NCHW_TO_NHWC
    rewrites.min_graph_nodes = -1
    return options


def _add_accessors(graph: GraphDef, variable: graphs.NodeDef) -> None:
    value, assign, read = (f"{RESERVED}{role}/{variable.name}" for role in ("value", "assign", "read"))
    dtype = type_attr(variable.attr["dtype"].type)
    add_node(graph, value, "Placeholder", dtype=dtype, shape=graphs.shape_attr(None))
    if variable.op == "VarHandleOp":
        variable.attr["shared_name"].s = variable_name(variable).encode()
        add_node(graph, assign, "AssignVariableOp", [variable.name, value], dtype=dtype)
        add_node(graph, read, "ReadVariableOp", [variable.name], dtype=dtype)
    else:
        add_node(graph, assign, "Assign", [variable.name, value], T=dtype, validate_shape=graphs.AttrValue(b=False))
        add_node(graph, read, "Identity", [variable.name], T=dtype)


def _add_table_accessors(graph: GraphDef, table: graphs.NodeDef) -> None:
    keys, values, assign, read = (f"{RESERVED}{role}/{table.name}" for role in ("keys", "values", "assign", "read"))
    key_type, value_type = table.attr["key_dtype"], table.attr["value_dtype"]
    table.attr["shared_name"].s = variable_name(table).encode()
    add_node(graph, keys, "Placeholder", dtype=key_type, shape=graphs.shape_attr([None]))
    add_node(graph, values, "Placeholder", dtype=value_type, shape=graphs.shape_attr([None]))
    add_node(graph, assign, "LookupTableImportV2", [table.name, keys, values], Tin=key_type, Tout=value_type)
    add_node(graph, read, "LookupTableExportV2", [table.name], Tkeys=key_type, Tvalues=value_type)


def _add_observers(graph: GraphDef) -> dict[str, int]:
    """Add a copy to fetch of each node that runs exactly once, since a fetched node itself would keep its layout."""
    functions = graphs.functions_by_name(graph)
    nodes = {node.name: node for node in graph.node}
    counts = {}
    for name, depth in graphs.frame_depths(nodes).items():
        node = nodes[name]
        definition = op_defs.op_def(node, functions)
        types = op_defs.output_types(node, definition) if definition else []
        is_computed = graphs.data_inputs(node) and RESERVED not in node.name
        if not depth and is_computed and types and all(dtype in DTYPES for dtype in types):
            counts[name] = len(types)
            outputs = [f"{name}:{index}" for index in range(len(types))]
            add_node(graph, f"{RESERVED}observe/{name}", "IdentityN", outputs, T=graphs.AttrValue(list={"type": types}))
    return counts


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, ValueError, TypeError) as error:
        node = getattr(error, "node_def", None)
        place = f"node '{node.name}' ({node.op})" if node else "the graph"
        # The last paragraph that is not a stack trace gives the reason.
        text = getattr(error, "message", str(error)).split("\n\nOriginal stack trace")[0]
        lines = [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith(("[[", "File "))]
        raise GraphError(f"TensorFlow cannot run {place}: {lines[-1].strip() if lines else error}") from None
