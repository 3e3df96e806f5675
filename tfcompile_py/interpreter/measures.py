"""How far apart two arrays are, and how far apart they may be."""

import math

import numpy as np

from tfcompile_py.ir import Program, Value
from tfcompile_py.ir.dataflow import dependents
from tfcompile_py.ir.dtypes import is_inexact

_TOLERANCES = {
    "float64": 1e-9,
    "complex128": 1e-9,
    "float32": 2e-4,
    "complex64": 2e-4,
    "float16": 5e-3,
    "bfloat16": 3e-2,
}


class Tolerances:
    """A value is as precise as the coarsest dtype that it was computed in. Integers must be exact."""

    def __init__(self, program: Program, override: float | None = None) -> None:
        self._override = override
        self._inherited: dict[Value, float] = {}
        varying = dependents(program.body, program.body.arguments)
        computed = [result for op in program.body.walk() for result in op.results if result in varying]
        for name, tolerance in _TOLERANCES.items():
            if sources := [value for value in computed if value.dtype.name == name]:
                self._inherited.update(dict.fromkeys(dependents(program.body, sources), tolerance))

    def __call__(self, value: Value) -> float:
        if not is_inexact(value.dtype):
            return 0.0
        own = max(_TOLERANCES[value.dtype.name], self._inherited.get(value, 0.0))
        return own if self._override is None else self._override


def random_values(program: Program) -> set[Value]:
    """The values that follow from stateful random numbers, of which no two back ends draw the same."""
    return dependents(program.body, (op.result for op in program.body.walk() if op.name == "rng"))


def _precise(array: np.ndarray) -> np.ndarray:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def distance(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """Element by element. NaN equals NaN, and is infinitely far from anything else."""
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(np.abs(_precise(got) - _precise(want)), nan=np.inf, posinf=np.inf)
    # Two large integers may be one float.
    gaps = gaps if is_inexact(want.dtype) else np.maximum(gaps, 1)
    return np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0.0, gaps)


def excused(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """`got`, with NaN wherever the judge has no number to compare it with."""
    return np.where(np.isnan(want), want, got) if (got.shape, got.dtype) == (want.shape, want.dtype) else got


def typical_size(array: np.ndarray) -> float:
    finite = np.abs(_precise(array[np.isfinite(array)]))
    return float((finite / finite.size).sum())


def scale(want: np.ndarray) -> np.ndarray:
    """What an error is relative to: the element's size plus the tensor's typical size, so that zeros are no trap."""
    return np.where(np.isfinite(want), np.abs(_precise(want)), 0.0) + typical_size(want)


def largest_errors(got: np.ndarray, want: np.ndarray) -> tuple[float, float]:
    """The absolute and the relative one."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return math.inf, math.inf
    gaps = distance(got, want)
    if not gaps.any():
        return 0.0, 0.0
    with np.errstate(all="ignore"):
        return float(gaps.max()), float((gaps / scale(want))[gaps > 0].max())


def agree(got: np.ndarray, want: np.ndarray, tolerance: float) -> bool:
    return largest_errors(got, want)[1] <= tolerance
