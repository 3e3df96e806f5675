"""Make each trial on the interpreter and on the native code, and explain the first mismatch."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcompile_py import interpreter, pipeline
from tfcompile_py.abi import Routine
from tfcompile_py.errors import ConfigError, Error, TargetError
from tfcompile_py.host.progress import stage
from tfcompile_py.interpreter import measures
from tfcompile_py.ir import Op, Program, Value
from tfcompile_py.ir.dataflow import dependents
from tfcompile_py.ir.dtypes import is_inexact
from tfcompile_py.ir.lengths import trimmed
from tfcompile_py.options import Options
from tfcompile_py.runtime import array_files, backends
from tfcompile_py.runtime.model import Model
from tfcompile_py.variants.lowering import Variant
from tfcompile_py.variants.quantized import QuantizedSource
from tfcompile_py.verification import locate, rounding
from tfcompile_py.verification.bisection import Bisection
from tfcompile_py.verification.quantizing import Losses
from tfcompile_py.verification.report import Comparison, Diagnosis, Report
from tfcompile_py.verification.trials import Arrays, Trial, make_trials, named_inputs

_BACKENDS = {"numpy": "the interpreter", "native": "the native code"}


def verify(options: Options, inputs: Any = None, seed: int = 0, tolerance: float | None = None) -> Report:
    """`inputs` is an .npz file, a mapping from feed names or a list in feed order; without it, feeds are drawn."""
    if tolerance is not None and not 0 <= tolerance < np.inf:
        raise ConfigError(f"the tolerance must be a number from 0 up, such as 1e-3, not {tolerance}")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ConfigError(f"the seed must be a whole number from 0 up, not {seed!r}")
    given = None if inputs is None else named_inputs(inputs)
    variants = array_files.with_shapes_of(given or {}, options, pipeline.lower)
    checker = _Checker(options, variants, tolerance)
    if given is None and len(variants) == 1 and (samples := getattr(variants[0].source, "samples", None)):
        given = named_inputs(samples[0])  # Seeded inputs would leave the calibrated ranges.
        inputs_used = "the first calibration sample"
    else:
        inputs_used = f"inputs of seed {seed}" if given is None else "the given inputs"
    with stage("Comparing"):
        for trial in make_trials(variants, given, seed):
            checker.check(trial)
    calls = f"{checker.calls} call{'s' * (checker.calls != 1)}"
    found = tuple(checker.worst.values()), checker.diagnosis, tuple(checker.with_nan)
    return Report(
        checker.reference, f"{calls} with {inputs_used}", *found, checker.losses.loss if checker.losses else None
    )


def _start(options: Options, variants: Sequence[Variant]) -> Model:
    artifact = pipeline.build(options, variants)
    if obstacle := backends.why_foreign(artifact):
        raise TargetError(f"{obstacle}. Verify it for this machine, and compile it with --selftest for the target")
    return Model(backends.start(artifact, "native"))


class _Checker:
    def __init__(self, options: Options, variants: Sequence[Variant], tolerance: float | None) -> None:
        self._options = options
        self._tolerance = tolerance
        self._native = _start(options, variants)
        self._several_signatures = len({variant.routine.key for variant in variants}) > 1
        self.reference = next(variant.source.judge_name for variant in variants if variant.source)
        self._sources = {variant.routine.key: variant.source for variant in variants}
        self.losses = Losses() if options.weight_type or options.activation_type else None
        if self.losses and tolerance is None:
            self.reference = "the interpreter"
        self.calls = 0
        self.worst: dict[tuple[str, str], Comparison] = {}
        self.diagnosis: Diagnosis | None = None
        self.with_nan: dict[str, None] = {}

    def check(self, trial: Trial) -> None:
        self.calls += trial.stream.calls if trial.stream else 1
        program, slack = trial.program, list(trial.slack())
        if self._tolerance is not None:
            slack = [0.0 if is_inexact(want.dtype) else x for want, x in zip(trial.expected, slack, strict=True)]
        if self.losses and isinstance(source := self._sources[trial.key], QuantizedSource):
            rejudged, lost = self.losses.rejudged(trial, source, self._names(trial))
            if self._tolerance is None:
                # Where floats feed integers, the last bit of one can move the other a step, as quantizing itself does.
                trial, slack = rejudged, [2 * error * bool(self._options.activation_type) for error in lost]
        draws: list[Value] = []

        def note_draws(op: Op, operands: Arrays, results: Arrays) -> Arrays:
            draws.extend(op.results if op.name == "rng" else ())
            return results

        outcomes = {"numpy": interpreter.run(program, trial.arguments, watch=note_draws), "native": self._call(trial)}
        # Dropout in a branch that is not taken leaves nothing to chance.
        random = dependents(program.body, draws)
        tolerance_of = measures.Tolerances(program, self._tolerance)
        for index, (name, value, want) in enumerate(
            zip(self._names(trial), program.body.results, trial.expected, strict=True)
        ):
            if np.isnan(want).any():
                self.with_nan[name] = None
            for backend, results in outcomes.items():
                got = measures.excused(results[index], want)
                errors = measures.largest_errors(got, want)
                comparison = Comparison(name, str(value.type), backend, *errors, max(tolerance_of(value), slack[index]))
                same_type = got.dtype == want.dtype and (got.shape == want.shape or bool(value.type.bounded))
                if not comparison.ok and value in random and same_type:
                    comparison = dataclasses.replace(comparison, random=True)
                earlier = self.worst.get((name, backend), comparison)
                self.worst[name, backend] = max(earlier, comparison, key=lambda each: (not each.ok, each.relative))
                if not comparison.ok and not self.diagnosis:
                    self.diagnosis = self._diagnose(trial, index, comparison, got)

    def _names(self, trial: Trial) -> list[str]:
        signature = trial.program.signature
        names = [port.name for port in signature.fetches] + [f"variable {each.name}" for each in signature.written]
        return [f"{trial.key}: {name}" for name in names] if self._several_signatures else names

    def _call(self, trial: Trial) -> Arrays:
        model, signature = self._native.signatures[trial.key], trial.program.signature
        model.reset()
        state = zip(signature.variables, trial.arguments[len(signature.feeds) :], strict=True)
        model.state.update({variable.name: value for variable, value in state if value is not variable.initial})
        feeds = trimmed(signature, trial.arguments)[: len(signature.tensors)]
        fetches = trial.stream.call(model, feeds) if trial.stream else model(*feeds)
        return [*fetches, *(model.state[variable.name] for variable in signature.written)]

    def _diagnose(self, trial: Trial, index: int, comparison: Comparison, got: np.ndarray) -> Diagnosis:
        want = trial.expected[index]
        lines = [f"MISMATCH: {_BACKENDS[comparison.backend]} differs from {self.reference} in {comparison.name!r}: "]
        lines[0] += f"{_worst_element(got, want)}."
        try:
            culprit = self._find_culprit(trial, index, comparison.backend)
            lines += _describe(culprit)
        except Error as error:
            culprit = None
            lines.append(f"The search for the first node that differs failed: {error}")
        by_rounding = rounding.explains(trial.program, trial.arguments, index, got, want, comparison.tolerance)
        lines.append(
            "Rounding explains it: the result moves as far when a 64-bit run is given rounding errors of the model's "
            "own precision. If that is acceptable, raise --tolerance."
            if by_rounding
            else "Rounding does not explain it. Unless an input is invalid, this is a bug in tfcompile-py."
        )
        return Diagnosis(comparison.backend, (culprit.node or None) if culprit else None, by_rounding, "\n".join(lines))

    def _find_culprit(self, trial: Trial, index: int, backend: str) -> locate.Culprit | None:
        program, result = trial.program, trial.program.body.results[index]
        if backend == "numpy":
            tolerance_of = measures.Tolerances(program, self._tolerance)
            return locate.against_judge(program, trial.arguments, result, trial.inner(), tolerance_of)
        bisection = Bisection(self._compile_part, self._tolerance, self._options.winograd)
        # With the other results, the fetch is compiled as it was; without them, only its own nodes are suspects.
        alone = dataclasses.replace(program.body, results=[result])
        return bisection.search(alone, [trial.arguments]) or bisection.search(program.body, [trial.arguments])

    def _compile_part(self, program: Program) -> Model:
        options = dataclasses.replace(self._options, selftest=False, dump_dir=None)
        return _start(options, [Variant(Routine("", f"{options.prefix}_run", program.signature), (program,))])


def _worst_element(got: np.ndarray, want: np.ndarray) -> str:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"it is {got.dtype.name}{list(got.shape)} instead of {want.dtype.name}{list(want.shape)}"
    index = np.unravel_index(np.argmax(measures.distance(got, want)), got.shape)
    return f"{f'element {list(map(int, index))}' if index else 'it'} is {got[index]!s} instead of {want[index]!s}"


def _describe(culprit: locate.Culprit | None) -> list[str]:
    if culprit is None:
        return ["No single node could be blamed: none that could be checked by itself differs."]
    op = culprit.op
    subject = f"node that differs is {culprit.node!r}" if culprit.node else "op that differs has no name"
    return [f"The first {subject} ({op.name}, {op.results[0].type}). {culprit.remark}".rstrip()]
