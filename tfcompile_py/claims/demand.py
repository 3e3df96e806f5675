"""Find the axes along which only the first so many entries of a tensor matter, so that kernels can skip the padding.

A count comes from a fetch's run-time size, or from a mask `positions < count` that hides the rest. It passes back
through the ops that keep that axis apart. Any other op needs all of its operands.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tfcompile_py.ir import Block, Op, Value
from tfcompile_py.ir.dataflow import needed_ops, uses
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.ir.view import View
from tfcompile_py.passes.graph import Graph, distinct, has_effects, is_static, matrix_axes, taken_axis
from tfcompile_py.passes.windows import slides_of

Counts = Mapping[int, Value]  # By axis.
_SPREADING = ("reshape", "broadcast_in_dim")
_FEW_ELEMENTS = 64


def mask_counts(graph: Graph, mask: Value) -> Counts:
    """Outside these counts, the mask is false."""
    view = next(graph.views(mask, _SPREADING))
    found: Counts
    if both := graph.producer(view.buffer, "and"):
        found = {**mask_counts(graph, both.operands[0]), **mask_counts(graph, both.operands[1])}
    else:
        found = _compared(graph, view.buffer)
    dense = View.dense(None, view.buffer.shape).axes
    return {view.axes.index(dense[axis]): count for axis, count in found.items() if dense[axis] in view.axes}


def _compared(graph: Graph, mask: Value) -> Counts:
    compare = graph.producer(mask, "compare")
    if not compare or compare.attributes["comparison_direction"] != "LT" or compare.operands[0].dtype != np.int32:
        return {}
    positions, count = (next(graph.views(operand, _SPREADING)) for operand in compare.operands)
    if count.buffer.type.size != 1 or graph.is_known(count.buffer):
        return {}
    if (array := graph.array(compare.operands[0])) is not None:
        varying = [axis for axis, size in enumerate(distinct(array).shape) if size > 1]
        is_counting = len(varying) == 1 and np.array_equal(distinct(array).ravel(), range(mask.shape[varying[0]]))
    else:
        varying = [axis for axis, runs in enumerate(positions.axes) if any(run.stride for run in runs)]
        iota, size = graph.producer(positions.buffer, "iota"), positions.buffer.type.size
        is_line = iota and iota.result.shape[iota.attributes["iota_dimension"]] == size
        is_counting = bool(is_line) and len(varying) == 1 and positions.axes[varying[0]] == ((size, 1),)
    return {varying[0]: count.buffer} if is_counting else {}


def is_only_a_count(graph: Graph, mask: Value) -> bool:
    """Whether the mask is also true inside its count."""
    return bool(_compared(graph, next(graph.views(mask, _SPREADING)).buffer))


def find_demand(graph: Graph, block: Block) -> dict[Value, Counts]:
    demand: dict[Value, Counts] = {value: {} for value in block.results}
    for op in reversed(block.ops):
        if not has_effects(op) and demand.keys().isdisjoint(op.results):
            continue
        wanted = demand.get(op.results[0], {}) if len(op.results) == 1 else {}
        passed = list(_passed_back(graph, op, wanted))
        if op.name == "set_dimension_size" and (wanted or op.result in block.results):
            passed = [{**wanted, op.attributes["dimension"]: op.operands[1]}]
        rest = uses(op)[len(passed) :]
        for value, counts in (*zip(op.operands, passed, strict=False), *((value, {}) for value in rest)):
            known = demand.get(value, counts)
            demand[value] = {axis: count for axis, count in counts.items() if known.get(axis) is count}
    return {value: counts for value, counts in demand.items() if counts}


def _passed_back(graph: Graph, op: Op, wanted: Counts) -> Iterator[Counts]:
    """What each of the first operands must hold."""

    def along(axes: Mapping[int, int]) -> Counts:
        return {axes[axis]: count for axis, count in wanted.items() if axis in axes}

    a = op.attributes
    if op.name == "select" and is_static(op) and op.operands[0].shape:
        yield from (wanted, {**mask_counts(graph, op.operands[0]), **wanted}, wanted)
    elif not wanted or not is_static(op):
        return
    elif op.name in ELEMENTWISE:
        yield from (wanted if operand.shape == op.result.shape else {} for operand in op.operands)
    elif op.name == "reshape":
        old, new = (View.dense(None, value.shape).axes for value in (op.operands[0], op.result))
        yield along({axis: old.index(runs) for axis, runs in enumerate(new) if runs and runs in old})
    elif op.name == "transpose":
        yield along(dict(enumerate(a["permutation"])))
    elif op.name == "broadcast_in_dim":
        yield along({new: old for old, new in enumerate(a["broadcast_dimensions"]) if op.operands[0].shape[old] > 1})
    elif op.name == "slice":
        yield along({i: i for i, start in enumerate(a["start_indices"]) if not start and a["strides"][i] == 1})
    elif op.name == "concatenate":
        yield from [{axis: n for axis, n in wanted.items() if axis != a["dimension"]}] * len(op.operands)
    elif op.name == "reduce":
        yield along(dict(enumerate(i for i in range(len(op.operands[0].shape)) if i not in a["dimensions"])))
    elif op.name == "convolution" and (slides := slides_of(op)):
        apart = [i for i, s in enumerate(slides, 1) if (s.taps, s.stride, s.before, s.spacing) == (1, 1, 0, 1)]
        yield along({axis: axis for axis in (0, *apart)})
    elif op.name == "dot_general":
        first = len(a["lhs_batching_dimensions"])
        for side, free_place in (("lhs", 1), ("rhs", 2)):
            groups = matrix_axes(op, side)
            batch, free = groups[0], groups[free_place]
            yield along(dict(enumerate(batch)) | dict(enumerate(free, first)))
            first += len(free)
    elif taken_axis(op) == 0 and op.operands[1].type.size == math.prod(op.result.shape[: len(op.operands[1].shape)]):
        yield from ({}, along({i: i for i, size in enumerate(op.operands[1].shape) if size > 1}))


def with_counts_first(block: Block, demand: Mapping[Value, Counts]) -> Block:
    """Move the arithmetic of sizes ahead, since a kernel can use only a count that comes before it."""
    early: set[Op] = set()
    for count in {count for counts in demand.values() for count in counts.values()}:
        ops = needed_ops(block.ops, [count])
        if all(not op.regions and not has_effects(op) and op.results[0].type.size <= _FEW_ELEMENTS for op in ops):
            early.update(ops)
    return replace(block, ops=sorted(block.ops, key=lambda op: op not in early))
