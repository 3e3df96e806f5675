"""Round several vectors of floats into one of bytes, with the saturating instructions that narrow two at a time."""

from collections.abc import Sequence

import numpy as np

from tfcompile_py.llvm.builder import Expr
from tfcompile_py.llvm.narrow_integers import call_intrinsic
from tfcompile_py.target import Target

VECTORS = 4
_INT16, _INT32 = np.dtype(np.int16), np.dtype(np.int32)
_X86 = {16: ("sse2", "sse2.{}.128"), 32: ("avx2", "avx2.{}"), 64: ("avx512bw", "avx512.{}.512")}


def can_pack(target: Target) -> bool:
    if target.architecture == "x86_64":
        return target.has(_X86[target.vector_bytes][0])
    return target.architecture == "aarch64"


def nearest_bytes(vectors: Sequence[Expr], zero: int, dtype: np.dtype, is_bounded: bool) -> Expr:
    """The nearest integers plus `zero`, saturated; NaN counts as 0.

    The last vector is repeated until there are `VECTORS`. `is_bounded` promises numbers that int32 holds.
    """
    b = vectors[0].b
    is_arm = b.target.architecture == "aarch64"
    if not is_bounded and not is_arm:  # x86 turns what it cannot convert into the least integer.
        vectors = [b.select(x.equals(x), b.minimum(x, 1 << 15), 0) for x in vectors]
    words = [_nearest_words(x) for x in vectors]
    words += words[-1:] * (VECTORS - len(words))
    narrow = _narrow_on_arm if is_arm else _narrow_on_x86
    halves = [narrow(words[first], words[first + 1], _INT16) for first in (0, 2)]
    low, high = (b.intrinsic("sadd.sat", half, zero) if zero else half for half in halves)
    packed = narrow(low, high, dtype)
    if is_arm:
        return packed
    blocks = b.target.vector_bytes // 16  # x86 narrows within each block of 16 bytes.
    order = [block * VECTORS + vector for vector in range(VECTORS) for block in range(blocks)]
    return packed.view(_INT32).shuffle(order).view(dtype)


def _nearest_words(x: Expr) -> Expr:
    b = x.b
    if b.target.architecture == "aarch64":
        return call_intrinsic("llvm.aarch64.neon.fcvtns.v4i32.v4f32", _INT32, 4, x)
    if x.lanes == 16:
        unmasked = b.constant(0, _INT32, 16), b.constant(-1, _INT16), b.constant(4, _INT32)
        return call_intrinsic("llvm.x86.avx512.mask.cvtps2dq.512", _INT32, 16, x, *unmasked)
    return call_intrinsic(
        "llvm.x86.avx.cvt.ps2dq.256" if x.lanes == 8 else "llvm.x86.sse2.cvtps2dq", _INT32, x.lanes, x
    )


def _narrow_on_x86(first: Expr, second: Expr, dtype: np.dtype) -> Expr:
    name = {"int16": "packssdw", "int8": "packsswb", "uint8": "packuswb"}[dtype.name]
    nbytes = first.b.target.vector_bytes
    return call_intrinsic(f"llvm.x86.{_X86[nbytes][1].format(name)}", dtype, nbytes // dtype.itemsize, first, second)


def _narrow_on_arm(first: Expr, second: Expr, dtype: np.dtype) -> Expr:
    lanes = 8 // dtype.itemsize
    name = f"llvm.aarch64.neon.{'sqxtun' if dtype.kind == 'u' else 'sqxtn'}.v{lanes}i{8 * dtype.itemsize}"
    low, high = (call_intrinsic(name, dtype, lanes, each) for each in (first, second))
    return low.shuffle(range(2 * lanes), high)
