"""From the program of a whole sequence of one length to the program of a chunk."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tfcompile_py.errors import ConfigError, UnsupportedError
from tfcompile_py.ir import Block, Op, Program, TensorType, Value
from tfcompile_py.ir.dataflow import needed_ops, uses
from tfcompile_py.ir.signature import Signature
from tfcompile_py.passes import simplify
from tfcompile_py.passes.control import hoist_projection
from tfcompile_py.passes.graph import distinct, has_effects
from tfcompile_py.passes.shapes import spread_short_runs_first
from tfcompile_py.passes.weights import gate_weights
from tfcompile_py.passes.windows import inclusive_totals, totals_by_doubling
from tfcompile_py.variants.streams import loops, stepwise, windows  # noqa: F401 (each adds its rules to the table)
from tfcompile_py.variants.streams.blocks import before_transposes
from tfcompile_py.variants.streams.chunker import RULES, Chunker
from tfcompile_py.variants.streams.history import Misfit, NeedsWhole, Stream, put

# Left for the chunk's own compile: these rules depend on the length, or stand in the way of quantizing.
_LATER = hoist_projection, gate_weights, inclusive_totals, spread_short_runs_first, totals_by_doubling
_WAY_OUT = "Fetch a tensor ahead of it, or compile for whole sequences without --stream (stream= in Python)."


@dataclass(frozen=True)
class Chunked:
    program: Program
    shortfalls: tuple[int, ...]  # For each fetch, the steps that the calls give and the whole sequence lacks.
    origins: tuple[Op | None, ...]  # The op of the whole program behind each fetch.


def _subject(op: Op | None) -> str:
    return "the model" if op is None else f"node {op.location!r} ({op.name})" if op.location else f"a {op.name} op"


def _refusal(op: Op | None, reason: object) -> UnsupportedError:
    return UnsupportedError(f"{_subject(op)} cannot be streamed: it {reason}. {_WAY_OUT}")


def chunk_program(whole: Program, axes: Mapping[str, int], sizes: Mapping[str, int]) -> Chunked:
    """`axes` and `sizes` give, for each streamed feed, its axis and the steps of a chunk."""
    signature = whole.signature
    if signature.written:
        raise UnsupportedError(
            f"the model writes the variable {signature.written[0].name!r} once for each sequence, so it cannot be "
            "streamed. If it keeps its own history, compile it at the chunk's shape without --stream."
        )
    body = simplify(before_transposes(simplify(whole.body, without=_LATER)), without=_LATER)
    feeds, ports, calls = {}, list(signature.feeds), []
    for index, (port, argument) in enumerate(zip(signature.feeds, body.arguments, strict=False)):
        if (axis := axes.get(port.name)) is not None:
            ports[index] = replace(port, shape=put(port.shape, axis, sizes[port.name]), stream_axis=axis)
            feeds[argument] = Stream(Value(TensorType(ports[index].shape, port.dtype)), axis)
            calls.append(port.shape[axis] // sizes[port.name])
    c = Chunker(body, feeds, min(calls))
    _rewrite(c, body, sizes)

    fetches, results, shortfalls = [], [], []
    for port, result in zip(signature.fetches, body.results, strict=True):
        shortfall = 0
        if stream := c.streams.get(result):
            try:
                stream = c.filled(c.delayed(stream.unfolded(), 0), port.zero_point)
            except NeedsWhole:
                raise _refusal(c.graph.producers[result], "lays several sequences end to end") from None
            shortfall = c.calls * stream.size - stream.delay - result.shape[stream.axis]
            if shortfall > result.shape[stream.axis]:
                raise _refusal(c.graph.producers.get(result), "keeps only the start of the sequence")
            result = stream.chunk
            port = replace(port, shape=result.shape, stream_axis=stream.axis, delay=stream.delay)
        fetches.append(replace(port, replaces=""))
        results.append(result)
        shortfalls.append(shortfall)

    state = _needed_state(c, results)
    arguments = [feeds[argument].chunk if argument in feeds else argument for argument in body.arguments]
    results += [c.updates[value] for value in state]
    chunk_body = simplify(Block([*arguments, *state], needed_ops(c.ops, results), results), without=_LATER)
    variables = (*signature.variables, *(c.variables[value] for value in state))
    program = Program(chunk_body, Signature(tuple(ports), tuple(fetches), variables))
    return Chunked(program, tuple(shortfalls), tuple(map(c.graph.producers.get, body.results)))


def _rewrite(c: Chunker, body: Block, sizes: Mapping[str, int]) -> None:
    needed = {*body.results, *(value for op in body.ops for value in uses(op))}
    for op in body.ops:
        c.location = op.location
        try:
            if any(inner.name == "rng" for inner in Block([], [op], []).walk()):
                raise NeedsWhole("draws random numbers once for each sequence")
            if c.streams.keys().isdisjoint(uses(op)):
                c.ops.append(op)
                continue
            if op.name not in RULES or has_effects(op) or any(x.type.bounded or not x.type.size for x in op.results):
                raise NeedsWhole("is not known to work on a part of a sequence")
            found = RULES[op.name](c, op)
            for result, stream in zip(op.results, [found] if isinstance(found, Stream) else found, strict=True):
                if isinstance(stream, Stream) and result.shape[stream.axis] > stream.folds:
                    c.streams[result] = stream
                elif result in needed:
                    raise NeedsWhole(stream if isinstance(stream, str) else "makes one step of the whole sequence")
        except NeedsWhole as reason:
            raise _refusal(op, reason) from None
        except Misfit as misfit:
            name, size = next(iter(sizes.items()))
            raise ConfigError(
                f"{_subject(op)} takes steps in groups, which a chunk of {size} does not fill. Make the chunk of "
                f"{name!r} a multiple of {size * misfit.args[0]} with --shape (shapes= in Python)."
            ) from None


def _needed_state(c: Chunker, results: list[Value]) -> list[Value]:
    state: list[Value] = []
    while True:
        wanted = [*results, *(c.updates[value] for value in state)]
        read = {*wanted, *(value for op in needed_ops(c.ops, wanted) for value in uses(op))}
        if (found := [value for value in c.variables if value in read]) == state:
            return state
        state = found


def require_same(one: Chunked, other: Chunked) -> None:
    """Refuse a model that gave different programs at two lengths."""
    reason = "depends on the length of the sequence"
    (prints, results), (other_prints, other_results) = _fingerprints(one.program), _fingerprints(other.program)
    if results != other_results:
        differing = (op for key, op in prints.items() if key not in other_prints and op.name != "constant")
        raise _refusal(next(differing, None), reason)
    for index, origin in enumerate(one.origins):
        if len({(each.program.signature.fetches[index], each.shortfalls[index]) for each in (one, other)}) > 1:
            raise _refusal(origin, reason)


def _fingerprints(program: Program) -> tuple[dict[str, Op], list[str]]:
    """The ops and the results, each under a digest of all that it is computed from."""
    names: dict[Value, str] = {}
    ops: dict[str, Op] = {}

    def plain(item: object) -> object:
        return hashlib.sha256(distinct(item).tobytes()).digest() if isinstance(item, np.ndarray) else item

    def visit(block: Block, depth: int) -> list[str]:
        names.update((argument, f"{depth}.{index} {argument.type}") for index, argument in enumerate(block.arguments))
        for op in block.ops:
            attributes = sorted((key, plain(value)) for key, value in op.attributes.items())
            inputs = [names[operand] for operand in op.operands], [visit(each, depth + 1) for each in op.regions]
            key = hashlib.sha256(repr((op.name, attributes, inputs, [x.type for x in op.results])).encode()).hexdigest()
            ops[key] = op
            names.update((result, f"{key}.{index}") for index, result in enumerate(op.results))
        return [names[result] for result in block.results]

    return ops, [*visit(program.body, 0), *(repr(plain(each.initial)) for each in program.signature.variables)]
