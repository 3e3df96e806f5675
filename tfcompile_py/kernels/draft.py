"""A plan under construction: the memory that its generators have asked for, and their phases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from tfcompile_py.ir import Value
from tfcompile_py.ir.view import View, offset_along
from tfcompile_py.kernels.plan import Frame, Phase, Plan
from tfcompile_py.llvm.builder import Builder, Expr, Index, Pointer
from tfcompile_py.target import Target

F32 = np.dtype(np.float32)
LINE = 16  # Floats in a cache line.


def ceil_divide(total: int, step: int) -> int:
    return -(-total // step)


def round_up(total: int, step: int) -> int:
    return ceil_divide(total, step) * step


def even_step(total: int, limit: int) -> int:
    """The size that cuts `total` into as few and as equal pieces as `limit` allows."""
    return ceil_divide(total, ceil_divide(total, max(limit, 1)))


@dataclass(frozen=True)
class Area:
    """One of a frame's buffers."""

    kind: Literal["operands", "results", "constants", "scratch", "private"]
    index: int = 0


def address(frame: Frame, view: View, *indices: Index) -> Pointer:
    """The element of a bound view at `indices` on its first axes."""
    found = getattr(frame, view.buffer.kind)
    pointer = (found if isinstance(found, Pointer) else found[view.buffer.index]).view(F32) + view.offset
    for axis, index in zip(view.axes, indices, strict=False):
        pointer += offset_along(axis, index)
    return pointer


def extents(b: Builder, piece: Index, total: int, step: int) -> Iterator[int]:
    """Branch on whether a piece of `total` is a whole `step` or the remainder; yield its size inside each branch."""
    whole, remainder = divmod(total, step)
    if not whole or not remainder:
        yield remainder or step
        return
    with b.either(b.index(piece) < whole) as (inside, at_edge):
        with inside:
            yield step
        with at_edge:
            yield remainder


def run_parts(b: Builder, frame: Frame, phase: Phase, begin: Index = 0, end: Index | None = None) -> None:
    """Emit a phase inside another one."""
    phase.emit(b, replace(frame, begin=b.index(begin), end=b.index(phase.parts if end is None else end)))


def side_by_side(phases: Sequence[Phase]) -> Phase:
    """One phase for several that do not depend on each other, which saves threads from meeting in between."""
    if len(phases) == 1:
        return phases[0]
    shares = max(phase.parts for phase in phases)

    def emit(b: Builder, frame: Frame) -> None:
        for phase in phases:
            begin, end = (_share(b, bound, phase.parts, shares) for bound in (frame.begin, frame.end))
            with b.when(begin < end):
                run_parts(b, frame, phase, begin, end)

    return Phase(emit, shares, sum(phase.cycles for phase in phases))


def _share(b: Builder, index: Expr, parts: int, shares: int) -> Expr:
    # In 64 bits, since the product can overflow a 32-bit index.
    return index if parts == shares else b.index(index.astype(np.int64) * parts // shares)


class Draft:
    def __init__(self, target: Target, threads: int, operands: Sequence[Value]) -> None:
        self.target = target
        self.threads = threads  # It may change the order of parts, but never their arithmetic.
        self.lanes = target.vector_bytes // F32.itemsize
        self._operands = list(operands)
        self._constants: list[np.ndarray] = []
        self._reserved = {"scratch": 0, "private": 0}

    def bind(self, view: View) -> View:
        """The same view over a buffer of the frame."""
        if isinstance(view.buffer, Value):
            return replace(view, buffer=Area("operands", self._operands.index(view.buffer)))
        if not view.is_constant:
            return view
        index = next((i for i, known in enumerate(self._constants) if known is view.buffer), len(self._constants))
        self._constants[index : index + 1] = [view.buffer]
        return replace(view, buffer=Area("constants", index))

    def reserve(self, kind: Literal["scratch", "private"], shape: Sequence[int]) -> View:
        view = replace(View.dense(Area(kind), shape), offset=self._reserved[kind])
        self._reserved[kind] += round_up(view.size, LINE)
        return view

    def finish(self, name: str, phases: Sequence[Phase], flops: int) -> Plan:
        scratch, private = (self._reserved[kind] * F32.itemsize for kind in ("scratch", "private"))
        return Plan(name, phases, self._constants, scratch, private, flops)


class Task(Protocol):
    """A float32 computation with one result, described without regard to the target."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def name(self) -> str: ...

    @property
    def flops(self) -> int: ...

    def phases(self, draft: Draft, out: View) -> list[Phase]:
        """Code that writes the result to `out`, a bound view of `shape` whose last axis is contiguous."""
        ...


@dataclass(frozen=True)
class Kernel:
    """A task, and the order in which its claimed op passes the values that it views."""

    task: Task
    operands: tuple[Value, ...]

    def plan(self, target: Target, threads: int = 1) -> Plan:
        draft = Draft(target, threads, self.operands)
        phases = self.task.phases(draft, View.dense(Area("results"), self.task.shape))
        return draft.finish(self.task.name, phases, self.task.flops)
