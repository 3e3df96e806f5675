"""A key-value cache is a variable that each step writes one row of, and reads only as far as it is filled."""

import numpy as np
import tensorflow as tf

import tfcompile_py

CAPACITY, WIDTH = 37, 96


class Decoder(tf.Module):
    def __init__(self):
        generator = np.random.default_rng(0)
        self.keys, self.values = (tf.Variable(np.zeros((2, CAPACITY, 16), np.float32), name=name) for name in "kv")
        self.weights = [tf.constant(generator.normal(0, 0.1, (WIDTH, n)), tf.float32) for n in (WIDTH, 32, 32)]

    def _project(self, x):
        return [tf.transpose(tf.reshape(x @ w, [tf.shape(x)[0], 2, w.shape[1] // 2]), [1, 0, 2]) for w in self.weights]

    @tf.function(input_signature=[tf.TensorSpec([1, WIDTH]), tf.TensorSpec([], tf.int32)])
    def step(self, x, position):
        queries, key, value = self._project(x)
        self.keys[:, position].assign(key[:, 0])
        self.values[:, position].assign(value[:, 0])
        scores = tf.matmul(tf.reshape(queries, [2, 3, 16]), self.keys[:, : position + 1], transpose_b=True)
        return tf.nn.softmax(scores / 4) @ self.values[:, : position + 1]

    @tf.function(input_signature=[tf.TensorSpec([None, WIDTH])])
    def prompt(self, prompt):
        _, keys, values = self._project(prompt)
        self.keys[:, : tf.shape(prompt)[0]].assign(keys)
        self.values[:, : tf.shape(prompt)[0]].assign(values)
        return tf.shape(prompt)[0]


def test_a_prompt_and_then_steps(tmp_path):
    decoder, generator = Decoder(), np.random.default_rng(1)
    tf.saved_model.save(decoder, tmp_path / "saved", {"step": decoder.step, "prompt": decoder.prompt})
    named = {"shapes": {"prompt": ["tokens", WIDTH]}, "bounds": {"tokens": 8}}
    model = tfcompile_py.compile(tmp_path / "saved", signature=["step", "prompt"], dump_dir=tmp_path, **named)
    for name in model.state:
        model.state[name] = np.full((2, CAPACITY, 16), np.nan, np.float32)
    prompt = generator.standard_normal((5, WIDTH), np.float32)
    assert model.signatures["prompt"](prompt)[0] == decoder.prompt(prompt)
    for position in range(5, CAPACITY):
        x = generator.standard_normal((1, WIDTH), np.float32)
        (result,) = model.signatures["step"](x=x, position=position)
        np.testing.assert_allclose(result, decoder.step(x, position), atol=1e-5)
    assert "attention, one query at a time" in next(tmp_path.glob("*step*claims.txt")).read_text()
    assert "Copy(" not in next(tmp_path.glob("*step/schedule.txt")).read_text()


def test_a_row_of_a_tensor_from_either_end():
    @tf.function(input_signature=[tf.TensorSpec([3, 4, 2]), tf.TensorSpec([], tf.int32)])
    def function(x, index):
        where = {"begin": [0, index], "end": [0, index + 1], "strides": [1, 1], "begin_mask": 1, "end_mask": 1}
        return tf.raw_ops.TensorStridedSliceUpdate(input=x, value=[7.0, 8.0], shrink_axis_mask=2, **where)

    model, x = tfcompile_py.compile(function), np.arange(24, dtype=np.float32).reshape(3, 4, 2)
    for index in range(-4, 4):
        np.testing.assert_array_equal(model(x, index)[0], function(x, index))
