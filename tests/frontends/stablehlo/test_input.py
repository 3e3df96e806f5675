import io
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax

import tfcompile_py
from tests.support.toolchains import require
from tfcompile_py.frontends.stablehlo import jaxlib_runner
from tfcompile_py.frontends.stablehlo.modules import is_module, open_module

X = np.random.default_rng(0).standard_normal((3, 3), np.float32)


def affine(x, unused, scale):
    return {"rows": x.sum(1) * scale, "top": lax.top_k(x, 1)[1]}


def _forms():
    lowered = jax.jit(affine, keep_unused=True).lower(X, X, X[0, 0])
    lowered.compiler_ir().operation.write_bytecode(bytecode := io.BytesIO())
    exported = export.export(jax.jit(affine), platforms=["cuda", "cpu"])(X, X, X[0, 0])
    text = lowered.as_text(debug_info=True)
    return {
        "text.mlir": text.encode(),
        "from Windows.MLIR": text.replace("\n", "\r\n").encode("utf-8-sig"),
        "bytecode.bin": bytecode.getvalue(),
        "portable": export.export(jax.jit(affine, keep_unused=True))(X, X, X[0, 0]).mlir_module_serialized,
        "export.jax": bytes(exported.serialize()),
        "Exported": exported,
        "Module": lowered.compiler_ir(),
    }


def test_every_form_of_a_module_gives_the_same_model(tmp_path):
    for name, source in _forms().items():
        if isinstance(source, bytes):
            (tmp_path / name).write_bytes(source)
            source = tmp_path / name
        results = tfcompile_py.compile(source, backend="numpy")(X, X, scale=2.0)
        np.testing.assert_allclose(results["rows"], 2 * X.sum(1), 1e-6, err_msg=name)
        assert results["top"].ravel().tolist() == X.argmax(1).tolist()


def test_other_files_are_left_to_tensorflow(tmp_path):
    (tmp_path / "graph.pb").write_bytes(b"\n\x10\n\x01x\x12\x0bPlaceholder")
    (tmp_path / "empty").touch()
    assert not any(is_module(tmp_path / name) for name in ("graph.pb", "empty", "missing", "."))


def test_bad_files_are_named(tmp_path):
    exported = _forms()["export.jax"]
    for data, message in [(b"func.func", "not a valid"), (exported[:200], "jax.export"), (b"\xff\xfe", "UTF-8")]:
        (tmp_path / "bad.mlir").write_bytes(data)
        with pytest.raises(tfcompile_py.GraphError, match=rf"bad\.mlir: .*{message}"):
            tfcompile_py.compile(tmp_path / "bad.mlir", backend="numpy")


def test_symbolic_dimensions_take_shapes():
    spec = jax.ShapeDtypeStruct(export.symbolic_shape("rows, 3"), np.float32)
    exported = export.export(jax.jit(lambda x: jax.nn.softmax(x @ X)))(spec)
    for shape in [2, 3], [-1, 3]:
        model = tfcompile_py.compile(exported, shapes={"x": shape}, backend="numpy")
        assert model.feeds[0].shape == tuple(shape)
        np.testing.assert_allclose(model(X[:2])[0], jax.nn.softmax(X[:2] @ X), 1e-5)
    for shapes, message in [
        (None, "symbolic shape"),
        ({"x": [2, 4]}, "do not fit"),
        ({"x": [2, 3], "y": []}, "no input"),
    ]:
        with pytest.raises(tfcompile_py.ConfigError, match=message):
            tfcompile_py.compile(exported, shapes=shapes, backend="numpy")


@pytest.mark.slow
def test_lapack_calls_compile_or_show_the_way_out():
    def factorizations(a):
        return jnp.linalg.solve(a, a.T), jnp.linalg.cholesky(a @ a.T), jnp.linalg.qr(a)[1], jnp.linalg.eigvalsh(a)

    def singular(a):
        left, values, right = jnp.linalg.svd(a[:1])
        return jnp.linalg.svdvals(a * 1e-25) * 1e25, jnp.linalg.pinv(a[:, :1]), (left * values) @ right[:1]

    for function, platform in (factorizations, "cpu"), (factorizations, "tpu"), (singular, "cpu"):
        model = tfcompile_py.compile(export.export(jax.jit(function), platforms=[platform])(X))
        for got, want in zip(model(X), function(X), strict=True):
            np.testing.assert_allclose(got, want, 1e-4, 1e-5)
    singular_values, waves = jax.jit(jnp.linalg.svdvals), X + 1j * X.T
    with pytest.raises(tfcompile_py.UnsupportedError, match=r"(?s)takes real matrices.*platforms=\['tpu'\]"):
        tfcompile_py.compile(export.export(singular_values)(waves))
    model = tfcompile_py.compile(export.export(singular_values, platforms=["tpu"])(waves), backend="numpy")
    np.testing.assert_allclose(model(waves)[0], singular_values(waves), 1e-4)


