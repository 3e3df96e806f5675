"""Files of Keras 2 and 3: their numbers, their code, and what is said about those that cannot be compiled."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfcompile_py
from tests.support import sources
from tests.support.rewrites import floats, tf
from tfcompile_py.errors import GraphError
from tfcompile_py.frontends.tensorflow import keras_files

keras2 = pytest.importorskip("tf_keras")
pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
layers = keras2.layers
X = floats(3, 4)


def convolutional():
    """It has every layer that is read without Keras 2."""
    image = keras2.Input([8, 8, 3])
    x = layers.BatchNormalization()(layers.Conv2D(4, 3, activation="tanh")(layers.ZeroPadding2D()(image)))
    x = layers.Add()([layers.MaxPooling2D()(layers.ReLU(6.0)(x)), layers.AveragePooling2D()(x)])
    rows = layers.MaxPooling1D()(layers.Conv1D(2, 3, activation="relu")(layers.Reshape([16, 4])(x)))
    x = layers.Concatenate()([layers.GlobalAveragePooling2D()(x), layers.Flatten()(rows)])
    return keras2.Model(image, layers.Activation("softmax")(layers.Dense(3, "sigmoid")(layers.Dropout(0.5)(x))))


def separable():
    stack = [layers.DepthwiseConv2D(3, input_shape=[8, 8, 3]), layers.LeakyReLU(0.1), layers.SeparableConv2D(4, 3)]
    return keras2.Sequential([*stack, layers.Conv2DTranspose(2, 3, 2), layers.LocallyConnected2D(2, 7)])


def recurrent():
    return keras2.Sequential(
        [
            layers.Masking(input_shape=[5, 3]),
            layers.Bidirectional(layers.LSTM(4, return_sequences=True, recurrent_activation="hard_sigmoid")),
            layers.GRU(4, return_sequences=True),
            layers.TimeDistributed(layers.Dense(3)),
            layers.SimpleRNN(2),
        ]
    )


def nested():
    inner = keras2.Sequential([layers.Dense(4, input_shape=[4], trainable=False), layers.BatchNormalization()])
    middle = keras2.Model(given := keras2.Input([4]), layers.Dense(4, "swish")(inner(given)))
    x = keras2.Input([4])
    return keras2.Model(x, tf.concat([tf.nn.relu6(middle(x) * 2.0), tf.sqrt(tf.abs(middle(-x)))[:, 1:]], 1))


def trained(build):
    network, generator = build(), np.random.default_rng(0)
    network.set_weights([w + generator.uniform(0, 0.2, w.shape) for w in network.get_weights()])
    return network, floats(2, *network.input_shape[1:])


def run(source, x, **options):
    return tfcompile_py.compile(source, backend="numpy", **options)(x)[0]


def small(library=keras2, *more):
    return library.Sequential([library.Input([4]), library.layers.Dense(2), *more])


@pytest.fixture
def without_keras2(monkeypatch):
    monkeypatch.setattr(keras_files, "_import_keras2", lambda: None)


@pytest.mark.slow
@pytest.mark.parametrize("build", [convolutional, separable, recurrent, nested])
def test_keras_2_network_passes_verify(build, tmp_path):
    network, x = trained(build)
    network.save(tmp_path / "net.h5")
    report = tfcompile_py.verify(tmp_path / "net.h5", batch_sizes=[2])
    assert report, str(report)
    assert_allclose(run(tmp_path / "net.h5", x), network(x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("saved_as", "found_as"), [("h5", "h5"), ("h5", "keras"), ("keras", "bin"), (None, None)])
def test_keras_2_by_any_name_and_in_memory(saved_as, found_as, tmp_path):
    source, x = network, _ = trained(nested)
    if saved_as:
        network.compile("adam", "mse")
        network.save(tmp_path / f"net.{saved_as}")
        source = (tmp_path / f"net.{saved_as}").rename(tmp_path / f"net.{found_as}")
    assert_allclose(run(source, x, batch_sizes=[2]), network(x), rtol=1e-5, atol=1e-6)


def test_keras_3_reads_its_own_hdf5(tmp_path):
    network = small(keras, keras.layers.Activation("hard_sigmoid"))
    network.save(tmp_path / "net.h5")
    assert_allclose(run((tmp_path / "net.h5").rename(tmp_path / "net"), X), network(X), rtol=1e-5)


def test_plain_layers_need_no_keras_2(without_keras2, tmp_path):
    network, x = trained(convolutional)
    assert {type(layer).__name__ for layer in network.layers} == keras_files.LAYERS_OF_BOTH
    network.save(tmp_path / "net.h5")
    assert_allclose(run(tmp_path / "net.h5", x, batch_sizes=[2]), network(x), rtol=1e-5)


def test_keras_3_is_not_left_to_misread_a_file(without_keras2, monkeypatch, tmp_path):
    network = small(keras2, layers.Activation("hard_sigmoid"))
    network.save(tmp_path / "net.h5")
    with pytest.raises(GraphError, match=rf"pip install 'tf_keras=={keras2.__version__.rpartition('.')[0]}\.\*'"):
        sources.open_model(tmp_path / "net.h5")
    monkeypatch.undo()
    assert_allclose(run(tmp_path / "net.h5", X), network(X), rtol=1e-5)


@pytest.mark.parametrize("suffix", ["h5", "keras"])
@pytest.mark.parametrize("library", [keras, keras2], ids=["Keras 3", "Keras 2"])
def test_a_lambda_runs_only_if_allowed(library, suffix, tmp_path):
    mark = tmp_path / "ran"
    function = lambda x, mark: (open(mark, "w").close(), tf.tanh(x))[1]  # noqa: E731
    network = small(library, library.layers.Lambda(function, arguments={"mark": str(mark)}, name="mine"))
    network.save(path := tmp_path / f"net.{suffix}")
    expected = network(X)
    mark.unlink()
    with pytest.raises(GraphError, match=r"(?s)layer 'mine' holds a Python function.*--allow_code"):
        sources.open_model(path)
    assert not mark.exists()
    assert_allclose(run(path, X, allow_code=True), expected, rtol=1e-5)


def function(module, name, registered=None):
    return {"class_name": "function", "module": module, "config": name, "registered_name": registered}


def layer(kind, **config):
    return {"class_name": kind, "config": {"name": "last", **config}}


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (layer("Activation", activation=function("this", "s")), r"names this\.s"),
        (layer("Activation", activation=function("keras.utils", "plot_model")), r"names keras\.utils\.plot_model"),
        (layer("Activation", activation=function("keras.src.activations", "tanh", "get")), "names keras"),
        (layer("Dense", units=2) | {"module": "colorsys"}, r"names colorsys\.Dense"),
        (layer("TFOpLambda", function="io.write_file"), r"calls tf\.io\.write_file"),
        (layer("TFOpLambda", function="raw_ops.ImmutableConst"), r"calls tf\.raw_ops"),
        (layer("TensorFlowOpLayer", node_def={"op": "WriteFile"}), "runs the op WriteFile"),
        (layer("InstanceMethod", attr_name="format"), "calls a method"),
        (layer("IntegerLookup", vocabulary="ids.txt"), "reads the file 'ids.txt'"),
        (layer("Lambda", function="f", function_type="function", output_shape_type="lambda"), "holds a Python"),
    ],
)
def test_code_that_a_keras_2_config_names_is_refused(last, message, tmp_path):
    small().save(tmp_path / "net.h5")
    with h5py.File(tmp_path / "net.h5", "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"].append(last)
        file.attrs["model_config"] = json.dumps(config)
    with pytest.raises(GraphError, match=f"(?s)layer 'last' {message}.*--allow_code"):
        sources.open_model(tmp_path / "net.h5")


def test_weights_are_not_taken_from_other_files(tmp_path):
    small().save(tmp_path / "net.h5")
    with h5py.File(tmp_path / "net.h5", "r+") as file:
        file["model_weights/more"] = h5py.ExternalLink("other.h5", "/")
    with pytest.raises(GraphError, match="'model_weights/more' from another file"):
        sources.open_model(tmp_path / "net.h5")


@pytest.mark.parametrize("library", [keras, keras2], ids=["Keras 3", "Keras 2"])
def test_custom_layers_are_loaded_by_the_user(library, tmp_path):
    class Halve(library.layers.Layer):
        def call(self, x):
            return x / 2

    network = small(library, Halve())
    network.save(path := tmp_path / "net.h5")
    with pytest.raises(GraphError, match=r"(?s)Halve.*load it in Python and pass the model"):
        sources.open_model(path)
    assert_allclose(run(library.models.load_model(path, {"Halve": Halve}), X), network(X), rtol=1e-5)


@pytest.mark.parametrize("library", [keras, keras2], ids=["Keras 3", "Keras 2"])
def test_weights_and_layers_in_separate_files(library, tmp_path):
    network = small(library)
    network.save_weights(weights := tmp_path / "net.weights.h5")
    (tmp_path / "net.json").write_text(network.to_json())
    with pytest.raises(GraphError, match=r"weights alone.*load_weights\(\)"):
        sources.open_model(weights)
    with pytest.raises(GraphError, match=r"no weights.*model_from_json\(\)"):
        sources.open_model(tmp_path / "net.json")
    rebuilt = library.models.model_from_json((tmp_path / "net.json").read_text())
    rebuilt.load_weights(weights)
    assert_allclose(run(rebuilt, X), network(X), rtol=1e-5)


def test_damaged_files(tmp_path):
    small().save(path := tmp_path / "net.h5")
    path.write_bytes(path.read_bytes()[:3000])
    with zipfile.ZipFile(tmp_path / "net.keras", "w") as archive:
        archive.writestr("config.json", "{")
    for name in ("net.h5", "net.keras"):
        with pytest.raises(GraphError, match=f"{name} is truncated or damaged"):
            sources.open_model(tmp_path / name)
