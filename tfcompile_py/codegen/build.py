"""Put the routines of a model, for one or several CPUs, into one object."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from llvmlite import ir

from tfcompile_py.abi import Layout, Routine
from tfcompile_py.codegen import profile as profiling
from tfcompile_py.codegen.batches import emit_batches
from tfcompile_py.codegen.driver import CpuCode, emit_driver
from tfcompile_py.codegen.entry import ROUTINE_PARAMETERS, Entries, routine_name, selftest_subject
from tfcompile_py.codegen.external import ExternalWeights
from tfcompile_py.codegen.kernel_set import KernelSet
from tfcompile_py.codegen.lengths import emit_lengths
from tfcompile_py.codegen.profile import ProfiledStep, Profiler
from tfcompile_py.codegen.selftest import Check, selftest_bytes
from tfcompile_py.codegen.state import State, lay_out_state
from tfcompile_py.errors import LimitError
from tfcompile_py.llvm import matrix_tiles
from tfcompile_py.llvm.functions import call, define, round_up
from tfcompile_py.llvm.machine import Unit, Weights, emit_object
from tfcompile_py.schedule.steps import ALIGNMENT, Schedule
from tfcompile_py.target import Target
from tfcompile_py.target.x86 import TILES


@dataclass(frozen=True)
class ScheduledRoutine:
    routine: Routine
    schedules: Sequence[Schedule]  # One, or one for each of the routine's batch sizes.


@dataclass(frozen=True)
class CompiledObject:
    data: bytes = field(repr=False)
    layout: Layout
    steps: tuple[ProfiledStep, ...] = ()  # What a profiling build times, in the order of its totals.
    weights: np.ndarray | None = field(default=None, repr=False)  # Their file, if they are outside the object.


def build_object(
    scheduled: Sequence[ScheduledRoutine],
    targets: Sequence[Target],
    prefix: str,
    *,
    threads: int = 1,
    checks: Sequence[Check] = (),
    profile: bool = False,
    external_weights: bool = False,
    max_workspace_bytes: int | None = None,
    dump_dir: Path | None = None,
) -> CompiledObject:
    """Compile schedules. At run time the object picks the last of `targets` that the CPU supports."""
    routines = tuple(each.routine for each in scheduled)
    schedules = [each.schedules for each in scheduled]
    every_schedule = [schedule for group in schedules for schedule in group]
    limit = _workspace_limit(max_workspace_bytes, targets[0])
    _check_workspace(max(schedule.temporary_bytes for schedule in every_schedule), limit)

    weights, profiler = Weights(), Profiler() if profile else None
    external = ExternalWeights() if external_weights else None
    units, workspace_bytes = [], 0
    for number, target in enumerate(targets):
        code = CpuCode(ir.Module(), KernelSet(target), weights, threads, profiler, external)
        names = [routine_name(number, index) for index in range(len(routines))]
        for name, routine, group in zip(names, routines, schedules, strict=True):
            workspace_bytes = max(workspace_bytes, _emit_routine(code, name, routine, group))
        kernels = code.kernels
        units.append(Unit(target, [str(code.module), *kernels.generated.values()], names, [*kernels.loops.values()]))
    _check_workspace(workspace_bytes, limit)

    is_random = any(schedule.is_random for schedule in every_schedule)
    state = lay_out_state((routine.signature for routine in routines), is_random)
    layout = Layout(
        prefix, "", routines, workspace_bytes, state.nbytes, state.variable_offsets, state.random_offset, threads
    )
    if external:
        layout = replace(layout, weights_fingerprint=_fingerprint(units, weights, external, state, layout))
    # The exports bear the build id, which covers all code and weights; so they are first written without it.
    entries = Entries([*map(_as_used, units)], state, weights, checks, profiler)
    draft = str(entries.emit(layout))
    layout = replace(
        layout,
        build_id=_build_id(units, weights, draft, repr(layout)),
        selftest_bytes=selftest_bytes(selftest_subject(layout), checks) if checks else None,
        weight_bytes=weights.nbytes,
    )
    module = entries.emit(layout)
    exports = [function.name for function in module.functions if not (function.is_declaration or function.linkage)]
    units.append(Unit(targets[0].baseline(), [str(module)], [*exports, profiling.TOTALS]))
    data = emit_object(units, exports, weights, dump_dir)
    file = external.pack(layout.weights_fingerprint, targets[0]) if external else None
    return CompiledObject(data, layout, tuple(profiler.steps if profiler else ()), file)


def _as_used(unit: Unit) -> Target:
    """Asking for AMX changes the whole process, so only code that needs it does. Floats ask for themselves."""
    uses_tiles = any(name in source for source in unit.sources for name in matrix_tiles.BYTE_PRODUCTS.values())
    return unit.target if uses_tiles else replace(unit.target, enabled=unit.target.enabled - {TILES})


def _emit_routine(code: CpuCode, name: str, routine: Routine, schedules: Sequence[Schedule]) -> int:
    """Return the bytes of workspace that it needs, with room to align them."""
    drivers = [emit_driver(code, schedule) for schedule in schedules]
    with define(code.module, code.kernels.target, name, ROUTINE_PARAMETERS) as (b, arguments):
        batch, buffers, unaligned, pool = arguments
        workspace = round_up(unaligned, ALIGNMENT)
        ports = max(map(code.port_count, schedules))
        if routine.signature.sizes:
            needed = emit_lengths(b, routine.signature, drivers[0], ports, (batch, buffers, workspace, pool))
        elif routine.batch_sizes:
            by_size = dict(zip(routine.batch_sizes, drivers, strict=True))
            needed = emit_batches(b, routine.signature, by_size, code.weights, ports, (batch, buffers, workspace, pool))
        else:
            (driver,) = drivers
            call(b, driver.name, buffers, workspace, pool)
            needed = driver.workspace_bytes
    return needed and needed + ALIGNMENT


def _workspace_limit(requested: int | None, target: Target) -> int:
    addressable = 1 << 8 * target.pointer_bytes - 1
    return addressable if requested is None else min(requested, addressable)


def _check_workspace(nbytes: int, limit: int) -> None:
    if nbytes > limit:
        raise LimitError(
            f"the model needs at least {nbytes:,} bytes of workspace, and the limit is {limit:,}. "
            "Use smaller shapes or batch sizes, or raise --max_workspace_bytes."
        )


def _fingerprint(
    units: Sequence[Unit], weights: Weights, external: ExternalWeights, state: State, layout: Layout
) -> str:
    """Of all that decides the results, except the file's values. Names are left out: retraining often changes them."""
    ports = [
        replace(port, name="", tensor="", named=False)
        for routine in layout.routines
        for port in (*routine.signature.feeds, *routine.signature.fetches)
    ]
    offsets = [[layout.variable_offsets[v.name] for v in routine.signature.variables] for routine in layout.routines]
    initial = {offset: hashlib.sha256(array.tobytes()).digest() for offset, array in state.initial.items()}
    return _build_id(units, weights, repr((external.digest(), ports, offsets, initial)))


def _build_id(units: Sequence[Unit], weights: Weights, *texts: str) -> str:
    digest = hashlib.sha256(weights.digest())
    for unit in units:
        for text in (unit.target.triple, unit.target.cpu, unit.target.features, *unit.sources, *unit.loops):
            digest.update(text.encode())
    digest.update(ascii(texts).encode())
    return digest.hexdigest()[:16]
