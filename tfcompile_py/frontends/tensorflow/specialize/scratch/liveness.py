"""Find the ops, branches and loop variables that the results and the writes to variables need."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tfcompile_py.errors import GraphError
from tfcompile_py.frontends.tensorflow.specialize.scratch.registry import rejected_types, xla_kernels
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import (
    OPAQUE_DTYPES,
    Block,
    Branches,
    InvalidNode,
    Repetition,
    Step,
    Trace,
    UnknownShape,
)
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

ARGUMENT_OPS = ("Placeholder", "PlaceholderV2", "VarHandleOp")


@dataclass(frozen=True)
class Problem:
    """Why one node cannot be compiled."""

    node: str
    op: str
    reason: str

    def __str__(self) -> str:
        return f"node '{self.node}' ({self.op}): {self.reason}"


class Liveness:
    def __init__(self, trace: Trace, results: Iterable[tf.Tensor]) -> None:
        self.trace = trace
        self.steps: set[Step | Branches | Repetition] = set()
        self.positions: dict[Branches | Repetition, set[int]] = defaultdict(set)  # The outputs that are needed.
        pending = [*map(trace.step_of, results), *_effects(trace.root)]
        while pending:
            step = pending.pop()
            if step not in self.steps:
                self.steps.add(step)
                pending += self._needs(step)

    def _needs(self, step: Step | Branches | Repetition) -> list[Step | Branches | Repetition]:
        step_of = self.trace.step_of
        if isinstance(step, Branches):
            return [step_of(step.selector), *(effect for block in step.blocks for effect in _effects(block))]
        if isinstance(step, Repetition):
            return [*map(step_of, step.condition.results), *_effects(step.body)]
        if step.owner is None:
            return [*map(step_of, step.inputs)]
        owner, position = step.owner
        self.positions[owner].add(position)
        columns = (
            [block.results for block in owner.blocks]
            if isinstance(owner, Branches)
            else [owner.initial, owner.body.results]
        )
        # A refusal may lead into an abandoned trace of a loop body, which has no results.
        return [owner, *(step_of(column[position]) for column in columns if column)]

    def check_sizes(self) -> None:
        """XLA would spend minutes, or all memory, on an oversized tensor before anything later could object."""
        for step in self.trace.steps.values():
            for tensor in step.op.outputs if step in self.steps else ():
                if tensor.shape.is_fully_defined() and tensor.dtype not in OPAQUE_DTYPES:
                    shape = tensor.shape.as_list()
                    subject = f"a result of node '{step.origin.node}' ({step.origin.op}), {tensor.dtype.name}{shape},"
                    self.trace.limits.check("tensor_bytes", math.prod(filter(None, shape)) * tensor.dtype.size, subject)

    def problems(self) -> list[Problem]:
        """List the needed nodes that cannot be compiled. Raises GraphError if the first is invalid."""
        problems: dict[str, Problem] = {}
        for step in self.trace.steps.values():
            if step not in self.steps or not (reason := _reason(step)):
                continue
            problem = Problem(step.origin.node, step.origin.op, reason)
            if isinstance(step.refusal, InvalidNode) and not problems:
                raise GraphError(f"{problem} Check the shapes of the feeds.")
            if not (problems and isinstance(step.refusal, InvalidNode | UnknownShape)):
                problems.setdefault(problem.node, problem)
        return list(problems.values())


def _effects(block: Block) -> list[Step | Branches | Repetition]:
    return [step for step in block.steps if step.has_effects]


def _reason(step: Step) -> str:
    if step.refusal is not None:
        return str(step.refusal)
    if step.op.type in ARGUMENT_OPS or step.literal is not None:
        return ""
    if not xla_kernels(step.op.type):
        return "neither XLA nor tfcompile-py implements this op."
    if types := rejected_types(step.op):
        return f"XLA does not implement {step.op.type} for {' and '.join(types)}. Cast its inputs to another type."
    return ""
