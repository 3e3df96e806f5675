"""Write the function that runs a Schedule: its control flow, and a call for each kernel.

The workspace holds XLA's temporaries, then the scratch of whichever plan is running, then each worker's private bytes.
For a microcontroller, `schedule.packing` lays them out again.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np
from llvmlite import ir

from tfcompile_py.codegen.external import ExternalWeights, entry_at
from tfcompile_py.codegen.kernel_set import KernelSet, Parameters
from tfcompile_py.codegen.plans import plan_step
from tfcompile_py.codegen.profile import ProfiledStep, Profiler
from tfcompile_py.codegen.threads import count_workers
from tfcompile_py.kernels import Plan
from tfcompile_py.llvm.builder import ADDRESS, Builder, Pointer
from tfcompile_py.llvm.functions import call, define, each_case, pointer_at, weights_at
from tfcompile_py.llvm.machine import Weights
from tfcompile_py.schedule import random
from tfcompile_py.schedule.packing import Needs, pack
from tfcompile_py.schedule.steps import (
    Branch,
    Buffer,
    Claimed,
    Copy,
    Draw,
    Fusion,
    Library,
    Loop,
    Schedule,
    Space,
    Step,
    aligned,
)

_STEPS_PER_FUNCTION = 128  # LLVM's time grows faster than the length of a function.
# A rough model of time, for choosing among batch sizes.
_CYCLES_PER_STEP = 15
_BYTES_PER_CYCLE = 32
_UNKNOWN_TRIPS = 8


@dataclass(frozen=True)
class CpuCode:
    """The code for one CPU as it is being written, and what it shares with the rest of the object."""

    module: ir.Module
    kernels: KernelSet
    weights: Weights
    threads: int
    profiler: Profiler | None
    external: ExternalWeights | None  # If there is a file, it takes the steps' constants in place of `weights`.

    def port_count(self, schedule: Schedule) -> int:
        return schedule.port_count + (self.external is not None)


@dataclass(frozen=True)
class Driver:
    """A function of the buffers, a 64-byte aligned workspace and the pool."""

    name: str
    workspace_bytes: int
    cycles: float


@dataclass(frozen=True)
class _Scope:
    b: Builder
    ports: Pointer
    workspace: Pointer
    pool: Pointer
    in_loop: bool = False


def emit_driver(code: CpuCode, schedule: Schedule) -> Driver:
    writer = _Writer(code, schedule)
    name, cycles = writer.function(writer.steps)
    return Driver(name, writer.workspace_bytes, cycles)


class _Writer:
    """Each method that writes steps returns an estimate of their cycles."""

    def __init__(self, code: CpuCode, schedule: Schedule) -> None:
        self._code = code
        self._planned: dict[int, tuple[Plan, int]] = {}  # By the id of a step: its plan, and where its scratch lies.
        if code.kernels.target.is_microcontroller and code.threads == 1:
            schedule = self._packed(schedule)
        self._schedule, self.steps = schedule, schedule.steps
        self._store = code.external or code.weights
        self._constants = [self._store.add(constant) for constant in schedule.constants]
        self.workspace_bytes = schedule.temporary_bytes

    def _packed(self, schedule: Schedule) -> Schedule:
        plans = {
            index: plan_step(step, self._code.kernels, 1)
            for index, step in enumerate(schedule.steps)
            if isinstance(step, Claimed | Library)
        }
        needs = {
            i: Needs(aligned(plan.scratch_bytes) + aligned(plan.private_bytes), plan.leads) for i, plan in plans.items()
        }
        schedule, scratch = pack(schedule, needs)
        self._planned = {id(schedule.steps[index]): (plan, scratch[index]) for index, plan in plans.items()}
        return schedule

    def function(self, steps: Sequence[Step]) -> tuple[str, float]:
        module, target = self._code.module, self._code.kernels.target
        name = f"steps.{len(module.globals)}"
        with define(module, target, name, [ADDRESS] * 3, internal=True) as (b, arguments):
            b.function.args[0].add_attribute("noalias")
            cycles = self._steps(_Scope(b, *arguments), steps)
        return name, cycles

    def _steps(self, scope: _Scope, steps: Sequence[Step]) -> float:
        if len(steps) <= _STEPS_PER_FUNCTION:
            return sum(_CYCLES_PER_STEP + self._step(scope, step) for step in steps)
        total = 0.0
        for start in range(0, len(steps), _STEPS_PER_FUNCTION):
            name, cycles = self.function(steps[start : start + _STEPS_PER_FUNCTION])
            call(scope.b, name, scope.ports, scope.workspace, scope.pool)
            total += cycles
        return total

    def _step(self, scope: _Scope, step: Step) -> float:
        match step:
            case Fusion():
                return self._fusion(scope, step)
            case Claimed() | Library():
                return self._plan(scope, step)
            case Copy():
                return self._copy(scope, step)
            case Draw():
                return self._draw(scope, step)
            case Loop():
                return self._loop(scope, step)
            case Branch():
                return self._branch(scope, step)

    def _pointer(self, scope: _Scope, buffer: Buffer) -> Pointer:
        place = self._schedule.places[buffer.allocation]
        match place.space:
            case Space.PORT:
                base = pointer_at(scope.ports, place.position)
            case Space.TEMPORARY:
                base = scope.workspace + place.position
            case Space.CONSTANT:
                base = self._constant(scope, self._constants[place.position])
        return (base + buffer.offset).view(buffer.type.dtype)

    def _constant(self, scope: _Scope, stored: int) -> Pointer:
        if not self._code.external:
            return weights_at(scope.b, stored)
        return entry_at(pointer_at(scope.ports, self._schedule.port_count - self._schedule.is_random), stored)

    def _timing(self, scope: _Scope, name: str, locations: tuple[str, ...], flops: int = 0) -> AbstractContextManager:
        profiler = self._code.profiler
        return profiler.timing(scope.b, ProfiledStep(name, locations, flops)) if profiler else nullcontext()

    def _fusion(self, scope: _Scope, fusion: Fusion) -> float:
        if not any(result.type.size for result in fusion.results):
            return 0
        kernels, pointers = self._code.kernels, [self._pointer(scope, x) for x in (*fusion.operands, *fusion.results)]
        with self._timing(scope, f"xla {fusion.name}", fusion.locations):
            if shared := kernels.add_shared_fusion(fusion, self._code.threads):
                call(scope.b, shared, *pointers, scope.workspace, scope.pool)
            else:
                call(scope.b, kernels.add_fusion(fusion, scope.in_loop), *pointers)
        return sum(result.type.size for result in fusion.results)

    def _plan(self, scope: _Scope, step: Claimed | Library) -> float:
        code = self._code
        planned = self._planned.get(id(step))
        plan, scratch = planned or (plan_step(step, code.kernels, code.threads), self._schedule.temporary_bytes)
        places = {(buffer.allocation, buffer.offset) for buffer in step.operands}
        parameters = Parameters(
            [buffer.type.dtype for buffer in step.operands],
            [buffer.type.dtype for buffer in step.results],
            [constant.dtype for constant in plan.constants],
            may_overlap=bool(plan.leads) or not places.isdisjoint((x.allocation, x.offset) for x in step.results),
        )
        private, stride = scratch + aligned(plan.scratch_bytes), aligned(plan.private_bytes)
        pointers = [
            *(self._pointer(scope, buffer) for buffer in (*step.operands, *step.results)),
            *(self._constant(scope, self._store.add(constant)) for constant in plan.constants),
            scope.workspace + scratch,
            scope.workspace + private,
        ]
        with self._timing(scope, plan.name, step.locations, plan.flops):
            for phase in filter(lambda phase: phase.parts, plan.phases):
                workers = count_workers(phase.parts, phase.cycles, code.threads)
                name = code.kernels.add_phase(plan.name, phase, parameters, workers, stride)
                call(scope.b, name, *pointers, *([scope.pool] if workers > 1 else []))
                self.workspace_bytes = max(self.workspace_bytes, private + workers * stride)
        weight_bytes = sum(constant.nbytes for constant in plan.constants)
        return max(sum(phase.cycles for phase in plan.phases), weight_bytes / _BYTES_PER_CYCLE)

    def _copy(self, scope: _Scope, copy: Copy) -> float:
        nbytes = copy.source.type.nbytes
        buffers = copy.destination, copy.source
        if nbytes and len({(buffer.allocation, buffer.offset) for buffer in buffers}) > 1:
            b, (destination, source) = scope.b, (self._pointer(scope, buffer) for buffer in buffers)
            are_ports = all(self._schedule.places[buffer.allocation].space == Space.PORT for buffer in buffers)
            is_needed = (
                b.ir.if_then(b.ir.icmp_unsigned("!=", destination.value, source.value)) if are_ports else nullcontext()
            )
            with self._timing(scope, f"copy {copy.source.type}", ()), is_needed:
                b.copy(destination, source, nbytes)
        return nbytes / _BYTES_PER_CYCLE

    def _draw(self, scope: _Scope, draw: Draw) -> float:
        state = pointer_at(scope.ports, self._code.port_count(self._schedule) - 1).view(random.STATE.dtype)
        scope.b.copy(self._pointer(scope, draw.result), state, random.STATE.nbytes)
        state[1] += draw.count
        return 0

    def _loop(self, scope: _Scope, loop: Loop) -> float:
        b, scope = scope.b, replace(scope, in_loop=True)
        if loop.trips is not None:
            with b.loop(loop.trips):
                return loop.trips * self._steps(scope, loop.body)
        with b.repeat() as leave:
            cycles = self._steps(scope, loop.condition)
            leave.unless(self._pointer(scope, loop.predicate).load())
            cycles += self._steps(scope, loop.body)
        return _UNKNOWN_TRIPS * cycles

    def _branch(self, scope: _Scope, branch: Branch) -> float:
        index = self._pointer(scope, branch.index).load()
        selector = (~index).astype(np.int32) if index.dtype == bool else index
        return max([self._steps(scope, branch.arms[arm]) for arm in each_case(scope.b, selector, len(branch.arms))])
