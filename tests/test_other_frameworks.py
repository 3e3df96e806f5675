"""The recipes of docs/other-frameworks.md work. TFCOMPILE_PY_CONVERTERS names the environment that the page sets up."""

import os
from pathlib import Path

import numpy as np
import pytest

import tfcompile_py
from tests.support.building import run
from tests.test_manual import blocks, shell

CONVERTERS = os.environ.get("TFCOMPILE_PY_CONVERTERS")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CONVERTERS, reason="needs TFCOMPILE_PY_CONVERTERS")]

# Its result comes from ONNX Runtime, and PyTorch has no part in it.
ONNX_MODEL = """
import numpy as np, onnx, onnxruntime
from onnx.numpy_helper import from_array

model = onnx.parser.parse_model('''
    <ir_version: 8, opset_import: ["": 17]>
    network (float[2, 4, 9, 7] image) => (float[2, 5] scores) {
        convolved = Conv<strides = [2, 1], pads = [1, 0, 1, 0]>(image, filters)
        active = LeakyRelu<alpha = 0.1>(convolved)
        rows = Flatten(active)
        logits = Gemm<transB = 1>(rows, weights)
        scores = Softmax(logits)
    }''')
draw = lambda *shape: np.random.default_rng(0).normal(0, 0.3, shape).astype(np.float32)
model.graph.initializer.extend([from_array(draw(6, 4, 3, 3), "filters"), from_array(draw(5, 150), "weights")])
onnx.save(model, "model.onnx")
image = draw(2, 4, 9, 7)
np.savez("example.npz", image=image, scores=onnxruntime.InferenceSession("model.onnx").run(None, {"image": image})[0])
"""


@pytest.mark.parametrize("framework", ["ONNX", "PyTorch"])
def test_the_recipe_keeps_the_original_numbers(framework, tmp_path):
    _, (_, convert), (_, script), (_, export) = blocks("docs/other-frameworks.md")
    (tmp_path / "converters").symlink_to(Path(CONVERTERS).resolve())
    (tmp_path / "export.py").write_text(script if framework == "PyTorch" else ONNX_MODEL)
    shell(export + convert, tmp_path)
    example, model = np.load(tmp_path / "example.npz"), tfcompile_py.load(tmp_path / "out")
    np.testing.assert_allclose(model(image=example["image"])[0], example["scores"], atol=1e-5)
    if framework == "PyTorch":
        np.testing.assert_allclose(model(image=example["image"][:1])[0], example["scores"][:1], atol=1e-5)
        assert "output_0: float32[2,10]" in run("tfcompile-py", "run", "out", "--inputs", "example.npz", cwd=tmp_path)
