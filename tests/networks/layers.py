"""The layers that do arithmetic. Each takes a `Draw` and a [batch, height, width, channels] tensor."""

import numpy as np

from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

ACTIVATIONS = {
    "none": lambda x: x,
    "relu": tf.nn.relu,
    "relu6": tf.nn.relu6,
    "leaky": tf.nn.leaky_relu,
    "tanh": tf.tanh,
    "sigmoid": tf.sigmoid,
    "silu": lambda x: x * tf.sigmoid(x),
    "hard swish": lambda x: x * tf.nn.relu6(x + 3) / 6,
    "gelu": tf.nn.gelu,
    "tanh gelu": lambda x: tf.nn.gelu(x, approximate=True),
    "elu": tf.nn.elu,
    "softplus": tf.nn.softplus,
    "clip": lambda x: tf.clip_by_value(x, -0.5, 1.5),
}
_FUNCTIONS = ACTIVATIONS | {
    "selu": tf.nn.selu,
    "softsign": tf.nn.softsign,
    "bell": lambda x: tf.exp(-tf.square(x)),
    "log": lambda x: tf.math.log(tf.abs(x) + 0.5),
    "root": lambda x: tf.sqrt(x * x + 1),
    "sine": tf.sin,
    "erf": tf.math.erf,
    "negative": tf.negative,
    "double": lambda x: tf.cast(tf.tanh(tf.cast(x, tf.float64)), tf.float32),
}
REDUCTIONS = {"mean": tf.reduce_mean, "max": tf.reduce_max, "min": tf.reduce_min, "sum": tf.reduce_sum}


def width(draw, name="width"):
    """Around the edges of vectors and of the panels of weights."""
    return draw(name, 1, 2, 3, 4, 5, 7, 8, 12, 15, 16, 17, 24, 32, 33)


def finish(draw, y):
    if draw("biased", False, True, True):
        y = tf.nn.bias_add(y, draw.weights("bias", y.shape[-1], terms=4))
    return draw.pick("activation", ACTIVATIONS)(y) if draw("activated", False, True) else y


def _window(draw, x, *, dilates=True):
    """Taps, stride, dilation and padding that leave at least one pixel."""
    taps = draw("taps", (1, 1), (3, 3), (3, 3), (3, 3), (2, 2), (1, 3), (3, 1), (5, 5), (2, 3), (1, 7))
    stride = draw("stride", 1, 1, 1, 2, 2, 3)
    dilation = draw("dilation", 1, 1, 1, 2, 3) if dilates and stride == 1 else 1
    least = (1, 1) if draw.is_named else x.shape[1:3]
    fits = all((count - 1) * dilation < size for count, size in zip(taps, least, strict=True))
    return taps, stride, dilation, draw("padding", "SAME", "VALID") if fits else "SAME"


def dense(draw, x):
    batch, *_, channels = x.shape
    form, units = draw("form", "rows", "flat", "transposed", "tensordot", "einsum"), width(draw)
    if form == "flat":
        rows = tf.reshape(x, [batch, -1])
        return finish(draw, rows @ draw.weights("weights", rows.shape[1], units))[:, None, None]
    if form == "einsum":
        return finish(draw, tf.einsum("nhwc,wu->nhuc", x, draw.weights("weights", x.shape[2], min(units, 8))))
    weights = draw.weights("weights", channels, units)
    if form == "tensordot":
        return finish(draw, tf.tensordot(x, weights, 1))
    rows = tf.reshape(x, [-1, channels])
    y = rows @ weights if form == "rows" else tf.transpose(tf.matmul(weights, rows, True, True))
    return tf.reshape(finish(draw, y), [*x.shape[:3], units])


