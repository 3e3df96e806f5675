"""Find the first node at which compiled code parts from the interpreter.

Exposing every inner value would undo the fusion that may be at fault. Instead, ever shorter beginnings of the program
go through the whole compiler, passes included, until one more op is what makes the difference.
"""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfcompile_py import claims, interpreter
from tfcompile_py.interpreter import measures
from tfcompile_py.ir import Block, Op, Program, Value
from tfcompile_py.ir.dataflow import captured, dependents, needed_ops, uses
from tfcompile_py.ir.signature import Port, Signature
from tfcompile_py.verification.locate import Culprit

Arrays = Sequence[np.ndarray]
Compiler = Callable[[Program], Callable[..., Arrays]]
_MOST_ITERATIONS = 1000  # Of a loop, that are replayed.


def _program(arguments: Sequence[Value], ops: Sequence[Op], results: Sequence[Value]) -> Program:
    def ports(stem: str, values: Sequence[Value]) -> tuple[Port, ...]:
        return tuple(Port(f"{stem}{i}", v.shape, v.dtype, bounded=v.type.bounded) for i, v in enumerate(values))

    body = Block(list(arguments), needed_ops(ops, results), list(results))
    return Program(body, Signature(ports("feed", arguments), ports("fetch", results)))


@dataclass(frozen=True)
class Bisection:
    compile: Compiler
    tolerance: float | None
    winograd: bool

    def search(self, block: Block, calls: Sequence[Arrays]) -> Culprit | None:
        """None if the block, compiled by itself, agrees on all of these arguments."""
        whole = _program(block.arguments, block.ops, block.results)
        arguments = self._failing_call(whole, calls)
        if arguments is None:
            return None
        ops, varying = whole.body.ops, dependents(whole.body, block.arguments)
        ends = [end for end, op in enumerate(ops, 1) if not varying.isdisjoint(op.results)] or range(1, len(ops) + 1)
        if not ends:
            return None

        def beginning(end: int) -> Program:
            wanted = {*block.results, *(value for op in ops[end:] for value in uses(op))}
            made = [value for op in ops[:end] for value in op.results if value in wanted]
            live = [value for value in made if value in varying or value in ops[end - 1].results]
            return _program(block.arguments, ops[:end], live)

        def fails(end: int) -> bool:
            return self._failing_call(beginning(end), [arguments]) is not None

        end = ends[bisect.bisect_left(ends, True, hi=len(ends) - 1, key=fails)]
        return self._within(ops[end - 1], whole, arguments) or self._named(beginning(end))

    def _failing_call(self, program: Program, calls: Sequence[Arrays]) -> Arrays | None:
        compiled = self.compile(program)
        tolerance_of, random = measures.Tolerances(program, self.tolerance), measures.random_values(program)
        for arguments in calls:
            results = zip(program.body.results, compiled(*arguments), interpreter.run(program, arguments), strict=True)
            if not all(
                value in random or measures.agree(got, want, tolerance_of(value)) for value, got, want in results
            ):
                return arguments
        return None

    def _within(self, op: Op, program: Program, arguments: Arrays) -> Culprit | None:
        """Go on inside a loop or a branch, replaying what it was given."""
        if op.name not in ("while", "case") or any(value.type.bounded for value in uses(op)):
            return None
        inputs = list(dict.fromkeys(uses(op)))
        arrays = interpreter.run(_program(program.body.arguments, program.body.ops, inputs), arguments)
        known, varying = dict(zip(inputs, arrays, strict=True)), dependents(program.body, program.body.arguments)
        outside = [value for region in op.regions for value in captured(region)]
        outside = list(dict.fromkeys(outside))
        for region, calls in _visits(op, known, outside):
            values = [*region.arguments, *outside]
            # Weights must stay constants, to get the same kernels.
            fixed = [
                value not in varying and all(np.array_equal(call[i], calls[0][i]) for call in calls)
                for i, value in enumerate(values)
            ]
            constants = [
                Op("constant", [], [value], {"value": calls[0][i]}) for i, value in enumerate(values) if fixed[i]
            ]
            fed = [i for i in range(len(values)) if not fixed[i]]
            block = Block([values[i] for i in fed], [*constants, *region.ops], region.results)
            if culprit := self.search(block, [[call[i] for i in fed] for call in calls]):
                return culprit
        return None

    def _named(self, program: Program) -> Culprit:
        """Blame the last op that has a name, and tell which nodes share its kernel."""
        ops = program.body.ops
        op = next((op for op in reversed(ops) if op.location), ops[-1])
        for kernel in reversed(claims.optimize(program, winograd=self.winograd).body.ops):
            inner = kernel.regions[0].ops if kernel.name == "claimed" else []
            nodes = dict.fromkeys(each.location for each in inner if each.location and each.name != "constant")
            if op.location in nodes and len(nodes) > 1:
                others = ", ".join(repr(node) for node in nodes if node != op.location)
                return Culprit(op.location, op, f"One kernel computes it together with {others}.")
        return Culprit(op.location, op)


def _visits(op: Op, known: dict[Value, np.ndarray], outside: list[Value]) -> Iterator[tuple[Block, list[Arrays]]]:
    """Each region that runs, with the values of its arguments and then of `outside`, for each time that it does."""
    around = [known[value] for value in outside]
    if op.name == "case":
        index = int(known[op.operands[0]])
        yield op.regions[index if 0 <= index < len(op.regions) else -1], [around]
        return
    cond, body = (_program([*region.arguments, *outside], region.ops, region.results) for region in op.regions)
    states: list[Arrays] = [[*(known[operand] for operand in op.operands), *around]]
    while len(states) <= _MOST_ITERATIONS and interpreter.run(cond, states[-1])[0]:
        following = [*interpreter.run(body, states[-1]), *around]
        # Share what the loop only passes on.
        states.append(
            [old if np.array_equal(old, new) else new for old, new in zip(states[-1], following, strict=True)]
        )
    if len(states) > 1:
        yield op.regions[1], states[:-1]
    yield op.regions[0], states
