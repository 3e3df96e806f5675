"""Concatenation without copies: each piece's kernel writes straight to its place in the result."""

import itertools
from dataclasses import dataclass

from tfcompile_py.ir.view import View
from tfcompile_py.kernels.draft import Draft
from tfcompile_py.kernels.phases import side_by_side
from tfcompile_py.kernels.plan import Phase
from tfcompile_py.kernels.task import Task


@dataclass(frozen=True)
class Concatenation:
    shape: tuple[int, ...]
    axis: int
    pieces: tuple[tuple[int, Task], ...]  # The size of each along the axis, and what computes it.

    @property
    def name(self) -> str:
        return " | ".join(task.name for _, task in self.pieces)

    @property
    def flops(self) -> int:
        return sum(task.flops for _, task in self.pieces)

    def phases(self, draft: Draft, out: View) -> list[Phase]:
        start, sequences = 0, []
        for size, task in self.pieces:
            sequences.append(task.phases(draft, out.take(self.axis, start, size).reshape(task.shape)))
            start += size
        return [side_by_side([phase for phase in phases if phase]) for phases in itertools.zip_longest(*sequences)]
