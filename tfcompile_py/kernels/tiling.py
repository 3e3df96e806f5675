"""The cost model that shapes a matrix product's register tile and cache blocks."""

from dataclasses import dataclass

from tfcompile_py.kernels.arithmetic import Arithmetic
from tfcompile_py.kernels.sizes import LINE, SMALL_TILE, ceil_divide
from tfcompile_py.target import Target

# What a core does in a cycle, near enough for ranking tiles on any of them.
_MULTIPLY_ADDS = 2
_VECTOR_INSTRUCTIONS = 3
_LOADS = 2
_INSTRUCTIONS = 5
_L2_BYTES = 32
_L3_BYTES = 12
LATENCY = 4  # Cycles from one multiply-add to the next on the same sum.
_LOAD_CYCLES = 0.05  # What a load costs even when another limit hides it.
_TILE_CYCLES = 20  # Finding a tile's addresses and entering its loop.


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    cycles: float  # For the whole product.


def _pieces(total: int, step: int) -> list[tuple[int, int]]:
    """The sizes that `step` cuts `total` into, and how many there are of each."""
    return [(size, count) for size, count in ((step, total // step), (total % step, 1)) if size and count]


def _step_cycles(target: Target, a: Arithmetic, rows: int, vectors: int, depth: int) -> float:
    """One packed step along the depth: for each piece, `rows` broadcasts and a multiply-add for each sum."""
    sums = rows * vectors
    step_bytes = vectors * max(target.vector_bytes // a.coding.sums.itemsize, 1) * a.packed.itemsize
    supply = _L2_BYTES if depth * step_bytes <= target.l2_bytes // 2 else _L3_BYTES
    streaming = step_bytes / supply if depth * step_bytes > target.l1_bytes // 2 else 0
    work = a.pieces * (sums * a.add_cost + rows * a.left_cost + vectors * a.right_cost)
    loads = rows * a.pieces + vectors
    piece = max(sums / _MULTIPLY_ADDS, min(LATENCY, sums))
    limits = (a.pieces * piece, work / _VECTOR_INSTRUCTIONS, loads / _LOADS, (work + loads + 2) / _INSTRUCTIONS)
    return max(*limits, streaming) + _LOAD_CYCLES * loads


def choose_tile(target: Target, a: Arithmetic, m: int, n: int, depth: int, row_run: int, most_rows: int) -> Tile:
    """The fastest tile that fits the registers, for `depth` packed steps. Rows are evenly spaced within `row_run`."""
    if a.tile:
        rows, columns = a.tile if m > 1 else (1, SMALL_TILE)
        return Tile(min(rows, m), min(columns, n), 3 * m * n * depth * a.pieces)
    lanes = max(target.vector_bytes // a.coding.sums.itemsize, 1)
    total_vectors = ceil_divide(n, lanes)
    # One register holds the broadcast. Where there are plenty, LLVM loads two more ahead, and spills if it cannot.
    spare = target.vector_registers - (3 if target.vector_registers > 16 else 1 if target.has_fma else 2)
    spare = max(spare - a.spare_registers, 2)
    # Integers with a zero point in the weights also sum each row of the left operand.
    extra = int(a.coding.sums.kind == "i" and bool(a.coding.weight_zero))
    tiles = []
    for vectors in range(1, min(total_vectors, 8) + 1):
        width = vectors * lanes
        if width % LINE and LINE % width and vectors < total_vectors:
            continue  # It would start in the middle of a panel and run into the next.
        for rows in range(1, min(m, most_rows) + 1):
            scattered = row_run % rows != 0 and row_run != m
            # Scattered rows need an address register each.
            registers = rows * (vectors + extra) + (vectors + extra if rows > 1 else 1)
            if (registers > spare and rows * vectors > 1) or (scattered and rows > 8):
                continue
            cycles = sum(
                down
                * across
                * (depth * _step_cycles(target, a, r, v + extra, depth) + r * v + _TILE_CYCLES + 3 * r * scattered)
                for r, down in _pieces(m, rows)
                for v, across in _pieces(total_vectors, vectors)
            )
            tiles.append(Tile(rows, vectors, cycles))
    return min(tiles, key=lambda tile: tile.cycles)
