"""From a loaded source to SourceModels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from tfcompile_py.errors import ConfigError
from tfcompile_py.frontends import config
from tfcompile_py.frontends.tensorflow.graphs import nearest_names, node_of
from tfcompile_py.frontends.tensorflow.inlining import inline_calls
from tfcompile_py.frontends.tensorflow.selection import Selector
from tfcompile_py.frontends.tensorflow.source import LoadedModel
from tfcompile_py.frontends.tensorflow.source_model import SourceModel
from tfcompile_py.frontends.tensorflow.variables import Variables
from tfcompile_py.host.xla_flags import xla_flags_hidden
from tfcompile_py.limits import Limits


@xla_flags_hidden()
def open_parts(
    source: LoadedModel,
    parts: Sequence[config.Config | str | None],
    limits: Limits,
    variables_to_feed: Sequence[str] | str = (),
) -> list[SourceModel]:
    """Open one model for each Config or signature key, all with the same state. None is the default signature."""
    configs = [part for part in parts if isinstance(part, config.Config)]
    named = {node_of(feed.tensor) for part in configs for feed in part.feeds}
    named.update(name for part in configs for name in part.fetch_nodes)
    if source.graph.library.function and (inner := named - {node.name for node in source.graph.node}):
        source = replace(source, graph=inline_calls(source.graph, inner))
    if source.initializers:
        source = replace(source, read_variable=cache(partial(_initial_value, source, limits)))
    selector = Selector(source, limits)
    requests = []
    for part in parts:
        if isinstance(part, config.Config):
            requests.append(selector.from_config(part))
        else:
            key = signature_key(source, part)
            requests.append(selector.from_signature(key, source.signatures[key]))
    selections = [selector.select(request) for request in requests]
    declared = [variable for part in configs for variable in part.variables]
    variables = Variables(source, selections, declared, variables_to_feed, limits)
    return [
        SourceModel(request, original, frozen, variables, limits)
        for request, original, frozen in zip(requests, selections, variables.selections, strict=True)
    ]


def _initial_value(source: LoadedModel, limits: Limits, name: str) -> np.ndarray | None:
    if name not in source.initializers:
        return source.read_variable(name) if source.read_variable else None
    others = {other: tensor for other, tensor in source.initializers.items() if other != name}
    initializer = config.Config(fetches=[source.initializers[name]])
    (model,) = open_parts(replace(source, initializers=others), [initializer], limits)
    model.lower()  # This applies the size limits.
    with model.judge() as reference:
        return reference.answer([])[0]


def signature_key(source: LoadedModel, key: str | None) -> str:
    keys = list(source.signatures)
    if not keys:
        raise ConfigError(
            f"{source.label} has no signatures, so a Config must say what to feed and fetch. "
            "Name one with --config; 'tfcompile-py inspect MODEL --write_config FILE' writes a first one."
        )
    if key is None:
        key = keys[0] if len(keys) == 1 else "serving_default"
    if key not in keys:
        raise ConfigError(
            f"{source.label} has no signature '{key}'.{nearest_names(key, keys)} "
            f"Set --signature to one of: {', '.join(keys)}."
        )
    return key
