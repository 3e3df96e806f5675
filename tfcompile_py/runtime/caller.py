"""The general way to call one signature: any arguments that can be made to fit, and a message for those that cannot."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcompile_py.artifacts.wording import describe_shape
from tfcompile_py.errors import InputError
from tfcompile_py.ir.lengths import with_sizes
from tfcompile_py.runtime import arguments, memory
from tfcompile_py.runtime.engine import Engine
from tfcompile_py.runtime.results import Results, results_type


class Caller:
    def __init__(self, engine: Engine, key: str) -> None:
        self._engine = engine
        routines = enumerate(engine.artifact.layout.routines)
        self.signatures = {index: routine.signature for index, routine in routines if routine.key == key}
        first = next(iter(self.signatures.values()))
        self._feeds = first.tensors
        self._takes_out = all(port.name != "out" for port in first.tensors)
        self.results_type = results_type(tuple(port.name for port in first.fetches))

    def __call__(self, /, *positional: Any, **named: Any) -> Results:
        out = named.pop("out", None) if self._takes_out else None
        values = zip(self._feeds, arguments.bind(self._feeds, positional, named), strict=True)
        feeds = [arguments.convert(value, port.dtype, f"feed {port.name!r}") for port, value in values]
        index, batch = self._select(feeds)
        ports = self.signatures[index].fetches
        given = [None] * len(ports) if out is None else arguments.given_outputs(ports, out)
        fetches: list[np.ndarray] = []
        for port, value in zip(ports, given, strict=True):
            shape = tuple(batch if size < 0 else size for size in port.shape)
            if value is None:
                fetches.append(memory.new_result(shape, port.dtype))
                continue
            fetch = arguments.check_output(value, port, shape)
            if any(np.may_share_memory(fetch, other) for other in fetches):
                raise InputError(f"out= for fetch {port.name!r} overlaps another buffer of out=")
            # Generated code uses its outputs as scratch space while it still reads its inputs.
            for place, (own, feed) in enumerate(zip(self._feeds, feeds, strict=True)):
                is_replaced = (
                    bool(port.replaces) and own.name == port.replaces and feed.ctypes.data == fetch.ctypes.data
                )
                feeds[place] = feed.copy() if np.may_share_memory(feed, fetch) and not is_replaced else feed
            fetches.append(fetch)
        if self.signatures[index].sizes:
            feeds = with_sizes(self.signatures[index], feeds)
        return self.results_type(self._engine.run(index, batch, feeds, fetches))

    def _select(self, feeds: Sequence[np.ndarray]) -> tuple[int, int]:
        """Return the routine that takes these shapes, and the batch."""
        for index, signature in self.signatures.items():
            outcome = arguments.match_shapes(signature.tensors, feeds)
            if isinstance(outcome, int):
                return index, outcome
        if len(self.signatures) > 1:
            offered = "; ".join(self._shapes(signature.tensors) for signature in self.signatures.values())
            outcome = f"the model was not compiled for {self._shapes(feeds)}. It takes: {offered}"
        raise InputError(f"{outcome}{self._batch_advice(feeds)}")

    def _batch_advice(self, feeds: Sequence[np.ndarray]) -> str:
        """Say something if the feeds would fit but for a first size that they share."""
        for index, signature in self.signatures.items():
            obstacle = "" if signature.sizes else self._engine.artifact.layout.routines[index].batch_obstacle
            wrong = [(p, x) for p, x in zip(signature.tensors, feeds, strict=True) if x.shape != p.shape]
            fits = all(x.ndim == len(p.shape) and x.shape[1:] == p.shape[1:] and -1 not in p.shape for p, x in wrong)
            if obstacle and fits and len(counts := {len(x) for _, x in wrong}) == 1 and 0 not in counts:
                return (
                    f". Its batch sizes are fixed because {obstacle}. Compile it again, and add {counts.pop()} to "
                    "--batch_sizes (batch_sizes= in Python)"
                )
        return ""

    def _shapes(self, tensors: Sequence[Any]) -> str:
        pairs = zip(self._feeds, tensors, strict=True)
        return ", ".join(f"{port.name!r} {describe_shape(tensor.shape)}" for port, tensor in pairs)
