"""Ask the CPU, at run time, whether it can run a target's code."""

from collections import defaultdict

import numpy as np
from llvmlite import ir

from tfcompile_py.llvm.builder import Builder, Expr, Pointer
from tfcompile_py.llvm.lowering.raw import raw_function
from tfcompile_py.target import Target, x86

CPUID = "tfcompile.cpuid"

# cpuid(leaf, subleaf, registers), with the System V convention on every system.
CPUID_MODULE = raw_function(
    f'x86_64_sysvcc void @"{CPUID}"(i32, i32, ptr)',
    """
    53           ; push rbx
    49 89 d0     ; mov  r8, rdx
    89 f8        ; mov  eax, edi
    89 f1        ; mov  ecx, esi
    0f a2        ; cpuid
    41 89 00     ; mov  [r8], eax
    41 89 58 04  ; mov  [r8 + 4], ebx
    41 89 48 08  ; mov  [r8 + 8], ecx
    41 89 50 0c  ; mov  [r8 + 12], edx
    5b           ; pop  rbx
    c3           ; ret
    """,
)

_WORD = np.dtype(np.uint32)


def cpu_supports(b: Builder, target: Target) -> Expr:
    """Whether the CPU and the operating system have all that `target` uses. True if that cannot be asked.

    `cpuid` takes microseconds under a hypervisor, so callers should keep the answer.
    """
    supported = b.constant(True, bool)
    bits = [bit for name, bit in x86.FEATURE_BITS.items() if target.has(name)]
    wanted: dict[tuple[int, int], dict[int, int]] = defaultdict(lambda: defaultdict(int))
    saved_state = 0
    for bit in bits:
        wanted[bit.leaf, bit.subleaf][bit.register] |= 1 << bit.position
        saved_state |= bit.saved_state
    for (leaf, subleaf), masks in wanted.items():
        supported &= _cpuid(b, leaf & x86.EXTENDED, 0)[x86.EAX] >= leaf  # A leaf beyond the last holds garbage.
        registers = _cpuid(b, leaf, subleaf)
        for register, mask in masks.items():
            supported &= (registers[register] & mask).equals(mask)
    if target.system == "macos":
        saved_state &= x86.FEATURE_BITS["avx"].saved_state  # It starts saving the AVX-512 registers at their first use.
    supported = supported & _system_saves(b, saved_state) if saved_state else supported
    return _granted_tiles(supported) if target.has(x86.TILES) else supported


def _granted_tiles(supported: Expr) -> Expr:
    b, granted = supported.b, supported.b.variable(supported)
    with b.when(supported):
        status = b.call("syscall", ir.IntType(64), [ir.IntType(64)(number) for number in x86.ASK_FOR_TILES])
        granted.set(Expr(b, status, np.dtype(np.int64)).equals(0))
    return granted.get()


def _cpuid(b: Builder, leaf: int, subleaf: int) -> Pointer:
    registers = Pointer(b, b.allocate(ir.IntType(32), 4), _WORD)
    arguments = [b.constant(leaf, _WORD).value, b.constant(subleaf, _WORD).value, registers.value]
    call = b.call(CPUID, ir.VoidType(), arguments)
    call.cconv = call.callee.calling_convention = "x86_64_sysvcc"
    return registers


def _system_saves(b: Builder, state: int) -> Expr:
    saved = b.variable(b.constant(0, np.uint64))
    bit = x86.OS_SAVES_STATE
    with b.when((_cpuid(b, bit.leaf, bit.subleaf)[bit.register] & 1 << bit.position).differs(0)):
        saved.set(Expr(b, b.call("llvm.x86.xgetbv", ir.IntType(64), [ir.IntType(32)(0)]), np.dtype(np.uint64)))
    return (saved.get() & state).equals(state)
