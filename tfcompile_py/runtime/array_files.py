"""Arrays as the command line takes and gives them: .npy and .npz files, and values typed inline."""

import ast
import contextlib
import dataclasses
import io
import math
import os
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tfcompile_py.abi import Routine
from tfcompile_py.errors import ConfigError, InputError
from tfcompile_py.ir.signature import Port
from tfcompile_py.options import Options
from tfcompile_py.runtime import arguments

_Result = TypeVar("_Result")
_WORDS = {"true": True, "false": False, "nan": math.nan, "inf": math.inf, "infinity": math.inf}
_GAP_BETWEEN_ITEMS = re.compile(r"(?<=[\w.\])])\s+(?=[-+\w.\[(])")


def read_arrays(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The one array of a .npy file gets the name that `numpy.savez` would give it."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    try:
        loaded = np.load(io.BytesIO(data))
        return {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception:  # numpy, zipfile and each decompressor report damage through unrelated classes.
        raise InputError(f"{path} is not a whole .npy or .npz file of numbers; write it with numpy.savez") from None


class _Words(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_WORDS[node.id.lower()]) if node.id.lower() in _WORDS else node


def parse_value(text: str) -> Any:
    """Read "3", "1,2,3", "[[1, 2], [3, 4]]" or what numpy prints."""
    try:
        return ast.literal_eval(_Words().visit(ast.parse(_GAP_BETWEEN_ITEMS.sub(",", text.strip()), mode="eval")))
    except (SyntaxError, ValueError, TypeError, RecursionError):
        raise InputError(f"{text[:80]!r} is neither a file nor numbers such as 1.5, 1,2,3 or [[1,2],[3,4]]") from None


def keys_for(port: Port, index: int) -> list[str]:
    """What a feed's value may be called: by the feed's name, its tensor or node, or its position."""
    return [port.name, port.tensor, port.tensor.removesuffix(":0"), f"arr_{index}", f"in{index}"]


def match_feeds(ports: Sequence[Port], values: Mapping[str, Any]) -> list[np.ndarray]:
    """Find and convert each feed's value. Other entries, such as recorded results, are left alone."""
    keys = [next((key for key in keys_for(port, i) if key in values), None) for i, port in enumerate(ports)]
    if missing := [port.name for port, key in zip(ports, keys, strict=True) if key is None]:
        raise InputError(
            f"no value is given for feed {arguments.listed(missing)}; the given names are {arguments.listed(values)}"
        )
    return [_converted(values[key], port) for port, key in zip(ports, keys, strict=True) if key is not None]


def fitting(routines: Sequence[Routine], values: Mapping[str, Any]) -> list[tuple[int, int, list[np.ndarray]]]:
    """For each routine that takes `values`: its index, the batch and the feeds. There must be one."""
    calls, refusals = [], []
    for index, routine in enumerate(routines):
        try:
            feeds = match_feeds(routine.signature.tensors, values)
            batch = arguments.match_shapes(routine.signature.tensors, feeds)
            if isinstance(batch, str):
                raise InputError(batch)
            calls.append((index, batch, feeds))
        except InputError as refusal:
            refusals.append(str(refusal))
    if not calls:
        raise InputError("; ".join(dict.fromkeys(refusals)))
    return calls


def _converted(value: Any, port: Port) -> np.ndarray:
    what = f"feed {port.name!r}"
    if not isinstance(value, np.ndarray):
        array = arguments.convert(value, port.dtype, what)
        if port.sizes:
            return array
        # Typed values may leave out the brackets.
        row = math.prod(size for size in port.shape if size >= 0)
        fits = row and array.size % row == 0 if -1 in port.shape else array.size == row
        return array.reshape(port.shape) if fits and array.ndim <= 1 else array
    if value.dtype == np.dtype(f"V{port.dtype.itemsize}") and port.dtype.kind == "V":
        return value.view(port.dtype)  # numpy saves bfloat16 as plain bytes.
    if value.dtype == port.dtype or not value.size:
        return np.array(value, port.dtype, order="C", copy=None)
    # numpy saves 64 bits unless told otherwise, so take the numbers as if they had been typed.
    return arguments.convert(list(value) if value.ndim else value.item(), port.dtype, what)


def with_shapes_of(values: Mapping[str, Any], options: Options, action: Callable[[Options], _Result]) -> _Result:
    """Do `action`. If the model leaves dimensions open, do it again with the shapes of the named values."""
    try:
        return action(options)
    except ConfigError:
        if values and not options.shapes:
            with contextlib.suppress(ConfigError, ValueError):
                return action(dataclasses.replace(options, shapes={k: (np.shape(v),) for k, v in values.items()}))
        raise


def npy_bytes(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def npz_bytes(arrays: Mapping[str, np.ndarray]) -> bytes:
    # numpy.savez cannot store an array called "file".
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), npy_bytes(array))
    return buffer.getvalue()
