"""A rule for each operator, by family."""

from tfcompile_py.frontends.tflite.ops import (  # noqa: F401 (each adds its rules to the table)
    control,
    detection,
    elementwise,
    indexing,
    layers,
    random,
    recurrent,
    reductions,
    resize,
    shapes,
    slices,
    stablehlo,
)
from tfcompile_py.frontends.tflite.ops.rules import RULES, obstacle

__all__ = ["RULES", "obstacle"]
