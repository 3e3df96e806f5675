"""What a format has to provide, and all that the later stages know about it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tfcompile_py.ir.lengths import trimmed
from tfcompile_py.ir.program import Program
from tfcompile_py.ir.signature import Signature
from tfcompile_py.limits import Limits

Arrays = list[np.ndarray]
Dump = Callable[[str, str], None]  # Takes a file's name and its text.
_TRIAL_SIZE = 64  # For an open size other than the batch: large enough for most stacks of strided convolutions.


@dataclass(frozen=True)
class Opening:
    """A model, and the options that say which part of it is wanted."""

    model: Any  # A Path, or a model in memory.
    config: Any = None
    signatures: tuple[str, ...] = ()
    tags: tuple[str, ...] | None = None
    checkpoint: Path | None = None
    variables_to_feed: tuple[str, ...] | str = ()
    limits: Limits = field(default_factory=Limits)
    allow_code: bool = False  # Whether Python code that is stored in the model's file may run.


@dataclass(frozen=True)
class RowProof:
    """Whether, in a batch of any size, each row of the fetches follows from the same row of the feeds alone."""

    obstacle: str | None  # Why not, with the node's name. It reads after "because".
    has_rows: tuple[bool, ...] = ()  # For each fetch: the batch is its first dimension, or else it has no part in it.
    landmarks: tuple[int, ...] = ()  # Numbers that the model compares the batch size with.


@dataclass(frozen=True)
class Description:
    """What `inspect` shows of one signature."""

    tables: Mapping[str, Sequence[Sequence[str]]]  # By title.
    op_counts: Counter[str]
    parameters: int
    program: Program | None
    assumed: Mapping[str, tuple[int, ...]]  # The shapes that were made up to lower it.
    obstacle: str = ""  # Why there is no program.
    notes: Sequence[str] = ()
    starter_config: str | None = None  # As text, if the format takes a Config.


def trial_shape(shape: Sequence[int | None]) -> tuple[int, ...]:
    """Make up the sizes that are open, for a Description."""
    return tuple(n if n is not None and n >= 0 else _TRIAL_SIZE if axis else 1 for axis, n in enumerate(shape))


class Judge(Protocol):
    """The source framework, running the model as it came. Its arguments are the feeds, then the variables.

    It may also have `slack(arguments) -> list[float]`: for each result, the relative error that is no fault.
    """

    def answer(self, arguments: Arrays) -> Arrays:
        """The fetches, then the written variables. Raises GraphError for arguments that the framework refuses."""
        ...

    def observe(self, arguments: Arrays) -> Mapping[str, Arrays]:
        """The outputs of each node that can be watched, under the names that ops have as their `location`."""
        ...


@dataclass(frozen=True)
class AtLiveSizes:
    """The judge of a program with named sizes, for a framework that is started at fixed shapes."""

    signature: Signature
    start: Callable[[Mapping[str, Sequence[int]]], Judge]

    def _started(self, arguments: Arrays) -> tuple[Judge, Arrays]:
        dense = trimmed(self.signature, arguments)
        return self.start({port.name: x.shape for port, x in zip(self.signature.tensors, dense, strict=False)}), dense

    def answer(self, arguments: Arrays) -> Arrays:
        judge, dense = self._started(arguments)
        return judge.answer(dense)

    def slack(self, arguments: Arrays) -> list[float]:
        judge, dense = self._started(arguments)
        results = len(self.signature.fetches) + len(self.signature.written)
        return judge.slack(dense) if hasattr(judge, "slack") else [0.0] * results

    def observe(self, arguments: Arrays) -> Mapping[str, Arrays]:
        return {}  # Its tensors cannot be matched with padded ones.


class Source(Protocol):
    """One signature of a model, ready to be lowered at any shapes, in which a size may be `Named`.

    It may also have `prove_rows(shapes) -> RowProof`, where a first size of -1 is the batch. Without that, the model is
    compiled for fixed batch sizes only.
    """

    @property
    def judge_name(self) -> str: ...

    @property
    def open_shapes(self) -> Mapping[str, tuple[int, ...]]:
        """The shapes, with -1 for a size that is left open, of the feeds that need one before they can be lowered."""
        ...

    def feed_name(self, key: str) -> str:
        """The name of the feed that a user means. Raises ConfigError if there is none."""
        ...

    def lower(self, shapes: Mapping[str, Sequence[int]] | None = None, dump: Dump | None = None) -> Program: ...

    def judge(self, program: Program) -> AbstractContextManager[Judge]:
        """Start the framework at the shapes of a program that `lower` gave."""
        ...

    def customary_feeds(self) -> dict[int, np.ndarray]:
        """Values, by position, for feeds that must not be drawn at random."""
        ...


class FrontEnd(Protocol):
    """A package that reads one format. Importing it, and `recognises`, load no framework.

    It may also have `describe(opening, shapes) -> Iterable[Description]`. Without that, `inspect` shows the programs.
    """

    def recognises(self, model: Any) -> bool:
        """Whether the contents of a file, or an object in memory, are in this format."""
        ...

    def open_sources(self, opening: Opening) -> Mapping[str, Source]:
        """A source for each signature that is asked for, by its key; the key is "" if none is."""
        ...
