"""TensorFlow's string hashes, for the decimal text of integers, as elementwise arithmetic on uint64."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

U64 = np.uint64
_FARM_0, _FARM_1, _FARM_2 = U64(0xC3A5C85C97CB3127), U64(0xB492B66FBE98F273), U64(0x9AE16A3B2F90404F)
_MURMUR, _MURMUR_SEED = U64(0xC6A4A7935BD1E995), U64(0xDECAFCAFFE)
_SIP_START = b"somepseudorandomlygeneratedbytes"

_xor, _or, _and = tf.bitwise.bitwise_xor, tf.bitwise.bitwise_or, tf.bitwise.bitwise_and
_left, _right = tf.bitwise.left_shift, tf.bitwise.right_shift


class Text(NamedTuple):
    """At most 20 characters, in three little-endian words that are zero beyond its end."""

    words: Sequence[tf.Tensor]
    length: tf.Tensor


def decimal(numbers: tf.Tensor) -> Text:
    numbers = tf.cast(numbers, tf.int64)
    negative, unsigned = numbers < 0, tf.cast(numbers, tf.uint64)
    size = tf.where(negative, U64(0) - unsigned, unsigned)
    powers = [10**exponent for exponent in range(1, 19)]
    reached = tf.cast(tf.expand_dims(size, -1) >= np.array(powers, U64), tf.int32)
    sign = tf.cast(negative, tf.uint64)
    length = tf.cast(tf.reduce_sum(reached, -1), tf.uint64) + sign + U64(1)
    padded = [_eight_digits(size // U64(10**place) % U64(10**8)) for place in (16, 8, 0)]
    first, *others = (_word_at(padded, U64(end) - length) for end in (24, 32, 40))
    return Text([first - sign * U64(ord("0") - ord("-")), *others], length)


def _eight_digits(number: tf.Tensor) -> tf.Tensor:
    """Halve the groups of digits three times. The products and shifts divide all lanes at once, by 100 and by 10."""
    lanes = _or(number // U64(10_000), _left(number % U64(10_000), U64(32)))
    for divisor, factor, shift, mask, lane in ((100, 10486, 20, 0x7F0000007F, 16), (10, 103, 10, 0xF000F000F000F, 8)):
        leading = _and(_right(lanes * U64(factor), U64(shift)), U64(mask))
        lanes = _or(leading, _left(lanes - leading * U64(divisor), U64(lane)))
    return lanes + U64(int.from_bytes(b"00000000"))


def _pick(words: Sequence[tf.Tensor], index: tf.Tensor) -> tf.Tensor:
    return reduce(lambda rest, item: tf.where(tf.equal(index, U64(item[0])), item[1], rest), enumerate(words), U64(0))


def _word_at(words: Sequence[tf.Tensor], offset: tf.Tensor) -> tf.Tensor:
    """The eight bytes from an offset on."""
    index, bits = _right(offset, U64(3)), _and(offset, U64(7)) * U64(8)
    return _or(_right(_pick(words, index), bits), _left(_left(_pick(words[1:], index), U64(1)), U64(63) - bits))


def _rotate_right(x: tf.Tensor, bits: int) -> tf.Tensor:
    return _or(_right(x, U64(bits)), _left(x, U64(64 - bits)))


def _fold(x: tf.Tensor) -> tf.Tensor:
    return _xor(x, _right(x, U64(47)))


def fingerprint(text: Text) -> tf.Tensor:
    """FarmHash's Fingerprint64, which has a formula for each range of lengths."""
    (first, second, _), length = text
    factor, last = length * U64(2) + _FARM_2, _word_at(text.words, length - U64(8))

    def part(offset: tf.Tensor, size: int) -> tf.Tensor:
        return _and(_right(first, _and(offset, U64(7)) * U64(8)), U64((1 << 8 * size) - 1))

    ends = (_and(first, U64(0xFF)) + part(_right(length, U64(1)), 1) * U64(256)) * _FARM_2
    from_1 = _fold(_xor(ends, (length + part(length - U64(1), 1) * U64(4)) * _FARM_0)) * _FARM_2
    from_4 = length + _and(first, U64(0xFFFFFFFF)) * U64(8), part(length - U64(4), 4)
    a = first + _FARM_2
    from_8 = _rotate_right(last, 37) * factor + a, (_rotate_right(a, 25) + last) * factor
    a, c, d = first * _FARM_1, last * factor, _word_at(text.words, length - U64(16)) * _FARM_2
    from_17 = _rotate_right(a + second, 43) + _rotate_right(c, 30) + d, a + _rotate_right(second + _FARM_2, 18) + c
    u, v = (
        tf.where(length < U64(8), short, tf.where(length < U64(17), middle, long))
        for short, middle, long in zip(from_4, from_8, from_17, strict=True)
    )
    return tf.where(length < U64(4), from_1, _fold(_xor(v, _fold(_xor(u, v) * factor)) * factor) * factor)


def sip_hash(text: Text, key: Sequence[int]) -> tf.Tensor:
    """SipHash-2-4."""
    start = [int.from_bytes(_SIP_START[8 * i : 8 * i + 8]) ^ key[i % 2] % (1 << 64) for i in range(4)]
    state = [tf.constant(value, tf.uint64) for value in start]
    whole_words = _right(text.length, U64(3))
    for index, word in enumerate(text.words):
        block = tf.where(tf.equal(whole_words, U64(index)), _or(word, _left(text.length, U64(56))), word)
        a, b, c, d = _sip_rounds(2, state[0], state[1], state[2], _xor(state[3], block))
        state = [
            tf.where(whole_words >= U64(index), new, old)
            for new, old in zip((_xor(a, block), b, c, d), state, strict=True)
        ]
    a, b, c, d = state
    return reduce(_xor, _sip_rounds(4, a, b, _xor(c, U64(0xFF)), d))


def _sip_rounds(count: int, a: tf.Tensor, b: tf.Tensor, c: tf.Tensor, d: tf.Tensor) -> list[tf.Tensor]:
    for left_b, left_d in [(13, 16), (17, 21)] * count:  # The halves of a round differ only in their rotations.
        a, c = a + b, c + d
        b, d = _xor(_rotate_right(b, 64 - left_b), a), _xor(_rotate_right(d, 64 - left_d), c)
        a, c = c, _rotate_right(a, 32)
    return [a, b, c, d]


def murmur_hash(text: Text) -> tf.Tensor:
    """MurmurHash64A with TensorFlow's seed."""
    state = _xor(text.length * _MURMUR, _MURMUR_SEED)
    for index, word in enumerate(text.words):
        block = tf.where(text.length >= U64(8 * index + 8), _fold(word * _MURMUR) * _MURMUR, word)
        state = tf.where(text.length > U64(8 * index), _xor(state, block) * _MURMUR, state)
    return _fold(_fold(state) * _MURMUR)


def joined(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """TensorFlow's FingerprintCat64."""
    mixed = _xor(_xor(first, _MURMUR), _fold(second * _MURMUR) * _MURMUR) * _MURMUR
    return _fold(_fold(mixed) * _MURMUR)
