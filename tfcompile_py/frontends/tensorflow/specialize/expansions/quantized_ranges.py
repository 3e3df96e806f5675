"""The ranges that TensorFlow 1's quantized tensors carry, and the conversions between levels and floats.

Its kernels convert in two ways, which round differently: one in double precision for single values, one in single
precision for arrays. A level's worth of difference would grow through a network, so each step here rounds as theirs.
"""

from typing import NamedTuple

from tfcompile_py.frontends.tensorflow.specialize.expansions.rounding import divided, round_half_away
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

STORAGE = {tf.quint8: tf.uint8, tf.qint8: tf.int8, tf.qint32: tf.int32}


def settled(x: tf.Tensor, dtype: tf.DType = tf.float32) -> tf.Tensor:
    """Round a result now, so that it is neither fused with the next step nor regrouped."""
    x = tf.cast(x, dtype)
    x = tf.where(tf.math.is_nan(x), tf.constant(float("nan"), dtype), x)
    return current().folded(x) if x.shape.rank == 0 else x


def wide(x: tf.Tensor) -> tf.Tensor:
    return tf.cast(x, tf.float64)


def levels_of(x: tf.Tensor, dtype: tf.DType = tf.int32) -> tf.Tensor:
    return tf.cast(tf.bitcast(x, STORAGE[x.dtype]), dtype)


class Range(NamedTuple):
    """The floats that the lowest and the highest level of a quantized type stand for."""

    low: tf.Tensor
    high: tf.Tensor
    dtype: tf.DType

    @staticmethod
    def of(x: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> "Range":
        return Range(settled(tf.reshape(low, [])), settled(tf.reshape(high, [])), x.dtype)

    @property
    def first(self) -> int:
        return int(STORAGE[self.dtype].min)

    @property
    def last(self) -> int:
        return int(STORAGE[self.dtype].max)

    @property
    def width(self) -> tf.Tensor:
        return settled(self.high - self.low)

    @property
    def step(self) -> tf.Tensor:
        return settled(wide(self.width) / (self.last - self.first))

    def outputs(self, levels: tf.Tensor) -> list[tf.Tensor]:
        """Give what a quantized op returns."""
        return [tf.bitcast(tf.cast(levels, STORAGE[self.dtype]), self.dtype), self.low, self.high]

    def unclamped_level(self, value: tf.Tensor | float) -> tf.Tensor:
        count = self.last - self.first + 1
        scale = settled(count / settled(wide(self.width) * (count / (count - 1)), tf.float64), tf.float64)
        distance = round_half_away(wide(value) * scale) - round_half_away(wide(self.low) * scale)
        return tf.cast(tf.where(tf.equal(self.low, self.high), wide(0), distance), tf.int64) + self.first

    def level(self, value: tf.Tensor | float) -> tf.Tensor:
        return self.clamped(self.unclamped_level(value))

    def clamped(self, levels: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.maximum(tf.minimum(levels, self.last), self.first), tf.int32)

    def value(self, level: tf.Tensor | int) -> tf.Tensor:
        count = self.last - self.first + 1
        step = settled(wide(self.width) * (1 / (count - 1)), tf.float64)
        value = wide(self._rounded_low(settled(step))) + settled((wide(level) - self.first) * step, tf.float64)
        return settled(value)

    def array_levels(self, values: tf.Tensor) -> tf.Tensor:
        scale = settled(tf.where(tf.equal(self.low, self.high), wide(0), (self.last - self.first) / wide(self.width)))
        levels = round_half_away(settled(values * scale)) - settled(round_half_away(self.low * scale) - self.first)
        return tf.cast(tf.clip_by_value(levels, self.first, min(self.last, 2**31 - 128)), tf.int32)

    def array_values(self, levels: tf.Tensor) -> tf.Tensor:
        step = self.step
        return settled(
            settled(self._rounded_low(step) - self.first * step) + settled(tf.cast(levels, tf.float32) * step)
        )

    def _rounded_low(self, step: tf.Tensor) -> tf.Tensor:
        rounded = round_half_away(settled(divided(self.low, step))) * step
        return settled(tf.where(tf.equal(self.low, self.high), self.low, rounded))


def symmetric(limit: tf.Tensor) -> Range:
    return Range(-limit, limit, tf.qint32)


def product_range(a: Range, b: Range) -> Range:
    return symmetric(settled(settled(a.step * b.step) * 2.0**31))


def used_range(levels: tf.Tensor, given: Range) -> Range:
    """Give the 8-bit range that holds zero and all of some 32-bit levels."""
    return Range(tf.minimum(given.value(tf.reduce_min(levels)), 0), given.value(tf.reduce_max(levels)), tf.quint8)


def narrowed(levels: tf.Tensor, given: Range, wanted: Range) -> tf.Tensor:
    """Move 32-bit levels into an 8-bit range, in fixed point with 16 bits of fraction."""

    def fixed(x: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.where(tf.equal(wanted.width, 0), tf.zeros_like(x), x), tf.int64)

    one, width = 1 << 16, wide(wanted.width)
    scale = fixed(settled(255.0 * one * wide(given.width), tf.float64) / width)
    middle = fixed(settled(settled(given.low + given.high) / 2 * settled(255 / width)) * one)
    start = fixed(round_half_away(settled(255.0 * one * wide(wanted.low), tf.float64) / width))
    shift = tf.bitwise.right_shift
    return wanted.clamped(shift(shift(tf.cast(levels, tf.int64) * scale, 32) + (middle - start + one // 2), 16))


def widened(levels: tf.Tensor, given: Range, wanted: Range) -> tf.Tensor:
    """Move 8-bit levels into a 32-bit range, by a whole number of new levels for each old one."""
    zero, one = (wanted.unclamped_level(given.value(level)) for level in (0, 1))
    return wanted.clamped(zero + tf.cast(levels, tf.int64) * (one - zero))
