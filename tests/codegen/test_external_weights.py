"""Weights in a file: retrained ones fit the old object, and all that does not fit is refused."""

import json
import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfcompile_py
from tests.support.building import EXAMPLES, WARNINGS, command_line, needs, run, run_cpp
from tfcompile_py import ArtifactError, ConfigError, pipeline
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.llvm import machine

keras = tf.keras
layers = keras.layers
RANDOM = np.random.default_rng(0)
MAPPING = """
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
static char *map(const char *path, size_t *bytes) {
  int file = open(path, O_RDONLY);
  *bytes = (size_t)lseek(file, 0, SEEK_END);
  return (char *)mmap(NULL, *bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
}
"""


def convolutional():
    return [
        layers.Input((8, 8, 3)),
        *(layers.Conv2D(4, 3, padding="same"), layers.BatchNormalization(), layers.ReLU(6)),
        *(layers.Conv2D(80, 1), layers.BatchNormalization(), layers.ReLU()),
        *(layers.DepthwiseConv2D(3, activation="relu"), layers.BatchNormalization()),
        *(layers.GlobalAveragePooling2D(), layers.Dense(80), layers.LayerNormalization(), layers.Dense(1)),
    ]


def recurrent():
    return [
        layers.Input((5, 6)),
        layers.LSTM(20, return_sequences=True),
        layers.GRU(8),
        *(layers.Dense(8), layers.PReLU(), layers.Dense(3, "softmax")),
    ]


def attending():
    tokens = layers.Input((6, 8))
    x = layers.LayerNormalization()(tokens + layers.MultiHeadAttention(2, 4)(tokens, tokens))
    return keras.Model(tokens, layers.Dense(2)(layers.Dense(72, "gelu")(x)))


def dense():
    return [layers.Input((40,)), layers.Dense(72, "relu"), layers.Dense(72, "relu"), layers.Dense(1)]


def build(architecture):
    made = architecture()
    return keras.Sequential(made) if isinstance(made, list) else made


def retrain(network):
    """Move every weight, the batch norms' statistics too."""
    network.set_weights([each + RANDOM.uniform(-0.1, 0.1, each.shape) for each in network.get_weights()])
    return network


def save(network, folder, **options):
    tfcompile_py.compile(network, external_weights=True, **{"batch_sizes": [1], **options}).save(folder)
    return folder


@pytest.mark.parametrize(
    "architecture", [convolutional, *(pytest.param(each, marks=pytest.mark.slow) for each in (recurrent, attending))]
)
def test_trained_weights_fit_the_object_of_an_untrained_model(architecture, tmp_path):
    untrained, trained = build(architecture), retrain(build(architecture))
    old, new = save(untrained, tmp_path / "old"), save(trained, tmp_path / "new", name="other")
    x = RANDOM.normal(size=(3, *trained.input_shape[1:])).astype(np.float32)
    assert_allclose(tfcompile_py.load(old)(x)[0], untrained(x), rtol=1e-4, atol=1e-5)
    assert_allclose(tfcompile_py.load(old, weights=new / "other.weights")(x)[0], trained(x), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"weight_type": "int8"}, {"weight_type": "bf16", "threads": 2}], ids=str)
