"""Operators on tensors with named sizes.

Most rules do the same at any size, so their ops at the bounds go to the padder. Those that would take a size for a
constant are written here.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tfcompile_py.frontends.padding import Padder
from tfcompile_py.frontends.padding.moving import broadcast_to, cut, reshape_to
from tfcompile_py.frontends.padding.numbers import is_fixed
from tfcompile_py.frontends.padding.padder import refusal
from tfcompile_py.frontends.padding.sizes import Size, Varying, apply, clamp, is_less, least, product, steps_in
from tfcompile_py.frontends.tflite.builder import axis_of
from tfcompile_py.frontends.tflite.node import Item, Node, dtype_of, to_stored
from tfcompile_py.frontends.tflite.ops import RULES, elementwise
from tfcompile_py.frontends.tflite.ops.reductions import reduced_axes
from tfcompile_py.frontends.tflite.ops.shapes import listed
from tfcompile_py.frontends.tflite.schema import generated
from tfcompile_py.ir import Op, Value

_ALIKE_AT_ANY_SIZE = {
    *(name for name, rule in RULES.items() if rule.lower.__module__ == elementwise.__name__),
    *("ARG_MAX", "ARG_MIN", "BATCH_MATMUL", "CONCATENATION", "CUMSUM", "EMBEDDING_LOOKUP", "EXPAND_DIMS", "GATHER"),
    *("L2_NORMALIZATION", "LOG_SOFTMAX", "ONE_HOT", "PACK", "PAD", "PADV2", "RANK", "REDUCE_ALL", "REDUCE_ANY"),
    *("REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REVERSE_V2", "SOFTMAX", "SPLIT", "SPLIT_V", "SUM", "TRANSPOSE"),
    "UNPACK",
} - {"BITCAST", "BUCKETIZE", "DENSIFY"}
Lower = Callable[[Node], list[Item]]


def lower_padded(p: Padder, n: Node, lower: Lower) -> list[Item]:
    """`lower` writes the operator as it is at the bounds."""
    n = replace(n, items=[p.current(item) if isinstance(item, Value) else item for item in n.items])
    values, name, first = [item for item in n.items if isinstance(item, Value)], n.operator.name, len(n.w.ops)
    for value in values:
        if (
            value not in p.numbers
            and value.dtype.kind == "i"
            and value.type.size <= 64
            and n.w.known(value) is not None
        ):
            p.numbers[value] = np.array(np.asarray(n.w.known(value)).tolist(), object)
    is_open = any(map(p.open_axes, values))
    if not is_open and all(value not in p.numbers or is_fixed(p.numbers[value]) for value in values):
        return lower(n)
    with p.writing(n.w.ops):
        p.location = n.w.location
        if name in _RULES and (found := _RULES[name](p, n, lower)) is not None:
            results: list[Item] = [found]
        elif name in _ALIKE_AT_ANY_SIZE or name in _RULES:
            results = _through_padder(p, n, lower)
        else:
            raise refusal("it cannot take a size that has a name")
    for op in n.w.ops[first:]:
        n.w.note(op)
    return results


def _through_padder(p: Padder, n: Node, lower: Lower, change: Callable[[Op], None] = lambda op: None) -> list[Item]:
    first = len(n.w.ops)
    results, ops = lower(n), n.w.ops[first:]
    del n.w.ops[first:]
    for op in ops:
        change(op)
        p.take(op)
    return [p.current(item) if isinstance(item, Value) else item for item in results]


def _only(results: Sequence[Item]) -> Value:
    (result,) = results
    assert isinstance(result, Value)
    return result


def _shape(p: Padder, n: Node, lower: Lower) -> Value:
    sizes = p.sizes(n.stored(0))
    return p.vector(sizes, p.constant(0, dtype_of(n.output), [len(sizes)]))


def _reshape(p: Padder, n: Node, lower: Lower) -> Value | None:
    x = n.stored(0)
    is_fed = n.has(1) and len(n.stored(1).shape) == 1 and n.stored(1).dtype == np.int32
    sizes: list[Size] = p.listed(n.stored(1)) if is_fed else [*listed(n.options("Reshape").newShape)]
    if -1 in sizes:
        sizes[sizes.index(-1)] = apply("divide", product(p.sizes(x)), product(size for size in sizes if size != -1))
    is_open = any(isinstance(size, Varying) for size in (*sizes, *p.sizes(x)))
    return reshape_to(p, x, sizes) if is_open else None


def _spread(p: Padder, x: Value, sizes: Sequence[Size]) -> Value:
    return broadcast_to(p, x, sizes, range(len(sizes) - len(x.shape), len(sizes)))


def _broadcast_args(p: Padder, n: Node, lower: Lower) -> Value:
    first, second = (p.listed(n.stored(position))[::-1] for position in (0, 1))
    first, second = (sizes + [1] * (max(len(first), len(second)) - len(sizes)) for sizes in (first, second))
    if any(1 not in pair and pair[0] != pair[1] for pair in zip(first, second, strict=True)):
        raise refusal("it broadcasts a size to one that may differ")
    sizes = [y if x == 1 else x for x, y in zip(first, second, strict=True)][::-1]
    return p.vector(sizes, p.constant(0, dtype_of(n.output), [len(sizes)]))


def _range(p: Padder, n: Node, lower: Lower) -> Value:
    ((start,), (limit,), (step,)) = (p.listed(n.stored(position)) for position in range(3))
    if not isinstance(step, int) or not step:
        raise refusal("its step follows a name")
    count, dtype = steps_in(limit - start if step > 0 else start - limit, abs(step)), dtype_of(n.output)
    places = p.resize(p.op("iota", shape=[0], dtype=dtype, iota_dimension=0), [count])
    return p.resize(n.w.add(n.w.multiply(places, step), n.w.reshape(n.stored(0), ())), [count])


def _tile(p: Padder, n: Node, lower: Lower) -> Value:
    x = n.stored(0)
    pairs = list(zip(p.listed(n.stored(1)), p.sizes(x), strict=True))
    repeated = broadcast_to(p, x, [size for pair in pairs for size in pair], range(1, 2 * len(pairs), 2))
    return reshape_to(p, repeated, [count * size for count, size in pairs])


def _mean(p: Padder, n: Node, lower: Lower) -> Value | None:
    axes, w = reduced_axes(n), n.w
    count = product(p.sizes(n.stored(0))[axis] for axis in axes)
    if isinstance(count, int):
        return None
    if n.stored(0).dtype.kind != "f" and not n.tensor(0).is_quantized:
        raise refusal("it averages integers along an axis whose size has a name")

    def divided(n: Node) -> list[Item]:
        total = w.fold("add", n.real(0), axes, keep=n.options("Reducer").keepDims)
        return [to_stored(w, w.divide(total, w.convert(count.value, np.float32)), n.output)]

    return _only(_through_padder(p, n, divided))


def _slice(p: Padder, n: Node, lower: Lower) -> Value | None:
    x, starts = n.stored(0), p.listed(n.stored(1))
    spans = list(zip(starts, p.listed(n.stored(2)), p.sizes(x), strict=True))
    sizes = [whole - start if size == -1 else size for start, size, whole in spans]
    if any(
        least(start) < 0 or least(whole - start - size) < 0
        for (start, _, whole), size in zip(spans, sizes, strict=True)
    ):
        raise refusal("its slice leaves the tensor for some values of the names")
    return None if x in p.numbers else cut(p, x, starts, sizes)


def _strided_slice(p: Padder, n: Node, lower: Lower) -> Value | None:
    x, options = n.stored(0), n.options("StridedSlice")
    specs = list(zip(p.listed(n.stored(1)), p.listed(n.stored(2)), n.ints(3), strict=True))
    if x in p.numbers and not p.open_axes(x) and all(isinstance(each, int) for spec in specs for each in spec):
        return None
    if options.offset or any(step < 0 for *_, step in specs):
        raise refusal("it slices backwards, or by offsets, along with a size that has a name")
    whole, others = p.sizes(x), options.ellipsisMask | options.newAxisMask
    unindexed = len(whole) - sum(not others >> position & 1 for position in range(len(specs)))
    cuts: list[tuple[Size, Size, int]] = []
    shape: list[Size] = []
    for position, (begin, end, step) in enumerate(specs):
        bit, rest = 1 << position, whole[len(cuts) :]
        if others & bit:
            skipped = rest[:unindexed] if options.ellipsisMask & bit else []
            cuts, shape = (
                [*cuts, *((0, size, 1) for size in skipped)],
                [*shape, *(skipped if options.ellipsisMask & bit else [1])],
            )
            continue
        start = 0 if options.beginMask & bit else begin + is_less(begin, 0) * rest[0]
        if options.shrinkAxisMask & bit:
            if least(start) < 0 or least(rest[0] - start) < 1:
                raise refusal("its index leaves the tensor for some values of the names")
            cuts.append((start, 1, 1))
            continue
        start, stop = clamp(start, 0, rest[0]), rest[0] if options.endMask & bit else end + is_less(end, 0) * rest[0]
        shape.append(steps_in(clamp(stop, 0, rest[0]) - start, step))
        cuts.append((start, shape[-1], step))
    rest = whole[len(cuts) :]
    starts, sizes, steps = zip(*cuts, *((0, size, 1) for size in rest), strict=True)
    return reshape_to(p, cut(p, x, starts, sizes, steps), [*shape, *rest])


def _squeeze(p: Padder, n: Node, lower: Lower) -> None:
    x = n.stored(0)
    axes = [axis_of(axis, len(x.shape)) for axis in listed(n.options("Squeeze").squeezeDims)]
    if p.open_axes(x) and (not axes or {*axes} & {*p.open_axes(x)}):
        raise refusal("it drops an axis whose size has a name, when that is 1")


def _fully_connected(p: Padder, n: Node, lower: Lower) -> Value:
    """Rows are apart, so padding among them does no harm."""
    x, (filters, depth) = n.stored(0), n.stored(1).shape
    *rows, last = p.sizes(x)
    if last != depth or any(p.open_axes(item) for item in n.items[1:] if isinstance(item, Value)):
        raise refusal("its weights or its depth follow a name")
    result = p.resize(n.w.op("reshape", _only(lower(n)), shape=[*x.shape[:-1], filters]), [*rows, filters])
    return result if n.options("FullyConnected").keepNumDims else reshape_to(p, result, [product(rows), filters])


def _windows(p: Padder, n: Node, lower: Lower) -> Value:
    """SAME padding follows the size, where there are strides."""
    is_same = n.operator.options.padding == generated.Padding.SAME
    if is_same and n.operator.name == "AVERAGE_POOL_2D":
        raise refusal("its SAME padding changes its counts along an axis whose size has a name")

    def follow_size(op: Op) -> None:
        if not is_same or op.name not in ("convolution", "reduce_window"):
            return
        a, sizes = op.attributes, p.sizes(p.current(op.operands[0]))
        if op.name == "convolution":
            sizes, reaches = (
                sizes[1:-1],
                [(k - 1) * gap + 1 for k, gap in zip(op.operands[1].shape, a["rhs_dilation"], strict=False)],
            )
        else:
            reaches = a["window_dimensions"]
        edges: list[Size] = []
        for size, reach, step in zip(sizes, reaches, a["window_strides"], strict=True):
            total = apply("maximum", reach - 1 - apply("remainder", size - 1, step), 0)
            edges += [low := apply("divide", total, 2), total - low]
        op.operands.append(p.vector(edges, p.constant(0, np.int32, [len(edges)])))

    return _only(_through_padder(p, n, lower, follow_size))


_RULES: dict[str, Callable[[Padder, Node, Lower], Value | None]] = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D"), _windows),
    "BROADCAST_ARGS": _broadcast_args,
    "BROADCAST_TO": lambda p, n, _: _spread(p, n.stored(0), p.listed(n.stored(1))),
    "FILL": lambda p, n, _: _spread(p, n.w.reshape(n.stored(1), ()), p.listed(n.stored(0))),
    "FULLY_CONNECTED": _fully_connected,
    "MEAN": _mean,
    "RANGE": _range,
    "RESHAPE": _reshape,
    "SHAPE": _shape,
    "SLICE": _slice,
    "SQUEEZE": _squeeze,
    "STRIDED_SLICE": _strided_slice,
    "TILE": _tile,
    "ZEROS_LIKE": lambda p, n, _: _spread(p, p.constant(0, n.stored(0).dtype), p.sizes(n.stored(0))),
}
