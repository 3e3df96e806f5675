"""What only TensorFlow's bridge emits: sizes that depend on data, and stateful random numbers."""

import numpy as np
import pytest

import tfcompile_py
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

X = np.array([[3, -1, 2], [-4, 5, 2], [1, 1, -6], [-2, 8, 1]], np.float32)


def kept(x):
    return tf.boolean_mask(x, x[:, 0] > 0)


BOUNDED = {
    "where": lambda x: tf.where(x > 1),
    "elementwise": lambda x: tf.nn.relu(kept(x) * 2 + x[0]),
    "reductions": lambda x: (tf.reduce_sum(kept(x), 0), tf.reduce_max(kept(x), 1), tf.size(kept(x))),
    "matmul": lambda x: (kept(x) @ x[:3], tf.matmul(kept(x), kept(x), transpose_a=True)),
    "reshapes": lambda x: (tf.reshape(kept(x), [-1]), tf.transpose(kept(x))[:, :, None], kept(x)[:, 1]),
    "concatenate": lambda x: (tf.concat([kept(x), x, kept(-x)], 0), tf.concat([kept(x), kept(x)], 1)),
    "pad and reverse": lambda x: tf.reverse(tf.pad(kept(x), [[1, 2], [0, 1]]), [0]),
    "gather_nd": lambda x: tf.gather_nd(x, tf.where(x > 1)),
    "scatter": lambda x: tf.tensor_scatter_nd_add(x, tf.where(x > 1), x[x > 1]),
    "unique": lambda x: tuple(tf.unique(tf.reshape(x, [-1]))),
    "range": lambda x: tf.range(tf.shape(kept(x))[0]) * 2,
    "softmax": lambda x: tf.nn.softmax(x[x > 1]),
    "zeros_like": lambda x: tf.zeros_like(kept(x)),
    "running sums": lambda x: (tf.cumsum(kept(x)), tf.math.cumprod(kept(x), exclusive=True, reverse=True)),
}


def compiled(function, backend):
    traced = tf.function(function, input_signature=[tf.TensorSpec(X.shape)], autograph=False)
    return tfcompile_py.compile(traced, backend=backend)


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        *((name, "numpy") for name in BOUNDED),
        *(pytest.param(name, "native", marks=pytest.mark.slow) for name in BOUNDED),
        ("reshapes", "jax"),
    ],
)
def test_bounded_shapes_in_a_module(name, backend):
    traced = tf.function(BOUNDED[name], jit_compile=True, autograph=False)
    module = traced.experimental_get_compiler_ir(tf.TensorSpec(X.shape))(stage="stablehlo_serialized")
    model = tfcompile_py.compile(module, backend=backend)
    for x in X, abs(X), -abs(X):
        for got, want in zip(model(x), tf.nest.flatten(BOUNDED[name](tf.constant(x))), strict=True):
            np.testing.assert_allclose(got, want.numpy(), 1e-6, strict=True)


@pytest.mark.parametrize("backend", ["numpy", "jax", "native"])
def test_a_fetch_with_two_bounded_axes(backend):
    def products(x):
        return tf.matmul(kept(x), kept(-x), transpose_b=True)

    np.testing.assert_array_equal(compiled(products, backend)(X)[0], products(X).numpy(), strict=True)


def test_random_numbers_have_their_distribution_and_follow_the_state():
    def draw(x):
        whole = tf.random.uniform([4000], 3, 6, tf.int32)
        return whole, tf.random.uniform([4000], dtype=tf.bfloat16), tf.random.normal([4000], x[0, 0], 2)

    model = compiled(draw, "numpy")
    whole, uniform, normal = model(X)
    assert set(whole.tolist()) == {3, 4, 5}
    assert uniform.min() >= 0 and uniform.max() < 1 and abs(uniform.astype(float).mean() - 0.5) < 0.03
    np.testing.assert_allclose([normal.mean(), normal.std()], [3, 2], atol=0.15)
    assert not np.array_equal(model(X)[2], normal)
    model.reset()
    np.testing.assert_array_equal(model(X)[2], normal)
