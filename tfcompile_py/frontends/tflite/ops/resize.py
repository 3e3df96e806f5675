"""Resize images, one axis at a time."""

from typing import Any

import numpy as np

from tfcompile_py.frontends.tflite.builder import Builder, with_size
from tfcompile_py.frontends.tflite.node import Node, require, to_stored
from tfcompile_py.frontends.tflite.ops.rules import lowers
from tfcompile_py.ir import Value


def _sizes(n: Node) -> list[tuple[int, int]]:
    """Each axis with its new size. The height comes last, so that the larger step works on whole rows."""
    (batch, *old, channels), (height, width) = n.stored(0).shape, n.ints(1)
    require(len(old) == 2 and min(*old, height, width) > 0, "it needs an image and a positive size")
    n.w.check_size((batch, height, width, channels), np.dtype(np.float32))
    return [(2, width), (1, height)]


def _step(old: int, new: int, options: Any) -> tuple[int, int]:
    """How far the source moves for each output, as a fraction."""
    return (old - 1, new - 1) if options.alignCorners and new > 1 else (old, new)


def _repeated(w: Builder, x: Value, axis: int, factor: int) -> Value:
    """With a new axis after `axis`."""
    kept = [other + (other > axis) for other in range(len(x.shape))]
    return w.broadcast(x, with_size(x.shape, axis, x.shape[axis], factor), kept)


@lowers("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(n: Node) -> Value:
    w, x, options = n.w, n.stored(0), n.options("ResizeNearestNeighbor")
    for axis, new in _sizes(n):
        old = x.shape[axis]
        step = np.divide(*_step(old, new, options), dtype=np.float32)
        places = (np.arange(new, dtype=np.float32) + np.float32(0.5 * options.halfPixelCenters)) * step
        sources = np.minimum(np.floor(places.astype(np.float64) + 0.5 * options.alignCorners), old - 1).astype(np.int32)
        if new % old == 0 and np.array_equal(sources, np.arange(new) // (new // old)):
            x = w.reshape(_repeated(w, x, axis, new // old), with_size(x.shape, axis, new))
        else:
            x = w.take(x, w.constant(sources), axis)
    return x


@lowers("RESIZE_BILINEAR")
def resize_bilinear(n: Node) -> Value:
    """LiteRT interpolates the integers, so the result has the input's scale."""
    w, x, options = n.w, n.real(0), n.options("ResizeBilinear")
    require(not (options.alignCorners and options.halfPixelCenters), "it cannot align both corners and centres")
    shift = 0.5 * options.halfPixelCenters
    for axis, new in _sizes(n):
        if x.shape[axis] in (1, new):
            x = w.spread(x, with_size(x.shape, axis, new))
        else:
            step = np.divide(*_step(x.shape[axis], new, options), dtype=np.float32)
            x = _interpolate(w, x, axis, (np.arange(new, dtype=np.float32) + shift) * step - shift)
    return to_stored(w, x, n.tensor(0))


def _interpolate(w: Builder, x: Value, axis: int, places: np.ndarray) -> Value:
    places = np.clip(places, 0, x.shape[axis] - 1)
    below, above = (w.take(x, w.constant(rounded(places), np.int32), axis) for rounded in (np.floor, np.ceil))
    shares = (places % 1).reshape(-1, *[1] * (len(x.shape) - 1 - axis))
    return w.add(w.multiply(below, 1 - shares), w.multiply(above, shares))
