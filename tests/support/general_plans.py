"""Run a Plan on this machine, with every buffer between guard pages."""

import ctypes
import mmap

import numpy as np
from llvmlite import ir

from tfcompile_py.ir import TensorType
from tfcompile_py.kernels.plan import Frame
from tfcompile_py.llvm.builder import ADDRESS, POINTER, Builder, Pointer
from tfcompile_py.llvm.machine import Unit, Weights, emit_object
from tfcompile_py.runtime.jit import Library

_libc = ctypes.CDLL(None)


def type_of(array):
    return TensorType(array.shape, array.dtype)


def guarded(array):
    """A copy that ends where an unreadable page begins."""
    size = array.nbytes + -array.nbytes % mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (0, mmap.PAGESIZE + size):
        assert _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + guard), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[mmap.PAGESIZE + size - array.nbytes : mmap.PAGESIZE + size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def garbage(shape, dtype):
    """All bits set: NaN in every float type."""
    return np.full(int(np.prod(shape)) * np.dtype(dtype).itemsize, 255, np.uint8).view(dtype).reshape(shape)


def run_plan(plan, target, operands, results):
    """`results` hold the initial contents. Parts run one at a time and backwards, as threads might run them."""
    groups = [
        operands,
        results,
        plan.constants,
        [garbage(n, np.uint8) for n in (plan.scratch_bytes, plan.private_bytes)],
    ]
    groups = [[guarded(array) for array in group] for group in groups]
    module = ir.Module()
    for number, phase in enumerate(plan.phases):
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER, ir.IntType(64)]), f"phase{number}")
        b = Builder(function, target)
        table = Pointer(b, function.args[0], ADDRESS)
        slots = iter(range(sum(map(len, groups))))
        *tensors, memory = [[Pointer(b, table[next(slots)].value, array.dtype) for array in group] for group in groups]
        part = b.index(0).like(function.args[1])
        phase.emit(b, Frame(*tensors, *memory, part, part + 1))
        b.ir.ret_void()
    names = [f"phase{number}" for number in range(len(plan.phases))]
    if names:
        library = Library(emit_object([Unit(target, [str(module)], names)], names, Weights()), names)
    addresses = np.array([array.ctypes.data for group in groups for array in group], np.uintp)
    for name, phase in zip(names, plan.phases, strict=True):
        run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library[name])
        for part in reversed(range(phase.parts)):
            groups[-1][-1][:] = 255
            run(addresses.ctypes.data, part)
    return [np.array(result) for result in groups[1]]
