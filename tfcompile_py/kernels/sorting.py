"""A stable sort of several tensors by the numbers in one. Each line is a part.

Numbers become unsigned keys that order alike. Those that equal the last, as padding and masked scores do, are already
in order among themselves, and cost almost nothing. Of the others, few are ranked by counting and many by their digits.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfcompile_py.ir import TensorType
from tfcompile_py.ir.dtypes import is_float
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.general.axes import Axes, stride_of
from tfcompile_py.kernels.lanes import combine_lanes
from tfcompile_py.kernels.phases import extents
from tfcompile_py.kernels.plan import Frame, Phase, Plan
from tfcompile_py.kernels.sizes import ceil_divide, round_up
from tfcompile_py.llvm.builder import Builder, Expr, Pointer
from tfcompile_py.target import Target

_COUNT = np.dtype(np.uint32)
_DIGITS = 256
_COUNTED_VECTORS = 12  # Up to so many, comparing all pairs is faster than sorting by digits.


@dataclass(frozen=True)
class Sort:
    """The task of a claimed op, whose first operand is sorted by."""

    key: TensorType
    axis: int
    is_descending: bool
    sources: Sequence[int | None]  # For each result, the operand that it rearranges; or None for the positions.

    @property
    def name(self) -> str:
        return f"sort {self.key}"

    def plan(self, target: Target, threads: int = 1) -> Plan:
        draft = Draft(target, threads, [])
        kernel = _Kernel(draft, self)
        return draft.finish(self.name, [Phase(kernel.emit, kernel.lines.count, 20 * self.key.size)], 0)


class _Kernel:
    def __init__(self, draft: Draft, task: Sort) -> None:
        shape, self.task = task.key.shape, task
        self.length, self.stride = shape[task.axis], stride_of(shape, task.axis)
        self.lines, self.stored = Axes.except_for(shape, [task.axis]), np.dtype(f"u{task.key.dtype.itemsize}")
        self.dtype = np.promote_types(self.stored, _COUNT)
        self.lanes = draft.lanes(self.dtype)
        self.most_counted, room = max(_COUNTED_VECTORS * self.lanes, 32), round_up(self.length + 1, self.lanes)
        self.keys, self.positions = (draft.reserve("private", (2, room), dtype) for dtype in (self.dtype, _COUNT))
        digits = self.stored.itemsize if self.length > self.most_counted else 0
        self.counts = draft.reserve("private", (digits, _DIGITS), _COUNT)

    def _key(self, bits: Expr) -> Expr:
        dtype, top = self.task.key.dtype, 8 * self.stored.itemsize - 1
        if is_float(dtype):
            bits ^= (bits.view(f"i{dtype.itemsize}") >> top).view(self.stored) | 1 << top
        elif dtype.kind == "i":
            bits ^= 1 << top
        return (~bits if self.task.is_descending else bits).astype(self.dtype)

    def emit(self, b: Builder, frame: Frame) -> None:
        with b.loop(frame.end, start=frame.begin) as line:
            offset = self.lines.offset_at(line)
            source = frame.operands[0].view(self.stored) + offset
            last = self._make_keys(frame, source)
            count = self._set_aside(frame, last)
            side = b.variable(1)
            with b.when(count <= self.most_counted):
                self._rank_by_counting(frame, count)
            if self.counts.size:
                with b.when(count > self.most_counted):
                    side.set(self._sort_by_digits(frame, count))
            order = side.get() * self.positions.stride(0)
            with b.loop(self.length) as place:
                # What was set aside lies at the end of the first side, backwards.
                at = b.select(place < count, order + place, self.length - 1 + count - place)
                position = b.index(address(frame, self.positions)[at])
                for result, operand in zip(frame.results, self.task.sources, strict=True):
                    value = (
                        position.astype(result.dtype)
                        if operand is None
                        else frame.operands[operand][offset + position * self.stride]
                    )
                    result[offset + place * self.stride] = value

    def _make_keys(self, frame: Frame, source: Pointer) -> Expr:
        """Write them to the second side, and return the last in order."""
        b, keys, lanes = source.b, address(frame, self.keys, 1), self.lanes if self.stride == 1 else 1
        last = b.variable(b.constant(0, self.dtype, lanes))
        with b.loop(ceil_divide(self.length, lanes)) as vector:
            for count in extents(b, vector, self.length, lanes):
                key = self._key((source + vector * (lanes * self.stride)).load(lanes, count))
                (keys + vector * lanes).store(key)
                last.set(b.maximum(last.get(), b.select(b.first_lanes(count, lanes), key, 0)))
        return combine_lanes(last.get(), b.maximum).lane(0)

    def _set_aside(self, frame: Frame, last: Expr) -> Expr:
        """Move the other keys and their positions to the first side, and return how many they are."""
        b, positions, count = last.b, address(frame, self.positions, 0), last.b.variable(0)
        with b.loop(self.length) as position:
            key, before = address(frame, self.keys, 1)[position], count.get()
            address(frame, self.keys, 0)[before] = key
            positions[b.select(key < last, before, self.length - 1 - position + before)] = position.astype(_COUNT)
            count.set(before + b.index(key < last))
        return count.get()

    def _rank_by_counting(self, frame: Frame, count: Expr) -> None:
        b, keys, lanes = count.b, address(frame, self.keys, 0), self.lanes
        ranks = address(frame, self.keys, 1)
        with b.loop(count, step=lanes) as first:
            own, rank = (keys + first).load(lanes), b.variable(b.constant(0, self.dtype, lanes))
            places = b.constant(range(lanes), self.dtype) + first.astype(self.dtype)
            with b.loop(count) as other:
                # An equal key that comes earlier counts too. No key here is the largest number, so none overflows.
                limit = b.select(other.astype(self.dtype) < places, own + 1, own)
                rank.set(b.select(keys[other] < limit, rank.get() + 1, rank.get()))
            (ranks + first).store(rank.get())
        with b.loop(count) as place:
            address(frame, self.positions, 1)[b.index(ranks[place])] = address(frame, self.positions, 0)[place]

    def _sort_by_digits(self, frame: Frame, count: Expr) -> Expr:
        """From the lowest digit up, and from one side to the other. Returns the side that it ends on."""
        b, digits, side = count.b, self.stored.itemsize, count.b.variable(0)
        b.clear(address(frame, self.counts), self.counts.nbytes)
        with b.loop(count) as place:
            key = address(frame, self.keys, 0)[place]
            for byte in range(digits):
                address(frame, self.counts, byte)[b.index(key >> 8 * byte & _DIGITS - 1)] += 1
        with b.loop(digits) as digit:
            counts, shift = address(frame, self.counts, digit), (digit * 8).astype(self.dtype)
            (keys, positions), (new_keys, new_positions) = (
                [address(frame, view, each) for view in (self.keys, self.positions)]
                for each in (side.get(), 1 - side.get())
            )
            with b.when(
                b.index(counts[b.index(keys[0] >> shift & _DIGITS - 1)]) < count
            ):  # Unless all share the digit.
                total = b.variable(b.constant(0, _COUNT))
                with b.loop(_DIGITS) as value:
                    counts[value], more = total.get(), counts[value]
                    total.set(total.get() + more)
                with b.loop(count) as place:
                    key = keys[place]
                    slot = counts + b.index(key >> shift & _DIGITS - 1)
                    new = slot.load()
                    slot.store(new + 1)
                    new_keys[b.index(new)], new_positions[b.index(new)] = key, positions[place]
                side.set(1 - side.get())
        return side.get()
