"""Static lookup tables, in memory and in files, against the objects that they came from."""

import re
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tfcompile_py
from tests.support import sources
from tests.support.building import command_line
from tests.support.tf1 import tf, tf1_graph, v1
from tfcompile_py import Config, Feed
from tfcompile_py.errors import GraphError, UnsupportedError
from tfcompile_py.frontends.tensorflow.loading import load_source

VOCABULARY = [12, 36, -1138, 42, 2**40 + 1, 7]
IDS = np.array([[12, 0, 2**40 + 1], [42, 42, 1], [-1, -1138, -7], [2**63 - 1, -(2**63), 7]], np.int64)
ROWS = tf.TensorSpec([None, 3], tf.int64)


def compile_numpy(*arguments, **options):
    return tfcompile_py.compile(*arguments, backend="numpy", **options)


def static_table(keys, values, default):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


def assert_agree(model, function, *arguments):
    for result, expected in zip(model(*arguments), tf.nest.flatten(function(*arguments)), strict=True):
        assert result.dtype == expected.numpy().dtype
        assert_allclose(result, expected, rtol=1e-6, strict=True)


@pytest.fixture(params=["keras", "tf_keras"])
def keras(request):
    return pytest.importorskip(request.param)


@pytest.mark.parametrize("count", [1, 2, 1000, 200_000])
def test_every_key_is_found_and_no_other(count):
    generator = np.random.default_rng(count)
    keys = np.unique(generator.integers(-(2**63), 2**63, count) >> generator.integers(0, 60, count))
    table = static_table(keys, np.arange(len(keys)), -5)
    wanted = np.concatenate([keys, keys + 1, IDS.ravel()])
    function = tf.function(lambda x: table[x], input_signature=[tf.TensorSpec(wanted.shape, tf.int64)])
    assert_array_equal(compile_numpy(function)(wanted)[0], function(wanted))


def test_types_sizes_loops_and_branches():
    floats = static_table(np.int64(VOCABULARY), np.linspace(1, 2, 6, dtype=np.float32), -1.0)
    steps = static_table(np.int32([1, 5, -3]), np.int32([5, -3, 1]), 0)
    inner = tf.function(lambda x: floats[x])

    @tf.function(input_signature=[tf.TensorSpec([4, 3], tf.int64), tf.TensorSpec([], tf.int32)])
    def function(x, start):
        for _ in tf.range(2):
            start = steps[start]
        return (inner(x) if start > 0 else -floats[x + 1]), start, floats.size()

    model = compile_numpy(function)
    for start in np.int32([1, 5, 9]):
        assert_agree(model, function, IDS, start)
    assert tfcompile_py.verify(function, inputs=[IDS, np.int32(5)])


def test_keras_layers(keras):
    layers, ids = keras.layers, keras.Input([3], dtype="int64")
    modes = ["int", "multi_hot", "count"]
    outputs = [
        layers.IntegerLookup(vocabulary=VOCABULARY, num_oov_indices=2, mask_token=0, output_mode=mode)(ids)
        for mode in modes
    ]
    outputs += [
        layers.IntegerLookup(vocabulary=VOCABULARY, invert=True)(ids),
        layers.IntegerLookup(vocabulary=VOCABULARY, output_mode="one_hot")(ids[:, :1]),
        layers.IntegerLookup(vocabulary=VOCABULARY, output_mode="tf_idf", idf_weights=np.arange(1.0, 7))(ids),
        layers.Hashing(100, mask_value=0)(ids),
        layers.Hashing(9, salt=[133, 137], output_mode="multi_hot")(ids),
        layers.HashedCrossing(50)((ids[:, :1], ids[:, 2:])),
    ]
    network = keras.Model(ids, outputs)
    assert_agree(compile_numpy(network, shapes={ids.name: IDS.shape}), network, IDS)


def test_a_lookup_without_a_bucket_for_unknown_keys(keras):
    network = keras.Sequential([keras.Input([2], dtype="int64")])
    network.add(keras.layers.IntegerLookup(vocabulary=VOCABULARY, num_oov_indices=0))
    assert_agree(compile_numpy(network), network, np.int64([[12, 42], [7, 36], [7, 7]]))


