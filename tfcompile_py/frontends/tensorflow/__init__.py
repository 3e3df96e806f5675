"""Any TensorFlow model -> Program. Importing this package does not import TensorFlow; opening a model does.

`loading` reads the protos, `selection` cuts out and checks the wanted nodes, and `variables` freezes what is not state.
Then, for each set of shapes, `specialize` leaves only what XLA can compile, and `bridge` turns that into StableHLO.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tfcompile_py.errors import ConfigError
from tfcompile_py.limits import Limits

if TYPE_CHECKING:
    from tfcompile_py.frontends.tensorflow.source_model import SourceModel

_DEFAULT_LIMITS = Limits()


def open_model(
    source: Any,
    config: Any = None,
    *,
    signature: str | None = None,
    tags: Sequence[str] | str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    limits: Limits = _DEFAULT_LIMITS,
    variables_to_feed: Sequence[str] | str = (),
) -> "SourceModel":
    """Select part of a model by a Config or a signature. `variables_to_feed`, names or "all", are never frozen."""
    from tfcompile_py.frontends.config import read_config

    if config is not None and signature is not None:
        raise ConfigError("a Config and a signature both select what to compile; give only one")
    part = signature if config is None else read_config(config)

    from tfcompile_py.frontends.tensorflow.loading import load_source
    from tfcompile_py.frontends.tensorflow.opening import open_parts

    return open_parts(load_source(source, tags, checkpoint), [part], limits, variables_to_feed)[0]


def open_signatures(
    source: Any,
    signatures: Sequence[str],
    *,
    tags: Sequence[str] | str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    limits: Limits = _DEFAULT_LIMITS,
) -> dict[str, "SourceModel"]:
    """Open several signatures with the same weights. A variable that any of them writes is state in all."""
    from tfcompile_py.frontends.tensorflow.loading import load_source
    from tfcompile_py.frontends.tensorflow.opening import open_parts

    return dict(zip(signatures, open_parts(load_source(source, tags, checkpoint), signatures, limits), strict=True))
