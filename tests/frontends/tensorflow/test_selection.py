"""What feeds and fetches select, and the errors when they do not fit the graph."""

import numpy as np
import pytest

import tfcompile_py
from tests.support import sources
from tests.support.tf1 import graph_of, node, parse_graph, tf, v1
from tfcompile_py import Config, Feed, Fetch
from tfcompile_py.errors import ConfigError, GraphError, UnsupportedError


def layers():
    x = v1.placeholder(tf.float32, [7], name="x")
    v1.placeholder(tf.int32, name="unused")
    low, high = tf.split(x, 1, name="whole")[0], tf.split(tf.zeros([4]), 2, name="halves")
    scale = v1.placeholder_with_default(2.0, [], name="scale")
    tf.multiply(tf.nn.relu(low, name="hidden"), scale, name="out")
    tf.subtract(*high, name="difference")
    tf.constant([5, 6], name="constant")


GRAPH = graph_of(layers)


def run(config, *feeds, graph=GRAPH, **options):
    return [result.tolist() for result in tfcompile_py.compile(graph, config, backend="numpy", **options)(*feeds)]


@pytest.mark.parametrize(
    ("feeds", "fetches", "arguments", "expected"),
    [
        ([Feed("x", [2])], ["out"], [[-1, 3]], [[0, 6]]),
        ([Feed("x", [2]), Feed("scale")], ["out"], [[-1, 3], 10], [[0, 30]]),
        ([Feed("hidden", [2])], ["out"], [[-1, 3]], [[-2, 6]]),
        ([Feed("halves:1", [2])], ["difference"], [[1, 2]], [[-1, -2]]),
        ([Feed("x", [1]), Feed("hidden", [1])], ["x", "hidden"], [[1], [-2]], [[1], [-2]]),
        ([Feed("unused"), Feed("x", [1])], ["out"], [9, [1]], [[2]]),
        ([], ["constant"], [], [[5, 6]]),
        ([Feed("x", [0])], [Fetch("out", shape=[None], dtype=np.float32)], [[]], [[]]),
    ],
    ids=["shape overrides", "default", "inner", "one output", "fetch a feed", "unused", "constant", "empty"],
)
def test_selection(feeds, fetches, arguments, expected):
    assert run(Config(feeds, fetches), *arguments) == expected


@pytest.mark.parametrize(
    ("feeds", "fetches", "error", "message"),
    [
        ([Feed("x", [2])], ["hiden"], ConfigError, "no node named 'hiden'. Did you mean 'hidden'"),
        ([Feed("X", [2])], ["out"], ConfigError, "feed 'X:0'.* Did you mean 'x'"),
        ([Feed("x", [2])], ["out:1"], ConfigError, r"'out' \(Mul\) has 1 outputs, so none has index 1"),
        ([Feed("x:1", [2])], ["out"], ConfigError, "none has index 1"),
        ([Feed("x", [2], dtype=np.int32)], ["out"], ConfigError, "says int32, but the graph needs float32"),
        ([Feed("x", [2])], [Fetch("out", dtype=np.int32)], ConfigError, "is float32, but the Config says int32"),
        ([Feed("x", [2])], [Fetch("out", shape=[3])], ConfigError, r"has shape \[2\], but the Config says \[3\]"),
        ([], ["out"], UnsupportedError, r"node 'x' \(Placeholder\): it is needed but not fed"),
        ([Feed("x", [2, None])], ["out"], ConfigError, r"open dimensions: 'x' \[2,\?\].* --shape x=2,N"),
        ([Feed("halves:1", [3])], ["difference"], GraphError, r"node 'difference' \(Sub\)"),
    ],
)
def test_config_that_does_not_fit(feeds, fetches, error, message):
    with pytest.raises(error, match=message):
        run(Config(feeds, fetches))


def test_open_sizes_are_fixed_at_each_lowering():
    model = sources.open_model(GRAPH, Config([Feed("x", [None, 2], name="rows")], ["out"]))
    assert [model.lower({key: [n, 2]}).signature.fetches[0].shape for key, n in (("rows", 1), ("x:0", 5))] == [
        (1, 2),
        (5, 2),
    ]
    with pytest.raises(ConfigError, match=r"\[\?,2\], which \[1,3\] does not fit"):
        model.lower({"rows": [1, 3]})
    with pytest.raises(ConfigError, match="Did you mean 'rows'"):
        model.lower({"row": [1, 2]})


