"""The Config that selects part of a graph: built in Python or read from a `tf2xla.Config`, without TensorFlow."""

import operator
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from google.protobuf import text_format
from google.protobuf.message import Message

from tfcompile_py.errors import ConfigError
from tfcompile_py.frontends.proto_files import proto_kind, read_proto
from tfcompile_py.protos import config_pb2

OpenShape = tuple[int | None, ...] | None  # None stands for an open size, or for an unknown rank.

# The types that can be fed, fetched or kept as state, by their number in TensorFlow's DataType.
DTYPES: dict[int, np.dtype] = {
    config_pb2.DT_BOOL: np.dtype(np.bool_),
    config_pb2.DT_INT8: np.dtype(np.int8),
    config_pb2.DT_INT16: np.dtype(np.int16),
    config_pb2.DT_INT32: np.dtype(np.int32),
    config_pb2.DT_INT64: np.dtype(np.int64),
    config_pb2.DT_UINT8: np.dtype(np.uint8),
    config_pb2.DT_UINT16: np.dtype(np.uint16),
    config_pb2.DT_UINT32: np.dtype(np.uint32),
    config_pb2.DT_UINT64: np.dtype(np.uint64),
    config_pb2.DT_HALF: np.dtype(np.float16),
    config_pb2.DT_BFLOAT16: np.dtype(ml_dtypes.bfloat16),
    config_pb2.DT_FLOAT: np.dtype(np.float32),
    config_pb2.DT_DOUBLE: np.dtype(np.float64),
    config_pb2.DT_COMPLEX64: np.dtype(np.complex64),
    config_pb2.DT_COMPLEX128: np.dtype(np.complex128),
}
TYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}

_MAX_RANK = 64  # numpy's own limit.


@dataclass(frozen=True)
class Feed:
    """An argument: `tensor` is "node" or "node:1", and a size of None or -1 is open."""

    tensor: str
    shape: Sequence[int | None] | None = ()
    name: str = ""
    dtype: Any = None

    def __post_init__(self) -> None:
        _normalise(self, f"feed '{self.tensor}'")


@dataclass(frozen=True)
class Fetch:
    """A result. Its shape and dtype are checked if given."""

    tensor: str
    name: str = ""
    shape: Sequence[int | None] | None = None
    dtype: Any = None

    def __post_init__(self) -> None:
        _normalise(self, f"fetch '{self.tensor}'")


@dataclass(frozen=True)
class Variable:
    """A variable that the caller holds. Without a dtype or a shape it has the graph's."""

    node_name: str
    shape: Sequence[int | None] | None = None
    dtype: Any = None
    name: str = ""
    readonly: bool = False

    def __post_init__(self) -> None:
        if not self.node_name:
            raise ConfigError("a variable has no node_name")
        _normalise(self, f"variable '{self.node_name}'")
        if self.shape is not None and None in self.shape:
            raise ConfigError(f"variable '{self.node_name}': its shape must be fully known")


@dataclass(frozen=True, init=False)
class Config:
    """Which tensors of a graph are the arguments and the results. A fetch may be just a tensor's name."""

    feeds: tuple[Feed, ...]
    fetches: tuple[Fetch, ...]
    variables: tuple[Variable, ...]

    def __init__(
        self, feeds: Iterable[Feed] = (), fetches: Iterable[Fetch | str] = (), variables: Iterable[Variable] = ()
    ) -> None:
        fetches = [fetches] if isinstance(fetches, str) else fetches
        fetches = [Fetch(fetch) if isinstance(fetch, str) else fetch for fetch in fetches]
        for field, items, kind in (
            ("feeds", feeds, Feed),
            ("fetches", fetches, Fetch),
            ("variables", variables, Variable),
        ):
            object.__setattr__(self, field, tuple(items))
            for item in getattr(self, field):
                if not isinstance(item, kind):
                    raise ConfigError(f"{field} must be {kind.__name__} objects, not {item!r}")
        if not self.fetches:
            raise ConfigError('a Config needs at least one fetch, such as: fetch { id { node_name: "output" } }')
        _check_distinct("feed", [feed.tensor for feed in self.feeds], [feed.name for feed in self.feeds])
        _check_distinct("fetch", [fetch.tensor for fetch in self.fetches], [fetch.name for fetch in self.fetches])
        _check_distinct(
            "variable",
            [variable.node_name for variable in self.variables],
            [variable.name or variable.node_name for variable in self.variables],
        )

    @property
    def fetch_nodes(self) -> list[str]:
        return sorted({fetch.tensor.rpartition(":")[0] for fetch in self.fetches})

    def to_text(self) -> str:
        """Write the Config in protobuf's text format, one entry a line."""
        lines = []
        for field, items in (("feed", self.feeds), ("fetch", self.fetches), ("variable", self.variables)):
            for item in items:
                entry = getattr(config_pb2.Config(), field).add()
                _write_entry(item, entry)
                lines.append(f"{field} {{ {text_format.MessageToString(entry, as_one_line=True)} }}\n")
        return "".join(lines)


def read_config(source: str | os.PathLike[str] | Message | Config) -> Config:
    """Read a text or binary file, or convert a `tf2xla.Config` message."""
    if isinstance(source, Config):
        return source
    if isinstance(source, Message) and source.DESCRIPTOR.name == "Config":
        return _from_message(config_pb2.Config.FromString(source.SerializeToString()))
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(
            f"a Config must be a path, a tf2xla.Config message or a Config, not a {type(source).__name__}"
        )
    path = Path(source)
    kind = "SavedModel" if (path / "saved_model.pb").exists() else proto_kind(path, ConfigError)
    if kind not in ("Config", None):
        raise ConfigError(f"{path} is a {kind}, not a Config. Are the graph and the Config swapped?")
    message = read_proto(path, config_pb2.Config(), ConfigError)
    try:
        return _from_message(message)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def shape_from_proto(shape: Any) -> OpenShape:
    """Convert our Shape or TensorFlow's TensorShapeProto."""
    return None if shape.unknown_rank else tuple(None if dim.size == -1 else dim.size for dim in shape.dim)


