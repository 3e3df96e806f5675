"""For each op, and each axis of each input: the axis of the outputs that follows it element for element, if any."""

from collections.abc import Callable, Container, Sequence

from tfcompile_py.frontends.rows import MIXES
from tfcompile_py.frontends.tensorflow.rows.calls import Call
from tfcompile_py.frontends.tensorflow.rows.facts import Unproven

Axes = Sequence[int | None]
Follow = Callable[[Call], Sequence[Axes]]  # Inputs that it leaves out must have nothing to do with the batch.

ELEMENTWISE = frozenset(
    """Abs AccumulateNV2 Acos Acosh Add AddN AddV2 Angle ApproximateEqual Asin Asinh Atan Atan2 Atanh BesselI0 BesselI0e
    BesselI1 BesselI1e Betainc BitwiseAnd BitwiseOr BitwiseXor Bucketize Cast Ceil ClipByValue Complex ComplexAbs Conj
    Cos Cosh Digamma Div DivNoNan Elu EluGrad Equal Erf Erfc Erfinv Exp Expm1 FakeQuantWithMinMaxArgs
    FakeQuantWithMinMaxArgsGradient Floor FloorDiv FloorMod Greater GreaterEqual Igamma IgammaGradA Igammac Imag Inv
    Invert IsFinite IsInf IsNan LeakyRelu LeakyReluGrad LeftShift Less LessEqual Lgamma Log Log1p LogicalAnd LogicalNot
    LogicalOr Maximum Minimum Mod Mul MulNoNan Ndtri Neg NextAfter NotEqual Polygamma PopulationCount Pow
    RandomGammaGrad Real RealDiv Reciprocal ReciprocalGrad Relu Relu6 Relu6Grad ReluGrad RightShift Rint Round Rsqrt
    RsqrtGrad SelectV2 Selu SeluGrad Sigmoid SigmoidGrad Sign Sin Sinh Softplus SoftplusGrad Softsign SoftsignGrad Sqrt
    SqrtGrad Square SquaredDifference Sub Tan Tanh TanhGrad TruncateDiv TruncateMod Xdivy Xlog1py Xlogy
    Zeta""".split()  # noqa: SIM905
)
DRAWS = ("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal")
# These may lay whole batches end to end along the batch's axis, or take them apart again.
STACKING = frozenset(
    "Concat ConcatV2 Split Tile SpaceToBatch SpaceToBatchND BatchToSpace BatchToSpaceND".split()  # noqa: SIM905
)
# The input that gives the shape of the result. For the table below, it stands for a tensor of that shape.
SHAPE_INPUTS = {
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput"), 0),
    **dict.fromkeys((*DRAWS, "AvgPoolGrad", "AvgPool3DGrad"), 0),
    "BroadcastTo": 1,
    "ScatterNd": 2,
}
FOLLOW: dict[str, Follow] = {}


def _follows(ops: str) -> Callable[[Follow], Follow]:
    def register(follow: Follow) -> Follow:
        FOLLOW.update(dict.fromkeys(ops.split(), follow))
        return follow

    return register


def _kept(rank: int, touched: Container[int] = ()) -> Axes:
    return [None if axis in touched else axis for axis in range(rank)]


def _dropped(rank: int, gone: Container[int]) -> Axes:
    left = [axis for axis in range(rank) if axis not in gone]
    return [None if axis in gone else left.index(axis) for axis in range(rank)]


def _inserted(rank: int, new: int) -> Axes:
    return [axis + (axis >= new % (rank + 1)) for axis in range(rank)]


def _leading(trailing: int, count: int = 1) -> Follow:
    """The first `count` inputs are stacks, broadcast against each other, of things with `trailing` axes."""

    def follow(call: Call) -> list[Axes]:
        ranks = [call.rank(position) for position in range(min(count, len(call.inputs)))]
        return [[*range(max(ranks) - rank, max(ranks) - trailing), *[None] * trailing] for rank in ranks]

    return follow


def _only(axis: int, *positions: int) -> Follow:
    """These inputs have their examples along one axis, as the outputs do."""
    return lambda call: [
        [axis if at == axis else None for at in range(call.rank(position))] if position in positions else []
        for position in range(max(positions) + 1)
    ]