def convolution(draw, x):
    taps, stride, dilation, padding = _window(draw, x)
    groups = draw("groups", 1, 1, 1, 1, *(count for count in (2, 3, 4) if x.shape[3] % count == 0))
    if draw("explicit", False, False, False, True):
        padding = [(0, 0), *((count * dilation // 2, count * dilation // 2 + 1) for count in taps), (0, 0)]
    weights = draw.weights("weights", *taps, x.shape[3] // groups, -(-width(draw) // groups) * groups)
    return finish(draw, tf.nn.conv2d(x, weights, stride, padding, dilations=dilation))


def wide_convolution(draw, x):
    """Large enough for Winograd's algorithm to pay."""
    size = draw("size", 10, 11, 12)
    x = tf.tile(x, [1, *(-(-least // n) for least, n in zip((size, size, 24), x.shape[1:], strict=True))])
    x = x[:1, :size, : size + 1, :40]
    weights = draw.weights("weights", 3, 3, x.shape[3], draw("width", 24, 31, 32))
    return finish(draw, tf.nn.conv2d(x, weights, 1, draw("padding", "SAME", "VALID")))


def depthwise(draw, x):
    taps, stride, dilation, padding = _window(draw, x)
    multiplier = draw("multiplier", 1, 1, 1, 2, 3) if x.shape[3] < 20 else 1
    weights = draw.weights("weights", *taps, x.shape[3], multiplier, terms=taps[0] * taps[1])
    y = finish(draw, tf.nn.depthwise_conv2d(x, weights, [1, stride, stride, 1], padding, dilations=[dilation] * 2))
    if draw("separable", False, True):
        return tf.nn.conv2d(y, draw.weights("pointwise", 1, 1, y.shape[3], width(draw)), 1, "SAME")
    return y


def transposed_convolution(draw, x):
    taps, stride, filters = draw("taps", 1, 2, 3, 4), draw("stride", 1, 2, 2, 3), width(draw)
    padding = draw("padding", "SAME", "VALID")
    sizes = [size * stride + (max(taps - stride, 0) if padding == "VALID" else 0) for size in x.shape[1:3]]
    weights = draw.weights("weights", taps, taps, filters, x.shape[3], terms=taps * x.shape[3])
    return finish(draw, tf.nn.conv2d_transpose(x, weights, [x.shape[0], *sizes, filters], stride, padding))


def line_convolution(draw, x):
    taps, dilation = draw("taps", 1, 2, 3, 5, 9), draw("dilation", 1, 1, 2, 4)
    line, causal = tf.reshape(x, [x.shape[0], -1, x.shape[3]]), draw("causal", False, True)
    line = tf.pad(line, [(0, 0), ((taps - 1) * dilation, 0), (0, 0)]) if causal else line
    weights = draw.weights("weights", taps, x.shape[3], width(draw))
    y = tf.nn.convolution(line, weights, padding="VALID" if causal else "SAME", dilations=dilation)
    return tf.reshape(finish(draw, y), [*x.shape[:3], -1])


def volume_convolution(draw, x):
    taps = draw("taps", (1, 1, 1), (3, 3, 3), (2, 1, 3))
    weights, stride = draw.weights("weights", *taps, x.shape[3], width(draw)), draw("stride", 1, 2)
    return finish(draw, tf.nn.conv3d(x[None], weights, [1, 1, stride, stride, 1], "SAME")[0])


def pool(draw, x):
    taps, stride, _, padding = _window(draw, x, dilates=False)
    return draw.pick("pool", {"max": tf.nn.max_pool2d, "mean": tf.nn.avg_pool2d})(x, taps, stride, padding)


def axes(draw):
    return draw("axes", (3,), (3,), (1, 2), (1, 2), (1, 2, 3), (0, 1, 2), (1,), (2,), (0,), (1, 3))


def reduction(draw, x):
    return draw.pick("reduction", REDUCTIONS)(x, axes(draw), keepdims=True)


def norm(draw, x):
    form, channels = draw("form", "moments", "moments", "batch", "group", "rms", "unit", "local"), x.shape[3]
    scale, offset = draw.weights("scale", channels), draw.weights("offset", channels)
    if form == "batch":
        mean, variance = draw.weights("mean", channels), tf.abs(draw.weights("variance", channels)) + 0.5
        return tf.compat.v1.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=False)[0]
    if form == "moments":
        return tf.nn.batch_normalization(x, *tf.nn.moments(x, axes(draw), keepdims=True), offset, scale, 1e-2)
    if form == "group" and not draw.is_named:
        grouped = tf.reshape(x, [*x.shape[:3], draw("groups", *(n for n in (1, 2, 3, 4) if channels % n == 0)), -1])
        mean, variance = tf.nn.moments(grouped, [1, 2, 4], keepdims=True)
        return tf.reshape((grouped - mean) / tf.sqrt(variance + 1e-3), x.shape) * scale + offset
    if form == "rms":
        return x * tf.math.rsqrt(tf.reduce_mean(x * x, 3, keepdims=True) + 1e-3) * scale
    if form == "unit":
        return tf.nn.l2_normalize(x, axes(draw), epsilon=1e-4)
    return tf.nn.local_response_normalization(x, draw("radius", 1, 2, 5), 1.0, 0.25, draw("beta", 0.5, 0.75))


def softmax(draw, x):
    return draw.pick("function", {"plain": tf.nn.softmax, "log": tf.nn.log_softmax})(x, draw("axis", 3, 3, 1, 2))


def attention(draw, x):
    tokens = tf.reshape(x, [x.shape[0], -1, x.shape[3]])[:, :33]
    length, heads, depth = tokens.shape[1], draw("heads", 1, 2, 3), draw("depth", 1, 4, 5, 8, 16)

    def project(name):
        flat = tokens @ draw.weights(name, x.shape[3], heads * depth)
        return tf.transpose(tf.reshape(flat, [-1, length, heads, depth]), [0, 2, 1, 3])

    keys = project("keys")
    queries, values = (keys, keys) if draw("tied", True, False) else (project("queries"), project("values"))
    scores, mask = tf.matmul(queries, keys, transpose_b=True) * depth**-0.5, draw("mask", "none", "causal", "length")
    if mask == "causal":
        scores = tf.where(np.tri(length, dtype=bool), scores, -np.inf)
    elif mask == "length":
        scores += tf.cast(tf.range(length) > tf.cast(draw.gain * length / 2, tf.int32), tf.float32) * -1e9
    return tf.transpose(tf.nn.softmax(scores) @ values, [0, 2, 1, 3])


def recurrence(draw, x):
    steps = tf.transpose(tf.reshape(x, [-1, *x.shape[2:]]), [1, 0, 2])
    units, cell = draw("units", 1, 3, 4, 8, 16, 17), draw("cell", "plain", "lstm", "gru")
    gates = {"plain": 1, "lstm": 4, "gru": 3}[cell] * units
    inward, around = draw.weights("inward", x.shape[3], gates), draw.weights("around", units, gates)
    bias, masked = draw.weights("bias", gates, terms=4), draw("masked", False, False, True)

    def step(state, item):
        hidden, memory = state
        if cell == "plain":
            new = tf.tanh(tf.concat([item, hidden], 1) @ tf.concat([inward, around], 0) + bias)
        elif cell == "lstm":
            enter, forget, fresh, leave = tf.split(item @ inward + hidden @ around + bias, 4, 1)
            memory = tf.sigmoid(forget) * memory + tf.sigmoid(enter) * tf.tanh(fresh)
            new = tf.sigmoid(leave) * tf.tanh(memory)
        else:
            outer, own = tf.split(item @ inward + bias, 3, 1), tf.split(hidden @ around, 3, 1)
            keep, reset = tf.sigmoid(outer[0] + own[0]), tf.sigmoid(outer[1] + own[1])
            new = keep * hidden + (1 - keep) * tf.tanh(outer[2] + reset * own[2])
        return tf.where(item[:, :1] > 0.1, new, hidden) if masked else new, memory

    start = tf.zeros([steps.shape[1], units])
    outputs = tf.scan(step, steps, (start, start), reverse=draw("reverse", False, True))[0]
    outputs = outputs if draw("sequence", True, False) else outputs[-1:]
    return tf.reshape(tf.transpose(outputs, [1, 0, 2]), [*x.shape[:2], -1, units])


def function(draw, x):
    return draw.pick("function", _FUNCTIONS)(x)


def affine(draw, x):
    varying = draw("varying", (3,), (3,), (), (1, 2), (2,), (0, 3), (0, 1, 2, 3))
    shape = [size if axis in varying else 1 for axis, size in enumerate(x.shape)]
    other, form = draw.weights("constant", *shape, terms=1), draw("form", "add", "multiply", "from", "over", "prelu")
    if form == "prelu":
        return tf.nn.relu(x) - other * tf.nn.relu(-x)
    if form == "over":
        return x / (tf.abs(other) + 0.5)
    return x + other if form == "add" else x * other if form == "multiply" else other - x


def excitation(draw, x):
    squeezed = tf.nn.relu(tf.reduce_mean(x, [1, 2]) @ draw.weights("down", x.shape[3], width(draw)))
    return x * tf.sigmoid(squeezed @ draw.weights("up", squeezed.shape[1], x.shape[3]))[:, None, None]
