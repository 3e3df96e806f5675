"""Have TensorFlow's tf2xla bridge turn an acyclic graph with static shapes into StableHLO."""

import itertools
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tfcompile_py.errors import Error, GraphError, UnsupportedError
from tfcompile_py.frontends.config import TYPE_NUMBERS
from tfcompile_py.frontends.tensorflow import graphs, op_defs
from tfcompile_py.frontends.tensorflow.graphs import (
    CONTROL,
    RESERVED,
    FunctionDef,
    GraphDef,
    add_node,
    split_tensor,
    type_attr,
)
from tfcompile_py.frontends.tensorflow.handles import variable_name
from tfcompile_py.frontends.tensorflow.restoration import restore_erfc
from tfcompile_py.frontends.tensorflow.selection import Selection
from tfcompile_py.frontends.tensorflow.specialize import size_node
from tfcompile_py.frontends.tensorflow.specialize.run_time import TABLE
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.ir.program import Block, Op, Program
from tfcompile_py.ir.reader import read_module
from tfcompile_py.ir.signature import Port, Variable
from tfcompile_py.ir.writer import Writer

# isort: split
from tensorflow.python.eager import context

_DEVICE = "/job:localhost/replica:0/task:0/device:CPU:0"
_RESOURCE = tf.resource.as_datatype_enum
_MOST_AXES = 64
_SHAPE_OPS = ("Shape", "ShapeN", "Size", "Rank")  # Their results do not depend on their inputs' values.


def lower_selection(selection: Selection, feeds: Sequence[Port], state: Mapping[str, Variable]) -> Program:
    """Give a Program from feeds and state to fetches and written state. It changes the graph; its signature is made up.

    The bridge takes a variable only as the handle of a live one, after all other arguments. So each is assigned to a
    scratch variable first and read back last, and what the bridge adds for the scratch variables is dropped.
    """
    graph = selection.graph
    used = {node.name for node in graph.node}
    weights = {name: value for name, value in selection.weights.items() if name in used}
    values, scratch, finals = _connect_state(graph, state, selection.roots)
    tensors: dict[str, Port | Variable | np.ndarray] = dict(
        zip([*selection.feed_nodes, *values, *weights], [*feeds, *state.values(), *weights.values()], strict=True)
    )
    arguments = {name: TYPE_NUMBERS[tensor.dtype] for name, tensor in tensors.items()} | dict.fromkeys(
        scratch, _RESOURCE
    )
    places = itertools.product(enumerate(selection.fetch_nodes), range(_MOST_AXES))
    sizes = {(index, axis): name for (index, fetch), axis in places if (name := size_node(fetch, axis)) in used}
    results = [*selection.fetch_nodes, *finals, *sizes.values()]
    functions = [*graph.library.function, _to_function(graph, arguments, results)]
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors.values()]
    with context.eager_mode(), tf.device(_DEVICE):
        variables = [tf.Variable(np.zeros(variable.shape, variable.dtype)) for variable in state.values()]
        try:
            with _registered(functions) as name:
                module = context.context().get_compiler_ir(
                    _DEVICE, None, name, specs, [variable.handle for variable in variables], "stablehlo_serialized"
                )
        except (ValueError, RuntimeError, tf.errors.OpError) as error:
            unknowns = {node: f"feed '{feed.name}'" for node, feed in zip(selection.feed_nodes, feeds, strict=True)}
            unknowns |= {
                node: f"variable '{variable.name}'" for node, variable in zip(values, state.values(), strict=True)
            }
            raise _explain(getattr(error, "message", str(error)), graph, unknowns) from None
    zeros = [np.broadcast_to(np.zeros((), variable.dtype), variable.shape) for variable in state.values()]
    program = read_module(module)
    restore_erfc(program.body, graph)
    _refuse_bounded(program.body, graph)
    program = _bind(program, {**weights, **dict(zip(scratch, zeros, strict=True))}, len(results))
    return _with_sizes(program, list(sizes)) if sizes else program


