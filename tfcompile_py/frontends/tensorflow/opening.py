"""From a loaded source to SourceModels."""

from collections.abc import Sequence
from dataclasses import replace

from tfcompile_py.errors import ConfigError
from tfcompile_py.frontends import config
from tfcompile_py.frontends.tensorflow import hashing, tables
from tfcompile_py.frontends.tensorflow.graphs import all_nodes, nearest_names, node_of
from tfcompile_py.frontends.tensorflow.initialization import initialize
from tfcompile_py.frontends.tensorflow.inlining import inline_calls
from tfcompile_py.frontends.tensorflow.selection import Selection, Selector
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
    selector = Selector(source, limits)
    requests = []
    for part in parts:
        if isinstance(part, config.Config):
            requests.append(selector.from_config(part))
        else:
            key = signature_key(source, part)
            requests.append(selector.from_signature(key, source.signatures[key]))
    selections = [selector.select(request) for request in requests]
    source, contents = initialize(source, selections, limits)
    selections = [replace(selection, tables=contents) for selection in selections]
    declared = [variable for part in configs for variable in part.variables]
    variables = Variables(source, [*map(_without_lookups, selections)], declared, variables_to_feed, limits)
    return [
        SourceModel(request, original, frozen, variables, limits)
        for request, original, frozen in zip(requests, selections, variables.selections, strict=True)
    ]


def _without_lookups(selection: Selection) -> Selection:
    """Give a selection in which tables and hashes of integers are arithmetic."""
    if not any(node.op in (tables.TABLE_OP, *hashing.HASHING_OPS) for node in all_nodes(selection.graph)):
        return selection
    selection = selection.pruned()
    tables.freeze(selection.graph, selection.tables)
    hashing.replace_hashing(selection.graph)
    return selection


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
