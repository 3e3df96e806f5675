"""Every row of the table of run-time sizes, against TensorFlow at each live size, with poison in the padding."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support.live_sizes import check_live
from tests.support.rewrites import floats, tf
from tfcompile_py.frontends.tensorflow.specialize import ops as tracing
from tfcompile_py.frontends.tensorflow.specialize.run_time import TABLE
from tfcompile_py.frontends.tensorflow.specialize.run_time.table import as_markdown
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import Padded

CASES = {}


def rows(ops):
    """Add a case for the rows of some ops. It is a function of the inputs' maker, and of those ops."""

    def add(build):
        CASES[build.__name__] = ops.split(), lambda t: build(t, *map(positional, ops.split()))

    return add


def positional(op):
    function = getattr(tf.raw_ops, op)
    names = list(function.__wrapped__.__code__.co_varnames)
    return lambda *inputs, **attrs: function(**dict(zip(names, inputs, strict=False)), **attrs)


@rows("""Abs Acos Asin Asinh Atan Atanh BesselI0e BesselI1e Ceil Cos Cosh Digamma Elu Erf Erfc Erfinv Exp Expm1 Floor
    Inv FakeQuantWithMinMaxArgs IsFinite IsInf IsNan LeakyRelu Lgamma Log Log1p Ndtri Neg OnesLike Reciprocal Relu
    Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh ZerosLike L2Loss Size Rank
    Shape""")
def unary(t, *ops):
    x = t.fractions("n", 2)
    return [op(x) for op in ops]


@rows("Acosh Bucketize Cast Invert PopulationCount LogicalNot Bitcast Complex Angle ComplexAbs Conj Imag Real")
def unary_of_other_types(t, acosh, bucketize, cast, invert, count, negate, bitcast, make_complex, *of_complex):
    x, k = t.floats("n", "m"), t.ints("n", below=99)
    bytes_ = bitcast(k, tf.uint8)
    integers = [invert(k), count(k), negate(t.bools("n")), bytes_, bitcast(bytes_, tf.int32), cast(x * 99, tf.int8)]
    return [acosh(x * x + 1), bucketize(x, [0.0, 1.0]), integers, [op(make_complex(x, x + 1)) for op in of_complex]]


@rows("""Add AddV2 Atan2 Div DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum Minimum Mod
    Mul MulNoNan NextAfter NotEqual Pow RealDiv SquaredDifference Sub TruncateMod Xdivy Xlog1py Xlogy ApproximateEqual
    EluGrad LeakyReluGrad ReciprocalGrad Relu6Grad ReluGrad RsqrtGrad SeluGrad SigmoidGrad SoftplusGrad SqrtGrad
    TanhGrad""")
def binary(t, *ops):
    x, y = t.fractions("n", 2), t.fractions("N", 2)
    return [op(x, y) for op in ops]


@rows("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift TruncateDiv FloorDiv FloorMod")
def binary_of_integers(t, *ops):
    x, y = t.ints("n", below=99), t.ints("N", least=1)
    return [op(x, y) for op in ops]


@rows("Igamma Igammac Zeta Polygamma Betainc")
def iterative(t, igamma, igammac, zeta, polygamma, betainc):
    a, x = t.fractions("n"), t.fractions("n")
    return igamma(a, x), igammac(a, x), zeta(a + 2, x + 1), polygamma(1.0, x + 1), betainc(a, a, x)


@rows("AddV2 SelectV2 LogicalAnd LogicalOr Equal")
def broadcasting(t, add, select, both, either, equal):
    x, y, flags = t.floats("n", 2), t.floats("m", 1), t.bools("m", 1)
    fixed = [add(x, t.floats(rows, 2)) for rows in (0, 1, 3, 7)]
    unequal = equal(x, t.floats(3), incompatible_shape_error=False)
    return (
        add(x, y),
        add(x[:, None], y),
        fixed,
        select(flags, x, 1.0),
        both(flags, x > 0),
        either(x > 0, flags),
        unequal,
    )