def _refuse_bounded(body: Block, graph: GraphDef) -> None:
    """The bridge's kernels let padding leak, so it must not find a run-time size of its own."""
    for op in body.walk():
        if any(result.type.bounded for result in op.results):
            kind = next((f" ({node.op})" for node in graphs.all_nodes(graph) if node.name == op.location), "")
            raise UnsupportedError(
                f"node '{op.location}'{kind}: the size of its result depends on data in a way that cannot be "
                "compiled. Make that size a constant, or limit it with tf.minimum."
            )


def _with_sizes(program: Program, places: Sequence[tuple[int, int]]) -> Program:
    """Make the last results the sizes of these fetches and axes. The bridge's module then no longer fits."""
    body = program.body
    results, writer = body.results[: -len(places)], Writer(body.ops)
    for (index, axis), size in zip(places, body.results[-len(places) :], strict=True):
        type_ = replace(results[index].type, bounded=(*results[index].type.bounded, axis))
        (results[index],) = writer.append("set_dimension_size", [results[index], size], [type_], dimension=axis)
    return replace(program, body=Block(body.arguments, body.ops, results), module=None, module_weights=())


def _connect_state(
    graph: GraphDef, state: Mapping[str, Variable], roots: Sequence[str]
) -> tuple[list[str], list[str], list[str]]:
    """Name the arguments for each variable's value and scratch handle, and the nodes that give the written ones."""
    values, scratch, finals, ready = [], [], [], {}
    for number, (name, variable) in enumerate(state.items()):
        value, handle, assign, final = (f"{RESERVED}{role}_{number}" for role in ("value", "handle", "assign", "final"))
        dtype = type_attr(TYPE_NUMBERS[variable.dtype])
        add_node(graph, assign, "AssignVariableOp", [handle, value], dtype=dtype)
        ready[name] = [handle, f"^{assign}"]
        values.append(value)
        scratch.append(handle)
        if not variable.readonly:
            add_node(graph, final, "ReadVariableOp", [*ready[name], *(f"^{root}" for root in roots)], dtype=dtype)
            finals.append(final)
    for node in graph.node:
        if node.op == "VarHandleOp" and variable_name(node) in ready:
            graphs.set_node(node, "Identity", ready[variable_name(node)], T=type_attr(_RESOURCE))
    return values, scratch, finals


def _to_function(graph: GraphDef, arguments: Mapping[str, int], results: Sequence[str]) -> FunctionDef:
    function = GraphDef().library.function.add()
    function.signature.name = "main"
    function.signature.is_stateful = True
    outputs = {}
    for number, (name, dtype) in enumerate(arguments.items()):
        outputs[name] = [function.signature.input_arg.add(name=f"tfcompile_py_argument_{number}", type=dtype).name]
    nodes = {node.name: node for node in graph.node if node.name not in arguments}
    body = graphs.ancestors(nodes, results)
    for node in body:
        outputs[node.name] = op_defs.output_names(node, op_defs.op_def(node, {}))
    function.node_def.extend(body)
    for node in function.node_def:
        edges = [edge for edge in map(split_tensor, node.input) if edge[1] != CONTROL or edge[0] in nodes]
        node.input[:] = [f"^{name}" if index == CONTROL else outputs[name][index] for name, index in edges]
    for number, name in enumerate(results):
        dtype = op_defs.output_types(nodes[name], op_defs.op_def(nodes[name], {}))[0]
        function.ret[function.signature.output_arg.add(name=f"result_{number}", type=dtype).name] = outputs[name][0]
    return function


@contextmanager
def _registered(functions: Sequence[FunctionDef]) -> Iterator[str]:
    """Register functions for a while, and give the last one's name. The registry is shared by the whole process."""
    suffix = uuid.uuid4().hex
    names = {function.signature.name: f"{function.signature.name}_{suffix}" for function in functions}
    registered = []
    try:
        for function in functions:
            function.signature.name = names[function.signature.name]
            for node in function.node_def:
                for callee in graphs.function_attrs(node):
                    callee.name = names.get(callee.name, callee.name)
            context.context().add_function_def(function)
            registered.append(function.signature.name)
        yield registered[-1]
    finally:
        for name in reversed(registered):
            context.remove_function(name)


