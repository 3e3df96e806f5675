"""Spell sorts, lists of the largest and argmax in the forms that kernels know."""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.ir import Block, Op, TensorType, Value
from tfcompile_py.ir.dataflow import captured, needed_ops
from tfcompile_py.ir.dtypes import is_float
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.ir.writer import Writer
from tfcompile_py.passes.rewriter import Editor, rewrites
from tfcompile_py.passes.shapes import take

_FEW_OF = 24  # A heap finds the largest one in so many faster than a sort does.
_SHORTEST_ROW = 16


def _is_total(compare: Op) -> bool:
    dtype = compare.operands[0].dtype
    is_number = dtype.kind in "iu" or dtype.name in ("float16", "bfloat16", "float32", "float64")
    is_strict = compare.attributes["comparison_direction"] in ("LT", "GT")
    return is_number and is_strict and compare.attributes["compare_type"] != "FLOAT"


def sorted_direction(op: Op) -> str | None:
    """LT or GT, if the comparator is just that total order on the first operand."""
    (region,) = op.regions
    compare = region.ops[0] if len(region.ops) == 1 else None
    if not compare or compare.name != "compare" or not _is_total(compare):
        return None
    is_plain = compare.operands == region.arguments[:2] and compare.results == region.results
    return compare.attributes["comparison_direction"] if is_plain else None


def comparator(direction: str, operands: Sequence[Value]) -> Block:
    order = {"compare_type": "TOTALORDER"} if is_float(operands[0].dtype) else {}
    types = [TensorType((), operand.dtype) for operand in operands for _ in range(2)]
    return Writer([]).region(
        types, lambda w, x, y, *_: [w.op("compare", x, y, comparison_direction=direction, **order)]
    )


def _form(region: Block, value: Value, argument: Value) -> Hashable:
    """Equal for values that are the same elementwise function of their arguments; None if it needs anything else."""
    forms: dict[Value, Hashable] = {argument: "argument"}
    for op in needed_ops(region.ops, [value]):
        if not all(operand in forms for operand in op.operands) or op.name not in (
            *ELEMENTWISE,
            "constant",
            "bitcast_convert",
        ):
            return None
        if op.result.shape:
            return None
        details = op.attributes["value"].tobytes() if op.name == "constant" else repr(sorted(op.attributes.items()))
        forms[op.result] = (op.name, op.result.dtype, details, *(forms[operand] for operand in op.operands))
    return forms.get(value)


@rewrites("sort")
def compute_keys_once(e: Editor, op: Op) -> list[Value] | None:
    """JAX makes zeros and NaNs alike inside the comparator."""
    (region,) = op.regions
    compare = region.ops[-1] if region.ops else None
    if not compare or compare.name != "compare" or compare.results != region.results or not _is_total(compare):
        return None
    first, second = map(_form, [region] * 2, compare.operands, region.arguments)
    if first in (None, "argument") or first != second or len(region.ops) > 32:
        return None
    operands = [e.for_each_element(region, compare.operands[0], op.operands[:1]), *op.operands]
    regions = [comparator(compare.attributes["comparison_direction"], operands)]
    return e.results("sort", *operands, regions=regions, **op.attributes)[1:]


@rewrites("chlo.top_k")
def sort_for_many(e: Editor, op: Op) -> list[Value] | None:
    (operand,), last = op.operands, len(op.operands[0].shape) - 1
    is_few = operand.dtype == np.float32 and op.attributes["k"] * _FEW_OF <= operand.shape[-1]
    if is_few or operand.dtype.kind in "bc" or (operand.dtype.itemsize < 2 and operand.dtype.kind not in "iu"):
        return None
    operands = [operand, e.op("iota", shape=operand.shape, dtype=np.int32, iota_dimension=last)]
    results = e.results("sort", *operands, regions=[comparator("GT", operands)], dimension=last, is_stable=True)
    return [take(e, result, [0] * (last + 1), op.results[0].shape) for result in results]


@rewrites("slice")
def heap_for_few(e: Editor, op: Op) -> Value | None:
    """TensorFlow spells the largest few as the start of a sort."""
    sort, a, (*outer, k) = e.producer(op.operands[0], "sort"), op.attributes, op.result.shape or (0,)
    if not sort or sorted_direction(sort) != "GT" or sort.operands[0].dtype != np.float32:
        return None
    key, last = sort.operands[0], len(outer)
    is_start = not any(a["start_indices"]) and set(a["strides"]) == {1} and tuple(outer) == key.shape[:-1]
    if not is_start or sort.attributes["dimension"] not in (last, -1) or k * _FEW_OF > key.shape[-1]:
        return None
    source = sort.operands[sort.results.index(op.operands[0])]
    iota = e.producer(source, "iota")
    if source is not key and not (iota and iota.attributes["iota_dimension"] == last and source.dtype.kind == "i"):
        return None
    values, positions = e.results("chlo.top_k", key, k=k)
    return values if source is key else e.op("convert", positions, dtype=source.dtype)


