"""Solvers and determinants, built from `ir.factorizations` as TensorFlow's CPU kernels build them.

XLA's own versions go through an unpivoted QR or a loose iteration, and lose small rows and small values. Cholesky, Qr
and MatrixTriangularSolve need no rule: the bridge turns them into ops that our kernels take.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, expands, shape_of
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Refusal
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.ir import factorizations

# isort: split
from tensorflow.compiler.tf2xla.ops import gen_xla_ops


def _call(
    target: str, operands: Sequence[tf.Tensor], *results: tuple[Sequence[int], Any], config: str = ""
) -> list[tf.Tensor]:
    """Each result is given by its shape for one matrix, and its dtype."""
    batch = shape_of(operands[0])[:-2]
    shapes, dtypes = [[*batch, *shape] for shape, _ in results], [dtype for _, dtype in results]
    return list(gen_xla_ops.xla_custom_call_v2(operands, target, config, False, dtypes, shapes))


def _widened(x: tf.Tensor) -> tf.Tensor:
    return tf.cast(x, tf.float32) if x.dtype.size < 4 else x


def _lu(matrix: tf.Tensor) -> list[tf.Tensor]:
    size = shape_of(matrix)[-1]
    return _call(factorizations.LU, [matrix], ([size, size], matrix.dtype), ([size], tf.int32), ([size], tf.int32))


@expands("Lu")
def lu(matrix: tf.Tensor, *, output_idx_type: tf.DType) -> list[tf.Tensor]:
    factors, _, order = _lu(matrix)
    return [factors, tf.cast(order, output_idx_type)]


def _rows_in_order(x: tf.Tensor, order: tf.Tensor) -> tf.Tensor:
    return tf.gather(x, order, axis=order.shape.rank - 1, batch_dims=order.shape.rank - 1)


def _substitute(factors: tf.Tensor, rhs: tf.Tensor) -> tf.Tensor:
    """Solve with L and then U. Each solve reads only its own triangle."""
    unit_lower = tf.linalg.set_diag(factors, tf.ones(shape_of(factors)[:-1], factors.dtype))
    return tf.linalg.triangular_solve(factors, tf.linalg.triangular_solve(unit_lower, rhs), lower=False)


@expands("MatrixSolve")
def solve(matrix: tf.Tensor, rhs: tf.Tensor, *, adjoint: bool) -> tf.Tensor:
    check(
        shape_of(matrix)[:-2] == shape_of(rhs)[:-2], "the matrices and the right-hand sides must have one batch shape"
    )
    factors, _, order = _lu(_widened(tf.linalg.adjoint(matrix) if adjoint else matrix))
    return tf.cast(_substitute(factors, _rows_in_order(_widened(rhs), order)), rhs.dtype)


@expands("MatrixInverse")
def inverse(matrix: tf.Tensor, *, adjoint: bool) -> tf.Tensor:
    factors, _, order = _lu(_widened(tf.linalg.adjoint(matrix) if adjoint else matrix))
    permutation = tf.equal(order[..., None], tf.range(shape_of(matrix)[-1]))
    return tf.cast(_substitute(factors, tf.cast(permutation, factors.dtype)), matrix.dtype)


def _sign_and_logarithm(matrix: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    factors, pivots, _ = _lu(_widened(matrix))
    diagonal, is_unswapped = tf.linalg.diag_part(factors), tf.equal(pivots, tf.range(shape_of(matrix)[-1]))
    signs = tf.sign(tf.where(is_unswapped, diagonal, -diagonal))
    return tf.reduce_prod(signs, -1), tf.reduce_sum(tf.math.log(tf.abs(diagonal)), -1)


@expands("LogMatrixDeterminant")
def log_determinant(matrix: tf.Tensor) -> list[tf.Tensor]:
    return [tf.cast(each, matrix.dtype) for each in _sign_and_logarithm(matrix)]


@expands("MatrixDeterminant")
def determinant(matrix: tf.Tensor) -> tf.Tensor:
    """Through logarithms, so that no partial product overflows."""
    sign, logarithm = _sign_and_logarithm(matrix)
    return tf.cast(sign * tf.cast(tf.exp(logarithm), sign.dtype), matrix.dtype)


@expands("SelfAdjointEigV2")
def eigh(matrix: tf.Tensor, *, compute_v: bool) -> list[tf.Tensor]:
    """The bridge would give a complex matrix real values, and vectors even if they are not asked for."""
    size, dtype = shape_of(matrix)[-1], matrix.dtype
    results = ([size, size], dtype), ([size], dtype.real_dtype)
    vectors, values = _call(factorizations.EIGH, [matrix], *results, config="1")
    return [tf.cast(values, dtype), vectors if compute_v else tf.zeros([0], dtype)]


def _require_real(matrix: tf.Tensor, what: str) -> None:
    if matrix.dtype.is_complex:
        raise Refusal(f"{what} takes only real matrices. Write A + iB as the real matrix [[A, -B], [B, A]].")


@expands("Svd")
def svd(matrix: tf.Tensor, *, compute_uv: bool, full_matrices: bool) -> list[tf.Tensor] | None:
    if 0 in shape_of(matrix):
        return None
    _require_real(matrix, "the singular value decomposition")
    wide, (rows, columns) = _widened(matrix), shape_of(matrix)[-2:]
    size = min(rows, columns)
    sides = [[rows, rows], [columns, columns]] if full_matrices else [[rows, size], [size, columns]]
    shapes = [[size], *(sides if compute_uv else [])]
    results = _call(factorizations.SVD, [wide], *((shape, wide.dtype) for shape in shapes))
    values, *vectors = (tf.cast(result, matrix.dtype) for result in results)
    if not compute_uv:
        return [values, *[tf.zeros([0], matrix.dtype)] * 2]
    return [values, vectors[0], tf.linalg.matrix_transpose(vectors[1])]


@expands("MatrixSolveLs")
def least_squares(matrix: tf.Tensor, rhs: tf.Tensor, regularizer: tf.Tensor, *, fast: bool) -> tf.Tensor:
    """The fast way solves the normal equations. The other gives the smallest solution, and takes no regulariser."""
    *batch, rows, columns = shape_of(matrix)
    if 0 in shape_of(matrix):
        return tf.zeros([*batch, columns, shape_of(rhs)[-1]], matrix.dtype)
    dtype, matrix, rhs = matrix.dtype, _widened(matrix), _widened(rhs)
    if not fast:
        return tf.cast(_smallest_solution(matrix, rhs), dtype)
    is_tall = rows >= columns
    gram = tf.matmul(matrix, matrix, adjoint_a=is_tall, adjoint_b=not is_tall)
    ridge = tf.cast(regularizer, matrix.dtype) * tf.eye(min(rows, columns), dtype=matrix.dtype)
    factor = tf.linalg.cholesky(gram + ridge)
    if is_tall:
        return tf.cast(tf.linalg.cholesky_solve(factor, tf.matmul(matrix, rhs, adjoint_a=True)), dtype)
    return tf.cast(tf.matmul(matrix, tf.linalg.cholesky_solve(factor, rhs), adjoint_a=True), dtype)


def _smallest_solution(matrix: tf.Tensor, rhs: tf.Tensor) -> tf.Tensor:
    """A complete orthogonal decomposition: a pivoted QR tells the rank, and a second QR squares up what is left."""
    _require_real(matrix, "least squares with fast=False")
    dtype, (rows, columns) = matrix.dtype, shape_of(matrix)[-2:]
    size, zero = min(rows, columns), tf.zeros([], dtype)
    results = ([rows, columns], dtype), ([size], dtype), ([columns], tf.int32)
    packed, taus, order = _call(factorizations.PIVOTED_QR, [matrix], *results)
    (q,) = _call(factorizations.REFLECTORS, [packed[..., :size], taus], ([rows, size], dtype))
    r = tf.linalg.band_part(packed[..., :size, :], 0, -1)
    pivots = tf.abs(tf.linalg.diag_part(r))[..., None]
    is_noise = pivots <= tf.reduce_max(pivots, -2, keepdims=True) * (np.finfo(dtype.as_numpy_dtype).eps * size)
    z, t = tf.linalg.qr(tf.linalg.matrix_transpose(tf.where(is_noise, zero, r)))
    t = tf.where(is_noise & tf.equal(tf.range(size)[:, None], tf.range(size)), tf.ones([], dtype), t)
    projected = tf.where(is_noise, zero, tf.matmul(q, rhs, adjoint_a=True))
    reordered = tf.matmul(z, tf.linalg.triangular_solve(t, projected, lower=False, adjoint=True))
    places = tf.where(tf.equal(order[..., None, :], tf.range(columns)[:, None]), tf.range(columns), 0)
    return _rows_in_order(reordered, tf.reduce_sum(places, -1))


@expands("TridiagonalSolve")
def tridiagonal_solve(diagonals: tf.Tensor, rhs: tf.Tensor, *, partial_pivoting: bool) -> tf.Tensor | None:
    """XLA's kernel cannot pivot, so the system is solved as a dense one."""
    if not partial_pivoting:
        return None
    size = shape_of(diagonals)[-1]
    bands = np.stack([np.eye(size, k=offset, dtype=bool) for offset in (1, 0, -1)])
    dense = tf.reduce_sum(tf.where(bands, diagonals[..., None], tf.zeros([], diagonals.dtype)), -3)
    return solve(dense, rhs, adjoint=False)