PROGRAM = """
#include <stdio.h>
#include "spectrum.h"

int main(void) {
  static char workspace[SPECTRUM_WORKSPACE_BYTES + SPECTRUM_SELFTEST_BYTES];
  float signal[30], peaks[16];
  for (int i = 0; i < 30; i++) signal[i] = (float)(i * i % 7);
  if (spectrum_selftest(workspace) || spectrum_run(signal, peaks, workspace)) return 1;
  for (int i = 0; i < 16; i++) printf("%.9g\\n", (double)peaks[i]);
  return 0;
}
"""


def test_scan_sort_and_fft_run_from_c(tmp_path):
    def spectrum(signal):
        _, smoothed = lax.scan(lambda level, x: (0.5 * level + x,) * 2, np.float32(0), signal)
        return jnp.sort(jnp.abs(jnp.fft.rfft(smoothed)))

    require("cc")
    signal = (np.arange(30) ** 2 % 7).astype(np.float32)
    (tmp_path / "spectrum.jax").write_bytes(export.export(jax.jit(spectrum))(signal).serialize())
    tfcompile_py.compile(tmp_path / "spectrum.jax", selftest=True).save(tmp_path)
    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run(["cc", "-Wall", "-Wextra", "-Werror", "main.c", "spectrum.o", "-lm"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "a.out"], capture_output=True, check=True).stdout
    np.testing.assert_allclose(list(map(float, printed.split())), spectrum(signal), 1e-4, 1e-4)


def test_calls_cannot_multiply_without_limit():
    functions = [
        f"func.func @f{i}() {{\ncall @f{i + 1}() : () -> ()\ncall @f{i + 1}() : () -> ()\nreturn\n}}" for i in range(40)
    ]
    text = "\n".join([*functions, "func.func @f40() {\nreturn\n}"]).replace("@f0", "@main").encode()
    for limits, flag in (tfcompile_py.Limits(nodes=500), "--max_nodes"), (tfcompile_py.Limits(depth=9), "--max_depth"):
        with pytest.raises(tfcompile_py.LimitError, match=flag):
            open_module(text, limits=limits)


def test_the_jax_back_end_asks_for_full_precision(monkeypatch):
    """A CPU has no other, so look at the module that it is given."""
    modules, to_bytecode = [], jaxlib_runner.to_bytecode
    monkeypatch.setattr(jaxlib_runner, "to_bytecode", lambda module: modules.append(str(module)) or to_bytecode(module))

    def products(x):
        return lax.fori_loop(0, 2, lambda _, y: y @ x, x), lax.conv(x[None, None], x[None, None], (1, 1), "SAME")

    results = tfcompile_py.compile(export.export(jax.jit(products))(X), backend="jax")(X)
    np.testing.assert_allclose(results[0], X @ X @ X, atol=1e-5)
    assert modules[0].count("HIGHEST") == 4 and "DEFAULT" not in modules[0]


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_donated_cache_is_updated_in_place(backend, tmp_path):
    def step(row, cache, position):
        new = jax.lax.dynamic_update_slice(cache, row[None], (position, np.int32(0)))
        return new, new.sum(0)

    row, cache = np.arange(40, dtype=np.float32), np.zeros((300, 40), np.float32)
    exported = jax.export.export(jax.jit(step, donate_argnums=1))(row, cache, np.int32(0))
    tfcompile_py.compile(exported, keep_program=True, dump_dir=tmp_path / "dump").save(tmp_path / "out")
    model = tfcompile_py.load(tmp_path / "out", backend=backend)
    apart, _ = model(row, cache, 7)
    assert apart[7].tolist() == row.tolist() and not cache.any()
    for position in (np.array(3, np.int32), 5):
        _, total = model(row, cache, position, out=[cache, np.empty_like(row)])
    assert total.tolist() == (2 * row).tolist() and cache.any(1).nonzero()[0].tolist() == [3, 5]
    assert next(tmp_path.glob("dump/*/schedule.txt")).read_text().count("Copy(") == 1  # Skipped for one buffer.
    assert "copy" not in next(tmp_path.glob("dump/*/fused.hlo")).read_text()
    assert "may be the same buffer as" in next(tmp_path.glob("out/*.h")).read_text()
