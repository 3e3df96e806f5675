"""Turn an artifact of `jax.export` into a Program: one platform, fixed shapes, and a feed for every leaf argument."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import export
from jaxlib import _jax

from tfcompile_py.errors import ConfigError, GraphError, UnsupportedError
from tfcompile_py.frontends.stablehlo.donation import donated_arguments, with_donations
from tfcompile_py.frontends.stablehlo.open_sizes import read_with_names
from tfcompile_py.ir import mlir
from tfcompile_py.ir.lengths import names_in
from tfcompile_py.ir.program import Program
from tfcompile_py.ir.reader import read_module
from tfcompile_py.ir.signature import Port, Signature
from tfcompile_py.limits import Limits


def read_export(
    source: export.Exported | bytes | bytearray, shapes: Mapping[str, Sequence[int]], limits: Limits
) -> Program:
    with jax.enable_x64():
        exported = as_exported(source)
        if exported.nr_devices > 1:
            raise UnsupportedError(f"it was exported for {exported.nr_devices} devices; export it for one")
        names = feed_names(exported)
        marks = donated_arguments(exported.mlir_module_serialized)[::-1]  # The platform's index may come first.
        donated = [index for index, mark in zip(exported.module_kept_var_idx[::-1], marks, strict=False) if mark]
        if any(map(names_in, shapes.values())):
            return with_donations(_with_names(exported, names, shapes, limits), donated)
        specs = [_fixed(aval, name, shapes) for aval, name in zip(exported.in_avals, names, strict=True)]
        program = read_module(_specialize(exported, specs), limits=limits)
    feeds = _renamed(program.signature.feeds, names)
    return with_donations(dataclasses.replace(program, signature=Signature(feeds, program.signature.fetches)), donated)


def _with_names(
    exported: export.Exported, names: Sequence[str], shapes: Mapping[str, Sequence[int]], limits: Limits
) -> Program:
    """From the symbolic module itself, which holds for every size."""
    types = [(tuple(n if isinstance(n, int) else -1 for n in aval.shape), aval.dtype) for aval in exported.in_avals]
    feeds = _renamed([Port("", shape, np.dtype(dtype)) for shape, dtype in types], names)
    platform = [np.array(exported.platforms.index(_platform(exported)))] * (len(exported.platforms) > 1)
    arguments: list[int | np.ndarray] = [*platform, *exported.module_kept_var_idx]
    return read_with_names(exported.mlir_module_serialized, shapes, limits, feeds, arguments)


def _platform(exported: export.Exported) -> str:
    return "cpu" if "cpu" in exported.platforms else exported.platforms[0]


def as_exported(source: export.Exported | bytes | bytearray) -> export.Exported:
    if isinstance(source, export.Exported):
        return source
    try:
        with jax.enable_x64():
            return export.deserialize(bytearray(source))
    except Exception as error:  # A FlatBuffer is not validated, so damage can surface as anything.
        raise GraphError(f"cannot read it as a jax.export artifact ({error}); export the function again") from None


def feed_names(exported: export.Exported) -> list[str]:
    """The names of the function's parameters, which only the module's locations remember."""
    module = mlir.parse_module(exported.mlir_module_serialized)
    wrapped = [op for op in module.body.operations if op.sym_name.value == "_wrapped_jax_export_main"]
    arguments = list((wrapped or [mlir.find_main(module)])[0].regions[0].blocks[0].arguments)
    kept = exported.module_kept_var_idx
    located = zip(kept, arguments[len(arguments) - len(kept) :], strict=True)
    found = {index: mlir.location_name(argument.location) for index, argument in located}
    names = [found.get(index) or f"arg{index}" for index in range(len(exported.in_avals))]
    return names if len(set(names)) == len(names) else [f"arg{index}" for index in range(len(names))]


def _fixed(aval: Any, name: str, shapes: Mapping[str, Sequence[int]]) -> jax.ShapeDtypeStruct:
    shape = tuple(shapes.get(name, aval.shape))
    if not all(isinstance(size, int) and size >= 0 for size in shape):
        raise ConfigError(
            f"input {name!r} has the symbolic shape {list(aval.shape)}; "
            f"give all its sizes with --shape {name}=... (shapes= in Python)"
        )
    return jax.ShapeDtypeStruct(shape, aval.dtype)


def _specialize(exported: export.Exported, specs: Sequence[jax.ShapeDtypeStruct]) -> bytes:
    def call(*leaves: jax.Array) -> Any:
        positional, named = jax.tree.unflatten(exported.in_tree, leaves)
        return exported.call(*positional, **named)

    try:
        lowered = jax.jit(call, keep_unused=True).trace(*specs).lower(lowering_platforms=(_platform(exported),))
        module = mlir.to_bytecode(lowered.compiler_ir())
        if exported.uses_global_constants:
            return _jax.mlir.refine_polymorphic_shapes(module, enable_shardy=True)
        return module
    except (ValueError, TypeError, jax.errors.JaxRuntimeError) as error:
        raise ConfigError(f"the shapes do not fit the exported function: {str(error)[:500]}") from None


def _renamed(ports: Sequence[Port], names: Sequence[str]) -> tuple[Port, ...]:
    pairs = enumerate(zip(ports, names, strict=True))
    return tuple(dataclasses.replace(port, name=name, named=name != f"arg{i}") for i, (port, name) in pairs)
