import numpy as np
import pytest

from tests.support import sources
from tfcompile_py import interpreter
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.variants import batching

layers = tf.keras.layers
W = np.random.default_rng(0).standard_normal((6, 6)).astype(np.float32)
STEPS = 4


def lowered(function, sizes=(1, 2, 3)):
    """`function` takes x: [batch, STEPS, 6] and ids: [batch, STEPS]."""
    specs = [tf.TensorSpec([None, STEPS, 6], name="x"), tf.TensorSpec([None, STEPS], tf.int32, name="ids")]
    model = sources.open_model(tf.function(function, input_signature=specs, autograph=False))
    return {size: model.lower({"x": [size, STEPS, 6], "ids": [size, STEPS]}) for size in sizes}


def rows(x):
    return tf.shape(x)[0]


def stack(*chain):
    def apply(x):
        for layer in chain:
            x = layer(x)
        return x

    return apply


def cnn():
    chain = layers.Conv2D(3, 3, padding="same"), layers.BatchNormalization(), layers.MaxPool2D(), layers.Flatten()
    apply = stack(*chain, layers.Dense(3, "softmax"))
    return lambda x, ids: apply(x[..., None])


def recurrent():
    embed = layers.Embedding(STEPS, 5, mask_zero=True)
    apply = stack(layers.Bidirectional(layers.LSTM(3, return_sequences=True)), layers.GRU(2))
    return lambda x, ids: apply(embed(ids))


def attention():
    attend, normalize = layers.MultiHeadAttention(2, 3), layers.LayerNormalization()
    return lambda x, ids: normalize(x + attend(x, x, use_causal_mask=True) + W[:STEPS])


def time_major(x, ids):
    steps = tf.split(tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, 6]) @ W, STEPS)
    state = tf.zeros([rows(x), 6])
    for step in steps:
        state = tf.tanh(state @ W + step)
    return state


def lookups(x, ids):
    last = tf.gather_nd(x, tf.stack([tf.range(rows(x)), ids[:, 0]], 1))
    flipped = tf.reverse_sequence(x, ids[:, 0], seq_axis=1, batch_axis=0)
    return last, flipped, tf.gather(x, ids, batch_dims=1), tf.gather(x, [2, 0], axis=2), tf.one_hot(ids, 5)


def dilated(x, ids):
    folded = tf.space_to_batch(x, [2], [[0, 0]])
    return tf.batch_to_space(tf.nn.conv1d(folded, W.reshape(2, 6, 3), 1, "SAME"), [2], [[0, 0]])


def tiled(x, ids):
    return tf.reshape(tf.reshape(x, [-1, 6]) + tf.tile(W[:STEPS], [rows(x), 1]), [-1, STEPS * 6])


def sliced_in_loop(x, ids):
    return tf.while_loop(lambda t, _: t < STEPS, lambda t, h: (t + 1, tf.tanh(h @ W + x[:, t])), (0, x[:, 0]))[1]


INDEPENDENT = {
    "cnn": cnn,
    "recurrent": recurrent,
    "attention": attention,
    **{each.__name__: lambda each=each: each for each in (time_major, lookups, dilated, tiled, sliced_in_loop)},
    "ranking": lambda: lambda x, ids: (*tf.math.top_k(x, 2), tf.argmax(x, 1), tf.cumsum(x, 2), tf.constant(W)),
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_accepted(name):
    programs = lowered(INDEPENDENT[name]())
    assert batching.find_dependence(programs) is None
    generator = np.random.default_rng(1)
    feeds = [generator.standard_normal((3, STEPS, 6), np.float32), generator.integers(0, STEPS, (3, STEPS), np.int32)]
    alone = interpreter.run(programs[1], [feed[2:] for feed in feeds])
    for row, batch in zip(alone, interpreter.run(programs[3], feeds), strict=True):
        np.testing.assert_allclose(row, batch[-len(row) :], atol=1e-5)


def mixed_in_loop(x, ids):
    def step(t, early, late):
        return t + 1, tf.reverse(late, [0], name="culprit"), early * 2

    return tf.while_loop(lambda t, *_: t < 3, step, (0, x, x))[2]


def loop_until_all_end(x, ids):
    longest = tf.reduce_max(ids, name="culprit")
    return tf.while_loop(lambda t, _: t < longest, lambda t, h: (t + 1, h * 2), (0, x))[1]


def other_row(x, ids):
    return tf.gather_nd(x, tf.stack([rows(x) - 1 - tf.range(rows(x)), ids[:, 0]], 1, name="culprit"))


MIXES, SIZE, PLACE = "combines rows", "size of the batch", "place in the batch"
DEPENDENT = {
    "mean": (MIXES, lambda x, _: x - tf.reduce_mean(x, 0, name="culprit")),
    "running sum": ("batch", lambda x, _: tf.cumsum(x, name="culprit")),
    "row against row": (MIXES, lambda x, _: tf.reduce_sum(tf.matmul(x[:, 0], x[:, 1], False, True, name="culprit"), 1)),
    "first row": (MIXES, lambda x, _: x + tf.slice(x, [0, 0, 0], [1, -1, -1], name="culprit")),
    "scrambling reshape": (MIXES, lambda x, _: tf.reshape(tf.transpose(x), [-1, STEPS, 6], name="culprit")),
    "interleaved": (MIXES, lambda x, _: tf.reshape(tf.concat([x, x], 0), [-1, 2, STEPS, 6], name="culprit")),
    "lookup in the batch": (MIXES, lambda x, ids: tf.gather(x, ids[:, 0], name="culprit")),
    "training batch norm": (
        MIXES,
        lambda x, _: tf.compat.v1.nn.fused_batch_norm(x[:, None], W[0], W[1], is_training=True, name="culprit")[0],
    ),
    "size": (SIZE, lambda x, _: tf.divide(x, tf.cast(rows(x), tf.float32), name="culprit")),
    "size of one": ("batch", lambda x, _: tf.add(x, tf.cast(rows(x) == 1, tf.float32), name="culprit")),
    "place": (PLACE, lambda x, ids: tf.add(ids, tf.range(rows(x))[:, None], name="culprit")),
    "other row": (PLACE, other_row),
    "shared noise": ("random", lambda x, _: x + tf.random.uniform([6], name="culprit")),
    "in a loop": (MIXES, mixed_in_loop),
    "loop condition": (MIXES, loop_until_all_end),
}


@pytest.mark.parametrize(("reason", "function"), DEPENDENT.values(), ids=DEPENDENT)
def test_dependent_rows_are_traced_to_their_node(reason, function):
    found = batching.find_dependence(lowered(function))
    assert found and "culprit" in found and reason in found


def test_state_and_misplaced_batches_are_named():
    total = tf.Variable(0.0, name="total")
    assert "updates the variable 'total'" in batching.find_dependence(lowered(lambda x, _: x + total.assign_add(1.0)))
    assert "first dimension" in batching.find_dependence(lowered(lambda x, _: tf.transpose(x, [1, 0, 2])))
    assert "first dimension" in batching.find_dependence(lowered(lambda x, _: tf.squeeze(x)))


def test_two_probes_exceed_one():
    assert [batching.probe_sizes(sizes) for sizes in [(1,), (2,), (1, 8), (1, 8, 64)]] == [
        (1, 2, 3),
        (2, 3),
        (1, 2, 8),
        (1, 8, 64),
    ]
