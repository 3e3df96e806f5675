"""Turn a model of whole sequences into one that takes a chunk at each call."""

from tfcompile_py.errors import UnsupportedError
from tfcompile_py.frontends.protocol import Source
from tfcompile_py.options import Options


def streamed(source: Source, options: Options) -> Source:
    raise UnsupportedError("streams cannot be compiled yet; leave out --stream")
