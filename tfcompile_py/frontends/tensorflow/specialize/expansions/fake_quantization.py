"""Ops that round floats to the levels of a range, step by step as TensorFlow's CPU kernels do, so that ties agree."""

from functools import partial

from tfcompile_py.frontends.tensorflow.specialize.expansions.quantization import along
from tfcompile_py.frontends.tensorflow.specialize.expansions.rounding import round_half_away, unfused
from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, expands, known
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


def _clamped(x: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """`low` wins where the range is inverted."""
    return tf.maximum(tf.minimum(x, high), low)


def _fake_quant(
    divides: bool, x: tf.Tensor, low: tf.Tensor, high: tf.Tensor, *, num_bits: int, narrow_range: bool
) -> tf.Tensor:
    """The range is moved so that zero is a level. One from zero to zero has not been trained, and gives zeros."""
    check(2 <= num_bits <= 16, "its num_bits must be from 2 to 16")
    folded, first, last = current().folded, float(narrow_range), 2.0**num_bits - 1
    is_dead = folded(tf.equal(low, 0) & tf.equal(high, 0))
    step, per_unit = folded((high - low) / (last - first)), folded((last - first) / (high - low))
    zero = round_half_away(_clamped(first - low / step, first, last))
    low, high = folded(unfused((first - zero) * step)), folded((last - zero) * step)
    below_zero = folded(tf.floor(0.5 - unfused(low * per_unit)))
    shifted = _clamped(x, low, high) - low
    rounded = tf.floor((shifted / step if divides else unfused(shifted * per_unit)) - below_zero + 0.5) * step
    dead = known(is_dead)
    return rounded if dead is not None and not dead.any() else tf.where(is_dead, 0.0, rounded)


expands("FakeQuantWithMinMaxVars")(partial(_fake_quant, True))
expands("FakeQuantWithMinMaxVarsPerChannel")(partial(_fake_quant, False))


@expands("FakeQuantWithMinMaxArgs")
def fake_quant_fixed(x: tf.Tensor, *, min: float, max: float, num_bits: int, narrow_range: bool) -> tf.Tensor:
    check(min < max, "its min must be less than its max")
    return _fake_quant(False, x, tf.constant(min), tf.constant(max), num_bits=num_bits, narrow_range=narrow_range)


@expands("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    x: tf.Tensor,
    low: tf.Tensor,
    high: tf.Tensor,
    bits_input: tf.Tensor | None = None,
    *,
    signed_input: bool,
    range_given: bool,
    narrow_range: bool,
    axis: int,
    num_bits: int = 0,
    round_mode: str = "HALF_TO_EVEN",
) -> tf.Tensor:
    """The end of the range that needs the larger step decides it, and the other end moves."""
    check(-1 <= axis < x.shape.rank, "its axis must be -1 or one of its input's")
    folded = current().folded
    bits = tf.cast(num_bits if bits_input is None else bits_input, tf.int64)
    count = tf.bitwise.left_shift(tf.constant(1, tf.int64), bits - int(signed_input))
    first, last = (
        folded(tf.cast(end, x.dtype)) for end in ((int(narrow_range) - count) * int(signed_input), count - 1)
    )
    if range_given:
        low, high = along(axis, x, low), along(axis, x, high)
    else:
        others = [other for other in range(x.shape.rank) if other != axis]
        low, high = tf.reduce_min(x, others, keepdims=True), tf.reduce_max(x, others, keepdims=True)
    largest = tf.constant(x.dtype.max, x.dtype)
    by_low, by_high = (tf.where(end * limit > 0, end / limit, largest) for end, limit in ((first, low), (last, high)))
    low_decides = by_low < by_high
    per_unit = folded(tf.where(low_decides, by_low, by_high))
    step = folded(tf.where(low_decides, low / first, high / last))
    if range_given:
        x = _clamped(
            x, folded(tf.where(low_decides, low, first * step)), folded(tf.where(low_decides, last * step, high))
        )
    return (tf.floor(unfused(x * per_unit) + 0.5) if round_mode == "HALF_UP" else tf.round(x * per_unit)) * step
