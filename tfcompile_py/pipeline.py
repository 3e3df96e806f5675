"""The stages in order. Each is imported when it is reached, so that a cached compile loads none of them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from tfcompile_py import cache
from tfcompile_py.abi import Layout, Routine
from tfcompile_py.artifacts.artifact import Artifact, Cpu
from tfcompile_py.artifacts.writing import dumper
from tfcompile_py.errors import ConfigError, GraphError, LimitError
from tfcompile_py.host.garbage import collected_rarely
from tfcompile_py.host.progress import stage
from tfcompile_py.options import Options

if TYPE_CHECKING:
    from tfcompile_py.codegen import Check, Hidden
    from tfcompile_py.runtime.engine import Engine
    from tfcompile_py.runtime.model import Model
    from tfcompile_py.schedule import Schedule
    from tfcompile_py.target import Target
    from tfcompile_py.variants.lowering import Variant


def lower(options: Options) -> list[Variant]:
    """Read the model, and turn what the options select into programs."""
    from tfcompile_py.frontends.formats import front_end_for
    from tfcompile_py.runtime.samples import sort_samples
    from tfcompile_py.variants.lowering import lower_variants
    from tfcompile_py.variants.quantized import quantize_variants
    from tfcompile_py.variants.streams import streamed

    with stage("Reading the model"):
        sources = front_end_for(options.graph).open_sources(options.opening)
    with stage("Lowering to StableHLO"):
        if options.stream:
            sources = {key: streamed(source, options) for key, source in sources.items()}
        variants = lower_variants(sources, options)
    with stage("Quantizing") if options.weight_type or options.activation_type else nullcontext():
        samples = None
        if options.calibration is not None:
            samples = sort_samples(options.calibration, [variant.routine.signature for variant in variants])
        return quantize_variants(variants, options, samples)


def build(options: Options, variants: Sequence[Variant] | None = None) -> Artifact:
    """Compile to native code. `variants` are those of `lower`, if the caller has them already."""
    samples_are_files = all(isinstance(sample, Path) for sample in options.calibration or ())
    if variants is not None or options.profile or not samples_are_files:
        return _build(options, variants)
    return cache.cached_build(options, lambda: _build(options, None))


@collected_rarely()
def _build(options: Options, variants: Sequence[Variant] | None) -> Artifact:
    from tfcompile_py.target import resolve_targets

    targets = resolve_targets(options.target_triple, options.target_cpu, options.target_features)
    # Letting go of the source frees a copy of the weights before code generation needs the memory.
    variants = variants or [dataclasses.replace(variant, source=None) for variant in lower(options)]
    with stage("Optimising"):
        optimized = [_optimize(variant, options, targets[-1]) for variant in variants]
    with stage("Scheduling"):
        from tfcompile_py import codegen

        routines = [variant.routine for variant in variants]
        scheduled = [
            codegen.ScheduledRoutine(routine, _schedule(routine, programs, options))
            for routine, programs in zip(routines, optimized, strict=True)
        ]
    with stage("Recording the self-test"):
        checks = _record_checks(variants) if options.selftest else []
    with stage("Generating code"):
        compiled = codegen.build_object(
            scheduled,
            targets,
            options.prefix,
            threads=options.threads,
            checks=checks,
            profile=options.profile,
            external_weights=options.external_weights,
            max_workspace_bytes=options.limits.workspace_bytes,
            dump_dir=options.dump_dir,
        )
    return Artifact(
        options.name,
        _source_name(options),
        compiled.layout,
        tuple(Cpu(target.triple, target.cpu, target.features) for target in targets),
        compiled.data,
        tuple(variant.programs for variant in variants) if options.keep_program else (),
        tuple(variant.work for variant in variants),
        compiled.steps,
        compiled.weights,
    )


def make_model(options: Options, backend: str, variants: Sequence[Variant] | None = None) -> Model:
    """What `compile` returns."""
    from tfcompile_py.runtime import backends
    from tfcompile_py.runtime.model import Model

    backends.check_name(backend, "native", "numpy", "jax", "auto")
    if backend == "native":
        engine = backends.start(build(options, variants), backend)
    elif backend == "auto":
        engine = _native_or_numpy(options, variants)
    else:
        engine = backends.start(_programs_alone(options, variants), backend)
    return Model(engine, inputs=options.input_files())


def _native_or_numpy(options: Options, variants: Sequence[Variant] | None) -> Engine:
    from tfcompile_py.runtime import backends

    try:
        artifact = build(options, variants)
        if not (reason := backends.why_foreign(artifact)):
            return backends.start(artifact, "native")
    except (ConfigError, GraphError, LimitError):
        raise
    except Exception as error:  # Whatever stops XLA or LLVM, the interpreter may still give the answer.
        reason = str(error) or type(error).__name__
    return backends.fall_back(_programs_alone(options, variants), reason)


def _programs_alone(options: Options, variants: Sequence[Variant] | None) -> Artifact:
    variants = variants or lower(options)
    layout = Layout(options.prefix, "", tuple(variant.routine for variant in variants), 0, 0, {}, None)
    return Artifact(options.name, _source_name(options), layout, programs=tuple(each.programs for each in variants))


def _source_name(options: Options) -> str:
    return options.graph.absolute().name if isinstance(options.graph, Path) else type(options.graph).__name__


def _optimize(variant: Variant, options: Options, target: Target) -> list[Hidden]:
    from tfcompile_py import claims, codegen
    from tfcompile_py.claims.listing import list_claims
    from tfcompile_py.ir.printer import print_module

    optimize = functools.partial(claims.optimize, winograd=options.winograd and target.system != "none")
    optimized = []
    for program, size in zip(variant.programs, variant.routine.batch_sizes or [None], strict=True):
        dump = dumper(options.dump_dir, variant.routine.symbol + (f"_batch{size}" if size else ""))
        if dump:
            dump("program.mlir", print_module(program))
        if options.external_weights:
            optimized.append(codegen.optimize_blindly(program, optimize))
        else:
            optimized.append(codegen.Hidden(optimize(program)))
        if dump:
            dump("optimized.mlir", print_module(optimized[-1].program))
            dump("claims.txt", list_claims(optimized[-1].program.body, target, options.threads))
    return optimized


def _schedule(routine: Routine, programs: Sequence[Hidden], options: Options) -> list[Schedule]:
    from tfcompile_py.schedule import make_schedule

    folders = [f"{routine.symbol}.batch{size}" for size in routine.batch_sizes] or [routine.symbol]
    pairs = zip(programs, folders, strict=True)
    return [
        each.bind(make_schedule(each.program, options.dump_dir and options.dump_dir / name)) for each, name in pairs
    ]


def _record_checks(variants: Sequence[Variant]) -> list[Check]:
    from tfcompile_py.codegen import Check
    from tfcompile_py.interpreter.recording import record_check

    recordings = (record_check(variant.programs[0]) for variant in variants)
    return [Check(index, each.feeds, each.fetches, each.tolerances) for index, each in enumerate(recordings)]
