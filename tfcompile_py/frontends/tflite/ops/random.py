"""Random numbers. As for TensorFlow's stateful ops, they come from the model's own generator, whatever the seeds."""

from collections.abc import Sequence

import numpy as np

from tfcompile_py.frontends.tflite.builder import Builder
from tfcompile_py.frontends.tflite.node import Node, dtype_of, require
from tfcompile_py.frontends.tflite.ops.reductions import first_extreme
from tfcompile_py.frontends.tflite.ops.rules import lowers
from tfcompile_py.ir import Value

_DISTRIBUTIONS = {"RANDOM_UNIFORM": "UNIFORM", "RANDOM_STANDARD_NORMAL": "NORMAL"}


def _draw(w: Builder, distribution: str, shape: Sequence[int]) -> Value:
    operands = w.constant(0, np.float32), w.constant(1, np.float32), w.constant(np.array(shape, np.int64))
    return w.op("rng", *operands, shape=shape, dtype=np.float32, rng_distribution=distribution)


@lowers(*_DISTRIBUTIONS)
def random(n: Node) -> Value:
    return _draw(n.w, _DISTRIBUTIONS[n.operator.name], n.ints(0))


@lowers("MULTINOMIAL")
def multinomial(n: Node) -> Value:
    """The largest logit, once each has had Gumbel noise added."""
    w, logits = n.w, n.real(0)
    batch, classes = logits.shape
    require(classes > 0, "it has no classes")
    waits = w.op("negate", w.op("log", _draw(w, "UNIFORM", (batch, n.number(1), classes))))
    noisy = w.subtract(w.expand(logits, 1), w.op("log", waits))
    return w.convert(first_extreme(w, "maximum", noisy, 2), dtype_of(n.output))
