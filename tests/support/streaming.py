"""Models of sequences, and a way to feed them in chunks."""

import numpy as np
import tensorflow as tf


def weights(*shape):
    return (np.random.default_rng(shape).normal(size=shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)


def conv(x, taps, dilation=1, stride=1, padding="CAUSAL", filters=3):
    if padding == "CAUSAL":
        x, padding = tf.pad(x, [[0, 0], [(taps - 1) * dilation, 0], [0, 0]]), "VALID"
    kernel = weights(taps, x.shape[-1], filters)
    return tf.tanh(tf.nn.convolution(x, kernel, stride, padding, dilations=dilation) + weights(1, filters)[0])


def traced(function, shape=(1, None, 2), dtype=tf.float32):
    return tf.function(function, input_signature=[tf.TensorSpec(shape, dtype, name="x")], autograph=False)


def assert_streams_as(model, sequence, expected):
    """Feed a model of one fetch in chunks, and compare what it gives after its delay."""
    (feed,), (fetch,) = model.feeds, model.fetches
    size = feed.shape[feed.stream_axis]
    starts = range(0, sequence.shape[feed.stream_axis] - size + 1, size)
    chunks = [model(sequence.take(range(start, start + size), feed.stream_axis))[0] for start in starts]
    joined, expected = (
        np.moveaxis(x, fetch.stream_axis, 0) for x in (np.concatenate(chunks, fetch.stream_axis), expected)
    )
    assert not joined[: fetch.delay].any()
    count = min(len(joined) - fetch.delay, len(expected))
    assert count > len(expected) // 2
    np.testing.assert_allclose(joined[fetch.delay :][:count], expected[:count], rtol=1e-4, atol=2e-5)
