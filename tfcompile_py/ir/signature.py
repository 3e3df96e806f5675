"""What a model takes, returns and remembers."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Port:
    """A feed or a fetch."""

    name: str  # Its key in Python; any text, unique among the feeds or among the fetches.
    shape: tuple[int, ...]
    dtype: np.dtype
    tensor: str = ""  # The TensorFlow tensor, such as "x:0".
    named: bool = False  # Whether a Config or a signature gave the name, rather than the node.
    bounded: tuple[int, ...] = ()  # Axes of a fetch whose size depends on data; `shape` holds the bound.
    scale: float | None = None  # If it is quantized, an element q stands for (q - zero_point) * scale.
    zero_point: int = 0
    stream_axis: int | None = None  # The axis along which it is one chunk of a sequence.
    delay: int = 0  # The steps of zeros that a streamed fetch gives ahead of the sequence's first.
    sizes: tuple[str, ...] = ()  # If any axis of a feed has a named size: each one's name, or "". `shape` holds bounds.
    bound: int = 0  # If it is no tensor of the model but a named size: the most that this may be.
    replaces: str = ""  # The name of the feed whose buffer a caller may also pass for this fetch.

    @property
    def named_shape(self) -> list[tuple[str, int]]:
        return list(zip(self.sizes or [""] * len(self.shape), self.shape, strict=True))


@dataclass(frozen=True)
class Variable:
    """A tensor that the caller keeps between calls."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    readonly: bool = False
    initial: np.ndarray | None = field(default=None, compare=False, repr=False)  # None means zeros.
    history: bool = False  # Whether a stream keeps its past in it, in a layout that is of no use to callers.


@dataclass(frozen=True)
class Signature:
    """A program takes the feeds, then the variables; it returns the fetches, then the written variables."""

    feeds: tuple[Port, ...]
    fetches: tuple[Port, ...]
    variables: tuple[Variable, ...] = ()

    @property
    def tensors(self) -> tuple[Port, ...]:
        """The model's own feeds. The named `sizes` follow them."""
        return tuple(port for port in self.feeds if not port.bound)

    @property
    def sizes(self) -> tuple[Port, ...]:
        return tuple(port for port in self.feeds if port.bound)

    @property
    def written(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if not variable.readonly)
