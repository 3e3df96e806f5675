"""The facts about the outputs of one node that is not control flow."""

from dataclasses import replace
from typing import Any

from tfcompile_py.frontends.config import shape_from_proto
from tfcompile_py.frontends.rows import SHARED_NOISE, SIZED, Flaw
from tfcompile_py.frontends.tensorflow import graphs, op_defs
from tfcompile_py.frontends.tensorflow.handles import READING_OPS, variable_name
from tfcompile_py.frontends.tensorflow.rows import carrying, detours, lists, lookups, loops, shaping, sizes
from tfcompile_py.frontends.tensorflow.rows.axes import SHAPE_INPUTS
from tfcompile_py.frontends.tensorflow.rows.calls import Call, is_followed
from tfcompile_py.frontends.tensorflow.rows.facts import Fact, Handle, Tensor, Unproven, holding, is_shared
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_RULES = shaping.RULES | lookups.RULES
_CONTAINERS = ("TensorArray", "Stack")


class Effect(Exception):
    """A node changes something other than its outputs, in a way that may depend on the batch."""


def apply(call: Call) -> list[Any]:
    try:
        return _outputs(call)
    except lists.Spoiled as spoiled:
        flaw = spoiled.flaw
    except Unproven as unproven:
        inherited = (x.flaw for x in call.inputs if isinstance(x, Tensor))
        flaw = next(filter(None, inherited), None) or call.blame(str(unproven))
    except (IndexError, ValueError, ZeroDivisionError):  # Only in a branch that the compiled sizes do not take.
        flaw = call.blame("is not valid at other batch sizes")
    return [flaw] * len(call.output_types)


def _outputs(call: Call) -> list[Any]:
    if call.op in ("Const", "HostConst"):
        proto = call.attr("value").tensor
        tensor = Tensor(shape_from_proto(proto.tensor_shape))
        is_wanted = tensor.is_small and is_followed(tf.as_dtype(proto.dtype))
        return [holding(tf.make_ndarray(proto).astype(object)) if is_wanted else tensor]
    if call.op in graphs.PLACEHOLDERS:
        return [Tensor(shape_from_proto(call.attr("shape").shape))]
    if call.op == "VarHandleOp":
        return [Handle(variable_name(call.node), shape_from_proto(call.attr("shape").shape))]
    if call.op.startswith((*_CONTAINERS, "TensorList", "EmptyTensorList")):
        if (outputs := lists.apply(call)) is not None:
            return outputs
        if call.op.startswith(_CONTAINERS) and call.output_types and not all(map(is_shared, call.inputs)):
            raise Effect(f"{call.subject} is not known to keep the rows of a batch apart")
    elif tf.resource in call.input_types and call.op not in (*READING_OPS, "DisableCopyOnRead"):
        names = [f" {handle.name!r}" for handle in call.inputs if isinstance(handle, Handle)]
        raise Effect(f"{call.subject} updates the variable{''.join(names[:1])}")
    if not call.output_types:
        return []
    if outputs := loops.bound(call) or detours.follow(call, _on_tensors):
        return outputs
    if flaw := next((fact for fact in call.inputs if isinstance(fact, Flaw)), None):
        return [Flaw(flaw.reason)] * len(call.output_types)
    if call.op in READING_OPS and isinstance(call.inputs[0], Handle):
        return _read(call)
    if call.op.startswith(_CONTAINERS) or not all(isinstance(fact, Tensor) for fact in call.inputs):
        if not all(map(is_shared, call.inputs)):
            raise Unproven("is not known to keep the rows of a batch apart")
        return [Tensor(None) for _ in call.output_types]
    return _for_loops(call, _on_tensors(call))


def _read(call: Call) -> list[Any]:
    """As the op that does the same to the variable's value."""
    inputs = [Tensor(call.inputs[0].shape), *call.inputs[1:]]
    if call.op in ("ReadVariableOp", "VarIsInitializedOp"):
        return inputs if call.op == "ReadVariableOp" else [holding(True)]
    op = {"ResourceGather": "GatherV2", "ResourceGatherNd": "GatherNd", "VariableShape": "Shape"}[call.op]
    node = graphs.NodeDef(op=op, attr={**call.node.attr, "Tparams": call.attr("dtype")})
    if op == "GatherV2":
        node.attr["Taxis"].type = tf.int32.as_datatype_enum
        inputs.append(holding(call.attr("batch_dims").i))
    return _on_tensors(replace(call, node=node, definition=op_defs.op_def(node, {}), inputs=inputs))


def _on_tensors(call: Call) -> list[Any]:
    is_plain = all(map(is_shared, call.inputs))
    try:
        if call.op in _RULES and (outputs := _RULES[call.op](call)) is not None:
            return outputs
        gives_rows = call.op in SHAPE_INPUTS and call.inputs[SHAPE_INPUTS[call.op]].is_sized
        if gives_rows or any(tensor.rows for tensor in call.inputs):
            return carrying.carry(call)
        if not is_plain or any(x.entries is not None and not x.is_known and x.dims for x in call.inputs):
            return sizes.compute(call)
    except Unproven:
        if not is_plain:
            raise
    if call.definition.is_stateful:
        raise Unproven(SHARED_NOISE)
    if not is_plain:
        raise Unproven(SIZED)
    return call.infer()


def _for_loops(call: Call, outputs: list[Any]) -> list[Fact]:
    """Add what tells a counter, and what shows that an iteration after a row's end changes nothing."""
    if not isinstance(result := outputs[0], Tensor):
        return outputs
    if call.op in ("Add", "AddV2") and result.shape == () and call.output_types[0].is_integer:
        for tensor, other in call.inputs, call.inputs[::-1]:
            if other.uniform == 1 and not tensor.is_known:
                return [replace(result, follows=tensor)]
    if call.op in ("GreaterEqual", "Less", "LessEqual", "Greater"):
        operands = call.inputs[:: 1 if call.op in ("GreaterEqual", "Less") else -1]
        if any(operands[0] is counter and operands[1] is lengths for counter, lengths in call.notes.ended):
            return [replace(result, fill=call.op.endswith("Equal"))]
    if call.op in ("Select", "SelectV2") and call.inputs[0].uniform is not None:
        chosen = call.inputs[1 if call.inputs[0].uniform else 2]
        if chosen.shape == result.shape and None not in (chosen.shape or [None]):
            return [chosen]
        if chosen.uniform is not None:
            return [replace(result, fill=chosen.uniform)]
    return outputs
