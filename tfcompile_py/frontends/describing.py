"""Describe a model of any format."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from tfcompile_py.frontends.formats import front_end_for
from tfcompile_py.frontends.protocol import Description, Opening, Source, trial_shape
from tfcompile_py.ir.program import TensorType


def describe(opening: Opening, shapes: Mapping[str, Sequence[int]]) -> Iterable[Description]:
    front_end = front_end_for(opening.model)
    if own := getattr(front_end, "describe", None):
        return own(opening, shapes)
    return (_from_program(key, source, shapes) for key, source in front_end.open_sources(opening).items())


def _from_program(key: str, source: Source, shapes: Mapping[str, Sequence[int]]) -> Description:
    given = {**source.open_shapes, **{source.feed_name(name): shape for name, shape in shapes.items()}}
    assumed = {name: trial_shape(shape) for name, shape in given.items() if -1 in shape}
    program = source.lower(given | assumed)
    signature, whose = program.signature, f", from signature '{key}'" if key else ""
    tables = {
        f"{title}{whose}": [[port.name, str(TensorType(port.shape, port.dtype, port.bounded))] for port in ports]
        for title, ports in (("Feeds", signature.feeds), ("Fetches", signature.fetches))
    }
    tables["Variables"] = [[each.name, str(TensorType(each.shape, each.dtype))] for each in signature.variables]
    ops = list(program.body.walk())
    parameters = sum(op.result.type.size for op in ops if op.name == "constant" and any(op.attributes["value"].strides))
    return Description(tables, Counter(op.name for op in ops), parameters, program, assumed)
