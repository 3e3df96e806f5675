"""Load a GraphDef, a MetaGraph or a SavedModel as protos and a checkpoint, without running any of it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfcompile_py.errors import ConfigError, GraphError
from tfcompile_py.frontends import files
from tfcompile_py.frontends.config import shape_from_proto
from tfcompile_py.frontends.proto_files import proto_kind, read_proto
from tfcompile_py.frontends.tensorflow.checkpoints import Checkpoint
from tfcompile_py.frontends.tensorflow.graphs import GraphDef, node_of
from tfcompile_py.frontends.tensorflow.keras_files import load_keras_file
from tfcompile_py.frontends.tensorflow.recognition import is_keras_file
from tfcompile_py.frontends.tensorflow.resources import with_distinct_resources
from tfcompile_py.frontends.tensorflow.source import Endpoint, LoadedModel, StoredSignature
from tfcompile_py.frontends.tensorflow.tables import INITIALIZER_OPS
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.frontends.tensorflow.tracing import trace
from tfcompile_py.host.xla_flags import xla_flags_hidden

# isort: split
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef, MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel


@xla_flags_hidden()
def load_source(
    model: Any, tags: Sequence[str] | str | None, checkpoint: str | os.PathLike[str] | None, allow_code: bool = False
) -> LoadedModel:
    prefix = None if checkpoint is None else files.checkpoint_prefix(checkpoint)
    if prefix and not files.checkpoint_files(prefix):
        raise GraphError(f"there is no checkpoint at {checkpoint}: {prefix}.index does not exist")
    if isinstance(model, tf.Graph):
        model = model.as_graph_def()
    if isinstance(model, GraphDef | MetaGraphDef):
        return _from_proto("the graph", model, prefix)
    is_path = isinstance(model, str | os.PathLike)
    if is_path and not is_keras_file(Path(model)):
        return _load_file(Path(model), tags, prefix)
    if prefix:
        raise ConfigError("a Keras model or a function holds its own variables, so it takes no checkpoint")
    return load_keras_file(Path(model), allow_code) if is_path else trace(model)


def _load_file(path: Path, tags: Sequence[str] | str | None, prefix: Path | None) -> LoadedModel:
    proto_path = files.saved_model_file(path) or path
    kind = proto_kind(proto_path, GraphError)
    if files.saved_model_file(proto_path):
        meta_graph = _choose_meta_graph(path, read_proto(proto_path, SavedModel(), GraphError), tags)
        return _from_proto(str(path), meta_graph, prefix or files.saved_model_checkpoint(proto_path), proto_path.parent)
    if kind == "SavedModel":
        raise GraphError(f"{path} is a SavedModel's proto. Name it saved_model.pb, beside its variables folder.")
    message = MetaGraphDef() if kind == "MetaGraphDef" or path.suffix == ".meta" else GraphDef()
    return _from_proto(str(path), read_proto(path, message, GraphError), prefix)


def _choose_meta_graph(path: Path, saved_model: SavedModel, tags: Sequence[str] | str | None) -> MetaGraphDef:
    by_tags = {frozenset(meta_graph.meta_info_def.tags): meta_graph for meta_graph in saved_model.meta_graphs}
    if not by_tags:
        raise GraphError(f"{path} holds no graph. Is it a plain GraphDef that was named saved_model.pb?")
    if tags is None and len(by_tags) == 1:
        return saved_model.meta_graphs[0]
    wanted = frozenset(tags.split(",") if isinstance(tags, str) else ["serve"] if tags is None else tags)
    if wanted not in by_tags:
        choices = " or ".join(repr(",".join(sorted(choice))) for choice in by_tags)
        raise ConfigError(f"{path} has no graph tagged '{','.join(sorted(wanted))}'. Set --tags to {choices}.")
    return by_tags[wanted]


def _from_proto(
    label: str, proto: GraphDef | MetaGraphDef, prefix: Path | None, folder: Path | None = None
) -> LoadedModel:
    meta_graph = proto if isinstance(proto, MetaGraphDef) else MetaGraphDef()
    graph = meta_graph.graph_def if proto is meta_graph else proto
    if not graph.node:
        raise GraphError(f"{label} has no nodes. Is it really a TensorFlow graph?")
    graph = with_distinct_resources(graph)
    signatures = {
        key: StoredSignature(_endpoints(signature.inputs), _endpoints(signature.outputs))
        for key, signature in sorted(meta_graph.signature_def.items())
        if not key.startswith("__saved_model_")
    }
    checkpoint = Checkpoint(prefix, graph, meta_graph.saver_def.restore_op_name) if prefix else None
    assets = _assets(meta_graph, folder) if folder else {}
    init_ops = _init_ops(meta_graph, graph)
    return LoadedModel(label, graph, signatures, checkpoint.read_variable if checkpoint else None, init_ops, assets)


def _init_ops(meta_graph: MetaGraphDef, graph: GraphDef) -> tuple[str, ...]:
    """Name a SavedModel's init op or, without one, whatever fills a static table."""
    collections, signature = meta_graph.collection_def, meta_graph.signature_def.get("__saved_model_init_op")
    roots = [output.name for output in signature.outputs.values()] if signature else []
    for key in ("saved_model_main_op", "legacy_init_op"):
        roots += collections[key].node_list.value if key in collections else []
    return tuple(map(node_of, roots or (node.name for node in graph.node if node.op in INITIALIZER_OPS)))


def _assets(meta_graph: MetaGraphDef, folder: Path) -> dict[str, str]:
    """Only files within the assets folder count."""
    assets = list(meta_graph.asset_file_def)
    if not assets and "saved_model_assets" in meta_graph.collection_def:
        for packed in meta_graph.collection_def["saved_model_assets"].any_list.value:
            assets.append(AssetFileDef())
            packed.Unpack(assets[-1])
    root = os.path.abspath(folder / "assets")
    paths = {node_of(asset.tensor_info.name): os.path.abspath(Path(root, asset.filename)) for asset in assets}
    return {node: path for node, path in paths.items() if Path(path).is_relative_to(root)}


def _endpoints(infos: Any) -> dict[str, Endpoint]:
    # Signatures that were written by hand often leave the shape out.
    return {
        key: Endpoint(info.name, shape_from_proto(info.tensor_shape) if info.HasField("tensor_shape") else None)
        for key, info in sorted(infos.items())
    }
