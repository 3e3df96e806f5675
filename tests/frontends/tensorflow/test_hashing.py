"""Hashes of integers are TensorFlow's, bit for bit, at every length of their decimal text."""

import numpy as np
import pytest

import tfcompile_py
from tests.support.rewrites import Case, tf

_EDGES = [sign * (10**exponent + step) for exponent in range(19) for step in (-1, 0) for sign in (1, -1)]
_DRAWN = np.random.default_rng(0).integers(-(2**63), 2**63, (8, 64)) >> np.arange(64)
NUMBERS = np.concatenate([_EDGES, [-(2**63), 2**63 - 1], _DRAWN.ravel()]).astype(np.int64)
ALL_BITS = 2**63 - 1


def buckets(x):
    text = tf.as_string(x)
    return [
        tf.strings.to_hash_bucket_fast(text, ALL_BITS),
        tf.strings.to_hash_bucket_strong(text, ALL_BITS, [133, -(2**62)]),
        tf.strings.to_hash_bucket(tf.identity(text), ALL_BITS),
    ]


def crosses(x):
    a, b, c = tf.split(x, [2, 1, 3], 1)
    return [
        tf.sparse.to_dense(tf.sparse.cross_hashed([a, b, c], 1000)),
        tf.sparse.to_dense(tf.sparse.cross_hashed([tf.as_string(b), a], hash_key=-5)),
    ]


def narrow(x):
    return [tf.strings.to_hash_bucket_fast(tf.as_string(tf.cast(x, t)), 7) for t in (tf.int8, tf.int16, tf.int32)]


CASES = [
    Case("buckets", buckets, [NUMBERS]),
    Case("crosses", crosses, [NUMBERS[:120].reshape(-1, 6)]),
    Case("narrow scalars", narrow, [np.int64(-100)], [[np.int64(0)]]),
]


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_hash_is_tensorflows(case, backend):
    case.check(backend)


@pytest.mark.parametrize("text", [lambda x: tf.as_string(x, width=4), lambda x: tf.as_string(tf.cast(x, tf.float32))])
def test_other_text_is_refused(text):
    with pytest.raises(tfcompile_py.UnsupportedError, match=r"(?s)AsString.*feed 'StringToHashBucketFast:0'"):
        Case("refused", lambda x: tf.strings.to_hash_bucket_fast(text(x), 5) + 1, [NUMBERS[:3]]).compile()
