"""Kernels that only move elements: transposes, and gathers of short runs."""

import math
from dataclasses import dataclass

import numpy as np

from tfcompile_py.ir.view import View, offset_along
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.lanes import transpose
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.rowwise import nearest_choice
from tfcompile_py.kernels.sizes import LINE, ceil_divide, even_step
from tfcompile_py.llvm.builder import Builder

SHORTEST_SIDE = 4
_BLOCK = 64  # The rows of the result that a part writes, from end to end.


@dataclass(frozen=True)
class Transposition:
    source: View  # Each axis is one run. One of them is contiguous, but not the last.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def name(self) -> str:
        return f"transpose to {'x'.join(map(str, self.shape))}"

    @property
    def flops(self) -> int:
        return 0

    def phases(self, draft: Draft, out: View) -> list[Phase]:
        rank, source = len(self.shape), draft.bind(self.source)
        along = next(axis for axis in range(rank) if source.stride(axis) == 1)
        others = [axis for axis in range(rank - 1) if axis != along]
        source, out = (view.group(others, [along], [-1]) for view in (source, out))
        batches, height, width = out.shape
        side = min(draft.lanes(out.dtype), LINE, 1 << min(height, width).bit_length() - 1)
        down, across, bits = ceil_divide(height, side), ceil_divide(width, side), np.dtype(f"u{out.dtype.itemsize}")
        in_block = even_step(down, _BLOCK // side)
        blocks = ceil_divide(down, in_block)

        def emit(b: Builder, frame: Frame) -> None:
            with b.loop(frame.end, start=frame.begin) as part, b.loop(across) as column:
                batch, block = divmod(part, blocks)
                with b.loop(b.minimum((block + 1) * in_block, down), start=block * in_block) as row:
                    # The last tile of a row or column begins early enough to end with it.
                    top, left = b.minimum(row * side, height - side), b.minimum(column * side, width - side)
                    read, written = (address(frame, view, batch, top, left).view(bits) for view in (source, out))
                    for step in range(side):  # The core foresees neither, since the rows are so many.
                        (written + (step * out.stride(1) + 2 * side)).prefetch()
                        (read + (step + side) * source.stride(2)).prefetch(2)
                    vectors = transpose([(read + step * source.stride(2)).load(side) for step in range(side)])
                    for step, vector in enumerate(vectors):
                        (written + step * out.stride(1)).store(vector)

        return [Phase(emit, batches * blocks, out.size / side * 6)]


@dataclass(frozen=True)
class Take:
    source: View  # [batch, choices, run], with contiguous runs.
    indices: View  # [count]. One out of range takes the nearest choice.

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.source.shape[0], self.indices.size, self.source.shape[2])

    @property
    def name(self) -> str:
        return f"take {'x'.join(map(str, self.shape))}"

    @property
    def flops(self) -> int:
        return 0

    def phases(self, draft: Draft, out: View) -> list[Phase]:
        (batches, count, run), (_, choices, _) = self.shape, self.source.shape
        source, indices, bits = draft.bind(self.source), draft.bind(self.indices), np.dtype(f"u{out.dtype.itemsize}")
        are_safe = self.indices.is_constant and 0 <= self.indices.buffer.min() <= self.indices.buffer.max() < choices
        roomy = 0  # So many runs have another behind them on both sides, and can be moved as whole vectors.
        if are_safe and (source.axes[1], out.axes[1]) == (((choices, run),), ((count, run),)):
            roomy = int(np.r_[self.indices.to_array()[:-1] == choices - 1, True].argmax())
        together = even_step(batches, 4)  # Rows that share the work of reading an index.

        def emit(b: Builder, frame: Frame) -> None:
            with b.loop(frame.end, start=frame.begin) as part:
                rows = [b.minimum(part * together + row, batches - 1) for row in range(together)]
                starts = [[address(frame, view, row).view(bits) for view in (source, out)] for row in rows]
                for first, stop, lanes in ((0, roomy, 1 << (run - 1).bit_length()), (roomy, count, run)):
                    with b.loop(stop, start=first) as position:
                        index = address(frame, indices, position).load()
                        choice = b.index(index) if are_safe else nearest_choice(index, choices)
                        at, to = offset_along(source.axes[1], choice), offset_along(out.axes[1], position)
                        for read, written in starts:
                            (written + to).store((read + at).load(lanes))

        return [Phase(emit, ceil_divide(batches, together), 2 * math.prod(self.shape[:2]))]
