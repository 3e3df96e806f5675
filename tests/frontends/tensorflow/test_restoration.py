"""Erfc, which the bridge writes out as arithmetic, becomes one op again and keeps its value."""

import numpy as np
import pytest

import tfcompile_py
from tests.support.tf1 import tf

X = np.r_[np.linspace(-6, 6, 201), 0, 8, -30, 30].astype(np.float32)
erfc = tf.math.erfc


def in_a_loop(x):
    return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, erfc(y) - x), (0, x))[1]


def beside_a_namesake(x):
    choose = tf.function(lambda y: tf.where(tf.abs(y) < 1, y, 2 * y, name="shared"))
    return erfc(x, name="shared") + choose(x)


USES = {
    "alone": erfc,
    "gelu": tf.nn.gelu,
    "of a negation": lambda x: erfc(-x),
    "of a size": lambda x: erfc(tf.abs(x)),
    "of a negated size": lambda x: erfc(-tf.abs(x)),
    "of a square": lambda x: erfc(x * x),
    "of itself": lambda x: erfc(erfc(x)),
    "twice": lambda x: erfc(x) + 2 * erfc(x) * erfc(-x),
    "sharing terms": lambda x: erfc(x) + tf.exp(-(x * x)) * tf.where(tf.abs(x) < 1, x * x, tf.abs(x)),
    "of a broadcast": lambda x: erfc(tf.broadcast_to(x, (3, len(X)))),
    "of a constant": lambda x: x * erfc(tf.constant(X)),
    "in a loop": in_a_loop,
    "in a function": lambda x: tf.function(erfc)(x) * tf.function(erfc)(x / 2),
    "beside a namesake": beside_a_namesake,
}


def compile_for(function, x, **options):
    return tfcompile_py.compile(tf.function(function, input_signature=[tf.TensorSpec(x.shape, x.dtype)]), **options)


@pytest.mark.parametrize("name", USES)
def test_erfc_agrees_with_tensorflow(name):
    np.testing.assert_allclose(compile_for(USES[name], X)(X)[0], USES[name](tf.constant(X)), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (np.float64, 1e-12)])
def test_other_types_keep_their_precision(dtype, tolerance):
    x = X.astype(dtype)
    np.testing.assert_allclose(compile_for(erfc, x)(x)[0], erfc(x), rtol=tolerance, atol=tolerance**2)


@pytest.mark.parametrize("function", [tf.nn.gelu, in_a_loop])
def test_the_arithmetic_is_gone(function, tmp_path):
    compile_for(function, X, dump_dir=tmp_path)
    program = next(tmp_path.rglob("*program.mlir")).read_text()
    assert "chlo.erfc" in program
    assert "stablehlo.exponential" not in program