def checked_shape(shape: Iterable[int | None] | None, subject: str) -> OpenShape:
    """Make a tuple of a user's shape, with None for -1."""
    if shape is None:
        return None
    try:
        sizes = tuple(None if size is None or size == -1 else operator.index(size) for size in shape)
    except (TypeError, ValueError):
        raise ConfigError(f"{subject}: a shape must be a list of integers, not {shape!r}") from None
    if len(sizes) > _MAX_RANK:
        raise ConfigError(f"{subject}: a shape has at most {_MAX_RANK} dimensions, not {len(sizes)}")
    if any(size is not None and size < 0 for size in sizes):
        raise ConfigError(f"{subject}: shape {format_shape(sizes)} has a negative size; only -1, for open, is allowed")
    return sizes


def format_shape(shape: Sequence[int | None] | None) -> str:
    return "[unknown rank]" if shape is None else f"[{','.join('?' if size is None else str(size) for size in shape)}]"


def shape_fits(shape: Sequence[int | None], pattern: Sequence[int | None] | None) -> bool:
    if pattern is None:
        return True
    return len(shape) == len(pattern) and all(want in (None, size) for size, want in zip(shape, pattern, strict=True))


def _normalise(item: Feed | Fetch | Variable, subject: str) -> None:
    if item.name and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", item.name):
        raise ConfigError(f"{subject}: name {item.name!r} must be letters, digits and '_', and not start with a digit")
    object.__setattr__(item, "shape", checked_shape(item.shape, subject))
    if item.dtype is not None:
        object.__setattr__(item, "dtype", _checked_dtype(item.dtype, subject))
    if not isinstance(item, Variable):
        match = re.fullmatch(r"([^:^][^:]*)(?::([0-9]{1,9}))?", item.tensor) if isinstance(item.tensor, str) else None
        if not match:
            raise ConfigError(f"{subject}: a tensor is named 'node' or 'node:index', with an index of 0 or more")
        object.__setattr__(item, "tensor", f"{match[1]}:{int(match[2] or 0)}")


def _checked_dtype(value: Any, subject: str) -> np.dtype:
    try:
        dtype = np.dtype(getattr(value, "as_numpy_dtype", value))
    except TypeError:
        dtype = None
    if dtype is None or dtype not in TYPE_NUMBERS:
        raise ConfigError(f"{subject}: type {value!r} is not one of {', '.join(map(str, TYPE_NUMBERS))}")
    return dtype


def _check_distinct(kind: str, tensors: list[str], names: list[str]) -> None:
    for tensor, count in Counter(tensors).items():
        if count > 1:
            raise ConfigError(f"{kind} '{tensor}' is listed {count} times; keep one")
    counts = Counter(filter(None, names))
    for name, count in counts.items():
        if count > 1:
            raise ConfigError(f"{kind} name '{name}' is used {count} times; names must be unique")
        if kind != "variable" and f"{name}_data" in counts:
            raise ConfigError(f"{kind} names '{name}' and '{name}_data' would clash in the C++ class; rename one")


def _from_message(message: config_pb2.Config) -> Config:
    def given_shape(entry: Any) -> OpenShape:
        return shape_from_proto(entry.shape) if entry.HasField("shape") else None

    return Config(
        [Feed(_tensor("feed", f.id), shape_from_proto(f.shape), f.name, _dtype(f.type)) for f in message.feed],
        [Fetch(_tensor("fetch", f.id), f.name, given_shape(f), _dtype(f.type)) for f in message.fetch],
        [Variable(v.node_name, given_shape(v), _dtype(v.type), v.name, v.readonly) for v in message.variable],
    )


def _tensor(kind: str, tensor: config_pb2.TensorId) -> str:
    if not tensor.node_name:
        raise ConfigError(f'a {kind} has no node name. Give it one: id {{ node_name: "..." }}')
    if ":" not in tensor.node_name:
        return f"{tensor.node_name}:{tensor.output_index}"
    if tensor.output_index and not tensor.node_name.endswith(f":{tensor.output_index}"):
        raise ConfigError(f"{kind} '{tensor.node_name}' also has output_index {tensor.output_index}; give only one")
    return tensor.node_name


def _dtype(number: int) -> np.dtype | str | None:
    """Types that cannot be compiled stay text, for the error that follows."""
    if number == config_pb2.DT_INVALID:
        return None
    known = config_pb2.DataType.DESCRIPTOR.values_by_number
    return DTYPES.get(number, known[number].name if number in known else f"number {number}")


def _write_entry(item: Feed | Fetch | Variable, entry: Any) -> None:
    if isinstance(item, Variable):
        entry.node_name, entry.readonly = item.node_name, item.readonly
    else:
        entry.id.node_name, _, index = item.tensor.rpartition(":")
        entry.id.output_index = int(index)
    entry.name = item.name
    if item.dtype is not None:
        entry.type = TYPE_NUMBERS[item.dtype]
    if item.shape is not None:
        entry.shape.SetInParent()
        for size in item.shape:
            entry.shape.dim.add(size=-1 if size is None else size)
    elif isinstance(item, Feed):
        entry.shape.unknown_rank = True
