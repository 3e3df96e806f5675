"""What an object offers around its kernels: batches, routines, CPU variants, threads, the self-test and profiling."""

import ctypes
import platform
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from tests.support.general_plans import garbage
from tests.support.objects import Built, assert_close, batched_source, claim, lower, source
from tfcompile_py import interpreter
from tfcompile_py.abi import Status
from tfcompile_py.codegen import Check
from tfcompile_py.codegen.batches import choose_sizes
from tfcompile_py.errors import ConfigError, LimitError
from tfcompile_py.ir.signature import Variable
from tfcompile_py.kernels import Phase, Plan

RANDOM = np.random.default_rng(1)
WEIGHTS = RANDOM.standard_normal((5, 20000)).astype(np.float32)
DENORMAL = np.float32(1e-40)
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 CPU")


def rows(count):
    return RANDOM.standard_normal((count, 5)).astype(np.float32)


def layer(x, scale):
    return jnp.tanh(x @ WEIGHTS[:, :31]) * scale, x.argmax(1), scale + 1


@pytest.fixture(scope="module")
def any_batch():
    return Built(batched_source({size: lower(layer, rows(size), np.float32(0)) for size in (2, 8, 32)}))


def test_every_batch_stays_inside_the_buffers(any_batch):
    for count in range(101):
        x, scale = rows(count), np.float32(count)
        expected = [np.tanh(x @ WEIGHTS[:, :31]) * scale, x.argmax(1), np.asarray(scale + 1)]
        assert_close(any_batch(x, scale), expected, tolerance=1e-4)


@pytest.mark.parametrize(("routine", "batch"), [(0, -1), (1, 1), (-1, 1)])
def test_bad_arguments_are_reported(any_batch, routine, batch):
    assert any_batch.status(routine, batch) == Status.BAD_ARGUMENT


def test_sizes_are_mixed_at_the_least_cost():
    choices = choose_sizes({1: 10, 8: 35, 64: 200}, padding_cycles_per_row=0)
    assert [choices[count] for count in (1, 3, 4, 9, 40, 44, 64)] == [1, 1, 8, 8, 8, 64, 64]
    assert choose_sizes({1: 10, 8: 100}, padding_cycles_per_row=0)[8] == 1


@on_x86
def test_batch_sizes_and_cpus_share_one_copy_of_the_weights():
    programs = {size: lower(lambda x: x @ WEIGHTS, rows(size)) for size in (1, 4)}
    model, x = Built(batched_source(programs), cpu="x86-64-v4,x86-64,x86-64-v3"), rows(6)
    assert_close(model(x), [x @ WEIGHTS])
    assert model.object.data.count(WEIGHTS.tobytes()[:256]) == 1


@on_x86
def test_a_cpu_without_the_instructions_is_reported():
    # No CPU has both AMD's FMA4 and AVX-512.
    model = Built(source(lower(jnp.exp, rows(1))), cpu="x86-64-v4", features="+fma4")
    assert [model.status(0, 0), model.status(0, 0)] == [Status.UNSUPPORTED_CPU] * 2


def test_routines_share_state():
    total, other = (Variable(name, (), np.dtype(np.int32)) for name in ("total", "other"))
    add = lower(lambda x, other, total: (x, other + 1, total + x), np.int32(0), variables=[other, total])
    read = lower(lambda total: total, variables=[replace(total, readonly=True)])
    model = Built(source(read, "model_read"), source(add, "model_add"))
    model(np.int32(4), routine=1)
    model(np.int32(5), routine=1)
    assert model(routine=0) == [9]


def test_routines_must_agree_on_a_variable():
    variables = [Variable("v", (size,), np.dtype(np.int32), readonly=True) for size in (1, 2)]
    with pytest.raises(ConfigError, match=r"'v' is int32\[1\] in one signature and int32\[2\]"):
        Built(*(source(lower(lambda v: v, variables=[v]), f"model_{v.shape[0]}") for v in variables))


@dataclass
class Scaling:
    """Multiplies by weights and then doubles, by way of both kinds of scratch."""

    factors: np.ndarray
    cycles: float

    def plan(self, target, threads):
        def scale(b, frame):
            private = frame.private.view(np.float32)
            with b.loop(frame.end, start=frame.begin) as i:
                private[15] = frame.operands[0][i]
                frame.scratch.view(np.float32)[i] = private[15] * frame.constants[0][i]

        def double(b, frame):
            with b.loop(frame.end, start=frame.begin) as i:
                frame.results[0][i] = frame.scratch.view(np.float32)[i] * 2

        phases = [Phase(emit, self.factors.size, self.cycles) for emit in (scale, double)]
        return Plan("scaling", phases, [self.factors], self.factors.nbytes, private_bytes=64, flops=14)


