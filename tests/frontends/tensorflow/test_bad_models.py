"""Files and graphs that are wrong, too large or unsafe each get one clear error."""

from pathlib import Path

import numpy as np
import pytest

import tfcompile_py
from tests.support import sources
from tests.support.tf1 import graph_of, node, parse_graph, tf, v1
from tfcompile_py import Config, Feed, Limits
from tfcompile_py.errors import ConfigError, GraphError, LimitError, UnsupportedError

CONFIGS = Path(__file__).parents[3] / "configs"
TEXT = (CONFIGS / "gather.graph.pbtxt").read_bytes()
BINARY = parse_graph(TEXT).SerializeToString()
CONFIG = Config([Feed("x", [2])], ["y"])
X = node("x", "Placeholder", dtype="DT_FLOAT")
FLOAT = {"T": "DT_FLOAT"}


def lower(text, config=CONFIG, **options):
    return sources.open_model(parse_graph(X + text) if isinstance(text, str) else text, config, **options).lower()


def const(name, fields, *shape, dtype="DT_FLOAT"):
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    return node(name, "Const", dtype=dtype, value=f"tensor {{ dtype: {dtype} tensor_shape {{ {dims} }} {fields} }}")


def function(name, callee, calls=1):
    """Write a function that calls `callee` some times in a row."""
    inputs = ["a", *(f"call{i}:{'y' if callee == 'Neg' else 'b'}:0" for i in range(calls))]
    attrs = FLOAT if callee == "Neg" else {}
    body = "".join(node(f"call{i}", callee, inputs[i], **attrs).replace("node", "node_def", 1) for i in range(calls))
    arguments = 'input_arg { name: "a" type: DT_FLOAT } output_arg { name: "b" type: DT_FLOAT }'
    return f'function {{ signature {{ name: "{name}" {arguments} }} {body} ret {{ key: "b" value: "{inputs[-1]}" }} }}'


