"""The product of bytes on a unit that multiplies whole matrices. It reads the same panels as the vector product.

A part is a square of two registers of rows by two of columns. Its sums go through memory, and the vector unit
finishes them while the matrix unit works on the next square. Rows that one stride cannot reach are gathered first.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tfcompile_py.ir.view import Axis, Run, View, innermost, offset_along
from tfcompile_py.kernels.arithmetic import INT8, INT32, Bytes, Coding
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.formula import Formula
from tfcompile_py.kernels.output import Output, Place
from tfcompile_py.kernels.panels import Packed, first_sums
from tfcompile_py.kernels.phases import extents
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.sizes import LINE, LINE_BYTES, ceil_divide, even_step, round_up
from tfcompile_py.kernels.sums import outer_depth
from tfcompile_py.llvm import matrix_tiles
from tfcompile_py.llvm.builder import Builder, Expr, Index
from tfcompile_py.llvm.matrix_tiles import MOST_BYTES, MOST_ROWS

_QUAD = 4  # The steps of depth in one element of a panel.
_WIDTH = 2 * LINE
_LEFT, _RIGHT = 4, 6  # The first of two registers each. The four before them hold the sums.
_FEWEST_ROWS = 12  # In a register that is loaded in place.
_STEP_CYCLES = 16
_SQUARE_CYCLES = 100
_SETUP_CYCLES = 300
_ROWS_PER_THREAD = 64


@dataclass(frozen=True)
class _Cut:
    """How the left operand is cut into registers."""

    rows: int
    depth: int
    steps: int
    row_run: int  # The rows that one stride reaches.
    is_gathered: bool


def _cut(lhs: View) -> _Cut:
    (_, m, depth), row_run, run = lhs.shape, innermost(lhs.axes[1]).size, innermost(lhs.axes[2]).size
    whole_rows = ceil_divide(m, 2 * ceil_divide(m, 2 * MOST_ROWS)) if m > MOST_ROWS else m
    rows = whole_rows if row_run == m else even_step(row_run, MOST_ROWS)
    steps = ceil_divide(depth, MOST_BYTES)
    divisor = next((size for size in range(MOST_BYTES, 0, -_QUAD) if run % size == 0), 0)
    if divisor and depth // divisor <= steps * 4 // 3 and rows >= min(_FEWEST_ROWS, whole_rows):
        return _Cut(rows, divisor, depth // divisor, row_run, False)
    return _Cut(whole_rows, round_up(ceil_divide(depth, steps), _QUAD), steps, m, True)


def suits(draft: Draft, lhs: View, rhs: View, coding: Coding) -> bool:
    is_able = draft.target.has("amx-int8") and coding.sums == INT32 and rhs.is_constant
    if not is_able or abs(coding.weight_zero) > 127 or lhs.stride(2) != 1 or lhs.shape[1] < _FEWEST_ROWS // 2:
        return False
    run, vectors = innermost(lhs.axes[2]).size, ceil_divide(rhs.shape[2], LINE) + bool(coding.weight_zero)
    return _cycles(lhs, rhs, coding) < lhs.size // run * ceil_divide(run, _QUAD) * max(vectors, 2) / 2


def _cycles(lhs: View, rhs: View, coding: Coding) -> float:
    """Without the epilogue."""
    cut, (batch, m, depth) = _cut(lhs), lhs.shape
    registers = m // cut.row_run * ceil_divide(cut.row_run, cut.rows) * ceil_divide(rhs.shape[2], LINE)
    passes = 2 if coding.weight_zero else 1
    run = innermost(lhs.axes[2]).size
    gathering = cut.is_gathered * m * depth // run * (1 + ceil_divide(run, LINE_BYTES))
    return batch * (registers * (cut.steps * passes * _STEP_CYCLES + _SQUARE_CYCLES / 4) + gathering) + _SETUP_CYCLES


def multiply(draft: Draft, lhs: View, rhs: View, coding: Coding, out: View, epilogue: Formula) -> Phase:
    kernel = _Product(draft, lhs, rhs, coding, out, epilogue)
    finishing = out.size / LINE * epilogue.instructions / 3
    return Phase(kernel.emit, kernel.parts, _cycles(lhs, rhs, coding) + finishing)


class _Product:
    def __init__(self, draft: Draft, lhs: View, rhs: View, coding: Coding, out: View, epilogue: Formula) -> None:
        self.lhs, self.cut = lhs, _cut(lhs)
        cut, target, (batch, self.m, depth), self.n = self.cut, draft.target, lhs.shape, rhs.shape[2]
        arithmetic, self.padded_depth = Bytes(coding, INT32, _QUAD, left_dtype=lhs.dtype), cut.steps * cut.depth
        self.rhs = Packed(draft, _deepened(rhs, self.padded_depth), arithmetic, self.padded_depth)
        bias, epilogue = epilogue.split_bias()
        self.first_sums = Packed(draft, first_sums(rhs, arithmetic, bias))
        self.output = Output(draft, out, epilogue)
        self.zero = None  # Multiplying by it too takes away the weights' zero point.
        if coding.weight_zero:
            self.zero = draft.bind(View.dense(np.full(MOST_BYTES, -coding.weight_zero, INT8), [MOST_BYTES]))

        self.in_run = ceil_divide(cut.row_run, cut.rows)
        self.registers = self.m // cut.row_run * self.in_run
        self.halves = min(self.registers, 2)
        self.squares, self.panels = ceil_divide(self.registers, 2), ceil_divide(self.n, _WIDTH)
        self.lead = target.l2_bytes // 8
        # Few weights pass by rows that stay in the first cache. Many stay there a panel at a time, as the rows pass.
        self.weights_pass = self.rhs.nbytes <= self.lead
        room = target.l1_bytes // 3 if self.weights_pass else target.l2_bytes // 3
        self.block = even_step(self.squares, room // (2 * cut.rows * depth))
        if batch == 1 and self.m >= _ROWS_PER_THREAD * draft.threads:
            self.block = ceil_divide(self.squares, round_up(ceil_divide(self.squares, self.block), draft.threads))
        self.blocks = ceil_divide(self.squares, self.block)
        self.parts = batch * self.blocks * self.panels * self.block
        self.prefetches = batch == 1
        self.sums = draft.reserve("private", (3 * MOST_ROWS, _WIDTH), INT32)
        if cut.is_gathered:
            pitch = round_up(self.padded_depth, LINE_BYTES) | LINE_BYTES  # An odd number of lines uses every set.
            self.gathered = draft.reserve("private", (self.block * 2 * cut.rows + 1, pitch), lhs.dtype)
        draft.notes.append(
            f"product of {lhs.dtype} on the matrix unit, {'gathered' if cut.is_gathered else 'in place'}: "
            f"{cut.steps} step(s) of {cut.rows}x{cut.depth}, {self.block} square(s) to a block"
        )

    def emit(self, b: Builder, frame: Frame) -> None:
        cut = self.cut
        shapes = [(cut.rows, MOST_BYTES)] * 4 + [(cut.rows, cut.depth)] * 2 + [(cut.depth // _QUAD, MOST_BYTES)] * 2
        waiting, held = _Waiting(self, b, frame), b.variable(-1)
        with matrix_tiles.shaped(b, shapes), b.loop(frame.end, start=frame.begin) as part:
            rest, within = divmod(part, self.block)
            whole_block, panel = divmod(rest, self.panels)
            batch, block = divmod(whole_block, self.blocks)
            square = block * self.block + within
            is_used = self.output.finisher.is_used(frame, batch, self._first_row(square * 2), count=2 * cut.rows)
            with b.when((square < self.squares) & is_used):
                if cut.is_gathered:
                    with b.when(whole_block.differs(held.get())):
                        held.set(whole_block)
                        self._gather(frame, batch, block * (self.block * 2 * cut.rows))
                self._square(frame, waiting, part, batch, square, within, panel)
        waiting.finish(waiting.end.get())

    def _first_row(self, register: Expr) -> Expr:
        run, within = divmod(register, self.in_run)
        return register.b.minimum(run * self.cut.row_run + within * self.cut.rows, self.m)

    def _loaded_row(self, register: Expr) -> Expr:
        """The last register of a run begins early enough to end with it."""
        b, cut = register.b, self.cut
        if cut.is_gathered:
            return register * cut.rows
        run, within = divmod(b.minimum(register, self.registers - 1), self.in_run)
        return run * cut.row_run + b.minimum(within * cut.rows, cut.row_run - cut.rows)

    def _square(
        self, frame: Frame, waiting: "_Waiting", part: Expr, batch: Expr, square: Expr, within: Expr, panel: Expr
    ) -> None:
        b, cut, halves = part.b, self.cut, range(self.halves)
        rows, column = [self._loaded_row(square * 2 + half) for half in halves], panel * _WIDTH
        depths: Axis
        if cut.is_gathered:
            starts = [address(frame, self.gathered, (within * 2 + half) * cut.rows) for half in halves]
            stride, depths = self.gathered.stride(0), (Run(self.padded_depth, 1),)
        else:
            starts = [address(frame, self.lhs, batch, row) for row in rows]
            stride, depths = self.lhs.stride(1), self.lhs.axes[2]
        weights, first = self.rhs.columns(frame, batch, column).start, self._first_row(square * 2)
        across, in_run = ceil_divide(min(self.n, _WIDTH), LINE), depths[-1].size // cut.depth
        has_second = column + LINE < self.n

        def each_side(emit: Callable[[int], None]) -> None:
            emit(0)
            if across > 1:
                with b.when(has_second):
                    emit(1)

        def begin(side: int) -> None:
            for half in halves:
                matrix_tiles.load(2 * half + side, self.first_sums.columns(frame, batch, column + side * LINE).start, 0)

        each_side(begin)
        with outer_depth(b, depths) as (offset, count), b.loop(in_run) as k:
            step = k + count * in_run

            def add(side: int) -> None:
                start = weights + (step * (cut.depth // _QUAD * LINE) + side * self.rhs.line_stride)
                matrix_tiles.load(_RIGHT + side, start, LINE, self.weights_pass and self.block == 1)
                for half in halves:
                    if not side:
                        left = starts[half] + (offset + k * cut.depth)
                        matrix_tiles.load(_LEFT + half, left, stride, not self.weights_pass)
                    matrix_tiles.multiply_add(b, 2 * half + side, _LEFT + half, _RIGHT + side, self.lhs.dtype)

            each_side(add)
            if self.zero:
                matrix_tiles.load(_RIGHT, address(frame, self.zero), 0)
                for side in range(across):
                    for half in halves:
                        matrix_tiles.multiply_add(b, 2 * half + side, _LEFT + half, _RIGHT, self.lhs.dtype)
            self._prefetch(frame, part, step)
            waiting.finish_share(step + 1, cut.steps)

        def leave(side: int) -> None:
            for half, row in enumerate(rows):
                matrix_tiles.store(
                    2 * half + side, address(frame, self.sums, row - first + MOST_ROWS, side * LINE), _WIDTH
                )

        each_side(leave)
        waiting.add(batch, panel, first, self._first_row(square * 2 + 2))

    def _prefetch(self, frame: Frame, part: Expr, step: Expr) -> None:
        """Weights lie in the order of their use, so a lead that passes the last of them serves the next layer."""
        if not self.prefetches:
            return
        parts = self.parts
        if self.output.epilogue.lives:  # Only the first square of each panel is sure to run.
            part, parts = divmod(divmod(part, self.block)[0], self.panels)[1], self.panels
        step, share = part * self.cut.steps + step, ceil_divide(self.rhs.nbytes, parts * self.cut.steps)
        start = address(frame, self.rhs.view).view(np.uint8) + self.lead + step * share
        for ahead in range(0, share, LINE_BYTES):
            (start + ahead).prefetch(2)

    def _gather(self, frame: Frame, batch: Expr, first: Expr) -> None:
        """Each run's last vector ends in zeros, which the next run overwrites or the padded depth keeps."""
        b, depths = batch.b, self.lhs.axes[2]
        size, depth = innermost(depths).size, self.lhs.shape[2]
        whole, rest = divmod(size, LINE_BYTES)
        matrix = address(frame, self.lhs, batch)
        with b.loop(b.minimum(self.m - first, self.block * 2 * self.cut.rows)) as row:
            source, place = matrix + offset_along(self.lhs.axes[1], first + row), address(frame, self.gathered, row)
            with outer_depth(b, depths) as (offset, count):
                if whole:
                    with b.loop(whole * LINE_BYTES, step=LINE_BYTES) as at:
                        (place + count * size + at).store((source + offset + at).load(LINE_BYTES))
                if rest:
                    mask, last = b.first_lanes(rest, max(1 << (rest - 1).bit_length(), 16)), whole * LINE_BYTES
                    (place + count * size + last).store((source + offset + last).load_where(mask))
            if self.zero and self.padded_depth > depth:
                b.clear(place + depth, self.padded_depth - depth)


