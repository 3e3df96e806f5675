"""Finish vectors with a formula, and store them. Where it ends in bytes, four vectors are narrowed as one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfcompile_py.ir.view import View, extent, offset_along
from tfcompile_py.kernels.draft import Draft, address
from tfcompile_py.kernels.formula import Formula, load_vector
from tfcompile_py.kernels.plan import Frame
from tfcompile_py.kernels.sizes import even_step
from tfcompile_py.llvm import byte_packing
from tfcompile_py.llvm.builder import Expr, Index, Pointer


class Place(NamedTuple):
    """Where one vector goes. Places that share their row and column objects may be stored as one."""

    row: Pointer
    column: Index
    offset: int
    filled: int  # The lanes to store.
    value: Callable[[int], Expr]  # Emits a step of the formula.


@dataclass(frozen=True)
class _Rounding:
    """Step `result` is step `source`, rounded, plus `zero`, kept from `low` to `high`; the rest needs nothing else."""

    source: int
    result: int
    zero: int
    low: int
    high: int
    is_bounded: bool


class Finisher:
    def __init__(self, draft: Draft, formula: Formula) -> None:
        """The formula's constants must not be bound yet."""
        self._formula = formula
        self._lives = [(live.positions, draft.bind(live.limit)) for live in formula.lives]
        packs = byte_packing.can_pack(draft.target) and formula.widest.itemsize == 4
        self._rounding = _last_rounding(formula) if packs else None
        self.together = byte_packing.VECTORS if self._rounding else 1  # The vectors that one round of stores can take.

    def is_used(self, frame: Frame, *indices: Index, count: int = 1) -> Expr:
        """Whether any result may be used, of `count` that follow each other along the last of the axes `indices`."""
        b, axis = frame.begin.b, len(indices) - 1
        used = b.constant(True, bool)
        for positions, limit in self._lives:
            runs = positions.axes[axis]
            moving = [index for index, run in enumerate(runs) if run.stride]
            if any(run.stride < 0 for run in positions.runs) or len(moving) > 1:
                continue
            first = b.index(positions.offset + sum(map(offset_along, positions.axes, indices)))
            is_live = first < b.index(address(frame, limit).load())
            if moving and moving[0] and count > 1:  # The positions may start again within these results.
                period = extent(runs[moving[0] :])
                is_live |= divmod(b.index(indices[axis]), period)[1] + count > period
            used &= is_live
        return used

    def store(self, places: Sequence[Place]) -> None:
        b, last = places[0].row.b, len(self._formula.steps) - 1
        groups = [places[first : first + self.together] for first in range(0, len(places), self.together)]
        for group in b.woven(groups, even_step(len(groups), self._formula.strands // self.together)):
            if self._rounding:
                self._store_bytes(group, self._rounding)
            else:
                ((row, column, offset, count, value),) = group
                (row + column + offset).store(value(last), count)

    def _store_bytes(self, group: Sequence[Place], rounding: _Rounding) -> None:
        floats, dtype = [place.value(rounding.source) for place in group], self._formula.steps[rounding.result].dtype
        b, lanes, limits = floats[0].b, floats[0].lanes or 1, np.iinfo(dtype)
        packed = byte_packing.nearest_bytes(floats, rounding.zero, dtype, rounding.is_bounded)
        packed = b.maximum(packed, rounding.low) if rounding.low > limits.min else packed
        packed = b.minimum(packed, rounding.high) if rounding.high < limits.max else packed
        last = len(self._formula.steps) - 1
        result = self._formula.evaluate(b, lanes * self.together, last, {rounding.result: packed}.get)
        start = 0
        for index, place in enumerate(group):
            if index + 1 == len(group) or not _are_neighbours(place, group[index + 1], lanes):
                picks = range(start * lanes, index * lanes + min(place.filled, lanes))
                (place.row + place.column + group[start].offset).store(result.shuffle(picks))
                start = index + 1


def _are_neighbours(first: Place, second: Place, lanes: int) -> bool:
    alike = first.row is second.row and first.column is second.column
    return alike and second.offset == first.offset + lanes and first.filled >= lanes


def _last_rounding(formula: Formula) -> _Rounding | None:
    steps, result = formula.steps, len(formula.steps) - 1
    while steps[result].dtype.itemsize == 1:
        varying = [index for index in steps[result].arguments if steps[index].name != "number"]
        if len(varying) != 1:
            return None
        if steps[varying[0]].dtype.itemsize > 1:
            break
        result = varying[0]
    else:
        return None
    step, zero = steps[varying[0]], 0
    if step.name == "add" and (addend := steps[step.arguments[1]]).name == "number":
        step, zero = steps[step.arguments[0]], addend.detail
    if steps[result].name != "convert" or step.name != "nearest" or not (clamp := formula.clamp(*step.arguments)):
        return None
    source, low, high = clamp[0], round(clamp[1]) + zero, round(clamp[2]) + zero
    limits = np.iinfo(steps[result].dtype)
    if not limits.min <= low <= zero <= high <= limits.max:
        return None
    return _Rounding(source, result, zero, low, high, _largest_sizes(formula)[source] < 2.0**30)


def _largest_sizes(formula: Formula) -> list[float]:
    """What no value of each step exceeds; an infinity or NaN if that is unknown."""
    sizes: list[float] = []
    for step in formula.steps:
        known, view = [sizes[i] for i in step.arguments], formula.inputs[step.detail] if step.name == "input" else None
        if step.dtype.kind in "iu":
            size = 2.0 ** (8 * step.dtype.itemsize)
        elif step.name == "number":
            size = abs(step.detail)
        elif view and view.is_constant:
            size = float(np.abs(view.buffer).max(initial=0))
        elif step.name in ("multiply", "multiply_add"):
            size = known[0] * known[1] + sum(known[2:])
        else:
            size = sum(known) if step.name in ("add", "subtract", "convert", "at_least", "at_most") else math.inf
        sizes.append(size if size < 1e30 else math.inf)
    return sizes


class Output:
    """The result of a kernel that has a value of its own, and an epilogue."""

    def __init__(self, draft: Draft, out: View, epilogue: Formula) -> None:
        self.views = [out, *map(draft.bind, epilogue.inputs)]
        self.epilogue, self.finisher = epilogue, Finisher(draft, epilogue)

    def row(self, frame: Frame, *indices: Index) -> list[Pointer]:
        """Where a row starts in the result and in each of the epilogue's inputs."""
        return [address(frame, view, *indices) for view in self.views]

    def place(self, row: Sequence[Pointer], column: Index, offset: int, own: Expr, count: int) -> Place:
        lanes = own.lanes or 1

        def leaf(index: int) -> Expr | None:
            step = self.epilogue.steps[index]
            if step.name == "input":
                return load_vector(self.views[1 + step.detail], row[1 + step.detail], column + offset, lanes, count)
            return own if step.name == "own" else None

        return Place(row[0], column, offset, count, lambda index: self.epilogue.evaluate(own.b, lanes, index, leaf))

    def store(self, row: Sequence[Pointer], column: Index, own: Expr, count: int) -> None:
        """Store one vector of any length."""
        (row[0] + column).store(self.place(row, column, 0, own, count).value(len(self.epilogue.steps) - 1), count)
