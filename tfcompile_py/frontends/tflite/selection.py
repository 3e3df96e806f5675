"""Choose the feeds and fetches, keep the operators between them, and refuse all that cannot be compiled at once."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tfcompile_py.errors import ConfigError, UnsupportedError
from tfcompile_py.frontends.config import Config, Feed, Fetch, OpenShape
from tfcompile_py.frontends.tflite import ops
from tfcompile_py.frontends.tflite.model import Model, Operator, StoredSignature, Subgraph, Tensor
from tfcompile_py.frontends.tflite.variables import touched_variables

_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Endpoint:
    """A feed or a fetch."""

    tensor: Tensor
    name: str
    named: bool  # Whether a Config or a signature gave the name.
    shape: OpenShape = None  # What a Config asks for.


@dataclass(frozen=True)
class Selection:
    model: Model
    subgraph: Subgraph
    feeds: tuple[Endpoint, ...]
    fetches: tuple[Endpoint, ...]
    operators: tuple[Operator, ...]


def select(model: Model, key: str, config: Config | None) -> Selection:
    """Without a signature's key, from the first subgraph."""
    signature = _signature(model, key)
    subgraph = signature.subgraph
    feeds, fetches = _endpoints(subgraph.inputs, signature.inputs), _endpoints(subgraph.outputs, signature.outputs)
    if config:
        if config.variables:
            raise ConfigError("all the variables of a .tflite file are state already; remove them from the Config")
        feeds = [_configured(each, subgraph, feeds) for each in config.feeds] or feeds
        fetches = [_configured(each, subgraph, fetches) for each in config.fetches]
    fed = {feed.tensor for feed in feeds}
    if len(fed) < len(feeds):
        raise ConfigError(f"a tensor of {model.label} is fed twice; keep one feed for each")
    operators = _needed(model, subgraph, fed, [fetch.tensor for fetch in fetches], all_effects=config is None)
    used = {*(tensor for operator in operators for tensor in operator.operands), *(each.tensor for each in fetches)}
    if missing := [f"'{tensor.name}'" for tensor in subgraph.inputs if tensor in used - fed]:
        raise ConfigError(f"the fetches need the input {', '.join(missing)}, which is not fed. Add it to the Config.")
    return Selection(model, subgraph, _named_apart(feeds), _named_apart(fetches), operators)


def _signature(model: Model, key: str) -> StoredSignature:
    if not key:
        first = (each for each in model.signatures.values() if each.subgraph.index == 0)
        return next(first, StoredSignature(model.subgraphs[0], {}, {}))
    if key not in model.signatures:
        raise ConfigError(f"{model.label} has no signature '{key}'. It has: {', '.join(model.signatures) or 'none'}.")
    return model.signatures[key]


def _endpoints(tensors: Iterable[Tensor], names: dict[str, Tensor]) -> list[Endpoint]:
    unused, endpoints = dict(names), []
    for tensor in tensors:
        name = next((name for name, each in unused.items() if each is tensor), "")
        unused.pop(name, None)
        endpoints.append(Endpoint(tensor, name or tensor.name.removesuffix(":0"), named=bool(name)))
    return endpoints


def _configured(entry: Feed | Fetch, subgraph: Subgraph, usual: Sequence[Endpoint]) -> Endpoint:
    tensor = _find_tensor(subgraph, entry.tensor)
    if entry.dtype is not None and tensor.dtype is not None and entry.dtype != tensor.dtype:
        raise ConfigError(f"tensor '{tensor.name}' is {tensor.dtype}, but the Config says {entry.dtype}")
    endpoint = next((each for each in usual if each.tensor is tensor), _endpoints([tensor], {})[0])
    # A feed that gives no shape looks like a scalar.
    shape = None if entry.shape is None or (isinstance(entry, Feed) and not entry.shape) else tuple(entry.shape)
    return Endpoint(tensor, entry.name or endpoint.name, bool(entry.name) or endpoint.named, shape)


def _find_tensor(subgraph: Subgraph, name: str) -> Tensor:
    """A Config adds ":0" to a name without an index. "#7" is the tensor with that number."""
    short = name.removesuffix(":0")
    found = [tensor for tensor in subgraph.tensors if tensor.name in (name, short) or f"#{tensor.index}" == short]
    if len(found) > 1:
        choices = " or ".join(f"'#{tensor.index}' for '{tensor.name}'" for tensor in found)
        raise ConfigError(f"'{short}' may mean several tensors. Name one by its number: {choices}.")
    if not found:
        numbers = {tensor.name: tensor.index for tensor in subgraph.tensors}
        near = ", ".join(f"'{each}' ('#{numbers[each]}')" for each in difflib.get_close_matches(short, numbers))
        raise ConfigError(f"there is no tensor named '{short}'.{f' Did you mean {near}?' if near else ''}")
    return found[0]


def _named_apart(endpoints: Sequence[Endpoint]) -> tuple[Endpoint, ...]:
    named: dict[str, Endpoint] = {}
    for endpoint in endpoints:
        name = endpoint.name
        while name in named:
            name += f"_{len(named)}"
        named[name] = replace(endpoint, name=name)
    return tuple(named.values())


def _needed(
    model: Model, subgraph: Subgraph, fed: set[Tensor], fetched: Sequence[Tensor], all_effects: bool
) -> tuple[Operator, ...]:
    """What the fetches depend on, with whatever sets up or writes the variables that they read."""
    producers = {tensor: operator for operator in subgraph.operators for tensor in operator.outputs}
    touched = {operator: touched_variables(model, subgraph, operator) for operator in subgraph.operators}
    writers = [operator for operator, names in touched.items() if names and operator.name != "READ_VARIABLE"]
    kept: set[Operator] = set()
    pending = [producers[tensor] for tensor in fetched if tensor in producers and tensor not in fed]
    pending += writers if all_effects else []
    while pending:
        if (operator := pending.pop()) not in kept:
            kept.add(operator)
            pending += [producers[tensor] for tensor in operator.operands if tensor in producers and tensor not in fed]
            pending += [writer for writer in writers if touched[writer] & touched[operator]]
    return tuple(operator for operator in subgraph.operators if operator in kept)


def refuse_unsupported(selection: Selection) -> None:
    places: dict[str, list[str]] = {}
    for _, operator in selection.model.reach(selection.subgraph, selection.operators):
        if obstacle := ops.obstacle(operator):
            places.setdefault(obstacle, []).append(operator.location)
    for tensor in (endpoint.tensor for endpoint in (*selection.feeds, *selection.fetches)):
        if tensor.dtype is None or tensor.obstacle:
            places.setdefault(f"a feed or fetch {tensor.obstacle or 'that is a resource'}", []).append(tensor.name)
    if places:
        lines = [f"{selection.model.label} uses what cannot be compiled:"]
        for obstacle, names in sorted(places.items()):
            more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
            lines.append(f"  {obstacle}, at {', '.join(map(repr, names[:_NAMES_SHOWN]))}{more}")
        raise UnsupportedError("\n".join([*lines, "A Config can feed the tensors after these, or fetch those before."]))
