import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support.objects import lower
from tfcompile_py import InputError, interpreter
from tfcompile_py.interpreter import sampling

TABLE = np.arange(50, dtype=np.float32)
IDS, FLOATS = np.zeros(400, np.int32), np.zeros((4, 4), np.float32)


def sample(function, *examples, seed=0):
    program = lower(function, *examples)
    arguments = next(sampling.sample_arguments(program, np.random.default_rng(seed)))
    assert all(np.isfinite(result).all() for result in interpreter.run(program, arguments))
    return arguments


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.float32])
def test_indices_cover_their_table(dtype):
    (ids,) = sample(lambda ids: jnp.asarray(TABLE)[ids.astype(np.int32)], IDS.astype(dtype))
    assert set(ids.tolist()) == set(range(50))


def test_indices_stay_in_range_after_arithmetic_in_a_loop():
    def lookups(ids):
        return lax.scan(lambda total, index: (total + jnp.asarray(TABLE)[index * 4], None), np.float32(0), ids)[0]

    assert 0 < sample(lookups, IDS)[0].max() <= 12


def test_draws_avoid_what_is_undefined():
    assert sample(lambda divisor: 100 // divisor, IDS)[0].all()
    assert (sample(jnp.log, FLOATS)[0] > 0).all()
    assert (np.linalg.eigvalsh(sample(jnp.linalg.cholesky, FLOATS)[0]) > 0).all()
    assert (sample(jnp.tanh, FLOATS)[0] < 0).any()
    _, low, high = sample(lambda x, low, high: lax.clamp(low, x, high), FLOATS, FLOATS, FLOATS)
    assert (low < high).all()


def test_loops_must_end(monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_ITERATIONS", 50)
    assert (sample(lambda x: lax.while_loop(lambda x: x.min() < 9, lambda x: x * 2, x), FLOATS)[0] > 0).all()
    with pytest.raises(InputError, match="loop"):
        sample(lambda x: lax.while_loop(lambda x: x.min() < 9, jnp.sin, x), FLOATS)


def test_the_seed_decides():
    first, again, other = (sample(jnp.tanh, FLOATS, seed=seed)[0].tolist() for seed in (1, 1, 2))
    assert first == again != other
