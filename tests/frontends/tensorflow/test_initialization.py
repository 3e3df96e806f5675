"""What loading leaves in variables, against TensorFlow's own loader."""

import pytest

import tfcompile_py
from tests.support.tf1 import tf, tf1_graph, v1
from tfcompile_py import Config, Feed
from tfcompile_py.errors import LimitError, UnsupportedError


def in_order(*steps):
    done = []
    for step in steps:
        with tf.control_dependencies(done):
            done = [step()]
    return tf.group(done)


def count_to_three(a, b):
    def body(i):
        with tf.control_dependencies([v1.assign_add(a, [1.0, 1.0])]):
            return i + 1

    return tf.group(tf.while_loop(lambda i: i < 3, body, [0], parallel_iterations=1))


INIT_OPS = {
    "add": lambda a, b: tf.group(v1.assign_add(a, [10.0, 20.0])),
    "scatter": lambda a, b: tf.group(v1.scatter_update(b, [1], [-3.0])),
    "sequence": lambda a, b: in_order(
        lambda: v1.assign(b, a * 2), lambda: v1.assign(a, [7.0, 8.0]), lambda: v1.assign_sub(a, b)
    ),
    "loop": count_to_three,
    "beside a step that is not needed": lambda a, b: tf.group(
        v1.assign_add(a, [1.0, 1.0]), v1.py_func(lambda: None, [], [])
    ),
}


def save(folder, init_op, use_resource=True):
    """Give what TensorFlow computes for x = 2 after it has loaded the model."""
    with tf1_graph(), v1.Session() as session:
        a, b = (v1.Variable(value, use_resource=use_resource) for value in ([1.0, 2.0], [3.0, 4.0]))
        x = v1.placeholder(tf.float32, [], name="x")
        signatures = {"only": v1.saved_model.predict_signature_def({"x": x}, {"y": tf.add(a * x, b, "y")})}
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, main_op=init_op(a, b))
        builder.save()
        return lambda: _loaded_answer(folder)


def _loaded_answer(folder):
    with tf.Graph().as_default(), v1.Session() as session:
        v1.saved_model.load(session, ["serve"], str(folder))
        return session.run("y:0", {"x:0": 2}).tolist()


@pytest.mark.parametrize("use_resource", [False, True], ids=["reference", "resource"])
@pytest.mark.parametrize("name", INIT_OPS)
def test_the_init_ops_whole_effect(name, use_resource, tmp_path):
    answer = save(tmp_path / "model", INIT_OPS[name], use_resource)
    expected = [7, 10] if "not needed" in name else answer()
    assert expected != [5, 8]
    assert tfcompile_py.compile(tmp_path / "model", backend="numpy")(2)["y"].tolist() == expected


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (lambda: tf.io.decode_raw(tf.io.read_file("weights"), tf.float32), UnsupportedError, "(?s)initialise.*files"),
        (lambda: tf.fill([1 << 20, 1 << 20], 1.0)[0, :2], LimitError, "max_tensor_bytes"),
    ],
)
def test_an_init_op_gets_the_checks_of_any_other(value, error, message, tmp_path):
    save(tmp_path / "model", lambda a, b: tf.group(a.assign(value())))
    with pytest.raises(error, match=message):
        tfcompile_py.compile(tmp_path / "model", backend="numpy")


@pytest.mark.parametrize("op", ["VarHandleOp", "VariableV2"])
def test_variables_of_one_name_in_different_containers(op, tmp_path):
    with tf1_graph() as graph, v1.Session() as session:
        variables = [v1.Variable(value, use_resource=op == "VarHandleOp") for value in (1.0, 10.0, 100.0)]
        x = v1.placeholder(tf.float32, [], name="x")
        tf.add(v1.assign_add(variables[0], x), variables[1] * 2 + variables[2], name="y")
        saver = v1.train.Saver()
        session.run(v1.global_variables_initializer())
        checkpoint = saver.save(session, str(tmp_path / "model"))
        meta_graph = v1.train.export_meta_graph(graph=graph, saver_def=saver.saver_def)
    nodes = [node for node in meta_graph.graph_def.node if node.op == op]
    for node, container in zip(nodes, [b"a", b"b", b""], strict=True):
        node.attr["shared_name"].s, node.attr["container"].s = b"v", container
    before = str(meta_graph)
    model = tfcompile_py.compile(meta_graph, Config([Feed("x")], ["y"]), checkpoint=checkpoint, backend="numpy")
    with tf.Graph().as_default(), v1.Session() as session:
        v1.train.import_meta_graph(meta_graph).restore(session, checkpoint)
        assert [model(3)[0] for _ in range(2)] == [session.run("y:0", {"x:0": 3}) for _ in range(2)] == [124, 127]
    assert dict(model.state) == {"a/v": 7} and str(meta_graph) == before
