"""Read a .tflite file into a Model, and refuse one that is truncated or inconsistent."""

import math
import struct
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tfcompile_py.errors import GraphError
from tfcompile_py.frontends.strangers import read_file
from tfcompile_py.frontends.tflite import buffers
from tfcompile_py.frontends.tflite.model import Model, Operator, Quantization, StoredSignature, Subgraph, Tensor
from tfcompile_py.frontends.tflite.schema import enum_name, generated
from tfcompile_py.limits import Limits

T = TypeVar("T")

# The generated classes check nothing, so damage shows as any of these.
DAMAGE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error)
_SCHEMA_VERSION = 3
_MOST_AXES = 16
_SUBGRAPH_OPTIONS = (
    *("condSubgraphIndex", "bodySubgraphIndex", "thenSubgraphIndex", "elseSubgraphIndex", "initSubgraphIndex"),
    *("decompositionSubgraphIndex", "updateComputationSubgraphIndex"),
)


class _Inconsistent(Exception):
    pass


def read_model(source: Path | bytes, limits: Limits) -> Model:
    label = str(source) if isinstance(source, Path) else "the .tflite model"
    content = read_file(source, GraphError) if isinstance(source, Path) else bytes(source)
    try:
        return _Reader(content, limits).model(label)
    except _Inconsistent as error:
        raise GraphError(f"{label} is truncated or damaged: {error}. Copy or convert it again.") from None
    except DAMAGE:
        raise GraphError(f"{label} is truncated or damaged. Copy or convert it again.") from None


def _items(vector: Any) -> list[Any]:
    return [] if vector is None else vector.tolist() if isinstance(vector, np.ndarray) else vector


def text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


def _pick(items: Sequence[T], index: int, kind: str) -> T:
    if not 0 <= index < len(items):
        raise _Inconsistent(f"it refers to {kind} {index}, and has {len(items)}")
    return items[index]


class _Reader:
    def __init__(self, content: bytes, limits: Limits) -> None:
        self._content = content
        self._limits = limits
        self._stored = generated.ModelT.InitFromPackedBuf(content, 0)

    def model(self, label: str) -> Model:
        if self._stored.version != _SCHEMA_VERSION:
            raise _Inconsistent(f"its schema has version {self._stored.version}, not {_SCHEMA_VERSION}")
        for buffer in _items(self._stored.buffers):
            if buffer.offset > 1:
                buffer.data, buffer.offset, buffer.size = self._appended(buffer.offset, buffer.size), 0, 0
        subgraphs = tuple(self._subgraph(*each) for each in enumerate(_items(self._stored.subgraphs)))
        _pick(subgraphs, 0, "subgraph")
        signatures = {}
        for stored in _items(self._stored.signatureDefs):
            subgraph = _pick(subgraphs, stored.subgraphIndex, "subgraph")
            inputs, outputs = (
                {text(each.name): _pick(subgraph.tensors, each.tensorIndex, "tensor") for each in _items(side)}
                for side in (stored.inputs, stored.outputs)
            )
            signatures[text(stored.signatureKey)] = StoredSignature(subgraph, inputs, outputs)
        return Model(label, subgraphs, signatures, self._stored)

    def _appended(self, offset: int, size: int) -> np.ndarray:
        """Large files keep their data after the flatbuffer."""
        if offset + size > len(self._content):
            raise _Inconsistent(f"its data would end at byte {offset + size:,} of {len(self._content):,}")
        return np.frombuffer(self._content, np.uint8, size, offset)

    def _subgraph(self, index: int, stored: Any) -> Subgraph:
        tensors: list[Tensor] = []
        names: set[str] = set()
        for number, each in enumerate(_items(stored.tensors)):
            name = text(each.name) or f"tensor_{number}"
            while name in names:
                name += f"_{number}"
            names.add(name)
            tensors.append(self._tensor(number, name, each))
        for number, each in enumerate(_items(stored.tensors)):
            if each.quantization and each.quantization.detailsType:
                tensors[number] = _with_details(tensors[number], each.quantization.details, tensors)
        inputs, outputs = (_tensors_at(tensors, side) for side in (stored.inputs, stored.outputs))
        operators = tuple(self._operator(each, tensors) for each in _items(stored.operators))
        _check_order(inputs, operators, outputs)
        return Subgraph(index, tuple(tensors), inputs, outputs, operators)

    def _tensor(self, index: int, name: str, stored: Any) -> Tensor:
        shape, type_name = tuple(_items(stored.shape)), enum_name("TensorType", stored.type).lower()
        if len(shape) > _MOST_AXES:
            raise _Inconsistent(f"tensor '{name}' has {len(shape)} axes")
        dtype = buffers.DTYPES.get(type_name)
        open_axes = tuple(axis for axis, size in enumerate(_items(stored.shapeSignature)) if size < 0)
        tensor = Tensor(index, name, shape, type_name, dtype, is_variable=stored.isVariable, open_axes=open_axes)
        if dtype is None:
            return replace(tensor, obstacle="" if type_name == "resource" else f"of type {type_name}")
        if stored.externalBuffer:
            return replace(tensor, obstacle="whose data is in another file")
        if dtype.kind in "iu":
            tensor = replace(tensor, quantization=_quantization(name, stored.quantization, dtype))
        data = _pick(self._stored.buffers, stored.buffer, "buffer").data if stored.buffer else None
        if data is None or not len(data) or stored.isVariable:
            return tensor
        if stored.sparsity:
            self._limits.check("tensor_bytes", math.prod(shape) * dtype.itemsize, f"tensor '{name}'")
        try:
            return replace(tensor, data=buffers.decode(data, type_name, shape, stored.sparsity))
        except (ValueError, IndexError) as error:
            raise _Inconsistent(f"tensor '{name}': {error}") from None

    def _operator(self, stored: Any, tensors: list[Tensor]) -> Operator:
        code = _pick(_items(self._stored.operatorCodes), stored.opcodeIndex, "operator code")
        name = enum_name("BuiltinOperator", max(code.builtinCode, code.deprecatedBuiltinCode))
        options = stored.builtinOptions or stored.builtinOptions2
        if name == "CUSTOM":
            if stored.largeCustomOptionsOffset > 1:
                stored.customOptions = self._appended(stored.largeCustomOptionsOffset, stored.largeCustomOptionsSize)
                stored.largeCustomOptionsOffset = stored.largeCustomOptionsSize = 0
            name, options = f"custom operator {text(code.customCode)}", bytes(_items(stored.customOptions))
        calls = tuple(getattr(options, field) for field in _SUBGRAPH_OPTIONS if hasattr(options, field))
        for index in calls:
            _pick(self._stored.subgraphs, index, "subgraph")
        inputs = tuple(None if index == -1 else _pick(tensors, index, "tensor") for index in _items(stored.inputs))
        outputs, intermediates = (_tensors_at(tensors, side) for side in (stored.outputs, stored.intermediates))
        return Operator(name, inputs, outputs, intermediates, options, code.version, calls, stored)


