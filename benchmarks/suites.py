"""One function for each table."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np
import tensorflow as tf
import threadpoolctl

import tfcompile_py
from benchmarks import costs, models
from benchmarks.flops import count_flops
from benchmarks.models import Model
from benchmarks.peak import peak_flops
from benchmarks.peers import PEERS, call_compiled
from benchmarks.report import Table, megabytes, microseconds, ratio
from benchmarks.timing import Call, pinned, race

OURS = "tfcompile-py"
MISSING = "missing"
X86_LEVELS = "x86-64,x86-64-v3,x86-64-v4"
OPEN_BATCH_SIZES = (1, 8, 64)


@dataclass(frozen=True)
class Settings:
    models: tuple[str, ...]  # Empty means each suite's own.
    peers: tuple[str, ...]
    threads: int
    target_cpu: str | None
    seconds: float
    cores: tuple[int, ...]  # All that may be used, best first.

    def names(self, default: Sequence[str] = tuple(models.RECIPES)) -> Iterator[str]:
        for name in self.models or default:
            click.echo(f"{name} ...", err=True)
            yield name

    def compile(self, source: Any, **options: Any) -> Any:
        return tfcompile_py.compile(source, **{"threads": self.threads, "target": self.target_cpu, **options})

    def ours(self, model: Model, **options: Any) -> Call:
        return call_compiled(self.compile(model.function, **options), model.inputs)

    def race_peers(self, model: Model, ours: dict[str, Call]) -> tuple[dict[str, float], str | None]:
        """Return everyone's seconds, and the fastest peer if any is installed."""
        peers = [PEERS[name] for name in self.peers if PEERS[name].version]
        calls = {peer.title: peer.prepare(model, self.threads) for peer in peers}
        times = race(ours | calls, model.expected(), self.seconds)
        return times, min(calls, key=times.__getitem__, default=None)


def beside_peers(settings: Settings) -> Table:
    rows, bars = [], {}
    peers = [PEERS[name] for name in settings.peers]
    for model in map(models.build, settings.names()):
        times, fastest = settings.race_peers(model, {OURS: settings.ours(model)})
        row = {"Model": model.name}
        for title in (OURS, *(peer.title for peer in peers)):
            row[title] = microseconds(times[title]) if title in times else MISSING
        if fastest:
            lead = bars[f"{model.name} ({fastest})"] = times[fastest] / times[OURS]
            row["Over fastest peer"] = ratio(lead)
        row["Share of peak"] = f"{count_flops(model) / times[OURS] / peak_flops() / settings.threads:.0%}"
        rows.append(row)
    versions = ", ".join(f"{peer.title} {peer.version or MISSING}" for peer in peers) or "none"
    note = (
        f"Median µs a call from Python, on {settings.threads} pinned core(s), built for "
        f"{settings.target_cpu or 'the host'}. A core's measured peak is {peak_flops() / 1e9:.0f} GFLOP/s. The share "
        f"counts the operations of direct convolution, so Winograd and AMX can take it past 100%. Peers: {versions}."
    )
    return Table("Models", note, rows, bars)


def avx2(settings: Settings) -> Table:
    rows = []
    for model in map(models.build, settings.names()):
        calls = {"Host": settings.ours(model, target=None), "x86-64-v3": settings.ours(model, target="x86-64-v3")}
        times = race(calls, model.expected(), settings.seconds)
        rows.append({"Model": model.name, **_cells(times), "Slowdown": ratio(times["x86-64-v3"] / times["Host"])})
    return Table("Built for AVX2", "Median µs a call.", rows)


def matmul(settings: Settings) -> Table:
    def row(rows: int, depth: int, columns: int) -> dict[str, str]:
        random = np.random.default_rng(models.SEED)
        x, weights = (random.standard_normal(shape, np.float32) for shape in ((rows, depth), (depth, columns)))
        function = tf.function(lambda x: tf.matmul(x, weights), [tf.TensorSpec(x.shape)], autograph=False)
        calls = {OURS: call_compiled(settings.compile(function, threads=1), (x,)), "OpenBLAS": lambda: x @ weights}
        times = race(calls, x.astype(np.float64) @ weights, settings.seconds)
        rates = {f"{name} GFLOP/s": f"{2 * x.size * columns / time / 1e9:.0f}" for name, time in times.items()}
        lead = ratio(times["OpenBLAS"] / times[OURS])
        return {"M, K, N": f"{rows}, {depth}, {columns}", **_cells(times), **rates, "Over OpenBLAS": lead}

    with threadpoolctl.threadpool_limits(1, "blas"):
        rows = [row(512, 512, 512), row(197, 300, 1000)]
    used = [library for library in threadpoolctl.threadpool_info() if "numpy" in library["filepath"]]
    kernels = ", ".join(f"{blas['internal_api']} {blas['version']}, kernel {blas.get('architecture')}" for blas in used)
    return Table("Matmul with constant weights", f"Median µs on one thread. numpy ran {kernels or 'its BLAS'}.", rows)