def _bind(program: Program, constants: Mapping[str, np.ndarray], result_count: int) -> Program:
    """Make constants of the last arguments, and drop the last results."""
    body = program.body
    kept = len(body.arguments) - len(constants)
    used = {value for op in body.walk() for value in op.operands}
    used.update(value for op in body.walk() for region in op.regions for value in region.results)
    used.update(body.results[:result_count])
    ops = [
        Op("constant", [], [argument], {"value": value}, location=name)
        for argument, (name, value) in zip(body.arguments[kept:], constants.items(), strict=True)
        if argument in used
    ]
    bound = Block(body.arguments[:kept], ops + body.ops, body.results[:result_count])
    return replace(program, body=bound, module_weights=tuple(constants.values()))


def _explain(message: str, graph: GraphDef, unknowns: Mapping[str, str]) -> Error:
    """Reword the bridge's message, which is about tf.function and holds a stack trace."""
    nodes = {node.name: node for node in graphs.all_nodes(graph)}
    if match := re.search(r"Input (\d+) to node `(.*?)` with op \w+ must be a compile-time constant", message):
        return UnsupportedError(_explain_non_constant(graph, nodes.get(match[2]), int(match[1]), unknowns) or match[0])
    names = [name for name in re.findall(r"\{\{node (.*?)\}\}", message) if name in nodes]
    place = f"node '{names[0]}' ({nodes[names[0]].op})" if names else "the graph"
    reason = re.split(
        r"\n\s*(?:\[\[|Stack trace|The op is created at)|\n\n", message.removeprefix("Failed getting HLO text: '")
    )[0]
    reason = re.sub(r"\{\{function_node .*?\}\} ?|_[0-9a-f]{32}", "", reason).strip(" '\n")
    is_unsupported = re.search(
        r"(?i)unsupported|not supported|unimplemented|not implemented|must be.* constant", reason
    )
    return (UnsupportedError if is_unsupported else GraphError)(f"{place} cannot be compiled: {reason[:1000]}")


def _explain_non_constant(
    graph: GraphDef, node: graphs.NodeDef | None, position: int, unknowns: Mapping[str, str]
) -> str:
    if node is None:
        return ""
    definition = op_defs.op_def(node, {})
    assert definition is not None
    input_name = op_defs.argument_types(node, definition, definition.input_arg)[position][0].partition(":")[0]
    rule = f"node '{node.name}' ({node.op}): input '{input_name}' must be known at compile time"
    nodes = {other.name: other for other in graph.node}
    if node.name not in nodes:
        return f"{rule}, but it changes from call to call or within a loop. Make it a constant."

    def value_sources(name: str) -> list[str]:
        is_followed = name in nodes and nodes[name].op not in _SHAPE_OPS
        is_handle = is_followed and nodes[name].op == "Identity" and nodes[name].attr["T"].type == _RESOURCE
        inputs = (nodes[name].input if is_handle else graphs.data_inputs(nodes[name])) if is_followed else []
        return [graphs.node_of(tensor) for tensor in inputs]

    producer = graphs.node_of(node.input[position])
    causes = [unknowns[name] for name in graphs.reachable([producer], value_sources) if name in unknowns]
    cause = " and ".join(causes) or "values that are computed at run time"
    can_be_bounded = node.op in TABLE and TABLE[node.op].sized_by is not None and input_name not in ("axis", "strides")
    limit = " A size may also be limited with tf.minimum." if can_be_bounded else ""
    through = "" if producer in unknowns else f" through '{producer}'"
    return f"{rule}, but it depends on {cause}{through}. Make that a constant, or feed '{node.name}:0'.{limit}"
