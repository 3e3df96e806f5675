"""Check the sizes that have names, and give each its bound."""

from tfcompile_py.errors import ConfigError
from tfcompile_py.ir.dataflow import dependents
from tfcompile_py.ir.lengths import Named
from tfcompile_py.ir.program import Program
from tfcompile_py.options import Options, Shape


def bounded_shapes(options: Options) -> dict[str, tuple[Shape, ...]]:
    return {
        feed: tuple(tuple(Named(options.bounds[n], n) if isinstance(n, str) else n for n in shape) for shape in shapes)
        for feed, shapes in options.shapes.items()
    }


def check_program(program: Program) -> None:
    signature = program.signature
    if clashes := {port.name for port in signature.sizes} & {port.name for port in signature.tensors}:
        raise ConfigError(f"{min(clashes)!r} names both a feed and a size; give the size another name")


def follows_from_sizes(program: Program) -> bool:
    """Whether the named sizes alone decide the shapes of the fetches, so that all rows of a batch agree in them."""
    signature, body = program.signature, program.body
    data = dependents(body, [*body.arguments[: len(signature.tensors)], *body.arguments[len(signature.feeds) :]])
    is_random = any(op.name == "rng" for op in body.walk())
    sizes = [op.operands[1] for op in body.ops if op.name == "set_dimension_size"]
    return bool(signature.sizes) and not is_random and data.isdisjoint(sizes)
