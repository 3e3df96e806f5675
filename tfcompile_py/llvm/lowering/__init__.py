"""What each target needs so that portable IR compiles for it and links with only the C library."""

from collections.abc import Sequence

from tfcompile_py.llvm.lowering import cpu_check, hardening, windows
from tfcompile_py.llvm.lowering.half import remove_short_floats
from tfcompile_py.llvm.lowering.intrinsics import replace_intrinsics
from tfcompile_py.llvm.lowering.masked_stores import unmask_stores
from tfcompile_py.llvm.lowering.substitutes import Substitutes
from tfcompile_py.target import Target

__all__ = ["abi_name", "function_attributes", "helpers", "rewrite", "unmask_stores"]


def abi_name(target: Target) -> str:
    """The calling convention, where the triple does not give it."""
    return "lp64d" if target.architecture == "riscv64" and target.has("d") else ""


def function_attributes(target: Target) -> str:
    attributes = {"target-cpu": target.cpu, "target-features": target.features, **hardening.function_attributes(target)}
    if target.architecture == "x86_64":
        # Tuning for Intel's CPUs would otherwise split 512-bit vectors in two.
        attributes["prefer-vector-width"] = attributes["min-legal-vector-width"] = str(8 * target.vector_bytes)
    if windows.has_own_probe(target):
        attributes["probe-stack"] = windows.STACK_PROBE
    if target.system in ("macos", "ios"):
        attributes["frame-pointer"] = "non-leaf"  # Apple's ABI demands it.
    unwinding = "nounwind uwtable" if target.system == "windows" else "nounwind"  # So does Microsoft's.
    return " ".join([unwinding, *(f'"{name}"="{value}"' for name, value in attributes.items())])


def rewrite(source: str, target: Target) -> str:
    """Replace what the target's back end or C library would stumble over."""
    substitutes = Substitutes(target)
    source = replace_intrinsics(remove_short_floats(source, target, substitutes), target, substitutes)
    return source + str(substitutes)


def helpers(target: Target, sources: Sequence[str]) -> list[str]:
    """The target's flags, and modules of machine code that `sources`, or the code generated for them, call."""
    modules = hardening.modules(target)
    if any(cpu_check.CPUID in source for source in sources):
        modules.append(cpu_check.CPUID_MODULE)
    if windows.has_own_probe(target):
        modules.append(windows.STACK_PROBE_MODULE)
    return modules
