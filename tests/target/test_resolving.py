"""From flags to Targets."""

import subprocess
import sys

import pytest

from tfcompile_py.errors import TargetError
from tfcompile_py.target import depends_on_host, host_target, resolve_targets, why_not_runnable
from tfcompile_py.target.triples import EXAMPLES, parse_triple

X86 = "x86_64-linux-gnu"


@pytest.mark.parametrize(
    ("spelling", "normal"),
    [
        ("x86_64-pc-linux", "x86_64-unknown-linux-gnu"),
        (" AMD64-Linux ", "x86_64-unknown-linux-gnu"),
        ("x86_64-acme-linux-musl", "x86_64-unknown-linux-musl"),
        ("x86_64-w64-mingw32", "x86_64-pc-windows-gnu"),
        ("x86_64-none-windows", "x86_64-pc-windows-msvc"),
        ("x86_64-none-darwin", "x86_64-apple-darwin20"),
        ("arm64-apple-macosx14.2", "aarch64-apple-macosx14.2"),
        ("arm64-none-ios", "aarch64-apple-ios14.0"),
        ("aarch64-none-android", "aarch64-unknown-linux-android"),
        ("armv7a-linux-androideabi21", "armv7a-unknown-linux-android"),
        ("arm-linux-gnueabihf", "armv7-unknown-linux-gnueabihf"),
        ("armv7l-unknown-linux-gnueabihf", "armv7-unknown-linux-gnueabihf"),
        ("armv7em-none-eabi", "thumbv7em-unknown-none-eabi"),
        ("riscv64gc-unknown-linux-gnu", "riscv64-unknown-linux-gnu"),
        ("wasm32-wasip1", "wasm32-unknown-wasi"),
        ("wasm32-unknown-unknown", "wasm32-unknown-unknown"),
    ],
)
def test_triples_are_normalised(spelling, normal):
    assert parse_triple(spelling).text == normal
    assert parse_triple(normal) == parse_triple(spelling)


def test_every_suggested_triple_is_accepted():
    assert len({parse_triple(example) for example in EXAMPLES}) == len(EXAMPLES)


@pytest.mark.parametrize(
    ("flags", "pointer_bytes", "vector_bytes", "registers", "has_fma", "has_masks"),
    [
        ((X86,), 8, 16, 16, False, False),
        ((X86, "", "avx2, +fma"), 8, 32, 16, True, False),
        ((X86, "skylake-avx512"), 8, 64, 32, True, True),
        ((X86, "x86-64-v4", "-avx2"), 8, 32, 16, True, False),
        (("aarch64-linux-gnu",), 8, 16, 32, True, False),
        (("armv7-linux-gnueabihf",), 4, 16, 16, False, False),
        (("armv7-linux-gnueabihf", "cortex-a7"), 4, 16, 16, True, False),
        (("arm-none-eabihf", "cortex-m7"), 4, 4, 32, True, False),
        (("thumbv8.1m.main-none-eabihf",), 4, 16, 8, True, False),
        (("thumbv8.1m.main-none-eabihf", "", "-mve"), 4, 4, 32, True, False),
        (("riscv32-none-elf",), 4, 4, 16, False, False),
        (("riscv32imafc-unknown-none-elf",), 4, 4, 32, True, False),
        (("riscv64-linux-gnu", "", "+v"), 8, 16, 32, True, True),
        (("wasm32-wasi", "", "-simd128"), 4, 4, 16, False, False),
    ],
)
def test_registers_follow_from_the_cpu_and_features(flags, pointer_bytes, vector_bytes, registers, has_fma, has_masks):
    (target,) = resolve_targets(*flags)
    assert (target.pointer_bytes, target.vector_bytes, target.vector_registers) == (
        pointer_bytes,
        vector_bytes,
        registers,
    )
    assert (target.has_fma, target.has_masked_memory) == (has_fma, has_masks)


def test_a_list_of_cpus_comes_weakest_first_without_repeats():
    targets = resolve_targets(X86, "x86-64-v4, x86-64,x86-64-v3,x86-64,")
    assert [target.cpu for target in targets] == ["x86-64", "x86-64-v3", "x86-64-v4"]
    assert targets[2].baseline() == targets[0]


def test_the_host_is_the_default_and_agrees_with_llvm():
    host = host_target()
    assert resolve_targets("", "", "") == resolve_targets(cpu="native") == [host]
    assert resolve_targets(host.triple, host.cpu, host.features) == [host]
    assert depends_on_host(None, "x86-64") and depends_on_host(X86, "native") and not depends_on_host(X86, "")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("arch64-linux-gnu",), "'arch64' is not one of.*nearest supported are aarch64-linux-gnu"),
        (("x86_64-linus-gnu",), "'linus' is not a known.*nearest supported are x86_64-linux-gnu"),
        (("x86_64",), "no operating system"),
        (("s390x-linux-gnu",), "big-endian"),
        (("armebv7-linux-gnueabi",), "big-endian"),
        (("armv7-linux",), "must end in 'eabi' or 'eabihf'"),
        (("aarch64-linux-gnueabihf",), "32-bit Arm only"),
        (("riscv32-linux-gnu",), "linux is not supported on riscv32"),
        (("riscv64-windows",), "windows is not supported on riscv64"),
        ((X86, "x86-64,haswel"), "CPU 'haswel' is unknown.*nearest names are haswell"),
        ((X86, "cortex-a53"), "CPU 'cortex-a53' is unknown for x86_64"),
        ((X86, "help"), "CPU 'help' is unknown"),
        ((X86, 'a"b'), "CPU 'a\"b' is unknown"),
        ((X86, "", "+avx512"), "feature 'avx512' is unknown.*nearest names are avx512f"),
        ((X86, "", "+"), "feature '' is unknown"),
        ((X86, "i386"), "cannot have CPU 'i386'"),
        ((X86, "", "-sse2"), "SSE2 disabled"),
        (("aarch64-linux-gnu", "cortex-a53,cortex-a76"), "only x86-64 objects choose"),
        (("thumbv7m-none-eabihf", "cortex-m3"), "passes floats in registers"),
        (("riscv64-linux-gnu", "", "-d"), "passes floats in registers"),
        (("wasm32-wasi", "native"), "means this machine"),
    ],
)
def test_bad_targets_are_explained_quietly(flags, message, capfd):
    with pytest.raises(TargetError, match=message):
        resolve_targets(*flags)
    assert capfd.readouterr() == ("", "")


def test_unrelated_noise_in_the_child_is_no_error(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    assert resolve_targets(X86, "broadwell")[0].has("avx2")


def test_what_this_machine_cannot_run_is_named():
    host = host_target()
    assert why_not_runnable(host.triple, host.cpu, host.features) == ""
    assert "built for wasm32" in why_not_runnable("wasm32-unknown-wasi", "mvp", "")
    if host.architecture == "x86_64":  # No CPU has both.
        assert "which this CPU lacks" in why_not_runnable(host.triple, "x86-64", "+xop,+avx512f")


def test_importing_does_not_load_llvm():
    script = "import sys, tfcompile_py.target; sys.exit('llvmlite' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
