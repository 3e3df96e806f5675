"""Operators that cut tensors up and join them."""

import itertools
from collections.abc import Sequence

import numpy as np

from tfcompile_py.frontends.tflite.builder import Entry, axis_of, with_size
from tfcompile_py.frontends.tflite.model import Tensor
from tfcompile_py.frontends.tflite.node import Node, NotStatic, Rows, require, to_stored
from tfcompile_py.frontends.tflite.ops.rules import lowers
from tfcompile_py.ir import Value

_SIZE_DEPENDS_ON_DATA = "the size of its result depends on data"


def _parameters(tensor: Tensor) -> tuple[object, ...]:
    q = tensor.quantization
    return (q.scale.tolist(), q.zero_point.tolist()) if q and tensor.is_quantized else ()


def _pieces(n: Node) -> list[Value]:
    """Each input in the output's scale."""
    wanted = _parameters(n.output)
    return [
        to_stored(n.w, n.real(position), n.output)
        if wanted and _parameters(n.tensor(position)) not in (wanted, ())
        else x
        for position, x in enumerate(n.all_stored())
    ]


@lowers("CONCATENATION")
def concatenation(n: Node) -> Value:
    options = n.options("Concatenation")
    require(not options.fusedActivationFunction, "it cannot have an activation")
    if options.axis == 0 and (updated := _replace_rows(n)):
        return updated
    pieces = _pieces(n)
    if not pieces[0].shape:
        return n.w.concatenate([n.w.expand(piece, 0) for piece in pieces], 0)
    return n.w.concatenate(pieces, axis_of(options.axis, len(pieces[0].shape)))


def _replace_rows(n: Node) -> Value | None:
    """The converter writes `list[i] = item` as the rows before i, the item, and the rows after it."""
    match n.items:
        case [Rows(source, Entry(0, None), start), Value() as item, Rows(other, resume, end)] if other is source:
            if end == Entry(source.shape[0]) and resume == Entry(start.number + item.shape[0], start.unknown):
                require(item.shape[1:] == source.shape[1:], "its inputs differ in shape")
                starts = [start, *[Entry(0)] * (len(source.shape) - 1)]
                return n.w.op("dynamic_update_slice", source, item, *map(n.w.scalar, starts))
    return None


@lowers("PACK")
def pack(n: Node) -> Value:
    pieces = _pieces(n)
    axis = axis_of(n.options("Pack").axis, len(pieces[0].shape) + 1)
    return n.w.concatenate([n.w.expand(piece, axis) for piece in pieces], axis)


def _split(n: Node, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    require(sum(sizes) == x.shape[axis] and min(sizes) >= 0, f"{x.shape[axis]} cannot be split into {list(sizes)}")
    return [n.w.cut(x, axis, *span) for span in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


@lowers("UNPACK")
def unpack(n: Node) -> list[Value]:
    x = n.stored(0)
    axis = axis_of(n.options("Unpack").axis, len(x.shape))
    return [n.w.reshape(part, with_size(x.shape, axis)) for part in _split(n, x, axis, [1] * len(n.operator.outputs))]


@lowers("SPLIT", data=1)
def split(n: Node) -> list[Value]:
    x, count = n.stored(1), len(n.operator.outputs)
    axis = axis_of(n.number(0), len(x.shape))
    return _split(n, x, axis, [x.shape[axis] // count] * count)


@lowers("SPLIT_V")
def split_v(n: Node) -> list[Value]:
    x, sizes = n.stored(0), n.ints(1)
    axis = axis_of(n.number(2), len(x.shape))
    return _split(n, x, axis, [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes])


@lowers("SLICE")
def slice_(n: Node) -> Value | Rows:
    w, x = n.w, n.stored(0)
    starts, sizes = w.entries(n.stored(1)), w.entries(n.stored(2))
    lengths: list[int | None] = []
    for start, size, whole in zip(starts, sizes, x.shape, strict=True):
        to_end = size == Entry(-1)
        lengths.append(
            None if size.unknown or (to_end and start.unknown) else whole - start.number if to_end else size.number
        )
    known = [length for length in lengths if length is not None]
    if len(known) < len(lengths):
        if tuple(lengths[1:]) != x.shape[1:] or (sizes[0] != Entry(-1) and starts[0] != Entry(0)):
            raise NotStatic(_SIZE_DEPENDS_ON_DATA)
        return Rows(x, starts[0], Entry(x.shape[0]) if sizes[0] == Entry(-1) else sizes[0])
    require(min(known, default=0) >= 0, "its size is negative")
    if any(start.unknown for start in starts):
        return w.op("dynamic_slice", x, *map(w.scalar, starts), slice_sizes=tuple(known))
    return w.slice(x, [range(start.number, start.number + length) for start, length in zip(starts, known, strict=True)])


@lowers("STRIDED_SLICE")
def strided_slice(n: Node) -> Value:
    """Python's indexing. A single index may be known only when the model runs."""
    w, x, options = n.w, n.stored(0), n.options("StridedSlice")
    specs = list(zip(w.entries(n.stored(1)), w.entries(n.stored(2)), n.ints(3), strict=True))
    others = options.ellipsisMask | options.newAxisMask
    indexed = sum(not others >> position & 1 for position in range(len(specs)))
    ranges: list[range] = []
    shape: list[int] = []
    for position, (begin, end, stride) in enumerate(specs):
        bit, axis = 1 << position, len(ranges)
        if options.ellipsisMask & bit:
            skipped = x.shape[axis : axis + len(x.shape) - indexed]
            ranges, shape = [*ranges, *map(range, skipped)], [*shape, *skipped]
        elif options.newAxisMask & bit:
            shape.append(1)
        elif options.shrinkAxisMask & bit:
            index = Entry(0 if stride > 0 else -1) if options.beginMask & bit else begin
            if index.unknown:
                x, index = _pick(n, x, axis, index), Entry(0)
            first = range(x.shape[axis])[index.number]
            ranges.append(range(first, first + 1))
        else:
            start, stop = None if options.beginMask & bit else begin, None if options.endMask & bit else end
            if (start and start.unknown) or (stop and stop.unknown):
                raise NotStatic(_SIZE_DEPENDS_ON_DATA)
            whole = range(x.shape[axis])
            limit = stop and stop.number + (whole[start and start.number :: stride].start if options.offset else 0)
            ranges.append(whole[start and start.number : limit : stride])
            shape.append(len(ranges[-1]))
    rest = x.shape[len(ranges) :]
    return w.reshape(w.slice(x, [*ranges, *map(range, rest)]), [*shape, *rest])


def _pick(n: Node, x: Value, axis: int, entry: Entry) -> Value:
    w, index = n.w, n.w.scalar(entry)
    index = w.select(w.test(index, "LT", 0), w.add(index, x.shape[axis]), index)
    starts = [index if other == axis else w.constant(0, np.int32) for other in range(len(x.shape))]
    return w.op("dynamic_slice", x, *starts, slice_sizes=with_size(x.shape, axis, 1))


@lowers("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(n: Node) -> Value:
    return n.w.op("dynamic_update_slice", n.stored(0), n.stored(1), *map(n.w.scalar, n.w.entries(n.stored(2))))
