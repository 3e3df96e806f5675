"""The loop nest of a product on the matrix unit, for any type.

A part is a square of two registers of rows by two of columns. Its sums go through memory, and the vector unit
finishes them while the matrix unit works on the next square.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.output import Output, Place
from tfcompile_py.kernels.panels import Packed
from tfcompile_py.kernels.phases import extents
from tfcompile_py.kernels.plan import Frame
from tfcompile_py.kernels.sizes import LINE, LINE_BYTES, ceil_divide, even_step, round_up
from tfcompile_py.llvm.builder import Builder, Expr, Index, Pointer
from tfcompile_py.llvm.matrix_tiles import MOST_ROWS
from tfcompile_py.llvm.short_floats import convert

WIDTH = 2 * LINE
LEFT, RIGHT = 4, 6  # The first of two registers each. The four before them hold the sums.
MULTIPLY_CYCLES = 16
SQUARE_CYCLES = 100
SETUP_CYCLES = 300
_ROWS_PER_THREAD = 64


@dataclass(frozen=True)
class Cut:
    """How the left operand is cut into registers."""

    rows: int
    step_bytes: int  # Of each row.
    steps: int
    row_run: int  # The rows that one stride reaches.

    @property
    def in_run(self) -> int:
        return ceil_divide(self.row_run, self.rows)


@dataclass(frozen=True)
class Square:
    part: Expr
    matrix: Expr  # Of the operands: each batch has one for each layer.
    index: Expr  # Down the matrix.
    within: Expr  # Its block of squares.
    panel: Expr
    has_second_half: Expr
    has_second_side: Expr


class Walk(Protocol):
    """Emits what differs between types, and holds the variables of one call."""

    def turns(self, square: Square) -> Iterator[Index]:
        """Open the loops that multiply, and yield the count of their turns for other work to be done in each."""

    def leave(self, register: int, place: Pointer) -> None:
        """Store a register of sums."""


class Squares(ABC):
    """Parts go down a block of squares before they move to the next columns."""

    turns: int
    weights: Packed | None = None
    are_weights_cached = False  # Whether they are so few that all blocks find them in the cache.
    scales: Packed | None = None  # One for each column, which its sums are multiplied with.

    def __init__(
        self, draft: Draft, cut: Cut, batch: int, output: Output, layers: int, sums: np.dtype, most_in_block: int
    ) -> None:
        self.cut, self.output, self.layers, (_, self.m, self.n) = cut, output, layers, output.views[0].shape
        self.registers = self.m // cut.row_run * cut.in_run
        self.halves, self.sides = min(self.registers, 2), min(ceil_divide(self.n, LINE), 2)
        self.squares, self.panels = ceil_divide(self.registers, 2), ceil_divide(self.n, WIDTH)
        self.block = even_step(self.squares, most_in_block)
        if output.epilogue.lives and (draft.threads == 1 or self.squares <= most_in_block):
            # The rows in use come first, and should need as few blocks as can be.
            self.block = max(min(self.squares, most_in_block), 1)
        elif batch == 1 and self.m >= _ROWS_PER_THREAD * draft.threads:
            self.block = ceil_divide(self.squares, round_up(ceil_divide(self.squares, self.block), draft.threads))
        self.blocks = ceil_divide(self.squares, self.block)
        self.parts = batch * self.blocks * self.panels * self.block
        self.sums = draft.reserve("private", (3 * MOST_ROWS, WIDTH), sums)
        self.discarded = draft.reserve("private", [WIDTH], output.views[0].dtype)

    @abstractmethod
    def opened(self, b: Builder, frame: Frame) -> AbstractContextManager[Walk]:
        """Shape the registers for one call."""

    def loaded_row(self, register: Expr) -> Expr:
        return register * self.cut.rows

    def first_row(self, register: Expr) -> Expr:
        run, within = divmod(register, self.cut.in_run)
        return register.b.minimum(run * self.cut.row_run + within * self.cut.rows, self.m)

    def is_used(self, frame: Frame, matrix: Expr, register: Expr, count: int = 1) -> Expr:
        batch, first = divmod(matrix, self.layers)[0], self.first_row(register)
        return (register < self.registers) & self.output.finisher.is_used(
            frame, batch, first, count=count * self.cut.rows
        )

    def emit(self, b: Builder, frame: Frame) -> None:
        waiting = _Waiting(self, b, frame)
        with self.opened(b, frame) as walk, b.loop(self.layers) as layer, b.loop(frame.end, start=frame.begin) as part:
            rest, within = divmod(part, self.block)
            rest, panel = divmod(rest, self.panels)
            batch, block = divmod(rest, self.blocks)
            matrix, index = batch * self.layers + layer, block * self.block + within
            with b.when(self.is_used(frame, matrix, index * 2, 2)):
                has_second = self.is_used(frame, matrix, index * 2 + 1), panel * WIDTH + LINE < self.n
                square, first = Square(part, matrix, index, within, panel, *has_second), self.first_row(index * 2)
                for turn in walk.turns(square):
                    self._prefetch(frame, square, b.index(turn))
                    waiting.finish_share(turn + 1, self.turns)
                for half in range(self.halves):
                    row = self.loaded_row(index * 2 + half) - first + MOST_ROWS
                    for side in range(self.sides):
                        with b.when(square.has_second_half if half else b.constant(True, bool)):
                            walk.leave(2 * half + side, address(frame, self.sums, row, side * LINE))
                end = self.first_row(index * 2 + 1 + b.index(square.has_second_half))
                waiting.add(matrix, panel, first, end)
        waiting.finish(waiting.end.get())

    def _prefetch(self, frame: Frame, square: Square, turn: Expr) -> None:
        """Weights lie in the order of their use, so a lead that passes the last of them serves the next layer."""
        if not self.weights:
            return
        start, nbytes, part, parts = address(frame, self.weights.view), self.weights.nbytes, square.part, self.parts
        if self.output.epilogue.lives or not self.are_weights_cached:
            start, nbytes = address(frame, self.weights.view, square.matrix), self.weights.matrix_bytes
            # With run-time sizes, only the first square of each panel is sure to run.
            helpers = 1 if self.output.epilogue.lives else self.block
            part, parts = square.panel * helpers + square.within * (helpers > 1), self.panels * helpers
        share = ceil_divide(nbytes, parts * self.turns)
        start = start.view(np.uint8) + turn.b.target.l2_bytes // 8 + (part * self.turns + turn) * share
        for ahead in range(0, share, LINE_BYTES):
            (start + ahead).prefetch(2)


class _Waiting:
    """The square whose sums wait for the epilogue. Between layers, the result holds the sums so far."""

    def __init__(self, product: Squares, b: Builder, frame: Frame) -> None:
        self.product, self.b, self.frame = product, b, frame
        self.matrix, self.panel, self.first, self.next, self.end = (b.variable(0) for _ in range(5))

    def add(self, matrix: Expr, panel: Expr, first: Expr, end: Expr) -> None:
        variables = (self.matrix, self.panel, self.first, self.next, self.end)
        for variable, value in zip(variables, (matrix, panel, first, first, end), strict=True):
            variable.set(value)

    def finish_share(self, turn: Index, turns: int) -> None:
        rows = divmod(self.b.index(turn) * (self.product.halves * self.product.cut.rows), turns)[0]
        with self.b.when((stop := self.b.minimum(self.first.get() + rows, self.end.get())) > self.next.get()):
            self.finish(stop)

    def finish(self, stop: Expr) -> None:
        b, product, output = self.b, self.product, self.product.output
        (batch, layer), column = divmod(self.matrix.get(), product.layers), self.panel.get() * WIDTH
        for width in extents(b, self.panel.get(), product.n, WIDTH):
            together = max(output.finisher.together, min(output.epilogue.strands, 4), 2) // ceil_divide(width, LINE)
            with b.loop(stop, start=self.next.get(), step=together) as top:
                with b.when(output.finisher.is_used(self.frame, batch, top, count=together)):
                    self._store(batch, layer, [top + down for down in range(together)], column, width)
                self.next.set(top + together)

    def _store(self, batch: Expr, layer: Expr, rows: list[Expr], column: Expr, width: int) -> None:
        b, product, output = self.b, self.product, self.product.output
        vectors = []
        for wanted in rows:
            # Past the end, the last row is made again. It is discarded, since the result may have replaced an input.
            row = b.minimum(wanted, self.end.get() - 1)
            pointers = output.row(self.frame, batch, row)
            if wanted is not rows[0]:
                pointers[0] = pointers[0].unless(wanted > row, address(self.frame, product.discarded) + -column)
            sums = address(self.frame, product.sums, row - self.first.get() + MOST_ROWS)
            for at in range(0, width, LINE):
                own = (sums + at).load(LINE)
                if product.scales:
                    own *= convert(product.scales.columns(self.frame, batch, column).load(0, at, LINE, LINE), own.dtype)
                if product.layers > 1:
                    own += (pointers[0] + column + at).load_where(b.first_lanes(width - at, LINE) & (layer > 0))
                vectors.append((pointers, column, at, own, width - at))
        places: list[Place] = [output.place(*vector) for vector in vectors]
        if product.layers == 1:
            output.finisher.store(places)
            return
        with b.either(layer < product.layers - 1) as (early, last):
            with early:
                for pointers, _, at, own, count in vectors:
                    (pointers[0] + column + at).store(own, count)
            with last:
                output.finisher.store(places)
