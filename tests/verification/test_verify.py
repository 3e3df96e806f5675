import dataclasses

import numpy as np
import pytest

import tfcompile_py
from tfcompile_py.frontends.tensorflow import rows
from tfcompile_py.frontends.tensorflow.reference import Reference
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.interpreter.rules import RULES, Rule
from tfcompile_py.ir.view import Run
from tfcompile_py.kernels import formula, matmul

FIRST, SECOND = (np.random.default_rng(0).standard_normal(shape, np.float32) / 4 for shape in [(20, 24), (24, 24)])
X = np.random.default_rng(1).standard_normal((5, 20), np.float32)


def traced(function, *specs):
    specs = specs or [tf.TensorSpec(X.shape, name="x")]
    return tf.function(function, input_signature=specs, autograph=False)


def layer(x, weights, name, activation):
    product = tf.matmul(x, weights, name=f"{name}/product")
    return activation(tf.nn.bias_add(product, weights[0], name=f"{name}/bias"), name=f"{name}/activation")


def network(x):
    hidden = layer(layer(x, FIRST, "one", tf.nn.relu), SECOND, "two", tf.tanh)
    return tf.nn.softmax(hidden + 1, name="scores")


def recurrence(x):
    first = layer(x, FIRST, "one", tf.nn.relu)
    return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, layer(h, SECOND, "two", tf.tanh)), (0, first))[1]


@pytest.fixture
def stuck_matmul(monkeypatch):
    """Where rows have 24 elements, the matmul kernel reads the first row for all of them."""
    multiply = matmul.multiply

    def faulty(draft, lhs, *rest):
        batch, _, depth = lhs.axes
        stuck = dataclasses.replace(lhs, axes=(batch, (Run(lhs.shape[1], 0),), depth))
        return multiply(draft, stuck if lhs.shape[2] == 24 else lhs, *rest)

    monkeypatch.setattr(matmul, "multiply", faulty)


def assert_blames(report, backend, node):
    assert not report
    assert (report.diagnosis.backend, report.diagnosis.rounding) == (backend, False)
    assert report.diagnosis.node.endswith(node), report
    assert {each.backend for each in report.comparisons if not each.ok} == {backend}


def test_a_sound_model_passes_at_every_batch_size():
    report = tfcompile_py.verify(traced(network, tf.TensorSpec([None, 20])), batch_sizes=[1, 4])
    assert report and "3 calls" in str(report)
    assert [(each.backend, each.relative < 1e-5) for each in report.comparisons] == [("numpy", True), ("native", True)]


@pytest.mark.parametrize("model", [network, recurrence])
def test_a_fault_in_a_kernel_is_traced_to_its_node(stuck_matmul, model):
    assert_blames(tfcompile_py.verify(traced(model)), "native", "two/product")


def test_a_fault_in_a_fused_activation_is_traced_to_its_node(monkeypatch):
    monkeypatch.setitem(formula.FUNCTIONS, "tanh", formula.FUNCTIONS["logistic"])
    report = tfcompile_py.verify(traced(network))
    assert_blames(report, "native", "two/activation")
    assert "together with 'two/product', 'two/bias'" in str(report)


def test_a_fault_in_the_interpreter_is_traced_to_its_node(monkeypatch):
    monkeypatch.setitem(RULES, "tanh", Rule(np.arctan, ()))
    assert_blames(tfcompile_py.verify(traced(network)), "numpy", "two/activation")


def test_rounding_is_told_from_bugs():
    def cancelling(x):
        large = x @ FIRST + 3000
        return tf.subtract(tf.reduce_sum(large, 1), 3000 * 24, name="remainder")

    report = tfcompile_py.verify(traced(cancelling), inputs=[X])
    assert not report and report.diagnosis.rounding and report.diagnosis.node == "remainder"
    assert tfcompile_py.verify(traced(cancelling), inputs={"x": X}, tolerance=0.1)


def test_state_is_compared_over_several_calls():
    total = tf.Variable(np.ones(20, np.float32), name="total")
    report = tfcompile_py.verify(traced(lambda x: x * total.assign_add(x[0])))
    assert report and "3 calls" in str(report)
    assert "variable total" in {each.name for each in report.comparisons}


def test_only_results_that_are_random_go_uncompared():
    def noisy(x):
        dropped = tf.cond(x[0, 0] > 99, lambda: tf.nn.dropout(x, 0.5), lambda: x)
        return {
            "random": x + tf.random.normal([20]),
            "seeded": tf.random.stateless_normal([3], [1, 2]),
            "kept": dropped,
        }

    report = tfcompile_py.verify(traced(noisy))
    assert report and {each.name for each in report.comparisons if each.random} == {"random"}


def test_seeded_inputs_suit_tensorflow_and_given_ones_must():
    def loss(labels):
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, X[:, :3])

    model = traced(loss, tf.TensorSpec([5], tf.int32))
    assert tfcompile_py.verify(model)
    with pytest.raises(tfcompile_py.GraphError, match="TensorFlow cannot run"):
        tfcompile_py.verify(model, inputs=[[0, 1, 2, 3, 4]])


def test_a_fed_sample_rate_is_realistic():
    def features(power, rate):
        return tf.raw_ops.Mfcc(spectrogram=tf.abs(power), sample_rate=rate)

    assert tfcompile_py.verify(traced(features, tf.TensorSpec([1, 2, 129]), tf.TensorSpec([], tf.int32)))


def test_given_inputs_settle_open_dimensions_or_are_refused():
    assert tfcompile_py.verify(traced(tf.tanh, tf.TensorSpec([5, None], name="x")), inputs={"x": X})
    with pytest.raises(tfcompile_py.InputError, match=r"'x' takes shape \[5,20\]"):
        tfcompile_py.verify(traced(tf.tanh), inputs=[X[:2]])


def test_sizes_around_what_the_batch_is_compared_with_are_tried(monkeypatch):
    """Such a model has no proof. If it were taken to have one, `verify` would tell."""
    function = traced(
        lambda x: x / tf.cast(tf.maximum(tf.shape(x)[0], 40), x.dtype), tf.TensorSpec([None, 2], name="x")
    )
    prove = rows.prove_rows
    monkeypatch.setattr(rows, "prove_rows", lambda *x: dataclasses.replace(prove(*x), obstacle=None, has_rows=(True,)))
    report = tfcompile_py.verify(function, batch_sizes=[1])
    assert [(each.backend, each.ok) for each in report.comparisons] == [("numpy", True), ("native", False)]
    assert "float32[41,2]" in str(report)


def test_a_nan_from_tensorflow_is_no_mismatch(monkeypatch):
    answer = Reference.answer

    def with_nan(self, arguments):
        return [np.where(X > 1, np.float32("nan"), result + shift) for result in answer(self, arguments)]

    monkeypatch.setattr(Reference, "answer", with_nan)
    shift = np.float32(0)
    report = tfcompile_py.verify(traced(tf.tanh), inputs=[X])
    assert report.ok and "TensorFlow itself gives NaN" in str(report)
    shift = np.float32(1)
    assert not tfcompile_py.verify(traced(tf.tanh), inputs=[X]).ok
