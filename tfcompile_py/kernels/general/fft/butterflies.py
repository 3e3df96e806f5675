"""Straight-line code for short discrete Fourier transforms."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tfcompile_py.llvm.builder import Expr


@dataclass(frozen=True)
class Complex:
    real: Expr
    imag: Expr

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: "Complex | complex") -> "Complex":
        fused = self.real.b.multiply_add
        return Complex(
            fused(self.real, other.real, -self.imag * other.imag), fused(self.real, other.imag, self.imag * other.real)
        )

    def scaled(self, factor: float, plus: "Complex | None" = None) -> "Complex":
        if plus is None:
            return Complex(self.real * factor, self.imag * factor)
        fused = self.real.b.multiply_add
        return Complex(fused(self.real, factor, plus.real), fused(self.imag, factor, plus.imag))

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def rotated(self, turns: int, of: int) -> "Complex":
        """This number times exp(-2 pi i turns / of)."""
        if turns == 0:
            return self
        return Complex(self.imag, -self.real) if 4 * turns == of else self * cmath.exp(-2j * math.pi * turns / of)


def butterfly(x: Sequence[Complex]) -> list[Complex]:
    """The transform of a sequence whose length is odd or a power of two."""
    n = len(x)
    if n % 2:
        return _odd_butterfly(x)
    evens = butterfly(x[::2])
    odds = [value.rotated(k, n) for k, value in enumerate(butterfly(x[1::2]))]
    pairs = list(zip(evens, odds, strict=True))
    return [even + odd for even, odd in pairs] + [even - odd for even, odd in pairs]


def _odd_butterfly(x: Sequence[Complex]) -> list[Complex]:
    """Elements j and n - j meet the same cosine and opposite sines, which halves the work."""
    n = len(x)
    first_half = range(1, n // 2 + 1)
    sums = {j: x[j] + x[n - j] for j in first_half}
    differences = {j: x[j] - x[n - j] for j in first_half}
    spectrum = {0: sum(sums.values(), x[0])}
    for k in first_half:
        cosines, sines = x[0], None
        for j in first_half:
            angle = 2 * math.pi * (j * k % n) / n
            cosines = sums[j].scaled(math.cos(angle), plus=cosines)
            sines = differences[j].scaled(math.sin(angle), plus=sines)
        assert sines is not None
        turned = sines.rotated(1, 4)
        spectrum[k], spectrum[n - k] = cosines + turned, cosines - turned
    return [spectrum[k] for k in range(n)]
