"""Where a message suggests a flag, an option or a command, doing as it says gives a model that works.

The advice about Keras files and lookups of strings is followed beside their other tests.
"""

import gzip
import re
import shlex
import shutil
import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfcompile_py
from tests.support.building import command_line
from tests.support.mlir_text import module
from tests.support.tf1 import tf, tf1_graph, v1
from tfcompile_py import Config, Feed, Limits, Variable

X = np.float32([[1, 2]])
CONFIG = Config([Feed("x", [1, 2])], ["y"])
DOUBLING = module("%r = stablehlo.add %a, %a : $a\nreturn %r : $a", X)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each of these doubles its one feed."""
    folder = tmp_path_factory.mktemp("models")
    with tf1_graph() as graph, v1.Session() as session:
        x, two = v1.placeholder(tf.float32, [1, 2], name="x"), v1.Variable([2.0, 2.0], name="two")
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": tf.identity(x * two, "y")})
        session.run(two.initializer)
        v1.train.Saver().save(session, str(folder / "weights"))
        (folder / "trained.pb").write_bytes(graph.as_graph_def().SerializeToString())
        for name, keys, tags in [("saved", ["only"], []), ("choices", ["a", "b"], ["cpu", "gpu"])]:
            builder, signatures = v1.saved_model.Builder(str(folder / name)), dict.fromkeys(keys, signature)
            builder.add_meta_graph_and_variables(session, tags[:1] or ["serve"], signatures)
            for tag in tags[1:]:
                builder.add_meta_graph([tag], signatures)
            builder.save()
    inner = tf.function(lambda x: x * [2.0, 2.0], autograph=False)
    outer = tf.function(lambda x: inner(x), autograph=False)
    for name, shape in [("frozen", [1, 2]), ("open", [1, None])]:
        with tf1_graph() as graph:
            x = v1.placeholder(tf.float32, shape, name="x")
            tf.identity(outer(x), name="y")
        (folder / f"{name}.pb").write_bytes(graph.as_graph_def().SerializeToString())
    (folder / "ports.pbtxt").write_text(CONFIG.to_text())
    (folder / "open_ports.pbtxt").write_text(Config([Feed("x", [1, None])], ["y"]).to_text())
    (folder / "doubling.mlir").write_text(DOUBLING)
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("1, n"), np.float32)
    (folder / "exported").write_bytes(jax.export.export(jax.jit(lambda x: x * 2))(spec).serialize())
    np.save(folder / "x.npy", X)
    return folder


@pytest.fixture
def shell(models, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(models, tmp_path / "models"))

    class Shell:
        def __call__(self, line, status=0):
            code, printed = command_line(*shlex.split(line)), capsys.readouterr()
            assert (code != 0) == (status != 0), printed.err
            return printed.out + printed.err

        def advice(self, line, pattern):
            printed = self(line, status=1)
            found = re.search(pattern, printed)
            assert found, printed
            return found[found.lastindex or 0]

        def doubles(self, model):
            self(f"run {model} --input x.npy --backend numpy --output y.npy")
            assert_allclose(np.load("y.npy"), 2 * X)

    return Shell()


@pytest.mark.parametrize(
    ("wrong", "suggestion", "right"),
    [
        ("choices --signature a", r"--tags to '(\w+)'", "choices --signature a --tags {}"),
        ("choices --tags gpu", r"--signature to one of: (\w+)", "choices --tags gpu --signature {}"),
        ("choices --tags gpu --signature aa", r"Did you mean '(\w+)'", "choices --tags gpu --signature {}"),
        (".", r"Did you mean (\w+)\?", "{}"),
        ("frozen.pb", "--config", "frozen.pb {} ports.pbtxt"),
        ("--config ports.pbtxt", "--graph", "--config ports.pbtxt {} frozen.pb"),
        ("--config saved", "--graph", "{} saved"),
        ("ports.pbtxt", "--config", "frozen.pb {} ports.pbtxt"),
        ("--threads 1", "--graph", "{} saved"),
        ("trained.pb --config ports.pbtxt", "--checkpoint", "trained.pb --config ports.pbtxt {} weights"),
        ("weights.index", "--checkpoint", "weights.meta --config ports.pbtxt {} weights.index"),
        ("open.pb --config open_ports.pbtxt", r"(--shape x=1,)N", "open.pb --config open_ports.pbtxt {}2"),
        ("exported", r"(--shape \w+=)\.\.\.", "exported {}1,2"),
        ("saved --keep_float mul", "--weight_type", "saved --keep_float mul {} int8"),
        ("saved --weight_type f16 --activation_type int8", "--weight_type int8", "saved {} --activation_type int8"),
        ("saved --max_tensor_bytes 4", "--max_tensor_bytes", "saved {} 8"),
        ("saved --max_weight_bytes 4", "--max_weight_bytes", "saved {} 1K"),
        ("saved --max_nodes 4", "--max_nodes", "saved {} 1K"),
        ("frozen.pb --config ports.pbtxt --max_depth 1", "--max_depth", "frozen.pb --config ports.pbtxt {} 4"),
    ],
)
def test_a_suggested_flag(shell, wrong, suggestion, right):
    shell.doubles(right.format(shell.advice(wrong, suggestion)))


def test_a_misspelt_command(shell):
    assert "Compiles" in shell(shell.advice("inspekt saved", r"Did you mean '(\w+)'") + " saved").title()


def test_inspect_writes_a_first_config(shell):
    line = shell.advice("frozen.pb", r"'tfcompile-py (inspect MODEL --write_config FILE)'")
    shell(line.replace("MODEL", "frozen.pb").replace("FILE", "first.pbtxt"))
    shell.doubles("frozen.pb --config first.pbtxt")


def test_inspect_lists_the_nodes_for_a_config(shell, tmp_path):
    (tmp_path / "wrong.pbtxt").write_text(Config([Feed("x", [1, 2])], ["logits"]).to_text())
    command = shell.advice(f"frozen.pb --config {tmp_path}/wrong.pbtxt", r"'tfcompile-py (inspect)' lists")
    assert re.search(r"\by\b.*float32", shell(f"{command} frozen.pb"))


def test_inspect_asks_for_shapes_and_a_checkpoint(shell):
    assert "--shape" in shell("inspect open.pb") and "--shape" not in shell("inspect open.pb --shape x=1,2")
    assert "--checkpoint" in shell("inspect trained.pb")
    shell("inspect trained.pb --checkpoint weights --write_config first.pbtxt")
    shell.doubles("trained.pb --config first.pbtxt --checkpoint weights")


def test_variables_from_elsewhere(shell, tmp_path):
    shutil.move("saved/variables", tmp_path / "moved")
    shell.doubles(f"saved {shell.advice('saved', '--checkpoint')} {tmp_path}/moved")


def test_variables_that_the_caller_holds(shell):
    name = shell.advice("trained.pb --config ports.pbtxt", r"variables '(\w+)'.*as 'variable' entries")
    with pytest.raises(tfcompile_py.ConfigError, match="Set readonly: true"):
        tfcompile_py.compile("trained.pb", Config(CONFIG.feeds, ["y"], [Variable(name)]))
    config = Config(CONFIG.feeds, ["y"], [Variable(name, readonly=True)])
    model = tfcompile_py.compile("trained.pb", config, backend="numpy")
    model.state[name] = np.float32([2, 2])
    assert_allclose(model(X)[0], 2 * X)


@pytest.mark.parametrize(
    ("name", "change", "suggestion"),
    [
        ("graph.pbtxt", bytes, r"extension (\.pb)\."),
        ("graph.pb", lambda data: str(v1.GraphDef.FromString(data)).encode(), r"extension (\.pbtxt)\."),
    ],
)
def test_a_suggested_extension(shell, models, tmp_path, name, change, suggestion):
    (path := tmp_path / name).write_bytes(change((models / "frozen.pb").read_bytes()))
    renamed = path.rename(path.with_suffix(shell.advice(f"{path} --config ports.pbtxt", suggestion)))
    shell.doubles(f"{renamed} --config ports.pbtxt")


def test_a_packed_or_misnamed_saved_model(shell, models, tmp_path):
    packed, proto = tmp_path / "models/saved/packed", tmp_path / "models/saved/saved_model.pb"
    packed.write_bytes(gzip.compress(proto.read_bytes()))
    proto.unlink()
    shell.advice(str(packed), "Unpack it")
    packed.write_bytes(gzip.decompress(packed.read_bytes()))
    packed.rename(packed.with_name(shell.advice(str(packed), r"Name it (\S+),")))
    shell.doubles("saved")


def test_several_arrays_in_one_file(shell):
    np.savez("both.npz", x=X, y=X)
    flag = shell.advice("run saved --input x=both.npz --backend numpy", "--inputs")
    assert "[[2., 4.]]" in shell(f"run saved {flag} both.npz --backend numpy")


def test_batch_sizes_need_an_open_batch(shell):
    with open("rows.pbtxt", "w") as file:
        file.write(CONFIG.to_text())
    shell.advice("frozen.pb --config rows.pbtxt --batch_sizes 2", "-1 in the Config")
    with open("rows.pbtxt", "w") as file:
        file.write(Config([Feed("x", [-1, 2])], ["y"]).to_text())
    shell.doubles("frozen.pb --config rows.pbtxt --batch_sizes 2")


def test_fixed_batches_where_rows_depend_on_each_other():
    centred = tf.function(lambda x: x - tf.reduce_mean(x, 0), input_signature=[tf.TensorSpec([None, 2])])
    with warnings.catch_warnings(), pytest.raises((UserWarning, tfcompile_py.Error), match="batch_sizes="):
        warnings.simplefilter("error", UserWarning)
        tfcompile_py.compile(centred, backend="numpy")
    with warnings.catch_warnings(action="ignore"):
        model = tfcompile_py.compile(centred, batch_sizes=[1, 2], backend="numpy")
    assert model([[1, 2], [3, 6]])[0].tolist() == [[-1, -2], [1, 2]]


def test_the_workspace_limit(shell):
    square = np.ones((64, 64), np.float32)
    with open("cube.mlir", "w") as file:
        product = "stablehlo.dot {}, %a : ($a, $a) -> $a"
        file.write(module(f"%p = {product.format('%a')}\n%q = {product.format('%p')}\nreturn %q : $a", square))
    shell(f"cube.mlir {shell.advice('cube.mlir --max_workspace_bytes 64', '--max_workspace_bytes')} 1M --out_dir out")
    assert_allclose(tfcompile_py.load("out")(square)[0], 64 * 64 * square)


@pytest.mark.filterwarnings("ignore:.*numpy")
def test_code_for_another_machine(shell):
    foreign = "doubling.mlir --target_triple wasm32-unknown-wasi"
    shell(f"{foreign} --out_dir bare")
    with pytest.raises(tfcompile_py.TargetError, match=r"--keep_program.*backend='auto'"):
        tfcompile_py.load("bare")
    with pytest.raises(tfcompile_py.ArtifactError, match="--keep_program"):
        tfcompile_py.load("bare", backend="numpy")
    shell(f"{foreign} --out_dir kept --keep_program {shell.advice(f'verify {foreign}', '--selftest')}")
    with pytest.raises(tfcompile_py.TargetError, match="backend='numpy'"):
        tfcompile_py.load("kept")
    with pytest.raises(tfcompile_py.TargetError, match="backend='auto'"):
        tfcompile_py.compile("doubling.mlir", target="wasm32-unknown-wasi")(X)
    models = [tfcompile_py.load("kept", backend=backend) for backend in ("auto", "numpy")]
    for model in [*models, tfcompile_py.compile("doubling.mlir", target="wasm32-unknown-wasi", backend="auto")]:
        assert_allclose(model(X)[0], 2 * X)


def test_saved_code_is_for_run_and_the_model_for_profiles(shell):
    shell("doubling.mlir --out_dir out")
    command = shell.advice("verify out", r"which '(\w+)'")
    assert "[[2., 4.]]" in shell(f"{command} out --input x.npy")
    shell.advice("bench out --profile", "give the model")


def test_options_in_python(models):
    with pytest.raises(tfcompile_py.ConfigError, match="shapes= in Python"):
        tfcompile_py.compile(models / "open.pb", models / "open_ports.pbtxt")
    with pytest.raises(tfcompile_py.GraphError, match="config= in Python"):
        tfcompile_py.compile(models / "ports.pbtxt")
    with pytest.raises(tfcompile_py.LimitError, match=r"limits=Limits\(nodes="):
        tfcompile_py.compile(models / "saved", limits=Limits(nodes=4))
    options = {"config": models / "open_ports.pbtxt", "shapes": {"x": [1, 2]}, "limits": Limits(nodes=100)}
    assert_allclose(tfcompile_py.compile(models / "open.pb", **options, backend="numpy")(X)[0], 2 * X)


def test_what_is_not_a_model_yet_is_wrapped():
    class Doubler(tf.keras.Model):
        def call(self, x):
            return x * 2

    for callable_ in (lambda x: x * 2, tf.function(lambda x: x * 2), Doubler()):
        with pytest.raises(tfcompile_py.GraphError, match=r"tf\.function\(f, input_signature="):
            tfcompile_py.compile(callable_)
        wrapped = tf.function(callable_, input_signature=[tf.TensorSpec([1, 2], tf.float32)])
        assert_allclose(tfcompile_py.compile(wrapped, backend="numpy")(X)[0], 2 * X)


def test_a_library_needs_native_code(models, tmp_path):
    with pytest.raises(tfcompile_py.Error, match="backend='native'"):
        tfcompile_py.compile(models / "doubling.mlir", backend="numpy").save(tmp_path, cpp_class="Doubling")
    tfcompile_py.compile(models / "doubling.mlir", backend="native").save(tmp_path, cpp_class="app::Model")
    assert_allclose(tfcompile_py.load(tmp_path)(X)[0], 2 * X)


@pytest.mark.parametrize(
    "stage", [lambda x: tf.math.special.dawsn(x), lambda x: tf.broadcast_to(x, tf.cast(x[0], tf.int32))]
)
def test_the_tensor_after_what_cannot_compile_is_fed(stage):
    with tf1_graph() as graph:
        tf.identity(stage(v1.placeholder(tf.float32, [1, 2], name="x")) * 2, "y")
    with pytest.raises(tfcompile_py.UnsupportedError) as refusal:
        tfcompile_py.compile(graph.as_graph_def(), CONFIG)
    tensor = re.findall(r"feed '([^']+:0)'", str(refusal.value))[-1]
    model = tfcompile_py.compile(graph.as_graph_def(), Config([Feed(tensor, [1, 2])], ["y"]), backend="numpy")
    assert_allclose(model(X)[0], 2 * X)


def test_verify_takes_suitable_inputs():
    def picked(x):
        return tf.gather([1.0, 2.0], tf.cast(x, tf.int32) - 64)

    function = tf.function(picked, input_signature=[tf.TensorSpec([1, 1])])
    with pytest.raises(tfcompile_py.GraphError, match="inputs= in Python"):
        tfcompile_py.verify(function)
    assert tfcompile_py.verify(function, inputs=[[[64.0]]])
