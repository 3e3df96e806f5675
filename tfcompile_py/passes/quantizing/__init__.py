"""Turn float arithmetic between `dequantize` and `quantize` ops into integer arithmetic."""

from dataclasses import replace

import numpy as np

from tfcompile_py.ir import Block, Op, Program
from tfcompile_py.ir.writer import Writer


def to_integers(program: Program) -> Program:
    if not any(op.name in ("quantize", "dequantize") for op in program.body.walk()):
        return program
    return replace(program, body=_expand(program.body))


def _expand(block: Block) -> Block:
    ops: list[Op] = []
    for op in block.ops:
        if op.name not in ("quantize", "dequantize"):
            ops.append(replace(op, regions=[_expand(region) for region in op.regions]))
            continue
        w, (x, scale, zero) = Writer(ops, op.location), op.operands
        zero = w.op("convert", zero, dtype=np.float32)
        if op.name == "dequantize":
            w.op("multiply", w.op("subtract", w.op("convert", x, dtype=np.float32), zero), scale)
        else:
            limits = np.iinfo(op.result.dtype)
            low, high = (w.constant(limit, np.float32, x.shape) for limit in (limits.min, limits.max))
            x = w.op("add", w.op("round_nearest_even", w.op("divide", x, scale)), zero)
            w.op("convert", w.op("clamp", low, x, high), dtype=op.result.dtype)
        ops[-1].results = op.results
    return Block(block.arguments, ops, block.results)