@pytest.mark.slow
def test_recommender_passes_verify(keras, tmp_path):
    layers = keras.layers
    user, items = keras.Input([1], dtype="int64", name="user"), keras.Input([3], dtype="int64", name="items")
    lookup = layers.IntegerLookup(mask_token=0, num_oov_indices=3)
    lookup.adapt(np.array([*VOCABULARY, 3, 3, 5]))
    history = layers.Embedding(lookup.vocabulary_size(), 4, mask_zero=True)(lookup(items))
    features = [
        layers.GlobalAveragePooling1D()(history),
        layers.Flatten()(layers.Embedding(50, 4)(layers.Hashing(50)(user))),
        layers.Flatten()(layers.Embedding(20, 4)(layers.HashedCrossing(20)((user, items[:, :1])))),
    ]
    network = keras.Model([user, items], layers.Dense(1)(layers.Concatenate()(features)))
    network.export(str(tmp_path / "saved"))
    network.save(tmp_path / "model.keras")
    inputs = {"user": IDS[:, 2:], "items": IDS}
    report = tfcompile_py.verify(tmp_path / "saved", inputs=inputs, batch_sizes=[3])
    assert report, str(report)
    for source in (tmp_path / "saved", tmp_path / "model.keras"):
        result = compile_numpy(source, batch_sizes=[3])(**inputs)[0]
        assert_allclose(result, network(list(inputs.values())), rtol=1e-5, atol=1e-7)


class FromFiles(tf.Module):
    def __init__(self, folder):
        (folder / "ids.txt").write_text("".join(f"{key}\n" for key in VOCABULARY))
        (folder / "prices.csv").write_text("2.5,42\n7.25,-1138\n")
        index = tf.lookup.TextFileIndex
        lines = tf.lookup.TextFileInitializer(
            str(folder / "ids.txt"), tf.int64, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER, value_index_offset=3
        )
        columns = tf.lookup.TextFileInitializer(str(folder / "prices.csv"), tf.int64, 1, tf.float32, 0, delimiter=",")
        self.ids, self.prices = tf.lookup.StaticVocabularyTable(lines, 4), tf.lookup.StaticHashTable(columns, 0.5)

    @tf.function(input_signature=[ROWS])
    def __call__(self, x):
        return {"id": self.ids.lookup(x), "price": self.prices[x]}


@pytest.fixture(scope="module")
def with_assets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    module = FromFiles(folder)
    tf.saved_model.save(module, str(folder / "saved"))
    loaded = tf.saved_model.load(str(folder / "saved"))
    tf.saved_model.save(loaded, str(folder / "saved again"), loaded.signatures["serving_default"])
    (folder / "ids.txt").unlink()
    return folder, module


@pytest.mark.parametrize("name", ["saved", "saved again"])
def test_tables_from_assets(with_assets, name):
    folder, module = with_assets
    assert_agree(compile_numpy(folder / name), module, IDS)
    with sources.open_model(folder / name).judge() as judge:
        assert_array_equal(judge.answer([IDS])[0], module(IDS)["id"])


@pytest.mark.parametrize(("content", "advice"), [(None, "Copy the whole"), ("12\nabc\n", "abc in line 1 .*Correct")])
def test_a_missing_or_damaged_asset(with_assets, tmp_path, content, advice):
    asset = shutil.copytree(with_assets[0] / "saved", tmp_path / "copy") / "assets/ids.txt"
    asset.unlink() if content is None else asset.write_text(content)
    with pytest.raises(GraphError, match=rf"cannot fill table .*ids\.txt.*{advice}"):
        sources.open_model(tmp_path / "copy")


def test_an_edited_asset_is_compiled_again(with_assets, tmp_path, monkeypatch):
    asset = shutil.copytree(with_assets[0] / "saved", tmp_path / "copy") / "assets/prices.csv"
    monkeypatch.setenv("TFCOMPILE_PY_CACHE", str(tmp_path / "cache"))
    for price in 2.5, 4.0:
        asset.write_text(f"{price},42\n")
        flags = "--batch_sizes", 1, "--out_dir", tmp_path / "out", "--depfile", tmp_path / "out.d"
        assert not command_line(tmp_path / "copy", *flags)
        assert (tfcompile_py.load(tmp_path / "out")(np.full_like(IDS, 42))["price"] == price).all()
    assert "prices.csv" in (tmp_path / "out.d").read_text()


