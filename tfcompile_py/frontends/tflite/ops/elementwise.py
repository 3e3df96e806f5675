"""Operators that work element by element."""

import functools
import math

import numpy as np

from tfcompile_py.frontends.tflite.builder import Builder
from tfcompile_py.frontends.tflite.model import Operator, Tensor
from tfcompile_py.frontends.tflite.node import Node, dtype_of, require
from tfcompile_py.frontends.tflite.ops.activations import RANGES, activate, unless_clipping
from tfcompile_py.frontends.tflite.ops.rules import lowers
from tfcompile_py.ir import Value

_UNARY = {
    **{name.upper(): name for name in ("abs", "ceil", "floor", "log", "logistic", "rsqrt", "sqrt", "tanh")},
    **{"NEG": "negate", "EXP": "exponential", "SIN": "sine", "COS": "cosine", "ROUND": "round_nearest_even"},
    **{"LOGICAL_NOT": "not", "REAL": "real", "IMAG": "imag", "COMPLEX_ABS": "abs"},
}
_BINARY = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "DIV": "divide", "POW": "power", "ATAN2": "atan2"}
_ON_STORED = {
    "MAXIMUM": "maximum",
    "MINIMUM": "minimum",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "BITWISE_XOR": "xor",
}
_COMPARISONS = {
    "EQUAL": "EQ",
    "NOT_EQUAL": "NE",
    "LESS": "LT",
    "LESS_EQUAL": "LE",
    "GREATER": "GT",
    "GREATER_EQUAL": "GE",
}


@lowers(*_UNARY)
def unary(n: Node) -> Value:
    return n.w.op(_UNARY[n.operator.name], n.real(0))


@lowers(*_BINARY, refusal=unless_clipping)
def binary(n: Node) -> Value:
    return activate(n.w, n.w.apply(_BINARY[n.operator.name], n.real(0), n.real(1)), n.operator.options)


@lowers(*_ON_STORED)
def binary_on_stored(n: Node) -> Value:
    return n.w.apply(_ON_STORED[n.operator.name], n.stored(0), n.stored(1))


@lowers(*_COMPARISONS)
def compare(n: Node) -> Value:
    return n.w.test(n.real(0), _COMPARISONS[n.operator.name], n.real(1))


@lowers(*RANGES.keys() - {"NONE"})
def relu(n: Node) -> Value:
    return n.w.clip(n.real(0), *RANGES[n.operator.name])


@lowers("QUANTIZE", "DEQUANTIZE")
def requantize(n: Node) -> Value:
    """Only here is an int32 with a scale a real number."""
    w, x = n.w, n.real(0)
    if x.dtype == np.int32:
        scale, zero_point = _whole_tensor(n.tensor(0))
        x = w.multiply(w.subtract(w.convert(x, np.float32), zero_point), scale)
    if n.output.dtype == np.int32:
        scale, zero_point = _whole_tensor(n.output)
        x = w.convert(w.add(w.op("round_nearest_even", w.divide(x, scale)), zero_point), np.int32)
    return x


def _whole_tensor(tensor: Tensor) -> tuple[float, int]:
    if tensor.quantization is None or len(tensor.quantization.scale) != 1:
        raise ValueError(f"'{tensor.name}' must have one scale")
    return float(tensor.quantization.scale[0]), int(tensor.quantization.zero_point[0])


@lowers("DENSIFY")
def densify(n: Node) -> Value:
    return n.stored(0)


@lowers("CAST")
def cast(n: Node) -> Value:
    return n.w.convert(n.stored(0), dtype_of(n.output))


def _unless_to_real(operator: Operator) -> str:
    return next((f"a {each.type} result" for each in operator.outputs if each.type.startswith(("bool", "complex"))), "")


@lowers("BITCAST", refusal=_unless_to_real)
def bitcast(n: Node) -> Value:
    return n.w.op("bitcast_convert", n.stored(0), dtype=dtype_of(n.output))


@lowers("SIGN")
def sign(n: Node) -> Value:
    """Unlike StableHLO's, it is 0 for NaN."""
    x = n.real(0)
    return n.w.subtract(*(n.w.convert(n.w.test(x, direction, 0), x.dtype) for direction in ("GT", "LT")))


@lowers("SQUARE")
def square(n: Node) -> Value:
    x = n.real(0)
    return n.w.multiply(x, x)


@lowers("SQUARED_DIFFERENCE")
def squared_difference(n: Node) -> Value:
    difference = n.w.subtract(n.real(0), n.real(1))
    return n.w.multiply(difference, difference)


