"""Drop data movement that does nothing, and merge the rest."""

from collections.abc import Sequence

import numpy as np

from tfcompile_py.ir import Op, Value
from tfcompile_py.ir.view import View
from tfcompile_py.ir.writer import Writer
from tfcompile_py.passes.graph import RESHAPING
from tfcompile_py.passes.rewriter import EMPTY, Editor, rewrites

_LARGE_MASK = 1 << 10


@rewrites("reshape", "convert", "slice", "dynamic_slice", "concatenate", "bitcast_convert")
def same_type(e: Editor, op: Op) -> Value | None:
    return op.operands[0] if op.operands[0].type == op.result.type else None


@rewrites(EMPTY)
def drop_empty_pieces(e: Editor, op: Op) -> Value | None:
    """TensorFlow's MirrorPad joins two empty slices to every axis that it leaves alone."""
    if op.name != "concatenate" or not op.result.type.size:
        return None
    return e.again(op, *(piece for piece in op.operands if piece.type.size))


@rewrites("dynamic_update_slice")
def whole_update(e: Editor, op: Op) -> Value | None:
    return op.operands[1] if op.operands[1].type == op.result.type else None


@rewrites("dynamic_slice")
def known_slice(e: Editor, op: Op) -> Value | None:
    operand, *indices = op.operands
    numbers = [number for index in indices if (number := e.number(index)) is not None]
    if len(numbers) < len(indices):
        return None
    sizes = zip(numbers, operand.shape, op.result.shape, strict=True)
    return take(e, operand, [min(max(int(start), 0), size - taken) for start, size, taken in sizes], op.result.shape)


def take(
    e: Editor, operand: Value, starts: Sequence[int], shape: Sequence[int], steps: Sequence[int] | None = None
) -> Value:
    steps = steps or [1] * len(shape)
    limits = tuple(start + (size - 1) * step + 1 for start, size, step in zip(starts, shape, steps, strict=True))
    return e.op("slice", operand, shape=shape, start_indices=tuple(starts), limit_indices=limits, strides=tuple(steps))


@rewrites("slice")
def slice_of_one_piece(e: Editor, op: Op) -> Value | None:
    if not (joined := e.producer(op.operands[0], "concatenate")):
        return None
    axis, starts = joined.attributes["dimension"], list(op.attributes["start_indices"])
    span = op.attributes["limit_indices"][axis] - starts[axis]
    for piece in joined.operands:
        if 0 <= starts[axis] <= piece.shape[axis] - span:
            return take(e, piece, starts, op.result.shape, op.attributes["strides"])
        starts[axis] -= piece.shape[axis]
    return None


@rewrites(*RESHAPING, "broadcast_in_dim")
def only_a_reshape(e: Editor, op: Op) -> Value | None:
    """A chain of these that leaves the elements in their order."""
    for view in e.views(op.result, (*RESHAPING, "broadcast_in_dim")):
        source = view.buffer
        simplest = source is op.result or (op.name == "reshape" and source is op.operands[0])
        if view.is_dense and view.size == source.type.size and not simplest:
            return e.reshape(source, op.result.shape)
    return None


@rewrites("transpose")
def merge_transposes(e: Editor, op: Op) -> Value | None:
    permutation = op.attributes["permutation"]
    if inner := e.producer(op.operands[0], "transpose"):
        return e.transpose(inner.operands[0], [inner.attributes["permutation"][axis] for axis in permutation])
    if inner := e.producer(op.operands[0], "broadcast_in_dim"):
        dimensions = [permutation.index(axis) for axis in inner.attributes["broadcast_dimensions"]]
        return e.broadcast(inner.operands[0], op.result.shape, dimensions)
    return None


@rewrites("broadcast_in_dim")
def merge_broadcasts(e: Editor, op: Op) -> Value | None:
    if inner := e.producer(op.operands[0], "broadcast_in_dim"):
        dimensions = [op.attributes["broadcast_dimensions"][axis] for axis in inner.attributes["broadcast_dimensions"]]
        return e.broadcast(inner.operands[0], op.result.shape, dimensions)
    return None


