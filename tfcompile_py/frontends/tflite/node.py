"""One operator as its rule sees it: its operands as stored or as real numbers, and its options."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfcompile_py.errors import UnsupportedError
from tfcompile_py.frontends.tflite.builder import Builder, Entry
from tfcompile_py.frontends.tflite.model import Operator, Quantization, Subgraph, Tensor
from tfcompile_py.frontends.tflite.schema import generated
from tfcompile_py.frontends.tflite.variables import tensor_variable_name
from tfcompile_py.ir import Value
from tfcompile_py.ir.dtypes import is_float
from tfcompile_py.ir.quantized import dequantize, quantize


class Rows(NamedTuple):
    """A slice along the first axis whose length is known only when the model runs."""

    source: Value
    start: Entry
    stop: Entry


Item = Value | Rows | str  # The name of a variable stands for its handle.
State = dict[str, Value]


class NotStatic(UnsupportedError):
    """A shape depends on data. Unrolling a loop may cure that."""


@dataclass(frozen=True)
class Node:
    w: Builder
    subgraph: Subgraph
    operator: Operator
    items: Sequence[Item | None]
    state: State
    call: Callable[[Builder, int, Sequence[Item], State], list[Item]]  # Writes out a subgraph, given by its index.
    subgraphs: Sequence[Subgraph]

    def options(self, kind: str) -> Any:
        """As in LiteRT, options that are missing have their defaults."""
        wanted = getattr(generated, f"{kind}OptionsT")
        return self.operator.options if isinstance(self.operator.options, wanted) else wanted()

    def has(self, position: int) -> bool:
        return position < len(self.items) and self.items[position] is not None

    def tensor(self, position: int) -> Tensor:
        if not self.has(position) or not (tensor := self.operator.inputs[position]):
            raise ValueError(f"its input {position} is missing")
        return tensor

    @property
    def output(self) -> Tensor:
        return self.operator.outputs[0]

    def stored(self, position: int) -> Value:
        """An operand as it is, even if it is quantized."""
        tensor, item = self.tensor(position), self.items[position]
        if isinstance(item, Rows):
            raise NotStatic(f"the shape of its input '{tensor.name}' depends on data")
        if not isinstance(item, Value):
            raise ValueError(f"its input '{tensor.name}' is a resource")
        return item

    def all_stored(self) -> list[Value]:
        return [self.stored(position) for position in range(len(self.items))]

    def real(self, position: int) -> Value:
        return to_real(self.w, self.stored(position), self.tensor(position))

    def known(self, position: int) -> np.ndarray:
        array = self.w.known(self.stored(position))
        if array is None:
            raise NotStatic(
                f"its input '{self.tensor(position).name}' must be known when compiling, but depends on data"
            )
        return array

    def ints(self, position: int) -> list[int]:
        return [int(number) for number in self.known(position).flat]

    def number(self, position: int) -> int:
        (only,) = self.ints(position)
        return only

    def update(self, position: int, value: Value) -> None:
        """Keep the new contents of an operand that is a variable."""
        if not self.tensor(position).is_variable or value.type != self.stored(position).type:
            raise ValueError(f"its state '{self.tensor(position).name}' is not a variable of type {value.type}")
        self.state[tensor_variable_name(self.subgraph, self.tensor(position))] = value


def require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def dtype_of(tensor: Tensor) -> np.dtype:
    if tensor.dtype is None:
        raise ValueError(f"'{tensor.name}' has the type {tensor.type}")
    return tensor.dtype


def scale_of(tensor: Tensor) -> np.ndarray:
    if tensor.quantization is None:
        raise ValueError(f"'{tensor.name}' has no scale")
    return tensor.quantization.scale


def zero_point_of(tensor: Tensor) -> int:
    return int(tensor.quantization.zero_point[0]) if tensor.quantization and tensor.is_quantized else 0


def _along_axis(quantization: Quantization, shape: Sequence[int]) -> list[np.ndarray]:
    """The scale and the zero point, ready to broadcast."""
    count, axis = len(quantization.scale), quantization.axis if len(shape) > 1 else 0
    require(count == 1 or (0 <= axis < len(shape) and shape[axis] == count), f"{count} scales do not fit {list(shape)}")
    sizes = (-1,) + (1,) * (len(shape) - 1 - axis)
    return [each.reshape(sizes if each.size > 1 else ()) for each in (quantization.scale, quantization.zero_point)]


def dequantized(w: Builder, value: Value, quantization: Quantization) -> Value:
    if quantization.block:
        blocks = (*value.shape[:-1], -1, quantization.block)
        grouped = w.constant(np.asarray(w.known(value)).reshape(blocks))
        return w.reshape(dequantize(w, grouped, quantization.scale.reshape(*blocks[:-1], 1)), value.shape)
    return dequantize(w, value, *_along_axis(quantization, value.shape))


def to_real(w: Builder, value: Value, tensor: Tensor) -> Value:
    """Quantized integers and short floats become float32."""
    if tensor.quantization and tensor.is_quantized:
        return dequantized(w, value, tensor.quantization)
    return w.convert(value, np.float32) if is_float(value.dtype) and value.dtype.itemsize < 4 else value


def to_stored(w: Builder, value: Value, tensor: Tensor) -> Value:
    """The reverse of `to_real`. Anything else is left as it is."""
    if value.dtype != np.float32 or tensor.dtype is None:
        return value
    if tensor.quantization and tensor.is_quantized:
        scale, zero_point = _along_axis(tensor.quantization, value.shape)
        return quantize(w, value, scale, zero_point, tensor.dtype)
    return w.convert(value, tensor.dtype) if is_float(tensor.dtype) and tensor.dtype.itemsize < 4 else value
