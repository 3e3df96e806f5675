"""The layers of networks whose height and width have names, and so are unknown while a layer is traced."""

from tests.networks import layers
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


def any_dense(draw, x):
    weights = draw.weights("weights", x.shape[3], layers.width(draw))
    if draw("form", "tensordot", "rows") == "tensordot":
        return layers.finish(draw, tf.tensordot(x, weights, 1))
    y = layers.finish(draw, tf.reshape(x, [-1, x.shape[3]]) @ weights)
    return tf.reshape(y, [x.shape[0], tf.shape(x)[1], tf.shape(x)[2], y.shape[1]])


def any_attention(draw, x):
    """Along the width, with a head for each row."""
    keys, queries, values = (tf.tensordot(x, draw.weights(name, x.shape[3], 8), 1) for name in "kqv")
    scores, places = tf.matmul(queries, keys, transpose_b=True), tf.range(tf.shape(x)[2])
    if draw("causal", False, True):
        scores = tf.where(places[:, None] >= places, scores, -1e9)
    return tf.nn.softmax(scores) @ values


def any_rearrangement(draw, x):
    axis, (_, rows, columns, _) = draw("axis", 1, 2), tf.unstack(tf.shape(x))
    along = [slice(None)] * axis
    forms = {
        "transpose": lambda: tf.transpose(x, [0, 2, 1, 3]),
        "reverse": lambda: tf.reverse(x, [axis]),
        "every other": lambda: x[(*along, slice(None, None, 2))],
        "last": lambda: x[(*along, slice(-1, None))],
        "first few": lambda: x[(*along, slice(3))],
        "concatenate": lambda: tf.concat([x, tf.tanh(x)], axis),
        "pad": lambda: tf.pad(x, [(0, 0), (1, 0), (0, 2), (0, 0)], constant_values=draw("value", 0.0, -1.0)),
        "cumsum": lambda: tf.cumsum(x, axis, draw("exclusive", False, True), draw("backwards", False, True)) / 3,
        "line": lambda: tf.reshape(x, [x.shape[0], 1, -1, x.shape[3]]),
        "swap": lambda: tf.reshape(x, [x.shape[0], columns, rows, x.shape[3]]),
        "position": lambda: x + tf.cast(tf.range(columns), tf.float32)[:, None] / tf.cast(rows, tf.float32),
    }
    return draw.pick("form", forms)()


def any_control(draw, x):
    def body(y):
        return tf.tanh(y - draw.pick("reduction", layers.REDUCTIONS)(y, draw("axis", 1, 2, 3), keepdims=True))

    form = draw("form", "residual", "branch", "loop")
    if form == "loop":
        return tf.while_loop(lambda trip, _: trip < draw.gain * 2, lambda trip, y: (trip + 1, body(y)), (0.0, x))[1]
    return x + body(x) if form == "residual" else tf.cond(draw.gain > 1, lambda: body(x), lambda: x)


# With how often each is drawn.
LAYERS = {
    any_dense: 4,
    any_attention: 2,
    any_rearrangement: 8,
    any_control: 2,
    layers.convolution: 5,
    layers.depthwise: 2,
    layers.pool: 3,
    layers.reduction: 2,
    layers.norm: 3,
    layers.softmax: 2,
    layers.function: 3,
    layers.excitation: 1,
}
