"""Feeds with named sizes. A program takes them padded to their bounds, and then each size as a feed of its own."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tfcompile_py.ir.signature import Port, Signature


class Named(int):
    """In a shape that is given to a source: the bound of a size that has a name."""

    name: str

    def __new__(cls, bound: int, name: str = "") -> "Named":
        size = super().__new__(cls, bound)
        size.name = name
        return size


def names_in(shape: Sequence[int]) -> tuple[str, ...]:
    """As `Port.sizes` has them."""
    names = tuple(size.name if isinstance(size, Named) else "" for size in shape)
    return names if any(names) else ()


def size_ports(tensors: Sequence[Port]) -> tuple[Port, ...]:
    bounds = {name: size for port in tensors for name, size in port.named_shape if name}
    return tuple(Port(name, (), np.dtype(np.int32), named=True, bound=bound) for name, bound in bounds.items())


def shapes_for(signature: Signature, batch: int = 1) -> dict[str, list[int]]:
    """What makes a source give a program with these feeds."""
    return {
        port.name: [Named(size, name) if name else batch if size < 0 else size for name, size in port.named_shape]
        for port in signature.tensors
    }


def with_sizes(signature: Signature, dense: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The feeds, followed by their named sizes."""
    pairs = zip(signature.tensors, dense, strict=True)
    found = {name: size for port, feed in pairs for name, size in zip(port.sizes, feed.shape, strict=False)}
    return [*dense, *(np.array(found[port.name], np.int32) for port in signature.sizes)]


def padded(
    signature: Signature, feeds: Sequence[np.ndarray], mode: Literal["constant", "wrap"] = "constant"
) -> list[np.ndarray]:
    """`feeds` are dense, and followed by their sizes."""

    def pad(port: Port, feed: np.ndarray) -> np.ndarray:
        sizes = zip(port.named_shape, feed.shape, strict=True)
        return np.pad(feed, [(0, bound - size if name else 0) for (name, bound), size in sizes], mode)

    return [pad(port, feed) if port.sizes else feed for port, feed in zip(signature.feeds, feeds, strict=True)]


def trimmed(signature: Signature, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A program's arguments as the model itself takes them: dense, and without the sizes."""
    sizes = {port.name: int(size) for port, size in zip(signature.feeds, arguments, strict=False) if port.bound}
    dense = [
        feed[tuple(slice(sizes.get(name)) for name in port.sizes)] if port.sizes else feed
        for port, feed in zip(signature.tensors, arguments, strict=False)
    ]
    return [*dense, *arguments[len(signature.feeds) :]]
