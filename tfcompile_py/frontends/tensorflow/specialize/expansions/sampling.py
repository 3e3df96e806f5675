"""Image ops that read or paint pixels at positions computed at run time."""

import numpy as np

from tfcompile_py.frontends.tensorflow.specialize.expansions.rounding import divided, round_half_away, unfused
from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, expands, required, shape_of
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Refusal
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


def _pixels(images: tf.Tensor, image: tf.Tensor, y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Read the pixels at whole-number positions, which broadcast together and are clamped to the image."""
    batch, height, width, channels = shape_of(images)
    row = tf.clip_by_value(tf.cast(y, tf.int32), 0, height - 1)
    column = tf.clip_by_value(tf.cast(x, tf.int32), 0, width - 1)
    return tf.gather(tf.reshape(images, [batch * height * width, channels]), (image * height + row) * width + column)


def _inside(images: tf.Tensor, y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    _, height, width, _ = shape_of(images)
    return tf.expand_dims(((y >= 0) & (y <= height - 1)) & ((x >= 0) & (x <= width - 1)), -1)


def _size(size: tf.Tensor, name: str) -> list[int]:
    sizes = required(size, name).tolist()
    check(len(sizes) == 2 and min(sizes) > 0, f"its {name} must be two positive numbers, not {sizes}")
    return sizes


@expands("CropAndResize")
def crop_and_resize(
    images: tf.Tensor,
    boxes: tf.Tensor,
    box_index: tf.Tensor,
    crop_size: tf.Tensor,
    *,
    method: str,
    extrapolation_value: float,
) -> tf.Tensor:
    """A last bit decides whether a box that ends at 1.0 leaves the image."""

    def positions(axis: int, count: int) -> tf.Tensor:
        start, end, last = boxes[:, axis, None], boxes[:, axis + 2, None], shape_of(images)[axis + 1] - 1
        if count == 1:
            return 0.5 * (start + end) * last
        return unfused(start * last) + unfused(
            divided((end - start) * last, count - 1) * np.arange(count, dtype=np.float32)
        )

    rows, columns = _size(crop_size, "crop_size")
    y, x = positions(0, rows)[:, :, None], positions(1, columns)[:, None, :]

    def read(row: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
        return tf.cast(_pixels(images, box_index[:, None, None], row, column), tf.float32)

    def between_columns(row: tf.Tensor) -> tf.Tensor:
        left = read(row, tf.floor(x))
        return left + (read(row, tf.math.ceil(x)) - left) * (x - tf.floor(x))[..., None]

    if method == "nearest":
        crops = read(round_half_away(y), round_half_away(x))
    else:
        top = between_columns(tf.floor(y))
        crops = top + (between_columns(tf.math.ceil(y)) - top) * (y - tf.floor(y))[..., None]
    return tf.where(_inside(images, y, x), crops, extrapolation_value)


def _brought_inside(position: tf.Tensor, size: int, fill_mode: str) -> tf.Tensor:
    if fill_mode == "CONSTANT":
        return position
    if size > 1 and fill_mode == "REFLECT":
        period = 2.0 * size
        below = position + period * tf.floor(-position / period) * tf.cast(position < period, tf.float32)
        below = tf.where(below < -size, below + period, -below - 1)
        above = position - period * tf.floor(position / period)
        above = tf.where(above >= size, period - above - 1, above)
        position = tf.where(position < 0, below, tf.where(position > size - 1, above, position))
    elif size > 1 and fill_mode == "WRAP":
        below = position + size * (tf.floor(-position / (size - 1)) + 1)
        above = position - size * tf.floor(position / (size - 1))
        position = tf.where(position < 0, below, tf.where(position > size - 1, above, position))
    return tf.clip_by_value(position, 0, size - 1)


@expands("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform(
    images: tf.Tensor,
    transforms: tf.Tensor,
    output_shape: tf.Tensor,
    fill_value: tf.Tensor | float = 0.0,
    *,
    interpolation: str,
    fill_mode: str,
) -> tf.Tensor:
    check(interpolation in ("NEAREST", "BILINEAR"), f"its interpolation '{interpolation}' is unknown")
    check(fill_mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST"), f"its fill_mode '{fill_mode}' is unknown")
    batch, height, width, _ = shape_of(images)
    rows, columns = _size(output_shape, "output_shape")
    row, column = np.arange(rows, dtype=np.float32)[:, None], np.arange(columns, dtype=np.float32)
    t = tf.unstack(transforms[:, :, None, None], 8, axis=1)
    projection = t[6] * column + t[7] * row + 1
    x = _brought_inside((t[0] * column + t[1] * row + t[2]) / projection, width, fill_mode)
    y = _brought_inside((t[3] * column + t[4] * row + t[5]) / projection, height, fill_mode)
    fill = tf.cast(fill_value, images.dtype)

    def read(at_y: tf.Tensor, at_x: tf.Tensor) -> tf.Tensor:
        image = np.arange(batch, dtype=np.int32)[:, None, None]
        return tf.where(_inside(images, at_y, at_x), _pixels(images, image, at_y, at_x), fill)

    def between_columns(at_y: tf.Tensor) -> tf.Tensor:
        left = tf.floor(x)
        pixels = [tf.cast(read(at_y, at_x), tf.float32) for at_x in (left, left + 1)]
        return (left + 1 - x)[..., None] * pixels[0] + (x - left)[..., None] * pixels[1]

    if interpolation == "NEAREST":
        result = read(round_half_away(y), round_half_away(x))
    else:
        top = tf.floor(y)
        blend = (top + 1 - y)[..., None] * between_columns(top) + (y - top)[..., None] * between_columns(top + 1)
        result = tf.cast(blend, images.dtype)
    return tf.where(tf.equal(projection, 0)[..., None], fill, result)


@expands("ExtractGlimpseV2")
def extract_glimpse(
    images: tf.Tensor,
    size: tf.Tensor,
    offsets: tf.Tensor,
    *,
    centered: bool,
    normalized: bool,
    uniform_noise: bool,
    noise: str,
) -> tf.Tensor:
    if noise != "zero" or uniform_noise:
        raise Refusal("it fills in random noise. Set noise='zero'.")
    batch, *extents, _ = shape_of(images)

    def positions(axis: int, count: int) -> tf.Tensor:
        start = offsets[:, axis, None] * (extents[axis] if normalized else 1)
        if centered:
            start = (start / 2 if normalized else start) + extents[axis] / 2
        if centered and normalized:
            start -= count / 2
        return tf.cast(start, tf.int32) + np.arange(count, dtype=np.int32)

    rows, columns = _size(size, "size")
    y, x = positions(0, rows)[:, :, None], positions(1, columns)[:, None, :]
    return tf.where(_inside(images, y, x), _pixels(images, np.arange(batch, dtype=np.int32)[:, None, None], y, x), 0.0)


_DEFAULT_COLORS = [
    [1, 1, 0, 1],
    [0, 0, 1, 1],
    [1, 0, 0, 1],
    [0, 1, 0, 1],
    [0.5, 0, 0.5, 1],
    [0.5, 0.5, 0, 1],
    [0.5, 0, 0, 1],
    [0, 0, 0.5, 1],
    [0, 1, 1, 1],
    [1, 0, 1, 1],
]


@expands("DrawBoundingBoxes", "DrawBoundingBoxesV2")
def draw_boxes(images: tf.Tensor, boxes: tf.Tensor, colors: tf.Tensor | None = None) -> tf.Tensor:
    """Each pixel takes the color of the last box whose outline it is on."""
    _, height, width, channels = shape_of(images)
    count = shape_of(boxes)[1]
    if not count:
        return images
    if colors is None or not colors.shape.num_elements():
        colors = tf.constant(_DEFAULT_COLORS if channels > 1 else [[1]], tf.float32)
    corners = tf.cast(boxes * np.array([height - 1, width - 1] * 2, np.float32), tf.int32)
    top, left, bottom, right = tf.unstack(corners[:, None, None], axis=-1)
    y, x = np.arange(height, dtype=np.int32)[:, None, None], np.arange(width, dtype=np.int32)[:, None]
    covered = ((top <= y) & (bottom >= y)) & ((left <= x) & (right >= x))
    on_edge = (tf.equal(top, y) | tf.equal(bottom, y)) | (tf.equal(left, x) | tf.equal(right, x))
    last = tf.reduce_max(tf.where(covered & on_edge, tf.range(count), -1), -1)
    paint = tf.gather(tf.cast(colors[:, :channels], images.dtype), last % shape_of(colors)[0])
    return tf.where(last[..., None] >= 0, paint, images)
