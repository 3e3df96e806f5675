"""Describe matmuls, convolutions and pools to their kernels, each with the epilogue that follows it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from tfcompile_py.claims.fusion import Fuser
from tfcompile_py.claims.operands import as_bytes, fed_bytes, stored_weights, widened
from tfcompile_py.claims.reading import Arrange
from tfcompile_py.ir import Op, Value
from tfcompile_py.ir.slide import Slide
from tfcompile_py.ir.view import NotAView, View, innermost
from tfcompile_py.kernels.arithmetic import Coding
from tfcompile_py.kernels.attention import Attention
from tfcompile_py.kernels.columns import ColumnReduction
from tfcompile_py.kernels.convolution import Convolution
from tfcompile_py.kernels.embedding import Embedding
from tfcompile_py.kernels.formula import Formula
from tfcompile_py.kernels.matmul import Matmul
from tfcompile_py.kernels.rowwise import identity
from tfcompile_py.kernels.window import MOST_COLUMN_TAPS, Window
from tfcompile_py.passes.arithmetic import reduced_span
from tfcompile_py.passes.constants import evaluated
from tfcompile_py.passes.graph import combiner, is_float, is_static, is_tuned, matrix_axes
from tfcompile_py.passes.shapes import edges
from tfcompile_py.passes.windows import slides_of

Contraction = Matmul | Convolution | Window
_Finished = TypeVar("_Finished", Contraction, Embedding, Attention, ColumnReduction)
_LONGEST_WINDOW = 256  # A longer sum would lose too much in one accumulator.
_FEWEST_CHANNELS = 4  # With fewer, most lanes of a pool would be idle.


def claim_contraction(fuser: Fuser, op: Op) -> tuple[Contraction, Value] | None:
    """The task that starts at `op`, and the value that it ends with."""
    describe = _DESCRIBERS.get(op.name)
    task = describe(fuser, op) if describe and is_static(op) and len(op.results) == 1 else None
    if task is None:
        return None
    return with_epilogue(fuser, op, task, strided=not isinstance(task, Matmul))


def with_epilogue(fuser: Fuser, op: Op, task: _Finished, strided: bool) -> tuple[_Finished, Value]:
    epilogue, result = fuser.epilogue(op, _shaped(task.shape, strided, last_strides=(0, 1)))
    return replace(task, epilogue=replace(epilogue, lives=fuser.lives(result, task.shape))), result


def _shaped(shape: Sequence[int], strided: bool = True, last_strides: Sequence[int] = (1,)) -> Arrange:
    def arrange(view: View) -> View:
        view = view.reshape(shape)
        if (strided and not view.is_strided) or not view.is_vectorizable or view.stride(-1) not in last_strides:
            raise NotAView
        return view

    return arrange


class _Operands(NamedTuple):
    left: Value
    weights: np.ndarray | None  # As the kernel stores them, with the depth and the columns last; None if they are fed.
    coding: Coding


def _operands(fuser: Fuser, op: Op, arrange: Callable[[np.ndarray], np.ndarray]) -> _Operands | None:
    """`arrange` puts the weights' depth and columns last."""
    graph, (left, right), sums = fuser.graph, op.operands, op.result.dtype
    if not is_tuned(op):
        return None
    if sums == np.int32:
        source, zero = widened(graph, left) or (left, 0)
        if source.dtype.itemsize > 1 or not np.iinfo(source.dtype).min <= zero <= np.iinfo(source.dtype).max:
            return None
        if not graph.is_known(right):
            return _Operands(source, None, Coding(sums, int(zero))) if fed_bytes(graph, op) else None
        coded = as_bytes(arrange(evaluated(graph, right)))
        return _Operands(source, coded.stored, Coding(sums, int(zero), coded.zero)) if coded else None
    if graph.array(right) is not None or not graph.is_known(right):
        return _Operands(left, None, Coding(sums))
    return _Operands(left, *(stored_weights(graph, right, arrange) or (arrange(evaluated(graph, right)), Coding(sums))))