_broadcast = _leading(0, 1 << 30)
FOLLOW.update(dict.fromkeys((*ELEMENTWISE, "BroadcastTo"), _broadcast))
for _ops, _follow in {
    f"EnsureShape Tile BiasAdd BiasAddV1 FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel {' '.join(DRAWS)} "
    "BatchNormWithGlobalNormalization Bitcast UniformQuantize UniformDequantize UniformRequantize": _leading(0),
    "Softmax LogSoftmax TopKV2 NthElement FFT IFFT RFFT IRFFT RGBToHSV HSVToRGB AdjustHue AdjustSaturation LRN "
    "MatrixDiag MatrixDiagV2 MatrixDiagV3 Mfcc": _leading(1),
    "Cross": _leading(1, 2),
    "FFT2D IFFT2D RFFT2D IRFFT2D Cholesky Qr Svd Lu SelfAdjointEigV2 MatrixInverse MatrixDeterminant MatrixBandPart "
    "LogMatrixDeterminant MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3": _leading(2),
    "MatrixSolve MatrixSolveLs MatrixTriangularSolve TridiagonalSolve TridiagonalMatMul": _leading(2, 4),
    "FFT3D IFFT3D RFFT3D IRFFT3D AdjustContrast AdjustContrastv2": _leading(3),
    "Conv Conv2D Conv3D DepthwiseConv2dNative Dilation2D FusedPadConv2D FusedResizeAndPadConv2D _FusedConv2D "
    "_FusedConv3D _FusedDepthwiseConv2dNative ExtractImagePatches ExtractVolumePatches DepthToSpace SpaceToDepth "
    "ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor ScaleAndTranslate Multinomial SpaceToBatch "
    "SpaceToBatchND BatchToSpace BatchToSpaceND": _only(0, 0),
    "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits InTopK InTopKV2 LowerBound UpperBound "
    "ImageProjectiveTransformV2 ImageProjectiveTransformV3 CombinedNonMaxSuppression DrawBoundingBoxes "
    "DrawBoundingBoxesV2 GRUBlockCell ResizeBilinearGrad": _only(0, 0, 1),
    "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput ExtractGlimpseV2": _only(0, 0, 2),
    "LSTMBlockCell LRNGrad": _only(0, 0, 1, 2),
}.items():
    _follows(_ops)(_follow)
FOLLOW["MatrixSolveLs"] = _leading(2, 2)  # Its third input is a scalar.


@_follows("AvgPool AvgPool3D MaxPool MaxPool3D MaxPoolV2 MaxPoolWithArgmax MaxPoolGrad MaxPool3DGrad")
@_follows("AvgPoolGrad AvgPool3DGrad")
def _pool(call: Call) -> list[Axes]:
    if call.op == "MaxPoolV2":
        sizes, strides = call.ints(1), call.ints(2)
    else:
        sizes, strides = call.attr("ksize").list.i, call.attr("strides").list.i
    padding = call.attr("explicit_paddings").list.i or [0] * 2 * len(sizes)
    touched = [at for at, size in enumerate(sizes) if size * strides[at] > 1 or any(padding[2 * at : 2 * at + 2])]
    if call.op == "MaxPoolWithArgmax":  # Its indices count through all axes but the first, or through all.
        touched += range(0 if call.attr("include_batch_in_index").b else 1, len(sizes))
    return [_kept(len(sizes), touched)] * (len(call.inputs) if call.op.endswith("Grad") else 1)


@_follows("Select")
def _select(call: Call) -> list[Axes]:
    return [_kept(call.rank(position)) for position in range(3)]


@_follows("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 QuantizeV2 Dequantize")
def _quantize(call: Call) -> list[Axes]:
    finds_range = "And" in call.op and not call.attr("range_given").b
    return [] if finds_range else [_kept(call.rank(), [call.attr("axis").i])]


