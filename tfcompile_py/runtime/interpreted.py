"""Run an artifact's programs with something other than its object."""

from collections.abc import Callable, Sequence

import numpy as np

from tfcompile_py.abi import Routine
from tfcompile_py.artifacts.artifact import Artifact
from tfcompile_py.ir import lengths
from tfcompile_py.ir.program import Program
from tfcompile_py.runtime.engine import Engine, leading_part

# Maps the feeds and variables, and a source of random numbers, to the fetches and written variables.
Runner = Callable[[Sequence[np.ndarray], np.random.Generator | None], Sequence[np.ndarray]]


def _rows(routine: Routine, program: Program) -> int:
    pairs = zip(routine.signature.feeds, program.signature.feeds, strict=True)
    return next((compiled.shape[0] for port, compiled in pairs if -1 in port.shape), 1)


def _padded(rows: np.ndarray, count: int) -> np.ndarray:
    if len(rows) == count:
        return rows
    return np.concatenate([rows, np.zeros((count - len(rows), *rows.shape[1:]), rows.dtype)])


class ProgramEngine(Engine):
    def __init__(self, artifact: Artifact, backend: str, prepare: Callable[[Program], Runner], is_random: bool) -> None:
        super().__init__(artifact, backend)
        self._runners = [
            {_rows(routine, program): prepare(program) for program in programs}
            for routine, programs in zip(artifact.layout.routines, artifact.programs, strict=True)
        ]
        programs = [by_size[0] for by_size in artifact.programs]
        self._declared = {variable.name: variable for program in programs for variable in program.signature.variables}
        self.variables = {name: np.zeros(each.shape, each.dtype) for name, each in self._declared.items()}
        if is_random:
            self.random = np.zeros((), np.uint64)  # Counts the runs, each of which has a stream of its own.
        self.reset()

    def reset(self) -> None:
        for name, variable in self._declared.items():
            self.variables[name][...] = 0 if variable.initial is None else variable.initial
        if self.random is not None:
            self.random[...] = 0

    def _run_once(self, routine: Routine, runner: Runner, feeds: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        generator = None
        if self.random is not None:
            self.random += 1
            generator = np.random.default_rng(int(self.random))
        signature = routine.signature
        results = runner([*feeds, *(self.variables[variable.name] for variable in signature.variables)], generator)
        for variable, value in zip(signature.written, results[len(signature.fetches) :], strict=True):
            self.variables[variable.name][...] = value
        is_in_place = any(
            port.replaces for port in signature.fetches
        )  # A result may be a view of what another replaces.
        return [result.copy() if is_in_place else result for result in results[: len(signature.fetches)]]

    def run(
        self, index: int, batch: int, feeds: Sequence[np.ndarray], fetches: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        routine, runners = self.artifact.layout.routines[index], self._runners[index]
        signature, filled = routine.signature, list(fetches)
        feeds, start = lengths.padded(signature, feeds), 0
        # Even an empty batch runs once, for the fetches that do not have the batch.
        while start < max(batch, 1):
            size = min((size for size in runners if size >= batch - start), default=max(runners))
            rows = slice(start, start + size)
            ports = zip(signature.feeds, feeds, strict=True)
            piece = [_padded(feed[rows], size) if -1 in port.shape else feed for port, feed in ports]
            results = self._run_once(routine, runners[size], piece)
            for place, (port, result) in enumerate(zip(signature.fetches, results, strict=True)):
                if -1 in port.shape:
                    if port.bounded:
                        filled[place] = leading_part(fetches[place], (batch, *result.shape[1:]))
                    filled[place][rows] = result[: batch - start]
                else:
                    filled[place] = leading_part(fetches[place], result.shape) if port.bounded else fetches[place]
                    filled[place][...] = result
            start += size
        return filled
