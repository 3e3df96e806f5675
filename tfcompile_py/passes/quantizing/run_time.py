"""Integer layers without calibration: each row of a product, and each image, is scaled by its own range."""

import math

import numpy as np

from tfcompile_py.ir import Op, Value
from tfcompile_py.passes.graph import MOVING, Graph, combiner
from tfcompile_py.passes.quantizing.forms import depth_axes
from tfcompile_py.passes.quantizing.scaled import F32, I32, Steps
from tfcompile_py.passes.shapes import surround
from tfcompile_py.passes.windows import slides_of

_LEAST_DEPTH = 32  # Finding the range of a shallower layer's input costs more than integers save.


def suits(op: Op) -> bool:
    if math.prod(op.operands[1].shape[axis] for axis in depth_axes(op)) < _LEAST_DEPTH:
        return False
    slides = slides_of(op) if op.name == "convolution" else ()
    return slides is not None and all(s.spacing == 1 for s in slides) and (not slides or op.operands[1].shape[-2] > 1)


def contract(
    w: Steps, graph: Graph, op: Op, x: Value, weights: np.ndarray, scale: np.ndarray, totals: np.ndarray
) -> Value:
    """`weights` are int8. `scale`, and the `totals` of their columns, lie along the result's axes."""
    attributes, is_positive = dict(op.attributes), _is_never_negative(graph, op.operands[0])
    kept = [0]
    if op.name == "dot_general":
        batch, depth = attributes["lhs_batching_dimensions"], attributes["lhs_contracting_dimensions"]
        kept = [axis for axis in range(len(x.shape)) if axis not in depth]
        order = [*batch, *(axis for axis in kept if axis not in batch)]
    else:
        order = kept
    high = w.apply("maximum", _extreme(w, "maximum", x, kept), 0)
    low = None if is_positive else w.apply("minimum", _extreme(w, "minimum", x, kept), 0)
    step = w.apply("maximum", w.apply("multiply", w.op("subtract", high, low) if low else high, 1 / 255), 1e-30)
    inverse = w.op("divide", w.constant(1, F32, step.shape), step)
    if low and np.any(attributes.get("padding", 0)):  # Padding must become the zero point, which is not yet known.
        pairs = np.array(attributes["padding"])
        x = surround(w, x, w.constant(0, F32), [(0, 0), *pairs.clip(0).tolist(), (0, 0)])
        attributes["padding"] = tuple(map(tuple, pairs.clip(None, 0).tolist()))
    units = w.op("multiply", x, w.broadcast(inverse, x.shape, kept))
    offset = w.op("round_nearest_even", w.op("multiply", low, inverse)) if low else None
    units = w.op("subtract", units, w.broadcast(offset, x.shape, kept)) if offset else units
    quantized = w.converted(w.converted(w.rounded(units, 0, 255), np.uint8), I32)
    sums = w.converted(w.op(op.name, quantized, w.converted(w.constant(weights), I32), **attributes), F32)

    def by_row(value: Value) -> Value:
        return w.broadcast(value, sums.shape, [order.index(axis) for axis in kept])

    sums = w.op("add", w.apply("multiply", by_row(offset), totals), sums) if offset else sums
    return w.op("multiply", w.apply("multiply", sums, scale), by_row(step))


def _extreme(w: Steps, name: str, x: Value, kept: list[int]) -> Value:
    neutral = -np.inf if name == "maximum" else np.inf
    if kept == [0] and len(x.shape) > 2:  # Down the rows of an image first, which is a kernel's work.
        rows = w.op("reshape", x, shape=(*x.shape[:2], math.prod(x.shape[2:])))
        x = w.reduce(name, rows, neutral, [1])
    return w.reduce(name, x, neutral, [axis for axis in range(len(x.shape)) if axis not in kept])


def _is_never_negative(graph: Graph, value: Value) -> bool:
    op = graph.producer(value, *MOVING, "maximum", "minimum", "reduce_window", "concatenate", "pad")
    if not op or (op.regions and combiner(op) != "maximum"):
        return False
    if op.name in ("maximum", "minimum", "pad"):
        if (limit := graph.number(op.operands[1])) is None or not limit >= 0:
            return False
        if op.name == "maximum":
            return True
    return all(_is_never_negative(graph, each) for each in op.operands[: None if op.name == "concatenate" else 1])
