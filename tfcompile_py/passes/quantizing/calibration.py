"""Find the ranges and the means of tensors by running the float program on samples."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.errors import ConfigError
from tfcompile_py.interpreter.machine import Watcher
from tfcompile_py.ir import Op, Program, Value

Arrays = list[np.ndarray]


def run_in_turn(program: Program, samples: Iterable[Arrays], watch: Watcher | None = None) -> Iterator[Arrays]:
    """The fetches for each sample's feeds. State passes from one to the next, as it will between calls."""
    signature = program.signature
    state = [np.zeros(v.shape, v.dtype) if v.initial is None else v.initial for v in signature.variables]
    for feeds in samples:
        results = interpreter.run(program, [*feeds, *state], watch=watch)
        written = iter(results[len(signature.fetches) :])
        state = [old if v.readonly else next(written) for v, old in zip(signature.variables, state, strict=True)]
        yield results[: len(signature.fetches)]


class Seen(NamedTuple):
    low: float
    high: float
    total: np.ndarray  # Element by element.
    times: int


def observe(program: Program, wanted: Collection[Value], samples: Iterable[Arrays]) -> dict[Value, Seen]:
    """A tensor in a branch that no sample takes is left out."""
    seen: dict[Value, Seen] = {}

    def watch(op: Op, operands: Arrays, results: Arrays) -> Arrays:
        for value, array in zip([*op.operands, *op.results], [*operands, *results], strict=True):
            if value in wanted and array.size:
                low, high = float(array.min()), float(array.max())
                if not np.isfinite([low, high]).all():
                    raise ConfigError(
                        f"the calibration data gives NaN or infinity at node '{op.location}', which no integer holds. "
                        "Use samples like the real inputs, or name the node in --keep_float"
                    )
                least, most, total, times = seen.get(value, (low, high, 0, 0))
                seen[value] = Seen(min(least, low), max(most, high), total + array, times + 1)
        return results

    for _ in run_in_turn(program, samples, watch):
        pass
    return seen
