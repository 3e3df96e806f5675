"""Time each step of a profiling build."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from tfcompile_py.llvm.builder import Builder, Expr, Pointer, llvm_type
from tfcompile_py.llvm.functions import address_of, call_for

TOTALS = "tfcompile.profile"
_TIME_UTC = 1


@dataclass(frozen=True)
class ProfiledStep:
    name: str
    locations: tuple[str, ...]  # TensorFlow nodes.
    flops: int  # Of one run; 0 if unknown.


class Profiler:
    """The totals are one array for the whole object, so calls that are profiled must not run at the same time."""

    def __init__(self) -> None:
        self.steps: list[ProfiledStep] = []

    @contextmanager
    def timing(self, b: Builder, step: ProfiledStep) -> Iterator[None]:
        totals = _totals(b) + 2 * len(self.steps)
        self.steps.append(step)
        start = _now(b)
        yield
        totals[0] += _now(b) - start
        totals[1] += 1

    def emit_read(self, b: Builder, destination: Pointer) -> None:
        """Define the totals in this module, and move them out."""
        totals, count = _totals(b), 2 * len(self.steps)
        variable = b.function.module.globals[TOTALS]
        variable.value_type = ir.ArrayType(ir.IntType(64), count)
        variable.initializer = variable.value_type(None)
        b.copy(destination, totals, 8 * count)
        b.clear(totals, 8 * count)


def _totals(b: Builder) -> Pointer:
    module = b.function.module
    variable = module.globals.get(TOTALS) or ir.GlobalVariable(module, ir.IntType(64), TOTALS)
    return address_of(b, variable, np.int64)


def _now(b: Builder) -> Expr:
    """Nanoseconds from C11's clock, whose number is the same on every system, unlike those of `clock_gettime`."""
    time = Pointer(b, b.allocate(llvm_type(np.dtype(np.int64)), 2), b.index_dtype)
    b.clear(time, 16)  # Windows fills only half of the second field.
    call_for(b, np.int32, "timespec_get", time, b.constant(_TIME_UTC, np.int32))
    return time[0].astype(np.int64) * 1_000_000_000 + time[1].astype(np.int64)