def test_large_weights_are_shared_by_all_shapes_and_reach_every_back_end():
    weights = np.random.default_rng(0).standard_normal((600, 500)).astype(np.float32)
    graph = graph_of(lambda: tf.add(v1.placeholder(tf.float32, name="x") @ weights, tf.ones([600, 500])[0], name="y"))
    config = Config([Feed("x", [None, 600])], ["y"])
    model = sources.open_model(graph, config)
    first, second = (model.lower({"x": [rows, 600]}) for rows in (1, 2))
    assert first.module_weights[0] is second.module_weights[0] and len(first.module) < 100_000
    x = np.eye(2, 600, dtype=np.float32)
    for backend in ("numpy", "jax"):
        (y,) = tfcompile_py.compile(graph, config, shapes={"x": [2, 600]}, backend=backend)(x)
        np.testing.assert_array_equal(y, weights[:2] + 1)
    with model.judge() as reference:
        np.testing.assert_array_equal(reference.answer([x])[0], weights[:2] + 1)


def test_a_shape_that_depends_on_a_feed_names_the_feed():
    def graph():
        size = v1.placeholder(tf.int32, name="size")
        x = v1.placeholder(tf.float32, name="x")
        tf.reduce_sum(x, tf.stack([size + tf.size(x)], name="pack"), name="sum")

    with pytest.raises(UnsupportedError, match=r"'sum' .* 'reduction_indices' .* on feed 'size' through 'pack'"):
        run(Config([Feed("size"), Feed("x", [2])], ["sum"]), graph=graph_of(graph))


def test_all_unsupported_nodes_are_reported_together():
    graph = parse_graph(
        node("x", "Placeholder", dtype="DT_FLOAT")
        + node("custom", "MyOp", "x")
        + node("eig", "Eig", "custom", T="DT_FLOAT", Tout="DT_COMPLEX64")
        + node("dead", "MyOtherOp", "x")
        + node("y", "Neg", "eig", T="DT_COMPLEX64")
    )
    with pytest.raises(
        UnsupportedError, match=r"(?s)^2 nodes .*'custom' \(MyOp\).*'eig' \(Eig\).*feed 'eig:0' instead"
    ):
        run(Config([Feed("x", [2, 2])], ["y"]), graph=graph)


def test_a_decoder_names_the_tensor_to_feed_instead():
    def graph():
        image = tf.io.decode_jpeg(tf.io.decode_base64(v1.placeholder(tf.string, name="file")), name="image")
        tf.cast(image, tf.float32, name="y")

    for feeds in ([Feed("file")], []):
        with pytest.raises(UnsupportedError, match="feed 'image:0' instead"):
            run(Config(feeds, ["y"]), graph=graph_of(graph))
    assert run(Config([Feed("image", [1, 1, 1])], ["y"]), [[[3]]], graph=graph_of(graph)) == [[[[3.0]]]]


def test_reference_runs_channels_first_graphs():
    def graph():
        x = v1.placeholder(tf.float32, name="x")
        summed = tf.nn.conv2d(x, np.ones((1, 1, 2, 1), np.float32), 1, "VALID", data_format="NCHW", name="sum")
        tf.nn.avg_pool2d(summed, 2, 2, "VALID", data_format="NCHW", name="y")

    x = np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2)
    with sources.open_model(graph_of(graph), Config([Feed("x", x.shape)], ["y"])).judge() as reference:
        assert reference.answer([x])[0].tolist() == [[[[7]]]]
        assert reference.observe([x])["sum"][0].tolist() == [[[[4, 6], [8, 10]]]]


def test_models_whose_functions_share_names():
    def graph(factor):
        step = tf.function(lambda x: tf.while_loop(lambda v: v < 50.0, lambda v: [v * factor], [x])[0])
        with tf.Graph().as_default() as built:
            tf.identity(step(v1.placeholder(tf.float32, [], name="x")), name="y")
        text = str(built.as_graph_def())
        for number, function in enumerate(sorted(f.signature.name for f in built.as_graph_def().library.function)):
            text = text.replace(f'"{function}"', f'"function_{number}"')
        return parse_graph(text)

    config = Config([Feed("x")], ["y"])
    assert [run(config, 1, graph=graph(factor)) for factor in (2.0, 3.0, 2.0)] == [[64], [81], [64]]
