"""LSTM, RNN and SVDF. Their state is in variable tensors, which last from one call to the next.

A quantized LSTM is computed in float32 between the tensors that LiteRT rounds: the cell, and the hidden state.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfcompile_py.frontends.tflite.builder import Builder
from tfcompile_py.frontends.tflite.model import Operator, Quantization
from tfcompile_py.frontends.tflite.node import Node, dequantized, require, scale_of, to_real, to_stored
from tfcompile_py.frontends.tflite.ops.activations import activate, activation_name, unless_clipping
from tfcompile_py.frontends.tflite.ops.rules import lowers
from tfcompile_py.frontends.tflite.ops.weights import add_bias, real_bias, real_weights, round_to_bytes
from tfcompile_py.frontends.tflite.schema import generated
from tfcompile_py.ir import Value

_INPUT, _FORGET, _CELL, _OUTPUT = range(4)
_PEEPHOLES = {_INPUT: 0, _FORGET: 1, _OUTPUT: 2}
_GATE_RANGE = 8  # A quantized LSTM holds its gates' inputs in 16 bits, 12 of them after the point.
_LAYER_NORMS = 20
_AUXILIARY_INPUTS = {"BIDIRECTIONAL_SEQUENCE_LSTM": 39, "BIDIRECTIONAL_SEQUENCE_RNN": 9}


def _unless_usual(operator: Operator) -> str:
    options, auxiliary = operator.options, _AUXILIARY_INPUTS.get(operator.name)
    if getattr(options, "kernelType", generated.LSTMKernelType.FULL) != generated.LSTMKernelType.FULL:
        return "the basic kernel"
    if getattr(options, "diagonalRecurrentTensors", False):
        return "diagonal recurrent weights"
    if auxiliary and any(tensor and 0 not in tensor.shape for tensor in operator.inputs[auxiliary:]):
        return "an auxiliary input"
    if len(operator.intermediates) > 5:
        return "8-bit gates"
    return "" if activation_name(options) == "TANH" else unless_clipping(operator)


class _Product:
    """Multiplies rows by the weights of several gates at once."""

    def __init__(self, n: Node, positions: Sequence[int], options: Any) -> None:
        w, tensors = n.w, [n.tensor(position) for position in positions]
        self._rounds = tensors[0].is_quantized and not n.tensor(0).is_quantized
        self._asymmetric = options.asymmetricQuantizeInputs
        if all(tensor.is_quantized and tensor.data is not None for tensor in tensors):
            rows = [n.known(position).view(np.int8) for position in positions]
            scales = np.concatenate([np.broadcast_to(scale_of(tensor), tensor.shape[:1]) for tensor in tensors])
            self._weights = dequantized(w, w.constant(np.vstack(rows)), Quantization(scales, np.zeros(1, np.int64)))
        else:
            self._weights = w.concatenate([real_weights(n, 0, position) for position in positions], 0)

    def __call__(self, w: Builder, x: Value) -> Value:
        rows = round_to_bytes(w, x, [len(x.shape) - 1], self._asymmetric) if self._rounds else x
        return w.project(rows, self._weights)


Step = Callable[..., list[Value]]  # (builder, one step's inputs, *state) -> state, of which the first is the output.


def _scan(n: Node, inputs: Value, states: Sequence[int], step: Step, backward: bool) -> Value:
    """Run along the first axis, and update the variables at the positions `states`."""
    w, count, start = n.w, inputs.shape[0], [n.stored(position) for position in states]
    require(all(state.shape[:1] == inputs.shape[1:2] for state in start), "its state is for another batch")
    if count == 1:
        final = step(w, w.reshape(inputs, inputs.shape[1:]), *start)
        outputs = w.expand(final[0], 0)
    else:

        def body(w: Builder, index: Value, outputs: Value, *state: Value) -> list[Value]:
            time = w.subtract(count - 1, index) if backward else index
            following = step(w, w.row(inputs, time), *state)
            return [w.add(index, 1), w.with_row(outputs, time, following[0]), *following]

        first = [w.constant(0, np.int32), w.constant(0, start[0].dtype, (count, *start[0].shape)), *start]
        _, outputs, *final = w.loop(first, lambda w, index, *_: w.test(index, "LT", count), body)
    for position, value in zip(states, final, strict=True):
        n.update(position, value)
    return outputs


def _over_time(n: Node, options: Any, *directions: Callable[[Value, bool], Value]) -> list[Value]:
    """Each direction maps [time, batch, features] to the same. An input of two axes is one step."""
    w, x = n.w, n.stored(0)
    require(len(x.shape) in (2, 3), "its input must have two or three axes")

    def swap(value: Value) -> Value:
        return value if len(x.shape) == 2 or getattr(options, "timeMajor", True) else w.transpose(value, (1, 0, 2))

    steps = to_real(w, w.expand(x, 0) if len(x.shape) == 2 else swap(x), n.tensor(0))
    outputs = [swap(run(steps, index == 1)) for index, run in enumerate(directions)]
    outputs = [w.reshape(output, output.shape[-len(x.shape) :]) for output in outputs]
    return [w.concatenate(outputs, 2)] if getattr(options, "mergeOutputs", False) else outputs


@dataclass(frozen=True)
class _Lstm:
    """From `first` on, its inputs are 4 input weights, 4 recurrent weights, 3 peepholes, 4 biases and a projection."""

    n: Node
    options: Any
    first: int
    hidden: int  # The cell is the next input.
    has_norms: bool = False

    def _has(self, offset: int) -> bool:
        return self.n.has(self.first + offset) and self.n.stored(self.first + offset).type.size > 0

    def __call__(self, x: Value, backward: bool) -> Value:
        n, first, options = self.n, self.first, self.options
        # Without an input gate, what is forgotten is replaced.
        gates = [gate for gate in range(4) if gate != _INPUT or self._has(_INPUT)]
        inputs = _Product(n, [first + gate for gate in gates], options)(n.w, x)
        if not self.has_norms:
            biases = [real_bias(n, first + 11 + gate, n.tensor(0), n.tensor(first + gate)) for gate in gates]
            inputs = n.w.add(inputs, n.w.concatenate(biases, 0))
        saturate = self._saturation(gates)
        inputs = saturate(n.w, inputs)
        recur = _Product(n, [first + 4 + gate for gate in gates], options)
        finish = {gate: self._gate(gate) for gate in gates}
        project = self._projection()
        hidden_tensor, cell_tensor = n.tensor(self.hidden), n.tensor(self.hidden + 1)

        def step(w: Builder, row: Value, hidden: Value, cell: Value) -> list[Value]:
            sums, units = saturate(w, w.add(row, recur(w, to_real(w, hidden, hidden_tensor)))), cell.shape[1]
            require(sums.shape[1] == units * len(gates), "its weights do not fit its state")
            parts = {gate: w.cut(sums, 1, index * units, (index + 1) * units) for index, gate in enumerate(gates)}
            old = to_real(w, cell, cell_tensor)
            forget, fresh = (finish[gate](w, parts[gate], old) for gate in (_FORGET, _CELL))
            admit = finish[_INPUT](w, parts[_INPUT], old) if _INPUT in gates else w.subtract(1, forget)
            new = _clipped(w, w.add(w.multiply(forget, old), w.multiply(admit, fresh)), options.cellClip)
            cell = to_stored(w, new, cell_tensor)
            new = to_real(w, cell, cell_tensor)
            output = w.multiply(finish[_OUTPUT](w, parts[_OUTPUT], new), self._activate(w, new))
            return [project(w, output), cell]

        return _scan(n, inputs, [self.hidden, self.hidden + 1], step, backward)

    def _saturation(self, gates: Sequence[int]) -> Callable[[Builder, Value], Value]:
        """A quantized LSTM clamps its gates' sums to 16 bits after each product that it adds."""
        n = self.n
        if not n.tensor(0).is_quantized:
            return lambda w, sums: sums
        ranges = [scale_of(n.operator.intermediates[gate])[0] * 2**15 for gate in gates] if self.has_norms else []
        limit = np.repeat(ranges, n.stored(self.hidden + 1).shape[1]) if ranges else _GATE_RANGE
        return lambda w, sums: w.apply("minimum", w.apply("maximum", sums, -limit), limit)

    def _activate(self, w: Builder, x: Value) -> Value:
        return w.op("tanh", x) if self.n.tensor(0).is_quantized else activate(w, x, self.options)

    def _gate(self, gate: int) -> Callable[[Builder, Value, Value], Value]:
        """A function from the gate's sum and the cell to the gate."""
        n, offset = self.n, 8 + _PEEPHOLES.get(gate, 0)
        peephole = real_weights(n, 0, self.first + offset) if gate in _PEEPHOLES and self._has(offset) else None
        if self.has_norms:
            factor, bias = n.real(_LAYER_NORMS + gate), n.stored(self.first + 11 + gate)
            if bias.dtype.kind == "i":
                scale = scale_of(n.tensor(_LAYER_NORMS + gate)) / 1024
                bias = dequantized(n.w, bias, Quantization(scale, np.zeros(1, np.int64)))

        def finish(w: Builder, x: Value, cell: Value) -> Value:
            x = w.add(x, w.multiply(cell, peephole)) if peephole else x
            x = w.add(w.multiply(_normalized(w, x), factor), bias) if self.has_norms else x
            if n.tensor(0).is_quantized and (peephole or self.has_norms):
                x = _clipped(w, x, _GATE_RANGE)
            return self._activate(w, x) if gate == _CELL else w.op("logistic", x)

        return finish

    def _projection(self) -> Callable[[Builder, Value], Value]:
        """A function from the gated cell to the hidden state, as it is stored."""
        n, weights, state = self.n, self.first + 15, self.n.tensor(self.hidden)
        gated = n.operator.intermediates[4] if state.is_quantized else state
        if not self._has(15):
            return lambda w, x: to_stored(w, x, gated)
        product = _Product(n, [weights], self.options)
        bias = real_bias(n, weights + 1, gated, n.tensor(weights)) if self._has(16) else None

        def project(w: Builder, x: Value) -> Value:
            x = product(w, to_real(w, to_stored(w, x, gated), gated))
            x, limit = to_stored(w, w.add(x, bias) if bias else x, state), self.options.projClip
            # LiteRT clips the integers themselves, whatever their zero point.
            return _clipped(w, x, min(int(limit / scale_of(state)[0]), 127) if state.is_quantized else limit)

        return project


