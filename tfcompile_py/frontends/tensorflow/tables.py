"""Static lookup tables: get their contents from TensorFlow, and compile lookups into arithmetic and gathers."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tfcompile_py.errors import GraphError, UnsupportedError
from tfcompile_py.frontends.config import DTYPES
from tfcompile_py.frontends.tensorflow import graphs, handles, substitution
from tfcompile_py.frontends.tensorflow.graphs import RESERVED, GraphDef, NodeDef, add_node, set_node, type_attr
from tfcompile_py.frontends.tensorflow.source import Table
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.frontends.tensorflow.weights import constant_attrs

# isort: split
from tensorflow.python.eager import context

TABLE_OP = "HashTableV2"
TEXT_FILE_OP = "InitializeTableFromTextFileV2"
INITIALIZER_OPS = ("InitializeTableV2", "LookupTableImportV2", TEXT_FILE_OP)
READER_OPS = ("LookupTableFindV2", "LookupTableSizeV2")

_KEY_TYPES = (tf.int64, tf.int32, tf.string)
_VALUE_TYPES = (tf.int64, tf.int32, tf.float32, tf.float64, tf.bool, tf.string)
_SCATTERING = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, which spreads regular keys evenly.


def string_lookups(graph: GraphDef) -> list[str]:
    """List the lookups of strings, and the selections that complete them with a mask's index or a hashed one."""
    choosers: dict[str, list[str]] = {}
    for node in graph.node:
        for tensor in node.input[1:3] if node.op in ("Select", "SelectV2") else ():
            choosers.setdefault(graphs.node_of(tensor), []).append(node.name)
    finds = [node for node in graph.node if node.op == "LookupTableFindV2" and "Tin" in node.attr]
    roots = [node.name for node in finds if node.attr["Tin"].type not in DTYPES]
    return graphs.reachable(roots, lambda name: choosers.get(name, ()))


def stop_waiting_for_lookups(node: NodeDef, nodes: Mapping[str, NodeDef]) -> None:
    """A tf.function waits for every lookup as if it had an effect, which keeps one that is not needed."""
    # A constant's control edge is what places it in a TF1 branch or loop.
    for edge in graphs.control_inputs(node) if node.op != "Const" else ():
        if edge[1:] in nodes and nodes[edge[1:]].op in READER_OPS:
            node.input.remove(edge)


def capture(graph: GraphDef, node: NodeDef, handle: tf.Tensor) -> str | None:
    """Make `node` a table with what a live one holds, and name its initializer. None unless it holds scalars."""
    with context.eager_mode():
        # An export of the wrong types would abort, where a lookup only fails.
        types = next(((key, value) for key in _KEY_TYPES for value in _VALUE_TYPES if _finds(handle, key, value)), None)
        if types is None:
            return None
        contents = _export(handle, *types)
    if contents.keys.ndim != 1 or contents.values.ndim != 1 or not contents.keys.size:
        return None
    key_type, value_type = (type_attr(dtype.as_datatype_enum) for dtype in types)
    set_node(node, TABLE_OP, key_dtype=key_type, value_dtype=value_type)
    initializer = graph.node.add(name=f"{node.name}/{RESERVED}fill")
    set_import(graph, initializer, node.name, node, contents)
    return initializer.name


def _finds(handle: tf.Tensor, key: tf.DType, value: tf.DType) -> bool:
    try:
        tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=tf.zeros([0], key), default_value=tf.zeros([], value))
    except tf.errors.OpError:
        return False
    return True


def _export(handle: tf.Tensor, key: Any, value: Any) -> Table:
    keys, values = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=key, Tvalues=value)
    return Table(keys.numpy(), values.numpy())


def read_text_file(table: NodeDef, initializer: NodeDef, path: str) -> Table:
    """Have TensorFlow parse an asset as `initializer` would."""
    key, value = table.attr["key_dtype"].type, table.attr["value_dtype"].type
    attrs = {name: initializer.attr[name].i for name in ("key_index", "value_index", "vocab_size", "offset")}
    try:
        with context.eager_mode():
            handle = tf.raw_ops.AnonymousHashTable(key_dtype=key, value_dtype=value)
            delimiter = initializer.attr["delimiter"].s
            tf.raw_ops.InitializeTableFromTextFileV2(table_handle=handle, filename=path, delimiter=delimiter, **attrs)
            return _export(handle, key, value)
    except (tf.errors.OpError, ValueError, TypeError) as error:
        reason = getattr(error, "message", str(error)).rpartition("}} ")[2].partition(" [Op:")[0].rstrip(".")
        is_missing = isinstance(error, tf.errors.NotFoundError)
        advice = "Copy the whole SavedModel folder." if is_missing else "Correct the file, or export the model again."
        raise GraphError(f"cannot fill table '{table.name}' from {path}: {reason}. {advice}") from None


