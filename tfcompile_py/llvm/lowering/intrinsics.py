"""Replace the intrinsics that a target's back end cannot compile, or would call a slow or missing function for."""

import re

import numpy as np

from tfcompile_py.llvm.builder import Expr
from tfcompile_py.llvm.lowering.substitutes import Substitutes
from tfcompile_py.target import Target

_CALL = re.compile(r'(\bcall [^@\n]*)@"?llvm\.(floor|maximum|minimum|roundeven)\.((?:v(\d+))?f(32|64))"?(?=\()')


def replace_intrinsics(source: str, target: Target, substitutes: Substitutes) -> str:
    is_arm = target.architecture == "arm"
    is_riscv32 = target.architecture == "riscv32"
    cannot_round = is_arm or (target.architecture == "x86_64" and not target.has("sse4.1"))

    def replace(call: re.Match[str]) -> str:
        start, name, suffix, count, bits = call.groups()
        dtype, lanes = np.dtype(f"float{bits}"), int(count) if count else None
        if name == "roundeven":  # Few C libraries have it, and nothing changes the rounding mode.
            return f"{start}@llvm.rint.{suffix}"
        if name == "floor" and cannot_round:  # It is inside XLA's `exp`.
            return start + substitutes.define(f"floor{bits}", [dtype], dtype, lanes, _floor)
        if name in _EXTREMES and (is_arm or is_riscv32) and (bits == "64" or not target.has("neon")):
            return start + substitutes.define(f"{name}{bits}", [dtype, dtype], dtype, lanes, _EXTREMES[name])
        return call[0]

    return _CALL.sub(replace, source)


def _floor(x: Expr) -> Expr:
    b, whole = x.b, 2.0 ** np.finfo(x.dtype).nmant  # From here up, every float is a whole number.
    nearest = b.intrinsic("copysign", abs(x) + whole - whole, x)
    return b.select(abs(x) < whole, b.select(nearest > x, nearest - 1, nearest), x)


def _maximum(x: Expr, y: Expr) -> Expr:
    """NaN if either is, and +0 above -0."""
    b, bits = x.b, f"int{8 * x.dtype.itemsize}"
    tied = (x.view(bits) & y.view(bits)).view(x.dtype)
    return b.select(x > y, x, b.select(y > x, y, b.select(x.equals(y), tied, x + y)))


_EXTREMES = {"maximum": _maximum, "minimum": lambda x, y: -_maximum(-x, -y)}
