"""Put back functions that the bridge writes out as arithmetic, and that our kernels compute in fewer steps."""

import numpy as np

from tfcompile_py.frontends.tensorflow import graphs
from tfcompile_py.ir.dataflow import needed_ops
from tfcompile_py.ir.program import Block


def restore_erfc(body: Block, graph: graphs.GraphDef) -> None:
    """GELU is made from it. Its arithmetic ends by choosing between two formulas by the size of the argument."""
    nodes = list(graphs.all_nodes(graph))
    # Nodes in different functions may share a name.
    names = {node.name for node in nodes if node.op == "Erfc"} - {node.name for node in nodes if node.op != "Erfc"}
    for block in [body, *(region for op in body.walk() for region in op.regions)] if names else []:
        written = [op for op in block.ops if op.location in names]
        producers = {result: op for op in written for result in op.results}
        inner = {(op.location, operand) for op in written for operand in op.operands}
        for op in written:
            if op.name != "select" or (op.location, op.result) in inner or op.result.dtype != np.float32:
                continue
            compare = producers.get(op.operands[0])
            size = producers.get(compare.operands[0]) if compare and compare.name == "compare" else None
            if size and size.name == "abs" and size.result.type == op.result.type:
                op.name, op.operands = "chlo.erfc", list(size.operands)
        others = [result for op in block.ops if op.location not in names for result in op.results]
        block.ops = needed_ops(block.ops, [*block.results, *others])
