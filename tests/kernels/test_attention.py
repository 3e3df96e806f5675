import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.support.optimized import CPUS, check, noise, outline, stored_bytes


def attend(q, k, v, mask=lambda scores: scores):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[-1]).astype(np.float32)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(mask(scores)), v)


def operands(m, n, depth=24, width=20, heads=2):
    return noise(2, m, heads, depth), noise(2, n, heads, depth) * 2, noise(2, n, heads, width) + 1


def assert_fused(body):
    names = [name.split()[0] for name in outline(body)]
    assert names.count("attention") == 1
    assert not {"matmul", "dot_general", "exponential"} & {*names}


@pytest.mark.parametrize(("m", "n", "cpu"), [(1, 37, 0), (2, 5, 1), (7, 5, 0), (50, 101, 1), (64, 49, 0), (9, 50, -1)])
def test_sizes(m, n, cpu):
    assert_fused(check(attend, *operands(m, n), cpu=CPUS[cpu % len(CPUS)]))


def causal(m, n):
    return np.tril(np.ones((m, n), bool), n - m)


MASKS = {
    "causal": lambda s, fed: jnp.where(causal(*s.shape[2:]), s, -np.inf),
    "added causal": lambda s, fed: s + np.where(causal(*s.shape[2:]), 0, -1e9).astype(np.float32),
    "padding": lambda s, fed: s + jnp.where(fed[:, None, :1] > 0, 0, np.finfo(np.float32).min),
    "padding and causal": lambda s, fed: jnp.where(causal(*s.shape[2:]) & (fed[:, None, :1] > 0), s, -1e30),
    "bias": lambda s, fed: s + fed[:, None],
    "position": lambda s, fed: jnp.where(jnp.arange(s.shape[3]) <= (fed[0, 0] > 0).sum(dtype=np.int32), s, -np.inf),
}


@pytest.mark.parametrize("m", [1, 70])
@pytest.mark.parametrize("mask", MASKS)
def test_masks(mask, m):
    """The second row of the batch is all padding, so that the masked keys share its weight."""
    fed = np.abs(noise(2, m, 150)) + 0.1
    fed[0, :, 40:], fed[1] = -1, -1
    assert_fused(check(lambda q, k, v, fed: attend(q, k, v, lambda s: MASKS[mask](s, fed)), *operands(m, 150), fed))


def test_a_product_that_outweighs_its_mask_is_not_skipped():
    q, k, v = operands(20, 150)
    k[:, 140] = 1e5 * q[:, 0]
    assert_fused(
        check(
            lambda *qkv: attend(*qkv, lambda s: s + np.float32(-1e4) * (np.arange(150) > 30)), q, k, v, tolerance=1e-3
        )
    )


@pytest.mark.parametrize("m", [1, 19])
def test_grouped_heads(m):
    (q, _, _), (_, k, v) = operands(m, 33, heads=6), operands(m, 33, width=24)
    assert_fused(check(lambda *qkv: jax.nn.dot_product_attention(*qkv, is_causal=m > 1), q, k, v))
    assert_fused(check(lambda q, *kv: attend(q, *(jnp.repeat(x, 3, 2) for x in kv)), q, k, v))


def test_weights_that_are_also_fetched_stay_whole():
    def network(q, k, v):
        weights = jax.nn.softmax(q @ k.T)
        return weights @ v, weights

    assert "attention" not in " ".join(outline(check(network, (9, 16), (12, 16), (12, 8))))


def test_a_softmax_along_the_queries_is_no_attention():
    body = check(lambda q, k, v: jax.nn.softmax(q @ k.T, axis=0) @ v, (12, 16), (12, 16), (12, 8))
    assert "attention" not in " ".join(outline(body))


def test_dense_layers_around_a_softmax_keep_their_packed_weights():
    body = check(lambda x: jax.nn.softmax(x @ noise(16, 12)) @ noise(12, 8), (1, 16))
    assert "attention" not in " ".join(outline(body))


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_a_decoder_layer_fuses(dtype):
    """One matmul for the queries, keys and values; and no pass of their own for the norms, gates or residual sums."""

    generator = np.random.default_rng(0)

    def dense(x, *shape):
        return x @ (
            jnp.asarray((generator.normal(0, 20, shape)).astype(dtype)).astype(np.float32) * (noise(shape[1]) / 200)
        )

    def norm(x):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * noise(64)

    def rotate(x):
        (first, second), cos, sin = jnp.split(x, 2, -1), noise(1, 20, 1, 16), noise(20, 1, 16)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

    def layer(x):
        normal = norm(x)
        q, k, v = ((dense(normal, 64, n) + noise(n)).reshape(1, 20, -1, 32) for n in (128, 64, 64))
        x += dense(jax.nn.dot_product_attention(rotate(q), rotate(k), v, is_causal=True).reshape(1, 20, 128), 128, 64)
        normal = norm(x)
        return x + dense(jax.nn.silu(dense(normal, 64, 96)) * dense(normal, 64, 96), 96, 64)

    body = check(layer, (1, 20, 64), tolerance=1e-4)
    kernels = [op.attributes["task"].task.name for op in body.ops if op.name == "claimed"]
    assert [name.split()[1] for name in kernels if name.startswith("matmul")] == [
        *("20x64x256", "20x128x64", "20x64x96", "20x64x96", "20x96x64")
    ]
    assert len(kernels) == 10  # With two norms, two rotations and the attention.
    assert sum(stored_bytes(body)) < 1.6 * np.dtype(dtype).itemsize * (64 * 256 + 128 * 64 + 3 * 64 * 96)