def set_import(graph: GraphDef, node: NodeDef, handle: str, table: NodeDef, contents: Table) -> None:
    """Make `node` fill a table from constants."""
    types = table.attr["key_dtype"], table.attr["value_dtype"]
    constants = [
        add_node(graph, f"{node.name}/{RESERVED}{role}", "Const", dtype=dtype, value=_tensor_attr(array, dtype.type))
        for role, array, dtype in zip(contents._fields, contents, types, strict=True)
    ]
    inputs = [handle, *(constant.name for constant in constants), *graphs.control_inputs(node)]
    set_node(node, "LookupTableImportV2", inputs, Tin=types[0], Tout=types[1])


def _tensor_attr(array: np.ndarray, dtype: int) -> graphs.AttrValue:
    return graphs.AttrValue(tensor=tf.make_tensor_proto(array, dtype))


def freeze(graph: GraphDef, contents: Mapping[str, Table]) -> None:
    """Put each table's contents where it is read. Lookups of strings stay, and are refused if they are needed."""
    for name, uses in handles.trace_resources(graph, TABLE_OP, READER_OPS).items():
        handle = uses.handles[0]
        if uses.writer:
            raise UnsupportedError(
                f"node '{uses.writer}' changes the table '{handle.name}', or chooses among tables. "
                "Only lookups in a fixed table can be compiled."
            )
        if name not in contents:
            raise GraphError(
                f"nothing fills the table '{handle.name}'. Export the model again, with the table's initializer."
            )
        types, function = [handle.attr[key].type for key in ("key_dtype", "value_dtype")], None
        for reader, _ in uses.readers:
            if reader.op == "LookupTableSizeV2":
                size = np.array(len(contents[name].keys), np.int64)
                set_node(reader, "Const", graphs.control_inputs(reader), **constant_attrs(size))
            elif DTYPES.keys() >= set(types):
                if [reader.attr[key].type for key in ("Tin", "Tout")] != types:
                    raise GraphError(f"node '{reader.name}' ({reader.op}) and its table have different types")
                function = function or substitution.add_function(graph, partial(_look_up, contents[name]), types)
                substitution.set_call(reader, function, reader.input[1:3])
        if all(reader.op not in READER_OPS for reader, _ in uses.readers):
            _pass_nothing(uses)
    substitution.rename_outputs(graph)


def _pass_nothing(uses: handles.Uses) -> None:
    """Let a number that nothing reads flow wherever the handle did."""
    for handle in uses.handles:
        set_node(handle, "Const", graphs.control_inputs(handle), **constant_attrs(np.array(0, np.int32)))
    for retype in uses.retypings:
        retype(tf.int32.as_datatype_enum)


def _look_up(table: Table, wanted: tf.Tensor, default: tf.Tensor) -> tf.Tensor:
    """The keys are stored by their hash, so a key can only lie within a few places of where its bucket starts."""
    bits = max((len(table.keys) - 1).bit_length(), 1)
    shift = np.uint64(64 - bits)
    buckets = (table.keys.astype(np.uint64) * _SCATTERING >> shift).astype(np.int64)
    order = np.lexsort((table.keys, buckets))  # TensorFlow exports them in an order that changes from run to run.
    counts = np.bincount(buckets, minlength=1 << bits)
    width = counts.max()
    starts = np.minimum(np.cumsum(counts) - counts, len(order) - width).astype(np.int32)

    bucket = tf.bitwise.right_shift(tf.cast(wanted, tf.uint64) * _SCATTERING, shift)
    places = tf.expand_dims(tf.gather(starts, tf.cast(bucket, tf.int32)), -1) + np.arange(width, dtype=np.int32)
    matches = tf.equal(tf.gather(table.keys[order], places), tf.expand_dims(wanted, -1))
    place = tf.reduce_max(tf.where(matches, places, -1), -1)
    return tf.where(place >= 0, tf.gather(table.values[order], tf.maximum(place, 0)), tf.reshape(default, []))
