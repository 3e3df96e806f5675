"""The fused LSTM and GRU cells, and decoding their output."""

from functools import partial

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import expands, shape_of
from tfcompile_py.frontends.tensorflow.specialize.scratch import moves
from tfcompile_py.frontends.tensorflow.specialize.scratch.lists import TensorList
from tfcompile_py.frontends.tensorflow.specialize.scratch.loops import loop
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import Array
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import current
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf


def _lstm_step(
    gates: tf.Tensor, order: str, cs_prev: tf.Tensor, peepholes: list[tf.Tensor], forget_bias: float, cell_clip: float
) -> list[tf.Tensor]:
    """Return i, cs, f, o, ci, co and h. `order` names the quarters of `gates`."""
    gate = dict(zip(order, tf.split(gates, 4, axis=1), strict=True))

    def opened(name: str, state: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(gate[name] + state * peepholes["ifo".index(name)] if peepholes else gate[name])

    if forget_bias:
        gate["f"] += forget_bias
    i, f, ci = opened("i", cs_prev), opened("f", cs_prev), tf.tanh(gate["c"])
    cs = i * ci + f * cs_prev
    if cell_clip > 0:
        cs = tf.clip_by_value(cs, -cell_clip, cell_clip)
    o, co = opened("o", cs), tf.tanh(cs)
    return [i, cs, f, o, ci, co, o * co]


@expands("LSTMBlockCell")
def lstm_cell(*inputs: tf.Tensor, forget_bias: float, cell_clip: float, use_peephole: bool) -> list[tf.Tensor]:
    x, cs_prev, h_prev, weights, *peepholes, bias = inputs
    gates = tf.matmul(tf.concat([x, h_prev], 1), weights) + bias
    return _lstm_step(gates, "icfo", cs_prev, peepholes if use_peephole else [], forget_bias, cell_clip)


def _block_lstm(
    order: str, *inputs: tf.Tensor, cell_clip: float, use_peephole: bool, forget_bias: float = 0.0
) -> list[tf.Tensor]:
    """Steps from `seq_len_max` on give zeros."""
    seq_len_max, x, cs_first, h_first, weights, *peepholes, bias = inputs
    steps, batch, features = shape_of(x)
    from_inputs = tf.matmul(tf.reshape(x, [steps * batch, features]), weights[:features]) + bias
    projected = TensorList.from_tensor(tf.reshape(from_inputs, [steps, batch, shape_of(bias)[0]]))
    recurrent_weights = weights[features:]
    last = tf.minimum(tf.cast(seq_len_max, tf.int32), steps)

    def step(time: tf.Tensor, cs: tf.Tensor, h: tf.Tensor, *outputs: TensorList) -> list[tf.Tensor | TensorList]:
        gates = projected.read(time) + tf.matmul(h, recurrent_weights)
        values = _lstm_step(gates, order, cs, peepholes if use_peephole else [], forget_bias, cell_clip)
        return [time + 1, values[1], values[6], *(out.write(time, v) for out, v in zip(outputs, values, strict=True))]

    blank = TensorList(x.dtype, cs_first.shape, current().constant(steps, tf.int32))
    final = loop([tf.constant(0), cs_first, h_first, *[blank] * 7], lambda time, *_: time < last, step)
    return [output.stack() for output in final[3:]]


expands("BlockLSTM")(partial(_block_lstm, "icfo"))
expands("BlockLSTMV2")(partial(_block_lstm, "ifco"))


@expands("GRUBlockCell")
def gru_cell(
    x: tf.Tensor, h_prev: tf.Tensor, w_ru: tf.Tensor, w_c: tf.Tensor, b_ru: tf.Tensor, b_c: tf.Tensor
) -> list[tf.Tensor]:
    r, u = tf.split(tf.sigmoid(tf.matmul(tf.concat([x, h_prev], 1), w_ru) + b_ru), 2, axis=1)
    c = tf.tanh(tf.matmul(tf.concat([x, h_prev * r], 1), w_c) + b_c)
    return [r, u, c, u * (h_prev - c) + c]


@expands("CTCGreedyDecoder")
def ctc_greedy_decoder(
    logits: tf.Tensor, sequence_length: tf.Tensor, *, merge_repeated: bool, blank_index: int
) -> list[Array]:
    """The indices and the values are bounded by one label a step."""
    steps, batch, classes = shape_of(logits)
    in_sequence = tf.sequence_mask(sequence_length, steps)
    labels = tf.transpose(tf.argmax(logits, 2))
    emitted = in_sequence & tf.not_equal(labels, blank_index % classes)
    if merge_repeated:
        emitted &= tf.not_equal(labels, tf.pad(labels[:, :-1], [[0, 0], [1, 0]], constant_values=-1))
    counts = tf.cast(emitted, tf.int64)
    rows = tf.broadcast_to(tf.range(batch, dtype=tf.int64)[:, None], [batch, steps])
    entries = tf.reshape(tf.stack([rows, tf.cumsum(counts, 1, exclusive=True)], 2), [-1, 2])
    places = moves.kept_positions(tf.reshape(emitted, [-1]))
    best = tf.transpose(tf.reduce_max(logits, 2))
    return [
        moves.picked(entries, places),
        moves.picked(tf.reshape(labels, [-1]), places),
        tf.stack([tf.constant(batch, tf.int64), tf.minimum(tf.reduce_max(tf.reduce_sum(counts, 1)), steps)]),
        -tf.reduce_sum(tf.where(in_sequence, best, tf.zeros_like(best)), 1, keepdims=True),
    ]
