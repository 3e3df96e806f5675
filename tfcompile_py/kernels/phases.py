"""Dealing out the parts of phases, and putting phases together."""

from collections.abc import Callable, Iterator, Sequence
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
            _run_share(b, frame, phase, shares)

    return Phase(emit, shares, sum(phase.cycles for phase in phases))


def one_or_other(takes_first: Callable[[Frame], Expr], first: Phase, second: Phase) -> Phase:
    """Two ways to the same result, of which a call chooses one. The parts are the first's."""

    def emit(b: Builder, frame: Frame) -> None:
        with b.either(takes_first(frame)) as (one, other):
            with one:
                first.emit(b, frame)
            with other:
                _run_share(b, frame, second, first.parts)

    return replace(first, emit=emit)


def _run_share(b: Builder, frame: Frame, phase: Phase, shares: int) -> None:
    begin, end = (_share(b, bound, phase.parts, shares) for bound in (frame.begin, frame.end))
    with b.when(begin < end):
        run_parts(b, frame, phase, begin, end)


def _share(b: Builder, index: Expr, parts: int, shares: int) -> Expr:
    # In 64 bits, since the product can overflow a 32-bit index.
    return index if parts == shares else b.index(index.astype(np.int64) * parts // shares)
