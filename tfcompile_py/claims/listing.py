"""Say what was claimed, and how each kernel is planned."""

from collections.abc import Iterator

from tfcompile_py.ir import Block, Op
from tfcompile_py.kernels import plan_claimed
from tfcompile_py.passes.graph import CONTROL_FLOW
from tfcompile_py.target import Target


def list_claims(body: Block, target: Target, threads: int) -> str:
    """A paragraph for each kernel, and a line for each op that is left to XLA."""
    return "".join(f"{line}\n" for line in _lines(body, target, threads))


def _lines(block: Block, target: Target, threads: int) -> Iterator[str]:
    for op in block.ops:
        if op.name == "claimed":
            yield from _kernel(op, target, threads)
        elif op.name not in ("constant", "reshape"):
            yield f"XLA {op.name} -> {_types(op)}  {op.location}".rstrip()
        for region in op.regions if op.name in CONTROL_FLOW else ():
            yield from (f"    {line}" for line in _lines(region, target, threads))


def _types(op: Op) -> str:
    return ", ".join(str(result.type) for result in op.results)


def _kernel(op: Op, target: Target, threads: int) -> Iterator[str]:
    plan, inside = plan_claimed(op, target, threads), [inner for region in op.regions for inner in region.ops]
    yield f"KERNEL {plan.name} -> {_types(op)}"
    yield f"  nodes: {', '.join(dict.fromkeys(inner.location for inner in inside if inner.location))}"
    yield f"  ops: {' '.join(inner.name for inner in inside if inner.name != 'constant')}"
    yield from (f"  {note}" for note in dict.fromkeys(plan.notes))
    yield from (f"  phase: {phase.parts:,} part(s), about {phase.cycles:,.0f} cycles" for phase in plan.phases)
    constants = sum(constant.nbytes for constant in plan.constants)
    yield f"  bytes: {constants:,} constant, {plan.scratch_bytes:,} scratch, {plan.private_bytes:,} for each thread"
