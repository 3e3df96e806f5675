"""Image resizing, as a weighted sum of a few rows and then of a few columns.

Positions are worked out here in f32, as TensorFlow's CPU kernels do, because a last bit can select another pixel.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, expands, required
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import UnknownShape
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

Taps = tuple[np.ndarray, np.ndarray]  # For each output position, the input positions and their weights.

_HALF = np.float32(0.5)
_MOST_SEPARATE_TAPS = 16
_CUBIC_TABLE_STEPS = 1024  # TensorFlow looks its weights up, so it rounds the offset to this many steps.


def _sizes(images: tf.Tensor, size: tf.Tensor) -> list[tuple[int, int, int]]:
    """Return the axis, the old size and the new size, for rows and for columns."""
    if images.shape.rank != 4 or None in images.shape[1:3].as_list():
        raise UnknownShape(f"the size of its images, {images.shape}, depends on data. Feed them at a fixed size.")
    sizes = [(axis, images.shape[axis], int(new)) for axis, new in enumerate(required(size, "size"), 1)]
    check(all(old > 0 and new > 0 for _, old, new in sizes), "its images must not be empty, before or after")
    return sizes


def _scale(old: int, new: int, align_corners: bool) -> np.float32:
    return np.float32(old - 1) / np.float32(new - 1) if align_corners and new > 1 else np.float32(old) / np.float32(new)


def _positions(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> np.ndarray:
    check(not (align_corners and half_pixel_centers), "align_corners and half_pixel_centers cannot both be set")
    index, scale = np.arange(new, dtype=np.float32), _scale(old, new, align_corners)
    return (index + _HALF) * scale - _HALF if half_pixel_centers else index * scale


def _take(images: tf.Tensor, positions: np.ndarray, axis: int) -> tf.Tensor:
    """Gather along an axis; by a slice or a broadcast where the positions allow."""
    old, new = images.shape[axis], len(positions)
    positions = np.clip(positions, 0, old - 1).astype(np.int32)
    if positions.ndim == 1 and images.shape.is_fully_defined():
        before, after = images.shape[:axis].as_list(), images.shape[axis + 1 :].as_list()
        if new % old == 0 and np.array_equal(positions, np.arange(new) // (new // old)):
            repeated = tf.broadcast_to(tf.expand_dims(images, axis + 1), [*before, old, new // old, *after])
            return images if new == old else tf.reshape(repeated, [*before, new, *after])
        steps = np.unique(np.diff(positions))
        if len(steps) == 1 and steps[0] > 0:
            return images[(slice(None),) * axis + (slice(positions[0], positions[-1] + 1, steps[0]),)]
    return tf.gather(images, positions, axis=axis)


def _resample(images: tf.Tensor, size: tf.Tensor, taps: Callable[[int, int, int], Taps]) -> tf.Tensor:
    result = tf.cast(images, tf.float32)
    # Whole rows are cheap to combine, so the columns take their turn when the rows are fewest.
    rows, columns = _sizes(images, size)
    for axis, old, new in (rows, columns) if rows[2] < rows[1] else (columns, rows):
        positions, weights = taps(axis, old, new)
        weights = weights.astype(np.float32).reshape(*weights.shape, *[1] * (3 - axis))
        used = [tap for tap in range(positions.shape[1]) if weights[:, tap].any()] or [0]
        if len(used) > _MOST_SEPARATE_TAPS:
            result = tf.reduce_sum(_take(result, positions, axis) * weights, axis + 1)
        else:
            result = tf.add_n([_take(result, positions[:, tap], axis) * weights[:, tap] for tap in used])
    return result


@expands("ResizeNearestNeighbor")
def resize_nearest(images: tf.Tensor, size: tf.Tensor, *, align_corners: bool, half_pixel_centers: bool) -> tf.Tensor:
    check(not (align_corners and half_pixel_centers), "align_corners and half_pixel_centers cannot both be set")
    for axis, old, new in reversed(_sizes(images, size)):
        centers = np.arange(new, dtype=np.float32) + _HALF * half_pixel_centers
        positions = (centers * _scale(old, new, align_corners)).astype(np.float64)
        images = _take(images, np.floor(positions + 0.5 * align_corners), axis)
    return images


@expands("ResizeBilinear")
def resize_bilinear(images: tf.Tensor, size: tf.Tensor, *, align_corners: bool, half_pixel_centers: bool) -> tf.Tensor:
    """Written as a + (b - a) * t, like TensorFlow's, so that a flat area stays exactly flat."""
    rows, columns = _sizes(images, size)

    def blend(take: Callable[[np.ndarray], tf.Tensor], axis: int, old: int, new: int) -> tf.Tensor:
        positions = _positions(old, new, align_corners, half_pixel_centers)
        fractions = (positions - np.floor(positions)).reshape(-1, *[1] * (3 - axis))
        before = take(np.floor(positions))
        return before + (take(np.ceil(positions)) - before) * fractions if fractions.any() else before

    def across(source: tf.Tensor) -> tf.Tensor:
        return blend(lambda at: tf.cast(_take(source, at, 2), tf.float32), *columns)

    if rows[1] > 2 * rows[2]:  # Most rows are never read.
        return blend(lambda at: across(_take(images, at, 1)), *rows)
    return blend(partial(_take, across(images), axis=1), *rows)