def _chosen(region: Block, numbers: Sequence[float]) -> tuple[np.ndarray, ...]:
    """All pairs of the numbers at positions 0 and 1 in either order, and the number and position that are chosen."""
    cases = np.array([(x, i, y, 1 - i) for x, y, i in itertools.product(numbers, numbers, (0, 1))]).T
    known = {argument: column.astype(argument.dtype) for argument, column in zip(region.arguments, cases, strict=True)}
    for op in region.ops:
        wide = replace(op, results=[Value(TensorType(cases.shape[1:], op.result.dtype))])
        (known[op.result],) = interpreter.evaluate(wide, [known[operand] for operand in op.operands])
    return *cases, *(known[result] for result in region.results)


def _is_first_extreme(region: Block, sign: int, with_nan: bool) -> bool:
    """A region that only compares and chooses depends on nothing but order, so these few cases prove it."""
    x, i, y, j, number, position = _chosen(region, [0, 1, np.nan] if with_nan else [0, 1])
    ranks = [np.where(np.isnan(each), np.inf, each * sign) for each in (x, y)]
    # Between two NaNs, JAX keeps the one that it met first.
    is_first = (ranks[0] > ranks[1]) | ((ranks[0] == ranks[1]) & ((i < j) | np.isnan(x)))
    is_right = np.array_equal(number, np.where(is_first, x, y), equal_nan=True)
    return is_right and np.array_equal(position, np.where(is_first, i, j))


def _only_compares(region: Block) -> bool:
    numbers = {*region.arguments[::2]}
    for op in region.ops:
        kinds = {operand in numbers for operand in op.operands[op.name == "select" :]}
        if op.name not in ("compare", "select", "and", "or", "not", "minimum", "maximum") or len(kinds) > 1:
            return False
        if (op.name in ("and", "or", "not") and op.result.dtype != bool) or op.attributes.get(
            "compare_type"
        ) == "TOTALORDER":
            return False
        numbers.update(op.results if kinds == {True} and op.name != "compare" else ())
    return not captured(region)


def _is_never_nan(e: Editor, value: Value) -> bool:
    """As after TensorFlow's `x > lowest ? x : lowest`."""
    select = e.producer(value, "select")
    compare = select and e.producer(select.operands[0], "compare")
    if not select or not compare or compare.operands != select.operands[1:]:
        return False
    is_ordered = (
        compare.attributes["comparison_direction"] in ("GT", "LT") and compare.attributes["compare_type"] == "FLOAT"
    )
    return is_ordered and (limit := e.number(select.operands[2])) is not None and not np.isnan(limit)


@rewrites("reduce")
def argmax_in_two_sweeps(e: Editor, op: Op) -> list[Value] | None:
    """The extreme, and then the least position that holds it; both are plain reductions."""
    if len(op.results) != 2 or e.uses[op.results[0]] or not _only_compares(op.regions[0]):
        return None
    (x, positions, start, first), axes = op.operands, op.attributes["dimensions"]
    iota, number = e.producer(positions, "iota"), e.number(start)
    if not iota or axes != (iota.attributes["iota_dimension"],) or e.number(first) != 0 or number is None:
        return None
    run = math.prod(x.shape[axes[0] + 1 :])
    if x.dtype.name not in ("float32", "float64", "int32") or positions.dtype.name not in ("int32", "int64"):
        return None
    least, most = (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(np.int32).min, np.iinfo(np.int32).max)
    sign, may_be_nan = {least: 1, most: -1}.get(number), x.dtype.kind == "f" and not _is_never_nan(e, x)
    if (run if run > 1 else x.shape[axes[0]]) < _SHORTEST_ROW or not sign:
        return None
    if not _is_first_extreme(op.regions[0], sign, may_be_nan):
        return None
    extreme = e.reduce("maximum" if sign > 0 else "minimum", x, number, axes)
    holds = e.compare(
        "EQ", x, e.broadcast(extreme, x.shape, [axis for axis in range(len(x.shape)) if axis not in axes])
    )
    holds = e.op("or", holds, e.compare("NE", x, x)) if may_be_nan else holds
    places, nowhere = e.op("iota", shape=x.shape, dtype=np.int32, iota_dimension=axes[0]), np.iinfo(np.int32).max
    found = e.reduce("minimum", e.op("select", holds, places, e.constant(nowhere, np.int32, x.shape)), nowhere, axes)
    return [extreme, e.op("convert", found, dtype=positions.dtype)]
