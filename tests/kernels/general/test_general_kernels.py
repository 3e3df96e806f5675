"""The kernels for XLA's own steps, against numpy and the interpreter, with each kind of vector unit."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from tests.support.general_plans import garbage, run_plan, type_of
from tfcompile_py import interpreter
from tfcompile_py.ir import Op, TensorType, Value
from tfcompile_py.kernels import general
from tfcompile_py.target import host_target

HOST = host_target()
SHAPED_LIKE = {
    "scalar": replace(HOST, vector_bytes=4, vector_registers=8),
    "narrow": replace(HOST, vector_bytes=16, vector_registers=16),
    "wide": replace(HOST, vector_bytes=64, vector_registers=32),
}
DTYPES = [bool, "int8", "uint16", "int32", "uint64", "float16", ml_dtypes.bfloat16, "float32", "float64", "c8", "c16"]


def whole_numbers(shape, dtype, seed=0):
    """Small enough that sums of products are exact in the working precision."""
    rng = np.random.default_rng(seed)
    real, imag = rng.integers(-9, 10, (2, *shape))
    dtype = np.dtype(dtype)
    return np.asarray(real > 5 if dtype.kind == "b" else real + 1j * imag if dtype.kind == "c" else real).astype(dtype)


def check_dot(formula, sizes, dtype, target, result_dtype=None):
    left, right = formula.split(",")
    batch = [name for name in left if name in right and name.isupper()]
    depth = [name for name in right if name in left and name.islower()]
    out = "".join(batch + [name for name in left + right if name not in batch + depth])
    lhs, rhs = (whole_numbers([sizes[n] for n in side], dtype, seed) for seed, side in enumerate((left, right)))
    exact = {"b": bool, "i": np.int64, "u": np.uint64, "c": complex}.get(lhs.dtype.kind, float)
    expected = np.einsum(f"{formula}->{out}", lhs.astype(exact), rhs.astype(exact)).astype(result_dtype or dtype)
    plan = general.plan_dot(
        *map(type_of, (lhs, rhs, expected)),
        target,
        lhs_batching_dimensions=list(map(left.index, batch)),
        rhs_batching_dimensions=list(map(right.index, batch)),
        lhs_contracting_dimensions=list(map(left.index, depth)),
        rhs_contracting_dimensions=list(map(right.index, depth)),
    )
    (result,) = run_plan(plan, target, [lhs, rhs], [garbage(expected.shape, expected.dtype)])
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: np.dtype(dtype).name)
def test_dot_of_every_dtype(dtype):
    check_dot("mk,kn", dict(m=13, k=7, n=35), dtype, HOST)


@pytest.mark.parametrize(("dtype", "result"), [("int8", "int32"), ("uint8", "int64"), (ml_dtypes.bfloat16, "float32")])
def test_dot_into_a_wider_dtype(dtype, result):
    check_dot("mk,kn", dict(m=3, k=70, n=5), dtype, HOST, result)


@pytest.mark.parametrize("unit", SHAPED_LIKE)
@pytest.mark.parametrize(
    ("formula", "sizes"),  # Capitals are batch dimensions.
    [
        ("mk,nk", dict(m=55, k=5, n=33)),
        ("km,k", dict(m=290, k=3)),
        ("k,k", dict(k=9)),
        ("m,n", dict(m=1, n=17)),
        ("mAkpBj,jBnAqk", dict(A=2, B=3, m=2, p=5, k=3, j=2, n=2, q=3)),
        ("mk,kn", dict(m=2, k=0, n=3)),
        ("mk,kn", dict(m=0, k=2, n=3)),
    ],
)
def test_dot_of_any_geometry(formula, sizes, unit):
    check_dot(formula, sizes, "float32", SHAPED_LIKE[unit])


@pytest.mark.parametrize("seed", range(33))
def test_convolution_of_random_geometry(seed):
    rng = np.random.default_rng(seed)
    rank, dtype = int(rng.integers(4)), np.dtype(DTYPES[seed % len(DTYPES)])

    def draw(low, high, count=rank):
        return tuple(rng.integers(low, high + 1, count).tolist())

    feature_groups, batch_groups = [(1, 1), (3, 1), (1, 2)][seed % 3]
    (batch, channels), filters = draw(1, 3, 2), int(rng.choice([1, 2, 19])) * feature_groups * batch_groups
    image, window = draw(4, 7), draw(1, 3)
    geometry = dict(
        window_strides=draw(1, 3),
        padding=tuple(zip(draw(-1, 3), draw(-1, 3), strict=True)),
        lhs_dilation=draw(1, 2),
        rhs_dilation=draw(1, 2),
        window_reversal=tuple(map(bool, draw(0, 1))),
        feature_group_count=feature_groups,
        batch_group_count=batch_groups,
    )
    output = [
        max(0, ((size - 1) * holes + sum(pads) - (taps - 1) * spacing) // stride + 1)
        for size, taps, stride, pads, holes, spacing in zip(image, window, *list(geometry.values())[:4], strict=True)
    ]
    shapes = []
    for tensor, roles, sizes in [
        ("input", ("batch", "feature"), (batch * batch_groups, channels * feature_groups, *image)),
        ("kernel", ("input_feature", "output_feature"), (channels, filters, *window)),
        ("output", ("batch", "feature"), (batch, filters, *output)),
    ]:
        order = rng.permutation(rank + 2).tolist()
        geometry |= {f"{tensor}_{role}_dimension": axis for role, axis in zip(roles, order, strict=False)}
        geometry[f"{tensor}_spatial_dimensions"] = tuple(order[2:])
        shapes.append(tuple(sizes[i] for i in np.argsort(order)))

    operands = [whole_numbers(shape, dtype, seed) for shape in shapes[:2]]
    *inputs, result = (Value(TensorType(shape, dtype)) for shape in shapes)
    (expected,) = interpreter.evaluate(Op("convolution", inputs, [result], geometry), operands)
    target = list(SHAPED_LIKE.values())[seed // 3 % 3]
    plan = general.plan_convolution(*map(type_of, operands), result.type, target, **geometry)
    np.testing.assert_array_equal(run_plan(plan, target, operands, [garbage(result.shape, dtype)])[0], expected)


@pytest.mark.parametrize(
    ("shape", "dimension"),
    [((1,), 0), ((2,), 0), ((3, 64), 1), ((37, 3), 0), ((2, 129, 3), 1), ((0, 4), 1), ((50001,), 0)],
)
def test_sort_is_stable_and_carries_other_tensors(shape, dimension):
    major, minor = whole_numbers(shape, "float32"), whole_numbers(shape, "int8", seed=1)
    positions = np.arange(major.size).reshape(shape)
    tensors = [major, minor, positions * (1 + 2j), positions % 3 == 0]

    def less(b, records):
        x, y, u, v = (pointer.load() for pointer in records[:4])
        return (x > y) | x.equals(y) & (u < v)

    plan = general.plan_sort(list(map(type_of, tensors)), HOST, dimension=dimension, less=less)
    order = np.lexsort([minor, -major], axis=dimension)
    for result, tensor in zip(run_plan(plan, HOST, [], tensors), tensors, strict=True):
        np.testing.assert_array_equal(result, np.take_along_axis(tensor, order, dimension))


def top_k(x, k):
    shape = (*x.shape[:-1], k)
    plan = general.plan_top_k(type_of(x), HOST, k=k)
    return run_plan(plan, HOST, [x], [garbage(shape, np.float32), garbage(shape, np.int32)])


@pytest.mark.parametrize("k", [0, 1, 2, 7, 100])
def test_top_k_puts_earlier_ties_first(k):
    x = whole_numbers((2, 3, 100), "float32")
    values, indices = top_k(x, k)
    np.testing.assert_array_equal(indices, np.argsort(-x, kind="stable")[..., :k])
    np.testing.assert_array_equal(values, np.take_along_axis(x, indices, -1))


def test_top_k_orders_nans_and_zeros_by_sign():
    x = np.array([-0.0, -np.nan, np.inf, 0.0, np.nan, -np.inf, -1], np.float32)
    values, indices = top_k(x, 7)
    assert indices.tolist() == [4, 2, 3, 0, 6, 5, 1]
    assert values.tobytes() == x[indices].tobytes()


@pytest.mark.parametrize("kind", ["FFT", "IFFT", "RFFT", "IRFFT"])
@pytest.mark.parametrize(
    ("batch", "lengths", "precision", "unit"),
    [
        ((3,), (1,), "float32", "wide"),
        ((), (2,), "float64", "wide"),
        ((), (512,), "float32", "wide"),
        ((19,), (400,), "float32", "wide"),
        ((2, 3), (3 * 7 * 11,), "float64", "narrow"),
        ((2,), (2 * 17,), "float32", "scalar"),
        ((), (10007,), "float64", "narrow"),
        ((2,), (6, 13), "float32", "narrow"),
        ((), (3, 17, 4), "float64", "wide"),
    ],
)
def test_fft_matches_numpy(kind, batch, lengths, precision, unit):
    real, pair = np.dtype(precision), np.result_type(precision, 1j)
    shape = (*batch, *lengths[:-1], lengths[-1] // 2 + 1 if kind == "IRFFT" else lengths[-1])
    x = whole_numbers(shape, real if kind == "RFFT" else pair)
    transform = getattr(np.fft, f"{kind.lower()}n")
    expected = transform(x.astype(np.result_type(x, np.float64)), lengths, range(-len(lengths), 0))
    blank = garbage(expected.shape, real if kind == "IRFFT" else pair)
    plan = general.plan_fft(type_of(x), type_of(blank), SHAPED_LIKE[unit], fft_type=kind, fft_length=lengths)
    (result,) = run_plan(plan, SHAPED_LIKE[unit], [x], [blank])
    np.testing.assert_allclose(result, expected, rtol=0, atol=10 * np.finfo(real).eps * np.abs(expected).max())
