import re

import numpy as np
import pytest

from tests.support.building import EXAMPLES, command_line

MODEL = ("--config", EXAMPLES / "model" / "scorer.config.pbtxt", "--batch_sizes", "1,4")


def bench(*flags):
    return command_line("bench", "--seconds", 0, *flags)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    assert command_line(*MODEL, "--out_dir", folder) == 0
    return folder


def test_percentiles_are_in_order_and_the_profile_names_nodes(capsys):
    assert bench(*MODEL, "--batch", 8, "--profile") == 0
    output = capsys.readouterr().out
    assert "(features[8,3])" in output
    figures = [float(text.replace(",", "")) for text in re.findall(r"(?:min|p\d\d|max) ([\d,.]+)", output)]
    assert len(figures) == 5 and figures == sorted(figures) and figures[0] > 0
    rows = output.partition("nodes\n")[2].splitlines()
    assert sum(float(row.split()[1].rstrip("%")) for row in rows) == pytest.approx(100, abs=1)
    assert {row.split()[2] for row in rows} == {"2"}  # Eight rows are two pieces of four.
    assert any("logit" in row for row in rows)


def test_a_saved_artifact_on_seeded_or_given_inputs(saved, tmp_path, capsys):
    np.savez(tmp_path / "good.npz", features=np.ones((5, 3), np.float32))
    np.savez(tmp_path / "bad.npz", features=np.ones((5, 2), np.float32))
    assert bench(saved) == bench(saved, "--inputs", tmp_path / "good.npz") == 0
    assert re.findall(r"features\[.*\]", capsys.readouterr().out) == ["features[1,3]", "features[5,3]"]
    assert bench(saved, "--inputs", tmp_path / "bad.npz") == 1
    assert "feed 'features' takes shape" in capsys.readouterr().err


def test_what_cannot_be_timed_is_explained(saved, capsys):
    assert bench(saved, "--profile") == 2
    assert "not a saved artifact" in capsys.readouterr().err
    assert bench(*MODEL, "--target_triple", "riscv64-linux-gnu") == 1
    assert "compile it for this machine" in capsys.readouterr().err
