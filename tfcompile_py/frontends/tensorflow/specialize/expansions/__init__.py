"""Rules that replace an op with ops that XLA has. docs/ops.md says how to add one."""

import importlib
import pkgutil

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import RULES

__all__ = ["RULES"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")  # Importing a module adds its rules.
