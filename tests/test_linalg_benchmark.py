import os
from dataclasses import replace

import pytest

from benchmarks import linalg, suites, timing

SETTINGS = suites.Settings((), (), 1, None, 0, tuple(os.sched_getaffinity(0)))


@pytest.mark.slow
@pytest.mark.parametrize("name", linalg.FACTORIZATIONS)
def test_both_sides_pass_the_residual_check(name):
    assert linalg.row(SETTINGS, name, 6, "float32")["Over TensorFlow"]


def test_a_wrong_factor_is_never_timed(monkeypatch):
    wrong = replace(linalg.FACTORIZATIONS["Cholesky"], function=lambda a: a * 2)
    monkeypatch.setitem(linalg.FACTORIZATIONS, "Cholesky", wrong)
    with pytest.raises(timing.WrongOutput, match="residual"):
        linalg.row(SETTINGS, "Cholesky", 6, "float32")
