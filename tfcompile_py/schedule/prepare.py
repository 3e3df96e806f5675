"""Turn a Program into the one that XLA sees: no weights, claimed regions, `rng`, bounded results or node names.

What XLA must not look into becomes a custom call that carries only a number.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfcompile_py.errors import UnsupportedError
from tfcompile_py.ir import Block, Op, Program, TensorType, Value
from tfcompile_py.ir.dataflow import SMALL_CONSTANT
from tfcompile_py.ir.writer import Writer
from tfcompile_py.schedule import random
from tfcompile_py.schedule.bounded import split_bounded
from tfcompile_py.schedule.chains import Chains, find_groups, find_sections

OPAQUE_CALL = "tfcompile_py.opaque"
_TYPED_FFI = 4


@dataclass
class Prepared:
    """`program` takes the ports of `argument_ports`, then `weights`; it returns the ports of `result_ports`."""

    program: Program
    argument_ports: list[int]
    result_ports: list[int]
    port_count: int
    weights: list[np.ndarray]
    opaque: list[Op]  # Behind each number: a "claimed" op, an "rng", or another op whose result is just copied.
    nodes: dict[str, str]  # By the label that stands for them.

    @property
    def aliases(self) -> dict[int, int]:
        """For each argument that is updated in place, its result."""
        results = {port: index for index, port in enumerate(self.result_ports)}
        return {index: results[port] for index, port in enumerate(self.argument_ports) if port in results}


def prepare(program: Program) -> Prepared:
    signature = program.signature
    for feed in signature.feeds:
        if feed.bounded:
            raise UnsupportedError(f"the input '{feed.name}' has a dynamic size; give it a fixed shape")
    rewriter = _Rewriter()
    body = rewriter.block(program.body, outside_kernels=True)
    fetches, written = body.results[: len(signature.fetches)], body.results[len(signature.fetches) :]
    shapes = []
    for index, port in enumerate(signature.fetches):
        if port.bounded:
            fetches[index], shape = split_bounded(Writer(body.ops), fetches[index])
            shapes.append(shape)

    first_variable = len(signature.feeds) + len(fetches) + len(shapes)
    variables = dict(enumerate(signature.variables, first_variable))
    replacing = {
        port.replaces: index for index, port in enumerate(signature.fetches, len(signature.feeds)) if port.replaces
    }
    body = Block([*body.arguments, *rewriter.weights], body.ops, [*fetches, *shapes, *written])
    return Prepared(
        Program(body, signature),
        argument_ports=[*(replacing.get(port.name, index) for index, port in enumerate(signature.feeds)), *variables],
        result_ports=[
            *range(len(signature.feeds), first_variable),
            *(port for port, variable in variables.items() if not variable.readonly),
        ],
        port_count=first_variable + len(variables),
        weights=list(rewriter.weights.values()),
        opaque=rewriter.opaque,
        nodes={label: node for node, label in rewriter.labels.items()},
    )


class _Rewriter:
    """Copies blocks, and leaves the original as it was."""

    def __init__(self) -> None:
        self.weights: dict[Value, np.ndarray] = {}
        self.opaque: list[Op] = []
        self.labels: dict[str, str] = {}
        self._replacements: dict[Value, Value] = {}
        self._chains = Chains()

    def _current(self, values: Sequence[Value]) -> list[Value]:
        return [self._replacements.get(value, value) for value in values]

    def _label(self, node: str) -> str:
        """XLA names functions and files after locations, so it gets plain ones."""
        return node and self.labels.setdefault(node, f"node{len(self.labels)}")

    def block(self, block: Block, outside_kernels: bool) -> Block:
        ops: list[Op] = []
        sections = find_sections(block) if outside_kernels else []
        for original in [op for op in block.ops if op.name == "constant"] if sections else block.ops:
            op = replace(original, operands=self._current(original.operands))
            results = self._op(Writer(ops, self._label(op.location)), op, outside_kernels)
            self._replacements.update(zip(op.results, results, strict=True))
        for section in filter(lambda section: section.results, sections):
            self._replacements.update(zip(section.results, self._enclose(Writer(ops), section), strict=True))
        return Block(block.arguments, ops, self._current(block.results))

    def _enclose(self, writer: Writer, section: Block) -> list[Value]:
        """Make a section the arm of a branch, since XLA would inline a call. The other arm never runs."""
        types = [result.type for result in section.results]
        zero = writer.constant(0, np.int32)
        index = self._hide(writer, writer.ops[-1], [zero], [zero.type])
        unused = writer.region([], lambda arm: [arm.broadcast(arm.constant(0, t.dtype), t.shape) for t in types])
        return writer.append("case", index, types, [self.block(section, outside_kernels=True), unused])

    def _op(self, writer: Writer, op: Op, outside_kernels: bool) -> list[Value]:
        if op.name == "claimed" and (index := getattr(op.attributes["task"], "overwrites", None)) is not None:
            # XLA wants both in one shape, and would copy an operand that is reshaped.
            (result,) = self._hide(writer, op, op.operands, [op.operands[index].type], index)
            return [writer.op("reshape", result, shape=op.result.shape)]
        if op.name == "claimed":
            return self._hide(writer, op, op.operands, [result.type for result in op.results])
        if op.name == "rng":
            (state,) = self._hide(writer, op, [], [random.STATE])
            return [random.expand_rng(writer, op, state)]
        if op.name == "constant" and outside_kernels and op.result.type.size > SMALL_CONSTANT:
            return [self._large_constant(writer, op.attributes["value"])]
        if outside_kernels and (groups := find_groups(op)):
            joined = [writer.op("concatenate", *group, **op.attributes) for group in groups]
            stored = [self._hide(writer, op, [each], [each.type])[0] for each in joined]
            return self._op(writer, replace(op, operands=stored), outside_kernels)
        # Other regions become part of a kernel, and can neither capture values nor make calls.
        is_control = outside_kernels and op.name in ("while", "case")
        regions = [self.block(region, is_control) for region in op.regions]
        writer.ops.append(replace(op, regions=regions, location=writer.location))
        if outside_kernels and self._chains.ends_at(op):
            return self._hide(writer, op, op.results, [op.result.type])
        return op.results

    def _hide(
        self, writer: Writer, op: Op, operands: list[Value], types: list[TensorType], overwritten: int | None = None
    ) -> list[Value]:
        self.opaque.append(op)
        return writer.append(
            "custom_call",
            operands,
            types,
            call_target_name=OPAQUE_CALL,
            api_version=_TYPED_FFI,
            backend_config={"id": len(self.opaque) - 1},
            output_operand_aliases=overwritten,
            has_side_effect=op.name == "rng",
            operand_layouts=[_row_major(operand.type) for operand in operands],
            result_layouts=[_row_major(type_) for type_ in types],
        )

    def _large_constant(self, writer: Writer, array: np.ndarray) -> Value:
        """Only the axes along which a broadcast view varies are stored."""
        varying = [axis for axis, size in enumerate(array.shape) if array.strides[axis] or size == 1]
        stored = np.asarray(array[tuple(slice(None) if axis in varying else 0 for axis in range(array.ndim))])
        if stored.size > SMALL_CONSTANT:
            value = Value(TensorType(stored.shape, stored.dtype))
            self.weights[value] = stored
        else:
            value = writer.constant(stored)
        return value if stored.shape == array.shape else writer.broadcast(value, array.shape, varying)


def _row_major(type_: TensorType) -> tuple[int, ...]:
    return tuple(reversed(range(len(type_.shape))))
