"""Loops, branches and variables against LiteRT."""

import numpy as np
import pytest

import tfcompile_py
from tests.support.tflite_files import File, assert_matches, litert
from tfcompile_py.frontends.protocol import Opening
from tfcompile_py.frontends.tflite import open_sources

KINDS = ["float32", "qint8", "int32"]


def loops_in(content):
    return sum(op.name == "while" for op in open_sources(Opening(content))[""].lower().body.walk())


def counted_loop(g, limit, start, step):
    """`step(graph, counter, x)` gives the next x, which has the shape `start`."""
    condition, body = g.file.graph(g.kind), g.file.graph(g.kind)
    (i, n, _), (j, m, x) = ((each.fed(0), each.fed(0), each.x(*start)) for each in (condition, body))
    condition.op("LESS", i, n, out="bool")
    body.stored.outputs = [body.inner("ADD", j, body.const(1), out="int32"), m, step(body, j, x)]
    outputs = [g.tensor(kind="int32"), g.tensor(kind="int32"), g.tensor(start)]
    indices = {"condSubgraphIndex": condition.index, "bodySubgraphIndex": body.index}
    g.op("WHILE", g.const(0), limit, g.x(*start), out=outputs, **indices)


def handle(g, name="total"):
    return g.inner("VAR_HANDLE", out="resource", sharedName=name, container="")


def initialised(g, *shape):
    start = g.file.graph(g.kind)
    start.inner("ASSIGN_VARIABLE", handle(start), start.c(*shape), out=[])
    g.inner("CALL_ONCE", out=[], initSubgraphIndex=start.index)


def accumulate(g, x):
    variable = handle(g)
    total = g.inner("ADD", g.inner("READ_VARIABLE", variable, out=[g.tensor((3,))]), x)
    g.inner("ASSIGN_VARIABLE", variable, total, out=[])
    return total


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [0, 3])
def test_loop_whose_length_is_fed(kind, count):
    g = File().graph(kind)
    counted_loop(g, g.fed(count), (2, 3), lambda body, _, x: body.inner("ADD", x, body.c(3)))
    assert_matches(g, steps=1)


def set_item(body, i, rows):
    """As the converter writes `rows[i] = 2 * rows[i - 1]`."""

    def vector(first, second):
        return body.inner(
            "CONCATENATION", body.inner("RESHAPE", first, [1], out="int32"), [second], out="int32", axis=0
        )

    previous = body.inner("MAXIMUM", body.inner("SUB", i, body.const(1), out="int32"), body.const(0), out="int32")
    item = body.inner("MUL", body.inner("GATHER", rows, previous, axis=0), body.const(2, "float32"))
    before = body.inner("SLICE", rows, [0, 0], vector(i, -1))
    after = body.inner("SLICE", rows, vector(body.inner("ADD", i, body.const(1), out="int32"), 0), [-1, -1])
    return body.inner("CONCATENATION", before, body.inner("EXPAND_DIMS", item, [0]), after, axis=0)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_writing_to_a_list_stays_a_loop(backend):
    g = File().graph()
    counted_loop(g, g.fed(4), (5, 3), set_item)
    assert_matches(g, backend=backend)
    assert loops_in(g.file.content()) == 1


def grow(body, _, x):
    return body.inner("CONCATENATION", x, body.inner("TANH", x), axis=0)


def test_a_loop_whose_shapes_change_is_unrolled():
    g = File().graph()
    counted_loop(g, g.const(3), (1, 2), grow)
    assert_matches(g)
    assert loops_in(g.file.content()) == 0


def test_such_a_loop_is_refused_if_its_length_is_fed():
    g = File().graph()
    counted_loop(g, g.fed(3), (1, 2), grow)
    with pytest.raises(tfcompile_py.UnsupportedError, match=r"WHILE .* a shape changes"):
        tfcompile_py.compile(g.file.content(), backend="numpy")


def branches(g, condition, then, otherwise):
    first, second = g.file.graph(g.kind), g.file.graph(g.kind)
    for graph, build in (first, then), (second, otherwise):
        graph.stored.outputs = [build(graph, graph.x(3))]
    g.op("IF", condition, g.x(3), out=[g.tensor((3,))], thenSubgraphIndex=first.index, elseSubgraphIndex=second.index)


def doubled(g, x):
    return g.inner("ADD", x, x)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("truth", [False, True])
def test_branches(kind, truth):
    g = File().graph(kind)
    for condition in g.fed([truth], "bool"), g.const(truth, "bool"):
        branches(g, condition, doubled, lambda b, x: b.inner("REVERSE_V2", x, [0]))
    assert_matches(g, steps=1)


@pytest.mark.parametrize("kind", KINDS)
def test_composite_runs_its_decomposition(kind):
    g = File().graph(kind)
    inner = g.file.graph(kind)
    inner.stored.outputs = [doubled(inner, inner.x(3))]
    options = {"name": "twice", "decompositionSubgraphIndex": inner.index, "compositeAttributes": [0, 0, 1]}
    g.op("STABLEHLO_COMPOSITE", g.x(3), out=[g.tensor((3,))], options="StableHLOComposite", **options)
    assert_matches(g, steps=1)


@pytest.mark.parametrize("kind", KINDS)
def test_variables_last_between_calls(kind):
    g = File().graph(kind)
    initialised(g, 3)
    g.stored.outputs = [accumulate(g, g.x(3, span=(-1, 1)))]
    model = assert_matches(g, steps=1, calls=3)
    last = model.state["total"]
    model.reset()
    (first,) = model(*g.feeds)
    assert not np.array_equal(first, last)
    np.testing.assert_array_equal(model.state["total"], first)


@pytest.mark.parametrize("truth", [False, True])
def test_variables_inside_loops_and_branches(truth):
    g = File().graph()
    initialised(g, 3)
    counted_loop(g, g.fed(2), (3,), lambda body, _, x: accumulate(body, x))
    branches(g, g.fed(truth, "bool"), accumulate, doubled)
    g.op("READ_VARIABLE", handle(g))
    assert_matches(g, calls=3)


def test_signatures_share_variables():
    g = File().graph()
    reader = g.file.graph()
    initialised(g, 3)
    reader.stored.operators = [*g.stored.operators]
    g.stored.outputs = [accumulate(g, g.x(3))]
    reader.op("MUL", reader.inner("READ_VARIABLE", handle(reader)), reader.x(3))
    g.file.signature("add", g, ["amount"], ["total"])
    g.file.signature("scale", reader, ["factor"], ["scaled"])
    (want,) = litert(g.file.content())(*g.feeds)
    signatures = tfcompile_py.compile(g.file.content(), signature=["scale", "add"]).signatures
    signatures["add"](amount=g.feeds[0])
    np.testing.assert_allclose(signatures["scale"](factor=np.full(3, 2, np.float32))["scaled"], 2 * want, 1e-6)


def test_verify_follows_both_kinds_of_state():
    g = File().graph()
    initialised(g, 3)
    row = g.inner("RESHAPE", accumulate(g, g.x(3)), [1, 3])
    hidden = g.tensor((1, 4), isVariable=True, name="hidden")
    g.op("RNN", row, g.c(4, 3), g.c(4, 4), g.c(4), hidden, options="RNN", fusedActivationFunction=4)
    report = tfcompile_py.verify(g.file.content())
    assert report.ok, report
    assert all(word in str(report) for word in ("LiteRT", "variable total", "variable hidden", "3 calls"))
