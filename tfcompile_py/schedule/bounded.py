"""Return a bounded fetch as two static results, because XLA's own form is larger than the caller's buffer."""

import math
from dataclasses import replace

import numpy as np

from tfcompile_py.ir import Value
from tfcompile_py.ir.writer import Writer


def split_bounded(writer: Writer, fetch: Value) -> tuple[Value, Value]:
    """The elements, packed densely at the start of a tensor as large as the bounds, and the true shape."""
    padded, sizes = _unbounded(writer, fetch)
    entries = [writer.op("reshape", size, shape=[1]) for size in sizes]
    shape = writer.op("concatenate", *entries, shape=[len(sizes)], dimension=0)
    has_gaps = fetch.type.size and any(math.prod(fetch.shape[:axis]) > 1 for axis in fetch.type.bounded)
    return _pack(writer, padded, sizes) if has_gaps else padded, shape


def _unbounded(writer: Writer, fetch: Value) -> tuple[Value, list[Value]]:
    """The padded elements and each true size. Sizes that were set last are taken back, so XLA never sees them."""
    makers = {op.result: op for op in writer.ops if op.name == "set_dimension_size"}
    padded = fetch
    given: dict[int, Value] = {}
    while padded in makers:
        given.setdefault(makers[padded].attributes["dimension"], makers[padded].operands[1])
        padded = makers[padded].operands[0]
    sizes = []
    for axis, bound in enumerate(fetch.shape):
        size = given.get(axis) or writer.op("get_dimension_size", padded, shape=(), dtype=np.int32, dimension=axis)
        # A size can come from the input, and the caller will read that many elements.
        limited = writer.op("clamp", writer.constant(0, np.int32), size, writer.constant(bound, np.int32))
        sizes.append(writer.op("convert", limited, dtype=np.int64))
    for axis in padded.type.bounded:
        operands = [padded, writer.constant(fetch.shape[axis], np.int32)]
        static = replace(padded.type, bounded=padded.type.bounded[1:])
        (padded,) = writer.append("set_dimension_size", operands, [static], dimension=axis)
    return padded, sizes


def _pack(writer: Writer, padded: Value, sizes: list[Value]) -> Value:
    """Close the gaps that the padding of inner axes leaves."""
    flat = [padded.type.size]
    rest = writer.op("iota", shape=flat, dtype=np.int64, iota_dimension=0)
    source, stride = writer.constant(0, np.int64, flat), 1
    for size, bound in zip(reversed(sizes), reversed(padded.shape), strict=True):
        divisor = writer.broadcast(size, flat)
        offset = writer.op("multiply", writer.op("remainder", rest, divisor), writer.constant(stride, np.int64, flat))
        source, rest, stride = writer.op("add", source, offset), writer.op("divide", rest, divisor), stride * bound
    packed = writer.op(
        "gather",
        writer.op("reshape", padded, shape=flat),
        source,
        dtype=padded.dtype,
        collapsed_slice_dims=(0,),
        start_index_map=(0,),
        index_vector_dim=1,
        slice_sizes=(1,),
    )
    return writer.op("reshape", packed, shape=padded.shape)
