"""Follow the batch size through a symbolic module, and fence off each use of it other than as a size."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from tfcompile_py.frontends.rows import SIZED
from tfcompile_py.ir import mlir

FENCE = "batch size in "  # Starts the location of a barrier; the name of the op that it was put before follows.

# The operands that give the sizes of the result.
_SIZES = {
    "dynamic_broadcast_in_dim": [1],
    "dynamic_gather": [2],
    "dynamic_iota": [0],
    "dynamic_reshape": [1],
    "real_dynamic_slice": [1, 2],
}
_COMPARING = ("compare", "maximum", "minimum", "remainder", "divide", "clamp")


def _name(op: Any) -> str:
    return op.operation.name.removeprefix("stablehlo.")


def _walk(op: Any) -> Iterator[Any]:
    for region in op.regions:
        for block in region.blocks:
            for inner in block.operations:
                yield inner.operation
                yield from _walk(inner)


def _users(op: Any) -> list[Any]:
    return [use.owner for result in op.results for use in result.uses]


class Fences:
    """Changes the module. `has_batch` tells for each of the function's arguments whether its first size is open."""

    def __init__(self, module: Any, has_batch: Sequence[bool]) -> None:
        self.obstacle: str | None = None
        self.landmarks: set[int] = set()
        self._functions = {op.sym_name.value: op for op in module.body.operations if _name(op) == "func.func"}
        for op in list(_walk(module.operation)):
            if _name(op) == "custom_call" and op.attributes["call_target_name"].value == "shape_assertion":
                op.erase()
        arguments = list(mlir.find_main(module).regions[0].blocks[0].arguments)
        fixed = dict(zip(reversed(arguments), (not each for each in reversed(has_batch)), strict=False))
        pending = [
            op.results[0]
            for op in _walk(module.operation)
            if _name(op) == "get_dimension_size"
            and not (op.operands[0] in fixed and (fixed[op.operands[0]] or op.attributes["dimension"].value))
        ]
        sizes = set(pending)
        while pending:
            for use in pending.pop().uses:
                fresh = set(self._passed_on(use.owner, use.operand_number) or ()) - sizes
                sizes |= fresh
                pending += fresh
        with module.context:
            for op in list(_walk(module.operation)):
                places = [place for place, operand in enumerate(op.operands) if operand in sizes]
                for place in places:
                    if self._passed_on(op, place) is None or (_name(op) == "multiply" and len(places) > 1):
                        self._fence(op, place)

    def _passed_on(self, op: Any, place: int) -> list[Any] | None:
        """The values that hold multiples of the batch if this operand does; None if it is used as a number."""
        name = _name(op)
        if _is_size(op, place) or _bounds_a_slice(op):
            return []
        if name in ("reshape", "concatenate") or (name == "multiply" and not op.results[0].type.shape):
            return list(op.results)
        if name == "convert" and str(op.results[0].type.element_type) in ("i32", "i64"):
            return list(op.results)
        if name == "func.call":
            return [self._functions[op.attributes["callee"].value].regions[0].blocks[0].arguments[place]]
        if name == "while" and _keeps(op, place):
            return [op.results[place], *(region.blocks[0].arguments[place] for region in op.regions)]
        loop = op.operation.parent
        if name == "return" and _name(loop) == "while" and op.operands[place].type == loop.operands[place].type:
            return [] if op.operands[place] == loop.regions[1].blocks[0].arguments[place] else None
        return None

    def _fence(self, op: Any, place: int) -> None:
        node = mlir.location_name(op.location)
        with ir.InsertionPoint(op), ir.Location.name(f"{FENCE}{node or _name(op)}"):
            op.operands[place] = stablehlo.OptimizationBarrierOp([op.operands[place]]).results[0]
        seen, pending = set(), [op]
        while pending:  # The arithmetic that follows.
            current = pending.pop()
            if current in seen or not all(getattr(x.type, "shape", None) in ([], [1]) for x in current.operands):
                continue
            seen.add(current)
            if _name(current) in _COMPARING:
                self.landmarks.update(filter(None, map(_constant, current.operands)))
            pending += [user.operation for user in _users(current)]
            if any(_is_size(use.owner, use.operand_number) for result in current.results for use in result.uses):
                self.obstacle = self.obstacle or f"node {node or _name(op)!r} {SIZED}"


def _is_size(op: Any, place: int) -> bool:
    if _name(op) == "custom_call" and "indices_of_shape_operands" in op.attributes:
        return place in np.array(op.attributes["indices_of_shape_operands"])
    return place in _SIZES.get(_name(op), ())


def _bounds_a_slice(op: Any) -> bool:
    """JAX spells `dynamic_slice` with `start = clamp(0, index, shape - sizes)` and `limit = start + sizes`."""

    def is_limit(add: Any) -> bool:
        users = _users(add)
        return (
            _name(add) == "add"
            and len(users) == 1
            and _name(users[0]) == "real_dynamic_slice"
            and list(users[0].operands)[1:3] == [add.operands[0], add.results[0]]
        )

    def is_start(clamp: Any) -> bool:
        users = _users(clamp)
        return _name(clamp) == "clamp" and len(users) == 2 and any(map(is_limit, users))

    return is_limit(op) or (_name(op) == "subtract" and all(map(is_start, _users(op))))


def _keeps(loop: Any, place: int) -> bool:
    body = loop.regions[1].blocks[0]
    *_, terminator = body.operations
    return terminator.operands[place] == body.arguments[place]


def _constant(value: Any) -> int | None:
    op = value.owner
    if isinstance(op, ir.Block) or _name(op) != "constant" or not isinstance(value.type.element_type, ir.IntegerType):
        return None
    return abs(int(np.array(op.attributes["value"]).item()))
