"""The ES module gives the native results, in Node and in a real browser."""

import functools
import http.server
import json
import os
import queue
import shutil
import signal
import subprocess
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfcompile_py
from tests.support.building import EXAMPLES, command_line, needs, run
from tfcompile_py.artifacts import browser
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

pytestmark = needs("wasm-ld", "node")
RANDOM = np.random.default_rng(0)
ODD_NAME = '"</script> */ ${é}\n'
PRELUDE = """
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { load, signatures } from "./model.js";
const wasm = readFileSync("model.wasm");
const text = (_, x) => ArrayBuffer.isView(x) ? Array.from(x, String) : x;
const print = (x) => console.log(JSON.stringify(x, text));
"""


def in_node(folder, script):
    (folder / "package.json").write_text('{"type": "module"}')
    (folder / "main.js").write_text(PRELUDE + script)
    return [json.loads(line) for line in run("node", "main.js", cwd=folder).splitlines()]


def numbers(array):
    return json.dumps(np.ravel(array).tolist())


def save(function, folder, **options):
    tfcompile_py.compile(function, **{"target": "wasm32", **options}).save(folder, shared=True)


class Network(tf.Module):
    def __init__(self, seed):
        random = np.random.default_rng(seed)
        self.filters, self.matrix = (tf.Variable(random.normal(size=s).astype("f")) for s in [(3, 3, 3, 9), (9, 20)])

    @tf.function(input_signature=[tf.TensorSpec((None, 6, 6, 3), tf.uint8, "image")], autograph=False)
    def classify(self, image):
        x = tf.nn.relu(tf.nn.conv2d(tf.cast(image, tf.float32) / 255, self.filters, 1, "SAME"))
        scores = tf.nn.softmax(tf.sin(tf.reduce_mean(x, [1, 2]) @ self.matrix))
        return {ODD_NAME: scores, "best": tf.argmax(scores, 1)}


def test_any_batch_replaced_weights_and_wrong_arguments(tmp_path):
    old, new, images = Network(0), Network(1), RANDOM.integers(0, 256, (7, 6, 6, 3), np.uint8)
    for network, folder in (old, tmp_path), (new, tmp_path / "new"):
        save(network.classify, folder, batch_sizes=[1, 4], external_weights=True)
    script = f"""
        const weights = readFileSync("new/model.weights"), image = Uint8ClampedArray.from({numbers(images)});
        const model = await load({{ wasm, weights }}), first = model.run({{ image }});
        assert.equal(model.run({{ image: new Uint8Array(108 * 3000) }}).best.length, 3000);
        assert.equal(model.run({{ image: new Uint8Array() }}).best.length, 0);
        assert.deepEqual(model.run({{ image }}), first);
        assert.deepEqual(signatures.run.feeds[0].shape, [-1, 6, 6, 3]);
        print(first);

        assert.throws(() => model.run(image), /keys are the feeds, \\["image"\\]/);
        assert.throws(() => model.run({{ image: [1] }}), /"image" takes a Uint8Array, not Array/);
        assert.throws(() => model.run({{ image: image.slice(1) }}), /has 755 elements, and needs 756 for a batch of 7/);
        await assert.rejects(load({{ wasm, weights: weights.subarray(0, -1) }}), /truncated/);
        await assert.rejects(load({{ wasm, weights: wasm }}), /not packed for this model/);
        await assert.rejects(load({{ wasm: Uint8Array.of(0, 97, 115, 109, 1, 0, 0, 0), weights }}), /different builds/);
    """
    (results,) = in_node(tmp_path, script)
    for name, expected in new.classify(images).items():
        assert_allclose(np.array(results[name], float), np.ravel(expected), rtol=1e-4)
    assert '"best": BigInt64Array;' in (tmp_path / "model.d.ts").read_text()


def test_state_signatures_and_sizes_that_depend_on_data(tmp_path):
    module = tf.Module()
    module.total = tf.Variable([1.0, 2.0], name="total")
    add = tf.function(lambda x: {"sum": module.total.assign_add(x)}, autograph=False)
    find = tf.function(lambda x: {"at": tf.where(x), "first": module.total[0]}, autograph=False)
    signatures = {
        "add": add.get_concrete_function(tf.TensorSpec([2], name="x")),
        "find": find.get_concrete_function(tf.TensorSpec([2, 2], tf.bool, "x")),
    }
    tf.saved_model.save(module, str(tmp_path / "model"), signatures)
    save(tmp_path / "model", tmp_path, signature=list(signatures), target="wasm32-wasi")
    script = """
        const [model, other] = [await load({ wasm }), await load({ wasm })], x = Float32Array.of(10, 20);
        model.run_add({ x });
        assert.deepEqual(model.run_add({ x }).sum, Float32Array.of(21, 42));
        assert.deepEqual(other.getState("total"), Float32Array.of(1, 2));
        model.setState("total", x);
        const { at, first } = model.run_find({ x: Uint8Array.of(0, 1, 1, 1) });
        assert.deepEqual(at, { values: BigInt64Array.of(0n, 1n, 1n, 0n, 1n, 1n), shape: [3, 2] });
        assert.throws(() => model.run_find({ x: Uint8Array.of(0, 2, 0, 0) }), /only 0 and 1/);
        assert.throws(() => model.getState("sum"), /no variable "sum", only \\["total"\\]/);
        model.reset();
        print([first, model.getState("total")]);
    """
    assert in_node(tmp_path, script) == [[["10"], ["1", "2"]]]


