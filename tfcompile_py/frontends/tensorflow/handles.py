"""Follow handles through calls, loops and branches: to see which variables are written, and to freeze the rest."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tfcompile_py.frontends.config import TYPE_NUMBERS
from tfcompile_py.frontends.tensorflow import graphs, op_defs
from tfcompile_py.frontends.tensorflow.graphs import (
    FunctionDef,
    GraphDef,
    NodeDef,
    set_node,
    split_tensor,
    type_attr,
)
from tfcompile_py.frontends.tensorflow.substitution import rename_outputs
from tfcompile_py.frontends.tensorflow.weights import Weights, constant_attrs, set_constant

REFERENCE_VARIABLE_OPS = ("Variable", "VariableV2")
VARIABLE_OPS = (*REFERENCE_VARIABLE_OPS, "VarHandleOp")

READING_OPS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp")
_FORWARDERS = ("Identity", "Switch", "Enter")

_Body = Any  # The repeated field that holds a graph's or a function's nodes.
_Binding = tuple[str | None, ...]  # The variable that each argument or result is a handle of, if any.


def variable_name(node: NodeDef) -> str:
    shared_name = node.attr["shared_name"].s.decode(errors="replace") if "shared_name" in node.attr else ""
    return shared_name or node.name


@dataclass
class Uses:
    """All that a graph does with one variable."""

    handles: list[NodeDef] = field(default_factory=list)
    writer: str | None = None  # A node that writes it, or that takes its handle where we cannot follow.
    readers: list[tuple[NodeDef, _Body]] = field(default_factory=list)
    retypings: list[Callable[[int], None]] = field(default_factory=list)  # Each sets one type that says "resource".


def trace_resources(graph: GraphDef, handle_op: str, reading_ops: Collection[str]) -> dict[str, Uses]:
    """Find the uses of each variable or table. Functions that take handles are copied, once for each set of them."""
    tracer = _Tracer(graph, reading_ops)
    handles = {}
    for node in graph.node:
        if node.op == handle_op:
            handles[node.name, 0] = variable_name(node)
            tracer.uses[variable_name(node)].handles.append(node)
    if handles:
        tracer.trace(graph.node, handles)
    return dict(tracer.uses)


def freeze(graph: GraphDef, variables: Iterable[tuple[Uses, np.ndarray]], weights: Weights) -> None:
    """Make each variable's value flow wherever its handle did."""
    for uses, value in variables:
        dtype = TYPE_NUMBERS[value.dtype]
        for handle in uses.handles:
            set_constant(handle, value, weights)
        for retype in uses.retypings:
            retype(dtype)
        for reader, body in uses.readers:
            _read_value_instead(reader, body, dtype)
    rename_outputs(graph)


