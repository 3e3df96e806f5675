"""Upstream tfcompile's own test cases, with their listed values, through the Python API."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tfcompile_py
from tests.support.tf1 import graph_of, node, parse_graph, tf, tf1_graph, v1
from tfcompile_py import Config, Feed, Fetch, Variable

# isort: split
from tensorflow.python.framework.function import Defun

CONFIGS = Path(__file__).parents[3] / "configs"
SQUARE = np.arange(1, 5, dtype=np.float32).reshape(2, 2)


@pytest.fixture(params=["numpy", "native"])
def build(request):
    def compile_graph(graph, config=None, **options):
        graph = graph_of(graph) if callable(graph) else graph
        return tfcompile_py.compile(graph, config, backend=request.param, **options)

    return compile_graph


def values(results):
    return [np.asarray(result).tolist() for result in results]


def test_add_of_two_fed_constants(build):
    def graph():
        tf.add(tf.constant([1], name="x_const"), tf.constant([2], name="y_const"), name="x_y_sum")

    add = build(graph, Config([Feed("x_const", [1]), Feed("y_const", [1])], ["x_y_sum"]))
    assert values(add([1], [2])) == [[3]]
    assert values(add([123], [456])) == [[579]]
    total = np.zeros(1, np.int32)
    add(np.array([10], np.int32), np.array([32], np.int32), out=[total])
    assert total.tolist() == [42]


@pytest.mark.parametrize("with_saver", [False, True])
def test_add_with_checkpoint(build, with_saver, tmp_path):
    with tf1_graph() as graph, v1.Session() as session:
        y = v1.Variable([42], name="y_saved", use_resource=False)
        tf.add(v1.placeholder(tf.int32, name="x_hold"), y, name="x_y_sum")
        model = graph.as_graph_def()
        session.run(y.initializer)
        saver = v1.train.Saver({"another_key": y} if with_saver else None)
        checkpoint = saver.save(session, str(tmp_path / "model"))
    add = build(
        f"{checkpoint}.meta" if with_saver else model, Config([Feed("x_hold", [1])], ["x_y_sum"]), checkpoint=checkpoint
    )
    assert values(add([1])) == [[43]]
    assert values(add([111])) == [[153]]


def test_cond(build):
    cond = build(None, CONFIGS / "cond.pbtxt")
    assert values(cond(True, 10, 20)) == [10]
    assert values(cond(False, 10, 20)) == [20]


def test_gather(build):
    assert values(build(None, CONFIGS / "gather.pbtxt")([1, 2, 3, 4], [1, 3])) == [[2, 4]]


def test_top_k(build):
    assert values(build(None, CONFIGS / "top_k.pbtxt")([4, 1, 4, 4, 3])) == [[4, 4], [0, 2]]


def test_counter(build):
    counter = build(None, CONFIGS / "counter.pbtxt")
    assert [values(counter(step)) for step in (2, 3)] == [[2], [5]]


def test_matmul(build):
    matmul = build(None, CONFIGS / "matmul.pbtxt")
    x, y = np.arange(1, 7, dtype=np.float32).reshape(2, 3), np.arange(7, 13, dtype=np.float32).reshape(3, 2)
    assert values(matmul(x, y)) == [[[58, 64], [139, 154]]]
    product = np.zeros((2, 2), np.float32)
    matmul(x * 10, y * 10, out=[product])
    assert product.tolist() == [[5800, 6400], [13900, 15400]]


def test_matmul_and_add_by_position_and_by_name(build):
    def graph():
        x, y = v1.placeholder(tf.float32, name="x_hold"), v1.placeholder(tf.float32, name="y_hold")
        tf.matmul(x, y, name="product")
        tf.add(x, y, name="sum")

    feeds = [Feed("x_hold", [2, 2], name="x"), Feed("y_hold", [2, 2], name="y")]
    model = build(graph, Config(feeds, [Fetch("product", name="x_y_prod"), Fetch("sum", name="x_y_sum")]))
    assert values(model(SQUARE, SQUARE + 4)) == [[[19, 22], [43, 50]], [[6, 8], [10, 12]]]
    results = model(y=(SQUARE + 4) * 10, x=SQUARE * 10)
    assert results["x_y_prod"].tolist() == [[1900, 2200], [4300, 5000]]
    assert results["x_y_sum"].tolist() == [[60, 80], [100, 120]]
    ports = [(port.name, port.shape, port.dtype) for port in (*model.feeds, *model.fetches)]
    assert ports == [(name, (2, 2), np.float32) for name in ("x", "y", "x_y_prod", "x_y_sum")]


def test_matmul_with_constants(build):
    def graph():
        tf.matmul(v1.placeholder(tf.float32, name="x"), tf.constant(np.ones((1024, 256), np.float32)), name="product")

    (product,) = build(graph, Config([Feed("x", [512, 1024])], ["product"]))(np.ones((512, 1024), np.float32))
    assert_array_equal(product, np.full((512, 256), 1024, np.float32), strict=True)


def test_library_function(build):
    def graph():
        add = Defun(tf.int32, tf.int32)(lambda a, b: a + b)
        add(tf.constant([1], name="x"), tf.constant([2], name="y"), name="call")

    assert values(build(graph, Config([Feed("x", [1]), Feed("y", [1])], ["call"]))([1], [2])) == [[3]]


def test_splits(build):
    def graph():
        x, y = v1.placeholder(tf.float32, [2, 2], name="x"), v1.placeholder(tf.float32, [2, 2], name="y")
        for _ in range(3):
            (x0, x1), (y0, y1) = tf.split(x, 2), tf.split(y, 2)
            z = x @ y
            x = tf.concat([x0 + 1, y1], 0) @ tf.concat([y0 + 1, x1], 0)
            y = x + z
        tf.identity(y, name="result")

    (result,) = build(graph, Config([Feed("x", [2, 2]), Feed("y", [2, 2])], ["result"]))(SQUARE, SQUARE * 10)
    expected = np.array([[7.86375557e10, 1.34274679e11], [1.92741717e12, 3.29964742e12]], np.float32)
    assert_allclose(result, expected, rtol=0, atol=1e4)


def test_readonly_variable(build):
    def graph():
        tf.add(v1.Variable(1000.0, name="x", use_resource=True), 42.0, name="result")

    model = build(graph, Config(fetches=["result"], variables=[Variable("x", [], np.float32, readonly=True)]))
    assert values(model()) == [42]  # The initializer is not applied.
    model.state["x"] = 23
    assert values(model()) == [65]
    assert model.state["x"] == 23


def test_written_variable(build):
    def graph():
        x = v1.Variable([1000.0], name="x", use_resource=True)
        old = x.read_value()
        with tf.control_dependencies([old]):
            tf.stack([old, x.assign_add([42.0])], name="result")

    model = build(graph, Config(fetches=["result"], variables=[Variable("x", [1], np.float32)]))
    model.state["x"] = [23]
    assert (values(model()), model.state["x"].tolist()) == ([[[23], [65]]], [65])
    assert (values(model()), model.state["x"].tolist()) == ([[[65], [107]]], [107])


def test_sequential_updates(build):
    def graph():
        x, y = v1.Variable(1.0, name="x", use_resource=True), v1.Variable(1.0, name="y", use_resource=True)
        update = tf.no_op()
        for _ in range(3):
            with tf.control_dependencies([update]):
                update = x.assign_sub(0.1 * (x.read_value() + y))
        tf.identity(update, name="result")

    variables = [Variable("x", [], np.float32), Variable("y", [], np.float32, readonly=True)]
    model = build(graph, Config(fetches=["result"], variables=variables))
    model.state["x"], model.state["y"] = 2, 1
    for expected in (1.187, 0.594322):
        model()
        assert_allclose(model.state["x"], expected, rtol=0, atol=1e-6)


def test_random_uniform(build):
    model = build(lambda: tf.random.uniform([1], 0.0, 5.0, name="result"), Config(fetches=["result"]))
    first, second = (float(model()[0][0]) for _ in range(2))
    assert 0 <= first < 5 and 0 <= second < 5 and first != second


def test_scatter(build):
    def graph():
        for i in range(2):
            indices, updates = (
                v1.placeholder(tf.int32, name=f"indices{i}"),
                v1.placeholder(tf.float32, name=f"updates{i}"),
            )
            tf.scatter_nd(indices, updates, [8], name=f"result{i}")

    feeds = [Feed(f"{name}{i}", shape) for i in range(2) for name, shape in (("indices", [4, 1]), ("updates", [4]))]
    model = build(graph, Config(feeds, ["result0", "result1"]))
    results = model([[4], [3], [1], [7]], [9, 10, 11, 12], [[2], [5], [3], [6]], [17, 2, 5, -1])
    assert values(results) == [[0, 11, 0, 10, 9, 0, 0, 12], [0, 0, 17, 5, 0, 2, -1, 0]]


@pytest.mark.parametrize("waits_for_assert", [False, True])
def test_a_false_assert_does_nothing(build, waits_for_assert):
    def graph():
        x, y = v1.placeholder(tf.int32, name="x"), v1.placeholder(tf.int32, name="y")
        check = tf.Assert(tf.equal(x, y), ["Expected x == y, not", tf.strings.as_string(x)])
        with tf.control_dependencies([check] * waits_for_assert):
            tf.subtract(x, y, name="difference")

    assert values(build(graph, Config([Feed("x"), Feed("y")], ["difference"]))(2, 1)) == [1]


@pytest.mark.parametrize(
    ("addend", "feed"),
    [("y", Feed("y", [1])), ("behind", Feed("behind", [1])), ("unknown:1", Feed("unknown:1", [1], dtype=np.int32))],
)
def test_unknown_op_that_is_not_needed(build, addend, feed):
    graph = parse_graph(
        node("x", "Placeholder", dtype="DT_INT32")
        + node("y", "Placeholder", dtype="DT_INT32")
        + node("unknown", "SomeUnknownOp", "x")
        + node("behind", "Identity", "unknown", T="DT_INT32")
        + node("sum", "Add", "x", addend, T="DT_INT32")
    )
    assert values(build(graph, Config([Feed("x", [1]), feed], ["sum"]))([1], [2])) == [[3]]