@rows("AddN AccumulateNV2 Select BiasAdd BiasAddV1 ClipByValue FakeQuantWithMinMaxVars EnsureShape ShapeN")
def of_one_shape(t, add_n, accumulate, select, bias_add, old_bias_add, clip, quantize, ensure, shapes):
    x, y, bias = t.floats("n", "m"), t.floats("N", "M"), t.floats("M")
    return [
        *(add_n([x, y, x]), accumulate([x, y], [None, None]), select(t.bools("N"), x, y), select(x > 0, x, y)),
        *(bias_add(x, bias), old_bias_add(x, bias), clip(x, -0.5, 0.5), quantize(x, -1.0, 1.0)),
        *(ensure(x, [2, None]), shapes([x, bias], tf.int64)),
    ]


@rows("Sum Prod Max Min Mean EuclideanNorm")
def reductions(t, *ops):
    x, k = t.floats("n", 2, "m"), t.ints("n", least=-9, below=9)
    of_floats = [op(x, axes, axes == -1) for op in ops for axes in (0, 1, -1, [0, 2])]
    return of_floats, [op(k, 0) for op in ops[:5]], ops[4](t.floats("n", dtype=tf.float16), 0)


@rows("All Any ArgMax ArgMin Softmax LogSoftmax")
def choices(t, every, some, arg_max, arg_min, *softmaxes):
    x, flags, k = t.floats("n", "m"), t.bools("n", "m"), t.ints("n", below=2)
    extremes = [op(*arguments) for op in (arg_max, arg_min) for arguments in [(x, 0), (x, 1), (k, 0)]]
    return every(flags, 0), some(flags, [0, 1]), extremes, [op(x) for op in softmaxes], tf.nn.softmax(x, 0)


@rows("Cumsum Cumprod CumulativeLogsumexp")
def scans(t, *ops):
    x = t.floats("n", 2)
    of_floats = [op(x, 0, False, reverse) for op in ops for reverse in (False, True)]
    return of_floats, [op(y, 0, True, True) for op in ops[:2] for y in (x, t.ints("n", dtype=tf.uint8))]


@rows("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits InTopK InTopKV2")
def against_labels(t, dense, sparse, old_in_top_k, in_top_k):
    x, labels = t.floats("n", "m"), t.ints("N", below="m")
    x = tf.concat([x, t.floats("n", 1)], 1)
    return dense(x, tf.nn.softmax(x * x)), sparse(x, labels), old_in_top_k(x, labels, 1), in_top_k(x, t.ints("n"), 2)


@rows("TopKV2 NthElement LowerBound UpperBound")
def order_statistics(t, top_k, nth, *searches):
    x, k = t.floats("m", "n"), t.ints("n", least=-3)
    tops = [top_k(x, 2), top_k(x, t.m), top_k(t.floats(4), t.m), top_k(k, tf.minimum(t.n, 3))]
    sorts = [tf.sort(x), tf.sort(x, 0, "DESCENDING"), tf.argsort(k, stable=True), tf.sort(k)]
    found = [op(t.ints(2, "n", in_order=True), t.ints(2, "m", below=6)) for op in searches]
    return tops, sorts, nth(x, 1), nth(x, 1, True), found


