"""Check a selected graph before TensorFlow sees it, which would abort or hang on some of these faults."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfcompile_py.errors import GraphError
from tfcompile_py.frontends.tensorflow import graphs, op_defs
from tfcompile_py.frontends.tensorflow.graphs import CONTROL, FunctionDef, GraphDef, NodeDef, node_of, split_tensor
from tfcompile_py.frontends.tensorflow.refusals import type_name
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.frontends.tensorflow.weights import constant_bytes
from tfcompile_py.limits import Limits

# Which field of an AttrValue holds each kind of attribute.
_ATTR_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}
# XLA divides by these, or makes a window of them, without looking.
_POSITIVE_ATTRS = ("strides", "ksize", "ksizes", "dilations", "rates")


def check_structure(graph: GraphDef, limits: Limits) -> None:
    """Refuse dangling inputs, cycles, recursion and graphs that are too large or too deep."""
    _check_edges(graph.node, (), "the graph")
    for function in graph.library.function:
        signature, place = function.signature, f"function '{function.signature.name}'"
        arguments = [argument.name for argument in signature.input_arg]
        _check_edges(function.node_def, arguments, place)
        names = {*arguments, *(node.name for node in function.node_def)}
        for output in signature.output_arg:
            if node_of(function.ret.get(output.name, "")) not in names:
                raise GraphError(f"{place}: no node computes its result '{output.name}'")
        declared = {attr.name for attr in signature.attr}
        for argument in [*signature.input_arg, *signature.output_arg]:
            if {argument.type_attr, argument.number_attr, argument.type_list_attr} - declared - {""}:
                raise GraphError(f"{place}: '{argument.name}' refers to an attribute that the function does not have")
    _check_calls(graph, limits)


def check_nodes(graph: GraphDef, limits: Limits) -> None:
    """Check each node against its op's definition."""
    functions = graphs.functions_by_name(graph)
    total = sum(constant_bytes(node, limits) for node in graphs.all_nodes(graph) if node.op == "Const")
    limits.check("weight_bytes", total, "the graph's constants")
    _check_body(graph.node, {}, functions)
    for function in functions.values():
        # A generic function's types are known only at its calls.
        if not function.signature.attr:
            _check_body(function.node_def, {arg.name: arg.type for arg in function.signature.input_arg}, functions)


def _check_edges(body: Sequence[NodeDef], arguments: Iterable[str], place: str) -> None:
    nodes = {node.name: node for node in body}
    known = {*nodes, *arguments}
    if len(nodes) < len(body):
        name, count = Counter(node.name for node in body).most_common(1)[0]
        raise GraphError(f"{place} has {count} nodes named '{name}'; names must be unique")
    for node in body:
        for name in map(node_of, node.input):
            if name not in known:
                raise GraphError(
                    f"node '{node.name}' ({node.op}) has the input '{name}', but {place} has no such node."
                    + graphs.nearest_names(name, known - {node.name})
                )

    done: set[str] = set()
    for node in graphs.execution_order(nodes):
        for producer in graphs.forward_producers(nodes, node.name):
            if producer not in done:
                raise GraphError(
                    f"{place} has a cycle: node '{node.name}' ({node.op}) and '{producer}' need each other. "
                    "Only a loop's NextIteration may lead back."
                )
        done.add(node.name)


def _check_calls(graph: GraphDef, limits: Limits) -> None:
    functions = graphs.functions_by_name(graph)
    sizes: dict[str, int] = {}
    depths: dict[str, int] = {}
    bodies = [(function.signature.name, function.node_def) for function in graph.library.function]
    for name, body in [*bodies, (None, graph.node)]:  # Callees come first, unless they are recursive.
        size, depth = len(body), 0
        for node in body:
            for callee in graphs.called_functions(node, functions):
                if callee not in functions:
                    raise GraphError(
                        f"node '{node.name}' ({node.op}) calls '{callee}', which the graph does not define"
                    )
                if callee not in sizes:
                    raise GraphError(
                        f"function '{callee}' is recursive, through node '{node.name}' of '{name}'. Write it as a loop."
                    )
                size, depth = size + sizes[callee], max(depth, depths[callee] + 1)
        subject = "the graph" if name is None else f"function '{name}'"
        limits.check("nodes", size, f"{subject}, with its calls inlined,")
        limits.check("depth", depth, subject)
        if name is not None:
            sizes[name], depths[name] = size, depth


