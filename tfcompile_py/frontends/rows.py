"""What a proof that the rows of a batch are independent knows about a value, in any format."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

MIXES = "combines rows of the batch"
SIZED = "depends on the size of the batch"
PLACED = "depends on a row's place in the batch"
SHARED_NOISE = "draws random numbers that all rows share"


@dataclass(frozen=True)
class Flaw:
    """The value may mix rows, or depend on their number or order. That is harmless until a result needs it.

    A subclass says more about one value, so what follows from that value gets a plain Flaw.
    """

    reason: str


@dataclass(frozen=True)
class Numbers:
    """The elements that hold their row's number, as the indices of a lookup do: some places of an axis, or all."""

    axis: int | None = None
    places: frozenset[int] = frozenset()

    def along(self, axis: int, size: int) -> frozenset[int] | None:
        """The places of an axis that hold them; None if they are laid out along another."""
        if self.axis is None:
            return frozenset(range(size))
        return self.places if self.axis == axis else None

    def reshaped(self, old: Sequence[object], new: Sequence[object]) -> "Numbers | None":
        if self.axis is None:
            return self
        keeps_last_axis = self.axis == len(old) - 1 and old[-1] == new[-1]
        return replace(self, axis=len(new) - 1) if keeps_last_axis else None


@dataclass(frozen=True)
class Rows:
    """Each element belongs to one row of the batch, and is computed from that row alone, the same way in every row.

    A reshape can merge the batch with other axes. Index i along `axis` belongs to row `i // run % batch`, for any run
    in `runs`; there are several if the value is the same in all rows.
    """

    axis: int
    runs: frozenset[int] = frozenset({1})
    numbers: Numbers | None = None


def divisors(number: int) -> frozenset[int]:
    small = [factor for factor in range(1, math.isqrt(number) + 1) if number % factor == 0]
    return frozenset(small) | {number // factor for factor in small}


def meet(labels: Sequence[Rows | None]) -> Rows | None:
    """The label that holds for all of these."""
    known = [label for label in labels if label]
    if len(known) < len(labels) or len({(label.axis, label.numbers) for label in known}) != 1:
        return None
    runs = frozenset.intersection(*(label.runs for label in known))
    return replace(known[0], runs=runs) if runs else None


def reshaped_runs(runs: frozenset[int], old_step: int, new_step: int, share: int) -> frozenset[int]:
    """From one row to the next is a fixed number of elements, which must be a whole run along the new axis.

    A step is the number of elements from one index of the axis to the next. The new axis has `share` for each row.
    """
    if not old_step * new_step:
        return divisors(share)
    return divisors(share) & {run * old_step // new_step for run in runs if run * old_step % new_step == 0}


def joined_numbers(parts: Iterable[tuple[Rows | None, int]], axis: int) -> Numbers | None:
    """Where the numbers are once tensors, each with its size, are joined along an axis; None if that is lost."""
    places, start = set[int](), 0
    for rows, size in parts:
        if rows and rows.numbers:
            if (own := rows.numbers.along(axis, size)) is None:
                return None
            places.update(start + place for place in own)
        start += size
    return Numbers() if len(places) == start else Numbers(axis, frozenset(places))
