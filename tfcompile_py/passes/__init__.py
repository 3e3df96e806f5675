"""Rewrites from `Program` to `Program`, the same for every target."""

from tfcompile_py.passes import (  # noqa: F401 (each adds its rules to the table)
    arithmetic,
    constants,
    control,
    layouts,
    narrow,
    orders,
    shapes,
    weights,
    windows,
)
from tfcompile_py.passes.rewriter import simplify

__all__ = ["simplify"]
