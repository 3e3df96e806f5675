"""Compile a TensorFlow graph ahead of time to one object file and one header."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tfcompile_py.errors import (
    ArtifactError,
    ConfigError,
    Error,
    GraphError,
    InputError,
    LimitError,
    TargetError,
    UnsupportedError,
)
from tfcompile_py.host.version import __version__ as __version__

if TYPE_CHECKING:
    from tfcompile_py.api import compile, load, verify
    from tfcompile_py.frontends.config import Config, Feed, Fetch, Variable
    from tfcompile_py.limits import Limits
    from tfcompile_py.runtime.model import Model
    from tfcompile_py.runtime.results import Results

__all__ = [
    "ArtifactError",
    "Config",
    "ConfigError",
    "Error",
    "Feed",
    "Fetch",
    "GraphError",
    "InputError",
    "LimitError",
    "Limits",
    "Model",
    "Results",
    "TargetError",
    "UnsupportedError",
    "Variable",
    "compile",
    "load",
    "verify",
]

# Each is imported on first use, so that the command line starts quickly and `load` stays light.
_HOMES = {
    **dict.fromkeys(("compile", "load", "verify"), "api"),
    **dict.fromkeys(("Config", "Feed", "Fetch", "Variable"), "frontends.config"),
    "Limits": "limits",
    "Model": "runtime.model",
    "Results": "runtime.results",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


class _FormerModule(ModuleType):
    """A module that released pickles name. It leads to the new one without importing that before it is needed."""

    home: str

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self.home), name)


def _keep_former_modules(homes: dict[str, str]) -> None:
    for former, home in homes.items():
        module = sys.modules[f"{__name__}.{former}"] = _FormerModule(f"{__name__}.{former}")
        module.home = f"{__name__}.{home}"
        parent, _, child = module.__name__.rpartition(".")
        setattr(sys.modules[parent], child, module)


_keep_former_modules(
    {
        "config": "frontends.config",
        "loader": "runtime",
        "loader.results": "runtime.results",
        "model": "runtime.model",
        "signature": "ir.signature",
    }
)
