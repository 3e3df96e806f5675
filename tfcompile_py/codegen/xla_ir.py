"""Rewrite the IR of jaxlib's LLVM so that llvmlite's older one reads it, and so that it suits any target.

This is text substitution, which is safe only because both versions are pinned.
"""

import math
import re

import ml_dtypes
import numpy as np

from tfcompile_py.errors import UnsupportedError
from tfcompile_py.schedule.steps import Function

_DTYPES = {"half": np.float16, "bfloat": ml_dtypes.bfloat16, "float": np.float32, "double": np.float64}

# Applied in order to each line.
_SUBSTITUTIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\s*;.*", ""),
        # Intrinsics need no declaration, which lets them be renamed.
        (r"^(?:source_filename|target |attributes #|![a-z]|declare .*@llvm\.).*", ""),
        (r'^(!\d+ = !\{)(?:i32 .*|!"xla_cpu.*|!"ir_emitter.*)', r"\1}"),
        (r" #\d+| personality ptr @\w+", ""),
        # A load is invariant only within its kernel, and callers' buffers are not aligned as XLA's are.
        (r", !(?:invariant\.load|align) !\d+", ""),
        (r"(?<!,) align \d+", ""),
        # XLA has its code generator fuse these; and without the instruction, an exact `fma` is a slow library call.
        (r"= (fmul|fadd|fsub) ", r"= \1 contract "),
        (r"@llvm\.fma\.", "@llvm.fmuladd."),
        # Pointers in memory take eight bytes on every target, since some of XLA's offsets are already numbers.
        (r"(getelementptr(?: inbounds| nuw| nusw)*|alloca) ptr,", r"\1 i64,"),
        (r" x ptr\]", " x i64]"),
    ]
]
_SCALARISATIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"insertelement <1 x \w+> [^,]+, (\w+) ([^,]+), .*", r"bitcast \1 \2 to \1"),
        (r"extractelement <1 x (\w+)> ([^,]+), .*", r"bitcast \1 \2 to \1"),
        (r"<1 x (\w+)>", r"\1"),
        (r"splat \(\w+ ((?:[^()]|\([^()]*\))+)\)", r"\1"),
        (r"<\w+ ([^<>]+)>", r"\1"),
        (r"\.v1(?=[a-z])", "."),
    ]
]
_NEEDS_VECTORS = re.compile(r"shufflevector|@llvm\.vector\.|<(?!1 )\d+ x ")
_TYPE_OR_FLOAT = re.compile(
    r"(?<=[ (\[<])(?:(half|bfloat|float|double)\b"
    r"|f0x[0-9A-F]+|[-+]?\d+\.\d*(?:e[-+]?\d+)?|[-+](?:inf|qnan|s?nan\(0x[0-9A-F]+\)))"
)
_ACCESS = re.compile(r"\b((?:load|store) (?:<\d+ x )?(\w+).*, align )(\d+)")
_DEFINITION = re.compile(r'^define (internal |private )?[^@]*@("[^"]*"|[^(]+)\(.*?^\}\n', re.MULTILINE | re.DOTALL)
# It carries nothing but its counter from one trip to the next.
_OUTER_LOOP = re.compile(
    r'^define ptr @(?P<name>"[^"]*"|[^(]+)\(ptr %0\).*\n(?P<entry>(?:  .*\n)*?)  br label %(\d+)\n\n\3:.*\n'
    r"  (%\d+) = phi i64 \[ %\d+, %[^ ]+ \], \[ (?P<first>0), %1 \]\n"
    r"  (%\d+) = icmp slt i64 \4, (?P<trips>\d+)\n  br i1 \6, label %\d+, label %(?P<exit>\S+)$",
    re.MULTILINE,
)
_NAME = r'(?:"[^"]*"|[A-Za-z_.$-][\w.$-]*)'
_PRIVATE_NAME = re.compile(rf"^(?:define internal [^@]*@({_NAME})|@({_NAME}) = (?:private|internal))", re.MULTILINE)
_NAME_OR_BYTES = re.compile(rf' c"[^"]*"|([%@]|!(?=")|^(?={_NAME}:))({_NAME})', re.MULTILINE)


def translate(function: Function, name: str, alignment: int) -> str:
    """A module that defines `function` as `name`, internal and always inlined.

    `alignment` is the least that any of its buffers is sure to have.
    """
    if unknown := re.search(r"^declare .*@(\S*xla[^(]*)", function.module, re.MULTILINE):
        raise UnsupportedError(f"XLA's kernel '{function.name}' calls {unknown[1]}, which only XLA's runtime has")
    lines = function.module.splitlines()
    scalar = not any("<1 x " in line and _NEEDS_VECTORS.search(line) for line in lines)
    module = "".join(f"{new}\n" for line in lines if (new := _rewrite(line, alignment, scalar)))

    def keep_one(definition: re.Match[str]) -> str:
        heading, _, body = definition[0].partition("\n")
        if definition[1]:
            return f"{heading.removesuffix('{')}alwaysinline {{\n{body}"
        if definition[2].strip('"') != function.name:
            return ""
        returns, parameters = re.findall(r"(\w+) @[^(]+(\(.*\))", heading)[0]
        return f"define internal {returns} @{name}{parameters} alwaysinline {{\n{body}"

    return _anonymise(_DEFINITION.sub(keep_one, module), keep=name)


