"""StableHLO as a model: MLIR text, bytecode, or an artifact of `jax.export`; as a file or in memory."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfcompile_py.errors import ConfigError, Error, GraphError
from tfcompile_py.ir.lengths import names_in
from tfcompile_py.ir.measuring import check_limits
from tfcompile_py.ir.program import Program
from tfcompile_py.limits import Limits

_TEXT_SUFFIXES = (".mlir", ".stablehlo")
_BYTECODE_MAGIC = b"ML\xefR"
_MODULE_CLASSES = {("jax", "Exported"), ("jaxlib", "Module")}


def is_module(source: object) -> bool:
    """Whether `source` is for `open_module` rather than for TensorFlow. Imports neither."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if not os.path.isfile(path):
            return path.suffix.lower() in _TEXT_SUFFIXES
        with path.open("rb") as file:
            start = file.read(1024)
        return path.suffix.lower() in _TEXT_SUFFIXES or _is_binary_module(start)
    if isinstance(source, bytes | bytearray):
        return _is_binary_module(source) or b"func.func" in source
    return (type(source).__module__.partition(".")[0], type(source).__name__) in _MODULE_CLASSES


def _is_binary_module(data: bytes | bytearray) -> bool:
    return data.startswith(_BYTECODE_MAGIC) or _is_export(data)


def _is_export(data: bytes | bytearray) -> bool:
    """JAX's FlatBuffer has no identifier, but it starts with a root table that points back at a sound vtable."""
    root = int.from_bytes(data[:4], "little")
    vtable = root - int.from_bytes(data[root : root + 4], "little", signed=True)
    return 4 <= vtable < root < len(data) and int.from_bytes(data[vtable : vtable + 2], "little") == root - vtable


def open_module(
    source: Any, shapes: Mapping[str, Sequence[int]] | None = None, limits: Limits | None = None
) -> Program:
    """`shapes` settles the symbolic dimensions of an export; for any other module it must agree with the types."""
    is_path = isinstance(source, str | os.PathLike)
    limits = limits or Limits()
    try:
        program = _read(Path(source).read_bytes() if is_path else source, shapes or {}, limits)
        check_limits(program, limits)
        _check_shapes(program, shapes or {})
    except OSError as error:
        raise GraphError(f"cannot read {source}: {error.strerror}") from None
    except Error as error:
        if is_path:
            raise type(error)(f"{source}: {error}") from None
        raise
    return program


def as_export(source: Any) -> Any:
    """The artifact of `jax.export`, or its bytes; None for any other module."""
    source = Path(source).read_bytes() if isinstance(source, str | os.PathLike) else source
    is_export = _is_export(source) if isinstance(source, bytes | bytearray) else type(source).__name__ == "Exported"
    return source if is_export else None


def _read(source: Any, shapes: Mapping[str, Sequence[int]], limits: Limits) -> Program:
    from tfcompile_py.frontends.stablehlo.donation import donated_arguments, with_donations
    from tfcompile_py.frontends.stablehlo.open_sizes import read_with_names
    from tfcompile_py.ir.reader import read_module

    if as_export(source) is not None:
        from tfcompile_py.frontends.stablehlo.jax_export import read_export

        return read_export(source, shapes, limits)
    module, is_named = as_module(source), any(map(names_in, shapes.values()))
    program = read_with_names(module, shapes, limits) if is_named else read_module(module, limits=limits)
    marks = donated_arguments(module)
    is_flat = len(marks) == len(program.signature.tensors)  # A tuple is several feeds.
    return with_donations(program, [index for index, is_donated in enumerate(marks) if is_donated and is_flat])


def as_module(source: Any) -> bytes | str:
    from tfcompile_py.ir.mlir import to_bytecode

    source = Path(source).read_bytes() if isinstance(source, str | os.PathLike) else source
    if not isinstance(source, bytes | bytearray):
        return to_bytecode(source)
    if source.startswith(_BYTECODE_MAGIC):
        return bytes(source)
    try:
        return source.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise GraphError(
            "it is neither MLIR bytecode, a jax.export artifact nor UTF-8 text; save it as UTF-8"
        ) from None


def _check_shapes(program: Program, shapes: Mapping[str, Sequence[int]]) -> None:
    feeds = {feed.name: feed.shape for feed in program.signature.tensors}
    for name, shape in shapes.items():
        if name not in feeds:
            raise ConfigError(f"there is no input {name!r}; the inputs are {', '.join(map(repr, feeds)) or 'none'}")
        if tuple(shape) != feeds[name]:
            raise ConfigError(
                f"input {name!r} has the fixed shape {list(feeds[name])}, not {list(shape)}; "
                "leave the shape out, or export the module again"
            )
