"""A source whose programs come with their quantized parts in integer arithmetic."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfcompile_py.frontends.protocol import Dump, Source
from tfcompile_py.ir import Program
from tfcompile_py.passes.quantizing import to_integers


class Quantized:
    def __init__(self, source: Source) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def lower(self, shapes: Mapping[str, Sequence[int]] | None = None, dump: Dump | None = None) -> Program:
        return to_integers(self._source.lower(shapes, dump))
