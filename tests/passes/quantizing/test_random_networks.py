"""The random networks, quantized. Many have steps that magnify any error, so the judge is not the float model, but
the same quantize and dequantize ops interpreted in floats.

For more of them: python -m tests.passes.quantizing.test_random_networks FIRST COUNT
"""

import itertools
import sys

import numpy as np
import pytest

from tests.networks.generator import build, generate
from tests.support.objects import Built, source
from tests.support.sources import open_model
from tfcompile_py import claims, interpreter
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.passes.quantizing import Recipe, quantize_program, to_integers

GROUP = 10
# The recipe, whether it is calibrated, and the bytes that pass between layers.
MODES = [
    (Recipe("int8", quantizes_activations=True), True, np.uint8),
    (Recipe("int8", quantizes_activations=True), False, np.uint8),
    (Recipe("int8", quantizes_activations=True), True, np.int8),
    (Recipe("int4"), False, np.uint8),
    (Recipe("bf16"), False, np.uint8),
]


def distance(x, y):
    return np.linalg.norm(np.nan_to_num(x.astype(float) - y))


def faults(first):
    recipe, is_calibrated, byte = MODES[first // GROUP % len(MODES)]
    seeds = range(first, first + GROUP)
    networks, owners = [generate(seed, False) for seed in seeds], []
    feeds = [feed for network in networks for feed in network.feeds(0)]

    def together(*inputs):
        results = [build(network, *inputs[2 * index : 2 * index + 2]) for index, network in enumerate(networks)]
        owners[:] = [seed for seed, each in zip(seeds, results, strict=True) for _ in each]
        return list(itertools.chain(*results))

    program = open_model(tf.function(together, [tf.TensorSpec(x.shape) for x in feeds], autograph=False)).lower()
    marked = quantize_program(program, recipe, [feeds] * is_calibrated)
    lowered = to_integers(marked, byte)
    exact, wanted, interpreted = (interpreter.run(each, feeds) for each in (program, marked, lowered))
    native = Built(source(claims.optimize(lowered)))(*feeds)
    for seed, plain, want, *outcomes in zip(owners, exact, wanted, interpreted, native, strict=True):
        # A tie that rounds the other way moves a result as quantizing itself does, but far more seldom.
        allowed = distance(want, plain) + 1e-3 * distance(want, 0) + 1e-5
        for backend, got in zip(("numpy", "native"), outcomes, strict=True):
            if not distance(got, want) <= allowed:
                yield f"seed {seed}, {recipe}, {backend}: off by {distance(got, want):.3g}, {allowed:.3g} allowed"


@pytest.mark.parametrize("first", [0, *(pytest.param(at, marks=pytest.mark.slow) for at in range(10, 50, GROUP))])
def test_quantized_networks(first):
    assert not list(faults(first))


if __name__ == "__main__":
    start, count = map(int, sys.argv[1:])
    for first in range(start, start + count, GROUP):
        print(first, *faults(first), sep="\n", flush=True)
