"""Load a Keras model from an HDF5 file or a .keras archive, with the generation of Keras that wrote it."""

import importlib.util
import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import h5py
import numpy as np

from tfcompile_py.errors import Error, GraphError
from tfcompile_py.frontends.tensorflow.keras_code import stored_code
from tfcompile_py.frontends.tensorflow.recognition import is_hdf5
from tfcompile_py.frontends.tensorflow.source import LoadedModel
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf
from tfcompile_py.frontends.tensorflow.tracing import trace_keras

# Keras 3 reads more of Keras 2 than this, but not always with the same meaning: its hard_sigmoid has another slope.
LAYERS_OF_BOTH = {
    *("InputLayer", "Dense", "Conv1D", "Conv2D", "BatchNormalization", "Activation", "ReLU", "Dropout", "Flatten"),
    *("Reshape", "MaxPooling1D", "MaxPooling2D", "AveragePooling2D", "GlobalAveragePooling2D", "ZeroPadding2D"),
    *("Add", "Concatenate"),
}
ACTIVATIONS_OF_BOTH = ("linear", "relu", "sigmoid", "softmax", "tanh")

_ALLOW_IT = "If you trust the file, pass --allow_code, or allow_code=True in Python."
_LOAD_IT = "If it has custom layers, load it in Python and pass the model to compile()."
_EXPORT_IT = f"{_LOAD_IT} If another version of Python saved its Lambda layers, export a SavedModel from there."
_INSTALL_IT = "Install Keras 2 beside Keras 3: pip install 'tf_keras=={}.{}.*'".format(*tf.__version__.split("."))


def load_keras_file(path: Path, allow_code: bool) -> LoadedModel:
    with _errors_as(f"{path} is truncated or damaged", "Copy or save it again."):
        version, config = _read_hdf5(path) if is_hdf5(path) else _read_archive(path)
        is_old = version.startswith(("0.", "1.", "2."))
        keras2 = _import_keras2() if is_old else None
        places = [] if allow_code else list(stored_code(config, keras2))
        lacks_keras2 = is_old and not keras2
        if lacks_keras2 and not (is_hdf5(path) and _is_same_in_both(config)):
            raise GraphError(f"{path} was saved by Keras {version}, and Keras 3 may misread it. {_INSTALL_IT}")
    if places:
        listed = "".join(f"\n  {place}" for place in list(dict.fromkeys(places))[:10])
        raise GraphError(f"loading {path} would run code that the file chooses:{listed}\n{_ALLOW_IT}")
    advice = _INSTALL_IT if lacks_keras2 else _EXPORT_IT if allow_code else _LOAD_IT
    with _errors_as(f"Keras cannot load {path}", advice):
        return trace_keras(_load(path, keras2, allow_code), str(path))


@contextmanager
def _errors_as(problem: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # Keras lets through whatever its layers raise, and h5py and zipfile have many classes.
        text = str(error).strip()
        if "safe_mode=False" in text:
            raise GraphError(f"{problem} without running code that the file chooses. {_ALLOW_IT}") from None
        reason = text.rpartition("Exception encountered: ")[2].partition("\n")[0][:300]
        raise GraphError(f"{problem}: {reason or type(error).__name__}\n{advice}") from None


def _read_hdf5(path: Path) -> tuple[str, Any]:
    with h5py.File(path) as file:
        _refuse_other_files(path, file)
        if "model_config" not in file.attrs:
            raise GraphError(
                f"{path} is an HDF5 file without a Keras model's layers. If it holds weights alone, build the model "
                "in Python, call its load_weights() with this file, and pass the model to compile()."
            )
        version = file.attrs.get("keras_version", "2.0")
        return version.decode() if isinstance(version, bytes) else version, json.loads(file.attrs["model_config"])


def _read_archive(path: Path) -> tuple[str, Any]:
    with zipfile.ZipFile(path) as archive:
        version = json.loads(archive.read("metadata.json"))["keras_version"]
        if "model.weights.h5" in archive.namelist():
            with archive.open("model.weights.h5") as member, h5py.File(member) as file:
                _refuse_other_files(path, file)
        return version, json.loads(archive.read("config.json"))


def _refuse_other_files(path: Path, file: h5py.File) -> None:
    def leaves_file(name: str, link: Any) -> str | None:
        item = file[name] if isinstance(link, h5py.HardLink) else None
        is_elsewhere = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
        return name if is_elsewhere or isinstance(link, h5py.ExternalLink) else None

    if name := file.visititems_links(leaves_file):
        raise GraphError(f"{path} takes '{name}' from another file, which Keras never does. Save the model again.")


def _import_keras2() -> ModuleType | None:
    return importlib.import_module("tf_keras") if importlib.util.find_spec("tf_keras") else None


def _is_same_in_both(config: Any) -> bool:
    layers = config["config"]["layers"] if "layers" in config["config"] else config["config"]
    return all(
        layer["class_name"] in LAYERS_OF_BOTH and layer["config"].get("activation", "linear") in ACTIVATIONS_OF_BOTH
        for layer in layers
    )


def _load(path: Path, keras2: ModuleType | None, allow_code: bool) -> Any:
    keras = keras2 or importlib.import_module("keras")
    if allow_code:
        _lend_usual_imports(keras)
    with tempfile.TemporaryDirectory() as folder:
        suffix = ".h5" if is_hdf5(path) else ".keras"
        if path.suffix != suffix:  # Keras goes by the name.
            path = shutil.copyfile(path, Path(folder, f"model{suffix}"))
        return keras.models.load_model(str(path.absolute()), compile=False, safe_mode=not allow_code)


def _lend_usual_imports(keras: ModuleType) -> None:
    """A stored function has lost its script's imports, and runs with the globals of the module that revives it."""
    reviver = "utils.python_utils" if keras.__name__ == "keras" else "layers.core.lambda_layer"
    usual = {"tf": tf, "np": np, "keras": keras, "K": keras.backend, "ops": getattr(keras, "ops", None)}
    module = vars(importlib.import_module(f"{keras.__name__}.src.{reviver}"))
    module.update(usual | module)
