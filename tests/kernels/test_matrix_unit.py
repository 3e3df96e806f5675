"""Products of bytes that are large enough for AMX. On other CPUs, they still test the vector kernels."""

import jax.numpy as jnp
import numpy as np
import pytest

from tests.kernels.test_element_types import integers
from tests.support.optimized import CPUS, check, conv, noise
from tfcompile_py.kernels import plan_claimed
from tfcompile_py.target import resolve_targets

# The function, the shapes of its operands, and how AMX reads the left one.
LAYERS = {
    "whole registers": (jnp.matmul, (64, 128), (128, 64), "in place"),
    "one register of rows": (jnp.matmul, (13, 192), (192, 75), "in place"),
    "short last register": (jnp.matmul, (77, 96), (96, 41), "in place"),
    "one register of columns": (jnp.matmul, (200, 48), (48, 11), "in place"),
    "odd depth": (jnp.matmul, (45, 131), (131, 100), "gathered"),
    "many weights": (jnp.matmul, (40, 1024), (1024, 300), "in place"),
    "batches": (jnp.matmul, (3, 33, 64), (3, 64, 50), "in place"),
    "odd number of registers": (conv, (1, 5, 43, 64), (3, 3, 64, 20), "in place"),
    "strided": (lambda x, w: conv(x, w, stride=2), (2, 6, 28, 32), (3, 2, 32, 48), "in place"),
    "short rows": (conv, (2, 7, 7, 80), (3, 3, 80, 33), "gathered"),
    "first layer": (lambda x, w: conv(x, w, stride=2), (1, 70, 61, 3), (7, 7, 3, 64), "gathered"),
    "grouped": (lambda x, w: conv(x, w, groups=2), (1, 4, 16, 128), (2, 2, 64, 72), "in place"),
}


def requantized(sums, scale, zero, dtype, low=None):
    limits = np.iinfo(dtype)
    scaled = jnp.minimum(jnp.maximum(sums.astype(np.float32) * scale, low or limits.min - zero), limits.max - zero)
    return (jnp.round(scaled).astype(np.int32) + zero).astype(dtype)


@pytest.mark.parametrize("layer", LAYERS)
def test_sums_are_exact(layer):
    function, left, right, reading = LAYERS[layer]
    unsigned, signed = integers(np.uint8, *left), integers(np.int8, *left)
    weights, offset = integers(np.int8, *right), integers(np.uint8, *right)
    scales = np.abs(noise(right[-1])) / 2000

    def network(unsigned, signed):
        sums = function(unsigned.astype(np.int32) - 9, jnp.int32(weights)) + integers(np.int16, right[-1])
        return requantized(sums, scales, 100, np.uint8), function(signed.astype(np.int32) + 7, jnp.int32(offset) - 100)

    first = next(op for op in check(network, unsigned, signed).ops if op.name == "claimed")
    (target,) = resolve_targets("x86_64-linux-gnu", "sapphirerapids")
    assert f"on the matrix unit, {reading}" in plan_claimed(first, target).notes[0]


@pytest.mark.parametrize("cpu", CPUS)
def test_rounding_to_bytes_saturates(cpu):
    """Ties, numbers that no integer holds, NaN, and a limit inside the bytes' range."""
    x = np.arange(-300, 300, 0.5, np.float32)[:1170].reshape(10, 117)
    x[:, :6] = [np.nan, np.inf, -np.inf, 3e9, -3e9, 40_000]

    def network(x):
        return requantized(x, 1, 3, np.uint8), requantized(x, 0.5, -20, np.int8, low=-7.5)

    with np.errstate(invalid="ignore"):
        assert [op.name for op in check(network, x, cpu=cpu).ops].count("claimed") == 2
