"""Prove that each row of a model's results depends on the same row of its feeds, and on nothing else of the batch.

Then any batch can be cut up or padded. The model is lowered at several batch sizes, and `proof` walks two of the
programs side by side. What it cannot follow, it refuses.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tfcompile_py.ir import Program
from tfcompile_py.ir.signature import Port
from tfcompile_py.variants.batching.proof import Proof


def probe_sizes(batch_sizes: Sequence[int]) -> tuple[int, ...]:
    """The sizes at which to lower the model. Two must exceed 1, as TensorFlow treats an axis of size 1 specially."""
    missing = 2 - sum(size > 1 for size in batch_sizes)
    spare = [size for size in (2, 3) if size not in batch_sizes]
    return tuple(sorted({*batch_sizes, *spare[: max(missing, 0)]}))


def find_dependence(programs: Mapping[int, Program]) -> str | None:
    """Say what ties the rows together, given a program for each of `probe_sizes`; None if nothing does.

    With None, a port whose shape differs between the programs has exactly the batch as its first dimension.
    """
    base, *larger = sorted(size for size in programs if size > 1)
    if state := _written_state(programs[base]):
        return state
    for size in larger:
        obstacle = Proof(base, size).compare(programs[base], programs[size]) or _misplaced_batch(programs, base, size)
        if obstacle:
            return obstacle
    if 1 not in programs:
        return None
    if obstacle := _misplaced_batch(programs, 1, base):
        return obstacle
    # A single row is often spelled with other reshapes, which the proof cannot match up.
    obstacle = Proof(1, base).compare(programs[1], programs[base])
    return obstacle if obstacle and not _same_on_a_sample(programs[1], programs[base]) else None


def _written_state(program: Program) -> str | None:
    """Signatures share their variables, so one may be returned as it came."""
    signature, body = program.signature, program.body
    producers = {value: op for op in body.ops for value in op.results}
    initial = dict(zip(signature.variables, body.arguments[len(signature.feeds) :], strict=True))
    for variable, value in zip(signature.written, body.results[len(signature.fetches) :], strict=True):
        while (op := producers.get(value)) and op.name in ("reshape", "convert") and op.operands[0].type == value.type:
            value = op.operands[0]
        if value is not initial[variable]:
            writer = f"node {op.location!r}" if op and op.location else "the model"
            return f"{writer} updates the variable {variable.name!r}"
    return None


def _misplaced_batch(programs: Mapping[int, Program], small: int, large: int) -> str | None:
    def leads(port: Port, other: Port) -> bool:
        return port.shape[:1] == (small,) and other.shape == (large, *port.shape[1:]) and not port.bounded

    for port, other in zip(programs[small].signature.fetches, programs[large].signature.fetches, strict=True):
        if port.shape != other.shape and not leads(port, other):
            return (
                f"fetch {port.name!r} does not have the batch as its first dimension: its shape is {list(port.shape)} "
                f"for a batch of {small} and {list(other.shape)} for a batch of {large}"
            )
    return None


def _same_on_a_sample(single: Program, several: Program) -> bool:
    """Whether a row gives the same results alone as it does in a batch, in 64-bit arithmetic."""
    from tfcompile_py import interpreter
    from tfcompile_py.interpreter import sampling

    arguments = next(sampling.sample_arguments(several, np.random.default_rng(0)))
    first_row = [
        array[tuple(map(slice, value.shape))] for array, value in zip(arguments, single.body.arguments, strict=True)
    ]
    pairs = zip(
        interpreter.run(single, first_row, wide=True), interpreter.run(several, arguments, wide=True), strict=True
    )
    return all(
        np.allclose(alone, batched[tuple(map(slice, alone.shape))], rtol=1e-7, atol=1e-10, equal_nan=True)
        for alone, batched in pairs
    )
