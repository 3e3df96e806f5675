"""Ops that compute: element by element, or over axes whose padding must first be made neutral."""

from collections.abc import Sequence

from tfcompile_py.frontends.padding.moving import surround
from tfcompile_py.frontends.padding.padder import Padder, pads, refusal
from tfcompile_py.frontends.padding.sizes import Size, Varying, bound, steps_in
from tfcompile_py.ir import Op, Value
from tfcompile_py.ir.schema import ELEMENTWISE


@pads(*ELEMENTWISE, "bitcast_convert")
def elementwise(p: Padder, op: Op) -> None:
    tensors = [value for value in op.operands if value.shape]
    rank = len(op.result.shape)
    if any(len(value.shape) != rank for value in tensors):
        raise refusal("it changes the size of its elements along with a size that has a name")
    p.keep(op, [p.agreed([(value, axis) for value in tensors]) for axis in range(rank)])


@pads("optimization_barrier")
def barrier(p: Padder, op: Op) -> None:
    p.keep(op, *map(p.sizes, op.operands))


@pads("sort", "chlo.top_k", "fft")
def along_fixed_axes(p: Padder, op: Op) -> None:
    x, a = op.operands[0], op.attributes
    axes = [a["dimension"]] if op.name == "sort" else range(len(x.shape))[-len(a.get("fft_length", [1])) :]
    if not set(axes).isdisjoint(p.open_axes(x)):
        raise refusal(f"{op.name} cannot work along an axis whose size has a name")
    sizes = [p.agreed([(value, axis) for value in op.operands]) for axis in range(len(x.shape))]
    p.keep(op, [op.results[0].shape[axis] if axis in axes and op.name != "sort" else n for axis, n in enumerate(sizes)])


def _neutral(op: Op, index: int) -> Value | float:
    """StableHLO may use the initial value any number of times, but XLA uses it once, and programs rely on that."""
    names = [inner.name for inner in op.regions[0].ops]
    return {"add": 0, "multiply": 1}.get(names[0] if len(names) == 1 else "", op.operands[len(op.results) + index])


@pads("reduce")
def reduce(p: Padder, op: Op) -> None:
    axes, inputs = op.attributes["dimensions"], op.operands[: len(op.results)]
    sizes = [p.agreed([(value, axis) for value in inputs]) for axis in range(len(inputs[0].shape))]
    for index, value in enumerate(inputs):
        op.operands[index] = filled = p.filled(p.like(value, sizes), axes, _neutral(op, index))
        source = p.producers.get(value)
        is_softmax = [inner.name for inner in op.regions[0].ops] == ["maximum"] or (
            source and source.name == "exponential"
        )
        if is_softmax and filled is not value:  # Going on with the masked scores is the form that attention knows.
            p.replacements[value] = filled
    p.keep(op, [size for axis, size in enumerate(sizes) if axis not in axes])


@pads("dot_general")
def dot_general(p: Padder, op: Op) -> None:
    a, (lhs, rhs), free = op.attributes, op.operands, []

    def paired(role: str) -> list[Size]:
        pairs = zip(a[f"lhs_{role}_dimensions"], a[f"rhs_{role}_dimensions"], strict=True)
        return [p.agreed([(lhs, left), (rhs, right)]) for left, right in pairs]

    batches, depths = paired("batching"), paired("contracting")
    for index, (side, value) in enumerate((("lhs", lhs), ("rhs", rhs))):
        sizes, summed = p.sizes(value), a[f"{side}_contracting_dimensions"]
        free += [size for axis, size in enumerate(sizes) if axis not in (*summed, *a[f"{side}_batching_dimensions"])]
        own = dict(zip(summed, depths, strict=True))
        op.operands[index] = p.filled(p.like(value, [own.get(axis, n) for axis, n in enumerate(sizes)]), summed, 0)
    p.keep(op, [*batches, *free])


def _windows(size: Size, taps: Size, step: int, gap: int) -> Size:
    return steps_in(size - (taps - 1) * gap, step)


