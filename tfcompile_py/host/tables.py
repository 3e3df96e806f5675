"""Tables as plain text."""

import io
from collections.abc import Container, Iterable, Sequence

_NO_WRAPPING = 1 << 20  # Names are copied from tables and searched for, so no terminal's width may break them.


def table(rows: Iterable[Sequence[str]], headings: Sequence[str] = (), right: Container[int] = ()) -> str:
    """`right` has the positions of the columns that are aligned to the right."""
    from rich.console import Console
    from rich.table import Table

    grid = Table(*headings, box=None, show_header=bool(headings), pad_edge=False)
    for row in rows:
        grid.add_row(*row)
    for position, column in enumerate(grid.columns):
        column.justify = "right" if position in right else "left"
    text = io.StringIO()
    Console(file=text, width=_NO_WRAPPING, color_system=None, force_jupyter=False, markup=False, emoji=False).print(
        grid
    )
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
