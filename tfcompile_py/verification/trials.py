"""Choose the calls to check, and get the reference's answer to each."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from tfcompile_py.errors import GraphError
from tfcompile_py.frontends.protocol import Arrays, Judge, Source
from tfcompile_py.interpreter.sampling import sample_arguments
from tfcompile_py.ir import Program, lengths
from tfcompile_py.ir.dataflow import dependents
from tfcompile_py.ir.signature import Signature
from tfcompile_py.runtime import array_files
from tfcompile_py.variants.lowering import Variant
from tfcompile_py.variants.quantized import QuantizedSource
from tfcompile_py.variants.streams import Streamed
from tfcompile_py.verification.streams import Joined, whole_sequences

_CALLS_WITH_STATE = 3
_MOST_LANDMARK_BYTES = (
    256 << 20
)  # In any one tensor, for a batch that is tried only because the model mentions its size.


@dataclass(frozen=True)
class Trial:
    key: str  # The signature.
    program: Program  # For exactly the shapes of the arguments.
    arguments: Arrays  # The feeds, then the variables.
    expected: Arrays  # The fetches, then the written variables.
    inner: Callable[[], Mapping[str, Arrays]]  # The outputs of each node that can be watched.
    slack: Callable[[], Sequence[float]]  # For each result, the relative error that the judge itself leaves open.
    stream: Joined | None = None  # If the arguments are whole sequences, which `program` takes apart into chunks.


def named_inputs(inputs: Any) -> Mapping[str, Any]:
    """From a file, a mapping, a sequence in feed order, or one array."""
    if isinstance(inputs, str | os.PathLike):
        return array_files.read_arrays(inputs)
    if isinstance(inputs, Mapping):
        return inputs
    return {
        f"arr_{index}": value for index, value in enumerate(inputs if isinstance(inputs, list | tuple) else [inputs])
    }


def make_trials(variants: Sequence[Variant], inputs: Mapping[str, Any] | None, seed: int) -> Iterator[Trial]:
    """Every compiled shape on seeded feeds, or else every signature that takes `inputs`."""
    generator = np.random.default_rng(seed)
    if any(port.stream_axis is not None for port in variants[0].routine.signature.feeds):
        yield _stream_trial(variants[0], inputs, generator)
        return
    calls: list[tuple[int, int, Arrays]] = (
        [(index, batch, []) for index, variant in enumerate(variants) for batch in _batches(variant)]
        if inputs is None
        else array_files.fitting([variant.routine for variant in variants], inputs)
    )
    for index, batch, feeds in calls:
        variant = variants[index]
        assert variant.source
        program = _program_for(variant.source, variant, batch)
        with variant.source.judge(program) as judge:
            answer = partial(_trial, judge, variant.routine.key, program)
            for given in _with_lengths(program.signature, feeds, generator):
                fixed = variant.source.customary_feeds() | given
                for _ in range(_CALLS_WITH_STATE if program.signature.written else 1):
                    trial = _first_accepted(answer, sample_arguments(program, generator, fixed))
                    yield trial
                    fixed |= _state_after(trial)


def _with_lengths(signature: Signature, feeds: Arrays, generator: np.random.Generator) -> list[dict[int, np.ndarray]]:
    """By position, the feeds that each call is given. Named sizes are tried at their bounds and below."""
    if feeds or not signature.sizes:
        return [dict(enumerate(lengths.padded(signature, lengths.with_sizes(signature, feeds)) if feeds else []))]
    bounds = np.array([port.bound for port in signature.sizes], np.int32)
    choices = (bounds, bounds - 1, generator.integers(bounds // 2, bounds, dtype=np.int32))
    return [{index: np.array(size) for index, size in enumerate(sizes, len(signature.tensors))} for sizes in choices]


def _stream_trial(variant: Variant, inputs: Mapping[str, Any] | None, generator: np.random.Generator) -> Trial:
    """The judge takes whole sequences, and the stream takes them chunk by chunk."""
    source = variant.source.plain.source if isinstance(variant.source, QuantizedSource) else variant.source
    assert isinstance(source, Streamed)
    joined, feeds = whole_sequences(source, variant.programs[0], inputs)
    candidates = sample_arguments(joined.whole, generator, source.customary_feeds() | dict(enumerate(feeds)))
    with source.judge(joined.whole) as judge:
        trial = _first_accepted(partial(_trial, judge, variant.routine.key, joined.program()), candidates)
    # The framework's inner tensors cannot be matched with chunks.
    return replace(trial, expected=joined.trimmed(trial.expected), inner=dict, stream=joined)


def _batches(variant: Variant) -> list[int]:
    """The compiled sizes, one that has to be put together from them, and those around each landmark."""
    if not (sizes := variant.routine.batch_sizes):
        return [1]
    body = variant.programs[0].body
    row_bytes = max(value.type.nbytes for value in dependents(body, body.arguments)) / sizes[0]
    around = [size for mark in variant.landmarks for size in (mark - 1, mark, mark + 1)]
    fitting = [size for size in around if size > 0 and size * max(row_bytes, 1) <= _MOST_LANDMARK_BYTES]
    return list(dict.fromkeys([*sizes, sizes[:2][-1] + 3, *fitting]))


def _program_for(source: Source, variant: Variant, batch: int) -> Program:
    sizes = variant.routine.batch_sizes or (batch,)
    if batch in sizes:
        return variant.programs[sizes.index(batch)]
    return source.lower(lengths.shapes_for(variant.routine.signature, batch))


def _trial(judge: Judge, key: str, program: Program, arguments: Arrays) -> Trial:
    expected = judge.answer(arguments)
    slack = partial(getattr(judge, "slack", lambda _: [0.0] * len(expected)), arguments)
    return Trial(key, program, arguments, expected, cache(lambda: judge.observe(arguments)), slack)


def _first_accepted(answer: Callable[[Arrays], Trial], candidates: Iterator[Arrays]) -> Trial:
    """TensorFlow checks more than the program shows, such as the order of segment ids. A NaN from it judges nothing."""
    refusals, with_nan = [], None
    for arguments in candidates:
        try:
            trial = answer(arguments)
        except GraphError as refusal:
            refusals.append(refusal)
            continue
        if not any(np.isnan(result).any() for result in trial.expected):
            return trial
        with_nan = with_nan or trial
    if with_nan:
        return with_nan
    raise GraphError(
        f"{refusals[0]}\nIf the inputs are the cause, give suitable ones with --inputs (inputs= in Python)."
    )


def _state_after(trial: Trial) -> dict[int, np.ndarray]:
    signature = trial.program.signature
    written = iter(trial.expected[len(signature.fetches) :])
    variables = enumerate(signature.variables, len(signature.feeds))
    return {index: trial.arguments[index] if variable.readonly else next(written) for index, variable in variables}
