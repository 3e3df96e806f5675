"""Fourier transforms and matrix factorisations, in 64 bits. Leading axes are a batch."""

from collections.abc import Callable, Sequence
from functools import partial

import ml_dtypes
import numpy as np
import scipy.linalg

from tfcompile_py.errors import UnsupportedError
from tfcompile_py.interpreter import spectra
from tfcompile_py.interpreter.rules import Array, Call, Ints, evaluates, widen
from tfcompile_py.ir import factorizations

_SINGLE_EPS = float(np.finfo(np.float32).eps)  # Narrower types are factored in float32.


def _adjoint(matrix: Array) -> Array:
    return matrix.mT.conj()


@evaluates("fft")
def fft(operand: Array, *, fft_type: str, fft_length: Ints, call: Call) -> Array:
    if not operand.size or 0 in fft_length:
        return np.zeros(call.op.result.shape)
    transform = getattr(np.fft, f"{fft_type.lower()}n")
    return transform(widen(operand), fft_length, range(-len(fft_length), 0))


@evaluates("cholesky")
def cholesky(a: Array, *, lower: bool) -> Array:
    a = widen(a if lower else _adjoint(a))
    factor = np.zeros_like(a)
    for j in range(a.shape[-1]):
        column = a[..., j:, j] - (factor[..., j:, :j] @ factor[..., j, :j, None].conj())[..., 0]
        root = np.sqrt(np.where(column[..., :1].real > 0, column[..., :1].real, np.nan))
        factor[..., j:, j] = np.concatenate([root, column[..., 1:] / root], -1)
    # A matrix that is not positive definite gives NaN throughout.
    factor = np.where(np.isnan(factor).any((-2, -1), keepdims=True), np.nan, factor)
    return factor if lower else _adjoint(factor)


@evaluates("triangular_solve")
def triangular_solve(
    a: Array, b: Array, *, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> Array:
    a, b = widen(a), widen(b)
    if transpose_a != "NO_TRANSPOSE":
        a, lower = _adjoint(a) if transpose_a == "ADJOINT" else a.mT, not lower
    if not left_side:
        a, b, lower = a.mT, b.mT, not lower
    x, size = np.zeros_like(b), a.shape[-1]
    for i in range(size) if lower else reversed(range(size)):
        known = slice(i) if lower else slice(i + 1, size)
        row = b[..., i, :] - (a[..., i, None, known] @ x[..., known, :])[..., 0, :]
        x[..., i, :] = row if unit_diagonal else row / a[..., i, i, None]
    return x if left_side else x.mT


def _lu(a: Array) -> list[Array]:
    factors, pivots, _ = scipy.linalg.lapack.dgetrf(a)
    order = np.arange(len(a))
    for row, pivot in enumerate(pivots):
        order[[row, pivot]] = order[[pivot, row]]
    return [factors, pivots, order]


def _qr(a: Array) -> list[Array]:
    packed, taus = np.linalg.qr(a, mode="raw")
    return [packed.mT, taus]


def _pivoted_qr(a: Array) -> list[Array]:
    (packed, taus), _, order = scipy.linalg.qr(a, mode="raw", pivoting=True, check_finite=False)
    return [packed, taus, order]


def _product_of_reflectors(packed: Array, taus: Array) -> list[Array]:
    rows, columns = packed.shape[-2:]
    q = np.broadcast_to(np.eye(rows, columns, dtype=packed.dtype), packed.shape)
    vectors = np.tril(packed, -1) + np.eye(rows, columns)
    for i in reversed(range(taus.shape[-1])):
        v = vectors[..., i, None]
        q = q - taus[..., i, None, None] * v @ (_adjoint(v) @ q)
    return [q]


def _each_matrix(function: Callable[[Array], Sequence[Array]], a: Array, call: Call) -> list[Array]:
    batch = a.shape[:-2]
    results = [np.zeros((*batch, *result.shape[len(batch) :]), a.dtype) for result in call.op.results]
    for index in np.ndindex(batch) if a.size else ():
        for result, found in zip(results, function(a[index]), strict=False):
            result[index] = found
    return results


@evaluates("custom_call")
def custom_call(*operands: Array, call_target_name: str, call: Call) -> list[Array]:
    a, eps = widen(operands[0]), min(float(ml_dtypes.finfo(call.op.operands[0].dtype).eps), _SINGLE_EPS)
    match call_target_name:
        case factorizations.LU:
            return _each_matrix(_lu, a, call)
        case factorizations.QR:
            return _qr(a)
        case factorizations.PIVOTED_QR:
            return _each_matrix(_pivoted_qr, a, call)
        case factorizations.REFLECTORS:
            return _product_of_reflectors(a, widen(operands[1]))
        case factorizations.EIGH:
            triangle = np.tril(a if factorizations.reads_lower(call.op) else _adjoint(a))
            whole = triangle + _adjoint(np.tril(triangle, -1))
            vectors, values = _each_matrix(partial(spectra.eigh, eps=eps), whole, call)
            return [vectors, values.real]
        case factorizations.SVD:
            return _each_matrix(partial(spectra.svd, eps=eps), a, call)
    raise UnsupportedError(f"the interpreter has no rule for the custom call '{call_target_name}'")
