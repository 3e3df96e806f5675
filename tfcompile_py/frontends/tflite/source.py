"""A selected part of a .tflite file, ready to be lowered at any shapes."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np

from tfcompile_py.errors import ConfigError, Error, GraphError, UnsupportedError
from tfcompile_py.frontends.config import checked_shape, format_shape, shape_fits
from tfcompile_py.frontends.padding import Padder
from tfcompile_py.frontends.protocol import AtLiveSizes, Dump, Judge, RowProof
from tfcompile_py.frontends.tflite.builder import Builder, Facts
from tfcompile_py.frontends.tflite.lowering import Lowering, Watch
from tfcompile_py.frontends.tflite.node import State, dtype_of, zero_point_of
from tfcompile_py.frontends.tflite.reader import DAMAGE
from tfcompile_py.frontends.tflite.selection import Endpoint, Selection
from tfcompile_py.frontends.tflite.variables import touched_variables, variable_tensors
from tfcompile_py.ir import Block, Program, TensorType, Value
from tfcompile_py.ir.dataflow import needed_ops
from tfcompile_py.ir.lengths import names_in
from tfcompile_py.ir.measuring import check_limits
from tfcompile_py.ir.signature import Port, Signature, Variable
from tfcompile_py.limits import Limits


class TfliteSource:
    judge_name = "LiteRT"

    def __init__(self, selection: Selection, limits: Limits) -> None:
        self._selection = selection
        self._limits = limits

    @property
    def open_shapes(self) -> dict[str, tuple[int, ...]]:
        """Only a Config leaves a size open: the file has a shape for every feed."""
        shapes = {feed.name: feed.shape for feed in self._selection.feeds if feed.shape and None in feed.shape}
        return {name: tuple(-1 if size is None else size for size in shape) for name, shape in shapes.items()}

    def feed_name(self, key: str) -> str:
        feeds = self._selection.feeds
        names = {name: feed.name for feed in feeds for name in (feed.tensor.name.removesuffix(":0"), feed.tensor.name)}
        names |= {feed.name: feed.name for feed in feeds}
        if key not in names:
            listed = ", ".join(feed.name for feed in feeds) or "none"
            raise ConfigError(f"there is no feed named '{key}'. The feeds are: {listed}.")
        return names[key]

    def lower(self, shapes: Mapping[str, Sequence[int]] | None = None, dump: Dump | None = None) -> Program:
        program = self._written_out(shapes or {}, self._limits)
        program = replace(program, body=replace(program.body, ops=needed_ops(program.body.ops, program.body.results)))
        check_limits(program, self._limits)
        return program

    def prove_rows(self, shapes: Mapping[str, Sequence[int]]) -> RowProof:
        from tfcompile_py.frontends.tflite.rows import SizeWatch, unused_prime

        def at(batch: int) -> dict[str, list[int]]:
            return {name: [batch if size < 0 else int(size) for size in shape] for name, shape in shapes.items()}

        try:
            one_row = self._written_out(at(1), self._limits)
            if written := one_row.signature.written:
                return RowProof(f"the model writes the variable {written[0].name!r}")
            batch = unused_prime(one_row)
            watch, limits = SizeWatch(batch), replace(self._limits, tensor_bytes=batch * self._limits.tensor_bytes)
            program = self._written_out(at(batch), limits, watch)
        except Error as error:
            return RowProof(f"the model fails at other batch sizes ({error})")
        opened = {self.feed_name(key) for key, shape in shapes.items() if -1 in shape}
        has_batch = [feed.name in opened for feed in self._selection.feeds]
        return watch.prove(program, has_batch + [False] * len(program.signature.variables))

    def _written_out(self, shapes: Mapping[str, Sequence[int]], limits: Limits, watch: Watch | None = None) -> Program:
        """With the ops that no result needs."""
        given = {self.feed_name(key): shape for key, shape in shapes.items()}
        feeds = self._selection.feeds
        sizes = [_feed_shape(feed, given.get(feed.name)) for feed in feeds]
        try:
            return self._lower(
                sizes, [names_in(given.get(feed.name, ())) for feed in feeds], Builder(Facts(limits)), watch
            )
        except (GraphError, *DAMAGE) as error:
            label = self._selection.model.label
            if sizes == [feed.tensor.shape for feed in feeds] and not any(map(names_in, given.values())):
                if flags := " ".join(_shape_flag(feed) for feed in feeds if any(feed.tensor.open_axes)):
                    advice = f"Give the sizes that it leaves open: {flags} (shapes= in Python)."
                    raise ConfigError(f"{label} does not work with open sizes of 1: {error}. {advice}") from None
                raise GraphError(f"{label} is inconsistent: {error}. Copy or convert it again.") from None
            own = ", ".join(f"'{feed.name}' {format_shape(feed.tensor.shape)}" for feed in feeds)
            raise ConfigError(f"{label} does not work at the given shapes: {error}. Its own are {own}.") from None

    def _lower(
        self, shapes: Sequence[tuple[int, ...]], names: Sequence[tuple[str, ...]], w: Builder, watch: Watch | None
    ) -> Program:
        selection, fed = self._selection, {}
        for feed, shape in zip(selection.feeds, shapes, strict=True):
            w.location = feed.name
            w.check_size(shape, dtype_of(feed.tensor))
            fed[feed.tensor] = Value(TensorType(tuple(map(int, shape)), dtype_of(feed.tensor)))
        feeds = [
            replace(_port(feed, value), sizes=own)
            for feed, value, own in zip(selection.feeds, fed.values(), names, strict=True)
        ]
        padder = Padder(feeds, is_at_bounds=True)
        for value, port in zip(fed.values(), feeds, strict=True):
            padder.feed(value, port)
        lowering = Lowering(selection.model, watch, padder if any(names) else None)
        initial = self._initial_state()
        before = {name: Value(TensorType(array.shape, array.dtype)) for name, array in initial.items()}
        state, wanted = dict(before), [fetch.tensor for fetch in selection.fetches]
        fetched = lowering.run(w, selection.subgraph, selection.operators, fed, wanted, state)
        results = []
        for fetch, item in zip(selection.fetches, fetched, strict=True):
            if not isinstance(item, Value):
                raise UnsupportedError(f"the shape of fetch '{fetch.name}' depends on data")
            if not shape_fits(item.shape, fetch.shape):
                found, asked = format_shape(item.shape), format_shape(fetch.shape)
                raise ConfigError(f"fetch '{fetch.name}' has shape {found}, but the Config says {asked}")
            results.append(item)
        variables = tuple(
            Variable(name, a.shape, a.dtype, state[name] is before[name], a) for name, a in initial.items()
        )
        results += [state[variable.name] for variable in variables if not variable.readonly]
        body = padder.finished(Block([*fed.values(), *before.values()], w.ops, results), len(feeds))
        fetches = tuple(map(_port, selection.fetches, body.results))
        return Program(body, Signature((*feeds, *padder.size_ports), fetches, variables))

    def _initial_state(self) -> dict[str, np.ndarray]:
        """Of the variables that the selection uses. What CALL_ONCE would run at the first call is run here."""
        selection, model, w = self._selection, self._selection.model, Builder(Facts(self._limits))
        used = {fetch.tensor.name for fetch in selection.fetches if fetch.tensor.is_variable}
        assigned: State = {}
        for operator in selection.operators:
            if operator.name == "CALL_ONCE":
                Lowering(model).call(w, operator.calls[0], [], assigned)
            else:
                used |= touched_variables(model, selection.subgraph, operator)
        tensors, arrays = variable_tensors(model), {}
        for name in sorted(used):
            w.location = name
            if name not in assigned:
                tensor = tensors[name]
                start = zero_point_of(tensor) if tensor.dtype == np.int8 else 0  # LiteRT does so only for int8.
                assigned[name] = w.constant(start, dtype_of(tensor), tensor.shape)
            if (array := w.known(assigned[name])) is None:
                raise UnsupportedError(f"the first value of variable '{name}' comes from a loop, or is random")
            arrays[name] = np.array(array)
        return arrays

    def judge(self, program: Program) -> AbstractContextManager[Judge]:
        from tfcompile_py.frontends.tflite.judge import LiteRT

        def start(shapes: Mapping[str, Sequence[int]]) -> LiteRT:
            feeds = tuple(replace(port, shape=tuple(shapes[port.name]), sizes=()) for port in program.signature.tensors)
            return LiteRT(self._selection, replace(program.signature, feeds=feeds))

        is_named = program.signature.sizes
        return nullcontext(
            AtLiveSizes(program.signature, start) if is_named else LiteRT(self._selection, program.signature)
        )

    def customary_feeds(self) -> dict[int, np.ndarray]:
        return {}


def _feed_shape(feed: Endpoint, given: Sequence[int] | None) -> tuple[int, ...]:
    """A size that is still open is the file's."""
    shape = feed.shape if given is None else checked_shape(given, f"feed '{feed.name}'")
    own = feed.tensor.shape
    if shape is None:
        return own
    if not shape_fits(shape, feed.shape) or (own and len(shape) != len(own)) or (None in shape and not own):
        has = format_shape(own if shape == feed.shape else feed.shape or own)
        raise ConfigError(f"feed '{feed.name}' has shape {has}, which {format_shape(shape)} does not fit")
    return tuple(own[axis] if size is None else size for axis, size in enumerate(shape))


def _shape_flag(feed: Endpoint) -> str:
    sizes = ("N" if axis and axis in feed.tensor.open_axes else str(n) for axis, n in enumerate(feed.tensor.shape))
    return f"--shape {shlex.quote(feed.name)}={','.join(sizes)}"


def _port(endpoint: Endpoint, value: Value) -> Port:
    tensor, quantization = endpoint.tensor, endpoint.tensor.quantization
    scale = float(quantization.scale[0]) if quantization and len(quantization.scale) == 1 else None
    zero_point = int(quantization.zero_point[0]) if quantization and scale else 0
    return Port(
        endpoint.name, value.shape, value.dtype, tensor.name, endpoint.named, value.type.bounded, scale, zero_point
    )
