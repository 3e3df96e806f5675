"""Make a network from a seed, and build it from TensorFlow's ops, eagerly or in a graph."""

import random

from tests.networks import layers, named, structure
from tests.networks.description import DATA, Draw, Layer, Network

# With how often each is drawn.
_LAYERS = {
    layers.dense: 8,
    layers.convolution: 10,
    layers.wide_convolution: 1,
    layers.depthwise: 5,
    layers.transposed_convolution: 2,
    layers.line_convolution: 2,
    layers.volume_convolution: 1,
    layers.pool: 5,
    layers.reduction: 3,
    layers.norm: 5,
    layers.softmax: 2,
    layers.attention: 2,
    layers.recurrence: 2,
    layers.function: 5,
    layers.affine: 6,
    layers.excitation: 1,
    structure.join: 6,
    structure.concatenation: 4,
    structure.transpose: 4,
    structure.reshape: 4,
    structure.rearrangement: 6,
    structure.pad: 3,
    structure.resize: 1,
    structure.mask: 4,
    structure.residual: 2,
    structure.branch: 2,
    structure.loop: 2,
    structure.each_image: 1,
    structure.selection: 3,
}
KINDS = {layer.__name__: layer for layer in _LAYERS}
NAMED_KINDS = {layer.__name__: layer for layer in named.LAYERS}
_LARGEST = (4, 24, 48, 72)  # Anything beyond is cropped, since layers that grow may follow each other.


def generate(seed, run_time_sizes=True, is_named=False):
    chance = random.Random(seed)
    sizes = (1, 2, 3, 4, 5, 6, 7, 8, 9, 11)
    shape = (chance.choice((1, 1, 2, 3)), *chance.choices(sizes, k=2), chance.choice((1, 2, 3, 4, 5, 8, 9, 16, 17, 24)))
    shares = [share * (run_time_sizes or layer is not structure.selection) for layer, share in _LAYERS.items()]
    table, shares = (NAMED_KINDS, list(named.LAYERS.values())) if is_named else (KINDS, shares)
    kinds = chance.choices(list(table), shares, k=chance.choice((2, 2, 3, 3, 4, 5)))
    shape = (shape[0], shape[1] + is_named, shape[2] + is_named, shape[3])  # A bound is at least 2.
    data = chance.choice(["normal"] * 4 + list(DATA))
    return Network(shape, data, [Layer(kind, chance.randrange(10**6)) for kind in kinds], is_named)


def build(network, image, gain, *, disturb=lambda x: x, plainest=None):
    """The results: what no layer went on with, and now and then another tensor too.

    `disturb` changes each layer's input and result. `plainest` receives each layer's plainest choices.
    """
    values, taken, fetched = [image], set(), set()
    for index, layer in enumerate(network.layers):
        plain = {} if plainest is None else plainest.setdefault(index, {})
        draw = Draw(layer, gain, list(values), plain, is_named=network.is_named)
        source = index - min(draw("back", *[0] * 8, 1, 2), index)
        result = (KINDS | NAMED_KINDS)[layer.kind](draw, disturb(values[source]))
        if not network.is_named:
            result = structure.fitted(result, list(map(min, result.shape, _LARGEST)))
        values.append(disturb(result))
        taken.add(source)
        if draw("fetched", *[False] * 9, True):
            fetched.add(index + 1)
    return [value for index, value in enumerate(values) if index in fetched or index not in taken]
