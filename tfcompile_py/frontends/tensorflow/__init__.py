"""Any TensorFlow model -> Program. Importing this package does not import TensorFlow; opening a model does.

`loading` reads the protos, `selection` cuts out and checks the wanted nodes, and `variables` freezes what is not state.
Then, for each set of shapes, `specialize` leaves only what XLA can compile, and `bridge` turns that into StableHLO.
"""

from collections.abc import Iterable, Mapping, Sequence

from tfcompile_py.errors import ConfigError
from tfcompile_py.frontends.protocol import Description, Opening, Source
from tfcompile_py.frontends.tensorflow.recognition import recognises

__all__ = ["describe", "open_sources", "recognises"]


def open_sources(opening: Opening) -> Mapping[str, Source]:
    """Signatures share their weights, and a variable that any of them writes is state in all."""
    from tfcompile_py.frontends.config import read_config

    if opening.config is not None and opening.signatures:
        raise ConfigError("a Config and a signature both select what to compile; give only one")
    parts = opening.signatures or [None if opening.config is None else read_config(opening.config)]

    from tfcompile_py.frontends.tensorflow.loading import load_source
    from tfcompile_py.frontends.tensorflow.opening import open_parts

    loaded = load_source(opening.model, opening.tags, opening.checkpoint, opening.allow_code)
    sources = open_parts(loaded, parts, opening.limits, opening.variables_to_feed)
    return dict(zip(opening.signatures or [""], sources, strict=True))


def describe(opening: Opening, shapes: Mapping[str, Sequence[int]]) -> Iterable[Description]:
    """Unlike `open_sources`, it guesses the feeds and fetches if need be, and reports what cannot be compiled."""
    from tfcompile_py.frontends.config import read_config

    config = None if opening.config is None else read_config(opening.config)

    from tfcompile_py.frontends.tensorflow.inspection import describe_signatures
    from tfcompile_py.frontends.tensorflow.loading import load_source

    loaded = load_source(opening.model, opening.tags, opening.checkpoint, opening.allow_code)
    return describe_signatures(loaded, config, opening.signatures, shapes, opening.limits)
