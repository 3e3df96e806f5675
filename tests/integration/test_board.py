"""The CMake function under a microcontroller's toolchain file."""

import shutil

import pytest

from benchmarks.boards import BOARDS
from tests.integration.test_examples import SCORES, configure, examples, fill_cache  # noqa: F401
from tests.support.building import needs, run
from tfcompile_py.target import resolve_targets

pytestmark = [pytest.mark.slow, needs("cmake", "make", "arm-none-eabi-gcc", "qemu-system-arm")]


def chosen_target(project):
    words = (project / "build/CMakeFiles/scorer.dir/build.make").read_text().replace('"', "").split()
    flags = dict(word.split("=", 1) for word in words if word.startswith("--target_"))
    return flags["--target_triple"], flags.get("--target_features", "")


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_the_example_runs(examples, board):  # noqa: F811
    project = examples / "board"
    configure(project, "--toolchain", "cortex-m.cmake", f"-DCORE={board.core}")
    triple, features = chosen_target(project)
    assert triple == board.triple
    fill_cache(examples / "model", "--target_triple", triple, f"--target_features={features}")
    run("cmake", "--build", "build", cwd=project)
    assert run(*board.emulator, project / "build/score") == SCORES


def with_flags(project, compiler, flags):
    """As directory options, which is the other place where vendors put them."""
    toolchain = (project / "cortex-m.cmake").read_text().partition("set(CORE")[0]
    (project / "cortex-m.cmake").write_text(
        toolchain.replace("arm-none-eabi-gcc", compiler) + f"add_compile_options({flags})\n"
    )


@pytest.mark.parametrize(
    ("compiler", "flags", "triple", "enabled"),
    [
        ("arm-none-eabi-gcc", "-mcpu=cortex-m0plus", "thumbv6m-none-eabi", "mclass"),
        ("arm-none-eabi-gcc", "-mcpu=cortex-m33 -mfloat-abi=soft", "thumbv8m.main-none-eabi", "mclass dsp"),
        (
            "arm-none-eabi-gcc",
            "-mcpu=cortex-m55+nomve.fp -mfloat-abi=hard",
            "thumbv8.1m.main-none-eabihf",
            "mclass dsp mve vfp2sp vfp4d16sp",
        ),
        ("riscv64-unknown-elf-gcc", "-march=rv32imafc -mabi=ilp32f", "riscv32imafc-none-elf", "f"),
    ],
)
def test_the_target_follows_the_compilers_flags(examples, compiler, flags, triple, enabled):  # noqa: F811
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    project = examples / "board"
    with_flags(project, compiler, flags)
    configure(project, "--toolchain", "cortex-m.cmake")
    chosen, features = chosen_target(project)
    assert chosen == triple
    assert resolve_targets(chosen, None, features)[0].enabled == set(enabled.split())


def test_a_compiler_without_a_core_is_refused(examples):  # noqa: F811
    project = examples / "board"
    with_flags(project, "arm-none-eabi-gcc", "-Os")
    with pytest.raises(AssertionError, match="Put -mcpu in"):
        configure(project, "--toolchain", "cortex-m.cmake")
