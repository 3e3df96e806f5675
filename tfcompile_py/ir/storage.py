"""Save and load a Program with numpy alone: a ZIP file of one JSON document and the raw bytes of each array."""

import dataclasses
import io
import json
import zipfile
from typing import Any

import numpy as np

from tfcompile_py.errors import ArtifactError
from tfcompile_py.ir.dtypes import BY_NAME
from tfcompile_py.ir.program import Block, Op, Program, TensorType, Value
from tfcompile_py.ir.signature import Port, Signature, Variable

_VERSION = 1
_DOCUMENT = "program.json"
_RECORDS = {record.__name__: record for record in (Port, Variable, Signature)}


def to_bytes(program: Program) -> bytes:
    """The same program always gives the same bytes. It must not hold claimed ops, and its MLIR is left out."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        encoder = _Encoder(archive)
        document = {
            "version": _VERSION,
            "signature": encoder.encode(program.signature),
            "body": encoder.block(program.body),
        }
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, separators=(",", ":")))
    return buffer.getvalue()


def from_bytes(data: bytes) -> Program:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            document = json.loads(archive.read(_DOCUMENT))
            if document["version"] != _VERSION:
                raise ArtifactError(
                    f"the saved program has format {document['version']}, and this tfcompile-py reads format "
                    f"{_VERSION}; upgrade tfcompile-py or compile the model again"
                )
            decoder = _Decoder(archive)
            return Program(decoder.block(document["body"]), decoder.decode(document["signature"]))
    except ArtifactError:
        raise
    except Exception as error:  # zipfile and each decompressor report damage through unrelated classes.
        raise ArtifactError(f"the saved program is damaged ({error}); compile the model again") from None


class _Encoder:
    """Values are numbered in the order of their definition."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._numbers: dict[Value, int] = {}
        self._arrays: dict[int, Any] = {}  # By identity: the calls of one function share its constants.

    def _define(self, values: list[Value]) -> list[Any]:
        for value in values:
            self._numbers[value] = len(self._numbers)
        return [[value.shape, value.dtype.name, value.type.bounded] for value in values]

    def block(self, block: Block) -> list[Any]:
        return [self._define(block.arguments), [self._op(op) for op in block.ops], self._refer(block.results)]

    def _refer(self, values: list[Value]) -> list[int]:
        return [self._numbers[value] for value in values]

    def _op(self, op: Op) -> list[Any]:
        attributes = {name: self.encode(value) for name, value in op.attributes.items()}
        results = self._define(op.results)
        return [op.name, self._refer(op.operands), results, attributes, list(map(self.block, op.regions)), op.location]

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if id(value) not in self._arrays:
                self._arrays[id(value)] = self._array(value)
            return self._arrays[id(value)]
        if isinstance(value, np.dtype):
            return {"dtype": value.name}
        if isinstance(value, tuple | list):
            return [self.encode(entry) for entry in value]
        if dataclasses.is_dataclass(value):
            fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
            return {"record": type(value).__name__, "fields": self.encode(fields)}
        return value.item() if isinstance(value, np.generic) else value

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        distinct = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
        name = f"array{len(self._arrays)}"
        self._archive.writestr(zipfile.ZipInfo(name), distinct.tobytes())
        return {"file": name, "dtype": array.dtype.name, "stored": distinct.shape, "shape": array.shape}


class _Decoder:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._values: list[Value] = []
        self._files: dict[str, bytes] = {}

    def _define(self, types: list[Any]) -> list[Value]:
        values = [Value(TensorType(tuple(shape), BY_NAME[dtype], tuple(bounded))) for shape, dtype, bounded in types]
        self._values += values
        return values

    def _refer(self, numbers: list[int]) -> list[Value]:
        return [self._values[number] for number in numbers]

    def block(self, encoded: list[Any]) -> Block:
        arguments, ops, results = encoded
        return Block(self._define(arguments), [self._op(op) for op in ops], self._refer(results))

    def _op(self, encoded: list[Any]) -> Op:
        name, operands, results, attributes, regions, location = encoded
        decoded = {key: self.decode(value) for key, value in attributes.items()}
        return Op(name, self._refer(operands), self._define(results), decoded, list(map(self.block, regions)), location)

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(self.decode(entry) for entry in value)
        if not isinstance(value, dict):
            return value
        if "record" in value:
            return _RECORDS[value["record"]](*self.decode(value["fields"]))
        if "file" not in value:
            return BY_NAME[value["dtype"]]
        if value["file"] not in self._files:
            self._files[value["file"]] = self._archive.read(value["file"])
        distinct = np.frombuffer(self._files[value["file"]], BY_NAME[value["dtype"]]).reshape(value["stored"])
        return np.broadcast_to(distinct, value["shape"])
