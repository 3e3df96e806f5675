"""The singular value decomposition of small real matrices.

Each pair of singular vectors may be negated. XLA's kernel picks other signs than TensorFlow's, and stops at f32
accuracy. Below 16 columns TensorFlow uses two-sided Jacobi rotations after a pivoted QR; making the same rotations in
the same order gives its signs.
"""

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import expands, shape_of
from tfcompile_py.frontends.tensorflow.specialize.scratch.loops import loop
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_JACOBI_COLUMNS = 16
_MOST_SWEEPS = 100


@expands("Svd")
def svd(matrix: tf.Tensor, *, compute_uv: bool, full_matrices: bool) -> list[tf.Tensor] | None:
    is_small = matrix.shape.is_fully_defined() and matrix.shape.num_elements() and matrix.shape[-1] < _JACOBI_COLUMNS
    if not is_small or matrix.dtype not in (tf.float32, tf.float64):
        return None
    rows, columns = shape_of(matrix)[-2:]
    if rows == columns:
        values, left, right = _jacobi(matrix)
    else:
        tall = matrix if rows > columns else tf.linalg.matrix_transpose(matrix)
        size, permutation = min(rows, columns), _pivots(tall)
        q, r = tf.linalg.qr(tall @ permutation, full_matrices)
        square = r[..., :size, :]
        values, left, right = _jacobi(square if rows > columns else tf.linalg.matrix_transpose(square))
        long, short = (left, right) if rows > columns else (right, left)
        long, short = tf.concat([q[..., :size] @ long, q[..., size:]], -1), permutation @ short
        left, right = (long, short) if rows > columns else (short, long)
    return [values, left, right] if compute_uv else [values, *[tf.zeros([0], matrix.dtype)] * 2]


def _pivots(matrix: tf.Tensor) -> tf.Tensor:
    """Return the permutation matrix that puts first the column with the most that earlier ones do not span."""
    size = shape_of(matrix)[-1]
    chosen: list[tf.Tensor] = []
    for _ in range(size):
        squares = tf.reduce_sum(matrix * matrix, -2)
        free = tf.where(tf.add_n(chosen) <= 0, squares, -1) if chosen else squares
        chosen.append(tf.one_hot(tf.argmax(free, -1), size, dtype=matrix.dtype))
        column = tf.math.l2_normalize(matrix @ chosen[-1][..., None], -2, np.finfo(matrix.dtype.as_numpy_dtype).tiny)
        matrix -= column * tf.reduce_sum(column * matrix, -2, keepdims=True)
    return tf.stack(chosen, -1)


def _rotation(cosine: tf.Tensor, sine: tf.Tensor, is_needed: tf.Tensor) -> tf.Tensor:
    cosine, sine = tf.where(is_needed, cosine, 1), tf.where(is_needed, sine, 0)
    return tf.stack([tf.stack([cosine, sine], -1), tf.stack([-sine, cosine], -1)], -2)


def _diagonalising(block: tf.Tensor, is_needed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return rotations L and R for which L @ block @ R is diagonal: one makes the 2x2 block symmetric first."""
    tiny = np.finfo(block.dtype.as_numpy_dtype).tiny
    skew = block[..., 1, 0] - block[..., 0, 1]
    trace = block[..., 0, 0] + block[..., 1, 1]
    norm = tf.sign(skew) * tf.sqrt(skew * skew + trace * trace)
    symmetrising = _rotation(trace / norm, skew / norm, is_needed & (tf.abs(skew) >= tiny))
    block = symmetrising @ block
    off = block[..., 0, 1]
    tau = (block[..., 0, 0] - block[..., 1, 1]) / (2 * tf.abs(off))
    root = tf.sqrt(tau * tau + 1)
    tangent = 1 / tf.where(tau > 0, tau + root, tau - root)
    cosine = 1 / tf.sqrt(tangent * tangent + 1)
    right = _rotation(cosine, -tf.sign(off) * tangent * cosine, is_needed & (2 * tf.abs(off) >= tiny))
    return tf.matmul(symmetrising, right, transpose_b=True), right


def _jacobi(matrix: tf.Tensor) -> list[tf.Tensor]:
    *batch, size, _ = shape_of(matrix)
    precision = np.finfo(matrix.dtype.as_numpy_dtype)
    identity = np.eye(size, dtype=precision.dtype)
    pairs = np.transpose(np.tril_indices(size, -1))
    scale = tf.maximum(tf.reduce_max(tf.abs(matrix), [-2, -1], keepdims=True), precision.tiny)

    def rotate(step: tf.Tensor, last_change: tf.Tensor, work: tf.Tensor, u: tf.Tensor, v: tf.Tensor) -> list[tf.Tensor]:
        pick = tf.one_hot(tf.gather(pairs, step % len(pairs)), size, dtype=matrix.dtype)
        block = tf.matmul(pick @ work, pick, transpose_b=True)
        threshold = tf.maximum(2 * precision.eps * tf.reduce_max(tf.abs(tf.linalg.diag_part(work)), -1), precision.tiny)
        is_needed = tf.maximum(tf.abs(block[..., 0, 1]), tf.abs(block[..., 1, 0])) > threshold
        others = identity * (1 - tf.reduce_sum(pick, 0))
        left, right = (others + tf.matmul(pick, turn @ pick, True) for turn in _diagonalising(block, is_needed))
        last_change = tf.where(tf.reduce_any(is_needed), step, last_change)
        return [step + 1, last_change, left @ work @ right, tf.matmul(u, left, transpose_b=True), v @ right]

    def goes_on(step: tf.Tensor, last_change: tf.Tensor, *_: tf.Tensor) -> tf.Tensor:
        return (step - last_change <= len(pairs)) & (step < _MOST_SWEEPS * len(pairs))

    start = tf.broadcast_to(identity, [*batch, size, size])
    _, _, work, u, v = loop([tf.constant(0), tf.constant(-1), matrix / scale, start, start], goes_on, rotate)
    diagonal = tf.linalg.diag_part(work)
    values, order = tf.math.top_k(tf.abs(diagonal) * scale[..., 0], size)
    u = tf.where(diagonal[..., None, :] < 0, -u, u)
    return [values, *(tf.gather(vectors, order, axis=-1, batch_dims=len(batch)) for vectors in (u, v))]
