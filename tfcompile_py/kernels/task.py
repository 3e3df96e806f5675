"""What `claims` hands to the kernel generators."""

from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, Protocol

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


def views_in(item: Any) -> Iterator[View]:
    """All the views that a task holds."""
    if isinstance(item, View):
        yield item
    elif is_dataclass(item) or isinstance(item, tuple):
        for member in item if isinstance(item, tuple) else vars(item).values():
            yield from views_in(member)


@dataclass(frozen=True)
class Claim:
    """A task, and the order in which its claimed op passes the values that it views."""

    task: Task
    operands: tuple[Value, ...]
    dtype: np.dtype  # Of the result.
    overwrites: int | None = None  # The operand whose memory the result takes.

    def plan(self, target: Target, threads: int = 1) -> Plan:
        draft = Draft(target, threads, self.operands)
        phases = self.task.phases(draft, View.dense(Area("results", self.dtype), self.task.shape))
        plan = draft.finish(self.task.name, phases, self.task.flops)
        found = lead(self.task, self.dtype) if target.is_microcontroller and threads == 1 else None
        if found and isinstance(found[0].buffer, Value):
            return replace(plan, leads={self.operands.index(found[0].buffer): found[1]})
        return plan
