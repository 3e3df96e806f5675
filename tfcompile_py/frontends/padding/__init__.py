"""Make a program with named sizes static: tensors are padded to their bounds, and masked wherever padding would count.

This serves the formats that are read op by op. TensorFlow's graphs are padded before its bridge, in `specialize`.
"""

from tfcompile_py.frontends.padding import combining, control, moving  # noqa: F401 (each adds its rules to the table)
from tfcompile_py.frontends.padding.padder import Padder

__all__ = ["Padder"]
