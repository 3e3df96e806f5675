"""Streams from each format, as users meet them: the command line, `verify`, saved files and quantizing."""

import pickle

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfcompile_py
from tests.support.building import command_line, needs, run_cpp
from tests.support.streaming import assert_streams_as, conv, traced, weights
from tfcompile_py import ConfigError, InputError, UnsupportedError
from tfcompile_py.variants.streams import history

SEQUENCE = np.random.default_rng(0).normal(size=(1, 64, 2)).astype(np.float32)
STREAM = {"shapes": {"x": [1, 4, 2]}, "stream": {"x": 1}}
slow = pytest.mark.slow


def convolutions(x):
    return conv(conv(conv(x, 3, padding="SAME"), 2, 12), 3, padding="VALID")


def keras_model(length=None):
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [
            keras.Input((length, 2), name="x"),
            layers.Conv1D(16, 3, padding="same", activation="tanh"),
            layers.Conv1D(40, 2, padding="causal", dilation_rate=12),
            layers.GRU(3, return_sequences=True),
        ]
    )


@pytest.fixture(scope="module")
def native():
    return tfcompile_py.compile(traced(convolutions), name="m", **STREAM)


def test_reset_starts_a_new_sequence(native):
    for sequence in SEQUENCE, 1 - SEQUENCE:
        native.reset()
        assert_streams_as(native, sequence, convolutions(sequence))


def test_saved_and_pickled_models_are_still_streams(native, tmp_path):
    native.save(tmp_path)
    loaded = tfcompile_py.load(tmp_path)
    assert (loaded.feeds[0].stream_axis, loaded.fetches[0].stream_axis, loaded.fetches[0].delay) == (1, 1, 3)
    assert_streams_as(loaded, SEQUENCE, convolutions(SEQUENCE))
    copied = pickle.loads(pickle.dumps(loaded))
    assert copied.fetches == native.fetches
    np.testing.assert_array_equal(copied(SEQUENCE[:, :4])[0], loaded(SEQUENCE[:, :4])[0])


@needs("c++")
def test_the_header_states_the_delay_and_the_class_resets(native, tmp_path):
    native.save(tmp_path, cpp_class="M")
    assert "_var_" not in (tmp_path / "m.h").read_text()
    fetch = f"M_FETCH_{native.fetches[0].name.upper()}"
    source = f"""
    #include "m.h"
    int main() {{
      EXPECT(M_FEED_X_STEPS == 4 && {fetch}_STEPS == 4 && {fetch}_DELAY == 3);
      M m;
      for (int i = 0; i < 8; ++i) m.arg0_data()[i] = 1;
      for (int call = 0; call < 2; ++call) {{
        EXPECT(m.Run() && m.result0(0, 2, 0) == 0);
        std::printf("%f ", m.result0(0, 3, 0));
        EXPECT(m.Run() && m.result0(0, 2, 0) != 0);
        m.ResetState();
      }}
    }}"""
    first = convolutions(np.ones_like(SEQUENCE))[0, 0, 0]
    np.testing.assert_allclose(np.float32(run_cpp(tmp_path, source).split()), [first, first], atol=1e-5)


def test_the_count_of_calls_wraps_unseen(monkeypatch):
    monkeypatch.setattr(history, "_OLD_AGE", 4)
    model = tfcompile_py.compile(traced(convolutions), backend="numpy", **STREAM)
    assert_streams_as(model, SEQUENCE, convolutions(SEQUENCE))


@pytest.mark.parametrize(("name", "length"), [("m.keras", None), pytest.param("saved", 64, marks=slow)])
def test_verify_on_the_command_line(name, length, tmp_path, capsys):
    model = keras_model(length)
    model.save(tmp_path / name) if name.endswith(".keras") else model.export(tmp_path / name, verbose=False)
    assert command_line("verify", tmp_path / name, "--shape", "x=1,4,2", "--stream", "x=1") == 0
    assert "All results agree with TensorFlow" in capsys.readouterr().out


