"""What quantizing costs: the error against the float model, and the layers that cause it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.interpreter import measures
from tfcompile_py.ir.dtypes import is_inexact
from tfcompile_py.passes.quantizing import each_layer_alone
from tfcompile_py.variants.quantized import QuantizedSource
from tfcompile_py.verification.report import Loss
from tfcompile_py.verification.trials import Arrays, Trial

_LISTED_LAYERS = 5


class Losses:
    """Stands between the trials and the checker, which then judges the native code by the interpreter."""

    def __init__(self) -> None:
        self._squares: dict[str, np.ndarray] = {}  # For each fetch, the sums of its squared errors and values.
        self._by_layer: dict[str, float] | None = None

    def rejudged(self, trial: Trial, source: QuantizedSource, names: Sequence[str]) -> tuple[Trial, list[float]]:
        """The trial with the interpreter's results as the expected ones, and the error of each against the judge's."""
        results = interpreter.run(trial.program, trial.arguments)
        for name, got, want in zip(names, results, trial.expected, strict=True):
            self._squares[name] = self._squares.get(name, 0) + _squares(got, want)
        if self._by_layer is None:
            self._by_layer = _blame(trial, source)
        errors = [measures.largest_errors(got, want)[1] for got, want in zip(results, trial.expected, strict=True)]
        return replace(trial, expected=results), errors

    @property
    def loss(self) -> Loss:
        errors = {name: float(np.sqrt(error / (size or 1))) for name, (error, size) in self._squares.items()}
        by_layer = self._by_layer or {}
        worst = sorted(by_layer, key=by_layer.__getitem__, reverse=True)[:_LISTED_LAYERS]
        return Loss(errors, {node: by_layer[node] / sum(by_layer.values()) for node in worst if by_layer[node]})


def _squares(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """For integers, such as classes, each element that differs counts as wholly wrong."""
    if got.shape != want.shape:
        return np.ones(2)
    if not is_inexact(want.dtype):
        return np.array([np.count_nonzero(got != want), want.size], float)
    finite = np.isfinite(want)
    return np.array([np.square(x[finite]).sum() for x in (measures.distance(got, want), np.abs(want).astype(float))])


def _blame(trial: Trial, source: QuantizedSource) -> dict[str, float]:
    """Squared errors nearly add up, so each layer's share is what it causes when it alone is quantized."""
    assert source.recipe
    program = source.unquantized(trial.stream.stream if trial.stream else trial.program)
    shares: dict[str, float] = {}
    for node, alone in each_layer_alone(program, source.recipe, source.feeds_for(program)):
        whole = replace(trial.stream, stream=alone).program() if trial.stream else alone
        error = _relative_square(interpreter.run(whole, trial.arguments), trial.expected)
        shares[node] = shares.get(node, 0) + error
    return shares


def _relative_square(results: Arrays, expected: Arrays) -> float:
    squares = (_squares(got, want) for got, want in zip(results, expected, strict=True))
    return float(sum(error / (size or 1) for error, size in squares))
