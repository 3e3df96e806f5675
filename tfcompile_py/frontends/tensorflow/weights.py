"""Keep large constants out of the graph.

Each stage between a GraphDef and a Program copies its constants, and none can hold 2 GB. So a large constant travels
as a Placeholder and is put back in the Program, where all shapes of one model share the same array.
"""

import math

import numpy as np

from tfcompile_py.errors import GraphError
from tfcompile_py.frontends.config import DTYPES, TYPE_NUMBERS, format_shape
from tfcompile_py.frontends.tensorflow.graphs import AttrValue, NodeDef, control_inputs, set_node, shape_attr, type_attr
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.limits import Limits

Weights = dict[str, np.ndarray]  # By the name of their Placeholder.

_LARGE_BYTES = 1 << 20  # Anything that decides a shape is far smaller, and so stays visible to the bridge.
_NARROW_ELEMENTS = 1 << 10  # With more, the bridge must not fold a cast into wide weights.


def constant_bytes(node: NodeDef, limits: Limits) -> int:
    """Check a Const without decoding it, and give the size of its value."""
    subject = f"node '{node.name}' (Const)"
    if "value" not in node.attr or not node.attr["value"].HasField("tensor"):
        raise GraphError(f"{subject} has no value")
    tensor = node.attr["value"].tensor
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    if tensor.tensor_shape.unknown_rank or min(shape, default=0) < 0 or len(shape) > 64:
        raise GraphError(f"{subject} has the invalid shape {format_shape(shape)}")
    if "dtype" not in node.attr or tensor.dtype != node.attr["dtype"].type or not 0 < tensor.dtype < 100:
        raise GraphError(f"{subject}: its attribute 'dtype' and the type of its value must be the same valid type")
    try:
        dtype = tf.as_dtype(tensor.dtype)
    except TypeError:
        raise GraphError(f"{subject} has the unknown type number {tensor.dtype}") from None
    is_plain = dtype not in (tf.string, tf.resource, tf.variant)
    count, item_bytes = math.prod(shape), dtype.size if is_plain else 32
    described = f"{dtype.name}{format_shape(shape)}"
    limits.check("tensor_bytes", math.prod(filter(None, shape)) * item_bytes, f"{subject}, {described},")
    for field, values in tensor.ListFields():
        if field.name == "tensor_content" and is_plain and len(values) != count * item_bytes:
            raise GraphError(f"{subject} holds {len(values)} bytes, but {described} takes {count * item_bytes}")
        if field.name.endswith("_val") and len(values) > count * (2 if dtype.is_complex else 1) > 0:
            raise GraphError(f"{subject} holds {len(values)} values, but {described} has {count}")
    return count * item_bytes


def _is_weights(nbytes: int, dtype: np.dtype) -> bool:
    is_narrow = dtype.itemsize <= 2 and dtype.kind != "b"
    return nbytes >= _LARGE_BYTES or (is_narrow and nbytes > _NARROW_ELEMENTS * dtype.itemsize)


def lift(node: NodeDef, weights: Weights, limits: Limits) -> NodeDef:
    """Give a Placeholder for a large Const, and any other node as it is."""
    # Control inputs place a node in a loop or a branch, where a Placeholder cannot stand.
    if node.op != "Const" or node.input:
        return node
    nbytes, tensor = constant_bytes(node, limits), node.attr["value"].tensor
    if tensor.dtype not in DTYPES or not _is_weights(nbytes, DTYPES[tensor.dtype]):
        return node
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    if content := tensor.tensor_content:
        value = np.frombuffer(content, DTYPES[tensor.dtype]).reshape(shape)
    elif all(len(values) == 1 for field, values in tensor.ListFields() if field.name.endswith("_val")):
        scalar = AttrValue(tensor=tensor).tensor
        scalar.ClearField("tensor_shape")
        value = np.broadcast_to(tf.make_ndarray(scalar), shape)
    else:
        value = tf.make_ndarray(tensor)
    return set_constant(NodeDef(name=node.name), value, weights)


def set_constant(node: NodeDef, value: np.ndarray, weights: Weights) -> NodeDef:
    """Make a top-level node yield `value`."""
    if not _is_weights(value.nbytes, value.dtype):
        return set_node(node, "Const", control_inputs(node), **constant_attrs(value))
    weights[node.name] = value
    return set_node(node, "Placeholder", dtype=type_attr(TYPE_NUMBERS[value.dtype]), shape=shape_attr(value.shape))


def constant_attrs(value: np.ndarray) -> dict[str, AttrValue]:
    tensor = tf.make_tensor_proto(value)
    return {"dtype": type_attr(tensor.dtype), "value": AttrValue(tensor=tensor)}
