"""The same graphs on every target: linked and run where an emulator exists, and inspected everywhere."""

import fnmatch
import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfcompile_py
from tests.support.toolchains import INSPECTED, MICROCONTROLLERS, RUN, require, x86
from tfcompile_py.abi import Status
from tfcompile_py.target import host_target

ANY_X86 = "x86-64,x86-64-v3,x86-64-v4"
SLOW = {"windows", "windows-msvc", "riscv64-vector", "macos-x86-64", "android-arm64", "cortex-m7", *MICROCONTROLLERS}
RUNNABLE = RUN | MICROCONTROLLERS
_rng = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return (_rng.standard_normal(shape) * scale).astype(np.float32)


STEM, DEPTHWISE, MIXING = (
    normal(3, 3, 3, 19, scale=0.2),
    normal(3, 3, 19, 1, scale=0.3),
    normal(3, 3, 19, 32, scale=0.1),
)
CLASSES, GATES, BIAS = normal(32, 10, scale=0.3), normal(5 + 12, 4 * 12, scale=0.3), normal(4 * 12)
FEEDS = [normal(1, 17, 17, 3), normal(9, 2, 5), normal(5, 60), _rng.integers(1, 2**40, (3, 4))]


def cnn(image):
    x = tf.nn.relu6(tf.nn.conv2d(image, STEM, 1, "SAME") + 0.1)
    x = tf.nn.silu(tf.nn.depthwise_conv2d(x, DEPTHWISE, [1, 1, 1, 1], "SAME"))
    x = tf.nn.relu(tf.nn.conv2d(tf.nn.max_pool2d(x, 2, 2, "VALID"), MIXING, 1, "SAME"))
    return [tf.nn.softmax(tf.reduce_mean(x, [1, 2]) @ CLASSES)]


def lstm(steps):
    def cell(state, x):
        i, f, g, o = tf.split(tf.concat([x, state[0]], 1) @ GATES + BIAS, 4, 1)
        memory = tf.sigmoid(f) * state[1] + tf.sigmoid(i) * tf.tanh(g)
        return tf.sigmoid(o) * tf.tanh(memory), memory

    return [tf.scan(cell, steps, (tf.zeros([2, 12]), tf.zeros([2, 12])))[0]]


def sort_and_fft(audio):
    spectrum = tf.signal.rfft(tf.sort(audio, axis=0))
    loudest = tf.math.top_k(tf.abs(spectrum), 4)
    return [tf.math.log(loudest.values), loudest.indices, tf.math.real(tf.signal.ifft(spectrum))]


def rarer_dtypes(audio, counts):
    half, short, wide = (tf.cast(audio, dtype) for dtype in (tf.float16, tf.bfloat16, tf.float64))
    floats = [-half * half, tf.maximum(short, 0), tf.maximum(tf.sin(wide), tf.cos(wide)), tf.round(wide * 4)]
    floats += [tf.matmul(wide, wide, transpose_b=True), tf.floor(audio * 3), tf.exp(audio), tf.cast(counts, tf.float32)]
    integers = [counts // (counts % 1000 + 1), tf.matmul(counts % 99, counts, True)]
    return [*(tf.cast(x, tf.float32) for x in floats), *integers]


@tf.function(input_signature=list(map(tf.TensorSpec.from_tensor, map(tf.constant, FEEDS))), autograph=False)
def graphs(image, steps, audio, counts):
    return [*cnn(image), *lstm(steps), *sort_and_fft(audio), *rarer_dtypes(audio, counts)]


EXPECTED = [tensor.numpy() for tensor in graphs(*FEEDS)]


def main_source():
    """Reads the feeds from one file and writes the fetches to another."""
    arrays = list(enumerate([*FEEDS, *EXPECTED]))
    buffers = "\n".join(
        f"static {'float' if x.dtype.kind == 'f' else f'{x.dtype}_t'} b{i}[{x.size}];" for i, x in arrays
    )
    reads = " && ".join(f"fread(b{i}, sizeof b{i}, 1, in)" for i, _ in arrays[: len(FEEDS)])
    writes = " && ".join(f"fwrite(b{i}, sizeof b{i}, 1, out)" for i, _ in arrays[len(FEEDS) :])
    return f"""
        #include <stdio.h>
        #include "graphs.h"
        {buffers}
        static char workspace[GRAPHS_WORKSPACE_BYTES];
        int main(void) {{
            FILE *in = fopen("feeds", "rb"), *out = fopen("fetches", "wb");
            int status = {reads} ? graphs_run({", ".join(f"b{i}" for i, _ in arrays)}, workspace) : 100;
            return status ? status : {writes} && !fclose(out) ? 0 : 101;
        }}
    """


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @cache
    def build(triple, cpu, features):
        folder = tmp_path_factory.mktemp("target")
        tfcompile_py.compile(graphs, name="graphs", target=triple, target_cpu=cpu, target_features=features).save(
            folder
        )
        (folder / "main.c").write_text(main_source())
        (folder / "feeds").write_bytes(b"".join(feed.tobytes() for feed in FEEDS))
        return folder

    return lambda machine: build(machine.triple, machine.cpu, machine.features)


def check_results(machine, folder):
    assert machine.run(machine.link(folder, "main.c", "graphs.o")) == Status.OK
    with open(folder / "fetches", "rb") as fetches:
        for expected in EXPECTED:
            result = np.fromfile(fetches, expected.dtype, expected.size).reshape(expected.shape)
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)
            else:
                np.testing.assert_array_equal(result, expected)


