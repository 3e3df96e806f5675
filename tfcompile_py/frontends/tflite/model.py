"""A .tflite file, as `reader` leaves it: every index is valid, and every constant is a dense array."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

_QUANTIZED_KINDS = ("int8", "uint8", "int16")


@dataclass(frozen=True)
class Quantization:
    """One scale, or one for each entry along `axis`, or with `block` one for each run of so many elements."""

    scale: np.ndarray
    zero_point: np.ndarray
    axis: int = 0
    block: int = 0


@dataclass(frozen=True, eq=False)
class Tensor:
    index: int
    name: str  # Unique in its subgraph.
    shape: tuple[int, ...]  # Only a hint, unless it is an input, a constant or a variable.
    type: str  # The schema's name, in lower case.
    dtype: np.dtype | None  # Integers of fewer than 8 bits are held in 8.
    quantization: Quantization | None = None
    data: np.ndarray | None = None
    is_variable: bool = False
    obstacle: str = ""  # Why it cannot be compiled.
    open_axes: tuple[int, ...] = ()  # Those of any size, for which the converter wrote 1.

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None and self.dtype is not None and self.dtype.name in _QUANTIZED_KINDS

    @property
    def is_blockwise(self) -> bool:
        return self.quantization is not None and self.quantization.block > 0

    @property
    def kind(self) -> str:
        """Its type as an operand, such as "float32", or "qint8" for int8 with a scale."""
        return "q" * self.is_quantized + (self.type if self.dtype is None else self.dtype.name)


@dataclass(frozen=True, eq=False)
class Operator:
    name: str  # A built-in's name in the schema, or a custom operator's own.
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    intermediates: tuple[Tensor, ...]
    options: Any  # An object of the schema, or a custom operator's bytes.
    version: int
    calls: tuple[int, ...]  # The subgraphs that it runs, in the order of its options.
    stored: Any  # The schema's object.

    @property
    def location(self) -> str:
        return self.outputs[0].name if self.outputs else self.name

    @property
    def operands(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor]


@dataclass(frozen=True, eq=False)
class Subgraph:
    index: int
    tensors: tuple[Tensor, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]


@dataclass(frozen=True)
class StoredSignature:
    subgraph: Subgraph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(frozen=True)
class Model:
    label: str  # What messages call it.
    subgraphs: tuple[Subgraph, ...]
    signatures: dict[str, StoredSignature]
    stored: Any  # The schema's object, with all its data inside.

    def reach(self, subgraph: Subgraph, operators: tuple[Operator, ...]) -> Iterator[tuple[Subgraph, Operator]]:
        """Some operators of a subgraph, and those of all the subgraphs that they run, each once."""
        pending = [(subgraph, operators)]
        seen: set[int] = set()
        while pending:
            subgraph, operators = pending.pop()
            for operator in operators:
                yield subgraph, operator
                pending += [(self.subgraphs[i], self.subgraphs[i].operators) for i in operator.calls if i not in seen]
                seen.update(operator.calls)