def _matmul(fuser: Fuser, op: Op) -> Contraction | None:
    groups = partial(matrix_axes, op)

    def as_matrices(array: np.ndarray) -> np.ndarray:
        sizes = [math.prod(array.shape[axis] for axis in group) for group in groups("rhs")]
        return array.transpose([axis for group in groups("rhs") for axis in group]).reshape(sizes)

    if not (found := _operands(fuser, op, as_matrices)):
        return None
    left, weights, coding = found
    fed = fed_bytes(fuser.graph, op)

    def as_left(view: View) -> View:
        if fed and len(view.group(*groups("lhs")).axes[2]) > 1:
            raise NotAView
        return view.group(*groups("lhs"))

    lhs = fuser.view(left, as_left)
    if weights is None:
        rhs = fuser.view(fed or op.operands[1], lambda view: view.group(*groups("rhs")))
    else:
        rhs = View.of_array(weights)
    _, depth, columns = rhs.shape
    groups_in_depth = coding.scales.shape[1] if coding.scales else 1
    if groups_in_depth > 1 and innermost(lhs.axes[2]).size % (depth // groups_in_depth):  # A group would span runs.
        rhs, coding = View.of_array(as_matrices(evaluated(fuser.graph, op.operands[1]))), Coding(coding.sums)
    # Neither axis would fill a vector; XLA runs such products along their rows.
    return None if columns < 4 and depth < 16 else Matmul(lhs, rhs, coding, Formula.own(coding.sums))


def _convolution(fuser: Fuser, op: Op) -> Contraction | None:
    if not (slides := slides_of(op)) or not (found := _operands(fuser, op, lambda array: array)):
        return None
    image, stored, coding = found
    weights, channels, own = op.operands[1], image.shape[-1], Formula.own(coding.sums)
    depthwise = weights.shape[-2:] == (1, channels) and channels > 1
    if depthwise and len(slides) <= 2 and all(s.spacing == 1 for s in slides) and slides[-1].taps <= MOST_COLUMN_TAPS:
        down, across = (Slide(1, 1), *slides)[-2:]
        shape = (down.taps, across.taps, channels)
        taps = fuser.view(weights, _shaped(shape)) if stored is None else View.dense(stored.flatten(), shape)
        planar, zero = _planar_image(fuser, op.operands[0], forwards=coding.sums == np.int32)
        coding = replace(coding, left_zero=zero, scales=coding.scales and coding.scales.reshape(shape))
        return Window(planar, (down, across), coding, own, weights=taps)

    def strided(view: View) -> View:
        if not view.is_strided:
            raise NotAView
        return view

    filters = fuser.view(weights, strided) if stored is None else View.of_array(stored)
    return Convolution(fuser.view(image, _shaped(image.shape)), filters, slides, coding, own)


def _planar_image(fuser: Fuser, image: Value, forwards: bool = False) -> tuple[View, float]:
    """Windows widen a narrow image as they read it. Also returns its zero point."""
    batch, *positions, channels = image.shape
    source, zero = widened(fuser.graph, image) or (image, 0)
    shaped = _shaped((batch, *(1, *positions)[-2:], channels))

    def arrange(view: View) -> View:
        if forwards and shaped(view).stride(2) <= 0:
            raise NotAView
        return shaped(view)

    return fuser.view(source, arrange), zero


def _plain_combiner(fuser: Fuser, op: Op, *further_dtypes: str) -> str | None:
    name, dtype = combiner(op), op.results[0].dtype
    if not name or not (
        is_float(op) or dtype.name in further_dtypes or (name != "add" and dtype.name in ("int8", "uint8", "int16"))
    ):
        return None
    return name if fuser.graph.number(op.operands[1]) == identity(name, dtype) else None


def _pool(fuser: Fuser, op: Op) -> Contraction | None:
    name, image, a = _plain_combiner(fuser, op), op.operands[0], op.attributes
    if not name or len(image.shape) not in (3, 4) or set(a["base_dilations"]) != {1}:
        return None
    padding, border = a["padding"], None
    # Zero padding before a max pool, as Keras writes it, takes part in the maximum.
    pad = fuser.graph.producer(image, "pad")
    if pad and name != "add" and not any(map(any, padding)) and (pairs := edges(pad)) and not any(pairs[0] + pairs[-1]):
        border = fuser.graph.number(pad.operands[1])
        image, padding = (image, padding) if border is None else (pad.operands[0], pairs)
    before = (low for low, _ in padding)
    slides = [*map(Slide, a["window_dimensions"], op.result.shape, a["window_strides"], a["window_dilations"], before)]
    if [slides[0], slides[-1]] != [Slide(1, image.shape[0]), Slide(1, image.shape[-1])]:
        return None
    down, across = (Slide(1, 1), *slides[1:-1])[-2:]
    if image.shape[-1] < _FEWEST_CHANNELS or across.taps > MOST_COLUMN_TAPS or down.taps > _LONGEST_WINDOW:
        return None
    (planar, zero), dtype = _planar_image(fuser, image), op.result.dtype
    return Window(planar, (down, across), Coding(dtype, zero), Formula.own(dtype), name, border=border)


def claim_column_reduction(fuser: Fuser, op: Op) -> tuple[Contraction | ColumnReduction, Value] | None:
    """After the products have taken their epilogues, since this takes in what comes before it."""
    if (
        op.name != "reduce"
        or len(op.results) > 1
        or not is_static(op)
        or not (span := reduced_span(op))
        or span[2] < 2 * _FEWEST_CHANNELS
    ):
        return None
    (batch, height, channels), dtype, name = span, op.results[0].dtype, _plain_combiner(fuser, op, "int32")
    if not name:
        return None
    source, zero = widened(fuser.graph, op.operands[0]) or (op.operands[0], 0)
    is_narrow = source.dtype.itemsize < 4
    if dtype.itemsize >= 4 and (not is_narrow or height > _LONGEST_WINDOW or dtype == np.int32):
        formula = fuser.operand_formula(op, _shaped(span, strided=False, last_strides=(0, 1)))
        return with_epilogue(fuser, op, ColumnReduction(formula, span, name, Formula.own(dtype)), strided=False)
    image = fuser.view(source, _shaped((batch, height, 1, channels)))
    task = Window(image, (Slide(height, 1), Slide(1, 1)), Coding(dtype, zero), Formula.own(dtype), name)
    return with_epilogue(fuser, op, task, strided=True)


_DESCRIBERS: dict[str, Callable[[Fuser, Op], Contraction | None]] = {
    "dot_general": _matmul,
    "convolution": _convolution,
    "reduce_window": _pool,
}
