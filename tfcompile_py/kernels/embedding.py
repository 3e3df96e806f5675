"""Rows of a constant table, widened as they are read.

A table that a matmul also multiplies with, or that holds nibbles, is read from the matmul's packed panels, where each
row is a column. The object then holds it once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tfcompile_py.ir.view import View
from tfcompile_py.kernels.arithmetic import Coding, choose_arithmetic
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.formula import Formula
from tfcompile_py.kernels.output import Output
from tfcompile_py.kernels.panels import Packed, scales_by_group
from tfcompile_py.kernels.phases import extents
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.rowwise import nearest_choice
from tfcompile_py.kernels.sizes import ceil_divide
from tfcompile_py.llvm.builder import Builder, Expr, Pointer
from tfcompile_py.llvm.short_floats import convert


@dataclass(frozen=True)
class Embedding:
    indices: View  # [count]. One out of range takes the nearest row.
    table: View  # [1, width, rows]: transposed, as a matmul's right operand.
    coding: Coding
    epilogue: Formula
    tied: Coding | None = None  # Of the matmul that shares the table.

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.indices.size, self.table.shape[1])

    @property
    def name(self) -> str:
        return f"embedding {self.indices.size} of {self.table.shape[2]}x{self.table.shape[1]}"

    @property
    def flops(self) -> int:
        return 0

    def phases(self, draft: Draft, out: View) -> list[Phase]:
        kernel = _EmbeddingKernel(draft, self, out)
        return [Phase(kernel.emit, self.indices.size, out.size * (2 if kernel.panels else 0.2))]


class _EmbeddingKernel:
    def __init__(self, draft: Draft, task: Embedding, out: View) -> None:
        self.sums, self.lanes = task.coding.sums, draft.lanes(task.coding.sums)
        _, self.width, self.rows = task.table.shape
        self.indices, self.output = draft.bind(task.indices), Output(draft, out, task.epilogue)
        scales = task.coding.scales and scales_by_group(task.coding.scales)
        self.scales = Packed(draft, scales) if scales else None
        self.group = self.width // max(scales.shape[1] - 1, 1) if scales else self.width
        is_tied_to_bytes = task.tied and task.tied.sums.kind == "i" and not task.coding.weight_zero
        choose = partial(choose_arithmetic, draft.target, left=np.dtype(np.uint8), weights=task.table, run=self.group)
        as_bytes = choose(Coding(np.dtype(np.int32)))
        self.arithmetic = as_bytes if is_tied_to_bytes and self.group % as_bytes.depth == 0 else choose(task.coding)
        self.panels = None
        if task.tied or self.arithmetic.depth > 1 or self.group < self.width:
            self.panels = Packed(draft, task.table, self.arithmetic, self.group)
        else:
            rows = np.ascontiguousarray(task.table.to_array()[0].T)
            self.table = draft.bind(View.dense(rows.reshape(-1), rows.shape))

    def emit(self, b: Builder, frame: Frame) -> None:
        with b.loop(frame.end, start=frame.begin) as position:
            index = address(frame, self.indices, position).load()
            row, out = nearest_choice(index, self.rows), self.output.row(frame, position)
            with b.loop(self.width // self.group) as group:
                scale = convert(self._entry(frame, self.scales, row, group).load(), self.sums) if self.scales else None
                if self.panels:
                    self._unpack(partial(self._entry, frame, self.panels, row), group, scale, out)
                else:
                    self._copy(address(frame, self.table, row), scale, out)

    def _entry(self, frame: Frame, panels: Packed, row: Expr, position: Expr) -> Pointer:
        return panels.columns(frame, 0, row).start + position * panels.line

    def _unpack(self, entry: Callable[[Expr], Pointer], group: Expr, scale: Expr | None, out: list[Pointer]) -> None:
        depth = self.arithmetic.depth
        with group.b.loop(self.group // depth) as step:
            position = group * (self.group // depth) + step
            packed = entry(position).load(1)
            for within in range(depth):
                value = convert(self.arithmetic.weight(packed, within), self.sums)
                self.output.store(out, position * depth + within, value if scale is None else value * scale, 1)

    def _copy(self, row: Pointer, scale: Expr | None, out: list[Pointer]) -> None:
        with row.b.loop(ceil_divide(self.width, self.lanes)) as vector:
            for count in extents(row.b, vector, self.width, self.lanes):
                value = self.arithmetic.weight((row + vector * self.lanes).load(self.lanes, count), 0)
                self.output.store(out, vector * self.lanes, value if scale is None else value * scale, count)
