"""Operators that rearrange, pad or make up tensors. Quantized elements are moved as they are."""

import math

import numpy as np

from tfcompile_py.frontends.tflite.builder import axis_of
from tfcompile_py.frontends.tflite.node import Node, dtype_of, require, zero_point_of
from tfcompile_py.frontends.tflite.ops.rules import lowers
from tfcompile_py.frontends.tflite.schema import generated
from tfcompile_py.ir import Value


def listed(vector: np.ndarray | None) -> list[int]:
    return [] if vector is None else [int(number) for number in vector]


@lowers("SHAPE")
def shape(n: Node) -> Value:
    return n.w.constant(n.stored(0).shape, dtype_of(n.output))


@lowers("RANK")
def rank(n: Node) -> Value:
    return n.w.constant(len(n.stored(0).shape), np.int32)


@lowers("BROADCAST_ARGS")
def broadcast_args(n: Node) -> Value:
    return n.w.constant(np.broadcast_shapes(n.ints(0), n.ints(1)), dtype_of(n.output))


@lowers("ZEROS_LIKE")
def zeros_like(n: Node) -> Value:
    return n.w.constant(0, n.stored(0).dtype, n.stored(0).shape)


@lowers("FILL", data=1)
def fill(n: Node) -> Value:
    return n.w.spread(n.w.reshape(n.stored(1), ()), n.ints(0))


@lowers("RANGE")
def range_(n: Node) -> Value:
    start, limit, step = (n.known(position).reshape(())[()] for position in range(3))
    require(step and (limit == start or (limit > start) == (step > 0)), "its step does not lead to its limit")
    count = math.ceil((limit - start) / step) if step.dtype.kind == "f" else len(range(start, limit, step))
    n.w.check_size([count], step.dtype)
    # LiteRT adds the step again and again, which rounds differently from multiplying it.
    return n.w.constant(np.cumsum(np.insert(np.full(count, step), 0, start), dtype=step.dtype)[:count])


@lowers("RESHAPE")
def reshape(n: Node) -> Value:
    """The shape is an input, or in old files an option, in which [0] means a scalar."""
    if n.has(1) and len(n.stored(1).shape) == 1 and n.stored(1).dtype == np.int32:
        return n.w.reshape(n.stored(0), n.ints(1))
    sizes = listed(n.options("Reshape").newShape)
    return n.w.reshape(n.stored(0), [] if sizes == [0] else sizes)


@lowers("SQUEEZE")
def squeeze(n: Node) -> Value:
    x = n.stored(0)
    axes = [axis_of(axis, len(x.shape)) for axis in listed(n.options("Squeeze").squeezeDims)]
    return n.w.reshape(x, [size for axis, size in enumerate(x.shape) if (axis not in axes if axes else size != 1)])


@lowers("EXPAND_DIMS")
def expand_dims(n: Node) -> Value:
    return n.w.expand(n.stored(0), axis_of(n.number(1), len(n.stored(0).shape) + 1))


@lowers("TRANSPOSE")
def transpose(n: Node) -> Value:
    x = n.stored(0)
    return n.w.transpose(x, [axis_of(axis, len(x.shape)) for axis in n.ints(1)])


@lowers("REVERSE_V2")
def reverse(n: Node) -> Value:
    x = n.stored(0)
    return n.w.reverse(x, sorted({axis_of(axis, len(x.shape)) for axis in n.ints(1)}))


@lowers("BROADCAST_TO")
def broadcast_to(n: Node) -> Value:
    return n.w.spread(n.stored(0), n.ints(1))


@lowers("TILE")
def tile(n: Node) -> Value:
    x = n.stored(0)
    pairs = list(zip(n.ints(1), x.shape, strict=True))
    repeated = n.w.broadcast(x, [size for pair in pairs for size in pair], range(1, 2 * len(pairs), 2))
    return n.w.reshape(repeated, [count * size for count, size in pairs])


def _edges(n: Node, position: int) -> list[list[int]]:
    edges = n.known(position).reshape(-1, 2)
    require(edges.min(initial=0) >= 0, "its padding is negative")
    return edges.tolist()


def _zero(n: Node) -> Value:
    return n.w.constant(zero_point_of(n.output), n.stored(0).dtype)


@lowers("PAD", "PADV2")
def pad(n: Node) -> Value:
    return n.w.pad(n.stored(0), n.w.reshape(n.stored(2), ()) if n.has(2) else _zero(n), _edges(n, 1))


@lowers("MIRROR_PAD")
def mirror_pad(n: Node) -> Value:
    w, x = n.w, n.stored(0)
    skipped = int(n.options("MirrorPad").mode == generated.MirrorPadMode.REFLECT)
    for axis, (size, (low, high)) in enumerate(zip(x.shape, _edges(n, 1), strict=True)):
        spans = (skipped, skipped + low), (size - skipped - high, size - skipped)
        before, after = ([w.reverse(w.cut(x, axis, *span), [axis])] if span[0] < span[1] else [] for span in spans)
        x = w.concatenate([*before, x, *after], axis)
    return x


@lowers("SPACE_TO_DEPTH")
def space_to_depth(n: Node) -> Value:
    w, block = n.w, n.options("SpaceToDepth").blockSize
    batch, height, width, depth = n.stored(0).shape
    blocks = w.reshape(n.stored(0), (batch, height // block, block, width // block, block, depth))
    return w.reshape(w.transpose(blocks, (0, 1, 3, 2, 4, 5)), (batch, height // block, width // block, -1))


@lowers("DEPTH_TO_SPACE")
def depth_to_space(n: Node) -> Value:
    w, block = n.w, n.options("DepthToSpace").blockSize
    batch, height, width, depth = n.stored(0).shape
    blocks = w.reshape(n.stored(0), (batch, height, width, block, block, depth // block**2))
    return w.reshape(w.transpose(blocks, (0, 1, 3, 2, 4, 5)), (batch, height * block, width * block, -1))


def _batch_order(axes: int) -> list[int]:
    """Takes [batch, rows, block, columns, block, depth] to [block, block, batch, rows, columns, depth]."""
    return [*range(2, 2 * axes + 1, 2), 0, *range(1, 2 * axes + 2, 2)]


@lowers("SPACE_TO_BATCH_ND")
def space_to_batch(n: Node) -> Value:
    w, blocks = n.w, n.ints(1)
    padded = w.pad(n.stored(0), _zero(n), [(0, 0), *_edges(n, 2), (0, 0)])
    batch, *sizes, depth = padded.shape
    counts = [size // block for size, block in zip(sizes, blocks, strict=True)]
    split = w.reshape(padded, (batch, *(size for pair in zip(counts, blocks, strict=True) for size in pair), depth))
    return w.reshape(w.transpose(split, _batch_order(len(blocks))), (batch * math.prod(blocks), *counts, depth))


@lowers("BATCH_TO_SPACE_ND")
def batch_to_space(n: Node) -> Value:
    w, blocks, (batch, *counts, depth) = n.w, n.ints(1), n.stored(0).shape
    split = w.reshape(n.stored(0), (*blocks, batch // math.prod(blocks), *counts, depth))
    sizes = [count * block for count, block in zip(counts, blocks, strict=True)]
    whole = w.reshape(w.transpose(split, np.argsort(_batch_order(len(blocks))).tolist()), (-1, *sizes, depth))
    crops = zip(whole.shape, [(0, 0), *_edges(n, 2), (0, 0)], strict=True)
    return w.slice(whole, [range(low, size - high) for size, (low, high) in crops])
