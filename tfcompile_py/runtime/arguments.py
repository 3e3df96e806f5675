"""Check and convert the arguments of a call."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfcompile_py.artifacts.wording import describe_named, describe_shape
from tfcompile_py.errors import InputError
from tfcompile_py.ir.signature import Port

# The kinds of Python number that each kind of dtype takes. ml_dtypes' floats have kind "V".
_LITERAL_KINDS = {"b": "biu", "i": "biu", "u": "biu", "f": "biuf", "V": "biuf", "c": "biufc"}


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


def bind(ports: Sequence[Port], positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    """Put the arguments in feed order."""
    if not named and len(positional) == len(ports):
        return list(positional)
    names = [port.name for port in ports]
    if len(positional) > len(names):
        raise InputError(f"got {len(positional)} arguments for {len(names)} feeds; the feeds are {listed(names)}")
    given = dict(zip(names, positional, strict=False))
    for name, value in named.items():
        if name not in names:
            raise InputError(f"there is no feed {name!r}; the feeds are {listed(names)}")
        if name in given:
            raise InputError(f"feed {name!r} is given twice, by position and by name")
        given[name] = value
    if missing := [name for name in names if name not in given]:
        raise InputError(f"no value is given for feed {listed(missing)}; the feeds are {listed(names)}")
    return [given[name] for name in names]


def as_array(value: Any) -> np.ndarray:
    """View an array of any library, or any buffer, without copying it."""
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        # DLPack has no way to give numpy a bfloat16 or GPU tensor; the library's own conversion may have.
        with contextlib.suppress(BufferError, RuntimeError):
            return np.from_dlpack(value)
    return np.asarray(memoryview(value) if isinstance(value, bytes) else value)


def _from_literal(value: Any, dtype: np.dtype, what: str) -> np.ndarray:
    """Python's numbers have no precision of their own, so only their kind and range must fit."""
    array = np.asarray(value)
    if dtype == np.uint64 and array.dtype.kind == "f":
        # numpy makes floats of a list with integers on both sides of 2**63.
        exact = np.asarray(value, object)
        if all(isinstance(item, int) and item >= 0 for item in exact.flat):
            return exact.astype(dtype)
    if array.dtype == dtype or array.size == 0:
        return array.astype(dtype, copy=False)
    if array.dtype.kind not in _LITERAL_KINDS[dtype.kind]:
        found = {"f": "floats", "c": "complex numbers"}.get(array.dtype.kind, "something other than numbers in range")
        raise InputError(f"{what} takes {dtype.name}, but was given {found}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    lost = converted != array if dtype.kind in "biu" else np.isfinite(array) & ~np.isfinite(converted)
    if lost.any():
        raise InputError(f"{what} takes {dtype.name}, which cannot hold the value {array[lost][0]}")
    return converted


def convert(value: Any, dtype: np.dtype, what: str) -> np.ndarray:
    """Return a contiguous, aligned array of `dtype`; it is the value itself if that already fits."""
    try:
        literal = isinstance(value, list | tuple | range | int | float | complex)
        array = _from_literal(value, dtype, what) if literal else as_array(value)
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} cannot be read as an array: {error}") from error
    if array.dtype.kind in "OSU":
        raise InputError(f"{what} takes an array of {dtype.name}, but was given {type(value).__name__}")
    if array.dtype != dtype and not np.can_cast(array.dtype, dtype):
        raise InputError(
            f"{what} takes {dtype.name}, and {array.dtype.name} cannot be cast to that safely; "
            f"convert it with .astype({dtype.name!r})"
        )
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    return np.array(array, dtype, order="C")


def match_shapes(ports: Sequence[Port], feeds: Sequence[np.ndarray]) -> int | str:
    """Return the batch (1 if there is none), or else say why the feeds do not fit the ports."""
    batch, first = 1, None
    named: dict[str, tuple[int, Port]] = {}
    for port, feed in zip(ports, feeds, strict=True):
        batched = port.shape[:1] == (-1,) and feed.ndim > 0
        if port.sizes and (misfit := _misfit_of_names(port, feed, named)):
            return misfit
        if not port.sizes and feed.shape[batched:] != port.shape[batched:]:
            return f"feed {port.name!r} takes shape {describe_shape(port.shape)}, not {describe_shape(feed.shape)}"
        if batched and first is None:
            batch, first = len(feed), port
        elif batched and first is not None and len(feed) != batch:
            return f"feed {port.name!r} has a batch of {len(feed)}, but feed {first.name!r} has one of {batch}"
    return batch


def _misfit_of_names(port: Port, feed: np.ndarray, named: dict[str, tuple[int, Port]]) -> str | None:
    """`named` gathers each name's size, and the first feed that has it."""
    pairs = list(zip(port.named_shape, feed.shape, strict=False))
    fits = all(0 < size <= own if name else size == own or own < 0 < size for (name, own), size in pairs)
    if not fits or feed.ndim != len(port.shape):
        floor = "" if feed.size else " with no size of 0"
        return f"feed {port.name!r} takes shape {describe_named(port)}{floor}, not {describe_shape(feed.shape)}"
    for (name, _), size in pairs:
        known, first = named.setdefault(name, (size, port))
        if name and size != known:
            return f"{name!r} is {size} in feed {port.name!r}, but {known} in feed {first.name!r}"
    return None


def given_outputs(ports: Sequence[Port], out: Any) -> Sequence[Any]:
    """Put `out=` in fetch order, with None for each fetch that it leaves out."""
    names = [port.name for port in ports]
    if isinstance(out, Mapping):
        if unknown := [name for name in out if name not in names]:
            raise InputError(f"out= names no fetch {listed(unknown)}; the fetches are {listed(names)}")
        return [out.get(name) for name in names]
    buffers = list(out) if isinstance(out, list | tuple) else [out]
    if len(buffers) != len(names):
        raise InputError(f"out= has {len(buffers)} buffers for {len(names)} fetches; the fetches are {listed(names)}")
    return buffers


def check_output(value: Any, port: Port, shape: tuple[int, ...]) -> np.ndarray:
    """View one buffer of `out=`, which must take the fetch as it is."""
    what = f"out= for fetch {port.name!r}"
    array = as_array(value)
    if isinstance(value, list | tuple | int | float | complex | np.generic):
        raise InputError(f"{what} must be an array or a writable buffer, not {type(value).__name__}")
    if (array.dtype, array.shape) != (port.dtype, shape):
        raise InputError(
            f"{what} must be {port.dtype.name}{describe_shape(shape)}, "
            f"not {array.dtype.name}{describe_shape(array.shape)}"
        )
    if not (array.flags.c_contiguous and array.flags.aligned and array.flags.writeable):
        raise InputError(f"{what} must be writable, aligned and C-contiguous")
    return array
