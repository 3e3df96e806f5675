"""The dataclasses that every stage shares.

Ops have StableHLO's names without the dialect ("add", "dot_general"); CHLO ops keep theirs ("chlo.erf").
Attributes have the names of the StableHLO spec's inputs, as plain Python values: ints, bools, strings (enums such as
"LT") and tuples of them. Dimension-number structs are flattened, and defaults are always filled in. A "constant" holds
a numpy array in `value`, which may be a read-only broadcast view. Calls are inlined, and there are no tuples or tokens.
A region may use values of the blocks around it. `schema` lists the ops and their attributes.

One op is ours. "claimed" is a piece of the program that a generated kernel runs: its one region computes the results
from the operands alone, and its `task` attribute describes the same computation to `kernels`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfcompile_py.ir.signature import Signature


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int, ...]
    dtype: np.dtype
    bounded: tuple[int, ...] = ()  # Axes whose size depends on data; `shape` holds the bound.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        sizes = (f"<={size}" if axis in self.bounded else str(size) for axis, size in enumerate(self.shape))
        return f"{self.dtype.name}[{','.join(sizes)}]"


@dataclass(eq=False)
class Value:
    """An SSA value, compared by identity."""

    type: TensorType

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype


@dataclass(eq=False)
class Op:
    name: str
    operands: list[Value]
    results: list[Value]
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: list["Block"] = field(default_factory=list)
    location: str = ""  # The TensorFlow node that it came from.

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only


@dataclass(eq=False)
class Block:
    arguments: list[Value]
    ops: list[Op]
    results: list[Value]

    def walk(self) -> Iterator[Op]:
        """Yield every op, each before those of its regions."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


@dataclass(eq=False)
class Program:
    body: Block
    signature: Signature
    module: bytes | None = field(default=None, repr=False)  # The MLIR that it was read from, for the jax back end.
    module_weights: tuple[np.ndarray, ...] = field(default=(), repr=False)  # Further arguments of `module`.
