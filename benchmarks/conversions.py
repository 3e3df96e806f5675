"""Convert a benchmark model to the peers' formats, in the form that each runs best, and keep the files."""

import hashlib
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tfcompile_py
from benchmarks import models
from benchmarks.models import Model

DIRECTORY = Path(__file__).parent.parent / "build" / "benchmarks"
Samples = list[tuple[np.ndarray, ...]]


def frozen(model: Model) -> Any:
    """A concrete function with the weights as constants, which lets optimisers fold the batch norms."""
    return convert_variables_to_constants_v2(model.function.get_concrete_function())


def tflite_file(model: Model) -> Path:
    return _kept(model, ".tflite", "tensorflow", _to_tflite)


def onnx_file(model: Model) -> Path:
    return _kept(model, ".onnx", "tf2onnx", _to_onnx)


def iree_file(model: Model) -> Path:
    return _kept(model, ".vmfb", "iree-base-compiler", _to_iree)


def integer_tflite_file(model: Model, samples: Samples | None) -> Path:
    """Without samples, ranges are taken at run time."""
    return _kept(
        model, _integer_suffix(samples, ".tflite"), "tensorflow", lambda model: _to_tflite(model, True, samples)
    )


def integer_onnx_file(model: Model, samples: Samples | None) -> Path:
    return _kept(model, _integer_suffix(samples, ".onnx"), "onnxruntime", lambda model: _quantized_onnx(model, samples))


def integer_openvino_file(model: Model, samples: Samples) -> Path:
    """NNCF is OpenVINO's own quantizer. It writes the form of ONNX that OpenVINO fuses best."""

    def convert(model: Model) -> bytes:
        import nncf
        import onnx

        kind = nncf.ModelType.TRANSFORMER if _layers(model, keras.layers.MultiHeadAttention) else None
        data = nncf.Dataset([dict(zip(model.named_inputs, sample, strict=True)) for sample in samples])
        return nncf.quantize(
            onnx.load(onnx_file(model)), data, model_type=kind, subset_size=len(samples)
        ).SerializeToString()

    return _kept(model, ".nncf.onnx", "nncf", convert)


def _integer_suffix(samples: Samples | None, suffix: str) -> str:
    return f".{'static' if samples else 'dynamic'}{suffix}"


def _quantized_onnx(model: Model, samples: Samples | None) -> bytes:
    from onnxruntime import quantization

    feeds = (dict(zip(model.named_inputs, sample, strict=True)) for sample in samples or ())

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    with tempfile.TemporaryDirectory() as folder:
        prepared, result = Path(folder, "prepared.onnx"), Path(folder, "result.onnx")
        quantization.quant_pre_process(onnx_file(model), prepared, skip_symbolic_shape=True)
        if samples:
            unsigned = quantization.QuantType.QUInt8  # What its x86 kernels take.
            quantization.quantize_static(prepared, result, Reader(), per_channel=True, activation_type=unsigned)
        else:
            quantization.quantize_dynamic(prepared, result, per_channel=True, op_types_to_quantize=["MatMul"])
        return result.read_bytes()


def _kept(model: Model, suffix: str, converter: str, convert: Callable[[Model], bytes]) -> Path:
    recipe = Path(models.__file__).read_text() + Path(__file__).read_text() + metadata.version(converter)
    digest = hashlib.sha256((recipe + keras.__version__).encode()).hexdigest()[:12]
    stem = f"{model.name}-{len(model.inputs[0])}"
    path = DIRECTORY / f"{stem}-{digest}{suffix}"
    if not path.exists():
        DIRECTORY.mkdir(parents=True, exist_ok=True)
        for stale in DIRECTORY.glob(f"{stem}-{'?' * len(digest)}{suffix}"):
            stale.unlink()
        unfinished = path.with_suffix(".partial")
        with redirect_stdout(None):
            unfinished.write_bytes(convert(model))
        unfinished.replace(path)
    return path


def _to_tflite(model: Model, quantizes: bool = False, samples: Samples | None = None) -> bytes:
    with ExitStack() as patches:
        for layer in _layers(model, keras.layers.RNN):  # XNNPACK takes neither a loop nor a fused LSTM.
            patches.enter_context(mock.patch.object(layer, "unroll", True))
        converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen(model)])
        converter.optimizations = [tf.lite.Optimize.DEFAULT] * quantizes
        converter.representative_dataset = samples and (lambda: map(list, samples))
        return converter.convert()


def _to_onnx(model: Model) -> bytes:
    """tf2onnx fuses LSTMs, but needs help to keep GELU and layer norm in forms that the runtimes fuse."""
    import tf2onnx

    def gelu(x: Any, approximate: bool) -> Any:
        assert not approximate
        return tf.nn.softsign(x)  # No model uses it, so it can mark the place of ONNX's own operator.

    def layer_norm(layer: keras.layers.LayerNormalization, x: Any) -> Any:
        centred = x - tf.reduce_mean(x, -1, keepdims=True)
        variance = tf.reduce_mean(tf.pow(centred, 2.0), -1, keepdims=True)
        return centred / tf.sqrt(variance + layer.epsilon) * layer.gamma + layer.beta

    # Below opset 18, tf2onnx turns means into poolings, which suits a CNN but hides a layer norm.
    opset = 18 if _layers(model, keras.layers.LayerNormalization) else 17
    for layer in _layers(model, keras.layers.Normalization):  # tf2onnx would make inputs of captured tensors.
        layer.mean, layer.variance = np.asarray(layer.mean), np.asarray(layer.variance)
    with mock.patch.object(keras.layers.LayerNormalization, "call", layer_norm), mock.patch.object(tf.nn, "gelu", gelu):
        function = model.function
        converted, _ = tf2onnx.convert.from_function(function, input_signature=function.input_signature, opset=opset)
    for node in converted.graph.node:
        if node.op_type == "Softsign":
            node.op_type = "Gelu"
            converted.opset_import[0].version = 20
    return converted.SerializeToString()


def _to_iree(model: Model) -> bytes:
    """From the StableHLO of our front end, before any of our passes."""
    from iree import compiler

    with tempfile.TemporaryDirectory() as folder:
        tfcompile_py.compile(model.function, dump_dir=folder)
        text = next(Path(folder).rglob("*program.mlir")).read_text(encoding="utf-8")
    build = partial(compiler.compile_str, text, target_backends=["llvm-cpu"], input_type="stablehlo")
    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3"]
    try:
        return build(extra_args=[*flags, "--iree-opt-data-tiling"])
    except compiler.CompilerToolError:  # Data tiling fails on some convolutions.
        return build(extra_args=flags)


def _layers(model: Model, kind: type) -> list[Any]:
    return [layer for layer in model.network.layers if isinstance(layer, kind)]
