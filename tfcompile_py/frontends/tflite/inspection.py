"""What `inspect` shows of a .tflite file: its own operators and scales, even if it does not compile."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tfcompile_py.errors import ConfigError, UnsupportedError
from tfcompile_py.frontends.config import Config, Feed, Fetch, format_shape
from tfcompile_py.frontends.protocol import Description
from tfcompile_py.frontends.tflite.model import Tensor
from tfcompile_py.frontends.tflite.selection import Endpoint, Selection, refuse_unsupported
from tfcompile_py.frontends.tflite.source import TfliteSource
from tfcompile_py.limits import Limits


def describe_selections(
    selections: Mapping[str, Selection], shapes: Mapping[str, Sequence[int]], limits: Limits
) -> Iterator[Description]:
    """The first also lists all of the file's signatures."""
    stored = next(iter(selections.values())).model.signatures
    listed = [[key, f"({', '.join(each.inputs)}) -> ({', '.join(each.outputs)})"] for key, each in stored.items()]
    for key, selection in selections.items():
        yield _describe(selection, f", from signature '{key}'" if key else "", listed, shapes, limits)
        listed = []


def _describe(
    selection: Selection,
    whose: str,
    signatures: Sequence[Sequence[str]],
    shapes: Mapping[str, Sequence[int]],
    limits: Limits,
) -> Description:
    program, obstacle = None, ""
    try:
        refuse_unsupported(selection)
        program = TfliteSource(selection, limits).lower(shapes)
    except (ConfigError, UnsupportedError) as error:
        obstacle = str(error)
    ports = (*program.signature.feeds, *program.signature.fetches) if program else ()
    endpoints = (*selection.feeds, *selection.fetches)
    sizes = [port.shape for port in ports] or [endpoint.tensor.shape for endpoint in endpoints]
    rows, count = list(map(_row, endpoints, sizes)), len(selection.feeds)
    variables = program.signature.variables if program else ()
    tables = {
        "Signatures": signatures,
        f"Feeds{whose}": rows[:count],
        f"Fetches{whose}": rows[count:],
        "Variables": [[each.name, f"{each.dtype}{format_shape(each.shape)}"] for each in variables],
    }
    operators = [operator for _, operator in selection.model.reach(selection.subgraph, selection.operators)]
    op_counts = Counter(operator.name.removeprefix("custom operator ") for operator in operators)
    parameters = sum(map(_parameters, {tensor for operator in operators for tensor in operator.operands}))
    starter = None if selection.subgraph.index else _starter_config(selection, sizes[:count])
    left_open = [feed for feed in selection.feeds if any(feed.tensor.open_axes) and not shapes]
    assumed = {feed.name: feed.tensor.shape for feed in left_open}
    return Description(tables, op_counts, parameters, program, assumed, obstacle, starter_config=starter)


def _row(endpoint: Endpoint, shape: Sequence[int]) -> list[str]:
    tensor, scale = endpoint.tensor, ""
    if tensor.quantization and len(tensor.quantization.scale) == 1:
        scale = f"scale {tensor.quantization.scale[0]!s}, zero point {tensor.quantization.zero_point[0]}"
    return [endpoint.name, f"{tensor.type}{format_shape(shape)}", f"#{tensor.index}", scale]


def _parameters(tensor: Tensor) -> int:
    """Scalars and the integers that describe shapes do not count."""
    is_weight = tensor.quantization or tensor.type not in ("int32", "int64", "bool")
    return tensor.data.size if tensor.data is not None and tensor.shape and is_weight else 0


def _starter_config(selection: Selection, shapes: Sequence[Sequence[int]]) -> str | None:
    if not selection.fetches:
        return None
    feeds = [Feed(f"#{feed.tensor.index}", shape) for feed, shape in zip(selection.feeds, shapes, strict=True)]
    fetches = dict.fromkeys(Fetch(f"#{fetch.tensor.index}") for fetch in selection.fetches)
    header = "# A starter Config. A tensor goes by its number or its name. Remove the fetches that you do not need.\n"
    return header + Config(dict.fromkeys(feeds), fetches).to_text()
