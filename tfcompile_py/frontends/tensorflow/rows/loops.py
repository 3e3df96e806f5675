"""Find what holds for a loop's variables in every iteration, and whether all batches give a row the same iterations.

The number of iterations may depend on the batch in two ways: the loop visits each row once, as `map_fn` does; or it
runs until the longest row ends and leaves the others as they are, as `dynamic_rnn` does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfcompile_py.frontends.rows import MIXES, PLACED, SIZED, Flaw
from tfcompile_py.frontends.tensorflow.rows.calls import Call, Notes
from tfcompile_py.frontends.tensorflow.rows.facts import BATCH, Fact, Items, Tensor, is_shared, join, outline
from tfcompile_py.frontends.tensorflow.rows.lists import Cursor, RowWritten

Run = Callable[[Sequence[Fact]], list[Fact]]
_MOST_UNROLLED = 512


@dataclass(frozen=True)
class _Longest(Flaw):
    """The lesser of something that is no less than any of the lengths, and something that all batches share."""

    lengths: Tensor


@dataclass(frozen=True)
class _UntilLongest(Flaw):
    """`counter < longest`, and perhaps a condition that all batches share."""

    counter: Tensor
    lengths: Tensor


@dataclass(frozen=True)
class _WithinBatch(Flaw):
    """Each of the counters is less than the batch."""

    counters: tuple[Tensor, ...]


def bound(call: Call) -> list[Fact] | None:
    """Follow the ops that make up such a loop's condition."""
    if call.op not in ("Max", "Maximum", "Minimum", "Less", "Greater", "LogicalAnd"):
        return None
    first, second = call.inputs[:: -1 if call.op == "Greater" else 1]
    if call.op == "Max":
        is_of_rows = isinstance(first, Tensor) and first.rows and isinstance(second, Tensor) and second.is_known
        if is_of_rows and call.input_types[0].is_integer and len(set(call.axes(1, call.rank()))) == call.rank():
            return [_Longest(call.blame(MIXES).reason, first)]
    elif call.op in ("Less", "Greater"):
        if _is_shared_scalar(first) and isinstance(second, _Longest):
            return [_UntilLongest(second.reason, first, second.lengths)]
        is_batch = isinstance(second, Tensor) and second.shape == () and second.table.item() == BATCH
        if _is_shared_scalar(first) and not first.is_known and is_batch:
            return [_WithinBatch(call.blame(SIZED).reason, (first,))]
    elif call.op == "LogicalAnd" and isinstance(first, _WithinBatch) and isinstance(second, _WithinBatch):
        return [replace(first, counters=first.counters + second.counters)]
    else:
        for fact, other in (first, second), (second, first):
            if isinstance(fact, _UntilLongest if call.op == "LogicalAnd" else _Longest) and _is_shared_scalar(other):
                return [replace(fact)]
    return None


def _is_shared_scalar(fact: Fact) -> bool:
    return isinstance(fact, Tensor) and fact.shape == () and is_shared(fact)


def why_not_shared(decider: Fact, subject: str) -> Flaw | None:
    """Why a condition may not be the same for all batches."""
    if isinstance(decider, Flaw):
        return Flaw(decider.reason)
    if isinstance(decider, Tensor) and not is_shared(decider):
        return decider.flaw or Flaw(f"{subject} {MIXES if decider.rows else SIZED}")
    return None


