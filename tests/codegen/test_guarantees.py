"""What holds for every object: the same bytes each time, little stack, and a compile time in step with the graph."""

import ctypes
import os
import re
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support.objects import Built, assert_close, assert_matches_interpreter, lower, source
from tfcompile_py import claims, interpreter
from tfcompile_py.codegen import Check
from tfcompile_py.ir.printer import print_module
from tfcompile_py.ir.signature import Variable
from tfcompile_py.schedule import chains, make_schedule
from tfcompile_py.schedule.steps import Branch, Fusion

STACK_BYTES = 16 << 10  # As docs/generated-code.md states.
RANDOM = np.random.default_rng(2)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


BUILD = """
import hashlib, os, sys
if sys.argv[1]:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from tfcompile_py import abi, codegen, schedule, target
from tfcompile_py.ir.reader import read_module
program = read_module(sys.stdin.read())
for _ in range(2):
    source = codegen.ScheduledRoutine(abi.Routine("", "m_run", program.signature), [schedule.make_schedule(program)])
    print(hashlib.sha256(codegen.build_object([source], target.resolve_targets(), "m").data).hexdigest())
"""


def test_the_bytes_depend_on_nothing_but_the_program(tmp_path):
    def model(x, y):
        h, ys = lax.scan(lambda h, row: (jnp.tanh(y @ h + row), h.max()), x[0, :8], x[:, :8])
        return h, jnp.sort(ys), jnp.exp(x) / lax.rsqrt(abs(x)), lax.rng_uniform(h[0], h[1], (9,))

    module = print_module(lower(model, normal(300, 400), normal(8, 8)))
    flags = "--xla_cpu_enable_fast_math=true --xla_dump_hlo_module_re=none --xla_cpu_max_isa=SSE4_2 --no_such_flag"
    outputs = []
    for folder, one_core, variables in [
        (".", "", {}),
        (tmp_path, "yes", {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cuda"}),
    ]:
        environment = {**os.environ, **variables, "PYTHONHASHSEED": str(len(outputs)), "PYTHONPATH": os.getcwd()}
        command = [sys.executable, "-c", BUILD, one_core if hasattr(os, "sched_setaffinity") else ""]
        done = subprocess.run(command, input=module, capture_output=True, text=True, cwd=folder, env=environment)
        assert (done.returncode, done.stderr) == (0, "")
        outputs += done.stdout.split()
    assert len(outputs) == 4
    assert len(set(outputs)) == 1


def stack_reached(function, argument):
    """Run a C function in a thread whose stack is painted, and count the bytes that it wore off."""
    libc, stack = ctypes.CDLL(None), np.full(4 << 20, 0xA5, np.uint8)
    attributes, thread, status = ctypes.create_string_buffer(256), ctypes.c_void_p(), ctypes.c_void_p()
    libc.pthread_attr_init(attributes)
    assert libc.pthread_attr_setstack(attributes, ctypes.c_void_p(stack.ctypes.data), ctypes.c_size_t(stack.size)) == 0
    assert libc.pthread_create(ctypes.byref(thread), attributes, function, ctypes.c_void_p(argument.ctypes.data)) == 0
    libc.pthread_join(thread, ctypes.byref(status))
    return stack.size - int(np.argmax(stack != 0xA5)), (status.value or 0) & 0xFFFFFFFF


@pytest.mark.skipif(sys.platform != "linux", reason="lays out a thread's stack by hand")
def test_the_stack_stays_small():
    filters = [normal(3, 3, 3, 32) / 5, normal(3, 3, 32, 32) / 17]

    def model(image):
        for each in filters:
            image = lax.conv_general_dilated(image, each, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            image = jnp.tanh(image)
        rows = image.reshape(-1, 96)
        attention = jnp.exp(rows @ rows.T / 96)
        for _ in range(150):
            attention = jnp.sin(attention)
        return jnp.sort(attention), abs(jnp.fft.fft(rows[:, :67])), lax.top_k(rows, 5)[0]

    image = normal(1, 24, 24, 3)
    program = lower(model, image)
    check = Check(0, [image], interpreter.run(program, [image]), [(1e-3, 1e-3)] * 3)
    built = Built(source(claims.optimize(program)), checks=[check])
    memory = np.zeros(built.layout.selftest_bytes, np.uint8)
    idle, _ = stack_reached(ctypes.CDLL(None).strlen, memory)
    used, status = stack_reached(built.function("selftest"), memory)
    assert status == 0
    assert used - idle <= STACK_BYTES


def chain(x):
    y = x
    for _ in range(1500):
        y = y * y + x
    return y


def test_a_long_chain_is_cut_into_kernels_that_are_compiled_once(tmp_path):
    x = np.arange(40, dtype=np.int32)
    program = lower(chain, x)
    assert sum(isinstance(step, Fusion) for step in make_schedule(program).steps) >= 30
    assert_matches_interpreter(program, x)
    Built(source(program), dump_dir=tmp_path)
    assert len(re.findall(r"^define", (tmp_path / "optimized.ll").read_text(), re.MULTILINE)) < 12


def test_a_wide_concatenation_is_joined_in_groups(monkeypatch):
    monkeypatch.setattr(chains, "_WIDEST_JOIN", 8)
    x = np.arange(15 * 3, dtype=np.int32).reshape(15, 3)
    program = lower(lambda x: lax.concatenate([x[row : row + 1] for row in reversed(range(15))], 1), x)
    assert sum(isinstance(step, Fusion) for step in make_schedule(program).steps) <= 3
    assert_matches_interpreter(program, x)


def test_a_long_sequence_is_cut_into_sections(monkeypatch):
    monkeypatch.setattr(chains, "_LONGEST_SEQUENCE", 4)
    monkeypatch.setattr(chains, "_STEPS_PER_SECTION", 2)
    weights = normal(9, 9) / 3

    def model(x, total):
        first = y = jnp.tanh(x @ weights)
        for _ in range(5):
            y = jnp.tanh(y @ weights) + y.max()
        y = lax.fori_loop(0, 3, lambda i, y: y * first, y)
        return y, first > 0, x, total.at[0].add(y[0])

    x, total = normal(2, 9), Variable("total", (3, 9), weights.dtype)
    program = lower(model, x, variables=[total])
    assert sum(isinstance(step, Branch) for step in make_schedule(program).steps) >= 4
    built = Built(source(program))
    *fetches, written = interpreter.run(program, [x, np.zeros((3, 9), np.float32)])
    assert_close([*built(x), built.state.view(np.float32)[:27].reshape(3, 9)], [*fetches, written])


def test_node_names_reach_no_file_or_symbol():
    x = normal(5)
    program = lower(lambda x: jnp.sort(jnp.exp(x)), x)
    name = '../"é\n;*/' * 100
    for op in program.body.walk():
        op.location = name
    built = Built(source(program), profile=True)
    assert {step.locations for step in built.object.steps if step.locations} == {(name,)}
    assert_matches_interpreter(program, x)
