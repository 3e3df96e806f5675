"""Keras models that are quantized, of mixed precision or trained with fake quantization give Keras' numbers."""

import keras
import numpy as np
import pytest

import tfcompile_py
from tests.support.rewrites import floats, integers, tf

layers = keras.layers
TOKENS, IMAGES = integers(20, 2, 5), floats(2, 8, 8, 3)


def text_network():
    tokens = keras.Input([5], dtype="int32")
    x = layers.Embedding(20, 16)(tokens)
    x = layers.LayerNormalization()(x + layers.EinsumDense("abc,cd->abd", (5, 16), bias_axes="d")(x))
    return keras.Model(tokens, layers.Dense(7)(layers.Dense(33, "gelu")(x)))


def quantized(mode):
    network = text_network()
    network.quantize(mode)
    assert any("int" in weight.dtype for weight in network.weights)
    return network, TOKENS


def mixed(policy):
    image = keras.Input(IMAGES.shape[1:])
    x = layers.Conv2D(8, 3, activation="relu", dtype=policy)(image)
    x = layers.DepthwiseConv2D(3, dtype=policy)(layers.BatchNormalization(dtype=policy)(x))
    x = layers.Reshape([4, 8], dtype=policy)(layers.MaxPooling2D(dtype=policy)(x))
    x = layers.LayerNormalization(dtype=policy)(layers.MultiHeadAttention(2, 4, dtype=policy)(x, x))
    return keras.Model(image, layers.Dense(5)(layers.Dense(9, dtype=policy)(x))), IMAGES


class FakeQuantized(layers.Layer):
    def build(self, shape):
        self.kernel = self.add_weight((3, 3, shape[-1], 4))
        self.top = self.add_weight((), keras.initializers.Constant(2.0))

    def call(self, x):
        limits = tf.reduce_max(tf.abs(self.kernel), [0, 1, 2])
        kernel = tf.quantization.fake_quant_with_min_max_vars_per_channel(self.kernel, -limits, limits, 8, True)
        x = tf.nn.conv2d(tf.quantization.fake_quant_with_min_max_args(x, -3, 3), kernel, 1, "SAME")
        return tf.quantization.fake_quant_with_min_max_vars(tf.nn.relu(x), 0.0, self.top)


def fake_quantized(_):
    return keras.Sequential([keras.Input(IMAGES.shape[1:]), FakeQuantized(), FakeQuantized()]), IMAGES


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("build", "kind", "tolerance"),
    [
        (quantized, "int8", 1e-5),
        (quantized, "int4", 1e-5),
        (mixed, "mixed_bfloat16", 2**-6),
        (mixed, "mixed_float16", 2**-8),
        (fake_quantized, "fake", 1e-5),
    ],
)
def test_numbers_are_keras(build, kind, tolerance, backend, tmp_path):
    keras.utils.set_random_seed(0)
    source, x = network, _ = build(kind)
    if kind != "fake":
        network.save(source := tmp_path / "net.keras")
    expected = np.asarray(network(x))
    (result,) = tfcompile_py.compile(source, backend=backend, batch_sizes=[2])(x)
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * np.abs(expected).max(), strict=True)
