"""Seeded arguments that suit a program: indices in range, no division by zero, loops that end and finite results.

Nothing says what a feed may hold, so we draw from ever tamer distributions and let the interpreter try each draw.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.errors import InputError
from tfcompile_py.ir import Op, Program, Value
from tfcompile_py.ir.dataflow import dependents
from tfcompile_py.ir.dtypes import is_inexact

_MOVES = {"reshape", "transpose", "slice", "broadcast_in_dim", "concatenate", "reverse", "dynamic_slice", "convert"}
_FREE_INTEGERS = 10  # Those that index nothing may count a loop's iterations.
_MOST_ITERATIONS = 20_000  # Of a loop whose end depends on the draw.


@dataclass(frozen=True)
class _Style:
    floats: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
    lowest: int = 0
    highest: int | None = None
    arrange: Callable[[np.ndarray, int], np.ndarray] = lambda numbers, top: numbers
    negated: int | None = None  # The parity of the arguments that are negative, as the lower end of a range may be.


def _dominant_diagonal(generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Above 1, and positive definite if it is a square matrix."""
    values = generator.uniform(1, 2, shape)
    square = len(shape) > 1 and shape[-1] == shape[-2]
    return (values + values.mT) / 2 + 2 * shape[-1] * np.eye(shape[-1]) if square else values


def _fractions(generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return generator.uniform(0.05, 0.95, shape)


_STYLES = (
    _Style(np.random.Generator.standard_normal),
    _Style(_fractions, lowest=1, highest=_FREE_INTEGERS),
    _Style(_fractions, arrange=lambda numbers, top: numbers.argsort() % (top + 1), negated=1),
    _Style(_fractions, arrange=lambda numbers, top: np.sort(numbers), negated=0),
    _Style(_dominant_diagonal, highest=2),
    _Style(_fractions, lowest=1, highest=1),
    _Style(_fractions, highest=0),
)


class _EndlessLoop(Exception):
    pass


def sample_arguments(
    program: Program, generator: np.random.Generator, fixed: Mapping[int, np.ndarray] | None = None
) -> Iterator[list[np.ndarray]]:
    """Yield sets of feeds and variables, the most suitable first.

    `fixed` gives some of them by position. Other variables have their initial value, if they have one.
    """
    variables = enumerate(program.signature.variables, len(program.signature.feeds))
    fixed = {index: variable.initial for index, variable in variables if variable.initial is not None} | dict(
        fixed or {}
    )
    drawn = {index: value for index, value in enumerate(program.body.arguments) if index not in fixed}
    limits = {index: _index_limit(program, value) for index, value in drawn.items()}
    varying = dependents(program.body, drawn.values())
    imperfect, ended = [], False
    for style in _STYLES if drawn else _STYLES[:1]:
        arrays = fixed | {index: _draw(value, index, limits[index], style, generator) for index, value in drawn.items()}
        arguments = [arrays[index] for index in range(len(arrays))]
        try:
            faults, ended = _faults(program, arguments, varying), True
        except _EndlessLoop:
            continue
        if any(faults):
            imperfect.append((faults, arguments))
        else:
            yield arguments
    if not ended:
        raise InputError(
            f"a loop runs over {_MOST_ITERATIONS:,} times on all generated inputs; give inputs that end it"
        )
    yield from (arguments for _, arguments in sorted(imperfect, key=lambda entry: entry[0]))


def _index_operands(op: Op) -> Iterator[tuple[int, list[int]]]:
    """The position of each operand that holds indices, and how many starts fit along each axis that it indexes."""
    shape = op.operands[0].shape if op.operands else ()
    if op.name == "gather":
        yield 1, [shape[axis] - op.attributes["slice_sizes"][axis] + 1 for axis in op.attributes["start_index_map"]]
    elif op.name == "scatter":
        yield len(op.results), [shape[axis] for axis in op.attributes["scatter_dims_to_operand_dims"]]
    elif op.name in ("dynamic_slice", "dynamic_update_slice"):
        first = len(op.operands) - len(shape)
        part = op.attributes.get("slice_sizes") or op.operands[first - 1].shape
        # An axis that is taken whole has no index to speak of.
        yield from ((first + axis, [n - part[axis] + 1]) for axis, n in enumerate(shape) if n > part[axis])


def _index_limit(program: Program, argument: Value) -> int | None:
    """How many entries there are in the shortest table that an argument indexes, even as a float."""

    def keeps_indices(op: Op) -> bool:
        return op.name in _MOVES or all(result.dtype.kind in "iu" for result in op.results)

    reached = dependents(program.body, [argument], keeps_indices)
    sites = ((op.operands[position], counts) for op in program.body.walk() for position, counts in _index_operands(op))
    return min((count for indices, counts in sites if indices in reached for count in counts), default=None)


def _draw(value: Value, index: int, limit: int | None, style: _Style, generator: np.random.Generator) -> np.ndarray:
    shape, dtype = value.shape, value.dtype
    if dtype.kind == "b":
        return np.asarray(generator.random(shape) < 0.5)
    if is_inexact(dtype) and limit is None:
        imaginary = 1j * style.floats(generator, shape) if dtype.kind == "c" else 0
        sign = -1 if index % 2 == style.negated else 1
        return np.asarray(sign * style.floats(generator, shape) + imaginary, dtype)
    largest = np.iinfo(dtype if dtype.kind in "iu" else np.int32).max
    # Bytes are often pixels, and deserve their whole range.
    top = min(largest, max(limit - 1, 0) if limit is not None else largest if dtype.itemsize == 1 else _FREE_INTEGERS)
    top = top if style.highest is None else min(top, style.highest)
    numbers = generator.integers(min(style.lowest, top), top, value.type.size, endpoint=True)
    return style.arrange(numbers, top).reshape(shape).astype(dtype)


def _faults(program: Program, arguments: list[np.ndarray], varying: set[Value]) -> tuple[int, int]:
    """Count the ops that the draw makes invalid, and the results' elements that are not finite."""
    conditions = {op.regions[0].results[0] for op in program.body.walk() if op.name == "while"} & varying
    iterations: Counter[Op] = Counter()
    invalid: set[Op] = set()

    def watch(op: Op, operands: list[np.ndarray], results: list[np.ndarray]) -> list[np.ndarray]:
        if not conditions.isdisjoint(op.results):
            iterations[op] = iterations[op] + 1 if results[0] else 0
            if iterations[op] > _MOST_ITERATIONS:
                raise _EndlessLoop
        if _is_invalid(op, operands, varying):
            invalid.add(op)
        return results

    results = interpreter.run(program, arguments, watch=watch)
    return len(invalid), sum(int(np.count_nonzero(~np.isfinite(result))) for result in results)


def _is_invalid(op: Op, operands: list[np.ndarray], varying: set[Value]) -> bool:
    if op.name in ("divide", "remainder"):
        return operands[1].dtype.kind in "iu" and op.operands[1] in varying and not operands[1].all()
    if op.name == "clamp":
        return not varying.isdisjoint(op.operands[::2]) and bool((operands[0] > operands[2]).any())
    for position, counts in _index_operands(op):
        indices, vector_axis = operands[position], op.attributes.get("index_vector_dim", 0)
        vectors = np.moveaxis(indices, vector_axis, -1) if vector_axis < indices.ndim else indices[..., None]
        if op.operands[position] in varying and ((vectors < 0) | (vectors >= counts)).any():
            return True
    return False
