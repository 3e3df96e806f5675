"""Check rival implementations against one answer, then time them in turns."""

import os
import statistics
import time
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

Call = Callable[[], Any]  # Runs a model on its inputs and returns its one output.

TOLERANCE = 1e-3  # Of the largest expected magnitude. bfloat16 arithmetic misses it.
TURN_SECONDS = 0.02
MINIMUM_TURNS = 9


class WrongOutput(Exception):
    pass


def check(name: str, call: Call, expected: np.ndarray, tolerance: float) -> None:
    """Call twice, so that state left behind by the first call shows."""
    for _ in range(2):
        actual = np.asarray(call())
        if actual.shape != expected.shape:
            raise WrongOutput(f"{name} returned shape {actual.shape}, not {expected.shape}")
        error = np.abs(actual.astype(complex) - expected).max() / np.abs(expected.astype(complex)).max()
        if not error <= tolerance:
            raise WrongOutput(f"{name} is off by {error:.1e} of the largest output")


def race(
    calls: Mapping[str, Call], expected: np.ndarray, seconds: float, tolerance: float = TOLERANCE
) -> dict[str, float]:
    """Return each call's median seconds. Taking turns spreads the machine's drift over all of them."""
    for name, call in calls.items():
        check(name, call, expected, tolerance)
    timers = {name: timeit.Timer(call) for name, call in calls.items()}
    once = {name: min(timer.repeat(3, 1)) for name, timer in timers.items()}
    repeats = {name: max(1, round(min(TURN_SECONDS, seconds) / cost)) for name, cost in once.items()}
    turns = max(MINIMUM_TURNS, round(seconds / max(TURN_SECONDS, min(once.values()))))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(turns):
        for name, timer in timers.items():
            if len(os.sched_getaffinity(0)) > 1:
                time.sleep(min(TURN_SECONDS, seconds))  # Let the last runtime's workers stop spinning.
            calls[name]()  # Bring its weights back into the caches.
            samples[name].append(timer.timeit(repeats[name]) / repeats[name])
    return {name: statistics.median(values) for name, values in samples.items()}


@contextmanager
def pinned(cores: Sequence[int]) -> Iterator[None]:
    """Keep this thread, and the threads that it starts meanwhile, on `cores`."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
