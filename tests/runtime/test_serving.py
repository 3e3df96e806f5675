import copy
import inspect
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tfcompile_py
from tests.support import modules
from tests.support.modules import tf
from tfcompile_py.runtime import native

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["mlp", "wide"])
def test_eight_threads_get_the_single_threaded_results(name):
    model = modules.wide_product()[0] if name == "wide" else modules.network(name)
    inputs = [modules.weights(192, 256) if name == "wide" else modules.weights(rows, 6) for rows in range(1, 2400, 300)]
    expected = [model(x)[0] for x in inputs]
    with ThreadPoolExecutor(8) as threads:
        for got, want in zip(threads.map(lambda x: model(x)[0], inputs * 20), expected * 20, strict=True):
            assert_array_equal(got, want)


def test_threads_lose_no_update_of_the_state():
    model, one = modules.counter(), np.ones(2, np.float32)
    model.reset()
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(model, [one, [1, 1]] * 400))
    assert model.state["total"].tolist() == [810, 820]


def test_a_long_call_releases_the_gil():
    def spin(n):
        return tf.while_loop(lambda i, _: i < n, lambda i, x: (i + 1, tf.sin(x) + 1), (0, 0.0))[1]

    model = tfcompile_py.compile(modules.traced(spin, n=([], tf.int32)))
    model(1)
    worker = threading.Thread(target=model, args=[np.array(30_000_000, np.int32)])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now this thread runs again only when the worker lets it, or has ended.
    try:
        worker.start()
        assert worker.is_alive()
    finally:
        sys.setswitchinterval(interval)
        worker.join()


def _thread_states():
    return {
        task.name: (task / "stat").read_text().rpartition(")")[2].split()[0]
        for task in Path("/proc/self/task").iterdir()
    }


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_workers_of_its_own_which_sleep_when_idle():
    model, kernel = modules.wide_product()
    x = modules.weights(192, 256)
    expected = model(x)[0]
    assert_allclose(expected, np.tanh(x @ kernel), atol=1e-5)
    child = os.fork()
    if child == 0:
        healthy = False
        try:
            same = all(np.array_equal(model(x)[0], expected) for _ in range(20))
            for _ in range(200):
                time.sleep(0.01)
                if healthy := same and sorted(_thread_states().values()) == ["R", "S"]:
                    break
        finally:
            os._exit(0 if healthy else 1)
    for _ in range(20):
        assert_allclose(model(-x)[0], -expected, atol=1e-6)
    assert os.waitpid(child, 0)[1] == 0


def test_a_child_that_is_forked_during_a_call_gets_whole_state_and_a_working_pool():
    early, late = (tf.Variable(0.0, name=name) for name in ("early", "late"))
    kernel = modules.weights(256, 256)

    def step(x):
        y = tf.while_loop(lambda i, _: i < 20, lambda i, y: (i + 1, tf.tanh(y @ kernel)), (0, x + early.assign_add(1)))
        return late.assign_add(tf.cast(y[1][0, 0] < 2, tf.float32))

    model, x = tfcompile_py.compile(modules.traced(step, x=[192, 256]), threads=2), modules.weights(192, 256)
    stop = threading.Event()

    def serve():
        while not stop.wait(1e-4):
            model(x)

    (server := threading.Thread(target=serve)).start()
    try:
        for _ in range(5):
            time.sleep(0.01)
            if (child := os.fork()) == 0:
                healthy = False
                try:
                    signal.alarm(60)
                    healthy = model.state["early"] == model.state["late"] == model(x)[0] - 1
                finally:
                    os._exit(0 if healthy else 1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        server.join()


def test_without_the_gil_calls_do_not_go_through_the_generated_entry_point(monkeypatch):
    model = modules.network("mlp")
    assert inspect.isbuiltin(model.__call__)
    monkeypatch.setattr(native, "_HAS_GIL", False)
    free, x = copy.copy(model), modules.weights(3, 6)
    assert not inspect.isbuiltin(free.__call__)
    assert_array_equal(free(x)[0], model(x)[0])


def test_loading_and_unpickling_need_neither_tensorflow_nor_jax_nor_a_compiler(tmp_path):
    modules.arithmetic().save(tmp_path)
    script = """if True:
        import pickle, sys, tfcompile_py
        for backend in "native", "numpy":
            model = pickle.loads(pickle.dumps(tfcompile_py.load(sys.argv[1], backend=backend)))
            print(model.backend, model([[1, 2, 3], [4, 5, 6]], 2)["total"])
        print({"tensorflow", "jax", "jaxlib"} & set(sys.modules))
    """
    command = [sys.executable, "-c", script, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": ""})
    assert (done.stdout, done.stderr) == ("native 21.0\nnumpy 21.0\nset()\n", "")


@pytest.mark.slow
def test_the_dask_example_scores_every_row():
    command = [sys.executable, ROOT / "examples/dask_scoring.py", "--rows", "20000"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "scored 20000 rows" in done.stdout and "workers that imported TensorFlow or JAX: 0" in done.stdout
