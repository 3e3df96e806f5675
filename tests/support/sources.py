"""Open a model through its front end, without compiling it."""

from pathlib import Path

from tfcompile_py.frontends.formats import front_end_for
from tfcompile_py.frontends.protocol import Opening


def open_signatures(model, signatures, config=None, **options):
    model = Path(model) if isinstance(model, str) else model
    return front_end_for(model).open_sources(Opening(model, config, tuple(signatures), **options))


def open_model(model, config=None, signature=None, **options):
    (source,) = open_signatures(model, [signature] if signature else [], config, **options).values()
    return source
