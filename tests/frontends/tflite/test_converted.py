"""A file as TensorFlow's own converter writes it, in each way that it quantizes."""

import numpy as np
import pytest

import tfcompile_py
from tests.support.tf1 import tf
from tests.support.tflite_files import litert

RANDOM = np.random.default_rng(0)
FILTERS, DENSE = RANDOM.normal(0, 0.3, (3, 8, 48)).astype("f"), RANDOM.normal(0, 0.2, (48, 32)).astype("f")
SAMPLES = RANDOM.normal(size=(5, 6, 8)).astype("f")
SCHEMES = {
    "float32": {},
    "dynamic range": {"optimizations": [tf.lite.Optimize.DEFAULT]},
    "int8": {"optimizations": [tf.lite.Optimize.DEFAULT], "representative_dataset": lambda: [[SAMPLES]]},
}


@tf.function(input_signature=[tf.TensorSpec([None, 6, 8])], autograph=False)
def encoder(x):
    x = tf.tensordot(tf.nn.gelu(tf.nn.conv1d(x, FILTERS, 1, "SAME")), DENSE, 1)
    return tf.reduce_mean(tf.nn.softmax(tf.matmul(x, x, transpose_b=True) / 32) @ x, 1)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_converted_encoder_takes_any_batch(scheme):
    converter = tf.lite.TFLiteConverter.from_concrete_functions([encoder.get_concrete_function()], encoder)
    vars(converter).update(SCHEMES[scheme])
    content = converter.convert()
    (got,) = tfcompile_py.compile(content, shapes={"x": [-1, 6, 8]}, batch_sizes=[2])(SAMPLES)
    np.testing.assert_allclose(got, litert(content)(SAMPLES)[0], atol=1e-5 if scheme == "float32" else 0.05)