@dataclass(frozen=True)
class Loop:
    subject: str
    condition: Run
    body: Run
    notes: Notes

    def run(self, inputs: Sequence[Fact]) -> list[Fact]:
        open_shapes = self.notes.open_shapes
        state, results = self._settle(inputs)
        (goes_on,) = self.condition(state)
        if (flaw := why_not_shared(goes_on, self.subject)) is None:
            return (self.notes.open_shapes > open_shapes and self._unroll(inputs)) or state
        counters = [old for old, new in zip(state, results, strict=True) if getattr(new, "follows", None) is old]
        finals: Sequence[Fact | None] = [None] * len(state)
        if isinstance(goes_on, _WithinBatch):
            pairs = zip(inputs, state, strict=True)
            from_zero = [old for first, old in pairs if old in counters and getattr(first, "uniform", None) == 0]
            if all(counter in from_zero for counter in goes_on.counters):
                finals = self._row_by_row(inputs, state, from_zero)
        elif isinstance(goes_on, _UntilLongest) and goes_on.counter in counters:
            finals = self._until_longest(inputs, state, results, goes_on)
        return [old if old is first else final or flaw for first, old, final in zip(inputs, state, finals, strict=True)]

    def _settle(self, inputs: Sequence[Fact]) -> tuple[list[Fact], list[Fact]]:
        """Weaken the facts until an iteration keeps them. A variable that never changes keeps its very fact."""
        state = list(inputs)
        while True:
            results, before = self.body(state), list(state)
            for position, (first, old, new) in enumerate(zip(inputs, before, results, strict=True)):
                if new is not old:
                    joined = join(old, new, self.subject)
                    if old is first or outline(joined) != outline(old):
                        state[position] = joined
                        self.notes.open_shapes += getattr(joined, "shape", ()) != getattr(old, "shape", ())
            if all(old is new for old, new in zip(before, state, strict=True)):
                return state, results

    def _unroll(self, inputs: Sequence[Fact]) -> list[Fact] | None:
        """Keep the sizes that change from one iteration to the next, if it is known how many there are."""
        state = list(inputs)
        for _ in range(_MOST_UNROLLED):
            (goes_on,) = self.condition(state)
            if not isinstance(goes_on, Tensor) or goes_on.shape != () or not goes_on.is_known:
                break
            if not goes_on.uniform:
                return state
            state = self.body(state)
        return None

    def _row_by_row(self, inputs: Sequence[Fact], state: Sequence[Fact], counters: list[Any]) -> list[Fact | None]:
        """In the body, one row's item counts as shared. Only the lists that take the results keep anything of it."""
        carried, cursor = Flaw(f"{self.subject} {MIXES}"), Cursor(f"{self.subject} {PLACED}")
        arguments: list[Fact] = []
        for first, old in zip(inputs, state, strict=True):
            if isinstance(first, Items) and first.length == BATCH and old is not first:
                arguments.append(replace(first))
            else:
                arguments.append(old if old is first else cursor if old in counters else carried)
        results = self.body(arguments)
        finals: list[Fact | None] = []
        for argument, result in zip(arguments, results, strict=True):
            if isinstance(result, RowWritten) and result.before is argument and result.cursor is cursor:
                finals.append(Items(result.item, BATCH))
            elif isinstance(argument, Items) and argument.length == BATCH and argument not in inputs:
                # Any other change to such a list could have reached a later row.
                return [Flaw(result.reason) if isinstance(result, Flaw) else carried] * len(inputs)
            else:
                finals.append(None)
        return finals

    def _until_longest(
        self, inputs: Sequence[Fact], state: Sequence[Fact], results: Sequence[Fact], until: _UntilLongest
    ) -> list[Fact | None]:
        """A variable is right if the iterations after a row's end leave it alone, or put zeros where nothing was."""
        if any(old is until.lengths and old is not first for first, old in zip(inputs, state, strict=True)):
            return [None] * len(state)
        self.notes.ended.append((until.counter, until.lengths))
        idle = self.body(state)
        self.notes.ended.pop()

        def written_at_counter(old: Fact, new: Fact) -> Tensor | None:
            if not isinstance(new, Items) or not new.wrote or not isinstance(new.length, int):
                return None
            return new.wrote[2] if new.wrote[0] is old and new.wrote[1] is until.counter else None

        def stays(first: Fact, old: Fact, new: Fact, after_end: Fact) -> bool:
            if after_end is old:
                return True
            item = written_at_counter(old, new) and written_at_counter(old, after_end)
            return isinstance(first, Items) and not first.item and item is not None and item.uniform == 0

        return [facts[1] if stays(*facts) else None for facts in zip(inputs, state, results, idle, strict=True)]
