"""Clear the way between a SpaceToBatch and its BatchToSpace, so that `simplify` sees a dilated convolution.

In a .tflite file of open length, a bias and the rescaling of integers lie between them.
"""

import numpy as np

from tfcompile_py.ir import Block, Op, TensorType, Value
from tfcompile_py.ir.dataflow import needed_ops
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.ir.writer import Writer
from tfcompile_py.passes.graph import Graph, distinct, has_effects, is_static


def _keeps_channels(op: Op) -> bool:
    if op.name == "transpose":
        return op.attributes["permutation"][-1:] == (len(op.result.shape) - 1,)
    return op.name == "reshape" and op.operands[0].shape[-1:] == op.result.shape[-1:]


def _by_channel(array: np.ndarray | None) -> np.ndarray | None:
    stored = None if array is None else distinct(array)
    return stored.ravel() if stored is not None and set(stored.shape[:-1]) <= {1} else None


def before_transposes(body: Block) -> Block:
    """Move each elementwise op of one tensor and constants for its channels ahead of the transpose before it."""
    graph, w = Graph(body), Writer([])
    detours: dict[Value, tuple[Value, tuple[Op, ...]]] = {}  # A value's source, and the ops that rearrange that.
    for op in body.ops:
        w.location = op.location
        if _keeps_channels(op) and is_static(op):
            source, chain = detours.get(op.operands[0], (op.operands[0], ()))
            detours[op.result] = source, (*chain, op)
        constants = {x: _by_channel(graph.array(x)) for x in op.operands} if op.name in ELEMENTWISE else {}
        others = [x for x, array in constants.items() if array is None]
        detour = detours.get(others[0]) if len(others) == 1 else None
        # A second transpose undoes the first. Whether a crop follows it depends on the length, so stop there.
        if not detour or sum(link.name == "transpose" for link in detour[1]) != 1:
            w.ops.append(op)
            continue
        source, chain = detour
        operands = [
            source if (array := constants[x]) is None else w.constant(array, x.dtype, source.shape) if x.shape else x
            for x in op.operands
        ]
        (value,) = w.append(op.name, operands, [TensorType(source.shape, op.result.dtype)], [], **op.attributes)
        detours[op.result] = value, chain
        for link in chain:
            (value,) = w.append(link.name, [value], [TensorType(link.result.shape, value.dtype)], [], **link.attributes)
        w.ops.append(Op("reshape", [value], op.results, location=op.location))
    effects = [result for op in w.ops if has_effects(op) for result in op.results]
    return Block(body.arguments, needed_ops(w.ops, [*body.results, *effects]), body.results)
