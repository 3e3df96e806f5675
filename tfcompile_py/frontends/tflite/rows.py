"""Prove that the rows of a batch are independent, from the program for a batch whose size is a prime.

That one program stands for all batches only if the rules do the same at any size. `SizeWatch` sees to that: the batch
size may only become a size, times a constant, and no operator may treat an axis that grows with it as fixed.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfcompile_py.frontends.protocol import RowProof
from tfcompile_py.frontends.rows import MIXES, SIZED, Flaw, divisors
from tfcompile_py.frontends.stablehlo.rows.proof import Label, Proof
from tfcompile_py.frontends.tflite.builder import Builder, Entry
from tfcompile_py.frontends.tflite.node import Item, Node
from tfcompile_py.frontends.tflite.ops import RULES
from tfcompile_py.ir import Op, Program, Value

# The input that gives the sizes of the result.
_SIZES = {"RESHAPE": 1, "BROADCAST_TO": 1, "TILE": 1, "FILL": 0}
_SIZES |= dict.fromkeys(("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"), 0)
# These move or multiply the elements of their first input, and these of all their inputs.
_CARRY_FIRST = (
    "CAST",
    "EXPAND_DIMS",
    "GATHER",
    "REDUCE_PROD",
    "RESHAPE",
    "SLICE",
    "SQUEEZE",
    "STRIDED_SLICE",
    "UNPACK",
)
_CARRY_ALL = ("CONCATENATION", "MUL", "PACK")
_CALLS = ("WHILE", "STABLEHLO_COMPOSITE")
_LEAST_PRIME = 251


def unused_prime(one_row: Program) -> int:
    """With such a batch, the sizes that grow with it are the ones that it divides."""
    blocks = [one_row.body, *(region for op in one_row.body.walk() for region in op.regions)]
    values = [value for block in blocks for value in (*block.arguments, *(x for op in block.ops for x in op.results))]
    sizes = {size for value in values for size in value.shape if size}
    return next(n for n in itertools.count(_LEAST_PRIME) if len(divisors(n)) == 2 and all(size % n for size in sizes))


class SizeWatch:
    """Follows the numbers that SHAPE takes from the batch, and by what factor each grows when the batch is doubled."""

    def __init__(self, batch: int) -> None:
        self._batch = batch
        self._growth: dict[Value, np.ndarray] = {}
        self._obstacles: list[str] = []

    def __call__(self, n: Node, results: Sequence[Item]) -> None:
        sized = {position for position, item in enumerate(n.items) if item in self._growth}
        name, place = n.operator.name, f"node {n.operator.location!r} ({n.operator.name})"
        if name == "SHAPE":
            self._note(results[0], np.array([1 + self._grows(size) for size in n.stored(0).shape]))
        elif not self._takes_whole_batch(n):
            self._obstacles.append(f"{place} {MIXES}")
        elif sized and name not in _CALLS and not (self._sets_sizes(n, sized) or self._carry(n, sized, results)):
            self._obstacles.append(f"{place} {SIZED}")

    def prove(self, program: Program, has_batch: Sequence[bool]) -> RowProof:
        """The program must still have its unused ops: a flaw may reach a result through a shape alone."""
        for op in program.body.walk():
            passed = [*op.operands, *(value for region in op.regions for value in region.results)]
            if op.regions and op.name != "reduce" and not self._growth.keys().isdisjoint(passed):
                self._obstacles.append(f"node {op.location!r} {SIZED}")
        fetched = zip(program.signature.fetches, program.body.results, strict=True)
        self._obstacles += [f"fetch {port.name!r} {SIZED}" for port, value in fetched if value in self._growth]
        found = _Proof(self._batch, self._obstacles).of(program, has_batch)
        return RowProof(self._obstacles[0]) if self._obstacles else found

    def _grows(self, size: int) -> bool:
        return size > 0 and size % self._batch == 0

    def _note(self, result: Item, growth: np.ndarray) -> None:
        if isinstance(result, Value) and (growth != 1).any():
            self._growth[result] = growth

    def _sets_sizes(self, n: Node, sized: set[int]) -> bool:
        if sized != {_SIZES.get(n.operator.name)}:
            return False
        growth = self._growth[n.stored(*sized)].ravel()
        return set(growth) <= {1, 2} and ("CONV" not in n.operator.name or 2 not in growth[1:])

    def _carry(self, n: Node, sized: set[int], results: Sequence[Item]) -> bool:
        """Such an operator does to the factors what it does to the numbers."""
        name = n.operator.name
        carried = range(len(n.items) if name in _CARRY_ALL else name in _CARRY_FIRST)
        is_clipped = getattr(n.operator.options, "fusedActivationFunction", 0)
        if not sized <= set(carried) or n.output.kind not in ("int32", "int64") or is_clipped:
            return False
        w, items = Builder(n.w.facts), list(n.items)
        for position in carried:
            if w.known(value := n.stored(position)) is None:
                return False
            items[position] = w.constant(self._growth.get(value, 1), value.dtype, value.shape)
        found = RULES[name].lower(replace(n, w=w, items=items))
        for result, factors in zip(results, found if isinstance(found, list) else [found], strict=True):
            if not isinstance(factors, Value) or (growth := w.known(factors)) is None:
                return False
            self._note(result, growth)
        return True

    def _takes_whole_batch(self, n: Node) -> bool:
        """These operators may leave no trace at one size and cut at another, as `x[:1000]` does."""
        name = n.operator.name
        if name not in ("SQUEEZE", "SLICE", "STRIDED_SLICE"):
            return True
        shape = n.stored(0).shape
        axes = [axis for axis, size in enumerate(shape) if self._grows(size)]
        if name == "SQUEEZE":  # Without axes, it drops a batch of one.
            named = n.options("Squeeze").squeezeDims
            return not axes or (named is not None and len(named) > 0)
        starts, ends = (n.w.entries(n.stored(position)) for position in (1, 2))
        if name == "SLICE":
            return all((starts[axis], ends[axis]) == (Entry(0), Entry(-1)) for axis in axes)
        options = n.options("StridedSlice")
        specs: list[int | None] = [
            position for position in range(len(starts)) if not options.newAxisMask >> position & 1
        ]
        if options.ellipsisMask:
            place = specs.index(options.ellipsisMask.bit_length() - 1)
            specs[place : place + 1] = [None] * (len(shape) - len(specs) + 1)
        return all(
            options.endMask >> spec & 1 and (options.beginMask >> spec & 1 or starts[spec] == Entry(0))
            for axis, spec in enumerate(specs)
            if axis in axes and spec is not None
        )


class _Proof(Proof):
    """Adds each flaw to a list, whether or not a result has it."""

    def __init__(self, batch: int, obstacles: list[str]) -> None:
        super().__init__(batch)
        self._obstacles = obstacles

    def _op(self, op: Op) -> Sequence[Label]:
        labels = super()._op(op)
        self._obstacles += [label.reason for label in labels if isinstance(label, Flaw)]
        return labels
