"""Follow the small tensors of integers that a program computes from sizes, as arrays of `Size`. A truth is 0 or 1."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.frontends.padding.sizes import Size, Varying, apply, clamp, is_less
from tfcompile_py.ir import Op, TensorType, Value

_MOST_ELEMENTS = 64
_MOVING = ("reshape", "concatenate", "slice", "broadcast_in_dim", "transpose", "reverse", "gather")
_BINARY = ("add", "subtract", "multiply", "divide", "remainder", "maximum", "minimum")
_FUNCTIONS: dict[str, Callable[..., Size]] = {
    **{name: functools.partial(apply, name) for name in _BINARY},
    "abs": lambda x: apply("maximum", x, 0 - x),
    "clamp": lambda low, x, high: clamp(x, low, high),
    "negate": lambda x: 0 - x,
    "select": lambda holds, x, y: y + holds * (x - y),
    "sign": lambda x: clamp(x, -1, 1),
    "LT": is_less,
    "GT": lambda x, y: is_less(y, x),
    "LE": lambda x, y: 1 - is_less(y, x),
    "GE": lambda x, y: 1 - is_less(x, y),
    "NE": lambda x, y: is_less(x, y) + is_less(y, x),
    "EQ": lambda x, y: 1 - is_less(x, y) - is_less(y, x),
}
_LOGIC: dict[str, Callable[..., Size]] = {
    "and": _FUNCTIONS["minimum"],
    "or": _FUNCTIONS["maximum"],
    "not": lambda x: 1 - x,
    "convert": lambda x: _FUNCTIONS["NE"](x, 0),
}


def is_fixed(numbers: np.ndarray) -> bool:
    return not any(isinstance(number, Varying) for number in numbers.flat)


def follow(op: Op, operands: Sequence[np.ndarray]) -> np.ndarray | None:
    """The result of an op on such tensors, if it is one too."""
    result = op.results[0]
    if len(op.results) > 1 or result.dtype.name not in ("int32", "int64", "bool") or result.type.size > _MOST_ELEMENTS:
        return None
    if op.name == "constant":
        array = op.attributes["value"].astype(np.int64)
        return array.astype(object) if ((array > -(1 << 30)) & (array < 1 << 30)).all() else None
    if op.name in _MOVING:
        return _moved(op, operands)
    if (
        op.name == "reduce"
        and len(op.regions[0].ops) == 1
        and (name := op.regions[0].ops[0].name) in ("add", "multiply")
    ):
        total = np.add if name == "add" else np.multiply
        return np.array(total.reduce(operands[0], op.attributes["dimensions"], initial=operands[1].item()), object)
    name = op.attributes.get("comparison_direction", op.name)
    if result.dtype == bool:
        function = _LOGIC.get(name) if name in _LOGIC or name in _BINARY else _FUNCTIONS.get(name)
    else:
        function = (lambda x: x) if name == "convert" else _FUNCTIONS.get(name)
    return function and np.array(np.frompyfunc(function, len(operands), 1)(*operands), object)


def _moved(op: Op, operands: Sequence[np.ndarray]) -> np.ndarray | None:
    """Do to the elements' positions what the op does to the elements."""
    moved, indices = (operands[:1], operands[1:]) if op.name == "gather" else (operands, ())
    if not all(map(is_fixed, indices)):
        return None
    starts = np.cumsum([0, *(each.size for each in moved)])
    positions = [
        np.arange(start, start + each.size).reshape(each.shape) for each, start in zip(moved, starts, strict=False)
    ]
    *wide, result = (Value(TensorType(value.shape, np.dtype(np.int64))) for value in (*op.operands, op.result))
    counting = replace(op, operands=wide, results=[result])
    (chosen,) = interpreter.evaluate(counting, [*positions, *(each.astype(np.int64) for each in indices)])
    return np.array(np.concatenate([each.ravel() for each in moved])[chosen], object)
