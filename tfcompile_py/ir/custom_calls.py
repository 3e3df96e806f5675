"""The custom calls that a module may hold.

Annotations vanish. XLA's calls for linear algebra, JAX's calls into LAPACK and those of our TensorFlow front end are
respelled with `factorizations`, so that nothing needs LAPACK at run time.
"""

import re
from collections.abc import Callable

from tfcompile_py.errors import GraphError, UnsupportedError
from tfcompile_py.ir import factorizations
from tfcompile_py.ir.program import Op, Value
from tfcompile_py.ir.writer import Writer

_ANNOTATIONS = {
    *("Sharding", "LayoutConstraint", "annotate_device_placement", "MoveToHost", "MoveToDevice", "SetBound"),
    "xla.sdy.FuncResultSharding",
}
Respelling = Callable[[Writer, Op], list[Value]]


def expand_custom_call(writer: Writer, op: Op) -> list[Value]:
    target = op.attributes["call_target_name"]
    if target in _ANNOTATIONS:
        return op.operands
    if target in _FACTORIZATIONS:
        return _as_declared(op, _FACTORIZATIONS[target](writer, op))
    lapack = re.fullmatch(r"lapack_[sdcz](\w+)_ffi", target)
    if lapack and lapack[1] in _LAPACK:
        results = _LAPACK[lapack[1]](writer, op)
        # What remains is LAPACK's status. Our ops report a failure as NaN, which is what JAX makes of that status.
        return _as_declared(op, results + _zeros(writer, op.results[len(results) :]))
    if target.startswith(("lapack_", "blas_", "cu", "hip")):
        raise UnsupportedError(
            f"the custom call '{target}' needs a linear algebra library at run time. Export the function with "
            "jax.export.export(..., platforms=['tpu']), which spells most factorisations with ordinary operations"
        )
    if target.startswith("Dynamic"):
        raise UnsupportedError(
            "SAME padding along an axis whose size depends on data is not supported; pad it first and use VALID"
        )
    if "callback" in target or target.startswith("tf."):
        raise UnsupportedError(
            f"the host callback '{target}' needs Python or TensorFlow at run time; remove it from the model"
        )
    raise UnsupportedError(
        f"the custom call '{target}' runs code that is not in the module; express it with ordinary operations"
    )


def _as_declared(op: Op, results: list[Value]) -> list[Value]:
    """MLIR does not check the types of a custom call."""
    if [(value.shape, value.dtype) for value in results] != [(value.shape, value.dtype) for value in op.results]:
        declared, actual = (", ".join(str(value.type) for value in values) for values in (op.results, results))
        raise GraphError(
            f"the custom call '{op.attributes['call_target_name']}' is declared to give {declared}, but its operands "
            f"give {actual}; export the module again"
        )
    return results


def _zeros(writer: Writer, like: list[Value]) -> list[Value]:
    return [writer.constant(0, value.dtype, value.shape) for value in like]


def _letter(op: Op, option: str) -> str:
    return chr(op.attributes["backend_config"][option])


def _cholesky(writer: Writer, op: Op) -> list[Value]:
    return [writer.op("cholesky", op.operands[0], lower=_letter(op, "uplo") == "L")]


def _triangular_solve(writer: Writer, op: Op) -> list[Value]:
    a, b, *alpha = op.operands
    solution = writer.op(
        "triangular_solve",
        a,
        writer.op("multiply", writer.broadcast(alpha[0], b.shape), b) if alpha else b,
        left_side=_letter(op, "side") == "L",
        lower=_letter(op, "uplo") == "L",
        unit_diagonal=_letter(op, "diag") == "U",
        transpose_a={"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}[_letter(op, "trans_x")],
    )
    return [solution]


def _qr(writer: Writer, op: Op) -> list[Value]:
    return factorizations.qr(writer, op.operands[0])


def _reflectors(writer: Writer, op: Op) -> list[Value]:
    return [factorizations.product_of_reflectors(writer, op.operands[0], op.operands[-1])]


def _xla_eigh(writer: Writer, op: Op) -> list[Value]:
    return factorizations.eigh(writer, op.operands[0], factorizations.reads_lower(op))


def _lapack_eigh(writer: Writer, op: Op) -> list[Value]:
    return factorizations.eigh(writer, op.operands[0], _letter(op, "uplo") == "L")


def _lapack_lu(writer: Writer, op: Op) -> list[Value]:
    factors, pivots, _ = factorizations.lu(writer, op.operands[0])
    return [factors, writer.op("add", pivots, writer.constant(1, pivots.dtype, pivots.shape))]


def _svd(writer: Writer, op: Op) -> list[Value]:
    is_full = all(vectors.shape[-2] == vectors.shape[-1] for vectors in op.results[1:])
    return factorizations.svd(writer, op.operands[0], has_vectors=len(op.results) > 1, is_full=is_full)


def _lapack_svd(writer: Writer, op: Op) -> list[Value]:
    """Its first result is what LAPACK leaves of the matrix, which means nothing."""
    mode = _letter(op, "mode")
    return [op.operands[0], *factorizations.svd(writer, op.operands[0], has_vectors=mode != "N", is_full=mode == "A")]


_FACTORIZATIONS: dict[str, Respelling] = {
    factorizations.LU: lambda writer, op: factorizations.lu(writer, op.operands[0]),
    factorizations.QR: _qr,
    factorizations.PIVOTED_QR: lambda writer, op: factorizations.pivoted_qr(writer, op.operands[0]),
    factorizations.REFLECTORS: _reflectors,
    factorizations.EIGH: _xla_eigh,
    factorizations.SVD: _svd,
}
_LAPACK: dict[str, Respelling] = {
    "potrf": _cholesky,
    "trsm": _triangular_solve,
    "getrf": _lapack_lu,
    "geqrf": _qr,
    **dict.fromkeys(("orgqr", "ungqr"), _reflectors),
    **dict.fromkeys(("syevd", "heevd"), _lapack_eigh),
    "gesdd": _lapack_svd,
}
