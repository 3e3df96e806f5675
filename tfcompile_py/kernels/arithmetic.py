"""Kinds of arithmetic. The loop nests of products and windows are written once, over the record that is chosen here.

Weights are packed so that one element of a vector holds `depth` consecutive steps of one column. Multiplying by it
takes `pieces` multiply-adds. The packing is the same on every target, so all CPUs in an object share it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfcompile_py.ir.view import View
from tfcompile_py.llvm import cortex_m, narrow_integers
from tfcompile_py.llvm.builder import Expr, Pointer
from tfcompile_py.llvm.short_floats import convert
from tfcompile_py.target import Target

INT8, INT32 = np.dtype(np.int8), np.dtype(np.int32)
_SIXTEEN_BYTES = np.dtype([("words", np.int32, 4)], align=True)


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
    lanes: int | None = None  # Of a vector of sums, if that is not one register.
    tile: tuple[int, int] | None = None  # The rows and columns of sums, if general registers must hold them.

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
    """Exact 32-bit sums of bytes, several steps at a time. The loop nests make up for the zero points."""

    flips: bool = False  # Whether the instruction wants the other signedness, which adds 128 or takes it away.
    left_dtype: np.dtype = INT32  # As it is multiplied.

    @property
    def left_zero(self) -> int:
        """As it is multiplied."""
        return int(self.coding.left_zero) + self.flips * (128 if self.left_dtype == np.uint8 else -128)

    def pack(self, steps: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(steps.astype(np.int8, copy=False).swapaxes(-1, -2)).view(self.packed)[..., 0]

    def broadcast(self, first: Pointer, stride: int, piece: int, lanes: int) -> Expr:
        return self.left(first.view(np.uint8).load(4).view(INT32).shuffle([0] * lanes), piece)

    def gather(self, first: Pointer, stride: int, live: int, piece: int, lanes: int) -> Expr:
        """As `broadcast`, for steps that are apart, or of which only the last `live` may be read."""
        word = first.b.constant(0, np.int32)
        for step in range(self.depth - live, self.depth):
            word |= first.view(np.uint8)[step * stride].astype(np.int32) << 8 * step
        return self.left(word.spread(lanes), piece)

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


class _SingleBytes(Bytes):
    """One step at a time, for a core with nothing better."""

    def broadcast(self, first: Pointer, stride: int, piece: int, lanes: int) -> Expr:
        return first.load(1).astype(INT32)

    def gather(self, first: Pointer, stride: int, live: int, piece: int, lanes: int) -> Expr:
        return self.broadcast(first, stride, piece, lanes)

    def right(self, packed: Expr, piece: int) -> Expr:
        return packed.astype(INT32)

    def weight(self, packed: Expr, step: int) -> Expr:
        return packed.astype(INT32)

    def multiply_add(self, left: Expr, right: Expr, total: Expr) -> Expr:
        return total + left * right


class _PairsOfBytes(Bytes):
    """Cortex-M's DSP extension, which multiplies both halves of a register."""

    def left(self, packed: Expr, piece: int) -> Expr:
        return cortex_m.alternate_bytes(packed.lane(0), piece, self.left_dtype)

    def right(self, packed: Expr, piece: int) -> Expr:
        return cortex_m.alternate_bytes(packed.lane(0), piece, INT8)

    def multiply_add(self, left: Expr, right: Expr, total: Expr) -> Expr:
        return cortex_m.add_pair(total.lane(0), left, right).spread(1)


class _SixteenBytes(Bytes):
    """Helium, whose vectors run along the depth and add up to one sum."""

    def broadcast(self, first: Pointer, stride: int, piece: int, lanes: int) -> Expr:
        return self.left(first.load(self.depth), piece)

    def gather(self, first: Pointer, stride: int, live: int, piece: int, lanes: int) -> Expr:
        b, dead = first.b, self.depth - live
        if stride == 1:
            return self.left(first.load_where(~b.first_lanes(dead, self.depth)), piece)
        steps = [first[step * stride] for step in range(dead, self.depth)]
        return self.left(b.vector([b.constant(0, first.dtype)] * dead + steps), piece)

    def left(self, packed: Expr, piece: int) -> Expr:
        return packed ^ 128 if self.flips else packed

    def right(self, packed: Expr, piece: int) -> Expr:
        return packed.view(INT8)

    def weight(self, packed: Expr, step: int) -> Expr:
        return packed.view(INT8).shuffle([step]).astype(INT32)

    def multiply_add(self, left: Expr, right: Expr, total: Expr) -> Expr:
        return cortex_m.add_sixteen(total.lane(0), left, right).spread(1)


class _FourChannels(Arithmetic):
    """Bytes that the DSP extension widens four at a time, each for a sum of its own."""

    def left(self, packed: Expr, piece: int) -> Expr:
        return cortex_m.widen_four(packed, int(self.coding.left_zero))

    def right(self, packed: Expr, piece: int) -> Expr:
        return cortex_m.widen_four(packed, int(self.coding.weight_zero))


def choose_for_channels(target: Target, coding: Coding, left: np.dtype, weights: View) -> Arithmetic:
    """For a product in which each lane has a left operand of its own."""
    if coding.sums != INT32 or not target.is_microcontroller:
        return choose_arithmetic(target, coding, left, weights)
    if target.has("dsp") and not target.has("mve"):
        return _FourChannels(coding, weights.dtype, lanes=4)
    return Arithmetic(coding, weights.dtype)


def _microcontroller_bytes(target: Target, coding: Coding, left: np.dtype) -> Bytes:
    if target.has("mve"):  # Only every other general register can hold a sum.
        return _SixteenBytes(coding, _SIXTEEN_BYTES, 16, lanes=1, tile=(1, 4), flips=left != INT8, left_dtype=INT8)
    if target.has("dsp"):
        return _PairsOfBytes(coding, INT32, 4, 2, tile=(2, 2), left_dtype=left)
    return _SingleBytes(coding, INT8, tile=(2, 2) if target.architecture == "arm" else (3, 4), left_dtype=left)


def choose_arithmetic(target: Target, coding: Coding, left: np.dtype, weights: View, run: int = 1) -> Arithmetic:
    """`run` steps of depth follow each other evenly in the left operand."""
    if coding.sums == INT32 and target.is_microcontroller:
        return _microcontroller_bytes(target, coding, left)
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
