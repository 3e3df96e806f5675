"""Write the functions that an object exports, as `abi` describes them. They use only the baseline instructions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from tfcompile_py.abi import Layout, Routine, Status
from tfcompile_py.artifacts import weight_file
from tfcompile_py.codegen.external import is_foreign
from tfcompile_py.codegen.lengths import read_sizes
from tfcompile_py.codegen.profile import Profiler
from tfcompile_py.codegen.selftest import Check, Subject, emit_selftest
from tfcompile_py.codegen.state import State
from tfcompile_py.ir.signature import Signature
from tfcompile_py.llvm.builder import ADDRESS, Builder, Expr, Pointer, llvm_type
from tfcompile_py.llvm.functions import (
    call,
    call_for,
    define,
    each_case,
    null,
    pointer_array,
    pointer_at,
    weights_at,
)
from tfcompile_py.llvm.lowering.cpu_check import cpu_supports
from tfcompile_py.llvm.lowering.denormals import flushed_denormals
from tfcompile_py.llvm.machine import Weights
from tfcompile_py.target import Target

_BATCH = np.dtype(np.int64)
ROUTINE_PARAMETERS = (_BATCH, ADDRESS, ADDRESS, ADDRESS)  # The batch, the buffers, the workspace and the pool.
_UNASKED, _NONE = -2, -1  # In place of the number of a variant.


def routine_name(variant: int, routine: int) -> str:
    return f"variant{variant}.routine{routine}"


def selftest_subject(layout: Layout) -> Subject:
    return Subject(layout.routines, f"{layout.prefix}_reset", layout.state_bytes, layout.workspace_bytes)


@dataclass(frozen=True)
class Entries:
    targets: Sequence[Target]  # One for each variant, the weakest first.
    state: State
    weights: Weights
    checks: Sequence[Check]
    profiler: Profiler | None

    def emit(self, layout: Layout) -> ir.Module:
        """A module whose public functions are the object's exports."""
        module, baseline = ir.Module(), self.targets[0].baseline()
        parameters: list[np.dtype] = [np.dtype(np.int32), *ROUTINE_PARAMETERS]
        with define(module, baseline, layout.symbol("call"), parameters, returns=np.int32) as (b, arguments):
            self._emit_call(b, layout, *arguments)
        for number, routine in enumerate(layout.routines):
            _emit_routine(module, baseline, layout, number, routine)
        if layout.state_bytes:
            with define(module, baseline, layout.symbol("reset"), [ADDRESS]) as (b, (state,)):
                self.state.emit_reset(state, self.weights)
            with define(module, baseline, f"{layout.prefix}_reset", [ADDRESS]) as (b, (state,)):
                call(b, layout.symbol("reset"), state)
        if self.checks:
            with define(module, baseline, layout.symbol("selftest"), [ADDRESS], returns=np.int32) as (b, (memory,)):
                emit_selftest(b, memory, selftest_subject(layout), self.checks, self.weights)
        if self.profiler:
            with define(module, baseline, layout.symbol("profile"), [ADDRESS]) as (b, (totals,)):
                self.profiler.emit_read(b, totals)
        if self.weights.nbytes:
            with define(module, baseline, layout.symbol("weights"), [], returns=ADDRESS) as (b, _):
                b.ir.ret(weights_at(b, 0).value)
        return module

    def _emit_call(self, b: Builder, layout: Layout, routine: Expr, batch: Expr, buffers: Pointer, *rest: Expr) -> None:
        _return_if(routine.view(np.uint32) >= len(layout.routines), Status.BAD_ARGUMENT)
        for number, each in enumerate(layout.routines):
            if each.batch_sizes:
                impossible = batch.view(np.uint64) > int(np.iinfo(b.index_dtype).max)
                _return_if(routine.equals(number) & impossible, Status.BAD_ARGUMENT)
            if each.signature.sizes:
                with b.when(routine.equals(number)):
                    _check_sizes(each, batch, buffers)
        if layout.weights_fingerprint:
            for number in each_case(b, routine, len(layout.routines)):
                signature = layout.routines[number].signature
                _check_weights(pointer_at(buffers, _tensor_count(signature) + len(signature.variables)), layout)
        chosen = self._choose_variant(b)
        _return_if(chosen.equals(_NONE), Status.UNSUPPORTED_CPU)
        with flushed_denormals(b):
            for variant in each_case(b, chosen, len(self.targets)):
                for number in each_case(b, routine, len(layout.routines)):
                    call(b, routine_name(variant, number), batch, buffers, *rest)
        b.ir.ret(b.constant(Status.OK, np.int32).value)

    def _choose_variant(self, b: Builder) -> Expr:
        """Ask the CPU once. Threads that race to do so all store the same answer."""
        if all(target == target.baseline() for target in self.targets):
            return b.constant(0, np.int32)
        module = b.function.module
        with define(module, b.target, "best_variant", [], returns=np.int32, internal=True) as (asking, _):
            best = asking.constant(_NONE, np.int32)
            for number, target in enumerate(self.targets):
                best = asking.select(cpu_supports(asking, target), number, best)
            asking.ir.ret(best.value)
        variable = ir.GlobalVariable(module, ir.IntType(32), "chosen_variant")
        variable.linkage, variable.initializer = "internal", ir.IntType(32)(_UNASKED)
        chosen = b.variable(Expr(b, b.ir.load_atomic(variable, "monotonic", 4), np.dtype(np.int32)))
        with b.when(chosen.get().equals(_UNASKED)):
            chosen.set(call_for(b, np.int32, "best_variant"))
            b.ir.store_atomic(chosen.get().value, variable, "monotonic", 4)
        return chosen.get()


