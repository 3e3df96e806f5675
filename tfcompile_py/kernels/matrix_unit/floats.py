"""Float32 on the matrix unit. Both operands are split into pieces as they are needed, so weights are stored as ever.

Few weights are split once, before the product, and pass by each square of rows. Many are split a panel at a time, and
a block of rows passes by them. The next rows and the next panel are split while the present ones are multiplied.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tfcompile_py.ir.view import View
from tfcompile_py.kernels.arithmetic import Coding
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.formula import Formula
from tfcompile_py.kernels.matrix_unit import pieces, splitting, squares
from tfcompile_py.kernels.matrix_unit.pieces import ALL, F32, TILE
from tfcompile_py.kernels.matrix_unit.squares import WIDTH, Cut, Square, Squares
from tfcompile_py.kernels.output import Output
from tfcompile_py.kernels.panels import Packed, scales_by_group
from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.kernels.sizes import LINE, ceil_divide, even_step
from tfcompile_py.llvm import matrix_tiles
from tfcompile_py.llvm.builder import Builder, Expr, Index, Pointer
from tfcompile_py.llvm.functions import each_case
from tfcompile_py.llvm.matrix_tiles import MOST_BYTES, MOST_ROWS
from tfcompile_py.target import Target

_WORD = np.dtype(np.uint32)
# What splitting a vector adds: beside the matrix unit's work, and by itself.
_HIDDEN_CYCLES, _SPLIT_CYCLES = 9, 14
_WAKING_CYCLES = 2500  # Each batch may be a call of its own, which begins and ends with nothing to hide behind.
_LEAST_GAIN = 1.05
_PRODUCTS_IN_TURN = 2
_ROOM = 0.5  # Of the second cache, for the pieces that are used again.


@dataclass(frozen=True)
class _Layout:
    steps: int
    shared_matrices: int  # How many the right operand has, if all are split beforehand; or else 0.
    most_in_block: int


def _lay_out(target: Target, lhs: View, rhs: View, coding: Coding, has_all_rows: bool = True) -> _Layout:
    steps, matrices = splitting.Depth(lhs).steps, rhs.shape[0] if any(run.stride for run in rhs.axes[0]) else 1
    room = int(target.l2_bytes * _ROOM) // (steps * 2 * TILE * _WORD.itemsize)
    is_reused = has_all_rows and lhs.shape[0] // matrices * lhs.shape[1] >= min(rhs.shape[2], 256)
    if is_reused and matrices * ceil_divide(rhs.shape[2], WIDTH) * splitting.count_pieces(rhs, coding) <= room:
        return _Layout(steps, matrices, 1)
    return _Layout(steps, 0, room // ALL)


def cycles(target: Target, lhs: View, rhs: View, coding: Coding) -> float | None:
    """Without the epilogue. None unless they are fewer than vectors take."""
    (batch, m, depth), n = lhs.shape, rhs.shape[2]
    if coding.sums != F32 or lhs.dtype != F32 or m < MOST_ROWS or (rhs.dtype != F32 and not splitting.is_finite(rhs)):
        return None
    layout, count = _lay_out(target, lhs, rhs, coding), splitting.count_pieces(rhs, coding)
    steps, registers, sides = layout.steps, ceil_divide(m, MOST_ROWS), ceil_divide(n, LINE)
    down, weights = ceil_divide(registers, 2), sides * LINE * 2 * steps * count / ALL
    multiplying = steps * len(pieces.products(count)) * squares.MULTIPLY_CYCLES * 1.1 + squares.SQUARE_CYCLES / 2
    blocks = 0 if layout.shared_matrices else ceil_divide(down, even_step(down, layout.most_in_block))
    each = registers * sides * multiplying + (m * 2 * steps + blocks * weights) * _HIDDEN_CYCLES + _WAKING_CYCLES
    total = batch * each + layout.shared_matrices * weights * _SPLIT_CYCLES
    return total if total * _LEAST_GAIN < batch * m * depth * sides / 2 else None


class Product(Squares):
    def __init__(
        self, draft: Draft, lhs: View, rhs: View, coding: Coding, layers: int, out: View, epilogue: Formula
    ) -> None:
        layout, output = _lay_out(draft.target, lhs, rhs, coding, not epilogue.lives), Output(draft, out, epilogue)
        cut = Cut(MOST_ROWS, MOST_BYTES, layout.steps, lhs.shape[1])
        super().__init__(draft, cut, lhs.shape[0] // layers, output, layers, F32, layout.most_in_block)
        self.left, self.right = splitting.Rows(lhs), splitting.Panels(draft, lhs, rhs, coding)
        self.weights = self.right.source if isinstance(self.right.source, Packed) else None
        if coding.scales and not splitting.is_grouped(coding):
            self.scales = Packed(draft, scales_by_group(coding.scales))
        self.turns_in_step = ceil_divide(len(pieces.products(self.right.pieces)), _PRODUCTS_IN_TURN)
        self.turns = cut.steps * self.turns_in_step
        self.lefts = draft.reserve("private", (self.block + 1, cut.steps * ALL * 2 * TILE), _WORD)
        self.spare_sums = draft.reserve("private", (4, TILE), F32)
        size, self.are_weights_cached = cut.steps * self.right.pieces * 2 * TILE, bool(layout.shared_matrices)
        if self.are_weights_cached:
            self.rights = draft.reserve("scratch", (layout.shared_matrices, self.panels, size), _WORD)
            work = self.rights.size / LINE * _SPLIT_CYCLES
            draft.preparations.append(Phase(self._split_all_columns, layout.shared_matrices * self.panels, work))
        else:
            self.rights = draft.reserve("private", (2, size), _WORD)
        draft.notes.append(
            f"product of float32 and {rhs.dtype} on the matrix unit, in pieces: "
            f"{cut.steps} step(s), {self.block} square(s) to a block, {layers} layer(s)"
        )

    def _split_all_columns(self, b: Builder, frame: Frame) -> None:
        opener = self.right.source.opener(b, frame)
        with b.loop(frame.end, start=frame.begin) as part, b.loop(self.right.units) as unit:
            matrix, panel = divmod(part, self.panels)
            self.right.split(frame, opener, matrix, panel, unit, address(frame, self.rights, matrix, panel))

    @contextmanager
    def opened(self, b: Builder, frame: Frame) -> Iterator["_Walk"]:
        walk = _Walk(self, b, frame)
        with matrix_tiles.shaped(b, [(MOST_ROWS, MOST_BYTES)] * 8, walk.has_tiles):
            yield walk


class _Walk:
    """Rows are numbered by squares through the batch, and panels in the order of their parts."""

    def __init__(self, product: Product, b: Builder, frame: Frame) -> None:
        self.product, self.b, self.frame = product, b, frame
        self.has_tiles, self.spare = matrix_tiles.are_granted(b), address(frame, product.spare_sums)
        self.layer, self.opener = b.variable(-1), product.right.source.opener(b, frame)
        self.rows = splitting.Progress(b, product.left.units, self._split_rows)
        self.columns = splitting.Progress(b, product.right.units, self._split_columns)

    def _left(self, item: Expr) -> Pointer:
        return address(self.frame, self.product.lefts, divmod(item, self.product.block + 1)[1])

    def _split_rows(self, item: Expr, unit: Expr) -> None:
        p, (batch, square) = self.product, divmod(item, self.product.squares)

        def is_used(row: Expr) -> Expr:
            return p.output.finisher.is_used(self.frame, batch, row)

        p.left.split(self.frame, batch * p.layers + self.layer.get(), square, unit, self._left(item), is_used)

    def _split_columns(self, item: Expr, unit: Expr) -> None:
        p, (rest, panel) = self.product, divmod(item, self.product.panels)
        matrix = divmod(rest, p.blocks)[0] * p.layers + self.layer.get()
        p.right.split(self.frame, self.opener, matrix, panel, unit, address(self.frame, p.rights, item & 1))

    def turns(self, square: Square) -> Iterator[Index]:
        p, b, frame = self.product, self.b, self.frame
        (batch, layer), panel = divmod(square.matrix, p.layers), divmod(square.part, p.block)[0]
        with b.when(layer.differs(self.layer.get())):
            self.layer.set(layer)
            self.rows.restart()
            self.columns.restart()
        rows = batch * p.squares + square.index
        self.rows.skip_to(rows - square.within)
        if p.are_weights_cached:
            right = address(frame, p.rights, square.matrix, square.panel)
        else:
            right = address(frame, p.rights, panel & 1)
            self.columns.skip_to(panel)
        with b.either(self.has_tiles) as (with_tiles, without):
            with with_tiles:
                for register in range(4):
                    matrix_tiles.clear(b, register)
            with without:
                b.clear(self.spare, p.spare_sums.nbytes)

        # Only what this call goes on to use is split ahead, since the next batch may not have been written yet.
        ends_block = (square.within + 1).equals(p.block) | (square.index + 1).equals(p.squares)
        next_block = (panel - square.panel + p.panels) * p.block
        next_rows = b.select(ends_block & (next_block >= frame.end), 0, rows + 1)
        next_panel = b.select((panel + 1) * p.block < frame.end, panel + 1, 0)
        left, haste = self._left(rows), self._haste(square)
        with b.loop(p.turns, start=-1) as turn:  # The one before the first splits what this square still lacks.
            with b.when(is_real := turn >= 0):
                step, within = divmod(turn, p.turns_in_step)
                self._multiply(
                    square, left + step * (ALL * 2 * TILE), right + step * (p.right.pieces * 2 * TILE), within
                )
            before, spread = (square.panel, p.panels) if p.block == 1 else (b.index(0), 1)
            self.rows.reach(
                b.select(is_real, next_rows, rows + 1),
                b.select(is_real, before * p.turns + turn + 1, 0),
                spread * p.turns,
            )
            if not p.are_weights_cached:
                share = b.select(is_real, b.minimum((square.within * p.turns + turn + 1) * haste, p.block * p.turns), 0)
                self.columns.reach(b.select(is_real, next_panel, panel + 1), share, p.block * p.turns)
            with b.when(is_real):
                yield turn

    def _haste(self, square: Square) -> Index:
        """How many shares of the next panel each square splits, where a run-time size skips some of its block."""
        p, first = self.product, square.index - square.within
        if not p.output.epilogue.lives:
            return 1
        haste: Index = 1
        for used in reversed(range(1, p.block)):
            haste = self.b.select(
                p.is_used(self.frame, square.matrix, (first + used) * 2, 2),
                haste,
                self.b.index(ceil_divide(p.block, used)),
            )
        return haste

    def _multiply(self, square: Square, left: Pointer, right: Pointer, turn: Expr) -> None:
        p, b = self.product, self.b
        may_lack_half = bool(p.registers % 2 or p.output.epilogue.lives)
        with b.either(self.has_tiles) as (with_tiles, without):
            with with_tiles:
                for halves in _one_or_two(square.has_second_half, p.halves, may_lack_half):
                    for sides in _one_or_two(square.has_second_side, p.sides, 0 < p.n % WIDTH <= LINE):
                        for case in each_case(b, turn.astype(np.int32), p.turns_in_step):
                            chosen = range(case * _PRODUCTS_IN_TURN, (case + 1) * _PRODUCTS_IN_TURN)
                            pieces.multiply_add(left, right, p.right.pieces, chosen, halves, sides, p.block > 1)
            with without, b.when(turn.equals(0)):
                pieces.multiply_add_with_vectors(left, right, p.right.pieces, self.spare)

    def leave(self, register: int, place: Pointer) -> None:
        with self.b.either(self.has_tiles) as (with_tiles, without):
            with with_tiles:
                matrix_tiles.store(register, place, WIDTH)
            with without, self.b.loop(MOST_ROWS) as row:
                (place + row * WIDTH).store((self.spare + register * TILE + row * LINE).load(LINE))


def _one_or_two(has_second: Expr, most: int, may_lack: bool) -> Iterator[int]:
    if most == 1 or not may_lack:
        yield most
        return
    with has_second.b.either(has_second) as (both, single):
        with both:
            yield 2
        with single:
            yield 1
