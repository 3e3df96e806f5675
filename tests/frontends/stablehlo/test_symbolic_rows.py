import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tfcompile_py
from tests.support import sources

W = np.random.default_rng(0).standard_normal((6, 6)).astype(np.float32)
SHAPES = {"x": [-1, 4, 6], "ids": [-1]}


def exported(function):
    batch, steps = jax.export.symbolic_shape("batch, steps")
    specs = jax.ShapeDtypeStruct((batch, steps, 6), jnp.float32), jax.ShapeDtypeStruct((batch,), jnp.int32)
    return jax.export.export(jax.jit(lambda x, ids: function(x, ids), keep_unused=True))(*specs)


def recurrent(x, ids):
    def step(state, item):
        state = jnp.tanh(state @ W + item)
        return state, state

    return jax.lax.scan(step, jnp.zeros((x.shape[0], 6)), x.swapaxes(0, 1))[1].swapaxes(0, 1)


INDEPENDENT = {
    "dense": lambda x, ids: jax.nn.softmax((x.reshape(-1, 6) @ W).reshape(x.shape[0], -1) / x.shape[1]),
    "attention": lambda x, ids: jnp.tril(jnp.einsum("bqd,bkd->bqk", x, x)) @ x - x.mean(1, keepdims=True),
    "recurrent": recurrent,
    "lookups": lambda x, ids: (jnp.asarray(W)[ids], x[jnp.arange(x.shape[0]), ids], x[:, -1], x[:, 1:, ::2]),
    "mapped": lambda x, ids: jax.vmap(lambda row, index: row.at[index].set(row[index - 1]))(x, ids),
    "ranking": lambda x, ids: (jnp.argmax(x, 1), jnp.sort(x), jnp.cumsum(x, 2), jax.lax.top_k(x, 2)[0]),
    "along": lambda x, ids: jnp.take_along_axis(x, ids[:, None, None], 1),
    "solved": lambda x, ids: jnp.linalg.cholesky(jnp.einsum("btc,btd->bcd", x, x) + jnp.eye(6)),
}
DEPENDENT = {
    "mean": lambda x, ids: x - x.mean(0),
    "first hundred rows": lambda x, ids: x[:100],
    "every other row": lambda x, ids: x[::2],
    "a floor under the size": lambda x, ids: x / jnp.maximum(x.shape[0], 128),
    "a branch on the size": lambda x, ids: jax.lax.cond(jnp.array(x.shape[0]) > 99, lambda: x, lambda: -x),
    "a mask by place": lambda x, ids: jnp.where(jnp.arange(x.shape[0]) < 100, ids, 0),
    "the size": lambda x, ids: (x, jnp.array(x.shape[0])),
    "another row": lambda x, ids: x[ids],
    "reversed": lambda x, ids: x[::-1],
    "rows in turn": lambda x, ids: jax.lax.scan(lambda total, row: (total + row,) * 2, x[0], x)[1],
}


@pytest.mark.parametrize("function", INDEPENDENT.values(), ids=INDEPENDENT)
def test_independent_rows_take_any_batch(function):
    model = tfcompile_py.compile(exported(function).serialize(), shapes=SHAPES, batch_sizes=[2], backend="numpy")
    x, ids = np.random.default_rng(1).standard_normal((5, 4, 6), np.float32), np.int32([0, 3, 1, 2, 2])
    for got, want in zip(model(x, ids), jax.tree.leaves(jax.jit(function)(x, ids)), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4)


@pytest.mark.parametrize("function", DEPENDENT.values(), ids=DEPENDENT)
def test_dependent_rows_are_traced_to_a_node(function):
    assert sources.open_model(exported(function)).prove_rows(SHAPES).obstacle.startswith("node '")


def test_numbers_that_the_size_is_compared_with_are_noted():
    assert 128 in sources.open_model(exported(DEPENDENT["a floor under the size"])).prove_rows(SHAPES).landmarks
