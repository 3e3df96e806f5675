"""The scratch graph.

Ops of all branches and loop bodies go into one flat graph, so TensorFlow infers shapes and sees constants across
them; a Block records where each op really runs. A loop's parameters, and the results of loops and branches, are
placeholders. Work that turns out to be of no use is simply left behind, for only what the results need is emitted.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfcompile_py.frontends.tensorflow.graphs import AttrValue, shape_attr, type_attr
from tfcompile_py.frontends.tensorflow.handles import READING_OPS
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.limits import Limits

# isort: split
from tensorflow.python.eager import context, execute

SMALL = 1024  # Elements. TensorFlow is shown no larger constant: none decides a shape, and copies take time.
_LARGEST_FOLDED = 1 << 24
_NEVER_FOLDED = ("Placeholder", "Xla", "PyFunc", "EagerPyFunc", "Debug", "Dump")
OPAQUE_DTYPES = (tf.string, tf.resource, tf.variant)


class Refusal(Exception):
    """The node being traced cannot be compiled. The message gives the reason and a way out."""


class UnknownShape(Refusal):
    """A refusal that may only follow from an earlier one."""


class InvalidNode(Refusal):
    """TensorFlow would not run the node either."""


@dataclass(frozen=True)
class Origin:
    """The node of the user's graph that an op was made for."""

    node: str
    op: str


@dataclass(eq=False)
class Block:
    steps: list["Step | Branches | Repetition"] = field(default_factory=list)
    results: list[tf.Tensor] = field(default_factory=list)

    @property
    def has_effects(self) -> bool:
        return any(step.has_effects for step in self.steps)


@dataclass(eq=False)
class Branches:
    origin: Origin
    selector: tf.Tensor  # A bool that picks the first of two blocks when true, or an index.
    blocks: list[Block]
    outputs: list[tf.Tensor] = field(default_factory=list)
    has_effects: bool = False


@dataclass(eq=False)
class Repetition:
    origin: Origin
    initial: list[tf.Tensor]
    parameters: list[tf.Tensor]
    condition: Block
    body: Block
    outputs: list[tf.Tensor] = field(default_factory=list)
    has_effects: bool = False


@dataclass(eq=False)
class Step:
    """What is known about one op."""

    op: tf.Operation
    inputs: Sequence[tf.Tensor]
    origin: Origin
    is_static: bool  # Whether it depends on constants alone.
    has_effects: bool
    refusal: Refusal | None = None
    literal: Any = None  # The TensorProto of a constant.
    owner: tuple[Branches | Repetition, int] | None = None  # What a placeholder is a result or a parameter of.
    is_copy: bool = False  # Whether the op is the user's node itself.

    @property
    def label(self) -> str:
        return self.origin.node if self.is_copy else f"{self.origin.node}/{self.op.type}"


@dataclass(eq=False)
class ArrayHandle:
    """Names a TensorArray or a stack, whose contents are in `Trace.arrays`."""

    grows: bool = False
    accumulates: bool = False  # A gradient array adds up the writes to one element.
    gradients: dict[str, "ArrayHandle"] = field(default_factory=dict)


