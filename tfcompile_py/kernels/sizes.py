"""Cutting sizes into pieces."""

LINE_BYTES = 64  # Of a cache line.
LINE = 16  # The columns of a panel, and so the float32 values in a cache line.
SMALL_TILE = 4  # On a microcontroller: the columns of a panel, and the most rows of a tile.


def ceil_divide(total: int, step: int) -> int:
    return -(-total // step)


def round_up(total: int, step: int) -> int:
    return ceil_divide(total, step) * step


def even_step(total: int, limit: int) -> int:
    """The size that cuts `total` into as few and as equal pieces as `limit` allows."""
    return ceil_divide(total, ceil_divide(total, max(limit, 1)))
