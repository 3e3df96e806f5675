"""Read StableHLO into a Program.

Calls and composites are inlined, tuples are flattened, tokens and annotations are dropped, and the ops of `legacy` are
respelled: notably, `if` becomes `case`. An op, attribute or type that is not known raises UnsupportedError.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from tfcompile_py.errors import GraphError, UnsupportedError
from tfcompile_py.ir import mlir
from tfcompile_py.ir.custom_calls import expand_custom_call
from tfcompile_py.ir.legacy import RULES
from tfcompile_py.ir.program import Block, Op, Program, TensorType, Value
from tfcompile_py.ir.schema import OPS, Struct, fill_defaults
from tfcompile_py.ir.signature import Port, Signature
from tfcompile_py.ir.writer import Writer
from tfcompile_py.limits import Limits

# They allow a faster or less exact result than ours, or only describe the op.
_HINTS = {
    *("precision_config", "algorithm", "result_accuracy", "known_expanding_dimensions", "is_stable"),
    *("known_nonexpanding_dimensions", "xla_shape", "result_layout", "source_layout", "custom_call_schedule"),
}
_REFUSALS = {
    "is a collective, which needs several devices; export the model for one device": (
        *("all_gather", "all_reduce", "all_to_all", "collective_broadcast", "collective_permute", "reduce_scatter"),
        *("cross-replica-sum", "async_start", "async_done", "sdy.manual_computation"),
    ),
    "exchanges data with a host while the model runs; use inputs and results instead": (
        *("infeed", "outfeed", "send", "recv"),
    ),
}
_RETURNS = {"func.return", "stablehlo.return", "mhlo.return"}

Scope = dict[ir.Value, list[Value]]  # A tuple is held as its leaves, and a token as none.


def read_module(source: bytes | str, signature: Signature | None = None, limits: Limits | None = None) -> Program:
    """Read text, bytecode or a portable artifact. Without a signature, ports are named as in the module."""
    module = mlir.parse_module(source)
    main = mlir.find_main(module)
    body = Reader(module, limits).block(main.regions[0].blocks[0], {}, "")
    signature = signature or make_signature(main, body)
    return Program(body, signature, source.encode() if isinstance(source, str) else source)


class Reader:
    def __init__(self, module: Any, limits: Limits | None) -> None:
        self.functions = {op.sym_name.value: op for op in module.body.operations if op.operation.name == "func.func"}
        self._limits = limits
        self._count = self._depth = 0
        self._calling: list[str] = []
        self._types: dict[ir.Type, list[TensorType]] = {}
        self._arrays: dict[ir.Value, np.ndarray] = {}  # Shared by all the calls of a function.
        self._constants: dict[Value, np.ndarray] = {}

    def block(self, block: ir.Block, scope: Scope, location: str) -> Block:
        arguments = [Value(type_) for argument in block.arguments for type_ in self.leaves(argument.type)]
        ops: list[Op] = []
        return Block(arguments, ops, self._inline(block, arguments, scope, Writer(ops, location)))

    def read_type(self, type_: ir.Type) -> TensorType:
        return mlir.read_type(type_)

    def leaves(self, type_: ir.Type) -> list[TensorType]:
        if type_ not in self._types:
            if isinstance(type_, ir.TupleType):
                leaves = [leaf for i in range(type_.num_types) for leaf in self.leaves(type_.get_type(i))]
            else:
                leaves = [] if str(type_).endswith(".token") else [self.read_type(type_)]
            self._types[type_] = leaves
        return self._types[type_]

    def _bind(self, originals: Any, values: Sequence[Value], scope: Scope) -> None:
        remaining = iter(values)
        for original in originals:
            scope[original] = [next(remaining) for _ in self.leaves(original.type)]

    def _inline(self, block: ir.Block, arguments: list[Value], scope: Scope, outer: Writer) -> list[Value]:
        """Append the ops of `block`, and return its results."""
        self._bind(block.arguments, arguments, scope)
        self._count, self._depth = self._count + len(block.operations), self._depth + 1
        if self._limits:
            # A few lines of calls can stand for billions of ops.
            self._limits.check("nodes", self._count, "the module, with its calls inlined,")
            self._limits.check("depth", self._depth - 1, "the module")
        for view in block.operations:
            original = view.operation
            operands = [value for operand in original.operands for value in scope[operand]]
            if original.name in _RETURNS:
                self._depth -= 1
                return operands
            writer = Writer(outer.ops, mlir.location_name(original.location) or outer.location)
            try:
                self._bind(original.results, self.read_op(original, operands, scope, writer), scope)
            except UnsupportedError as error:
                if writer.location and not str(error).startswith("node '"):
                    raise UnsupportedError(f"node '{writer.location}': {error}") from None
                raise
        raise GraphError("a block of the module does not end in a return")

    def read_op(self, original: Any, operands: list[Value], scope: Scope, writer: Writer) -> list[Value]:
        if original.name.endswith("hlo.constant"):
            return [self._constant(original, writer)]
        name, attributes = identify(original)
        if name in ("func.call", "composite"):
            callee = attributes["callee" if name == "func.call" else "decomposition"].value
            return self._call(callee, operands, writer)
        if name == "tuple":
            return operands
        if name == "get_tuple_element":
            members = original.operands[0].type
            skipped = sum(len(self.leaves(members.get_type(i))) for i in range(attributes["index"].value))
            return operands[skipped:]
        if name == "case" and operands[0] in self._constants:
            # A module for several platforms has a branch for each, and the others may hold what we refuse.
            index, branches = int(self._constants[operands[0]]), list(original.regions)
            return self._inline(branches[index if 0 <= index < len(branches) else -1].blocks[0], [], scope, writer)
        if name not in OPS and name not in RULES:
            reason = next((text for text, names in _REFUSALS.items() if name in names), "is not a supported operation")
            raise UnsupportedError(f"{original.name} {reason}")
        op = Op(
            name,
            operands,
            [Value(type_) for result in original.results for type_ in self.leaves(result.type)],
            self.attributes(name, attributes),
            [self.block(region.blocks[0], scope, writer.location) for region in original.regions],
            writer.location,
        )
        if name in RULES:
            return RULES[name].expand(writer, op)
        if name == "custom_call":
            return expand_custom_call(writer, op)
        return self._keep(fill_defaults(op), writer)

    def _constant(self, original: Any, writer: Writer) -> Value:
        if original.result not in self._arrays:
            self._arrays[original.result] = mlir.read_constant(original)
        value = writer.constant(self._arrays[original.result])
        self._constants[value] = self._arrays[original.result]
        return value

    def _keep(self, op: Op, writer: Writer) -> list[Value]:
        if op.name == "sort":
            op.attributes["dimension"] %= len(op.operands[0].shape)
        elif op.name == "reduce_window" and op.operands[0].type.bounded:
            _pad_beforehand(op, writer)
        elif op.name == "set_dimension_size":
            # TensorFlow sets sizes that are known, as after TopKV2.
            (operand, size), axis = op.operands, op.attributes["dimension"]
            static = operand.type == op.result.type and axis not in operand.type.bounded
            if static and self._constants.get(size) == operand.shape[axis]:
                return [operand]
        writer.ops.append(op)
        return op.results

    def _call(self, callee: str, operands: list[Value], writer: Writer) -> list[Value]:
        if callee in self._calling:
            raise UnsupportedError(f"the function @{callee} is recursive; write it as a loop")
        if callee not in self.functions or not len(self.functions[callee].regions[0].blocks):
            raise GraphError(f"the function @{callee} is called but not defined in the module")
        self._calling.append(callee)
        results = self._inline(self.functions[callee].regions[0].blocks[0], operands, {}, writer)
        self._calling.pop()
        return results

    def attributes(self, name: str, attributes: dict[str, Any]) -> dict[str, Any]:
        specs = RULES[name].attributes if name in RULES else OPS[name]
        values = {}
        for key, attribute in attributes.items():
            spec = specs.get(key)
            if isinstance(spec, Struct):
                values.update(mlir.read_struct(spec, attribute))
            elif spec is None:
                # A dotted name belongs to another dialect, and may be discarded by definition.
                if not (key in _HINTS or "." in key or name == "custom_call" or name.startswith("sdy.")):
                    raise UnsupportedError(f"{name} has the unknown attribute '{key}'")
            elif (value := mlir.READERS[spec.kind](attribute)) != "NOTYPE":
                values[key] = value
        return values


def _pad_beforehand(op: Op, writer: Writer) -> None:
    """XLA forgets a window's padding when it works out a size that depends on data, as for a masked running sum."""
    dilations, (low, high) = op.attributes["base_dilations"], zip(*op.attributes["padding"], strict=True)
    edges = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": tuple(d - 1 for d in dilations)}
    count = len(op.results)
    for index, (operand, initial) in enumerate(zip(op.operands[:count], op.operands[count:], strict=True)):
        sizes = zip(operand.shape, dilations, low, high, strict=True)
        shape = tuple(before + max(0, (size - 1) * step + 1) + after for size, step, before, after in sizes)
        padded = TensorType(shape, operand.dtype, operand.type.bounded)
        (op.operands[index],) = writer.append("pad", [operand, initial], [padded], **edges)
    op.attributes.update(padding=((0, 0),) * len(low), base_dilations=(1,) * len(low))


