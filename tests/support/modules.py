"""Small models, shared by the tests of what users touch. Each is compiled at most once."""

import functools

import numpy as np

import tfcompile_py
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

RANDOM = np.random.default_rng(0)


def weights(*shape):
    return (RANDOM.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)


def traced(function, **feeds):
    """A concrete function; each feed is a shape, or a shape and a dtype."""
    specs = [tf.TensorSpec(*(spec if isinstance(spec, tuple) else [spec]), name=name) for name, spec in feeds.items()]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


@functools.cache
def arithmetic(backend="native"):
    function = traced(
        lambda x, n: {"scaled": x * tf.cast(n, tf.float32), "total": tf.reduce_sum(x)}, x=[2, 3], n=([], tf.int32)
    )
    return tfcompile_py.compile(function, backend=backend, name="arithmetic", keep_program=True)


@functools.cache
def counter(backend="native"):
    total = tf.Variable([10.0, 20.0], name="total")
    return tfcompile_py.compile(traced(lambda x: total.assign_add(x), x=[2]), backend=backend, name="counter")


@functools.cache
def positives(backend="native"):
    function = traced(lambda x: tf.where(x > 0), x=[2, 3])
    return tfcompile_py.compile(function, backend=backend, name="positives")


@functools.cache
def wide_product():
    """Long enough to use two threads and to release the GIL."""
    kernel = weights(256, 256)
    return tfcompile_py.compile(traced(lambda x: tf.tanh(x @ kernel), x=[192, 256]), threads=2, name="wide"), kernel


def _mlp():
    first, second = weights(6, 16), weights(16, 3)
    return traced(lambda x: tf.nn.softmax(tf.nn.relu(x @ first + 0.1) @ second), x=[None, 6])


def _cnn():
    kernel, head = weights(3, 3, 2, 8), weights(8, 3)

    def network(x):
        features = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME")), 2, 2, "VALID")
        return tf.reduce_mean(features, [1, 2]) @ head

    return traced(network, x=[None, 6, 6, 2])


def _lstm():
    kernel = weights(3 + 4, 16)

    def step(state, x):
        i, f, g, o = tf.split(tf.concat([x, state[0]], 1) @ kernel, 4, 1)
        cell = tf.sigmoid(f) * state[1] + tf.sigmoid(i) * tf.tanh(g)
        return tf.sigmoid(o) * tf.tanh(cell), cell

    def network(x):
        zeros = tf.zeros([tf.shape(x)[0], 4])
        return tf.scan(step, tf.transpose(x, [1, 0, 2]), (zeros, zeros))[0][-1]

    return traced(network, x=[None, 5, 3])


NETWORKS = {"mlp": functools.cache(_mlp), "cnn": functools.cache(_cnn), "lstm": functools.cache(_lstm)}


@functools.cache
def network(name, backend="native"):
    return tfcompile_py.compile(NETWORKS[name](), backend=backend, name=name)