def threads(settings: Settings) -> Table:
    title = "Two threads against one"
    if len(settings.cores) < 2:
        return Table(title, "This needs two cores.", [{"Model": MISSING}])
    rows = []
    for model in map(models.build, settings.names(("resnet50", "encoder", "mobilenet_v2", "mlp"))):
        with pinned(settings.cores[:2]):
            calls = {"One": settings.ours(model, threads=1), "Two": settings.ours(model, threads=2)}
            times = race(calls, model.expected(), settings.seconds)
            same = "yes" if np.array_equal(calls["One"](), calls["Two"]()) else "NO"
        gain = ratio(times["One"] / times["Two"])
        rows.append({"Model": model.name, **_cells(times), "Gain": gain, "Same bits": same})
    return Table(title, "Median µs a call.", rows)


def batches(settings: Settings) -> Table:
    rows = []
    for name in settings.names(("mlp",)):
        any_batch = settings.compile(models.build(name).open_function)
        for batch in (100, 1000):
            model = models.build(name, batch)
            ours = {"Any batch": call_compiled(any_batch, model.inputs), "Exact": settings.ours(model)}
            times, fastest = settings.race_peers(model, ours)
            row = {"Model": name, "Batch": f"{batch:,}", **_cells({key: times[key] for key in ours})}
            row["Cost of any batch"] = f"{times['Any batch'] / times['Exact'] - 1:+.0%}"
            if fastest:
                row["Fastest peer"] = f"{microseconds(times[fastest])} ({fastest})"
                row["Over fastest peer"] = ratio(times[fastest] / times["Any batch"])
            rows.append(row)
    return Table("Any batch size", "Median µs a call, with the default batch sizes. Peers get the exact size.", rows)


def cpus(settings: Settings) -> Table:
    rows = []
    for model in map(models.build, settings.names(("mobilenet_v2",))):
        combined = settings.compile(model.open_function, target=X86_LEVELS, batch_sizes=OPEN_BATCH_SIZES)
        calls = {"Host only": settings.ours(model, target=None), "Combined": call_compiled(combined, model.inputs)}
        times = race(calls, model.expected(), settings.seconds)
        with tempfile.TemporaryDirectory() as directory:
            combined.save(directory)
            size = sum(path.stat().st_size for path in Path(directory).glob("*.o"))
        row = {"Model": model.name, **_cells(times), "Cost": f"{times['Combined'] / times['Host only'] - 1:+.0%}"}
        rows.append(row | {"Object MB": megabytes(size), "Over weights": ratio(size / model.weight_bytes)})
    sizes = ", ".join(map(str, OPEN_BATCH_SIZES))
    return Table("Any x86 CPU", f"Median µs a call. One object holds `{X86_LEVELS}` at batch sizes {sizes}.", rows)


def overhead(settings: Settings) -> Table:
    x, out = np.arange(4, dtype=np.float32), np.empty(4, np.float32)
    compiled = settings.compile(tf.function(lambda x: -x, [tf.TensorSpec([4], name="x")], autograph=False))
    calls = {
        "model(x)": lambda: compiled(x),
        "model(x=x)": lambda: compiled(x=x),
        "model(x, out=[y])": lambda: compiled(x, out=[out]),
        "[numpy.negative(x)]": lambda: [np.negative(x)],
    }
    times = race(calls, -x[None], settings.seconds)
    rows = [{"Call": f"`{name}`", "µs": microseconds(time)} for name, time in times.items()]
    return Table("Calls from Python", "A model that negates four floats.", rows)


def compile_costs(settings: Settings) -> Table:
    rows = []
    for name in settings.names():
        cells = costs.in_new_process(costs.compile_model, name, settings.target_cpu)
        rows.append({"Model": name, **cells})
    return Table("Compiling", f"{costs.NOTE} The last column is with `--no_winograd`.", rows)


def scaling(settings: Settings) -> Table:
    graphs = {
        "Chain of 2,000 nodes": (costs.write_chain, 2_000),
        "Chain of 20,000 nodes": (costs.write_chain, 20_000),
        "2 dense layers of 4,096": (costs.write_dense_stack, 2),
        "15 dense layers of 4,096": (costs.write_dense_stack, 15),
    }
    rows = []
    for title, (write, size) in graphs.items():
        with tempfile.TemporaryDirectory() as directory:
            graph = Path(directory, "graph.pb")
            write(graph, size)
            cells = costs.in_new_process(costs.compile_file, graph, settings.target_cpu)
            rows.append({"Graph": title, "File MB": megabytes(graph.stat().st_size), **cells})
    return Table("Scaling", f"{costs.NOTE} A repeat is a whole run of the command, answered from the cache.", rows)


def _cells(times: dict[str, float]) -> dict[str, str]:
    return {name: microseconds(time) for name, time in times.items()}
