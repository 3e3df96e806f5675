"""Kinds of arithmetic. The loop nests of products and windows are written once, over the record that is chosen here.

Weights are packed so that one element of a vector holds `depth` consecutive steps of one column. Multiplying by it
takes `pieces` multiply-adds. The packing is the same on every target, so all CPUs in an object share it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfcompile_py.ir.view import View
from tfcompile_py.llvm import narrow_integers
from tfcompile_py.llvm.builder import Expr, Pointer
from tfcompile_py.llvm.short_floats import convert
from tfcompile_py.target import Target

INT32 = np.dtype(np.int32)


@dataclass(frozen=True)
class Coding:
    """What stored operands stand for: a product sums (left - left_zero) * (weight - weight_zero) * scale.

    With integer sums both operands are bytes, and there are no scales.
    """

    sums: np.dtype
    left_zero: float = 0
    weight_zero: float = 0
    scales: View | None = None  # Shaped as the weights, but with one entry along the depth for each group of steps.


@dataclass(frozen=True)
class Arithmetic:
    """Floats. Narrower operands are widened in registers."""

    coding: Coding
    packed: np.dtype
    depth: int = 1
    pieces: int = 1
    # The instructions that a piece takes: to prepare one left operand, one vector of weights, and to add a product.
    left_cost: int = 0
    right_cost: int = 0
    add_cost: int = 1
    spare_registers: int = 0  # For the constants and temporaries of those instructions.

    def pack(self, steps: np.ndarray) -> np.ndarray:
        """[..., depth, columns] -> [..., columns]"""
        return steps[..., 0, :]

    def broadcast(self, first: Pointer, stride: int, piece: int, lanes: int) -> Expr:
        """The left operand for one piece of the steps that begin at `first`."""
        return self.left(first[piece * stride], piece).spread(lanes)

    def interleave(self, steps: Sequence[Expr]) -> Expr:
        """Pack up to `depth` vectors of left operands as the weights are packed."""
        (only,) = steps
        return only

    def left(self, packed: Expr, piece: int) -> Expr:
        return _minus(convert(packed, self.coding.sums), self.coding.left_zero)

    def right(self, packed: Expr, piece: int) -> Expr:
        return _minus(convert(packed, self.coding.sums), self.coding.weight_zero)

    def weight(self, packed: Expr, step: int) -> Expr:
        """One step's weight by itself."""
        return self.right(packed, step)

    def multiply_add(self, left: Expr, right: Expr, total: Expr) -> Expr:
        return total.b.multiply_add(left, right, total)


def _minus(value: Expr, zero: float) -> Expr:
    return value - zero if zero else value


class _Nibbles(Arithmetic):
    """Floats, with two weights from -8 to 7 in a byte."""

    def pack(self, steps: np.ndarray) -> np.ndarray:
        return (steps[..., 0, :] & 15 | steps[..., 1, :] << 4).astype(np.int8)

    def right(self, packed: Expr, piece: int) -> Expr:
        return narrow_integers.nibble(packed, bool(piece), self.coding.sums)


@dataclass(frozen=True)
class Bytes(Arithmetic):
    """Exact 32-bit sums of bytes, four steps at a time. The loop nests make up for the zero points."""

    flips: bool = False  # Whether the instruction wants the other signedness, which adds 128 or takes it away.
    left_dtype: np.dtype = INT32  # As it is multiplied.

    @property
    def left_zero(self) -> int:
        """As it is multiplied."""
        return int(self.coding.left_zero) + self.flips * (128 if self.left_dtype == np.uint8 else -128)

    def pack(self, steps: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(steps.astype(np.int8, copy=False).swapaxes(-1, -2)).view(INT32)[..., 0]

    def broadcast(self, first: Pointer, stride: int, piece: int, lanes: int) -> Expr:
        return self.left(first.view(np.uint8).load(4).view(INT32).shuffle([0] * lanes), piece)

    def interleave(self, steps: Sequence[Expr]) -> Expr:
        """Missing steps are left as garbage, to meet weights of zero."""
        lanes, count = steps[0].lanes or 1, len(steps)
        if count == 1:
            return steps[0].view(np.uint8).astype(INT32)
        low = steps[0].shuffle(range(2 * lanes), steps[1])
        high = steps[2].shuffle(range(2 * lanes), steps[-1]) if count > 2 else low
        picks = [min(step, count - 1) * lanes + lane for lane in range(lanes) for step in range(4)]
        return low.shuffle(picks, high).view(INT32)

    def left(self, packed: Expr, piece: int) -> Expr:
        if self.pieces == 2:
            return _alternate_bytes(packed, piece, self.left_dtype)
        return (packed.view(np.uint8) ^ 128).view(INT32) if self.flips else packed

    def right(self, packed: Expr, piece: int) -> Expr:
        return _alternate_bytes(packed, piece, np.dtype(np.int8)) if self.pieces == 2 else packed

    def weight(self, packed: Expr, step: int) -> Expr:
        return packed << 24 - 8 * step >> 24

    def multiply_add(self, left: Expr, right: Expr, total: Expr) -> Expr:
        add = narrow_integers.add_pairs if self.pieces == 2 else narrow_integers.add_quads
        return add(total, left, right)


def _alternate_bytes(words: Expr, odd: int, dtype: np.dtype) -> Expr:
    """The even or the odd bytes in 16 bits each, where their products are exact and nothing saturates."""
    halves = words.view(np.int16 if dtype.kind == "i" else np.uint16)
    return ((halves if odd else halves << 8) >> 8).view(np.int16)


def choose_arithmetic(target: Target, coding: Coding, left: np.dtype, weights: View, run: int = 1) -> Arithmetic:
    """`run` steps of depth follow each other evenly in the left operand."""
    if coding.sums == INT32:
        wanted = narrow_integers.quad_operand(target)
        if wanted is None:
            return Bytes(coding, INT32, 4, 2, 1, 2, 2, spare_registers=2, left_dtype=left)
        flips = wanted != left
        return Bytes(coding, INT32, 4, 1, int(flips), spare_registers=int(flips), flips=flips, left_dtype=wanted)
    if weights.dtype == coding.sums:
        return Arithmetic(coding, coding.sums)
    widening = Arithmetic(coding, weights.dtype, right_cost=2 + bool(coding.weight_zero), spare_registers=1)
    if weights.dtype == np.int8 and run % 2 == 0 and not coding.weight_zero and _fits_nibbles(weights.buffer):
        return _Nibbles(**vars(replace(widening, depth=2, pieces=2)))
    return widening


def _fits_nibbles(weights: np.ndarray) -> bool:
    return bool(weights.min() >= -8 and weights.max() <= 7)
