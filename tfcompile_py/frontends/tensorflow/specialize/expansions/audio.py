"""The audio front end of TensorFlow's speech models."""

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, expands, shape_of
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_ENERGY_FLOOR = 1e-12


@expands("AudioSpectrogram")
def spectrogram(audio: tf.Tensor, *, window_size: int, stride: int, magnitude_squared: bool) -> tf.Tensor:
    """Computed in f64, as TensorFlow does: Mfcc takes the logarithm of quiet bands, which f32 would fill with noise."""
    check(window_size >= 2 and stride >= 1, "its window_size must be at least 2, and its stride at least 1")
    samples, channels = shape_of(audio)
    fft_length = 1 << (window_size - 1).bit_length()
    if samples < window_size:
        return tf.zeros([channels, 0, fft_length // 2 + 1])
    frames = tf.cast(tf.signal.frame(tf.transpose(audio), window_size, stride), tf.float64)
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(window_size) / window_size)
    spectrum = tf.signal.rfft(frames * hann, [fft_length])
    power = tf.cast(tf.square(tf.math.real(spectrum)) + tf.square(tf.math.imag(spectrum)), tf.float32)
    return power if magnitude_squared else tf.sqrt(power)


def _mel(hertz: tf.Tensor) -> tf.Tensor:
    return 1127 * tf.math.log1p(hertz / 700)


def _filterbank(bins: int, sample_rate: tf.Tensor, lowest: float, highest: float, channels: int) -> tf.Tensor:
    """Return a triangle for each channel, over the bins. It is built from ops, since the rate may be fed."""
    hertz_per_bin = 0.5 * tf.cast(sample_rate, tf.float64) / (bins - 1)
    index = tf.range(bins, dtype=tf.float64)[:, None]
    low, high = tf.unstack(_mel(tf.constant([lowest, highest], tf.float64)))
    position = (_mel(index * hertz_per_bin) - low) * (channels + 1) / (high - low)
    triangles = tf.nn.relu(1 - tf.abs(position - np.arange(1.0, channels + 1)))
    in_range = (index >= tf.floor(1.5 + lowest / hertz_per_bin)) & (index <= tf.floor(highest / hertz_per_bin))
    return current().folded(tf.cast(triangles * tf.cast(in_range, tf.float64), tf.float32))


@expands("Mfcc")
def mfcc(
    power: tf.Tensor,
    sample_rate: tf.Tensor,
    *,
    upper_frequency_limit: float,
    lower_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> tf.Tensor:
    tracks, frames, bins = shape_of(power)
    channels = filterbank_channel_count
    check(bins >= 2, "its spectrogram needs at least 2 bins")
    check(
        0 <= lower_frequency_limit < upper_frequency_limit, "its frequency limits must be increasing, and not negative"
    )
    check(1 <= dct_coefficient_count <= channels, "it needs from 1 to filterbank_channel_count coefficients")
    filterbank = _filterbank(bins, sample_rate, lower_frequency_limit, upper_frequency_limit, channels)
    energies = tf.matmul(tf.reshape(tf.sqrt(power), [tracks * frames, bins]), filterbank)
    angles = np.pi / channels * np.outer(np.arange(channels) + 0.5, np.arange(dct_coefficient_count))
    cosines = (np.sqrt(2 / channels) * np.cos(angles)).astype(np.float32)
    coefficients = tf.matmul(tf.math.log(tf.maximum(energies, _ENERGY_FLOOR)), cosines)
    return tf.reshape(coefficients, [tracks, frames, dct_coefficient_count])
