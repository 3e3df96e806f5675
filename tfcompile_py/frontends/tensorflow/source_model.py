"""A selected part of a model, ready to be lowered at any shapes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfcompile_py.errors import ConfigError
from tfcompile_py.frontends.config import TYPE_NUMBERS, checked_shape, format_shape, shape_fits
from tfcompile_py.frontends.protocol import Dump, RowProof
from tfcompile_py.frontends.tensorflow import bridge, graphs, refusals, rows, weights
from tfcompile_py.frontends.tensorflow.reference import Reference
from tfcompile_py.frontends.tensorflow.selection import Request, Selection
from tfcompile_py.frontends.tensorflow.source import Input
from tfcompile_py.frontends.tensorflow.specialize import specialize
from tfcompile_py.frontends.tensorflow.variables import Variables
from tfcompile_py.host.xla_flags import xla_flags_hidden
from tfcompile_py.ir.lengths import Named, names_in, size_ports, trimmed
from tfcompile_py.ir.measuring import check_limits
from tfcompile_py.ir.program import Program, TensorType
from tfcompile_py.ir.signature import Port, Signature
from tfcompile_py.limits import Limits


class _DenseReference(Reference):
    """Takes the padded arguments of a program with named sizes."""

    def __init__(self, signature: Signature, *rest: Any) -> None:
        super().__init__(*rest)
        self._signature = signature

    def answer(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        return super().answer(trimmed(self._signature, arguments))

    def observe(self, arguments: Sequence[np.ndarray]) -> dict[str, list[np.ndarray]]:
        return {}  # Its tensors cannot be matched with padded ones.


class SourceModel:
    judge_name = "TensorFlow"

    def __init__(
        self, request: Request, original: Selection, frozen: Selection, variables: Variables, limits: Limits
    ) -> None:
        self.feeds = request.feeds
        self.fetches = request.fetches
        self.variables = tuple(variables.state.values())
        self._original = original
        self._frozen = frozen
        self._state, self._frozen_values = variables.state, variables.frozen  # Not the source, which is large.
        self._limits = limits

    @property
    def open_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {feed.name: feed.shape for feed in self.feeds if feed.shape and None in feed.shape}
        return {name: tuple(-1 if size is None else size for size in shape) for name, shape in shapes.items()}

    def feed_name(self, key: str) -> str:
        return self._feed(key).name

    def _feed(self, key: str) -> Input:
        """Find a feed by its name, or else by its tensor's or node's."""
        by_key = {feed.tensor.removesuffix(":0"): feed for feed in self.feeds}
        by_key |= {feed.tensor: feed for feed in self.feeds} | {feed.name: feed for feed in self.feeds}
        if key not in by_key:
            names = [feed.name for feed in self.feeds]
            hint = graphs.nearest_names(str(key), names) or f" The feeds are: {', '.join(names) or 'none'}."
            raise ConfigError(f"there is no feed named '{key}'.{hint}")
        return by_key[key]

    @xla_flags_hidden()
    def lower(self, shapes: Mapping[str, Sequence[int]] | None = None, dump: Dump | None = None) -> Program:
        """Lower at the feeds' own shapes, with open sizes taken from `shapes`. `dump` gets a file name and its text."""
        feeds = self._feed_ports(shapes or {})
        selection = self._specialized(feeds)
        if dump:
            dump("selected.pbtxt", str(self._original.graph))
            dump("specialized.pbtxt", str(selection.graph))
        program = bridge.lower_selection(selection, feeds, self._state)
        check_limits(program, self._limits)
        fetches = []
        for fetch, result in zip(self.fetches, program.body.results, strict=False):
            if not shape_fits(result.shape, fetch.shape):
                raise ConfigError(
                    f"fetch '{fetch.tensor}' has shape {format_shape(result.shape)}, "
                    f"but the Config says {format_shape(fetch.shape)}"
                )
            fetches.append(Port(fetch.name, result.shape, result.dtype, fetch.tensor, fetch.named, result.type.bounded))
        return replace(program, signature=Signature(feeds, tuple(fetches), self.variables))

    @xla_flags_hidden()
    def prove_rows(self, shapes: Mapping[str, Sequence[int]]) -> RowProof:
        given = [shapes.get(feed.name, [size or 0 for size in feed.shape or ()]) for feed in self.feeds]
        unknown = [[None if isinstance(size, Named) else size for size in shape] for shape in given]
        return rows.prove_rows(self._frozen, unknown, [fetch.name for fetch in self.fetches])

    def judge(self, program: Program | None = None) -> Reference:
        """Start TensorFlow on the nodes as the model has them, which take any shapes."""
        if program and program.signature.sizes:
            return _DenseReference(program.signature, self._original, self._state, self._frozen_values)
        return Reference(self._original, self._state, self._frozen_values)

    def customary_feeds(self) -> dict[int, np.ndarray]:
        """Give values, by position, for feeds that TensorFlow trusts to be realistic: the sample rate of an Mfcc."""
        rates = {graphs.node_of(node.input[1]) for node in self._original.graph.node if node.op == "Mfcc"}
        nodes = enumerate(self._original.feed_nodes)
        return {position: np.array(16_000, np.int32) for position, name in nodes if name in rates}

    def _specialized(self, feeds: Sequence[Port]) -> Selection:
        selection = self._frozen
        graph = graphs.prune(selection.graph, selection.feed_nodes + selection.roots)
        sizes = {port.name: f"{graphs.RESERVED}named_size_{index}" for index, port in enumerate(feeds) if port.bound}
        for name in sizes.values():
            graphs.add_node(graph, name, "Placeholder", [], dtype=graphs.type_attr(TYPE_NUMBERS[np.dtype(np.int32)]))
        selection = replace(selection, feed_nodes=(*selection.feed_nodes, *sizes.values()))
        shapes = dict(zip(selection.feed_nodes, feeds, strict=True))
        for node in graph.node:
            if node.name in shapes:
                node.attr["shape"].CopyFrom(graphs.shape_attr(shapes[node.name].shape))
        named = {node: [*map(sizes.get, port.sizes)] for node, port in shapes.items() if port.sizes}
        graph, problems = specialize(graph, selection.roots, self._limits, named)
        if problems:
            raise refusals.unsupported(self._original.graph, selection.roots, problems)
        large = dict(selection.weights)
        for node in graph.node:  # Those that were inside functions, loops and branches.
            if (lifted := weights.lift(node, large, self._limits)) is not node:
                node.CopyFrom(lifted)
        return replace(selection, graph=graph, weights=large)

    def _feed_ports(self, shapes: Mapping[str, Sequence[int]]) -> tuple[Port, ...]:
        chosen = {feed.name: feed.shape for feed in self.feeds}
        names = {self._feed(key).name: names_in(given) for key, given in shapes.items()}
        for key, given in shapes.items():
            feed = self._feed(key)
            chosen[feed.name] = shape = checked_shape([*map(int, given)], f"feed '{feed.name}'")
            for name, size in zip(names[feed.name], feed.shape or (), strict=False):
                if name and size is not None:
                    raise ConfigError(f"feed '{feed.name}' fixes '{name}' at {size}; write that number in its shape")
            if shape is None or not shape_fits(shape, feed.shape):
                raise ConfigError(
                    f"feed '{feed.name}' has shape {format_shape(feed.shape)}, which {format_shape(shape)} does not fit"
                )
        still_open = {name: shape for name, shape in chosen.items() if shape is None or None in shape}
        if still_open:
            listed = ", ".join(f"'{name}' {format_shape(shape)}" for name, shape in still_open.items())
            flags = " ".join(
                f"--shape {name}={format_shape(shape or [None]).strip('[]').replace('?', 'N')}"
                for name, shape in still_open.items()
            )
            raise ConfigError(
                f"these feeds have open dimensions: {listed}. Fix them with {flags}, or shapes= in Python. "
                "A first size of -1 means any batch."
            )
        ports = []
        for feed in self.feeds:
            sizes = tuple(size or 0 for size in chosen[feed.name] or ())
            size = math.prod(filter(None, sizes)) * feed.dtype.itemsize
            self._limits.check("tensor_bytes", size, f"feed '{feed.name}', {TensorType(sizes, feed.dtype)},")
            ports.append(Port(feed.name, sizes, feed.dtype, feed.tensor, feed.named, sizes=names.get(feed.name, ())))
        return (*ports, *size_ports(ports))
