"""What TensorFlow's op definitions say about a node."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from tfcompile_py.frontends.tensorflow.graphs import FunctionDef, NodeDef, control_inputs, set_node, type_attr
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

# isort: split
from tensorflow.python.framework import op_def_registry

OpDef = Any

REFERENCE_OFFSET = 100  # DT_FLOAT_REF is DT_FLOAT plus this.
_MAX_LIST_LENGTH = 1 << 20  # More than any graph within the limits uses; a damaged attribute may ask for 2**63.

_registered = lru_cache(maxsize=4096)(op_def_registry.get)


def op_def(node: NodeDef, functions: Mapping[str, FunctionDef]) -> OpDef | None:
    """Give the definition of a node's op or function, or None if it is unknown."""
    return functions[node.op].signature if node.op in functions else _registered(node.op)


def fill_defaults(node: NodeDef, definition: OpDef) -> None:
    for attr in definition.attr:
        if attr.name not in node.attr and attr.HasField("default_value"):
            node.attr[attr.name].CopyFrom(attr.default_value)


def tidy(node: NodeDef, functions: Mapping[str, FunctionDef]) -> None:
    """Drop what only matters to TensorFlow's runtime, and spell out what the op's definition implies."""
    node.ClearField("device")
    node.ClearField("experimental_debug_info")
    for key in [key for key in node.attr if key.startswith("_") or key == "config_proto"]:
        del node.attr[key]
    if definition := op_def(node, functions):
        fill_defaults(node, definition)
    silence(node)


def silence(node: NodeDef) -> None:
    """Make an Identity of an assert or a print, which keeps its place in a loop or a branch but needs no strings."""
    if node.op in ("Assert", "Print") and node.input:
        dtype = type_attr(tf.bool.as_datatype_enum) if node.op == "Assert" else node.attr["T"]
        set_node(node, "Identity", [node.input[0], *control_inputs(node)], T=dtype)


def argument_types(node: NodeDef, definition: OpDef, arguments: Iterable[Any]) -> list[tuple[str, int]]:
    """Give the name within a function ("output:2") and the type of each input or output of a node.

    The type is 0 if its attribute is missing.
    """

    def attr(name: str) -> Any:
        if name in node.attr:
            return node.attr[name]
        return next(attr.default_value for attr in definition.attr if attr.name == name)

    tensors = []
    for argument in arguments:
        if argument.type_list_attr:
            types = list(attr(argument.type_list_attr).list.type)
        else:
            count = min(attr(argument.number_attr).i, _MAX_LIST_LENGTH) if argument.number_attr else 1
            types = [attr(argument.type_attr).type if argument.type_attr else argument.type] * count
        tensors += [(f"{argument.name}:{index}", dtype % REFERENCE_OFFSET) for index, dtype in enumerate(types)]
    return tensors


def output_types(node: NodeDef, definition: OpDef) -> list[int]:
    return [dtype for _, dtype in argument_types(node, definition, definition.output_arg)]


def output_names(node: NodeDef, definition: OpDef) -> list[str]:
    """Give the names that a node's outputs have within a function."""
    return [f"{node.name}:{name}" for name, _ in argument_types(node, definition, definition.output_arg)]
