"""A SourceModel that can also prove its rows independent."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfcompile_py.frontends.protocol import RowProof
from tfcompile_py.frontends.tensorflow import rows
from tfcompile_py.frontends.tensorflow.source_model import SourceModel
from tfcompile_py.host.xla_flags import xla_flags_hidden


class WithProof:
    def __init__(self, model: SourceModel) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    @xla_flags_hidden()
    def prove_rows(self, shapes: Mapping[str, Sequence[int]]) -> RowProof:
        given = [shapes.get(feed.name, feed.shape or ()) for feed in self.feeds]
        return rows.prove_rows(self._frozen, given, [fetch.name for fetch in self.fetches])
