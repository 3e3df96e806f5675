import re

import jax
import numpy as np
from click.testing import CliRunner

import tfcompile_py
from tests.support.tf1 import graph_of, tf, v1
from tfcompile_py.cli.inspect_command import command
from tfcompile_py.host.tables import table


def inspect(*arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return re.sub(" +", " ", result.output)


def saved_graph(tmp_path, build):
    (tmp_path / "net.pb").write_bytes(graph_of(build).SerializeToString())
    return tmp_path / "net.pb"


def test_training_graph(tmp_path):
    def graph():
        w = v1.Variable(tf.random.normal([4, 3]), name="w", use_resource=False)
        scores = tf.nn.relu(v1.placeholder(tf.float32, [None, 4], name="x") @ w, name="scores")
        v1.train.GradientDescentOptimizer(0.1).minimize(scores)
        v1.summary.histogram("histogram", scores)
        v1.train.Saver()

    report = inspect(saved_graph(tmp_path, graph), "--shape", "x=5,4")
    assert "Feeds, from a guess\n x:0 float32[5,4]\n\nFetches, from a guess\n scores:0 float32[5,3]\n\n" in report
    for line in (
        "w float32[4,3] frozen",
        "MatMul=1",
        "Parameters: 12",
        "FLOPs: 135",
        "--checkpoint",
        "Every node compiles",
    ):
        assert line in report


def test_the_starter_config_skips_the_decoder_and_compiles(tmp_path):
    def graph():
        image = tf.io.decode_png(v1.placeholder(tf.string, [], name="file"), channels=3, name="image")
        tf.reduce_mean(tf.cast(image, tf.float32), [0, 1], name="colour")

    report = inspect(saved_graph(tmp_path, graph), "--write_config", tmp_path / "net.pbtxt")
    assert "image:0 uint8[?,?,3]" in report and "tried as image [1,64,3]" in report
    model = tfcompile_py.compile(config=tmp_path / "net.pbtxt", shapes={"image": [1, 2, 3]}, backend="numpy")
    assert model(np.array([[[0, 2, 4], [2, 4, 6]]], np.uint8))[0].tolist() == [1, 3, 5]


def test_every_node_that_cannot_compile_is_listed(tmp_path):
    def graph():
        x = v1.placeholder(tf.float32, [2, 2], name="x")
        tf.add_n([tf.math.real(tf.linalg.eigvals(x * i, name=f"eig{i}")) for i in range(3)], name="y")

    report = inspect(saved_graph(tmp_path, graph))
    assert re.findall(r"node '(\w+).*' \(Eig\)", report) == ["eig0", "eig1", "eig2"]


def test_saved_model(tmp_path):
    module = tf.Module()
    module.total = tf.Variable(0.0, name="total")
    add = tf.function(lambda step: {"sum": module.total.assign_add(step)}, input_signature=[tf.TensorSpec([])])
    tf.saved_model.save(module, str(tmp_path / "model"), {"add": add})
    report = inspect(tmp_path / "model", "--write_config", tmp_path / "model.pbtxt")
    for line in ("add (step) -> (sum)", "float32[] sum", "total float32[] state", "Every node compiles"):
        assert line in report
    assert tfcompile_py.compile(config=tmp_path / "model.pbtxt", backend="numpy")(step=2)["sum"] == 2


def test_a_format_with_nothing_special_to_say_is_shown_from_its_program(tmp_path):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 4"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: x @ np.eye(4, 3, dtype=np.float32)))(spec)
    (tmp_path / "net.bin").write_bytes(exported.serialize())
    report = inspect(tmp_path / "net.bin", "--shape", "x=-1,4")
    for line in ("Feeds\n x float32[1,4]", "result0 float32[1,3]", "Parameters: 12", "FLOPs: 24", "tried as x [1,4]"):
        assert line in report
    flags = [str(tmp_path / "net.bin"), "--shape", "x=2,4", "--write_config", str(tmp_path / "net.pbtxt")]
    assert "takes no Config" in CliRunner().invoke(command, flags).output


def test_names_stay_text_in_a_table():
    name = "[bold]:smile: " + "x" * 300
    assert table([["1", name], ["22", ""]], right=[0]) == f" 1  {name}\n22"
