"""Compile a small TF1-style graph, and compare it with Session.run."""

import itertools
from collections import ChainMap
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

import tfcompile_py
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

v1 = tf.compat.v1

_TOLERANCES = {"float16": 5e-3, "float32": 2e-5, "complex64": 2e-5, "float64": 1e-10, "complex128": 1e-10}


@contextmanager
def control_flow(version):
    """Have tf.cond, tf.while_loop and tf.TensorArray build Switch and Merge (1) or If and While (2)."""
    was_v2 = v1.control_flow_v2_enabled()
    toggles = {False: v1.disable_control_flow_v2, True: v1.enable_control_flow_v2}
    toggles[version == 2]()
    try:
        yield
    finally:
        toggles[was_v2]()


def floats(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(high, *shape, dtype=np.int32, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, high, shape).astype(dtype)


@dataclass
class Case:
    """`build` maps one placeholder for each of `inputs` to the tensors to fetch."""

    name: str
    build: Callable
    inputs: list
    more_inputs: list = field(default_factory=list)  # Further calls, on the same compiled model.
    version: int = 1

    def __str__(self):
        return self.name

    def graph(self):
        """Return the GraphDef and its Config."""
        with tf.Graph().as_default() as graph, control_flow(self.version):
            arrays = [np.asarray(value) for value in self.inputs]
            feeds = [v1.placeholder(array.dtype, array.shape, f"in{index}") for index, array in enumerate(arrays)]
            outputs = tf.nest.flatten(self.build(*feeds))
            fetches = [tf.identity(output, f"out{index}").op.name for index, output in enumerate(outputs)]
        feeds = [tfcompile_py.Feed(f"in{index}", array.shape) for index, array in enumerate(arrays)]
        return graph.as_graph_def(), tfcompile_py.Config(feeds=feeds, fetches=fetches)

    def compile(self, backend="numpy"):
        return tfcompile_py.compile(*self.graph(), backend=backend)

    def check(self, backend="numpy", edit=None):
        """`edit` changes the GraphDef before either side sees it."""
        graph_def, config = self.graph()
        if edit:
            edit(graph_def)
        model = tfcompile_py.compile(graph_def, config, backend=backend)
        options = v1.ConfigProto(device_count={"GPU": 0})
        options.graph_options.rewrite_options.disable_meta_optimizer = True
        with tf.Graph().as_default(), v1.Session(config=options) as session:
            tf.import_graph_def(graph_def, name="")
            fetches = [f"out{index}:0" for index in range(len(config.fetches))]
            for inputs in [self.inputs, *self.more_inputs]:
                expected = session.run(fetches, {f"in{index}:0": value for index, value in enumerate(inputs)})
                for result, wanted in zip(model(*inputs), expected, strict=True):
                    assert_same(np.asarray(result), np.asarray(wanted))


def assert_same(result, expected):
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    tolerance = _TOLERANCES.get(expected.dtype.name)
    if tolerance is None:
        np.testing.assert_array_equal(result, expected)
    else:
        scale = np.abs(expected[np.isfinite(expected)]).mean() if np.isfinite(expected).any() else 0
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance * scale)


def attr_value(value):
    if isinstance(value, list):
        kind = {str: "s", int: "i"}.get(type(value[0]), "type")
        return v1.AttrValue(list={kind: [getattr(attr_value(item), kind) for item in value]})
    if isinstance(value, tf.DType):
        return v1.AttrValue(type=value.as_datatype_enum)
    if isinstance(value, str):
        return v1.AttrValue(s=value.encode())
    return v1.AttrValue(**{{bool: "b", int: "i", float: "f"}[type(value)]: value})


def raw_op(op, inputs, **attrs):
    """Make an op that has no Python function."""
    attrs = {name: attr_value(value) for name, value in attrs.items()}
    return v1.get_default_graph()._create_op_internal(op, list(inputs), attrs=attrs, name=op.lstrip("_")).outputs


class Table:
    """Collects the cases of some op rules."""

    def __init__(self):
        self.cases = []

    def case(self, name, build, *inputs, more=()):
        self.cases.append(Case(name, build, list(inputs), list(more)))

    def sweep(self, op, feeds, *varied, more=(), **constants):
        """Add a case that holds a node for each combination of the lists of keywords in `varied`.

        `feeds` are the fed inputs by name, and each of `more` changes some of them for a further call.
        """

        def build(*tensors):
            make = partial(getattr(tf.raw_ops, op), **dict(zip(feeds, tensors, strict=True)), **constants)
            return [make(**dict(ChainMap(*parts))) for parts in itertools.product(*varied)]

        calls = [list((feeds | changes).values()) for changes in more]
        self.case(f"{op}_{len(self.cases)}", build, *feeds.values(), more=calls)


def each(name, *values):
    return [{name: value} for value in values]


IMAGES = floats(2, 7, 5, 3)
