"""Turn a constant's bytes into a dense array. Raises ValueError if they do not fit its type."""

import math
from typing import Any

import numpy as np

from tfcompile_py.frontends.tflite.schema import generated
from tfcompile_py.ir.dtypes import BY_NAME

_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
DTYPES = BY_NAME | {name: np.dtype(np.uint8 if name[0] == "u" else np.int8) for name in _PACKED_BITS}


def decode(data: np.ndarray, type_name: str, shape: tuple[int, ...], sparsity: Any) -> np.ndarray:
    if sparsity is None:
        return _elements(data, type_name, math.prod(shape)).reshape(shape)
    places = _sparse_places(sparsity, shape)
    dense = np.zeros(shape, DTYPES[type_name])
    dense[places] = _elements(data, type_name, len(places[0]))
    return dense


def _elements(data: np.ndarray, type_name: str, count: int) -> np.ndarray:
    dtype = DTYPES[type_name]
    bits = _PACKED_BITS.get(type_name, 8 * dtype.itemsize)
    if len(data) != (needed := (count * bits + 7) // 8):
        raise ValueError(f"its shape needs {needed:,} bytes of data, and it has {len(data):,}")
    if bits >= 8:
        return data != 0 if dtype.kind == "b" else np.require(data.view(dtype), requirements="A")
    # The lowest bits come first. Shifting a field to the top and back extends its sign.
    raised = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return (raised.view(dtype) >> (8 - bits)).ravel()[:count]


def _sparse_places(sparsity: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Where each stored value belongs. The levels are the axes, then the axes of a block, in the order of traversal."""
    order = [int(axis) for axis in sparsity.traversalOrder]
    blocked = [] if sparsity.blockMap is None else [int(axis) for axis in sparsity.blockMap]
    if not shape or sorted(order) != list(range(len(shape) + len(blocked))):
        raise ValueError("its sparse traversal does not visit each axis once")
    levels = dict(zip(order, sparsity.dimMetadata, strict=True))
    coordinates: dict[int, np.ndarray] = {}
    count = 1
    for axis, level in levels.items():
        if level.format == generated.DimensionType.DENSE:
            if not 0 < count * level.denseSize <= math.prod(shape):
                raise ValueError("its sparse levels do not fit its shape")
            children, indices = np.full(count, level.denseSize), np.tile(np.arange(level.denseSize), count)
        else:
            children = np.diff(np.asarray(level.arraySegments.values, np.int64))
            indices = np.asarray([] if level.arrayIndices.values is None else level.arrayIndices.values, np.int64)
            if len(children) != count or children.sum() != len(indices) or (children < 0).any() or (indices < 0).any():
                raise ValueError("its sparse segments do not fit its indices")
        coordinates = {key: np.repeat(known, children) for key, known in coordinates.items()} | {axis: indices}
        count = len(indices)
    for inner, axis in enumerate(blocked, len(shape)):
        coordinates[axis] = coordinates[axis] * levels[inner].denseSize + coordinates[inner]
    return tuple(coordinates[axis] for axis in range(len(shape)))
