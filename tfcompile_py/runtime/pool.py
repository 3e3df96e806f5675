"""The thread pool behind `threads=`: the algorithm of templates/pool.h, generated so that it needs no C compiler.

Each worker has a mailbox. The caller posts task i to worker i, so that a core sees the same share of the data in every
phase of a call, runs task 0 itself, and then takes back any task that its worker has not begun. Workers spin for about
a millisecond before they sleep. A caller that finds the pool busy runs its tasks alone.
"""

import ctypes
import functools
import os
from enum import IntEnum

import numpy as np
from llvmlite import ir

from tfcompile_py.llvm.builder import ADDRESS, POINTER, Builder, Expr, Pointer
from tfcompile_py.runtime import memory
from tfcompile_py.runtime.jit import Glue, Library, call_address

_SPINS_BEFORE_SLEEP = 1 << 15
_SPINS_BETWEEN_YIELDS = 1 << 10
_I32, _I64, _VOID = ir.IntType(32), ir.IntType(64), ir.VoidType()
_WORD = np.dtype(np.int64)
_RECORD_WORDS = 64  # Room for any system's mutex and condition, and no cache line is shared.
_IDLE, _POSTED, _RUNNING = range(3)


class _Header(IntEnum):
    """The words of the first record, which begins with abi.py's `struct pool`."""

    PARALLEL_FOR = 0
    CONTEXT = 1
    THREADS = 2
    BUSY = 8
    STARTED = 9


class _Mailbox(IntEnum):
    """The words of record i, which belongs to worker i."""

    STATE = 0
    TASK = 1
    DATA = 2
    INDEX = 3
    ASLEEP = 4
    THREAD = 5
    MUTEX = 16
    WAKE = 32


def _read(word: Pointer) -> Expr:
    return Expr(word.b, word.b.ir.load_atomic(word.value, "seq_cst", 8, typ=_I64), _WORD)


def _write(word: Pointer, value: int) -> None:
    word.b.ir.atomic_rmw("xchg", word.value, _I64(value), "seq_cst")


def _claim(word: Pointer, old: int, new: int) -> Expr:
    outcome = word.b.ir.cmpxchg(word.value, _I64(old), _I64(new), "seq_cst")
    return Expr(word.b, word.b.ir.extract_value(outcome, 1), np.dtype(bool))


def _pthread(name: str, *records: Pointer) -> None:
    records[0].b.call(f"pthread_{name}", _I32, [record.value for record in records])


def _relax(b: Builder, spins: Expr) -> None:
    """One turn of a waiting loop. Yielding now and then keeps an oversubscribed machine moving."""
    if b.target.triple.startswith("x86_64"):
        b.call("llvm.x86.sse2.pause", _VOID, [])
    with b.when((spins % _SPINS_BETWEEN_YIELDS).equals(_SPINS_BETWEEN_YIELDS - 1)):
        b.call("sched_yield", _I32, [])


def _run(b: Builder, task: ir.Value, data: ir.Value, index: Expr) -> None:
    call_address(b, b.ir.ptrtoint(task, _I64), _VOID, [data, index.astype(np.int32).value])


def _emit_worker(glue: Glue) -> ir.Function:
    b = glue.function("worker", POINTER, [POINTER])
    box = Pointer(b, b.function.args[0], _WORD)
    state, asleep, mutex = box + _Mailbox.STATE, box + _Mailbox.ASLEEP, box + _Mailbox.MUTEX
    spins = b.variable(0)
    with b.repeat():
        with b.when(_read(state).equals(_POSTED)):
            with b.when(_claim(state, _POSTED, _RUNNING)):
                addresses = box.view(ADDRESS)
                _run(b, addresses[_Mailbox.TASK].value, addresses[_Mailbox.DATA].value, box[_Mailbox.INDEX])
                _write(state, _IDLE)
            spins.set(0)
        _relax(b, spins.get())
        spins.set(spins.get() + 1)
        with b.when(spins.get() > _SPINS_BEFORE_SLEEP):
            _pthread("mutex_lock", mutex)
            _write(asleep, 1)
            with b.when(_read(state).differs(_POSTED)), b.repeat() as sleeping:
                sleeping.unless(_read(asleep).equals(1))
                _pthread("cond_wait", box + _Mailbox.WAKE, mutex)
            _write(asleep, 0)
            _pthread("mutex_unlock", mutex)
            spins.set(0)
    b.ir.unreachable()
    return b.function


