"""Turn schedules into one object: XLA's kernels, our own, and a driver that needs no runtime."""

from tfcompile_py.codegen.build import CompiledObject, ScheduledRoutine, build_object
from tfcompile_py.codegen.profile import ProfiledStep
from tfcompile_py.codegen.replaceable import Hidden, optimize_blindly
from tfcompile_py.codegen.selftest import Check

__all__ = ["Check", "CompiledObject", "Hidden", "ProfiledStep", "ScheduledRoutine", "build_object", "optimize_blindly"]
