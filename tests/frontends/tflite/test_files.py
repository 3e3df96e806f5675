"""Opening .tflite files: ports, Configs, shapes, damage, and the way to a C program."""

import pickle
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import tfcompile_py
from tests.support import tflite_cases
from tests.support.building import EXAMPLES, command_line, needs, run
from tests.support.tflite_files import File, assert_close, assert_matches, litert
from tfcompile_py import Config, ConfigError, Feed, Fetch, GraphError, Limits
from tfcompile_py.frontends.protocol import Opening
from tfcompile_py.frontends.tflite import open_sources
from tfcompile_py.frontends.tflite.ops import RULES
from tfcompile_py.frontends.tflite.ops.kinds import KINDS
from tfcompile_py.interpreter import measures

MANUAL = Path(__file__).parents[3] / "docs" / "tflite.md"


def classifier(kind="qint8"):
    """Its reshape takes the batch from its input's shape, as converted models do."""
    g = File().graph(kind)
    image, kernel = g.x(1, 4, 4, 2, name="serving_default_image:0"), g.weights(3, 3, 3, 2, axis=0)
    features = g.tensor(name="conv/Relu;conv/BiasAdd")
    g.inner("CONV_2D", image, kernel, g.bias(3, image, kernel), out=[features], options="Conv2D", strideH=2, strideW=2)
    shape = g.inner("SHAPE", features, out="int32", outType=2)
    batch = g.inner("STRIDED_SLICE", shape, [0], [1], [1], out="int32", shrinkAxisMask=1)
    sizes = g.inner("PACK", batch, g.const(-1), out="int32", valuesCount=2)
    rows = g.inner("RESHAPE", features, sizes, out=[g.tensor((1, 12), name="flat:0_int8")])
    scores = g.tensor((1, 5), q={"qint8": (0.125, -3)}.get(kind), name="StatefulPartitionedCall:0")
    g.op("FULLY_CONNECTED", rows, g.weights(5, 12), None, out=[scores], options="FullyConnected")
    g.file.signature("serving_default", g, ["image"], ["scores"])
    return g


def saved(graph, folder, name="model.tflite"):
    (folder / name).write_bytes(graph.file.content())
    return folder / name


def interpreted(graph, *config, **options):
    return tfcompile_py.compile(graph.file.content(), *config, backend="numpy", **options)


def test_ports_follow_the_subgraph_and_are_named_by_the_signature():
    g = File().graph()
    z, a = g.x(2, name="z:0"), g.x(3, name="a")
    g.stored.outputs = [a, g.inner("NEG", z), a, g.c(2)]
    model = assert_matches(g)
    assert [port.name for port in (*model.feeds, *model.fetches)] == ["z", "a", "a", "t2", "a_2", "t3"]
    g.file.signature("f", g, ["second", "first"], "wxyz")
    assert [port.name for port in assert_matches(g, signature="f").feeds] == ["second", "first"]
    with pytest.raises(ConfigError, match=r"no signature 'g'\. It has: f"):
        interpreted(g, signature="g")


def test_scales_survive_saving_and_pickling(tmp_path):
    model = assert_matches(classifier(), steps=1, backend="native")
    model.save(tmp_path / "out")
    for each in model, tfcompile_py.load(tmp_path / "out"), pickle.loads(pickle.dumps(model)):
        assert [(port.scale, port.zero_point) for port in each.fetches] == [(0.125, -3)]
    assert [port.scale for port in interpreted(classifier("float32")).feeds] == [None]


