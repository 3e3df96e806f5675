"""Keep XLA from treating floats as real numbers. No option turns that off.

Its simplifier writes `x / 49` as `x * (1 / 49)`, which is below 1 at 49; it merges the constants of `(x + a) - a`,
divides `exp(x)` by `exp(y)` as `exp(x - y)`, and knows that `x * x >= 0`. Each such rule looks at the op behind an
operand, so those ops are put behind one that XLA does not see through and that LLVM removes.
"""

from collections.abc import Iterator
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from tfcompile_py.ir.mlir import parse_module

_BITS = {"bf16": (8, 7), "f16": (5, 10), "f32": (8, 23), "f64": (11, 52)}  # Of the exponent and the mantissa.
_MATCHED = {"abs", "convert", "divide", "exponential", "power", "rsqrt", "sqrt"}
_MATCHED_WITH_A_CONSTANT = {"add", "multiply", "subtract"}
_MOVES = {"broadcast_in_dim", "reshape", "transpose"}


def shield_arithmetic(text: str) -> Any:
    """An MLIR module with the same results."""
    module = parse_module(text)
    (main,) = module.body.operations
    with module.context:
        for op in list(_float_ops(main)):
            with op.location:
                if _name(op) == "divide":
                    _tie_divisor(op)
                if _is_matched(op):
                    _shield(op)
    return module


def _name(op: Any) -> str:
    return op.operation.name.removeprefix("stablehlo.")


def _float_ops(parent: Any) -> Iterator[Any]:
    """Not those in the regions of reductions, which XLA recognises by their form."""
    for region in parent.regions:
        for op in region.blocks[0].operations:
            if _name(op) in ("while", "case"):
                yield from _float_ops(op)
            elif len(op.results) == 1 and str(op.result.type.element_type) in _BITS:
                yield op


def _is_constant(value: Any) -> bool:
    if isinstance(value.owner, ir.Block):
        return False
    return _name(value.owner) == "constant" or (_name(value.owner) in _MOVES and _is_constant(value.owner.operands[0]))


def _is_matched(op: Any) -> bool:
    if _name(op) not in _MATCHED_WITH_A_CONSTANT:
        return _name(op) in _MATCHED
    lhs, rhs = op.operands
    return lhs == rhs or _is_constant(lhs) or _is_constant(rhs)


def _shield(op: Any) -> None:
    """Round the result to the precision that it has."""
    with ir.InsertionPoint.after(op):
        same = stablehlo.ReducePrecisionOp(op.result, *_BITS[str(op.result.type.element_type)])
    op.result.replace_all_uses_except(same.result, same.operation)


def _tie_divisor(op: Any) -> None:
    """XLA would see through a rounding of a constant or a broadcast, so the divisor has to depend on the dividend."""
    dividend, divisor = op.operands
    with ir.InsertionPoint(op):
        is_nan = stablehlo.compare(dividend, dividend, stablehlo.ComparisonDirectionAttr.get("NE"))
        op.operands[1] = stablehlo.select(is_nan, dividend, divisor)
