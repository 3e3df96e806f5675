"""Hold a program against the size limits."""

from tfcompile_py.ir.program import Block, Program
from tfcompile_py.limits import Limits


def check_limits(program: Program, limits: Limits) -> None:
    weight_bytes = op_count = 0
    for index, argument in enumerate(program.body.arguments):
        limits.check("tensor_bytes", argument.type.nbytes, f"argument {index}, {argument.type},")
    pending: list[tuple[Block, int]] = [(program.body, 0)]
    while pending:
        block, depth = pending.pop()
        op_count += len(block.ops)
        for op in block.ops:
            place = f"node '{op.location}'" if op.location else f"a '{op.name}' op"
            for result in op.results:
                limits.check("tensor_bytes", result.type.nbytes, f"the {result.type} result of {place}")
            if op.name == "constant" and any(op.attributes["value"].strides):
                weight_bytes += op.result.type.nbytes
            # The scalar body of a reduction or a sort is not nesting that the user wrote.
            inner_depth = depth + (op.name in ("while", "case", "if"))
            limits.check("depth", inner_depth, place)
            pending.extend((region, inner_depth) for region in op.regions)
    limits.check("weight_bytes", weight_bytes, "the weights")
    limits.check("nodes", op_count, "the program")
