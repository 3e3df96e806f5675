"""examples/stream builds, and filters a signal as Keras does."""

import runpy
import shutil
import subprocess

import keras
import numpy as np
import pytest

from tests.support.building import EXAMPLES, WARNINGS, command_line, needs, run


@pytest.mark.slow
@needs("make", "cc")
def test_the_example(tmp_path, monkeypatch):
    project = shutil.copytree(EXAMPLES / "stream", tmp_path / "stream", ignore=shutil.ignore_patterns("build"))
    monkeypatch.chdir(project)
    # The Makefile's two Python steps run in this process, which has TensorFlow loaded.
    runpy.run_path("make_model.py")
    (line,) = (line for line in run("make", "-n").splitlines() if line.startswith("tfcompile-py"))
    assert command_line(*line.split()[1:]) == 0
    run("make", f"CFLAGS={' '.join(WARNINGS)}", cwd=project)
    signal = np.random.default_rng(0).normal(size=(1, 991, 1)).astype(np.float32)
    done = subprocess.run([project / "build/filter"], input=signal.tobytes(), capture_output=True, check=True)
    expected = keras.saving.load_model(project / "effect.keras")({"audio": signal})["wet"]
    np.testing.assert_allclose(np.frombuffer(done.stdout, np.float32), np.ravel(expected), atol=2e-5)
