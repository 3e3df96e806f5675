"""Cover any batch with the cheapest mix of the compiled sizes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfcompile_py.codegen.driver import Driver
from tfcompile_py.ir.signature import Signature
from tfcompile_py.llvm.builder import Builder, Expr, Index, Pointer
from tfcompile_py.llvm.functions import call, each_case, pointer_array, pointer_at, weights_at
from tfcompile_py.llvm.machine import Weights
from tfcompile_py.schedule.steps import aligned

_PADDING_BYTES_PER_CYCLE = 16
_CYCLES_PER_CALL = 30


@dataclass(frozen=True)
class _Rows:
    """A port that is cut into rows."""

    port: int
    nbytes: int  # Of one row.
    is_feed: bool


def choose_sizes(cycles: Mapping[int, float], padding_cycles_per_row: float) -> list[int]:
    """For each number of rows up to the largest size, the size to run next. The last entry serves any larger number."""
    largest = max(cycles)
    costs, choices = [0.0], [min(cycles)]
    for rows in range(1, largest + 1):
        options = [
            (cost + (costs[rows - size] if size <= rows else size * padding_cycles_per_row), -size)
            for size, cost in cycles.items()
        ]
        costs.append(min(options)[0])
        choices.append(-min(options)[1])
    return choices


def emit_batches(
    b: Builder,
    signature: Signature,
    drivers: Mapping[int, Driver],
    weights: Weights,
    port_count: int,
    arguments: tuple[Expr, Pointer, Pointer, Pointer],
) -> int:
    """Run the drivers, which are keyed by batch size, until every row is done. Return the workspace's size."""
    batch, buffers, workspace, pool = arguments
    cut = [
        _Rows(port, math.prod(tensor.shape[1:]) * tensor.dtype.itemsize, port < len(signature.feeds))
        for port, tensor in enumerate((*signature.feeds, *signature.fetches))
        if tensor.shape[:1] == (-1,)
    ]
    cycles = {size: driver.cycles + _CYCLES_PER_CALL for size, driver in drivers.items()}
    choices = choose_sizes(cycles, sum(rows.nbytes for rows in cut) / _PADDING_BYTES_PER_CYCLE)
    # A fetch without rows is owed even for an empty batch.
    runs_empty = any(fetch.shape[:1] != (-1,) for fetch in signature.fetches)
    padded = {size for rows, size in enumerate(choices) if rows < size and (rows or runs_empty)}
    sizes = sorted(set(choices))
    table = weights_at(b, weights.add(np.array([sizes.index(size) for size in choices], np.int32))).view(np.int32)

    done, total = b.variable(0), b.index(batch)
    ports = pointer_array(b, [pointer_at(buffers, port) for port in range(port_count)])
    needed = 0
    with b.when(total >= (0 if runs_empty else 1)), b.repeat() as leave:
        start = done.get()
        left = total - start
        pieces = [pointer_at(buffers, rows.port) + start * rows.nbytes for rows in cut]
        for case in each_case(b, table[b.minimum(left, len(choices) - 1)], len(sizes)):
            run = _Run(sizes[case], drivers[sizes[case]], cut, ports, workspace, pool)
            if run.size in padded:
                with b.either(left < run.size) as (short, full):
                    with short:
                        needed = max(needed, run.padded(pieces, left))
                    with full:
                        run.directly(pieces)
            else:
                run.directly(pieces)
            needed = max(needed, run.driver.workspace_bytes)
            done.set(start + run.size)
        leave.unless(done.get() < total)
    return needed


@dataclass(frozen=True)
class _Run:
    """One call of a driver, on the pieces of the caller's buffers that start at the first row not yet done."""

    size: int
    driver: Driver
    cut: Sequence[_Rows]
    ports: Pointer
    workspace: Pointer
    pool: Pointer

    def directly(self, pieces: Sequence[Pointer]) -> None:
        for rows, piece in zip(self.cut, pieces, strict=True):
            self.ports[rows.port] = Expr(piece.b, piece.value, self.ports.dtype)
        call(self.ports.b, self.driver.name, self.ports, self.workspace, self.pool)

    def padded(self, pieces: Sequence[Pointer], count: Expr) -> int:
        """Work on copies, which follow the driver's own workspace. Return where they end."""
        b, copies, end = count.b, [], self.driver.workspace_bytes
        for rows, piece in zip(self.cut, pieces, strict=True):
            copies.append(self.workspace + end)
            end += aligned(self.size * rows.nbytes)
            if rows.is_feed:
                self._pad(copies[-1], piece, count, rows.nbytes)
        self.directly(copies)
        for rows, piece, copy in zip(self.cut, pieces, copies, strict=True):
            if not rows.is_feed:
                b.copy(piece, copy, count * rows.nbytes)
        return end

    def _pad(self, copy: Pointer, piece: Pointer, count: Expr, nbytes: Index) -> None:
        """Repeat a real row, since a made-up one might keep a loop from ending."""
        b = count.b
        with b.when(count.equals(0)):
            b.clear(copy, nbytes)
        b.copy(copy, piece, count * nbytes)
        with b.loop(self.size, start=b.maximum(count, 1)) as row:
            b.copy(copy + row * nbytes, copy, nbytes)
