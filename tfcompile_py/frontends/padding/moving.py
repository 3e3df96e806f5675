"""Ops that make, move or pick elements. One whose name begins with "open" takes its geometry from operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcompile_py.frontends.padding.padder import Padder, pads, refusal
from tfcompile_py.frontends.padding.sizes import Size, Varying, bound, least, product, steps_in
from tfcompile_py.ir import Op, Value

_SLICING = ("start_indices", "limit_indices", "strides")


def broadcast_to(p: Padder, x: Value, sizes: Sequence[Size], axes: Sequence[int]) -> Value:
    if any(size not in (1, sizes[axis]) for size, axis in zip(p.sizes(x), axes, strict=True)):
        raise refusal("it broadcasts a size to one that may differ")
    return p.resize(p.broadcast(x, [*map(bound, sizes)], axes), sizes)


@pads("open broadcast_in_dim")
def open_broadcast(p: Padder, op: Op) -> None:
    _as_static(p, op, broadcast_to(p, op.operands[0], p.listed(op.operands[1]), op.attributes["broadcast_dimensions"]))


def _as_static(p: Padder, op: Op, value: Value) -> None:
    """Keep the op in place of the last that was written, so that its numbers are followed."""
    if (made := p.ops[-1]).results == [value] and len(made.operands) == 1:
        p.ops.pop()
        op.name, op.operands, op.attributes = made.name, made.operands, made.attributes
    else:
        op.name, op.operands, op.attributes = "reshape", [value], {}
    p.keep(op, p.sizes(value))


@pads("broadcast_in_dim")
def broadcast(p: Padder, op: Op) -> None:
    sizes: list[Size] = [*op.result.shape]
    for size, axis in zip(p.sizes(op.operands[0]), op.attributes["broadcast_dimensions"], strict=True):
        sizes[axis] = sizes[axis] if size == 1 else size
    p.keep(op, sizes)


@pads("open iota")
def open_iota(p: Padder, op: Op) -> Value:
    sizes = p.listed(op.operands[0])
    return p.resize(p.op("iota", shape=[*map(bound, sizes)], dtype=op.result.dtype, **op.attributes), sizes)


@pads("transpose")
def transpose(p: Padder, op: Op) -> None:
    p.keep(op, [p.sizes(op.operands[0])[axis] for axis in op.attributes["permutation"]])


@pads("reshape")
def reshape(p: Padder, op: Op) -> None:
    """Each open axis must stay an axis of its own."""
    (x,), sizes = op.operands, list[Size](op.result.shape)
    before = np.cumprod([1, *op.result.shape])
    for axis in p.open_axes(x):
        place = (int(np.prod(x.shape[:axis])), x.shape[axis])
        if place not in (places := list(zip(before.tolist(), op.result.shape, strict=False))):
            raise refusal("it splits or joins an axis whose size has a name")
        sizes[places.index(place)] = p.sizes(x)[axis]
    p.keep(op, sizes)


def reshape_to(p: Padder, x: Value, sizes: Sequence[Size]) -> Value:
    """Where padding would end up among the live elements, they are gathered."""
    old = p.sizes(x)
    if product(old) != product(sizes):
        raise refusal("its two shapes do not always hold the same number of elements")
    groups, first = [], (0, 0)
    for i, j in ((i, j) for i in range(len(old) + 1) for j in range(len(sizes) + 1)):
        if (
            i > first[0]
            and j > first[1]
            and product(old[:i]) == product(sizes[:j])
            and (i, j) != (len(old), len(sizes))
        ):
            groups.append((old[first[0] : i], sizes[first[1] : j]))
            first = i, j
    groups.append((old[first[0] :], sizes[first[1] :]))
    result = p.op("reshape", x, shape=[bound(product(map(bound, source))) for source, _ in groups])
    for axis, (source, target) in enumerate(groups):
        is_even = all(isinstance(size, int) for each in (source, target) for size in [n for n in each if n != 1][1:])
        if not is_even or result.shape[axis] != product(map(bound, target)):
            result = _taken(p, result, _moved_positions(p, source, target), axis)
    return p.resize(p.op("reshape", result, shape=[*map(bound, sizes)]), sizes)


def _moved_positions(p: Padder, source: Sequence[Size], target: Sequence[Size]) -> Value:
    shape = [*map(bound, target)]

    def spread(size: Size) -> Value:
        return p.broadcast(p.named.value(size), shape)

    flat = position = spread(0)
    for axis, size in enumerate(target):
        flat = p.op(
            "add", p.op("multiply", flat, spread(size)), p.op("iota", shape=shape, dtype=np.int32, iota_dimension=axis)
        )
    for axis in reversed(range(len(source))):
        pitch, length = spread(product(map(bound, source[axis + 1 :]))), spread(source[axis])
        position = p.op("add", position, p.op("multiply", p.op("remainder", flat, length), pitch))
        flat = p.op("divide", flat, length)
    return p.op("reshape", position, shape=[position.type.size])


def _taken(p: Padder, x: Value, positions: Value, axis: int) -> Value:
    others = tuple(each for each in range(len(x.shape)) if each != axis)
    numbers: dict[str, Any] = {
        "offset_dims": others,
        "collapsed_slice_dims": (axis,),
        "start_index_map": (axis,),
        "index_vector_dim": 1,
    }
    return p.op("gather", x, positions, slice_sizes=(*x.shape[:axis], 1, *x.shape[axis + 1 :]), **numbers)


@pads("open reshape")
def open_reshape(p: Padder, op: Op) -> None:
    x, sizes = op.operands[0], p.listed(op.operands[1])
    is_fixed = all(isinstance(size, int) for size in (*sizes, *p.sizes(x)))
    _as_static(p, op, p.op("reshape", x, shape=[*map(bound, sizes)]) if is_fixed else reshape_to(p, x, sizes))


def _surrounded(p: Padder, x: Value, low: Sequence[int], high: Sequence[int], filler: Value | None = None) -> Value:
    return _padded(p, x, filler or p.constant(0, x.dtype), low, high, (0,) * len(low)) if any((*low, *high)) else x


def _padded(p: Padder, x: Value, filler: Value, *edges: Sequence[Size]) -> Value:
    low, high, interior = map(tuple, edges)
    return p.op("pad", x, filler, edge_padding_low=low, edge_padding_high=high, interior_padding=interior)


def cut(
    p: Padder, x: Value, starts: Sequence[Size | Value], sizes: Sequence[Size], steps: Sequence[int] | None = None
) -> Value:
    """The live part must lie inside `x`. The tensor grows first, since XLA would move a slice that leaves it."""
    steps = steps or [1] * len(sizes)
    spans = [max((bound(size) - 1) * step + 1, 0) for size, step in zip(sizes, steps, strict=True)]
    latest = [
        n - least(size) if isinstance(at, Value) else bound(at)
        for at, size, n in zip(starts, sizes, x.shape, strict=True)
    ]
    x = _surrounded(
        p, x, [0] * len(sizes), [max(at + span - n, 0) for at, span, n in zip(latest, spans, x.shape, strict=True)]
    )
    if not all(isinstance(start, int) for start in starts):
        indices = [start if isinstance(start, Value) else p.named.value(start) for start in starts]
        x, latest = p.op("dynamic_slice", x, *indices, slice_sizes=tuple(spans)), [0] * len(sizes)
    limits = tuple(start + span for start, span in zip(latest, spans, strict=True))
    return p.resize(p.op("slice", x, start_indices=tuple(latest), limit_indices=limits, strides=tuple(steps)), sizes)


@pads("slice")
def slice_(p: Padder, op: Op) -> None:
    sizes: list[Size] = []
    starts, limits, steps = (op.attributes[name] for name in _SLICING)
    for size, start, limit, step in zip(p.sizes(op.operands[0]), starts, limits, steps, strict=True):
        is_whole = p.is_at_bounds and (start, limit, step) == (0, bound(size), 1)
        if isinstance(size, Varying) and not is_whole and (p.is_at_bounds or limit > least(size)):
            raise refusal("it cuts an axis whose size has a name at a fixed place")
        sizes.append(size if is_whole else len(range(start, limit, step)))
    p.keep(op, sizes)


def _clamped(p: Padder, start: Value, most: Size) -> Value:
    """As an int32, from 0 to `most`."""
    wide = start if start.dtype.itemsize >= 4 else p.op("convert", start, dtype=np.int32)
    low, high = (p.broadcast(p.op("convert", p.named.value(end), dtype=wide.dtype), start.shape) for end in (0, most))
    return p.op("convert", p.op("minimum", p.op("maximum", wide, low), high), dtype=np.int32)


@pads("open slice")
def open_slice(p: Padder, op: Op) -> Value:
    x, first, last, strides = op.operands
    steps, whole = [*map(bound, p.listed(strides))], p.sizes(x)
    starts: Sequence[Size | Value]
    if first in p.numbers:
        starts = p.listed(first)
        sizes = [steps_in(end - at, step) for at, end, step in zip(p.listed(first), p.listed(last), steps, strict=True)]
        if any(
            least(at) < 0 or least(n - end) < 0
            for at, end, n in zip(p.listed(first), p.listed(last), whole, strict=True)
        ):
            raise refusal("its slice leaves the tensor for some values of the names")
        return cut(p, x, starts, sizes, steps)
    add = p.producers.get(last)
    if not add or add.name != "add" or add.operands[0] is not first or set(steps) != {1}:
        raise refusal("the size of its slice depends on data")
    sizes = p.listed(add.operands[1])
    entries = (p.op("reshape", cut(p, first, [axis], [1]), shape=()) for axis in range(len(sizes)))
    return cut(
        p,
        x,
        [0 if n == size else _clamped(p, at, n - size) for at, size, n in zip(entries, sizes, whole, strict=True)],
        sizes,
    )


def _starts(p: Padder, x: Value, indices: Sequence[Value], sizes: Sequence[Size]) -> list[Value]:
    rooms = [whole - size for whole, size in zip(p.sizes(x), sizes, strict=True)]
    if p.is_at_bounds or min(map(least, rooms), default=0) < 0:
        raise refusal("its slice is larger than the tensor for some values of the names")
    return [_clamped(p, index, room) for index, room in zip(indices, rooms, strict=True)]


@pads("dynamic_slice")
def dynamic_slice(p: Padder, op: Op) -> None:
    sizes = op.attributes["slice_sizes"]
    op.operands[1:] = _starts(p, op.operands[0], op.operands[1:], sizes)
    p.keep(op, sizes)


@pads("dynamic_update_slice")
def dynamic_update_slice(p: Padder, op: Op) -> Value:
    x, update, *indices = op.operands
    starts, sizes, whole = _starts(p, x, indices, p.sizes(update)), p.sizes(update), p.sizes(x)
    partial = [axis for axis in p.open_axes(update) if sizes[axis] != whole[axis]]
    spare = [bound(size) - least(size) if axis in partial else 0 for axis, size in enumerate(sizes)]
    roomy = _surrounded(p, x, [0] * len(spare), spare)
    for axis in partial:
        kept = p.op("dynamic_slice", roomy, *starts, slice_sizes=update.shape)
        update = p.op("select", p.is_live(update.shape, axis, sizes[axis]), update, kept)
    return cut(p, p.op("dynamic_update_slice", roomy, update, *starts), [0] * len(whole), whole)


def surround(p: Padder, x: Value, filler: Value, low: Sequence[Size], high: Sequence[Size]) -> Value:
    """Edges may be negative."""
    sizes = [before + size + after for before, size, after in zip(low, p.sizes(x), high, strict=True)]
    x = p.filled(x, [axis for axis, after in enumerate(high) if bound(after) > 0], filler)
    most = [max(bound(before), 0) for before in low]
    x = _surrounded(p, x, most, [max(bound(after), 0) for after in high], filler)
    return cut(p, x, [edge - before for edge, before in zip(most, low, strict=True)], sizes)


@pads("pad", "open pad")
def pad(p: Padder, op: Op) -> Value:
    x, filler, *geometry = op.operands
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    low, high, interior = map(p.listed, geometry) if geometry else map(op.attributes.__getitem__, names)
    if any(gap != 0 for gap in interior):
        if not all(isinstance(gap, int) for gap in interior) or any(least(size) < 1 for size in p.sizes(x)):
            raise refusal("the gaps that it leaves between elements follow a name")
        sizes, zeros = (
            [size + (size - 1) * gap for size, gap in zip(p.sizes(x), interior, strict=True)],
            (0,) * len(low),
        )
        x = p.resize(_padded(p, x, filler, zeros, zeros, interior), sizes)
    return surround(p, x, filler, low, high)


@pads("reverse")
def reverse(p: Padder, op: Op) -> Value:
    (x,), sizes, axes = op.operands, p.sizes(op.operands[0]), op.attributes["dimensions"]
    starts = [bound(size) - size if axis in axes else 0 for axis, size in enumerate(sizes)]
    return cut(p, p.op("reverse", x, dimensions=axes), starts, sizes)


@pads("concatenate")
def concatenate(p: Padder, op: Op) -> Value | None:
    axis, pieces = op.attributes["dimension"], op.operands
    sizes = [
        0 if each == axis else p.agreed([(piece, each) for piece in pieces]) for each in range(len(pieces[0].shape))
    ]
    lengths = [p.sizes(piece)[axis] for piece in pieces]
    sizes[axis] = sum(lengths)
    if all(isinstance(length, int) for length in lengths[:-1]):
        p.keep(op, sizes)
        return None
    shape = [sum(map(bound, lengths)) if each == axis else bound(size) for each, size in enumerate(sizes)]
    whole = p.constant(0, op.result.dtype, shape)
    for index, piece in enumerate(pieces):  # Each lands on the padding of the one before.
        starts = (p.named.value(sum(lengths[:index]) if each == axis else 0) for each in range(len(shape)))
        whole = p.op("dynamic_update_slice", whole, piece, *starts)
    return cut(p, whole, [0] * len(shape), sizes)


@pads("gather", "open gather")
def gather(p: Padder, op: Op) -> None:
    (x, indices, *given), a = op.operands, op.attributes
    whole, vector = p.sizes(x), a["index_vector_dim"]
    taken = (
        p.listed(*given)
        if given
        else [
            n if p.is_at_bounds and size == bound(n) else size for size, n in zip(a["slice_sizes"], whole, strict=True)
        ]
    )
    rooms = [whole[axis] - taken[axis] for axis in a["start_index_map"]]
    if any(least(n - size) < 0 for size, n in zip(taken, whole, strict=True)):
        raise refusal("what it gathers is larger than the tensor for some values of the names")
    for own, other in zip(a["operand_batching_dims"], a["start_indices_batching_dims"], strict=True):
        p.agreed([(x, own), (indices, other)])
    batches = iter(size for axis, size in enumerate(p.sizes(indices)) if axis != vector)
    if p.open_axes(x) or any(isinstance(size, Varying) for size in taken):
        spare = [
            max(bound(n - size) + bound(size) - bound(n), 0) * (axis in a["start_index_map"])
            for axis, (size, n) in enumerate(zip(taken, whole, strict=True))
        ]
        x = _surrounded(p, x, [0] * len(spare), spare)
        has_vector = vector < len(indices.shape)
        wide = p.op(
            "convert",
            indices,
            dtype=np.int64 if indices.dtype.itemsize == 8 or indices.dtype == np.uint32 else np.int32,
        )
        ends = p.vector(rooms, p.constant(0, wide.dtype, [len(rooms)] * has_vector))
        indices = p.op("minimum", wide, p.broadcast(ends, wide.shape, [vector] * has_vector))
    dropped = (*a["collapsed_slice_dims"], *a["operand_batching_dims"])
    offsets = iter(size for axis, size in enumerate(taken) if axis not in dropped)
    op.name, op.operands, a["slice_sizes"] = "gather", [x, indices], tuple(map(bound, taken))
    p.keep(op, [next(offsets if axis in a["offset_dims"] else batches) for axis in range(len(op.result.shape))])
