"""Keras models that are narrow by themselves reach the tuned kernels, and keep their weights as they came."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfcompile_py

WIDTH = 512


def perceptron(**options):
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [keras.Input((WIDTH,), batch_size=3), *(keras.layers.Dense(WIDTH, "relu", **options) for _ in "ab")]
    )


def quantized(mode):
    model = perceptron()
    model.quantize(mode)
    return model


def fake_quantized():
    dense = perceptron().layers

    def network(x):
        for layer in dense:
            weights = tf.quantization.fake_quant_with_min_max_vars(layer.kernel.value, -0.08, 0.08, narrow_range=True)
            x = tf.quantization.fake_quant_with_min_max_vars(tf.nn.relu(x @ weights), 0.0, 6.0)
        return x

    return tf.function(network, [tf.TensorSpec((3, WIDTH))])


@pytest.mark.parametrize(
    ("build", "weight_bytes"),
    [
        (lambda: quantized("int8"), 1),
        (lambda: quantized("int4"), 1),  # Less its zero point for each group, a weight needs five bits.
        (lambda: perceptron(dtype="mixed_bfloat16"), 2),
        (lambda: perceptron(dtype="mixed_float16"), 2),
        (fake_quantized, 4),
    ],
    ids=["int8", "int4", "bf16", "f16", "fake"],
)
def test_narrow_models(build, weight_bytes, tmp_path):
    network, x = build(), np.random.default_rng(0).normal(size=(3, WIDTH)).astype(np.float32)
    model = tfcompile_py.compile(network, dump_dir=tmp_path)
    np.testing.assert_allclose(model(x)[0].astype(float), np.asarray(network(x), float), atol=0.03)
    listing = next(tmp_path.rglob("*claims.txt")).read_text()
    assert listing.count("KERNEL matmul") == 2 and f"[{WIDTH},{WIDTH}]" not in listing
    model.save(tmp_path)
    assert (tmp_path / "model.o").stat().st_size < 1.1 * weight_bytes * 2 * WIDTH**2
