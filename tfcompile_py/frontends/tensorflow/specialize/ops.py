"""Trace one ordinary node: fold it, apply its row for run-time sizes or its rule, or copy it."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from tfcompile_py.frontends.tensorflow import op_defs
from tfcompile_py.frontends.tensorflow.graphs import NodeDef
from tfcompile_py.frontends.tensorflow.specialize.expansions import RULES
from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import Rule
from tfcompile_py.frontends.tensorflow.specialize.run_time import TABLE
from tfcompile_py.frontends.tensorflow.specialize.run_time.table import Node, admit
from tfcompile_py.frontends.tensorflow.specialize.scratch.lists import Value
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import Padded, data_of
from tfcompile_py.frontends.tensorflow.specialize.scratch.registry import xla_kernels
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import NoBound, simplified
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import (
    SMALL,
    ArrayHandle,
    Block,
    InvalidNode,
    Refusal,
    UnknownShape,
    current,
    decode_attribute,
)
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

# isort: split
from tensorflow.python.framework import op_def_library

_UNKNOWN_OP_OUTPUTS = 64  # Nothing says how many it has.


def trace_op(node: NodeDef, definition: op_defs.OpDef | None, inputs: list[Any]) -> list[Any]:
    """Return the node's outputs. Those that cannot be computed are stand-ins that say why."""
    trace = current()
    if definition is None:
        refusal = Refusal("TensorFlow does not know this op. Its output can be fed, if the feed has a type.")
        return stand_ins(refusal, [tf.TensorSpec(None)] * _UNKNOWN_OP_OUTPUTS, inputs)
    if node.op in ("Const", "HostConst"):
        constant = trace.literal(node.attr["value"].tensor)
        trace.step_of(constant).is_copy = True
        return [constant]
    rule, op = RULES.get(node.op), None
    try:
        admit(node.op, inputs)
        if rule is not None and rule.takes_lists:
            if any(_is_lost_list(value) for value in _with_contents(inputs)):
                raise UnknownShape("it takes a list or an array that the graph does not make itself.")
            if (outputs := rule.apply(node, definition, inputs)) is not None:
                return outputs
            rule = None
        if not all(isinstance(value, tf.Tensor | Padded) for value in inputs):
            raise Refusal("this op cannot take a list. Stack the list first.")
        if definition.HasField("deprecation"):  # TensorFlow no longer lets such an op be made.
            if rule is None:
                raise Refusal(f"TensorFlow has retired this op. {definition.deprecation.explanation.rstrip('.')}.")
            return rule.apply(node, definition, inputs)
        op = _copy(node, definition, inputs)
        outputs = _outputs(node, definition, rule, op, inputs)
        if not trace.shape_vectors.isdisjoint(inputs):
            outputs = [x if isinstance(x, Padded) else simplified(x) for x in outputs]
        outputs = [trace.folded(tensor) if _could_decide_a_shape(tensor) else tensor for tensor in outputs]
        trace.lost_shapes += _has_known_shapes(inputs) and not _has_known_shapes(outputs)
        return outputs
    except (Refusal, ValueError, TypeError) as error:  # TensorFlow's shape functions raise the last two.
        refusal = error if isinstance(error, Refusal) else InvalidNode(_without_node(str(error)))
        specs = (
            op.outputs
            if op
            else [tf.TensorSpec(None, dtype or tf.float32) for dtype in op_defs.output_types(node, definition)]
        )
        return stand_ins(refusal, specs, inputs, has_effects=op is not None and trace.steps[op].has_effects)


def _outputs(
    node: NodeDef, definition: op_defs.OpDef, rule: Rule | None, op: tf.Operation, inputs: list[Any]
) -> list[Any]:
    step, row = current().steps[op], TABLE.get(node.op)
    is_foldable = step.is_static and not (xla_kernels(node.op) and _has_known_shapes(op.outputs))
    if is_foldable and (constants := _constants(op)) is not None:
        return constants
    is_padded = any(isinstance(value, Padded) for value in inputs)
    if row and row.function and (is_padded or row.makes_sizes(inputs, op.outputs)):
        attrs = {name: decode_attribute(value) for name, value in op.node_def.attr.items()}
        try:
            outputs = row.function(Node(node.op, attrs, partial(_run_static, op, definition, rule)), *inputs)
            return outputs[: len(op.outputs)] if isinstance(outputs, list) else [outputs]
        except NoBound:  # The bridge may know the shape that this size came from, and otherwise says what is missing.
            if is_padded:
                raise
    return _expanded(node, definition, rule, op)


