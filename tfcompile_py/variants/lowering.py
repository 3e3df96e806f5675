"""Decide which programs go into an object: one for each signature, set of shapes and batch size."""

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfcompile_py.abi import Routine
from tfcompile_py.artifacts.c_names import unique_identifiers
from tfcompile_py.artifacts.header import signature_symbols
from tfcompile_py.artifacts.writing import dumper
from tfcompile_py.errors import ConfigError, Error
from tfcompile_py.frontends.protocol import RowProof, Source
from tfcompile_py.ir.program import Program
from tfcompile_py.ir.signature import Port, Signature
from tfcompile_py.options import Options, Shape
from tfcompile_py.variants import named_sizes

# A batch saves time by sharing each weight among its rows, until its intermediate results fall out of the cache.
_DEFAULT_BATCH_SIZES = (1, 8, 64)
_CACHE_BYTES = 2 << 20


@dataclass(frozen=True)
class Variant:
    routine: Routine
    programs: tuple[Program, ...]  # One, or one for each of the routine's batch sizes.
    source: Source | None = None
    landmarks: tuple[int, ...] = ()  # Numbers that the model compares its open batch with.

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


def lower_variants(sources: Mapping[str, Source], options: Options) -> list[Variant]:
    """Lower each signature of a model, given by its key, at each of its shapes."""
    symbols = signature_symbols(options.prefix, list(sources))
    jobs = []
    for key, alternatives in _shapes_by_signature(sources, named_sizes.bounded_shapes(options)).items():
        source = sources[key]
        shape_sets = [_with_open_batch(source, shapes, options) for shapes in _shape_sets(alternatives)]
        jobs.append((_Lowering(options, key, symbols[key], source), shape_sets))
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


def _with_open_batch(source: Source, given: Mapping[str, Shape], options: Options) -> dict[str, Shape]:
    """Add the feeds of which only the first dimension is unknown."""
    open_first = {name: shape for name, shape in source.open_shapes.items() if shape[:1] == (-1,)}
    if open_first.keys() & given.keys() and not _has_batch(given) and not options.batch_sizes:
        return dict(given)  # Someone who fixed one batch and left another has forgotten it, and lowering will name it.
    return {name: shape for name, shape in open_first.items() if -1 not in shape[1:]} | dict(given)


def _shapes_by_signature(
    sources: Mapping[str, Source], shapes: Mapping[str, tuple[Shape, ...]]
) -> dict[str, dict[str, tuple[Shape, ...]]]:
    """Give each signature the shapes of the feeds that it has, under the feeds' own names."""
    sorted_out: dict[str, dict[str, tuple[Shape, ...]]] = {key: {} for key in sources}
    for given, alternatives in shapes.items():
        refusals = []
        for key, source in sources.items():
            try:
                sorted_out[key][source.feed_name(given)] = alternatives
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
    source: Source

    def _lower(self, shapes: Mapping[str, Shape], batch: int) -> Program:
        sized = {name: tuple(batch if size < 0 else size for size in shape) for name, shape in shapes.items()}
        label = "_".join([self.symbol, *("x".join(map(str, shape)) for shape in sized.values())])
        return self.source.lower(sized, dump=dumper(self.options.dump_dir, label))

    def _fixed(self, program: Program, obstacle: str = "") -> Variant:
        return Variant(Routine(self.key, self.symbol, program.signature, (), obstacle), (program,), self.source)

    def _prove_rows(self, shapes: Mapping[str, Shape]) -> RowProof:
        if prove := getattr(self.source, "prove_rows", None):
            return prove(shapes)
        return RowProof("the rows of a batch cannot be proved independent for a model in this format")

    def variants(self, shapes: Mapping[str, Shape]) -> list[Variant]:
        """One variant, or one for each batch size unless the rows of a batch are proved independent."""
        smallest = min(self.options.batch_sizes, default=1)
        first = self._lower(shapes, smallest)
        named_sizes.check_program(first)
        if not _has_batch(shapes):
            return [self._fixed(first)]
        programs = {smallest: first} | {size: self._lower(shapes, size) for size in self.options.batch_sizes[1:]}
        proof = self._prove_rows(shapes)
        try:
            further = () if self.options.batch_sizes or first.signature.sizes else _default_batch_sizes(first)[1:]
            programs |= {size: self._lower(shapes, size) for size in further}
            obstacle = proof.obstacle or _misfit(programs, proof)
        except Error as error:
            obstacle = f"the model fails at other batch sizes ({error})"
        if not obstacle:
            routine = Routine(self.key, self.symbol, _open_batch(first.signature, shapes, proof), tuple(programs))
            return [Variant(routine, tuple(programs.values()), self.source, proof.landmarks)]
        advice = "Choose the sizes with --batch_sizes (batch_sizes="
        advice = "Choose another in --shape (shapes=" if first.signature.sizes else advice
        warnings.warn(
            f"only batches of exactly {', '.join(map(str, programs))} are compiled, because {obstacle}. "
            f"{advice} in Python)",
            stacklevel=2,
        )
        return [self._fixed(program, obstacle) for program in programs.values()]


def _misfit(programs: Mapping[int, Program], proof: RowProof) -> str | None:
    """Rows are put together from several calls, so each must have the same fixed size."""
    for size, program in programs.items():
        fetches = zip(program.signature.fetches, programs[min(programs)].signature.fetches, proof.has_rows, strict=True)
        for port, first, has_rows in fetches:
            if has_rows and port.bounded and not named_sizes.follows_from_sizes(program):
                return f"the size of a row of fetch {port.name!r} depends on data"
            if port.shape != ((size, *first.shape[1:]) if has_rows else first.shape):
                return f"fetch {port.name!r} has the shape {list(port.shape)} for a batch of {size}"
    return None


def _open_batch(signature: Signature, shapes: Mapping[str, Shape], proof: RowProof) -> Signature:
    def opened(port: Port, has_rows: bool) -> Port:
        # Each piece of a batch would update a buffer without rows again.
        return (
            dataclasses.replace(port, shape=(-1, *port.shape[1:]))
            if has_rows
            else dataclasses.replace(port, replaces="")
        )

    feeds = tuple(opened(port, -1 in shapes.get(port.name, ())) for port in signature.feeds)
    return Signature(feeds, tuple(map(opened, signature.fetches, proof.has_rows)), signature.variables)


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
