"""Parse MLIR, and turn its types, attributes and locations into plain Python values."""

import io
import re
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _jax_mlir_ext
from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo

from tfcompile_py.errors import GraphError, UnsupportedError
from tfcompile_py.ir.dtypes import BY_MLIR_NAME, bits_dtype
from tfcompile_py.ir.program import TensorType
from tfcompile_py.ir.schema import Struct

BYTECODE_MAGIC = b"ML\xefR"
# What XLA calls an instruction that belongs to no node.
_PLUMBING = re.compile(r"XLA_Args|XLA_Retvals|[a-z_-]+(\.\w+)*\.\d+")


def parse_module(source: bytes | str) -> Any:
    """Parse and verify text, bytecode or a portable artifact, in a context of its own."""
    registry = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    context: Any = ir.Context()
    context.enable_multithreading(False)
    context.append_dialect_registry(registry)
    for register in stablehlo.register_dialect, chlo.register_dialect, mhlo.register_mhlo_dialect, sdy.register_dialect:
        register(context)
    problems: list[str] = []

    def remember(diagnostic: ir.Diagnostic) -> bool:
        problems.append(diagnostic.message)
        return True

    try:
        if isinstance(source, bytes) and source.startswith(BYTECODE_MAGIC) and b"StableHLO_v" in source[:32]:
            with context.attach_diagnostic_handler(remember):
                return stablehlo.deserialize_portable_artifact(context, source)
        return ir.Module.parse(source, context)
    except ir.MLIRError as error:
        for found in error.error_diagnostics:
            if "single bounded dimension" in found.message:
                raise UnsupportedError(
                    f"{_place(found.location)}a tensor has several axes whose sizes depend on data, which StableHLO "
                    "cannot express; mask its elements instead of selecting them"
                ) from None
            problems.append(_place(found.location) + found.message)
    except ValueError as error:
        problems.append(str(error))
    raise GraphError(f"not a valid StableHLO module: {next(iter(problems), 'it cannot be parsed')[:500]}")


def find_main(module: Any) -> Any:
    """The function called `main`, or else the only public one."""
    defined = [op for op in module.body.operations if op.operation.name == "func.func" and len(op.regions[0].blocks)]
    public = [op for op in defined if str(op.sym_visibility) != '"private"']
    candidates = [op for op in defined if op.sym_name.value == "main"] or public
    if len(candidates) != 1:
        names = ", ".join(f"@{op.sym_name.value}" for op in defined) or "none"
        raise GraphError(f"the module has no function @main (it has {names}); give the entry function that name")
    return candidates[0]


def to_bytecode(module: Any) -> bytes:
    module.operation.write_bytecode(buffer := io.BytesIO())
    return buffer.getvalue()


def _place(location: ir.Location) -> str:
    if line := re.fullmatch(r'loc\("-":([1-9]\d*):\d+\)', str(location)):
        return f"line {line[1]}: "
    return f"node '{name}': " if (name := location_name(location)) else ""


def location_name(location: Any) -> str:
    """The TensorFlow node or JAX primitive that a location names, if any."""
    if isinstance(location, ir.FusedLoc):
        return next(filter(None, map(location_name, location.locations)), "")
    if isinstance(location, ir.CallSiteLoc):
        return location_name(location.callee)
    if not isinstance(location, ir.NameLoc) or _PLUMBING.fullmatch(location.name_str):
        return ""
    # A name such as "MatMul:" is the op's type, wrapped around the name proper.
    return location_name(location.child_loc) if location.name_str.endswith(":") else location.name_str


