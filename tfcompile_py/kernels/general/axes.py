"""Find elements of row-major tensors from flat counters."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tfcompile_py.llvm.builder import Expr


def stride_of(shape: Sequence[int], dimension: int) -> int:
    return math.prod(shape[dimension + 1 :])


def unflatten(counter: Expr, sizes: Sequence[int]) -> list[Expr]:
    """The coordinates of position `counter` in a row-major array of `sizes`, none of which is zero."""
    inner: list[Expr] = []
    for size in reversed(sizes[1:]):
        counter, coordinate = divmod(counter, size)
        inner.insert(0, coordinate)
    return [counter, *inner] if sizes else []


@dataclass(frozen=True)
class Axes:
    """Some dimensions of a tensor, in any order."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(shape: Sequence[int], dimensions: Iterable[int]) -> "Axes":
        chosen = list(dimensions)
        return Axes(tuple(shape[d] for d in chosen), tuple(stride_of(shape, d) for d in chosen))

    @staticmethod
    def except_for(shape: Sequence[int], dimensions: Sequence[int]) -> "Axes":
        """The other dimensions in order, with neighbours in memory merged into one."""
        sizes: list[int] = []
        strides: list[int] = []
        for dimension, size in enumerate(shape):
            if dimension not in dimensions:
                if dimension > 0 and dimension - 1 not in dimensions:
                    size *= sizes.pop()
                    strides.pop()
                sizes.append(size)
                strides.append(stride_of(shape, dimension))
        return Axes(tuple(sizes), tuple(strides))

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    @property
    def is_innermost(self) -> bool:
        return self.strides[-1:] == (1,)

    def offset_of(self, coordinates: Sequence[Expr]) -> Expr | int:
        return sum(coordinate * stride for coordinate, stride in zip(coordinates, self.strides, strict=True))

    def offset_at(self, counter: Expr) -> Expr | int:
        """The offset of the element that comes at `counter` when these dimensions are walked in order."""
        return self.offset_of(unflatten(counter, self.sizes))