def _check_body(body: Sequence[NodeDef], arguments: Mapping[str, int], functions: Mapping[str, FunctionDef]) -> None:
    definitions = {node.name: op_defs.op_def(node, functions) for node in body}
    types: dict[Any, int] = dict(arguments)
    for node in body:
        if definition := definitions[node.name]:
            _check_attributes(node, definition)
            _check_callees(node, functions)
            for index, (name, dtype) in enumerate(op_defs.argument_types(node, definition, definition.output_arg)):
                types[node.name, index] = types[f"{node.name}:{name}"] = dtype
    for node in body:
        if not (definition := definitions[node.name]):
            continue
        subject, inputs = f"node '{node.name}' ({node.op})", graphs.data_inputs(node)
        expected = op_defs.argument_types(node, definition, definition.input_arg)
        if len(inputs) != len(expected):
            raise GraphError(f"{subject} has {len(inputs)} inputs, but takes {len(expected)}")
        if any(split_tensor(tensor)[1] == CONTROL for tensor in node.input[: len(inputs)]):
            raise GraphError(f"{subject} has a control input before a data input")
        for tensor, (name, dtype) in zip(inputs, expected, strict=True):
            by_name = tensor in arguments or tensor.count(":") > 1
            found = types.get(tensor if by_name else split_tensor(tensor))
            if found is None and definitions.get(node_of(tensor), True):
                raise GraphError(f"{subject} reads '{tensor}', but node '{node_of(tensor)}' has no such output")
            if found not in (None, dtype):
                raise GraphError(
                    f"{subject} takes {type_name(dtype)} for '{name.removesuffix(':0')}', "
                    f"but '{tensor}' is {type_name(found)}"
                )


def _check_callees(node: NodeDef, functions: Mapping[str, FunctionDef]) -> None:
    """A call, a branch or a loop must agree with its functions on what goes in and comes out."""
    is_loop = node.op in graphs.LOOPS
    if not is_loop and node.op not in (*graphs.CALLS, *graphs.BRANCHES):
        return
    takes, gives = (list(node.attr["T" if is_loop else key].list.type) for key in ("Tin", "Tout"))
    for callee in graphs.function_attrs(node):
        signature = functions[callee.name].signature
        inputs, outputs = ([argument.type for argument in side] for side in (signature.input_arg, signature.output_arg))
        is_condition = is_loop and callee.name == node.attr["cond"].func.name
        if not signature.attr and (inputs != takes or (len(outputs) != 1 if is_condition else outputs != gives)):
            found, wanted = (
                " -> ".join(f"({', '.join(map(type_name, types))})" for types in pair)
                for pair in ((inputs, outputs), (takes, [tf.bool.as_datatype_enum] if is_condition else gives))
            )
            raise GraphError(
                f"node '{node.name}' ({node.op}) needs a function {wanted}, but '{callee.name}' is {found}"
            )


def _check_attributes(node: NodeDef, definition: op_defs.OpDef) -> None:
    for attr in definition.attr:
        subject = f"node '{node.name}' ({node.op}): attribute '{attr.name}'"
        if attr.name not in node.attr:
            raise GraphError(f"{subject} is missing")
        value = node.attr[attr.name]
        kind = re.sub(r"list\((.*)\)", r"\1", attr.type)
        field, is_list = _ATTR_FIELDS.get(kind, kind), kind != attr.type
        held = [descriptor.name for descriptor, _ in value.list.ListFields()] if is_list else []
        if value.WhichOneof("value") not in (("list", None) if is_list else (field,)) or set(held) - {field}:
            raise GraphError(f"{subject} must be of type {attr.type}")
        items = list(getattr(value.list, field)) if is_list else [getattr(value, field)]
        if attr.has_minimum and (len(items) if is_list else items[0]) < attr.minimum:
            raise GraphError(f"{subject} must {'have a length of' if is_list else 'be'} at least {attr.minimum}")
        for item in items:
            if problem := _item_problem(attr, field, item):
                raise GraphError(f"{subject} {problem}")


def _item_problem(attr: Any, field: str, item: Any) -> str | None:
    show = type_name if field == "type" else lambda text: text.decode(errors="replace")
    if field == "type" and type_name(item).startswith("type number"):
        return f"has the unknown {type_name(item)}"
    if field in ("type", "s") and (allowed := getattr(attr.allowed_values.list, field)) and item not in allowed:
        return f"is '{show(item)}', but must be one of {', '.join(map(show, allowed))}"
    if field == "shape" and (any(dim.size < -1 for dim in item.dim) or len(item.dim) > 64):
        return f"has the invalid shape {[dim.size for dim in item.dim]}"
    if field == "i" and attr.name in _POSITIVE_ATTRS and not 0 < item < 1 << 31:
        return f"must be positive and fit 32 bits, but holds {item}"
    return None
