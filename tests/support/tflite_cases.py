"""For each TensorFlow Lite operator, functions that add it to a graph of any kind."""

import struct
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
SAME, VALID = 0, 1
POSITIVE = (0.3, 4)
FLOAT_OR_QUANTIZED = "float32 qint8 quint8 qint16"


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable  # Takes the graph and the operator's name.
    only: str = ""  # The kinds that this form has in LiteRT, if the operator has more.
    steps: int = 0  # By how much a quantized result may differ,
    wide_steps: int = 0  # and one of 16 bits, which LiteRT often takes from a coarse table.
    optimized: bool = False  # Whether LiteRT's reference kernels lack the form, or get it wrong.

    def suits(self, kind):
        return not self.only or kind in self.only.split()

    def allowed(self, kind):
        return max(self.steps, self.wide_steps) if kind == "qint16" else self.steps


CASES = []


def case(names, *builds, **fields):
    CASES.extend(Case(name, build, **fields) for name in names.split() for build in builds)


def unary(span=(-3, 4), **keywords):
    return lambda g, op: g.op(op, g.x(3, 17, span=span), **keywords)


def binary(rhs=(3, 1, 7), span=(-3, 4), right=None, **keywords):
    return lambda g, op: g.op(op, g.x(3, 5, 7, span=span), g.x(*rhs, span=right or span), **keywords)


def on(shape, *inputs, **keywords):
    return lambda g, op: g.op(op, g.x(*shape), *inputs, **keywords)


def widened(**keywords):
    return lambda g, op: g.op(op, g.x(3, 17, kind="qint32", q=(1e-5, 0)), **keywords)


def fixed_range(g, scale, zero, wide_scale=2**-15):
    """Some operators prescribe their output's scale. `zero` is that of int8."""
    return {"qint16": (wide_scale, 0), "quint8": (scale, zero + 128)}.get(g.kind, (scale, zero))


case(
    "ABS NEG CEIL FLOOR SIN COS SIGN ELU RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1", unary(to=(-2, 5)), steps=1, wide_steps=8
)
case("HARD_SWISH GELU", unary(to=(-1, 4)), steps=1, wide_steps=8)
case("GELU", unary(to=(-1, 4), approximate=True), steps=1, wide_steps=8)
case("LEAKY_RELU", unary(to=(-1, 4), alpha=0.3), steps=1)
case("ROUND", unary(), lambda g, op: g.op(op, g.fed([-2.5, -0.5, 0.5, 1.5], g.kind)))
case("EXP", unary((-2, 2), to=(0, 8)), steps=1, wide_steps=8)
case("LOG SQRT RSQRT", unary(POSITIVE, to=(-2, 2.5)), steps=1, wide_steps=16)
case("SQUARE", unary(to=(0, 16)), steps=1)
case("LOGISTIC", lambda g, op: g.op(op, g.x(3, 17), q=fixed_range(g, 1 / 256, -128)), steps=1, wide_steps=8)
case("TANH", lambda g, op: g.op(op, g.x(3, 17), q=fixed_range(g, 1 / 128, 0)), steps=1, wide_steps=8)
case("LOGICAL_NOT ZEROS_LIKE", unary())
case("REAL IMAG COMPLEX_ABS", lambda g, op: g.op(op, g.x(9), out="float64" if "128" in g.kind else "float32"))
case("FAKE_QUANT", unary(min=-1.3, max=2.0, numBits=6))
case("BUCKETIZE", unary(out="int32", boundaries=[-2.0, 0.5, 2.0]))
case("DEQUANTIZE", unary(out="float32"), lambda g, op: g.op(op, g.c(3, 4), out="float32"))
case("DEQUANTIZE", lambda g, op: g.op(op, g.weights(3, 4, axis=1), out="float32"), only="qint8")
case("DEQUANTIZE", lambda g, op: g.op(op, g.weights(3, 5, kind="qint4", axis=0), out="float32"), only="qint8")
case("DEQUANTIZE", lambda g, op: g.op(op, g.weights(3, 5, kind="qint2"), out="float32"), only="qint8")
for out, to in ("qint8", (-2, 3)), ("qint16", (-400, 400)):
    case("QUANTIZE", unary(out=out, to=to), only=f"float16 {FLOAT_OR_QUANTIZED}", steps=1)
    case("QUANTIZE", widened(out=out, to=to), only="int32", steps=1)
