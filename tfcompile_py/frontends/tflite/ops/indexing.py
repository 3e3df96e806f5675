"""Operators that read or write at indices. Where LiteRT fails for an index out of range, reads are clamped."""

import numpy as np

from tfcompile_py.frontends.tflite.builder import Builder, axis_of, neutral
from tfcompile_py.frontends.tflite.node import Node, dequantized, require
from tfcompile_py.frontends.tflite.ops.rules import lowers
from tfcompile_py.frontends.tflite.ops.weights import as_signed
from tfcompile_py.ir import TensorType, Value

_SEGMENTS = {"SUM": "add", "PROD": "multiply", "MAX": "maximum", "MIN": "minimum"}


def _indices(n: Node, position: int) -> Value:
    indices = n.stored(position)
    require(indices.dtype.kind in "iu", "its indices are not integers")
    return indices


@lowers("GATHER")
def gather(n: Node) -> Value:
    x, indices, options = n.stored(0), _indices(n, 1), n.options("Gather")
    axis = axis_of(options.axis, len(x.shape))
    batches = options.batchDims + len(indices.shape) * (options.batchDims < 0)
    require(0 <= batches <= min(axis, len(indices.shape)), "its batch axes do not come before its axis")
    return n.w.take(x, indices, axis, batches)


@lowers("GATHER_ND")
def gather_nd(n: Node) -> Value:
    x, indices = n.stored(0), _indices(n, 1)
    depth, outer = indices.shape[-1], len(indices.shape) - 1
    return n.w.op(
        "gather",
        x,
        indices,
        offset_dims=tuple(range(outer, outer + len(x.shape) - depth)),
        collapsed_slice_dims=tuple(range(depth)),
        start_index_map=tuple(range(depth)),
        index_vector_dim=outer,
        slice_sizes=(1,) * depth + x.shape[depth:],
    )


@lowers("EMBEDDING_LOOKUP", data=1)
def embedding_lookup(n: Node) -> Value:
    """Only the rows that are looked up are dequantized."""
    w, ids, table = n.w, _indices(n, 0), n.stored(1)
    if not n.tensor(1).is_quantized or n.output.dtype == table.dtype:
        return w.take(table, ids, 0)
    require(table.dtype.itemsize == 1, "it dequantizes only weights of up to 8 bits")
    table, quantization = as_signed(w, table, n.tensor(1))
    rows = w.take(table, ids, 0)
    if len(quantization.scale) == 1:
        return dequantized(w, rows, quantization)
    require(
        quantization.block or (quantization.axis, len(quantization.scale)) == (0, table.shape[0]),
        "its scales do not fit",
    )
    scales = w.take(w.constant(quantization.scale.reshape(table.shape[0], -1, 1)), ids, 0)
    groups = w.reshape(w.convert(rows, np.float32), (*scales.shape[:-1], -1))
    return w.reshape(w.multiply(groups, scales), rows.shape)


def _scatter(w: Builder, name: str | None, base: Value, indices: Value, updates: Value) -> Value:
    """The last axis of `indices` holds coordinates. Without the name of a binary op, updates replace what is there."""
    depth, outer = indices.shape[-1], len(indices.shape) - 1
    require(
        updates.shape == indices.shape[:-1] + base.shape[depth:] and depth <= len(base.shape), "its updates do not fit"
    )
    require(updates.dtype == base.dtype, "its inputs differ in type")
    scalars = [TensorType((), base.dtype)] * 2
    return w.op(
        "scatter",
        base,
        indices,
        updates,
        regions=[w.combiner(name, base.dtype) if name else w.region(scalars, lambda inner, old, new: [new])],
        update_window_dims=tuple(range(outer, len(updates.shape))),
        inserted_window_dims=tuple(range(depth)),
        scatter_dims_to_operand_dims=tuple(range(depth)),
        index_vector_dim=outer,
    )


@lowers("SCATTER_ND", data=1)
def scatter_nd(n: Node) -> Value:
    updates = n.stored(1)
    name = "or" if updates.dtype == bool else "add"
    return _scatter(n.w, name, n.w.constant(0, updates.dtype, n.ints(2)), _indices(n, 0), updates)


@lowers("SPARSE_TO_DENSE", data=2)
def sparse_to_dense(n: Node) -> Value:
    w, shape = n.w, n.ints(1)
    indices = w.reshape(_indices(n, 0), (-1, len(shape)))
    return _scatter(
        w, None, w.spread(w.reshape(n.stored(3), ()), shape), indices, w.spread(n.stored(2), indices.shape[:1])
    )


@lowers("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{kind}" for kind in _SEGMENTS))
def segments(n: Node) -> Value:
    w, x, ids, name = n.w, n.stored(0), _indices(n, 1), _SEGMENTS[n.operator.name.rpartition("_")[2]]
    count = max(n.ints(1), default=-1) + 1 if n.operator.name == "SEGMENT_SUM" else n.number(2)
    start = neutral(name, x.dtype)
    start = np.sign(start) * np.finfo(x.dtype).max if np.isinf(start) else start
    base = w.constant(start, x.dtype, (count, *x.shape[len(ids.shape) :]))
    return _scatter(w, name, base, w.expand(ids, len(ids.shape)), x)


@lowers("ONE_HOT", data=2)
def one_hot(n: Node) -> Value:
    w, indices = n.w, _indices(n, 0)
    axis = axis_of(n.options("OneHot").axis, len(indices.shape) + 1)
    places = w.iota((*indices.shape[:axis], n.number(1), *indices.shape[axis:]), axis, indices.dtype)
    on, off = (w.reshape(n.stored(position), ()) for position in (2, 3))
    return w.select(w.test(w.expand(indices, axis), "EQ", places), on, off)


def _on_diagonal(w: Builder, height: int, width: int) -> Value:
    return w.test(w.iota((height, width), 0), "EQ", w.iota((height, width), 1))


@lowers("MATRIX_DIAG")
def matrix_diag(n: Node) -> Value:
    x = n.stored(0)
    return n.w.select(_on_diagonal(n.w, x.shape[-1], x.shape[-1]), n.w.expand(x, len(x.shape)), 0)


@lowers("MATRIX_SET_DIAG")
def matrix_set_diag(n: Node) -> Value:
    w, x, diagonal = n.w, n.stored(0), n.stored(1)
    *_, height, width = x.shape
    spread = w.expand(diagonal, len(diagonal.shape) - (height > width))
    return w.select(_on_diagonal(w, height, width), spread, x)


@lowers("REVERSE_SEQUENCE")
def reverse_sequence(n: Node) -> Value:
    w, x, options = n.w, n.stored(0), n.options("ReverseSequence")
    order = [options.batchDim, options.seqDim]
    order += [axis for axis in range(len(x.shape)) if axis not in order]
    rows, lengths = w.transpose(x, order), w.expand(_indices(n, 1), 1)
    places = w.iota(rows.shape[:2], 1, lengths.dtype)
    sources = w.select(w.test(places, "LT", lengths), w.subtract(w.subtract(lengths, 1), places), places)
    return w.transpose(w.take(rows, sources, 1, batches=1), np.argsort(order).tolist())
