"""Read a module whose types leave sizes open, and pad it to the bounds of their names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxlib import _jax
from jaxlib.mlir import ir

from tfcompile_py.errors import ConfigError, GraphError, UnsupportedError
from tfcompile_py.frontends.config import format_shape
from tfcompile_py.frontends.padding import Padder
from tfcompile_py.ir import Block, Op, Program, TensorType, Value, mlir
from tfcompile_py.ir.dataflow import needed_ops
from tfcompile_py.ir.legacy import RULES
from tfcompile_py.ir.lengths import names_in
from tfcompile_py.ir.reader import Reader, Scope, identify, make_signature
from tfcompile_py.ir.schema import fill_defaults
from tfcompile_py.ir.signature import Port, Signature
from tfcompile_py.ir.writer import Writer
from tfcompile_py.limits import Limits

# The op that each is once its sizes are known.
_STATIC_FORMS = {
    **{f"dynamic_{name}": name for name in ("broadcast_in_dim", "gather", "iota", "pad", "reshape")},
    "dynamic_conv": "convolution",
    "real_dynamic_slice": "slice",
}


class _OpenReader(Reader):
    """An open size is -1."""

    def read_type(self, type_: Any) -> TensorType:
        return mlir.read_type(type_, may_be_open=True)

    def read_op(self, original: Any, operands: list[Value], scope: Scope, writer: Writer) -> list[Value]:
        name, attributes = identify(original)
        target = attributes["call_target_name"].value if name == "custom_call" else None
        results = [Value(type_) for result in original.results for type_ in self.leaves(result.type)]
        if target == "shape_assertion":
            op = Op(target, operands, [], {"message": attributes["error_message"].value})
        elif target == "stablehlo.dynamic_reduce_window":
            reducer = self.functions[attributes["called_computations"][0].value].regions[0].blocks[0]
            op = Op("open reduce_window", operands, results, regions=[self.block(reducer, {}, writer.location)])
        elif name in _STATIC_FORMS:
            op = fill_defaults(
                Op(_STATIC_FORMS[name], operands, results, self.attributes(_STATIC_FORMS[name], attributes))
            )
            op.name = f"open {op.name}"
        elif (
            any(-1 in value.shape for value in (*operands, *results))
            and (target or name in RULES)
            and name != "if"
            and target != "Sharding"
        ):
            raise UnsupportedError(f"{target or name} cannot take a size that has a name; give one shape for each size")
        else:
            return super().read_op(original, operands, scope, writer)
        writer.ops.append(replace(op, location=writer.location))
        return results


def read_with_names(
    source: bytes | str,
    shapes: Mapping[str, Sequence[int]],
    limits: Limits,
    feeds: Sequence[Port] | None = None,
    arguments: Sequence[int | np.ndarray] | None = None,
) -> Program:
    """`arguments` has, for each of the module's own, the position of a feed or else a constant. An open size is -1."""
    module = mlir.parse_module(source)
    main = mlir.find_main(module)
    body = _OpenReader(module, limits).block(main.regions[0].blocks[0], {}, "")
    signature = make_signature(main, body)
    ports = [_sized(port, shapes.get(port.name, port.shape)) for port in feeds or signature.feeds]
    padder, fed = Padder(ports, is_at_bounds=False), [Value(TensorType(port.shape, port.dtype)) for port in ports]
    for value, port in zip(fed, ports, strict=True):
        padder.feed(value, port)
    for own, given in zip(body.arguments, range(len(fed)) if arguments is None else arguments, strict=True):
        if isinstance(given, int):
            padder.replacements[own] = fed[given]
        else:
            body.ops.insert(0, Op("constant", [], [own], {"value": given.astype(own.dtype)}))
    padder.rewrite(body)
    body = padder.finished(Block(fed, body.ops, body.results), len(fed))
    body.ops = needed_ops(body.ops, body.results)
    results = zip(signature.fetches, body.results, strict=True)
    fetches = tuple(replace(port, shape=value.shape, bounded=value.type.bounded) for port, value in results)
    return Program(body, Signature((*ports, *padder.size_ports), fetches))


def _sized(port: Port, shape: Sequence[int]) -> Port:
    names = names_in(shape)
    sizes = zip(port.shape, shape, names or [""] * len(shape), strict=False)
    if len(shape) != len(port.shape) or -1 in shape or any(own != -1 and (name or own != n) for own, n, name in sizes):
        own = format_shape([None if size < 0 else size for size in port.shape])
        raise ConfigError(
            f"input {port.name!r} has the shape {own}. Give each size that is open there, and no other, a number or a "
            f"name with --shape {port.name}=... (shapes= in Python)"
        )
    return replace(port, shape=tuple(map(int, shape)), sizes=names)


def refined(source: bytes | str, shapes: Sequence[Sequence[int]]) -> bytes:
    """The module at fixed shapes, as StableHLO's own passes make it."""
    module = mlir.parse_module(source)
    main = mlir.find_main(module)
    with module.context, ir.Location.unknown():
        arguments = list(main.entry_block.arguments)
        for argument, shape in zip(arguments, shapes, strict=True):
            argument.set_type(ir.RankedTensorType.get(list(shape), argument.type.element_type))
        function_type = ir.FunctionType.get([argument.type for argument in arguments], main.type.results)
        main.attributes["function_type"] = ir.TypeAttr.get(function_type)
    try:
        return _jax.mlir.refine_polymorphic_shapes(mlir.to_bytecode(module), enable_shardy=True)
    except (ValueError, _jax.JaxRuntimeError) as error:
        raise GraphError(f"jaxlib cannot fix the module's shapes: {str(error)[:500]}") from None
