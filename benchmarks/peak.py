"""Measure how many floating-point operations a second one core can do."""

import ctypes
import functools
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from tfcompile_py.llvm.builder import POINTER, Builder, Pointer
from tfcompile_py.target import Target, resolve_targets

STEPS = 2_000_000


def _multiply_add_chains(target: Target, chains: int, lanes: int, dtype: np.dtype) -> ir.Module:
    """A function that advances independent chains of multiply-adds in registers, so that latency is hidden."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER]), "spin")
    b = Builder(function, target)
    data = Pointer(b, function.args[0], dtype)
    factor = data.load(lanes)
    sums = [b.variable((data + chain * lanes).load(lanes)) for chain in range(chains)]
    with b.loop(STEPS):
        for total in sums:
            total.set(b.multiply_add(total.get(), factor, factor))
    for chain, total in enumerate(sums):
        (data + chain * lanes).store(total.get())
    b.ir.ret_void()
    return module


@functools.cache
def peak_flops() -> float:
    with spinning("float32") as (spin, flops):
        return flops / min(timeit.repeat(spin, number=1, repeat=20))


@contextmanager
def spinning(dtype_name: str) -> Iterator[tuple[Callable[[], None], int]]:
    """A call that runs at the core's peak, and its operations."""
    (target,), dtype = resolve_targets(), np.dtype(dtype_name)
    chains, lanes = target.vector_registers * 3 // 4, target.vector_bytes // dtype.itemsize
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, opt=3)
    module = llvm.parse_assembly(str(_multiply_add_chains(target, chains, lanes, dtype)))
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    passes.getModulePassManager().run(module, passes)
    with llvm.create_mcjit_compiler(module, machine) as engine:
        spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
        data = np.zeros(chains * lanes, dtype)
        yield lambda: spin(data.ctypes.data), 2 * STEPS * chains * lanes
