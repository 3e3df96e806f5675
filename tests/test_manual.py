"""The manual's code runs as written, and the package works from a wheel."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import tfcompile_py
from tests.support.building import run
from tfcompile_py.cli import compile_command

ROOT = Path(__file__).parents[1]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", (ROOT / page).read_text(), re.S | re.M)


def shell(script, folder, **variables):
    return run("bash", "-ec", script, cwd=folder, **variables)


def test_the_readmes_example_and_the_demo_program(tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    (example,) = [code for language, code in blocks("README.md") if language == "python"]
    exec(example, {})
    assert f"# {capsys.readouterr().out}" in example
    build = 'cc -std=c99 -Wall -Wextra -Werror -Iout "$DEMO" out/gather.o -lm -o demo && ./demo'
    assert shell(build, tmp_path, DEMO=str(ROOT / "examples/gather.c")).endswith("= [2, 4]\n")


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    printed = ""
    for language, code in blocks("docs/tutorial.md"):
        if language == "sh":
            printed = shell(code, tmp_path)
        elif language == "text":
            assert printed == code
        else:
            (tmp_path / code.split()[1]).write_text(code)
    assert printed == "2\n"


def test_the_manual_has_every_flag_and_public_name_and_no_broken_link():
    pages = {path: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
    manual = "".join(pages.values())
    flags = [
        max(p.opts + p.secondary_opts, key=len) for p in compile_command.command.params if getattr(p, "help", None)
    ]
    assert [name for name in [*flags, *tfcompile_py.__all__] if name not in manual] == []
    links = [(path, link) for path, text in pages.items() for link in re.findall(r"\]\(([^)#:]+)[)#]", text)]
    assert [(path.name, link) for path, link in links if not (path.parent / link).exists()] == []


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_works_outside_the_checkout(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(ROOT / "tfcompile_py", source / "tfcompile_py", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "setup.cfg", "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, source)
    expected = {path.relative_to(source) for path in (source / "tfcompile_py").rglob("*")}
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    script = """
        "$PYTHON" -m pip install -q --no-deps --no-build-isolation --no-index --no-compile --target installed ./source
        "$PYTHON" -B -c 'import tfcompile_py; print(tfcompile_py.__file__)'
        "$PYTHON" -B installed/bin/tfcompile-py --config configs/gather.pbtxt --cpp_class Gather --threads 2
    """
    assert str(installed) in shell(script, tmp_path, PYTHON=sys.executable, PYTHONPATH=str(installed))
    assert expected <= {path.relative_to(installed) for path in installed.rglob("*")}
    assert tfcompile_py.load(tmp_path)([1, 2, 3, 4], [1, 3])[0].tolist() == [2, 4]
