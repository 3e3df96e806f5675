"""Quantizing, dequantizing and fake quantization. XLA's kernels lack most modes, and break ties differently."""

from tfcompile_py.frontends.tensorflow.specialize.expansions.rounding import divided, round_half_away, unfused
from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, expands
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Refusal, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_STORAGE = {tf.qint8: tf.int8, tf.quint8: tf.uint8, tf.qint16: tf.int16, tf.quint16: tf.uint16}


def _nudged(low: tf.Tensor, high: tf.Tensor, num_bits: int, narrow_range: bool) -> list[tf.Tensor]:
    """Move a range so that zero is a level; return its ends, the step between levels, and the levels in a unit."""
    check(2 <= num_bits <= 16, "its num_bits must be from 2 to 16")
    first, last = float(narrow_range), 2.0**num_bits - 1
    step = divided(high - low, last - first)
    zero = round_half_away(tf.clip_by_value(first - low / step, first, last))
    parts = (unfused((first - zero) * step), (last - zero) * step, step, (last - first) / (high - low))
    return [current().folded(part) for part in parts]


@expands("FakeQuantWithMinMaxVarsPerChannel")
def fake_quant_per_channel(
    x: tf.Tensor, low: tf.Tensor, high: tf.Tensor, *, num_bits: int, narrow_range: bool
) -> tf.Tensor:
    low, high, step, levels_per_unit = _nudged(low, high, num_bits, narrow_range)
    levels_below_zero = current().folded(tf.floor(0.5 - low * levels_per_unit))
    level = unfused((tf.clip_by_value(x, low, high) - low) * levels_per_unit)
    return tf.floor(level - levels_below_zero + 0.5) * step


@expands("FakeQuantWithMinMaxVars")
def fake_quant(x: tf.Tensor, low: tf.Tensor, high: tf.Tensor, *, num_bits: int, narrow_range: bool) -> tf.Tensor:
    """Unlike its two siblings, TensorFlow's kernel divides by the step, and takes an empty range at zero."""
    is_empty = current().folded(tf.equal(low, 0) & tf.equal(high, 0))
    low, high, step, _ = _nudged(low, high, num_bits, narrow_range)
    level = divided(tf.clip_by_value(x, low, high) - low, step)
    return tf.where(is_empty, 0.0, unfused(tf.floor(level + 0.5) * step) + low)


@expands("FakeQuantWithMinMaxArgs")
def fake_quant_fixed(x: tf.Tensor, *, min: float, max: float, num_bits: int, narrow_range: bool) -> tf.Tensor:
    check(min < max, "its min must be less than its max")
    return fake_quant_per_channel(x, tf.constant(min), tf.constant(max), num_bits=num_bits, narrow_range=narrow_range)


def _storage(dtype: tf.DType) -> tf.DType:
    if dtype not in _STORAGE:
        raise Refusal(f"{dtype.name} is not supported; only 8- and 16-bit quantized types are.")
    return _STORAGE[dtype]


def _along(axis: int, x: tf.Tensor, limit: tf.Tensor) -> tf.Tensor:
    """Shape a range's end for broadcasting. An axis of -1 means one range for all of `x`."""
    return tf.reshape(limit, [] if axis == -1 else [-1, *[1] * (x.shape.rank - axis - 1)])


@expands("Dequantize")
def dequantize(
    x: tf.Tensor, low: tf.Tensor, high: tf.Tensor, *, mode: str, narrow_range: bool, axis: int, dtype: tf.DType
) -> tf.Tensor:
    storage = _storage(x.dtype)
    levels, low, high = tf.cast(tf.bitcast(x, storage), tf.float32), _along(axis, x, low), _along(axis, x, high)
    if mode == "SCALED":
        step = high / storage.max
        return tf.cast(levels * (tf.maximum(step, low / (storage.min + narrow_range)) if storage.min else step), dtype)
    step = divided(high - low, storage.max - storage.min)
    if mode == "MIN_FIRST":
        low = tf.where(tf.equal(step, 0), low, round_half_away(low / step) * step)
    return tf.cast((levels - storage.min) * step + low, dtype)


@expands("QuantizeV2")
def quantize(
    x: tf.Tensor,
    low: tf.Tensor,
    high: tf.Tensor,
    *,
    T: tf.DType,
    mode: str,
    round_mode: str,
    narrow_range: bool,
    axis: int,
    ensure_minimum_range: float,
) -> list[tf.Tensor]:
    storage = _storage(T)
    first, last, range_shape = storage.min, storage.max, tf.shape(low) if axis != -1 else []
    low, high = _along(axis, x, low), _along(axis, x, high)
    least_width = tf.maximum(1.0, tf.maximum(tf.abs(low), tf.abs(high))) * ensure_minimum_range
    low = tf.minimum(low, 0)
    high = tf.maximum(tf.maximum(high, low + least_width), 0)
    scale = (last - first) / (high - low)
    if mode == "SCALED":
        first += narrow_range
        scale = tf.minimum(
            *(tf.where(end * limit > 0, end / limit, tf.float32.max) for end, limit in ((first, low), (last, high)))
        )
        low, high = first / scale, last / scale
        levels = (tf.round if round_mode == "HALF_TO_EVEN" else round_half_away)(tf.clip_by_value(x, low, high) * scale)
    elif mode == "MIN_FIRST":
        levels = round_half_away(x * scale) - round_half_away(low * scale) + first
    else:
        levels = round_half_away(unfused((tf.clip_by_value(x, low, high) - low) * scale) + first)
    quantized = tf.bitcast(tf.cast(tf.clip_by_value(levels, first, last), storage), T)
    return [quantized, tf.reshape(low, range_shape), tf.reshape(high, range_shape)]
