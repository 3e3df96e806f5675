"""Quantize each variant's programs as the options ask, and put what is quantized into integer arithmetic."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tfcompile_py.errors import ConfigError
from tfcompile_py.frontends.protocol import Arrays, Dump, Judge
from tfcompile_py.ir import Program, lengths
from tfcompile_py.options import Options
from tfcompile_py.passes.quantizing import Recipe, is_quantized, quantize_program, to_integers
from tfcompile_py.passes.quantizing.quantizer import matches
from tfcompile_py.target import resolve_targets
from tfcompile_py.variants.lowering import Variant


def quantize_variants(
    variants: Sequence[Variant], options: Options, samples: Sequence[Sequence[Arrays]] | None
) -> list[Variant]:
    """`samples` are those that fit each variant."""
    _check_patterns(variants, options.keep_float)
    finished = []
    for index, variant in enumerate(variants):
        source = QuantizedSource(variant, options, samples[index] if samples else ())
        finished.append(replace(variant, programs=tuple(map(source.finish, variant.programs)), source=source))
    return finished


def in_integers(program: Program, options: Options, rounds_biases: bool = False) -> Program:
    if not is_quantized(program):
        return program
    target = resolve_targets(options.target_triple, options.target_cpu, options.target_features)[0]
    return to_integers(program, np.uint8 if target.architecture == "x86_64" else np.int8, rounds_biases)


def _check_patterns(variants: Sequence[Variant], patterns: Sequence[str]) -> None:
    ops = [op for variant in variants for op in variant.programs[0].body.walk()] if patterns else []
    nodes = {op.location for op in ops}
    for pattern in patterns:
        if not any(matches(node, pattern) for node in nodes):
            layers = list(dict.fromkeys(op.location for op in ops if op.name in ("dot_general", "convolution")))
            near = difflib.get_close_matches(pattern, layers, 5, cutoff=0)
            raise ConfigError(
                f"keep_float {pattern!r} matches no node. The nearest layers are: {', '.join(near) or 'none'}"
            )


@dataclass(frozen=True)
class QuantizedSource:
    """The source of a variant, whose programs at further shapes are quantized in the same way."""

    plain: Variant
    options: Options
    samples: Sequence[Arrays]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.plain.source, name)

    @cached_property
    def recipe(self) -> Recipe | None:
        weight_type = self.options.weight_type or self.options.activation_type
        return Recipe(weight_type, bool(self.options.activation_type), self.options.keep_float) if weight_type else None

    def lower(self, shapes: Mapping[str, Sequence[int]] | None = None, dump: Dump | None = None) -> Program:
        assert self.plain.source
        return self.finish(self.plain.source.lower(shapes, dump))

    def unquantized(self, program: Program) -> Program:
        assert self.plain.source
        feeds = program.signature.feeds
        same = (each for each in self.plain.programs if each.signature.feeds == feeds)
        return next(same, None) or self.plain.source.lower(lengths.shapes_for(program.signature))

    def judge(self, program: Program) -> AbstractContextManager[Judge]:
        assert self.plain.source
        return self.plain.source.judge(self.unquantized(program) if self.recipe else program)

    def finish(self, program: Program) -> Program:
        if recipe := self.recipe:
            program = quantize_program(program, recipe, self.feeds_for(program))
        return in_integers(program, self.options, recipe is not None)

    def feeds_for(self, program: Program) -> Iterator[Arrays]:
        """The samples, cut up or repeated to fill the program's batch and its bounds."""
        for feeds in self._batches_for(program):
            yield lengths.padded(program.signature, lengths.with_sizes(program.signature, feeds), "wrap")

    def _batches_for(self, program: Program) -> Iterator[Arrays]:
        is_open = [port.shape[:1] == (-1,) for port in self.plain.routine.signature.tensors]
        if not any(is_open):
            yield from self.samples
            return
        first = is_open.index(True)
        batch = program.signature.feeds[first].shape[0]
        for sample in self.samples:
            for start in range(0, len(sample[first]), batch):
                rows = range(start, start + batch)
                yield [
                    feed.take(rows, 0, mode="wrap") if is_rows else feed
                    for feed, is_rows in zip(sample, is_open, strict=True)
                ]
