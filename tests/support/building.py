"""Write small models, run the command line in this process, and build C++ programs against the results."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tfcompile_py import cli

EXAMPLES = Path(__file__).parents[2] / "examples"
WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Wcast-qual", "-pedantic", "-Werror"]
_EXPECT = """
#include <cmath>
#include <cstdio>
#include <cstdlib>
#define EXPECT(...) if (!(__VA_ARGS__)) { std::printf("line %d: %s\\n", __LINE__, #__VA_ARGS__); std::exit(1); }
"""


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def command_line(*arguments):
    """Return the exit status."""
    with pytest.raises(SystemExit) as stopped:
        cli.main([str(argument) for argument in arguments])
    return stopped.value.code


def run(*command, cwd=None, **variables):
    """Run a tool that must succeed, with this Python's scripts on the PATH, and return what it printed."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # An outer `make test` must not pass its flags to an inner make.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    environment = inherited | {"PATH": path} | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def write_model(folder, name, build, config):
    """Write the graph that `build(tf)` makes beside its Config, and return the Config's path."""
    from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

    with tf.Graph().as_default() as graph:
        build(tf)
    (folder / f"{name}.pb").write_bytes(graph.as_graph_def().SerializeToString())
    path = folder / f"{name}.config.pbtxt"
    path.write_text(config, encoding="utf-8")
    return path


def shape(*sizes):
    return "shape { " + " ".join(f"dim {{ size: {size} }}" for size in sizes) + " }"


def run_cpp(folder, source, *flags):
    """Build `source` with every object in `folder`, and run it. It can use EXPECT(condition)."""
    (folder / "main.cc").write_text(_EXPECT + source, encoding="utf-8")
    objects = sorted(path.name for path in folder.glob("*.o"))
    run("c++", "-std=c++11", *WARNINGS, *flags, "main.cc", *objects, "-lm", "-o", "main", cwd=folder)
    return run(folder / "main")


def modification_times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}
