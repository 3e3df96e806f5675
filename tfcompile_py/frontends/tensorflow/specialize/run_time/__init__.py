"""How each op treats axes whose size is known only at run time. docs/run-time-sizes.md says how to add a row."""

import importlib
import pkgutil

from tfcompile_py.frontends.tensorflow.specialize.run_time.table import TABLE

__all__ = ["TABLE"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")  # Importing a module adds its rows.
