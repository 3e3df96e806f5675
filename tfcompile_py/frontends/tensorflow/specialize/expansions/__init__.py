"""Rules that replace an op with ops that XLA has. docs/ops.md says how to add one."""

from tfcompile_py.frontends.tensorflow.specialize.expansions import (  # noqa: F401  # Importing a module adds its rules.
    arrays,
    audio,
    bounded_axes,
    corrections,
    fused,
    linalg,
    quantization,
    recurrent,
    resize,
    sampling,
    segments,
    sizes,
    slices,
    sparse,
    stateless,
    suppression,
    svd,
    tensor_arrays,
    tensor_lists,
    windows,
)
from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import RULES

__all__ = ["RULES"]
