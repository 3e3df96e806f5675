"""The result types of each op, worked out from its operands, attributes and regions.

A rule raises `Malformed` if they do not fit together. It leaves open what only the op's author can tell, such as the
shape of a reshape. Bounded axes count at their bounds, and only an op that keeps its operands' shape passes them on.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tfcompile_py.ir.program import Op, TensorType, Value
from tfcompile_py.ir.schema import ELEMENTWISE


class Malformed(ValueError):
    """A program breaks the rules of the IR."""


class Inferred(NamedTuple):
    """What is known of one result."""

    shape: tuple[int, ...] | None = None
    dtype: np.dtype | None = None
    bounded: tuple[int, ...] = ()
    may_convert: bool = False  # Whether the op may state another dtype, as a product that adds up in more bits does.


Rule = Callable[[Op], Inferred | list[Inferred]]
RULES: dict[str, Rule] = {}
_BOOL, _INT32 = np.dtype(bool), np.dtype(np.int32)


def infer(op: Op) -> list[Inferred]:
    """An op without a rule keeps the types that it states."""
    found = RULES[op.name](op) if op.name in RULES else _stated(op)
    return [found] if isinstance(found, Inferred) else found


def _infers(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _require(op: Op, holds: object, rule: str) -> None:
    if not holds and not any(operand.type.bounded for operand in op.operands):
        raise Malformed(f"{op.name} needs {rule}, but has {', '.join(str(value.type) for value in op.operands)}")


def _agree(items: Iterable[object]) -> bool:
    return len(set(items)) <= 1


def _like(value: Value) -> Inferred:
    return Inferred(value.shape, value.dtype, value.type.bounded)


def _without(shape: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _real(dtype: np.dtype) -> np.dtype:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def _static(values: Sequence[Value]) -> list[TensorType] | None:
    return None if any(value.type.bounded for value in values) else [value.type for value in values]


def _match(some: Sequence[Value], others: Sequence[Value]) -> bool:
    return None in (types := (_static(some), _static(others))) or types[0] == types[1]


@_infers("custom_call")
def _stated(op: Op) -> list[Inferred]:
    return [Inferred() for _ in op.results]


_MAY_BE_SCALARS = {"select": (0,), "clamp": (0, 2)}
_TYPED_ALIKE = {"select": slice(1, None), "quantize": slice(2), "dequantize": slice(0, None, 2)}
_ELEMENT_TYPES: dict[str, Callable[[np.dtype], np.dtype | None]] = {
    **dict.fromkeys(("compare", "is_finite", "chlo.is_inf", "chlo.is_neg_inf", "chlo.is_pos_inf"), lambda _: _BOOL),
    **dict.fromkeys(("abs", "real", "imag"), _real),
    "complex": lambda dtype: np.result_type(dtype, np.complex64),
    "convert": lambda _: None,
    "dequantize": lambda _: np.dtype(np.float32),
}


@_infers(*ELEMENTWISE)
def _elementwise(op: Op) -> Inferred:
    full = [v for i, v in enumerate(op.operands) if v.shape or i not in _MAY_BE_SCALARS.get(op.name, ())]
    _require(op, _agree(value.shape for value in full), "operands of one shape")
    _require(op, _agree(value.dtype for value in op.operands[_TYPED_ALIKE.get(op.name, slice(None))]), "one dtype")
    _require(op, op.name != "select" or op.operands[0].dtype == _BOOL, "a boolean condition")
    dtype = _ELEMENT_TYPES.get(op.name, lambda same: same)(full[-1].dtype)
    return Inferred(full[-1].shape, dtype, tuple(sorted({axis for value in full for axis in value.type.bounded})))


@_infers("batch_norm_inference", "cholesky", "reverse", "select_and_scatter")
def _as_first_operand(op: Op) -> Inferred:
    return _like(op.operands[0])


@_infers("optimization_barrier", "sort")
def _as_operands(op: Op) -> list[Inferred]:
    return [_like(operand) for operand in op.operands]


@_infers("batch_norm_grad", "batch_norm_training")
def _batch_norm(op: Op) -> list[Inferred]:
    return [_like(op.operands[index]) for index in (0, 1, 1)]


@_infers("triangular_solve")
def _triangular_solve(op: Op) -> Inferred:
    return _like(op.operands[1])


@_infers("dynamic_reshape", "rng", "set_dimension_size")
def _any_shape(op: Op) -> Inferred:
    return Inferred(None, op.operands[0].dtype)


@_infers("rng_bit_generator")
def _rng_bit_generator(op: Op) -> list[Inferred]:
    return [_like(op.operands[0]), Inferred()]


@_infers("get_dimension_size")
def _get_dimension_size(op: Op) -> Inferred:
    return Inferred((), _INT32)


@_infers("constant")
def _constant(op: Op) -> Inferred:
    return Inferred(op.attributes["value"].shape, op.attributes["value"].dtype)


@_infers("iota")
def _iota(op: Op) -> Inferred:
    _require(op, op.attributes["iota_dimension"] < len(op.result.shape), "an axis of its result")
    return Inferred()


@_infers("bitcast_convert")
def _bitcast_convert(op: Op) -> Inferred:
    (operand,) = op.operands
    old, new = (1 if value.dtype == bool else 8 * value.dtype.itemsize for value in (operand, op.result))
    if new == old:
        return Inferred(operand.shape, None, operand.type.bounded)
    _require(op, new < old or operand.shape[-1:] == (new // old,), "a last axis that fills the wider type")
    return Inferred((*operand.shape, old // new) if new < old else operand.shape[:-1])


@_infers("reshape")
def _reshape(op: Op) -> Inferred:
    _require(op, op.operands[0].type.size == op.result.type.size, f"as many elements as {list(op.result.shape)}")
    return Inferred(None, op.operands[0].dtype)


@_infers("broadcast_in_dim")
def _broadcast_in_dim(op: Op) -> Inferred:
    (operand,), axes, shape = op.operands, op.attributes["broadcast_dimensions"], op.result.shape
    _require(op, len(set(axes) & set(range(len(shape)))) == len(axes) == len(operand.shape), f"axes of {list(shape)}")
    fits = (size in (1, shape[axis]) for size, axis in zip(operand.shape, axes, strict=False))
    _require(op, all(fits), f"sizes that broadcast to {list(shape)}")
    return Inferred(None, operand.dtype)


@_infers("transpose")
def _transpose(op: Op) -> Inferred:
    (operand,), order = op.operands, op.attributes["permutation"]
    _require(op, sorted(order) == list(range(len(operand.shape))), f"a permutation of its axes, not {list(order)}")
    return Inferred(tuple(operand.shape[axis] for axis in order), operand.dtype)


@_infers("concatenate")
def _concatenate(op: Op) -> Inferred:
    axis, first = op.attributes["dimension"], op.operands[0]
    alike = _agree((len(value.shape), _without(value.shape, [axis]), value.dtype) for value in op.operands)
    _require(op, alike and 0 <= axis < len(first.shape), f"operands that differ only along axis {axis}")
    size = sum(value.shape[axis] for value in op.operands)
    return Inferred((*first.shape[:axis], size, *first.shape[axis + 1 :]), first.dtype)


@_infers("slice")
def _slice(op: Op) -> Inferred:
    (operand,), a = op.operands, op.attributes
    spans = list(zip(a["start_indices"], a["limit_indices"], a["strides"], operand.shape, strict=True))
    _require(op, all(0 <= start <= end <= size and step > 0 for start, end, step, size in spans), "bounds within it")
    return Inferred(tuple(len(range(*span[:3])) for span in spans), operand.dtype)


def _spread(size: int, dilation: int) -> int:
    return max(0, (size - 1) * dilation + 1)


@_infers("pad")
def _pad(op: Op) -> Inferred:
    (operand, filler), a = op.operands, op.attributes
    edges = zip(operand.shape, a["edge_padding_low"], a["edge_padding_high"], a["interior_padding"], strict=True)
    shape = tuple(low + _spread(size, interior + 1) + high for size, low, high, interior in edges)
    _require(op, filler.type == TensorType((), operand.dtype), "a scalar of its dtype to pad with")
    _require(op, min(shape, default=0) >= 0, "padding that leaves no negative size")
    return Inferred(shape, operand.dtype)


@_infers("dynamic_slice")
def _dynamic_slice(op: Op) -> Inferred:
    (operand, *starts), sizes = op.operands, op.attributes["slice_sizes"]
    _require(op, len(starts) == len(sizes) == len(operand.shape), "a start and a size for each axis")
    _require(op, all(0 <= a <= b for a, b in zip(sizes, operand.shape, strict=True)), "a slice that fits")
    return Inferred(tuple(sizes), operand.dtype)


@_infers("dynamic_update_slice")
def _dynamic_update_slice(op: Op) -> Inferred:
    operand, update, *starts = op.operands
    _require(op, len(starts) == len(update.shape) == len(operand.shape), "a start and a size for each axis")
    fits = all(a <= b for a, b in zip(update.shape, operand.shape, strict=True))
    _require(op, fits and update.dtype == operand.dtype, "an update that fits")
    return _like(operand)


def _require_coordinates(op: Op, indices: Value, axes: Sequence[int]) -> None:
    count = (*indices.shape, 1)[op.attributes["index_vector_dim"]]
    distinct = set(axes) & set(range(len(op.operands[0].shape)))
    _require(op, indices.dtype.kind in "iu" and count == len(axes) == len(distinct), "an index for each indexed axis")


@_infers("gather")
def _gather(op: Op) -> Inferred:
    (operand, indices), a = op.operands, op.attributes
    sizes = a["slice_sizes"]
    _require(op, all(size <= whole for size, whole in zip(sizes, operand.shape, strict=True)), "slices that fit")
    for axis, index_axis in zip(a["operand_batching_dims"], a["start_indices_batching_dims"], strict=True):
        _require(op, operand.shape[axis] == indices.shape[index_axis], "batches of one size")
    _require_coordinates(op, indices, a["start_index_map"])
    shape = list(_without(indices.shape, [a["index_vector_dim"]]))
    offsets = _without(sizes, (*a["collapsed_slice_dims"], *a["operand_batching_dims"]))
    for axis, size in zip(a["offset_dims"], offsets, strict=True):
        shape.insert(axis, size)
    return Inferred(tuple(shape), operand.dtype)


def _region_results(op: Op, shape: Sequence[int]) -> list[Inferred]:
    return [Inferred(tuple(shape), result.dtype) for result in op.regions[0].results]


@_infers("map")
def _map(op: Op) -> list[Inferred]:
    return _region_results(op, op.operands[0].shape)


@_infers("scatter")
def _scatter(op: Op) -> list[Inferred]:
    shape, indices, updates, a = (
        op.operands[0].shape,
        op.operands[len(op.operands) // 2],
        op.operands[-1],
        op.attributes,
    )
    _require_coordinates(op, indices, a["scatter_dims_to_operand_dims"])
    places = _without(updates.shape, a["update_window_dims"])
    _require(op, places == _without(indices.shape, [a["index_vector_dim"]]), "an update for each index")
    room = _without(shape, (*a["inserted_window_dims"], *a["input_batching_dims"]))
    window = [updates.shape[axis] for axis in a["update_window_dims"]]
    _require(op, all(size <= whole for size, whole in zip(window, room, strict=True)), "windows that fit")
    return _region_results(op, shape)


@_infers("reduce")
def _reduce(op: Op) -> list[Inferred]:
    shape, axes = op.operands[0].shape, op.attributes["dimensions"]
    _require(op, len(set(axes) & set(range(len(shape)))) == len(axes), f"axes of its operand, not {list(axes)}")
    return _region_results(op, _without(shape, axes))


def _window_counts(op: Op, sizes: Sequence[int], taps: Sequence[int], base: str, window: str) -> list[int]:
    a = op.attributes
    axes = zip(sizes, a[base], a["padding"], taps, a[window], a["window_strides"], strict=True)
    return [
        max(0, (padded - _spread(count, dilation)) // stride + 1) if (padded := _spread(n, gap) + sum(edges)) else 0
        for n, gap, edges, count, dilation, stride in axes
    ]


@_infers("reduce_window")
def _reduce_window(op: Op) -> list[Inferred]:
    taps = op.attributes["window_dimensions"]
    return _region_results(op, _window_counts(op, op.operands[0].shape, taps, "base_dilations", "window_dilations"))


@_infers("convolution")
def _convolution(op: Op) -> Inferred:
    (image, kernel), a = op.operands, op.attributes
    _require(op, len(image.shape) == len(kernel.shape) == len(a["input_spatial_dimensions"]) + 2, "equal ranks")
    depth, features = (kernel.shape[a[f"kernel_{side}_feature_dimension"]] for side in ("input", "output"))
    groups = a["feature_group_count"]
    fits = groups > 0 and image.shape[a["input_feature_dimension"]] == depth * groups and features % groups == 0
    _require(op, fits, "a filter for the image's channels")
    sizes = [image.shape[axis] for axis in a["input_spatial_dimensions"]]
    taps = [kernel.shape[axis] for axis in a["kernel_spatial_dimensions"]]
    batch = image.shape[a["input_batch_dimension"]] // a["batch_group_count"]
    axes = a["output_batch_dimension"], a["output_feature_dimension"], *a["output_spatial_dimensions"]
    counts = batch, features, *_window_counts(op, sizes, taps, "lhs_dilation", "rhs_dilation")
    return Inferred(tuple(count for _, count in sorted(zip(axes, counts, strict=True))), kernel.dtype, may_convert=True)


@_infers("dot_general")
def _dot_general(op: Op) -> Inferred:
    shared = []
    free: list[int] = []
    for side, operand in zip(("lhs", "rhs"), op.operands, strict=True):
        batch, depth = (tuple(op.attributes[f"{side}_{role}_dimensions"]) for role in ("batching", "contracting"))
        shared.append([[operand.shape[axis] for axis in axes] for axes in (batch, depth)])
        free += _without(operand.shape, batch + depth)
    _require(op, shared[0] == shared[1], "equal batches and depths")
    return Inferred((*shared[0][0], *free), op.operands[1].dtype, may_convert=True)


@_infers("fft")
def _fft(op: Op) -> Inferred:
    (operand,), kind, length = op.operands, op.attributes["fft_type"], op.attributes["fft_length"][-1]
    if kind == "RFFT":
        bins = length // 2 + 1 if length else 0
        return Inferred((*operand.shape[:-1], bins), np.result_type(operand.dtype, np.complex64))
    return Inferred((*operand.shape[:-1], length), _real(operand.dtype)) if kind == "IRFFT" else _like(operand)


@_infers("chlo.top_k")
def _top_k(op: Op) -> list[Inferred]:
    (operand,), count = op.operands, op.attributes["k"]
    _require(op, operand.shape and 0 <= count <= operand.shape[-1], f"rows of at least {count}")
    return [Inferred((*operand.shape[:-1], count), dtype) for dtype in (operand.dtype, _INT32)]


@_infers("while")
def _while(op: Op) -> list[Inferred]:
    condition, body = op.regions
    carried = (condition.arguments, body.arguments, body.results)
    _require(op, all(_match(op.operands, values) for values in carried), "regions that keep its operands' types")
    _require(op, _static(condition.results) == [TensorType((), _BOOL)], "a condition that gives one boolean")
    return [_like(operand) for operand in op.operands]


@_infers("case")
def _case(op: Op) -> list[Inferred]:
    first = op.regions[0].results
    _require(op, all(_match(first, branch.results) for branch in op.regions), "branches with equal result types")
    return [_like(result) for result in first]


@_infers("claimed")
def _claimed(op: Op) -> list[Inferred]:
    _require(op, _match(op.operands, op.regions[0].arguments), "a region that takes its operands")
    return [_like(result) for result in op.regions[0].results]
