import errno
import json
import os
import platform
import random
import signal
from pathlib import Path

import numpy as np
import pytest

import tfcompile_py
from tests.support import modules
from tfcompile_py import ArtifactError, TargetError
from tfcompile_py.artifacts.writing import write_files

X = np.ones((2, 3), np.float32)
MUTATIONS = int(os.environ.get("MUTATION_CASES", 200))


@pytest.fixture
def saved(tmp_path):
    modules.arithmetic().save(tmp_path)
    return tmp_path


@pytest.mark.parametrize("where", ["", "arithmetic", "arithmetic.manifest.json", "arithmetic.o"])
@pytest.mark.parametrize("backend", [None, "numpy", "auto"])
def test_a_saved_model_loads(saved, where, backend):
    model = tfcompile_py.load(saved / where, backend=backend)
    assert model.backend == ("numpy" if backend == "numpy" else "native")
    assert model.feeds == modules.arithmetic().feeds
    assert model(X, n=2)["total"] == 6


def test_saving_a_loaded_model_gives_the_same_bytes(saved):
    before = {path.name: path.read_bytes() for path in saved.iterdir()}
    tfcompile_py.load(saved).save(saved / "again")
    assert {path.name: path.read_bytes() for path in (saved / "again").iterdir()} == before


def test_an_interpreted_model_saves_its_program_and_initial_state(tmp_path):
    modules.counter("numpy")([5, 5])
    modules.counter("numpy").save(tmp_path)
    assert tfcompile_py.load(tmp_path)([1, 1])[0].tolist() == [11, 21]
    with pytest.raises(TargetError, match="saved without native code"):
        tfcompile_py.load(tmp_path, backend="native")


def test_a_folder_of_several_artifacts_lists_them(saved):
    modules.counter().save(saved)
    with pytest.raises(ArtifactError, match=r"several artifacts; give one of .*arithmetic, .*counter"):
        tfcompile_py.load(saved)
    with pytest.raises(ArtifactError, match="--keep_program"):
        tfcompile_py.load(saved / "counter", backend="numpy")


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".o", lambda data: data[:-1], "arithmetic.o does not match its manifest: it is truncated"),
        (".o", lambda data: data[::-1], "damaged or from another build"),
        (".o", None, "arithmetic.o cannot be read"),
        (".program.zip", lambda data: b"", "truncated"),
        (".manifest.json", lambda data: data[:100], "truncated or is not JSON"),
        (".manifest.json", lambda data: b"[]", "not the manifest"),
        (".manifest.json", lambda data: data.replace(b'"format": 1', b'"format": 99'), "newer.*upgrade"),
        (".manifest.json", lambda data: data.replace(b"float32", b"float16"), "edited or damaged"),
        (".manifest.json", None, "not a saved artifact"),
    ],
)
def test_damage_is_found_before_any_code_is_loaded(saved, monkeypatch, suffix, damage, message):
    path = saved / f"arithmetic{suffix}"
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    monkeypatch.setattr("tfcompile_py.runtime.native.Library", None)
    with pytest.raises(ArtifactError, match=message):
        tfcompile_py.load(saved)


def test_a_manifest_survives_an_editor(saved):
    path = saved / "arithmetic.manifest.json"
    path.write_bytes(json.dumps(json.loads(path.read_text()), indent="\t").replace("\n", "\r\n").encode("utf-8-sig"))
    assert tfcompile_py.load(saved)(X, 2)["total"] == 6


def _mutate_value(node, choose):
    key = choose.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if node[key] and isinstance(node[key], dict | list) and choose.random() < 0.8:
        _mutate_value(node[key], choose)
    elif choose.random() < 0.3:
        del node[key]
    else:
        node[key] = choose.choice([None, True, -1, 0, 1, 2**70, 1.5, float("nan"), "", "../x", [], [[]], {}])