def _edged(p: Padder, x: Value, filler: Value, edges: Sequence[Sequence[Size]]) -> tuple[Value, list[Sequence[Size]]]:
    """The operand with neutral padding, and the edges that are left for the op itself."""
    if all(isinstance(edge, int) for pair in edges for edge in pair):
        return p.filled(x, [axis for axis, (_, after) in enumerate(edges) if bound(after) > 0], filler), [*edges]
    return surround(p, x, filler, *zip(*edges, strict=True)), [(0, 0)] * len(edges)


def _pairs(p: Padder, padding: Value) -> list[Sequence[Size]]:
    edges = p.listed(padding)
    return list(zip(edges[::2], edges[1::2], strict=True))


@pads("convolution", "open convolution")
def convolution(p: Padder, op: Op) -> None:
    (image, weights, *given), a = op.operands, op.attributes
    axes, edges = a["input_spatial_dimensions"], _pairs(p, *given) if given else a["padding"]
    is_grouped = a["batch_group_count"] > 1 and a["input_batch_dimension"] in p.open_axes(image)
    if p.open_axes(weights) or a["input_feature_dimension"] in p.open_axes(image) or is_grouped:
        raise refusal("its filters or channels follow a name")
    if set(a["lhs_dilation"]) - {1}:
        if given or p.is_at_bounds:
            raise refusal("the padding of its transposed convolution follows a name")
        image = p.filled(image, axes, 0)
    else:
        by_axis = dict(zip(axes, edges, strict=True))
        image, left = _edged(
            p, image, p.constant(0, image.dtype), [by_axis.get(i, (0, 0)) for i in range(len(image.shape))]
        )
        edges = [left[axis] for axis in axes]
    sizes: list[Size] = [weights.shape[a["kernel_output_feature_dimension"]]] * len(image.shape)
    sizes[a["output_batch_dimension"]] = steps_in(p.sizes(image)[a["input_batch_dimension"]], a["batch_group_count"])
    for i, (axis, (low, high)) in enumerate(zip(axes, edges, strict=True)):
        size, taps = (
            (p.sizes(image)[axis] - 1) * a["lhs_dilation"][i] + 1,
            weights.shape[a["kernel_spatial_dimensions"][i]],
        )
        sizes[a["output_spatial_dimensions"][i]] = _windows(
            size + low + high, taps, a["window_strides"][i], a["rhs_dilation"][i]
        )
    op.name, op.operands, a["padding"] = "convolution", [image, weights], tuple(map(tuple, edges))
    p.keep(op, sizes)


@pads("reduce_window", "open reduce_window")
def reduce_window(p: Padder, op: Op) -> None:
    (x, start, *given), a = op.operands, op.attributes
    if len(op.results) > 1:
        raise refusal("its windows reduce several tensors along with a size that has a name")
    names = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
    taps, steps, spacings, gaps = map(p.listed, given[:-1]) if len(given) > 1 else map(a.__getitem__, names)
    edges, taps, sizes = _pairs(p, given[-1]) if given else [*a["padding"]], list(taps), p.sizes(x)
    if set(spacings) != {1} or any(isinstance(number, Varying) for number in (*steps, *gaps)):
        raise refusal("its windows are dilated along with a size that has a name")
    for axis, size in enumerate(sizes):
        if isinstance(taps[axis], Varying):  # A running total: a longer window only reaches further into the edge.
            if (
                taps[axis] != size
                or (steps[axis], gaps[axis]) != (1, 1)
                or tuple(edges[axis]) not in ((size - 1, 0), (0, size - 1))
            ):
                raise refusal("the size of its windows follows a name")
            taps[axis], edges[axis] = bound(size), [*map(bound, edges[axis])]
    x, edges = _edged(p, x, start, edges)
    padded = [low + size + high for size, (low, high) in zip(p.sizes(x), edges, strict=True)]
    op.name, op.operands = "reduce_window", [x, start]
    op.attributes = dict(
        zip(names, map(tuple, (taps, steps, spacings, gaps)), strict=True), padding=tuple(map(tuple, edges))
    )
    p.keep(op, [*map(_windows, padded, taps, map(bound, steps), map(bound, gaps))])
