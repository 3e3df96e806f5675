"""TensorFlow's linear algebra, on input that is badly scaled or short of rank. Results are rescaled to about 1."""

from functools import partial

import numpy as np
import pytest

import tfcompile_py
from tests.support.rewrites import Case, Table, assert_same, each, floats, tf

TABLE = Table()
case, sweep, linalg = TABLE.case, TABLE.sweep, tf.linalg


def conditioned(*shape, dtype=np.float32):
    """Singular values from 1 to 3, so that two ways of rounding agree."""
    noise = floats(*shape, dtype=dtype) + (1j * floats(*shape, seed=1) if np.dtype(dtype).kind == "c" else 0)
    left, values, right = np.linalg.svd(noise, full_matrices=False)
    return ((left * np.linspace(3, 1, values.shape[-1])) @ right).astype(dtype)


def solvers(a, b):
    solutions = [linalg.solve(a, b, adjoint) for adjoint in (False, True)]
    return solutions, linalg.inv(a), linalg.inv(a, adjoint=True), linalg.det(a), linalg.slogdet(a)


def definite(a, b):
    factor = linalg.cholesky(tf.matmul(a, a, adjoint_b=True))
    return (
        factor,
        linalg.cholesky_solve(factor, b),
        linalg.triangular_solve(a[0] + 4 * tf.eye(5, dtype=a.dtype), b, False),
    )


def small_rows(a, b):
    sizes = np.float32([[1e-12], [1], [1e-6], [1e9]])
    return linalg.solve(a * sizes, b * sizes), linalg.inv(a * sizes) * sizes.T, linalg.det(a * sizes) * 1e9


def small_entries(a):
    tiny = a * 1e-25
    values = linalg.svd(tiny, compute_uv=False), linalg.eigvalsh(tiny)
    return [each * 1e25 for each in values], linalg.pinv(tiny) * 1e-25, linalg.matrix_rank(tiny[:, :3] @ a[:3])


def rebuilt(a):
    """Whatever the signs of the vectors."""
    values, left, right = linalg.svd(a)
    return values, tf.matmul(left * values[..., None, :], right, adjoint_b=True)


def rebuilt_from_eigenvectors(a, scale=1.0):
    values, vectors = linalg.eigh(a * scale)
    return values / scale, tf.matmul(vectors * (values / scale)[..., None, :], vectors, adjoint_b=True)


def in_a_loop(a, b):
    return tf.while_loop(
        lambda i, x: i < 3, lambda i, x: (i + 1, linalg.solve(a + tf.cast(i, a.dtype) / 8, x)), (0, b)
    )[1]


for dtype in (np.float32, np.float64, np.complex64):
    SYSTEM = conditioned(2, 5, 5, dtype=dtype), conditioned(2, 5, 3, dtype=dtype)
    case(f"solvers_{dtype.__name__}", solvers, *SYSTEM)
    case(f"definite_{dtype.__name__}", definite, *SYSTEM)
case("half", lambda a: (linalg.inv(a), linalg.qr(a)), conditioned(4, 4).astype(np.float16))
case("small_rows", small_rows, conditioned(4, 4), floats(4, 2))
case("small_entries", small_entries, conditioned(20, 20))
case("in_a_loop", in_a_loop, conditioned(4, 4), floats(4, 1))
case(
    "determinant_edges",
    lambda a: (linalg.det(a), linalg.slogdet(a)),
    np.float32([[[1, 2], [2, 4]], [[0, 1], [1, 0]], [[np.nan, 2], [2, 1]], [[-np.inf, 0], [0, 1]], [[0, 0], [0, 1]]]),
)
case("determinant_range", linalg.det, np.diag([1e200, 1e200, 1e-300, -1e-100]))
case("empty", lambda a, b: (solvers(a, b), linalg.lstsq(a, b, fast=False)), floats(0, 3, 3), floats(0, 3, 2))
case("not_definite", linalg.cholesky, np.float32([[[1, 2], [2, 1]], [[4, 2], [2, 2]]]))
case("expm", linalg.expm, floats(2, 4, 4, dtype=np.float64) * 3)
case("small_eigenvalues", linalg.eigvalsh, np.array([[1e7, 0, 0], [0, 1, 0.9], [0, 0.9, 1]]) / 1e4)
case("eigenvectors", lambda a, b: (linalg.eigh(a), linalg.eigh(b)), floats(3, 7, 7, dtype=np.float64), floats(4, 4))
case(
    "hermitian",
    partial(rebuilt_from_eigenvectors, scale=1e-25),
    conditioned(4, 4, dtype=np.complex64) * (1 - np.eye(4, dtype=np.float32)),
)
case("large_svd", lambda a, b: (rebuilt(a), rebuilt(b)), floats(2, 17, 30), floats(25, 18, dtype=np.float64))
case("singular_values", partial(linalg.svd, compute_uv=False), np.float64([[1, 2, 3], [2, 4, 6], [0, 0, 0]]))
for matrix in (floats(2, 4, 4), floats(5, 3, dtype=np.float64), floats(2, 2, 4), floats(1, 1)):
    sweep("Svd", {"input": matrix}, each("full_matrices", False, True))
