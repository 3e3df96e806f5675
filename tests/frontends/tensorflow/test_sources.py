"""SavedModels, Keras models and functions as sources."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfcompile_py
from tests.support import sources
from tests.support.tf1 import tf, tf1_graph, v1
from tfcompile_py import Config, Feed
from tfcompile_py.errors import ConfigError, GraphError, UnsupportedError

keras = tf.keras
ROWS = tf.TensorSpec([None, 2])
X = np.array([[1, 2], [3, 4]], np.float32)


def compile_numpy(*arguments, **options):
    return tfcompile_py.compile(*arguments, backend="numpy", **options)


class Accumulator(tf.Module):
    def __init__(self):
        self.scale = tf.Variable([2.0, 3.0], name="scale")
        self.total = tf.Variable([10.0, 20.0], name="total")

    @tf.function
    def scaled(self, x):
        return tf.multiply(x, self.scale, name="scaled")

    @tf.function(input_signature=[ROWS, ROWS, ROWS])
    def predict(self, z, unused, a):
        return {"sum": self.scaled(z) + a + self.total, "difference": z - a}

    @tf.function(input_signature=[ROWS])
    def add(self, x):
        self.total.assign_add(tf.reduce_sum(self.scaled(x), 0))
        return {"rows": tf.shape(x)[0]}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def parse(self, examples):
        features = tf.io.parse_example(examples, {"x": tf.io.FixedLenFeature([2], tf.float32)})
        return {"y": self.scaled(features["x"])}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("models") / "modèle 1", Accumulator()
    tf.saved_model.save(
        module, str(folder), {"serving_default": module.predict, "add": module.add, "parse": module.parse}
    )
    return folder


@pytest.mark.parametrize("inside", ["", "saved_model.pb"])
def test_signature_keys_are_sorted_and_unused_inputs_stay(saved, inside):
    model = compile_numpy(saved / inside, shapes={name: [2, 2] for name in ("a", "unused", "z")})
    assert [port.name for port in (*model.feeds, *model.fetches)] == ["a", "unused", "z", "difference", "sum"]
    assert_allclose(model(a=X, unused=X, z=-X)["sum"], -X * [2, 3] + X + [10, 20])
    assert not model.state


def test_a_variable_that_one_signature_writes_is_state_in_all(saved):
    models = sources.open_signatures(saved, ["serving_default", "add"])
    assert [[(v.name, v.readonly) for v in model.variables] for model in models.values()] == [[("total", False)]] * 2
    shapes = {name: [2, 2] for name in ("a", "unused", "z", "x")}
    model = compile_numpy(saved, signature=list(models), shapes=shapes)
    model.signatures["add"](X)
    assert_allclose(model.signatures["serving_default"](0 * X, X, 0 * X)["sum"], [[18, 38]] * 2)


def test_variables_to_feed_stay_arguments(saved):
    for to_feed in ("all", ["scale"]):
        variables = sources.open_model(saved, signature="add", variables_to_feed=to_feed).variables
        found = [(v.name, v.readonly, v.initial.tolist()) for v in variables]
        assert found == [("scale", True, [2, 3]), ("total", False, [10, 20])]
    with pytest.raises(ConfigError, match=r"no variable 'bias'\. The model has: .*scale"):
        sources.open_model(saved, variables_to_feed=["bias"])


def test_the_tensor_after_a_parser_can_be_fed_inside_its_function(saved):
    with pytest.raises(UnsupportedError, match=r"feed '.*/ParseExampleV2:0' instead") as refusal:
        compile_numpy(saved, signature="parse")
    tensor = str(refusal.value).split("'")[-2]
    model = compile_numpy(saved, Config([Feed(tensor, [2, 2])], [tensor.partition("/")[0]]))
    assert_allclose(model(X)[0], X * [2, 3])


def test_reference_shows_tensors_inside_functions_by_the_programs_names(saved):
    model = sources.open_model(saved)
    locations = {op.location for op in model.lower(dict.fromkeys(("a", "unused", "z"), (2, 2))).body.walk()}
    with model.judge() as reference:
        inner = reference.observe([X, X, X])
    (name,) = (name for name in locations if name.endswith("/scaled"))
    assert_allclose(inner[name][0], X * [2, 3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signature": "ad"}, "Did you mean 'add'.* one of: add, parse, serving_default"),
        ({"tags": ["train"]}, "no graph tagged 'train'. Set --tags to 'serve'"),
        ({"shapes": {"a": [1, 2]}}, r"open dimensions: 'unused' \[\?,2\], 'z' \[\?,2\]"),
    ],
)
def test_options_that_do_not_fit(saved, options, message):
    with pytest.raises(ConfigError, match=message):
        compile_numpy(saved, **options)


@pytest.mark.parametrize(
    ("pattern", "content", "message"),
    [
        ("variables/*", None, "variables are missing"),
        ("variables/*.data-*", None, "missing, truncated or damaged"),
        ("variables/*.data-*", b"\0" * 5, "missing, truncated or damaged"),
        ("variables/*.index", b"\0" * 100, "missing, truncated or damaged"),
        ("variables/*.data-*", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("saved_model.pb", None, "without a saved_model.pb"),
    ],
)
def test_incomplete_saved_model(saved, tmp_path, pattern, content, message):
    copy = shutil.copytree(saved, tmp_path / "copy")
    for path in copy.glob(pattern):
        path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(GraphError, match=message):
        sources.open_model(copy)


def test_tf1_saved_model_with_tags_and_an_init_op(tmp_path):
    builder = v1.saved_model.Builder(str(tmp_path / "model"))
    with tf1_graph(), v1.Session() as session:
        x, w = v1.placeholder(tf.float32, [2], name="x"), v1.Variable(2.0, use_resource=False)
        bias = v1.Variable(0.0, collections=[v1.GraphKeys.LOCAL_VARIABLES], use_resource=False)
        session.run(v1.global_variables_initializer())
        signatures = {"only": v1.saved_model.predict_signature_def({"in": x}, {"out": x * w + bias})}
        builder.add_meta_graph_and_variables(session, ["serve", "gpu"], signatures, main_op=bias.assign(w * 5).op)
        builder.add_meta_graph(["train"])
    builder.save()
    assert compile_numpy(tmp_path / "model", tags=["gpu", "serve"])([1, 2])["out"].tolist() == [12, 14]


def test_function_with_captures_and_effects():
    offset, calls = tf.constant([1.0, 2.0]), tf.Variable(0, name="calls")
    shape = tf.Variable([2, 1])

    @tf.function(input_signature=[tf.TensorSpec([2])])
    def function(x):
        calls.assign_add(1)
        return tf.reshape(x + offset, shape), x * 2

    for source in (function, function.get_concrete_function()):
        model = compile_numpy(source)
        assert [result.tolist() for result in model(x=[1, 1])] == [[[2], [3]], [2, 2]]
        assert dict(model.state) == {"calls": 1} and calls.numpy() == 0


def test_state_cannot_decide_a_shape():
    size = tf.Variable(1, name="size")
    function = tf.function(lambda: tf.random.uniform([size.assign_add(1)]))
    with pytest.raises(UnsupportedError, match="depends on variable 'size'"):
        compile_numpy(function)


def test_read_only_variables_are_frozen_inside_loops_and_branches():
    table, step = tf.Variable([[1.0, 2.0], [3.0, 4.0]]), tf.Variable(2.0)

    @tf.function(input_signature=[tf.TensorSpec([2])])
    def function(x):
        for i in tf.range(2):
            x = x * step if x[0] > 0 else x + tf.gather(table, i) + tf.gather_nd(table, [i, 0])
        return x

    model = compile_numpy(function)
    assert not model.state
    assert_allclose(model([-1, 1])[0], function([-1.0, 1.0]))


def test_training_step_in_a_function():
    weights = tf.Variable([1.0, -1.0], name="weights")
    loss_of = tf.function(lambda x: tf.reduce_sum(tf.square(x * weights - 1)))

    @tf.function(input_signature=[tf.TensorSpec([2])])
    def step(x):
        with tf.GradientTape() as tape:
            loss = loss_of(x)
        weights.assign_sub(0.1 * tape.gradient(loss, weights))
        return loss

    model = compile_numpy(step)
    assert_allclose([model(x)[0] for x in X], [step(x) for x in X], rtol=1e-6)
    assert_allclose(model.state["weights"], weights.numpy(), rtol=1e-6)


@pytest.mark.parametrize(
    ("source", "message"),
    [(tf.function(lambda x: x), "input_signature"), (lambda x: x, "tf.function"), (3, "type int")],
)
def test_objects_that_are_not_models(source, message):
    with pytest.raises(GraphError, match=message):
        sources.open_model(source)


def test_keras_model_in_memory_and_as_a_file(tmp_path):
    a, b = keras.Input([2], name="a"), keras.Input([2], name="b")
    hidden = keras.layers.Dropout(0.5)(keras.layers.BatchNormalization()(keras.layers.Dense(2)(a)))
    network = keras.Model({"right": b, "left": a}, {"sum": hidden + b})
    network.save(tmp_path / "net.keras")
    expected = network({"left": X, "right": -X})["sum"]
    for source in (network, tmp_path / "net.keras"):
        model = compile_numpy(source, shapes={"left": [2, 2], "right": [2, 2]})
        assert_allclose(model(left=X, right=-X)["sum"], expected, rtol=1e-5)


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_keras_subclass(library):
    class Doubler(pytest.importorskip(library).Model):
        def call(self, x):
            return x * 2

    network = Doubler()
    with pytest.raises(GraphError, match="is not built"):
        sources.open_model(network)
    network(X[:1])
    assert_allclose(compile_numpy(network)(X)[0], X * 2)


@pytest.mark.filterwarnings("ignore:Layer .* mask")
def test_masks_survive_tracing():
    layers = [keras.Input([4], dtype="int32"), keras.layers.Embedding(5, 2, mask_zero=True), keras.layers.GRU(2)]
    network, tokens = keras.Sequential(layers), np.array([[3, 1, 0, 0]], np.int32)
    (result,) = compile_numpy(network, shapes={layers[0].name: [1, 4]})(tokens)
    assert_allclose(result, layers[2](layers[1](tokens[:, :2])), rtol=1e-4)


def test_meta_graph_named_pb(tmp_path):
    with tf1_graph():
        tf.constant(7, name="y")
        v1.train.export_meta_graph(str(tmp_path / "net.pb"))
    assert compile_numpy(tmp_path / "net.pb", Config(fetches=["y"]))()[0] == 7


def test_stateful_lstm():
    network = keras.Sequential([keras.Input(batch_shape=[1, 2, 2]), keras.layers.LSTM(3, stateful=True)])
    model = compile_numpy(network)
    assert_allclose([model(X[None])[0] for _ in range(3)], [network(X[None]) for _ in range(3)], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("polymorphic_shapes", [None, ["rows, 2"]])
def test_jax2tf(polymorphic_shapes):
    import jax.numpy as jnp
    from jax.experimental import jax2tf

    converted = jax2tf.convert(lambda x: jnp.cumsum(jnp.sin(x), axis=0), polymorphic_shapes=polymorphic_shapes)
    spec = ROWS if polymorphic_shapes else tf.TensorSpec([2, 2])
    function = tf.function(lambda x: converted(x), input_signature=[spec], autograph=False)
    assert_allclose(compile_numpy(function, shapes={"x": [2, 2]})(X)[0], np.cumsum(np.sin(X), axis=0), rtol=1e-5)
