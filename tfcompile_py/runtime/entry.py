"""Generate a model's CPython entry point, so that a call with ready arrays runs no Python code.

The function accepts numpy arrays that are already contiguous and of the right dtype and shape, by position, by name
or as `out=`. It hands anything else, untouched, to a Python function, which converts it or explains what is wrong.
"""

import ctypes
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from tfcompile_py.ir.signature import Port, Signature
from tfcompile_py.llvm.builder import POINTER, Builder, Exit, Expr, Pointer
from tfcompile_py.runtime.jit import Glue, call_address
from tfcompile_py.runtime.memory import ALIGNED_RESULT_BYTES, CACHE_LINE

_I32, _WORD = np.dtype(np.int32), np.dtype(np.int64)
_Require = Callable[[Expr], None]
_MOST_OUT_BUFFERS = 16  # The code that checks them for overlaps grows with the square.
_FASTCALL_WITH_KEYWORDS = 0x82
_CONTIGUOUS_AND_ALIGNED, _WRITEABLE = 0x101, 0x400
# Words of a PyObject and a PyArrayObject, and places in numpy's table of C functions; all are fixed ABI.
_TYPE = object.__basicsize__ // 8 - 1
_DATA, _RANK, _DIMENSIONS, _STRIDES, _BASE, _DESCRIPTOR, _FLAGS = range(_TYPE + 1, _TYPE + 8)
_NUMPY_FUNCTIONS = {"PyArray_NewFromDescr": 94, "PyArray_EquivTypes": 182, "PyArray_SetBaseObject": 282}


@dataclass(frozen=True)
class Route:
    """One routine, as the entry point calls it."""

    index: int
    signature: Signature
    state: tuple[int, ...]  # The addresses that follow the fetches among the buffers.
    brief_rows: int  # Up to this batch, a call is over too soon to be worth releasing the GIL.


