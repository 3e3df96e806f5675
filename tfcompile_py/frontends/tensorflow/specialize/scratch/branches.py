"""Trace a choice between branches. A constant selector leaves only the branch that it picks."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tfcompile_py.frontends.tensorflow.specialize.scratch.lists import TensorList, Value, all_pushed, with_rows
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Block, Branches, Refusal, UnknownShape, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


def to_bool(value: tf.Tensor) -> tf.Tensor:
    """The truth of a tensor for If and While: a scalar is true unless zero, and anything else unless empty."""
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
        if all(isinstance(value, tf.Tensor) and value.dtype != tf.resource for value in values):
            return _join_tensors(choice, values)
        raise Refusal("its branches return different variables or arrays. Return their values instead.")
    except Refusal as refusal:
        return trace.refused(refusal, getattr(first, "dtype", tf.variant) if tf.is_tensor(first) else tf.variant, None)


def _join_tensors(choice: Branches, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    first, trace = tensors[0], current()
    if all(tensor is first for tensor in tensors):
        return first
    shape = first.shape
    for tensor in tensors:
        if tensor.dtype != first.dtype:
            raise UnknownShape(f"its branches return both {first.dtype.name} and {tensor.dtype.name}.")
        if None not in (tensor.shape.rank, first.shape.rank) and tensor.shape.rank != first.shape.rank:
            raise Refusal(
                f"its branches return the shapes {first.shape} and {tensor.shape}, and the choice is made at run time. "
                "Give them one rank, or make the predicate a constant."
            )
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
    shape = next(each.element_shape for each in lists if each.items or each.buffer is not None)
    buffers = []
    for block, each in zip(choice.blocks, lists, strict=True):
        with trace.inside(block):
            buffers.append(each.dense(shape))
    rows = max(buffer.shape[0] or 0 for buffer in buffers)
    for index, block in enumerate(choice.blocks):
        with trace.inside(block):
            buffers[index] = with_rows(buffers[index], rows)
    return joined.holding(_join_tensors(choice, buffers))
