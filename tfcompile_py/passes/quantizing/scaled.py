"""Arithmetic on tensors that are integers times a scale, written so that every target gives the same bits.

Floats appear only where IEEE 754 leaves no choice: sums of small integers, and single operations. A product that
feeds a sum is always exact, so it does not matter whether a target fuses the two.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tfcompile_py.ir import Op, Value
from tfcompile_py.ir.writer import Writer
from tfcompile_py.passes.graph import distinct

F32, F64, I32 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int32)
SINGLE_BITS = 24
_LEAST_RATIO_BITS = 14  # What the ratio of two scales keeps, so that its products are exact in float32.


@dataclass(frozen=True)
class Scaled:
    """(value - zero) * scale, clamped between `low` and `high`."""

    value: Value
    scale: np.ndarray  # float64, and broadcast as in numpy.
    zero: int = 0
    largest: float = math.inf  # Of the size of value - zero, if that is an integer.
    low: float = -math.inf
    high: float = math.inf

    @property
    def is_clamped(self) -> bool:
        return (self.low, self.high) != (-math.inf, math.inf)

    @property
    def negated(self) -> "Scaled":
        return replace(self, scale=-self.scale, low=-self.high, high=-self.low)

    @property
    def is_plain(self) -> bool:
        """Whether it is stored integers with one positive scale."""
        is_stored = self.value.dtype.kind in "iu" and self.value.dtype.itemsize <= 2
        return is_stored and self.scale.size == 1 and self.scale.item() > 0 and not self.is_clamped


def compact(array: ArrayLike) -> np.ndarray:
    """As float64, with each axis along which nothing changes cut to size one."""
    array = distinct(np.asarray(array)).astype(F64)
    for axis in range(array.ndim):
        first = array.take([0], axis)
        array = first if (array == first).all() else array
    return array.reshape(()) if array.size == 1 else array


def exact_float(largest: float) -> np.dtype:
    return F32 if largest <= 1 << SINGLE_BITS else F64


class Steps(Writer):
    """Writes the ops behind `Scaled` tensors."""

    def __init__(self, ops: list[Op], location: str = "", made: dict[Value, Op] | None = None) -> None:
        super().__init__(ops, location)
        self._made = made or {}

    def apply(self, name: str, value: Value, other: ArrayLike) -> Value:
        return self.op(name, value, self.constant(other, value.dtype, value.shape))

    def converted(self, value: Value, dtype: DTypeLike) -> Value:
        return value if value.dtype == dtype else self.op("convert", value, dtype=dtype)

    def flipped(self, value: Value, dtype: np.dtype) -> Value:
        """Bytes with the other signedness, which stand for the same numbers if their zero point moves by 128."""
        if value.dtype == dtype:
            return value
        return self.converted(self.apply("add", value, np.uint8(128).view(value.dtype)), dtype)

    def shifted(self, x: Scaled, dtype: np.dtype) -> Value:
        """value - zero"""
        pad = self._made.get(x.value)
        fill = self._made.get(pad.operands[1]) if pad and pad.name == "pad" else None
        if pad and fill and fill.name == "constant" and fill.attributes["value"] == x.zero:
            inner = self.shifted(replace(x, value=pad.operands[0]), dtype)  # Now a window can absorb the padding.
            return self.op("pad", inner, self.constant(0, dtype), **pad.attributes)
        value = self.converted(x.value, dtype)
        return self.apply("subtract", value, x.zero) if x.zero else value

    def real(self, x: Scaled) -> Value:
        value = self._times(self.shifted(x, F32), x.scale)
        value = self.apply("maximum", value, x.low) if x.low > -math.inf else value
        return self.apply("minimum", value, x.high) if x.high < math.inf else value

    def _times(self, value: Value, factor: np.ndarray) -> Value:
        return value if (factor == 1).all() else self.apply("multiply", value, factor)

    def unclamped(self, x: Scaled) -> Scaled:
        return Scaled(self.real(x), np.ones(())) if x.is_clamped else x

    def rounded(self, value: Value, low: float, high: float) -> Value:
        """The nearest int32 between two limits, in the form that formulas know."""
        clamped = self.apply("minimum", self.apply("maximum", value, low), high)
        return self.converted(self.op("round_nearest_even", clamped), I32)

    def quantized(self, x: Scaled, scale: float, zero: int, dtype: np.dtype) -> Value:
        if x.is_plain and (x.value.dtype, x.scale.item(), x.zero) == (dtype, scale, zero):
            return x.value
        limits = np.iinfo(dtype)
        low, high = np.clip([x.low / scale, x.high / scale], limits.min - zero, limits.max - zero)
        nearest = self.rounded(self._times(self.shifted(x, F32), x.scale / scale), low, high)
        return self.converted(self.apply("add", nearest, zero) if zero else nearest, dtype)

    def plus_constant(self, x: Scaled, addend: np.ndarray, may_round: bool) -> Scaled | None:
        x = self.unclamped(x)
        with np.errstate(all="ignore"):
            units = addend / x.scale
        if not (np.abs(units) < 2.0**60).all():
            return None
        largest = x.largest + np.abs(units).max() + 1
        # A bias that came as integers has been through float32.
        is_whole = may_round or np.allclose(units, np.rint(units), rtol=2.0**-21, atol=2.0**-10)
        if x.value.dtype == I32 and not x.zero and is_whole and largest < 1 << 31:
            sums, bias = self._unbiased(x.value)
            return Scaled(self.apply("add", sums, bias + np.rint(units)), x.scale, 0, largest)
        return Scaled(self.apply("add", self.converted(x.value, F32), units - x.zero), x.scale)

    def _unbiased(self, value: Value) -> tuple[Value, np.ndarray | int]:
        """A kernel starts its sums from one bias, so a second one must join it."""
        add = self._made.get(value)
        bias = self._made.get(add.operands[1]) if add and add.name == "add" else None
        if not add or not bias or bias.name != "constant":
            return value, 0
        return add.operands[0], distinct(bias.attributes["value"])

    def plus(self, x: Scaled, y: Scaled) -> Scaled | None:
        y, x = sorted(map(self.unclamped, (y, x)), key=lambda each: each.largest)
        with np.errstate(all="ignore"):
            ratio = y.scale / x.scale
        if not (np.abs(ratio) < 2.0**60).all():
            return None
        bits = SINGLE_BITS - math.log2(y.largest + 1)
        dtype = F32 if bits >= _LEAST_RATIO_BITS else F64
        fraction, exponent = np.frexp(ratio)
        kept = int(bits) if dtype == F32 else SINGLE_BITS - 2
        ratio = np.ldexp(np.rint(np.ldexp(fraction, kept)), exponent - kept)
        total = self.op("add", self._times(self.shifted(y, dtype), ratio), self.shifted(x, dtype))
        return Scaled(self.converted(total, F32), x.scale)

    def times(self, x: Scaled, y: Scaled) -> Scaled | None:
        largest = x.largest * y.largest
        if x.is_clamped or y.is_clamped or exact_float(largest) != F32:
            return None
        return Scaled(self.op("multiply", self.shifted(x, F32), self.shifted(y, F32)), x.scale * y.scale, 0, largest)
