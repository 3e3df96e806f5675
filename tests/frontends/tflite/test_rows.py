"""A file takes any batch if its rows are proved independent, and else only the sizes that are compiled."""

import numpy as np
import pytest

import tfcompile_py
from tests.frontends.tflite.test_control_flow import accumulate, initialised
from tests.frontends.tflite.test_files import classifier
from tests.support.tflite_files import File, assert_close, litert
from tfcompile_py.frontends.protocol import Opening
from tfcompile_py.frontends.tflite import open_sources

INTEGERS = {"out": "int32"}


def shape_of(g, x):
    return g.inner("SHAPE", x, outType=2, **INTEGERS)


def size_of(g, x, axis=0):
    return g.inner("STRIDED_SLICE", shape_of(g, x), [axis], [axis + 1], [1], shrinkAxisMask=1, **INTEGERS)


def packed(g, *sizes):
    return g.inner("PACK", *sizes, valuesCount=len(sizes), **INTEGERS)


def scaled_by(g, x, size):
    return g.op("DIV", x, g.inner("CAST", size))


def tensordot(g, x):
    """As the converter writes a dense layer on three axes."""
    leading = g.inner("GATHER", shape_of(g, x), [0, 1], axis=0, **INTEGERS)
    count = g.inner("REDUCE_PROD", leading, [0], options="Reducer", **INTEGERS)
    rows = g.inner("RESHAPE", x, packed(g, count, g.const(6)))
    product = g.inner("FULLY_CONNECTED", rows, g.weights(5, 6, kind="qint8"), None, options="FullyConnected")
    g.op("RESHAPE", product, g.inner("CONCATENATION", leading, [5], axis=0, **INTEGERS))


def attention(g, x):
    scores = g.inner("BATCH_MATMUL", x, x, options="BatchMatMul", adjY=True)
    scaled_by(
        g, g.inner("BATCH_MATMUL", g.inner("SOFTMAX", scores, beta=1), x, options="BatchMatMul"), size_of(g, x, 2)
    )


def upsampling(g, x):
    sizes = packed(g, size_of(g, x), *map(g.const, (8, 12, 2)))
    g.op("TRANSPOSE_CONV", sizes, g.c(2, 3, 3, 1), g.inner("EXPAND_DIMS", x, [3]), strideH=2, strideW=2)


def looped(g, x, start, shape, step, kind="float32"):
    condition, body = g.file.graph(), g.file.graph()
    (i, _, _), (j, rows, carried) = ((b.fed(0), b.x(1, 4, 6), b.x(*shape, kind=kind)) for b in (condition, body))
    condition.op("LESS", i, condition.const(4), out="bool")
    body.stored.outputs = [body.inner("ADD", j, body.const(1), **INTEGERS), rows, step(body, j, rows, carried)]
    outputs = [g.tensor(kind="int32"), g.tensor((1, 4, 6)), g.tensor(shape, kind)]
    return g.inner("WHILE", g.const(0), x, start, out=outputs, condSubgraphIndex=1, bodySubgraphIndex=2)[2]


def recurrent(g, x):
    def step(body, time, rows, state):
        return body.inner("TANH", body.inner("ADD", state, body.inner("GATHER", rows, time, axis=1)))

    start = g.inner("FILL", packed(g, size_of(g, x), g.const(6)), g.const(0.5, "float32"))
    g.op("NEG", looped(g, x, start, (1, 6), step))


def slices(g, x):
    g.op("STRIDED_SLICE", x, [0, 1], [0, 5], [1, 2], ellipsisMask=1)
    g.op("STRIDED_SLICE", x, [0, 0, -1], [0, 0, 0], [1, 1, 1], endMask=1, newAxisMask=2, shrinkAxisMask=4)
    g.op("SQUEEZE", g.inner("SLICE", x, [0, 2, 0], [-1, 1, 3]), squeezeDims=[1])