def nested_calls(depth, calls=1):
    functions = [function(f"f{level}", f"f{level - 1}" if level else "Neg", calls) for level in range(depth)]
    return node("y", f"f{depth - 1}", "x") + f"library {{ {' '.join(functions)} }}"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g.pb", BINARY),
        ("g.pbtxt", b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n").replace(b"  ", b"\t").rstrip()),
        ("mon réseau.pb.txt", TEXT.replace(b"{", b"<").replace(b"}", b">")),
        ("g.textproto", TEXT),
        ("no extension", BINARY),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_graphs_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    model = tfcompile_py.compile(tmp_path / name, CONFIGS / "gather.pbtxt", backend="numpy")
    assert model([1, 2, 3, 4], [1, 3])[0].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "g.pbtxt",
            (CONFIGS / "gather.pbtxt").read_bytes(),
            "is a Config, not a graph. Are the graph and the Config swapped",
        ),
        ("g.pb", b"\x12\x05\n\x03\n\x01y", "is a Config, not a graph"),
        ("g.pb", TEXT, "holds a text GraphDef, but its name says binary"),
        ("g.pbtxt", BINARY, "holds a binary GraphDef, but its name says text"),
        ("g.pb", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        ("g.pb", BINARY[:-7], "truncated"),
        ("g.pbtxt", TEXT[:-20], r"g\.pbtxt:\d+:\d+: .*truncated"),
        ("g.pbtxt", TEXT.replace(b'op: "Const"', b'opp: "Const"'), r'g\.pbtxt:14:3: .*no field named "opp"'),
        ("g.pb", b"", "is empty"),
        ("g.pbtxt", b"# Nothing yet.\n", "has no nodes"),
        ("g.tflite", b"\x1c\0\0\0TFL3" + bytes(32), "truncated or damaged"),
        ("g.onnx", b"\x08\x08\x12\x07pytorch", "ONNX"),
        ("g.pb", b"\x08\x08\x12\x07pytorch", "ONNX"),
        ("g.h5", b"\x89HDF\r\n\x1a\n", "truncated or damaged"),
        ("g.keras", b"\x89HDF\r\n\x1a\n", "truncated or damaged"),
        ("g.keras", b"PK\x03\x04" + bytes(40), "truncated Keras model"),
        ("model.ckpt.index", bytes(range(1, 60)), "part of a checkpoint"),
        ("g.pbtxt", b"node { attr { value { " + b"func { attr { value { " * 2000, "too deeply"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_mix_ups_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(GraphError, match=message):
        sources.open_model(tmp_path / name, CONFIG)


def test_missing_file_and_missing_config(tmp_path):
    with pytest.raises(GraphError, match=r"cannot read .*absent\.pb: No such file"):
        sources.open_model(tmp_path / "absent.pb", CONFIG)
    with pytest.raises(ConfigError, match="has no signatures, so a Config must say"):
        sources.open_model(CONFIGS / "gather.graph.pbtxt")


ADD_C = node("y", "Add", "x", "c", **FLOAT)
POOL = {"ksize": "list { i: [1, 1, 1, 1] }", "padding": 's: "SAME"', **FLOAT}
BAD_GRAPHS = {
    "'[ay]' .* and '[ay]' need each other": node("a", "Neg", "y", **FLOAT) + node("y", "Add", "x", "a", **FLOAT),
    "'y' .* and 'y' need each other": node("y", "Neg", "x", "^y", **FLOAT),
    "input 'xx', but the graph has no such node. Did you mean 'x'": node("y", "Neg", "xx", **FLOAT),
    "reads 'x:1', but node 'x' has no such output": node("y", "Neg", "x:1", **FLOAT),
    "2 nodes named 'y'": node("y", "Neg", "x", **FLOAT) * 2,
    "has 1 inputs, but takes 2": node("y", "Add", "x", **FLOAT),
    "attribute 'T' is missing": node("a", "Neg", "x") + node("y", "Neg", "a", **FLOAT),
    "attribute 'alpha' must be of type float": node("y", "LeakyRelu", "x", alpha="i: 1", **FLOAT),
    "takes int32 for 'x', but 'x' is float32": node("y", "Neg", "x", T="DT_INT32"),
    "'strides' must be positive": node("y", "MaxPool", "x", strides="list { i: [1, 0, 1, 1] }", **POOL),
    r"'y' \(MaxPool\).*rank 4": node("y", "MaxPool", "x", strides="list { i: [1, 1, 1, 1] }", **POOL),
    r"holds 4 bytes, but float32\[2\] takes 8": const("c", r'tensor_content: "\0\0\0\0"', 2) + ADD_C,
    r"holds 3 values, but float32\[2\] has 2": const("c", "float_val: [1, 2, 3]", 2) + ADD_C,
    r"invalid shape \[-2\]": const("c", "", -2) + ADD_C,
    "function '[fg]' is recursive": node("y", "f", "x") + f"library {{ {function('f', 'g')} {function('g', 'f')} }}",
    "calls 'f', which the graph does not define": node(
        "y",
        "PartitionedCall",
        "x",
        f='func { name: "f" }',
        Tin="list { type: DT_FLOAT }",
        Tout="list { type: DT_FLOAT }",
    ),
    r"needs a function \(\) -> \(float32\), but 'f' is \(float32\) -> \(float32\)": node(
        "y", "PartitionedCall", f='func { name: "f" }', Tin="list {}", Tout="list { type: DT_FLOAT }"
    )
    + f"library {{ {function('f', 'Neg')} }}",
    "'y'": node("y", "Exit", "x", **FLOAT),
}


@pytest.mark.parametrize("message", BAD_GRAPHS)
def test_bad_graph(message):
    with pytest.raises(GraphError, match=message):
        lower(BAD_GRAPHS[message])


@pytest.mark.parametrize("inside_function", [False, True])
@pytest.mark.parametrize("effect", ["write", "read", "print", "python", "save"])
def test_outside_effects_are_refused_and_never_run(tmp_path, effect, inside_function):
    trace = tmp_path / "trace"
    effects = {
        "write": lambda: tf.io.write_file(str(trace), "text"),
        "read": lambda: tf.io.read_file(str(trace)),
        "print": lambda: tf.print("text", output_stream=f"file://{trace}"),
        "python": lambda: tf.numpy_function(lambda: trace.touch() or np.float32(1), [], tf.float32, stateful=False),
        "save": lambda: tf.raw_ops.Save(filename=str(trace), tensor_names=["a"], data=[1.0]),
    }

    def negate(x):
        with tf.control_dependencies([effects[effect]()]):
            return -x

    def graph():
        tf.identity(
            (tf.function(negate) if inside_function else negate)(v1.placeholder(tf.float32, name="x")), name="y"
        )

    for run in (tfcompile_py.compile, tfcompile_py.verify):
        with pytest.raises(UnsupportedError, match=r"(uses files|runs Python code), so it is never run"):
            run(graph_of(graph), CONFIG)
    assert not trace.exists()


def test_network_ops_are_refused():
    attrs = {key: 's: "unset"' for key in ("tensor_name", "send_device", "recv_device")}
    with pytest.raises(UnsupportedError, match="uses the network"):
        lower(node("y", "Recv", tensor_type="DT_FLOAT", send_device_incarnation="i: 0", **attrs))


TERA = [1 << 19, 1 << 19]
HUGE = {
    "fill": lambda x: tf.fill(TERA, 1.0),
    "range": lambda x: tf.cast(tf.range(1 << 38, dtype=tf.int64), tf.float32),
    "tile": lambda x: tf.tile([[1.0]], TERA),
    "pad": lambda x: tf.pad([[1.0]], [TERA, TERA]),
    "one_hot": lambda x: tf.one_hot(tf.zeros([1 << 10], tf.int32), 1 << 30),
    "random": lambda x: tf.random.uniform(TERA),
    "broadcast feed": lambda x: tf.broadcast_to(x, [*TERA, 2]),
    "overflow": lambda x: tf.fill([1 << 30] * 2, 1.0) * tf.fill([4, 1, 1], x[0]),
    "in a branch": lambda x: tf.cond(x[0] > 0, lambda: tf.reduce_max(tf.fill(TERA, 1.0)), lambda: x[1]),
    "deciding a shape": lambda x: tf.fill([tf.cast(tf.reduce_max(tf.fill(TERA, 2.0)), tf.int32)], x[0]),
    "a bound": lambda x: tf.ones([tf.minimum(tf.cast(x[0], tf.int32), 1 << 19), 1 << 19]),
}


@pytest.mark.parametrize("name", HUGE)
def test_a_small_graph_cannot_ask_for_a_terabyte(name):
    def graph():
        x = v1.placeholder(tf.float32, [2], name="x")
        tf.add(tf.reduce_sum(HUGE[name](x)), x, name="y")

    with pytest.raises(LimitError, match="--max_tensor_bytes"):
        lower(graph_of(graph))


@pytest.mark.parametrize(
    ("text", "config", "flag"),
    [
        (const("c", "float_val: 1", *TERA) + ADD_C, CONFIG, "tensor_bytes"),
        (const("c", "float_val: 1", 1 << 62, 1 << 62, 0) + ADD_C, CONFIG, "tensor_bytes"),
        (node("y", "Neg", "x", **FLOAT), Config([Feed("x", [1 << 62, 1 << 62])], ["y"]), "tensor_bytes"),
        (
            "".join(const(name, "float_val: [1, 2]", 1 << 28) for name in "abc")
            + node("y", "AddN", *"abc", N="i: 3", **FLOAT),
            CONFIG,
            "weight_bytes",
        ),
        (nested_calls(40, calls=2), CONFIG, "nodes"),
        (nested_calls(2000), CONFIG, "depth"),
    ],
    ids=["constant", "empty constant", "feed", "constants", "doubling calls", "deep calls"],
)
def test_default_limits(text, config, flag):
    with pytest.raises(LimitError, match=f"--max_{flag}"):
        lower(text, config)


@pytest.mark.parametrize(("limit", "enough"), [("tensor_bytes", 8), ("weight_bytes", 8), ("nodes", 12), ("depth", 3)])
def test_limits_can_be_moved(limit, enough):
    text = const("c", "float_val: [1, 2]", 2) + nested_calls(3).replace('input: "x"', 'input: "c"')
    assert lower(text, limits=Limits(**{limit: enough})).signature.fetches[0].shape == (2,)
    with pytest.raises(LimitError, match=f"--max_{limit}"):
        lower(text, limits=Limits(**{limit: enough // 2}))


@pytest.mark.slow
def test_a_chain_of_20000_nodes():
    graph = parse_graph(X)
    for number in range(20_000):
        name, previous = f"n{number}", graph.node[-1].name
        graph.node.add(name=name, op="Add", input=[previous, "x"]).attr["T"].type = tf.float32.as_datatype_enum
    model = tfcompile_py.compile(graph, Config(CONFIG.feeds, [name]), backend="numpy")
    assert model([1, -2])[0].tolist() == [20_001, -40_002]
