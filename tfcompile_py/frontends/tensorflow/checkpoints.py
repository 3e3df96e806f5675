"""Read variables from a checkpoint. The graph's restore ops say which entry is whose; they are read, never run."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from tfcompile_py.errors import GraphError
from tfcompile_py.frontends.files import checkpoint_files
from tfcompile_py.frontends.tensorflow import graphs
from tfcompile_py.frontends.tensorflow.graphs import GraphDef, NodeDef, node_of, split_tensor
from tfcompile_py.frontends.tensorflow.handles import VARIABLE_OPS, variable_name
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

# isort: split
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

_OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_READ_ERRORS = (tf.errors.OpError, DecodeError, RuntimeError, ValueError, IndexError, TypeError)


class _Entry(NamedTuple):
    key: str
    part: str = ""  # For a partitioned variable: the whole's shape, then "start,length" or "-" for each axis.


class Checkpoint:
    """Opened on first use, since a SavedModel without variables needs none."""

    def __init__(self, prefix: Path, graph: GraphDef, restore_op: str) -> None:
        self._prefix = prefix
        self._graph = graph
        self._restore_op = restore_op
        self._values: dict[str, np.ndarray | None] = {}

    def read_variable(self, name: str) -> np.ndarray | None:
        if name not in self._values:
            if not checkpoint_files(self._prefix):
                raise GraphError(
                    f"the model's variables are missing: '{name}' should be in {self._prefix}.index and "
                    f"{self._prefix}.data-*. Copy the whole SavedModel folder, or name them with --checkpoint."
                )
            try:
                entry = self._entries.get(name)
                self._values[name] = None if entry is None else self._read(entry)
            except _READ_ERRORS as error:
                raise GraphError(self._describe_damage(name, error)) from None
        return self._values[name]

    def _read(self, entry: _Entry) -> np.ndarray:
        value = np.asarray(self._reader.get_tensor(entry.key))
        if not entry.part:
            return value
        axes = [axis.partition(",") for axis in entry.part.split()[-1].split(":")]
        return value[
            tuple(slice(int(start), int(start) + int(size)) if size else slice(None) for start, _, size in axes)
        ]

    def _describe_damage(self, name: str, error: Exception) -> str:
        for path in checkpoint_files(self._prefix):
            with path.open("rb") as file:
                if file.read(23) == b"version https://git-lfs":
                    return f"{path} is a Git LFS pointer, not the file itself. Run 'git lfs pull'."
        reason = getattr(error, "message", error)
        return f"cannot read variable '{name}' from {self._prefix}: a file is missing, truncated or damaged ({reason})"

    @cached_property
    def _reader(self) -> Any:
        return tf.compat.v1.train.NewCheckpointReader(os.path.abspath(self._prefix))

    @cached_property
    def _entries(self) -> dict[str, _Entry]:
        """Map variables to entries. Each kind of evidence overrides the weaker ones before it."""
        nodes = {node.name: node for node in self._graph.node}
        variables = {name: variable_name(node) for name, node in nodes.items() if node.op in VARIABLE_OPS}
        keys = self._reader.get_variable_to_shape_map()
        candidates = [
            *self._restored(nodes.values(), variables).items(),
            *self._object_entries(keys),
            *((variable, _Entry(name)) for name, variable in variables.items()),
            *((variable, _Entry(variable)) for variable in variables.values()),
            *self._restored(graphs.ancestors(nodes, [node_of(self._restore_op)]), variables).items(),
        ]
        return {variable: entry for variable, entry in candidates if entry.key in keys}

    def _object_entries(self, keys: Mapping[str, Any]) -> list[tuple[str, _Entry]]:
        """A tf.train.Checkpoint records its variables' names, which need not be unique."""
        if _OBJECT_GRAPH_KEY not in keys:
            return []
        objects = TrackableObjectGraph.FromString(self._reader.get_tensor(_OBJECT_GRAPH_KEY))
        by_name: dict[str, list[str]] = {}
        for node in objects.nodes:
            for attribute in node.attributes:
                by_name.setdefault(attribute.full_name, []).append(attribute.checkpoint_key)
        return [(name, _Entry(found[0])) for name, found in by_name.items() if len(found) == 1]

    def _restored(self, nodes: Iterable[NodeDef], variables: Mapping[str, str]) -> dict[str, _Entry]:
        """Find the assignments of restored tensors among some nodes, and in the functions that they call."""
        functions = graphs.functions_by_name(self._graph)
        entries = {}
        pending = [(nodes, variables)]
        while pending:
            body, handles = pending.pop()
            by_name = {node.name: node for node in body}
            for node in by_name.values():
                inputs = [handles.get(node_of(tensor)) for tensor in node.input]
                if node.op in ("Assign", "AssignVariableOp") and len(inputs) > 1 and inputs[0]:
                    if entry := _restored_entry(node.input[1], by_name):
                        entries[inputs[0]] = entry
                elif node.op in graphs.CALLS and (function := functions.pop(node.attr["f"].func.name, None)):
                    arguments = zip(function.signature.input_arg, inputs, strict=False)
                    pending.append((function.node_def, {arg.name: name for arg, name in arguments if name}))
        return entries


def _restored_entry(tensor: str, nodes: Mapping[str, NodeDef]) -> _Entry | None:
    """Give the entry that a tensor is restored from, if it is."""
    name, index = split_tensor(tensor)
    seen = set()
    while name in nodes and nodes[name].op == "Identity" and name not in seen:
        seen.add(name)
        name, index = split_tensor(nodes[name].input[0])
    if name not in nodes or nodes[name].op not in ("Restore", "RestoreSlice", "RestoreV2"):
        return None
    constants = [nodes.get(node_of(tensor)) for tensor in graphs.data_inputs(nodes[name])[1:]]
    if not all(node and node.op == "Const" for node in constants):
        return None
    strings = [node.attr["value"].tensor.string_val or [b""] for node in constants if node]
    return _Entry(*(values[min(index, len(values) - 1)].decode() for values in strings))
