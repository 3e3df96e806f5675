"""What a program becomes once XLA has fused it, ordered it and assigned its buffers. Nothing here names a target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from tfcompile_py.ir import Op, TensorType

ALIGNMENT = 64


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


class Space(Enum):
    PORT = "port"  # An entry of the caller's `buffers`, as `abi` orders them.
    TEMPORARY = "temporary"
    CONSTANT = "constant"


@dataclass(frozen=True)
class Place:
    """Where an allocation lives."""

    space: Space
    position: int  # The number of a port or a constant, or a byte offset among the temporaries.


@dataclass(frozen=True)
class Buffer:
    """A row-major tensor within an allocation. It is flat where XLA does not give its shape."""

    allocation: int
    offset: int
    type: TensorType


@dataclass(frozen=True)
class Function:
    """A function in the IR of jaxlib's LLVM, with the text of the module that defines it."""

    name: str
    module: str = field(repr=False)


@dataclass(frozen=True)
class Work:
    """A step that computes its results from its operands."""

    name: str
    locations: tuple[str, ...]
    operands: Sequence[Buffer]
    results: Sequence[Buffer]


@dataclass(frozen=True)
class Fusion(Work):
    """Code that XLA generated, to be called once for each workgroup."""

    function: Function
    workgroups: tuple[int, int, int]


@dataclass(frozen=True)
class Claimed(Work):
    op: Op = field(repr=False)


@dataclass(frozen=True)
class Library(Work):
    """What XLA leaves to its runtime. `name` is "dot", "convolution", "sort", "top_k", "fft" or "transpose"."""

    attributes: Mapping[str, Any]


@dataclass(frozen=True)
class Copy:
    source: Buffer
    destination: Buffer


@dataclass(frozen=True)
class Draw:
    """Copy the random state, a key and a counter, to `result`; then advance the counter by `count`."""

    result: Buffer
    count: int


@dataclass(frozen=True)
class Loop:
    """Run `body` while `condition` leaves true in `predicate`, or without asking if `trips` is known."""

    condition: Sequence["Step"]
    predicate: Buffer
    body: Sequence["Step"]
    trips: int | None


@dataclass(frozen=True)
class Branch:
    """Run the arm that `index` numbers, or the last if there is no such arm. A bool picks the first when true."""

    index: Buffer
    arms: Sequence[Sequence["Step"]]


Step = Fusion | Claimed | Library | Copy | Draw | Loop | Branch


@dataclass(frozen=True)
class Schedule:
    steps: Sequence[Step]
    places: Mapping[int, Place]  # By allocation.
    constants: Sequence[np.ndarray] = field(repr=False)
    temporary_bytes: int
    port_count: int
    is_random: bool  # If so, the last port is the random state.
