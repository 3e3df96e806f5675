"""The structured form of a graph. A region may use the tensors of the regions around it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfcompile_py.errors import GraphError


class Output(NamedTuple):
    node: str
    port: int = 0


@dataclass(eq=False)
class Node:
    name: str
    op: str
    inputs: list[Output]
    controls: list[str] = field(default_factory=list)
    definition: Any = None  # The NodeDef, for its attributes.
    stateful: bool = False  # Whether it matters how often it runs.
    loop: "Loop | None" = None  # Set on the one node that stands for a whole frame.

    @property
    def dependencies(self) -> list[str]:
        return [*(source.node for source in self.inputs), *self.controls]

    def __str__(self) -> str:
        return f"node '{self.name}' ({self.op})"


@dataclass(eq=False)
class Region:
    parameters: Sequence[Output]
    steps: list["Node | Choice | Conditional"]  # In an order in which they can run.
    results: Sequence[Output]


@dataclass(eq=False)
class Choice:
    """A Merge whose one live input is known."""

    name: str
    source: Output
    position: int


@dataclass(eq=False)
class Conditional:
    """Defines the tensors that both of its branches have as results."""

    name: str
    predicate: Output
    if_true: Region
    if_false: Region


@dataclass(eq=False)
class Loop:
    """Its node's inputs are the first values of the regions' parameters, and its outputs are the last."""

    name: str
    condition: Region
    body: Region


class CycleError(GraphError):
    """Nodes depend on each other other than through a loop's NextIteration."""


def ordered(roots: Iterable[str], dependencies: Callable[[str], Iterable[str]]) -> list[str]:
    """List the roots and all that they depend on, each after its dependencies."""
    order: list[str] = []
    finished: dict[str, bool] = {}
    stack = [("", iter(roots))]
    while stack:
        name, remaining = stack[-1]
        dependency = next(remaining, None)
        if dependency is None:
            stack.pop()
            finished[name] = True
            order.append(name)
        elif dependency not in finished:
            finished[dependency] = False
            stack.append((dependency, iter(dependencies(dependency))))
        elif not finished[dependency]:
            raise CycleError(
                f"node '{name}' is on a cycle through '{dependency}'. Only a loop's edge from NextIteration "
                "to Merge may close a cycle; export the graph again."
            )
    return order[:-1]