@pytest.mark.parametrize("build", [tensordot, attention, upsampling, recurrent, slices])
def test_independent_rows_take_any_batch(build):
    build(g := File().graph(), g.x(1, 4, 6, name="x"))
    model = tfcompile_py.compile(g.file.content(), shapes={"x": [-1, 4, 6]}, batch_sizes=[1, 2], backend="numpy")
    x = g.draw((5, 4, 6), "float32", (-1, 1))
    for got, want in zip(model(x), litert(g.file.content())(x), strict=True):
        assert_close(got, want)


def test_a_quantized_classifier_takes_any_batch():
    graph = classifier()
    model = tfcompile_py.compile(graph.file.content(), shapes={"image": [-1, 4, 4, 2]}, batch_sizes=[1, 4])
    images = graph.draw((7, 4, 4, 2), "qint8", (-3, 4))
    assert_close(model(images)[0], litert(graph.file.content())(images)[0], steps=1)


def arithmetic(name, number, **options):
    def build(g, x):
        size = g.inner(name, size_of(g, x), number(g, x), **options, **INTEGERS)
        g.op("ADD", x, g.inner("SUM", g.inner("FILL", packed(g, size), g.c()), [0], options="Reducer"))

    return build


DEPENDENT = {
    "mean": lambda g, x: g.op("SUB", x, g.inner("MEAN", x, [0], options="Reducer")),
    "first thousand rows": lambda g, x: g.op("STRIDED_SLICE", x, [0], [1000], [1]),
    "last thousand rows": lambda g, x: g.op("STRIDED_SLICE", x, [-1000, 0], [0, 0], [1, 1], endMask=1, ellipsisMask=2),
    "first row": lambda g, x: g.op("SLICE", x, [0, 0, 0], [1, -1, -1]),
    "reversed": lambda g, x: g.op("REVERSE_V2", x, [0]),
    "squeezed": lambda g, x: g.op("REVERSE_V2", g.inner("SQUEEZE", x, options="Squeeze"), [1]),
    "batch last": lambda g, x: g.op("TRANSPOSE", x, [1, 2, 0]),
    "built in": lambda g, x: g.op("RESHAPE", x, [1, 24]),
    "the size": lambda g, x: g.stored.outputs.append(size_of(g, x)),
    "divided by the size": lambda g, x: scaled_by(g, x, size_of(g, x)),
    "a size of padded rows": lambda g, x: scaled_by(g, x, size_of(g, g.inner("PAD", x, [[1, 0], [0, 0], [0, 0]]))),
    "a ceiling over the size": arithmetic("MINIMUM", lambda g, x: g.const(100)),
    "a clipped size": arithmetic("MUL", lambda g, x: g.const(1), fusedActivationFunction=3),
    "the size squared": arithmetic("MUL", size_of),
    "the size in a loop": lambda g, x: scaled_by(
        g, x, looped(g, x, size_of(g, x), (), lambda b, _, __, n: b.inner("ADD", n, n, **INTEGERS), "int32")
    ),
    "the size from a loop": lambda g, x: scaled_by(
        g, x, looped(g, x, g.const(1), (), lambda b, _, rows, __: size_of(b, rows), "int32")
    ),
    "state": lambda g, x: (initialised(g, 3), g.op("ADD", x, g.inner("GATHER", accumulate(g, g.c(3)), [0], axis=0))),
}


@pytest.mark.parametrize("build", DEPENDENT.values(), ids=DEPENDENT)
def test_dependent_rows_have_no_proof(build):
    build(g := File().graph(), g.x(1, 4, 6, name="x"))
    source = open_sources(Opening(g.file.content()))[""]
    source.lower()
    assert source.prove_rows({"x": [-1, 4, 6]}).obstacle


def test_without_a_proof_each_batch_size_has_its_own_function():
    DEPENDENT["mean"](g := File().graph(), g.x(1, 4, 6, name="x"))
    with pytest.warns(UserWarning, match=r"exactly 1, 3 are compiled, because node 't2' \(reduce\) combines rows"):
        model = tfcompile_py.compile(g.file.content(), shapes={"x": [-1, 4, 6]}, batch_sizes=[1, 3], backend="numpy")
    x = g.draw((3, 4, 6), "float32", (-1, 1))
    assert_close(model(x)[0], x - np.mean(x, 0))
