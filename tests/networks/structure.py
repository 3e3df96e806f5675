"""The layers that move data, join tensors, mask them, or hold other layers in control flow."""

import numpy as np

from tests.networks import layers
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_JOINS = {
    "add": tf.add,
    "multiply": lambda x, y: x * tf.tanh(y),
    "subtract": tf.subtract,
    "maximum": tf.maximum,
    "distance": tf.math.squared_difference,
    "sum of three": lambda x, y: tf.add_n([x, y, x]),
}


def fitted(x, shape):
    """Cropped and padded to a shape, in which None keeps a size."""
    shape = [size if wanted is None else wanted for size, wanted in zip(x.shape, shape, strict=True)]
    if any(size > wanted for size, wanted in zip(x.shape, shape, strict=True)):
        x = x[tuple(map(slice, shape))]
    return x if x.shape == shape else tf.pad(x, [(0, wanted - n) for n, wanted in zip(x.shape, shape, strict=True)])


def _other(draw):
    return draw.earlier[-draw("other", *range(1, len(draw.earlier) + 1))]


def join(draw, x):
    return draw.pick("join", _JOINS)(x, fitted(_other(draw), x.shape))


def concatenation(draw, x):
    axis = draw("axis", 3, 3, 3, 2, 1, 0)
    other = fitted(_other(draw), [None if index == axis else size for index, size in enumerate(x.shape)])
    return tf.concat([x, other, x][: draw("pieces", 2, 2, 3)], axis)


def transpose(draw, x):
    return tf.transpose(x, draw("order", (0, 2, 1, 3), (0, 3, 1, 2), (0, 2, 3, 1), (0, 1, 3, 2), (1, 0, 2, 3)))


def reshape(draw, x):
    batch, rows, columns, channels = x.shape
    form = draw("form", "swap", "line", "merge", "shuffle", "to depth", "to space")
    if form == "shuffle" and channels % 2 == 0:
        return tf.reshape(tf.transpose(tf.reshape(x, [batch, rows, columns, 2, -1]), [0, 1, 2, 4, 3]), x.shape)
    if form == "to depth":
        return tf.nn.space_to_depth(fitted(x, [None, rows + rows % 2, columns + columns % 2, None]), 2)
    if form == "to space":
        return tf.nn.depth_to_space(fitted(x, [None, None, None, channels + -channels % 4]), 2)
    shapes = {"line": [batch, 1, -1, channels], "merge": [batch, rows, 1, -1]}
    return tf.reshape(x, shapes.get(form, [batch, columns, rows, channels]))


