"""Repeat recorded calls on the device, and compare their results there."""

from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from llvmlite import ir

from tfcompile_py.abi import Routine, Status
from tfcompile_py.ir import TensorType
from tfcompile_py.ir.dtypes import is_inexact
from tfcompile_py.ir.signature import Port
from tfcompile_py.llvm.builder import Builder, Expr, Mutable, Pointer
from tfcompile_py.llvm.functions import call, call_for, round_up, weights_at
from tfcompile_py.llvm.machine import Weights
from tfcompile_py.schedule.steps import ALIGNMENT, aligned


@dataclass(frozen=True)
class Check:
    """One call from the initial state. A bounded fetch is given in its true shape."""

    routine: int
    feeds: Sequence[np.ndarray]
    fetches: Sequence[np.ndarray]
    # For each fetch, (relative, absolute): an element may be off by `absolute + relative * abs(expected)`.
    # Integers must be exact, unless `absolute` is infinite, which accepts anything.
    tolerances: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Subject:
    """What a selftest calls, by the names that users call it."""

    routines: Sequence[Routine]
    reset: str
    state_bytes: int
    workspace_bytes: int


def selftest_bytes(subject: Subject, checks: Sequence[Check]) -> int:
    results = (
        sum(aligned(nbytes) for nbytes in _result_bytes(subject.routines[each.routine], each)) for each in checks
    )
    return ALIGNMENT + aligned(subject.state_bytes) + aligned(subject.workspace_bytes) + max(results)


def emit_selftest(b: Builder, memory: Pointer, subject: Subject, checks: Sequence[Check], weights: Weights) -> None:
    state = round_up(memory, ALIGNMENT)
    workspace = state + aligned(subject.state_bytes)
    passed = b.variable(b.constant(True, bool))
    for check in checks:
        routine = subject.routines[check.routine]
        results, end = [], aligned(subject.workspace_bytes)
        for nbytes in _result_bytes(routine, check):
            results.append(workspace + end)
            end += aligned(nbytes)
        batch = [b.constant(_batch(routine, check), np.int64)] if routine.batch_sizes else []
        pairs = zip(routine.signature.feeds, check.feeds, strict=True)
        feeds = [weights_at(b, weights.add(np.asarray(feed, port.dtype))) for port, feed in pairs]
        states = [state] if subject.state_bytes else []
        if states:
            call(b, subject.reset, state)
        status = call_for(b, np.int32, routine.symbol, *batch, *feeds, *results, *states, workspace)
        with b.when(status.differs(Status.OK)):
            b.ir.ret(status.value)
        for result, (expected, tolerance) in zip(results, _expectations(routine, check), strict=True):
            _compare(result, weights_at(b, weights.add(expected)), expected, tolerance, passed)
    b.ir.ret(b.select(passed.get(), b.constant(Status.OK, np.int32), Status.SELFTEST_FAILED).value)


def _batch(routine: Routine, check: Check) -> int:
    pairs = zip(routine.signature.feeds, check.feeds, strict=True)
    return next(len(feed) for port, feed in pairs if port.shape[:1] == (-1,))


def _result_bytes(routine: Routine, check: Check) -> list[int]:
    """Of the fetches, then of the true shapes."""

    def nbytes(port: Port) -> int:
        return TensorType(tuple(_batch(routine, check) if size < 0 else size for size in port.shape), port.dtype).nbytes

    fetches = routine.signature.fetches
    return [*map(nbytes, fetches), *(8 * len(fetch.shape) for fetch in fetches if fetch.bounded)]


def _expectations(routine: Routine, check: Check) -> list[tuple[np.ndarray, tuple[float, float]]]:
    """The fetches, then the true shapes, each with its fetch's tolerance."""
    triples = list(zip(routine.signature.fetches, check.fetches, check.tolerances, strict=True))
    return [
        *((np.asarray(fetch, port.dtype), tolerance) for port, fetch, tolerance in triples),
        *((np.array(np.shape(fetch), np.int64), tolerance) for port, fetch, tolerance in triples if port.bounded),
    ]


def _compare(got: Pointer, wanted: Pointer, like: np.ndarray, tolerance: tuple[float, float], passed: Mutable) -> None:
    b, (relative, absolute) = got.b, tolerance
    if absolute == np.inf:
        return
    if not is_inexact(like.dtype):
        with b.loop(like.nbytes) as byte:
            passed.set(passed.get() & got[byte].equals(wanted[byte]))
        return
    part = like.real.dtype
    with b.loop(like.nbytes // part.itemsize) as index:
        x, y = (_widen(pointer.view(part)[index]) for pointer in (got, wanted))
        size = b.intrinsic("fabs", y)
        close = (b.intrinsic("fabs", x - y) <= size * relative + absolute) & (size < np.inf)
        passed.set(passed.get() & (close | x.equals(y) | (x.differs(x) & y.differs(y))))


def _widen(number: Expr) -> Expr:
    b = number.b
    if number.dtype == ml_dtypes.bfloat16:
        return (number.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if number.dtype == np.float16:
        return Expr(b, b.ir.fpext(b.ir.bitcast(number.value, ir.HalfType()), ir.FloatType()), np.dtype(np.float32))
    return number