class Trace(tf.Graph):
    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self.limits = limits
        self.root = self.block = Block()
        self.origin = Origin("graph", "")
        self.steps: dict[tf.Operation, Step] = {}
        self.arrays: dict[ArrayHandle, Any] = {}  # Each TensorArray's TensorList at this point, or a stand-in.
        self.gradient_sources: list[str] = []  # The names under which the graph keeps gradients of TensorArrays.
        self.spans: dict[tf.Tensor, tuple[float, float]] = {}  # The least and greatest value of loop counters.
        self.is_provisional = False  # Whether an enclosing loop will be traced again if a bound is missing.
        self.missing_bounds = 0  # How often a size has had no known bound.
        self.guessed_bounds = 0  # How often one was made up, to get through a provisional trace.
        self.shape_vectors: set[tf.Tensor] = set()  # Made of sizes, of which some are known only at run time.
        self.selections: dict[tuple[Any, ...], Any] = {}  # The true places of each mask.
        self.lost_shapes = 0  # How often an op has made an unknown shape from known ones.
        self._values: dict[tf.Tensor, Any] = {}
        self._scalars: dict[tuple[tf.DType, bytes], tf.Tensor] = {}

    def _create_op_internal(self, op_type: str, inputs: Sequence[tf.Tensor], *args: Any, **kwargs: Any) -> tf.Operation:
        """Every op passes through here, whichever of TensorFlow's Python functions made it."""
        op = super()._create_op_internal(op_type, inputs, *args, **kwargs)
        is_static = all(self.step_of(x).is_static for x in inputs) and _can_fold(op)
        writes = op_type not in READING_OPS and any(x.dtype == tf.resource for x in inputs)
        has_effects = writes or (not op.outputs and op_type != "NoOp")
        step = self.steps[op] = Step(op, list(inputs), self.origin, is_static, has_effects)
        if op_type == "Const":
            step.literal = op.get_attr("value")
        self.block.steps.append(step)
        return op

    def add_op(self, op: str, inputs: Sequence[tf.Tensor], attrs: Mapping[str, Any]) -> tf.Operation:
        return self._create_op_internal(
            op, list(inputs), name=f"op{len(self.steps)}", attrs=attrs, compute_device=False
        )

    def step_of(self, tensor: tf.Tensor) -> Step:
        return self.steps[tensor.op]

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    @contextmanager
    def assuming(self, spans: dict[tf.Tensor, tuple[float, float]], *, is_provisional: bool = False) -> Iterator[None]:
        """Trace a part of a loop, given spans of its parameters, which are provisional if more are to be found."""
        outer = self.spans, self.is_provisional
        self.spans, self.is_provisional = self.spans | spans, self.is_provisional or is_provisional
        try:
            yield
        finally:
            self.spans, self.is_provisional = outer

    def placeholder(self, dtype: tf.DType, shape: Any) -> tf.Tensor:
        attrs = {"dtype": type_attr(dtype.as_datatype_enum), "shape": shape_attr(shape)}
        return self.add_op("Placeholder", [], attrs).outputs[0]

    def literal(self, proto: Any) -> tf.Tensor:
        """Add a constant, given as a TensorProto."""
        dtype, shape = tf.as_dtype(proto.dtype), tf.TensorShape(proto.tensor_shape)
        if shape.num_elements() <= SMALL:
            return self.add_op(
                "Const", [], {"value": AttrValue(tensor=proto), "dtype": type_attr(proto.dtype)}
            ).outputs[0]
        tensor = self.placeholder(dtype, shape)
        step = self.step_of(tensor)
        step.literal, step.is_static = proto, _is_foldable(tensor)
        return tensor

    def constant(self, value: Any, dtype: Any = None) -> tf.Tensor:
        """Add a constant; equal scalars are the same tensor."""
        proto = tf.make_tensor_proto(value, dtype)
        if proto.tensor_shape.dim:
            return self.literal(proto)
        key = (tf.as_dtype(proto.dtype), proto.SerializeToString())
        if key not in self._scalars:
            self._scalars[key] = self.literal(proto)
        return self._scalars[key]

    def refused(self, refusal: Refusal, dtype: tf.DType, shape: Any, inputs: Sequence[tf.Tensor] = ()) -> tf.Tensor:
        """Return a stand-in for a tensor that cannot be computed. It is an error only if the results need it."""
        tensor = self.placeholder(dtype, shape)
        step = self.step_of(tensor)
        step.refusal, step.inputs = refusal, inputs
        return tensor

    def value_of(self, tensor: tf.Tensor) -> np.ndarray | None:
        """Return the tensor's value, computed by TensorFlow's CPU kernels, if it depends on constants alone."""
        pending = [tensor] if self.step_of(tensor).is_static else []
        while pending:
            step = self.step_of(pending[-1])
            missing = [x for x in step.inputs if x not in self._values]
            if missing and pending[-1] not in self._values:
                pending += missing
            elif pending.pop() not in self._values:
                self._values.update(zip(step.op.outputs, self._evaluate(step), strict=True))
        return self._values.get(tensor)

    def folded(self, tensor: tf.Tensor) -> tf.Tensor:
        """Return a constant in place of the tensor, if its value is known."""
        value = self.value_of(tensor) if self.step_of(tensor).literal is None else None
        return tensor if value is None else self.constant(value, tensor.dtype)

    def _evaluate(self, step: Step) -> list[np.ndarray | None]:
        if step.literal is not None:
            return [tf.make_ndarray(step.literal)]
        op, values = step.op, [self._values[x] for x in step.inputs]
        unknown: list[np.ndarray | None] = [None] * len(op.outputs)
        if any(value is None for value in values):
            return unknown
        attrs = tuple(item for name, value in op.node_def.attr.items() for item in (name, decode_attribute(value)))
        with context.eager_mode(), tf.device("CPU:0"):
            inputs = [tf.constant(value, x.dtype) for value, x in zip(values, step.inputs, strict=True)]
            try:
                results = execute.execute(op.type.encode(), len(unknown), inputs, attrs, context.context())
            except tf.errors.OpError:  # Such as a layout that only XLA has a kernel for.
                return unknown
        return [np.asarray(result.numpy()) for result in results]


def current() -> Trace:
    """Return the trace that rules add their ops to."""
    trace = tf.compat.v1.get_default_graph()
    assert isinstance(trace, Trace)
    return trace


def _is_foldable(tensor: tf.Tensor) -> bool:
    return tensor.dtype not in OPAQUE_DTYPES and (tensor.shape.num_elements() or 0) <= _LARGEST_FOLDED


def _can_fold(op: tf.Operation) -> bool:
    signature = op.op_def
    return (
        (bool(op.inputs) or op.type == "Const")
        and not signature.is_stateful
        and not op.type.startswith(_NEVER_FOLDED)
        and all("func" not in attr.type for attr in signature.attr)
        and all(_is_foldable(tensor) for tensor in op.outputs)
    )


def decode_attribute(value: AttrValue) -> Any:
    """Return an attribute as a number, a string, a DType, a TensorShape, or a list of one of these."""
    decoders: dict[str, Any] = {"s": bytes.decode, "type": tf.as_dtype, "shape": tf.TensorShape}
    kind = value.WhichOneof("value") or "list"
    if kind != "list":
        return decoders[kind](getattr(value, kind)) if kind in decoders else getattr(value, kind)
    fields = value.list.ListFields()
    return [decoders[key.name](item) if key.name in decoders else item for key, items in fields for item in items]
