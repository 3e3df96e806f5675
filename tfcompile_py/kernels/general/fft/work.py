"""The memory that a transform works in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tfcompile_py.kernels.general.fft.butterflies import Complex
from tfcompile_py.llvm.builder import Builder, Index, Pointer


class Tables:
    """Collects a plan's constants, which are complex numbers stored as pairs of `dtype`."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.arrays: list[np.ndarray] = []

    def add(self, values: np.ndarray) -> int:
        self.arrays.append(np.stack([values.real, values.imag], axis=-1).astype(self.dtype))
        return len(self.arrays) - 1


@dataclass(frozen=True)
class Planes:
    """Complex numbers with their real and imaginary parts kept apart. Offsets count floats."""

    real: Pointer
    imag: Pointer

    def load(self, offset: Index, lanes: int) -> Complex:
        return Complex(*((plane + offset).load(lanes if lanes > 1 else None) for plane in (self.real, self.imag)))

    def store(self, offset: Index, value: Complex) -> None:
        (self.real + offset).store(value.real)
        (self.imag + offset).store(value.imag)


@dataclass
class Work:
    """`lanes` lines, interleaved: point k of every line is one vector. Steps swap the planes as they emit code."""

    PLANES: ClassVar[int] = 4

    data: Planes
    spare: Planes
    lanes: int
    tables: Sequence[Pointer]

    @staticmethod
    def within(memory: Pointer, capacity: int, lanes: int, tables: Sequence[Pointer]) -> "Work":
        planes = [memory + plane * capacity * lanes for plane in range(Work.PLANES)]
        return Work(Planes(*planes[:2]), Planes(*planes[2:]), lanes, tables)

    @property
    def b(self) -> Builder:
        return self.data.real.b

    def __getitem__(self, point: Index) -> Complex:
        return self.data.load(point * self.lanes, self.lanes)

    def __setitem__(self, point: Index, value: Complex) -> None:
        self.data.store(point * self.lanes, value)

    def constant(self, table: int, index: Index) -> Complex:
        pair = self.tables[table] + 2 * index
        return Complex(pair[0], pair[1])

    def clear(self, plane: Pointer, start: int, stop: int) -> None:
        self.b.clear(plane + start * self.lanes, (stop - start) * self.lanes * plane.dtype.itemsize)

    def swap_parts(self) -> None:
        """Exchange real and imaginary parts, for free. Between two swaps, a forward transform is an inverse one."""
        self.data = Planes(self.data.imag, self.data.real)
