"""The instructions of Cortex-M's DSP extension and of Helium that LLVM does not find by itself."""

import numpy as np

from tfcompile_py.llvm.builder import Expr
from tfcompile_py.llvm.narrow_integers import call_intrinsic
from tfcompile_py.target import Target

_INT32 = np.dtype(np.int32)


def _call(name: str, *arguments: Expr | int, dtype: np.dtype = _INT32, lanes: int | None = None) -> Expr:
    b = next(each.b for each in arguments if isinstance(each, Expr))
    values = (each if isinstance(each, Expr) else b.constant(each, _INT32) for each in arguments)
    return call_intrinsic(f"llvm.arm.{name}", dtype, lanes, *values)


def alternate_bytes(word: Expr, odd: int, dtype: np.dtype, zero: int = 0) -> Expr:
    """The even or the odd bytes of a scalar, less `zero`, in 16 bits each."""
    turned = word.b.intrinsic("fshr", word, word, 8) if odd else word
    sign = "s" if dtype.kind == "i" else "u"
    return _call(f"{sign}xtab16", (-zero & 0xFFFF) * 0x10001, turned) if zero else _call(f"{sign}xtb16", turned)


def widen_four(packed: Expr, zero: int) -> Expr:
    """Four bytes less `zero`, in the halves of registers that the DSP extension multiplies."""
    even, odd = (alternate_bytes(packed.view(_INT32).lane(0), each, packed.dtype, zero) for each in (0, 1))
    return packed.b.vector([even << 16 >> 16, odd << 16 >> 16, even >> 16, odd >> 16])


def add_pair(total: Expr, left: Expr, right: Expr) -> Expr:
    """Add to a scalar the products of the 16-bit halves of two others."""
    return _call("smlad", left, right, total)


def add_sixteen(total: Expr, left: Expr, right: Expr) -> Expr:
    """Add to a scalar the products of two vectors of signed bytes."""
    return _call("mve.vmldava.v16i8", 0, 0, 0, total, left, right)


def rounds(target: Target) -> bool:
    """Whether `nearest_between` works."""
    return target.is_microcontroller and target.has("vfp2sp") and target.has("dsp")


def nearest_between(x: Expr, low: int, high: int) -> Expr:
    """The nearest int32 to each float32, ties to even, clamped. Comparing floats takes these cores far longer."""
    b = x.b
    if x.lanes == 4 and b.target.has("mve.fp"):
        nearest = _call("mve.vcvtn.v4i32.v4f32", 0, x, lanes=4)
        return b.minimum(b.maximum(nearest, low), high)

    def one(scalar: Expr) -> Expr:
        nearest = _call("vcvtr.f32", scalar, dtype=x.dtype).view(_INT32)
        if (high - low + 1).bit_count() != 1:
            return b.minimum(b.maximum(nearest, low), high)
        return _call("usat", _call("qsub", nearest, low) if low else nearest, (high - low).bit_length()) + low

    return b.vector([one(x.lane(lane)) for lane in range(x.lanes or 1)])
