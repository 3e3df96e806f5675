"""Operations on bytes and nibbles that LLVM does not find by itself. Each has portable code with the same bits."""

import hashlib

import numpy as np
from llvmlite import ir

from tfcompile_py.llvm.builder import POINTER, Builder, Expr, Pointer, llvm_type
from tfcompile_py.target import Target

_INT32 = np.dtype(np.int32)


def call_intrinsic(name: str, dtype: np.dtype, lanes: int | None, *arguments: Expr) -> Expr:
    b = arguments[0].b
    return Expr(b, b.call(name, llvm_type(dtype, lanes), [each.value for each in arguments]), dtype, lanes)


def quad_operand(target: Target) -> np.dtype | None:
    """The bytes that `add_quads` multiplies with signed ones, if the target has such an instruction."""
    if target.has("avx512vnni") or (target.has("avxvnni") and target.vector_bytes == 32):
        return np.dtype(np.uint8)
    return np.dtype(np.int8) if target.has("dotprod") else None


def add_quads(total: Expr, left: Expr, right: Expr) -> Expr:
    """Add to each 32-bit lane the products of the four bytes that it has in `left` and in `right`."""
    assert total.lanes
    is_arm = total.b.target.has("dotprod")
    name = "llvm.aarch64.neon.sdot.v4i32.v16i8" if is_arm else f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}"
    return call_intrinsic(name, _INT32, total.lanes, total, left.view(np.int8), right.view(np.int8))


def add_pairs(total: Expr, left: Expr, right: Expr) -> Expr:
    """Add to each 32-bit lane the products of its two 16-bit halves, each of which must fit 16 bits."""
    target, lanes = total.b.target, total.lanes or 1
    names = {
        (4, "sse2"): "llvm.x86.sse2.pmadd.wd",
        (8, "avx2"): "llvm.x86.avx2.pmadd.wd",
        (16, "avx512bw"): "llvm.x86.avx512.pmaddw.d.512",
        (4, "simd128"): "llvm.wasm.dot",
    }
    for (width, feature), name in names.items():
        if width == lanes and target.has(feature):
            return total + call_intrinsic(name, _INT32, lanes, left, right)
    products = left * right
    if target.architecture == "aarch64":
        return total + call_intrinsic("llvm.aarch64.neon.saddlp.v4i32.v8i16", _INT32, lanes, products)
    words = products.view(np.int32)
    return total + (words << 16 >> 16) + (words >> 16)


def nibble(packed: Expr, high: bool, dtype: np.dtype) -> Expr:
    """One signed half of each byte, as a float."""
    b, words = packed.b, packed.view(np.int8).astype(np.int32)
    if dtype == np.float32 and packed.lanes == 16 and b.target.has("avx512f"):
        values = b.constant([*range(8), *range(-8, 0)], dtype)  # The instruction reads only an index's low bits.
        return call_intrinsic("llvm.x86.avx512.permvar.sf.512", dtype, 16, values, words >> 4 if high else words)
    return (words >> 4 if high else words << 28 >> 28).astype(dtype)


def look_up(table: np.ndarray, index: Expr) -> Expr:
    """The entries of a constant table of 256, for a vector of uint8."""
    b, lanes = index.b, index.lanes or 1

    def part(start: int, count: int) -> Expr:
        return b.constant(table[start : start + count].tolist(), table.dtype)

    if table.itemsize == 1 and b.target.has("avx512vbmi") and lanes <= 64:
        wide = index.shuffle([lane % lanes for lane in range(64)])
        name = "llvm.x86.avx512.vpermi2var.qi.512"
        low, high = (call_intrinsic(name, table.dtype, 64, part(at, 64), wide, part(at + 64, 64)) for at in (0, 128))
        return b.select(wide < 128, low, high).shuffle(range(lanes))
    if table.itemsize == 1 and b.target.architecture == "aarch64" and lanes <= 16:
        wide, found = index.shuffle([lane % lanes for lane in range(16)]), b.constant(0, table.dtype, 16)
        for at in range(0, 256, 64):  # An index beyond the quarter leaves its lane as it is.
            quarter = (part(at + step, 16) for step in range(0, 64, 16))
            found = call_intrinsic("llvm.aarch64.neon.tbx4.v16i8", table.dtype, 16, found, *quarter, wide - at)
        return found.shuffle(range(lanes))
    entries = constant_table(b, table)
    return b.vector([entries[index.lane(lane)] for lane in range(lanes)])


def constant_table(b: Builder, table: np.ndarray) -> Pointer:
    module, name = b.function.module, f"table.{hashlib.sha256(table.tobytes()).hexdigest()[:16]}"
    if name not in module.globals:
        data = ir.Constant(ir.ArrayType(ir.IntType(8), table.nbytes), bytearray(table.tobytes()))
        variable = ir.GlobalVariable(module, data.type, name)
        variable.initializer, variable.global_constant, variable.linkage, variable.align = data, True, "private", 8
    return Pointer(b, ir.FormattedConstant(POINTER, module.globals[name].get_reference()), table.dtype)
