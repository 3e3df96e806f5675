"""The run-time sizes of a rule's input."""

from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import Array, Padded, like, run_time_axes
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


def bounded_axes(x: Array) -> list[int]:
    return run_time_axes(x) if isinstance(x, Padded) else []


def sized_like(x: Array, result: tf.Tensor) -> Array:
    return like(x, result)