def documented_symbols(triple):
    page = (Path(__file__).parents[2] / "docs" / "targets.md").read_text(encoding="utf-8")
    places = {"Everywhere": "", "macOS": "apple", "MSVC": "msvc", "WebAssembly": "wasm", "32-bit Arm": "eabi"}
    places |= {"32-bit RISC-V": "riscv32", "x86-64 Linux": "x86_64-unknown-linux"}
    for where, cell in re.findall(
        r"^\| (.*?) \| (`.*?) \|", page.partition("## What an object needs")[2], re.MULTILINE
    ):
        if places[where.partition(",")[0]] in triple:
            for name in re.findall("`(.*?)`", cell):
                yield from [name, name + "f"] if "suffix" in where else [name]


def rows(names):
    return [pytest.param(name, marks=pytest.mark.slow if name in SLOW else ()) for name in names]


def read_object(tool, folder, *options):
    require(tool)
    return subprocess.run([tool, *options, folder / "graphs.o"], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("name", rows(RUNNABLE))
def test_results_match_tensorflow(name, built):
    RUNNABLE[name].require()
    if name == "x86-64-v4" and not host_target().has("avx512vl"):
        pytest.skip("needs a CPU with AVX-512, which QEMU does not emulate")
    check_results(RUNNABLE[name], built(RUNNABLE[name]))


@pytest.mark.parametrize("name", rows(RUNNABLE | INSPECTED))
def test_symbols_are_the_documented_ones(name, built):
    machine = (RUNNABLE | INSPECTED)[name]

    def symbols(*kind):
        names = read_object("llvm-nm", built(machine), "--just-symbol-name", *kind).split()
        return {name.removeprefix("_" if "apple" in machine.triple else "") for name in names}

    undefined = symbols("--undefined-only")
    allowed = {name for pattern in documented_symbols(machine.triple) for name in fnmatch.filter(undefined, pattern)}
    assert undefined == allowed
    # Microsoft's linker merges the constants of all objects by these names.
    exported = {name for name in symbols("--defined-only", "--extern-only") if not re.match("__(real|.mm)@", name)}
    assert "graphs_run" in exported
    assert all(name.startswith("graphs_") for name in exported), exported


FORMATS = {
    "x86-64": ["elf64-x86-64", ".note.GNU-stack"],
    "aarch64": ["elf64-littleaarch64", ".note.GNU-stack"],
    "riscv64": ["elf64-littleriscv", "EF_RISCV_FLOAT_ABI_DOUBLE"],
    "wasm32": ["Format: WASM"],
    "windows": ["COFF-x86-64", ".pdata"],
    "windows-msvc": ["COFF-x86-64", ".pdata"],
    "macos-arm64": ["Mach-O arm64"],
    "macos-x86-64": ["Mach-O 64-bit x86-64"],
    "android-arm64": ["elf64-littleaarch64"],
    "cortex-m7": ["elf32-littlearm", "Microcontroller", "AAPCS VFP"],
}


@pytest.mark.parametrize("name", rows(FORMATS))
def test_object_format(name, built):
    report = read_object(
        "llvm-readobj", built((RUN | INSPECTED)[name]), "--file-headers", "--sections", "--arch-specific"
    )
    assert [fact for fact in FORMATS[name] if fact not in report] == []


@pytest.mark.parametrize("emulated", ["", "Haswell", "Haswell,-xsave", "qemu64"])
def test_one_object_runs_on_any_x86_cpu(emulated, built):
    machine = x86(ANY_X86, emulated)
    machine.require()
    check_results(machine, built(machine))


@pytest.mark.parametrize(
    ("cpu", "emulated"),
    [
        ("x86-64-v4", "Haswell"),
        *(("x86-64-v3", old) for old in ("qemu64", "IvyBridge", "Haswell,-bmi2", "Haswell,-xsave")),
    ],
)
def test_an_older_cpu_is_reported(cpu, emulated, built):
    machine = x86(cpu, emulated)
    machine.require()
    assert machine.run(machine.link(built(machine), "main.c", "graphs.o")) == Status.UNSUPPORTED_CPU


def test_masked_vector_sums_on_riscv(tmp_path):
    machine = RUN["riscv64-vector"]
    machine.require()
    (tmp_path / "sums.mlir").write_text("""
        func.func @main(%x: tensor<8x9xi16>) -> tensor<8x9xi16> {
          %zero = stablehlo.constant dense<0> : tensor<i16>
          %sums = "stablehlo.reduce_window"(%x, %zero) ({
            ^bb0(%a: tensor<i16>, %b: tensor<i16>):
              %sum = stablehlo.add %a, %b : tensor<i16>
              stablehlo.return %sum : tensor<i16>
          }) {window_dimensions = array<i64: 8, 1>, padding = dense<[[7, 0], [0, 0]]> : tensor<2x2xi64>}
            : (tensor<8x9xi16>, tensor<i16>) -> tensor<8x9xi16>
          return %sums : tensor<8x9xi16>
        }""")
    (tmp_path / "main.c").write_text("""
        #include "sums.h"
        static char workspace[SUMS_WORKSPACE_BYTES + 1];
        int main(void) {
            int16_t ones[72], sums[72], wrong = 0;
            for (int i = 0; i < 72; i++) ones[i] = 1;
            if (sums_run(ones, sums, workspace)) return 100;
            for (int i = 0; i < 72; i++) wrong += sums[i] != i / 9 + 1;
            return wrong;
        }""")
    tfcompile_py.compile(tmp_path / "sums.mlir", target=machine.triple, target_features=machine.features).save(tmp_path)
    assert machine.run(machine.link(tmp_path, "main.c", "sums.o")) == 0
