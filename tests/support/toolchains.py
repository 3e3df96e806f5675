"""Link and run C programs for other machines, with Debian's cross compilers and emulators."""

import os
import platform
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from benchmarks.boards import BOARDS, Board

_WASI = Path(__file__).with_name("run_wasi.mjs")
# Wine takes seconds to make its folder, so all tests share one.
_WINE_PREFIX = Path(tempfile.gettempdir(), f"tfcompile-py-wine-{os.getuid()}")
_STRICT = ("-std=c99", "-Wall", "-Wextra", "-Werror")


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str = ""
    features: str = ""
    compiler: tuple[str, ...] = ()  # Empty for a target that is only inspected.
    emulator: tuple[str, ...] = ()
    other_tools: tuple[str, ...] = ()

    def require(self):
        require(*self.compiler[:1], *self.emulator[:1], *self.other_tools)
        if self.compiler == ("cc",) and (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            pytest.skip("needs x86-64 Linux")

    def link(self, folder, *arguments):
        program = folder / "program.exe"
        subprocess.run([*self.compiler, *_STRICT, "-o", program, *arguments, "-lm"], cwd=folder, check=True)
        return program

    def run(self, program):
        """The exit status. Programs exchange data through files in their folder."""
        environment = os.environ | {
            "WINEPREFIX": str(_WINE_PREFIX),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree=",
        }
        return subprocess.run([*self.emulator, program], cwd=program.parent, env=environment, timeout=300).returncode


def require(*tools):
    if missing := [tool for tool in tools if not (shutil.which(tool) or Path(tool).exists())]:
        pytest.skip(f"needs {', '.join(missing)}")


def x86(cpu, emulated=""):
    return Machine("x86_64-linux-gnu", cpu, "", ("cc",), ("qemu-x86_64", "-cpu", emulated) if emulated else ())


def _cross(triple, gnu_name, qemu, *options, features=""):
    return Machine(triple, "", features, (f"{gnu_name}-gcc",), (qemu, "-L", f"/usr/{gnu_name}", *options))


def _board(board):
    return Machine(board.triple, compiler=board.compiler, emulator=board.emulator)


MICROCONTROLLERS = {
    "cortex-m3": _board(Board("mps2-an385", "cortex-m3", "thumbv7m-none-eabi")),
    "cortex-m4": _board(BOARDS["M4"]),
    "cortex-m55": _board(BOARDS["M55"]),
    "riscv32": Machine(
        "riscv32-none-elf",
        compiler=(
            *("riscv64-unknown-elf-gcc", "-march=rv32imac", "-mabi=ilp32"),
            *("--specs=picolibc.specs", "--oslib=semihost", "--crt0=hosted"),
            "-Wl,--defsym=__flash=0x80000000,--defsym=__flash_size=0x400000",
            "-Wl,--defsym=__ram=0x80400000,--defsym=__ram_size=0x400000,--defsym=__stack_size=0x10000",
        ),
        emulator=("qemu-system-riscv32", "-M", "virt", "-bios", "none", "-display", "none", "-semihosting", "-kernel"),
    ),
}
RUN = {
    "x86-64": x86("", "qemu64"),
    "x86-64-v3": x86("x86-64-v3", "Haswell"),
    "x86-64-v4": x86("x86-64-v4"),
    "aarch64": _cross("aarch64-linux-gnu", "aarch64-linux-gnu", "qemu-aarch64", "-cpu", "cortex-a53"),
    "armv7": _cross("armv7-linux-gnueabihf", "arm-linux-gnueabihf", "qemu-arm", "-cpu", "cortex-a8"),
    "riscv64": _cross("riscv64-linux-gnu", "riscv64-linux-gnu", "qemu-riscv64"),
    "riscv64-vector": _cross(
        "riscv64-linux-gnu", "riscv64-linux-gnu", "qemu-riscv64", "-cpu", "rv64,v=true,vext_spec=v1.0", features="+v"
    ),
    "wasm32": Machine(
        "wasm32-wasi",
        compiler=("clang", "--target=wasm32-wasi"),
        emulator=("node", "--no-warnings", str(_WASI)),
        other_tools=("wasm-ld", "/usr/lib/wasm32-wasi/libc.a"),
    ),
    "windows": Machine("x86_64-w64-mingw32", compiler=("x86_64-w64-mingw32-gcc",), emulator=("wine",)),
}
INSPECTED = {
    "windows-msvc": Machine("x86_64-pc-windows-msvc"),
    "macos-arm64": Machine("arm64-apple-macos"),
    "macos-x86-64": Machine("x86_64-apple-macos"),
    "android-arm64": Machine("aarch64-linux-android"),
    "cortex-m7": Machine("thumbv7em-none-eabihf", "cortex-m7"),
}
