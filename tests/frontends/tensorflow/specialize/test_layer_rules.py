"""The rules for recurrent, fused and audio ops against TensorFlow's CPU kernels, over their attributes."""

import numpy as np
import pytest

from tests.support.rewrites import IMAGES, Case, Table, assert_same, attr_value, each, floats, raw_op, tf

TABLE = Table()
case, sweep = TABLE.case, TABLE.sweep

# Recurrent cells.
LSTM = {"cs_prev": floats(2, 4) * 3, "h_prev": floats(2, 4, seed=1), "w": floats(7, 16), "b": floats(16)}
LSTM |= {name: floats(4, seed=seed) for seed, name in enumerate(["wci", "wcf", "wco"])}
CELLS = [{}, {"cell_clip": 0.4, "use_peephole": True}, {"cell_clip": -1.0}]
sweep("LSTMBlockCell", {"x": floats(2, 3), **LSTM}, CELLS, each("forget_bias", 0.0, 1.0))
sweep("BlockLSTM", {"x": floats(5, 2, 3), **LSTM}, [*CELLS, {"forget_bias": 0.5}], seq_len_max=5)
sweep("BlockLSTMV2", {"x": floats(5, 2, 3), **LSTM}, CELLS, seq_len_max=5)
case(
    "BlockLSTM_stops_early",  # TensorFlow leaves the rest of its other outputs unset.
    lambda n, x: tf.raw_ops.BlockLSTM(seq_len_max=n, x=x, **LSTM)[1::5],
    np.int64(2),
    floats(5, 2, 3),
)
GRU = {"h_prev": floats(2, 4), "w_ru": floats(7, 8), "w_c": floats(7, 4), "b_ru": floats(8), "b_c": floats(4)}
sweep("GRUBlockCell", {"x": floats(2, 3), **GRU})
sweep(
    "CTCGreedyDecoder",
    {"inputs": floats(9, 3, 3), "sequence_length": np.int32([9, 0, 6])},
    each("merge_repeated", False, True),
    each("blank_index", -1, 0),
)

case("decoded_labels", lambda x: tf.sparse.to_dense(tf.nn.ctc_greedy_decoder(x, [9, 4, 6])[0][0], -1), floats(9, 3, 3))


# Fused ops.
def fused(op, epilogues, x, kernel, extra_inputs=None, **attrs):
    def build(x, kernel, *vectors):
        for fused_ops in epilogues:
            args = vectors if fused_ops[0] == "FusedBatchNorm" else vectors[:1]
            more = extra_inputs(args) if extra_inputs else {}
            options = {"fused_ops": fused_ops, "epsilon": 0.01, "leakyrelu_alpha": 0.3, **attrs, **more}
            yield raw_op(op, [x, kernel, *args], T=tf.float32, num_args=len(args), **options)

    vectors = [np.abs(floats(4, seed=seed)) for seed in range(4)]
    case(f"{op}_{len(TABLE.cases)}", lambda *tensors: list(build(*tensors)), x, kernel, *vectors)


BIASED = [["BiasAdd"], *(["BiasAdd", activation] for activation in ("Relu", "Relu6", "Elu", "LeakyRelu"))]
NORMALISED = [["FusedBatchNorm"], ["FusedBatchNorm", "Relu"]]
CONVOLUTION = (IMAGES, floats(3, 2, 3, 4), lambda args: {"TArgs": [tf.float32] * len(args), "num_host_args": 0})
fused("_FusedMatMul", [*BIASED, ["BiasAdd", "Tanh"], ["BiasAdd", "Sigmoid"]], floats(2, 3) * 4, floats(3, 4))
fused("_FusedMatMul", BIASED[:1], floats(3, 2), floats(4, 3), transpose_a=True, transpose_b=True)
fused("_FusedConv2D", BIASED + NORMALISED, *CONVOLUTION, strides=[1, 2, 1, 1], padding="SAME")
fused("_FusedConv2D", BIASED[:1], *CONVOLUTION, strides=[1] * 4, padding="VALID", dilations=[1, 2, 2, 1])
fused(
    "_FusedConv2D",
    BIASED[:1],
    *CONVOLUTION,
    strides=[1] * 4,
    padding="EXPLICIT",
    explicit_paddings=[0, 0, 1, 2, 0, 1, 0, 0],
)
ONE_IMAGE = {"input": IMAGES[:1]}  # On a batch, these two kernels disagree with the ops that they fuse.
MIRRORED = {"paddings": [[0, 0], [2, 1], [1, 2], [0, 0]], "strides": [1, 2, 1, 1], "filter": floats(3, 2, 3, 4)}
sweep("FusedPadConv2D", ONE_IMAGE, each("mode", "REFLECT", "SYMMETRIC"), each("padding", "SAME", "VALID"), **MIRRORED)
sweep(
    "FusedResizeAndPadConv2D",
    ONE_IMAGE,
    each("resize_align_corners", False, True),
    **MIRRORED,
    size=[9, 8],
    mode="REFLECT",
    padding="VALID",
)