case("QUANTIZE", unary(out="qint32", q=(3e-5, 7)), only="qint16", steps=1)
case("QUANTIZE", unary(out="quint8", to=(-2, 3)), only="float32 qint8 quint8", steps=1)
case("CAST", *(unary((0, 4), out=kind) for kind in ("float32", "int32", "uint8", "bool", "int64")))
case("CAST", unary(out="int16"), unary(out="float16"), unary(out="complex64"), only="float32 int32")
case("BITCAST", on((3, 4), out="uint8"))
case("BITCAST", on((3, 2), out="int64"), only="int32")

case("ADD SUB MUL", *(binary(rhs, right=(-1, 2), to=(-7, 9)) for rhs in [(3, 5, 7), (3, 1, 7), ()]), steps=1)
case("ADD SUB MUL DIV", binary(right=POSITIVE, fusedActivationFunction=RELU6), only="float32 int32 quint8", steps=1)
case("DIV", binary(right=(1, 4), to=(-5, 5)), binary(right=(-4, -1), to=(-5, 5)), steps=1)
case("FLOOR_DIV FLOOR_MOD", binary(right=POSITIVE), binary(right=(-4, -1)))
case("POW", binary(span=POSITIVE, right=(0.1, 2)))
case("ATAN2 ADD_N", binary((3, 5, 7)))
case("SQUARED_DIFFERENCE", binary(to=(0, 49)), steps=1)
case("MAXIMUM MINIMUM LOGICAL_AND LOGICAL_OR BITWISE_XOR", binary())
case("RIGHT_SHIFT", binary(span=(-60, 60), right=(-1, 5)))
case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", binary(out="bool"))
case("PRELU", lambda g, op: g.op(op, g.x(1, 4, 5, 6), g.weights(1, 1, 6)), steps=1)
case("SELECT", *(lambda g, op, c=c: g.op(op, g.x(*c, kind="bool"), g.x(4, 4), g.x(4, 4)) for c in [(4, 4), (4,)]))
case("SELECT_V2", lambda g, op: g.op(op, g.x(4, kind="bool"), g.x(4, 1), g.x(2, 1, 4)))
case("STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_AND", binary((3, 5, 7)))
case("STABLEHLO_SHIFT_LEFT", binary((3, 5, 7), span=(0, 1.5)))


def convolution(image, weights, axis=0, kind=None, **options):
    """With `axis`, the weights have a scale for each entry of that axis."""

    def build(g, op):
        x, w = g.x(*image), g.weights(*weights, axis=axis, kind=kind)
        name = {"CONV_2D": "Conv2D", "CONV_3D": "Conv3D"}.get(op, "DepthwiseConv2D")
        bias = g.bias(weights[0 if op == "CONV_2D" else -1], x, w)
        g.op(op, x, w, bias, to=(-8, 9), options=name, **{"strideH": 1, "strideW": 1} | options)

    return build


STRIDED = {"strideH": 2, "strideW": 3, "fusedActivationFunction": RELU6}
DILATED = {"padding": VALID, "dilationHFactor": 2, "dilationWFactor": 3}
for op, weights, axis in ("CONV_2D", (5, 3, 2, 4), 0), ("DEPTHWISE_CONV_2D", (1, 3, 2, 8), 3):
    case(op, *(convolution((2, 8, 7, 4), weights, axis, **options) for options in ({}, STRIDED, DILATED)), steps=1)
    case(op, convolution((2, 8, 7, 4), weights, None), steps=1)
    case(op, convolution((2, 8, 7, 4), weights, axis, "qint4"), only="qint8", steps=1)
    case(op, convolution((2, 8, 7, 4), weights, axis, "qint8", **STRIDED), only="float32")
