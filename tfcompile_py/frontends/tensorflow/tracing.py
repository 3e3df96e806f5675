"""Turn a Keras model, a tf.function or a concrete function into a graph with one signature."""

import sys
from typing import Any

import numpy as np

from tfcompile_py.errors import GraphError, UnsupportedError
from tfcompile_py.frontends.config import TYPE_NUMBERS, shape_from_proto
from tfcompile_py.frontends.tensorflow import tables
from tfcompile_py.frontends.tensorflow.graphs import AttrValue, set_node, shape_attr, take_name, type_attr
from tfcompile_py.frontends.tensorflow.source import Endpoint, LoadedModel, StoredSignature
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.frontends.tensorflow.weights import constant_attrs

_WRAP_IT = "Pass tf.function(f, input_signature=[tf.TensorSpec(shape, dtype), ...]) instead."


def trace(model: Any) -> LoadedModel:
    if isinstance(model, tf.types.experimental.ConcreteFunction):
        return _from_concrete_function(model, "the function")
    if isinstance(model, tf.types.experimental.PolymorphicFunction):
        return _from_concrete_function(_only_trace(model), "the function")
    if _keras_of(model):
        return trace_keras(model, f"Keras model '{model.name}'")
    hint = f" {_WRAP_IT}" if callable(model) else ""
    raise GraphError(
        f"cannot compile an object of type {type(model).__name__}: a model is a path, a GraphDef, a MetaGraphDef, "
        f"a Keras model, a tf.function or a concrete function.{hint}"
    )


def _only_trace(function: Any) -> Any:
    if function.input_signature is not None:
        return function.get_concrete_function()
    traces = function._list_all_concrete_functions_for_serialization()
    if len(traces) == 1:
        return traces[0]
    try:
        return function.get_concrete_function()
    except (TypeError, ValueError):
        raise GraphError(f"the tf.function has {len(traces)} traces and no input_signature. {_WRAP_IT}") from None


def _keras_of(model: Any) -> Any:
    """Give the Keras, 3 or 2, that a model or a layer belongs to."""
    packages = (kind.__module__.partition(".")[0] for kind in type(model).__mro__ if kind.__name__ == "Layer")
    return next((sys.modules[package] for package in packages if package in ("keras", "tf_keras")), None)


def trace_keras(model: Any, label: str) -> LoadedModel:
    keras = _keras_of(model)
    if keras.backend.backend() != "tensorflow":
        raise UnsupportedError(f"Keras is using {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow.")
    structure = _keras_inputs(keras, model, label)
    flat = tf.nest.flatten(structure)

    def call(*arguments: Any) -> Any:
        return model(tf.nest.pack_sequence_as(structure, arguments), training=False)

    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in flat]
    function = tf.function(call, autograph=False).get_concrete_function(*specs)
    is_flat_dict = isinstance(structure, dict) and len(structure) == len(flat)
    names = sorted(structure) if is_flat_dict else [tensor.name or "inputs" for tensor in flat]
    return _from_concrete_function(function, label, names)


def _keras_inputs(keras: Any, model: Any, label: str) -> Any:
    if isinstance(model, keras.Sequential) and getattr(model, "inputs", None):
        return model.inputs[0]
    if getattr(model, "inputs", None):
        return model.input
    if calls := hasattr(model, "save_spec") and model.save_spec():  # Keras 2 records a subclass's first call.
        return calls[0][0]
    # Keras 3 records only its shape.
    shape = (model.get_build_config() or {}).get("input_shape") if isinstance(model, keras.Model) else None
    if not isinstance(shape, tuple | list) or not all(isinstance(size, int | None) for size in shape):
        raise GraphError(f"{label} is not built, or does not record its inputs. {_WRAP_IT}")
    return keras.Input(shape[1:], dtype=model.input_dtype, name="inputs")


def _from_concrete_function(function: Any, label: str, input_names: list[str] | None = None) -> LoadedModel:
    graph = function.graph.as_graph_def()
    nodes = {node.name: node for node in graph.node}
    argument_count = len(function.inputs) - len(function.captured_inputs)
    arguments, captures = function.inputs[:argument_count], function.inputs[argument_count:]

    try:
        variables = {id(variable.handle): variable for variable in function.variables}
    except AssertionError:
        raise GraphError(
            f"the variables of {label} were deleted. Keep the object that owns them until it is compiled."
        ) from None
    values: dict[str, np.ndarray] = {}
    names: set[str] = set()
    init_ops = []
    for placeholder, captured in zip(captures, function.captured_inputs, strict=True):
        node = nodes[placeholder.op.name]
        if (variable := variables.get(id(captured))) is not None:
            name = take_name(variable.name.removesuffix(":0"), names)
            values[name] = np.asarray(variable.numpy())
            dtype, shape = type_attr(variable.dtype.as_datatype_enum), shape_attr(values[name].shape)
            set_node(node, "VarHandleOp", dtype=dtype, shape=shape, shared_name=AttrValue(s=name.encode()))
        elif captured.dtype.as_datatype_enum in TYPE_NUMBERS.values() or captured.dtype == tf.string:
            set_node(node, "Const", **constant_attrs(np.asarray(captured.numpy())))
        elif captured.dtype == tf.resource and (initializer := tables.capture(graph, node, captured)):
            init_ops.append(initializer)
        else:
            raise UnsupportedError(
                f"{label} uses '{node.name}', which is neither a variable nor a lookup table that holds scalars. "
                "Use it outside the model, and pass the result in."
            )

    if input_names is None:
        input_names = [_argument_name(nodes[argument.op.name]) for argument in arguments]
    taken: set[str] = set()
    inputs = {
        take_name(name, taken): Endpoint(argument.name, shape_from_proto(argument.shape.as_proto()))
        for name, argument in zip(input_names, arguments, strict=True)
    }
    results = function.structured_outputs
    is_flat_dict = isinstance(results, dict) and len(tf.nest.flatten(results)) == len(results) == len(function.outputs)
    keys = map(str, sorted(results)) if is_flat_dict else (f"output_{i}" for i in range(len(function.outputs)))
    outputs = {key: Endpoint(output.name) for key, output in zip(keys, function.outputs, strict=True)}
    effects = tuple(sorted(op.name for op in function.graph.control_outputs))
    signatures = {"serving_default": StoredSignature(inputs, outputs, effects)}
    return LoadedModel(label, graph, signatures, values.get, tuple(init_ops))


def _argument_name(node: Any) -> str:
    return node.attr["_user_specified_name"].s.decode() if "_user_specified_name" in node.attr else node.name
