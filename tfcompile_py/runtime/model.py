"""The callable model that `compile` and `load` return."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfcompile_py.artifacts.artifact import Artifact
from tfcompile_py.artifacts.outputs import Outputs
from tfcompile_py.artifacts.wording import describe_target, describe_type
from tfcompile_py.artifacts.writing import write_files
from tfcompile_py.errors import ArtifactError
from tfcompile_py.ir.signature import Port
from tfcompile_py.runtime import backends
from tfcompile_py.runtime.caller import Caller
from tfcompile_py.runtime.engine import Engine
from tfcompile_py.runtime.results import Results
from tfcompile_py.runtime.state import State


class Model:
    """Call it with the feeds, by position or by name, and optionally `out=`. It returns the fetches.

    Any number of threads may call it at once; the calls of a model with state take turns.
    """

    # Python looks `__call__` up on the class. As a slot, it leads straight to each model's own built-in function.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Results]

    def __init__(self, engine: Engine, key: str | None = None, inputs: Iterable[Path] = ()) -> None:
        self._engine = engine
        self._key = engine.artifact.layout.routines[0].key if key is None else key
        self._inputs = [path.absolute() for path in inputs]
        caller = Caller(engine, self._key)
        self._variants = list(caller.signatures.values())
        call = engine.accelerate(list(caller.signatures), caller.results_type, caller)
        self.__call__ = _in_turn(engine, call) if engine.state else call
        self.__signature__ = inspect.signature(caller)  # Task frameworks ask, and `inspect` cannot see through a slot.

    @property
    def backend(self) -> str:
        """What runs the model: "native", "numpy" or "jax"."""
        return self._engine.backend

    @property
    def feeds(self) -> tuple[Port, ...]:
        """Each has a `name`, `dtype` and `shape`, where -1 is the batch. With several shapes, these are the first."""
        return self._variants[0].tensors

    @property
    def fetches(self) -> tuple[Port, ...]:
        return self._variants[0].fetches

    @functools.cached_property
    def signatures(self) -> Mapping[str, "Model"]:
        """A model for each signature that was compiled. They share weights and state."""
        keys = dict.fromkeys(routine.key for routine in self._engine.artifact.layout.routines)
        return {key: Model(self._engine, key, self._inputs) for key in keys}

    @property
    def state(self) -> State:
        """The variables that are kept between calls, by name."""
        return State(self._engine)

    def reset(self) -> None:
        """Give the variables and the random state their initial values."""
        with self._engine.lock:
            self._engine.reset()

    def save(self, directory: str | os.PathLike[str], *, cpp_class: str | None = None, shared: bool = False) -> None:
        """Write the header, the object and the manifest. The state is saved as it began, not as it is now."""
        if self._engine.fallback_reason:
            raise ArtifactError(f"there is no native code to save: {self._engine.fallback_reason}")
        outputs = Outputs(Path(directory), shared=shared, cpp_class=cpp_class)
        write_files(outputs.render(self._engine.artifact), self._inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        with self._engine.lock:
            state = [array.copy() for array in self._engine.state]
        artifact = dataclasses.replace(self._engine.artifact, steps=())
        return _unpickle, (artifact, self.backend, self._key, state)

    def __repr__(self) -> str:
        artifact = self._engine.artifact
        calls = [
            f"{routine.key}({_ports(routine.signature.tensors)}) -> ({_ports(routine.signature.fetches)})"
            for routine in sorted(artifact.layout.routines, key=lambda routine: routine.key != self._key)
        ]
        where = f"native code for {describe_target(artifact.targets)}" if self.backend == "native" else self.backend
        threads = f", {artifact.layout.threads} threads" if artifact.layout.threads > 1 else ""
        return f"<tfcompile_py.Model {artifact.name!r}: {' | '.join(calls)}; {where}{threads}>"


def _ports(ports: Sequence[Port]) -> str:
    return ", ".join(f"{port.name}: {describe_type(port)}" for port in ports)


def _in_turn(engine: Engine, call: Callable[..., Results]) -> Callable[..., Results]:
    def locked(*positional: Any, **named: Any) -> Results:
        with engine.lock:
            return call(*positional, **named)

    return locked


def _unpickle(artifact: Artifact, backend: str, key: str, state: Sequence[np.ndarray]) -> Model:
    engine = backends.start(artifact, backend)
    for array, value in zip(engine.state, state, strict=False):
        array[...] = value
    return Model(engine, key)
