"""Many kinds of work, each beside the runtimes that can run it."""

import statistics
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import tensorflow as tf

from benchmarks import conversions, peers, workloads
from benchmarks.report import Table, microseconds, ratio
from benchmarks.suites import OURS, Settings
from benchmarks.timing import Call, check, race

_PEERS = ("litert", "tensorflow", "jax")


def _litert(work: Any, threads: int) -> Call:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(None):
        path = Path(folder, "model.tflite")
        path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([conversions.frozen(work)]).convert())
        return peers.call_litert(work, threads, path)


def able_peers(work: Any, settings: Settings) -> dict[str, Call]:
    calls = {}
    for name, peer in peers.PEERS.items():
        if name in _PEERS and name in settings.peers and peer.version:
            try:
                call = (_litert if name == "litert" else peer.prepare)(work, settings.threads)
                check(peer.title, call, work.expected(), work.tolerance)
            except Exception:  # Each has its own way to refuse an op.
                continue
            calls[peer.title] = call
    return calls


def corners(settings: Settings) -> Table:
    rows, leads = [], []
    for work in map(workloads.build, settings.names(tuple(workloads.WORKLOADS))):
        rivals = able_peers(work, settings)
        ours = peers.call_compiled(settings.compile(work.function), work.inputs)
        times = race({OURS: ours} | rivals, work.expected(), settings.seconds / 2, work.tolerance)
        titles = (OURS, *(peers.PEERS[name].title for name in _PEERS))
        rows.append({"Workload": work.name} | {t: microseconds(times[t]) if t in times else "" for t in titles})
        if rivals:
            leads.append(min(times[title] for title in rivals) / times[OURS])
        rows[-1]["Over fastest peer"] = ratio(leads[-1]) if rivals else ""
    note = "Median µs a call. A cell is empty where the peer refuses the work or gets it wrong."
    if leads:
        note += f" The geometric mean is {ratio(statistics.geometric_mean(leads))}, and the least {ratio(min(leads))}."
    return Table("Other workloads", note, rows)
