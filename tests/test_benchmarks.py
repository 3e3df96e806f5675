"""The harness works and refuses wrong answers. Nothing here depends on how long anything takes."""

import os

import numpy as np
import pytest

from benchmarks import models, peers, report, suites, timing
from benchmarks.flops import count_flops


@pytest.mark.parametrize("wrong", [[1, 2.01], [1, np.nan], [[1, 2]]])
def test_a_wrong_answer_is_never_timed(wrong):
    with pytest.raises(timing.WrongOutput, match="rival"):
        timing.race({"right": lambda: [1, 2], "rival": lambda: wrong}, np.array([1.0, 2.0]), seconds=0)


@pytest.mark.parametrize(("name", "flops"), [("mlp", 75_776), ("lstm", 2_048_000), ("matmul", 2 * 512**3)])
def test_operation_counts(name, flops):
    assert count_flops(models.build(name)) == flops


def test_a_missing_peer_is_reported_as_missing(tmp_path, monkeypatch):
    monkeypatch.setitem(peers.PEERS, "absent", peers.Peer("Absent", ("no-such-package",), None))
    settings = suites.Settings(("mlp",), ("absent", "tensorflow"), 1, None, 0, tuple(os.sched_getaffinity(0)))
    table = suites.beside_peers(settings)
    (row,) = table.rows
    assert row["Absent"] == "missing" and list(table.bars) == ["mlp (TensorFlow)"]
    report.write(tmp_path, [table])
    assert f"| mlp | {row['tfcompile-py']} | missing |" in (tmp_path / report.PAGE).read_text()
