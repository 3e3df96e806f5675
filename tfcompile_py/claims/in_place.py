"""Let a kernel write its result over an operand that it reads element by element, and that nothing needs later.

That spares a residual sum a pass over memory, and a loop the copy of its state.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tfcompile_py.ir import Block, Op, Value
from tfcompile_py.ir.dataflow import uses
from tfcompile_py.ir.view import View
from tfcompile_py.kernels.convolution import Convolution
from tfcompile_py.kernels.matmul import Matmul
from tfcompile_py.kernels.product import DEEPEST
from tfcompile_py.kernels.rowwise import Rowwise, common_row
from tfcompile_py.kernels.sizes import LINE
from tfcompile_py.kernels.task import Claim, Task, views_in


def _overwritable(task: Task) -> Sequence[View]:
    """The inputs that the task reads at an element just before it stores that element, which it does once."""
    if isinstance(task, Matmul | Convolution):
        depth = task.lhs.shape[2] if isinstance(task, Matmul) else task.weights.size // task.shape[-1]
        inputs, row = task.epilogue.inputs if depth <= DEEPEST else (), task.shape[-1]
    elif isinstance(task, Rowwise) and not task.formula.picks and all(s.name != "reduce" for s in task.formula.steps):
        inputs, row = task.formula.inputs, common_row(list(task.formula.inputs))
    else:
        return ()
    # A load would wait for the store of a part of a vector just before it.
    is_even = row % LINE == 0 or row >= 16 * LINE or row == math.prod(task.shape)
    return [view for view in inputs if is_even and view.is_dense and isinstance(view.buffer, Value)]


def overwrite_operands(block: Block, is_loop: bool) -> None:
    """XLA would copy an operand that might still be needed, so this asks only where it surely is not."""
    position = {op: index for index, op in enumerate(block.ops)}
    producers = {result: op for op in block.ops for result in op.results}
    origins: dict[Value, Value] = {}
    readers: defaultdict[Value, list[Op]] = defaultdict(list)
    for op in block.ops:
        if op.name == "reshape":
            origins[op.result] = origins.get(op.operands[0], op.operands[0])
        else:
            for value in uses(op):
                readers[origins.get(value, value)].append(op)
    results = [origins.get(value, value) for value in block.results]
    following = dict(zip(block.arguments, results, strict=True)) if is_loop else {}

    def all_precede(earlier: set[Op], op: Op) -> bool:
        first, seen, pending = min(map(position.__getitem__, earlier)), {op}, [op]
        while pending and not earlier <= seen:
            sources = {producers[value] for value in uses(pending.pop()) if value in producers} - seen
            pending += [source for source in sources if position[source] >= first]
            seen |= sources
        return earlier <= seen

    def is_spare(view: View, op: Op, task: Task) -> bool:
        origin = origins.get(view.buffer, view.buffer)
        is_ours = (origin in producers and producers[origin].name == "claimed") or following.get(origin) is op.result
        is_alike = origin.dtype == op.result.dtype and view.size == origin.type.size == op.result.type.size
        buffers = [origins.get(each.buffer, each.buffer) for each in views_in(task) if isinstance(each.buffer, Value)]
        if not (is_ours and is_alike) or origin in results or buffers.count(origin) > 1:
            return False
        return all(reader.name == "claimed" for reader in readers[origin]) and all_precede(set(readers[origin]), op)

    for op in block.ops:
        if isinstance(claim := op.attributes.get("task"), Claim):
            spare = next((view for view in _overwritable(claim.task) if is_spare(view, op, claim.task)), None)
            op.attributes["task"] = replace(claim, overwrites=op.operands.index(spare.buffer) if spare else None)
