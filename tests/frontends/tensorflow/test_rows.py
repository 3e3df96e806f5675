import numpy as np
import pytest

import tfcompile_py
from tests.support import sources
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

layers = tf.keras.layers
W = np.random.default_rng(0).standard_normal((6, 6)).astype(np.float32)
STEPS = 4


def traced(function):
    """`function` takes x: [batch, STEPS, 6] and ids: [batch, STEPS]."""
    specs = [tf.TensorSpec([None, STEPS, 6], name="x"), tf.TensorSpec([None, STEPS], tf.int32, name="ids")]
    return tf.function(function, input_signature=specs, autograph=False)


def prove(function):
    return sources.open_model(function).prove_rows({"x": [-1, STEPS, 6], "ids": [-1, STEPS]})


def draw(count):
    generator = np.random.default_rng(1)
    return generator.standard_normal((count, STEPS, 6), np.float32), generator.integers(0, STEPS, (count, STEPS), "i4")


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


def row_by_row(x, ids):
    return tf.map_fn(lambda pair: tf.reduce_sum(pair[0] @ W, 0), (x, ids), fn_output_signature=tf.float32)


def step_by_step(x, ids):
    return tf.transpose(tf.map_fn(lambda step: step @ W, tf.transpose(x, [1, 0, 2])), [1, 0, 2])


class Cell:
    state_size = output_size = 6

    def zero_state(self, count, dtype):
        return tf.zeros([count, 6], dtype)

    def __call__(self, step, state):
        state = tf.tanh(step + state @ W)
        return state, state


def until_longest(x, ids):
    return tf.compat.v1.nn.dynamic_rnn(Cell(), x, ids[:, 0], dtype=tf.float32)