def _tensors_at(tensors: list[Tensor], indices: Any) -> tuple[Tensor, ...]:
    return tuple(_pick(tensors, index, "tensor") for index in _items(indices))


def _quantization(name: str, stored: Any, dtype: np.dtype) -> Quantization | None:
    if stored is None or not any(_items(stored.scale)):
        return None
    scale, zero_point = np.array(stored.scale, np.float32), np.array(_items(stored.zeroPoint) or [0], np.int64)
    limits = np.iinfo(dtype)
    if len(zero_point) not in (1, len(scale)) or zero_point.min() < limits.min or zero_point.max() > limits.max:
        raise _Inconsistent(f"tensor '{name}' has zero points that do not fit its scales and its type")
    if not (np.isfinite(scale) & (scale >= 0)).all():
        raise _Inconsistent(f"tensor '{name}' has a scale that is negative or not finite")
    return Quantization(scale, zero_point[: 1 if len(set(zero_point)) == 1 else None], stored.quantizedDimension)


def _with_details(tensor: Tensor, details: Any, tensors: list[Tensor]) -> Tensor:
    if not isinstance(details, generated.BlockwiseQuantizationT) or details.zeroPoints > 0 or details.blockSize < 1:
        return replace(tensor, obstacle="with a quantization other than by tensor, channel or symmetric block")
    scales = _pick(tensors, details.scales, "tensor").data
    if scales is None or tensor.data is None or scales.size * details.blockSize != tensor.data.size:
        raise _Inconsistent(f"tensor '{tensor.name}' does not have one scale for each block")
    quantization = Quantization(scales.astype(np.float32).ravel(), np.zeros(1, np.int64), block=details.blockSize)
    return replace(tensor, quantization=quantization)


def _check_order(inputs: Sequence[Tensor], operators: Sequence[Operator], outputs: Sequence[Tensor]) -> None:
    """Each tensor is written once, before it is read."""
    ready = set(inputs)

    def check_ready(tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            is_given = tensor.data is not None or tensor.is_variable or tensor.obstacle or 0 in tensor.shape
            if not is_given and tensor not in ready:
                raise _Inconsistent(f"tensor '{tensor.name}' is used, but has no data and is not computed before")

    for operator in operators:
        check_ready(operator.operands)
        for tensor in operator.outputs:
            if tensor in ready or tensor.data is not None:
                raise _Inconsistent(f"tensor '{tensor.name}' is given a value twice")
            ready.add(tensor)
    check_ready(outputs)
