"""One node with the facts about its inputs, and what TensorFlow's shape functions and kernels make of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfcompile_py.frontends.rows import MIXES, SIZED, Flaw
from tfcompile_py.frontends.tensorflow import op_defs
from tfcompile_py.frontends.tensorflow.graphs import NodeDef
from tfcompile_py.frontends.tensorflow.rows.facts import UNKNOWN, Entry, Fact, Size, Tensor, Unproven, holding
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

# isort: split
from tensorflow.python.framework import tensor_util

# The batch that shape functions are given. They supply only the sizes that a rule has shown to be independent of it.
STAND_IN = 251
_RETIRED = ("BatchNormWithGlobalNormalization", "AdjustContrast")  # These can no longer be made. They keep the shape.


@dataclass
class Notes:
    """What one walk gathers on its way."""

    scratch: tf.Graph = field(default_factory=tf.Graph)
    inferred: dict[Any, list[tuple[Any, np.ndarray | None]]] = field(default_factory=dict)
    landmarks: set[int] = field(default_factory=set)  # The batch sizes at which a comparison or a slice turns.
    asks_if_empty: str = ""  # A node whose outcome would be another for a batch of 0.
    open_shapes: int = 0  # How often a size of a tensor with rows was lost.
    ended: list[tuple[Fact, Fact]] = field(default_factory=list)  # Counters, with lengths that they have reached.


@dataclass(frozen=True)
class Call:
    name: str
    node: NodeDef
    definition: op_defs.OpDef
    inputs: list[Any]
    notes: Notes

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def subject(self) -> str:
        return f"node {self.name!r} ({self.op})"

    @property
    def input_types(self) -> list[tf.DType]:
        return [
            tf.as_dtype(t) for _, t in op_defs.argument_types(self.node, self.definition, self.definition.input_arg)
        ]

    @property
    def output_types(self) -> list[tf.DType]:
        return [tf.as_dtype(dtype) for dtype in op_defs.output_types(self.node, self.definition)]

    def blame(self, reason: str) -> Flaw:
        return Flaw(f"{self.subject} {reason}")

    def attr(self, name: str) -> Any:
        """An attribute that the op does not have reads as zero."""
        return self.node.attr.get(name, tf.compat.v1.AttrValue())

    def rank(self, position: int = 0) -> int:
        return len(self.inputs[position].dims)

    def entries(self, position: int) -> list[Entry]:
        return self.inputs[position].table.ravel().tolist()

    def ints(self, position: int) -> list[int]:
        tensor = self.inputs[position]
        if tensor.rows or (None in self.entries(position)) or tensor.is_sized:
            raise Unproven(MIXES if tensor.rows else SIZED if tensor.is_sized else UNKNOWN)
        return self.entries(position)

    def axes(self, position: int, rank: int) -> list[int]:
        return [axis % max(rank, 1) for axis in self.ints(position)]

    def infer(self, inputs: Sequence[Tensor] | None = None) -> list[Tensor]:
        """The outputs' shapes at the stand-in batch, and their entries if they are few and constant."""
        given = [_at_stand_in(tensor) for tensor in (self.inputs if inputs is None else inputs)]
        if self.op in _RETIRED:
            return [Tensor(given[0][0])]
        attrs = NodeDef(op=self.op, attr=self.node.attr).SerializeToString(deterministic=True)
        key = attrs, tuple(given)
        if key not in self.notes.inferred:
            try:
                self.notes.inferred[key] = self._ask_tensorflow(given)
            except (ValueError, TypeError, OverflowError, tf.errors.OpError):
                raise Unproven("does not take the shapes that other batch sizes give it") from None
        return [Tensor(shape) if value is None else holding(value) for shape, value in self.notes.inferred[key]]

    def _ask_tensorflow(self, given: Sequence[tuple[Any, Any]]) -> list[tuple[Any, np.ndarray | None]]:
        with self.notes.scratch.as_default():
            inputs = [
                tf.compat.v1.placeholder(dtype, shape)
                if values is None
                else tf.constant(np.array(values, dtype.as_numpy_dtype).reshape(shape), dtype)
                for (shape, values), dtype in zip(given, self.input_types, strict=True)
            ]
            attrs = {
                attr.name: self.node.attr[attr.name] for attr in self.definition.attr if attr.name in self.node.attr
            }
            op = self.notes.scratch._create_op_internal(self.op, inputs, attrs=attrs, compute_device=False)
        is_constant = not self.definition.is_stateful and all(values is not None for _, values in given)
        outputs = []
        for output in op.outputs:
            shape = None if output.shape.rank is None else tuple(output.shape.as_list())
            is_wanted = is_constant and is_followed(output.dtype)
            # Only its kernel knows how long the result of an op such as ListDiff is.
            if is_wanted and (Tensor(shape).is_small or self.op in ("ListDiff", "Where", "DynamicStitch")):
                value = tensor_util.try_evaluate_constant(output)
                outputs.append((shape, None if value is None else np.asarray(value).astype(object)))
            else:
                outputs.append((shape, None))
        return outputs


Rule = Callable[[Call], list[Any] | None]  # None leaves the node to the rules that follow.


def is_followed(dtype: tf.DType) -> bool:
    return dtype in (tf.bool, tf.int32, tf.int64, tf.float32, tf.float64)


def _at_stand_in(tensor: Tensor) -> tuple[Any, Any]:
    def number(entry: Entry) -> Entry:
        return entry.share * STAND_IN + entry.offset if isinstance(entry, Size) else entry

    values = None if tensor.entries is None else tuple(map(number, tensor.entries.ravel().tolist()))
    is_whole = values is not None and not any(value is None or isinstance(value, Flaw) for value in values)
    return None if tensor.shape is None else tuple(map(number, tensor.shape)), values if is_whole else None
