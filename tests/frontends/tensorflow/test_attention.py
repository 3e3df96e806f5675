"""The forms in which TensorFlow models spell attention all reach the fused kernel."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfcompile_py

TOKENS, WIDTH, HEADS = 21, 32, 4


def keras_layer(make, **options):
    layer = make()
    return lambda x, mask: layer(x, x, **{name: value(mask) for name, value in options.items()})


def multi_head():
    return keras.layers.MultiHeadAttention(HEADS, 8)


def grouped():
    return keras.layers.GroupQueryAttention(8, HEADS, 2)


def as_bert(x, mask):
    """As Hugging Face's models write it."""
    q, k, v = (tf.transpose(tf.reshape(x * scale, (2, -1, HEADS, 8)), (0, 2, 1, 3)) for scale in (1.5, 0.5, 2))
    scores = tf.matmul(q, k, transpose_b=True) / tf.sqrt(8.0) + (1 - tf.cast(mask, tf.float32))[:, None, None] * -1e4
    return tf.matmul(tf.nn.softmax(scores + 1e-9), v)


FORMS = {
    "Keras": lambda: keras_layer(multi_head),
    "Keras, causal": lambda: keras_layer(multi_head, use_causal_mask=lambda mask: True),
    "Keras, padded": lambda: keras_layer(multi_head, attention_mask=lambda mask: mask[:, None]),
    "Keras, grouped": lambda: keras_layer(grouped, use_causal_mask=lambda mask: True),
    "BERT": lambda: as_bert,
}


@pytest.mark.parametrize("form", FORMS)
def test_form(form, tmp_path):
    x = np.random.default_rng(0).standard_normal((2, TOKENS, WIDTH), np.float32)
    mask = np.arange(TOKENS) < [[15], [0]]
    function = tf.function(FORMS[form](), [tf.TensorSpec(x.shape), tf.TensorSpec(mask.shape, tf.bool)], autograph=False)
    wanted = function(x, mask).numpy()
    (result,) = tfcompile_py.compile(function, dump_dir=tmp_path)(x, mask)
    np.testing.assert_allclose(result[0], wanted[0], atol=1e-5)
    np.testing.assert_allclose(result[1], wanted[1], atol=2e-3)  # Adding the mask leaves few bits of these scores.
    assert "KERNEL attention" in next(tmp_path.glob("*claims.txt")).read_text()
