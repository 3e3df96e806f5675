"""Winograd's algorithm is used only where nothing magnifies its rounding."""

import numpy as np
import pytest

import tfcompile_py
from tfcompile_py import claims, pipeline
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.options import Options

_rng = np.random.default_rng(0)
MASK = np.pad(np.ones((1, 5, 5, 32), np.float32), [(0, 0), (5, 6), (5, 6), (0, 0)])
FILTER, BIAS = _rng.random((3, 3, 32, 32), np.float32) / 100, _rng.standard_normal(32, np.float32)


def conv(x):
    return tf.nn.conv2d(x, FILTER, 1, "SAME")


def layer(x):
    return tf.nn.relu(conv(x) + BIAS)


def normalized(x, epsilon):
    mean, variance = tf.nn.moments(x, [3], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + epsilon)


def looped(x):
    return tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, conv(x)), (0, x))[1]


MAGNIFYING = {
    "threshold": lambda x: conv(x) > 0,
    "threshold of a second": lambda x: conv(tf.nn.relu(conv(x))) > 0,
    "erosion": lambda x: tf.nn.conv2d(x, np.ones_like(FILTER), 1, "SAME") - 288 >= 0,
    "sign": lambda x: tf.sign(conv(x)),
    "floor": lambda x: tf.floor(conv(x)),
    "cast": lambda x: tf.cast(tf.nn.conv2d(x, np.ones_like(FILTER), 1, "SAME"), tf.int32),
    "cast to bool": lambda x: tf.cast(conv(x), tf.bool),
    "step": lambda x: tf.where(conv(x) > 0, 1.0, 0.0),
    "half": lambda x: tf.sigmoid(conv(x)) > 0.5,
    "argmax": lambda x: tf.argmax(conv(x), -1),
    "peaks": lambda x: tf.equal(y := conv(x) + BIAS, tf.nn.max_pool2d(y, 3, 1, "SAME")),
    "partial convolution": lambda x: conv(x * 2) / (conv(x) + 1e-8),
    "times a reciprocal": lambda x: conv(x * 2) * (9 / (conv(x) + 1e-8)),
    "log": lambda x: tf.math.log(conv(x)),
    "root": lambda x: tf.sqrt(conv(x)),
    "unit vectors": lambda x: tf.nn.l2_normalize(conv(x), -1),
    "after a loop": lambda x: looped(x) > 0,
    "in a branch": lambda x: tf.cond(x[0, 0, 0, 0] < 1, lambda: conv(x), lambda: x) > 0,
}
# With how many of their convolutions keep it.
ORDINARY = {
    "leaky": (lambda x: conv(tf.nn.leaky_relu(conv(x))), 2),
    "activations": (lambda x: tf.nn.softplus(conv(tf.nn.selu(conv(tf.nn.elu(conv(x)))))), 3),
    "gates": (lambda x: tf.nn.gelu(conv(tf.nn.silu(conv(x)))), 2),
    "softmax": (lambda x: tf.nn.log_softmax(conv(tf.nn.softmax(conv(x)))), 2),
    "norm": (lambda x: normalized(conv(x), 1e-5), 1),
    "trained threshold": (lambda x: layer(layer(x)) > 0, 2),
    "trained argmax": (lambda x: tf.argmax(layer(layer(layer(layer(layer(x))))), -1), 3),
}


def traced(function):
    return tf.function(function, input_signature=[tf.TensorSpec(MASK.shape)], autograph=False)


def winograd_count(function):
    (variant,) = pipeline.lower(Options.create(traced(function)))
    ops = claims.optimize(variant.programs[0]).body.walk()
    return sum(op.name == "claimed" and "winograd" in op.attributes["task"].task.name for op in ops)


@pytest.mark.parametrize("name", MAGNIFYING)
def test_a_convolution_before_an_edge_is_direct(name):
    assert winograd_count(MAGNIFYING[name]) == 0


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_networks_keep_winograd(name):
    function, count = ORDINARY[name]
    assert winograd_count(function) == count


def test_a_dilated_mask_is_exact():
    function = MAGNIFYING["threshold"]
    np.testing.assert_array_equal(tfcompile_py.compile(traced(function))(MASK)[0], function(MASK))
