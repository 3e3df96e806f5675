"""The right operand of a product of bytes, and the sums that the product starts from.

Constants are packed at compile time. A fed operand is packed in the same way before the product begins.
"""

import numpy as np

from tfcompile_py.ir.view import View, offset_along
from tfcompile_py.kernels.arithmetic import INT8, INT32, Bytes
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.formula import Formula
from tfcompile_py.kernels.panels import Packed, for_each_matrix, panel_columns
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.sizes import LINE, ceil_divide
from tfcompile_py.llvm.builder import Builder, Expr, Pointer


def pack_bytes(
    draft: Draft, rhs: View, arithmetic: Bytes, run: int, epilogue: Formula, padding: int = 0
) -> tuple[Packed, Packed, Formula]:
    """The panels, with `padding` zeros after the depth; the first sums; and the epilogue without the bias in those."""
    if not rhs.is_constant:
        packer = _Packer(draft, draft.bind(rhs), arithmetic, padding)
        draft.preparations.append(Phase(packer.emit, packer.parts, rhs.size / 4))
        return packer.panels, packer.first_sums, epilogue
    bias, epilogue = epilogue.split_bias()

    def first_sums(weights: np.ndarray) -> np.ndarray:
        """The bias, less what the left operand's zero point will add."""
        totals = weights.sum(axis=1, keepdims=True, dtype=np.int64) - int(arithmetic.coding.weight_zero) * rhs.shape[1]
        return (bias - arithmetic.left_zero * totals).astype(np.int32)

    padded = for_each_matrix(rhs, lambda x: np.pad(x, [(0, 0), (0, padding), (0, 0)])) if padding else rhs
    sums = Packed(draft, for_each_matrix(rhs, first_sums))
    return Packed(draft, padded, arithmetic, run + padding), sums, epilogue


class _Reserved(Packed):
    def __init__(self, draft: Draft, shape: tuple[int, int, int, int], dtype: np.dtype) -> None:
        _, _, depth, self.line = shape
        whole = draft.reserve("scratch", shape, dtype)
        self.view, self.line_stride = whole.group([0], [1, 3]), depth * self.line
        self.nbytes, self.matrix_bytes = whole.nbytes, whole.nbytes // shape[0]


class _Packer:
    """For signed bytes without a zero point, whose depth is one run of the left operand. A part is a panel."""

    def __init__(self, draft: Draft, rhs: View, arithmetic: Bytes, padding: int) -> None:
        self.rhs, self.arithmetic, (batch, self.depth, self.n) = rhs, arithmetic, rhs.shape
        self.line, self.steps = panel_columns(draft, arithmetic), ceil_divide(self.depth + padding, arithmetic.depth)
        self.gap = -(self.depth + padding) % arithmetic.depth  # The zeros before the last steps.
        self.across, sums_line = ceil_divide(self.n, self.line), panel_columns(draft, None)
        self.parts = batch * self.across
        self.panels = _Reserved(draft, (batch, self.across, self.steps, self.line), arithmetic.packed)
        self.first_sums = _Reserved(
            draft, (batch, ceil_divide(self.across * self.line, sums_line), 1, sums_line), INT32
        )

    def emit(self, b: Builder, frame: Frame) -> None:
        together, line, (_, depths, columns) = self.arithmetic.depth, self.line, self.rhs.axes
        whole = self.depth // together
        with b.loop(frame.end, start=frame.begin) as part:
            batch, panel = divmod(part, self.across)
            first, matrix = panel * line, address(frame, self.rhs, batch)
            place = self.panels.columns(frame, batch, first).start.view(INT8)
            b.clear(place, self.steps * line * together)
            done, width = b.variable(0), b.minimum(self.n - first, line)
            if line == LINE and columns == ((self.n, 1),):
                with b.when(width.equals(line)), b.loop(whole) as step:
                    rows = [matrix + offset_along(depths, step * together + row) + first for row in range(together)]
                    packed = self.arithmetic.interleave([row.load(line) for row in rows])
                    (place + step * (line * together)).store(packed.view(INT8))
                    done.set(whole * together)
            elif depths == ((self.depth, 1),):
                with b.loop(width) as column, b.loop(whole) as step:
                    source = matrix + offset_along(columns, first + column) + step * together
                    (place + (step * line + column) * together).store(source.load(together))
                done.set(whole * together)
            with b.loop(self.depth, start=done.get()) as depth, b.loop(width) as column:
                step, within = divmod(b.select(depth < whole * together, depth, depth + self.gap), together)
                element = matrix[offset_along(depths, depth) + offset_along(columns, first + column)]
                place[(step * line + column) * together + within] = element
            self._sum(place, self.first_sums.columns(frame, batch, first).start)

    def _sum(self, panel: Pointer, sums: Pointer) -> None:
        b, together, size = panel.b, self.arithmetic.depth, self.arithmetic.depth * self.line
        total = b.variable(b.constant(0, INT32, size))
        with b.loop(self.steps if self.arithmetic.left_zero else 0) as step:
            total.set(total.get() + (panel + step * size).load(size).astype(INT32))
        by_step: list[Expr] = [total.get().shuffle(range(step, size, together)) for step in range(together)]
        sums.store(sum(by_step[1:], by_step[0]) * -self.arithmetic.left_zero)
