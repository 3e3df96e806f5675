from pathlib import Path

import pytest

from tests.support.building import EXAMPLES, command_line, needs, run, run_cpp

CONFIG, GRAPH = (EXAMPLES / "model" / f"scorer.{kind}.pbtxt" for kind in ("config", "graph"))
MODEL = (f"--graph={GRAPH}", f"--config={CONFIG}", "--cpp_class=example::Scorer", "--batch_sizes=1")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFCOMPILE_PY_CACHE", str(tmp_path_factory.getbasetemp() / "flags_cache"))


def written():
    return sorted(path.name for path in Path().iterdir())


@needs("c++")
def test_the_command_of_upstreams_bazel_macro(tmp_path, capsys):
    flags = """--entry_point=__xla_app__scorer --target_cpu= --target_features= --out_header=scorer.h
        --out_metadata_object metadata.o --out_function_object function.o --out_constant_buffers_object=constants.o
        --out_session_module=session.pb --gen_name_to_index=true --gen_program_shape --mlir_components=Bridge
        --xla_cpu_enable_fast_math=true --xla_dump_to elsewhere --experimental_quantize=false --debug_info="""
    assert command_line(*MODEL, *flags.split()) == 0
    assert written() == ["constants.o", "function.o", "metadata.o", "scorer.h", "session.pb"]
    (warning,) = capsys.readouterr().err.splitlines()
    for flag in (
        "gen_program_shape",
        "mlir_components",
        "out_session_module",
        "xla_cpu_enable_fast_math",
        "xla_dump_to",
    ):
        assert f"--{flag}" in warning
    assert run_cpp(tmp_path, (EXAMPLES / "model" / "main.cc").read_text(), "-Wl,--fatal-warnings") == "0.321 0.881\n"


@pytest.mark.parametrize(
    ("flags", "files"),
    [
        ("--out_constant_buffers_object=c.o", "c.o out.h out_helper.o out_model.o"),
        ("--out_header=a.h --out_object=a.o", "a.h a.o"),
        ("--gen_name_to_index false --mlir_components None", "scorer.h scorer.manifest.json scorer.o"),
    ],
)
def test_which_files_are_written(flags, files, capsys):
    assert command_line(*MODEL, *flags.split()) == 0
    assert written() == files.split()
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("triple", "linker"),
    [
        pytest.param(triple, linker, marks=needs(linker))
        for triple, linker in [
            ("armv7-linux-gnueabihf", "arm-linux-gnueabihf-ld"),
            ("riscv64-linux-gnu", "riscv64-linux-gnu-ld"),
            ("x86_64-w64-mingw32", "x86_64-w64-mingw32-ld"),
        ]
    ],
)
def test_empty_objects_link_with_the_real_one(triple, linker):
    assert command_line(*MODEL, "--target_triple", triple, "--out_constant_buffers_object=c.o") == 0
    run(linker, "--fatal-warnings", "-r", "c.o", "out_helper.o", "out_model.o", "-o", "all.o")
    assert Path("all.o").stat().st_size > Path("c.o").stat().st_size


def test_dump_fetch_nodes_needs_no_graph(capsys):
    fetches = [("b", 1), ("a", 0), ("b", 0)]
    Path("alone.pbtxt").write_text(
        "".join(f'fetch {{ id {{ node_name: "{n}" output_index: {i} }} }}' for n, i in fetches)
    )
    assert command_line("--config=alone.pbtxt", "--dump_fetch_nodes") == 0
    assert capsys.readouterr().out == "a,b"


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--experimental_quantize", 1, "nothing here quantizes"),
        ("--sanitize_dataflow=true", 1, "cannot be instrumented"),
        ("--mlir_components=Other", 2, "'Bridge'"),
        ("--gen_name_to_index=maybe", 2, "boolean"),
        ("--out_function_object=a.o --out_metadata_object=./a.o", 2, "two outputs"),
    ],
)
def test_refusals(flags, status, message, capsys):
    assert command_line(*MODEL, *flags.split()) == status
    assert message in capsys.readouterr().err
    assert written() == []
