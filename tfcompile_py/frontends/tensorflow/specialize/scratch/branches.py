"""Trace a choice between branches. A constant selector leaves only the branch that it picks."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tfcompile_py.frontends.tensorflow.specialize.scratch.lists import TensorList, Value, all_pushed
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import (
    Array,
    Padded,
    bounds_of,
    data_of,
    has_bounds,
    resized,
    sizes_of,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import as_tensor, product, same
from tfcompile_py.frontends.tensorflow.specialize.scratch.storage import Layout, Storage
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Block, Branches, Refusal, UnknownShape, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


def to_bool(value: Array) -> tf.Tensor:
    """The truth of a tensor for If and While: a scalar is true unless zero, and anything else unless empty."""
    if isinstance(value, Padded):
        return as_tensor(product(value.sizes)) > 0
    if value.shape.rank is None:
        return tf.raw_ops.ToBool(input=value)
    if value.shape.rank > 0:
        return tf.size(value) > 0
    return value if value.dtype.is_bool else tf.not_equal(value, tf.zeros_like(value))


def branch(selector: tf.Tensor, functions: Sequence[Callable[[], Sequence[Value]]]) -> list[Value]:
    """Return the results of the function that an index picks, or of the first of two if a bool is true."""
    trace = current()
    if (value := trace.value_of(selector)) is not None:
        index = int(not value) if selector.dtype.is_bool else int(value)
        return list(functions[index if 0 <= index < len(functions) else -1]())

    choice = Branches(trace.origin, selector, [Block() for _ in functions])
    arrays, outcomes = trace.arrays, []
    for block, function in zip(choice.blocks, functions, strict=True):
        trace.arrays = dict(arrays)
        with trace.inside(block):
            outcomes.append([*function(), *(trace.arrays[handle] for handle in arrays)])
    trace.origin, trace.arrays = choice.origin, arrays
    joined = [_join(choice, values) for values in zip(*outcomes, strict=True)]
    choice.has_effects = any(block.has_effects for block in choice.blocks)
    trace.block.steps.append(choice)
    count = len(joined) - len(arrays)
    trace.arrays = dict(zip(arrays, joined[count:], strict=True))
    return joined[:count]


def _join(choice: Branches, values: Sequence[Value]) -> Value:
    first, trace = values[0], current()
    if all(value is first for value in values):
        return first
    for value in values:
        if isinstance(value, tf.Tensor) and value.dtype == tf.variant and trace.step_of(value).refusal:
            return value
    try:
        lists = [value for value in values if isinstance(value, TensorList)]
        if len(lists) == len(values):
            return _join_lists(choice, lists)
        if all(isinstance(value, tf.Tensor | Padded) and value.dtype != tf.resource for value in values):
            return _join_arrays(choice, values)
        raise Refusal("its branches return different variables or arrays. Return their values instead.")
    except Refusal as refusal:
        arrays = [data_of(value) for value in values if isinstance(value, tf.Tensor | Padded)]
        return trace.refused(refusal, arrays[0].dtype if arrays else tf.variant, None, arrays)


def _join_arrays(choice: Branches, arrays: Sequence[Array]) -> Array:
    """An axis on whose size the branches disagree gets a run-time size."""
    first = arrays[0]
    for other in arrays:
        if other.dtype != first.dtype:
            raise UnknownShape(f"its branches return both {first.dtype.name} and {other.dtype.name}.")
        if None not in (other.shape.rank, first.shape.rank) and other.shape.rank != first.shape.rank:
            raise Refusal(
                f"its branches return the shapes {first.shape} and {other.shape}, and the choice is made at run time. "
                "Give them one rank, or make the predicate a constant."
            )
    if not all(map(has_bounds, arrays)) and not any(isinstance(each, Padded) for each in arrays):
        return _join_tensors(choice, arrays)
    bounds, datas = [max(column) for column in zip(*map(bounds_of, arrays), strict=True)], []
    for block, each in zip(choice.blocks, arrays, strict=True):
        with current().inside(block):
            datas.append(resized(data_of(each), bounds))
    sizes = [
        column[0] if all(same(n, column[0]) for n in column) else _join_tensors(choice, [*map(as_tensor, column)])
        for column in zip(*map(sizes_of, arrays), strict=True)
    ]
    data = _join_tensors(choice, datas)
    return data if all(isinstance(size, int) for size in sizes) else Padded(data, tuple(sizes))


def _join_tensors(choice: Branches, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    first, trace = tensors[0], current()
    if all(tensor is first for tensor in tensors):
        return first
    shape = first.shape
    for tensor in tensors:
        shape = shape.most_specific_compatible_shape(tensor.shape)
    output = trace.placeholder(first.dtype, shape)
    trace.step_of(output).owner = (choice, len(choice.outputs))
    choice.outputs.append(output)
    for block, tensor in zip(choice.blocks, tensors, strict=True):
        block.results.append(tensor)
    return output


def _join_lists(choice: Branches, lists: Sequence[TensorList]) -> TensorList:
    first, trace = lists[0], current()
    length = _join_tensors(choice, [each.length for each in lists])
    joined = replace(first, length=length, pushed=all_pushed(*(each.pushed for each in lists)))
    if all(each.shares_elements_with(first) for each in lists):
        return joined
    layout = Layout.common([layout for each in lists for layout in each.layouts])
    stores = []
    for block, each in zip(choice.blocks, lists, strict=True):
        with trace.inside(block):
            stores.append(each.dense(layout))
    rows = max(store.rows for store in stores)
    for index, block in enumerate(choice.blocks):
        with trace.inside(block):
            stores[index] = stores[index].with_rows(rows)
    extents = _join_tensors(choice, [store.extents for store in stores]) if layout.loose else None
    return joined.holding(Storage(_join_tensors(choice, [store.buffer for store in stores]), layout.loose, extents))
