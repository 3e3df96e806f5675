"""Each project is built, run, built again to no effect, and built once more after its graph changes."""

import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.support.building import EXAMPLES, command_line, modification_times, needs, run

SCORES, EDITED_SCORES = "0.321 0.881\n", "0.562 0.998\n"


@pytest.fixture
def examples(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TFCOMPILE_PY_CACHE", str(tmp_path_factory.getbasetemp() / "examples_cache"))
    return shutil.copytree(EXAMPLES, tmp_path / "examples", ignore=shutil.ignore_patterns("build", "bazel-*"))


def edit_weights(model):
    graph = model / "scorer.graph.pbtxt"
    graph.write_text(graph.read_text().replace("[0.5,", "[1.5,"))


def fill_cache(model, *flags):
    """Compile in this process, which has TensorFlow loaded, so that the build's own run is quick."""
    assert command_line("--config", model / "scorer.config.pbtxt", "--out_dir", model / "unused", *flags) == 0


def check_project(project, model, *build, flags=()):
    fill_cache(model, *flags)
    run(*build, cwd=project)
    assert run(project / "build/score") == SCORES
    before = modification_times(project)
    assert "scorer.config" not in run(*build, cwd=project)
    rebuilt = [path for path, time in modification_times(project).items() if time != before.get(path)]
    assert not [path for path in rebuilt if path.suffix in (".o", ".h", ".a") or path.name == "score"]
    edit_weights(model)
    fill_cache(model, *flags)
    run(*build, cwd=project)
    assert run(project / "build/score") == EDITED_SCORES


def configure(project, *flags):
    run("cmake", "-B", "build", f"-DTfcompilePy_DIR={run('tfcompile-py', '--cmake_dir').strip()}", *flags, cwd=project)


def native_flags():
    return ("--target_triple", run("c++", "-dumpmachine").strip(), "--target_cpu", "native")


@pytest.mark.parametrize("tool", [pytest.param(tool, marks=needs(tool, "cc")) for tool in ("make", "ninja")])
def test_make_and_ninja(examples, tool):
    check_project(examples / tool, examples / "model", tool)


@needs("cmake", "make", "c++")
def test_cmake(examples):
    configure(examples / "cmake")
    check_project(examples / "cmake", examples / "model", "cmake", "--build", "build", flags=native_flags())


@pytest.mark.slow
@needs("cmake", "ninja", "make", "cc")
@pytest.mark.parametrize(("generator", "name"), [("Ninja", "my modèle $HOME #1"), ("Unix Makefiles", "a;b 'c' $<d>")])
def test_cmake_keeps_paths_as_text(examples, generator, name):
    project = examples / "cmake"
    model = shutil.copytree(examples / "model", examples / name)
    (project / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(score C)\nfind_package(TfcompilePy REQUIRED)\n"
        f"tfcompile_py_add_model(scorer CONFIG [[../{name}/scorer.config.pbtxt]])\n"
        "add_executable(score ../model/main.c)\ntarget_link_libraries(score scorer)\n",
        encoding="utf-8",
    )
    configure(project, "-G", generator)
    fill_cache(model, *native_flags())
    run("cmake", "--build", "build", cwd=project)
    assert run(project / "build/score") == SCORES
    edit_weights(model)
    fill_cache(model, *native_flags())
    run("cmake", "--build", "build", cwd=project)
    assert run(project / "build/score") == EDITED_SCORES


@pytest.mark.slow
@needs("cmake", "make", "aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_cmake_follows_the_toolchain(examples):
    project = examples / "cmake"
    lists = project / "CMakeLists.txt"
    lists.write_text(lists.read_text().replace("score CXX", "score C").replace("main.cc", "main.c"))
    configure(project, "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc", "-DCMAKE_EXE_LINKER_FLAGS=-static")
    fill_cache(examples / "model", "--target_triple", "aarch64-linux-gnu")
    run("cmake", "--build", "build", cwd=project)
    assert run("qemu-aarch64", project / "build/score") == SCORES


@pytest.mark.slow
@needs("cmake", "make", "cc")
def test_cmake_replaces_external_weights_and_keeps_the_program(examples):
    project, model = examples / "cmake", examples / "model"
    (project / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(score C)\nfind_package(TfcompilePy REQUIRED)\n"
        "tfcompile_py_add_model(scorer CONFIG ../model/scorer.config.pbtxt EXTERNAL_WEIGHTS)\n"
        "add_executable(score ../model/mapped.c)\ntarget_link_libraries(score scorer)\n"
        'file(GENERATE OUTPUT path CONTENT "$<TARGET_PROPERTY:scorer,TFCOMPILE_PY_WEIGHTS>")\n'
    )
    configure(project)
    weights = (project / "build/path").read_text()
    fill_cache(model, *native_flags(), "--external_weights")
    run("cmake", "--build", "build", cwd=project)
    program = shutil.copy(project / "build/score", examples)
    assert run(program, weights) == SCORES
    edit_weights(model)
    fill_cache(model, *native_flags(), "--external_weights")
    run("cmake", "--build", "build", "--target", "scorer", cwd=project)
    assert run(program, weights) == EDITED_SCORES


@pytest.mark.slow
@needs("cc")
def test_the_wheel_runs_with_numpy_alone(examples, tmp_path):
    project, site = examples / "wheel", tmp_path / "site"
    build = (sys.executable, "-c", "import setuptools.build_meta as backend; backend.build_wheel('dist')")
    run(*build, cwd=project)
    (wheel,) = (project / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert "none-any" not in wheel.name
    for package in Path(np.__file__).parents[1].glob("numpy*"):
        (site / package.name).symlink_to(package)
    assert run(sys.executable, "-S", "-m", "scoring", cwd=site) == SCORES
    before = modification_times(project / "build")
    run(*build, cwd=project)
    assert modification_times(project / "build") == before


@pytest.mark.slow
@needs("bazel", "c++")
def test_bazel(examples, tmp_path):
    project = examples / "bazel"
    repository = f"--override_repository=tfcompile_py={run('tfcompile-py', '--bazel_dir').strip()}"
    startup = (
        "bazel",
        "--batch",
        "--host_jvm_args=-XX:TieredStopAtLevel=1",
        f"--output_user_root={tmp_path / 'bazel'}",
    )
    build = (*startup, "build", "--experimental_repository_disable_download", repository, "//:score")
    run(*build, cwd=project)
    program = project / "bazel-bin/score"
    assert run(program) == SCORES
    built = [path.stat().st_mtime_ns for path in (program, project / "bazel-bin/scorer.h")]
    run(*build, cwd=project)
    assert [path.stat().st_mtime_ns for path in (program, project / "bazel-bin/scorer.h")] == built
