"""An object leaves a program's control-flow protection on."""

import re

import numpy as np
import pytest

import tfcompile_py
from tests.support.building import run
from tests.support.toolchains import RUN, require
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

MATRIX = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)
# The library's functions and its tasks are all reached through pointers.
MAIN = """
#include <stdio.h>
#include "m.h"
static int tasks;
static void each(void *context, int32_t count, void (*task)(void *, int32_t), void *data) {
  for ((void)context; count--; ++tasks) task(data, count);
}
int main(void) {
  static char workspace[M_WORKSPACE_BYTES];
  static float x[32 * 256] = {1}, y[32 * 256];
  tfcompile_pool pool = {each, NULL};
  return m_run_parallel(x, y, workspace, &pool) || !tasks || printf("%.9g", y[5]) < 0;
}
"""


def save(folder, **target):
    function = tf.function(lambda x: x @ MATRIX, input_signature=[tf.TensorSpec((32, 256))], autograph=False)
    tfcompile_py.compile(function, name="m", threads=2, **target).save(folder)


def link(folder, compiler, flag):
    """Without the start files, which have notes only where the whole system is built with them."""
    run(compiler, "-shared", "-nostartfiles", f"-Wl,-z,{flag},--fatal-warnings", "m.o", "-o", "libm0.so", cwd=folder)
    return run("readelf", "--notes", "libm0.so", cwd=folder)


def test_cet(tmp_path):
    RUN["x86-64"].require()
    require("readelf", "objdump")
    save(tmp_path, target="x86_64-linux-gnu", target_cpu="x86-64,x86-64-v3")
    assert "IBT, SHSTK" in link(tmp_path, "cc", "cet-report=error")
    first = dict(re.findall(r"<(.+)>:\n.*\t(\w+)", run("objdump", "-d", "--no-show-raw-insn", "m.o", cwd=tmp_path)))
    pointed_at = [name for name in first if name.startswith("m_") or ".task" in name]
    assert len(pointed_at) >= 4
    assert {first[name] for name in pointed_at} == {"endbr64"}


@pytest.mark.parametrize("cpu", ["max", "cortex-a53"])
def test_bti(cpu, tmp_path):
    """QEMU's `max` faults on a jump that misses a pad."""
    machine = RUN["aarch64"]
    machine.require()
    save(tmp_path, target=machine.triple)
    assert "BTI, PAC" in link(tmp_path, *machine.compiler, "force-bti")
    (tmp_path / "main.c").write_text(MAIN)
    program = machine.link(tmp_path, "main.c", "./libm0.so")
    assert np.float32(run(*machine.emulator[:-1], cpu, program, cwd=tmp_path)) == MATRIX[0, 5]
