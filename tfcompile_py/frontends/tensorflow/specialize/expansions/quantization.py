"""Quantizing and dequantizing. XLA's kernels lack most modes, and break ties differently."""

from tfcompile_py.frontends.tensorflow.specialize.expansions.rounding import divided, round_half_away, unfused
from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import expands
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Refusal
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_STORAGE = {tf.qint8: tf.int8, tf.quint8: tf.uint8, tf.qint16: tf.int16, tf.quint16: tf.uint16}


def _storage(dtype: tf.DType) -> tf.DType:
    if dtype not in _STORAGE:
        raise Refusal(f"{dtype.name} is not supported; only 8- and 16-bit quantized types are.")
    return _STORAGE[dtype]


def along(axis: int, x: tf.Tensor, limit: tf.Tensor) -> tf.Tensor:
    """Shape a range's end for broadcasting. An axis of -1 means one range for all of `x`."""
    return tf.reshape(limit, [] if axis == -1 else [-1, *[1] * (x.shape.rank - axis - 1)])


@expands("Dequantize")
def dequantize(
    x: tf.Tensor, low: tf.Tensor, high: tf.Tensor, *, mode: str, narrow_range: bool, axis: int, dtype: tf.DType
) -> tf.Tensor:
    storage = _storage(x.dtype)
    levels, low, high = tf.cast(tf.bitcast(x, storage), tf.float32), along(axis, x, low), along(axis, x, high)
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
    low, high = along(axis, x, low), along(axis, x, high)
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
