"""Store float32 weights in fewer bits. It needs no data."""

import math

import ml_dtypes
import numpy as np

from tfcompile_py.errors import ConfigError
from tfcompile_py.ir import Value
from tfcompile_py.ir.quantized import dequantize
from tfcompile_py.ir.writer import Writer

_FLOATS = {"bf16": np.dtype(ml_dtypes.bfloat16), "f16": np.dtype(np.float16)}
BITS = {"bf16": 16, "f16": 16, "int8": 8, "int4": 4}
_GROUPS = sorted(range(8, 66, 2), key=lambda size: abs(math.log(size / 32)) + (size < 32))
_DIVISORS = (8.0, 7.5, 8.5, 7.0, 9.0)  # Of a group's extreme weight. Cutting it short may serve the others better.
_ROWS_AT_ONCE = 1 << 12


def narrowed(w: Writer, weights: np.ndarray, depth: tuple[int, ...], weight_type: str) -> Value:
    """Ops that give nearly these weights. Each column has its own scales; `depth` are the axes summed over."""
    if weight_type in _FLOATS:
        with np.errstate(over="ignore"):
            stored = weights.astype(_FLOATS[weight_type])
        if not np.isfinite(stored).all():
            raise ConfigError(
                f"node '{w.location}' has weights up to {np.abs(weights).max():.3g}, which {weight_type} cannot hold. "
                "Use another --weight_type, or name the node in --keep_float"
            )
        return w.op("convert", w.constant(stored), dtype=np.float32)
    axis = depth[-1] if depth else 0
    group = next((size for size in _GROUPS if depth and weights.shape[axis] % size == 0), None)
    if weight_type == "int8" or group is None:
        largest = np.abs(weights).max(axis=depth, keepdims=True)
        scale = np.where(largest > 1e-30, largest / 127, 1).astype(np.float32)
        return dequantize(w, w.constant(np.rint(weights / scale), np.int8), scale)
    grouped = weights.reshape(*weights.shape[:axis], -1, group, *weights.shape[axis + 1 :])
    rows = np.moveaxis(grouped, axis + 1, -1)
    flat = rows.reshape(-1, group)
    pieces = [_group_scales(flat[at : at + _ROWS_AT_ONCE]) for at in range(0, len(flat), _ROWS_AT_ONCE)]
    scale = np.expand_dims(np.concatenate(pieces).reshape(rows.shape[:-1]), axis + 1)
    # The kernels keep their sums in units of each group's scale in turn, so none may be vanishingly small.
    least = np.abs(scale).max(axis=tuple(each + (each > axis) for each in depth), keepdims=True) * 2.0**-16
    scale = np.where(np.abs(scale) > least, scale, np.where(least > 0, least, 1)).astype(np.float32)
    nibbles = w.constant(np.rint(grouped / scale).clip(-8, 7), np.int8)
    return w.op("reshape", dequantize(w, nibbles, scale), shape=weights.shape)


def _group_scales(rows: np.ndarray) -> np.ndarray:
    """For each row, the bfloat16 scale with the least squared error. Its sign puts the extreme weight at -8."""
    extreme = np.take_along_axis(rows, np.abs(rows).argmax(axis=1, keepdims=True), axis=1)
    usable = np.abs(extreme) > 1e-25
    rows, extreme = rows / np.where(usable, extreme, 1), np.where(usable, extreme, 0)
    best, most = np.zeros(len(rows), np.float32), np.zeros(len(rows), np.float32)
    for divisor in _DIVISORS:
        steps = np.rint(rows * -divisor).clip(-8, 7)
        overlap, energy = np.einsum("ij,ij->i", rows, steps), np.einsum("ij,ij->i", steps, steps).clip(1)
        explained = overlap * overlap / energy
        best, most = np.where(explained > most, overlap / energy, best), np.maximum(explained, most)
    return (best * extreme[:, 0]).astype(ml_dtypes.bfloat16).astype(np.float32)
