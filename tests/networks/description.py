"""A network as plain data, and the choices from which its layers are built."""

import math
import random
import zlib
from dataclasses import dataclass, field

import numpy as np

from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


@dataclass
class Layer:
    """`seed` decides the weights, and each choice that is not in `choices` yet. Building the layer records those."""

    kind: str
    seed: int
    choices: dict = field(default_factory=dict)


@dataclass
class Network:
    """Every layer maps any [batch, height, width, channels] to another, so any of them can be left out."""

    shape: tuple
    data: str  # One of DATA.
    layers: list
    is_named: bool = False  # If so, the height and the width of `shape` are bounds.

    def __str__(self):
        layers = "".join(f"    {layer},\n" for layer in self.layers)
        return f"Network({self.shape}, {self.data!r}, [\n{layers}]{', True' * self.is_named})"

    def feeds(self, call):
        """An image, and a gain that makes weights, branches and counts depend on data."""
        generator = np.random.default_rng([call, *self.shape])
        shape = self.shape
        if self.is_named:
            shape = (shape[0], *generator.integers(1, shape[1:3], endpoint=True), shape[3])
        return [DATA[self.data](generator, shape).astype(np.float32), np.float32([0.75, 1.25][call % 2])]


def _patch(generator, shape):
    image = np.zeros(shape)
    top, left = generator.integers(shape[1:3])
    image[:, top : top + 3, left : left + 3] = 1
    return image


DATA = {
    "normal": lambda generator, shape: generator.standard_normal(shape),
    "positive": lambda generator, shape: generator.random(shape),
    "whole": lambda generator, shape: generator.integers(-2, 3, shape),
    "patch": _patch,
}


class Draw:
    """What a layer is built with. The first option of each choice is the plainest, which shrinking tries."""

    def __init__(self, layer, gain, earlier, plainest, prefix="", is_named=False):
        self.gain, self.earlier, self.is_named = gain, earlier, is_named
        self._layer, self._plainest, self._prefix = layer, plainest, prefix

    def inner(self, name):
        return Draw(self._layer, self.gain, self.earlier, self._plainest, f"{self._prefix}{name}.")

    def __call__(self, name, *options):
        name, choices = self._prefix + name, self._layer.choices
        self._plainest[name] = options[0]
        if choices.get(name) not in options:
            choices[name] = random.Random(f"{self._layer.seed} {name}").choice(options)
        return choices[name]

    def pick(self, name, table):
        return table[self(name, *table)]

    def weights(self, name, *shape, terms=None):
        """Scaled so that a sum of `terms` products stays near 1; by default, all axes but the last are summed."""
        style = self(name, *["normal"] * 8, "uniform", "zero", "identity", "rows", "columns", "whole", "shared", "fed")
        key = [] if style == "shared" else [self._layer.seed, zlib.crc32((self._prefix + name).encode())]
        generator, terms = np.random.default_rng([*key, *shape]), terms or math.prod(shape[:-1])
        if style in ("uniform", "zero"):
            return tf.fill(shape, np.float32((style == "uniform") / terms))
        if style == "identity":
            matrix = np.eye(*shape[-2:]) if len(shape) > 1 else 1
            array = np.zeros(shape, np.float32)
            array[tuple(size // 2 for size in shape[:-2])] = matrix
            return tf.constant(array)
        if style == "whole":
            return tf.constant(generator.integers(-1, 2, shape) / 2 ** round(math.log2(terms) / 2), tf.float32)
        stored = {"rows": (*shape[:-1], 1), "columns": shape[-1:]}.get(style, shape)
        values = tf.constant(generator.standard_normal(stored, np.float32) / np.float32(math.sqrt(terms)))
        return values * self.gain if style == "fed" else values if stored == shape else tf.broadcast_to(values, shape)
