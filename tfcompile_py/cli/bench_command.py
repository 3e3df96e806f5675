"""The `bench` command: a model's latency on this machine, and where the time goes."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np

from tfcompile_py import pipeline
from tfcompile_py.abi import Routine
from tfcompile_py.artifacts.artifact import Artifact, is_artifact
from tfcompile_py.artifacts.wording import describe_shape, describe_target
from tfcompile_py.cli.flags import PATH, code_flags, model_flags
from tfcompile_py.errors import TargetError
from tfcompile_py.host.tables import table
from tfcompile_py.ir.program import Program
from tfcompile_py.options import Options
from tfcompile_py.runtime import array_files
from tfcompile_py.runtime.model import Model
from tfcompile_py.runtime.native import NativeEngine, why_foreign

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_FEWEST_CALLS = 10
_WARM_UP_SHARE = 0.1
_SHOWN_NODES = 4

_HELP = """
\b
Examples:
  tfcompile-py bench model.keras --threads 2
  tfcompile-py bench saved_model/ --shape tokens=1,128 --profile
  tfcompile-py bench out/ --batch 64

Print percentiles of the time that one call from Python takes, for each signature and shape of a model or of an
artifact that was saved earlier.
"""


@click.command(help=_HELP, no_args_is_help=True)
@model_flags
@click.option("--profile", is_flag=True, help="Also show each kernel's time and GFLOP/s, with its TensorFlow nodes.")
@click.option("--batch", metavar="N", type=click.IntRange(1), default=1, help="The rows of an open batch. Default: 1.")
@click.option("--inputs", metavar="FILE", type=PATH, help="An .npz file with an array for each feed. Default: seeded.")
@click.option("--seconds", metavar="S", type=click.FloatRange(0, 3600), default=1.0, help="Time to spend. Default: 1.")
@code_flags
def command(options: Options, profile: bool, batch: int, inputs: Path | None, seconds: float) -> None:
    values = array_files.read_arrays(inputs) if inputs else {}
    profiled = None
    if options.config is None and is_artifact(options.graph):
        if profile:
            raise click.UsageError("--profile compiles the model with timers; give the model, not a saved artifact")
        engine = _start(Artifact.from_path(options.graph))
        programs = engine.artifact.programs
    else:
        variants = array_files.with_shapes_of(values, options, pipeline.lower)
        engine = _start(pipeline.build(options, variants))
        programs = tuple(variant.programs for variant in variants)
        if profile:
            profiled = _start(pipeline.build(dataclasses.replace(options, profile=True), variants))

    artifact, layout = engine.artifact, engine.artifact.layout
    if inputs:
        calls = [(layout.routines[index], feeds) for index, _, feeds in array_files.fitting(layout.routines, values)]
    else:
        calls = list(_seeded_feeds(layout.routines, programs, batch))
    click.echo(
        f"{artifact.name}: {describe_target(artifact.targets)}, {layout.threads} thread{'s' * (layout.threads > 1)}, "
        f"{layout.workspace_bytes:,} bytes of workspace"
    )
    for routine, feeds in calls:
        ports = zip(routine.signature.tensors, feeds, strict=True)
        click.echo(f"\n{routine.key}({', '.join(port.name + describe_shape(feed.shape) for port, feed in ports)})")
        model = Model(engine, routine.key)
        _time_calls(model, feeds, seconds * _WARM_UP_SHARE)
        _print_latency(_time_calls(model, feeds, seconds))
        if profiled:
            _print_profile(profiled, Model(profiled, routine.key), feeds, seconds)


def _start(artifact: Artifact) -> NativeEngine:
    obstacle = f"{artifact.name!r} was saved without native code" if artifact.code is None else why_foreign(artifact)
    if obstacle:
        raise TargetError(f"{obstacle}. To time it, compile it for this machine")
    return NativeEngine(artifact)


def _seeded_feeds(
    routines: Sequence[Routine], programs: Sequence[Sequence[Program]], batch: int
) -> Iterator[tuple[Routine, list[np.ndarray]]]:
    """A program tells which values suit it. Without one, fractions and zeros suit most."""
    from tfcompile_py.interpreter.sampling import sample_arguments

    generator = np.random.default_rng(0)
    for index, routine in enumerate(routines):
        ports = routine.signature.tensors
        shapes = [tuple(batch if size < 0 else size for size in port.shape) for port in ports]
        if programs:
            samples = next(sample_arguments(programs[index][0], generator))[: len(ports)]
        else:
            samples = [
                generator.random(shape) * (port.dtype.kind not in "biu")
                for port, shape in zip(ports, shapes, strict=True)
            ]
        drawn = zip(ports, samples, shapes, strict=True)
        yield routine, [np.resize(sample, shape).astype(port.dtype) for port, sample, shape in drawn]


def _time_calls(model: Model, feeds: Sequence[np.ndarray], seconds: float) -> np.ndarray:
    """The microseconds of each call."""
    now = time.perf_counter
    durations: list[float] = []
    end = now()
    deadline = end + seconds
    while end < deadline or len(durations) < _FEWEST_CALLS:
        start = now()
        model(*feeds)
        end = now()
        durations.append(end - start)
    return np.array(durations) * 1e6


def _print_latency(microseconds: np.ndarray) -> None:
    figures = [*np.percentile(microseconds, list(_PERCENTILES.values())), microseconds.mean()]
    cells = (f"{name} {figure:,.2f}" for name, figure in zip([*_PERCENTILES, "mean"], figures, strict=True))
    click.echo(f"latency in microseconds, of {len(microseconds):,} calls: {'  '.join(cells)}")


def _print_profile(engine: NativeEngine, model: Model, feeds: Sequence[np.ndarray], seconds: float) -> None:
    """The slowest kernel comes first."""
    _time_calls(model, feeds, seconds * _WARM_UP_SHARE)
    engine.read_profile()
    calls = len(_time_calls(model, feeds, seconds))
    totals = engine.read_profile().tolist()
    whole = max(1, sum(nanoseconds for nanoseconds, _ in totals))
    ran = [(step, *total) for step, total in zip(engine.artifact.steps, totals, strict=True) if total[1]]
    rows = []
    for step, nanoseconds, runs in sorted(ran, key=lambda row: -row[1]):
        rate = f"{step.flops * runs / nanoseconds:.1f}" if step.flops and nanoseconds else "-"
        hidden = len(step.locations) - _SHOWN_NODES
        nodes = ", ".join(step.locations[:_SHOWN_NODES]) + (f" and {hidden} more" if hidden > 0 else "")
        figures = f"{nanoseconds / calls / 1e3:,.2f}", f"{nanoseconds / whole:.1%}", f"{runs / calls:.0f}", rate
        rows.append([*figures, step.name, nodes])
    click.echo("\n" + table(rows, ["us/call", "share", "runs", "GFLOP/s", "kernel", "nodes"], right=range(4)))
