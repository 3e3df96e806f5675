"""Dealing out the parts of phases, and putting phases together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tfcompile_py.kernels.plan import Frame, Phase
from tfcompile_py.llvm.builder import Builder, Expr, Index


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