class _Tracer:
    def __init__(self, graph: GraphDef, reading_ops: Collection[str]) -> None:
        self._reading_ops = reading_ops
        self.uses: dict[str, Uses] = defaultdict(Uses)
        self._graph = graph
        self._functions = graphs.functions_by_name(graph)
        self._names = set(self._functions)
        self._copies: dict[tuple[str, _Binding], tuple[str, _Binding]] = {}

    def trace(self, body: _Body, handles: dict[tuple[str, int], str]) -> Callable[[str], str | None]:
        """Extend `handles` to every tensor of a body, and give a function that looks a tensor up in it."""
        nodes = {node.name: node for node in body}

        def variable_of(tensor: str) -> str | None:
            name, index = split_tensor(tensor)
            if tensor.count(":") > 1 and (definition := op_defs.op_def(nodes[name], self._functions)):
                names = op_defs.output_names(nodes[name], definition) if len(definition.output_arg) > 1 else []
                index = names.index(tensor) if tensor in names else index
            return handles.get((name, index))

        for node in graphs.execution_order(nodes):
            inputs = tuple(map(variable_of, graphs.data_inputs(node)))
            if any(inputs):
                outputs = self._visit(node, inputs, body)
                handles.update(((node.name, index), name) for index, name in enumerate(outputs) if name)
        return variable_of

    def _visit(self, node: NodeDef, inputs: _Binding, body: _Body) -> _Binding:
        if node.op in self._reading_ops and inputs[0]:
            self.uses[inputs[0]].readers.append((node, body))
            return ()
        if node.op in _FORWARDERS and inputs[0]:
            self.uses[inputs[0]].retypings.append(partial(setattr, node.attr["T"], "type"))
            return inputs[:1] * (2 if node.op == "Switch" else 1)
        if node.op in self._functions:
            node.op, outputs = self._copy_function(node.op, inputs)
            return outputs
        if node.op in ("IdentityN", *graphs.LOOPS):
            self._retype_list(node, "T", inputs)
            if node.op in graphs.LOOPS:
                self._call(node.attr["cond"].func, inputs)
                self._require_same(node, [inputs, self._call(node.attr["body"].func, inputs)])
            return inputs
        if node.op in (*graphs.CALLS, *graphs.BRANCHES):
            arguments = inputs[node.op in graphs.BRANCHES :]
            results = [self._call(function, arguments) for function in graphs.function_attrs(node)]
            self._require_same(node, results)
            self._retype_list(node, "Tin", arguments)
            self._retype_list(node, "Tout", results[0])
            return results[0]
        if node.op == "BatchFunction" and not any(inputs[: (batched := len(node.attr["Tin"].list.type))]):
            self._retype_list(node, "Tcaptured", inputs[batched:])
            self._mark_written(node, self._call(node.attr["f"].func, inputs))
            return ()
        self._mark_written(node, inputs)
        return ()

    def _call(self, function: Any, arguments: _Binding) -> _Binding:
        function.name, results = self._copy_function(function.name, arguments)
        return results

    def _copy_function(self, name: str, arguments: _Binding) -> tuple[str, _Binding]:
        if (name, arguments) not in self._copies:
            function: FunctionDef = self._graph.library.function.add()
            function.CopyFrom(self._functions[name])
            function.ClearField("arg_attr")
            function.ClearField("resource_arg_unique_id")
            function.attr.pop("_input_shapes", None)
            signature = function.signature
            signature.name = graphs.take_name(name, self._names)
            self._functions[signature.name] = function
            bound = zip(signature.input_arg, arguments, strict=False)
            variable_of = self.trace(
                function.node_def, {(arg.name, 0): variable for arg, variable in bound if variable}
            )
            results = tuple(variable_of(function.ret[arg.name]) for arg in signature.output_arg)
            for definitions, binding in ((signature.input_arg, arguments), (signature.output_arg, results)):
                for definition, variable in zip(definitions, binding, strict=False):
                    if variable:
                        self.uses[variable].retypings.append(partial(_retype_argument, definition))
            self._copies[name, arguments] = signature.name, results
        return self._copies[name, arguments]

    def _retype_list(self, node: NodeDef, attr: str, binding: _Binding) -> None:
        types = node.attr[attr].list.type
        for position, variable in enumerate(binding[: len(types)]):
            if variable:
                self.uses[variable].retypings.append(partial(types.__setitem__, position))
        if "output_shapes" in node.attr:
            # These give a handle's shape, a scalar, and would be wrong for the value.
            for shape, variable in zip(node.attr["output_shapes"].list.shape, binding, strict=False):
                if variable and attr != "Tin":
                    shape.CopyFrom(graphs.shape_attr(None).shape)

    def _require_same(self, node: NodeDef, bindings: Sequence[_Binding]) -> None:
        for choices in zip(*bindings, strict=False):
            if len(set(choices)) > 1:
                self._mark_written(node, choices)

    def _mark_written(self, node: NodeDef, variables: _Binding) -> None:
        for variable in filter(None, variables):
            self.uses[variable].writer = node.name


def _retype_argument(definition: Any, dtype: int) -> None:
    definition.type = dtype
    definition.ClearField("handle_data")


def _read_value_instead(node: NodeDef, body: _Body, dtype: int) -> None:
    attrs: Mapping[str, Any] = node.attr
    inputs, controls, value_type = graphs.data_inputs(node), graphs.control_inputs(node), type_attr(dtype)
    match node.op:
        case "ReadVariableOp":
            set_node(node, "Identity", node.input, T=value_type)
        case "VariableShape":
            set_node(node, "Shape", node.input, T=value_type, out_type=attrs["out_type"])
        case "VarIsInitializedOp":
            set_node(node, "Const", controls, **constant_attrs(np.array(True)))
        case "ResourceGatherNd":
            set_node(node, "GatherNd", node.input, Tparams=value_type, Tindices=attrs["Tindices"])
        case "ResourceGather":
            axis = f"{node.name}/{graphs.RESERVED}axis"
            axis_attrs = constant_attrs(np.array(attrs["batch_dims"].i, np.int32))
            set_node(body.add(name=axis), "Const", **axis_attrs)
            kept = {"Tindices": attrs["Tindices"], "batch_dims": attrs["batch_dims"], "Taxis": axis_attrs["dtype"]}
            set_node(node, "GatherV2", [*inputs, axis, *controls], Tparams=value_type, **kept)
