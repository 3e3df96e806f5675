"""Deal the parts of a phase to the caller's pool, as `abi` describes it."""

import numpy as np
from llvmlite import ir

from tfcompile_py.llvm.builder import ADDRESS, POINTER
from tfcompile_py.llvm.functions import call, define, null, pointer_array, pointer_at
from tfcompile_py.llvm.lowering.denormals import flushed_denormals
from tfcompile_py.target import Target

_CYCLES_PER_WORKER = 6_000  # Less work than this does not pay for handing it over.
_PARALLEL_FOR = ir.FunctionType(ir.VoidType(), [POINTER, ir.IntType(32), POINTER, POINTER])


def count_workers(parts: int, cycles: float, threads: int) -> int:
    return max(1, min(threads, parts, int(cycles // _CYCLES_PER_WORKER)))


def emit_launcher(body: ir.Function, target: Target, name: str, parts: int, workers: int, private_stride: int) -> None:
    """Define `name`, which runs all the parts of `body` on the pool, or on this thread if the pool is null.

    Both take a phase's pointers, of which the last is the private bytes; then `body` takes a range, `name` the pool.
    """
    module, pointer_count = body.module, len(body.args) - 2
    with define(module, target, f"{name}.task", [ADDRESS, np.int32], internal=True) as (b, (data, index)):
        *shared, private = (pointer_at(data, position) for position in range(pointer_count))
        begin, end = (b.index((index.astype(np.int64) + step) * parts // workers) for step in (0, 1))
        with flushed_denormals(b):
            call(b, body.name, *shared, private + b.index(index) * private_stride, begin, end)
    task = b.function
    with (
        define(module, target, name, [ADDRESS] * (pointer_count + 1)) as (b, (*pointers, pool)),
        b.ir.if_else(b.ir.icmp_unsigned("!=", pool.value, null(b).value)) as (with_pool, without),
    ):
        with with_pool:
            parallel_for = b.ir.load(pool.value, typ=_PARALLEL_FOR.as_pointer())
            context, count, data = pointer_at(pool, 1), b.constant(workers, np.int32), pointer_array(b, pointers)
            b.ir.call(parallel_for, [context.value, count.value, task, data.value])
        with without:
            call(b, body.name, *pointers, b.index(0), b.index(parts))
