"""Every kind of arithmetic goes through the same loop nests."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from tests.support.optimized import CPUS, check, conv, noise, outline, pool, stored_bytes


def integers(dtype, *shape, low=None, high=None):
    limits = np.iinfo(dtype)
    generator = np.random.default_rng(shape)
    return generator.integers(limits.min if low is None else low, high or limits.max + 1, shape).astype(dtype)


def depthwise(x, w, **options):
    return conv(x, w, groups=x.shape[-1], **options)


# The function, the shapes of its operands, and how its kernel's name begins.
LAYERS = {
    "vector": (jnp.matmul, (1, 64), (64, 150), "matmul"),
    "matrix": (jnp.matmul, (23, 96), (96, 37), "matmul"),
    "odd depth": (jnp.matmul, (5, 35), (35, 70), "matmul"),
    "transposed left": (lambda x, w: x.T @ w, (33, 6), (33, 40), "matmul"),
    "first layer": (lambda x, w: conv(x, w, stride=2), (1, 9, 10, 3), (3, 3, 3, 40), "conv"),
    "one channel": (lambda x, w: conv(x, w, dilation=2), (2, 9, 10, 1), (5, 3, 1, 70), "conv"),
    "grouped": (lambda x, w: conv(x, w, groups=2), (1, 5, 6, 32), (2, 2, 16, 36), "conv"),
    "spaced": (lambda x, w: conv(x, w, padding=[(1, 2)] * 2, spacing=2), (1, 4, 5, 8), (3, 3, 8, 17), "conv"),
    "depthwise": (depthwise, (2, 6, 17, 120), (3, 3, 1, 120), "depthwise"),
    "depthwise, tall": (lambda x, w: depthwise(x, w, stride=2), (1, 11, 7, 45), (6, 5, 1, 45), "depthwise"),
    "depthwise, one axis": (depthwise, (1, 20, 150), (7, 1, 150), "depthwise"),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_float64(layer):
    function, left, right, kernel = LAYERS[layer]
    x, w, bias = (np.random.default_rng(0).normal(size=shape) for shape in (left, right, right[-1:]))
    (name,) = outline(check(lambda x: jnp.maximum(function(x, w) + bias, 0), x, tolerance=1e-13))
    assert name.startswith(kernel)


def test_float64_with_fed_operands_layers_and_pools():
    x, y, deep, image = (np.random.default_rng(1).normal(size=s) for s in ((30, 50), (70, 50), (3, 2100), (1, 7, 7, 9)))

    def network(x, y, deep, image):
        pooled = jax.lax.reduce_window(image, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        return x @ y.T, x @ y[0], deep @ noise(2100, 9).astype(float), pooled

    names = outline(check(network, x, y, deep, image, tolerance=1e-12))
    assert sorted(name.split()[0] for name in names if name != "slice") == ["matmul", "matmul", "matmul", "pool"]


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("layer", LAYERS)
def test_bytes_give_exact_sums(layer, cpu):
    """The extreme values would saturate a sum of two products in 16 bits."""
    function, left, right, kernel = LAYERS[layer]
    unsigned, signed = integers(np.uint8, *left), integers(np.int8, *left)
    weights, offset = integers(np.int8, *right), integers(np.uint8, *right)
    unsigned[0], weights[..., 0], offset[..., 0] = 255, -128, 255

    def network(unsigned, signed):
        return (
            function(unsigned.astype(np.int32), jnp.int32(weights)) + integers(np.int16, right[-1]),
            function(signed.astype(np.int32) + 7, jnp.int32(offset) - 100),
        )

    assert [name.split()[0] for name in outline(check(network, unsigned, signed, cpu=cpu))] == [kernel] * 2


WEIGHTS = {
    "bf16": (2, lambda shape: jnp.asarray(noise(*shape).astype(ml_dtypes.bfloat16)).astype(np.float32)),
    "f16": (2, lambda shape: jnp.asarray(noise(*shape).astype(np.float16)).astype(np.float32)),
    "int8": (1, lambda shape: jnp.asarray(integers(np.int8, *shape)).astype(np.float32) * noise(shape[-1])),
    "uint8": (1, lambda shape: (jnp.asarray(integers(np.uint8, *shape)).astype(np.float32) - 97) * 0.01),
}


@pytest.mark.parametrize("cpu", CPUS[::2])
@pytest.mark.parametrize("layer", LAYERS)
def test_narrow_weights_are_widened_in_registers(layer, cpu):
    function, left, right, kernel = LAYERS[layer]
    body = check(lambda x: [function(x, make(right)) for _, make in WEIGHTS.values()], left, cpu=cpu)
    assert [name.split()[0] for name in outline(body)] == [kernel] * len(WEIGHTS)
    padded = np.prod(right[:-1]) * (right[-1] + 32)
    for size, (itemsize, _) in zip(stored_bytes(body), WEIGHTS.values(), strict=True):
        assert size <= itemsize * padded + 4 * (right[-1] + 32)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("layer", ["vector", "matrix", "grouped", "spaced"])
def test_nibbles_in_groups(layer, cpu):
    function, left, right, kernel = LAYERS[layer]
    grouped = (*right[:-2], right[-2] // 8, 8, right[-1])
    stored, scales = integers(np.int8, *grouped, low=-8, high=8), noise(*grouped[:-2], 1, right[-1])
    scales = scales.astype(ml_dtypes.bfloat16).astype(np.float32)
    body = check(lambda x: function(x, (jnp.asarray(stored).astype(np.float32) * scales).reshape(right)), left, cpu=cpu)
    assert outline(body)[0].startswith(kernel)
    assert stored_bytes(body)[0] <= np.prod(right[:-1]) * (right[-1] + 32) * (1 / 2 + 2 / 8) + 256


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_short_floats_reach_the_kernels_and_round_at_each_op(dtype):
    x, w, bias = (noise(*shape).astype(dtype) for shape in ((1, 8, 8, 9), (3, 3, 9, 20), (20,)))
    body = check(lambda x: jnp.maximum(conv(x, w) + bias, 0), x, tolerance=2e-2)
    assert [name.split()[0] for name in outline(body)] == ["convert", "conv"]


@pytest.mark.parametrize("cpu", CPUS)
def test_bytes_are_pooled_and_rounded(cpu):
    x = integers(np.uint8, 1, 9, 9, 70)

    def network(x):
        largest = jax.lax.reduce_window(x, np.uint8(0), jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        total = pool(x.astype(np.float32) - 3, 3, 2, combine=jax.lax.add, initial=0)
        mean = (jnp.round(jnp.minimum(jnp.maximum(total * 0.125, -3), 252)).astype(np.int32) + 3).astype(np.uint8)
        return largest, mean

    assert [name.split()[0] for name in outline(check(network, x, cpu=cpu))] == ["pool", "pool"]
