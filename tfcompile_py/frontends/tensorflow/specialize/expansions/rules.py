"""The table of rules, and what rules use to ask about their inputs.

A rule is a function of a node's inputs, with its attributes as keywords, that builds the outputs from TensorFlow ops.
It returns None to leave the node to XLA's own kernel, and raises Refusal for what it cannot express.
"""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tfcompile_py.frontends.tensorflow import op_defs
from tfcompile_py.frontends.tensorflow.graphs import NodeDef
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import Padded, data_of
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import (
    InvalidNode,
    Refusal,
    UnknownShape,
    current,
    decode_attribute,
)
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    keywords: Collection[str]
    ignored: Collection[str]
    takes_lists: bool

    def unread(self, definition: op_defs.OpDef) -> list[Any]:
        """List the attributes that the rule neither takes, nor ignores, nor can see on its inputs."""
        implied = {
            name for arg in definition.input_arg for name in (arg.type_attr, arg.number_attr, arg.type_list_attr)
        }
        return [attr for attr in definition.attr if attr.name not in {*implied, *self.keywords, *self.ignored}]

    def apply(self, node: NodeDef, definition: op_defs.OpDef, inputs: Sequence[Any]) -> Any:
        """Return the node's outputs as a list, or None if the rule leaves it alone."""
        attrs = {attr.name: node.attr.get(attr.name, attr.default_value) for attr in definition.attr}
        for attr in self.unread(definition):
            if attrs[attr.name] != attr.default_value:
                raise Refusal(f"its attribute '{attr.name}' is supported only at its default value.")
        arguments, remaining = [], list(inputs)
        for argument in definition.input_arg:
            count = len(op_defs.argument_types(node, definition, [argument]))
            taken, remaining = remaining[:count], remaining[count:]
            arguments.append(taken if argument.number_attr or argument.type_list_attr else taken[0])
        keywords = {name: decode_attribute(attrs[name]) for name in self.keywords if name in attrs}
        outputs = self.function(*arguments, **keywords)
        if outputs is None:
            return None
        count = len(op_defs.output_types(node, definition))  # A rule may serve older versions with fewer outputs.
        return list(outputs[:count]) if isinstance(outputs, list | tuple) else [outputs]


RULES: dict[str, Rule] = {}


def expands(*ops: str, ignoring: Collection[str] = (), takes_lists: bool = False) -> Callable[[Function], Function]:
    """Make a function the rule for some ops. `ignoring` are the attributes that cannot change their results."""

    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        keywords = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
        RULES.update(dict.fromkeys(ops, Rule(function, keywords, ignoring, takes_lists)))
        return function

    return register


def known(tensor: tf.Tensor) -> np.ndarray | None:
    """Return a tensor's value if it is known at compile time."""
    return None if isinstance(tensor, Padded) else current().value_of(tensor)


def required(tensor: tf.Tensor, name: str) -> np.ndarray:
    """Return the value of the input called `name`, which must be known at compile time."""
    trace = current()
    value = known(tensor)
    if value is not None:
        return value
    source = trace.step_of(data_of(tensor))
    while varying := [step for step in map(trace.step_of, source.inputs) if not step.is_static]:
        source = varying[0]
    raise UnknownShape(
        f"its input '{name}' must be known at compile time, but it depends on '{source.origin.node}'. "
        "Make that a constant, or feed this node's output."
    )


def shape_of(tensor: tf.Tensor) -> list[int]:
    """Return a shape that must not depend on data."""
    if not tensor.shape.is_fully_defined():
        raise UnknownShape(
            f"it needs inputs of fixed size, but one has the shape {tensor.shape}, which depends on data. "
            "Pad that input to a fixed size, or feed it."
        )
    return tensor.shape.as_list()


def check(condition: Any, complaint: str) -> None:
    """Reject what TensorFlow's own kernel rejects."""
    if not condition:
        raise InvalidNode(f"{complaint}.")
