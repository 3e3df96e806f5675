"""Compute with narrow types in the wider ones that the kernels sum in."""

import numpy as np

from tfcompile_py.ir import Op, Value
from tfcompile_py.passes.graph import combiner
from tfcompile_py.passes.rewriter import Editor, rewrites

_SHORT_FLOATS = ("float16", "bfloat16")
_LEAST_ELEMENTS = 64  # XLA does as well with fewer.
_ROUNDED_ONCE = (
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "negate", "abs", "sqrt", "rsqrt", "exponential"),
    *(
        "exponential_minus_one",
        "log",
        "log_plus_one",
        "sine",
        "cosine",
        "logistic",
        "tanh",
        "chlo.erf",
        "chlo.erfc",
        "clamp",
    ),
)


def converted(e: Editor, value: Value, dtype: np.dtype | type) -> Value:
    return value if value.dtype == dtype else e.op("convert", value, dtype=dtype)


@rewrites("dot_general", "convolution")
def widen_contraction(e: Editor, op: Op) -> Value | None:
    """Short floats are summed in float32. Bytes wrap, so a sum in int32 ends in the same low bits."""
    names = {value.dtype.name for value in (*op.operands, op.result)}
    sums: np.dtype
    if names <= {*_SHORT_FLOATS, "float32"}:
        sums = np.dtype(np.float32)
    elif names <= {"int8", "uint8", "int32"} and (op.name == "dot_general" or any(map(e.is_known, op.operands))):
        sums = np.dtype(np.int32)
    else:
        return None
    if names == {sums.name}:
        return None
    operands = (converted(e, operand, sums) for operand in op.operands)
    return converted(e, e.op(op.name, *operands, dtype=sums, **op.attributes), op.result.dtype)


@rewrites(*_ROUNDED_ONCE)
def widen_elementwise(e: Editor, op: Op) -> Value | None:
    if op.result.dtype.name not in _SHORT_FLOATS or op.result.type.size < _LEAST_ELEMENTS:
        return None
    return converted(e, e.op(op.name, *(converted(e, x, np.float32) for x in op.operands)), op.result.dtype)


@rewrites("reduce", "reduce_window")
def widen_extreme(e: Editor, op: Op) -> Value | None:
    if op.results[0].dtype.name not in _SHORT_FLOATS or (name := combiner(op)) not in ("maximum", "minimum"):
        return None
    single, operands = np.dtype(np.float32), [converted(e, x, np.float32) for x in op.operands]
    return converted(e, e.op(op.name, *operands, regions=[e.combiner(name, single)], **op.attributes), op.result.dtype)


@rewrites("convert")
def convert_once(e: Editor, op: Op) -> Value | None:
    """A conversion that loses nothing need not come before another to a float."""
    inner = e.producer(op.operands[0], "convert")
    if not inner or op.result.dtype.name not in (*_SHORT_FLOATS, "float32", "float64"):
        return None
    source = inner.operands[0]
    return converted(e, source, op.result.dtype) if np.can_cast(source.dtype, inner.result.dtype) else None


@rewrites("gather")
def gather_before_widening(e: Editor, op: Op) -> Value | None:
    (table, indices), convert = op.operands, e.producer(op.operands[0], "convert")
    if not convert or convert.operands[0].dtype.itemsize >= table.dtype.itemsize or e.is_known(table):
        return None
    if 2 * op.result.type.size > table.type.size:
        return None
    narrow = e.op(
        "gather", convert.operands[0], indices, shape=op.result.shape, dtype=convert.operands[0].dtype, **op.attributes
    )
    return converted(e, narrow, table.dtype)


@rewrites("transpose", "reshape", "slice")
def move_before_widening(e: Editor, op: Op) -> Value | None:
    """A kernel reads bytes in place only if no movement follows their conversion."""
    inner = e.producer(op.operands[0], "convert", "subtract", "add")
    # The transposes of floats sink, in order to cancel.
    if not inner or (op.name != "reshape" and op.result.dtype != np.int32) or e.is_known(op.operands[0]):
        return None
    convert = inner if inner.name == "convert" else e.producer(inner.operands[0], "convert")
    if not convert or convert.operands[0].dtype.name not in ("int8", "uint8"):
        return None
    if inner is not convert and e.number(inner.operands[1]) is None:
        return None
    moved = (e.op(op.name, operand, shape=op.result.shape, **op.attributes) for operand in inner.operands)
    return e.again(inner, *moved, shape=op.result.shape)
