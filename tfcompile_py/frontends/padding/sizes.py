"""Sizes that follow from the named ones. Each holds its value for every value of the names, so comparing is proving."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.errors import UnsupportedError
from tfcompile_py.ir import Op, TensorType, Value
from tfcompile_py.ir.writer import Writer

_SCALAR = TensorType((), np.dtype(np.int32))
_MOST_COMBINATIONS = 1 << 24


@dataclass(frozen=True, eq=False)
class Varying:
    """Equal sizes are one object."""

    owner: Sizes
    table: np.ndarray  # With an axis for each name, of length one if it has no say.
    value: Value

    def __add__(self, other: Size) -> Size:
        return apply("add", self, other)

    def __mul__(self, other: Size) -> Size:
        return apply("multiply", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Size) -> Size:
        return apply("subtract", self, other)

    def __rsub__(self, other: Size) -> Size:
        return apply("subtract", other, self)


Size = int | Varying


class Sizes:
    def __init__(self, bounds: Mapping[str, int]) -> None:
        self.writer, self.feeds = Writer([]), [Value(_SCALAR) for _ in bounds]  # Its ops come before all others.
        self._seen: dict[tuple[tuple[int, ...], bytes], Varying] = {}
        tables = np.ix_(*(np.arange(1, bound + 1, dtype=np.int32) for bound in bounds.values()))
        self.by_name = dict(zip(bounds, map(self.unique, tables, self.feeds), strict=True))

    def unique(self, table: np.ndarray, value: Value) -> Size:
        for axis in range(table.ndim):
            table = first if ((first := table.take([0], axis)) == table).all() else table
        key = table.shape, table.tobytes()
        return table.item() if table.size == 1 else self._seen.setdefault(key, Varying(self, table, value))

    def value(self, size: Size) -> Value:
        return size.value if isinstance(size, Varying) else self.writer.constant(size, np.int32)

    def example(self, holds: Size) -> str:
        """Values of the names for which a condition is false."""
        table = holds.table if isinstance(holds, Varying) else np.zeros([1] * len(self.by_name))
        return ", ".join(f"{name}={at + 1}" for name, at in zip(self.by_name, np.argwhere(table == 0)[0], strict=True))


def apply(name: str, x: Size, y: Size) -> Size:
    """One of StableHLO's binary ops."""
    if any(isinstance(each, int) and abs(each) >= 1 << 31 for each in (x, y)):
        raise UnsupportedError("a size is computed with a number that does not fit in 32 bits")
    tables = [np.asarray(each.table if isinstance(each, Varying) else each, np.int32) for each in (x, y)]
    shape = np.broadcast_shapes(*(table.shape for table in tables))
    if math.prod(shape) > _MOST_COMBINATIONS:
        raise UnsupportedError("a size depends on names that have too many combinations; lower their bounds")
    op = Op(name, [value := Value(TensorType(shape, _SCALAR.dtype))] * 2, [value])
    (table,) = interpreter.evaluate(op, np.broadcast_arrays(*tables))
    owner = next((each.owner for each in (x, y) if isinstance(each, Varying)), None)
    return owner.unique(table, owner.writer.op(name, owner.value(x), owner.value(y))) if owner else int(table)


def bound(size: Size) -> int:
    return int(size.table.max()) if isinstance(size, Varying) else size


def least(size: Size) -> int:
    return int(size.table.min()) if isinstance(size, Varying) else size


def clamp(size: Size, low: Size, high: Size) -> Size:
    return apply("minimum", apply("maximum", size, low), high)


def is_less(x: Size, y: Size) -> Size:
    """1 or 0."""
    return clamp(y - x, 0, 1)


def steps_in(span: Size, step: int) -> Size:
    """How many positions, `step` apart, a span holds. It may be negative."""
    return apply("divide", apply("maximum", span, 0) + (step - 1), step)


def product(sizes: Iterable[Size]) -> Size:
    return functools.reduce(operator.mul, sizes, 1)
