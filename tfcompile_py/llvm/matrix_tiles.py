"""Intel's AMX: eight registers that each hold a matrix of up to 16 rows of 64 bytes, and multiply bytes or bfloat16."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from llvmlite import ir

from tfcompile_py.llvm.builder import Builder, Expr, Index, Pointer
from tfcompile_py.llvm.functions import call_for, define
from tfcompile_py.llvm.narrow_integers import constant_table
from tfcompile_py.target.x86 import ASK_FOR_TILES

MOST_ROWS, MOST_BYTES = 16, 64
BYTE_PRODUCTS = {"i": "llvm.x86.tdpbssd", "u": "llvm.x86.tdpbusd"}  # By the kind of the left operand.
_ASK = "tfcompile.ask_for_tiles"
_NUMBER, _NOTHING = ir.IntType(8), ir.VoidType()


def are_granted(b: Builder) -> Expr:
    """Whether the system lets this process use the registers. Threads that race to ask all store the same answer."""
    module = b.function.module
    if _ASK not in module.globals:
        status = ir.GlobalVariable(module, ir.IntType(32), f"{_ASK}.status")
        status.linkage, status.initializer = "linkonce_odr", ir.IntType(32)(1)  # The system answers 0 or -1.
        with define(module, b.target, _ASK, [], returns=bool) as (inner, _):
            known = inner.variable(Expr(inner, inner.ir.load_atomic(status, "monotonic", 4), np.dtype(np.int32)))
            with inner.when(known.get() > 0):
                answer = inner.call("syscall", ir.IntType(64), [*map(ir.IntType(64), ASK_FOR_TILES)])
                known.set(Expr(inner, answer, np.dtype(np.int64)).astype(np.int32))
                inner.ir.store_atomic(known.get().value, status, "monotonic", 4)
            inner.ir.ret(known.get().equals(0).value)
        inner.function.linkage = "linkonce_odr"
    return call_for(b, bool, _ASK)


@contextmanager
def shaped(b: Builder, shapes: Sequence[tuple[int, int]], only_if: Expr | None = None) -> Iterator[None]:
    """Give each register its rows, and the bytes of a row. Releasing them spares the system from saving 8 KB."""
    layout = np.zeros(64, np.uint8)
    layout[0] = 1
    layout[16:48].view("<u2")[: len(shapes)] = [nbytes for _, nbytes in shapes]
    layout[48 : 48 + len(shapes)] = [rows for rows, _ in shapes]
    only_if = b.constant(True, bool) if only_if is None else only_if
    with b.when(only_if):
        b.call("llvm.x86.ldtilecfg", _NOTHING, [constant_table(b, layout).value])
    yield
    with b.when(only_if):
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
    """Each column of the right operand holds four steps of depth in signed bytes or, for floats, two in bfloat16."""
    b.call(BYTE_PRODUCTS.get(left_dtype.kind, "llvm.x86.tdpbf16ps"), _NOTHING, [*map(_NUMBER, (sums, left, right))])


def finite(x: Expr) -> Expr:
    """Sixteen floats, with the largest float in place of an infinity, in one instruction."""
    limit, word = x.b.constant(np.finfo(np.float32).max, x.dtype, x.lanes).value, ir.IntType(32)
    arguments = [x.value, limit, word(2), x.value, ir.IntType(16)(-1), word(4)]
    return x.like(x.b.call("llvm.x86.avx512.mask.range.ps.512", x.value.type, arguments))
