"""Estimates for Arm cores that are not at hand: llvm-mca's cycles for the inner loop of each kind of layer."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tfcompile_py
from benchmarks import models
from benchmarks.report import Table
from benchmarks.suites import MISSING, Settings

_TITLE, _TRIPLE, _TRIPS = "NEON inner loops, estimated", "aarch64-linux-gnu", 200
_CPUS = ("cortex-a55", "cortex-a72", "apple-m1")
_MULTIPLIES = ("fmla", "sdot", "sadalp")
# The function, the shapes of its feed and its weights, and the type of its activations.
_LAYERS = {
    "Matmul": (tf.matmul, (192, 256), (256, 192), None),
    "3 by 3 convolution": (lambda x, w: tf.nn.conv2d(x, w, 2, "VALID"), (1, 49, 49, 64), (3, 3, 64, 96), None),
    "Matmul in int8": (tf.matmul, (192, 256), (256, 192), "int8"),
}


def _with_weights(layer: Callable[..., Any], shape: Sequence[int], weights: np.ndarray) -> Any:
    return tf.function(lambda x: layer(x, weights), [tf.TensorSpec(shape)], autograph=False)


def _output(*command: str | Path, text: str | None = None) -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def _inner_loops(path: Path, cpu: str) -> Iterator[list[str]]:
    """Each without the branch that closes it."""
    listing = _output("llvm-objdump", "-d", "--no-show-raw-insn", f"--mcpu={cpu}", path)
    run: dict[int, str] = {}
    for address, instruction in re.findall(r"^ *(\w+): +\t(.*)", listing, re.MULTILINE):
        if not (branch := re.match(r"(?:b|b\.\w+|bl|[ct]bn?z)\t.*0x(\w+) <|ret", instruction)):
            run[int(address, 16)] = instruction
            continue
        if branch[1] and (start := int(branch[1], 16)) in run:
            yield [line for place, line in run.items() if place >= start]
        run = {}


def _multiplies(loop: Sequence[str]) -> list[str]:
    return [line for line in loop if line.startswith(_MULTIPLIES)]


def _cycles(loop: Sequence[str], cpu: str) -> float:
    report = _output("llvm-mca", f"-mtriple={_TRIPLE}", f"-mcpu={cpu}", f"-iterations={_TRIPS}", text="\n".join(loop))
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / _TRIPS


def neon(settings: Settings) -> Table:
    if not shutil.which("llvm-mca"):
        return Table(_TITLE, "This needs llvm-mca.", [{"Layer": MISSING}])
    random, rows = np.random.default_rng(models.SEED), []
    for name, (layer, shape, weight_shape, kind) in _LAYERS.items():
        function = _with_weights(layer, shape, random.standard_normal(weight_shape, np.float32))
        for cpu in _CPUS:
            with tempfile.TemporaryDirectory() as folder:
                tfcompile_py.compile(function, target=_TRIPLE, target_cpu=cpu, activation_type=kind).save(folder)
                loop = max(_inner_loops(next(Path(folder).glob("*.o")), cpu), key=lambda each: len(_multiplies(each)))
            cycles, alone = _cycles(loop, cpu), _cycles(_multiplies(loop), cpu)
            rows.append(
                {
                    "Layer": name,
                    "CPU": cpu,
                    "Instructions": str(len(loop)),
                    "Multiply-adds": str(len(_multiplies(loop))),
                    "Stack accesses": str(sum("[sp" in line for line in loop)),
                    "Cycles": f"{cycles:.1f}",
                    "Share of peak": f"{alone / cycles:.0%}",
                }
            )
    version = re.findall(r"version (\S+)", _output("llvm-mca", "--version"))[0]
    note = (
        f"Estimates, not measurements: llvm-mca {version} simulates one trip of the loop, and takes every load to hit "
        "the first cache. The peak is what it gives for the loop's multiply-adds alone, which without `sdot` leaves "
        "out the widening and the `mul` before each."
    )
    return Table(_TITLE, note, rows)
