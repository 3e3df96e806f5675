"""The rules for array, sparse, matrix, quantization and random ops against TensorFlow's CPU kernels."""

import itertools

import numpy as np
import pytest

from tests.support.rewrites import IMAGES, Table, each, floats, integers, tf

TABLE = Table()
case, sweep = TABLE.case, TABLE.sweep

# Segments, with some that are empty.
IDS = [0, 0, 2, 2, 2, 5]
for reduction in ("Sum", "Prod", "Mean", "Max", "Min"):
    sweep(f"Segment{reduction}", {"data": floats(6, 2)}, segment_ids=IDS)
    sweep(f"Segment{reduction}", {"data": integers(9, 6) - 6}, segment_ids=np.int64(IDS))
for reduction in ("Sum", "Mean", "SqrtN"):
    LOOKUP = {"data": floats(4, 2), "indices": integers(4, 6)}
    sweep(f"SparseSegment{reduction}", LOOKUP, segment_ids=IDS)
    sweep(f"SparseSegment{reduction}WithNumSegments", LOOKUP | {"segment_ids": np.int32(IDS)}, num_segments=8)
case(
    "segments_of_bounded_ids",
    lambda x, ids: [tf.math.segment_max(x, tf.minimum(ids, 7)), tf.math.segment_mean(x, tf.unique(ids).idx)],
    floats(6, 2),
    np.int32(IDS),
    more=[[floats(6, 2), np.int32([0, 0, 0, 1, 1, 1])]],
)
sweep("HistogramFixedWidth", {"values": np.round(IMAGES, 1), "value_range": np.float32([-1, 1])}, nbins=10)
sweep("HistogramFixedWidth", {"values": integers(30, 50), "value_range": np.int32([3, 24])}, nbins=7, dtype=tf.int64)

# Sparse and ragged tensors.
ENTRIES = np.int64([[2, 1], [0, 3], [0, 0], [1, 1]])
SPARSE = {"a_indices": ENTRIES, "a_values": floats(4)}
sweep("SparseTensorDenseAdd", SPARSE | {"b": floats(4, 4)}, a_shape=np.int64([4, 4]))
ADJOINTS = (each("adjoint_a", False, True), each("adjoint_b", False, True))
sweep("SparseTensorDenseMatMul", SPARSE | {"b": floats(4, 4)}, *ADJOINTS, a_shape=[4, 4])
sweep("SparseReshape", {"input_indices": ENTRIES}, input_shape=[3, 4], new_shape=[2, -1, 2])
sweep("SparseReorder", {"input_indices": ENTRIES, "input_values": floats(4)}, input_shape=[3, 4])
for arithmetic in ("Add", "Mul"):
    sweep(
        f"SparseDenseCwise{arithmetic}",
        {"sp_indices": ENTRIES, "sp_values": floats(4), "dense": floats(3, 1)},
        sp_shape=[3, 4],
    )
sweep(
    "SparseReduceSum",
    {"input_indices": ENTRIES, "input_values": floats(4)},
    each("reduction_axes", [0], [-1], [0, 1]),
    each("keep_dims", False, True),
    input_shape=[3, 4],
)


def ragged(values):
    rows = tf.RaggedTensor.from_row_lengths(values, [3, 0, 1, 2])
    return (
        rows.to_tensor(),
        rows.to_tensor(7.0, shape=[5, 2, 2]),
        tf.gather(rows, [3, 0, 3]).values,
        tf.reduce_mean(rows, 0),
    )


case("ragged", ragged, floats(6, 2))
case(
    "ragged_to_sparse",
    lambda x: tf.sparse.to_dense(tf.RaggedTensor.from_row_lengths(x, [2, 0, 1]).to_sparse()),
    floats(3, 2),
)
case(
    "ragged_with_fed_lengths",
    lambda x, lengths: tf.RaggedTensor.from_row_lengths(x, lengths).to_tensor(shape=[None, 3]),
    floats(6),
    np.int64([2, 0, 4]),
)

# Quantization, with values that lie halfway between two levels.
EIGHTHS = np.arange(-40, 40, dtype=np.float32).reshape(-1, 4) / 8
LEVELS = (each("num_bits", 4, 8), each("narrow_range", False, True))
RANGES = [{"min": low, "max": high} for low, high in [(-1.0, 1.0), (0.1, 3.0), (-6.0, 6.0), (-3.0, -0.2)]]
sweep("FakeQuantWithMinMaxArgs", {"inputs": EIGHTHS}, *LEVELS, RANGES)
sweep("FakeQuantWithMinMaxVars", {"inputs": EIGHTHS, "min": np.float32(-1), "max": np.float32(1)}, *LEVELS)
sweep("FakeQuantWithMinMaxVars", {"inputs": EIGHTHS}, min=0.0, max=0.0)
PER_CHANNEL = {"min": np.float32([-1, -6, 0, -0.1]), "max": np.float32([1, 6, 5, 63.65])}
sweep("FakeQuantWithMinMaxVarsPerChannel", {"inputs": EIGHTHS, **PER_CHANNEL}, *LEVELS)


def quantize_and_back(mode, dtype, x):
    options = [{"min_range": -1.3, "max_range": 2.0}, {"min_range": 0.5, "max_range": 0.5, "narrow_range": True}]
    if mode != "MIN_FIRST":
        options.append({"min_range": PER_CHANNEL["min"], "max_range": PER_CHANNEL["max"], "axis": 1})
    for option in options:
        levels, low, high = tf.raw_ops.QuantizeV2(input=x, T=dtype, mode=mode, **option)
        yield (
            low,
            high,
            tf.raw_ops.Dequantize(input=levels, mode=mode, **option | {"min_range": low, "max_range": high}),
        )


