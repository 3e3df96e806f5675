"""Describe matmuls, convolutions and pools to their kernels, each with the epilogue that follows it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tfcompile_py.claims.fusion import Arrange, Fuser
from tfcompile_py.ir import Op, Value
from tfcompile_py.ir.slide import Slide
from tfcompile_py.ir.view import NotAView, View
from tfcompile_py.kernels.convolution import Convolution
from tfcompile_py.kernels.matmul import Matmul
from tfcompile_py.kernels.rowwise import IDENTITIES
from tfcompile_py.kernels.window import MOST_COLUMN_TAPS, Window
from tfcompile_py.passes.arithmetic import LONGEST_SUM, reduced_span
from tfcompile_py.passes.graph import combiner, is_f32, is_static
from tfcompile_py.passes.shapes import edges
from tfcompile_py.passes.windows import slides_of

Contraction = Matmul | Convolution | Window
_FEWEST_CHANNELS = 4  # With fewer, most lanes of a pool would be idle.


def claim_contraction(fuser: Fuser, op: Op) -> tuple[Contraction, Value] | None:
    """The task that starts at `op`, and the value that it ends with."""
    describe = _DESCRIBERS.get(op.name)
    task = describe(fuser, op) if describe and is_static(op) and is_f32(op) else None
    if task is None:
        return None
    epilogue, result = fuser.epilogue(
        op, _shaped(task.shape, strided=not isinstance(task, Matmul), last_strides=(0, 1))
    )
    return replace(task, epilogue=epilogue), result


def _shaped(shape: Sequence[int], strided: bool = True, last_strides: Sequence[int] = (1,)) -> Arrange:
    def arrange(view: View) -> View:
        view = view.reshape(shape)
        if (strided and not view.is_strided) or not view.is_vectorizable or view.stride(-1) not in last_strides:
            raise NotAView
        return view

    return arrange


def _matmul(fuser: Fuser, op: Op) -> Contraction | None:
    def operand(value: Value, side: str) -> View:
        batch, depth = (op.attributes[f"{side}_{role}_dimensions"] for role in ("batching", "contracting"))
        free = [axis for axis in range(len(value.shape)) if axis not in batch + depth]
        return fuser.view(value, lambda view: view.group(batch, *((free, depth) if side == "lhs" else (depth, free))))

    lhs, rhs = operand(op.operands[0], "lhs"), operand(op.operands[1], "rhs")
    _, depth, columns = rhs.shape
    # Neither axis would fill a vector; XLA runs such products along their rows.
    return None if columns < 4 and depth < 16 else Matmul(lhs, rhs)


def _convolution(fuser: Fuser, op: Op) -> Contraction | None:
    if not (slides := slides_of(op)):
        return None
    image, weights = op.operands
    channels = image.shape[-1]
    depthwise = weights.shape[-2:] == (1, channels) and channels > 1
    if depthwise and len(slides) <= 2 and all(s.spacing == 1 for s in slides) and slides[-1].taps <= MOST_COLUMN_TAPS:
        down, across = (Slide(1, 1), *slides)[-2:]
        taps = fuser.view(weights, _shaped((down.taps, across.taps, channels)))
        return Window(_planar_image(fuser, image), (down, across), weights=taps)

    def strided(view: View) -> View:
        if not view.is_strided:
            raise NotAView
        return view

    return Convolution(fuser.view(image, _shaped(image.shape)), fuser.view(weights, strided), slides)


def _planar_image(fuser: Fuser, image: Value) -> View:
    batch, *positions, channels = image.shape
    return fuser.view(image, _shaped((batch, *(1, *positions)[-2:], channels)))


def _plain_combiner(fuser: Fuser, op: Op) -> str | None:
    name = combiner(op)
    return name if name and fuser.graph.number(op.operands[1]) == IDENTITIES[name] else None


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
    if image.shape[-1] < _FEWEST_CHANNELS or across.taps > MOST_COLUMN_TAPS or down.taps > LONGEST_SUM:
        return None
    return Window(_planar_image(fuser, image), (down, across), name, border=border)


def _column_reduction(fuser: Fuser, op: Op) -> Contraction | None:
    if not (name := _plain_combiner(fuser, op)) or not (span := reduced_span(op)):
        return None
    batch, height, channels = span
    if channels < 2 * _FEWEST_CHANNELS or height > 16 * LONGEST_SUM:
        return None
    return Window(
        fuser.view(op.operands[0], _shaped((batch, height, 1, channels))), (Slide(height, 1), Slide(1, 1)), name
    )


_DESCRIBERS: dict[str, Callable[[Fuser, Op], Contraction | None]] = {
    "dot_general": _matmul,
    "convolution": _convolution,
    "reduce_window": _pool,
    "reduce": _column_reduction,
}
