"""Have JAX spell the factorisations that jaxlib cannot run, or runs too loosely, for the device that it has."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.lax import linalg
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

from tfcompile_py.ir import factorizations
from tfcompile_py.ir.mlir import read_type

Shapes = Sequence[tuple[int, ...]]


def _eigh(a: jax.Array, shapes: Shapes, config: str) -> Sequence[jax.Array]:
    return linalg.eigh(a, lower=config.startswith("1"), symmetrize_input=False)


def _svd(a: jax.Array, shapes: Shapes, config: str) -> Sequence[jax.Array]:
    if len(shapes) == 1:
        return [linalg.svd(a, compute_uv=False)]
    left, values, right = linalg.svd(a, full_matrices=all(shape[-2] == shape[-1] for shape in shapes[1:]))
    return [values, left, right]


def _pivoted_qr(a: jax.Array, shapes: Shapes, config: str) -> Sequence[jax.Array]:
    """JAX gives the packed form only without pivoting."""
    order = linalg.qr(a, pivoting=True, full_matrices=False)[2]
    packed, taus = jax.numpy.linalg.qr(jax.numpy.take_along_axis(a, order[..., None, :], -1), mode="raw")
    return [packed.mT, taus, order]


_SPELLINGS: dict[str, Callable[[jax.Array, Shapes, str], Sequence[jax.Array]]] = {
    factorizations.LU: lambda a, shapes, config: linalg.lu(a),
    factorizations.EIGH: _eigh,
    factorizations.SVD: _svd,
    factorizations.PIVOTED_QR: _pivoted_qr,
}


def spell_factorizations(module: Any) -> None:
    calls = []

    def collect(op: Any) -> ir.WalkResult:
        if op.name == "stablehlo.custom_call" and op.attributes["call_target_name"].value in _SPELLINGS:
            calls.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(collect)
    for number, op in enumerate(calls):
        with module.context, op.location:
            _replace(module, op, f"factorization{number}_")


def _replace(module: Any, op: Any, prefix: str) -> None:
    operand, first = read_type(op.operands[0].type), op.results[0].type
    if operand.bounded:
        return
    is_tuple = isinstance(first, ir.TupleType)
    types = [first.get_type(i) for i in range(first.num_types)] if is_tuple else list(op.results.types)
    spell, shapes = _SPELLINGS[op.attributes["call_target_name"].value], [read_type(each).shape for each in types]
    config = op.attributes["backend_config"].value if "backend_config" in op.attributes else ""

    def factor(a: jax.Array) -> list[jax.Array]:
        results = spell(a.astype("float32") if a.dtype.itemsize < 4 else a, shapes, config)
        return [result.astype(read_type(each).dtype) for result, each in zip(results, types, strict=True)]

    with jax.enable_x64():
        text = jax.jit(factor, keep_unused=True).lower(jax.ShapeDtypeStruct(operand.shape, operand.dtype)).as_text()
    renamed = re.sub(r"((?:func\.func \w+|\bcall) @)", rf"\1{prefix}", text).replace(
        "func.func public", "func.func private"
    )
    spelled = ir.Module.parse(renamed)
    for function in list(spelled.body.operations):
        module.body.append(function)
    with ir.InsertionPoint(op):
        results = list(func.CallOp(types, f"{prefix}main", [op.operands[0]]).results)
        for old, new in zip(op.results, [stablehlo.tuple(results)] if is_tuple else results, strict=True):
            old.replace_all_uses_with(new)
    op.erase()