case("CONV_2D", convolution((2, 8, 7, 4), (5, 3, 2, 4), None, "qint8"), only="float32")
case("CONV_2D", convolution((1, 5, 5, 4), (6, 3, 3, 2)), only="float32 qint8", steps=1)
case("CONV_3D", convolution((2, 5, 6, 7, 3), (2, 3, 2, 3, 4), strideD=2, strideW=2, dilationHFactor=2))


def transposed(size, padding, kind=None, has_bias=True, **options):
    def build(g, op):
        x, w = g.x(2, 4, 3, 5), g.weights(6, 3, 4, 5, axis=0, kind=kind)
        bias = [g.bias(6, x, w)] if has_bias else []
        g.op(op, [2, *size, 6], w, x, *bias, to=(-8, 9), padding=padding, strideH=2, strideW=3, **options)

    return build


def transposed_3d(g, op):
    options = {"strideD": 2, "strideH": 1, "strideW": 2, "dilationHFactor": 2}
    g.op(op, [1, 6, 4, 3, 2], g.c(2, 2, 3, 2, 3), g.x(1, 3, 4, 2, 3), g.c(2), options="Conv3D", **options)


def transposed_with_bias(size, taps, padding):
    def build(g, op):
        options, out = struct.pack("<3i", padding + 1, 2, 2), [g.tensor((1, *size, 3))]
        g.op(op.split()[-1], g.x(1, 4, 6, 5), g.c(3, taps, taps, 5), g.c(3), out=out, options=options)

    return build


case("TRANSPOSE_CONV", transposed((8, 9), SAME), transposed((7, 7), SAME, has_bias=False), steps=1)
case("TRANSPOSE_CONV", transposed((10, 11), VALID, fusedActivationFunction=RELU), steps=1)
case("TRANSPOSE_CONV", transposed((8, 9), SAME, "qint8"), only="float32")
case("CONV_3D_TRANSPOSE", transposed_3d)
for form in ((8, 12), 2, SAME), ((8, 12), 3, SAME), ((9, 13), 3, VALID):
    CASES.append(Case("custom operator Convolution2DTransposeBias", transposed_with_bias(*form), optimized=True))


def dense(shape=(2, 3, 16), axis=None, kind=None, has_bias=True, **options):
    def build(g, op):
        x, w = g.x(*shape), g.weights(6, 16, axis=axis, kind=kind)
        g.op(op, x, w, g.bias(6, x, w) if has_bias else None, to=(-6, 7), options="FullyConnected", **options)

    return build


def blockwise(g, op):
    weights, scales = g.weights(8, 64, kind="qint4"), g.const(g.random.integers(1, 9, (8, 2)) / 64, "float16")
    details = schema.BlockwiseQuantizationT(scales, -1, 32)
    g.stored.tensors[weights].quantization = schema.QuantizationParametersT(detailsType=2, details=details)
    if op == "EMBEDDING_LOOKUP":
        g.op(op, g.fed([7, 0, 2]), weights, out="float32")
    else:
        g.op(op, g.x(3, 64), weights, g.c(8), out=[g.tensor((3, 8))], options="FullyConnected")


case("FULLY_CONNECTED", dense(), dense(keepNumDims=True), dense((2, 4, 4), fusedActivationFunction=RELU), steps=1)
case("FULLY_CONNECTED", dense(axis=0, has_bias=False), steps=1)
case("FULLY_CONNECTED", dense(kind="qint4"), dense(axis=0, kind="qint4"), only="qint8", steps=1)
for kind, axis in ("qint8", None), ("qint8", 0), ("quint8", None), ("qint4", 0):
    case("FULLY_CONNECTED", *(dense(axis=axis, kind=kind, asymmetricQuantizeInputs=a) for a in (0, 1)), only="float32")
case("FULLY_CONNECTED", blockwise, only="float32", optimized=True)


def matmul(lhs, rhs, **options):
    return lambda g, op: g.op(op, g.x(*lhs), g.x(*rhs), to=(-30, 30), options="BatchMatMul", **options)


case("BATCH_MATMUL", matmul((2, 3, 4), (4, 5)), matmul((2, 1, 4, 3), (3, 5, 4), adjX=True, adjY=True), steps=1)
for asymmetric in False, True:
    case(
        "BATCH_MATMUL",
        lambda g, op, a=asymmetric: g.op(
            op, g.x(2, 3, 8), g.weights(8, 5, kind="qint8"), options="BatchMatMul", asymmetricQuantizeInputs=a
        ),
        only="float32",
    )