def _expanded(node: NodeDef, definition: op_defs.OpDef, rule: Rule | None, op: tf.Operation) -> list[Any]:
    step = current().steps[op]
    outputs = rule.apply(node, definition, step.inputs) if rule else None
    if outputs is None:
        current().block.steps.append(step)
    return list(op.outputs) if outputs is None else outputs


def _run_static(
    original: tf.Operation, definition: op_defs.OpDef, rule: Rule | None, *inputs: tf.Tensor, **attrs: Any
) -> list[Any]:
    """Trace a node on other inputs, and with other values of some attributes."""
    node = NodeDef(op=original.type, attr=original.node_def.attr)
    kinds = {attr.name: attr.type for attr in definition.attr}
    for name, value in attrs.items():
        node.attr[name].CopyFrom(op_def_library.value_to_attr_value(value, kinds[name], name))
    for argument, tensor in zip(definition.input_arg, inputs, strict=False):
        if argument.type_attr and not argument.number_attr and len(inputs) == len(definition.input_arg):
            node.attr[argument.type_attr].type = tensor.dtype.as_datatype_enum
    op = _copy(node, definition, list(inputs))
    current().steps[op].is_copy = False
    return _expanded(node, definition, rule, op)


def stand_ins(
    refusal: Refusal, specs: Sequence[Any], inputs: Sequence[Value], *, has_effects: bool = False
) -> list[Any]:
    """Return tensors that stand for the outputs of a refused node, and spoil each TensorArray that it takes."""
    trace = current()
    sources = [data_of(value) for value in _with_contents(inputs) if isinstance(value, tf.Tensor | Padded)]
    marker = trace.refused(refusal, tf.variant, None, sources)
    trace.step_of(marker).has_effects = has_effects or any(x.dtype == tf.resource and not specs for x in sources)
    trace.arrays.update((value, marker) for value in inputs if isinstance(value, ArrayHandle))
    trace.lost_shapes += isinstance(refusal, UnknownShape) or not _has_known_shapes(specs)
    return [trace.refused(refusal, spec.dtype, spec.shape, sources) for spec in specs]


def _has_known_shapes(tensors: Sequence[Any]) -> bool:
    return all(tensor.shape.is_fully_defined() for tensor in tensors)


def _with_contents(inputs: Sequence[Value]) -> list[Value]:
    return [current().arrays.get(value, value) if isinstance(value, ArrayHandle) else value for value in inputs]


def _is_lost_list(value: Value) -> bool:
    return isinstance(value, ArrayHandle) or (isinstance(value, tf.Tensor) and value.dtype in (tf.variant, tf.resource))


def _copy(node: NodeDef, definition: op_defs.OpDef, inputs: list[Any]) -> tf.Operation:
    """Make the op, outside any block, so that TensorFlow checks its inputs and infers its shapes."""
    attrs = {
        attr.name: node.attr.get(attr.name, attr.default_value)
        for attr in definition.attr
        if attr.name in node.attr or attr.HasField("default_value")
    }
    trace = current()
    with trace.inside(Block()):
        tensors = [trace.placeholder(x.dtype, x.shape) if isinstance(x, Padded) else x for x in inputs]
        op = trace.add_op(node.op, tensors, attrs)
    trace.steps[op].is_copy = True
    for output in op.outputs:
        output.shape.assert_is_compatible_with(None)  # A shape function may yield a negative size, which raises here.
    return op


def _constants(op: tf.Operation) -> list[tf.Tensor] | None:
    outputs = [current().folded(tensor) for tensor in op.outputs]
    return None if not outputs or outputs[0] is op.outputs[0] else outputs


def _could_decide_a_shape(tensor: tf.Tensor) -> bool:
    size = tensor.shape.num_elements()
    return size is not None and size <= SMALL and (tensor.dtype.is_integer or tensor.dtype.is_bool)


def _without_node(message: str) -> str:
    """Remove the scratch node's definition from one of TensorFlow's messages."""
    message = re.sub(r" for '\{\{node .*\)' with input shapes", ", with the input shapes", message, flags=re.DOTALL)
    return " ".join(message.split()).rstrip(". ") + "."
