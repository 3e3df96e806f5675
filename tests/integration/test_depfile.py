import os
import subprocess
from pathlib import Path

import pytest

from tests.support.building import needs, run
from tfcompile_py.integration.depfile import render_depfile

USUAL = ["plain", "two words", "modèle", "$HOME", "$(shell touch hit).pb", "#1", "a:b", "50%", "a (copy).pb"]
ODD = [
    "end ",
    "lr=0.1",
    "a;touch hit",
    "a\ntouch hit",
    "a\tb",
    "a|b",
    "back\\ slash",
    "end\\",
    "*",
    "[1]",
    "it's",
    '"q"',
    "`a`",
]


def prepare(folder, name):
    """Leave an output that is newer than its input."""
    (folder / "out.d").write_bytes(render_depfile([Path("out")], [Path(name)]))
    (folder / name).touch()
    os.utime(folder / name, (0, 1000))


def touch_later(path):
    os.utime(path, (0, path.with_name("out").stat().st_mtime + 1))


@needs("make")
@pytest.mark.parametrize("name", USUAL + ODD)
def test_make_follows_any_name(tmp_path, name):
    def is_stale():
        return subprocess.run(["make", "-q", "out"], cwd=tmp_path).returncode

    prepare(tmp_path, name)
    (tmp_path / "Makefile").write_text("out:\n\ttouch out\ninclude out.d\n")
    run("make", cwd=tmp_path)
    assert is_stale() == 0
    touch_later(tmp_path / name)
    assert is_stale() == 1
    assert not (tmp_path / "hit").exists()


@needs("ninja")
@pytest.mark.parametrize("name", USUAL + ODD)
def test_ninja_is_never_stale(tmp_path, name):
    prepare(tmp_path, name)
    (tmp_path / "build.ninja").write_text("rule r\n  command = touch out\n  depfile = out.d\nbuild out: r\n")
    run("ninja", cwd=tmp_path)
    assert name in ODD or "no work" in run("ninja", cwd=tmp_path)
    touch_later(tmp_path / name)
    assert "touch out" in run("ninja", cwd=tmp_path)


@needs("make")
def test_an_input_that_has_gone_means_a_rebuild(tmp_path):
    prepare(tmp_path, "shard")
    (tmp_path / "Makefile").write_text("out:\n\ttouch out\ninclude out.d\n")
    run("make", cwd=tmp_path)
    (tmp_path / "shard").unlink()
    assert "touch out" in run("make", cwd=tmp_path)