@slow
def test_verify_takes_whole_sequences_and_sees_a_fault_in_the_history(monkeypatch):
    function = traced(convolutions)
    report = tfcompile_py.verify(function, inputs=[SEQUENCE[:, :62]], **STREAM)
    assert report
    assert report.inputs == "15 calls with the given inputs"
    with pytest.raises(InputError, match="give whole sequences"):
        tfcompile_py.verify(function, inputs=[SEQUENCE[:, :3]], **STREAM)
    slot = history.History._slot
    monkeypatch.setattr(history.History, "_slot", lambda self, call, slots, size: slot(self, call, slots // 2, size))
    assert not tfcompile_py.verify(function, **STREAM)


@slow
def test_several_feeds_and_fetches():
    def function(x, control, gain):
        return conv(x * gain, 4, stride=2) * conv(control, 3, padding="SAME"), 2 * gain, conv(x, 2)

    shapes = {"x": [1, None, 2], "control": [1, None, 1], "gain": [2]}
    source = tf.function(function, [tf.TensorSpec(shape, name=name) for name, shape in shapes.items()], autograph=False)
    chunks = {"x": [1, 4, 2], "control": [1, 2, 1]}
    assert tfcompile_py.verify(source, shapes=chunks, stream={"x": 1, "control": -2})


def scanned(x):
    def step(state, row):
        state = jax.numpy.tanh(row + state @ weights(3, 3))
        return state, state

    x = jax.lax.conv_general_dilated(x, weights(3, 2, 3), [1], [(9, 1)], None, [5], ("NWC", "WIO", "NWC"))
    return jax.lax.scan(step, jax.numpy.ones(3), x[0])[1]


@pytest.mark.parametrize("length", ["n", "64"])
def test_stablehlo(length, tmp_path):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"1, {length}, 2"), np.float32)
    exported, path = jax.export.export(jax.jit(scanned))(spec), tmp_path / ("exported" if length == "n" else "m.mlir")
    path.write_bytes(exported.serialize() if length == "n" else exported.mlir_module().encode())
    model = tfcompile_py.compile(path, backend="numpy", **STREAM)
    assert_streams_as(model, SEQUENCE, scanned(SEQUENCE))


def converted(function, length, path, integers=False):
    concrete = traced(function, (1, length, 2)).get_concrete_function()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module())
    if integers:
        converter.optimizations, converter.representative_dataset = [tf.lite.Optimize.DEFAULT], lambda: [[SEQUENCE]]
    path.write_bytes(converter.convert())
    return path


@slow
@pytest.mark.parametrize("length", [64, None])
def test_tflite(length, tmp_path):
    path = converted(convolutions, length, tmp_path / "m.tflite")
    assert tfcompile_py.verify(path, **STREAM)


@slow
def test_a_recurrent_layer_in_a_tflite_file(tmp_path):
    keras_model(64).export(tmp_path / "m", verbose=False, input_signature=[tf.TensorSpec([1, 64, 2], name="x")])
    (tmp_path / "m.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "m")).convert())
    assert tfcompile_py.verify(tmp_path / "m.tflite", **STREAM)


@pytest.mark.parametrize("length", [64, pytest.param(None, marks=slow)])
def test_an_integer_tflite_file_has_the_bits_of_the_whole_sequence(length, tmp_path):
    def function(x):
        x = tf.nn.relu(tf.nn.conv1d(x, weights(3, 2, 8), 1, "SAME"))
        return tf.nn.max_pool1d(conv(x, 2, 12) + conv(x, 5, padding="SAME"), 2, 2, "VALID")

    path = converted(function, length, tmp_path / "m.tflite", integers=True)
    (whole,) = tfcompile_py.compile(path, shapes={"x": SEQUENCE.shape}, backend="numpy")(SEQUENCE)
    model = tfcompile_py.compile(path, dump_dir=tmp_path, **STREAM)
    assert_streams_as(model, SEQUENCE, whole)
    (claims,) = tmp_path.glob("*.claims.txt")
    assert claims.read_text().count("product in int32") == 3
    assert {array.itemsize for name, array in model.state.items() if "ring" in name} == {1}
    assert tfcompile_py.verify(path, **STREAM)


@slow
def test_narrow_weights():
    report = tfcompile_py.verify(keras_model(), weight_type="int8", **STREAM)
    assert report
    assert all(0 < error < 0.05 for error in report.loss.errors.values())
    assert report.loss.layers


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shapes": None}, "shape of one chunk of 'x'"),
        ({"stream": {"y": 1}}, "no feed named 'y'"),
        ({"stream": {"x": 3}}, "no steps on axis 3"),
        ({"shapes": {"x": [-1, 4, 2]}}, "its batch is fixed"),
        ({"batch_sizes": [2]}, "leave out --batch_sizes"),
        ({"shapes": {"x": [[1, 4, 2], [1, 8, 2]]}}, "one shape"),
        ({"shapes": {"x": [1, 3, 2]}}, "a multiple of 6"),
        ({"shapes": {"x": [1, 32, 2]}}, "fixes the length of 'x' at 24"),
        ({"shapes": {"x": [1, 4, 1]}}, "does not fit"),
        ({"activation_type": "int8"}, "--weight_type alone"),
    ],
)
def test_options_that_do_not_fit(changes, message):
    function = traced(lambda x: conv(x, 2, stride=2), (None, 24, 2))
    with pytest.raises(ConfigError, match=message):
        tfcompile_py.compile(function, backend="numpy", **STREAM | changes)


def test_a_model_that_writes_a_variable_is_refused():
    count = tf.Variable(0.0, name="count")
    with pytest.raises(UnsupportedError, match=r"variable 'count'.*without --stream"):
        tfcompile_py.compile(traced(lambda x: x + count.assign_add(1)), backend="numpy", **STREAM)
