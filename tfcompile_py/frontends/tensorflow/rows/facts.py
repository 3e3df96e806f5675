"""What is known about a tensor for every batch of one or more rows.

Facts are compared by identity: two tensors have the same fact only if they have the same value.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tfcompile_py.frontends.rows import MIXES, SIZED, Flaw, Rows, divisors, meet

SMALL = 64  # The most elements of a tensor whose entries are followed.
UNKNOWN = "takes a shape or an axis that is known only at run time"


class Unproven(Exception):
    """Holds the end of a sentence that starts with the node at hand."""


@dataclass(frozen=True)
class Size:
    """`share * batch + offset`, where the share is not 0."""

    share: int
    offset: int = 0

    def __str__(self) -> str:
        return "batch" if self.share == 1 else f"{self.share}*batch"


BATCH = Size(1)
Dim = int | Size | None
Entry = Any  # A number, a Size, a Flaw, or None for one that is unknown but has nothing to do with the batch.


@dataclass(frozen=True, eq=False)
class Tensor:
    """With `rows`, exactly that axis of the shape is a Size. Without, only the entries can depend on the batch."""

    shape: tuple[Dim, ...] | None
    rows: Rows | None = None
    entries: np.ndarray | None = None  # Of dtype object.
    fill: Any = None  # The value of every element.
    follows: "Tensor | None" = None  # The scalar that it exceeds by 1.

    @property
    def dims(self) -> tuple[Any, ...]:
        if self.shape is None:
            raise Unproven(UNKNOWN)
        return self.shape

    @property
    def share(self) -> int:
        assert self.rows
        return self.dims[self.rows.axis].share

    @property
    def is_small(self) -> bool:
        return self.shape is not None and all(isinstance(n, int) for n in self.shape) and np.prod(self.dims) <= SMALL

    @property
    def table(self) -> np.ndarray:
        """The entries, even if none is known."""
        if self.entries is None and not self.is_small:
            raise Unproven(MIXES if self.rows else UNKNOWN)
        return np.full(self.dims, None) if self.entries is None else self.entries

    @property
    def _listed(self) -> list[Entry]:
        return [] if self.entries is None else self.entries.ravel().tolist()

    @property
    def flaw(self) -> Flaw | None:
        return next((entry for entry in self._listed if isinstance(entry, Flaw)), None)

    @cached_property
    def is_sized(self) -> bool:
        return any(isinstance(entry, Size | Flaw) for entry in self._listed)

    @cached_property
    def is_known(self) -> bool:
        return self.entries is not None and not self.is_sized and None not in self._listed

    @property
    def uniform(self) -> Any:
        """The value of every element, or None."""
        return self._listed[0] if self.is_known and len(set(self._listed)) == 1 else self.fill


@dataclass(frozen=True, eq=False)
class Items:
    """A list, or the flow of a TensorArray. If its length is the batch, each item belongs to its own row."""

    item: Tensor | None  # Holds for every item that has been written.
    length: Dim
    blank: Tensor | None = None  # What an item reads as before that.
    grows: bool = False
    wrote: "tuple[Items, Fact, Tensor] | None" = None  # The list, index and item that it was made from.


@dataclass(frozen=True, eq=False)
class Handle:
    """Of a variable or a TensorArray."""

    name: str
    shape: tuple[Dim, ...] | None = None
    written: dict[str, "Fact"] = field(default_factory=dict)  # By node.


Fact = Tensor | Items | Handle | Flaw


def holding(entries: Any) -> Tensor:
    array = np.array(entries, object)
    return Tensor(array.shape, entries=array)


def filled(shape: Sequence[Entry], fill: Any = None) -> Tensor:
    """A tensor that is the same in every row, if it has rows."""
    axes = [axis for axis, size in enumerate(shape) if isinstance(size, Size | Flaw)]
    if not axes:
        plain = Tensor(tuple(shape), fill=fill)
        return holding(np.full(plain.dims, fill, object)) if fill is not None and plain.is_small else plain
    size = shape[axes[0]]
    if len(axes) > 1 or isinstance(size, Flaw) or size.offset or size.share < 0:
        raise Unproven(SIZED)
    return Tensor(tuple(shape), Rows(axes[0], divisors(size.share)), fill=fill)


def is_shared(fact: Fact) -> bool:
    """Whether it has nothing to do with the batch."""
    if isinstance(fact, Items):
        return not isinstance(fact.length, Size) and all(map(is_shared, filter(None, (fact.item, fact.blank))))
    return isinstance(fact, Handle) or (isinstance(fact, Tensor) and not fact.rows and not fact.is_sized)


def join(first: Fact, second: Fact, subject: str) -> Fact:
    """A new fact that holds for a value that may be either, if the choice has nothing to do with the batch."""
    for fact in first, second:
        if isinstance(fact, Flaw):
            return Flaw(fact.reason)
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return _join_tensors(first, second, subject)
    if isinstance(first, Items) and isinstance(second, Items):
        items = [each.item for each in (first, second) if each.item]
        item = join(items[0], items[-1], subject) if items else None
        if isinstance(item, Flaw):
            return item
        if first.length == second.length or not any(isinstance(each.length, Size) for each in (first, second)):
            assert item is None or isinstance(item, Tensor)
            length = first.length if first.length == second.length else None
            blank = first.blank if first.blank is second.blank else None
            return Items(item, length, blank, first.grows or second.grows)
    return Flaw(f"{subject} {SIZED}")


def _join_tensors(first: Tensor, second: Tensor, subject: str) -> Fact:
    shape = None
    if first.shape is not None and second.shape is not None and len(first.shape) == len(second.shape):
        shape = tuple(size if size == other else None for size, other in zip(first.shape, second.shape, strict=True))
    fill = first.uniform if first.uniform == second.uniform else None
    if first.rows or second.rows:
        rows = meet([first.rows, second.rows])
        return Tensor(shape, rows, fill=fill) if rows and shape and shape[rows.axis] else Flaw(f"{subject} {MIXES}")
    if not Tensor(shape).is_small:
        return Flaw(f"{subject} {SIZED}") if first.is_sized or second.is_sized else Tensor(shape, fill=fill)

    def entry(one: Entry, other: Entry) -> Entry:
        if one == other:
            return one
        if flaws := [each for each in (one, other) if isinstance(each, Flaw)]:
            return Flaw(flaws[0].reason)
        return Flaw(f"{subject} {SIZED}") if isinstance(one, Size) or isinstance(other, Size) else None

    return holding(np.frompyfunc(entry, 2, 1)(first.table, second.table))


def outline(fact: Fact | None) -> Any:
    """Equal for facts that say the same."""
    if isinstance(fact, Tensor):
        return fact.shape, fact.rows, fact.fill, None if fact.entries is None else fact.entries.tolist()
    if isinstance(fact, Items):
        return outline(fact.item), fact.length, fact.blank, fact.grows
    return Flaw if isinstance(fact, Flaw) else fact
