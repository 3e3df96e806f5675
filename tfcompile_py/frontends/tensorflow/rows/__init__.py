"""Prove from a graph, with the batch as a symbol, that each row of the fetches follows from that row of the feeds.

`walk` runs the graph on `facts` instead of values, and `loops` finds what holds in every iteration. `sizes` does the
arithmetic on shapes, `axes` says where each op takes each axis, and `shaping`, `lookups`, `lists` and `detours` have
the ops that need more than that. An op that none of them knows ends the proof for whatever follows from it.
"""

from collections.abc import Sequence

from tfcompile_py.errors import Error
from tfcompile_py.frontends.protocol import RowProof
from tfcompile_py.frontends.rows import PLACED, SIZED, Flaw, Rows
from tfcompile_py.frontends.tensorflow import graphs
from tfcompile_py.frontends.tensorflow.rows.facts import BATCH, Fact, Tensor
from tfcompile_py.frontends.tensorflow.rows.walk import Walk
from tfcompile_py.frontends.tensorflow.selection import Selection


def prove_rows(selection: Selection, shapes: Sequence[Sequence[int | None]], fetches: Sequence[str]) -> RowProof:
    """`shapes` are those of the feeds, with -1 first for the batch and None for any size. `fetches` are names."""
    graph = graphs.prune(selection.graph, selection.feed_nodes + selection.roots)
    feeds = dict(zip(selection.feed_nodes, map(tuple, shapes), strict=True))
    has_rows: tuple[bool, ...] = ()
    walk = Walk(graph, {name: _feed(shape) for name, shape in feeds.items()})
    try:
        results = walk.fetch(selection.fetch_nodes)
        has_rows = tuple(isinstance(fact, Tensor) and bool(fact.rows) for fact in results)
        obstacles = [*walk.effects, *filter(None, map(_obstacle, fetches, results))]
        if not obstacles and walk.notes.asks_if_empty:
            shapes_when_empty = {name: tuple(size and max(size, 0) for size in shape) for name, shape in feeds.items()}
            empty = Walk(graph, {name: Tensor(shape) for name, shape in shapes_when_empty.items()})
            if not all(map(_is_empty, results, empty.fetch(selection.fetch_nodes))):
                obstacles.append(f"{walk.notes.asks_if_empty} treats an empty batch differently")
    except (Error, RecursionError) as error:  # In a branch that the compiled sizes do not take.
        obstacles = [f"the model fails at other batch sizes ({error})"]
    return RowProof(obstacles[0] if obstacles else None, has_rows, tuple(sorted(walk.notes.landmarks)))


def _feed(shape: tuple[int | None, ...]) -> Tensor:
    return Tensor((BATCH, *shape[1:]), Rows(0)) if shape[:1] == (-1,) else Tensor(shape)


def _obstacle(name: str, fact: Fact) -> str | None:
    if isinstance(fact, Flaw):
        return fact.reason
    if not isinstance(fact, Tensor):
        return f"fetch {name!r} is not a tensor"
    if fact.is_sized:
        return (fact.flaw or Flaw(f"fetch {name!r} {SIZED}")).reason
    if fact.rows and fact.rows.numbers:
        return f"fetch {name!r} {PLACED}"
    if fact.rows and fact.dims[0] != BATCH:
        shape = ", ".join("?" if size is None else str(size) for size in fact.dims)
        return f"fetch {name!r} does not have the batch as its first dimension: its shape is [{shape}]"
    return None


def _is_empty(usual: Fact, when_empty: Fact) -> bool:
    """Whether a fetch has no rows for an empty batch, as far as its shape is known then."""
    if not isinstance(when_empty, Tensor) or (shape := when_empty.shape) is None:
        return True
    if not isinstance(usual, Tensor) or not usual.rows or len(shape) != len(usual.dims):
        return False
    return all(size in (None, other) for size, other in zip(shape, (0, *usual.dims[1:]), strict=True))