def with_range(function: Function) -> tuple[Function, int] | None:
    """If each trip of the outer loop makes results of its own: a function that makes only the trips between the first
    two numbers of its workgroup, and the count of all trips."""
    text = function.module
    loop = _OUTER_LOOP.search(text) if "__loop_fusion_kernel_emitter__" in text else None
    if not loop or loop["name"].strip('"') != function.name or "  store " in loop["entry"]:
        return None
    if not re.search(rf"^{re.escape(loop['exit'])}:.*\n  ret ptr null$", text, re.MULTILINE):
        return None
    reading = (
        "  %range.at = getelementptr i8, ptr %0, i64 8\n  %range = load ptr, ptr %range.at, align 4\n"
        "  %range.begin = load i64, ptr %range, align 4\n"
        "  %range.end.at = getelementptr i8, ptr %range, i64 8\n  %range.end = load i64, ptr %range.end.at, align 4\n"
    )
    for group, new in (("trips", "%range.end"), ("first", "%range.begin"), ("entry", reading + loop["entry"])):
        text = text[: loop.start(group)] + new + text[loop.end(group) :]
    return Function(function.name, text), int(loop["trips"])


def _anonymise(module: str, keep: str) -> str:
    """Number whatever is named after XLA's instructions, so that equal kernels have equal text."""
    private = {name for match in _PRIVATE_NAME.findall(module) for name in match} - {keep}
    numbers: dict[str, int] = {}

    def rename(token: re.Match[str]) -> str:
        sigil, name = token.groups()
        if sigil is None or (sigil == "@" and name not in private):
            return token[0]
        number = numbers.setdefault(name, len(numbers))
        return f'!"{number}"' if sigil == "!" else f"{sigil}v{number}"

    return _NAME_OR_BYTES.sub(rename, module)


def _rewrite(line: str, alignment: int, scalar: bool) -> str:
    if line.startswith("@"):
        return line if ' c"' in line else _respell_floats(line)
    if line.startswith("%"):
        return re.sub(r"\bptr\b", "i64", line)
    for pattern, replacement in _SUBSTITUTIONS:
        line = pattern.sub(replacement, line)
    if line.startswith("!"):
        return line
    line = _ACCESS.sub(lambda access: _limit_alignment(access, alignment), _respell_floats(line))
    if scalar and "<1 x " in line:
        # XLA writes `exp` and `log` on vectors of one lane, and LLVM vectorises no loop that holds a vector.
        for pattern, replacement in _SCALARISATIONS:
            line = pattern.sub(replacement, line)
    return line


def _limit_alignment(access: re.Match[str], alignment: int) -> str:
    """A float is an element of its buffer, but an integer may be several narrower elements being copied at once."""
    start, element, claimed = access.groups()
    if element in _DTYPES:
        alignment = np.dtype(_DTYPES[element]).itemsize
    return f"{start}{min(int(claimed), 4 if element == 'ptr' else alignment)}"


def _respell_floats(line: str) -> str:
    """Write each float in the older hexadecimal form. Its type is the nearest one before it."""
    type_ = ""

    def respell(token: re.Match[str]) -> str:
        nonlocal type_
        if token[1]:
            type_ = token[1]
            return type_
        bits = _float_bits(token[0], np.dtype(_DTYPES[type_]))
        if type_ in ("half", "bfloat"):
            return f"0x{'H' if type_ == 'half' else 'R'}{bits:04X}"
        return f"0x{bits if type_ == 'double' else _widen(bits):016X}"

    return _TYPE_OR_FLOAT.sub(respell, line)


def _float_bits(text: str, dtype: np.dtype) -> int:
    if text.startswith("f0x"):
        return int(text[1:], 16)
    number = float(f"{text[0]}inf" if "nan" in text else text)
    bits = int(np.array(number, dtype).view(f"u{dtype.itemsize}"))
    if "nan" not in text:
        return bits
    quiet = 0 if "snan" in text else 1 << ml_dtypes.finfo(dtype).nmant - 1
    return bits | quiet | int(text.partition("(")[2].rstrip(")") or "0", 16)


def _widen(bits: int) -> int:
    """A float is written as the double of the same value, or of the same payload."""
    number = float(np.uint32(bits).view(np.float32))
    if math.isnan(number):
        return bits >> 31 << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29
    return int(np.float64(number).view(np.uint64))