@needs("cc")
def test_the_manuals_c_program_runs(tmp_path, monkeypatch):
    saved(graph := classifier(), tmp_path)
    (tmp_path / "examples").symlink_to(EXAMPLES)
    assert f"```c\n{(EXAMPLES / 'classify.c').read_text()}```" in MANUAL.read_text()
    compiling, *others = re.search(r"```sh\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1].splitlines()
    assert "\n".join([compiling, *others]) in (EXAMPLES.parent / "README.md").read_text()
    monkeypatch.chdir(tmp_path)
    assert not command_line(*compiling.split()[1:])
    printed = run("sh", "-c", " && ".join(others), cwd=tmp_path)
    stored = graph.stored.tensors[graph.stored.inputs[0]].quantization
    (want,) = litert(graph.file.content())(
        np.full((1, 4, 4, 2), round(0.5 / stored.scale[0]) + stored.zeroPoint[0], "i1")
    )
    np.testing.assert_allclose(np.array(printed.split(), float), (want[0] + 3.0) * 0.125, atol=0.126)


def test_the_manual_lists_every_operator():
    rows = [line for line in MANUAL.read_text().splitlines() if line.startswith("| ")]
    assert set(re.findall(r"`(\w+)`", "".join(rows))) == {name.split()[-1] for name in RULES}


def test_inspect_shows_scales_and_operators_and_writes_a_config(tmp_path, capsys):
    graph, config = classifier(), tmp_path / "ports.pbtxt"
    assert not command_line("inspect", saved(graph, tmp_path), "--shape", "image=2,4,4,2", "--write_config", config)
    shown = " ".join(capsys.readouterr().out.split())
    assert "serving_default (image) -> (scores)" in shown
    assert re.search(r"scores int8\[2,5\] #\d+ scale 0.125, zero point -3", shown)
    assert all(part in shown for part in ("CONV_2D=1", "Parameters: 117", "FLOPs", "Every node compiles"))
    model = interpreted(graph, config)
    assert [(port.name, port.shape) for port in (*model.feeds, *model.fetches)] == [
        ("image", (2, 4, 4, 2)),
        ("scores", (2, 5)),
    ]


def test_inspect_describes_a_file_that_does_not_compile(tmp_path, capsys):
    g = File().graph()
    g.op("FlexErf", g.x(3, name="x"))
    assert not command_line("inspect", saved(g, tmp_path))
    assert re.search(r"x +float32\[3\].*FlexErf=1.*does not compile.*FlexErf", capsys.readouterr().out, re.DOTALL)


def test_no_framework_is_imported(tmp_path):
    script = "import sys, tfcompile_py; tfcompile_py.compile(sys.argv[1], backend='numpy'); print(*sys.modules)"
    modules = run(sys.executable, "-c", script, saved(classifier(), tmp_path, "any name.bin")).split()
    assert "tfcompile_py.frontends.tflite.reader" in modules
    assert not {"tensorflow", "ai_edge_litert"} & set(modules)


@pytest.mark.parametrize("key", ["image", "serving_default_image", "serving_default_image:0"])
def test_shapes_can_be_changed(key):
    graph = classifier("float32")
    images = graph.draw((11, 3, 4, 2), "float32", (-1, 1))
    (want,) = litert(graph.file.content())(images)
    model = interpreted(graph, shapes={key: [(11, 3, 4, 2), (1, 4, 4, 2)]})
    assert_close(model(images)[0], want)
    assert model(*graph.feeds)[0].shape == (1, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"image": [1, 9, 9, 2]}}, r"not work at the given shapes: FULLY_CONNECTED .* 'image' \[1,4,4,2\]"),
        ({"shapes": {"image": [4, 4]}}, r"has shape \[1,4,4,2\], which \[4,4\] does not fit"),
        ({"shapes": {"x": [1]}}, "no feed named 'x'. The feeds are: image"),
        ({"tags": "serve"}, "takes no tags"),
        ({"config": Config([], ["#3"]), "signature": "serving_default"}, "give only one"),
        ({"config": Config([], ["conv/Relu;conv/Bias"])}, r"Did you mean 'conv/Relu;conv/BiasAdd' \('#2'\)"),
        ({"config": Config([Feed("#1")], ["#2"])}, "need the input 'serving_default_image:0', which is not fed"),
        ({"config": Config([], [Fetch("#2", dtype=np.float32)])}, "is int8, but the Config says float32"),
        ({"config": Config([], [Fetch("#2", shape=[7])])}, r"has shape \[1,2,2,3\], but the Config says \[7\]"),
    ],
)
def test_options_that_do_not_fit_are_named(options, message):
    with pytest.raises(ConfigError, match=message):
        interpreted(classifier(), **options)


