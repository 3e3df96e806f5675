"""Each kind of op, streamed, against TensorFlow on the whole sequence."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfcompile_py
from tests.support.streaming import assert_streams_as, conv, traced, weights

LENGTH = 120
slow = pytest.mark.slow


def stack(*makers):
    """Keras layers, made when the model is first traced."""
    built = []

    def apply(x):
        if not built:
            with tf.init_scope():
                keras.utils.set_random_seed(0)
                built.append(keras.Sequential([keras.Input((None, x.shape[-1])), *(make() for make in makers)]))
        return built[0](x)

    return apply


def recurrent(kind, **options):
    return stack(lambda: kind(4, return_sequences=True, bias_initializer="random_normal", **options))


def then(first, second):
    return lambda x: second(first(x))


def residual(x):
    wide = conv(conv(x, 3, 2, padding="SAME"), 4, padding="SAME")
    return tf.concat([wide + conv(x, 2, 9), x], -1)


def spectrogram(x):
    frames = tf.abs(tf.signal.stft(x[..., 0], 16, 6))[..., None]
    return tf.nn.conv2d(tf.math.log1p(frames), weights(3, 3, 1, 2), [1, 2], "SAME")


def unet(x):
    low = conv(conv(x, 4, stride=2, padding="SAME"), 3, 2)
    return tf.repeat(low, 2, 1) * conv(x, 2)


def row(name, function, chunk, delay, marks=()):
    return pytest.param(function, chunk, delay, id=name, marks=marks)


CASES = [
    row("causal", lambda x: conv(conv(conv(x, 3), 2, 4), 3, 7), 1, 0),
    row("causal in odd chunks", lambda x: conv(conv(conv(x, 3, 2), 2, 16), 3, 7), 5, 0),
    row("long filter", lambda x: conv(x, 21), 2, 0),
    row("valid", lambda x: conv(conv(x, 3, 5, padding="VALID"), 2, padding="VALID"), 3, 11),
    row("residual", residual, 1, 4),
    row("residual in chunks", residual, 8, 4, slow),
    row("strided", lambda x: conv(conv(x, 5, stride=2), 4, stride=3, padding="SAME"), 6, 1),
    row("unet", unet, 4, 2),
    row("transposed", stack(lambda: layers.Conv1DTranspose(3, 4, 2, "same")), 1, 1),
    row("transposed valid", stack(lambda: layers.Conv1DTranspose(3, 5, 3)), 2, 0, slow),
    row("separable", stack(lambda: layers.SeparableConv1D(3, 3, dilation_rate=3), layers.BatchNormalization), 2, 6),
    row("upsampling", stack(lambda: layers.UpSampling1D(3), lambda: layers.Conv1D(2, 3, padding="same")), 1, 1),
    row("max pool", lambda x: tf.nn.max_pool1d(x - 3, 5, 1, "SAME"), 1, 2),
    row(
        "zeros before a max pool",
        lambda x: tf.nn.max_pool1d(tf.pad(x - 3, [[0, 0], [3, 0], [0, 0]]), 4, 2, "SAME"),
        2,
        None,
    ),
    row("average pool", lambda x: tf.nn.avg_pool1d(x, 7, 1, "SAME"), 2, 3),
    row("strided pool", lambda x: tf.nn.avg_pool1d(conv(x, 3, padding="SAME"), 2, 2, "VALID"), 4, 1),
    row("frames", lambda x: tf.signal.frame(x, 8, 4, pad_end=True, axis=1), 4, 1),
    row("spectrogram", spectrogram, 12, 3),
    row("stacked frames", lambda x: tf.reshape(conv(x, 3, padding="SAME"), [1, -1, 12]), 4, 1),
    row("difference", lambda x: x[:, 1:] - 0.9 * x[:, :-1], 1, 1),
    row("shift", lambda x: x + tf.concat([tf.ones([1, 7, 2]), x[:, :-7]], 1), 3, 0),
    row("crop, then padding", lambda x: conv(x[:, :-5], 3, padding="SAME"), 1, 6),
    row(
        "two paddings",
        lambda x: tf.pad(tf.pad(x, [[0, 0], [2, 0], [0, 0]]), [[0, 0], [0, 1], [1, 0]], constant_values=5),
        2,
        0,
    ),
    row("every third", lambda x: x[:, 2::3], 3, 0),
    row("cumulative sum", lambda x: tf.cumsum(conv(x, 3, padding="SAME"), 1), 4, 1),
    row("exclusive sum", lambda x: tf.cumsum(x, 1, exclusive=True), 1, 0),
    row("each step", lambda x: tf.nn.softmax(tf.sort(tf.einsum("btc,cd->btd", x, weights(2, 5)))[..., ::-1]), 1, 0),
    row("time last", lambda x: tf.transpose(conv(x, 2, 3), [0, 2, 1]), 2, 0),
    row("embedding", lambda x: conv(tf.gather(weights(2, 4), tf.argmax(x, -1)), 3), 2, 0),
    row("GRU", then(lambda x: conv(x, 2, 4), recurrent(layers.GRU)), 4, 0),
    row("LSTM after a delay", then(lambda x: conv(x, 7, padding="SAME"), recurrent(layers.LSTM)), 2, 3),
    row("SimpleRNN", then(lambda x: conv(x, 3, padding="SAME"), recurrent(layers.SimpleRNN)), 1, 1),
    row(
        "masked",
        then(lambda x: tf.nn.relu(x), stack(layers.Masking, lambda: layers.GRU(3, return_sequences=True))),
        3,
        0,
        slow,
    ),
]


def check(function, chunk, backend, shape):
    source = traced(function, shape)
    sequence = np.random.default_rng(0).normal(size=(shape[0], LENGTH, 2)).astype(np.float32)
    model = tfcompile_py.compile(source, shapes={"x": [shape[0], chunk, 2]}, stream={"x": 1}, backend=backend)
    assert_streams_as(model, sequence, source(sequence).numpy())
    return model


# Each kind of state also runs as native code, where it is updated in place, and with the length left open.
NATIVE = {"causal in odd chunks", "long filter", "unet", "average pool", "cumulative sum", "LSTM after a delay"}


@pytest.mark.parametrize(
    ("function", "chunk", "delay", "backend"),
    [
        *(pytest.param(*case.values, "numpy", id=case.id, marks=case.marks) for case in CASES),
        *(
            pytest.param(*case.values, "native", id=f"native {case.id}", marks=slow)
            for case in CASES
            if case.id in NATIVE
        ),
    ],
)
def test_chunks_join_to_the_whole_sequence(function, chunk, delay, backend):
    model = check(function, chunk, backend, (1, None if backend == "native" else LENGTH, 2))
    assert delay in (None, model.fetches[0].delay)


@pytest.mark.parametrize(("function", "chunk"), [(residual, 7), (spectrogram, 6), (recurrent(layers.GRU), 1)])
def test_a_fixed_length_and_a_batch(function, chunk):
    check(function, chunk, "numpy", (3, LENGTH, 2))


def test_a_batch_that_is_merged_with_the_steps():
    def function(x):
        x = tf.pad(conv(x, 3, padding="SAME"), [[0, 0], [4, 0], [0, 0]], constant_values=2)
        return conv(tf.tensordot(x, weights(3, 4), 1), 2)

    check(function, 2, "numpy", (2, None, 2))


def attention(x):
    return tf.nn.softmax(tf.matmul(x, x, transpose_b=True)) @ x


def steps(x):
    return tf.cast(tf.shape(x)[1], tf.float32)


REFUSED = {
    "mean": (lambda x: x - tf.reduce_mean(x, 1, keepdims=True, name="level"), "'level'.*combines all the steps"),
    "reversed": (lambda x: tf.reverse(x, [1], name="flip"), "'flip'.*from its end"),
    "backward sum": (lambda x: tf.cumsum(x, 1, reverse=True), "Cumsum.*as long as the sequence"),
    "position": (lambda x: tf.add(x, tf.range(steps(x))[:, None], name="placed"), "'placed'.*place in the sequence"),
    "last step": (lambda x: x[:, -1], "strided_slice.*one step"),
    "mirrored": (lambda x: tf.pad(x, [[0, 0], [2, 0], [0, 0]], "REFLECT"), "MirrorPad"),
    "spectrum": (lambda x: tf.abs(tf.signal.rfft(x[..., 0])), "rfft"),
    "noise": (lambda x: x + tf.random.uniform([2]), "random numbers"),
    "final state": (stack(lambda: layers.GRU(3)), "gru.*return_sequences=True"),
    "bidirectional": (stack(lambda: layers.Bidirectional(layers.SimpleRNN(3, return_sequences=True))), "backward"),
}
REFUSED_IF_OPEN = {
    "length": (lambda x: tf.multiply(x, steps(x), name="scaled"), "'scaled'.*length of the sequence"),
    "end": (lambda x: x[:, -100:], "strided_slice"),
    "start": (lambda x: x[:, :100], "strided_slice"),
}


@pytest.mark.parametrize(
    ("function", "length", "message"),
    [
        *(pytest.param(function, 24, message, id=name) for name, (function, message) in REFUSED.items()),
        *(pytest.param(f, None, message, id=f"open {name}") for name, (f, message) in REFUSED_IF_OPEN.items()),
        pytest.param(attention, 24, "MatMul.*attention", id="attention"),
        pytest.param(attention, None, "MatMul.*attention", id="open attention"),
    ],
)
def test_what_needs_the_whole_sequence_is_refused(function, length, message):
    with pytest.raises(tfcompile_py.UnsupportedError, match=message):
        tfcompile_py.compile(
            traced(function, (1, length, 2)), shapes={"x": [1, 4, 2]}, stream={"x": 1}, backend="numpy"
        )
