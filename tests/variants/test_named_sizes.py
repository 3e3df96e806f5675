"""One object for every length up to a bound."""

import pickle
import subprocess

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfcompile_py
from tests.support.toolchains import require
from tfcompile_py.cli import main

BOUND = 40
TOKENS = {"shapes": {"ids": [-1, "tokens"], "mask": [-1, "tokens"]}, "bounds": {"tokens": BOUND}}


@pytest.fixture(scope="module")
def encoder():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    words, places, norm = layers.Embedding(50, 64), layers.Embedding(BOUND, 64), layers.LayerNormalization()
    attend, wide, narrow = layers.MultiHeadAttention(2, 16), layers.Dense(96, "gelu"), layers.Dense(64)

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32, name) for name in ("ids", "mask")])
    def function(ids, mask):
        x = norm(words(ids) + places(tf.range(tf.shape(ids)[1])))
        x += attend(x, x, attention_mask=mask[:, None] > 0)
        x += narrow(wide(x))
        return x, tf.reduce_mean(x, 1)

    function(*text(1, 2))
    return function


@pytest.fixture(scope="module")
def compiled(encoder, tmp_path_factory):
    dump = tmp_path_factory.mktemp("dump")
    return tfcompile_py.compile(encoder, dump_dir=dump, **TOKENS), dump


def text(batch, length):
    generator = np.random.default_rng(length)
    mask = np.arange(length) < generator.integers(1, length + 1, (batch, 1))
    return generator.integers(0, 50, (batch, length), np.int32), mask.astype(np.int32)


def assert_same(model, function, *feeds, tolerance=2e-5):
    for got, want in zip(model(*feeds), tf.nest.flatten(function(*feeds)), strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, atol=tolerance * np.abs(want).max())


def test_every_length_with_stale_results_in_the_workspace(encoder, compiled):
    model, dump = compiled
    for length in (*range(BOUND, 0, -1), BOUND):
        for workspace in model._engine._idle_workspaces:
            workspace[:] = 255
        assert_same(model, encoder, *text(1 + length % 3, length))
    assert "KERNEL attention" in next(dump.glob("*claims.txt")).read_text()
    assert_same(pickle.loads(pickle.dumps(model)), encoder, *text(2, 7))


@pytest.mark.parametrize("backend", ["numpy", pytest.param("jax", marks=pytest.mark.slow)])
def test_other_back_ends(encoder, backend):
    assert_same(tfcompile_py.compile(encoder, backend=backend, **TOKENS), encoder, *text(3, 9))


@pytest.mark.slow
@pytest.mark.parametrize("calibration", [None, [text(2, 30), text(2, 12)]], ids=["run-time ranges", "calibrated"])
def test_quantized(encoder, calibration):
    model = tfcompile_py.compile(encoder, activation_type="int8", calibration=calibration, threads=2, **TOKENS)
    for length in (1, 17, 33, BOUND):
        assert_same(model, encoder, *text(2, length), tolerance=0.15)


def test_several_names():
    inputs = keras.Input((None, None, 8), name="image")
    x = keras.layers.Conv2D(16, 3, padding="same", activation="relu")(inputs)
    x = keras.layers.DepthwiseConv2D(3, 2, padding="same")(keras.layers.MaxPooling2D(padding="same")(x))
    network = keras.Model(inputs, [keras.layers.Conv2D(24, 1)(x), keras.layers.GlobalAveragePooling2D()(x)])
    options = {"shapes": {"image": [2, "height", "width", 8]}, "bounds": {"height": 13, "width": 70}}
    model = tfcompile_py.compile(network, **options)
    for height, width in ((13, 70), (1, 1), (12, 3), (2, 69), (7, 32)):
        model._engine._idle_workspaces.append(np.full(model._engine.artifact.layout.workspace_bytes, 255, np.uint8))
        assert_same(model, network, np.random.default_rng(0).standard_normal((2, height, width, 8), np.float32))


@pytest.mark.slow
def test_verify(encoder):
    assert tfcompile_py.verify(encoder, **TOKENS)
    assert tfcompile_py.verify(encoder, inputs=list(text(2, 5)), weight_type="int8", **TOKENS)


