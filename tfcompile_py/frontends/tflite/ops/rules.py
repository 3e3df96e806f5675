"""The table of rules.

A rule takes a Node and returns the operator's results. It computes on real numbers, or on the stored integers if it
only moves or selects them; a float32 result is quantized for it. It raises ValueError if the file is inconsistent.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from tfcompile_py.frontends.tflite.model import Operator
from tfcompile_py.frontends.tflite.node import Node
from tfcompile_py.frontends.tflite.ops.kinds import KINDS

Function = TypeVar("Function", bound=Callable[[Node], Any])


@dataclass(frozen=True)
class Rule:
    lower: Callable[[Node], Any]
    data: int  # The input whose type `KINDS` speaks of.
    refusal: Callable[[Operator], str]  # Names a form of the operator that the rule does not handle.


RULES: dict[str, Rule] = {}


def lowers(
    *names: str, data: int = 0, refusal: Callable[[Operator], str] = lambda operator: ""
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names, Rule(function, data, refusal)))
        return function

    return register


def obstacle(operator: Operator) -> str:
    """Describe an operator that cannot be compiled; "" for any other."""
    if operator.name not in RULES:
        return operator.name
    rule = RULES[operator.name]
    for tensor in (*operator.operands, *operator.outputs):
        if tensor.obstacle:
            return f"{operator.name} on a tensor {tensor.obstacle}"
    data = operator.inputs[rule.data] if rule.data < len(operator.inputs) else None
    if data and operator.name in KINDS and data.kind not in KINDS[operator.name]:
        return f"{operator.name} on {data.kind.replace('q', 'quantized ')}"
    form = rule.refusal(operator)
    return form and f"{operator.name} with {form}"
