import io
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tfcompile_py
from tests.support.building import command_line
from tfcompile_py.host import progress

CONFIGS = Path(__file__).parents[2] / "configs"
GATHER = CONFIGS / "gather.pbtxt"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run the command line in an empty folder; returns the exit code and what was printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        return command_line(*arguments), "".join(capsys.readouterr())

    return run


def test_a_config_alone_compiles_silently(tmp_path):
    command = [sys.executable, "-m", "tfcompile_py", "--config", GATHER]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert sorted(os.listdir(tmp_path)) == ["gather.h", "gather.manifest.json", "gather.o"]
    assert tfcompile_py.load(tmp_path)([1, 2, 3, 4], [1, 3])[0].tolist() == [2, 4]


def test_flags_choose_the_files_and_their_names(run):
    flags = ["--out_dir=a b/é", "--name", "pick", "--entry_point", "my_pick", "--cpp_class", "a::Pick", "--shared"]
    assert run("--config", GATHER, *flags, "--keep_program", "--threads", "2", "--dump-dir", "stages") == (0, "")
    expected = {"libpick.so", "pick.h", "pick.manifest.json", "pick.o", "pick.program.zip", "tfcompile_pool.h"}
    assert set(os.listdir("a b/é")) == expected
    header = Path("a b/é/pick.h").read_text()
    assert "int my_pick_run_parallel(" in header and "class Pick" in header
    assert "gather" in Path("stages/my_pick_run.optimized.mlir").read_text()
    assert {".mlir", ".ll"} <= {path.suffix for path in Path("stages").rglob("*")}


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--out_dir", "out"], 2, "there is no model"),
        (["a.pb", "--graph", "b.pb"], 2, "given twice"),
        (["--confg", GATHER], 2, "--config"),
        (["verfy", "a.pb"], 2, "Did you mean 'verify'"),
        (["--config", GATHER, "--shape", "1,2"], 2, "such as x=1,20"),
        (["--config", GATHER, "--shape", "x=1.5"], 2, "not a list of whole numbers"),
        (["--config", GATHER, "--shape", "x=one"], 1, "the size 'one' has no bound"),
        (["--config", GATHER, "--threads", "0"], 2, "--threads"),
        (["--config", GATHER, "--max_nodes", "lots"], 2, "not an amount"),
        (["--config", "absent.pbtxt"], 1, "absent.pbtxt"),
        (["--config", GATHER, "--entry_point", "a-b"], 1, "not a C identifier"),
        (["--config", GATHER, "--cpp_class", "a::class"], 1, "class"),
        (["--config", GATHER, "--max_tensor_bytes", "8"], 1, "--max_tensor_bytes"),
        (["--config", GATHER, "--out_dir", GATHER], 1, "cannot write"),
    ],
)
def test_a_mistake_gets_one_message_and_no_files(run, tmp_path, arguments, code, message):
    status, printed = run(*arguments)
    assert status == code and message in printed and "Traceback" not in printed
    assert not os.listdir(tmp_path)


def test_an_input_is_never_overwritten(run):
    for path in CONFIGS.glob("gather.*"):
        shutil.copy(path, ".")
    status, printed = run("--config", "gather.pbtxt", "--depfile", "./gather.pbtxt")
    assert status == 1 and "one of the model's own files" in printed
    assert Path("gather.pbtxt").read_bytes() == GATHER.read_bytes() and not Path("gather.o").exists()


def test_ctrl_c_ends_quietly(run, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tfcompile_py.pipeline.build", interrupt)
    assert run("--config", GATHER) == (130, "\n")


@pytest.mark.parametrize("command", ["", "run", "verify", "inspect", "bench", "aot_compile_cpu"])
def test_help_starts_with_examples(run, command):
    status, printed = run(*command.split(), "--help")
    assert status == 0
    assert "tfcompile-py" in printed.split("\n\n")[1]


def test_a_long_stage_shows_on_a_terminal_only(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    for is_terminal in True, False:
        monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
        stream.isatty = lambda is_terminal=is_terminal: is_terminal
        with progress.stage("Generating [code]"):
            time.sleep(0.2)
        assert ("Generating [code]" in stream.getvalue()) == is_terminal
