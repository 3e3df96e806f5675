"""Stateless random numbers from the Philox stream of TensorFlow's CPU kernels. XLA's kernels draw other numbers."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import expands, known, required
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

Words = list[tf.Tensor]  # 32-bit words, each held in a uint64.
Distribution = Callable[..., tf.Tensor]

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_SEED_KEY = (0x3EC8F720, 0x02461E29)
_THREEFRY = 2  # The one value of `alg` that does not mean Philox on a CPU.
_WORD = np.uint64(1 << 32)


def _halves(x: tf.Tensor) -> Words:
    return [tf.bitwise.bitwise_and(x, _WORD - 1), tf.bitwise.right_shift(x, np.uint64(32))]


def _joined(low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    return low + high * _WORD


def _philox(counter: Words, key: Words) -> Words:
    xor = tf.bitwise.bitwise_xor
    for _ in range(10):
        (low0, high0), (low1, high1) = (_halves(counter[2 * i] * np.uint64(m)) for i, m in enumerate(_MULTIPLIERS))
        counter = [xor(xor(high1, counter[1]), key[0]), low1, xor(xor(high0, counter[3]), key[1]), low0]
        key = [_halves(word + np.uint64(step))[0] for word, step in zip(key, _KEY_STEPS, strict=True)]
    return counter


@expands("StatelessRandomGetKeyCounter")
def key_and_counter(seed: tf.Tensor) -> list[tf.Tensor]:
    first, second = tf.unstack(tf.bitcast(tf.cast(seed, tf.int64), tf.uint64), 2)
    mixed = _philox([*_halves(first), *_halves(second)], [tf.constant(word, tf.uint64) for word in _SEED_KEY])
    return [tf.stack([_joined(*mixed[:2])]), tf.stack([tf.zeros([], tf.uint64), _joined(*mixed[2:])])]


@expands("StatelessRandomGetAlg")
def algorithm() -> tf.Tensor:
    return tf.constant(1)


@expands("StatelessRandomGetKeyCounterAlg")
def key_counter_and_algorithm(seed: tf.Tensor) -> list[tf.Tensor]:
    return [*key_and_counter(seed), algorithm()]


def _uniform(words: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Each number in [0, 1) takes its mantissa from one word, or from two for f64."""
    bits = {tf.float16: 10, tf.bfloat16: 7, tf.float32: 23, tf.float64: 52}[dtype]
    mantissas = tf.bitwise.bitwise_and(_joined(words[1::2], words[::2]) if bits > 32 else words, np.uint64(2**bits - 1))
    return tf.cast(mantissas, dtype) * 2.0**-bits


def _normal(words: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Box and Muller's transform."""
    uniform = _uniform(words, tf.float64 if dtype == tf.float64 else tf.float32)
    radius, angle = tf.sqrt(-2 * tf.math.log(tf.maximum(uniform[::2], 1e-7))), 2 * math.pi * uniform[1::2]
    return tf.cast(tf.reshape(tf.stack([tf.sin(angle) * radius, tf.cos(angle) * radius], 1), [-1]), dtype)


def _integers(words: tf.Tensor, dtype: tf.DType, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    values = _joined(words[::2], words[1::2]) if dtype.size == 8 else words
    width = tf.bitcast(tf.cast(high, tf.int64) - tf.cast(low, tf.int64), tf.uint64)
    return low + tf.cast(values % width, dtype)


def _draw(
    distribution: Distribution,
    shape: tf.Tensor,
    key: tf.Tensor,
    counter: tf.Tensor,
    alg: tf.Tensor,
    *limits: tf.Tensor,
    dtype: tf.DType,
) -> tf.Tensor | None:
    if known(alg) == _THREEFRY:
        return None
    sizes = required(shape, "shape").tolist()
    count = math.prod(sizes)
    low = counter[0] + tf.cast(tf.range(-(-count // (2 if dtype.size == 8 else 4))), tf.uint64)
    high = counter[1] + tf.cast(low < counter[0], tf.uint64)
    words = tf.reshape(tf.stack(_philox([*_halves(low), *_halves(high)], _halves(key[0])), 1), [-1])
    return tf.reshape(distribution(words, dtype, *limits)[:count], sizes)


def _draw_from_seed(
    distribution: Distribution, shape: tf.Tensor, seed: tf.Tensor, *limits: tf.Tensor, dtype: tf.DType
) -> tf.Tensor | None:
    return _draw(distribution, shape, *key_counter_and_algorithm(seed), *limits, dtype=dtype)


_DISTRIBUTIONS: dict[str, Distribution] = {"Uniform": _uniform, "Normal": _normal, "UniformInt": _integers}
for _name, _distribution in _DISTRIBUTIONS.items():
    expands(f"StatelessRandom{_name}")(partial(_draw_from_seed, _distribution))
    expands(f"StatelessRandom{_name}V2")(partial(_draw, _distribution))