for matrix in (conditioned(2, 20, 9), conditioned(3, 5, dtype=np.float64)):
    sweep("Qr", {"input": matrix}, each("full_matrices", False, True))
sweep("Lu", {"input": floats(2, 3, 5, 5)})
sweep("Lu", {"input": np.float64([[0, 2, 1], [-4, 1, 0], [4, 1, 7]])}, output_idx_type=tf.int64)
sweep("Lu", {"input": floats(3, 3) + 1j * floats(3, 3, seed=1)})
for rows, columns in (5, 3), (3, 5), (20, 20):
    FULL = conditioned(2, rows, columns, dtype=np.float64)
    SYSTEM = {"matrix": FULL, "rhs": floats(2, rows, 2, dtype=np.float64)}
    REPEATED = FULL[..., np.arange(columns) % 2]
    sweep(
        "MatrixSolveLs",
        SYSTEM,
        each("fast", False, True),
        more=[{"matrix": REPEATED}, {"matrix": FULL * 0}],
        l2_regularizer=0.1,
    )
sweep("TridiagonalSolve", {"diagonals": floats(2, 3, 5, dtype=np.float64), "rhs": floats(2, 5, 2, dtype=np.float64)})

QUICK = ("small_rows", "half", "in_a_loop")


@pytest.mark.parametrize("case", TABLE.cases, ids=str)
def test_matches_tensorflow(case):
    case.check()


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=() if case.name.startswith(QUICK) else pytest.mark.slow) for case in TABLE.cases],
    ids=str,
)
def test_matches_tensorflow_natively(case):
    case.check("native")


def test_jax_runs_every_factorization():
    def everything(a, b):
        eigenvalues = linalg.eigvalsh(a * np.diag([1e4, 1, 1, 1]))
        return solvers(a, b), rebuilt(b), linalg.lstsq(b, a, fast=False), eigenvalues, in_a_loop(a, b)

    Case("jax", everything, [conditioned(4, 4, dtype=np.float64), conditioned(4, 3, dtype=np.float64)]).check("jax")


@pytest.mark.slow
def test_any_batch_size_on_threads_after_saving(tmp_path):
    def function(a):
        return linalg.inv(a), linalg.det(a), linalg.svd(a[:, :3], compute_uv=False), linalg.lstsq(a, a, fast=False)

    traced, a = tf.function(function, [tf.TensorSpec([None, 6, 6])], autograph=False), conditioned(131, 6, 6)
    tfcompile_py.compile(traced, batch_sizes=[1, 128], threads=2, keep_program=True).save(tmp_path)
    for backend in "native", "numpy":
        for result, expected in zip(tfcompile_py.load(tmp_path, backend=backend)(a), function(a), strict=True):
            assert_same(result, expected.numpy())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (linalg.svd, r"\(Svd\).* only real"),
        (
            lambda a: tf.raw_ops.MatrixSolveLs(matrix=a, rhs=a, l2_regularizer=0, fast=False),
            "fast=False takes only real",
        ),
        (linalg.sqrtm, r"\(MatrixSquareRoot\)"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(tfcompile_py.UnsupportedError, match=message):
        Case("refused", build, [conditioned(3, 3, dtype=np.complex64)]).compile()