def test_mutated_manifests_give_the_result_or_our_error(saved):
    path, choose, refused = saved / "arithmetic.manifest.json", random.Random(0), 0
    original = path.read_bytes()
    for case in range(MUTATIONS):
        if case % 2:
            _mutate_value(content := json.loads(original), choose)
            path.write_text(json.dumps(content))
        else:
            start = choose.randrange(len(original))
            end = start + choose.choice([0, 1, 20, len(original)])
            path.write_bytes(original[:start] + choose.randbytes(choose.randrange(3)) + original[end:])
        try:
            assert tfcompile_py.load(saved)(X, 2)["total"] == 6
        except ArtifactError:
            refused += 1
    assert refused > MUTATIONS / 2


def test_code_for_another_machine_saves_but_does_not_run(tmp_path):
    function = modules.traced(lambda x: -x, x=[2])
    model = tfcompile_py.compile(function, target="riscv64-linux-gnu", keep_program=True)
    with pytest.raises(TargetError, match=r"compiled for riscv64.* cannot run"):
        model([1, 2])
    model.save(tmp_path)
    with pytest.raises(TargetError, match=r"cannot run.*backend='numpy'"):
        tfcompile_py.load(tmp_path)
    with pytest.warns(RuntimeWarning, match="riscv64"):
        assert tfcompile_py.load(tmp_path, backend="auto")([1, 2])[0].tolist() == [-1, -2]


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_artifacts_of_format_1_still_load(backend):
    """These files were saved by the first release. Never regenerate them; add a folder for each new format."""
    if backend == "native" and (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("the recorded object is for x86-64 Linux")
    model = tfcompile_py.load(Path(__file__).parent / "recorded/format1", backend=backend)
    scale, record = model.signatures["scale"], model.signatures["record"]
    assert scale(x=np.ones((5, 2), np.float32))["y"].tolist() == [[2, 3]] * 5
    assert record(values=[4, -1, 5])["positive"].tolist() == [4, 5]
    assert model.state["calls"] == 8


@pytest.fixture
def earlier(tmp_path):
    paths = [tmp_path / "m.o", tmp_path / "m.h"]
    write_files(dict.fromkeys(paths, b"old"))
    return paths


def contents(folder):
    return [path.read_bytes() for path in folder.iterdir()]


@pytest.mark.parametrize("mishap", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()], ids=repr)
def test_a_failed_write_leaves_the_earlier_files(earlier, tmp_path, monkeypatch, mishap):
    write = Path.write_bytes

    def fail_on_the_second(path, data):
        write(path, data[:2])
        if data == b"second":
            raise mishap

    monkeypatch.setattr(Path, "write_bytes", fail_on_the_second)
    with pytest.raises(ArtifactError if isinstance(mishap, OSError) else KeyboardInterrupt):
        write_files(dict(zip(earlier, [b"first", b"second"], strict=True)))
    assert contents(tmp_path) == [b"old", b"old"]


def test_ctrl_c_waits_until_every_file_is_in_place(earlier, tmp_path, monkeypatch, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (replace(*paths), signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        write_files(dict.fromkeys(earlier, b"new"))
    assert contents(tmp_path) == [b"new", b"new"]


def test_inputs_and_folders_are_never_replaced(earlier, tmp_path):
    (link := tmp_path / "link").symlink_to(earlier[1])
    with pytest.raises(ArtifactError, match="one of the model's own files"):
        write_files({earlier[0]: b"new", link: b"new"}, inputs=[earlier[1]])
    with pytest.raises(ArtifactError, match="it is a folder"):
        write_files({earlier[0]: b"new", tmp_path: b"new"})
    with pytest.raises(ArtifactError, match="not a folder"):
        write_files({earlier[0]: b"new", earlier[1] / "m.h": b"new"})
    assert contents(tmp_path) == [b"old"] * 3


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_files({pipe: b"text"})
        assert reader.read() == b"text" and pipe.is_fifo()
