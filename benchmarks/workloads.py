"""Single ops and small networks off the path of the twelve models, at the sizes that people use them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from benchmarks.models import SEED
from benchmarks.timing import TOLERANCE

Made = tuple[Any, ...]  # A function, then its inputs.
WORKLOADS: dict[str, Callable[[], Made]] = {}


@dataclass(frozen=True)
class Workload:
    """It stands in for a `Model`."""

    name: str
    function: Any
    inputs: tuple[np.ndarray, ...]

    @property
    def named_inputs(self) -> dict[str, np.ndarray]:
        return {f"x{index}": value for index, value in enumerate(self.inputs)}

    @property
    def tolerance(self) -> float:
        return 0.02 if self.inputs[0].dtype.name in ("float16", "bfloat16") else TOLERANCE

    def expected(self) -> np.ndarray:
        return self.function(*self.inputs).numpy()


def build(name: str) -> Workload:
    keras.backend.clear_session()
    keras.utils.set_random_seed(SEED)
    function, *inputs = WORKLOADS[name]()
    specs = [tf.TensorSpec(x.shape, x.dtype, f"x{index}") for index, x in enumerate(inputs)]
    return Workload(name, tf.function(lambda *values: function(*values), specs, autograph=False), tuple(inputs))


def _workload(make: Callable[[], Made]) -> Callable[[], Made]:
    WORKLOADS[make.__name__] = make
    return make


def _normal(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return np.random.standard_normal(shape).astype(dtype)


def _ids(limit: int, *shape: int) -> np.ndarray:
    return np.random.randint(limit, size=shape, dtype=np.int32)


def _network(shape: tuple[int, ...], *stack: Any) -> Made:
    return keras.Sequential([keras.Input(shape[1:]), *stack]), _normal(*shape)


def _boxes(*shape: int) -> np.ndarray:
    centres, halves = _ids(1000, *shape, 2) / 1000, _ids(100, *shape, 2) / 1000 + 0.02
    return np.concatenate([centres - halves, centres + halves], -1).astype(np.float32)


def _product(m: int, depth: int, n: int, dtype: Any) -> Made:
    weights = _normal(depth, n, dtype=dtype)
    return lambda x: tf.matmul(x, weights), _normal(m, depth, dtype=dtype)


WORKLOADS |= {
    "sort": lambda: (tf.sort, _normal(100_000)),
    "argsort_rows": lambda: (lambda x: tf.argsort(x, stable=True), _normal(256, 1000)),
    "top_k": lambda: (lambda x: tf.math.top_k(x, 50).indices, _normal(8, 50_000)),
    "argmax_rows": lambda: (lambda x: tf.argmax(x, -1), _normal(64, 32_000)),
    "argmax_channels": lambda: (lambda x: tf.argmax(x, -1), _normal(1, 257, 257, 21)),
    "cumsum_rows": lambda: (lambda x: tf.cumsum(x, 1), _normal(256, 4000)),
    "cumsum_columns": lambda: (lambda x: tf.cumsum(x, 0), _normal(1000, 500)),
    "cumsum_long": lambda: (tf.cumsum, _ids(10, 1_000_000)),
    "transpose": lambda: (tf.transpose, _normal(1000, 1024)),
    "to_channels_first": lambda: (lambda x: tf.transpose(x, [0, 3, 1, 2]), _normal(1, 480, 640, 3)),
    "to_channels_last": lambda: (lambda x: tf.transpose(x, [0, 2, 3, 1]), _normal(4, 64, 56, 56)),
    "suppression": lambda: (lambda *x: tf.image.non_max_suppression(*x, 100), _boxes(8400), _normal(8400)),
    "suppression_by_class": lambda: (
        lambda *x: tf.image.combined_non_max_suppression(*x, 100, 100, score_threshold=1.5)[1],
        _boxes(1, 2000, 1),
        _normal(1, 2000, 20),
    ),
    "resize_photo": lambda: (lambda x: tf.image.resize(x, (224, 224)), _ids(256, 1, 720, 1280, 3).astype(np.uint8)),
    "resize_bicubic": lambda: (lambda x: tf.image.resize(x, (384, 384), "bicubic"), _normal(1, 256, 256, 3)),
    "upsample_nearest": lambda: _network((1, 64, 64, 64), layers.UpSampling2D()),
    "upsample_bilinear": lambda: _network((1, 64, 64, 64), layers.UpSampling2D(interpolation="bilinear")),
    "pixel_shuffle": lambda: (lambda x: tf.nn.depth_to_space(x, 2), _normal(1, 180, 320, 12)),
    "gather_columns": lambda: (lambda x, ids: tf.gather(x, ids, axis=1), _normal(512, 2000), _ids(2000, 1000)),
    "segment_sum": lambda: (
        lambda x, ids: tf.math.unsorted_segment_sum(x, ids, 2000),
        _normal(50_000, 64),
        _ids(2000, 50_000),
    ),
    "softplus": lambda: (lambda x: x * tf.tanh(tf.math.log1p(tf.exp(x))), _normal(256, 2048)),
    "stft": lambda: (lambda x: tf.abs(tf.signal.stft(x, 400, 160, 512)), _normal(1, 160_000)),
    "matmul_float64": lambda: _product(256, 512, 512, np.float64),
    "matmul_float16": lambda: _product(256, 512, 512, np.float16),
    "matmul_bfloat16": lambda: _product(256, 512, 512, tf.bfloat16.as_numpy_dtype),
    "matrix_vector": lambda: _product(1, 4096, 4096, np.float32),
    "fed_matrix_vector": lambda: (tf.linalg.matvec, _normal(2000, 2000), _normal(2000)),
    "convolution_3d": lambda: _network((1, 16, 32, 32, 16), layers.Conv3D(32, 3, padding="same", activation="relu")),
    "grouped_convolution": lambda: _network((1, 56, 56, 128), layers.Conv2D(128, 3, padding="same", groups=32)),
    "group_norm": lambda: _network((1, 64, 64, 320), layers.GroupNormalization(32), layers.Activation("silu")),
    "bidirectional_lstm": lambda: _network((1, 100, 80), layers.Bidirectional(layers.LSTM(128, return_sequences=True))),
    "gru": lambda: _network((8, 100, 64), layers.GRU(128, return_sequences=True)),
    "convolutional_lstm": lambda: _network((1, 10, 32, 32, 8), layers.ConvLSTM2D(32, 3, padding="same")),
}


@_workload
def matmul_int8() -> Made:
    weights = (_ids(255, 512, 512) - 127).astype(np.int8)
    return lambda x: tf.matmul(x, weights, output_type=tf.int32), (_ids(255, 256, 512) - 127).astype(np.int8)


@_workload
def matmul_complex() -> Made:
    return tf.matmul, *(_normal(256, 512).view(np.complex64) for _ in range(2))


@_workload
def embedding_bags() -> Made:
    table = _normal(100_000, 64)
    return lambda ids: tf.reduce_mean(tf.gather(table, ids), 1), _ids(len(table), 512, 40)


@_workload
def graph_network() -> Made:
    steps = [[layers.Dense(64, activation="relu") for _ in range(2)] for _ in range(3)]

    def network(nodes: Any, senders: Any, receivers: Any) -> Any:
        for message, update in steps:
            received = tf.math.unsorted_segment_sum(tf.gather(message(nodes), senders), receivers, nodes.shape[0])
            nodes += update(tf.concat([nodes, received], 1))
        return nodes

    inputs = _normal(3000, 64), _ids(3000, 15_000), _ids(3000, 15_000)
    network(*inputs)
    return network, *inputs


@_workload
def mel_features() -> Made:
    bands = tf.signal.linear_to_mel_weight_matrix(80, 257, 16_000, 20, 7600).numpy()

    def features(sound: Any) -> Any:
        mels = tf.math.log(tf.square(tf.abs(tf.signal.stft(sound, 400, 160, 512))) @ bands + 1e-6)
        return tf.signal.mfccs_from_log_mel_spectrograms(mels)[..., :13]

    return features, _normal(1, 160_000)


def _gradient(network: Any, x: np.ndarray) -> Made:
    def gradient(x: Any, labels: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, network(x)))
        return tf.concat([tf.reshape(each, [-1]) for each in tape.gradient(loss, network.trainable_variables)], 0)

    return gradient, x, _ids(10, len(x))


@_workload
def mlp_gradient() -> Made:
    return _gradient(*_network((128, 784), *(layers.Dense(256, activation="tanh") for _ in range(2)), layers.Dense(10)))


@_workload
def cnn_gradient() -> Made:
    stack = [each for n in (16, 32) for each in (layers.Conv2D(n, 3, activation="relu"), layers.MaxPooling2D())]
    return _gradient(*_network((32, 28, 28, 1), *stack, layers.Flatten(), layers.Dense(10)))


@_workload
def batched_solve() -> Made:
    return tf.linalg.solve, _normal(500, 12, 12) + 12 * np.eye(12, dtype=np.float32), _normal(500, 12, 1)


@_workload
def gaussian_process() -> Made:
    def weights(x: Any, y: Any) -> Any:
        kernel = tf.exp(-tf.reduce_sum(tf.square(x[:, None] - x), -1) / 8) + tf.eye(x.shape[0])
        return tf.linalg.cholesky_solve(tf.linalg.cholesky(kernel), y)

    return weights, _normal(400, 8), _normal(400, 1)


@_workload
def long_attention() -> Made:
    def attend(queries: Any, keys: Any, values: Any) -> Any:
        return tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True) / 8) @ values

    return attend, *(_normal(4, 2048, 64) for _ in range(3))


@_workload
def convnext_block() -> Made:
    block, x = _network(
        (1, 28, 28, 192),
        layers.DepthwiseConv2D(7, padding="same"),
        layers.LayerNormalization(),
        layers.Dense(768, activation="gelu"),
        layers.Dense(192),
    )
    return lambda x: x + block(x), x
