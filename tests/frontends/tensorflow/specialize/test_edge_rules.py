"""Rules for ties, empty ranges, narrow indices and special values. TensorFlow supplies the answers."""

import itertools

import numpy as np
import pytest

from tests.support.rewrites import Table, each, floats, tf

f32, inf, nan = np.float32, np.inf, np.nan
table = Table()
sweep = table.sweep

# Dead, lopsided, inverted, and without zero.
RANGES = [(0, 0), (-1, 1), (0, 6), (-0.3, 0), (-0.1, 25.4), (1, -1), (2, 0.5), (1, 3), (-3, -1), (2, 2)]
LOWS, HIGHS = f32(RANGES).T
LEVELS = [{"num_bits": 8, "narrow_range": False}, {"num_bits": 8, "narrow_range": True}, {"num_bits": 3}]


def near_ties(*steps):
    halves = np.concatenate([(np.arange(-130, 260, 3) + 0.5) * step for step in steps]).astype(f32)
    return np.r_[halves, np.nextafter(halves, f32(inf)), np.nextafter(halves, f32(-inf)), f32([inf, -inf, 0])]


TIES = near_ties(2 / 255, 2 / 254, 6 / 255, 0.1, 2 / 7, 1 / 127, 1 / 128)
CHANNELS = np.tile(TIES[:, None], len(RANGES))
sweep("FakeQuantWithMinMaxVarsPerChannel", {"inputs": CHANNELS}, LEVELS, min=LOWS, max=HIGHS)
sweep("FakeQuantWithMinMaxVarsPerChannel", {"inputs": CHANNELS, "min": LOWS, "max": HIGHS}, LEVELS)
sweep("FakeQuantWithMinMaxVars", {"inputs": TIES}, LEVELS[:2], [{"min": a, "max": b} for a, b in f32(RANGES)])
FED = [{"min": low, "max": high} for low, high in f32(RANGES)]
sweep("FakeQuantWithMinMaxVars", {"inputs": TIES, **FED[0]}, LEVELS, more=FED[1:])
sweep("FakeQuantWithMinMaxArgs", {"inputs": TIES}, LEVELS[:2], [{"min": a, "max": b} for a, b in RANGES if a < b])

SORTED = f32([[-inf, -1, 0, 0, 0, 2, 2, 5, inf], [1] * 9])
SOUGHT = f32([[nan, -inf, inf, -0.0, 0, 2, 1.5, -7, 9], [0, 1, 2, nan, 1, 1, 1, inf, -inf]])
for search in ("LowerBound", "UpperBound"):
    for length in (1, 8, 9):
        sweep(search, {"sorted_inputs": SORTED[:, :length], "values": SOUGHT}, each("out_type", tf.int32, tf.int64))

FINITE = TIES[np.isfinite(TIES)]
ORDERED = [{"input_min": low, "input_max": high} for low, high in f32(RANGES) if low <= high]
SIGNS, MODES = each("signed_input", True, False), each("round_mode", "HALF_UP", "HALF_TO_EVEN")
sweep("QuantizeAndDequantizeV2", {"input": TIES, **ORDERED[0]}, SIGNS, MODES, LEVELS, range_given=True, more=ORDERED)
sweep("QuantizeAndDequantizeV4", {"input": TIES}, ORDERED[:3], MODES, range_given=True)
UNGIVEN = {"input_min": 0.0, "input_max": 0.0, "range_given": False}
sweep("QuantizeAndDequantizeV4", {"input": FINITE}, SIGNS, more=[{"input": FINITE * 0}], **UNGIVEN)
sweep("QuantizeAndDequantizeV3", {"input": FINITE, "num_bits": np.int32(8)}, SIGNS, more=[{"num_bits": 2}], **UNGIVEN)
for dtype in (np.float32, np.float64):
    ranges = {"input": floats(4, 3, 5, dtype=dtype), "input_min": dtype([0, -1, -2]), "input_max": dtype([0, 2, 1])}
    sweep("QuantizeAndDequantizeV3", ranges, each("range_given", True, False), axis=1, num_bits=4)

for indices in (np.int8([-128, -1, 0, 3, 127]), np.uint8([0, 3, 255])):
    sweep("OneHot", {"indices": indices}, each("depth", 5, 256, 300), each("axis", 0, -1), on_value=1, off_value=0)
sweep("GatherV2", {"params": floats(33000, 2), "indices": np.ones([33000, 1], np.int16)}, axis=1, batch_dims=1)

for values in (f32([-inf, -1, 0, 2, inf, nan]), np.int32([-5, 0, 7])):
    x, low, high = np.array(list(itertools.product(values, repeat=3))).T
    sweep("ClipByValue", {"t": x, "clip_value_min": low, "clip_value_max": high})
    ends = [{"clip_value_min": values[a], "clip_value_max": values[b]} for a, b in ((1, 2), (2, 1), (-1, 2), (1, -1))]
    sweep("ClipByValue", {"t": values}, ends)

ROWS = f32(
    [[1, nan, 3, 2], [nan, 1, 3, 2], [1, 3, 2, nan], [nan] * 4, [-inf] * 4, [inf, 1, inf, -inf], [-0.0, 0, 0, 0]]
)
for op in ("ArgMax", "ArgMin"):
    sweep(op, {"input": np.tile(ROWS, 5)}, each("dimension", 0, 1))
sweep("TopKV2", {"input": f32([[-0.0, 0, -1, 0, -0.0, 1]])}, each("k", 3, 6))
sweep("Bucketize", {"input": ROWS}, boundaries=[-1.0, 0.0, 0.0, 2.5])
sweep("Round", {"x": np.int32([-3, 2**30 + 1])})
sweep("Cast", {"x": np.complex64([1j, 2, -3 + 1j])}, each("DstT", tf.bool, tf.uint8, tf.int64))
table.case("bfloat16", lambda x: tf.cast(tf.cast(x, "bfloat16") // tf.cast(0.1, "bfloat16"), "float32"), f32([1, 2]))
sweep("Ndtri", {"x": f32([0, 1e-37, 1e-20, 1e-8, 1e-4, 0.0099, 0.011, 0.5, 0.995, 1 - 2**-23, 1, -1e-9, 2])})
sweep("Ndtri", {"x": np.array([1e-300, 1e-20, 1e-5, 0.0099, 0.3, 1 - 1e-12])})
A, B, X = f32(list(itertools.product([-1, 0, 0.5, 2], [-1, 0, 3], [0, 0.3, 1, 2]))).T
table.case(
    "gamma and beta", lambda a, b, x: [tf.math.igamma(a, b), tf.math.igammac(a, b), tf.math.betainc(a, b, x)], A, B, X
)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", table.cases, ids=str)
def test_rule_matches_tensorflow(case, backend):
    case.check(backend)


@pytest.mark.parametrize("case", table.cases[:2], ids=str)
def test_ties_in_native_code(case):
    case.check("native")