def _cubic(x: np.ndarray, a: float) -> np.ndarray:
    """Keys's cubic kernel."""
    return np.select([x <= 1, x < 2], [((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a])


def _normalised(weights: np.ndarray) -> np.ndarray:
    totals = weights.sum(1, keepdims=True)
    return np.divide(weights, totals, out=np.zeros_like(weights), where=totals != 0)


@expands("ResizeBicubic")
def resize_bicubic(images: tf.Tensor, size: tf.Tensor, *, align_corners: bool, half_pixel_centers: bool) -> tf.Tensor:
    def taps(axis: int, old: int, new: int) -> Taps:
        centers = _positions(old, new, align_corners, half_pixel_centers)[:, None]
        offsets = np.rint((centers - np.floor(centers)) * _CUBIC_TABLE_STEPS) / _CUBIC_TABLE_STEPS
        around = np.arange(-1, 3)
        positions = np.floor(centers) + around
        if not half_pixel_centers:
            return positions, _cubic(np.abs(around - offsets), -0.75)
        return positions, _normalised(_cubic(np.abs(around - offsets), -0.5) * ((positions >= 0) & (positions < old)))

    return _resample(images, size, taps)


@expands("ResizeArea")
def resize_area(images: tf.Tensor, size: tf.Tensor, *, align_corners: bool) -> tf.Tensor:
    def taps(axis: int, old: int, new: int) -> Taps:
        scale = _scale(old, new, align_corners)
        edges = np.arange(new + 1, dtype=np.float32)[:, None] * scale
        starts, ends = edges[:-1], edges[1:]
        positions = np.floor(starts) + np.arange(max(int((np.ceil(ends) - np.floor(starts)).max()), 1))
        overlaps = np.maximum(np.minimum(positions + 1, ends) - np.maximum(positions, starts), 0)
        with np.errstate(invalid="ignore"):  # One pixel with aligned corners has no area, and TensorFlow gives NaN too.
            return np.minimum(positions, np.ceil(ends) - 1), overlaps / scale

    return _resample(images, size, taps)


def _lanczos(radius: int) -> tuple[float, Callable[[np.ndarray], np.ndarray]]:
    return radius, lambda x: np.sinc(x) * np.sinc(x / radius) * (x <= radius)


def _mitchell(x: np.ndarray) -> np.ndarray:
    return np.select([x < 1, x < 2], [(7 / 6 * x - 2) * x * x + 8 / 9, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9])


# The radius of each kernel, and its value at a distance.
_KERNELS: dict[str, tuple[float, Callable[[np.ndarray], np.ndarray]]] = {
    **{f"lanczos{radius}": _lanczos(radius) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "box": (1, lambda x: np.heaviside(0.5 - x, 0.5)),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": (2, lambda x: _cubic(x, -0.5)),
    "mitchellcubic": (2, _mitchell),
}


@expands("ScaleAndTranslate")
def scale_and_translate(
    images: tf.Tensor, size: tf.Tensor, scale: tf.Tensor, translation: tf.Tensor, *, kernel_type: str, antialias: bool
) -> tf.Tensor:
    check(kernel_type.lower() in _KERNELS, f"its kernel_type '{kernel_type}' is not one of {', '.join(_KERNELS)}")
    radius, kernel = _KERNELS[kernel_type.lower()]
    scales, shifts = required(scale, "scale"), required(translation, "translation")
    check(
        scales.shape == shifts.shape == (2,) and (scales > 0).all(), "it needs two positive scales and two translations"
    )

    def taps(axis: int, old: int, new: int) -> Taps:
        step = np.float32(1) / scales[axis - 1]
        stretch = max(step, np.float32(1)) if antialias else np.float32(1)
        centers = (np.arange(new, dtype=np.float32)[:, None] + _HALF) * step - step * shifts[axis - 1]
        first = np.clip(np.ceil(centers - radius * stretch - _HALF), 0, old - 1)
        last = np.clip(np.floor(centers + radius * stretch - _HALF), 0, old - 1)
        positions = first + np.arange(int((last - first).max()) + 1, dtype=np.float32)
        weights = kernel(np.abs((positions + _HALF - centers) * (1 / stretch)).astype(np.float64))
        return np.minimum(positions, last), _normalised(
            weights * ((positions <= last) & (centers >= 0) & (centers <= old))
        )

    return _resample(images, size, taps)
