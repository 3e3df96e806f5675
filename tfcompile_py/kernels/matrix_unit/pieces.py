"""A float32 is exactly the sum of three bfloat16 pieces, and the matrix unit multiplies those.

Of the nine products of pieces, the three smallest lie below a float32's last place and are left out. An infinity is
kept in the last piece, which meets only the other operand's first; so it never meets a zero that the other is not.
"""

import itertools

import numpy as np
from llvmlite import ir

from tfcompile_py.kernels.matrix_unit.squares import LEFT, RIGHT
from tfcompile_py.kernels.sizes import LINE
from tfcompile_py.llvm import matrix_tiles
from tfcompile_py.llvm.builder import ADDRESS, Builder, Expr, Pointer
from tfcompile_py.llvm.functions import call, define
from tfcompile_py.llvm.matrix_tiles import MOST_ROWS

F32 = np.dtype(np.float32)
ALL = 3
TILE = MOST_ROWS * LINE  # Elements, each a pair of pieces. A step holds two tiles for each piece.
_HIGH = -1 << 16
# The left and the right piece of each product. Neighbours share one, which stays in its registers.
_PRODUCTS = ((0, 0), (0, 2), (0, 1), (1, 1), (1, 0), (2, 0))


def products(right_pieces: int) -> list[tuple[int, int]]:
    return [pair for pair in _PRODUCTS if pair[1] < right_pieces]


def _high(x: Expr) -> Expr:
    return (x.view(np.int32) & _HIGH).view(F32)


def _split(x: Expr, count: int, is_finite: bool) -> list[Expr]:
    finite = x if is_finite else matrix_tiles.finite(x)
    first = _high(finite)
    if count < ALL:
        return [x] if count == 1 else [first, x - first]
    second = _high(finite - first)
    return [first, second, x - first - second]


def store(place: Pointer, low: Expr, high: Expr, count: int = ALL, is_finite: bool = False) -> None:
    """One row of a tile for each piece. A lane pairs two steps of depth, which may be any if both operands agree."""
    for index, (x, y) in enumerate(zip(_split(low, count, is_finite), _split(high, count, is_finite), strict=True)):
        (place + index * 2 * TILE).store(x.view(np.uint32) >> 16 | _high(y).view(np.uint32))


def multiply_add(
    left: Pointer, right: Pointer, right_pieces: int, chosen: range, halves: int, sides: int, do_rows_pass: bool
) -> None:
    """Some of one step's products. A register is loaded just before its use, so that those before hide the wait."""
    every = products(right_pieces)
    for before, pair in list(zip([(-1, -1), *every], every, strict=False))[chosen.start : chosen.stop]:
        cells = list(itertools.product(range(halves), range(sides)))
        for half, side in sorted(cells, key=lambda cell: cell[::-1]) if before[0] == pair[0] else cells:
            if pair[0] != before[0] and not side:
                matrix_tiles.load(LEFT + half, left + (pair[0] * 2 + half) * TILE, LINE, do_rows_pass)
            if pair[1] != before[1] and not half:
                matrix_tiles.load(
                    RIGHT + side, right + (pair[1] * 2 + side) * TILE, LINE, not do_rows_pass and pair != every[0]
                )
            matrix_tiles.multiply_add(left.b, 2 * half + side, LEFT + half, RIGHT + side, F32)


def multiply_add_with_vectors(left: Pointer, right: Pointer, right_pieces: int, sums: Pointer) -> None:
    """One step for a process that may not use the matrix unit. `sums` stands for its four registers."""
    b, name = left.b, f"tfcompile.pieces{right_pieces}"
    if name not in b.function.module.globals:
        with define(b.function.module, b.target, name, [ADDRESS] * 3) as (inner, pointers):
            _emulate(inner, right_pieces, *(pointer.view(F32) for pointer in pointers))
        inner.function.linkage = "linkonce_odr"
    call(b, name, left, right, sums)


def _emulate(b: Builder, right_pieces: int, left: Pointer, right: Pointer, sums: Pointer) -> None:
    # Each operand as floats again: [low or high][half or side][row][lane].
    lefts, rights = (Pointer(b, b.allocate(ir.FloatType(), 4 * TILE), F32) for _ in range(2))
    for source, floats, count in ((left, lefts, ALL), (right, rights, right_pieces)):
        with b.loop(2 * TILE, step=LINE) as at:
            words = [(source + at + piece * 2 * TILE).view(np.int32).load(LINE) for piece in range(count)]
            for place, pieces in (
                (floats, [(x << 16).view(F32) for x in words]),
                (floats + 2 * TILE, [*map(_high, words)]),
            ):
                (place + at).store(sum(pieces[1:], pieces[0]))
    together = MOST_ROWS // 4
    with b.loop(2) as half, b.loop(TILE, step=together * LINE) as top:
        cells = list(itertools.product(range(together), range(2)))
        places = [sums + (half * 2 + side) * TILE + top + row * LINE for row, side in cells]
        totals = [b.variable(place.load(LINE)) for place in places]
        with b.loop(4 * TILE, step=2 * TILE) as plane, b.loop(LINE) as k:
            for (row, side), total in zip(cells, totals, strict=True):
                weights = (rights + plane + side * TILE + k * LINE).load(LINE)
                total.set(b.multiply_add(lefts[plane + half * TILE + top + row * LINE + k], weights, total.get()))
        for place, total in zip(places, totals, strict=True):
            place.store(total.get())
