"""Matrix factorisations and solvers."""

import math

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import expands, shape_of
from tfcompile_py.frontends.tensorflow.specialize.expansions.svd import svd
from tfcompile_py.frontends.tensorflow.specialize.scratch.loops import loop
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


@expands("Lu")
def lu(matrices: tf.Tensor, *, output_idx_type: tf.DType) -> list[tf.Tensor]:
    """Gaussian elimination with partial pivoting; the first of equal pivots wins."""
    *batch, size, _ = shape_of(matrices)
    count, rows = math.prod(batch), tf.range(size)
    zero = tf.zeros([], matrices.dtype)

    def eliminate(step: tf.Tensor, a: tf.Tensor, order: tf.Tensor) -> list[tf.Tensor]:
        magnitudes = tf.where(rows >= step, tf.abs(tf.gather(a, step, axis=2)), -1)
        pivot = tf.argmax(magnitudes, 1, tf.int32)[:, None]
        swap = tf.where(tf.equal(rows, step), pivot, tf.where(tf.equal(rows, pivot), step, rows))
        a, order = (tf.gather(x, swap, batch_dims=1) for x in (a, order))
        column, row = tf.gather(a, step, axis=2), tf.gather(a, step, axis=1)
        factors = (column / tf.gather(row, step, axis=1)[:, None])[:, :, None]
        updated = tf.where(tf.equal(rows, step), factors, a - tf.where(rows > step, factors * row[:, None], zero))
        return [step + 1, tf.where((rows > step)[:, None], updated, a), order]

    first = [tf.constant(0), tf.reshape(matrices, [count, size, size]), tf.broadcast_to(rows, [count, size])]
    _, factored, order = loop(first, lambda step, *_: step < size, eliminate)
    return [tf.reshape(factored, [*batch, size, size]), tf.reshape(tf.cast(order, output_idx_type), [*batch, size])]


@expands("MatrixSolveLs")
def least_squares(matrix: tf.Tensor, rhs: tf.Tensor, regularizer: tf.Tensor, *, fast: bool) -> tf.Tensor:
    """The fast way solves the normal equations. The other gives the smallest solution, whatever the matrix's rank."""
    rows, columns = shape_of(matrix)[-2:]
    if fast:
        is_tall = rows >= columns
        gram = tf.matmul(matrix, matrix, adjoint_a=is_tall, adjoint_b=not is_tall)
        factor = tf.linalg.cholesky(
            gram + tf.cast(regularizer, matrix.dtype) * tf.eye(min(rows, columns), dtype=matrix.dtype)
        )
        if is_tall:
            return tf.linalg.cholesky_solve(factor, tf.matmul(matrix, rhs, adjoint_a=True))
        return tf.matmul(matrix, tf.linalg.cholesky_solve(factor, rhs), adjoint_a=True)
    values, left, right = svd(matrix, compute_uv=True, full_matrices=False) or tf.linalg.svd(matrix)
    threshold = values[..., :1] * (np.finfo(values.dtype.as_numpy_dtype).eps * min(rows, columns))
    inverses = tf.cast(tf.where(values > threshold, 1 / values, 0), matrix.dtype)
    return tf.matmul(right, inverses[..., None] * tf.matmul(left, rhs, adjoint_a=True))


@expands("TridiagonalSolve")
def tridiagonal_solve(diagonals: tf.Tensor, rhs: tf.Tensor, *, partial_pivoting: bool) -> tf.Tensor | None:
    """XLA's kernel cannot pivot, so the system is solved as a dense one."""
    if not partial_pivoting:
        return None
    size = shape_of(diagonals)[-1]
    bands = np.stack([np.eye(size, k=offset, dtype=diagonals.dtype.as_numpy_dtype) for offset in (1, 0, -1)])
    return tf.linalg.solve(tf.reduce_sum(diagonals[..., None] * bands, -3), rhs)