def test_retrained_narrow_weights_fit(options, tmp_path):
    network, x = retrain(build(dense)), RANDOM.normal(size=(2, 40)).astype(np.float32)
    old, new = (save(retrain(network), tmp_path / name, **options) for name in ("old", "new"))
    expected = tfcompile_py.compile(network, backend="numpy", weight_type=options["weight_type"])(x)[0]
    assert_allclose(tfcompile_py.load(old, weights=new / "model.weights")(x)[0], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_retrained_weights_fit_a_stream(tmp_path):
    causal = [layers.Conv1D(8, 3, padding="causal", dilation_rate=2), layers.GRU(4, return_sequences=True)]
    network = keras.Sequential([layers.Input((None, 2), name="audio"), *causal, layers.Dense(1)])
    options = {"shapes": {"audio": [1, 4, 2]}, "stream": {"audio": 1}, "batch_sizes": None}
    old, new = (save(retrain(network), tmp_path / name, **options) for name in ("old", "new"))
    model, x = tfcompile_py.load(old, weights=new / "model.weights"), RANDOM.normal(size=(1, 12, 2)).astype(np.float32)
    assert_allclose(np.hstack([model(chunk)[0] for chunk in np.hsplit(x, 3)]), network(x), rtol=1e-4, atol=1e-5)


class Accumulator(tf.Module):
    def __init__(self, seed, start=1.0, slope=0.25):
        self.matrix = np.random.default_rng(seed).normal(size=(20, 12)).astype(np.float32)
        self.weights, self.total, self.slope = tf.Variable(self.matrix), tf.Variable(start), slope

    @tf.function(input_signature=[tf.TensorSpec((1, 20), name="x")])
    def step(self, x):
        return {
            "y": tf.nn.leaky_relu(x @ self.weights, self.slope),
            "total": self.total.assign_add(1.0),
            "noise": tf.random.uniform([4]),
        }

    def save(self, folder, **options):
        tfcompile_py.compile(self.step, external_weights=True, **options).save(folder, cpp_class="app::Model")
        return folder


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("external")
    Accumulator(0).save(folder / "old", keep_program=True)
    Accumulator(1).save(folder / "new")
    Accumulator(1, slope=0.5).save(folder / "sloped")
    return folder


@pytest.fixture
def old(builds, tmp_path):
    return shutil.copytree(builds / "old", tmp_path / "old")


def expected(seed):
    y = Accumulator(seed).matrix.sum(axis=0, keepdims=True)
    return np.maximum(y, 0.25 * y)


def test_a_replaced_file_is_loaded_pickled_and_saved(builds, old, tmp_path):
    ones, running = np.ones((1, 20), np.float32), tfcompile_py.load(old)
    assert (old / "model.o").read_bytes() == (builds / "new/model.o").read_bytes()
    assert_allclose(tfcompile_py.load(old, backend="numpy")(ones)["y"], expected(0), atol=1e-5)
    shutil.copy(builds / "new/model.weights", old)
    assert_allclose(running(ones)["y"], expected(0), atol=1e-5)

    model = tfcompile_py.load(old)
    first = model(ones)
    model.save(tmp_path / "again")
    for copy, total in (pickle.loads(pickle.dumps(model)), 3), (tfcompile_py.load(tmp_path / "again"), 2), (model, 3):
        results = copy(ones)
        assert_allclose(results["y"], expected(1), atol=1e-5)
        assert results["total"] == total
        assert np.array_equal(results["noise"], first["noise"]) == (total == 2)
    with pytest.raises(ArtifactError, match="weights have been replaced"):
        tfcompile_py.load(old, backend="numpy")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], r"truncated \(\d+ bytes, expected"),
        (lambda data: data[:20], "truncated"),
        (lambda data: b"", "truncated"),
        (lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:], "damaged"),
        (lambda data: b"\x89HDF" + data, "not a file of weights"),
    ],
)
def test_a_damaged_file_is_refused(old, damage, message):
    (old / "model.weights").write_bytes(damage((old / "model.weights").read_bytes()))
    with pytest.raises(ArtifactError, match=rf"model\.weights is {message}"):
        tfcompile_py.load(old)


def test_weights_for_other_code_are_refused(builds, old, tmp_path):
    for other in builds / "sloped", Accumulator(0, start=2.0).save(tmp_path / "started"):
        with pytest.raises(ArtifactError, match="packed for other code"):
            tfcompile_py.load(old, weights=other / "model.weights")
    (old / "model.weights").unlink()
    with pytest.raises(ArtifactError, match=r"model\.weights cannot be read"):
        tfcompile_py.load(old)
    with pytest.raises(ConfigError, match="leave out --selftest or --external_weights"):
        Accumulator(0).save(tmp_path, selftest=True)


