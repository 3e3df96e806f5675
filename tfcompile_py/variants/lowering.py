"""Decide which programs go into an object: one for each signature, set of shapes and batch size."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfcompile_py.abi import Routine
from tfcompile_py.artifacts.c_names import unique_identifiers
from tfcompile_py.artifacts.header import signature_symbols
from tfcompile_py.artifacts.writing import dumper
from tfcompile_py.errors import ConfigError, Error
from tfcompile_py.frontends.stablehlo import modules as stablehlo_input
from tfcompile_py.ir.program import Program
from tfcompile_py.ir.signature import Port, Signature
from tfcompile_py.options import Options, Shape
from tfcompile_py.variants import batching

if TYPE_CHECKING:
    from tfcompile_py.frontends.tensorflow import SourceModel

# A batch saves time by sharing each weight among its rows, until its intermediate results fall out of the cache.
_DEFAULT_BATCH_SIZES = (1, 8, 64)
_CACHE_BYTES = 2 << 20


@dataclass(frozen=True)
class Variant:
    routine: Routine
    programs: tuple[Program, ...]  # One, or one for each of the routine's batch sizes.
    source: "SourceModel | None" = None

    @property
    def work(self) -> int | None:
        """Roughly the operations in one row; None if there is a loop."""
        total = 0
        for op in self.programs[0].body.walk():
            sizes = [value.type.size for value in (*op.operands, *op.results)]
            if op.name == "while":
                return None
            if op.name in ("dot_general", "convolution"):
                total += math.isqrt(math.prod(sizes))  # M * N * K, for a matrix product.
            elif op.name != "constant":
                total += max(sizes, default=0)
        return total // min(self.routine.batch_sizes, default=1)


def _default_batch_sizes(one_row: Program) -> tuple[int, ...]:
    from_feeds = set(one_row.body.arguments[: len(one_row.signature.feeds)])
    for op in one_row.body.ops:
        if op.name != "while" and not from_feeds.isdisjoint(op.operands):  # A loop also returns the weights it uses.
            from_feeds.update(op.results)
    largest = max(value.type.nbytes for value in from_feeds)
    return tuple(size for size in _DEFAULT_BATCH_SIZES if size == 1 or size * largest <= _CACHE_BYTES)


def module_variants(options: Options) -> list[Variant]:
    """Read a StableHLO module, once for each size of its symbolic dimensions."""

    def lower(shapes: Mapping[str, Shape], **_: object) -> Program:
        return stablehlo_input.open_module(options.graph, shapes, options.limits)

    lowering = _Lowering(options, "", signature_symbols(options.prefix, [""])[""], lower)
    return _lower_all([(lowering, _shape_sets(options.shapes))], options)


def model_variants(sources: Mapping[str, "SourceModel"], options: Options) -> list[Variant]:
    """Lower each signature of a TensorFlow model, given by its key, at each of its shapes."""
    symbols = signature_symbols(options.prefix, list(sources))
    jobs = []
    for key, alternatives in _shapes_by_signature(sources, options.shapes).items():
        source = sources[key]
        shape_sets = [_with_open_batch(source, shapes, options) for shapes in _shape_sets(alternatives)]
        jobs.append((_Lowering(options, key, symbols[key], source.lower, source), shape_sets))
    return _lower_all(jobs, options)


def _lower_all(jobs: Sequence[tuple["_Lowering", list[dict[str, Shape]]]], options: Options) -> list[Variant]:
    if options.batch_sizes and not any(_has_batch(shapes) for _, shape_sets in jobs for shapes in shape_sets):
        raise ConfigError(
            "batch sizes are given, but no feed's first dimension is open; "
            "make it -1 in the Config, or in --shape (shapes= in Python)"
        )
    variants = []
    for lowering, shape_sets in jobs:
        variants += _tell_apart([variant for shapes in shape_sets for variant in lowering.variants(shapes)])
    return variants


def _has_batch(shapes: Mapping[str, Shape]) -> bool:
    return any(-1 in shape for shape in shapes.values())


def _with_open_batch(source: "SourceModel", given: Mapping[str, Shape], options: Options) -> dict[str, Shape]:
    """Add the feeds of which only the first dimension is unknown."""
    declared = {feed.name: tuple(-1 if size is None else size for size in feed.shape or ()) for feed in source.feeds}
    open_first = {name: shape for name, shape in declared.items() if shape[:1] == (-1,)}
    if open_first.keys() & given.keys() and not _has_batch(given) and not options.batch_sizes:
        return dict(given)  # Someone who fixed one batch and left another has forgotten it, and lowering will name it.
    return {name: shape for name, shape in open_first.items() if -1 not in shape[1:]} | dict(given)


def _shapes_by_signature(
    sources: Mapping[str, "SourceModel"], shapes: Mapping[str, tuple[Shape, ...]]
) -> dict[str, dict[str, tuple[Shape, ...]]]:
    """Give each signature the shapes of the feeds that it has, under the feeds' own names."""
    sorted_out: dict[str, dict[str, tuple[Shape, ...]]] = {key: {} for key in sources}
    for given, alternatives in shapes.items():
        refusals = []
        for key, source in sources.items():
            try:
                sorted_out[key][source.feed(given).name] = alternatives
            except ConfigError as refusal:
                refusals.append(refusal)
        if len(refusals) == len(sources):
            raise refusals[0]
    return sorted_out


