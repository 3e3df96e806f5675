"""What a model needs from a back end."""

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfcompile_py.artifacts.artifact import Artifact

_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()
_forking = threading.Lock()  # Keeps the set as it is during a fork.
_paused: list["Engine"] = []


class Engine(ABC):
    """Runs an artifact's routines, and holds the state that they share."""

    def __init__(self, artifact: Artifact, backend: str) -> None:
        self.artifact = artifact
        self.backend = backend
        self.fallback_reason = ""  # Why there is no object, if one was wanted.
        self.variables: dict[str, np.ndarray] = {}
        self.random: np.ndarray | None = None
        self.lock = threading.RLock()  # Held by whatever touches the state.
        with _forking:
            _engines.add(self)

    @property
    def state(self) -> list[np.ndarray]:
        """Every array that changes from call to call."""
        return [*self.variables.values(), *([] if self.random is None else [self.random])]

    @abstractmethod
    def run(
        self, index: int, batch: int, feeds: Sequence[np.ndarray], fetches: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """Fill `fetches` by running one routine, and return them with the bounded ones trimmed."""

    @abstractmethod
    def reset(self) -> None:
        """Give the state its initial values."""

    def accelerate(self, indices: Sequence[int], results_type: type, call: Callable[..., Any]) -> Callable[..., Any]:
        """Return the quickest function that behaves as `call` does for these routines."""
        return call


def leading_part(buffer: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """A bounded fetch lies densely at the start of its buffer."""
    return buffer.reshape(-1)[: np.prod(shape, dtype=np.int64)].reshape(shape)


def _pause() -> None:
    """A call updates the state in place, so a child that is forked during one would get it half done."""
    _forking.acquire()
    for engine in list(_engines):
        engine.lock.acquire()
        _paused.append(engine)


def _resume() -> None:
    while _paused:
        _paused.pop().lock.release()
    _forking.release()


def _resume_alone() -> None:
    """The old locks remember waiting threads that the child does not have."""
    while _paused:
        _paused.pop().lock = threading.RLock()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume_alone)
