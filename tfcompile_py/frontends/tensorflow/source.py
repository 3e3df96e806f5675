"""A model as it was loaded, before anything is selected from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfcompile_py.frontends.config import OpenShape
from tfcompile_py.frontends.tensorflow.graphs import GraphDef


@dataclass(frozen=True)
class Input:
    name: str
    tensor: str
    dtype: np.dtype
    shape: OpenShape
    named: bool = True  # Whether a Config or a signature gave the name.


@dataclass(frozen=True)
class Output:
    name: str
    tensor: str
    named: bool = True
    shape: OpenShape = None  # What a Config expects, if anything.


@dataclass(frozen=True)
class Endpoint:
    """An input or an output of a stored signature, unchecked."""

    tensor: str  # Empty for a sparse or ragged tensor.
    shape: OpenShape = None


@dataclass(frozen=True)
class StoredSignature:
    inputs: Mapping[str, Endpoint]
    outputs: Mapping[str, Endpoint]
    effects: tuple[str, ...] = ()  # Nodes that must run although no output needs them.


class Table(NamedTuple):
    keys: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class LoadedModel:
    label: str  # What messages call it.
    graph: GraphDef
    signatures: Mapping[str, StoredSignature] = field(default_factory=dict)
    # Gives a variable's value by its shared name, or None if it has none. None itself if there is no checkpoint.
    read_variable: Callable[[str], np.ndarray | None] | None = None
    init_ops: tuple[str, ...] = ()  # The nodes that run once, after the checkpoint is restored.
    assets: Mapping[str, str] = field(default_factory=dict)  # The path of a file, by the node that is fed with it.
