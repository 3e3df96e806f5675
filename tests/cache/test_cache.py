import dataclasses
import os
import shutil
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.building import EXAMPLES, command_line, run
from tfcompile_py import ConfigError, Limits, cache
from tfcompile_py.abi import Layout
from tfcompile_py.artifacts.artifact import Artifact
from tfcompile_py.options import CACHE_VARIABLE, Options


class Compiler:
    """Counts its builds, and makes an object out of the graph's bytes."""

    builds = 0

    def __call__(self, options, padding=0, meanwhile=lambda: None):
        def build():
            self.builds += 1
            code = options.graph.read_bytes() + bytes(padding)
            meanwhile()
            return Artifact(options.name, "", Layout("p", "id", (), 0, 0, {}, None), code=code)

        return cache.cached_build(options, build)


@pytest.fixture
def compiler():
    return Compiler()


@pytest.fixture
def options(tmp_path):
    for name in ("model.pb", "model.pbtxt", "ckpt.index", "ckpt.data-00000-of-00001"):
        (tmp_path / name).write_text(name)
    paths = (tmp_path / "model.pb", tmp_path / "model.pbtxt")
    return Options.create(*paths, checkpoint=tmp_path / "ckpt", cache_dir=tmp_path / "cache")


def test_a_repeat_is_answered_even_after_everything_moves(compiler, options, tmp_path_factory):
    first = compiler(options)
    there = shutil.copytree(options.graph.parent, tmp_path_factory.mktemp("elsewhere") / "copy")
    paths = {name: there / getattr(options, name).name for name in ("graph", "config", "checkpoint", "cache_dir")}
    assert compiler(dataclasses.replace(options, **paths)) == first
    assert compiler.builds == 1


@pytest.mark.parametrize("name", ["model.pb", "model.pbtxt", "ckpt.index", "ckpt.data-00000-of-00001"])
def test_every_input_counts_by_its_bytes(compiler, options, name):
    compiler(options)
    path = options.graph.with_name(name)
    before = path.stat()
    path.write_text(name.upper())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    compiler(options)
    assert compiler.builds == 2


def test_every_option_counts(compiler, options):
    changes = {
        **{"signatures": ("a",), "tags": ("a",), "variables_to_feed": "all", "shapes": {"x": ((1,),)}},
        **{"batch_sizes": (2,), "limits": Limits(nodes=5), "threads": 2, "winograd": False, "selftest": True},
        **{"target_triple": "aarch64-linux", "target_cpu": "x86-64", "target_features": "-avx2"},
        **{"keep_program": True, "name": "other", "entry_point": "other"},
    }
    compiler(options)
    for field, value in changes.items():
        compiler(dataclasses.replace(options, **{field: value}))
    assert compiler.builds == 1 + len(changes)


def test_the_compilers_own_source_counts(compiler, options, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    for text in ("old", "old", "new"):
        (tmp_path / "kernel.py").write_text(text)
        compiler(options)
    assert compiler.builds == 2


def test_an_input_that_changes_during_the_build_is_not_remembered(compiler, options):
    compiler(options, meanwhile=lambda: options.config.write_text("edited"))
    assert not options.cache_dir.exists()


def test_warnings_are_repeated(compiler, options):
    for _ in range(2):
        with pytest.warns(UserWarning, match="rows depend") as given:
            compiler(options, meanwhile=lambda: warnings.warn("rows depend on each other", stacklevel=1))
        assert len(given) == 1
    assert compiler.builds == 1


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-30], lambda data: data.replace(b"model.pb", b"MODEL.pb")]
)
def test_a_damaged_entry_is_replaced(compiler, options, damage):
    first = compiler(options)
    (entry,) = options.cache_dir.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compiler(options) == compiler(options) == first
    assert compiler.builds == 2


def test_the_least_recently_used_entries_go_and_other_files_stay(compiler, options, monkeypatch):
    monkeypatch.setenv(cache.SIZE_VARIABLE, "1")
    options.cache_dir.mkdir()
    (options.cache_dir / "mine.zip").write_bytes(bytes(2 << 20))
    for name in "abacab":  # Two fit: c pushes b out, and b pushes c out.
        compiler(dataclasses.replace(options, name=name), padding=400_000)
        for entry in options.cache_dir.iterdir():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
    assert compiler.builds == 4
    assert len(list(options.cache_dir.iterdir())) == 3
    assert (options.cache_dir / "mine.zip").exists()


def test_builds_at_the_same_time_share_the_folder(options):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: Compiler()(options, padding=1 << 20), range(16)))
    assert all(result == results[0] for result in results)
    assert len(list(options.cache_dir.iterdir())) == 1


def test_a_folder_that_cannot_be_written_is_done_without(compiler, options):
    assert compiler(dataclasses.replace(options, cache_dir=options.graph / "cache")).code == b"model.pb"


def test_settings(compiler, options, tmp_path, monkeypatch):
    assert Options(None).cache_dir is None
    monkeypatch.delenv(CACHE_VARIABLE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert Options(None).cache_dir == tmp_path / "tfcompile-py"
    monkeypatch.setenv(cache.SIZE_VARIABLE, "lots")
    with pytest.raises(ConfigError, match=cache.SIZE_VARIABLE):
        compiler(options)


def test_a_hit_gives_the_same_files_and_imports_no_compiler(tmp_path):
    def flags(out):
        config = EXAMPLES / "model" / "scorer.config.pbtxt"
        places = [f"--out_dir={tmp_path / out}", f"--out_metadata_object={tmp_path / out / 'empty.o'}"]
        return [f"--config={config}", "--cpp_class=Scorer", f"--cache_dir={tmp_path / 'cache'}", *places]

    assert command_line(*flags("first")) == 0
    script = """if True:
        import atexit, sys, tfcompile_py.cli
        atexit.register(lambda: print(sorted({"tensorflow", "jax", "jaxlib", "scipy"} & set(sys.modules))))
        tfcompile_py.cli.main()"""
    assert run(sys.executable, "-c", script, *flags("second")) == "[]\n"
    first, second = ({p.name: p.read_bytes() for p in (tmp_path / out).iterdir()} for out in ("first", "second"))
    assert first == second