def test_tf1_tables(tmp_path):
    (tmp_path / "ids.txt").write_text("42\n12\n")
    with tf1_graph() as graph, v1.Session() as session:
        x = v1.placeholder(tf.int64, IDS.shape, name="x")
        tf.identity(static_table(np.int64(VOCABULARY), tf.range(6, dtype=tf.int64) * 2, -1)[x], name="y")
        lines = tf.lookup.TextFileInitializer(str(tmp_path / "ids.txt"), tf.int64, -2, tf.int64, -1)
        z = tf.identity(tf.lookup.StaticHashTable(lines, -1)[x], name="z")
        signatures = {"only": v1.saved_model.predict_signature_def({"x": x}, {"z": z})}
        builder = v1.saved_model.Builder(str(tmp_path / "saved"))
        assets, main_op = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS), v1.tables_initializer()
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, assets, main_op=main_op)
        builder.save()
        session.run(main_op)
        expected = session.run(["y:0", z], {x: IDS})
    feeds = [Feed("x", IDS.shape)]
    assert_array_equal(compile_numpy(graph.as_graph_def(), Config(feeds, ["y"]))(IDS)[0], expected[0])
    assert_array_equal(compile_numpy(tmp_path / "saved")(IDS)[0], expected[1])
    with pytest.raises(UnsupportedError, match="it uses files"):  # Only a SavedModel has assets.
        sources.open_model(graph.as_graph_def(), Config(feeds, ["z"]))
    frozen = v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["y"])
    with pytest.raises(GraphError, match="nothing fills the table"):
        sources.open_model(frozen, Config(feeds, ["y"]))


def test_a_table_that_changes_is_refused():
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
    table.insert(IDS, IDS)
    with pytest.raises(UnsupportedError, match="changes the table"):
        compile_numpy(tf.function(lambda x: (table.insert(x, x), table[x])[1], input_signature=[ROWS]))
    dense = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, -1, empty_key=-2, deleted_key=-3)
    with pytest.raises(UnsupportedError, match="neither a variable nor a lookup table"):
        compile_numpy(tf.function(lambda x: dense[x], input_signature=[ROWS]))


@pytest.mark.parametrize("saved", [False, True], ids=["in memory", "SavedModel"])
def test_the_tensor_after_a_lookup_of_strings_can_be_fed(keras, saved, tmp_path):
    word, ids = keras.Input([3], dtype="string", name="word"), keras.Input([3], dtype="int64", name="ids")
    words = keras.layers.StringLookup(vocabulary=["a", "b"])
    embedding, numbers = keras.layers.Embedding(10, 2), keras.layers.IntegerLookup(vocabulary=VOCABULARY)
    source = network = keras.Model([word, ids], embedding(words(word)) + embedding(numbers(ids)))
    if saved:
        network.export(str(source := tmp_path / "saved"))
    with pytest.raises(UnsupportedError, match=r"feed '.*LookupTableFindV2:0'") as refusal:
        compile_numpy(source)
    (tensor,) = [name for name in re.findall(r"'([^' ]+:0)'", str(refusal.value)) if "string_lookup" in name]
    signature = load_source(source, None, None).signatures["serving_default"]
    feeds = [Feed(tensor, IDS.shape), Feed(signature.inputs["ids"].tensor, IDS.shape)]
    model = compile_numpy(source, Config(feeds, [output.tensor for output in signature.outputs.values()]))
    text = tf.constant([["a", "z", "b"]] * 4)
    assert_allclose(model(words(text), IDS)[0], network([text, tf.constant(IDS)]), rtol=1e-6)


def test_inspect_writes_a_config_that_feeds_what_strings_become(keras, tmp_path):
    word, ids = keras.Input([3], dtype="string", name="word"), keras.Input([3], dtype="int64", name="ids")
    words = keras.layers.StringLookup(vocabulary=["a", "b"], num_oov_indices=3, mask_token="")
    network = keras.Model([word, ids], words(word) * keras.layers.IntegerLookup(vocabulary=VOCABULARY)(ids))
    network.export(str(tmp_path / "saved"))
    assert command_line("inspect", tmp_path / "saved", "--write_config", tmp_path / "first.pbtxt") == 0
    model = compile_numpy(tmp_path / "saved", tmp_path / "first.pbtxt", batch_sizes=[4])
    text = tf.constant([["a", "z", ""]] * 4)
    assert_array_equal(model(IDS, words(text))[0], network([text, tf.constant(IDS)]))


def test_lookups_and_hashes_along_a_run_time_size():
    table = tf.lookup.StaticVocabularyTable(tf.lookup.KeyValueTensorInitializer(np.int64([7, 42]), np.int64([0, 1])), 5)
    function = tf.function(lambda x: table.lookup(x[x > 0]), input_signature=[tf.TensorSpec(IDS.shape, tf.int64)])
    model = compile_numpy(function)
    for x in (IDS, IDS * 0):
        assert_agree(model, function, x)
