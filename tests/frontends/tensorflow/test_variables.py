"""Frozen variables and state, of both kinds, against TensorFlow's own session."""

import numpy as np
import pytest

import tfcompile_py
from tests.support import sources
from tests.support.tf1 import graph_of, tf, tf1_graph, v1
from tfcompile_py import Config, Feed, Variable
from tfcompile_py.errors import ConfigError, GraphError

X = np.array([1.0, -2.0, 3.0], np.float32)


def after(*writes_and_value):
    with tf.control_dependencies(writes_and_value[:-1]):
        return writes_and_value[-1]() + 0


def training(optimizer):
    def step(v, x):
        loss = tf.reduce_sum(tf.square(v * x - 1))
        with tf.control_dependencies([loss]):
            return after(optimizer.minimize(loss), lambda: loss)

    return step


def write_in_loop(v, x):
    def body(i):
        return [after(v1.assign_add(v, x), lambda: i + 1)]

    return after(tf.while_loop(lambda i: i < 3, body, [0], parallel_iterations=1)[0], v.read_value)


STEPS = {
    "read": lambda v, x: v * x,
    "gather": lambda v, x: tf.gather(v, [2, 0, 0]) * x,
    "read in loop": lambda v, x: tf.while_loop(lambda i, s: i < 3, lambda i, s: (i + 1, s * v), [0, x])[1],
    "read in branch": lambda v, x: tf.cond(x[0] > 0, lambda: v + x, lambda: x),
    "assign": lambda v, x: v1.assign(v, v * x) + 1,
    "read after write": lambda v, x: after(v1.assign_sub(v, x), lambda: v * 2),
    "duplicate indices": lambda v, x: v1.scatter_add(v, [1, 1, 0], x) * 1,
    "scatter_nd": lambda v, x: v1.scatter_nd_update(v, [[2]], x[:1]) * 1,
    "slice": lambda v, x: v[1:].assign(v[:2] + x[:2]) * 1,
    "write in branch": lambda v, x: tf.cond(x[0] > 0, lambda: v1.assign_add(v, x) * 1, lambda: x),
    "write in loop": write_in_loop,
    "sgd": lambda v, x: training(v1.train.GradientDescentOptimizer(0.05))(v, x),
    "adam": lambda v, x: training(v1.train.AdamOptimizer(0.05))(v, x),
}


@pytest.mark.parametrize("use_resource", [False, True], ids=["reference", "resource"])
@pytest.mark.parametrize("step", STEPS)
def test_state_follows_tensorflow(step, use_resource, tmp_path):
    inputs = [X, -X, X * 0.5]
    with tf1_graph() as graph, v1.Session() as session:
        v = v1.Variable([0.5, 1.5, -1.0], name="v", use_resource=use_resource)
        x = v1.placeholder(tf.float32, [3], name="x")
        y = tf.identity(STEPS[step](v, x), name="y")
        session.run(v1.global_variables_initializer())
        checkpoint = v1.train.Saver().save(session, str(tmp_path / "model"))
        expected = [session.run(y, {x: value}) for value in inputs]
        final = session.run(v)
    config = Config([Feed("x", [3])], ["y"])
    model = tfcompile_py.compile(graph.as_graph_def(), config, checkpoint=checkpoint, backend="numpy")
    with sources.open_model(graph.as_graph_def(), config, checkpoint=checkpoint).judge() as reference:
        state = [np.array(value) for value in model.state.values()]
        for value, want in zip(inputs, expected, strict=True):
            reference.observe([value, *state])
            fetch, *state = reference.answer([value, *state])
            np.testing.assert_allclose(fetch, want, rtol=1e-5)
            np.testing.assert_allclose(model(value)[0], want, rtol=1e-5)
    if step in ("read", "gather", "read in loop", "read in branch"):
        assert not model.state
    else:
        np.testing.assert_allclose(model.state["v"], final, rtol=1e-5)
        model.reset()
        np.testing.assert_allclose(model(inputs[0])[0], expected[0], rtol=1e-5)


def test_partitioned_variable(tmp_path):
    table = np.arange(10, dtype=np.float32).reshape(5, 2)
    with tf1_graph() as graph, v1.Session() as session:
        initializer, partitioner = v1.constant_initializer(0), v1.fixed_size_partitioner(2)
        parts = list(v1.get_variable("table", [5, 2], initializer=initializer, partitioner=partitioner))
        tf.concat(parts, 0, name="y")
        session.run([parts[0].assign(table[:3]), parts[1].assign(table[3:])])
        checkpoint = v1.train.Saver().save(session, str(tmp_path / "model"))
    for named in (checkpoint, f"{checkpoint}.index", tmp_path):
        (y,) = tfcompile_py.compile(graph.as_graph_def(), Config(fetches=["y"]), checkpoint=named, backend="numpy")()
        np.testing.assert_array_equal(y, table)


def two_variables():
    read = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[2], shared_name="read", name="read_handle")
    written = v1.Variable([0.0, 0.0], name="written", use_resource=True)
    tf.identity(written.assign_add(tf.raw_ops.ReadVariableOp(resource=read, dtype=tf.float32)), name="y")


READ, WRITTEN = Variable("read", [2], np.float32, readonly=True), Variable("written", [2], np.float32, name="sum")


def test_declared_variables_keep_their_order_and_names_even_if_unused():
    config = Config(fetches=["y"], variables=[WRITTEN, Variable("absent", [3], np.int32, readonly=True), READ])
    model = tfcompile_py.compile(graph_of(two_variables), config, backend="numpy")
    assert list(model.state) == ["sum", "absent", "read"]
    model.state["read"] = [1, 2]
    assert [model()[0].tolist() for _ in range(2)] == [[1, 2], [2, 4]]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ([WRITTEN], "need the variables 'read', but there is no checkpoint"),
        ([READ, Variable("written", readonly=True)], "'written' is readonly, but node 'AssignAddVariableOp' writes it"),
        ([Variable("read"), WRITTEN], "'read' is not written.* Set readonly: true"),
        ([Variable("read_handle", readonly=True), WRITTEN], "shared_name, which is 'read'"),
        ([READ, Variable("writen")], "Did you mean 'written'"),
        ([READ, Variable("written", [3])], r"has shape \[2\], not \[3\]"),
        ([READ, Variable("written", dtype=np.int32)], "float32 in the graph, but the Config says int32"),
    ],
)
def test_variable_entries_that_do_not_fit(variables, message):
    with pytest.raises(ConfigError, match=message):
        sources.open_model(graph_of(two_variables), Config(fetches=["y"], variables=variables))


def test_checkpoint_of_another_model(tmp_path):
    prefix = tf.train.Checkpoint(a=tf.Variable([1.0, 2.0, 3.0], name="read")).write(str(tmp_path / "other"))
    with pytest.raises(GraphError, match=r"'read' is float32\[2\] in the graph, but float32\[3\] in the checkpoint"):
        sources.open_model(graph_of(two_variables), Config(fetches=["y"], variables=[WRITTEN]), checkpoint=prefix)
    with pytest.raises(ConfigError, match="'written', but the checkpoint does not hold them"):
        sources.open_model(graph_of(two_variables), Config(fetches=["y"]), checkpoint=prefix)
    with pytest.raises(GraphError, match="there is no checkpoint at"):
        sources.open_model(graph_of(two_variables), Config(fetches=["y"]), checkpoint=tmp_path / "absent")
