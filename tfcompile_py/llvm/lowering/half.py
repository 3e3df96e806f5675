"""Take `half` and `bfloat` out of a module: they are stored as `i16`, and each operation is done in `float`.

That is what LLVM would do, but it calls helpers that runtimes lack or pass arguments to differently, and it hangs on
WebAssembly. Every result is rounded back, so the values are the same.
"""

import itertools
import re
from collections.abc import Callable
from functools import partial

import ml_dtypes
import numpy as np
from llvmlite import ir

from tfcompile_py.llvm.builder import Expr, llvm_type
from tfcompile_py.llvm.lowering.substitutes import Substitutes
from tfcompile_py.llvm.short_floats import narrow, widen
from tfcompile_py.target import Target

_DTYPES = {
    name: np.dtype(dtype)
    for name, dtype in [("half", np.float16), ("bfloat", ml_dtypes.bfloat16), ("float", "f4"), ("double", "f8")]
}
_SHORT = r"(?<![\w.%@$-])(?:half|bfloat)(?![\w.:-])"
_TYPE = r"(?:<\d+ x \w+>|\w+)"
_FLAGS = r"(?: (?:nnan|ninf|nsz|arcp|contract|afn|reassoc|fast|nneg))*"

_LINE = re.compile(rf"^.*(?:{_SHORT}|0x[HR]).*$", re.MULTILINE)
_TOKEN = re.compile(rf'"[^"]*"|({_SHORT})|\b0x[HR]([0-9A-F]{{4}})\b')  # Strings are matched only to be skipped.
_OPERAND = re.compile(r'(?:<[^<>]*>|\([^()]*\)|"[^"]*"|[^,])+')
_ARITHMETIC = re.compile(rf"(f(?:add|sub|mul|div|rem|neg|cmp)){_FLAGS}( [ou]\w\w)? ({_TYPE}) (.*)")
_CONVERSION = re.compile(rf"(fpext|fptrunc|[su]itofp|fpto[su]i){_FLAGS} ({_TYPE}) (.*) to ({_TYPE})")
_INTRINSIC = re.compile(rf'(?:tail )?call{_FLAGS} ({_TYPE}) @"?(llvm\.[\w.]+)"?\((.*)\)')
_ARGUMENT = re.compile(rf" ?({_TYPE}) (.*)")


def remove_short_floats(source: str, target: Target, substitutes: Substitutes) -> str:
    if "half" not in source and "bfloat" not in source:
        return source
    return _LINE.sub(_Rewriter(target, substitutes).rewrite, source)


def _is_short(type_: str) -> bool:
    return bool(re.search(_SHORT, type_))


def _as_float(type_: str) -> str:
    return re.sub(_SHORT, "float", type_)


class _Rewriter:
    def __init__(self, target: Target, substitutes: Substitutes) -> None:
        self._converts_half = target.architecture == "aarch64" or target.has("f16c")
        self._substitutes = substitutes
        self._numbers = itertools.count()
        self._lines: list[str] = []  # What must come before the line being rewritten.

    def rewrite(self, match: re.Match[str]) -> str:
        line = match[0]
        if re.match(r'declare .*@"?llvm\.', line):
            return ""
        self._lines = []
        result, assigned, instruction = line.partition(" = ")
        if assigned and result.lstrip().startswith("%"):
            line = f"{result} = {self._promote(instruction)}"
        return _TOKEN.sub(_respell, "\n".join([*self._lines, line]))

    def _promote(self, instruction: str) -> str:
        bare = re.sub(r", ![\w.]+ !\d+", "", instruction).strip()
        if match := _ARITHMETIC.fullmatch(bare):
            opcode, predicate, type_, operands = match.groups("")
            values = ", ".join(self._widen(type_, operand) for operand in _OPERAND.findall(operands))
            promoted = f"{opcode}{predicate} {_as_float(type_)} {values}"
            return promoted if opcode == "fcmp" else self._narrow(type_, promoted)
        if match := _CONVERSION.fullmatch(bare):
            opcode, source, value, type_ = match.groups()
            if opcode == "fptrunc":
                return self._convert(source, value, type_)
            opcode = "bitcast" if _as_float(source) == type_ else opcode
            return self._narrow(
                type_, f"{opcode} {_as_float(source)} {self._widen(source, value)} to {_as_float(type_)}"
            )
        if match := _INTRINSIC.fullmatch(bare):
            type_, name, arguments = match.groups()
            typed = [_ARGUMENT.findall(argument)[0] for argument in _OPERAND.findall(arguments)]
            values = ", ".join(f"{_as_float(source)} {self._widen(source, value)}" for source, value in typed)
            return self._narrow(type_, f"call {_as_float(type_)} @{re.sub('b?f16', 'f32', name)}({values})")
        return re.sub(rf"^(select|phi|(?:tail )?call){_FLAGS}", r"\1", instruction)  # It only moves bits.

    def _name(self, instruction: str) -> str:
        name = f"%promoted.{next(self._numbers)}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def _widen(self, type_: str, value: str) -> str:
        return self._name(self._convert(type_, value, _as_float(type_))) if _is_short(type_) else value

    def _narrow(self, type_: str, instruction: str) -> str:
        return self._convert(_as_float(type_), self._name(instruction), type_) if _is_short(type_) else instruction

    def _convert(self, source: str, value: str, type_: str) -> str:
        *count, old = re.findall(r"\d+|\w\w+", source)
        new = re.findall(r"\w+", type_)[-1]
        body: Callable[[Expr], Expr]
        if self._converts_half and {old, new} == {"half", "float"}:
            body = _convert_in_hardware
        else:
            body = widen if _is_short(old) else partial(narrow, dtype=_DTYPES[new])
        lanes = int(count[0]) if count else None
        function = self._substitutes.define(f"{old}_to_{new}", [_DTYPES[old]], _DTYPES[new], lanes, body)
        return f"call {type_} {function}({source} {value})"


def _respell(token: re.Match[str]) -> str:
    return "i16" if token[1] else str(int(token[2], 16)) if token[2] else token[0]


def _convert_in_hardware(value: Expr) -> Expr:
    b, lanes = value.b, value.lanes
    half = ir.HalfType() if lanes is None else ir.VectorType(ir.HalfType(), lanes)
    if value.dtype == np.float16:
        widened = b.ir.fpext(b.ir.bitcast(value.value, half), llvm_type(_DTYPES["float"], lanes))
        return Expr(b, widened, _DTYPES["float"], lanes)
    bits = b.ir.bitcast(b.ir.fptrunc(value.value, half), llvm_type(_DTYPES["half"], lanes))
    return Expr(b, bits, _DTYPES["half"], lanes)
