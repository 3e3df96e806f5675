"""examples/stream builds, and filters a signal as Keras does."""

import shutil
import subprocess

import keras
import numpy as np
import pytest

from tests.support.building import EXAMPLES, WARNINGS, needs, run


@pytest.mark.slow
@needs("make", "cc")
def test_the_example(tmp_path):
    project = shutil.copytree(EXAMPLES / "stream", tmp_path / "stream", ignore=shutil.ignore_patterns("build"))
    run("make", f"CFLAGS={' '.join(WARNINGS)}", cwd=project)
    signal = np.random.default_rng(0).normal(size=(1, 991, 1)).astype(np.float32)
    done = subprocess.run([project / "build/filter"], input=signal.tobytes(), capture_output=True, check=True)
    expected = keras.saving.load_model(project / "effect.keras")({"audio": signal})["wet"]
    np.testing.assert_allclose(np.frombuffer(done.stdout, np.float32), np.ravel(expected), atol=2e-5)