def rearrangement(draw, x):
    axis = draw("axis", 3, 2, 1, 0)
    size, form = x.shape[axis], draw("form", "slice", "slice", "reverse", "roll", "gather", "tile", "gate", "cumsum")
    if form == "slice":
        start, step = draw("start", 0, size // 3, size - 1), draw("step", 1, 2, 3, -1)
        return x[(*[slice(None)] * axis, slice(start, None, step))]
    if form == "gather":
        return tf.gather(x, np.arange(size + 1) * 3 % size, axis=axis)
    if form == "tile":
        return tf.tile(x, [1 + (index == axis) for index in range(4)])
    if form == "gate":
        value, gate = tf.split(tf.concat([x, x], axis) if size % 2 else x, 2, axis)
        return value * tf.sigmoid(gate)
    if form == "cumsum":
        return tf.cumsum(x, axis, draw("exclusive", False, True), draw("backwards", False, True)) / size**0.5
    return tf.reverse(x, [axis]) if form == "reverse" else tf.roll(x, draw("shift", 1, -2), axis)


def pad(draw, x):
    mode = draw("mode", "CONSTANT", "CONSTANT", "SYMMETRIC", "REFLECT")
    amounts = draw("amounts", (0, 1, 0, 1, 0, 0), (1, 1, 1, 1, 0, 0), (2, 0, 0, 3, 0, 0), (0, 0, 0, 0, 1, 2))
    pairs = np.reshape([0, 0, *amounts], [4, 2])
    pairs = pairs if mode == "CONSTANT" else np.minimum(pairs, np.array(x.shape)[:, None] - 1)
    return tf.pad(x, pairs, mode, draw("value", 0.0, 0.0, -1.0) if mode == "CONSTANT" else 0)


def resize(draw, x):
    size = draw("size", (2 * x.shape[1], 2 * x.shape[2]), (5, 3), (1, 8))
    return tf.image.resize(x, size, draw("method", "nearest", "bilinear"))


def mask(draw, x):
    form, limit = draw("form", "where", "times", "step", "sign", "floor", "winner", "top"), draw("limit", 0.0, 0.3)
    if form in ("where", "times"):
        other = fitted(_other(draw), x.shape)
        return tf.where(x > limit, other, x * 0.5) if form == "where" else other * tf.cast(x > limit, tf.float32)
    if form == "winner":
        return tf.one_hot(tf.argmax(x, 3), x.shape[3]) + x
    if form == "top":
        return tf.math.top_k(x, min(x.shape[3], draw("count", 1, 3, 8))).values
    return tf.cast(x > limit, tf.float32) if form == "step" else tf.sign(x) if form == "sign" else tf.floor(x + limit)


def _nested(draw, name, x):
    draw = draw.inner(name)
    return fitted(draw.pick("kind", _NESTED)(draw, x), x.shape)


def residual(draw, x):
    return x + _nested(draw, "body", x)


def branch(draw, x):
    condition = draw.gain > 1 if draw("by", "gain", "data") == "gain" else tf.reduce_max(x[..., 0]) > 1.1
    otherwise = (lambda: x) if draw("skips", True, False) else (lambda: _nested(draw, "else", x))
    return tf.cond(condition, lambda: _nested(draw, "then", x), otherwise)


def loop(draw, x):
    trips = draw("trips", 2, 0, 1, 3, "fed")
    trips = tf.cast(draw.gain * 2, tf.int32) if trips == "fed" else trips
    swaps = draw("swaps", False, True)

    def body(trip, current, previous):
        return trip + 1, tf.tanh(_nested(draw, "body", current) + previous), current if swaps else previous

    return tf.while_loop(lambda trip, *_: trip < trips, body, (0, x, x))[1]


def each_image(draw, x):
    return tf.map_fn(tf.autograph.experimental.do_not_convert(lambda image: _nested(draw, "body", image[None])[0]), x)


def selection(draw, x):
    """Works on the rows that a mask keeps, whose number is known only at run time."""
    rows, channels = tf.reshape(x, [-1, x.shape[3]]), x.shape[3]
    is_kept = rows[:, 0] > draw("limit", 0.1, -100.0, 0.9, 100.0)
    kept, form = tf.boolean_mask(rows, is_kept), draw("form", "dense", "softmax", "cumsum", "reverse", "line", "pairs")
    if form == "dense":
        kept = tf.exp(tf.tanh(kept @ draw.weights("weights", channels, channels)))
    elif form == "softmax":
        kept = tf.nn.softmax(kept, 0)
    elif form == "line":
        padded = tf.pad(kept, [(2, 1), (0, 0)])[None]
        kept = tf.nn.conv1d(padded, draw.weights("weights", 3, channels, channels), 1, "VALID")[0, 1:]
    elif form == "pairs":
        kept = tf.sigmoid(tf.matmul(kept, kept, transpose_b=True)) @ kept / rows.shape[0]
    else:
        kept = tf.cumsum(kept) / 8 if form == "cumsum" else kept[::-1]
    ending = draw("ending", "scatter", "sum", "mask again")
    if ending == "scatter":
        return tf.reshape(tf.tensor_scatter_nd_update(rows, tf.where(is_kept), kept), x.shape)
    kept = tf.boolean_mask(kept, kept[:, -1] < 0.7) if ending == "mask again" else kept
    return x + tf.reduce_sum(kept + 1, 0) / tf.cast(tf.shape(kept)[0] + 1, tf.float32)


_NESTED = {
    layer.__name__: layer
    for layer in (
        layers.function,
        layers.dense,
        layers.convolution,
        layers.depthwise,
        layers.pool,
        layers.norm,
        join,
        branch,
    )
}
