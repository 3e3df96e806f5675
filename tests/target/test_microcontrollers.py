"""Kernels and packed workspaces on emulated boards, against the interpreter and this machine's bits."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.kernels.test_element_types import LAYERS, WEIGHTS, depthwise, integers
from tests.support.boards import build, run_on, scheduled
from tests.support.objects import Built
from tests.support.optimized import assert_near, conv, noise, pool
from tests.support.toolchains import MICROCONTROLLERS
from tfcompile_py import interpreter

EVERY_BOARD = [pytest.param(name, marks=pytest.mark.slow) for name in MICROCONTROLLERS]
WITH_KERNELS = ["cortex-m4", "cortex-m55"]


def requantized(sums, zero=-128, low=-128, high=127, dtype=np.int8):
    """Scales that are powers of two, so that there are many ties."""
    scales = np.float32(2.0) ** -integers(np.int8, sums.shape[-1], low=7, high=11)
    clamped = jnp.minimum(jnp.maximum(sums.astype(np.float32) * scales, low - zero), high - zero)
    return (jnp.round(clamped).astype(np.int32) + zero).astype(dtype)


def layer(x, taps, filters=None, zero=-128, limits=(-128, 127), **options):
    """With no filters, depthwise."""
    shape = (*taps, x.shape[-1], filters) if filters else (*taps, 1, x.shape[-1])
    weights = jnp.int32(integers(np.int8, *shape))
    sums = (conv if filters else depthwise)(x.astype(np.int32) + 5, weights, **options)
    return requantized(sums + integers(np.int16, shape[-1]), zero, *limits)


def network(x):
    """Results that grow, shrink and keep their size, lying over operands of which some are needed again."""
    x = layer(x, (3, 3), 8, zero=3)
    x = layer(layer(x, (3, 3), zero=-7, limits=(-7, 90)), (1, 1), 22, zero=0)
    skipped = layer(x, (3, 2), 6, zero=11, dilation=2)
    x = layer(layer(skipped, (2, 3), 9, zero=1, padding=[(3, 0), (0, 4)]), (3, 5), 6, zero=2, padding="VALID")
    x = jnp.maximum(x, skipped[:, :, 1:-1])
    x = lax.reduce_window(x, np.int8(-128), lax.max, (1, 3, 3, 1), (1, 1, 1, 1), "SAME")
    x = layer(layer(x, (1, 1), 35, zero=-1), (5, 5), zero=4, stride=2)
    x = layer(jnp.flip(x, 1), (1, 1), 7, zero=0, stride=2)
    return [x]


@pytest.fixture(scope="module")
def image_network():
    feeds = [integers(np.int8, 2, 13, 11, 3)]
    routine, program = scheduled(network, feeds)
    return routine, feeds, interpreter.run(program, feeds)


@pytest.mark.parametrize("name", [*WITH_KERNELS, *(row for row in EVERY_BOARD if row.values[0] not in WITH_KERNELS)])
def test_a_network_has_the_hosts_bits(name, image_network, tmp_path):
    routine, feeds, expected = image_network
    assert len(np.unique(expected[0])) > 20
    assert_near(Built(routine)(*feeds), expected)
    assert_near(run_on(name, routine, feeds, tmp_path), expected)


def test_a_chain_of_layers_needs_little_more_than_one_image():
    def chain(x):
        for _ in range(2):
            x = layer(layer(layer(x, (3, 3)), (1, 1), 16), (3, 3), 16)
        return layer(x, (1, 1), 1)

    image = integers(np.int8, 1, 64, 8, 16)
    routine, _ = scheduled(chain, [image])
    assert image.nbytes < build(routine, "cortex-m55").layout.workspace_bytes < 1.3 * image.nbytes


@pytest.mark.parametrize("name", EVERY_BOARD)
def test_bytes_give_exact_sums(name, tmp_path):
    def layers(*feeds):
        results = []
        for (function, _, right, _), unsigned, signed in zip(LAYERS.values(), feeds[::2], feeds[1::2], strict=True):
            weights, offset = integers(np.int8, *right), integers(np.uint8, *right)
            weights[..., 0], offset[..., 0] = -128, 255
            results.append(function(unsigned.astype(np.int32) - 3, jnp.int32(weights)))
            results.append(function(signed.astype(np.int32) + 7, jnp.int32(offset) - 100))
        return results

    feeds = [integers(dtype, *left) for _, left, _, _ in LAYERS.values() for dtype in (np.uint8, np.int8)]
    routine, program = scheduled(layers, feeds)
    assert_near(run_on(name, routine, feeds, tmp_path), interpreter.run(program, feeds))


@pytest.mark.parametrize("name", EVERY_BOARD)
def test_rounding_saturates_and_goes_to_even(name, tmp_path):
    def roundings(x):
        limits = [(0, 255), (-131, 124), (-2.5, 6.5), (0, 0), (-32768, 32767)]
        return [jnp.round(jnp.minimum(jnp.maximum(x * 0.5, low), high)).astype(np.int32) for low, high in limits]

    feeds = [np.float32([*range(-301, 600), 1e10, -1e10, np.inf, -np.inf, 65535, -65537])]
    routine, program = scheduled(roundings, feeds)
    assert_near(run_on(name, routine, feeds, tmp_path), interpreter.run(program, feeds))


@pytest.mark.parametrize("name", EVERY_BOARD)
def test_floats_narrow_weights_and_a_tied_table(name, tmp_path):
    table = integers(np.int8, 70, 64)

    def layers(image, deep, tokens, codes):
        x = conv(image, WEIGHTS["int8"][1]((3, 3, 5, 18)), stride=2)
        x = pool(depthwise(x, WEIGHTS["bf16"][1]((3, 3, 1, 18))), 3, 1)
        x = conv(conv(pool(x, 2, 1, initial=0.5), noise(3, 3, 18, 1)), noise(1, 1, 1, 7))
        rows = (jnp.asarray(table).astype(np.float32) * 0.25)[tokens]
        tied = codes.astype(np.int32) @ jnp.asarray(table).astype(np.int32).T
        return x.sum(axis=(1, 2)), deep @ noise(2100, 9), deep[:, :50].T @ deep[:, 50:73], rows, tied

    feeds = [noise(2, 9, 10, 5), noise(3, 2100), np.int32([0, 69, 33]), integers(np.int8, 1, 64)]
    routine, program = scheduled(layers, feeds)
    assert_near(run_on(name, routine, feeds, tmp_path), interpreter.run(program, feeds, wide=True), 1e-4)
