"""Record one call for a self-test, which repeats it on the target."""

import math
from dataclasses import dataclass

import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.interpreter import measures
from tfcompile_py.interpreter.sampling import sample_arguments
from tfcompile_py.ir import Program


@dataclass(frozen=True)
class Recording:
    feeds: list[np.ndarray]
    fetches: list[np.ndarray]
    tolerances: list[tuple[float, float]]  # Relative and absolute, for each fetch.


def record_check(program: Program) -> Recording:
    """Seeded feeds, and the interpreter's results from the initial state."""
    signature = program.signature
    zeros = {
        index: np.zeros(variable.shape, variable.dtype)
        for index, variable in enumerate(signature.variables, len(signature.feeds))
        if variable.initial is None
    }
    arguments = next(sample_arguments(program, np.random.default_rng(0), zeros))
    fetches = interpreter.run(program, arguments)[: len(signature.fetches)]
    exact = interpreter.run(program, arguments, wide=True)
    tolerance_of, random = measures.Tolerances(program), measures.random_values(program)
    tolerances = []
    for value, fetch, precise in zip(program.body.results, fetches, exact, strict=False):
        relative = tolerance_of(value)
        # The target rounds differently, and may stray a few times as far from the exact result as the interpreter.
        gaps = measures.distance(fetch, precise) if relative and fetch.shape == precise.shape else np.zeros(0)
        absolute = relative * measures.typical_size(fetch) + 4 * float(gaps[np.isfinite(gaps)].max(initial=0))
        tolerances.append((0.0, math.inf) if value in random else (relative, absolute))
    return Recording(arguments[: len(signature.feeds)], fetches, tolerances)