# Audio.
WINDOWS = [{"window_size": 64, "stride": 64}, {"window_size": 48, "stride": 20}, {"window_size": 300, "stride": 7}]
sweep("AudioSpectrogram", {"input": floats(200, 2)}, WINDOWS, each("magnitude_squared", False, True))
BANKS = [{}, {"upper_frequency_limit": 7600.0, "lower_frequency_limit": 0.0, "filterbank_channel_count": 13}]
sweep("Mfcc", {"spectrogram": floats(2, 3, 257) ** 2}, BANKS, each("sample_rate", 16000, 44100))
sweep(
    "Mfcc",
    {"spectrogram": floats(1, 3, 129) ** 2, "sample_rate": np.int32(8000)},
    more=[{"sample_rate": np.int32(22050)}],
)
case(
    "Mfcc_of_a_pure_tone",
    lambda audio: tf.raw_ops.Mfcc(
        spectrogram=tf.raw_ops.AudioSpectrogram(input=audio, window_size=512, stride=256, magnitude_squared=True),
        sample_rate=16000,
    ),
    np.sin(np.arange(1024, dtype=np.float32) * 0.2)[:, None],
)


@pytest.mark.parametrize("case", TABLE.cases, ids=str)
def test_matches_tensorflow(case):
    case.check()


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [case for case in TABLE.cases if case.name.startswith(("Mfcc_of", "BlockLSTM_stops"))], ids=str
)
def test_matches_tensorflow_natively(case):
    case.check("native")


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("AdjustContrast", [IMAGES, *np.float32([2, -1, 1.5])], {}),
        *(
            (
                "BatchNormWithGlobalNormalization",
                [IMAGES, *np.abs(floats(4, 3))],
                {"variance_epsilon": 0.01, "scale_after_normalization": scaled},
            )
            for scaled in (False, True)
        ),
        (
            "Conv3DBackpropInput",
            [floats(1, 4, 4, 4, 2), floats(2, 2, 2, 2, 3), floats(1, 2, 2, 2, 3)],
            {"strides": [1, 2, 2, 2, 1], "padding": "SAME"},
        ),
    ],
)
def test_retired_ops_in_old_graphs_match_tensorflow(op, inputs, attrs):
    def edit(graph):
        graph.versions.producer = 1
        (node,) = (node for node in graph.node if node.op == "IdentityN")
        node.op = op
        for name, value in {"T": tf.float32, **attrs}.items():
            node.attr[name].CopyFrom(attr_value(value))

    Case(op, lambda *tensors: tf.identity_n(tensors)[0], inputs).check(edit=edit)


@pytest.mark.parametrize(
    ("op", "convolve", "x", "kernel"),
    [
        ("_FusedDepthwiseConv2dNative", tf.nn.depthwise_conv2d, IMAGES, floats(2, 2, 3, 2)),
        ("_FusedConv3D", tf.nn.conv3d, IMAGES[None], floats(1, 2, 2, 3, 6)),
    ],
    ids=["depthwise", "3d"],
)
def test_fused_ops_that_only_onednn_runs_match_their_parts(op, convolve, x, kernel):
    geometry, bias = {"strides": [1] * x.ndim, "padding": "SAME"}, floats(6)
    plain = tf.nn.bias_add(convolve(x, kernel, **geometry), bias)
    expected = {
        "GeluExact": tf.nn.gelu(plain),
        "GeluApproximate": tf.nn.gelu(plain, approximate=True),
        "_MklSwish": tf.nn.silu(plain),
        "_MklFusedMish": plain * tf.tanh(tf.nn.softplus(plain)),
        "_FusedHardSwish": plain * tf.clip_by_value(plain / 6 + 0.5, 0, 1),
    }

    def build(*inputs):
        return [
            raw_op(op, inputs, T=tf.float32, num_args=1, fused_ops=["BiasAdd", name], **geometry) for name in expected
        ]

    results = Case(op, build, [x, kernel, bias]).compile()(x, kernel, bias)
    for result, wanted in zip(results, expected.values(), strict=True):
        assert_same(result, wanted.numpy())
