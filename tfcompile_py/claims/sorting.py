"""Claim the sorts that compare one tensor's numbers. XLA keeps those with other comparators."""

from dataclasses import replace

from tfcompile_py.claims.fusion import Fuser
from tfcompile_py.ir import Block, Op, Value
from tfcompile_py.kernels.sorting import Sort
from tfcompile_py.passes.graph import is_static
from tfcompile_py.passes.orders import comparator, sorted_direction

_LEAST_ELEMENTS = 64


def claim_sort(fuser: Fuser, op: Op) -> Op | None:
    if op.name != "sort" or not is_static(op) or not (direction := sorted_direction(op)):
        return None
    key = op.operands[0]
    axis, wanted = op.attributes["dimension"] % len(key.shape), [x for x in op.results if fuser.users[x]]
    if key.type.size < _LEAST_ELEMENTS or not 1 < key.shape[axis] < 1 << 31 or not wanted:
        return None

    def is_positions(value: Value) -> bool:
        iota = fuser.graph.producer(value, "iota")
        return iota is not None and iota.attributes["iota_dimension"] == axis and value.dtype.name in ("int32", "int64")

    moved = [op.operands[op.results.index(result)] for result in wanted]
    operands = list(dict.fromkeys([key, *(value for value in moved if not is_positions(value))]))
    copies = {value: Value(value.type) for value in (*operands, *moved)}
    iotas = [
        replace(fuser.graph.producers[value], results=[copies[value]]) for value in copies if value not in operands
    ]
    inputs = [copies[value] for value in (key, *moved)]
    inner = Op("sort", inputs, [Value(x.type) for x in inputs], op.attributes | {"is_stable": True}, [], op.location)
    inner.regions.append(comparator(direction, inputs))
    region = Block([copies[value] for value in operands], [*iotas, inner], inner.results[1:])
    sources = [operands.index(value) if value in operands else None for value in moved]
    return Op(
        "claimed", operands, wanted, {"task": Sort(key.type, axis, direction == "GT", sources)}, [region], op.location
    )