def _return_if(condition: Expr, status: Status) -> None:
    b = condition.b
    with b.when(condition):
        b.ir.ret(b.constant(status, np.int32).value)


def _check_sizes(routine: Routine, batch: Expr, buffers: Pointer) -> None:
    sizes = read_sizes(routine.signature, buffers)
    for port in routine.signature.sizes:
        _return_if((sizes[port.name] < 1) | (sizes[port.name] > port.bound), Status.BAD_ARGUMENT)
    if routine.batch_sizes:
        _return_if(batch < 1, Status.BAD_ARGUMENT)


def _check_weights(file: Pointer, layout: Layout) -> None:
    b = file.b
    address = Expr(b, b.ir.ptrtoint(file.value, llvm_type(b.index_dtype)), b.index_dtype)
    _return_if(address.equals(0) | (address & weight_file.ALIGNMENT - 1).differs(0), Status.BAD_ARGUMENT)
    _return_if(is_foreign(file, layout.weights_fingerprint), Status.BAD_ARGUMENT)


def _tensor_count(signature: Signature) -> int:
    """The feeds, the fetches and the true shapes."""
    return len(signature.feeds) + sum(2 if fetch.bounded else 1 for fetch in signature.fetches)


def _emit_routine(module: ir.Module, target: Target, layout: Layout, number: int, routine: Routine) -> None:
    """The form with the header's parameters."""
    signature = routine.signature
    tensors = _tensor_count(signature)
    addresses = tensors + bool(layout.state_bytes) + bool(layout.weights_fingerprint) + 1
    parameters = [*([_BATCH] if routine.batch_sizes else []), *[ADDRESS] * addresses]
    first, count = bool(routine.batch_sizes) + len(signature.tensors), len(signature.sizes)
    parameters[first : first + count] = [port.dtype for port in signature.sizes]
    with define(module, target, routine.symbol, parameters, returns=np.int32) as (b, arguments):
        for place in range(first, first + count):
            size, arguments[place] = arguments[place], Pointer(b, b.allocate(ir.IntType(32)), np.dtype(np.int32))
            arguments[place].store(size)
        batch = arguments.pop(0) if routine.batch_sizes else b.constant(0, _BATCH)
        kept = layout.kept_buffers(routine, lambda offset: arguments[tensors] + offset, arguments[-2:][0])
        buffers = pointer_array(b, [*arguments[:tensors], *kept])
        index = b.constant(number, np.int32)
        b.ir.ret(call_for(b, np.int32, layout.symbol("call"), index, batch, buffers, arguments[-1], null(b)).value)
