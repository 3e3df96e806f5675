"""Rewrite a graph, for one set of input shapes, into one that TensorFlow's tf2xla bridge accepts.

The graph is traced with every static shape and constant known. On the way calls are inlined, TF1 control flow becomes
If and While, lists become tensors, the rules of `expansions` replace ops, and the rows of `run_time` replace
run-time sizes with padding. What no result needs is dropped.
"""

from collections.abc import Mapping, Sequence

from tfcompile_py.errors import LimitError
from tfcompile_py.frontends.tensorflow import graphs, op_defs
from tfcompile_py.frontends.tensorflow.graphs import GraphDef
from tfcompile_py.frontends.tensorflow.specialize.control_flow.reading import DATAFLOW_OPS, read_graph
from tfcompile_py.frontends.tensorflow.specialize.control_flow.regions import Output
from tfcompile_py.frontends.tensorflow.specialize.expansions import RULES
from tfcompile_py.frontends.tensorflow.specialize.run_time import TABLE
from tfcompile_py.frontends.tensorflow.specialize.scratch.emit import emit
from tfcompile_py.frontends.tensorflow.specialize.scratch.liveness import ARGUMENT_OPS, Liveness, Problem
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import Padded, data_of, run_time_axes
from tfcompile_py.frontends.tensorflow.specialize.scratch.registry import xla_kernels
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Trace
from tfcompile_py.frontends.tensorflow.specialize.tracer import TRACED_OPS, Tracer
from tfcompile_py.limits import Limits

__all__ = ["Problem", "can_compile", "size_node", "specialize"]


def can_compile(op: str) -> bool:
    """Whether nodes of this op can be compiled, given suitable attributes and shapes."""
    return any(op in ops for ops in (RULES, TABLE, DATAFLOW_OPS, TRACED_OPS, ARGUMENT_OPS)) or bool(xla_kernels(op))


def size_node(kept: str, axis: int) -> str:
    """Name the node that gives the live size of a kept node along an axis. There is none for a fixed size."""
    return f"{graphs.RESERVED}size_{axis}/{kept}"


def specialize(
    graph: GraphDef, keep: Sequence[str], limits: Limits, named: Mapping[str, Sequence[str | None]] | None = None
) -> tuple[GraphDef, list[Problem]]:
    """Return the new graph, or an empty one and every node that cannot be compiled.

    `graph` is pruned, and its feeds are Placeholders with static shapes. These and the VarHandleOps keep their names.
    So do the nodes in `keep`, with their first output, and each of them follows all writes to variables.
    For some feeds, `named` has the feed that holds the live size of each axis, or None for a fixed one.
    An output with run-time sizes is padded to its bounds; see `size_node`.
    Raises GraphError for malformed control flow and for shapes that an op rejects.
    """
    functions = graphs.functions_by_name(graph)
    nodes = {node.name: node for node in graph.node}
    fetched = [name for name in keep if _has_output(nodes[name], functions)]
    trace = Trace(limits)
    try:
        with trace.as_default():
            tracer = Tracer(trace, graph)
            tracer.bound_feeds(named or {})
            results = tracer.fetch(read_graph(graph.node, functions, [Output(name) for name in fetched]))
        kept = dict(zip(fetched, map(data_of, results), strict=True))
        for name, result in zip(fetched, results, strict=True):
            if isinstance(result, Padded):
                kept |= {size_node(name, axis): result.sizes[axis] for axis in run_time_axes(result)}
        live = Liveness(trace, kept.values())
        live.check_sizes()
        if problems := live.problems():
            return GraphDef(), problems
        return emit(graph, live, tracer.arguments, dict.fromkeys(keep) | kept), []
    except RecursionError:
        raise LimitError("the graph's calls, branches and loops are nested too deeply. Flatten them.") from None


def _has_output(node: graphs.NodeDef, functions: dict[str, graphs.FunctionDef]) -> bool:
    definition = op_defs.op_def(node, functions)
    return definition is None or bool(op_defs.output_types(node, definition))
