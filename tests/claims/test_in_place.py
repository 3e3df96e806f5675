import jax
import jax.numpy as jnp
import pytest
from jax import lax

from tests.support.optimized import check, conv, noise


def overwriting(block):
    return [op.attributes["task"].overwrites is not None for op in block.ops if op.name == "claimed"]


@pytest.mark.parametrize("rows", [5, 147])
def test_a_residual_sum_replaces_its_shortcut(rows):
    def network(x):
        shortcut = x @ noise(24, 128)
        return jax.nn.gelu(jnp.tanh(shortcut @ noise(128, 96) / 9) @ noise(96, 128)) + shortcut

    assert overwriting(check(network, (rows, 24), tolerance=3e-5)) == [False, False, True]


@pytest.mark.parametrize(
    "rest",
    [
        lambda x, y: (conv(x, noise(1, 1, 32, 32)) + y, y),  # It is fetched.
        lambda x, y: conv(y, noise(2, 2, 32, 32)) + y,  # Neighbours read it too.
        lambda x, y: conv(x, noise(6, 6, 32, 32)) + y,  # The result holds partial sums.
        lambda x, y: (conv(x, noise(1, 1, 32, 32)) + y, conv(y, noise(1, 1, 32, 8))),  # That might run later.
    ],
)
def test_what_is_still_needed_is_kept(rest):
    body = check(lambda x: rest(x, jax.nn.softmax(x)), (1, 7, 7, 32), tolerance=3e-5)
    assert not any(overwriting(body))


def test_a_loop_updates_its_state_in_place():
    def network(x):
        return lax.fori_loop(0, 5, lambda _, state: jnp.tanh(state) * x + 1, x)

    (loop,) = (op for op in check(network, (4, 64)).ops if op.name == "while")
    assert overwriting(loop.regions[1]) == [True]