@pytest.mark.parametrize(
    ("dtype", "features"), [("float64", None), pytest.param("float32", "-simd128,-bulk-memory", marks=pytest.mark.slow)]
)
def test_the_maths_library(dtype, features, tmp_path):
    unary = "acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log1p rint sin sinh sqrt tan tanh"

    @tf.function(input_signature=[tf.TensorSpec([196], dtype, name) for name in "xy"], autograph=False)
    def function(x, y):
        results = {name: getattr(tf.math, name)(x) for name in unary.split()}
        return results | {"pow": x**y, "atan2": tf.atan2(x, y), "mod": tf.truncatemod(x, y), "two": 2**x, "ten": 10**x}

    values = [-np.inf, -7, -2.5, -1, -0.3, 0, 1e-9, 0.5, 1, 2, 3.7, 5.5, np.inf, np.nan]
    x, y = (each.ravel() for each in np.meshgrid(*[np.array(values, dtype)] * 2))
    save(function, tmp_path, target_features=features)
    array = f"{dtype.title()}Array"
    script = f"print((await load({{ wasm }})).run({{ x: {array}.from({numbers(x)}), y: {array}.from({numbers(y)}) }}))"
    (results,) = in_node(tmp_path, script)
    for name, expected in dict(tfcompile_py.compile(function)(x, y)).items():
        assert_allclose(np.array(results[name], float), expected, rtol=50 * np.finfo(dtype).eps, err_msg=name)


def test_what_cannot_be_linked_is_named(tmp_path, monkeypatch):
    model = tfcompile_py.compile(tf.function(tf.sin, [tf.TensorSpec([3], tf.float64)]), target="wasm32")
    monkeypatch.setattr(browser, "_IMPORTS", ())
    with pytest.raises(tfcompile_py.ArtifactError, match="undefined symbol: sin"):
        model.save(tmp_path, shared=True)
    monkeypatch.setenv("WASM_LD", str(tmp_path / "absent"))
    with pytest.raises(tfcompile_py.ArtifactError, match="install the package lld, or set WASM_LD"):
        model.save(tmp_path, shared=True)
    assert not list(tmp_path.iterdir())


VISITOR = """<!doctype html><iframe src="index.html"></iframe><script type="module">
const report = (result) => fetch("/", { method: "POST", body: JSON.stringify(result) });
try {
  const find = (id) => frames[0].document.getElementById(id);
  while (!find("scores")?.value) await new Promise((resume) => setTimeout(resume, 50));
  const shown = [find("scores").value];
  for (const typed of %s) {
    find("rows").value = typed;
    find("rows").dispatchEvent(new Event("input"));
    shown.push(find("scores").value);
  }
  const model = await (await import("./network/model.js")).load();
  const results = Object.values(model.run({ image: Uint8Array.from(%s) }));
  report({ shown, results: results.map((x) => Array.from(x, Number)) });
} catch (error) {
  report({ error: String(error) });
}
</script>"""


def visit(folder, page, profile):
    """Serve the folder, open the page in Chromium, and return what it posts."""
    posted = queue.Queue()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            posted.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={profile}"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/{page}"
        with subprocess.Popen(["chromium", *flags, address], start_new_session=True) as chromium:
            try:
                return posted.get(timeout=180)
            finally:
                os.killpg(chromium.pid, signal.SIGKILL)
                server.shutdown()


@pytest.mark.slow
@needs("chromium", "make")
def test_the_example_page_shows_the_native_results(tmp_path, monkeypatch):
    monkeypatch.setenv("TFCOMPILE_PY_CACHE", str(tmp_path / "cache"))
    for name in "page", "model":
        shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=shutil.ignore_patterns("build"))
    page, config = tmp_path / "page", tmp_path / "model/scorer.config.pbtxt"
    assert command_line("--config", config, "--target_triple", "wasm32", "--out_dir", tmp_path / "cached") == 0
    run("make", cwd=page)
    network, images = Network(0), RANDOM.integers(0, 256, (3, 6, 6, 3), np.uint8)
    save(network.classify, page / "network", batch_sizes=[2], external_weights=True)
    rows = RANDOM.normal(size=(11, 3)).astype(np.float32)
    typed = ["\n".join(" ".join(map(str, row)) for row in rows), "1 2"]
    (page / "visitor.html").write_text(VISITOR % (json.dumps(typed), numbers(images)))

    seen = visit(page, "visitor.html", tmp_path / "profile")
    assert "error" not in seen, seen
    native = tfcompile_py.compile(config=config)
    for shown, features in zip(seen["shown"], ([[1, 2, 3], [4, 0, 0]], rows), strict=False):
        assert_allclose(np.array(shown.split(), float), native(features)[0].ravel(), atol=1e-6)
    assert seen["shown"][2] == "Each line needs three numbers."
    for result, expected in zip(seen["results"], tfcompile_py.compile(network.classify)(images), strict=True):
        assert_allclose(result, expected.ravel(), rtol=1e-4)
