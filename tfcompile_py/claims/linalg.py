"""Hand factorisations and triangular solves of real matrices to our kernels. Narrow types are factored in float32."""

from dataclasses import replace

import numpy as np

from tfcompile_py.ir import Block, Op, Value, factorizations
from tfcompile_py.ir.dataflow import uses
from tfcompile_py.ir.writer import Writer
from tfcompile_py.kernels.linalg import GENERATORS, Factorization
from tfcompile_py.passes.graph import CONTROL_FLOW, has_effects


def claim_factorizations(block: Block) -> Block:
    """Also drop those that nothing uses, and what only they need."""
    used = set(block.results)
    backwards: list[Op] = []
    for op in reversed(block.ops):
        kind = op.attributes["call_target_name"] if op.name == "custom_call" else op.name
        if used.isdisjoint(op.results) and (kind in GENERATORS or not has_effects(op)):
            continue
        if kind in GENERATORS and all(map(factorizations.fits_kernels, op.operands)):
            backwards += reversed(_claimed(op, kind, _wanted(op, kind, used)))
        elif op.name in CONTROL_FLOW:
            backwards.append(replace(op, regions=[claim_factorizations(region) for region in op.regions]))
        else:
            backwards.append(op)
        used.update(uses(op))
    return Block(block.arguments, backwards[::-1], block.results)


def _wanted(op: Op, kind: str, used: set[Value]) -> list[Value]:
    """Values alone take a fraction of the time of vectors."""
    if kind not in (factorizations.EIGH, factorizations.SVD):
        return op.results
    values = op.results[1 if kind == factorizations.EIGH else 0]
    return [values] if used.intersection(op.results) == {values} else op.results


def _widened(value: Value) -> Value:
    return Value(replace(value.type, dtype=np.dtype(np.float32)) if value.dtype.itemsize < 4 else value.type)


def _claimed(op: Op, kind: str, wanted: list[Value]) -> list[Op]:
    writer = Writer([], op.location)
    operands = [x if x.dtype.itemsize >= 4 else writer.op("convert", x, dtype=np.float32) for x in op.operands]
    inner = replace(op, operands=list(map(_widened, op.operands)), results=list(map(_widened, op.results)))
    region = Block(list(inner.operands), [inner], [inner.results[op.results.index(value)] for value in wanted])
    results = [value if value.dtype.itemsize >= 4 else _widened(value) for value in wanted]
    if op.name != "custom_call":
        options = op.attributes
    else:
        options = {"lower": factorizations.reads_lower(op)} if kind == factorizations.EIGH else {}
    task = Factorization(GENERATORS[kind], [x.type for x in operands], [x.type for x in results], options)
    writer.ops.append(Op("claimed", operands, results, {"task": task}, [region], op.location))
    for wide, value in zip(results, wanted, strict=True):
        if wide is not value:
            writer.ops.append(Op("convert", [wide], [value], location=op.location))
    return writer.ops
