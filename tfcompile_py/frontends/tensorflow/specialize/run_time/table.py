"""The table of ops that take or make run-time sizes. An op that is not in it is refused.

A row is a function of a node and its inputs, padded or not. It fills whatever padding could reach a live element,
runs the node or other ops on static tensors, and says which part of each result is live.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import Array, Padded, run_time_axes
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import UnknownShape, current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

Function = TypeVar("Function", bound=Callable[..., Any])

_WAY_OUT = "Pad that axis to a fixed size first, or mask its elements instead of selecting them."


@dataclass(frozen=True)
class Node:
    op: str
    attrs: dict[str, Any]
    # Applies the op, or its expansion, to static inputs. Keywords replace attributes.
    run: Callable[..., list[Any]]

    def __call__(self, *inputs: tf.Tensor, **attrs: Any) -> Any:
        """Return the first result of `run`."""
        return self.run(*inputs, **attrs)[0]


@dataclass(frozen=True)
class Row:
    function: Callable[..., Any] | None  # None if the op's expansion takes padded tensors itself.
    axes: str  # For the manual: which axes may have a run-time size.
    takes: Collection[int] | None = None  # The inputs that may be padded, if not all.
    sized_by: Collection[int] | None = None  # If the op makes run-time sizes: the inputs that spell them out.

    def makes_sizes(self, inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor]) -> bool:
        """Whether a node whose inputs are static needs this row."""
        if self.sized_by is None or not all(x.shape.is_fully_defined() for x in inputs):
            return False
        is_spelt_out = all(current().value_of(inputs[position]) is not None for position in self.sized_by)
        return not (is_spelt_out and all(x.shape.is_fully_defined() for x in outputs))


TABLE: dict[str, Row] = {}


def treats(
    *ops: str, axes: str = "Any", takes: Collection[int] | None = None, sized_by: Collection[int] | None = None
) -> Callable[[Function], Function]:
    """Make a function the row of some ops."""

    def register(function: Function) -> Function:
        TABLE.update(dict.fromkeys(ops, Row(function, axes, takes, sized_by)))
        return function

    return register


def by_its_rule(*ops: str, axes: str = "Any", takes: Collection[int] | None = None) -> None:
    TABLE.update(dict.fromkeys(ops, Row(None, axes, takes)))


def admit(op: str, inputs: Sequence[Any]) -> None:
    """Refuse padded inputs that the table does not allow."""
    for position, value in enumerate(inputs):
        if isinstance(value, Padded):
            row = TABLE.get(op)
            if row is None or (row.takes is not None and position not in row.takes):
                raise _refusal(value, f"input {position}", run_time_axes(value)[0])


def need_fixed(x: Array, axes: Collection[int]) -> None:
    for axis in run_time_axes(x):
        if axis in axes or axis - x.shape.rank in axes:
            raise _refusal(x, "an input", axis)


def _refusal(x: Array, name: str, axis: int) -> UnknownShape:
    return UnknownShape(
        f"axis {axis} of {name}, {x.dtype.name}{x.shape}, has a size that depends on data, which this op cannot take "
        f"there. {_WAY_OUT}"
    )


def as_markdown() -> str:
    """Give the table as docs/run-time-sizes.md has it."""
    groups = defaultdict(list)
    for op, row in sorted(TABLE.items()):
        groups[row.axes].append(f"`{op}`")
    lines = (f"| {axes} | {', '.join(ops)} |" for axes, ops in sorted(groups.items()))
    return "\n".join(["| Axes that may have a run-time size | Ops |", "|---|---|", *lines])
