"""Whole Keras networks with random weights agree with TensorFlow."""

import numpy as np
import pytest

import tfcompile_py
from tests.support.tf1 import tf

keras, layers = tf.keras, tf.keras.layers


def application(name):
    build = getattr(keras.applications, name)
    return lambda: build(weights=None, input_shape=(32, 32, 3), classes=10, classifier_activation=None)


def bidirectional_gru():
    tokens = keras.Input([9], dtype="int32")
    embedded = layers.Embedding(20, 8, mask_zero=True)(tokens)
    return keras.Model(tokens, layers.Bidirectional(layers.GRU(6, return_sequences=True))(embedded))


def transformer_encoder():
    tokens = keras.Input([9], dtype="int32")
    x = layers.Embedding(20, 16)(tokens)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8, dropout=0.1)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(16)(layers.Dense(32, activation="gelu")(x)))
    return keras.Model(tokens, x)


NETWORKS = {name: application(name) for name in ("MobileNetV3Small", "EfficientNetB0", "ConvNeXtTiny")}
NETWORKS |= {"bidirectional GRU": bidirectional_gru, "transformer encoder": transformer_encoder}
TOKENS = np.array([[3, 19, 1, 0, 7, 2, 0, 0, 0]], np.int32)


def keep_signal_alive(network, generator):
    """Keras' own initial weights shrink the input to nothing in a deep network, which would hide any fault."""
    for weight in network.weights:
        if weight.path.endswith("kernel") and len(weight.shape) == 4:
            depthwise = weight.shape[3] == 1
            fan_in = np.prod(weight.shape[: 2 if depthwise else 3])
            weight.assign(generator.standard_normal(weight.shape) * np.sqrt(2 / fan_in))
        elif len(weight.shape) == 1 and "variance" not in weight.path:
            weight.assign(weight + 0.1 * generator.standard_normal(weight.shape))


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_network_passes_verify(name):
    keras.utils.set_random_seed(0)
    generator = np.random.default_rng(0)
    network = NETWORKS[name]()
    keep_signal_alive(network, generator)
    (feed,) = network.inputs
    x = TOKENS if feed.dtype == "int32" else generator.uniform(0, 255, (1, 32, 32, 3)).astype(np.float32)
    report = tfcompile_py.verify(network, shapes={feed.name: x.shape}, inputs={feed.name: x})
    assert report, str(report)
