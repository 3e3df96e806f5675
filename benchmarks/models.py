"""The benchmark models, written as a user would write them, with seeded weights that behave like trained ones.

model = build("mobilenet_v2")
tfcompile_py.compile(model.function)(*model.inputs)
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

SEED = 0


@dataclass(frozen=True)
class Model:
    name: str
    network: keras.Model  # Its batch dimension is open.
    inputs: tuple[np.ndarray, ...]

    @property
    def named_inputs(self) -> dict[str, np.ndarray]:
        return {f"x{index}": value for index, value in enumerate(self.inputs)}

    @property
    def function(self) -> Any:
        """The network as a `tf.function` of exactly the inputs' shapes."""
        return self._function(len(self.inputs[0]))

    @property
    def open_function(self) -> Any:
        return self._function(None)

    @property
    def weight_bytes(self) -> int:
        return self.network.count_params() * np.dtype(np.float32).itemsize

    def samples(self, count: int, seed: int) -> list[tuple[np.ndarray, ...]]:
        """Further inputs of the same kind."""
        random, limits = np.random.default_rng(seed), (RECIPES | OTHER_RECIPES)[self.name].input_range
        return [tuple(random.uniform(*limits, x.shape).astype(x.dtype) for x in self.inputs) for _ in range(count)]

    def expected(self) -> np.ndarray:
        return self.function(*self.inputs).numpy()

    def _function(self, batch: int | None) -> Any:
        specs = [tf.TensorSpec((batch, *x.shape[1:]), x.dtype, name) for name, x in self.named_inputs.items()]
        return tf.function(lambda *values: _call(self.network, values), input_signature=specs, autograph=False)


@dataclass(frozen=True)
class Recipe:
    network: Callable[[], keras.Model]
    batch: int = 1
    input_range: tuple[float, float] = (-1.0, 1.0)


def mlp() -> keras.Model:
    hidden = [layers.Dense(128, activation="relu") for _ in range(3)]
    return keras.Sequential([keras.Input((32,)), *hidden, layers.Dense(8, activation="softmax")])


def lstm() -> keras.Model:
    return keras.Sequential([keras.Input((50, 16)), layers.LSTM(64)])


def matmul() -> keras.Model:
    lhs, rhs = keras.Input((512,)), keras.Input((512,))
    product = layers.Lambda(lambda pair: tf.matmul(*pair), output_shape=(512,))([lhs, rhs])
    return keras.Model([lhs, rhs], product)