def _start_workers(pool: Pointer, worker: ir.Function) -> None:
    """A worker that fails to start does no harm: its tasks are always taken back."""
    b, null = pool.b, POINTER(None)
    with b.loop(pool[_Header.THREADS], start=1) as index:
        box = pool + index * _RECORD_WORDS
        b.call("pthread_mutex_init", _I32, [(box + _Mailbox.MUTEX).value, null])
        b.call("pthread_cond_init", _I32, [(box + _Mailbox.WAKE).value, null])
        b.call("pthread_create", _I32, [(box + _Mailbox.THREAD).value, null, worker, box.value])
    pool[_Header.STARTED] = 1


def _emit_parallel_for(glue: Glue, worker: ir.Function) -> None:
    b = glue.function("parallel_for", _VOID, [POINTER, _I32, POINTER, POINTER])
    context, given_count, task, data = b.function.args
    pool, count = Pointer(b, context, _WORD), Expr(b, given_count, np.dtype(np.int32)).astype(_WORD)
    with b.when(count < 1):
        b.ir.ret_void()
    with b.when(~_claim(pool + _Header.BUSY, 0, 1)):
        with b.loop(count) as index:
            _run(b, task, data, index)
        b.ir.ret_void()
    with b.when(pool[_Header.STARTED].equals(0)):
        _start_workers(pool, worker)
    with b.loop(count, start=1) as index:
        box = pool + index * _RECORD_WORDS
        box.view(ADDRESS)[_Mailbox.TASK] = Expr(b, task, ADDRESS)
        box.view(ADDRESS)[_Mailbox.DATA] = Expr(b, data, ADDRESS)
        box[_Mailbox.INDEX] = index
        _write(box + _Mailbox.STATE, _POSTED)
        with b.when(_read(box + _Mailbox.ASLEEP).equals(1)):
            _pthread("mutex_lock", box + _Mailbox.MUTEX)
            _write(box + _Mailbox.ASLEEP, 0)
            _pthread("cond_signal", box + _Mailbox.WAKE)
            _pthread("mutex_unlock", box + _Mailbox.MUTEX)
    _run(b, task, data, b.index(0))
    with b.loop(count, start=1) as index:
        state = pool + index * _RECORD_WORDS + _Mailbox.STATE
        with b.when(_read(state).equals(_POSTED)), b.when(_claim(state, _POSTED, _IDLE)):
            _run(b, task, data, index)
    with b.loop(count, start=1) as index:
        spins = b.variable(0)
        with b.repeat() as waiting:
            waiting.unless(_read(pool + index * _RECORD_WORDS + _Mailbox.STATE).differs(_IDLE))
            _relax(b, spins.get())
            spins.set(spins.get() + 1)
    _write(pool + _Header.BUSY, 0)
    b.ir.ret_void()


@functools.cache
def _library() -> Library:
    glue = Glue()
    _emit_parallel_for(glue, _emit_worker(glue))
    return glue.load("parallel_for")


@functools.cache
def shared_pool(threads: int) -> int:
    """The address of the process's `struct pool` for this many threads. Its workers start on first use."""
    library = _library()
    words = memory.allocate(threads * _RECORD_WORDS * _WORD.itemsize).view(_WORD)
    words[: _Header.THREADS + 1] = library["parallel_for"], memory.address(words), threads
    # Workers run until the process ends, so not even the interpreter's shutdown may free their code or memory.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, words)))
    os.register_at_fork(after_in_child=lambda: words[_Header.BUSY :].fill(0))
    return memory.address(words)
