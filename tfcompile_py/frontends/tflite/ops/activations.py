"""The activations that operators carry in their options."""

from typing import Any

from tfcompile_py.frontends.tflite.builder import Builder
from tfcompile_py.frontends.tflite.model import Operator
from tfcompile_py.frontends.tflite.schema import enum_name
from tfcompile_py.ir import Value

RANGES: dict[str, tuple[int | None, int | None]] = {
    "NONE": (None, None),
    "RELU": (0, None),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}


def activation_name(options: Any) -> str:
    return enum_name("ActivationFunctionType", getattr(options, "fusedActivationFunction", 0))


def activate(w: Builder, x: Value, options: Any) -> Value:
    name = activation_name(options)
    return w.op("tanh", x) if name == "TANH" else w.clip(x, *RANGES[name])


def unless_clipping(operator: Operator) -> str:
    """A refusal. Outside the recurrent operators, LiteRT ignores or rejects the other activations."""
    name = activation_name(operator.options)
    return "" if name in RANGES else f"the fused activation {name}"