@rows("AdjustContrastv2 FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def normalisations(t, contrast, *norms):
    x, v, per_m = t.floats(2, "n", 2, 3), t.fractions(3), t.fractions("m")
    x = tf.concat([x, t.floats(2, 1, 2, 3)], 1)
    training = [norms[2](x, v, v, v, v, exponential_avg_factor=factor)[:3] for factor in (1.0, 0.25)]
    layer_norm = norms[2](t.floats(1, 4, 1, "m"), per_m, per_m, [], [])[0]
    return contrast(x, 2.0), [op(x, v, v, v, v, is_training=False)[0] for op in norms], training, layer_norm


@rows("Reshape")
def reshapes(t, reshape):
    x, y = t.floats("n", 2, "m"), t.floats("n", 6)
    shapes = [[-1], [t.n, -1], [-1, t.m], [t.m, 2, t.n], [-1, 2], [2, -1], [t.n * 2, 1, t.m], [2, 3], [t.size("N"), -1]]
    others = [[-1, 3], [t.n, 2, 3], [3, -1], [t.m, -1], [t.n * 2, -1]]
    return [reshape(x, s) for s in shapes], [reshape(y, s) for s in others], reshape(t.floats(6), [t.m, -1])


@rows("ExpandDims Squeeze Transpose ConjugateTranspose Pack Unpack ConcatV2 Concat")
def axes_and_joins(t, expand, squeeze, transpose, adjoint, pack, unpack, concat, old_concat):
    x, y = t.floats("n", "m"), t.floats("N", "M")
    return [
        *(expand(x, -1), squeeze(expand(x, 1), [1]), squeeze(x, [0]), transpose(x, [1, 0]), adjoint(x, [1, 0])),
        *(pack([x, y], 1), unpack(x, 2, 1), unpack(t.floats(2, "n"), 2), old_concat(-1, [x, y])),
        *(concat([x, y, x], 0), concat([t.floats(2), t.floats("n"), t.floats(1), t.floats("m")], 0)),
    ]


@rows("Fill BroadcastTo Tile OneHot")
def of_a_size(t, fill, broadcast_to, tile, one_hot):
    x = t.floats("n", 1)
    return [
        *(fill([t.n, 2, t.m], t.floats()), broadcast_to(x, [2, t.n, t.m]), broadcast_to(x, [t.m, 2])),
        *(broadcast_to(x, [3, 1]), broadcast_to(t.floats(2), [t.m, 2]), tile(x, [2, t.m]), tile(x, [t.m, 1])),
        *(tile(t.floats(2), [t.n]), one_hot(t.ints("n"), 3, 1.0, 0.0), one_hot(t.ints(2), t.m, 1, 0, 0)),
    ]


@rows("Range")
def ranges(t, arange):
    n, m, real = t.n, t.m, tf.cast(t.n, tf.float32)
    integers = [(0, n, 1), (n, 8, 1), (m, n, 2), (n, -1, -1), (n, n + 3, 1), (0, n * m, 4), (0, n, m + 1)]
    return [arange(*ends) for ends in integers], arange(0.0, real, 0.7), tf.range(tf.cast(n, tf.int64))


@rows("RandomUniform RandomStandardNormal TruncatedNormal RandomUniformInt")
def random_numbers(t, *ops):
    return [tf.abs(op([t.n, 2], tf.float32)) < 9 for op in ops[:3]], ops[3]([t.n], 4, 5)


@rows("Pad PadV2 MirrorPad")
def pads(t, pad, pad_with, mirror):
    x, m = t.floats("n", 2), t.m
    edges = [[[1, 2], [0, 1]], [[m, 1], [0, m]], [[0, 5 - t.n], [0, 0]]]
    mirrored = [mirror(x, each, mode) for each in edges[:2] for mode in ("REFLECT", "SYMMETRIC")]
    return [pad(x, each) for each in edges], pad_with(x, edges[1], 7.0), pad(t.bools(2), [[m, m]]), mirrored


@rows("ReverseV2 Roll ReverseSequence")
def reversals(t, reverse, roll, reverse_sequence):
    x = t.floats("n", "m")
    rolled = roll(x, [2, -1], [0, 1]), roll(x, t.ints(), 0)
    return reverse(x, [0]), reverse(x, [-1, 0]), rolled, reverse_sequence(x, t.ints("N", below="m"), 1)


@rows("SpaceToBatchND BatchToSpaceND")
def dilations(t, to_batch, to_space):
    x = t.floats("m", "n", 2)
    blocks = to_batch(x, [2], [[1, (t.n + 1) % 2]])
    return blocks, to_space(blocks, [2], [[1, 0]]), tf.nn.convolution(x, floats(2, 2, 1), 1, "SAME", dilations=2)


@rows("StridedSlice")
def strided_slices(t, _):
    x, m, k, s = t.floats("n"), t.m, t.ints(least=-7, below=8), np.s_
    constant = [s[-1], s[1], s[-2:], s[-9:], s[-3:-1], s[:-1], s[1:-1], s[:3], s[7:], s[::2], s[1::3], s[-3:2]]
    backwards = [s[::-1], s[-2::-2], s[3:0:-1], s[:-3:-1], s[9::-1], s[k::-1], s[:k:-2]]
    varying = [s[m], s[k], s[m:], s[:m], s[k:], s[:k], s[k : k + 2], s[m:k:2], s[-m:]]
    fixed, grid = t.floats(4), t.floats("n", 3, "m")
    of_a_grid = [grid[None, ..., -1], grid[:, m], grid[..., None, 1:], grid[-1, :m, ::-1]]
    return [x[i] for i in constant + backwards + varying], [fixed[i] for i in varying + backwards[-2:]], of_a_grid


@rows("Slice Split SplitV")
def pieces(t, cut, split, split_by):
    x, m = t.floats("n", 4), t.m
    cuts = [cut(x, [1, m], [-1, 1]), cut(x, [m, 0], [2, m]), cut(x, [m, 1], [-1, -1]), cut(t.floats(4), [1], [m - 1])]
    return cuts, split(0, x, 2), split(1, x, 2), split_by(x, [1, -1], 0, 2), split_by(t.floats(4), [m, 4 - m], 0, 2)


@rows("Gather GatherV2 GatherNd InvertPermutation")
def gathers(t, old_gather, gather, gather_nd, invert):
    x, k = t.floats("n", "m"), t.ints("M", 2, below="n")
    batched = gather(x, t.ints("N", "n", below="m"), 1, 1)
    from_nothing = gather(t.floats(0), t.ints("n"), 0)
    return old_gather(x, k), gather(x, [0], -1), batched, gather_nd(x, k[:, :1]), invert(t.order("n")), from_nothing


@rows("TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax ScatterNd SparseToDense")
def scatters(t, *ops):
    *updates, scatter, to_dense = ops
    target, places, values = t.floats("N", "m"), t.order("n")[1:, None], t.floats("n", "M")[1:]
    made = scatter(places, values, [t.n + 1, t.m]), scatter(t.ints("n", 2), t.floats("N"), [4, 4])
    dense = [to_dense(places[:, 0], [t.n], value, 9.0, False) for value in (t.floats("n")[1:], 1.0)]
    return [op(target, places, values) for op in updates], made, dense


@rows("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin UnsortedSegmentMax")
def unsorted_segments(t, *ops):
    x, ids = t.floats("n", "m"), t.ints("N", below="m")
    return [op(x, ids, count) for op in ops for count in (3, t.m)], ops[0](t.floats(3), t.ints(3, below="m"), t.m)


@rows("SegmentSum SegmentProd SegmentMean SegmentMin SegmentMax")
def sorted_segments(t, *ops):
    x, ids = t.floats("n", "m"), tf.minimum(t.ints("N", in_order=True), 3)
    return [op(x, ids) for op in ops]


@rows("""SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN SparseSegmentSumWithNumSegments
    SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments""")
def sparse_segments(t, *ops):
    inputs = t.floats("m", 2), t.ints("n", below="m"), tf.minimum(t.ints("N", in_order=True), 3)
    return [op(*inputs) for op in ops[:3]], [op(*inputs, t.m + 4) for op in ops[3:]]


@rows("Bincount DenseBincount HistogramFixedWidth")
def counts(t, bincount, dense_bincount, histogram):
    k, weights = t.ints("n"), t.floats("N")
    by_row = dense_bincount(t.ints("m", "n"), 3, tf.zeros([0]))
    return bincount(k, t.m, weights), by_row, tf.math.bincount(k, maxlength=3), histogram(weights, [-1.0, 1.0], 3)


@rows("DynamicPartition DynamicStitch ParallelDynamicStitch")
def partitions(t, partition, stitch, parallel_stitch):
    x, numbers = t.floats("n", "m"), t.ints("N", below=3)
    parts, places, order = partition(x, numbers, 3), partition(tf.range(t.n), numbers, 3), tf.minimum(t.order("n"), 4)
    by_element = partition(x, t.ints("n", "M", below=2), 2)
    return parts, stitch(places, parts), parallel_stitch([order], [x]), by_element


@rows("Where ListDiff")
def masks(t, where, list_diff):
    x = t.floats("n", "m")
    masked = [tf.boolean_mask(x, x > 0), tf.boolean_mask(x, t.bools("N")), tf.boolean_mask(x, t.bools("m"), axis=1)]
    return where(x > 0), where(t.ints(2, "n")), masked, list_diff(t.ints("n"), t.ints("m"))


@rows("Unique UniqueWithCounts UniqueV2 UniqueWithCountsV2")
def uniques(t, unique, counted, *along):
    k, grid = t.ints("n", below=3), t.ints("n", "m", below=2)
    odd = tf.gather([0.0, -0.0, np.nan], k)
    grid = tf.pad(grid, [[0, 1], [0, 1]])
    return unique(k), counted(odd, tf.int64), unique(t.bools(4)), along[0](grid, [0]), along[1](grid, [1])


@rows("""NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5
    NonMaxSuppressionWithOverlaps CombinedNonMaxSuppression""")
def suppression(t, first, second, third, fourth, soft, with_overlaps, combined):
    boxes, scores = t.fractions("n", 4), t.fractions("N")
    return [
        *(first(boxes, scores, 3, 0.1), second(boxes, scores, t.m, 0.1), third(boxes, scores, 9, 0.1, -np.inf)),
        *(fourth(boxes, scores, 4, 0.1, 0.2, True), soft(boxes, scores, 4, 1.0, 0.2, 0.3)),
        with_overlaps(t.fractions("n", "N"), scores, 3, 0.6, 0.2),
        combined(t.fractions("m", "n", 1, 4), t.fractions("m", "N", 2), 2, 3, 0.1, 0.2),
    ]


@rows("""SparseTensorDenseAdd SparseTensorDenseMatMul SparseReduceSum SparseReorder SparseReshape SparseDenseCwiseAdd
    SparseDenseCwiseMul""")
def sparse_tensors(t, add, matmul, total, reorder, reshape, *elementwise):
    order, dense, shape = tf.cast(t.order("n"), tf.int64), t.floats(2, 3), np.int64([2, 3])
    sparse = tf.stack([order // 3, order % 3], 1), t.floats("N"), shape
    sums = [total(*sparse, axes) for axes in ([0], [0, 1])]
    rows = tf.cast((t.n + 2) // 3, tf.int64)
    shorter = (*sparse[:2], tf.stack([rows, 3]))
    sums += [total(*shorter, [1], True), matmul(*shorter, t.floats(3, "m")), matmul(*shorter, dense[:rows], True)]
    products = matmul(*sparse, dense, adjoint_b=True), [op(*sparse, dense) for op in elementwise]
    return add(*sparse, dense), products, sums, reorder(*sparse), reshape(sparse[0], shape, [3, -1])


@rows("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum")
def products(t, matmul, old_batched, batched, typed, einsum):
    x, y, stack = t.floats("n", "m"), t.floats("N", "M"), t.floats("m", 2, "n")
    return [
        *(matmul(x, y, True), matmul(x, y, False, True), matmul(x, t.floats(2, 3)), batched(stack, x)),
        *(old_batched(stack, stack, True), typed(stack, t.floats("n", "N", 1), tf.float32)),
        *(einsum([x, y], "ij,kj->ik"), einsum([stack, x], "...j,jk->k..."), einsum([x], "ij->j")),
        *(einsum([t.floats("n", "N")], "ii->i"), tf.tensordot(stack, y, 1)),
    ]


@rows("""MatrixBandPart Diag DiagPart MatrixDiag MatrixDiagV2 MatrixDiagV3 MatrixDiagPart MatrixDiagPartV2
    MatrixDiagPartV3 MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3""")
def diagonals(t, band, diag, diag_part, *ops):
    x, v = t.floats("n", "m"), t.floats(2, "n")
    parts = [ops[3](x), *(op(x, 0, 0.0) for op in ops[4:6])]
    made = [ops[0](v), ops[1](v, 0, -1, -1, 7.0), ops[2](v, 0, t.n + 1, t.n, 0.0), tf.eye(t.n, t.m), tf.eye(t.n)]
    changed = [ops[6](x, parts[0] + 1), *(op(x, parts[0] * 2, 0) for op in ops[7:])]
    return band(x, 1, 0), diag(v[0]), diag_part(t.floats("n", "N")), parts, made, changed, tf.linalg.trace(x)


@rows("Cholesky MatrixInverse MatrixDeterminant LogMatrixDeterminant MatrixSolve MatrixTriangularSolve")
def square_systems(t, *ops):
    x, rhs = t.floats(2, "n", "N"), t.floats(2, "N", "m")
    matrix = tf.matmul(x, x, transpose_b=True) + tf.eye(t.n)
    return [op(matrix) for op in ops[:4]], [op(matrix, rhs) for op in ops[4:]]


@rows("Qr SelfAdjointEigV2 Svd")
def factorisations(t, qr, eig, svd):
    x = t.floats("n", 2, 2)
    return tf.matmul(*qr(x)), eig(x + tf.linalg.adjoint(x))[0], svd(x, False)[0], tf.abs(svd(x)[1])


WINDOWS = [(window, stride, padding) for window, stride in [(2, 1), (3, 2), (4, 3)] for padding in ("SAME", "VALID")]


@rows("Conv2D DepthwiseConv2dNative Conv3D")
def convolutions(t, conv, depthwise, conv3d):
    x = t.floats(2, "n", "m", 2)
    return [
        [conv(x, floats(k, 2, 2, 3), [1, s, 2, 1], padding) for k, s, padding in WINDOWS],
        conv(x, floats(2, 2, 2, 1), [1] * 4, "EXPLICIT", explicit_paddings=[0, 0, 2, 1, 0, 3, 0, 0]),
        conv(x, floats(2, 2, 2, 1), [1] * 4, "SAME", dilations=[1, 2, 3, 1]),
        conv(t.floats("n", 3, 3, 2), floats(2, 2, 2, 1), [1] * 4, "SAME"),
        depthwise(x, floats(3, 2, 2, 2), [1, 2, 2, 1], "SAME"),
        conv(t.floats(1, 2, 3, "m"), t.floats(2, 2, "m", "n"), [1] * 4, "SAME"),
        depthwise(t.floats(1, "n", 3, "m"), t.floats(1, 2, "M", 2), [1] * 4, "SAME"),
        conv3d(t.floats("m", 2, "n", 2, 1), floats(1, 3, 2, 1, 2), [1, 1, 2, 1, 1], "SAME"),
    ]


@rows("MaxPool AvgPool MaxPool3D AvgPool3D")
def pools(t, *ops):
    x = t.floats(2, "n", "m", 2)
    flat = [op(x, [1, k, 2, 1], [1, s, 2, 1], padding) for op in ops[:2] for k, s, padding in WINDOWS]
    deep = [op(x[:, None], [1, 1, 3, 2, 1], [1, 1, 2, 1, 1], "SAME") for op in ops[2:]]
    return flat, deep, ops[1](t.floats("n", 3, 3, "m"), [1, 2, 2, 1], [1] * 4, "SAME")


@rows("Conv2DBackpropInput Conv3DBackpropInputV2")
def transposed_convolutions(t, flat, deep):
    x = t.floats("n", 2, 2, 1)
    return [
        flat([t.n, 4, 4, 2], floats(3, 3, 2, 1), x, [1, 2, 2, 1], "SAME"),
        [
            flat([1, t.n * s + extra, 2, 2], floats(k, 1, 2, 1), t.floats(1, "n", 2, 1), [1, s, 1, 1], padding)
            for k, s, extra, padding in [(3, 2, 0, "SAME"), (4, 3, -2, "SAME"), (1, 2, 0, "SAME"), (3, 2, 2, "VALID")]
        ],
        deep([t.n, 1, 4, 4, 2], floats(1, 3, 3, 2, 1), x[:, None], [1, 1, 2, 2, 1], "SAME"),
    ]


@rows("ResizeBilinear ResizeNearestNeighbor")
def resizing(t, *ops):
    x, styles = t.floats(1, "n", "m", 2), [(False, False), (True, False), (False, True)]
    from_any = [op(x, [3, 7], *style) for op in ops for style in styles]
    return from_any, [op(x, [t.m, t.n * 2], True) for op in ops], ops[0](t.floats("n", 2, 2, "m"), [3, 3])


@rows("AdjustHue AdjustSaturation RGBToHSV HSVToRGB LRN FakeQuantWithMinMaxVarsPerChannel Cross")
def by_pixel(t, hue, saturation, to_hsv, to_rgb, lrn, quantize, cross):
    x = t.fractions(2, "n", "m", 3)
    quantized = quantize(x, [0.0] * 3, [1.0, 2.0, 3.0])
    return hue(x, 0.2), saturation(x, 0.5), to_hsv(x), to_rgb(x), lrn(x), quantized, cross(x, t.floats(2, "N", "M", 3))


@rows("RFFT IRFFT RFFT2D IRFFT2D FFT IFFT FFT2D IFFT2D")
def spectra(t, rfft, irfft, rfft2d, irfft2d, *ops):
    x = tf.concat([t.floats("n", 2, 4), t.floats(1, 2, 4)], 0)
    return irfft(rfft(x, [4]), [4]), irfft2d(rfft2d(x, [2, 4]), [2, 4]), [op(tf.complex(x, x * x)) for op in ops]


@rows("""ResizeBicubic ResizeArea ScaleAndTranslate ExtractVolumePatches
    Dilation2D MaxPoolV2 MaxPoolWithArgmax ExtractGlimpseV2 CropAndResize""")
def by_image(t, cubic, area, scale, volumes, dilation, pool, argmax, glimpse, crop):
    x, window, ones = t.floats("n", 4, 4, 4), [1, 2, 2, 1], [1] * 4
    return [
        *(cubic(x, [3, 5]), area(x, [3, 5]), scale(x, [3, 3], [0.7, 0.7], [0.0, 0.0])),
        volumes(x[:, None], [1, *window], [1, *window], "VALID"),
        *(dilation(x, floats(2, 2, 4), ones, ones, "SAME"), pool(x, window, window, "VALID")),
        argmax(x, window, window, "SAME", include_batch_in_index=True),
        glimpse(x, [2, 2], t.fractions("N", 2) * 2, False, False, False, "zero"),
        crop(x, t.fractions("m", 4), t.ints("M", below="n"), [2, 3]),
    ]


@rows("DepthToSpace SpaceToDepth ExtractImagePatches DrawBoundingBoxes DrawBoundingBoxesV2")
def by_block(t, to_space, to_depth, patches, draw, draw_in_colors):
    x, images, boxes = t.floats(1, "n", "m", 4), t.floats("m", 4, 4, 1), tf.sort(t.fractions("M", "n", 4))
    cut = [patches(x, [1, 3, 2, 1], [1, 2, 1, 1], [1, 1, 2, 1], padding) for padding in ("SAME", "VALID")]
    return to_space(x, 2), to_depth(x, 2), cut, draw(images, boxes), draw_in_colors(images, boxes, [[7.0], [8.0]])


@rows("TensorStridedSliceUpdate StridedSliceGrad UnravelIndex RaggedTensorToTensor")
def placements(t, update, gradient, unravel, _):
    x, ids, grid = t.floats("n", "m"), t.ints("n", below=3, in_order=True), t.floats(3, 4)
    changed = update(x, [1], [9], [2], -x[1::2]), gradient(tf.shape(x), [-1], [0], [-1], x[:0:-1])
    by_ids, masked = tf.RaggedTensor.from_value_rowids(x, ids, 3), tf.ragged.boolean_mask(grid, grid > 0)
    dense = by_ids.to_tensor(), masked.to_tensor(7.0, shape=[4, 2]), masked.to_tensor()
    return changed, unravel(t.ints("n"), [2, 2]), dense


@rows("GRUBlockCell LSTMBlockCell CTCGreedyDecoder")
def recurrent(t, gru, lstm, decode):
    x, h = (tf.concat([t.floats(size, 2), t.floats(1, 2)], 0) for size in "nN")
    return [
        gru(x, h, floats(4, 4), floats(4, 2), floats(4), floats(2)),
        lstm(x, h, h, floats(4, 8), *[floats(2)] * 3, floats(8)),
        decode(t.floats("n", 2, 3), t.ints(2, below="n")),
    ]


@rows("""TensorListFromTensor TensorListSetItem TensorListPushBack TensorListGather TensorListScatter
    TensorListScatterV2 TensorListScatterIntoExistingList""")
def lists(t, from_tensor, set_item, push, gather, scatter, sized_scatter, scatter_into):
    x, row, order = t.floats("n", "m"), t.floats("M"), tf.minimum(t.order("N"), 4)
    items = push(from_tensor(x, [-1]), row)
    made = [set_item(items, t.ints(below="n"), row * 2), scatter_into(items, -x, order)]
    made += [push(each, row) for each in (scatter(x, order, [-1]), sized_scatter(x, order, [-1], -1))]
    stacks = [
        tf.raw_ops.TensorListStack(input_handle=each, element_shape=[-1], element_dtype=tf.float32) for each in made
    ]
    return stacks, gather(items, tf.concat([[0], order], 0), [-1], tf.float32)


@rows("TensorArrayScatterV3 TensorArrayWriteV3 TensorArrayGatherV3")
def arrays(t, scatter, write, gather):
    handle, flow = tf.raw_ops.TensorArrayV3(size=t.n + 1, dtype=tf.float32)
    flow = write(handle, t.n, t.floats("M"), scatter(handle, t.order("N"), t.floats("n", "m"), flow))
    return gather(handle, tf.range(t.n, -1, -1), flow, tf.float32)


@rows("""ResourceGather ResourceScatterUpdate ResourceScatterAdd ResourceScatterSub ResourceScatterMul
    ResourceScatterDiv ResourceScatterMin ResourceScatterMax""")
def variables(t, gather, *scatters):
    handle, order, results = (
        tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[5, 2], name="v", shared_name="v"),
        t.order("n"),
        [],
    )
    done = tf.raw_ops.AssignVariableOp(resource=handle, value=t.floats(5, 2))
    for scatter in scatters:
        values = t.fractions("N", 2)[1:]
        with tf.control_dependencies([done]):
            written = scatter(handle, order[1:], values)
        with tf.control_dependencies([written]):
            done = gather(handle, tf.concat([order, [4]], 0), tf.float32)
        results.append(done)
    return results


@rows("ResourceStridedSliceAssign")
def assigned_slices(t, assign):
    handle, x = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[9, 2], name="w", shared_name="w"), t.floats("n", 2)
    with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=handle, value=t.floats(9, 2))]):
        done = assign(handle, [1], [1 + tf.shape(x)[0]], [1], x)
    with tf.control_dependencies([done]):
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)


