"""Landing pads, and the ELF notes that vouch for them.

A linker turns CET or BTI off for the whole program if one object lacks its note. Older CPUs take the pads for no-ops.
"""

from tfcompile_py.target import Target

_FLAGS = {
    "x86_64": ("cf-protection-branch", "cf-protection-return"),
    "aarch64": ("branch-target-enforcement", "sign-return-address", "guarded-control-stack"),
}
_ELF_SYSTEMS = ("linux", "android", "freebsd", "none")


def function_attributes(target: Target) -> dict[str, str]:
    if target.architecture != "aarch64" or target.system not in _ELF_SYSTEMS:
        return {}
    return {"branch-target-enforcement": "", "sign-return-address": "non-leaf", "sign-return-address-key": "a_key"}


def modules(target: Target) -> list[str]:
    if target.architecture not in _FLAGS or target.system not in _ELF_SYSTEMS:
        return []
    flags = [f'!{{i32 1, !"{name}", i32 1}}' for name in _FLAGS[target.architecture]]
    numbers = ", ".join(f"!{number}" for number in range(len(flags)))
    return ["\n".join([f"!llvm.module.flags = !{{{numbers}}}", *(f"!{n} = {flag}" for n, flag in enumerate(flags))])]