@needs("cc", "c++")
def test_c_and_cpp_take_a_mapped_file(builds, old):
    shutil.copy(builds / "new/model.weights", old / "new")
    shutil.copy(builds / "sloped/model.weights", old / "sloped")
    run("cc", "-std=c99", *WARNINGS, "-fsyntax-only", "-xc", "model.h", cwd=old)
    source = """
        #include <string>
        #include "model.h"
        static std::string problem(const void *data, size_t bytes) {
          const char *reason = "unset";
          return model_open_weights(data, bytes, &reason) ? "none" : reason;
        }
        int main() {
          static char workspace[MODEL_WORKSPACE_BYTES];
          alignas(16) static char state[MODEL_STATE_BYTES];
          float x[20], y[12], noise[4], total;
          size_t bytes, other_bytes;
          EXPECT(!chdir(FOLDER));
          char *data = map("new", &bytes), *other = map("sloped", &other_bytes);
          const model_weights *weights = model_open_weights(data, bytes, NULL);
          std::fill(x, x + 20, 1.0f);
          model_reset(state);
          EXPECT(model_run(x, noise, &total, y, state, weights, workspace) == TFCOMPILE_OK && total == 2);
          EXPECT(model_run(x, noise, &total, y, state, NULL, workspace) == TFCOMPILE_BAD_ARGUMENT);
          EXPECT(model_run(x, noise, &total, y, state, (model_weights *)other, workspace) == TFCOMPILE_BAD_ARGUMENT);

          app::Model model;
          model.set_arg0_data(x);
          EXPECT(!model.Run());
          model.set_weights(weights);
          EXPECT(model.Run() && std::equal(y, y + 12, model.result2_data()) && *model.result1_data() == 2);
          EXPECT(std::equal(noise, noise + 4, model.result0_data()));

          EXPECT(problem(other, other_bytes) == "the weights were packed for other code");
          EXPECT(problem(data, bytes - 1) == "the weights are truncated");
          EXPECT(problem(x, sizeof x) == "this is not a file of weights" && problem(NULL, 0) != "none");
          std::vector<char> moved(bytes + 1);
          EXPECT(problem(memcpy(&moved[1], data, bytes), bytes) == "the weights are not aligned to 64 bytes");
          data[66] ^= 1;
          EXPECT(problem(data, bytes) == "the weights are damaged");
          for (float each : y) std::printf("%.9g ", each);
        }"""
    printed = run_cpp(old, MAPPING + source, f"-DFOLDER={json.dumps(str(old))}")
    assert_allclose([[float(each) for each in printed.split()]], expected(1), atol=1e-5)


def test_the_flag_the_cache_and_the_limit(tmp_path, monkeypatch, capsys):
    network, x = retrain(build(dense)), RANDOM.normal(size=(5, 40)).astype(np.float32)
    network.save(tmp_path / "net.keras")
    flags = (tmp_path / "net.keras", "--batch_sizes=1,4", "--cache_dir", tmp_path / "cache", "--out_dir")
    monkeypatch.setattr(machine, "_MAX_WEIGHT_BYTES", 1000)
    assert command_line(*flags, tmp_path / "first") == 1
    assert "--external_weights" in capsys.readouterr().err
    assert command_line(*flags, tmp_path / "first", "--external_weights") == 0
    monkeypatch.delattr(pipeline, "_build")
    assert command_line(*flags, tmp_path / "cached", "--external_weights") == 0

    assert_allclose(tfcompile_py.load(tmp_path / "cached")(x)[0], network(x), rtol=1e-4, atol=1e-5)
    assert json.loads((tmp_path / "cached/net.manifest.json").read_text())["format"] == 2
    weight_bytes = 4 * network.count_params()
    assert weight_bytes < (tmp_path / "cached/net.weights").stat().st_size < 1.5 * weight_bytes


def test_an_artifact_that_holds_its_weights_takes_no_others(builds, tmp_path):
    tfcompile_py.compile(config=EXAMPLES / "model/scorer.config.pbtxt").save(tmp_path)
    manifest = json.loads((tmp_path / "scorer.manifest.json").read_text())
    assert (manifest["format"], "weights_fingerprint" in manifest["layout"]) == (1, False)
    with pytest.raises(ArtifactError, match="compile with --external_weights"):
        tfcompile_py.load(tmp_path, weights=builds / "new/model.weights")
