"""The command line. It prepares the process before numpy and the runtimes load, since they size their pools once."""

import importlib
import logging
import os
import pkgutil
from pathlib import Path

import click

# Each suite's function, as a module of this package and a name.
SUITES = {
    "models": "suites.beside_peers",
    "corners": "corners.corners",
    "int8": "narrow.integers",
    "weights": "narrow.weights",
    "float64": "narrow.float64",
    "lengths": "lengths.lengths",
    "attention": "lengths.attention",
    "decoder": "decoder.decoder",
    "linalg": "linalg.linalg",
    "streams": "streams.streams",
    "neon": "neon.neon",
    **{name: f"suites.{name}" for name in ("avx2", "matmul", "threads", "batches", "cpus", "overhead")},
    "compile": "suites.compile_costs",
    "scaling": "suites.scaling",
}


def _names(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[str, ...]:
    return tuple(text.split(",")) if text else ()


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice([*SUITES, "all"]), metavar="[SUITE]...")
@click.option("--models", callback=_names, help="A comma list of models, in place of each suite's own.")
@click.option(
    "--peers", callback=_names, help="A comma list of litert, onnxruntime, openvino, iree, tensorflow, jax; or none."
)
@click.option("--threads", default=1, type=click.IntRange(1), help="Threads, and cores, for every runtime.")
@click.option("--target_cpu", help="Compile for this CPU. The peers still use all that the machine has.")
@click.option("--seconds", default=1.0, show_default=True, help="Time spent on each runtime and model.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Write benchmarks.md and .svg here.")
def main(
    suites: tuple[str, ...],
    models: tuple[str, ...],
    peers: tuple[str, ...],
    threads: int,
    target_cpu: str | None,
    seconds: float,
    out: Path | None,
) -> None:
    """Check, then time, compiled models and their peers.

    \b
    models    twelve models beside the other runtimes (the default)
    corners   sorts, scans, resizing, gradients and more, beside TensorFlow, JAX and LiteRT
    int8      models in int8 beside the other runtimes in int8, with their errors
    weights   a large matrix-vector product with each type of weights
    float64   an MLP in float64 against the core's peak
    lengths   one object for any length beside exact ones and ONNX Runtime
    attention Whisper's smallest encoder
    decoder   SmolLM2-135M beside llama.cpp, whose programs must be on the PATH; downloads the model
    linalg    factorizations beside TensorFlow's
    streams   chunks against the whole sequence, and a single sample from C
    neon      llvm-mca's estimates for the inner loops on Arm
    avx2      the twelve models built for x86-64-v3, beside the host build
    matmul    constant-weight matmul beside numpy's OpenBLAS
    threads   two threads against one
    batches   one build for any batch against builds for exact sizes
    cpus      one object for three x86 levels against the host build
    overhead  the cost of a call from Python
    compile   compile time, memory, object size and workspace
    scaling   long graphs, large weights and the cache
    all       all of these
    """
    cores = sorted(os.sched_getaffinity(0), reverse=True)  # Core 0 takes most interrupts, so it comes last.
    if threads > len(cores):
        raise click.BadParameter(f"only {len(cores)} cores are available", param_hint="--threads")
    os.sched_setaffinity(0, cores[:threads])
    for override in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # These would hold OpenBLAS to an older kernel.
        os.environ.pop(override, None)
    logging.disable(logging.WARNING)
    importlib.import_module("tfcompile_py.frontends.tensorflow.tensorflow_import")  # Quietly, before Keras does it.

    from benchmarks import report
    from benchmarks.models import OTHER_RECIPES, RECIPES
    from benchmarks.peers import PEERS
    from benchmarks.suites import Settings
    from benchmarks.workloads import WORKLOADS

    every_model = [*RECIPES, *OTHER_RECIPES, *WORKLOADS]
    for flag, given, known in (("--models", models, every_model), ("--peers", peers, [*PEERS, "none"])):
        if unknown := [name for name in given if name not in known]:
            raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(known)}", param_hint=flag)
    chosen_peers = tuple(name for name in peers or PEERS if name in PEERS)
    settings = Settings(models, chosen_peers, threads, target_cpu, seconds, tuple(cores))
    tables = []
    for suite in SUITES if "all" in suites else suites or ("models",):
        tables.append(pkgutil.resolve_name(f"benchmarks.{SUITES[suite]}")(settings))
        click.echo(tables[-1].markdown())
    if out:
        report.write(out, tables)


if __name__ == "__main__":
    main()
