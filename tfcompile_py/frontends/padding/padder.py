"""Keeps the live sizes of each tensor, and applies the rule for each op. Padding holds anything, NaN included."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tfcompile_py.errors import UnsupportedError
from tfcompile_py.frontends.padding import numbers
from tfcompile_py.frontends.padding.sizes import Size, Sizes, Varying, bound, least
from tfcompile_py.ir import Block, Op, TensorType, Value
from tfcompile_py.ir.lengths import size_ports
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.ir.signature import Port
from tfcompile_py.ir.writer import Writer

# It returns what replaces the op's result, or None if it has kept the op.
Rule = Callable[["Padder", Op], Value | list[Value] | None]
RULES: dict[str, Rule] = {}
_ALWAYS = ("while", "case", "get_dimension_size", "shape_assertion")


def pads(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def refusal(reason: str) -> UnsupportedError:
    return UnsupportedError(f"{reason}. Give one shape for each size that you need, in place of the name")


class Padder(Writer):
    """With `is_at_bounds`, ops come as they are at the bounds: what spans a whole axis there does so at any size."""

    def __init__(self, feeds: Sequence[Port], is_at_bounds: bool) -> None:
        super().__init__([])
        self.size_ports, self.is_at_bounds = size_ports(feeds), is_at_bounds
        self.named = Sizes({port.name: port.bound for port in self.size_ports})
        self.numbers: dict[Value, np.ndarray] = {}
        self.producers: dict[Value, Op] = {}
        self.replacements: ChainMap[Value, Value] = ChainMap()
        self._sizes: dict[Value, Sequence[Size]] = {}

    def feed(self, value: Value, port: Port) -> None:
        self.resize(value, [self.named.by_name[name] if name else size for name, size in port.named_shape])

    def current(self, value: Value) -> Value:
        while value in self.replacements:
            value = self.replacements[value]
        return value

    def sizes(self, value: Value) -> list[Size]:
        return list(self._sizes.get(value, value.shape))

    def open_axes(self, value: Value) -> list[int]:
        return [axis for axis, size in enumerate(self.sizes(value)) if isinstance(size, Varying)]

    def resize(self, value: Value, sizes: Sequence[Size]) -> Value:
        if any(least(size) < 0 for size in sizes):
            raise refusal("a size is negative for some values of the names")
        value.type, self._sizes[value] = TensorType(tuple(map(bound, sizes)), value.dtype), sizes
        return value

    def keep(self, op: Op, *sizes: Sequence[Size]) -> None:
        """The op itself, with the sizes of each result; or of all, if they are given once."""
        for result, own in zip(op.results, sizes * len(op.results) if len(sizes) == 1 else sizes, strict=True):
            self.resize(result, own)
        self.ops.append(op)

    def agreed(self, axes: Sequence[tuple[Value, int]]) -> Size:
        """The size of axes that must have the same."""
        sizes = [self.sizes(value)[axis] for value, axis in axes]
        size = next((each for each in sizes if isinstance(each, Varying)), sizes[0])
        for own, (value, axis) in zip(sizes, axes, strict=True):
            if own != size and not (self.is_at_bounds and own == bound(size) and self._fits_any_size(value, axis)):
                raise refusal("it pairs a size that has a name with one that may differ")
        return size

    def _fits_any_size(self, value: Value, axis: int) -> bool:
        """Whether a rule made it to the measure of another tensor: by repeating, or by counting."""
        op = self.producers.get(value)
        if op is None or op.name == "iota":
            return op is not None
        if op.name == "constant":
            return not op.attributes["value"].strides[axis]
        if op.name == "broadcast_in_dim":
            dimensions = op.attributes["broadcast_dimensions"]
            return axis not in dimensions or op.operands[0].shape[dimensions.index(axis)] == 1
        return op.name in ELEMENTWISE and all(self._fits_any_size(operand, axis) for operand in op.operands)

    def like(self, value: Value, sizes: Sequence[Size]) -> Value:
        """The value, with sizes that it has agreed to."""
        return (
            value if self.sizes(value) == [*sizes] else self.resize(self.op("reshape", value, shape=value.shape), sizes)
        )

    def listed(self, value: Value) -> list[Size]:
        if value not in self.numbers:
            raise refusal("a shape depends on data")
        return list(self.numbers[value].flat)

    def vector(self, sizes: Sequence[Size], like: Value) -> Value:
        """A tensor of these numbers, with the type of `like`."""
        parts = [self.op("reshape", self.named.value(size), shape=[1]) for size in sizes]
        joined = self.op("reshape", self.op("concatenate", *parts, dimension=0), shape=like.shape)
        result = self.op("convert", joined, dtype=like.dtype)
        self.numbers[result] = np.array(sizes, object).reshape(like.shape)
        return result

    def is_live(self, shape: Sequence[int], axis: int, size: Size) -> Value:
        positions = self.op("iota", shape=[shape[axis]], dtype=np.int32, iota_dimension=0)
        return self.broadcast(
            self.compare("LT", positions, self.broadcast(self.named.value(size), positions.shape)), shape, [axis]
        )

    def filled(self, value: Value, axes: Sequence[int], filler: Value | float) -> Value:
        """With the padding of these axes set to a scalar."""
        sizes, result = self.sizes(value), value
        for axis in sorted({*axes} & {*self.open_axes(value)}):
            scalar = filler if isinstance(filler, Value) else self.constant(filler, value.dtype)
            result = self.op(
                "select", self.is_live(value.shape, axis, sizes[axis]), result, self.broadcast(scalar, value.shape)
            )
        return self.resize(result, sizes)

    @contextmanager
    def writing(self, ops: list[Op]) -> Iterator[None]:
        outer, self.ops = self.ops, ops
        yield
        self.ops = outer

    def rewrite(self, block: Block) -> None:
        """In place. Its arguments must have their sizes."""
        originals, block.ops, self.replacements = block.ops, [], self.replacements.new_child()
        with self.writing(block.ops):
            for op in originals:
                self.take(op)
        block.results, self.replacements = [*map(self.current, block.results)], self.replacements.parents

    def take(self, op: Op) -> None:
        op.operands, self.location = [*map(self.current, op.operands)], op.location
        self.producers.update(dict.fromkeys(op.results, op))
        try:
            found = self._rule(op)(self, op)
        except UnsupportedError as error:
            is_named = not op.location or str(error).startswith("node '") or self.is_at_bounds
            raise error if is_named else UnsupportedError(f"node '{op.location}': {error}") from None
        if found is not None:
            self.replacements.update(zip(op.results, [found] if isinstance(found, Value) else found, strict=True))
        elif op.results and not self.open_axes(op.results[0]) and all(value in self.numbers for value in op.operands):
            self._follow(op)

    def _rule(self, op: Op) -> Rule:
        is_open = any(map(self.open_axes, op.operands)) or any(-1 in result.shape for result in op.results)
        if op.name in RULES and (is_open or op.name in _ALWAYS or op.name.startswith("open ")):
            return RULES[op.name]
        if is_open:
            raise refusal(f"{op.attributes.get('call_target_name', op.name)} cannot take a size that has a name")
        return lambda padder, op: padder.ops.append(op)

    def _follow(self, op: Op) -> None:
        found = numbers.follow(op, [self.numbers[value] for value in op.operands])
        if found is not None:
            self.numbers[op.result] = found
            if numbers.is_fixed(found) and op.operands:
                op.name, op.operands, op.regions = "constant", [], []
                op.attributes = {"value": found.astype(op.result.dtype)}

    def finished(self, body: Block, feeds: int) -> Block:
        """With the named sizes after so many feeds, and results that carry their live sizes."""
        results = []
        with self.writing(ops := [*body.ops]):
            for result in map(self.current, body.results):
                sizes = self.sizes(result)
                for axis in self.open_axes(result):
                    type_ = replace(result.type, bounded=(*result.type.bounded, axis))
                    (result,) = self.append(
                        "set_dimension_size", [result, self.named.value(sizes[axis])], [type_], dimension=axis
                    )
                results.append(result)
        arguments = [*body.arguments[:feeds], *self.named.feeds, *body.arguments[feeds:]]
        return Block(arguments, [*self.named.writer.ops, *ops], results)
