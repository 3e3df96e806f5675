"""Compare a graph with TensorFlow at every live size, with poison in the padding.

An input is fed at its bound and cut to a fed size, so what lies beyond that size is the padding that ops see.
"""

import itertools
from contextlib import suppress

import numpy as np

import tfcompile_py
from tests.support.rewrites import control_flow, tf, v1

# A capital has the size of its small letter, but the compiler cannot know that, and its bound is another.
BOUNDS = {"n": 5, "m": 3, "N": 6, "M": 4}


class Inputs:
    """Makes the inputs of one graph. A size is a number or a letter."""

    def __init__(self):
        self.sizes = {}
        self.arrays = {}

    def size(self, letter):
        if letter not in self.sizes:
            fed = v1.placeholder(tf.int32, [], f"size{len(self.sizes)}")
            self.sizes[letter] = fed, tf.clip_by_value(fed, 0, BOUNDS[letter])
        return self.sizes[letter][1]

    n = property(lambda self: self.size("n"))
    m = property(lambda self: self.size("m"))

    def array(self, shape, dtype, draw):
        """`draw` maps a generator, the live shape and the live sizes to the live elements."""
        fed = v1.placeholder(dtype, [BOUNDS.get(size, size) for size in shape], f"array{len(self.arrays)}")
        self.arrays[fed] = shape, draw
        return fed[tuple(slice(self.size(size) if size in BOUNDS else None) for size in shape)] if shape else fed

    def floats(self, *shape, dtype=tf.float32):
        return self.array(shape, dtype, lambda random, live, _: random.standard_normal(live))

    def fractions(self, *shape):
        return self.array(shape, tf.float32, lambda random, live, _: random.uniform(0.1, 0.9, live))

    def ints(self, *shape, below=4, least=0, dtype=tf.int32, in_order=False):
        def draw(random, live, sizes):
            values = random.integers(least, max(sizes.get(below, below), least + 1), live)
            return np.sort(values) if in_order else values

        return self.array(shape, dtype, draw)

    def bools(self, *shape):
        return self.ints(*shape, below=2, dtype=tf.bool)

    def order(self, size):
        return self.array([size], tf.int32, lambda random, live, _: random.permutation(live[0]))

    def feeds(self):
        """Yield the live sizes, and a value for each placeholder."""
        letters, random = sorted({letter.lower() for letter in self.sizes}), np.random.default_rng(0)
        choices = list(itertools.product(*(range(BOUNDS[letter] + 1) for letter in letters)))
        for chosen in choices * (12 // len(choices) or 1):
            sizes = {case: n for letter, n in zip(letters, chosen, strict=True) for case in (letter, letter.upper())}
            feeds = {fed: np.int32(sizes[letter]) for letter, (fed, _) in self.sizes.items()}
            for fed, (shape, draw) in self.arrays.items():
                live = [sizes.get(size, size) for size in shape]
                feeds[fed] = _poison(random, fed.shape, fed.dtype)
                feeds[fed][tuple(map(slice, live))] = draw(random, live, sizes)
            yield sizes, feeds


def _poison(random, shape, dtype):
    if dtype.is_bool:
        choices = [False, True]
    elif dtype.is_integer:
        choices = [dtype.min, dtype.max, 0, 1, 2]
    else:
        choices = [np.nan, np.inf, -np.inf, dtype.real_dtype.max, dtype.real_dtype.min, 0.5]
    return np.array(random.choice(np.array(choices, dtype.as_numpy_dtype), tuple(shape)))


def compile_live(build, backend="numpy", version=2):
    inputs = Inputs()
    with tf.Graph().as_default() as graph, control_flow(version):
        outputs = [tf.identity(x, f"out{index}") for index, x in enumerate(tf.nest.flatten(build(inputs)))]
    placeholders = [*(fed for fed, _ in inputs.sizes.values()), *inputs.arrays]
    handles = [op for op in graph.get_operations() if op.type == "VarHandleOp"]
    config = tfcompile_py.Config(
        feeds=[tfcompile_py.Feed(fed.op.name, fed.shape.as_list()) for fed in placeholders],
        fetches=[output.op.name for output in outputs],
        variables=[
            tfcompile_py.Variable(op.name, tf.TensorShape(op.get_attr("shape")).as_list(), "float32") for op in handles
        ],
    )
    return tfcompile_py.compile(graph.as_graph_def(), config, backend=backend), inputs, placeholders, outputs


def check_live(build, backend="numpy", version=2):
    """Every output must be TensorFlow's wherever TensorFlow has one, and that must be so at some size."""
    model, inputs, placeholders, outputs = compile_live(build, backend, version)
    options = v1.ConfigProto(device_count={"GPU": 0}, inter_op_parallelism_threads=-1)
    options.graph_options.rewrite_options.disable_meta_optimizer = True
    unjudged = {output.name for output in outputs}
    with v1.Session(graph=outputs[0].graph, config=options) as session:
        for sizes, feeds in inputs.feeds():
            results = dict(zip(outputs, model(*(feeds[fed] for fed in placeholders)), strict=True))
            for output, expected in _answers(session, outputs, feeds).items():
                place = f"{output.op.inputs[0].name}, {output.name}, at {sizes}"
                exact = not (output.dtype.is_floating or output.dtype.is_complex)
                tolerance = 0 if exact else 1e-2 if output.dtype.size == 2 else 2e-4
                np.testing.assert_allclose(results[output], expected, tolerance, tolerance, err_msg=place, strict=True)
                unjudged.discard(output.name)
    assert not unjudged, unjudged
    return model


def _answers(session, outputs, feeds):
    with suppress(tf.errors.OpError):
        return dict(zip(outputs, session.run(outputs, feeds), strict=True))
    answers = {}
    for output in outputs:
        with suppress(tf.errors.OpError):
            answers[output] = session.run(output, feeds)
    return answers
