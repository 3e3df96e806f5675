"""As LAPACK is tested: residuals and orthogonality, in units of the size times eps, on awkward matrices."""

import platform

import numpy as np
import pytest

from tests.support.general_plans import garbage, run_plan, type_of
from tfcompile_py.ir import factorizations
from tfcompile_py.kernels.linalg import GENERATORS, Factorization
from tfcompile_py.target import host_target, resolve_targets

SLACK = 10
HOST = host_target()
NARROW = resolve_targets(None, "x86-64", None)[0] if platform.machine() == "x86_64" else HOST
F32, F64 = np.dtype(np.float32), np.dtype(np.float64)


def settings(quick, slow):
    """Each shape with one dtype and target in turn."""
    ways = [(F32, HOST), (F64, NARROW), (F64, HOST), (F32, NARROW)]
    shapes = [(shape, ()) for shape in quick] + [(shape, pytest.mark.slow) for shape in slow]
    rows = [(shape, *ways[index % len(ways)], marks) for index, (shape, marks) in enumerate(shapes)]
    cases = [pytest.param(*row, marks=marks, id=f"{row[0]}-{row[1]}-{row[2].vector_bytes}") for *row, marks in rows]
    return pytest.mark.parametrize(("shape", "dtype", "target"), cases)


SQUARES = settings([37, 6, 1], [19, 2, 16, 64, 15, 100])
RECTANGLES = settings([(37, 37), (9, 21), (35, 3)], [(1, 1), (6, 6), (20, 40), (1, 5), (16, 16), (100, 64)])


def run(kind, target, operands, results, **options):
    """`results` are shapes for one matrix, or pairs of those and a dtype."""
    pairs = [each if isinstance(each[0], tuple) else (each, operands[0].dtype) for each in results]
    blanks = [garbage((len(operands[0]), *shape), dtype) for shape, dtype in pairs]
    task = Factorization(GENERATORS[kind], [*map(type_of, operands)], [*map(type_of, blanks)], options)
    found = run_plan(task.plan(target), target, operands, blanks)
    return [wide(result) if result.dtype.kind == "f" else result for result in found]


def wide(array):
    return array.astype(np.float64)


