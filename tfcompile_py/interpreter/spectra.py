"""Eigenvectors and singular vectors of one matrix.

Any of them may be negated, and TensorFlow's signs follow from the path of its iteration. So where that path can be
retraced, these take it, with plain products of matrices and the `eps` of the declared dtype.
"""

import math

import numpy as np
import scipy.linalg

from tfcompile_py.interpreter.rules import Array
from tfcompile_py.ir.factorizations import JACOBI_SIZE

_MOST_SWEEPS = 60


def eigh(a: Array, eps: float) -> list[Array]:
    """Vectors as columns, and ascending values."""
    if not np.isfinite(a).all():
        return [np.array(np.nan)] * 2
    if np.iscomplexobj(a):
        return list(np.linalg.eigh(a))[::-1]
    scale = np.abs(a).max() or 1
    t, q = scipy.linalg.hessenberg(a / scale, calc_q=True)
    for _ in range(_MOST_SWEEPS * len(a)):
        sizes = np.abs(t.diagonal())
        live = np.flatnonzero(np.abs(t.diagonal(-1)) > eps * np.sqrt(np.maximum(sizes[:-1] + sizes[1:], eps**2 / 256)))
        if not live.size:
            order = _selection_order(-t.diagonal())
            return [q[:, order], t.diagonal()[order] * scale]
        first = live[np.argmax(live - np.arange(live.size))]
        block = slice(first, live[-1] + 2)
        t[block, :first] = t[block.stop :, block] = 0
        _shifted_qr_step(t[block, block], q[:, block])
    return [np.array(np.nan)] * 2


def _rotation(x: float, y: float) -> Array:
    """Turns (x, y) onto the positive first axis."""
    return np.array([[x, y], [-y, x]]) / math.hypot(x, y) if x or y else np.eye(2)


def _shifted_qr_step(t: Array, q: Array) -> None:
    half_gap, corner = (t[-2, -2] - t[-1, -1]) / 2, t[-1, -2]
    shift = t[-1, -1] - corner**2 / (half_gap + math.hypot(half_gap, corner) * (1 if half_gap >= 0 else -1))
    for k in range(len(t) - 1):
        pair = slice(k, k + 2)
        turn = _rotation(*t[pair, k - 1]) if k else _rotation(t[0, 0] - shift, t[1, 0])
        t[pair] = turn @ t[pair]
        t[:, pair] = t[:, pair] @ turn.T
        q[:, pair] = q[:, pair] @ turn.T
    t[:] = np.diag(t.diagonal()) + np.diag(t.diagonal(-1), -1) + np.diag(t.diagonal(-1), 1)


def _selection_order(values: Array) -> Array:
    """Descending, with ties as a selection sort leaves them."""
    order = np.arange(len(values))
    for k in range(len(values)):
        greatest = k + int(np.argmax(values[order[k:]]))
        order[[k, greatest]] = order[[greatest, k]]
    return order


def svd(a: Array, eps: float) -> list[Array]:
    """Of a square matrix: descending values, left vectors as columns, and right vectors as rows."""
    if not np.isfinite(a).all():
        return [np.array(np.nan)] * 3
    if len(a) < JACOBI_SIZE:
        return _jacobi(a, eps)
    left, values, right = scipy.linalg.svd(a, lapack_driver="gesvd")
    signs = np.sign(right[np.arange(len(a)), np.abs(right).argmax(1)])
    return [values, left * signs, right * signs[:, None]]


def _jacobi(a: Array, eps: float) -> list[Array]:
    scale = np.abs(a).max() or 1
    work, left, right = a / scale, np.eye(len(a)), np.eye(len(a))
    largest = np.abs(work.diagonal()).max()
    for _ in range(_MOST_SWEEPS):
        is_diagonal = True
        for p, q in zip(*np.tril_indices(len(a), -1), strict=True):
            if max(abs(work[p, q]), abs(work[q, p])) > 2 * eps * largest:
                pair, is_diagonal = [p, q], False
                of_rows, of_columns = _diagonalizing(work[np.ix_(pair, pair)])
                work[pair], left[pair] = of_rows @ work[pair], of_rows @ left[pair]
                work[:, pair], right[pair] = work[:, pair] @ of_columns.T, of_columns @ right[pair]
                largest = max(largest, abs(work[p, p]), abs(work[q, q]))
        if is_diagonal:
            break
    values = np.abs(work.diagonal())
    order = _selection_order(values)
    return [values[order] * scale, (left.T * np.where(work.diagonal() < 0, -1, 1))[:, order], right[order]]


def _diagonalizing(block: Array) -> tuple[Array, Array]:
    """Rotations L and R for which L @ block @ R.T is diagonal: one makes the block symmetric first."""
    skew = block[1, 0] - block[0, 1]
    symmetrizing = _rotation(np.trace(block) * np.sign(skew), abs(skew))
    (top, off), (_, bottom) = symmetrizing @ block
    angle = math.atan2(2 * off * (1 if top > bottom else -1), abs(top - bottom)) / 2
    turn = _rotation(math.cos(angle), math.sin(angle))
    return turn @ symmetrizing, turn
