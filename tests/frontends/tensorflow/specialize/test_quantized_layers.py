"""TensorFlow 1's quantized ops give TensorFlow's levels exactly, with ranges that are constant and that are fed."""

import numpy as np
import pytest

import tfcompile_py
from tests.support.rewrites import Case, floats, integers, tf

ops = tf.raw_ops
BYTES, OTHER_BYTES = integers(256, 2, 9, 8, 3, dtype=np.uint8), integers(256, 2, 9, 8, 3, dtype=np.uint8, seed=1)
WORDS = (floats(2, 9, 8, 3) * 2.0 ** integers(29, 2, 9, 8, 3)).astype(np.int32)
FILTER = integers(256, 3, 2, 3, 4, dtype=np.uint8)

# Two ranges each. Symmetric ones put zero halfway between two levels, and the last ones do not hold it.
RANGES = np.float32(
    [
        [-1.37, 6.91, -0.52, 0.43],
        [-1, 1, -3, 3],
        [0, 6, 0, 6],
        *(np.random.default_rng(0).lognormal(0, 2, (20, 4)) * [-1, 1, -1, 1]),
        [0.5, 2, -7, 0.1],
        [-3, -1, 1, 2],
    ]
)


def convolutions(x, y, words, a, b):
    return [
        ops.QuantizedConv2D(
            input=x,
            filter=tf.constant(FILTER[:size, :size], tf.quint8),
            **ends("min_input max_input min_filter max_filter", a, b),
            strides=[1, stride, stride, 1],
            padding=padding,
        )
        for size, stride, padding in [(3, 1, "SAME"), (3, 2, "SAME"), (2, 2, "VALID"), (2, 4, "VALID"), (1, 4, "SAME")]
    ]


def ends(names, *ranges):
    return dict(zip(names.split(), [end for each in ranges for end in each], strict=True))


def as_type(x, change, dtype=tf.quint8):
    return tf.bitcast(change(tf.bitcast(x, tf.uint8)), dtype)


def products(x, y, words, a, b):
    left, right = (as_type(z, lambda z: tf.reshape(z, [18, 24])) for z in (x, y))
    matmul = [
        ops.QuantizedMatMul(a=left, b=right, **ends("min_a max_a min_b max_b", a, b), **{flag: True})
        for flag in ("transpose_a", "transpose_b")
    ]
    others = [y, as_type(y, lambda y: y[0, 0, 0]), as_type(y, lambda y: y[0, 0, 0, 0])]
    pairs = [*((x, other) for other in others), (others[2], x)]
    both = ends("min_x max_x min_y max_y", a, b)
    return matmul + [op(x=p, y=q, **both) for op in (ops.QuantizedMul, ops.QuantizedAdd) for p, q in pairs]


def biases(x, y, words, a, b):
    both = ends("min_input max_input min_bias max_bias", a, b)
    sums = [
        ops.QuantizedBiasAdd(
            input=tf.bitcast(x, dtype), bias=as_type(y, lambda y: y[0, 0, 0], dtype), **both, out_type=tf.qint32
        )
        for dtype in (tf.quint8, tf.qint8)
    ]
    inputs = {"t": x} | ends("t_min t_max", a)
    for row, name in enumerate(["m", "v", "beta", "gamma"]):
        inputs |= {name: as_type(y, lambda y, row=row: y[0, 0, row])}
        inputs |= ends(f"{name}_min {name}_max", (0.25, 4.0) if name == "v" else b)
    normalise = ops.QuantizedBatchNormWithGlobalNormalization
    return sums + [
        normalise(**inputs, out_type=tf.qint32, variance_epsilon=1e-3, scale_after_normalization=scales)
        for scales in (False, True)
    ]


def conversions(x, y, words, a, b):
    given = ends("input_min input_max", [end * 100 for end in a])
    return [
        ops.RequantizationRange(input=words, **given),
        ops.QuantizeDownAndShrinkRange(input=words, **given, out_type=tf.quint8),
        ops.Requantize(
            input=words,
            **given,
            requested_output_min=tf.minimum(b[0], 0),
            requested_output_max=b[1],
            out_type=tf.quint8,
        ),
        ops.Dequantize(input=x, **ends("min_range max_range", a), mode="MIN_FIRST"),
        [
            ops.Dequantize(input=words, **ends("min_range max_range", a), mode=mode)
            for mode in ("MIN_FIRST", "MIN_COMBINED", "SCALED")
        ],
    ]


