"""Strided views: how a kernel finds the elements of a reshaped, transposed, sliced or broadcast tensor."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np


class Run(NamedTuple):
    size: int
    stride: int


# Nested runs, the outermost first. Reshaping a transposed tensor gives axes of several runs; size one needs none.
Axis = tuple[Run, ...]


class NotAView(Exception):
    """Strides cannot express the rearrangement, so it needs a copy."""


def merge(runs: Iterable[tuple[int, int]]) -> Axis:
    """The axis with as few runs as visit the same elements."""
    merged: list[Run] = []
    for size, stride in runs:
        if size == 1:
            continue
        if merged and merged[-1].stride == size * stride:
            size *= merged.pop().size
        merged.append(Run(size, stride))
    return tuple(merged)


def extent(axis: Axis) -> int:
    return math.prod(run.size for run in axis)


def innermost(axis: Axis) -> Run:
    return axis[-1] if axis else Run(1, 1)


def offset_along(axis: Axis, index: Any) -> Any:
    """The distance in elements from the start of an axis to a position, be that a number or generated code."""
    total = 0
    for size, stride in axis[:0:-1]:
        index, within = divmod(index, size)
        total = total + within * stride
    return total + index * axis[0].stride if axis else total


@dataclass(frozen=True, eq=False)
class View:
    buffer: Any  # An IR value or a flat constant array; once bound to a plan, an `Area`. Each has a dtype.
    axes: tuple[Axis, ...]
    offset: int = 0

    @staticmethod
    def dense(buffer: Any, shape: Sequence[int]) -> "View":
        return View(buffer, tuple(merge([(size, math.prod(shape[axis + 1 :]))]) for axis, size in enumerate(shape)))

    @staticmethod
    def of_array(array: np.ndarray) -> "View":
        """View a constant, keeping one copy of what it broadcasts."""
        distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        flat = np.ascontiguousarray(distinct).reshape(-1)
        return View.dense(flat, np.shape(distinct)).broadcast(array.shape, range(array.ndim))

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(extent(axis) for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_constant(self) -> bool:
        return isinstance(self.buffer, np.ndarray)

    @property
    def runs(self) -> Axis:
        """The runs of the flattened view."""
        return merge(run for axis in self.axes for run in axis)

    @property
    def is_dense(self) -> bool:
        return self.runs == merge([(self.size, 1)])

    @property
    def is_strided(self) -> bool:
        """Whether one stride describes each axis."""
        return all(len(axis) <= 1 for axis in self.axes)

    @property
    def is_vectorizable(self) -> bool:
        """Whether the last axis is contiguous or repeats one element."""
        return len(self.axes[-1]) <= 1 and self.stride(-1) in (0, 1)

    def stride(self, axis: int) -> int:
        return innermost(self.axes[axis]).stride

    def to_array(self) -> np.ndarray:
        runs = self.runs
        strides = [run.stride * self.buffer.itemsize for run in runs]
        array = np.lib.stride_tricks.as_strided(self.buffer[self.offset :], [run.size for run in runs], strides)
        return array.reshape(self.shape)

    def reshape(self, shape: Sequence[int]) -> "View":
        assert math.prod(shape) == self.size
        runs = list(self.runs)
        axes: list[Axis] = []
        for size in reversed(shape):
            axis: list[Run] = []
            while size > 1:
                run = runs.pop()
                if run.size > size and run.size % size == 0:
                    runs.append(Run(run.size // size, run.stride * size))
                    run = Run(size, run.stride)
                if size % run.size:
                    raise NotAView
                axis.insert(0, run)
                size //= run.size
            axes.insert(0, tuple(axis))
        return replace(self, axes=tuple(axes))

    def group(self, *groups: Iterable[int]) -> "View":
        """One axis for each group of this view's axes."""
        return replace(self, axes=tuple(merge(run for axis in group for run in self.axes[axis]) for group in groups))

    def transpose(self, permutation: Iterable[int]) -> "View":
        return replace(self, axes=tuple(self.axes[axis] for axis in permutation))

    def broadcast(self, shape: Sequence[int], dimensions: Iterable[int]) -> "View":
        """As `broadcast_in_dim`: axis i of this view becomes axis `dimensions[i]`."""
        axes = [merge([(size, 0)]) for size in shape]
        for axis, dimension in zip(self.axes, dimensions, strict=True):
            axes[dimension] = axis or axes[dimension]
        return replace(self, axes=tuple(axes))

    def take(self, axis: int, start: int, count: int, step: int = 1) -> "View":
        """`count` positions of one axis, `step` apart."""
        runs = self.axes[axis]
        if (start, count, step) == (0, extent(runs), 1):
            return self
        inner = extent(runs[1:])
        if count <= 1:
            taken = merge([(count, 0)])
        elif inner == 1 or (step == 1 and start % inner == 0 and count % inner == 0):
            taken = merge([(count // inner, runs[0].stride * step), *runs[1:]])
        else:
            raise NotAView
        axes = list(self.axes)
        axes[axis] = taken
        return View(self.buffer, tuple(axes), self.offset + offset_along(runs, start))
