"""What the proof knows about a value."""

import math
from dataclasses import dataclass

import numpy as np

from tfcompile_py.ir import Op


@dataclass(frozen=True)
class Rows:
    """Each element belongs to one row of the batch, and is computed from that row alone, the same way in every row.

    A reshape can merge the batch with other axes. Index i along `axis` belongs to row `i // run % batch`, for any run
    in `runs`; there are several if the value is the same in all rows.
    """

    axis: int
    runs: frozenset[int] = frozenset({1})
    numbered: frozenset[int] = (
        frozenset()
    )  # Places on the last axis that hold the row's number, as gather's indices do.


@dataclass(frozen=True)
class Flaw:
    """The value mixes rows, or depends on their number or order. That is harmless until a result needs it."""

    reason: str


Label = Rows | Flaw | None  # None: the value has nothing to do with the batch.

MIXES = "combines rows of the batch"
SIZED = "depends on the size of the batch"
PLACED = "depends on a row's place in the batch"


def blame(op: Op, reason: str) -> Flaw:
    return Flaw(f"node {op.location!r} ({op.name}) {reason}" if op.location else f"a {op.name} op {reason}")


def divisors(number: int) -> frozenset[int]:
    small = [factor for factor in range(1, math.isqrt(number) + 1) if number % factor == 0]
    return frozenset(small) | {number // factor for factor in small}


def same_bits(first: np.ndarray, second: np.ndarray) -> bool:
    """The arrays may broadcast against each other."""
    raw = f"uint{8 * first.itemsize}" if first.itemsize <= 8 else "V16"
    return first is second or bool((first.view(raw) == second.view(raw)).all())


def label_constant(arrays: tuple[np.ndarray, np.ndarray], batches: tuple[int, int], axis: int) -> Rows | None:
    """Label a constant that grows with the batch, as `zeros([batch, 8])` does; None if its rows differ."""
    small, large = (np.moveaxis(array, axis, 0) for array in arrays)
    share = len(large) // batches[1]
    if same_bits(large, large[:1]) and same_bits(small, large[:1]):
        return Rows(axis, divisors(share))

    def repeats(run: int) -> bool:
        by_row = [x.reshape(share // run, batch, -1) for x, batch in zip((small, large), batches, strict=True)]
        return all(same_bits(rows, by_row[1][:, :1]) for rows in by_row)

    if runs := frozenset(filter(repeats, divisors(share))):
        return Rows(axis, runs)
    if share > 1 or large.dtype.kind != "i" or axis == large.ndim - 1:
        return None
    numbered = set()
    for place in range(large.shape[-1]):
        if all((np.arange(len(rows)) == rows[..., place].T).all() for rows in (small, large)):
            numbered.add(place)
        elif not all(same_bits(rows[..., place], large[:1, ..., place]) for rows in (small, large)):
            return None
    return Rows(axis, numbered=frozenset(numbered))