@pytest.mark.parametrize(
    ("lengths", "message"),
    [((41, 41), r"takes shape \[batch,tokens<=40\], not \[1,41\]"), ((5, 6), "'tokens' is 6 in feed 'mask', but 5")],
)
def test_lengths_that_do_not_fit(compiled, lengths, message):
    with pytest.raises(tfcompile_py.InputError, match=message):
        compiled[0](*(np.zeros((1, length), np.int32) for length in lengths))


MAIN = """
#include <stdio.h>
#include "model.h"
static float states[2 * MODEL_FETCH_OUTPUT_0_COUNT], means[2 * 64];
static char workspace[MODEL_WORKSPACE_BYTES];
int main() {
    const int32_t ids[] = {3, 1, 4, 1, 5, 9}, mask[] = {1, 1, 1, 1, 1, 0};
    int64_t shape[3] = {0};
    for (int tokens : {0, 41}) {
        if (model_run(2, ids, mask, tokens, states, means, shape, workspace) != TFCOMPILE_BAD_ARGUMENT) return 1;
    }
    if (shape[0] || means[0] || model_run(2, ids, mask, 3, states, means, shape, workspace)) return 2;
    Encoder encoder;
    encoder.set_arg0_data(ids + 3), encoder.set_arg1_data(mask + 3), encoder.arg_tokens() = 3;
    if (!encoder.Run()) return 3;
    printf("%d %d %g %g", (int)shape[0], (int)shape[1], states[6 * 64 - 1], encoder.result1_data()[5]);
}
"""


def test_c_and_cpp(encoder, compiled, tmp_path):
    require("g++")
    compiled[0].save(tmp_path, cpp_class="Encoder")
    (tmp_path / "main.cc").write_text(MAIN)
    subprocess.run(["g++", "-Wall", "-Werror", "main.cc", "model.o"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "a.out"], capture_output=True, check=True).stdout.split()
    feeds = np.int32([[3, 1, 4], [1, 5, 9]]), np.int32([[1, 1, 1], [1, 1, 0]])
    states, means = encoder(*feeds)
    np.testing.assert_allclose(np.array(printed, float), [2, 3, states[1, 2, 63], means[1, 5]], atol=1e-4)
    assert_same(tfcompile_py.load(tmp_path), encoder, *feeds)


@pytest.mark.slow
def test_command_line(tmp_path):
    inputs = keras.Input((None, 4), name="x")
    network = keras.Model(inputs, keras.layers.GRU(3)(keras.layers.Conv1D(5, 3, padding="causal")(inputs)))
    network.save(path := tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", np.ones((1, 6, 4), np.float32))
    model = [str(path), "--shape", "x=1,max_steps,4", "--bound", "max_steps=9"]
    for arguments in (
        [*model, "--out_dir", str(tmp_path), "--external_weights"],
        ["inspect", *model],
        ["run", str(tmp_path), "--inputs", str(tmp_path / "x.npy")],
        ["bench", str(tmp_path), "--seconds", "0.01"],
    ):
        with pytest.raises(SystemExit, match="0"):
            main(arguments)
    assert_same(tfcompile_py.load(tmp_path), network, np.ones((1, 6, 4), np.float32))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": None}, "'tokens' has no bound"),
        ({"bounds": {"tokens": 4, "words": 4}}, "a bound for 'words', but no shape"),
        ({"batch_sizes": 4}, "--batch_sizes cannot be used with a named size"),
        ({"shapes": {"ids": [1, "mask"], "mask": [1, "mask"]}, "bounds": {"mask": 4}}, "both a feed and a size"),
    ],
)
def test_refused_options(encoder, options, message):
    with pytest.raises(tfcompile_py.ConfigError, match=message):
        tfcompile_py.compile(encoder, **TOKENS | options)


def test_rows_that_are_mixed_while_folded_get_no_proof():
    @tf.function(input_signature=[tf.TensorSpec([None, None, 4], name="x")])
    def function(x):
        return tf.reshape(tf.cumsum(tf.reshape(x, [-1, 4])), tf.shape(x))

    with pytest.warns(UserWarning, match="only batches of exactly 1"):
        tfcompile_py.compile(function, shapes={"x": [-1, "steps", 4]}, bounds={"steps": 5}, backend="numpy")
