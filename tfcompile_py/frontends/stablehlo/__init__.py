"""StableHLO modules and `jax.export` artifacts as models."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np

from tfcompile_py.errors import ConfigError
from tfcompile_py.frontends.protocol import Arrays, AtLiveSizes, Dump, Judge, Opening, RowProof, Source
from tfcompile_py.frontends.stablehlo.modules import as_export, as_module, open_module
from tfcompile_py.frontends.stablehlo.modules import is_module as recognises
from tfcompile_py.ir.program import Program

__all__ = ["open_sources", "recognises"]


def open_sources(opening: Opening) -> Mapping[str, Source]:
    for name in ("config", "signatures", "tags", "checkpoint"):
        if getattr(opening, name):
            raise ConfigError(f"a StableHLO module fixes its own arguments and results, so it takes no {name}")
    return {"": _Module(opening)}


@dataclass(frozen=True)
class _Module:
    """It is read again for each set of shapes, which is when they are checked."""

    opening: Opening
    judge_name = "jaxlib"

    @property
    def open_shapes(self) -> dict[str, tuple[int, ...]]:
        return {}

    def feed_name(self, key: str) -> str:
        return key

    def lower(self, shapes: Mapping[str, Sequence[int]] | None = None, dump: Dump | None = None) -> Program:
        return open_module(self.opening.model, shapes, self.opening.limits)

    def prove_rows(self, shapes: Mapping[str, Sequence[int]]) -> RowProof:
        from tfcompile_py.frontends.stablehlo.rows import prove_rows

        if (exported := as_export(self.opening.model)) is None:
            return RowProof("the module has fixed shapes")
        return prove_rows(exported, shapes, self.opening.limits)

    def judge(self, program: Program) -> AbstractContextManager[Judge]:
        from tfcompile_py.frontends.stablehlo import jaxlib_runner

        if not program.signature.sizes:
            return nullcontext(_Jaxlib(jaxlib_runner.load(program)))
        return nullcontext(
            AtLiveSizes(program.signature, lambda shapes: _Jaxlib(jaxlib_runner.load(self._refined(shapes))))
        )

    def _refined(self, shapes: Mapping[str, Sequence[int]]) -> Program:
        from tfcompile_py.frontends.stablehlo.open_sizes import refined

        if as_export(self.opening.model) is not None:
            return self.lower(shapes)
        return open_module(refined(as_module(self.opening.model), [*shapes.values()]), limits=self.opening.limits)

    def customary_feeds(self) -> dict[int, np.ndarray]:
        return {}


@dataclass(frozen=True)
class _Jaxlib:
    run: Callable[[Arrays], Arrays]

    def answer(self, arguments: Arrays) -> Arrays:
        return self.run(arguments)

    def observe(self, arguments: Arrays) -> dict[str, Arrays]:
        return {}