def scaling(cycles):
    factors = np.arange(7, dtype=np.float32) * 1e6
    return source(claim(lower(lambda x: x * factors * 2, factors), Scaling(factors, cycles))), factors


class Pool:
    _TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)
    _PARALLEL_FOR = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32, _TASK, ctypes.c_void_p)

    def __init__(self, executor):
        self.counts = []
        executor.submit(int).result()  # A thread started during a call would inherit its floating-point mode.

        def parallel_for(context, count, task, data):
            self.counts.append(count)
            list(executor.map(lambda index: task(data, index), reversed(range(count))))

        self._function = self._PARALLEL_FOR(parallel_for)
        self.struct = (ctypes.c_void_p * 2)(ctypes.cast(self._function, ctypes.c_void_p), None)


@pytest.mark.parametrize(("cycles", "counts"), [(1e6, [3, 3]), (13_000, [2, 2]), (1000, [])])
def test_heavy_phases_are_dealt_to_the_pool(cycles, counts):
    routine, factors = scaling(cycles)
    model, x = Built(routine, threads=3), np.array([1, 2, 3, 4, 5, 6, DENORMAL], np.float32)
    expected = [np.where(x == DENORMAL, 0, x * factors * 2)]
    with ThreadPoolExecutor(1) as executor:
        pool = Pool(executor)
        assert_close(model(x, pool=pool.struct), expected, tolerance=0)
        assert executor.submit(lambda: DENORMAL * np.float32(2) > 0).result()
    assert pool.counts == counts
    assert_close(model(x), expected, tolerance=0)


def test_denormals_are_flushed_only_during_the_call():
    assert Built(source(lower(lambda x: x * 2, DENORMAL)))(DENORMAL) == [0]
    assert DENORMAL * np.float32(2) > 0


def test_a_profile_gives_each_step_its_time_and_nodes():
    routine, factors = scaling(1000)
    model, totals = Built(routine, profile=True), np.zeros((1, 2), np.uint64)
    (step,) = model.object.steps
    assert (step.name, step.locations[0], step.flops) == ("scaling", "layer", 14)
    for runs in (300, 0):
        for _ in range(runs):
            model(factors)
        model.invoke("profile", totals)
        assert (totals[0, 0] > 0, totals[0, 1]) == (runs > 0, runs)


def mixed(x):
    return x / x, x.astype(np.float16), x.astype(ml_dtypes.bfloat16), x * 1j, x > 0, 1 / x


@pytest.mark.parametrize("spoiled", [None, 0, 1, 2, 3, 4, 5])
def test_the_selftest_notices_a_wrong_fetch(spoiled):
    x = np.array([0, 1, -2.5], np.float32)
    program = lower(mixed, x)
    fetches = interpreter.run(program, [x])
    if spoiled is not None:
        fetches[spoiled][0] = 1
    model = Built(source(program), checks=[Check(0, [x], fetches, [(1e-3, 1e-3)] * 6)])
    status = model.invoke("selftest", garbage([model.layout.selftest_bytes], np.uint8))
    assert status == (Status.OK if spoiled is None else Status.SELFTEST_FAILED)


def test_the_selftest_accepts_any_random_fetch():
    limit = np.int32(1000)
    program = lower(lambda limit: jax.lax.rng_uniform(0 * limit, limit, (9,)), limit)
    model = Built(source(program), checks=[Check(0, [limit], [np.zeros(9, np.int32)], [(0, np.inf)])])
    assert model.invoke("selftest", garbage([model.layout.selftest_bytes], np.uint8)) == Status.OK


def test_the_workspace_is_limited():
    program = lower(lambda x: jnp.sort(x[:, None] * x)[:, 7], np.zeros(1 << 18, np.float32))
    with pytest.raises(LimitError, match=r"bytes of workspace.*--max_workspace_bytes"):
        Built(source(program), max_workspace_bytes=1 << 30)


def test_the_build_id_follows_the_weights():
    ids = [Built(source(lower(lambda x, n=n: x + WEIGHTS[n, :99], np.float32(0)))).layout.build_id for n in (0, 1, 0)]
    assert ids[0] == ids[2] != ids[1]