POOL = {"options": "Pool2D", "filterHeight": 3, "filterWidth": 2, "strideH": 2, "strideW": 1}
POOLS = on((2, 7, 6, 5), **POOL), on((2, 7, 6, 5), padding=VALID, fusedActivationFunction=RELU_N1_TO_1, **POOL)
case("MAX_POOL_2D", *POOLS)
case("AVERAGE_POOL_2D L2_POOL_2D", *POOLS, steps=1)
for size in [10, 12], [13, 7], [3, 4], [5, 16], [1, 1]:
    for options in {}, {"alignCorners": True}, {"halfPixelCenters": True}:
        case("RESIZE_BILINEAR", on((2, 5, 6, 3), size, options="ResizeBilinear", **options), steps=2, wide_steps=400)
        case("RESIZE_NEAREST_NEIGHBOR", on((2, 5, 6, 3), size, options="ResizeNearestNeighbor", **options))
case("RESIZE_BILINEAR", on((1, 1, 1, 3), [4, 4], options="ResizeBilinear"))

REDUCTIONS = on((2, 3, 4, 5), [1, 2], options="Reducer", keepDims=True), on((3, 4, 5), [-1, 0, 0], options="Reducer")
case("REDUCE_MAX REDUCE_MIN", *REDUCTIONS)
case("MEAN", *REDUCTIONS, on((3, 4), [1], options="Reducer", to=(-2, 2)), steps=1)
case("SUM", on((3, 4, 5), [0, 2], options="Reducer", to=(-20, 30)), steps=1)
case("REDUCE_PROD", on((6, 2), [1], options="Reducer", to=(-12, 16)), steps=2, wide_steps=4)
case("REDUCE_ANY REDUCE_ALL", on((9, 2), [1], options="Reducer"))
for axis, kind in (1, "int32"), (-1, "int64"):
    case("ARG_MAX ARG_MIN", on((3, 40, 4), [axis], out=kind, outputType=getattr(schema.TensorType, kind.upper())))
NANS = [[np.nan, 1, 2], [1, np.nan, 0], [np.nan] * 3]
case("ARG_MAX ARG_MIN", lambda g, op: g.op(op, g.fed(NANS, g.kind), [1], out="int32", outputType=2), only="float32")
case("TOPK_V2", lambda g, op: g.op(op, g.x(3, 30), g.const(7), out=[g.tensor(), g.tensor(kind="int32")]))
case("CUMSUM", *(on((3, 6, 2), [1], exclusive=e, reverse=r) for e in (False, True) for r in (False, True)))
case("SOFTMAX", lambda g, op: g.op(op, g.x(2, 3, 9), q=fixed_range(g, 1 / 256, -128), beta=0.7), steps=1, wide_steps=32)
case("SOFTMAX", on((3, 9), out="qint16", q=(2**-16, -(2**15)), beta=1), only="qint8", steps=1)
case("LOG_SOFTMAX", lambda g, op: g.op(op, g.x(3, 9), q=fixed_range(g, 1 / 16, 127)), steps=1)
case("L2_NORMALIZATION", lambda g, op: g.op(op, g.x(3, 9), q=fixed_range(g, 1 / 128, 0), options="L2Norm"), steps=1)
case("LOCAL_RESPONSE_NORMALIZATION", on((1, 2, 3, 9), radius=2, bias=1.5, alpha=0.3, beta=0.75), optimized=True)
case("RFFT2D", on((2, 5, 6), [4, 8], out="complex64"), on((3, 1, 20), [1, 16], out="complex64"))

