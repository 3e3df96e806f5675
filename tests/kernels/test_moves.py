"""Transposes, gathers and running totals."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support.optimized import CPUS, check, noise, outline


@pytest.mark.parametrize("cpu", CPUS[::2])
@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [
        ((70, 131), (1, 0), "float32"),
        ((3, 5, 9, 37), (0, 3, 1, 2), "uint8"),
        ((6, 3, 150), (2, 1, 0), "float64"),
        ((2, 40, 33), (0, 2, 1), "bool"),
        ((50, 47), (1, 0), "complex64"),
    ],
)
def test_transposes(shape, order, dtype, cpu):
    x = (noise(*shape) * 2).round().astype(np.int32).astype(dtype)
    (name,) = outline(check(lambda x: x[::-1].transpose(order) if len(shape) > 2 else x.T, x, cpu=cpu))
    assert name.startswith("transpose to")


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_gathers_of_short_runs(dtype):
    x, fed = (abs(noise(7, 90, 3)) * 50).astype(dtype), np.arange(-5, 125, dtype=np.int32)[::-1].copy()

    def network(x, fed):
        return [jnp.take(x, indices, 1, mode="clip") for indices in (fed, np.arange(140) * 2 // 3 % 90)]

    assert outline(check(network, x, fed)) == ["take 7x130x3", "take 7x140x3"]


def running(x, combine, start, axis, is_backwards=False, is_exclusive=False):
    window, padding = [1] * x.ndim, [(0, 0)] * x.ndim
    window[axis], reach = x.shape[axis], x.shape[axis] - 1 + is_exclusive
    padding[axis] = (0, reach) if is_backwards else (reach, 0)
    return lax.reduce_window(x, np.array(start, x.dtype), combine, window, [1] * x.ndim, padding)


@pytest.mark.parametrize("cpu", CPUS[::2])
@pytest.mark.parametrize("is_backwards", [False, True])
@pytest.mark.parametrize("shape", [(9, 11, 1), (2, 1100, 1), (2, 40, 3), (1, 9, 1090)])
def test_running_totals(shape, is_backwards, cpu):
    def network(x, factors, counts):
        return (
            running(x, lax.add, 0, 1, is_backwards, is_exclusive=True),
            running(x, lax.max, -np.inf, 1, is_backwards),
            running(factors, lax.mul, 1, 1, is_backwards),
            running(counts, lax.add, 0, 1, is_backwards),
        )

    feeds = abs(noise(*shape)), 1 + noise(*shape).astype(float) / 50, np.int64(noise(*shape) * 1e12)
    assert "reduce_window" not in outline(check(network, *feeds, cpu=cpu))


@pytest.mark.parametrize("is_backwards", [False, True])
@pytest.mark.parametrize("is_exclusive", [False, True])
def test_running_totals_by_a_formula(is_backwards, is_exclusive):
    def combine(a, b):
        return lax.select(a == -np.inf, b, lax.max(a, b) + lax.log1p(lax.exp(-abs(a - b))))

    body = check(lambda x: running(x, combine, -np.inf, 1, is_backwards, is_exclusive), (6, 200))
    assert "reduce_window" not in outline(body)
