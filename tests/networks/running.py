"""Compile several networks as one model, which shares the fixed costs, and run it here or under an emulator."""

import itertools
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import tfcompile_py
from tests.networks.generator import build
from tests.support.toolchains import RUN
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

CALLS = range(2)
EMULATED = {machine.triple: machine for machine in reversed(RUN.values()) if not machine.triple.startswith("x86_64-l")}
_MAIN = """
#include <stdio.h>
#include "networks.h"
static union {{ double aligned; char bytes[{size}]; }} ports;
static char workspace[NETWORKS_WORKSPACE_BYTES + 1];
int main(void) {{
    FILE *in = fopen("feeds", "rb"), *out = fopen("fetches", "wb");
    while (fread(ports.bytes, {fed}, 1, in))
        if (networks_run({arguments}, workspace) || !fwrite(ports.bytes + {fed}, {size} - {fed}, 1, out)) return 1;
    return fclose(out);
}}
"""


@dataclass(frozen=True)
class Setup:
    options: dict = field(default_factory=dict)  # For `tfcompile_py.compile`.
    tolerance: float = 1e-4
    calibrate: bool = False  # Whether to pass the feeds as `calibration` too.


def run_compiled(networks, setup):
    """For each network, the results of each call."""
    calls = [[feed for network in networks for feed in network.feeds(call)] for call in CALLS]
    counts = []

    def together(*feeds):
        results = [build(network, *feeds[2 * index : 2 * index + 2]) for index, network in enumerate(networks)]
        counts[:] = map(len, results)
        return list(itertools.chain(*results))

    specs = [tf.TensorSpec(x.shape, name=f"x{index}") for index, x in enumerate(calls[0])]
    options = setup.options | ({"calibration": calls} if setup.calibrate else {})
    for index, network in enumerate(networks):
        if network.is_named:
            (batch, *bounds, channels), names = network.shape, (f"height{index}", f"width{index}")
            spec = specs[2 * index] = tf.TensorSpec([batch, None, None, channels], name=f"x{2 * index}")
            options.setdefault("shapes", {})[spec.name] = [batch, *names, channels]
            options.setdefault("bounds", {}).update(zip(names, bounds, strict=True))
    function = tf.function(together, input_signature=specs, autograph=False)
    model = tfcompile_py.compile(function, name="networks", **options)
    machine = EMULATED.get(options.get("target"))
    results = _emulate(model, machine, calls) if machine else [model(*feeds) for feeds in calls]
    spans = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [[list(fetches)[start:end] for fetches in results] for start, end in spans]


def _emulate(model, machine, calls):
    ends = np.cumsum([0, *(4 * np.prod(port.shape, dtype=int) for port in (*model.feeds, *model.fetches))])
    fed = ends[len(model.feeds)]
    arguments = ", ".join(f"(void *)(ports.bytes + {start})" for start in ends[:-1])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model.save(folder)
        (folder / "main.c").write_text(_MAIN.format(size=ends[-1], fed=fed, arguments=arguments))
        (folder / "feeds").write_bytes(b"".join(feed.tobytes() for feeds in calls for feed in feeds))
        if status := machine.run(machine.link(folder, "main.c", "networks.o")):
            raise RuntimeError(f"the program ended with status {status}")
        rows = np.fromfile(folder / "fetches", np.float32).reshape(len(calls), -1)
    cuts = (ends[len(model.feeds) + 1 : -1] - fed) // 4
    return [[x.reshape(port.shape) for x, port in zip(np.split(row, cuts), model.fetches, strict=True)] for row in rows]