@_follows("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(call: Call) -> list[Axes]:
    """Layer normalization is training with a feature for each row."""
    feature = 1 if call.attr("data_format").s.startswith(b"NC") else call.rank() - 1
    only_feature = [axis if axis == feature else None for axis in range(call.rank())]
    if call.attr("is_training").b:
        return [only_feature, [feature], [feature]]
    return [_kept(call.rank()), *[[feature]] * 4]


@_follows("All Any EuclideanNorm Max Mean Min Prod Sum ArgMax ArgMin")
def _reduce(call: Call) -> list[Axes]:
    return [(_kept if call.attr("keep_dims").b else _dropped)(call.rank(), call.axes(1, call.rank()))]


@_follows("Cumsum Cumprod CumulativeLogsumexp ReverseV2 Roll SplitV")
def _along_axes(call: Call) -> list[Axes]:
    return [_kept(call.rank(), call.axes(len(call.inputs) - 1, call.rank()))]


@_follows("Reverse")
def _reverse(call: Call) -> list[Axes]:
    return [_kept(call.rank(), [axis for axis, is_reversed in enumerate(call.ints(1)) if is_reversed])]


@_follows("ReverseSequence")
def _reverse_sequence(call: Call) -> list[Axes]:
    return [_kept(call.rank(), [call.attr("seq_dim").i % call.rank()]), [call.attr("batch_dim").i % call.rank()]]


@_follows("Pad PadV2 MirrorPad")
def _pad(call: Call) -> list[Axes]:
    return [_kept(call.rank(), [place // 2 for place, width in enumerate(call.entries(1)) if width != 0])]


@_follows("Transpose ConjugateTranspose")
def _transpose(call: Call) -> list[Axes]:
    return [[call.axes(1, call.rank()).index(axis) for axis in range(call.rank())]]


@_follows("ExpandDims")
def _expand_dims(call: Call) -> list[Axes]:
    return [_inserted(call.rank(), call.ints(1)[0])]


@_follows("OneHot")
def _one_hot(call: Call) -> list[Axes]:
    return [_inserted(call.rank(), call.attr("axis").i)]


@_follows("Pack")
def _pack(call: Call) -> list[Axes]:
    return [_inserted(call.rank(), call.attr("axis").i)] * len(call.inputs)


@_follows("Unpack")
def _unpack(call: Call) -> list[Axes]:
    return [_dropped(call.rank(), [call.attr("axis").i % call.rank()])]


@_follows("Squeeze")
def _squeeze(call: Call) -> list[Axes]:
    return [_dropped(call.rank(), [axis % call.rank() for axis in call.attr("squeeze_dims").list.i])]


@_follows("Concat ConcatV2 Split")
def _concatenate(call: Call) -> list[Axes]:
    axis_position = len(call.inputs) - 1 if call.op == "ConcatV2" else 0
    return [[] if at == axis_position else _kept(call.rank(at)) for at in range(len(call.inputs))]


@_follows("MatMul SparseMatMul _FusedMatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _matmul(call: Call) -> list[Axes]:
    lhs, rhs = (list(axes[:-2]) for axes in _leading(2, 2)(call))
    rank = max(call.rank(0), call.rank(1))
    flipped = [call.attr(f"transpose_{a}").b or call.attr(f"adj_{x}").b for a, x in ("ax", "by")]
    return [lhs + [rank - 2, None][:: -1 if flipped[0] else 1], rhs + [None, rank - 1][:: -1 if flipped[1] else 1]]


@_follows("Einsum")
def _einsum(call: Call) -> list[Axes]:
    operands, _, result = call.attr("equation").s.decode().replace(" ", "").partition("->")

    def labels(term: str, unnamed: int) -> list[str | int]:
        before, dots, after = term.partition("...")
        return [*before, *(range(-unnamed, 0) if dots else ()), *after]

    terms = operands.split(",")
    unnamed = [call.rank(position) - len(term.replace("...", "")) for position, term in enumerate(terms)]
    kept = labels(result, max(unnamed))
    return [[kept.index(x) if x in kept else None for x in labels(*pair)] for pair in zip(terms, unnamed, strict=True)]


@_follows("Gather GatherV2")
def _gather(call: Call) -> list[Axes]:
    rank, index_rank, shared = call.rank(0), call.rank(1), call.attr("batch_dims").i
    axis = call.axes(2, rank)[0] if call.op == "GatherV2" else 0
    shared += index_rank * (shared < 0)
    after = axis + index_rank - shared
    return [[*range(axis), None, *range(after, after + rank - axis - 1)], [*range(shared), *range(axis, after)]]


def _index_depth(call: Call, position: int) -> int:
    if not isinstance(depth := call.inputs[position].dims[-1], int):
        raise Unproven(MIXES)
    return depth


@_follows("GatherNd")
def _gather_nd(call: Call) -> list[Axes]:
    depth, lookups = _index_depth(call, 1), call.rank(1) - 1
    return [[*[None] * depth, *range(lookups, lookups + call.rank() - depth)], [*range(lookups), None]]


@_follows("ScatterNd TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate")
def _scatter_nd(call: Call) -> list[Axes]:
    table, indices = (2, 0) if call.op == "ScatterNd" else (0, 1)
    depth, rank = _index_depth(call, indices), call.rank(table)
    axes = {table: _kept(rank, range(depth)), indices + 1: [*[None] * (call.rank(indices) - 1), *range(depth, rank)]}
    return [axes.get(position, []) for position in range(3)]


@_follows("SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum SegmentMaxV2 SegmentMinV2 SegmentProdV2")
@_follows("SegmentSumV2 UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum")
def _segments(call: Call) -> list[Axes]:
    return [[*[None] * call.rank(1), *range(1, call.rank(0) - call.rank(1) + 1)]]


@_follows("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def _set_diagonal(call: Call) -> list[Axes]:
    return [_kept(call.rank(position), range(call.rank() - 2, call.rank())) for position in (0, 1)]


@_follows("XlaDynamicUpdateSlice")
def _update_slice(call: Call) -> list[Axes]:
    """An update as large as the tensor along an axis starts at 0 there, wherever it is told to."""
    whole, part = (tensor.dims for tensor in call.inputs[:2])
    return [_kept(len(whole), [axis for axis, size in enumerate(whole) if size != part[axis]])] * 2


@_follows("DenseBincount")
def _bincount(call: Call) -> list[Axes]:
    return [[0, None], [], [0, None] if call.rank(2) == 2 else []] if call.rank() == 2 else []


@_follows("BlockLSTM BlockLSTMV2")
def _block_lstm(call: Call) -> list[Axes]:
    return [[], [None, 1, None], [1, None], [1, None]]


@_follows("AudioSpectrogram")
def _spectrogram(call: Call) -> list[Axes]:
    return [[None, 0]]
