"""Ops that old or serving graphs hold, and that TensorFlow's Python functions no longer make."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfcompile_py
from tests.support.rewrites import Case, assert_same, floats, tf, v1
from tfcompile_py.frontends.tensorflow.graphs import node_of

X = floats(4, 3)


def in_a_loop(x):
    rows = tf.TensorArray(x.dtype, 4).unstack(x)

    def body(i, total, sums):
        total += rows.read(i)
        return i + 1, total, sums.write(i, total)

    sums = tf.while_loop(lambda i, *_: i < 4, body, [0, x[0] * 0, tf.TensorArray(x.dtype, 4)])[2]
    return sums.stack(), sums.size()


def in_pieces(x):
    pieces = tf.TensorArray(x.dtype, 2, infer_shape=False, clear_after_read=False).split(x, [1, 3])
    scattered = tf.TensorArray(x.dtype, 0, dynamic_size=True).scatter([2, 0, 3, 1], x)
    gathered = scattered.gather([3, 0])
    with tf.control_dependencies([gathered]), tf.control_dependencies([scattered.close()]):
        return pieces.concat(), pieces.read(1), gathered + 1


def with_a_gradient(x):
    rows = tf.TensorArray(x.dtype, 4, clear_after_read=False).unstack(x)
    return tf.gradients(rows.read(1) * rows.read(2) + rows.read(1), x)


def as_version_2(graph):
    """Handles are strings there, and the flow does not come from the op that makes the array."""
    graph.versions.producer = 20
    makers = {node.name for node in graph.node if node.op in ("TensorArrayV3", "TensorArrayGradV3")}
    graph.node.add(name="flow", op="Const", attr={"dtype": {"type": 1}, "value": {"tensor": tf.make_tensor_proto(0.0)}})
    flows = {f"{node.name}:1": (node.input[1:] or ["flow"])[0] for node in graph.node if node.name in makers}
    for node in graph.node:
        node.input[:] = [flows.get(tensor, tensor) for tensor in node.input]
        for attr in ("_class", "identical_element_shapes"):
            node.attr.pop(attr, None)
        if node.op.startswith("TensorArray"):
            node.op = node.op.replace("V3", "V2")
        elif node.op == "Enter" and node_of(node.input[0]) in makers:
            node.attr["T"].type = tf.string.as_datatype_enum
    return graph


@pytest.mark.parametrize("build", [in_a_loop, in_pieces, with_a_gradient])
def test_tensor_arrays_of_version_2(build):
    graph, config = Case(build.__name__, build, [X]).graph()
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph, name="")
        expected = session.run([fetch.tensor for fetch in config.fetches], {"in0:0": X})
    results = tfcompile_py.compile(as_version_2(graph), config, backend="numpy")(X)
    for result, wanted in zip(results, expected, strict=True):
        assert_same(np.asarray(result), np.asarray(wanted))


class Batched(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(floats(3, 2))

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def __call__(self, x):
        batched = tf.nondifferentiable_batch_function(1, 8, 100, allowed_batch_sizes=[2, 8])
        return {"y": batched(lambda x: tf.tanh(x @ self.weights))(x)}


def test_batch_function_with_a_captured_variable(tmp_path):
    module = Batched()
    tf.saved_model.save(module, str(tmp_path))
    model = tfcompile_py.compile(tmp_path, backend="numpy")
    assert not model.state
    for rows in (1, 3):
        assert_allclose(model(X[:rows])["y"], module(X[:rows])["y"], rtol=1e-5)