def read_type(type_: ir.Type, may_be_open: bool = False) -> TensorType:
    if not isinstance(type_, ir.RankedTensorType):
        raise UnsupportedError(f"the type {type_} is not a tensor of known rank; export the model with fixed shapes")
    dtype = BY_MLIR_NAME.get(str(type_.element_type))
    if dtype is None:
        raise UnsupportedError(f"the element type {type_.element_type} is not one of {', '.join(BY_MLIR_NAME)}")
    if type_.has_static_shape:
        return TensorType(tuple(type_.shape), dtype)
    bounded = tuple(axis for axis in range(type_.rank) if type_.is_dynamic_dim(axis))
    if may_be_open and type_.encoding is None:
        return TensorType(tuple(-1 if axis in bounded else size for axis, size in enumerate(type_.shape)), dtype)
    bounds = re.findall(r"\d+|\?", str(type_.encoding))
    if not bounds or any(bounds[axis] == "?" for axis in bounded):
        raise UnsupportedError(
            f"the type {type_} has a dimension of unbounded size; give the inputs fixed shapes, or name their sizes"
        )
    shape = tuple(int(bounds[axis]) if axis in bounded else size for axis, size in enumerate(type_.shape))
    return TensorType(shape, dtype, bounded)


def read_constant(op: Any) -> np.ndarray:
    """A read-only array that outlives the module. A splat stays one element."""
    type_ = read_type(op.result.type)
    if not type_.size:
        return np.zeros(type_.shape, type_.dtype)
    if type_.dtype.kind in "biuf" and isinstance(op.attributes["value"], ir.DenseElementsAttr):
        view = np.asarray(memoryview(cast(Any, op.attributes["value"])))
        values = np.array(view if any(view.strides) else view.flat[0], type_.dtype)
    else:
        values = _read_unbuffered(op.get_asm(use_local_scope=True, assume_verified=True), type_.dtype)
    return np.broadcast_to(values.reshape(()) if values.size == 1 else values.reshape(type_.shape), type_.shape)


def _read_unbuffered(text: str, dtype: np.dtype) -> np.ndarray:
    """MLIR has no buffer for bfloat16 or complex data. It prints many elements as raw bytes and a few one by one."""
    literal = text.partition("dense<")[2].partition(">")[0]
    if not literal:
        raise UnsupportedError("a constant's data is not in the module; write the module without eliding constants")
    if literal.startswith('"0x'):
        return np.frombuffer(bytes.fromhex(literal[3:-1]), dtype)
    part = np.zeros((), dtype).real.dtype
    parts = [
        np.array(int(word, 16), bits_dtype(part)).view(part) if word.startswith("0x") else np.array(float(word), part)
        for word in re.findall(r"[^\s,()\[\]]+", literal)
    ]
    return np.stack(parts).view(dtype)


def read_struct(spec: Struct, attribute: ir.Attribute) -> dict[str, Any]:
    numbers = getattr(mhlo if str(attribute).startswith("#mhlo") else stablehlo, spec.binding)(attribute)
    # The bindings misspell one field.
    values = (getattr(numbers, field.replace("scatter_dims_to", "scattered_dims_to")) for field in spec.fields)
    return {field: v if isinstance(v, int) else tuple(v) for field, v in zip(spec.fields, values, strict=True)}


def _read_config(attribute: Any) -> str | dict[str, Any]:
    if isinstance(attribute, ir.StringAttr):
        return attribute.value_bytes.decode(errors="replace")
    return {entry.name: getattr(entry.attr, "value", str(entry.attr)) for entry in attribute}


def _read_ints(attribute: Any) -> tuple[int, ...]:
    return tuple(int(entry) for entry in attribute)


READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("i32", "i64", "f32", "bool", "string"), lambda attribute: attribute.value),
    "enum": lambda attribute: re.findall(r"\w+", str(attribute))[-1],
    "ints": _read_ints,
    "bools": lambda attribute: tuple(bool(entry) for entry in attribute),
    "pairs": lambda attribute: tuple(zip(_read_ints(attribute)[::2], _read_ints(attribute)[1::2], strict=True)),
    "alias": lambda attribute: None,  # It changes no value.
    "layouts": lambda attribute: tuple(_read_ints(layout) for layout in attribute),
    "config": _read_config,
}