SLOW = "unary binary iterative strided_slices suppression convolutions pools resizing by_image by_block square_systems"


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW.split())) for n in CASES])
def test_rows_match_tensorflow(name, monkeypatch):
    (ops, build), used = CASES[name], set()

    def noting(op, function):
        return lambda *arguments: used.add(op) or function(*arguments)

    def admit(op, inputs, admit=tracing.admit):
        used.update([op] if any(isinstance(x, Padded) for x in inputs) else [])
        admit(op, inputs)

    monkeypatch.setattr(tracing, "admit", admit)
    for op in ops:
        monkeypatch.setitem(
            TABLE, op, replace(TABLE[op], function=TABLE[op].function and noting(op, TABLE[op].function))
        )
    check_live(build)
    assert used >= set(ops)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["convolutions", "products", "choices", "scatters", "gathers", "uniques"])
def test_rows_match_tensorflow_natively(name):
    check_live(CASES[name][1], "native")


def test_every_row_has_a_case():
    assert {op for ops, _ in CASES.values() for op in ops} == set(TABLE)


def test_the_manual_lists_the_table():
    page = (Path(__file__).parents[4] / "docs/run-time-sizes.md").read_text()
    assert re.search(r"^\| Axes that.*?\|$(?!\n\|)", page, re.S | re.M)[0] == as_markdown()
