"""A plan under construction: the memory that its generators have asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tfcompile_py.ir import Value
from tfcompile_py.ir.view import View, offset_along
from tfcompile_py.kernels.plan import Frame, Phase, Plan
from tfcompile_py.kernels.sizes import LINE_BYTES, round_up
from tfcompile_py.llvm.builder import Index, Pointer
from tfcompile_py.target import Target


@dataclass(frozen=True)
class Area:
    """One of a frame's buffers."""

    kind: Literal["operands", "results", "constants", "scratch", "private"]
    dtype: np.dtype
    index: int = 0


def address(frame: Frame, view: View, *indices: Index) -> Pointer:
    """The element of a bound view at `indices` on its first axes."""
    found = getattr(frame, view.buffer.kind)
    pointer = (found if isinstance(found, Pointer) else found[view.buffer.index]).view(view.dtype) + view.offset
    for axis, index in zip(view.axes, indices, strict=False):
        pointer += offset_along(axis, index)
    return pointer


class Draft:
    def __init__(self, target: Target, threads: int, operands: Sequence[Value]) -> None:
        self.target = target
        self.threads = threads  # It may change the order of parts, but never their arithmetic.
        self.notes: list[str] = []
        self.preparations: list[Phase] = []  # They read only operands and constants, and run before all else.
        self._operands = list(operands)
        self._constants: list[np.ndarray] = []
        self._reserved = {"scratch": 0, "private": 0}

    def bind(self, view: View) -> View:
        """The same view over a buffer of the frame."""
        if isinstance(view.buffer, Value):
            return replace(view, buffer=Area("operands", view.dtype, self._operands.index(view.buffer)))
        if not view.is_constant:
            return view
        index = next((i for i, known in enumerate(self._constants) if known is view.buffer), len(self._constants))
        self._constants[index : index + 1] = [view.buffer]
        return replace(view, buffer=Area("constants", view.dtype, index))

    def lanes(self, dtype: np.dtype) -> int:
        return max(self.target.vector_bytes // dtype.itemsize, 1)

    def reserve(self, kind: Literal["scratch", "private"], shape: Sequence[int], dtype: np.dtype) -> View:
        view = replace(View.dense(Area(kind, dtype), shape), offset=self._reserved[kind] // dtype.itemsize)
        self._reserved[kind] += round_up(view.nbytes, LINE_BYTES)
        return view

    def finish(self, name: str, phases: Sequence[Phase], flops: int) -> Plan:
        phases = [*self.preparations, *phases]
        return Plan(
            name, phases, self._constants, self._reserved["scratch"], self._reserved["private"], flops, self.notes
        )
