"""Write a Program as StableHLO text, in MLIR's generic form.

A "claimed" op is printed as the ops of its region. Attributes that `schema` gives a default may be left out.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfcompile_py.ir.dtypes import MLIR_NAMES
from tfcompile_py.ir.program import Block, Op, Program, TensorType, Value
from tfcompile_py.ir.schema import OPS, Struct


def print_module(program: Program, aliases: Mapping[int, int] | None = None) -> str:
    """A module whose function `main` is the program. `aliases` maps arguments to results that reuse their memory."""
    printer, body = _Printer(), program.body
    arguments = [printer.declare([argument]) for argument in body.arguments]
    for argument, result in (aliases or {}).items():
        arguments[argument] += f" {{tf.aliasing_output = {result} : i32}}"
    printer.lines.append(f"  func.func @main({_join(arguments)}) -> ({_types(body.results)}) {{")
    printer.block(body, "func.return", "    ")
    return "\n".join(["module @program {", *printer.lines, "  }", "}", ""])


def print_type(type_: TensorType) -> str:
    sizes = "".join("?x" if axis in type_.bounded else f"{size}x" for axis, size in enumerate(type_.shape))
    bounds = _join(size if axis in type_.bounded else "?" for axis, size in enumerate(type_.shape))
    return f"tensor<{sizes}{MLIR_NAMES[type_.dtype]}{f', #stablehlo.bounds<{bounds}>' if type_.bounded else ''}>"


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[Value, str] = {}
        self._count = 0

    def _define(self, value: Value) -> str:
        self._count += 1
        self._names[value] = f"%v{self._count}"
        return self._names[value]

    def _use(self, values: Sequence[Value]) -> str:
        return _join(self._names[value] for value in values)

    def _alias(self, values: Sequence[Value], originals: Sequence[Value]) -> None:
        self._names.update(zip(values, [self._names[original] for original in originals], strict=True))

    def declare(self, arguments: Sequence[Value]) -> str:
        return _join(f"{self._define(argument)}: {print_type(argument.type)}" for argument in arguments)

    def block(self, block: Block, terminator: str, indent: str) -> None:
        for op in block.ops:
            self._op(op, indent)
        self.lines.append(f'{indent}"{terminator}"({self._use(block.results)}) : ({_types(block.results)}) -> ()')

    def _op(self, op: Op, indent: str) -> None:
        if op.name == "claimed":
            (region,) = op.regions
            self._alias(region.arguments, op.operands)
            for inner in region.ops:
                self._op(inner, indent)
            self._alias(op.results, region.results)
            return
        name = op.name if op.name.startswith("chlo.") else f"stablehlo.{op.name}"
        results = f"{_join(map(self._define, op.results))} = " if op.results else ""
        line = f'{indent}{results}"{name}"({self._use(op.operands)})'
        for index, region in enumerate(op.regions):
            self.lines.append(f"{indent}}}, {{" if index else f"{line} ({{")
            self.lines.append(f"{indent}^entry({self.declare(region.arguments)}):")
            self.block(region, "stablehlo.return", indent + "  ")
            line = f"{indent}}})"
        location = f" loc({_string(op.location)})" if op.location else ""
        self.lines.append(f"{line} {{{_attributes(op)}}} : ({_types(op.operands)}) -> ({_types(op.results)}){location}")


def _join(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _types(values: Sequence[Value]) -> str:
    return _join(print_type(value.type) for value in values)


def _attributes(op: Op) -> str:
    printed = []
    for name, spec in OPS[op.name].items():
        if isinstance(spec, Struct):
            printed.append(f"{name} = {_struct(spec, op.attributes)}")
        elif (value := op.attributes.get(name) if spec.default else op.attributes[name]) is not None:
            text = f"#stablehlo<{spec.enum} {value}>" if spec.enum else _FORMATS[spec.kind](value)
            printed.append(f"{name} = {text}")
    return _join(printed)


def _struct(spec: Struct, attributes: dict[str, Any]) -> str:
    values = ((field, attributes.get(field, ())) for field in spec.fields)
    fields = _join(f"{field} = {f'[{_join(value)}]' if np.ndim(value) else value}" for field, value in values)
    return f"#stablehlo.{spec.mnemonic}<{'raw ' if spec.mnemonic == 'conv' else ''}{fields}>"


def _string(text: str) -> str:
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in text.encode())
    return f'"{"".join(escaped)}"'


def _array(element: str, entries: Sequence[object]) -> str:
    return f"array<{element}: {_join(entries)}>" if len(entries) else f"array<{element}>"


def _bool(value: bool) -> str:
    return "true" if value else "false"


def _tensor(value: np.ndarray) -> str:
    value = np.asarray(value)
    type_ = print_type(TensorType(value.shape, value.dtype))
    if not value.size:
        return f"dense<> : {type_}"
    if not any(stride and size > 1 for stride, size in zip(value.strides, value.shape, strict=True)):
        value = np.asarray(value.flat[0])
    if value.dtype == bool:
        return f"dense<{str(value.tolist()).lower()}> : {type_}"
    return f'dense<"0x{value.tobytes().hex()}"> : {type_}'


def _layouts(layouts: Sequence[Sequence[int]]) -> str:
    entries = (f"dense<{f'[{_join(axes)}]' if len(axes) else ''}> : tensor<{len(axes)}xindex>" for axes in layouts)
    return f"[{_join(entries)}]"


def _alias(operand: int) -> str:
    fields = f"output_tuple_indices = [], operand_index = {operand}, operand_tuple_indices = []"
    return f"[#stablehlo.output_operand_alias<{fields}>]"


def _config(config: str | dict[str, Any]) -> str:
    if isinstance(config, str):
        return _string(config)
    return f"{{{_join(f'{_string(key)} = {_config_entry(value)}' for key, value in config.items())}}}"


def _config_entry(value: str | bool | int) -> str:
    if isinstance(value, str):
        return _string(value)
    return _bool(value) if isinstance(value, bool) else f"{value} : i64"


_FORMATS: dict[str, Callable[[Any], str]] = {
    "i32": lambda value: f"{value} : i32",
    "i64": lambda value: f"{value} : i64",
    "f32": lambda value: f"0x{int(np.float32(value).view(np.uint32)):08X} : f32",
    "bool": _bool,
    "string": _string,
    "ints": lambda values: _array("i64", values),
    "bools": lambda values: _array("i1", [_bool(value) for value in values]),
    "pairs": lambda pairs: _tensor(np.array(pairs, np.int64).reshape(-1, 2)),
    "tensor": _tensor,
    "layouts": _layouts,
    "alias": _alias,
    "config": _config,
}
