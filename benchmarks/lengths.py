"""Transformers: one object for any length, and one long sequence."""

import dataclasses
import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks import conversions, models, peers
from benchmarks.models import Model
from benchmarks.narrow import TOLERANCE
from benchmarks.report import Table, megabytes, microseconds, ratio
from benchmarks.suites import MISSING, OURS, Settings
from benchmarks.timing import race

_TRANSFORMER_PEERS = ("onnxruntime", "openvino")
LENGTHS, WIDTH = (8, 33, 129, 256), 384


class _AnyLength(Model):
    @property
    def function(self) -> Any:
        specs = [tf.TensorSpec((1, None, WIDTH), name="x0")]
        return tf.function(lambda x: self.network(x), input_signature=specs, autograph=False)


def lengths(settings: Settings) -> Table:
    keras.utils.set_random_seed(models.SEED)
    tokens = np.random.default_rng(models.SEED).uniform(-1, 1, (1, max(LENGTHS), WIDTH)).astype(np.float32)
    model = _AnyLength("minilm_any", models.encoder(None, WIDTH, heads=12, depth=6), (tokens,))
    has_peer, rows, seconds = "onnxruntime" in settings.peers and peers.PEERS["onnxruntime"].version, [], []
    for kind in (None, "int8"):
        start = time.perf_counter()
        named = {"shapes": {"x0": [1, "tokens", WIDTH]}, "bounds": {"tokens": max(LENGTHS)}}
        any_length = settings.compile(model.function, activation_type=kind, **named)
        seconds.append(time.perf_counter() - start)
        for length in LENGTHS:
            exact = Model(model.name, model.network, (tokens[:, :length].copy(),))
            calls = {
                "Any length": peers.call_compiled(any_length, exact.inputs),
                "Exact": settings.ours(exact, activation_type=kind),
            }
            if has_peer:
                path = conversions.integer_onnx_file(model, None) if kind else conversions.onnx_file(model)
                fed = dataclasses.replace(model, inputs=exact.inputs)
                calls["ONNX Runtime"] = peers.call_onnxruntime(fed, settings.threads, path)
            times = race(calls, exact.expected(), settings.seconds, TOLERANCE if kind else 1e-3)
            row = {"Type": kind or "float32", "Tokens": str(length)} | {k: microseconds(t) for k, t in times.items()}
            row["Cost of any length"] = f"{times['Any length'] / times['Exact'] - 1:+.0%}"
            row["Over ONNX Runtime"] = ratio(times["ONNX Runtime"] / times["Any length"]) if has_peer else MISSING
            rows.append(row)
    note = (
        f"Median µs a call for the layers of all-MiniLM-L6-v2, with a bound of {max(LENGTHS)}. In int8, both take "
        f"ranges at run time. The two objects compile in {seconds[0]:.0f} and {seconds[1]:.0f} s."
    )
    return Table("Any length", note, rows)


def _whisper_encoder() -> keras.Model:
    """The layers of Whisper's smallest encoder, for 30 seconds of sound."""
    layers = keras.layers
    x = features = keras.Input((3000, 80))
    for stride in (1, 2):
        x = layers.Conv1D(WIDTH, 3, stride, "same", activation="gelu")(x)
    for _ in range(4):
        normal = layers.LayerNormalization()(x)
        x += layers.MultiHeadAttention(6, WIDTH // 6)(normal, normal)
        x += layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, activation="gelu")(layers.LayerNormalization()(x)))
    return keras.Model(features, layers.LayerNormalization()(x))


def attention(settings: Settings) -> Table:
    keras.utils.set_random_seed(models.SEED)
    features = np.random.default_rng(models.SEED).uniform(-1, 1, (1, 3000, 80)).astype(np.float32)
    model = Model("whisper_tiny", _whisper_encoder(), (features,))
    compiled = settings.compile(model.function)
    rivals = dataclasses.replace(settings, peers=tuple(name for name in settings.peers if name in _TRANSFORMER_PEERS))
    times, _ = rivals.race_peers(model, {OURS: peers.call_compiled(compiled, model.inputs)})
    workspace = megabytes(compiled._engine.artifact.layout.workspace_bytes)
    rows = [{"Runtime": name, "µs": microseconds(t), "Over ours": ratio(t / times[OURS])} for name, t in times.items()]
    note = f"Median µs for the layers of Whisper's smallest encoder, 1,500 tokens. Our workspace is {workspace} MB."
    return Table("Long attention", note, rows)