case("SHAPE", on((2, 3), out="int64", outType=schema.TensorType.INT64))
case("RANK", on((2, 3), out="int32"))
case("BROADCAST_ARGS", lambda g, op: g.op(op, g.const([3, 1], g.kind), g.const([2, 1, 4], g.kind)))
case("FILL", lambda g, op: g.op(op, [2, 3], g.x()))
case("RANGE", *(lambda g, op, r=r: g.op(op, *(g.const(n, g.kind) for n in r)) for r in [(1, 9, 2.1), (5, -3, -3)]))
case("RESHAPE", on((2, 3, 4), [4, -1]), on((2, 3), newShape=[3, 2]), on((1, 1), newShape=[0]), on((1,), []))
case("SQUEEZE", on((1, 3, 1), options="Squeeze"), on((1, 3, 1), squeezeDims=[-1]))
case("EXPAND_DIMS", on((2, 3), [-1]), on((2, 3), [1]))
case("TRANSPOSE", on((2, 3, 4), [2, 0, 1]))
case("REVERSE_V2", on((2, 3, 4), [1, 2]))
case("BROADCAST_TO", on((3, 1), [2, 3, 4]))
case("TILE", on((2, 3), [3, 2]))
case("PAD", on((2, 3, 4), [[0, 1], [2, 0], [1, 1]]))
case("PADV2", lambda g, op: g.op(op, g.x(2, 3), [[0, 1], [2, 0]], g.x()))
case("MIRROR_PAD", *(on((3, 4), [[2, 0], [1, 3]], mode=mode) for mode in (0, 1)))
case("SPACE_TO_DEPTH DEPTH_TO_SPACE", on((2, 4, 6, 8), blockSize=2))
case("SPACE_TO_BATCH_ND", on((2, 5, 4, 3), [2, 3], [[1, 0], [1, 1]]), on((2, 5, 3), [3], [[0, 1]]))
case("BATCH_TO_SPACE_ND", on((12, 3, 2, 3), [2, 3], [[1, 0], [1, 1]]), on((6, 2, 3), [3], [[0, 1]]))
case("CONCATENATION", lambda g, op: g.op(op, g.x(2, 3), g.x(2, 1), g.c(2, 2), axis=-1))
case("CONCATENATION", lambda g, op: g.op(op, g.x(2, 3), g.x(1, 3, span=(0, 2)), axis=0), only="quint8", steps=1)
case("PACK", lambda g, op: g.op(op, g.x(2, 3), g.x(2, 3), valuesCount=2, axis=-2))
case("UNPACK", on((2, 3, 4), outputs=3, num=3, axis=-2))
case("SPLIT", lambda g, op: g.op(op, [1], g.x(2, 6), outputs=3, numSplits=3))
case("SPLIT_V", on((2, 7), [2, -1, 1], [-1], outputs=3, numSplits=3))
case("SLICE", on((4, 5, 6), [1, 0, 2], [2, -1, -1]), lambda g, op: g.op(op, g.x(4, 5), g.fed([1, 2]), [2, 3]))
case(
    "STRIDED_SLICE",
    on((5, 6, 7), [1, -1, 9], [4, 0, -9], [2, -2, -1], endMask=1),
    on((5, 6, 7), [-2, 0], [0, 3], [1, 1], shrinkAxisMask=1, beginMask=2),
    on((2, 3, 4), [0, 0, 1], [0, 0, 3], [1, 1, 1], ellipsisMask=1, newAxisMask=2),
    on((6, 7), [1, 2], [3, 4], [1, 2], offset=True),
    on((6,), [4], [2], [1], beginMask=0),
    lambda g, op: g.op(op, g.x(4, 5), g.fed([-2]), g.fed([-1]), [1], shrinkAxisMask=1),
)
case("DYNAMIC_UPDATE_SLICE", lambda g, op: g.op(op, g.x(4, 5), g.x(2, 2), g.fed([1, 9])))

case(
    "GATHER",
    lambda g, op: g.op(op, g.x(3, 4, 5), g.fed([[3, 0], [1, 1]]), axis=-2),
    lambda g, op: g.op(op, g.x(2, 3, 4), g.fed([[3, 0, 2], [1, 1, 0]], "int64"), axis=2, batchDims=1),
    lambda g, op: g.op(op, g.x(3, 4), g.fed(2), axis=0),
)
case("GATHER_ND", lambda g, op: g.op(op, g.x(3, 4, 5), g.fed([[[2, 0], [1, 3]]])))
case("EMBEDDING_LOOKUP", lambda g, op: g.op(op, g.fed([3, 0, 3]), g.c(4, 6)), only="float32 float16 qint16 int32 int64")
for kind, axis in ("qint8", None), ("qint8", 0), ("qint4", 0):
    case(
        "EMBEDDING_LOOKUP",
        lambda g, op, k=kind, a=axis: g.op(op, g.fed([3, 0, 3]), g.weights(4, 6, kind=k, axis=a), out="float32"),
        only="qint8",
    )
