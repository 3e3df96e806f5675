"""Arithmetic that rounds as TensorFlow's C++ does, for rules in which a last bit selects a pixel or a level."""

import numpy as np

from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


def round_half_away(x: tf.Tensor) -> tf.Tensor:
    """C's round(); TensorFlow's Round op goes to even."""
    whole = tf.floor(tf.abs(x))
    return tf.sign(x) * (whole + tf.cast(tf.abs(x) - whole >= 0.5, x.dtype))


def divided(x: tf.Tensor, divisor: tf.Tensor | float) -> tf.Tensor:
    """Divide f32 values. XLA multiplies by the reciprocal of a constant, which is close enough only in f64."""
    return tf.cast(tf.cast(x, tf.float64) / tf.cast(divisor, tf.float64), x.dtype)


def unfused(product: tf.Tensor) -> tf.Tensor:
    """Keep a product out of a fused multiply-add, which would skip its rounding."""
    return tf.where(tf.math.is_nan(product), tf.constant(np.nan, product.dtype), product)
