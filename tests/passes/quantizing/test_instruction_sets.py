"""Integer results have the interpreter's bits on every instruction set."""

import dataclasses
import subprocess

import numpy as np
import pytest

import tfcompile_py
from tests.support.general_plans import garbage, run_plan
from tests.support.networks import NETWORKS, exported, samples_for
from tests.support.objects import lower
from tests.support.toolchains import RUN, require
from tfcompile_py import claims, interpreter
from tfcompile_py.kernels import plan_claimed
from tfcompile_py.passes.quantizing import Recipe, quantize_program, to_integers
from tfcompile_py.target import host_target, resolve_targets

_ARM = RUN["aarch64"]
MACHINES = {
    "neon": (_ARM, "sadalp"),
    "dot product": (dataclasses.replace(_ARM, cpu="cortex-a76", emulator=(*_ARM.emulator[:-1], "cortex-a76")), "sdot"),
    "avx2": (RUN["x86-64-v3"], "vpmaddwd"),
    "armv7": (RUN["armv7"], ""),
    "riscv64": (RUN["riscv64"], ""),
    "wasm32": (RUN["wasm32"], "dot_i16x8_s"),
}
MAIN = """
#include <stdio.h>
#include "model.h"
static float x[{feed}], y[{fetch}];
static char workspace[MODEL_WORKSPACE_BYTES + 1];
int main(void) {{
    FILE *in = fopen("x", "rb"), *out = fopen("y", "wb");
    return !fread(x, sizeof x, 1, in) || model_run(x, y, workspace) || !fwrite(y, sizeof y, 1, out) || fclose(out);
}}
"""


def disassembly(model, folder):
    require("llvm-objdump")
    model.save(folder)
    command = ["llvm-objdump", "-d", "--mattr=+dotprod,+simd128", folder / "model.o"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("name", ["inverted", pytest.param("residual", marks=pytest.mark.slow)])
@pytest.mark.parametrize("instructions", MACHINES)
def test_emulated(instructions, name, tmp_path):
    (machine, mnemonic), (function, shape, _) = MACHINES[instructions], NETWORKS[name]
    machine.require()
    options = {"activation_type": "int8", "calibration": samples_for(shape)}
    (x,) = options["calibration"][0]
    (expected,) = tfcompile_py.compile(exported(function, shape), backend="numpy", **options)(x)
    model = tfcompile_py.compile(exported(function, shape), target=machine.triple, target_cpu=machine.cpu, **options)
    assert mnemonic in disassembly(model, tmp_path)
    (tmp_path / "main.c").write_text(MAIN.format(feed=x.size, fetch=expected.size))
    x.tofile(tmp_path / "x")
    assert machine.run(machine.link(tmp_path, "main.c", "model.o")) == 0
    np.testing.assert_array_equal(np.fromfile(tmp_path / "y", np.float32), expected.ravel())


def test_avx_vnni(tmp_path):
    """QEMU lacks it. Where only AVX-512 has the same instruction, the kernels run with that at the same width."""
    function, shape, _ = NETWORKS["inverted"]
    samples = samples_for(shape)
    options = {"activation_type": "int8", "calibration": samples, "target": "x86_64-linux-gnu"}
    listing = disassembly(tfcompile_py.compile(exported(function, shape), target_cpu="alderlake", **options), tmp_path)
    assert "vpdpbusd" in listing and "zmm" not in listing
    if not (host_target().has("avx512vnni") or host_target().has("avxvnni")):
        pytest.skip("this CPU has no VNNI")
    (target,) = resolve_targets(cpu="x86-64-v3", features="+avxvnni")
    if not host_target().has("avxvnni"):
        target = dataclasses.replace(target, features="+avx512vnni,+avx512vl")
    program = to_integers(quantize_program(lower(function, *samples[0]), Recipe("int8", True), samples))

    def run_kernel(op, operands, results):
        if op.name == "claimed":
            blank = [garbage(op.result.shape, op.result.dtype)]
            np.testing.assert_array_equal(run_plan(plan_claimed(op, target), target, operands, blank), results)
        return results

    interpreter.run(claims.optimize(program), samples[0], watch=run_kernel)
