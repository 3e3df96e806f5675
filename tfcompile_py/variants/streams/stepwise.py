"""Rules for the ops that treat each step by itself, or only regroup the steps."""

import math
from dataclasses import replace

from tfcompile_py.ir import Op
from tfcompile_py.ir.schema import ELEMENTWISE
from tfcompile_py.variants.streams.chunker import Chunker, streams
from tfcompile_py.variants.streams.history import Misfit, NeedsWhole, Stream

_COMBINES = "combines all the steps of the sequence"


def moved(c: Chunker, op: Op, stream: Stream, axis: int, **changes: object) -> Stream:
    """Apply an op to the chunk of its first operand. The result has the steps along `axis`."""
    (chunk,) = c.again(op, [stream.chunk, *op.operands[1:]], axis, stream.size * stream.folds, **changes)
    return replace(stream, chunk=chunk, axis=axis)


def first_only(c: Chunker, op: Op) -> Stream:
    if any(operand in c.streams for operand in op.operands[1:]):
        raise NeedsWhole("takes the sequence as its weights or indices")
    return c.streams[op.operands[0]]


@streams(*ELEMENTWISE, "sort", "chlo.top_k", "fft", "reverse", "reduce")
def each_step(c: Chunker, op: Op) -> list[Stream]:
    operands, like = c.aligned(op.operands)
    a, rank = op.attributes, len(like.chunk.shape)
    across = {
        "sort": [a.get("dimension", 0) % rank],
        "chlo.top_k": [rank - 1],
        "fft": range(rank - len(a.get("fft_length", ())), rank),
    }.get(op.name, a.get("dimensions", ()))
    if like.axis in across:
        raise NeedsWhole("reads the sequence from its end" if op.name == "reverse" else _COMBINES)
    axis = like.axis - (sum(other < like.axis for other in across) if op.name == "reduce" else 0)
    return [replace(like, chunk=chunk, axis=axis) for chunk in c.again(op, operands, axis, like.size * like.folds)]


@streams("transpose")
def transpose(c: Chunker, op: Op) -> Stream:
    stream = first_only(c, op)
    return moved(c, op, stream, op.attributes["permutation"].index(stream.axis))


@streams("broadcast_in_dim")
def broadcast(c: Chunker, op: Op) -> Stream:
    stream = first_only(c, op)
    return moved(c, op, stream, op.attributes["broadcast_dimensions"][stream.axis])


@streams("reshape")
def reshape(c: Chunker, op: Op) -> Stream:
    """The elements of each sequence stay in their order, in steps of another width."""
    stream, old, new = first_only(c, op), op.operands[0].shape, op.result.shape
    sequences = math.prod(old[: stream.axis]) * stream.folds
    axis = max(axis for axis in range(len(new)) if sequences % math.prod(new[:axis]) == 0)
    folds = sequences // math.prod(new[:axis])
    if new[axis] % folds or new[axis] == folds:
        raise NeedsWhole("mixes the streamed axis with others")
    old_width, new_width = math.prod(old[stream.axis + 1 :]), math.prod(new[axis + 1 :])
    group = new_width // math.gcd(old_width, new_width)
    if stream.size % group:
        raise Misfit(group // math.gcd(group, stream.size))
    stream = c.delayed(stream, -(-stream.delay // group) * group)
    (chunk,) = c.again(op, [stream.chunk], axis, stream.size * old_width // new_width * folds)
    return Stream(chunk, axis, stream.delay * old_width // new_width, stream.before, folds)


@streams("dot_general")
def dot(c: Chunker, op: Op) -> Stream:
    sides = list(zip(("lhs", "rhs"), op.operands, strict=True))
    batching = [op.attributes[f"{side}_batching_dimensions"] for side, _ in sides]
    free = [
        (index, axis)
        for index, (side, operand) in enumerate(sides)
        for axis in range(len(operand.shape))
        if axis not in batching[index] + op.attributes[f"{side}_contracting_dimensions"]
    ]
    # For each axis of the result, the operands' axes that run along it.
    origins = [*(dict(enumerate(pair)) for pair in zip(*batching, strict=True)), *(dict([each]) for each in free)]
    found = {index: c.streams[operand] for index, operand in enumerate(op.operands) if operand in c.streams}
    for axis, origin in enumerate(origins):
        if all(origin.get(index) == stream.axis for index, stream in found.items()):
            if len({(stream.size, stream.folds) for stream in found.values()}) > 1:
                break
            like = replace(next(iter(found.values())), delay=max(0, *(stream.delay for stream in found.values())))
            operands = [
                c.beside(operand, replace(like, axis=origin[index])) if index in origin else operand
                for index, operand in enumerate(op.operands)
            ]
            return replace(like, chunk=c.again(op, operands, axis, like.size * like.folds)[0], axis=axis)
    raise NeedsWhole(f"{_COMBINES}, as attention does")
