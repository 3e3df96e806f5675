"""Quantize a float32 program as the user asked: narrow its weights, and mark or scale its activations."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import numpy as np

from tfcompile_py import interpreter
from tfcompile_py.ir import Block, Op, Value
from tfcompile_py.ir.quantized import dequantize, quantize
from tfcompile_py.passes.coded import decode
from tfcompile_py.passes.constants import evaluated
from tfcompile_py.passes.graph import CONTROL_FLOW, Graph, is_static, taken_rows
from tfcompile_py.passes.quantizing import run_time, weights
from tfcompile_py.passes.quantizing.calibration import Seen
from tfcompile_py.passes.quantizing.forms import along_result, depth_axes, integer_weights
from tfcompile_py.passes.quantizing.placement import Placement
from tfcompile_py.passes.quantizing.scaled import F32, Steps

Ranges = Mapping[Value, Seen]
_CONTRACTIONS = ("dot_general", "convolution")
_FEWEST_WEIGHTS = 1 << 10  # Alone, narrowing fewer gains nothing.


@dataclass(frozen=True)
class Recipe:
    weight_type: str
    quantizes_activations: bool = False
    keep_float: Sequence[str] = ()
    # By node and weights. The programs for other batch sizes reuse them, and so give the same integers.
    corrections: dict[tuple[str, int], np.ndarray] = field(default_factory=dict, compare=False)

    def keeps(self, op: Op) -> bool:
        return any(matches(op.location, pattern) for pattern in self.keep_float)


def matches(node: str, pattern: str) -> bool:
    """A pattern fits any run of whole parts of a name, since scopes and functions add parts before and after."""
    return node == pattern or fnmatchcase(f"/{node}/", f"*/{pattern.strip('/')}/*")


def blocks(block: Block) -> Iterator[Block]:
    """The block, and those of its loops and branches."""
    yield block
    for op in block.ops:
        for region in op.regions if op.name in CONTROL_FLOW else ():
            yield from blocks(region)


class Quantizer:
    def __init__(self, body: Block, recipe: Recipe) -> None:
        self._body, self._recipe, self._graph = body, recipe, Graph(body)
        every_op = [op for block in blocks(body) for op in block.ops]
        self.layers = [op for op in every_op if self._has_weights(op) and not recipe.keeps(op)]
        # With groups of weights, each has its own scale, and integer sums could not span them.
        takes_bytes = recipe.quantizes_activations and recipe.weight_type == "int8"
        self._integer_layers = {op for op in self.layers if takes_bytes and op.name in _CONTRACTIONS}
        self._placements = {
            each: Placement(self._graph, each, self._integer_layers, recipe.keeps) for each in blocks(body)
        }

    @property
    def measured(self) -> set[Value]:
        """The tensors whose ranges calibration must find."""
        inputs = {op.operands[0] for op in self._integer_layers}
        return inputs.union(*(placement.shared for placement in self._placements.values()))

    def _has_weights(self, op: Op) -> bool:
        if not is_static(op) or not (op.name in _CONTRACTIONS or taken_rows(op)) or op.result.dtype != F32:
            return False
        value = _weights(op)
        if not self._graph.is_known(value) or value.dtype != F32:
            return False
        is_large = value.type.size > _FEWEST_WEIGHTS or (
            self._recipe.quantizes_activations and op.name in _CONTRACTIONS
        )
        return is_large and bool(np.isfinite(evaluated(self._graph, value)).all())

    def rewrite(self, ranges: Ranges, only: Op | None = None) -> Block:
        """A layer whose input has no range takes one at run time. With `only`, all other layers stay in floats."""
        layers = set(self.layers) if only is None else {only}
        return self._block(self._body, layers, ranges, only is None, {})

    def _block(self, block: Block, layers: set[Op], ranges: Ranges, shares: bool, marked: dict[Value, Value]) -> Block:
        ops: list[Op] = []
        placement = self._placements[block]
        for original in block.ops:
            w = Steps(ops, original.location)
            op = replace(original, operands=[marked.get(value, value) for value in original.operands])
            if op.name in CONTROL_FLOW:
                op.regions = [self._block(region, layers, ranges, shares, marked) for region in op.regions]
            if original in layers:
                is_marked = shares and placement.is_bytes(original.operands[0])
                op = self._layer(w, original, op, ranges, is_marked)
            ops.append(op)
            for result in op.results:
                if shares and result in placement.shared and result in ranges:
                    marked[result] = _through_bytes(w, result, ranges[result])
        return Block(block.arguments, ops, block.results)

    def _layer(self, w: Steps, original: Op, op: Op, ranges: Ranges, is_marked: bool) -> Op:
        narrow = self._narrowed(w, original)
        op.operands[op.name in _CONTRACTIONS] = narrow
        if original not in self._integer_layers:
            return op
        self._graph.producers.update((result, new) for new in w.ops[-8:] for result in new.results)
        if (span := ranges.get(original.operands[0])) is not None:
            op.operands[0] = op.operands[0] if is_marked else _through_bytes(w, op.operands[0], span)
            sums = w.op(op.name, *op.operands, shape=op.result.shape, **op.attributes)
            corrected = w.apply("add", sums, self._correction(original, narrow, span))
            return Op("reshape", [corrected], op.results, location=op.location)
        if not run_time.suits(op) or not (found := integer_weights(self._graph, op)) or found[0].dtype != np.int8:
            return op
        stored, scale = found
        if 255 * 128 * math.prod(stored.shape[axis] for axis in depth_axes(op)) >= 1 << 31:
            return op
        totals = along_result(op, stored.sum(axis=depth_axes(op), keepdims=True, dtype=np.int64))
        value = run_time.contract(w, self._graph, original, op.operands[0], stored, scale, totals)
        return Op("reshape", [value], op.results, location=op.location)

    def _correction(self, op: Op, narrow: Value, seen: Seen) -> np.ndarray:
        """What each column loses on average to the rounding of its weights, since inputs seldom average zero."""
        exact = evaluated(self._graph, op.operands[1])
        shape = along_result(op, exact.sum(axis=depth_axes(op), keepdims=True)).shape
        key = op.location, zlib.crc32(np.ascontiguousarray(exact).data)
        if key not in self._recipe.corrections:
            (lost,) = interpreter.evaluate(op, [seen.total / seen.times, exact - evaluated(self._graph, narrow)])
            self._recipe.corrections[key] = lost.mean(axis=tuple(np.flatnonzero(np.equal(shape, 1))))
        return self._recipe.corrections[key].reshape(shape)

    def _narrowed(self, w: Steps, op: Op) -> Value:
        value = _weights(op)
        kind = "int8" if self._recipe.weight_type == "int4" and self._is_tied(op) else self._recipe.weight_type
        coded = decode(self._graph, value)
        if coded and 8 * coded.stored.itemsize <= weights.BITS[kind]:
            return value
        depth = depth_axes(op) if op.name in _CONTRACTIONS else tuple(range(1, len(value.shape)))
        return weights.narrowed(w, evaluated(self._graph, value), depth, kind)

    def _is_tied(self, layer: Op) -> bool:
        """Has it a table of embeddings that also scores the output? Every logit would bear its rounding."""
        size, multiplies = _weights(layer).type.size, layer.name in _CONTRACTIONS
        others = [
            op for op in self.layers if _weights(op).type.size == size and (op.name in _CONTRACTIONS) != multiplies
        ]
        if not others:
            return False
        own, *theirs = (_fingerprint(evaluated(self._graph, _weights(op))) for op in (layer, *others))
        return own in theirs


def _fingerprint(array: np.ndarray) -> int:
    """The same whichever way round the array lies."""
    return int(array.view(np.uint32).sum(dtype=np.uint64))


def _weights(op: Op) -> Value:
    return op.operands[op.name in _CONTRACTIONS]


def _through_bytes(w: Steps, value: Value, span: Seen) -> Value:
    low, high = min(span.low, 0), max(span.high, 0)
    # Few bits, so that rounding in the float program, which differs between batch sizes, seldom reaches the scale.
    fraction, exponent = math.frexp((high - low) / 255 if high - low > 1e-30 else 1)
    scale = math.ldexp(math.ceil(fraction * 1024), exponent - 10)
    zero = round(-low / scale)
    return dequantize(w, quantize(w, value, scale, zero, np.uint8), scale, zero)
