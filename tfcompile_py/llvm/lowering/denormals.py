"""Flush denormal floats to zero, as XLA's code assumes and TensorFlow does."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from llvmlite import ir

from tfcompile_py.llvm.builder import Builder, Expr, Pointer, llvm_type

_X86_FLUSH = 1 << 15 | 1 << 6  # Flush to zero, and denormals are zero.
_ARM_FLUSH = 1 << 24


@contextmanager
def flushed_denormals(b: Builder) -> Iterator[None]:
    """Set the mode, then restore the caller's. RISC-V and WebAssembly have no such mode.

    The work inside must be a call, because LLVM moves arithmetic across a change of mode.
    """
    architecture = b.target.architecture
    if architecture not in ("x86_64", "aarch64") and not b.target.has("vfp2sp"):
        yield
        return
    saved = _read_mode(b)
    flushing = saved | (_X86_FLUSH if architecture == "x86_64" else _ARM_FLUSH)
    _write_mode(b, flushing)
    yield
    _write_mode(b, saved)


def _read_mode(b: Builder) -> Expr:
    if b.target.architecture == "x86_64":
        slot = _slot(b)
        b.call("llvm.x86.sse.stmxcsr", ir.VoidType(), [slot.value])
        return slot.load()
    wide = b.target.architecture == "aarch64"
    dtype = np.dtype(np.uint64 if wide else np.uint32)
    return Expr(b, b.call("llvm.aarch64.get.fpcr" if wide else "llvm.arm.get.fpscr", llvm_type(dtype), []), dtype)


def _write_mode(b: Builder, mode: Expr) -> None:
    if b.target.architecture == "x86_64":
        slot = _slot(b)
        slot.store(mode)
        b.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), [slot.value])
    else:
        name = "llvm.aarch64.set.fpcr" if b.target.architecture == "aarch64" else "llvm.arm.set.fpscr"
        b.call(name, ir.VoidType(), [mode.value])


def _slot(b: Builder) -> Pointer:
    return Pointer(b, b.allocate(ir.IntType(32)), np.dtype(np.uint32))