def _shape_sets(alternatives: Mapping[str, tuple[Shape, ...]]) -> list[dict[str, Shape]]:
    """Pair the feeds' lists of shapes in order; a feed with one shape keeps it throughout."""
    counts = {len(shapes) for shapes in alternatives.values()} - {1}
    if len(counts) > 1:
        found = ", ".join(f"{len(shapes)} for {name!r}" for name, shapes in alternatives.items())
        raise ConfigError(f"shapes are paired in order, so each feed needs one or the same number, not {found}")
    count = max(counts, default=1)
    sets = [{name: shapes[index % len(shapes)] for name, shapes in alternatives.items()} for index in range(count)]
    return [shapes for index, shapes in enumerate(sets) if shapes not in sets[:index]]


@dataclass(frozen=True)
class _Lowering:
    """Makes the variants of one signature."""

    options: Options
    key: str
    symbol: str
    lower: Callable[..., Program]
    source: "SourceModel | None" = None

    def _lower(self, shapes: Mapping[str, Shape], batch: int) -> Program:
        sized = {name: tuple(batch if size < 0 else size for size in shape) for name, shape in shapes.items()}
        label = "_".join([self.symbol, *("x".join(map(str, shape)) for shape in sized.values())])
        return self.lower(sized, dump=dumper(self.options.dump_dir, label))

    def _variant(self, signature: Signature, programs: Mapping[int, Program], any_batch: bool = False) -> Variant:
        routine = Routine(self.key, self.symbol, signature, tuple(programs) if any_batch else ())
        return Variant(routine, tuple(programs.values()), self.source)

    def variants(self, shapes: Mapping[str, Shape]) -> list[Variant]:
        """One variant, or one for each batch size if the rows of a batch depend on each other."""
        smallest = min(self.options.batch_sizes, default=1)
        first = self._lower(shapes, smallest)
        programs = {smallest: first}
        if not _has_batch(shapes):
            return [self._variant(first.signature, programs)]
        sizes = self.options.batch_sizes or _default_batch_sizes(first)
        programs |= {size: self._lower(shapes, size) for size in self.options.batch_sizes[1:]}
        try:
            further = [size for size in batching.probe_sizes(sizes) if size not in programs]
            compared = programs | {size: self._lower(shapes, size) for size in further}
        except Error as error:
            obstacle = f"the model fails at other batch sizes ({error})"
        else:
            programs = {size: compared[size] for size in sizes}
            obstacle = batching.find_dependence(compared) or ""
            if not obstacle:
                signature = _open_batch(compared[min(compared)].signature, compared[max(compared)].signature)
                return [self._variant(signature, programs, any_batch=True)]
        warnings.warn(
            f"only batches of exactly {', '.join(map(str, programs))} are compiled, because {obstacle}. "
            "Choose the sizes with --batch_sizes (batch_sizes= in Python)",
            stacklevel=2,
        )
        return [self._variant(program.signature, {size: program}) for size, program in programs.items()]


def _open_batch(small: Signature, large: Signature) -> Signature:
    def opened(ports: Sequence[Port], others: Sequence[Port]) -> tuple[Port, ...]:
        pairs = zip(ports, others, strict=True)
        return tuple(p if p.shape == q.shape else dataclasses.replace(p, shape=(-1, *p.shape[1:])) for p, q in pairs)

    return Signature(opened(small.feeds, large.feeds), opened(small.fetches, large.fetches), small.variables)


def _tell_apart(variants: Sequence[Variant]) -> list[Variant]:
    """Add to the symbols of one signature's variants the shapes in which they differ."""
    if len(variants) == 1:
        return list(variants)
    by_feed = zip(*([port.shape for port in variant.routine.signature.feeds] for variant in variants), strict=True)
    varying = dict.fromkeys(shapes for shapes in by_feed if len(set(shapes)) > 1)
    labels = [
        "_".join("x".join("N" if size < 0 else str(size) for size in shapes[index]) for shapes in varying)
        for index in range(len(variants))
    ]
    return [
        dataclasses.replace(each, routine=dataclasses.replace(each.routine, symbol=f"{each.routine.symbol}_{label}"))
        for each, label in zip(variants, unique_identifiers(labels), strict=True)
    ]
