"""Turn `--target_triple`, `--target_cpu` and `--target_features` into Targets."""

import ctypes
import re
import sys
from functools import cache

from tfcompile_py.errors import TargetError
from tfcompile_py.target.description import TRACKED_FEATURES, Target, describe
from tfcompile_py.target.isolation import run_isolated
from tfcompile_py.target.triples import Triple, nearest_names, parse_triple
from tfcompile_py.target.x86 import ASK_FOR_TILES, TILES

_HOST_CPU = "native"
_NAME = re.compile(r"(?!help$|cpuhelp$)[\w.+-]+", re.ASCII)  # LLVM takes "help" as a request, not as a name.


@cache
def host_target() -> Target:
    return resolve_targets()[0]


def depends_on_host(triple: str | None, cpu: str | None) -> bool:
    """Whether the same options may mean another target on another machine."""
    return not triple or _HOST_CPU in _split(cpu)


def resolve_targets(triple: str | None = None, cpu: str | None = None, features: str | None = None) -> list[Target]:
    """One Target for each CPU of a comma list, weakest first.

    With neither a triple nor a CPU, the target is this machine. A triple alone means its baseline, and a CPU alone
    has this machine's triple. Features adjust every CPU.
    """
    cpus = _split(cpu) or ["" if triple else _HOST_CPU]
    changes = [name if name[0] in "+-" else f"+{name}" for name in _split(features)]
    return list(_resolve(triple or _host_triple(), tuple(dict.fromkeys(cpus)), tuple(changes)))


def why_not_runnable(triple: str, cpu: str, features: str) -> str:
    """Why this machine cannot run code that was built for a Target with these fields, or "" if it can."""
    built, here = parse_triple(triple), parse_triple(_host_triple())
    if (built.architecture, built.system) != (here.architecture, here.system):
        return f"it was built for {triple}, and this machine is {here.text}"
    host = host_target()
    if built.architecture != "x86_64" or (cpu, features) in ((host.cpu, host.features), ("x86-64", "")):
        return ""
    # Most objects do not use AMX even where they may, and the others ask for it themselves.
    missing = resolve_targets(triple, cpu, features)[0].enabled - host.enabled - {TILES}
    return f"it needs {', '.join(sorted(missing))}, which this CPU lacks" if missing else ""


def _split(names: str | None) -> list[str]:
    return (names or "").lower().replace(",", " ").split()


@cache
def _resolve(triple_text: str, cpus: tuple[str, ...], changes: tuple[str, ...]) -> tuple[Target, ...]:
    triple = parse_triple(triple_text, cpus[0])
    if len(cpus) > 1 and triple.architecture != "x86_64":
        raise TargetError(
            f"target CPUs '{','.join(cpus)}': only x86-64 objects choose their CPU at run time. "
            f"Give one CPU for {triple.text}."
        )
    defaults = [_cpu_and_features(triple, cpu) for cpu in cpus]
    choices = [(cpu, ",".join([*features, *changes])) for cpu, features in defaults]
    if cpus == (_HOST_CPU,) and not changes and triple.architecture == "x86_64":
        # The host reports every feature by name, which saves starting a process.
        enabled = [frozenset(name for name in TRACKED_FEATURES["x86_64"] if f"+{name}" in defaults[0][1])]
    else:
        enabled = _ask_llvm(triple, choices, [change[1:] for change in changes])
    if _HOST_CPU in cpus and TILES in enabled[host := cpus.index(_HOST_CPU)] and not _may_use_tiles():
        enabled[host] -= {TILES}
    targets = [describe(triple, *choice, found) for choice, found in zip(choices, enabled, strict=True)]
    for target in targets:
        _check_abi(triple, target)
    return tuple(sorted(targets, key=lambda target: (target.vector_bytes, target.has_fma, len(target.enabled))))


def _may_use_tiles() -> bool:
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(*map(ctypes.c_long, ASK_FOR_TILES)) == 0


def _host_triple() -> str:
    import llvmlite.binding as llvm

    return llvm.get_process_triple()


def _cpu_and_features(triple: Triple, cpu: str) -> tuple[str, list[str]]:
    if cpu == _HOST_CPU:
        import llvmlite.binding as llvm

        if parse_triple(_host_triple()).architecture != triple.architecture:
            raise TargetError(f"target CPU '{cpu}' means this machine, which is not {triple.architecture}. Name a CPU.")
        return llvm.get_host_cpu_name(), _split(llvm.get_host_cpu_features().flatten())
    match triple.architecture:
        case "x86_64":
            return cpu or "x86-64", []
        case "aarch64":
            return cpu or ("apple-m1" if triple.system == "macos" else "generic"), []
        case "arm" if not cpu and triple.processor == "thumbv8.1m.main" and triple.environment.endswith("hf"):
            return "generic", ["+mve.fp"]
        case "arm" if not cpu and triple.environment.endswith("hf"):
            return "generic", ["+vfp4d16sp" if "m" in triple.processor.partition("v")[2] else "+vfp2"]
        case "arm":
            return cpu or "generic", []
        case "riscv32" if cpu in ("", "generic", "generic-rv32"):
            return "generic-rv32", [f"+{letter}" for letter in (triple.extensions or "imac")[1:]]
        case "riscv64" if cpu in ("", "generic", "generic-rv64"):
            return "generic-rv64", ["+m", "+a", "+f", "+d", "+c"]
        case "wasm32":
            return cpu or "mvp", ["+simd128", "+sign-ext", "+nontrapping-fptoint", "+bulk-memory"]
    return cpu, []


def _ask_llvm(triple: Triple, choices: list[tuple[str, str]], features: list[str]) -> list[frozenset[str]]:
    cpus = [cpu for cpu, _ in choices]
    if not all(map(_NAME.fullmatch, cpus + features)):
        _check_names(triple, cpus, features)
    outcome = run_isolated("find_enabled", triple.text, choices, TRACKED_FEATURES[triple.architecture])
    if not outcome.succeeded or "is not a recognized" in outcome.messages:  # LLVM only warns of unknown names.
        _check_names(triple, cpus, features)
        raise TargetError(
            f"target {triple.text} cannot have CPU '{','.join(cpus)}' with features '{choices[0][1]}'; LLVM says: "
            f"{outcome.complaint}. Leave out the CPU and the features to get the triple's baseline."
        )
    return outcome.result


def _check_names(triple: Triple, cpus: list[str], features: list[str]) -> None:
    listing = run_isolated("print_names", triple.text).messages
    cpu_table, _, feature_table = listing.partition("Available features")
    for kind, names, table in (("CPU", cpus, cpu_table), ("feature", features, feature_table)):
        known = re.findall(r"^  (\S+) +- ", table, re.MULTILINE)
        for name in names:
            if known and name not in known:
                raise TargetError(
                    f"target {kind} '{name}' is unknown for {triple.text}. "
                    f"The nearest names are {nearest_names(name, known)}."
                )


def _check_abi(triple: Triple, target: Target) -> None:
    """Without the registers that the ABI passes floats in, every call of libm would silently return garbage."""
    needed = {"x86_64": "sse2", "aarch64": "neon"}.get(triple.architecture)
    if triple.environment.endswith("hf"):
        needed = "vfp2sp"
    elif triple.architecture == "riscv64" and triple.system == "linux":
        needed = "d"
    if needed and (not target.has(needed) or "+soft-float" in target.features):
        raise TargetError(
            f"target {triple.text} passes floats in registers, but CPU '{target.cpu}' with these features has none. "
            "Choose a CPU with a floating-point unit and leave it enabled, or on Arm a triple that ends in 'eabi'."
        )
