"""Replace the parts of a program that our kernels run by "claimed" ops, and join kernels that gain from it."""

from dataclasses import replace

from tfcompile_py.claims.attention import claim_attention
from tfcompile_py.claims.contractions import claim_column_reduction, claim_contraction
from tfcompile_py.claims.demand import find_demand, with_counts_first
from tfcompile_py.claims.embeddings import claim_embedding
from tfcompile_py.claims.exactness import direct_convolutions
from tfcompile_py.claims.fusion import Fuser
from tfcompile_py.claims.in_place import overwrite_operands
from tfcompile_py.claims.joining import claim_joined
from tfcompile_py.claims.moves import claim_move
from tfcompile_py.claims.sorting import claim_sort
from tfcompile_py.ir import Block, Op, Value
from tfcompile_py.ir.dataflow import needed_ops, uses
from tfcompile_py.ir.view import View
from tfcompile_py.kernels import strips
from tfcompile_py.kernels.convolution import Convolution
from tfcompile_py.kernels.matmul import Matmul
from tfcompile_py.kernels.task import Claim, Task, views_in
from tfcompile_py.kernels.window import Window
from tfcompile_py.kernels.winograd import Winograd, choose_tile_size
from tfcompile_py.passes.graph import Graph, has_effects

_FEW_ROWS = 4  # Such a product waits for its weights, not for its arithmetic.


def claim_kernels(body: Block, winograd: bool) -> Block:
    graph = Graph(body)
    return _claim_block(graph, body, direct_convolutions(graph, body) if winograd else set(body.walk()))


def _claim_block(graph: Graph, block: Block, direct: set[Op], is_loop: bool = False) -> Block:
    """`direct` are the ops that may not use Winograd's algorithm."""
    demand, counter = find_demand(graph, block), next(iter(graph.counters(block)), None) if is_loop else None
    block = with_counts_first(block, demand)
    fuser = Fuser(graph, block, demand)
    tasks: dict[Value, Task] = {}
    for op in block.ops:
        if op.name == "dot_general" and (attention := claim_attention(fuser, op)):
            tasks[attention[1]] = attention[0]
    # From the end, so that where two branches meet, the later one adds the earlier.
    for op in reversed(block.ops):
        if fuser.is_free(op) and (found := claim_contraction(fuser, op)):
            task, result = found
            tasks[result] = task
            if op not in direct and isinstance(task, Convolution) and (tile := choose_tile_size(task)):
                tasks[result] = Winograd(task, tile)
            elif counter and isinstance(task, Matmul) and task.rhs.is_constant and task.shape[1] <= _FEW_ROWS:
                tasks[result] = replace(task, trip=View.dense(counter, ()))
    for op in reversed(block.ops):
        if fuser.is_free(op) and (embedding := claim_embedding(fuser, op, tasks.values())):
            tasks[embedding[1]] = embedding[0]
    for op in reversed(block.ops):
        if fuser.is_free(op) and (reduction := claim_column_reduction(fuser, op)):
            tasks[reduction[1]] = reduction[0]
    for op in reversed(block.ops):
        if fuser.is_free(op) and (rows := fuser.rows(op)):
            tasks[op.result] = replace(rows, formula=replace(rows.formula, lives=fuser.lives(op.result, rows.shape)))
    for op in block.ops:
        if fuser.is_free(op) and op.results[0] not in tasks and (move := claim_move(fuser, op)):
            tasks[op.result] = move
    read = {view.buffer for task in tasks.values() for view in views_in(task) if isinstance(view.buffer, Value)}
    for op in block.ops:
        if op.name in ("concatenate", "pad"):
            claim_joined(fuser, op, tasks, read)
        if op.results and op.results[0] in tasks:
            _join_layers(fuser, op.result, tasks)
    ops = []
    for op in block.ops:
        if op.name == "while":
            condition, body = op.regions
            body = _claim_block(graph, body, direct, is_loop=True)
            ops.append(replace(op, regions=[_claim_block(graph, condition, direct), body]))
        elif op.name == "case":
            ops.append(replace(op, regions=[_claim_block(graph, region, direct) for region in op.regions]))
        elif sort := claim_sort(fuser, op):
            ops.append(sort)
        else:
            ops.append(_claimed(graph, op, tasks[op.result]) if op.results and op.results[0] in tasks else op)
    effects = [result for op in ops if has_effects(op) for result in op.results]
    claimed = Block(block.arguments, needed_ops(ops, [*block.results, *effects]), block.results)
    overwrite_operands(claimed, is_loop)
    return claimed


def _join_layers(fuser: Fuser, result: Value, tasks: dict[Value, Task]) -> None:
    layer = tasks[result]
    if not isinstance(layer, Convolution | Window) or not isinstance(source := layer.image.buffer, Value):
        return
    earlier = tasks.get(source)
    layers = earlier.layers if isinstance(earlier, strips.Strips) else (earlier,)
    if not isinstance(layers[0], Convolution | Window) or not earlier or earlier.shape != layer.image.shape:
        return
    alone = fuser.feeds_one_op(source) and sum(view.buffer is source for view in views_in(layer)) == 1
    joined = (*layers, replace(layer, image=replace(layer.image, buffer=source.type)))
    if alone and layer.image.is_dense and strips.gains_from_joining(joined):
        tasks[result] = strips.Strips(joined)
        del tasks[source]


def _claimed(graph: Graph, last: Op, task: Task) -> Op:
    """The op for a task, with a copy of all that lies between its operands and its result."""
    operands = list(dict.fromkeys(view.buffer for view in views_in(task) if isinstance(view.buffer, Value)))
    copies = {operand: Value(operand.type) for operand in operands}
    region = Block(list(copies.values()), [], [])
    stack = [last]
    while stack:
        op = stack[-1]
        if missing := [graph.producers[value] for value in uses(op) if value not in copies]:
            stack += reversed(missing)
        elif stack.pop().result not in copies:
            copies[op.result] = Value(op.result.type)
            region.ops.append(replace(op, operands=[copies[v] for v in op.operands], results=[copies[op.result]]))
    region.results.append(copies[last.result])
    return Op(
        "claimed",
        operands,
        last.results,
        {"task": Claim(task, tuple(operands), last.result.dtype)},
        [region],
        last.location,
    )
