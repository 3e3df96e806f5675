"""What a call returns."""

import functools
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np


class Results(tuple[np.ndarray, ...]):
    """A tuple of arrays in fetch order, which can also be indexed by a fetch's name."""

    __slots__ = ()
    names: ClassVar[tuple[str, ...]] = ()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self.names:
                raise KeyError(f"there is no fetch {key!r}; the fetches are {', '.join(map(repr, self.names))}")
            key = self.names.index(key)
        return tuple.__getitem__(self, key)

    def keys(self) -> tuple[str, ...]:
        """The names of the fetches, so that `dict(results)` and `**results` work."""
        return self.names

    def __repr__(self) -> str:
        return f"Results({dict(zip(self.names, self, strict=True))})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.names, tuple(self))


@functools.cache
def results_type(names: tuple[str, ...]) -> type[Results]:
    """The names live in a subclass, so that making results costs no more than making a tuple."""
    return type("Results", (Results,), {"__slots__": (), "names": names})


def _rebuild(names: tuple[str, ...], arrays: Iterable[np.ndarray]) -> Results:
    return results_type(names)(arrays)