def test_the_error_for_a_size_that_is_left_open_gives_the_flag(tmp_path, capsys):
    g, x = File().graph(), np.float32([[[[1], [3], [7]]]])
    window = {"filterHeight": 1, "filterWidth": 2, "strideH": 1, "strideW": 1, "padding": 1}
    g.op("AVERAGE_POOL_2D", g.x(1, 1, 1, 1, name="a b", shapeSignature=[-1, 1, -1, 1]), options="Pool2D", **window)
    assert not command_line("inspect", path := saved(g, tmp_path))
    assert "Open shapes were tried as a b [1,1,1,1]" in capsys.readouterr().out
    assert command_line(path)
    flag = re.search(r"--shape .*=\S+", capsys.readouterr().err.partition("(shapes=")[0])[0].replace("N", "3")
    assert not command_line(path, *shlex.split(flag), "--out_dir", tmp_path / "out")
    assert tfcompile_py.load(tmp_path / "out")(x)[0].ravel().tolist() == [2, 5]


def test_a_config_selects_any_tensor():
    graph = classifier()
    flat = f"#{[tensor.name for tensor in graph.stored.tensors].index('flat:0_int8')}"
    (want,) = interpreted(graph)(*graph.feeds)
    features, rows = interpreted(graph, Config([], ["conv/Relu;conv/BiasAdd", flat]))(*graph.feeds)
    np.testing.assert_array_equal(features.reshape(1, 12), rows)
    for feed in Feed(flat, name="rows"), Feed(flat, [1, 12], name="rows"):
        tail = interpreted(graph, Config([feed], ["StatefulPartitionedCall"]))
        np.testing.assert_array_equal(tail(rows=rows)["scores"], want)


def test_a_config_avoids_an_unsupported_operator():
    g = File().graph()
    odd = g.inner(
        "FlexErf", g.inner("NEG", g.x(3), out=[g.tensor((3,), name="before")]), out=[g.tensor((3,), name="after")]
    )
    g.op("ABS", odd, out=[g.tensor(name="y")])
    with pytest.raises(tfcompile_py.UnsupportedError, match="A Config can feed the tensors after these, or fetch"):
        interpreted(g)
    np.testing.assert_array_equal(interpreted(g, Config([], ["before"]))(*g.feeds)[0], -g.feeds[0])
    assert tfcompile_py.verify(g.file.content(), Config([Feed("after")], ["y"])).ok


def test_an_ambiguous_name_is_settled_by_number():
    g = File().graph()
    g.op("NEG", g.x(3, name="x"), out=[g.tensor(name="x:0")])
    with pytest.raises(ConfigError, match="'#0' for 'x' or '#1' for 'x:0'"):
        interpreted(g, Config([], ["x"]))
    np.testing.assert_array_equal(interpreted(g, Config([], ["#1"]))(*g.feeds)[0], -g.feeds[0])


def test_data_after_the_flatbuffer_is_read():
    g = File().graph()
    g.op("ADD", g.x(3), g.c(3))
    want, buffer = interpreted(g)(*g.feeds)[0], g.file.model.buffers[1]
    data, buffer.data, buffer.offset, buffer.size = buffer.data.tobytes(), None, 4096, 12
    content = g.file.content().ljust(4096, b"\0") + data
    np.testing.assert_array_equal(tfcompile_py.compile(content, backend="numpy")(*g.feeds)[0], want)
    with pytest.raises(GraphError, match="truncated"):
        tfcompile_py.compile(content[:-1], backend="numpy")


def test_verify_names_the_operator_that_differs(monkeypatch):
    from tfcompile_py.frontends.tflite.ops import elementwise

    g = File().graph()
    g.op("ABS", g.inner("SIN", g.inner("NEG", g.x(9)), out=[g.tensor(name="wave")]))
    monkeypatch.setitem(elementwise._UNARY, "SIN", "cosine")
    assert "first node that differs is 'wave'" in str(tfcompile_py.verify(g.file.content()))