@lowers("ADD_N")
def add_n(n: Node) -> Value:
    return functools.reduce(n.w.add, n.all_stored())


def _truncation_differs(w: Builder, remainder: Value, divisor: Value) -> Value:
    """Where a quotient that is rounded down is one less than one that is rounded towards zero."""
    signs_differ = w.apply("xor", w.test(remainder, "LT", 0), w.test(divisor, "LT", 0))
    return w.apply("and", w.test(remainder, "NE", 0), signs_differ)


@lowers("FLOOR_DIV")
def floor_div(n: Node) -> Value:
    w, x, y = n.w, n.stored(0), n.stored(1)
    quotient = w.divide(x, y)
    if x.dtype.kind != "i":
        return w.op("floor", quotient)
    return w.select(_truncation_differs(w, w.apply("remainder", x, y), y), w.subtract(quotient, 1), quotient)


@lowers("FLOOR_MOD")
def floor_mod(n: Node) -> Value:
    w, y = n.w, n.stored(1)
    remainder = w.apply("remainder", n.stored(0), y)
    return w.select(_truncation_differs(w, remainder, y), w.add(remainder, y), remainder)


@lowers("RIGHT_SHIFT")
def right_shift(n: Node) -> Value:
    x = n.stored(0)
    name = "shift_right_arithmetic" if x.dtype.kind == "i" else "shift_right_logical"
    return n.w.apply(name, x, n.w.clip(n.stored(1), 0, 8 * x.dtype.itemsize - 1))


@lowers("PRELU", "LEAKY_RELU")
def prelu(n: Node) -> Value:
    w, x = n.w, n.real(0)
    alpha = n.real(1) if n.operator.name == "PRELU" else n.options("LeakyRelu").alpha
    return w.select(w.test(x, "GE", 0), x, w.multiply(x, alpha))


@lowers("ELU")
def elu(n: Node) -> Value:
    w, x = n.w, n.real(0)
    return w.select(w.test(x, "LT", 0), w.op("exponential_minus_one", x), x)


@lowers("HARD_SWISH")
def hard_swish(n: Node) -> Value:
    w, x = n.w, n.real(0)
    return w.multiply(w.multiply(x, w.clip(w.add(x, 3), 0, 6)), 1 / 6)


@lowers("GELU")
def gelu(n: Node) -> Value:
    w, x = n.w, n.real(0)
    if n.options("Gelu").approximate:
        cubic = w.add(x, w.multiply(w.multiply(w.multiply(x, x), x), 0.044715))
        twice_the_share = w.add(w.op("tanh", w.multiply(cubic, math.sqrt(2 / math.pi))), 1)
    else:
        twice_the_share = w.op("chlo.erfc", w.multiply(x, -math.sqrt(0.5)))
    return w.multiply(w.multiply(x, 0.5), twice_the_share)


@lowers("SELECT", "SELECT_V2", data=1)
def select(n: Node) -> Value:
    condition, chosen, other = n.all_stored()
    if n.operator.name == "SELECT" and len(condition.shape) == 1 < len(chosen.shape):
        condition = n.w.broadcast(condition, chosen.shape, [0])
    return n.w.select(condition, chosen, other)


@lowers("FAKE_QUANT", refusal=lambda operator: "a narrow range" * getattr(operator.options, "narrowRange", False))
def fake_quant(n: Node) -> Value:
    w, options = n.w, n.options("FakeQuant")
    require(2 <= options.numBits <= 16 and options.min < options.max, "its range is empty")
    top, low = np.float32(2**options.numBits - 1), np.float32(options.min)
    scale = (np.float32(options.max) - low) / top
    zero_point = np.clip(np.floor(-low / scale + 0.5), 0, top)
    low, high = -zero_point * scale, (top - zero_point) * scale
    steps = w.multiply(w.subtract(w.clip(n.real(0), low, high), low), 1 / scale)
    return w.add(w.multiply(w.op("round_nearest_afz", steps), scale), low)


@lowers("BUCKETIZE")
def bucketize(n: Node) -> Value:
    w, x, boundaries = n.w, n.stored(0), np.asarray(n.options("Bucketize").boundaries, np.float32)
    x = w.expand(x if x.dtype == np.float64 else w.convert(x, np.float32), len(x.shape))
    passed = w.convert(w.op("not", w.test(x, "LT", boundaries)), np.int32)
    return w.fold("add", passed, [len(x.shape) - 1])