def spectra(size, dtype):
    eps = np.finfo(dtype).eps
    steps = np.arange(size)
    return [
        np.geomspace(1, eps, size),
        np.linspace(1, eps, size),
        np.where(steps == 0, 1, eps),
        np.where(steps < size // 2, 1.0, 0),
        1.0 + steps % 2,
        1 + eps * steps,
    ]


def extremes(matrix, dtype):
    """Squares of these entries overflow or underflow."""
    scale = float(np.finfo(dtype).max) ** 0.7
    return [matrix * scale, matrix / scale]


def orthogonal(rng, rows, columns):
    return np.linalg.qr(rng.standard_normal((rows, columns)))[0]


def general(rows, columns, dtype):
    rng, size = np.random.default_rng([rows, columns]), min(rows, columns)
    noise, left, right = (
        rng.standard_normal((rows, columns)),
        orthogonal(rng, rows, size),
        orthogonal(rng, columns, size),
    )
    down, across = np.geomspace(1, 1e-12, rows)[:, None], np.geomspace(1, 1e-12, columns)
    band = np.triu(np.tril(noise, 1))
    matrices = [
        *(noise, *extremes(noise, dtype)),
        *((left * values) @ right.T for values in spectra(size, dtype)),
        *(noise * down, noise * down[::-1], noise * across, noise * across[::-1], noise * (down * across)[::-1, ::-1]),
        *(band, band * down, band * down[::-1], band * (rng.random((rows, columns)) < 0.7), np.triu(band, 1)),
        *(noise * (rng.random(columns) < 0.5), np.sign(noise), noise * 0, noise * 0 + 1, np.eye(rows, columns)[::-1]),
    ]
    return np.stack(matrices).astype(dtype)


def symmetric(size, dtype):
    q = orthogonal(np.random.default_rng(size), size, size)
    wilkinson = np.diag(np.abs(np.arange(size) - size // 2)) + np.eye(size, k=-1)
    lower = np.tril(
        [*general(size, size, dtype).mT, *((q * values) @ q.T for values in spectra(size, dtype)), wilkinson]
    )
    return (lower + np.tril(lower, -1).mT).astype(dtype)


def with_poison(a, keep):
    return np.where(keep(np.ones(a.shape[-2:], bool)), a, np.nan).astype(a.dtype)


def assert_small(error, scale, dtype):
    """Matrix by matrix, unless `scale` has an entry for each element."""
    size = max(error.shape[1:])
    excess = ~(np.abs(error) <= SLACK * size * float(np.finfo(dtype).eps) * scale)
    assert not excess.any(), f"matrices {np.unique(np.nonzero(excess)[0])}"


def largest(a):
    return np.abs(wide(a)).max((1, 2), keepdims=True)


def assert_orthonormal(q, dtype):
    assert_small(q.mT @ q - np.eye(q.shape[-1]), 1, dtype)


@RECTANGLES
def test_lu(shape, dtype, target):
    a, (rows, _), size = general(*shape, dtype), shape, min(shape)
    packed, pivots, order = run(factorizations.LU, target, [a], [shape, ((size,), np.int32), ((rows,), np.int32)])
    lower, upper = np.tril(packed, -1)[..., :size] + np.eye(rows, size), np.triu(packed)[:, :size]
    error = lower @ upper - np.take_along_axis(a, order[..., None], 1)
    assert_small(error, np.abs(lower) @ np.abs(upper) + np.finfo(dtype).tiny, dtype)
    assert np.abs(lower).max() <= 1
    for swaps, found in zip(pivots, order, strict=True):
        expected = np.arange(rows)
        for row, pivot in enumerate(swaps):
            expected[[row, pivot]] = expected[[pivot, row]]
        np.testing.assert_array_equal(found, expected)


def test_lu_of_equal_rows_has_an_exact_zero():
    a = general(40, 40, F32)[:1]
    a[0, 33] = a[0, 2]
    packed, *_ = run(factorizations.LU, HOST, [a], [(40, 40), ((40,), np.int32), ((40,), np.int32)])
    assert packed[0, -1, -1] == 0


@SQUARES
def test_cholesky(shape, dtype, target):
    noise, grades = wide(general(shape, 2 * shape, dtype)[0]), np.geomspace(1, 1e-12, shape)
    gram = noise @ noise.T
    a = np.stack([gram, *extremes(gram, dtype), gram * grades * grades[:, None], -gram, gram * 0, gram]).astype(dtype)
    a[-1, -1, 0] = a[-1, 0, -1] = np.nan
    lower = shape % 3 != 0
    (factor,) = run("cholesky", target, [with_poison(a, np.tril if lower else np.triu)], [a.shape[1:]], lower=lower)
    assert np.isnan(factor[-3:]).all()
    factor = factor[:-3] if lower else factor[:-3].mT
    assert not np.triu(factor, 1).any()
    assert_small(factor @ factor.mT - a[:-3], np.abs(factor) @ np.abs(factor.mT), dtype)


@pytest.mark.parametrize("left_side", [True, False])
@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("transpose_a", ["NO_TRANSPOSE", "TRANSPOSE"])
@settings([(19, 37)], [(11, 1), (1, 1), (70, 5)])
def test_triangular_solve(shape, dtype, target, left_side, lower, transpose_a):
    (size, count), triangle, is_unit = shape, np.tril if lower else np.triu, lower != left_side
    noise, grades = wide(general(size, size, dtype)[0]) / size + 2 * np.eye(size), np.geomspace(1, 1e-12, size)
    a = np.stack([noise, noise * grades, noise * grades[:, None]]).astype(dtype)
    rhs = general(*(shape if left_side else (count, size)), dtype)[[0, 2, 9]]
    given = with_poison(a, lambda ones: triangle(ones) & ~(np.eye(size, dtype=bool) & is_unit))
    options = {"left_side": left_side, "lower": lower, "unit_diagonal": is_unit, "transpose_a": transpose_a}
    (x,) = run("triangular_solve", target, [given, rhs], [rhs.shape[1:]], **options)
    used = triangle(np.where(np.eye(size, dtype=bool) & is_unit, 1, wide(a)))
    used = used.mT if transpose_a == "TRANSPOSE" else used
    pair = (used, x) if left_side else (x, used)
    assert_small(pair[0] @ pair[1] - rhs, np.abs(pair[0]) @ np.abs(pair[1]), dtype)


@pytest.mark.parametrize("is_pivoted", [False, True])
@RECTANGLES
def test_qr(shape, dtype, target, is_pivoted):
    a, (rows, columns), size = general(*shape, dtype), shape, min(shape)
    if is_pivoted:
        packed, taus, order = run(factorizations.PIVOTED_QR, target, [a], [shape, (size,), ((columns,), np.int32)])
        a, diagonal = np.take_along_axis(a, order[:, None], 2), np.abs(packed.diagonal(0, 1, 2))
        assert_small(np.diff(diagonal, append=0).clip(0)[:, None], largest(a), dtype)
    else:
        packed, taus = run(factorizations.QR, target, [a], [shape, (size,)])
        np.testing.assert_allclose(taus[0], np.linalg.qr(wide(a[0]), "raw")[1], atol=1e-3)
    width = size if is_pivoted else rows
    vectors = np.pad(packed[..., :size], [(0, 0), (0, 0), (0, width - size)]).astype(dtype)
    (q,) = run(factorizations.REFLECTORS, target, [vectors, taus.astype(dtype)], [(rows, width)])
    assert_orthonormal(q, dtype)
    assert_small(q @ np.triu(packed)[:, :width] - a, np.abs(wide(a)).max(1, keepdims=True), dtype)


@SQUARES
def test_eigh(shape, dtype, target):
    a, lower = symmetric(shape, dtype), shape % 3 != 0
    given = with_poison(a, np.tril if lower else np.triu)
    vectors, values = run(factorizations.EIGH, target, [given], [a.shape[1:], (shape,)], lower=lower)
    assert_orthonormal(vectors, dtype)
    assert_small((vectors * values[:, None]) @ vectors.mT - a, largest(a), dtype)
    assert (np.diff(values) >= 0).all()
    np.testing.assert_array_equal(run(factorizations.EIGH, target, [given], [(shape,)], lower=lower)[0], values)


@SQUARES
def test_svd(shape, dtype, target):
    a = np.concatenate([general(shape, shape, dtype), symmetric(shape, dtype)])
    values, left, right = run(factorizations.SVD, target, [a], [(shape,), a.shape[1:], a.shape[1:]])
    assert_orthonormal(left, dtype)
    assert_orthonormal(right, dtype)
    assert_small((left * values[:, None]) @ right - a, largest(a), dtype)
    assert (np.diff(values, append=0) <= 0).all()
    np.testing.assert_array_equal(run(factorizations.SVD, target, [a], [(shape,)])[0], values)


@pytest.mark.parametrize("size", [5, pytest.param(20, marks=pytest.mark.slow)])
def test_numbers_that_are_not_finite_end_in_nan_and_spare_the_other_matrices(size):
    a = np.repeat(symmetric(size, F32)[:1], 3, 0)
    a[0, 3, 1], a[1, 3, 1] = np.nan, np.inf
    square, line, indices = (size, size), (size,), ((size,), np.int32)
    for result in (
        *run(factorizations.EIGH, HOST, [a], [square, line], lower=True),
        *run(factorizations.SVD, HOST, [a], [line, square, square]),
    ):
        assert np.isnan(result[:2]).all()
        assert np.isfinite(result[2]).all()
    for kind, second in (factorizations.LU, indices), (factorizations.PIVOTED_QR, line):
        packed, _, order = run(kind, HOST, [a], [square, second, indices])
        assert np.isfinite(packed).all((1, 2)).tolist() == [False, False, True]
        assert (np.sort(order) == np.arange(size)).all()