def _deepened(rhs: View, depth: int) -> View:
    if depth == rhs.shape[1]:
        return rhs
    is_repeated = not any(run.stride for run in rhs.axes[0])
    matrices = (replace(rhs, axes=((), *rhs.axes[1:])) if is_repeated else rhs).to_array()
    padded = np.pad(matrices, [(0, 0), (0, depth - rhs.shape[1]), (0, 0)])
    return View.of_array(np.broadcast_to(padded, (rhs.shape[0], *padded.shape[1:])))


class _Waiting:
    """The square whose sums wait for the epilogue."""

    def __init__(self, product: _Product, b: Builder, frame: Frame) -> None:
        self.product, self.b, self.frame = product, b, frame
        self.batch, self.panel, self.first, self.next, self.end = (b.variable(0) for _ in range(5))

    def add(self, batch: Expr, panel: Expr, first: Expr, end: Expr) -> None:
        variables = (self.batch, self.panel, self.first, self.next, self.end)
        for variable, value in zip(variables, (batch, panel, first, first, end), strict=True):
            variable.set(value)

    def finish_share(self, step: Index, steps: int) -> None:
        rows = ceil_divide(self.product.halves * self.product.cut.rows, steps)
        self.finish(self.b.minimum(self.first.get() + step * rows, self.end.get()))

    def finish(self, stop: Expr) -> None:
        b, product, output = self.b, self.product, self.product.output
        column = self.panel.get() * _WIDTH
        for width in extents(b, self.panel.get(), product.n, _WIDTH):
            together = max(output.finisher.together, min(output.epilogue.strands, 4), 2) // ceil_divide(width, LINE)
            with b.loop(stop, start=self.next.get(), step=together) as top:
                with b.when(output.finisher.is_used(self.frame, self.batch.get(), top, count=together)):
                    rows = (top + down for down in range(together))
                    output.finisher.store([place for row in rows for place in self._places(row, column, width)])
                self.next.set(top + together)

    def _places(self, row: Expr, column: Expr, width: int) -> list[Place]:
        output = self.product.output
        row = self.b.minimum(row, self.end.get() - 1)  # Past the end, the last row is made again.
        pointers = output.row(self.frame, self.batch.get(), row)
        sums = address(self.frame, self.product.sums, row - self.first.get() + MOST_ROWS)
        return [output.place(pointers, column, at, (sums + at).load(LINE), width - at) for at in range(0, width, LINE)]
