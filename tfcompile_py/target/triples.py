"""Turn a triple as compilers and build systems spell it into LLVM's four-part form, or refuse it.

LLVM itself accepts any words and quietly falls back to ELF and a soft-float ABI, so every word is checked here.
"""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from tfcompile_py.errors import TargetError

EXAMPLES = (
    "x86_64-linux-gnu",
    "aarch64-linux-gnu",
    "armv7-linux-gnueabihf",
    "riscv64-linux-gnu",
    "wasm32-wasi",
    "x86_64-windows-gnu",
    "x86_64-windows-msvc",
    "x86_64-apple-macos",
    "arm64-apple-macos",
    "arm64-apple-ios",
    "aarch64-linux-android",
    "thumbv7em-none-eabihf",
    "thumbv8.1m.main-none-eabihf",
    "riscv32imac-none-elf",
)

_ARCHITECTURES = {
    "x86_64": r"x86_64|amd64|x64",
    "aarch64": r"aarch64|arm64",
    "arm": r"(arm|thumb)(v6[kml]?|v7(a|l|r|m|em|ve)?|v8[arl]?|v8m\.(base|main)|v8\.1m\.main)?",
    "riscv32": r"riscv32(im?a?(fd?)?c?|gc)?",
    "riscv64": r"riscv64(gc)?",
    "wasm32": r"wasm32",
}
_BIG_ENDIAN = r"s390x?|systemz|(powerpc|ppc|mips)(64)?|sparc(v9|64)?|m68k|aarch64_be|(arm|thumb).*eb.*"
_VENDORS = {"unknown", "none", "pc", "apple", "w64", "redhat", "suse", "alpine", "amazon", "conda", "poky", "oe", ""}
_SYSTEMS = {  # A word of the triple, without its version: the system, and LLVM's word for it.
    "linux": ("linux", "linux"),
    "freebsd": ("freebsd", "freebsd"),
    "windows": ("windows", "windows"),
    "win": ("windows", "windows"),
    "mingw": ("windows", "windows"),
    "darwin": ("macos", "darwin"),
    "macos": ("macos", "macosx"),
    "macosx": ("macos", "macosx"),
    "ios": ("ios", "ios"),
    "wasi": ("wasi", "wasi"),
    "wasip": ("wasi", "wasi"),
    "emscripten": ("emscripten", "emscripten"),
}
_ARM_ENVIRONMENTS = {"eabi", "eabihf", "gnueabi", "gnueabihf", "musleabi", "musleabihf", "androideabi"}
_ENVIRONMENTS = {"gnu", "musl", "msvc", "android", "simulator", "elf", *_ARM_ENVIRONMENTS}
_SYSTEMS_OF = {
    "x86_64": {"linux", "android", "freebsd", "windows", "macos", "ios", "none"},
    "aarch64": {"linux", "android", "freebsd", "windows", "macos", "ios", "none"},
    "arm": {"linux", "android", "none"},
    "riscv32": {"none"},
    "riscv64": {"linux", "none"},
    "wasm32": {"wasi", "emscripten", "none"},
}
_OLDEST_APPLE_VERSIONS = {"macosx": "11.0", "darwin": "20", "ios": "14.0"}  # Apple's linker wants one in each object.


@dataclass(frozen=True)
class Triple:
    text: str
    architecture: str
    system: str
    environment: str
    extensions: str = ""  # The letters that follow "riscv32".

    @property
    def processor(self) -> str:
        """The first word, which on Arm also gives the version of the architecture."""
        return self.text.partition("-")[0]


def nearest_names(name: str, known: Iterable[str]) -> str:
    return ", ".join(difflib.get_close_matches(name.lower(), list(known), n=4, cutoff=0))


@cache
def parse_triple(text: str, cpu: str = "") -> Triple:
    """`cpu` decides the kind of Arm architecture, which GCC's triples leave out."""
    processor, *words = text.strip().lower().split("-")
    architecture = next((name for name, pattern in _ARCHITECTURES.items() if re.fullmatch(pattern, processor)), None)
    if re.fullmatch(_BIG_ENDIAN, processor):
        raise _refusal(text, f"'{processor}' is big-endian, and only little-endian targets are supported")
    if architecture is None:
        raise _refusal(text, f"'{processor}' is not one of the architectures {', '.join(_ARCHITECTURES)}")

    extensions = processor.removeprefix("riscv32").replace("g", "imafd") if architecture == "riscv32" else ""
    system, system_word, environment = _read_words(text, words)
    if system == "none" and architecture != "wasm32" and not (environment or "none" in words):
        raise _refusal(text, "it names no operating system")
    if system not in _SYSTEMS_OF[architecture]:
        raise _refusal(text, f"{system} is not supported on {architecture}")
    if architecture == "arm":
        if system == "android":
            environment = environment.replace("eabi", "")
        elif environment not in _ARM_ENVIRONMENTS:
            raise _refusal(text, "it must end in 'eabi' or 'eabihf', which decides how floats are passed")
        processor = _arm_processor(processor, cpu)
    elif environment in _ARM_ENVIRONMENTS:
        raise _refusal(text, f"'{environment}' is for 32-bit Arm only")
    else:
        processor = architecture

    vendor = {"macos": "apple", "ios": "apple", "windows": "pc"}.get(system, "unknown")
    environment = environment or {"linux": "gnu", "windows": "msvc"}.get(system, "")
    if architecture == "wasm32" and system == "none":
        system_word, environment = "unknown", ""
    normal = "-".join(filter(None, (processor, vendor, system_word, environment)))
    return Triple(normal, architecture, system, environment, extensions)


def _read_words(text: str, words: list[str]) -> tuple[str, str, str]:
    """Find the system, LLVM's word for it and the environment, in any order."""
    system, system_word, environment = "none", "none", ""
    for position, word in enumerate(words):
        name = word.rstrip("0123456789.")
        if name in _SYSTEMS and system == "none":
            system, system_word = _SYSTEMS[name]
            if system_word in _OLDEST_APPLE_VERSIONS:
                system_word += word.removeprefix(name) or _OLDEST_APPLE_VERSIONS[system_word]
            if name == "mingw":
                environment = "gnu"
        elif name in _ENVIRONMENTS and not environment:
            environment = word if name == "android" else name
        elif word not in _VENDORS and not (position == 0 and len(words) == 3):  # A full triple may name any vendor.
            raise _refusal(text, f"'{word}' is not a known system or environment")
    if environment.startswith("android"):
        system, system_word = "android", "linux"
    return system, system_word, environment


def _arm_processor(processor: str, cpu: str) -> str:
    if processor in ("arm", "thumb"):
        return "thumb" if cpu.startswith("cortex-m") else "armv7"  # LLVM takes the rest from the CPU.
    version = processor.removeprefix("arm").removeprefix("thumb").removesuffix("l")
    is_thumb = processor.startswith("thumb") or "m" in version  # Microcontrollers have no other instruction set.
    return ("thumb" if is_thumb else "arm") + version


def _refusal(text: str, cause: str) -> TargetError:
    return TargetError(f"target triple '{text}': {cause}. The nearest supported are {nearest_names(text, EXAMPLES)}.")
