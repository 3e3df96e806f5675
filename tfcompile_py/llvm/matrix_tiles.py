"""Intel's AMX: eight registers that each hold a matrix of up to 16 rows of 64 bytes, and multiply bytes into int32."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from llvmlite import ir

from tfcompile_py.llvm.builder import Builder, Index, Pointer
from tfcompile_py.llvm.narrow_integers import constant_table

MOST_ROWS, MOST_BYTES = 16, 64
SHAPING = "llvm.x86.ldtilecfg"
_NUMBER, _NOTHING = ir.IntType(8), ir.VoidType()


@contextmanager
def shaped(b: Builder, shapes: Sequence[tuple[int, int]]) -> Iterator[None]:
    """Give each register its rows, and the bytes of a row. Releasing them spares the system from saving 8 KB."""
    layout = np.zeros(64, np.uint8)
    layout[0] = 1
    layout[16:48].view("<u2")[: len(shapes)] = [nbytes for _, nbytes in shapes]
    layout[48 : 48 + len(shapes)] = [rows for rows, _ in shapes]
    b.call(SHAPING, _NOTHING, [constant_table(b, layout).value])
    yield
    b.call("llvm.x86.tilerelease", _NOTHING, [])


def load(register: int, first: Pointer, stride: Index, is_passing: bool = False) -> None:
    """What `is_passing` will not be read again soon, and so should not drive other data from the first cache."""
    name = "llvm.x86.tileloaddt164" if is_passing else "llvm.x86.tileloadd64"
    first.b.call(name, _NOTHING, [_NUMBER(register), first.value, first.b.index(stride * first.dtype.itemsize).value])


def store(register: int, first: Pointer, stride: int) -> None:
    arguments = [_NUMBER(register), first.value, first.b.index(stride * first.dtype.itemsize).value]
    first.b.call("llvm.x86.tilestored64", _NOTHING, arguments)


def clear(b: Builder, register: int) -> None:
    b.call("llvm.x86.tilezero", _NOTHING, [_NUMBER(register)])


def multiply_add(b: Builder, sums: int, left: int, right: int, left_dtype: np.dtype) -> None:
    """The right operand holds signed bytes, four steps of depth to a column."""
    name = "llvm.x86.tdpbssd" if left_dtype.kind == "i" else "llvm.x86.tdpbusd"
    b.call(name, _NOTHING, [*map(_NUMBER, (sums, left, right))])