@pytest.mark.parametrize("kind", ["float32", "qint8", "quint8", "qint16"])
def test_the_judge_allows_for_rounding_of_integers_and_no_more(kind):
    graph = classifier(kind)
    source = open_sources(Opening(graph.file.content()))[""]
    with source.judge(source.lower()) as judge:
        (want,), (slack,) = judge.answer(graph.feeds), judge.slack(graph.feeds)
    assert (slack == 0) == (kind == "float32")
    assert measures.agree(want + 1, want, slack) == (kind != "float32")
    assert not measures.agree(want + 100, want, slack)


def test_verify_passes_a_quantized_file_that_rounds_differently():
    g = File().graph("qint8")
    g.op("HARD_SWISH", g.x(999), to=(-1, 4))
    report = tfcompile_py.verify(g.file.content())
    assert report.ok, report
    assert [comparison.absolute for comparison in report.comparisons] == [1, 1]


def test_a_config_finds_the_file_beside_it(tmp_path):
    saved(graph := classifier(), tmp_path)
    (tmp_path / "model.pbtxt").write_text(Config([], ["#2"]).to_text())
    assert tfcompile_py.compile(config=tmp_path / "model.pbtxt", backend="numpy")(*graph.feeds)[0].shape == (1, 2, 2, 3)


def test_verify_asks_for_litert_if_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    with pytest.raises(tfcompile_py.UnsupportedError, match="pip install ai-edge-litert"):
        tfcompile_py.verify(classifier("float32").file.content())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda g: setattr(g.file.model, "version", 9), "schema has version 9"),
        (lambda g: setattr(g.file.model, "subgraphs", []), "refers to subgraph 0"),
        (lambda g: g.stored.operators.reverse(), "is used, but has no data and is not computed before"),
        (lambda g: g.stored.operators.append(g.stored.operators[0]), "given a value twice"),
        (lambda g: g.stored.operators[0].inputs.append(99), "refers to tensor 99"),
        (
            lambda g: g.stored.tensors[1].shape.append(2),
            "tensor 't1': its shape needs 108 bytes of data, and it has 54",
        ),
        (lambda g: g.stored.tensors[1].quantization.scale.append(1.0), "zero points that do not fit"),
        (lambda g: setattr(g.stored.tensors[0].quantization, "scale", [np.nan]), "negative or not finite"),
        (lambda g: setattr(g.stored.tensors[0], "shape", [1, 4, 4, 5]), r"CONV_2D .* int8\[1,4,4,5\]"),
        (lambda g: setattr(g.stored.operators[0].builtinOptions, "strideW", 0), "strides must be positive"),
    ],
)
def test_inconsistencies_are_named(tmp_path, damage, message):
    damage(graph := classifier())
    with pytest.raises(GraphError, match=rf"model\.tflite is .*{message}"):
        tfcompile_py.compile(saved(graph, tmp_path), backend="numpy")


def test_a_truncated_file_is_refused():
    content = classifier().file.content()
    for size in range(8, len(content) - 32, 7):  # It ends in a name.
        with pytest.raises(GraphError, match="truncated"):
            tfcompile_py.compile(content[:size], backend="numpy")


@pytest.mark.parametrize("rounds", [2, pytest.param(10, marks=pytest.mark.slow)])
def test_a_mutated_file_runs_or_gets_one_of_our_errors(rounds):
    random, limits = np.random.default_rng(rounds), Limits(tensor_bytes=1 << 20, nodes=5000)
    outcomes = set()
    for case in tflite_cases.CASES * rounds:
        kinds = [kind for kind in KINDS[case.name] if case.suits(kind)]
        case.build(graph := File().graph(random.choice(kinds)), case.name)
        content = bytearray(graph.file.content())
        for place in random.integers(2, len(content) // 4, 2):
            content[4 * place + random.choice([0, 0, 0, 3])] = random.choice([0, 1, 2, 3, 7, 255])
        try:
            model = tfcompile_py.compile(bytes(content), backend="numpy", limits=limits)
        except tfcompile_py.Error as error:
            outcomes.add(type(error))
        else:
            results = model(*(np.zeros(port.shape, port.dtype) for port in model.feeds))
            assert [result.shape for result in results] == [port.shape for port in model.fetches], case.name
            outcomes.add(None)
    assert outcomes >= {None, GraphError, tfcompile_py.UnsupportedError}
