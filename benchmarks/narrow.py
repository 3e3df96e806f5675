"""The tables for element types other than float32."""

import dataclasses
import itertools
import math
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks import conversions, models, peers
from benchmarks.models import Model
from benchmarks.peak import spinning
from benchmarks.report import Table, megabytes, microseconds, ratio
from benchmarks.suites import MISSING, OURS, Settings
from benchmarks.timing import Call, check, race

MODELS = (
    "resnet50",
    "mobilenet_v2",
    "encoder",
    "minilm_32",
    "efficientnet_b0",
    "mobilenet_v3_small",
    "inception_v3",
    "unet",
    "dilated_cnn",
)
SAMPLES, HELD_OUT = 8, 4
TOLERANCE = 0.5  # Only nonsense is refused; the table states each error.
RUN_TIME = "run-time ranges"


def _integer_peers(settings: Settings, model: Model, samples: conversions.Samples) -> dict[str, Call]:
    files = {
        ("litert", ""): lambda: conversions.integer_tflite_file(model, samples),
        ("litert", RUN_TIME): lambda: conversions.integer_tflite_file(model, None),
        ("onnxruntime", ""): lambda: conversions.integer_onnx_file(model, samples),
        ("openvino", ""): lambda: conversions.integer_openvino_file(model, samples),
    }
    if not any(isinstance(layer, keras.layers.Conv1D | keras.layers.Conv2D) for layer in model.network.layers):
        files["onnxruntime", RUN_TIME] = lambda: conversions.integer_onnx_file(model, None)
    calls = {
        ", ".join(filter(None, [peer.title, mode])): peer.prepare(model, settings.threads, make())
        for (name, mode), make in files.items()
        if name in settings.peers and (peer := peers.PEERS[name]).version
    }
    if "OpenVINO" in calls:  # What it leaves in floats may then be bfloat16.
        path = files["openvino", ""]()
        calls["OpenVINO, its own precision"] = peers.call_openvino(model, settings.threads, path, keeps_float32=False)
    return calls


def _error(call: Call, fed: Model, held_out: conversions.Samples, wanted: np.ndarray) -> float:
    """Every runtime reads the arrays of `fed` at each call."""
    results = []
    for sample in [*held_out, [x.copy() for x in fed.inputs]]:
        for array, value in zip(fed.inputs, sample, strict=True):
            array[...] = value
        results.append(np.array(call()))
    return float(np.linalg.norm(np.array(results[:-1]) - wanted) / np.linalg.norm(wanted))


def integers(settings: Settings) -> Table:
    rows = []
    for model in map(models.build, settings.names(MODELS)):
        samples, held_out = model.samples(SAMPLES, seed=1), model.samples(HELD_OUT, seed=2)
        wanted = np.array([dataclasses.replace(model, inputs=sample).expected() for sample in held_out])
        calibrated = settings.compile(model.function, activation_type="int8", calibration=samples)
        calls = {
            OURS: peers.call_compiled(calibrated, model.inputs),
            f"{OURS}, {RUN_TIME}": settings.ours(model, activation_type="int8"),
        }
        rivals = _integer_peers(settings, model, samples)
        calls |= rivals
        errors = {title: _error(call, model, held_out, wanted) for title, call in calls.items()}
        for title in calls.keys() - rivals.keys():
            check(title, calls[title], model.expected(), TOLERANCE)
        times = race(calls, model.expected(), settings.seconds, math.inf)  # Some peers round a softmax to 1/256.
        fastest = min((times[title] for title in rivals), default=None)
        for title, time in times.items():
            lead = ratio(fastest / time) if fastest else MISSING
            cells = {"µs": microseconds(time), "Error": f"{errors[title]:.2%}", "Over fastest peer": lead}
            size = megabytes(_object_bytes(calibrated)) if title == OURS else ""
            rows.append({"Model": model.name if title == OURS else "", "Runtime": title, **cells, "Object MB": size})
    note = (
        f"Median µs a call, with float32 feeds and fetches. Each runtime is quantized by its own tools, "
        f"from the same {SAMPLES} samples. The error is the root mean square against the float model, over that of its "
        f"results, on {HELD_OUT} other inputs."
    )
    return Table("Models in int8", note, rows)


def _object_bytes(compiled: Any) -> int:
    with tempfile.TemporaryDirectory() as directory:
        compiled.save(directory)
        return sum(path.stat().st_size for path in Path(directory).glob("*.o"))


def weights(settings: Settings) -> Table:
    random, size = np.random.default_rng(models.SEED), 8192
    x, matrix = random.standard_normal((1, size), np.float32), random.standard_normal((size, size), np.float32)
    function = tf.function(lambda x: tf.matmul(x, matrix), [tf.TensorSpec(x.shape)], autograph=False)
    compiled = {
        kind or "float32": settings.compile(function, weight_type=kind)
        for kind in (None, "bf16", "f16", "int8", "int4")
    }
    calls = {kind: peers.call_compiled(each, (x,)) for kind, each in compiled.items()}
    times = race(calls, x @ matrix, settings.seconds, TOLERANCE)
    rows = [
        {
            "Weights": kind,
            "µs": microseconds(time),
            "Over float32": ratio(times["float32"] / time),
            "Object MB": megabytes(_object_bytes(compiled[kind])),
        }
        for kind, time in times.items()
    ]
    return Table(
        "Narrow weights", f"Median µs for a vector times a {size:,} by {size:,} matrix, with `--weight_type`.", rows
    )


def float64(settings: Settings) -> Table:
    random, batch, widths = np.random.default_rng(models.SEED), 1024, (256, 512, 512, 128)
    layers = [(random.normal(size=shape) / 20, random.normal(size=shape[1])) for shape in itertools.pairwise(widths)]

    def network(x: Any) -> Any:
        for matrix, bias in layers:
            x = tf.nn.relu(tf.matmul(x, matrix) + bias)
        return x

    x = random.normal(size=(batch, widths[0]))
    compiled = settings.compile(tf.function(network, [tf.TensorSpec(x.shape, tf.float64)], autograph=False), threads=1)
    wanted = network(x).numpy()
    with spinning("float64") as (spin, flops):
        calls = {OURS: peers.call_compiled(compiled, (x,)), "peak": lambda: spin() or wanted}
        time, spun = race(calls, wanted, settings.seconds, 1e-12).values()
    rate = 2 * batch * sum(matrix.size for matrix, _ in layers) / time
    cells = {
        "µs": microseconds(time),
        "GFLOP/s": f"{rate / 1e9:.0f}",
        "Share of peak": f"{rate * spun / flops:.0%}",
    }
    row = {"Layers": "-".join(map(str, widths)), "Batch": f"{batch:,}", **cells}
    return Table(
        "An MLP in float64", "Median µs on one thread, in turns with a loop of nothing but multiply-adds.", [row]
    )
