"""Keep trained numbers out of the code, so that other weights of the same architecture give the same code.

Large arrays are data anyway. But the passes merge small ones that are equal and write uniform ones into instructions,
and XLA inlines what is left. So small arrays pass through both as read-only variables, and become constants again in
the schedule. Scalars, such as an epsilon or the 6 of ReLU6, belong to the architecture and stay.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tfcompile_py.ir import Block, Op, Program, TensorType, Value
from tfcompile_py.ir.dataflow import SMALL_CONSTANT
from tfcompile_py.ir.dtypes import is_float
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.ir.signature import Variable
from tfcompile_py.ir.writer import Writer
from tfcompile_py.passes.graph import CONTROL_FLOW, Graph, distinct, has_effects
from tfcompile_py.schedule.steps import Place, Schedule, Space

_LARGEST_BIAS = 1 << 17


@dataclass(frozen=True)
class Hidden:
    """A program whose last variables stand for `arrays`."""

    program: Program
    arrays: tuple[np.ndarray, ...] = ()

    def bind(self, schedule: Schedule) -> Schedule:
        """Turn those variables' ports into constants."""
        first = schedule.port_count - schedule.is_random - len(self.arrays)

        def moved(place: Place) -> Place:
            if place.space != Space.PORT or place.position < first:
                return place
            return Place(Space.CONSTANT, len(schedule.constants) + place.position - first)

        return replace(
            schedule,
            places={allocation: moved(place) for allocation, place in schedule.places.items()},
            constants=[*schedule.constants, *self.arrays],
            port_count=schedule.port_count - len(self.arrays),
        )


def optimize_blindly(program: Program, optimize: Callable[[Program], Program]) -> Hidden:
    """Run `optimize` without showing it the small weights, and hide those that it makes."""
    program = replace(program, body=_write_out_uniform(program.body))
    folded = _folded_into_large(program.body)
    added = {value for op in _outside_kernels(program.body) if op.name == "add" for value in op.operands}

    def is_weight(op: Op) -> bool:
        return op.result not in folded and (_is_small_array(op) or _is_lone_weight(op, op.result in added))

    hidden = _hide(Hidden(program), is_weight)
    return _hide(replace(hidden, program=optimize(hidden.program)), _is_small_array)


def _outside_kernels(block: Block) -> Iterator[Op]:
    for op in block.ops:
        yield op
        for region in op.regions if op.name in CONTROL_FLOW else ():
            yield from _outside_kernels(region)


def _rewritten(block: Block, rewrite: Callable[[Op], list[Op]]) -> Block:
    ops = []
    for op in block.ops:
        regions = [_rewritten(region, rewrite) for region in op.regions] if op.name in CONTROL_FLOW else op.regions
        ops += rewrite(replace(op, regions=regions))
    return Block(block.arguments, ops, block.results)


def _write_out_uniform(body: Block) -> Block:
    """A bias or a scale that has not been trained yet arrives as one number, spread to its shape and then further."""
    graph = Graph(body)
    spread = {
        value
        for op in _outside_kernels(body)
        for value in op.operands
        if op.name in ("broadcast_in_dim", "reshape") or (op.name not in ELEMENTWISE and value.type.size in value.shape)
    }

    def rewrite(op: Op) -> list[Op]:
        if op.name not in ("constant", "broadcast_in_dim") or op.result not in spread or op.result.type.bounded:
            return [op]
        result, source = op.result, op.operands[0] if op.operands else op.result
        could_be_bias = 1 < result.type.size <= _LARGEST_BIAS and is_float(result.dtype)
        if not could_be_bias or (array := graph.array(source)) is None or distinct(array).size > 1:
            return [op]
        written = np.full(result.shape, distinct(array).reshape(()))
        return [Op("constant", [], [result], {"value": written}, location=op.location)]

    return _rewritten(body, rewrite)


def _folded_into_large(body: Block) -> set[Value]:
    """What is combined with a large constant, as a scale is. Hiding it would leave that work to every call."""
    is_large: dict[Value, bool] = {}  # For each value that follows from constants alone.
    known = []
    for op in _outside_kernels(body):
        if op.name == "constant":
            is_large[op.result] = distinct(op.attributes["value"]).size > SMALL_CONSTANT
        elif op.name not in CONTROL_FLOW and not has_effects(op) and all(value in is_large for value in op.operands):
            is_large.update(dict.fromkeys(op.results, any(is_large[value] for value in op.operands)))
            known.append(op)
    folded = {value for value, large in is_large.items() if large}
    for op in reversed(known):
        if not folded.isdisjoint(op.results):
            folded.update(op.operands)
    return folded


def _is_small_array(constant: Op) -> bool:
    array = constant.attributes["value"]
    return 1 < distinct(array).size <= SMALL_CONSTANT and is_float(array.dtype)


def _is_lone_weight(constant: Op, is_added: bool) -> bool:
    """An array of one element, or the bias of a single channel that streaming or quantizing has already spread."""
    array = constant.attributes["value"]
    is_lone = array.shape[-1:] == (1,) and distinct(array).size == 1 and (is_added or array.size == 1)
    return is_lone and is_float(array.dtype)


def _hide(hidden: Hidden, is_weight: Callable[[Op], bool]) -> Hidden:
    found: dict[Value, np.ndarray] = {}

    def rewrite(op: Op) -> list[Op]:
        if op.name != "constant" or not is_weight(op):
            return [op]
        stored = distinct(op.attributes["value"]).copy()
        if stored.shape == op.result.shape:
            found[op.result] = stored
            return []
        argument, writer = Value(TensorType(stored.shape, stored.dtype)), Writer([], op.location)
        found[argument] = stored
        writer.broadcast(argument, op.result.shape)
        return [replace(writer.ops[-1], results=op.results)]

    body, signature = _rewritten(hidden.program.body, rewrite), hidden.program.signature
    numbered = enumerate(found, len(hidden.arrays))
    variables = [Variable(f"weight{number}", value.shape, value.dtype, readonly=True) for number, value in numbered]
    program = Program(
        Block([*body.arguments, *found], body.ops, body.results),
        replace(signature, variables=(*signature.variables, *variables)),
    )
    return Hidden(program, (*hidden.arrays, *found.values()))
