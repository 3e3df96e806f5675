"""Describe the CPU that code is generated for. LLVM is loaded only when a target is resolved."""

from tfcompile_py.target.description import Target
from tfcompile_py.target.resolve import depends_on_host, host_target, resolve_targets, why_not_runnable

__all__ = ["Target", "depends_on_host", "host_target", "resolve_targets", "why_not_runnable"]
