"""Matmul of any batch, transposition and mix of constant and fed operands."""

import math
from dataclasses import dataclass

from tfcompile_py.ir.view import View
from tfcompile_py.kernels.arithmetic import Coding
from tfcompile_py.kernels.draft import Draft
from tfcompile_py.kernels.formula import Formula
from tfcompile_py.kernels.plan import Phase
from tfcompile_py.kernels.product import multiply


@dataclass(frozen=True)
class Matmul:
    lhs: View  # [batch, m, depth]
    rhs: View  # [batch, depth, n]
    coding: Coding
    epilogue: Formula
    trip: View | None = None  # The counter of the loop around it.

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.lhs.shape[:2], self.rhs.shape[2])

    @property
    def name(self) -> str:
        batch, m, depth = self.lhs.shape
        return f"matmul {f'{batch} of ' if batch > 1 else ''}{m}x{depth}x{self.shape[2]}"

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.shape) * self.lhs.shape[2]

    def phases(self, draft: Draft, out: View) -> list[Phase]:
        return [multiply(draft, self.lhs, self.rhs, self.coding, out, self.epilogue, self.trip)]
