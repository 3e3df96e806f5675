"""A .tflite file -> Program, with neither TensorFlow nor LiteRT imported.

`reader` checks the file and `selection` cuts out the wanted operators. Then, for each set of shapes, `lowering` hands
each operator to its rule in `ops`. Only `judge`, which verifying uses, needs LiteRT.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfcompile_py.errors import ConfigError
from tfcompile_py.frontends.protocol import Opening, Source
from tfcompile_py.frontends.strangers import read_head

_IDENTIFIER = b"TFL3"


def recognises(model: Any) -> bool:
    """A converter's result, as bytes, is a model too."""
    head = read_head(model) if isinstance(model, Path) and model.is_file() else model
    return isinstance(head, bytes | bytearray) and head[4:8] == _IDENTIFIER


def open_sources(opening: Opening) -> Mapping[str, Source]:
    from tfcompile_py.frontends.config import read_config
    from tfcompile_py.frontends.tflite.reader import read_model
    from tfcompile_py.frontends.tflite.selection import select
    from tfcompile_py.frontends.tflite.source import TfliteSource

    for name in ("tags", "checkpoint", "variables_to_feed"):
        if getattr(opening, name):
            raise ConfigError(f"a .tflite file holds one model and all its weights, so it takes no {name}")
    if opening.config is not None and opening.signatures:
        raise ConfigError("a Config and a signature both select what to compile; give only one")
    config = None if opening.config is None else read_config(opening.config)
    model = read_model(opening.model, opening.limits)
    return {key: TfliteSource(select(model, key, config), opening.limits) for key in opening.signatures or [""]}