@rewrites("broadcast_in_dim")
def spread_short_runs_first(e: Editor, op: Op) -> Value | None:
    """As a group norm's mean is: repeated a few times along the channels, and then for all pixels. Writing out one
    pixel's worth gives kernels long rows."""
    runs, shape = next(e.views(op.result, ("broadcast_in_dim",))).runs, op.result.shape
    if (
        op.result.type.size < _LARGE_MASK
        or len(runs) < 3
        or [bool(run.stride) for run in runs[-3:]] != [False, True, False]
    ):
        return None
    sizes, dimensions = [run.size for run in runs], op.attributes["broadcast_dimensions"]
    if sizes[-1] >= 32 or sizes[-3] < 16 or list(dimensions) != sorted(dimensions):
        return None
    varying = [axis for axis, run in enumerate(runs) if run.stride]
    distinct = [sizes[axis] for axis in varying]
    pixel = e.broadcast(e.reshape(op.operands[0], distinct), [*distinct, sizes[-1]], range(len(distinct)))
    row = sizes[-2] * sizes[-1]
    return e.reshape(e.broadcast(e.reshape(pixel, [*distinct[:-1], row]), [*sizes[:-2], row], varying), shape)


def edges(pad: Op) -> list[tuple[int, int]] | None:
    """What a pad adds before and after each axis, if it does nothing else."""
    pairs = list(zip(pad.attributes["edge_padding_low"], pad.attributes["edge_padding_high"], strict=True))
    return None if any(pad.attributes["interior_padding"]) or any(min(pair) < 0 for pair in pairs) else pairs


def surround(e: Writer, operand: Value, fill: Value, pairs: Sequence[Sequence[int]]) -> Value:
    low, high = (tuple(int(pair[side]) for pair in pairs) for side in (0, 1))
    shape = [sum(sizes) for sizes in zip(low, operand.shape, high, strict=True)]
    interior = (0,) * len(shape)
    return e.op(
        "pad", operand, fill, shape=shape, edge_padding_low=low, edge_padding_high=high, interior_padding=interior
    )


@rewrites("pad")
def merge_pads(e: Editor, op: Op) -> Value | None:
    operand, fill = op.operands
    if (outer := edges(op)) is None:
        return None
    if not np.any(outer):
        return operand
    if (inner := e.producer(operand, "pad")) and inner.operands[1] is fill and (first := edges(inner)):
        return surround(e, inner.operands[0], fill, np.add(first, outer).tolist())
    return None


def _long_axes(source: Sequence[int], shape: Sequence[int]) -> dict[int, int] | None:
    """Where the axes longer than one go, in a reshape that only adds and removes axes of size one."""
    before, after = ([axis for axis, size in enumerate(sizes) if size > 1] for sizes in (source, shape))
    same = [source[axis] for axis in before] == [shape[axis] for axis in after]
    return dict(zip(before, after, strict=True)) if same else None


@rewrites("reshape")
def reshape_before_pad(e: Editor, op: Op) -> Value | None:
    """Brings a pad next to the 1-D convolution that can absorb it."""
    pad = e.producer(op.operands[0], "pad")
    if not pad or not (pairs := edges(pad)) or (axes := _long_axes(pad.result.shape, op.result.shape)) is None:
        return None
    moved = {new: pairs[old] for old, new in axes.items()}
    new_pairs = [moved.get(axis, (0, 0)) for axis in range(len(op.result.shape))]
    shape = [size - sum(pair) for size, pair in zip(op.result.shape, new_pairs, strict=True)]
    return surround(e, e.reshape(pad.operands[0], shape), pad.operands[1], new_pairs)


@rewrites("slice")
def slice_before_reshape(e: Editor, op: Op) -> Value | None:
    reshape = e.sole(op.operands[0], "reshape")
    if not reshape or (axes := _long_axes(reshape.operands[0].shape, reshape.result.shape)) is None:
        return None

    def per_axis(values: Sequence[int], default: int) -> list[int]:
        return [values[axes[axis]] if axis in axes else default for axis in range(len(reshape.operands[0].shape))]

    starts, steps = per_axis(op.attributes["start_indices"], 0), per_axis(op.attributes["strides"], 1)
    return e.reshape(take(e, reshape.operands[0], starts, per_axis(op.result.shape, 1), steps), op.result.shape)


@rewrites("and", "or", "not", "convert")
def spread_masks_last(e: Editor, op: Op) -> Value | None:
    """Attention's masks are alike for all heads, so work them out for one."""
    if op.operands[0].dtype != bool or op.result.type.size < _LARGE_MASK:
        return None
    arrays = [e.array(operand) for operand in op.operands]
    views = [next(e.views(x)) if a is None else View.of_array(a) for x, a in zip(op.operands, arrays, strict=True)]
    varies = [any(run.stride for view in views for run in view.axes[axis]) for axis in range(len(op.result.shape))]
    shape = tuple(size if is_varying else 1 for size, is_varying in zip(op.result.shape, varies, strict=True))
    if shape == op.result.shape:
        return None
    small = e.again(op, *(take(e, operand, [0] * len(shape), shape) for operand in op.operands), shape=shape)
    return e.broadcast(small, op.result.shape)