def _clipped(w: Builder, x: Value, limit: float) -> Value:
    return w.clip(x, -limit, limit) if limit > 0 else x


def _normalized(w: Builder, x: Value) -> Value:
    centred = w.subtract(x, w.multiply(w.along("add", x, [1]), 1 / x.shape[1]))
    variance = w.multiply(w.fold("add", w.multiply(centred, centred), [1], keep=True), 1 / x.shape[1])
    return w.multiply(centred, w.op("rsqrt", w.add(variance, 1e-8)))


@lowers("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", refusal=_unless_usual)
def lstm(n: Node) -> list[Value]:
    options = n.options("LSTM" if n.operator.name == "LSTM" else "UnidirectionalSequenceLSTM")
    has_norms = n.has(_LAYER_NORMS + _FORGET) and n.stored(_LAYER_NORMS + _FORGET).type.size > 0
    return _over_time(n, options, _Lstm(n, options, 1, 18, has_norms))


@lowers("BIDIRECTIONAL_SEQUENCE_LSTM", refusal=_unless_usual)
def bidirectional_lstm(n: Node) -> list[Value]:
    options = n.options("BidirectionalSequenceLSTM")
    return _over_time(n, options, _Lstm(n, options, 1, 35), _Lstm(n, options, 18, 37))


