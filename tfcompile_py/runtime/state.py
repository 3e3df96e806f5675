"""A model's variables, as users see them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfcompile_py.artifacts.wording import describe_shape
from tfcompile_py.errors import InputError
from tfcompile_py.runtime import arguments
from tfcompile_py.runtime.engine import Engine


class State(Mapping[str, np.ndarray]):
    """Reading a variable gives a read-only copy of it; assigning to it sets it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __iter__(self) -> Iterator[str]:
        return iter(self._engine.variables)

    def __len__(self) -> int:
        return len(self._engine.variables)

    def _unknown(self, name: str) -> str:
        return f"there is no variable {name!r}; the variables are {arguments.listed(self)}"

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._engine.variables:
            raise KeyError(self._unknown(name))
        with self._engine.lock:
            value = self._engine.variables[name].copy()
        value.flags.writeable = False  # Otherwise `state["v"][0] = 1` would change the copy and nothing else.
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, values: Mapping[str, Any]) -> None:
        """Set several variables, or none if one of the values does not fit."""
        arrays = {}
        for name, value in values.items():
            if name not in self._engine.variables:
                raise InputError(self._unknown(name))
            variable = self._engine.variables[name]
            arrays[name] = arguments.convert(value, variable.dtype, f"variable {name!r}")
            if arrays[name].shape != variable.shape:
                found = describe_shape(arrays[name].shape)
                raise InputError(f"variable {name!r} has shape {describe_shape(variable.shape)}, not {found}")
        with self._engine.lock:
            for name, array in arrays.items():
                self._engine.variables[name][...] = array

    def __repr__(self) -> str:
        return f"State({dict(self)})"
