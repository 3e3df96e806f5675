"""Find where to cut very long programs, so that compile time stays in step with their length.

LLVM's time grows with the square of a fused loop's body, and XLA's with the square of a sequence of steps.
"""

from tfcompile_py.ir import Block, Op, Value
from tfcompile_py.ir.schema import ELEMENTWISE

_LONGEST_RUN = 100
_LONGEST_SEQUENCE = 1500
_STEPS_PER_SECTION = 400
_WIDEST_JOIN = 64
_PIECES_PER_GROUP = 8  # XLA fuses no wider one, and would make a kernel for each piece.
_FUSIBLE = ELEMENTWISE | {
    *("bitcast_convert", "broadcast_in_dim", "concatenate", "dynamic_slice", "dynamic_update_slice", "gather"),
    *("pad", "reshape", "reverse", "slice", "transpose"),
}


def find_sections(block: Block) -> list[Block]:
    """The parts of a long block, without its constants; each returns what is used after it. Empty if short."""
    ops = [op for op in block.ops if op.name != "constant"]
    steps = [index for index, op in enumerate(ops) if op.name not in _FUSIBLE]
    if len(steps) <= _LONGEST_SEQUENCE or any(result.type.bounded for op in ops for result in op.results):
        return []
    ends = [index + 1 for index in steps[_STEPS_PER_SECTION::_STEPS_PER_SECTION]]
    sections, used_later = [], set(block.results)
    for start, end in reversed(list(zip([0, *ends], [*ends, len(ops)], strict=True))):
        results = [result for op in ops[start:end] for result in op.results if result in used_later]
        sections.append(Block([], ops[start:end], results))
        for op in sections[-1].walk():
            used_later.update(op.operands, *(region.results for region in op.regions))
    return sections[::-1]


def find_groups(op: Op) -> list[list[Value]]:
    """The pieces of a wide concatenation, to be joined and stored a few at a time. Empty for any other op."""
    if op.name != "concatenate" or len(op.operands) <= _WIDEST_JOIN or op.result.type.bounded:
        return []
    return [op.operands[start : start + _PIECES_PER_GROUP] for start in range(0, len(op.operands), _PIECES_PER_GROUP)]


class Chains:
    """Follows the runs of ops that XLA would fuse into one kernel."""

    def __init__(self) -> None:
        self._depths: dict[Value, int] = {}
        self._sizes: dict[Value, int] = {}  # Handed to the first op that uses the value, so that no op counts twice.

    def ends_at(self, op: Op) -> bool:
        """Take the next op, and say whether its result should be stored."""
        if op.name not in _FUSIBLE:
            return False
        depth = 1 + max(self._depths.get(operand, 0) for operand in op.operands)
        size = 1 + sum(self._sizes.pop(operand, 0) for operand in op.operands)
        grows = op.result.type.size > max(operand.type.size for operand in op.operands)
        if max(depth, size) >= _LONGEST_RUN and not grows and not op.result.type.bounded:
            return True
        self._depths[op.result], self._sizes[op.result] = depth, size
        return False
