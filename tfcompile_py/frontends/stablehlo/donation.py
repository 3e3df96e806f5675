"""A donated argument that a result only updates, as a key-value cache is, may share that result's buffer."""

from collections.abc import Sequence
from dataclasses import replace

from tfcompile_py.ir import Program, mlir

_MARKS = ("tf.aliasing_output", "jax.buffer_donor")
_UPDATES = ("dynamic_update_slice", "scatter")


def donated_arguments(module: bytes | str) -> list[bool]:
    """Empty if none is."""
    if not any(mark.encode() in module if isinstance(module, bytes) else mark in module for mark in _MARKS):
        return []
    parsed = mlir.parse_module(module)
    arguments = mlir.find_main(parsed).attributes.get("arg_attrs", ())
    return [any(entry.name in _MARKS for entry in attributes) for attributes in arguments]


def with_donations(program: Program, feeds: Sequence[int]) -> Program:
    """Any other result would only gain a copy, for the callers that pass two buffers."""
    body, signature = program.body, program.signature
    producers = {result: op for op in body.ops for result in op.results}
    unused = {body.arguments[index]: index for index in feeds if not signature.feeds[index].sizes}
    fetches = []
    for port, value in zip(signature.fetches, body.results, strict=True):
        while (op := producers.get(value)) and op.name in _UPDATES and len(op.results) == 1:
            value = op.operands[0]
        fetches.append(replace(port, replaces=signature.feeds[unused.pop(value)].name) if value in unused else port)
    return replace(program, signature=replace(signature, fetches=tuple(fetches)))