case("EMBEDDING_LOOKUP", lambda g, op: g.op(op, g.fed([3, 0]), g.weights(4, 6), q=(0.1, 0)), blockwise, only="qint8")
case("EMBEDDING_LOOKUP", lambda g, op: g.op(op, g.fed([3, 0]), g.c(4, 6, q=(0.1, 0)), out="float32"), only="quint8")
case("SCATTER_ND", lambda g, op: g.op(op, g.fed([[3], [0], [3]]), g.x(3, 2), [4, 2]))
case("SPARSE_TO_DENSE", lambda g, op: g.op(op, g.fed([[0, 1], [2, 0]]), [3, 2], g.x(2), g.x(), options="SparseToDense"))
case("SEGMENT_SUM", on((4, 3), [0, 0, 1, 2]))
case(
    "UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN",
    lambda g, op: g.op(op, g.x(4, 3), g.fed([2, -1, 0, 2]), [4]),
)
case("ONE_HOT", *(lambda g, op, a=a: g.op(op, g.fed([[2, -1, 0]]), g.const(4), g.x(), g.x(), axis=a) for a in (-1, 1)))
case("MATRIX_DIAG", on((2, 3)))
case("MATRIX_SET_DIAG", *(lambda g, op, s=s: g.op(op, g.x(2, *s), g.x(2, 3)) for s in [(3, 3), (3, 4)]))
case("REVERSE_SEQUENCE", lambda g, op: g.op(op, g.x(4, 2, 3), g.fed([4, 1, 3]), seqDim=0, batchDim=2))


def sparse(order, blocks, levels, count):
    """Of a 4 by 6 tensor. A level is a size, or segments and indices."""

    def build(g, op):
        index = g.tensor((4, 6), data=g.draw([count], g.kind, (-3, 4)))
        metadata = [
            schema.DimensionMetadataT(denseSize=level)
            if isinstance(level, int)
            else schema.DimensionMetadataT(1, 0, 1, schema.Int32VectorT(level[0]), 3, schema.Uint8VectorT(level[1]))
            for level in levels
        ]
        g.stored.tensors[index].sparsity = schema.SparsityParametersT(order, blocks, metadata)
        g.op(op, index)

    return build


case("DENSIFY", sparse([0, 1], None, [4, ([0, 2, 2, 3, 5], [1, 5, 0, 2, 3])], 5))
case("DENSIFY", sparse([0, 1, 2, 3], [0, 1], [2, ([0, 1, 3], [1, 0, 1]), 2, 3], 18))


def combiner(g, name):
    body = g.file.graph(g.kind)
    body.op(name, body.x(), body.x())
    return body.index


def window(g, op):
    geometry = {"windowDimensions": [2, 3], "windowStrides": [1, 2], "padding": [0, 1, 1, 1]}
    dilations = {"baseDilations": [1, 1], "windowDilations": [2, 1]}
    g.op(op, g.x(5, 6), g.const(0, g.kind), bodySubgraphIndex=combiner(g, "STABLEHLO_ADD"), **geometry, **dilations)


def scatter(g, op):
    numbers = {"updateWindowDims": [1], "insertedWindowDims": [0], "scatterDimsToOperandDims": [0], "indexVectorDim": 1}
    body = combiner(g, "STABLEHLO_MAXIMUM")
    g.op(op, g.x(4, 3), g.fed([[3], [0], [3]], "int64"), g.x(3, 3), updateComputationSubgraphIndex=body, **numbers)