def _rnn(n: Node, options: Any, first: int) -> Callable[[Value, bool], Value]:
    """From `first` on, its inputs are the input weights, the recurrent weights, the bias and the state."""

    def run(x: Value, backward: bool) -> Value:
        inputs, recur = (
            add_bias(n, _Product(n, [first], options)(n.w, x), first + 2, 0, first),
            _Product(n, [first + 1], options),
        )
        return _scan(
            n, inputs, [first + 3], lambda w, row, h: [activate(w, w.add(row, recur(w, h)), options)], backward
        )

    return run


_RNNS = {
    "RNN": ("RNN", [1]),
    "UNIDIRECTIONAL_SEQUENCE_RNN": ("SequenceRNN", [1]),
    "BIDIRECTIONAL_SEQUENCE_RNN": ("BidirectionalSequenceRNN", [1, 5]),
}


@lowers(*_RNNS, refusal=_unless_usual)
def rnn(n: Node) -> list[Value]:
    kind, firsts = _RNNS[n.operator.name]
    return _over_time(n, n.options(kind), *(_rnn(n, n.options(kind), first) for first in firsts))


@lowers("SVDF", refusal=_unless_usual)
def svdf(n: Node) -> Value:
    """Each filter remembers its latest features, and weighs them by their age."""
    w, options, state = n.w, n.options("SVDF"), n.tensor(4)
    features, by_age = _Product(n, [1], options)(w, n.real(0)), real_weights(n, 0, 2)
    (batch, filters), (_, length) = features.shape, by_age.shape
    older = w.cut(w.reshape(n.stored(4), (batch, filters, length)), 2, 1, length)
    memory = w.concatenate([older, w.expand(to_stored(w, features, state), 2)], 2)
    n.update(4, w.reshape(memory, n.stored(4).shape))
    terms = w.reshape(w.multiply(to_real(w, memory, state), by_age), (batch, filters // options.rank, -1))
    sums = add_bias(n, w.fold("add", terms, [2]), 3, 4, 2)
    return sums if state.is_quantized else activate(w, sums, options)  # LiteRT leaves that to the output's range.
