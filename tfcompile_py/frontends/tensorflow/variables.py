"""Decide which variables are state and which are frozen, for all signatures of a model together."""

import math
from collections.abc import Sequence

import numpy as np

from tfcompile_py.errors import ConfigError, GraphError, UnsupportedError
from tfcompile_py.frontends import config
from tfcompile_py.frontends.config import DTYPES, format_shape, shape_fits, shape_from_proto
from tfcompile_py.frontends.tensorflow import graphs, handles
from tfcompile_py.frontends.tensorflow.graphs import NodeDef
from tfcompile_py.frontends.tensorflow.reference_variables import convert_reference_variables
from tfcompile_py.frontends.tensorflow.refusals import type_name
from tfcompile_py.frontends.tensorflow.selection import Selection
from tfcompile_py.frontends.tensorflow.source import LoadedModel
from tfcompile_py.ir.signature import Variable
from tfcompile_py.limits import Limits


class Variables:
    """The variables that some selections use."""

    def __init__(
        self,
        source: LoadedModel,
        selections: Sequence[Selection],
        declared: Sequence[config.Variable],
        to_feed: Sequence[str] | str,
        limits: Limits,
    ) -> None:
        self._source = source
        self._limits = limits
        self._total_bytes = 0
        copies = [selection.pruned() for selection in selections]
        for selection in copies:
            convert_reference_variables(selection.graph, selection.fetch_nodes)
        traces = [handles.trace_resources(selection.graph, "VarHandleOp", handles.READING_OPS) for selection in copies]
        self._handles = {name: uses.handles[0] for trace in traces for name, uses in trace.items()}
        self._writers = {name: uses.writer for trace in traces for name, uses in trace.items() if uses.writer}

        # By shared name: the Config's variables in its order, then the others in sorted order.
        self.state = {variable.node_name: self._declared(variable) for variable in declared}
        self.frozen: dict[str, np.ndarray] = {}
        fed = self._fed_names(to_feed)
        self._require_values([name for name in self._handles if name not in self.state])
        taken = {variable.name for variable in self.state.values()}
        for name in sorted(set(self._handles) - set(self.state)):
            value = self._value(name)
            assert value is not None
            if name in self._writers or name in fed:
                port_name = graphs.take_name(fed.get(name, name), taken)
                self.state[name] = Variable(port_name, value.shape, value.dtype, name not in self._writers, value)
            else:
                self.frozen[name] = value

        for selection, trace in zip(copies, traces, strict=True):
            frozen = [(uses, self.frozen[name]) for name, uses in trace.items() if name in self.frozen]
            for name in set(trace) & set(self.state):
                for handle in trace[name].handles:
                    handle.attr["shape"].CopyFrom(graphs.shape_attr(self.state[name].shape))
            handles.freeze(selection.graph, frozen, selection.weights)
        self.selections = copies  # Only state is left in these, as resource variables.

    def _fed_names(self, to_feed: Sequence[str] | str) -> dict[str, str]:
        """Map the shared name of each variable that stays an argument to the name that it was asked for by."""
        nodes = [node for node in self._source.graph.node if node.op in handles.VARIABLE_OPS] if to_feed else []
        shared_names = {node.name: handles.variable_name(node) for node in nodes}
        if to_feed == "all":
            return {shared: name for name, shared in shared_names.items()}
        known = {**{shared: shared for shared in shared_names.values()}, **shared_names}
        for name in to_feed:
            if name not in known:
                raise ConfigError(f"there is no variable '{name}'. The model has: {', '.join(shared_names) or 'none'}.")
        return {known[name]: name for name in to_feed}

    def _declared(self, variable: config.Variable) -> Variable:
        name, handle = variable.node_name, self._handles.get(variable.node_name)
        subject = f"variable '{name}'"
        for shared_name, other in self._handles.items():
            if handle is None and other.name == name:
                raise ConfigError(f"{subject}: node_name must be the handle's shared_name, which is '{shared_name}'")
        if variable.readonly and name in self._writers:
            raise ConfigError(f"{subject} is readonly, but node '{self._writers[name]}' writes it. Remove 'readonly'.")
        if not variable.readonly and name not in self._writers:
            nearest = "" if handle else graphs.nearest_names(name, self._handles)
            raise ConfigError(
                f"{subject} is not written by any node that the fetches need.{nearest or ' Set readonly: true.'}"
            )

        value = self._value(name)
        dtype, shape = _handle_type(name, handle) if handle else (variable.dtype, variable.shape or ())
        shape = shape if value is None else value.shape
        if dtype is None:
            raise ConfigError(f"{subject} is not in the graph, so the Config must give its type")
        if variable.dtype is not None and variable.dtype != dtype:
            raise ConfigError(f"{subject} is {dtype} in the graph, but the Config says {variable.dtype}")
        if variable.shape is not None and not shape_fits(variable.shape, shape):
            raise ConfigError(f"{subject} has shape {format_shape(shape)}, not {format_shape(variable.shape)}")
        shape = shape if variable.shape is None else variable.shape
        if shape is None or None in shape:
            raise ConfigError(f"{subject} has shape {format_shape(shape)} in the graph, so the Config must give it")
        sizes = tuple(size or 0 for size in shape)
        if value is None:
            self._count(name, math.prod(filter(None, sizes)) * dtype.itemsize)
        return Variable(variable.name or name, sizes, dtype, variable.readonly, value)

    def _require_values(self, names: Sequence[str]) -> None:
        read = self._source.read_variable
        for name in names:
            _handle_type(name, self._handles[name])
        missing = [name for name in names if read is None or read(name) is None]
        if missing:
            named = ", ".join(f"'{name}'" for name in missing[:10]) + (", ..." if len(missing) > 10 else "")
            cause = "the checkpoint does not hold them" if read else "there is no checkpoint"
            raise ConfigError(
                f"the fetches need the variables {named}, but {cause}. "
                "Name one that does with --checkpoint, or list them in the Config as 'variable' entries."
            )

    def _value(self, name: str) -> np.ndarray | None:
        read, handle = self._source.read_variable, self._handles.get(name)
        value = read(name) if read and handle else None
        if value is None:
            return None
        dtype, shape = _handle_type(name, handle)
        if value.dtype != dtype or not shape_fits(value.shape, shape):
            raise GraphError(
                f"variable '{name}' is {dtype}{format_shape(shape)} in the graph, but "
                f"{value.dtype}{format_shape(value.shape)} in the checkpoint. Are they from the same model?"
            )
        self._count(name, value.nbytes)
        return value

    def _count(self, name: str, size: int) -> None:
        self._total_bytes += size
        self._limits.check("tensor_bytes", size, f"variable '{name}'")
        self._limits.check("weight_bytes", self._total_bytes, "the variables")


def _handle_type(name: str, handle: NodeDef) -> tuple[np.dtype, config.OpenShape]:
    dtype = handle.attr["dtype"].type
    if dtype not in DTYPES:
        raise UnsupportedError(f"variable '{name}' is a {type_name(dtype)}, and only numbers can be compiled")
    return DTYPES[dtype], shape_from_proto(handle.attr["shape"].shape)
