"""Check that a block is well formed. Tests do so after every pass."""

from tfcompile_py.ir.inference import Malformed, infer
from tfcompile_py.ir.program import Block, Op, Value
from tfcompile_py.ir.schema import OPS, Struct


def verify(block: Block) -> None:
    """Raise Malformed unless values are defined once and before use, and ops follow `schema` and `inference`."""
    _verify_block(block, set())


def _verify_block(block: Block, visible: set[Value]) -> None:
    _define(block.arguments, visible, "an argument")
    for op in block.ops:
        place = f"{op.name} of node '{op.location}'"
        if not visible.issuperset(op.operands):
            raise Malformed(f"{place} uses a value that is not defined before it")
        for region in op.regions:
            _verify_block(region, set() if op.name == "claimed" else visible)
        try:
            _verify_attributes(op)
            _verify_types(op)
        except Malformed as error:
            raise Malformed(f"node '{op.location}': {error}") from None
        _define(op.results, visible, f"a result of {place}")
    if not visible.issuperset(block.results):
        raise Malformed("a block returns a value that is not defined")
    visible.difference_update(block.arguments, *(op.results for op in block.ops))


def _define(values: list[Value], visible: set[Value], subject: str) -> None:
    for value in values:
        if value in visible:
            raise Malformed(f"{subject} is defined twice")
        visible.add(value)


def _verify_attributes(op: Op) -> None:
    specs = {"task": None} if op.name == "claimed" else OPS.get(op.name)
    if specs is None:
        raise Malformed(f"{op.name} is not in the schema")
    wanted = {field for name, spec in specs.items() for field in (spec.fields if isinstance(spec, Struct) else [name])}
    if wanted != op.attributes.keys():
        raise Malformed(f"{op.name} must have the attributes {sorted(wanted)}, not {sorted(op.attributes)}")


def _verify_types(op: Op) -> None:
    inferred = infer(op)
    if len(inferred) != len(op.results):
        raise Malformed(f"{op.name} must have {len(inferred)} results, not {len(op.results)}")
    is_static = not any(value.type.bounded for value in (*op.operands, *op.results))
    for result, wanted in zip(op.results, inferred, strict=True):
        if is_static and wanted.shape not in (None, result.shape):
            raise Malformed(f"{op.name} gives the shape {wanted.shape}, not {result.shape}")
        if wanted.dtype is not None and wanted.dtype != result.dtype and not wanted.may_convert:
            raise Malformed(f"{op.name} gives {wanted.dtype}, not {result.dtype}")
