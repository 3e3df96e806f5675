"""Which ops and element types XLA has kernels for."""

from functools import cache
from typing import Any

from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

# isort: split
from tensorflow.python.eager import context
from tensorflow.python.framework import kernels


@cache
def _register_xla_kernels() -> None:
    """TensorFlow registers them when it first compiles something."""
    identity = tf.function(lambda x: tf.identity(x), jit_compile=True, autograph=False)
    with context.eager_mode(), tf.device("CPU:0"):
        identity.experimental_get_compiler_ir(tf.TensorSpec([]))(stage="hlo")


@cache
def xla_kernels(op: str) -> list[Any]:
    """Return the KernelDefs that XLA has for an op on the CPU."""
    _register_xla_kernels()
    return [
        kernel for kernel in kernels.get_registered_kernels_for_op(op).kernel if kernel.device_type == "XLA_CPU_JIT"
    ]


def rejected_types(op: tf.Operation) -> list[str]:
    """Name the element types of an op that keep all of XLA's kernels from running it."""
    rejections = []
    for kernel in xla_kernels(op.type):
        allowed = {constraint.name: constraint.allowed_values.list.type for constraint in kernel.constraint}
        used = ((name, dtype) for name in allowed for dtype in tf.nest.flatten(op.get_attr(name)))
        rejections.append([dtype.name for name, dtype in used if dtype.as_datatype_enum not in allowed[name]])
    rejections.sort(key=len)
    return sorted(set(rejections[0])) if rejections else []