@dataclass(frozen=True)
class Callee:
    """The loaded object."""

    call: int  # The address of abi.py's P_call_ID.
    pool: int
    idle_workspaces: list[np.ndarray]  # A call that releases the GIL takes one out meanwhile.


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _python_function(name: str, returns: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


@functools.cache
def _c_function(name: str) -> int:
    """The address of a function of CPython or numpy."""
    if name not in _NUMPY_FUNCTIONS:
        return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
    table_type = ctypes.POINTER(ctypes.c_void_p)
    open_capsule = _python_function("PyCapsule_GetPointer", table_type, ctypes.py_object, ctypes.c_char_p)
    return open_capsule(_multiarray_umath._ARRAY_API, None)[_NUMPY_FUNCTIONS[name]]


class _Writer:
    """Writes the entry point. Every pointer, to a Python object too, is handled as an integer word."""

    def __init__(self, b: Builder, callee: Callee, results_type: type) -> None:
        self.b, self.callee = b, callee
        self.referenced: list[object] = []
        self.results_type = self.python(results_type)

    def python(self, value: Any) -> Expr:
        self.referenced.append(value)
        return self.b.index(id(value))

    def words(self, address: Expr) -> Pointer:
        return Pointer(self.b, self.b.ir.inttoptr(address.value, POINTER), _WORD)

    def on_stack(self, words: Sequence[Expr | int]) -> Expr:
        array = Pointer(self.b, self.b.allocate(ir.IntType(64), max(len(words), 1)), _WORD)
        for position, word in enumerate(words):
            array[position] = word
        return Expr(self.b, self.b.ir.ptrtoint(array.value, ir.IntType(64)), _WORD)

    def c(self, function: str | int | Expr, *arguments: Expr | int) -> Expr:
        """Call a C function. On 64-bit systems, narrower integers travel in the same registers as words."""
        address = self.b.index(_c_function(function) if isinstance(function, str) else function)
        values = [self.b.index(argument).value for argument in arguments]
        return Expr(self.b, call_address(self.b, address.value, ir.IntType(64), values), _WORD)

    @contextmanager
    def attempt(self) -> Iterator[_Require]:
        """Yield a function that leaves the block unless its condition holds."""
        after = self.b.function.append_basic_block()
        yield Exit(self.b, after).unless
        self.b.ir.branch(after)
        self.b.ir.position_at_end(after)

    def bind(self, names: Sequence[str], require: _Require) -> tuple[list[Expr], Expr]:
        """Find each feed among the arguments, and `out=`, which is 0 if it is not given."""
        b = self.b
        arguments, positional, keywords = (Expr(b, value, _WORD) for value in b.function.args[1:])
        named = b.variable(0)
        with b.when(keywords.differs(0)):
            named.set(self.c("PyTuple_Size", keywords))

        def by_keyword(name: str) -> Expr:
            found = b.variable(0)
            with b.loop(named.get()) as keyword:
                order = self.c("PyUnicode_Compare", self.c("PyTuple_GetItem", keywords, keyword), self.python(name))
                found.set(
                    b.select(order.astype(_I32).equals(0), self.words(arguments)[positional + keyword], found.get())
                )
            return found.get()

        out = b.index(0) if "out" in names else by_keyword("out")
        require((positional + named.get()).equals(b.select(out.equals(0), len(names), len(names) + 1)))
        feeds = []
        for position, name in enumerate(names):
            feed = b.variable(0)
            with b.either(positional > position) as (by_position, by_name):
                with by_position:
                    feed.set(self.words(arguments)[position])
                with by_name:
                    feed.set(by_keyword(name))
            require(feed.get().differs(0))
            feeds.append(feed.get())
        return feeds, out

    def match(
        self, ports: Sequence[Port], arrays: Sequence[Expr], require: _Require, batch: Expr | None = None
    ) -> Expr:
        """Check that the arrays fit the ports as they are, and return the batch, or 1 if there is none."""
        for port, address in zip(ports, arrays, strict=True):
            array = self.words(address)
            require(array[_TYPE].equals(self.python(np.ndarray)))
            require(array[_RANK].astype(_I32).equals(len(port.shape)))
            for axis, size in enumerate(port.shape):
                found = self.words(array[_DIMENSIONS])[axis]
                if size < 0 and batch is None:
                    batch = found
                else:
                    require(found.equals(size if size >= 0 or batch is None else batch))
            require((array[_FLAGS] & _CONTIGUOUS_AND_ALIGNED).equals(_CONTIGUOUS_AND_ALIGNED))
            require((self.c("PyArray_EquivTypes", array[_DESCRIPTOR], self.python(port.dtype)) & 1).equals(1))
        return self.b.index(1) if batch is None else batch

    def nbytes(self, port: Port, batch: Expr) -> Expr:
        rows = batch if -1 in port.shape else self.b.index(1)
        return rows * (abs(math.prod(port.shape)) * port.dtype.itemsize)

    def outputs(
        self, signature: Signature, feeds: Sequence[Expr], out: Expr, batch: Expr, require: _Require
    ) -> list[Expr]:
        """The arrays of `out=`, which is one array, a tuple or a list. Each must be apart from all the others, or
        else be the feed that it replaces."""
        b, kind = self.b, self.words(out)[_TYPE]
        arrays = [b.variable(out) for _ in signature.fetches]
        with b.when(kind.differs(self.python(np.ndarray))):
            require(kind.equals(self.python(tuple)) | kind.equals(self.python(list)) | kind.equals(self.results_type))
            require(self.c("PySequence_Size", out).equals(len(arrays)))
            for position, array in enumerate(arrays):
                getter = b.select(
                    kind.equals(self.python(list)), *map(_c_function, ("PyList_GetItem", "PyTuple_GetItem"))
                )
                array.set(self.c(getter, out, position))
        outputs = [array.get() for array in arrays]
        self.match(signature.fetches, outputs, require, batch)
        spans: list[tuple[Expr, Expr]] = []
        for position, (port, address) in enumerate(
            zip(signature.feeds + signature.fetches, [*feeds, *outputs], strict=True)
        ):
            start = self.words(address)[_DATA]
            end = start + self.nbytes(port, batch)
            if position >= len(feeds):
                require((self.words(address)[_FLAGS] & _WRITEABLE).differs(0))
                for other, (other_start, other_end) in enumerate(spans):
                    is_apart = (end <= other_start) | (other_end <= start)
                    may_be_same = other < len(feeds) and port.replaces and signature.feeds[other].name == port.replaces
                    require(is_apart | start.equals(other_start) if may_be_same else is_apart)
            spans.append((start, end))
        return outputs

    def new_array(self, dtype: np.dtype, shape: Sequence[Expr], results: Expr, data: Expr | int = 0) -> Expr:
        descriptor = self.python(dtype)
        self.c("Py_IncRef", descriptor)
        flags = 0 if isinstance(data, int) else _CONTIGUOUS_AND_ALIGNED | _WRITEABLE
        layout = (len(shape), self.on_stack(shape), 0, data, flags, 0)
        array = self.c("PyArray_NewFromDescr", self.python(np.ndarray), descriptor, *layout)
        with self.b.when(array.equals(0)):
            self.c("Py_DecRef", results)
            self.b.ir.ret(array.value)
        return array

    def new_result(self, port: Port, batch: Expr, results: Expr) -> Expr:
        """Allocate a fetch as memory.new_result does."""
        b, nbytes = self.b, self.nbytes(port, batch)
        shape = [batch if size < 0 else b.index(size) for size in port.shape]
        array = b.variable(0)
        with b.either(nbytes < ALIGNED_RESULT_BYTES) as (small, large):
            with small:
                array.set(self.new_array(port.dtype, shape, results))
            with large:
                block = self.new_array(np.dtype(np.uint8), [nbytes + CACHE_LINE], results)
                aligned = (self.words(block)[_DATA] + (CACHE_LINE - 1)) & -CACHE_LINE
                array.set(self.new_array(port.dtype, shape, results, aligned))
                self.c("PyArray_SetBaseObject", array.get(), block)
        return array.get()

    def run(self, route: Route, feeds: Sequence[Expr], out: Expr, require: _Require) -> None:
        """Return the results if the arguments fit this route and the call succeeds."""
        b, idle, signature = self.b, self.python(self.callee.idle_workspaces), route.signature
        batch = self.match(signature.feeds, feeds, require)
        fetches = [b.variable(0) for _ in signature.fetches]
        if len(fetches) > _MOST_OUT_BUFFERS:
            require(out.equals(0))
        else:
            with b.when(out.differs(0)):
                for fetch, array in zip(fetches, self.outputs(signature, feeds, out, batch, require), strict=True):
                    self.c("Py_IncRef", array)
                    fetch.set(array)
        # Allocating may run the garbage collector and so other threads; the workspace is chosen afterwards.
        results = self.c("PyType_GenericAlloc", self.results_type, len(fetches))
        with b.when(results.equals(0)):
            b.ir.ret(results.value)
        for position, (fetch, port) in enumerate(zip(fetches, signature.fetches, strict=True)):
            with b.when(out.equals(0)):
                fetch.set(self.new_result(port, batch, results))
            self.c("PyTuple_SetItem", results, position, fetch.get())
        arrays = [*feeds, *(fetch.get() for fetch in fetches)]
        buffers = self.on_stack([*(self.words(array)[_DATA] for array in arrays), *route.state])
        last, status = self.c("PyList_Size", idle) - 1, b.variable(-1)
        with b.when(last >= 0):
            workspace = self.c("PyList_GetItem", idle, last)
            call = (self.callee.call, route.index, batch, buffers, self.words(workspace)[_DATA], self.callee.pool)
            with b.either(batch <= route.brief_rows) as (brief, long):
                with brief:
                    status.set(self.c(*call))
                with long:
                    self.c("Py_IncRef", workspace)
                    self.c("PyList_SetSlice", idle, last, last + 1, 0)
                    thread = self.c("PyEval_SaveThread")
                    status.set(self.c(*call))
                    self.c("PyEval_RestoreThread", thread)
                    self.c("PyList_Append", idle, workspace)
                    self.c("Py_DecRef", workspace)
        with b.when(status.get().astype(_I32).equals(0)):
            b.ir.ret(results.value)
        self.c("Py_DecRef", results)


def make_entry(callee: Callee, routes: Sequence[Route], results_type: type, fallback: Callable[..., Any]) -> Any:
    """Return a built-in function for routes that share their feeds' names. `fallback` must keep the callee loaded."""
    glue, word = Glue(), ir.IntType(64)
    b = glue.function("entry", word, [word] * 4)
    writer = _Writer(b, callee, results_type)
    with writer.attempt() as require_bound:
        feeds, out = writer.bind([port.name for port in routes[0].signature.feeds], require_bound)
        for route in routes:
            with writer.attempt() as require:
                writer.run(route, feeds, out, require)
    arguments = (Expr(b, value, _WORD) for value in b.function.args[1:])
    b.ir.ret(writer.c("PyObject_Vectorcall", writer.python(fallback), *arguments).value)

    library = glue.load("entry")
    definition = _MethodDefinition(b"call", library["entry"], _FASTCALL_WITH_KEYWORDS, None)
    new_function = _python_function("PyCFunction_NewEx", ctypes.py_object, *[ctypes.c_void_p] * 3)
    owner = (definition, library, writer.referenced)
    return new_function(ctypes.addressof(definition), id(owner), None)
