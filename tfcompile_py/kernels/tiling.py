"""The cost model that shapes a matrix product's register tile and cache blocks."""

from dataclasses import dataclass

from tfcompile_py.kernels.draft import F32
from tfcompile_py.kernels.sizes import LINE, ceil_divide
from tfcompile_py.target import Target

# What a core does in a cycle, near enough for ranking tiles on any of them.
_MULTIPLY_ADDS = 2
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


def _step_cycles(target: Target, rows: int, vectors: int, depth: int) -> float:
    """One step along the depth: `rows` broadcasts, `vectors` loads, and a multiply-add for each pair."""
    sums = rows * vectors
    panel_bytes = depth * vectors * target.vector_bytes
    supply = _L2_BYTES if panel_bytes <= target.l2_bytes // 2 else _L3_BYTES
    streaming = vectors * target.vector_bytes / supply if panel_bytes > target.l1_bytes // 2 else 0
    issue = (sums + rows + vectors + 2) / _INSTRUCTIONS
    limits = (sums / _MULTIPLY_ADDS, (rows + vectors) / _LOADS, issue, streaming, min(LATENCY, sums))
    return max(limits) + _LOAD_CYCLES * (rows + vectors)


def choose_tile(target: Target, m: int, n: int, depth: int, row_run: int, most_rows: int) -> Tile:
    """The fastest tile that fits the registers. Rows are evenly spaced within runs of `row_run`."""
    lanes = target.vector_bytes // F32.itemsize
    total_vectors = ceil_divide(n, lanes)
    # One register holds the broadcast. Where there are plenty, LLVM loads two more ahead, and spills if it cannot.
    spare = target.vector_registers - (3 if target.vector_registers > 16 else 1 if target.has_fma else 2)
    tiles = []
    for vectors in range(1, min(total_vectors, 8) + 1):
        width = vectors * lanes
        if width % LINE and LINE % width and vectors < total_vectors:
            continue  # It would start in the middle of a panel and run into the next.
        for rows in range(1, min(m, most_rows) + 1):
            scattered = row_run % rows != 0 and row_run != m
            # Scattered rows need an address register each.
            if rows * vectors + (vectors if rows > 1 else 1) > spare or (scattered and rows > 8):
                continue
            cycles = sum(
                down * across * (depth * _step_cycles(target, r, v, depth) + r * v + _TILE_CYCLES + 3 * r * scattered)
                for r, down in _pieces(m, rows)
                for v, across in _pieces(total_vectors, vectors)
            )
            tiles.append(Tile(rows, vectors, cycles))
    return min(tiles, key=lambda tile: tile.cycles)