for how in itertools.product(("MIN_COMBINED", "MIN_FIRST", "SCALED"), (tf.quint8, tf.qint8)):
    case(f"QuantizeV2_{how[0]}_{how[1].name}", lambda x, how=how: list(quantize_and_back(*how, x)), floats(20, 4))

# Stateless random numbers.
SEED = {"seed": np.int32([7, -2])}
sweep("StatelessRandomUniform", SEED, each("dtype", tf.float16, tf.float32, tf.float64), shape=[3, 3])
sweep("StatelessRandomNormal", {"seed": np.int64([2**40, 1])}, each("dtype", tf.float32, tf.float64), shape=[5])
sweep("StatelessRandomUniformInt", SEED, [{"minval": t(-3), "maxval": t(90)} for t in (np.int32, np.int64)], shape=[7])
case(
    "StatelessRandomV2",
    lambda seed: [tf.random.stateless_uniform([6], seed, 0, 9, tf.int32), tf.random.stateless_normal([2, 3], seed)],
    SEED["seed"],
)

# Where XLA's own kernel differs or refuses.
sweep("Cast", {"x": np.float32([-1.5, 300.7, -200, 70000])}, each("DstT", tf.uint8, tf.int8, tf.uint16))
for shift in ("LeftShift", "RightShift"):
    sweep(shift, {"x": np.int32([[7], [-7]]), "y": np.int32([2, -2, 33])})
    sweep(shift, {"x": np.uint8([[7], [200]]), "y": np.uint8([0, 3, 200])})
for scan in ("Cumsum", "Cumprod"):
    sweep(scan, {"x": integers(200, 6, dtype=np.uint8)}, [{}, {"exclusive": True, "reverse": True}], axis=0)
sweep(
    "InTopKV2", {"predictions": np.where(EIGHTHS == 3, np.nan, np.round(EIGHTHS)), "targets": integers(6, 20) - 1}, k=2
)
POOL = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1]}
sweep("MaxPool", {"input": IMAGES}, **POOL, padding="EXPLICIT", explicit_paddings=[0, 0, 1, 2, 1, 0, 0, 0])
TRANSPOSED = {"filter": floats(3, 3, 4, 3), "out_backprop": IMAGES}
sweep("Conv2DBackpropInput", TRANSPOSED, input_sizes=[14, 9], strides=POOL["strides"], padding="SAME")
sweep("AdjustHue", {"images": IMAGES}, each("delta", 0.3, -0.8))

# Sizes that depend on data.
case("Range", lambda n: [tf.range(1, tf.minimum(n, 9), 2), tf.range(n, n + 3)], np.int32(4), more=[[np.int32(1)]])
sweep("Bincount", {"arr": integers(6, 3, 3), "weights": floats(3, 3)}, size=5)
case(
    "DenseBincount",
    lambda x: [tf.math.bincount(x, minlength=least, maxlength=8, axis=-1) for least in (0, 8)],
    integers(6, 2, 9),
)
case(
    "DynamicStitch",
    lambda i, x: tf.dynamic_stitch(tf.split(tf.minimum(i, 6), [2, 3]), [x[:2], x[2:]]),
    np.int32([3, 0, 1, 2, 3]),
    floats(5, 2),
)
case(
    "sharded_embedding",
    lambda a, b, i: tf.nn.embedding_lookup([a, b], i),
    floats(5, 2),
    floats(4, 2),
    integers(9, 2, 3),
)

# The rest.
case("AccumulateNV2", lambda *x: tf.raw_ops.AccumulateNV2(inputs=x, shape=[2, 3]), floats(2, 3), floats(2, 3, seed=1))
case("ParallelConcat", lambda *x: tf.parallel_stack(x), floats(2, 3), floats(2, 3, seed=1))
sweep("ConjugateTranspose", {"x": floats(2, 3)}, perm=[1, 0])
sweep("NthElement", {"input": IMAGES}, each("n", 0, 2), each("reverse", False, True))
sweep("NthElement", {"input": integers(5, 3, 9), "n": np.int32(4)}, more=[{"n": np.int32(8)}])
sweep("InTopK", {"predictions": np.round(floats(6, 4)), "targets": integers(4, 6)}, k=2)
for update in ("InplaceUpdate", "InplaceAdd", "InplaceSub"):
    case(
        update,
        lambda x, i, v, op=update: getattr(tf.raw_ops, op)(x=x + 0, i=i, v=v),
        floats(4, 2),
        np.int32([3, 1]),
        floats(2, 2),
    )
sweep("ScatterNdNonAliasingAdd", {"input": floats(3, 4), "indices": ENTRIES, "updates": floats(4)})
sweep("UniqueWithCounts", {"x": integers(5, 12)}, out_idx=tf.int64)
sweep("UniqueWithCountsV2", {"x": integers(2, 2, 9).astype(np.float32)}, axis=[-1])
sweep("ListDiff", {"x": integers(6, 12), "y": np.int32([1, 4])}, more=[{"y": np.int32([7, 7])}])
case("ShapeN", lambda x, y: tf.shape_n([x, y[y > 0]], tf.int64), IMAGES, floats(5))
sweep("BroadcastArgs", {"s0": np.int32([2, 1, 0]), "s1": np.int32([5, 1])})
case("folded_for_lack_of_a_kernel", lambda x: x * tf.math.special.dawsn([0.5, 2.0]), floats(2))


@pytest.mark.parametrize("case", TABLE.cases, ids=str)
def test_matches_tensorflow(case):
    case.check()


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [case for case in TABLE.cases if case.name.startswith(("FakeQuantWithMinMaxVars", "sharded", "StatelessRandomV2"))],
    ids=str,
)
def test_matches_tensorflow_natively(case):
    case.check("native")