PADDING = {"edgePaddingLow": [1, -1], "edgePaddingHigh": [0, 2], "interiorPadding": [1, 0]}
SLICES = {"offsetDims": [1], "collapsedSliceDims": [0], "startIndexMap": [0], "indexVectorDim": 1, "sliceSizes": [1, 2]}
case("STABLEHLO_PAD", lambda g, op: g.op(op, g.x(3, 4), g.x(), **PADDING))
case(
    "STABLEHLO_GATHER", lambda g, op: g.op(op, g.x(4, 3), g.fed([[3], [0]], "int64"), out=[g.tensor((2, 2))], **SLICES)
)
case("STABLEHLO_REDUCE_WINDOW", window)
case("STABLEHLO_SCATTER", scatter)
case("DILATE", lambda g, op: g.op(op, g.x(3, 4), [2, 3], g.x()))


def named_window(function):
    def build(g, op):
        geometry = [g.const(sizes, "int64") for sizes in ([2, 1], [1, 2], [2, 1])]
        g.op(op, g.x(5, 6, span=(-2, 2)), g.const(2, g.kind), *geometry, reduceFunction=function)

    return build


case("REDUCE_WINDOW", *map(named_window, range(1, 5)))


def suppression(*sigma):
    def build(g, op):
        settings = g.const(12), *(g.const(number, "float32") for number in (0.4, 0.3, *sigma))
        outputs = [g.tensor(kind=kind) for kind in ("int32", *["float32"] * len(sigma), "int32")]
        g.op(op, g.x(14, 4, span=(0, 1)), g.x(14, span=(0, 1)), *settings, out=outputs)

    return build


