"""Bytes on the matrix unit. Rows that one stride cannot reach are gathered first."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tfcompile_py.ir.view import Axis, Run, View, innermost, offset_along
from tfcompile_py.kernels.arithmetic import INT8, INT32, Bytes, Coding
from tfcompile_py.kernels.byte_panels import pack_bytes
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.formula import Formula
from tfcompile_py.kernels.matrix_unit import squares
from tfcompile_py.kernels.matrix_unit.squares import LEFT, RIGHT, WIDTH, Cut, Square, Squares
from tfcompile_py.kernels.output import Output
from tfcompile_py.kernels.panels import Packed
from tfcompile_py.kernels.plan import Frame
from tfcompile_py.kernels.sizes import LINE, LINE_BYTES, ceil_divide, even_step, round_up
from tfcompile_py.kernels.sums import outer_depth
from tfcompile_py.llvm import matrix_tiles
from tfcompile_py.llvm.builder import Builder, Expr, Index, Mutable, Pointer
from tfcompile_py.llvm.matrix_tiles import MOST_BYTES, MOST_ROWS
from tfcompile_py.target import Target

_QUAD = 4  # The steps of depth in one element of a panel.
_FEWEST_ROWS = 12  # In a register that is loaded in place.


def _cut(lhs: View) -> tuple[Cut, bool]:
    """Also returns whether the rows are gathered."""
    (_, m, depth), row_run, run = lhs.shape, innermost(lhs.axes[1]).size, innermost(lhs.axes[2]).size
    whole_rows = ceil_divide(m, 2 * ceil_divide(m, 2 * MOST_ROWS)) if m > MOST_ROWS else m
    steps = ceil_divide(depth, MOST_BYTES)
    rows = whole_rows if row_run == m else even_step(row_run, MOST_ROWS)
    divisor = next((size for size in range(MOST_BYTES, 0, -_QUAD) if run % size == 0), 0)
    if divisor and depth // divisor <= steps * 4 // 3 and rows >= min(_FEWEST_ROWS, whole_rows):
        return Cut(rows, divisor, depth // divisor, row_run), False
    return Cut(whole_rows, round_up(ceil_divide(depth, steps), _QUAD), steps, m), True


def cycles(target: Target, lhs: View, rhs: View, coding: Coding) -> float | None:
    """Without the epilogue. None unless they are fewer than vectors take."""
    if abs(coding.weight_zero) > 127 or lhs.shape[1] < _FEWEST_ROWS // 2:
        return None
    (cut, is_gathered), (batch, m, depth) = _cut(lhs), lhs.shape
    run, vectors, passes = innermost(lhs.axes[2]).size, ceil_divide(rhs.shape[2], LINE), 1 + bool(coding.weight_zero)
    each = cut.steps * passes * squares.MULTIPLY_CYCLES + squares.SQUARE_CYCLES / 4
    gathering = is_gathered * m * depth // run * (1 + ceil_divide(run, LINE_BYTES))
    total = batch * (m // cut.row_run * cut.in_run * vectors * each + gathering) + squares.SETUP_CYCLES
    return total if total < lhs.size // run * ceil_divide(run, _QUAD) * max(vectors + passes - 1, 2) / 2 else None


class Product(Squares):
    weights: Packed

    def __init__(
        self, draft: Draft, lhs: View, rhs: View, coding: Coding, layers: int, out: View, epilogue: Formula
    ) -> None:
        (cut, is_gathered), target, depth = _cut(lhs), draft.target, lhs.shape[2]
        self.lhs, self.padded_depth = lhs, cut.steps * cut.step_bytes
        arithmetic, padding = Bytes(coding, INT32, _QUAD, left_dtype=lhs.dtype), self.padded_depth - depth
        self.weights, self.first_sums, epilogue = pack_bytes(draft, rhs, arithmetic, depth, epilogue, padding)
        self.zero = None  # Multiplying by it too takes away the weights' zero point.
        if coding.weight_zero:
            self.zero = draft.bind(View.dense(np.full(MOST_BYTES, -coding.weight_zero, INT8), [MOST_BYTES]))
        # Few weights pass by rows that stay in the first cache. Many stay there a panel at a time, as the rows pass.
        self.are_weights_cached = self.weights.nbytes <= target.l2_bytes // 8
        room = target.l1_bytes // 3 if self.are_weights_cached else target.l2_bytes // 3
        output = Output(draft, out, epilogue)
        super().__init__(draft, cut, lhs.shape[0], output, layers, INT32, room // (2 * cut.rows * depth))
        self.gathered, self.turns = None, cut.steps
        if is_gathered:
            pitch = round_up(self.padded_depth, LINE_BYTES) | LINE_BYTES  # An odd number of lines uses every set.
            self.gathered = draft.reserve("private", (self.block * 2 * cut.rows + 1, pitch), lhs.dtype)
        draft.notes.append(
            f"product of {lhs.dtype} on the matrix unit, {'gathered' if is_gathered else 'in place'}: "
            f"{cut.steps} step(s) of {cut.rows}x{cut.step_bytes}, {self.block} square(s) to a block"
        )

    def loaded_row(self, register: Expr) -> Expr:
        """The last register of a run begins early enough to end with it."""
        b, cut = register.b, self.cut
        if self.gathered:
            return register * cut.rows
        run, within = divmod(b.minimum(register, self.registers - 1), cut.in_run)
        return run * cut.row_run + b.minimum(within * cut.rows, cut.row_run - cut.rows)

    @contextmanager
    def opened(self, b: Builder, frame: Frame) -> Iterator["_Walk"]:
        rows, nbytes = self.cut.rows, self.cut.step_bytes
        shapes = [(rows, MOST_BYTES)] * 4 + [(rows, nbytes)] * 2 + [(nbytes // _QUAD, MOST_BYTES)] * 2
        with matrix_tiles.shaped(b, shapes):
            yield _Walk(self, frame, b.variable(-1))


@dataclass(frozen=True)
class _Walk:
    product: Product
    frame: Frame
    held: Mutable  # Which block is gathered.

    def turns(self, square: Square) -> Iterator[Index]:
        p, b, frame = self.product, square.index.b, self.frame
        cut, halves = p.cut, range(p.halves)
        depths: Axis
        if p.gathered:
            first = square.index - square.within
            with b.when((key := square.matrix * p.squares + first).differs(self.held.get())):
                self.held.set(key)
                self._gather(p.gathered, square.matrix, first * (2 * cut.rows))
            starts = [address(frame, p.gathered, (square.within * 2 + half) * cut.rows) for half in halves]
            stride, depths = p.gathered.stride(0), (Run(p.padded_depth, 1),)
        else:
            starts = [address(frame, p.lhs, square.matrix, p.loaded_row(square.index * 2 + h)) for h in halves]
            stride, depths = p.lhs.stride(1), p.lhs.axes[2]
        column, in_run = square.panel * WIDTH, depths[-1].size // cut.step_bytes
        weights = p.weights.columns(frame, square.matrix, column).start

        def each_side(emit: Callable[[int], None]) -> None:
            emit(0)
            if p.sides > 1:
                with b.when(square.has_second_side):
                    emit(1)

        def begin(side: int) -> None:
            first = p.first_sums.columns(frame, square.matrix, column + side * LINE).start
            for half in halves:
                matrix_tiles.load(2 * half + side, first, 0)

        each_side(begin)
        with outer_depth(b, depths) as (offset, count), b.loop(in_run) as k:
            step = k + count * in_run

            def add(side: int) -> None:
                start = weights + (step * (cut.step_bytes // _QUAD * LINE) + side * p.weights.line_stride)
                matrix_tiles.load(RIGHT + side, start, LINE, p.are_weights_cached and p.block == 1)
                for half in halves:
                    with b.when(square.has_second_half if half and p.output.epilogue.lives else b.constant(1, bool)):
                        if not side:
                            left = starts[half] + (offset + k * cut.step_bytes)
                            matrix_tiles.load(LEFT + half, left, stride, not p.are_weights_cached)
                        matrix_tiles.multiply_add(b, 2 * half + side, LEFT + half, RIGHT + side, p.lhs.dtype)

            each_side(add)
            if p.zero:
                matrix_tiles.load(RIGHT, address(frame, p.zero), 0)
                for side in range(p.sides):
                    for half in halves:
                        matrix_tiles.multiply_add(b, 2 * half + side, LEFT + half, RIGHT, p.lhs.dtype)
            yield step

    def leave(self, register: int, place: Pointer) -> None:
        matrix_tiles.store(register, place, WIDTH)

    def _gather(self, gathered: View, matrix: Expr, first: Expr) -> None:
        """Each run's last vector ends in zeros, which the next run overwrites or the padded depth keeps."""
        p, b, frame, depths = self.product, matrix.b, self.frame, self.product.lhs.axes[2]
        size, depth = innermost(depths).size, p.lhs.shape[2]
        whole, rest = divmod(size, LINE_BYTES)
        start = address(frame, p.lhs, matrix)
        with b.loop(b.minimum(p.m - first, p.block * 2 * p.cut.rows)) as row:
            source, place = start + offset_along(p.lhs.axes[1], first + row), address(frame, gathered, row)
            with outer_depth(b, depths) as (offset, count):
                if whole:
                    with b.loop(whole * LINE_BYTES, step=LINE_BYTES) as at:
                        (place + count * size + at).store((source + offset + at).load(LINE_BYTES))
                if rest:
                    mask, last = b.first_lanes(rest, max(1 << (rest - 1).bit_length(), 16)), whole * LINE_BYTES
                    (place + count * size + last).store((source + offset + last).load_where(mask))
            if p.zero and p.padded_depth > depth:
                b.clear(place + depth, p.padded_depth - depth)
