import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support.optimized import CPUS, check, conv, noise, outline, pool

PLAIN = [
    ((1, 15, 13, 3), (3, 3, 3, 20), {"stride": 2}),
    ((2, 9, 9, 5), (2, 4, 5, 33), {"padding": "VALID", "dilation": 2}),
    ((1, 8, 7, 6), (3, 3, 6, 16), {"padding": [(-1, 3), (4, -2)]}),
    ((1, 8, 7, 12), (3, 2, 4, 18), {"groups": 3}),
    ((1, 9, 8, 20), (3, 3, 20, 2), {}),
    ((2, 40, 7), (5, 7, 19), {"dilation": 3}),
    ((1, 4, 5, 6, 3), (2, 3, 2, 3, 9), {}),
    ((1, 5, 6, 7), (4, 3, 7, 18), {"spacing": 2, "padding": [(2, 2), (1, 2)]}),
    ((1, 4, 3, 5), (2, 2, 5, 6), {"spacing": 3, "stride": 2, "dilation": 2, "padding": [(3, 1), (2, 4)]}),
]
DEPTHWISE = [
    ((1, 9, 31, 20), 3, {}),
    ((2, 10, 9, 48), 3, {"stride": 2}),
    ((1, 3, 2, 150), 5, {}),
    ((1, 8, 40, 7), 3, {"dilation": 9}),
]


@pytest.mark.parametrize("cpu", CPUS[:2])
@pytest.mark.parametrize(("image", "weights", "geometry"), PLAIN)
def test_convolution(image, weights, geometry, cpu):
    def layer(x):
        return jnp.clip(conv(x, noise(*weights), **geometry) + noise(weights[-1]), 0, 6)

    (name,) = outline(check(layer, image, cpu=cpu))
    assert name.startswith("conv")


def test_fed_filters():
    assert len(outline(check(conv, (1, 7, 6, 5), (3, 3, 5, 21)))) == 1
    assert len(outline(check(lambda x, w: conv(x, w, groups=20), (1, 7, 6, 20), (3, 3, 1, 20)))) == 1


@pytest.mark.parametrize("cpu", CPUS[::2])
@pytest.mark.parametrize(("image", "taps", "geometry"), DEPTHWISE)
def test_depthwise(image, taps, geometry, cpu):
    channels = image[-1]

    def layer(x):
        return jax.nn.silu(conv(x, noise(taps, taps, 1, channels), groups=channels, **geometry) + noise(channels))

    (name,) = outline(check(layer, image, cpu=cpu))
    assert name.startswith("depthwise")


def test_depthwise_with_a_multiplier():
    assert outline(check(lambda x: conv(x, noise(3, 3, 1, 18), groups=6), (1, 6, 6, 6)))[-1].startswith("depthwise")


def test_max_pool_passes_nan_on():
    image = noise(1, 9, 20, 18)
    image[0, 4, 5, 17] = np.nan
    assert outline(check(lambda x: pool(x, 3, 2), image)) == ["pool maximum 3x3 -> 1x5x10x18"]


def test_zero_padding_takes_part_in_a_max_pool():
    def layer(x):
        return pool(jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), 3, 2, "VALID")

    assert outline(check(layer, -np.abs(noise(1, 9, 9, 8)))) == ["pool maximum 3x3 -> 1x5x5x8"]


def test_average_pool():
    assert len(outline(check(lambda x: pool(x, 2, 1, combine=lax.add, initial=0) / 3, (2, 6, 7, 24)))) == 1


@pytest.mark.parametrize("side", [7, 36])
def test_mean_over_positions(side):
    assert outline(check(lambda x: x.mean((1, 2)), (2, side, side, 24))) == [f"add down 2x{side**2}x24"]


@pytest.mark.parametrize("cpu", CPUS[:2])
@pytest.mark.parametrize(
    ("image", "filters", "padding"),
    [((1, 14, 13, 70), 50, "SAME"), ((2, 9, 10, 128), 128, "SAME"), ((3, 50, 53, 40), 48, "VALID")],
)
def test_winograd(image, filters, padding, cpu):
    def layer(x):
        return jax.nn.relu(conv(x, noise(3, 3, image[-1], filters), padding=padding) + noise(filters))

    (name,) = outline(check(layer, image, cpu=cpu, tolerance=3e-5))
    assert name.startswith("winograd")


def test_winograd_can_be_turned_off():
    (name,) = outline(check(lambda x: conv(x, noise(3, 3, 64, 64)), (1, 14, 14, 64), winograd=False))
    assert name.startswith("conv")


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 2)])
def test_an_inverted_residual_block_runs_in_strips(stride, dilation):
    def block(x):
        wide = jax.nn.relu(conv(x, noise(1, 1, 8, 72)))
        wide = jax.nn.relu(conv(wide, noise(3, 3, 1, 72), stride, dilation=dilation, groups=72))
        return conv(wide, noise(1, 1, 72, 8)) + x[:, ::stride, ::stride]

    first, *_ = outline(check(block, (2, 46, 43, 8)))
    assert " + depthwise" in first


def test_strips_with_many_tiles_in_a_row():
    def block(x):
        return conv(conv(x, noise(1, 1, 4, 96)), noise(3, 3, 1, 96), 2, groups=96)

    (name,) = outline(check(block, (2, 7, 200, 4)))
    assert " + depthwise" in name


def test_a_stem_and_its_pool_run_in_strips():
    (name,) = outline(check(lambda x: pool(jax.nn.relu(conv(x, noise(5, 5, 3, 64), 2)), 3, 2), (3, 99, 101, 3)))
    assert " + pool" in name


def test_branches_write_straight_into_their_concatenation():
    def module(x):
        inner = jnp.concatenate([conv(x, noise(1, 3, 10, 20)), pool(x, 3, 1)], -1)
        return jnp.concatenate([jax.nn.relu(conv(x, noise(1, 1, 10, 7))), x, inner], -1)

    (name,) = outline(check(module, (2, 6, 5, 10)))
    assert name.count(" | ") == 3


def test_a_pad_that_a_pool_absorbs_leaves_the_layer_before_it_claimed():
    def network(x):
        return pool(
            jnp.pad(jnp.maximum(conv(x, noise(3, 3, 3, 16)), 0), [(0, 0), (1, 1), (1, 1), (0, 0)]), 3, 2, "VALID"
        )

    assert [name.split()[0] for name in outline(check(network, (1, 12, 12, 3)))] == ["conv", "pool"]