def detection(columns, **changes):
    def build(g, op):
        options = {"max_detections": 9, "num_classes": 3, "max_classes_per_detection": 1, "nms_iou_threshold": 0.3}
        options |= {"nms_score_threshold": 0.3, "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
        inputs = g.x(1, 60, 4), g.x(1, 60, columns, span=(0, 1)), g.c(60, 4, span=(0.1, 0.9))
        g.op(op.split()[-1], *inputs, out="float32", outputs=4, options=flexbuffers.Dumps(options | changes))

    return build


case("NON_MAX_SUPPRESSION_V4", suppression())
case("NON_MAX_SUPPRESSION_V5", suppression(0.0), suppression(0.1))
for build in (
    detection(4),
    detection(3, max_classes_per_detection=2),
    detection(4, use_regular_nms=True),
    detection(4, use_regular_nms=True, detections_per_class=2),
):
    CASES.append(Case("custom operator TFLite_Detection_PostProcess", build))


def state(g, *shape, **keywords):
    return g.tensor(shape, isVariable=True, **keywords)


def lstm_weights(g, x, kind=None, batch=2, coupled=False, peepholes=False, projected=False, normalized=False):
    """The 17 inputs of one direction, its two states, its layer norms and its intermediates."""
    q, size = g.is_quantized, 3 if projected else 4
    gates = range(coupled, 4)

    def each(make, among=range(4)):
        return [make(gate) if gate in gates else None for gate in among]

    inputs, recurrent = (
        each(lambda _: g.weights(4, 5, kind=kind, size=1.5)),
        each(lambda _: g.weights(4, size, kind=kind)),
    )
    holes = each(lambda _: g.weights(4, kind="qint16" if q else kind) if peepholes else None, (0, 1, 3))
    norms = each(lambda _: g.weights(4, kind="qint16" if q else None, size=2)) if normalized else [None] * 4
    if q and normalized:
        scales = each(lambda gate: g.scale(norms[gate]) / 1024)
        biases = each(
            lambda gate: g.const(g.random.uniform(-0.5, 0.5, 4) / scales[gate], "qint32", q=(scales[gate], 0))
        )
    else:
        biases = each(lambda gate: g.bias(4, x, inputs[gate]))
    between = [*(g.tensor((0,), "qint16", (-30, 30)) for _ in range(4)), g.tensor((0,), "qint8", (-1, 0.9))]
    projection = g.weights(3, 4, kind=kind) if projected else None
    projection = [projection, g.bias(3, between[4], projection) if projected else None]
    states = [state(g, batch, size, span=(-1, 0.9)), state(g, batch, 4, kind="qint16" if q else None, q=(2**-12, 0))]
    return [*inputs, *recurrent, *holes, *biases, *projection], states, norms, between if q else None


def lstm(options=None, **form):
    def build(g, op):
        settings = {"fusedActivationFunction": TANH} | (options or {})
        name = "LSTM" if op == "LSTM" else "UnidirectionalSequenceLSTM"
        x = g.x(2, 5) if op == "LSTM" else g.x(2, 2, 5) if settings.get("timeMajor") else g.x(2, 3, 5)
        weights, states, norms, between = lstm_weights(g, x, **form)
        g.op(op, x, *weights, *states, *norms, to=(-1, 0.9), options=name, intermediates=between, **settings)

    return build


def bidirectional_lstm(shape, kind=None, **options):
    def build(g, op):
        x, batch = g.x(*shape), shape[options.get("timeMajor", 1)]
        (forward, first, *_), (backward, second, *_) = (lstm_weights(g, x, kind, batch, c) for c in (False, True))
        inputs, count = [x, *forward, *backward, *first, *second, *[None] * 9], 2 - options.get("mergeOutputs", 0)
        g.op(op, *inputs, outputs=count, options="BidirectionalSequenceLSTM", fusedActivationFunction=TANH, **options)

    return build


LSTMS = "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM"
case(LSTMS, lstm(), lstm({"cellClip": 0.7}, coupled=True), lstm(peepholes=True), steps=2)
case(LSTMS, lstm({"projClip": 0.5}, projected=True), lstm(normalized=True), steps=3)
case(LSTMS, lstm({"fusedActivationFunction": RELU6}), lstm(kind="qint8"), only="float32")
case(LSTMS, lstm({"asymmetricQuantizeInputs": True}, kind="qint8", peepholes=True, projected=True), only="float32")
case("UNIDIRECTIONAL_SEQUENCE_LSTM", lstm({"timeMajor": True}), steps=2)
case("BIDIRECTIONAL_SEQUENCE_LSTM", bidirectional_lstm((3, 2, 5)), bidirectional_lstm((3, 2, 5), "qint8"))
# With a larger batch that comes first, LiteRT's results vary from run to run.
case("BIDIRECTIONAL_SEQUENCE_LSTM", bidirectional_lstm((1, 3, 5), timeMajor=False, mergeOutputs=True))


def rnn(name, shape, kind=None, directions=1, **options):
    def build(g, op):
        inputs = [g.x(*shape)]
        for _ in range(directions):
            inputs += [g.weights(4, 5, kind=kind), g.weights(4, 4, kind=kind), g.c(4), state(g, 2, 4)]
        inputs += [None] * 3 * (directions - 1)
        count = directions - options.get("mergeOutputs", 0)
        g.op(op, *inputs, outputs=count, options=name, **{"fusedActivationFunction": TANH} | options)

    return build


def svdf(kind=None):
    def build(g, op):
        wide = "qint16" if g.is_quantized else None
        memory, by_age = state(g, 2, 6 * 3, kind=wide, span=(-8, 8)), g.weights(6, 3, kind=wide or kind)
        inputs = g.x(2, 5), g.weights(6, 5, kind=kind), by_age, g.bias(3, memory, by_age), memory
        g.op(op, *inputs, options="SVDF", rank=2, fusedActivationFunction=RELU)

    return build


case("RNN", rnn("RNN", (2, 5), fusedActivationFunction=RELU), rnn("RNN", (2, 5), "qint8"))
case("UNIDIRECTIONAL_SEQUENCE_RNN", rnn("SequenceRNN", (2, 3, 5)), rnn("SequenceRNN", (3, 2, 5), "qint8", timeMajor=1))
case("BIDIRECTIONAL_SEQUENCE_RNN", rnn("BidirectionalSequenceRNN", (2, 3, 5), directions=2))
case("BIDIRECTIONAL_SEQUENCE_RNN", rnn("BidirectionalSequenceRNN", (3, 2, 5), None, 2, timeMajor=1, mergeOutputs=1))
case("SVDF", svdf(), steps=1)
case("SVDF", svdf("qint8"), only="float32")
