"""Sorts, lists of the largest and argmax, against the interpreter on the program as JAX wrote it."""

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

from tests.support.optimized import CPUS, check, noise, outline


def tied(dtype, *shape):
    """With many ties, and for floats every special value."""
    x = (noise(*shape) * 30).round()
    if np.dtype(dtype).kind in "iu":
        return (x.astype(np.int64) * (np.iinfo(dtype).max // 200 + 1)).astype(dtype)
    specials = np.float32([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, -np.inf, np.nan])
    return np.where(np.abs(x) > 40, specials[np.int32(np.abs(x)) % 8], x / 7).astype(dtype)


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "float16", ml_dtypes.bfloat16, "int8", "uint16", "int32", "int64"]
)
def test_every_type_sorts_stably(dtype):
    body = check(lambda x, y: (jnp.argsort(x), jnp.sort(y), lax.top_k(y, 9)), tied(dtype, 2, 700), tied(dtype, 5, 37))
    assert "sort" not in outline(body) and sum(name.startswith("sort ") for name in outline(body)) == 3


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("shape", [(40, 2, 1), (3, 33, 4), (1, 193, 3), (2, 1000, 1)])
def test_other_tensors_follow_the_key_along_any_axis(shape, cpu):
    def by_key(key, value, flags):
        return lax.sort((key, value, flags), 1, num_keys=1)[1:]

    key = tied(np.int32, *shape)
    key[0, shape[1] // 8 :] = key.max()  # Mostly padding.
    assert outline(check(by_key, key, shape, noise(*shape) > 0, cpu=cpu))[-1].startswith("sort ")


def test_two_keys_are_left_to_xla():
    assert "sort" in outline(check(lambda x, y: lax.sort((x, y), num_keys=2), tied(np.int32, 90), (90,)))


def test_the_start_of_a_long_sort_uses_a_heap():
    assert outline(check(lambda x: lax.top_k(x, 7), tied(np.float32, 3, 1001))) == ["chlo.top_k"]


@pytest.mark.parametrize("cpu", CPUS[:2])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize(("shape", "axis"), [((9, 21), 1), ((2, 5003), 1), ((2, 30, 19), 1)])
def test_argmax_finds_the_first_extreme_or_nan(shape, axis, dtype, cpu):
    x = tied(dtype, *shape)
    x[0], x[1] = np.nan_to_num(x[0]).clip(-3, 3), x[1].flat[0]
    assert "reduce" not in outline(check(lambda x: (x.argmax(axis), x.argmin(axis)), x, cpu=cpu))


def test_a_reduction_that_prefers_the_last_is_no_argmax():
    def last_largest(x):
        def choose(a, b):
            is_first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] > b[1]))
            return lax.select(is_first, a[0], b[0]), lax.select(is_first, a[1], b[1])

        positions = lax.broadcasted_iota(np.int32, x.shape, 1)
        return lax.reduce((x, positions), (np.int32(-(2**31)), np.int32(0)), choose, (1,))[1]

    assert "reduce" in outline(check(last_largest, np.int32(noise(4, 40))))
