"""The generated classes of the file format.

TensorFlow ships them as one file that needs only `flatbuffers`. It is loaded by its path, since importing it by name
would start all of TensorFlow.
"""

from importlib import metadata, util
from typing import Any


def _load() -> Any:
    named = (metadata.distributions(name=name) for name in ("tensorflow", "tensorflow-cpu"))
    installed = next(distribution for found in named for distribution in found)
    path = installed.locate_file("tensorflow/lite/python/schema_py_generated.py")
    spec = util.spec_from_file_location("tflite_schema", str(path))
    assert spec and spec.loader
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


generated = _load()


def enum_name(enum: str, number: int) -> str:
    """For a number that is newer than the schema, or damaged, a description."""
    names = (name for name, value in vars(getattr(generated, enum)).items() if value == number)
    return next(names, f"{enum} {number}")