def encoder(length: int = 128, width: int = 256, heads: int = 4, depth: int = 4) -> keras.Model:
    x = tokens = keras.Input((length, width))
    for _ in range(depth):
        attended = layers.MultiHeadAttention(num_heads=heads, key_dim=width // heads)(x, x)
        x = layers.LayerNormalization()(x + attended)
        expanded = layers.Dense(4 * width, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(width)(expanded))
    return keras.Model(tokens, x)


def unet() -> keras.Model:
    def convolve_twice(x: Any, filters: int) -> Any:
        for _ in range(2):
            x = layers.Conv2D(filters, 3, padding="same", activation="relu")(x)
        return x

    x = image = keras.Input((128, 128, 3))
    skips = []
    for filters in (16, 32, 64):
        skips.append(convolve_twice(x, filters))
        x = layers.MaxPooling2D()(skips[-1])
    x = convolve_twice(x, 128)
    for skip in reversed(skips):
        filters = skip.shape[-1]
        x = layers.Conv2DTranspose(filters, 2, strides=2, padding="same")(x)
        x = convolve_twice(layers.Concatenate()([x, skip]), filters)
    return keras.Model(image, layers.Conv2D(1, 1, activation="sigmoid")(x))


def dilated_cnn() -> keras.Model:
    signal = keras.Input((1024, 16))
    x = layers.Conv1D(64, 1)(signal)
    for dilation in (1, 2, 4, 8, 16, 32):
        x = x + layers.Conv1D(64, 3, padding="causal", dilation_rate=dilation, activation="relu")(x)
    return keras.Model(signal, layers.Conv1D(8, 1)(x))


def _application(constructor: Callable[..., keras.Model], size: int = 224) -> Callable[[], keras.Model]:
    return lambda: constructor(weights=None, input_shape=(size, size, 3))


PIXELS = (0.0, 255.0)  # For networks that rescale their own input.

RECIPES = {
    "mlp": Recipe(mlp),
    "lstm": Recipe(lstm),
    "matmul": Recipe(matmul, batch=512),
    "encoder": Recipe(encoder),
    "mobilenet_v2": Recipe(_application(keras.applications.MobileNetV2)),
    "resnet50": Recipe(_application(keras.applications.ResNet50)),
    "efficientnet_b0": Recipe(_application(keras.applications.EfficientNetB0), input_range=PIXELS),
    "mobilenet_v3_small": Recipe(_application(keras.applications.MobileNetV3Small), input_range=PIXELS),
    "inception_v3": Recipe(_application(keras.applications.InceptionV3, size=299)),
    "unet": Recipe(unet),
    "dilated_cnn": Recipe(dilated_cnn),
    "mlp_batch256": Recipe(mlp, batch=256),
}
# For the integer table alone: the layers of all-MiniLM-L6-v2, without its embeddings.
OTHER_RECIPES = {"minilm_32": Recipe(lambda: encoder(length=32, width=384, heads=12, depth=6))}


def build(name: str, batch: int | None = None) -> Model:
    """Return the named model. Its weights do not depend on `batch`, which only sizes the inputs."""
    recipe = (RECIPES | OTHER_RECIPES)[name]
    keras.backend.clear_session()  # Layer names, and so node names, then do not depend on what was built before.
    keras.utils.set_random_seed(SEED)
    random = np.random.default_rng(SEED)
    network = recipe.network()

    def draw_inputs(rows: int) -> tuple[np.ndarray, ...]:
        shapes = [(rows, *tensor.shape[1:]) for tensor in network.inputs]
        return tuple(random.uniform(*recipe.input_range, shape).astype(np.float32) for shape in shapes)

    for layer in network.layers:
        for weight in layer.trainable_weights:
            weight.assign(_draw_weight(layer, weight, random))
    _calibrate_batch_norms(network, draw_inputs(2))
    return Model(name, network, draw_inputs(batch or recipe.batch))


def _call(network: keras.Model, values: tuple[Any, ...], training: bool = False) -> Any:
    return network(values[0] if len(values) == 1 else list(values), training=training)


def _draw_weight(layer: keras.Layer, weight: keras.Variable, random: np.random.Generator) -> np.ndarray:
    shape = tuple(weight.shape)
    if weight.name == "gamma":
        return random.uniform(0.6, 1.2, shape)
    if weight.name == "beta":
        # Centred on zero, a deep stack of batch norms and ReLUs amplifies rounding errors as no trained network does.
        return random.normal(0.6 if isinstance(layer, layers.BatchNormalization) else 0.0, 0.2, shape)
    if weight.name == "bias":
        return random.normal(0.0, 0.1, shape)
    gain = 2.0 if getattr(layer, "activation", None) is keras.activations.relu else 1.0
    return random.normal(0.0, math.sqrt(gain / _fan_in(layer, shape)), shape)


def _fan_in(layer: keras.Layer, kernel_shape: tuple[int, ...]) -> int:
    if isinstance(layer, layers.DepthwiseConv2D):
        return math.prod(kernel_shape[:2])
    if isinstance(layer, layers.Conv2DTranspose):
        return math.prod(kernel_shape) // layer.filters // math.prod(layer.strides)
    if isinstance(layer, layers.MultiHeadAttention):
        return layer.num_heads * layer.key_dim
    return math.prod(kernel_shape[:-1])


def _calibrate_batch_norms(network: keras.Model, inputs: tuple[np.ndarray, ...]) -> None:
    """Set each batch norm's statistics to those of its real input, as training would."""
    norms = [layer for layer in network.layers if isinstance(layer, layers.BatchNormalization)]
    if not norms:
        return
    for layer in norms:
        layer.momentum = 0.0
    for layer in network.layers:
        if isinstance(layer, layers.Dropout):
            layer.rate = 0.0
    _call(network, inputs, training=True)