def sizes_as_numbers(x, ids):
    shape = tf.cast(tf.shape(x), tf.float32) - 1
    flat = tf.reshape(x, [tf.size(x) // 6, 6])
    return tf.reshape(flat / shape[2], tf.concat([tf.shape(x)[:1], [-1]], 0))[: rows(x)]


def growing(x, ids):
    def step(t, seen):
        return t + 1, tf.concat([seen, tf.reshape(x[:, t : t + 1], [-1, 6])], 1)

    shapes = tf.TensorShape([]), tf.TensorShape([None, None])
    return tf.reshape(tf.while_loop(lambda t, _: t < 2, step, (0, x[:, 0]), shapes)[1], [-1, 3, 6])


def tricks(x, ids):
    along = tf.keras.ops.take_along_axis(x, ids[..., None], 1)
    nested = tf.gather_nd(x, ids[..., None, None], batch_dims=2)
    places = tf.stack([tf.range(rows(x)), ids[:, 0]], 1)
    scattered = tf.scatter_nd(places, x[:, 0], tf.shape(x)), tf.tensor_scatter_nd_add(x, places, x[:, 1])
    squeezed = tf.reshape(tf.concat([tf.squeeze(x[:, :1]) + W[0]] * 2, -1), [-1, 3, 4])
    guarded = tf.cond(rows(x) > 0, lambda: x * 2, lambda: tf.zeros([0, STEPS, 6]))
    return along, nested, *scattered, squeezed, guarded, tf.tensordot(x, W, 1), tf.sort(x, 1), tf.repeat(x, 2, 1)


def encoded(x, ids):
    counts = tf.math.bincount(ids, minlength=STEPS, maxlength=STEPS, axis=-1)
    return counts, tf.keras.ops.slice_update(x, [0, 1, 0], x[:, :1]), tf.vectorized_map(lambda row: row @ W, x)


def by_name(*functions):
    return {function.__name__: lambda function=function: function for function in functions}


INDEPENDENT = {
    "cnn": cnn,
    "recurrent": recurrent,
    "attention": attention,
    **by_name(time_major, lookups, dilated, tiled, sliced_in_loop, row_by_row, step_by_step, until_longest),
    **by_name(sizes_as_numbers, growing, tricks, encoded),
    "ranking": lambda: lambda x, ids: (*tf.math.top_k(x, 2), tf.argmax(x, 1), tf.cumsum(x, 2)),
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_accepted(name):
    function = traced(INDEPENDENT[name]())
    assert prove(function).obstacle is None
    feeds = draw(5)
    together = tf.nest.flatten(function(*feeds))
    alone = tf.nest.flatten(function(*(feed[3:4] for feed in feeds)))
    for row, batch in zip(alone, together, strict=True):
        np.testing.assert_allclose(row, batch[3:4], atol=1e-5)


@pytest.mark.parametrize("function", [until_longest, row_by_row])
@pytest.mark.parametrize("has_frames", [False, True])
def test_loops_that_follow_the_batch_take_any(function, has_frames):
    with tf.Graph().as_default() as graph:
        try:
            (tf.compat.v1.disable_control_flow_v2 if has_frames else tf.compat.v1.enable_control_flow_v2)()
            x = tf.compat.v1.placeholder(tf.float32, [None, STEPS, 6], "x")
            ids = tf.compat.v1.placeholder(tf.int32, [None, STEPS], "ids")
            fetches = [tensor.name for tensor in tf.nest.flatten(function(x, ids))]
        finally:
            tf.compat.v1.enable_control_flow_v2()
    feeds = [tfcompile_py.Feed("x", [-1, STEPS, 6]), tfcompile_py.Feed("ids", [-1, STEPS])]
    config = tfcompile_py.Config(feeds, fetches)
    model = tfcompile_py.compile(graph.as_graph_def(), config, batch_sizes=[2], backend="numpy")
    values = draw(7)
    with tf.compat.v1.Session(graph=graph) as session:
        expected = session.run(fetches, {x: values[0], ids: values[1]})
    for got, want in zip(model(*values), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def mixed_in_loop(x, ids):
    def step(t, early, late):
        return t + 1, tf.reverse(late, [0], name="culprit"), early * 2

    return tf.while_loop(lambda t, *_: t < 3, step, (0, x, x))[2]


def loop_until_all_end(x, ids):
    longest = tf.reduce_max(ids, name="culprit")
    return tf.while_loop(lambda t, _: t < longest, lambda t, h: (t + 1, h * 2), (0, x))[1]


def idling(update, written=0.0):
    """Like dynamic_rnn, if `update` leaves the state of rows that have ended alone."""

    def function(x, ids):
        lengths = ids[:, :1]
        longest = tf.minimum(STEPS, tf.reduce_max(lengths, name="culprit"))

        def step(t, state, outputs):
            output = tf.where(t >= lengths, written + tf.zeros([6]), state)
            return t + 1, update(t, lengths, state), outputs.write(t, output)

        initial = 0, x[:, 0], tf.TensorArray(tf.float32, STEPS)
        _, state, outputs = tf.while_loop(lambda t, *_: t < longest, step, initial)
        return state, tf.transpose(outputs.stack(), [1, 0, 2])

    return function


def holding(t, lengths, state):
    return tf.where(t < lengths, state * 2, state)


def test_only_iterations_that_change_nothing_may_be_skipped():
    assert prove(traced(idling(holding))).obstacle is None


def visiting(index, count=rows, first=0):
    """Like map_fn."""

    def function(x, ids):
        items = tf.TensorArray(tf.float32, rows(x)).unstack(x)

        def step(row, results):
            return row + 1, results.write(row, items.read(index(row)))

        initial = first, tf.TensorArray(tf.float32, rows(x))
        return tf.while_loop(lambda row, _: row < count(x), step, initial)[1].stack()

    return function


def other_row(x, ids):
    return tf.gather_nd(x, tf.stack([ids[:, 0], tf.range(rows(x))], 1), name="culprit")


def branching(test):
    return lambda x, _: tf.cond(test(rows(x)), lambda: x, lambda: -x)


MIXES, SIZE, PLACE = "combines rows", "size of the batch", "place in the batch"
UNRANGED = {"input_min": 0.0, "input_max": 0.0, "name": "culprit"}
SEEDED = {"seed": [1, 2], "name": "culprit"}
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
    "size": (SIZE, lambda x, _: x / tf.cast(rows(x), tf.float32, name="culprit")),
    "size of one": (SIZE, branching(lambda size: tf.greater(size, 1, name="culprit"))),
    "place": (PLACE, lambda x, ids: tf.add(ids, tf.range(rows(x))[:, None], name="culprit")),
    "other row": (PLACE, other_row),
    "shared noise": ("random", lambda x, _: x + tf.random.uniform([6], name="culprit")),
    "in a loop": (MIXES, mixed_in_loop),
    "loop condition": (MIXES, loop_until_all_end),
    "state moves on after the end": (MIXES, idling(lambda t, lengths, state: tf.where(t < lengths, state, -state))),
    "one step past the end": (MIXES, idling(lambda t, lengths, state: holding(t - 1, lengths, state))),
    "other lengths": (MIXES, idling(lambda t, lengths, state: holding(t, lengths + 1, state))),
    "ones after the end": (MIXES, idling(holding, written=1.0)),
    "first hundred rows": (MIXES, lambda x, _: tf.strided_slice(x, [0], [100], name="culprit")),
    "last hundred rows": (MIXES, lambda x, _: tf.strided_slice(x, [-100], [0], end_mask=1, name="culprit")),
    "a floor under the size": (SIZE, lambda x, ids: ids + tf.maximum(rows(x), 128, name="culprit")),
    "a cap on the size": (SIZE, lambda x, _: x[: tf.minimum(rows(x), 128, name="culprit")]),
    "a large size": (SIZE, branching(lambda size: tf.less(size, 1000, name="culprit"))),
    "one size": (SIZE, branching(lambda size: tf.equal(size * 2, 154, name="culprit"))),
    "a remainder": (SIZE, branching(lambda size: tf.math.floormod(size, 100, name="culprit") > 0)),
    "a table by place": (SIZE, lambda x, _: x + tf.slice(tf.ones([99, 1, 1]), [0] * 3, [rows(x), 1, 1], "culprit")),
    "a mask by place": (PLACE, lambda x, _: tf.less(tf.range(rows(x)), 100, name="culprit")),
    "squeezed": ("batch", lambda x, _: tf.reshape(tf.reduce_sum(tf.squeeze(x, name="culprit"), 1), [-1, 6])),
    "row 0 if there are several": (
        SIZE,
        lambda x, _: tf.gather(x, tf.where(~tf.greater(rows(x), 1, "culprit"), tf.range(rows(x)), 0)),
    ),
    "a band": (MIXES, lambda x, _: tf.linalg.band_part(x[:, 0], 100, 100, name="culprit")),
    "a range from the data": (MIXES, lambda x, _: tf.raw_ops.QuantizeAndDequantizeV2(**UNRANGED, input=x)),
    "noise by place": (SIZE, lambda x, _: x * tf.raw_ops.StatelessRandomUniform(**SEEDED, shape=tf.shape(x))),
    "an empty batch": ("empty", lambda x, _: tf.cond(tf.greater(rows(x), 0, "culprit"), lambda: x, lambda: W[None])),
}


@pytest.mark.parametrize(("reason", "function"), DEPENDENT.values(), ids=DEPENDENT)
def test_dependent_rows_are_traced_to_their_node(reason, function):
    found = prove(traced(function)).obstacle
    assert found and "culprit" in found and reason in found


def test_a_loop_over_the_rows_must_visit_each_and_only_its_own():
    assert prove(traced(visiting(lambda row: row))).obstacle is None
    for function in (
        visiting(lambda row: 0),
        visiting(lambda row: tf.minimum(row, 100)),
        visiting(lambda row: row, count=lambda x: tf.minimum(rows(x), 100)),
        visiting(lambda row: row, first=1),
        lambda x, _: tf.scan(tf.add, x, tf.zeros([STEPS, 6])),
    ):
        assert "while" in prove(traced(function)).obstacle


def test_state_and_misplaced_batches_are_named():
    total = tf.Variable(0.0, name="total")

    def counts_large_batches(x, _):
        tf.cond(rows(x) > 100, lambda: total.assign_add(1.0), lambda: 0.0)
        return x

    assert "updates the variable 'total'" in prove(traced(counts_large_batches)).obstacle
    assert "first dimension" in prove(traced(lambda x, _: tf.transpose(x, [1, 0, 2]))).obstacle
    assert "first dimension" in prove(traced(lambda x, _: tf.squeeze(x))).obstacle