def identify(original: Any) -> tuple[str, dict[str, Any]]:
    """Our name for an op, and its attributes. Portable artifacts wrap CHLO ops in composites or custom calls."""
    name, attributes = original.name, dict(original.attributes)
    if name.endswith("hlo.composite") and attributes["name"].value in OPS and "chlo." in attributes["name"].value:
        name, attributes = attributes["name"].value, _entries(attributes.get("composite_attributes", ()))
    elif name.endswith("hlo.custom_call"):
        if attributes["call_target_name"].value.startswith("mhlo."):
            name, attributes = attributes["call_target_name"].value, _entries(attributes.get("mhlo.attributes", ()))
        elif "mhlo.backend_config" in attributes:
            attributes["backend_config"] = attributes["mhlo.backend_config"]
    dialect, _, short = name.partition(".")
    if dialect not in ("stablehlo", "mhlo", "chlo"):
        return name, attributes
    if short in OPS or (dialect != "chlo" and f"chlo.{short}" not in OPS):
        return short, attributes
    return f"chlo.{short}", attributes


def _entries(dictionary: Any) -> dict[str, Any]:
    return {entry.name: entry.attr for entry in dictionary}


def make_signature(main: Any, body: Block) -> Signature:
    feeds = [mlir.location_name(argument.location) for argument in main.regions[0].blocks[0].arguments]
    results = [_entries(attributes) for attributes in main.attributes.get("res_attrs", ())]
    fetches = [result["jax.result_info"].value if "jax.result_info" in result else "" for result in results]
    # JAX writes paths such as "result['logits']".
    keys = [path.removeprefix("result").strip("[]'.") for path in fetches]
    fetches = [key if key.isidentifier() else "" for key in keys]
    return Signature(tuple(_ports(body.arguments, feeds, "arg")), tuple(_ports(body.results, fetches, "result")))


def _ports(values: Sequence[Value], names: list[str], stem: str) -> Iterator[Port]:
    named = all(names) and len(set(names)) == len(names) == len(values)
    for index, value in enumerate(values):
        name = names[index] if named else f"{stem}{index}"
        yield Port(name, value.shape, value.dtype, named=named, bounded=value.type.bounded)
