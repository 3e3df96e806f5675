"""A .tflite file -> Program, with neither TensorFlow nor LiteRT imported.

`reader` checks the file and `selection` cuts out the wanted operators. Then, for each set of shapes, `lowering` hands
each operator to its rule in `ops`. Only `judge`, which verifying uses, needs LiteRT.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfcompile_py.errors import ConfigError
from tfcompile_py.frontends.protocol import Description, Opening, Source
from tfcompile_py.frontends.strangers import read_head

if TYPE_CHECKING:
    from tfcompile_py.frontends.tflite.selection import Selection

_IDENTIFIER = b"TFL3"


def recognises(model: Any) -> bool:
    """A converter's result, as bytes, is a model too."""
    head = read_head(model) if isinstance(model, Path) and model.is_file() else model
    return isinstance(head, bytes | bytearray) and head[4:8] == _IDENTIFIER


def open_sources(opening: Opening) -> Mapping[str, Source]:
    from tfcompile_py.frontends.tflite.selection import refuse_unsupported
    from tfcompile_py.frontends.tflite.source import TfliteSource

    selections = _select(opening)
    for selection in selections.values():
        refuse_unsupported(selection)
    return {key: TfliteSource(selection, opening.limits) for key, selection in selections.items()}


def describe(opening: Opening, shapes: Mapping[str, Sequence[int]]) -> Iterable[Description]:
    from tfcompile_py.frontends.tflite.inspection import describe_selections

    return describe_selections(_select(opening), shapes, opening.limits)


def _select(opening: Opening) -> dict[str, "Selection"]:
    from tfcompile_py.frontends.config import read_config
    from tfcompile_py.frontends.tflite.reader import read_model
    from tfcompile_py.frontends.tflite.selection import select

    for name in ("tags", "checkpoint", "variables_to_feed"):
        if getattr(opening, name):
            raise ConfigError(f"a .tflite file holds one model and all its weights, so it takes no {name}")
    if opening.config is not None and opening.signatures:
        raise ConfigError("a Config and a signature both select what to compile; give only one")
    config = None if opening.config is None else read_config(opening.config)
    model = read_model(opening.model, opening.limits)
    return {key: select(model, key, config) for key in opening.signatures or [""]}
