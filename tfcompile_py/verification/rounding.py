"""Tell rounding from bugs, by how far a result moves when each op rounds some other way."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.interpreter import measures
from tfcompile_py.ir import Op, Program
from tfcompile_py.ir.dtypes import is_inexact
from tfcompile_py.ir.schema import ELEMENTWISE

_RUNS = 6
_MARGIN = 8
_EXACT = {"abs", "clamp", "complex", "imag", "maximum", "minimum", "negate", "real", "select"}
_SUMS = {"dot_general", "convolution", "reduce", "reduce_window"}
_ROUNDING = (ELEMENTWISE - _EXACT) | _SUMS | {"fft", "cholesky", "triangular_solve", "batch_norm_inference"}


def explains(
    program: Program, arguments: Sequence[np.ndarray], index: int, got: np.ndarray, want: np.ndarray, tolerance: float
) -> bool:
    """Whether rounding can account for two values of the result at `index`."""
    exact = interpreter.run(program, arguments, wide=True)[index]
    excess = measures.distance(got, want) - tolerance * measures.scale(want) if got.shape == want.shape else None
    noise, jitter = np.zeros(exact.shape), _Jitter(np.random.default_rng(0))
    for run in range(_RUNS + 1):
        # The first run, in the declared dtypes, also overflows where they do.
        moved = interpreter.run(program, arguments, wide=run > 0, watch=jitter if run else None)[index]
        if moved.shape != exact.shape:
            return True
        noise = np.maximum(noise, measures.distance(moved, exact))
        if excess is not None and excess.shape == noise.shape and (excess <= _reach(noise, exact.dtype)).all():
            return True
    return False


def _reach(noise: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """An integer that was seen to flip may be anything. A float may be off by a few times the most that was seen."""
    if not is_inexact(dtype):
        return np.where(noise > 0, np.inf, 0)
    return np.maximum(noise, _MARGIN * noise[np.isfinite(noise)].max(initial=0))


class _Jitter:
    """Watches a 64-bit run, and gives each inexact result an error of the size that its own dtype would cause."""

    def __init__(self, generator: np.random.Generator) -> None:
        self._generator = generator

    def __call__(self, op: Op, operands: list[np.ndarray], results: list[np.ndarray]) -> list[np.ndarray]:
        if op.name not in _ROUNDING or len(results) != 1 or not is_inexact(op.result.dtype):
            return results
        (result,), declared = results, op.result.dtype
        size = np.abs(result)
        if op.name in _SUMS:
            if op.regions and [inner.name for inner in op.regions[0].ops] != ["add"]:
                return results
            # A sum's error follows the size of its terms, which may cancel, and grows with their number.
            terms = operands[0].size / max(result.size, 1)
            size = np.abs(interpreter.evaluate(op, [np.abs(operand) for operand in operands])[0]) * max(
                1, terms**0.5 / 8
            )
        # Arithmetic on small whole numbers and the like is exact in any dtype.
        short = declared if declared.itemsize < 8 else np.dtype(np.complex64 if declared.kind == "c" else np.float32)
        error = size * float(ml_dtypes.finfo(declared).eps) * self._generator.uniform(-2, 2, result.shape)
        return [np.where((result.astype(short) == result) | ~np.isfinite(error), result, result + error)]