def shapes_and_limits(x, y, words, a, b):
    results = []
    for z, other in ((x, y), (words, words)):
        features = {"features": z, "out_type": z.dtype} | ends("min_features max_features", a)
        results += [
            ops.QuantizedRelu(**features),
            ops.QuantizedRelu6(**features),
            ops.QuantizedReshape(tensor=z, shape=[6, -1], **ends("input_min input_max", a)),
            ops.QuantizedConcat(concat_dim=1, values=[z, other], input_mins=[a[0], b[0]], input_maxes=[a[1], b[1]]),
        ]
    window = {"input": x, "ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1]} | ends("min_input max_input", a)
    pools = (ops.QuantizedMaxPool, ops.QuantizedAvgPool)
    return results + [pool(**window, padding=padding) for pool in pools for padding in ("SAME", "VALID")]


def bits(tensor):
    """Even the ranges must agree to the last bit, since the next op rounds by them. A zero may have either sign."""
    if tensor.dtype == tf.float32:
        return tf.bitcast(tf.where(tf.equal(tensor, 0), 0.0, tensor), tf.int32)
    return tf.bitcast(tensor, tf.int32 if tensor.dtype == tf.qint32 else tf.uint8)


@pytest.mark.parametrize(
    ("ranges", "backend"),
    [
        ("constant", "numpy"),
        *(pytest.param(ranges, "native", marks=pytest.mark.slow) for ranges in ("constant", "fed")),
    ],
)
@pytest.mark.parametrize("family", [convolutions, products, biases, conversions, shapes_and_limits])
def test_levels_are_tensorflows(family, ranges, backend):
    fed = ranges == "fed"

    def build(x, y, words, ranges):
        ranges = tf.unstack(ranges) if fed else [tf.constant(end) for end in RANGES[0]]
        quantized = tf.bitcast(x, tf.quint8), tf.bitcast(y, tf.quint8), tf.bitcast(words, tf.qint32)
        return [bits(tensor) for tensor in tf.nest.flatten(family(*quantized, ranges[:2], ranges[2:]))]

    first, *more = ([BYTES, OTHER_BYTES, WORDS, ranges] for ranges in RANGES[: None if fed else 1])
    Case(family.__name__, build, first, more).check(backend)


def network(image):
    """As TensorFlow 1's quantize_nodes transform writes one: each range is measured on the way."""

    def constant(*shape):
        return tf.constant(integers(256, *shape, dtype=np.uint8), tf.quint8), -0.7, 0.6

    def narrow(x):
        return ops.Requantize(
            input=x[0],
            **ends("input_min input_max", x[1:]),
            **ends(
                "requested_output_min requested_output_max",
                ops.RequantizationRange(input=x[0], **ends("input_min input_max", x[1:])),
            ),
            out_type=tf.quint8,
        )

    x = tf.quantization.quantize(image, tf.reduce_min(image), tf.reduce_max(image), tf.quint8, "MIN_FIRST")
    for depth in (3, 8):
        weights, bias = constant(3, 3, depth, 8), constant(8)
        x = narrow(tf.compat.v1.nn.quantized_conv2d(x[0], weights[0], *x[1:], *weights[1:], [1, 1, 1, 1], "SAME"))
        both = ends("min_input max_input min_bias max_bias", x[1:], bias[1:])
        x = narrow(ops.QuantizedBiasAdd(input=x[0], bias=bias[0], **both, out_type=tf.qint32))
        x = ops.QuantizedRelu(features=x[0], **ends("min_features max_features", x[1:]))
    return tf.quantization.dequantize(*x, "MIN_FIRST")


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
def test_a_network(backend):
    Case("network", network, [floats(2, 9, 8, 3)], [[floats(2, 9, 8, 3, seed=seed)] for seed in range(9)]).check(
        backend
    )


def test_other_types_are_refused():
    def build(x):
        x = tf.bitcast(x, tf.qint8)
        return bits(ops.QuantizedRelu(features=x, min_features=-1, max_features=1, out_type=tf.qint8)[0])

    with pytest.raises(tfcompile_py.UnsupportedError, match=r"QuantizedRelu.*\(qint8, qint8\).*\(quint8, quint8\)"):
        Case("refused", build, [BYTES]).compile()
