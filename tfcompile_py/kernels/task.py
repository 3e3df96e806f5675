"""What `claims` hands to the kernel generators."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from tfcompile_py.ir import Value
from tfcompile_py.ir.view import View
from tfcompile_py.kernels.draft import Area, Draft
from tfcompile_py.kernels.overlap import lead
from tfcompile_py.kernels.plan import Phase, Plan
from tfcompile_py.target import Target


class Task(Protocol):
    """A computation with one result, described without regard to the target."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def name(self) -> str: ...

    @property
    def flops(self) -> int: ...

    def phases(self, draft: Draft, out: View) -> list[Phase]:
        """Code that writes the result to `out`, a bound view of `shape` whose last axis is contiguous."""
        ...


@dataclass(frozen=True)
class Claim:
    """A task, and the order in which its claimed op passes the values that it views."""

    task: Task
    operands: tuple[Value, ...]
    dtype: np.dtype  # Of the result.

    def plan(self, target: Target, threads: int = 1) -> Plan:
        draft = Draft(target, threads, self.operands)
        phases = self.task.phases(draft, View.dense(Area("results", self.dtype), self.task.shape))
        plan = draft.finish(self.task.name, phases, self.task.flops)
        found = lead(self.task, self.dtype) if target.is_microcontroller and threads == 1 else None
        if found and isinstance(found[0].buffer, Value):
            return replace(plan, leads={self.operands.index(found[0].buffer): found[1]})
        return plan
