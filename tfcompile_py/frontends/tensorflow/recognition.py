"""Tell TensorFlow's models from other things, without importing TensorFlow."""

import re
import zipfile
from pathlib import Path
from typing import Any

from tfcompile_py.errors import GraphError
from tfcompile_py.frontends import files
from tfcompile_py.frontends.proto_files import is_text_name, proto_kind
from tfcompile_py.frontends.strangers import explain_file, read_file, read_head

_PACKAGES = {"tensorflow", "keras", "tf_keras"}


def recognises(model: Any) -> bool:
    if not isinstance(model, Path):
        return any(kind.__module__.partition(".")[0] in _PACKAGES for kind in type(model).__mro__)
    if files.saved_model_file(model) or is_keras_file(model):
        return True
    if re.match(rb'\s*\{\s*"(class_name|module)"', read_head(model)):
        raise GraphError(
            f"{model} describes a Keras model's layers, but has no weights. Read it in Python with Keras' "
            "model_from_json(), call load_weights(), and pass the model to compile()."
        )
    if explain_file(model):
        return False
    kind = proto_kind(model, GraphError)
    if kind == "Config":
        raise GraphError(
            f"{model} is a Config, not a graph. Are the graph and the Config swapped? "
            "Name a Config with --config, or config= in Python."
        )
    return kind is not None or is_text_name(model) or _is_binary_proto(model)


def is_hdf5(path: Path) -> bool:
    return path.is_file() and read_file(path, GraphError, 8) == b"\x89HDF\r\n\x1a\n"


def is_keras_file(path: Path) -> bool:
    if is_hdf5(path):
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return "config.json" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def _is_binary_proto(path: Path) -> bool:
    """A proto may begin with any of its fields, so an unusual start does not rule it out."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.message import DecodeError

    try:
        Empty.FromString(read_file(path, GraphError))
    except DecodeError:
        return False
    return True
