"""Build objects straight from small JAX functions, and call them through the C interface between guard pages."""

import ctypes
from dataclasses import replace

import jax
import numpy as np

from tests.support.general_plans import garbage, guarded
from tfcompile_py import interpreter
from tfcompile_py.abi import Routine
from tfcompile_py.codegen import ScheduledRoutine, build_object
from tfcompile_py.ir import Block, Op, Program, Value
from tfcompile_py.ir.reader import read_module
from tfcompile_py.ir.signature import Signature
from tfcompile_py.runtime.jit import Library
from tfcompile_py.schedule import make_schedule
from tfcompile_py.target import resolve_targets

_ADDRESS = ctypes.c_void_p
_CALL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int32, ctypes.c_int64, _ADDRESS, _ADDRESS, _ADDRESS)


def lower(function, *examples, variables=()):
    """`function` takes the feeds and the variables, and returns the fetches and the written variables."""
    arguments = [*examples, *(np.zeros(variable.shape, variable.dtype) for variable in variables)]
    with jax.enable_x64():
        program = read_module(jax.jit(function, keep_unused=True).lower(*arguments).as_text(debug_info=True))
    feeds, fetches = program.signature.feeds, program.signature.fetches
    written = sum(not variable.readonly for variable in variables)
    signature = Signature(feeds[: len(examples)], fetches[: len(fetches) - written], tuple(variables))
    return Program(program.body, signature)


def claim(program, task):
    """The same program as one claimed op, which `task.plan(target, threads)` implements."""
    arguments = [Value(argument.type) for argument in program.body.arguments]
    results = [Value(result.type) for result in program.body.results]
    op = Op("claimed", arguments, results, {"task": task}, [program.body], "layer")
    return Program(Block(arguments, [op], results), program.signature)


def source(program, symbol="model_run"):
    return ScheduledRoutine(Routine("", symbol, program.signature), [make_schedule(program)])


def batched_source(programs):
    """`programs` is keyed by batch size."""

    def opened(side):
        small, large = (getattr(programs[size].signature, side) for size in (min(programs), max(programs)))
        pairs = zip(small, large, strict=True)
        return tuple(p if p.shape == q.shape else replace(p, shape=(-1, *p.shape[1:])) for p, q in pairs)

    signature = Signature(opened("feeds"), opened("fetches"))
    return ScheduledRoutine(
        Routine("", "model_run", signature, tuple(programs)), [*map(make_schedule, programs.values())]
    )


class Built:
    def __init__(self, *sources, cpu=None, features=None, **options):
        self.object = build_object(sources, resolve_targets(cpu=cpu, features=features), "model", **options)
        self.layout = layout = self.object.layout
        present = {
            "call": 1,
            "reset": layout.state_bytes,
            "selftest": layout.selftest_bytes,
            "profile": self.object.steps,
        }
        self._library = Library(self.object.data, [layout.symbol(name) for name in present if present[name]])
        self.state = garbage([layout.state_bytes], np.uint8)
        if layout.state_bytes:
            self.invoke("reset", self.state)

    def function(self, name):
        return ctypes.CFUNCTYPE(ctypes.c_int32, _ADDRESS)(self._library[self.layout.symbol(name)])

    def invoke(self, name, array):
        return self.function(name)(array.ctypes.data)

    def status(self, routine, batch, addresses=(), pool=None):
        workspace = guarded(garbage([self.layout.workspace_bytes + 1], np.uint8))[:-1]
        call = _CALL(self._library[self.layout.symbol("call")])
        return call(routine, batch, (_ADDRESS * len(addresses))(*addresses), workspace.ctypes.data, pool)

    def __call__(self, *feeds, routine=0, pool=None):
        layout, signature = self.layout, self.layout.routines[routine].signature
        batch = len(feeds[0]) if layout.routines[routine].batch_sizes else 0
        copies = [guarded(np.asarray(feed)) for feed in feeds]
        fetches = [
            guarded(garbage([batch if n < 0 else n for n in port.shape], port.dtype)) for port in signature.fetches
        ]
        shapes = {i: garbage([len(port.shape)], np.int64) for i, port in enumerate(signature.fetches) if port.bounded}
        offsets = [layout.variable_offsets[variable.name] for variable in signature.variables]
        offsets += [] if layout.random_offset is None else [layout.random_offset]
        addresses = [array.ctypes.data for array in (*copies, *fetches, *shapes.values())]
        assert self.status(routine, batch, addresses + [self.state.ctypes.data + at for at in offsets], pool) == 0
        assert all(copy.tobytes() == np.asarray(feed).tobytes() for copy, feed in zip(copies, feeds, strict=True))
        for i, shape in shapes.items():
            fetches[i] = fetches[i].reshape(-1)[: shape.prod()].reshape(shape)
        return fetches


def assert_close(results, expected, tolerance=1e-5):
    assert [(result.dtype, result.shape) for result in results] == [(each.dtype, each.shape) for each in expected]
    for result, wanted in zip(results, expected, strict=True):
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(result, wanted)
        else:
            np.testing.assert_allclose(result.astype(complex), wanted.astype(complex), tolerance, tolerance)


def assert_matches_interpreter(program, *feeds, tolerance=1e-5):
    assert_close(Built(source(program))(*feeds), interpreter.run(program, feeds), tolerance)
