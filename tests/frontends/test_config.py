"""Configs as people write and save them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

from tfcompile_py.errors import ConfigError
from tfcompile_py.frontends.config import Config, Feed, Fetch, Variable, read_config
from tfcompile_py.frontends.files import find_graph, input_files, model_name

CONFIGS = Path(__file__).parents[2] / "configs"
TEXT = """feed {
  id { node_name: "x" output_index: 1 }
  shape { dim { size: -1 } dim { size: 3 } }
  name: "in"
  type: DT_INT32
}
feed { id { node_name: "scalar" } }
fetch { id { node_name: "y" } }
variable { node_name: "v" shape { dim { size: 2 } } type: DT_HALF readonly: true }
"""
CONFIG = Config(
    [Feed("x:1", [None, 3], name="in", dtype=np.int32), Feed("scalar")],
    ["y"],
    [Variable("v", [2], "float16", readonly=True)],
)
FETCH = 'fetch { id { node_name: "y" } }'


def read(tmp_path, content, name="model.pbtxt"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_config(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.replace("\n", "\r\n"),
        ("# note\n" + TEXT).replace("\n", "\r"),
        "\ufeff" + TEXT,
        "# Café\n" + TEXT.replace("\n", "  # note\n"),
        TEXT.replace("  ", "\t"),
        TEXT.replace("{", "<").replace("}", ">"),
        TEXT.replace("dim { size: -1 } dim { size: 3 }", "dim: [{size: -1}, {size: 3}]"),
        TEXT.rstrip(),
        TEXT.replace('"x" output_index: 1', '"x:1"').replace('"y"', "'y:0'"),
        CONFIG.to_text(),
    ],
    ids=["clean", "crlf", "cr", "bom", "comments", "tabs", "angles", "list", "no newline", "tensor names", "our own"],
)
def test_spellings_give_the_same_config(tmp_path, text):
    assert read(tmp_path, text) == CONFIG


@pytest.mark.parametrize("name", ["a.pb.txt", "a.txtpb", "a.textproto", "A.PBTXT", "mon modèle.pbtxt"])
def test_text_file_names(tmp_path, name):
    assert read(tmp_path, TEXT, name) == CONFIG


def test_tensorflows_own_message_and_its_binary_form(tmp_path):
    from tests.support.tf1 import tf  # noqa: F401, I001
    from tensorflow.compiler.tf2xla import tf2xla_pb2

    message = text_format.Parse(TEXT, tf2xla_pb2.Config())
    assert read_config(message) == CONFIG
    assert read(tmp_path, message.SerializeToString(), "model.config.pb") == CONFIG


def test_reading_imports_no_tensorflow():
    code = "import sys, tfcompile_py.frontends.config as c; c.read_config(sys.argv[1]); "
    code += "sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, CONFIGS / "gather.pbtxt"], check=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('feed { id { node_name: "x" } }', "at least one fetch"),
        ("fetch { }", "a fetch has no node name"),
        ('fetch { id { node_name: "y" output_index: -1 } }', "index of 0 or more"),
        ('fetch { id { node_name: "y:1" output_index: 2 } }', "give only one"),
        ('fetch { id { node_name: "^y" } }', "'node' or 'node:index'"),
        (FETCH + FETCH.replace('"y"', '"y:0"'), "fetch 'y:0' is listed 2 times"),
        (FETCH + 'feed { id { node_name: "x" } }' * 2, "feed 'x:0' is listed 2 times"),
        ('fetch { id { node_name: "a" } name: "n" } fetch { id { node_name: "b" } name: "n" }', "'n' is used 2 times"),
        ('fetch { id { node_name: "a" } name: "n" } fetch { id { node_name: "b" } name: "n_data" }', "would clash"),
        ('fetch { id { node_name: "y" } name: "1st" }', "not start with a digit"),
        (FETCH + 'variable { node_name: "v" name: "a/b" }', "must be letters"),
        (FETCH + 'variable { node_name: "v" }' * 2, "variable 'v' is listed 2 times"),
        (FETCH + 'variable { node_name: "v" shape { dim { size: -1 } } }', "fully known"),
        (FETCH + 'feed { id { node_name: "x" } shape { dim { size: -2 } } }', "negative size"),
        (FETCH + 'feed { id { node_name: "x" } type: DT_STRING }', "'DT_STRING' is not one of"),
        (FETCH + '\nfeed { id { node: "x" } }', r"model.pbtxt:2:13: .* no field named \"node\""),
        (FETCH + "\nfeed { shape { dim { size: 99999999999999999999 } } }", "model.pbtxt:2:28: "),
        (TEXT[:40], "truncated"),
        ("", "is empty"),
        (TEXT.encode("utf-16"), "UTF-16"),
        (f"{FETCH}\n# café".encode("latin-1"), "model.pbtxt:2: this is not UTF-8"),
        (
            (CONFIGS / "gather.graph.pbtxt").read_text(),
            "is a GraphDef, not a Config. Are the graph and the Config swapped",
        ),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_bad_config(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        read(tmp_path, text)


def test_text_named_as_binary(tmp_path):
    with pytest.raises(ConfigError, match=r"holds a text Config.*\.pbtxt"):
        read(tmp_path, TEXT, "model.pb")


def test_a_feed_and_a_fetch_may_share_a_name():
    config = Config([Feed("x", name="n")], [Fetch("b:1", name="n"), "a", "b"])
    assert config.fetch_nodes == ["a", "b"]


@pytest.mark.parametrize(
    "build",
    [lambda: Feed("x", 4), lambda: Feed("x", [1.5]), lambda: Feed("x", dtype="text"), lambda: Config(["x"], ["y"])],
)
def test_bad_python_values(build):
    with pytest.raises(ConfigError):
        build()


@pytest.mark.parametrize(
    ("config", "graph"),
    [
        ("net.pbtxt", "net.pb"),
        ("net.pbtxt", "net.graph.pbtxt"),
        ("net.config.pbtxt", "net.pbtxt"),
        ("net.v2.config.pb", "net.v2.pb"),
        ("config.pbtxt", "graph.pb"),
        ("net.txtpb", "net/saved_model.pb"),
    ],
)
def test_graph_is_found_beside_its_config(tmp_path, config, graph):
    (tmp_path / graph).parent.mkdir(exist_ok=True)
    (tmp_path / graph).touch()
    (tmp_path / config).touch()
    assert find_graph(tmp_path / config) == tmp_path / graph


def test_a_missing_graph_lists_the_names_tried(tmp_path):
    with pytest.raises(ConfigError, match="does not exist"):
        find_graph(tmp_path / "net.pbtxt")
    (tmp_path / "net.pbtxt").touch()
    with pytest.raises(ConfigError, match=r"tried net\.pb, .*net\.graph\.pbtxt"):
        find_graph(tmp_path / "net.pbtxt")


def test_input_files_of_a_saved_model(tmp_path):
    folder = tmp_path / "net [1]"
    (folder / "variables").mkdir(parents=True)
    names = [
        "saved_model.pb",
        "variables/variables.index",
        *(f"variables/variables.data-0000{i}-of-00002" for i in (0, 1)),
    ]
    for name in names:
        (folder / name).touch()
    assert input_files(folder, CONFIG) == input_files(folder / names[0]) == [folder / name for name in names]
    assert model_name(folder) == model_name(folder / names[0]) == "net [1]"
