"""The factorisations beside TensorFlow's, on one core."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import click
import numpy as np
import tensorflow as tf

from benchmarks.models import SEED
from benchmarks.report import Table, microseconds, ratio
from benchmarks.timing import Call, WrongOutput, race

if TYPE_CHECKING:
    from benchmarks.suites import Settings

SIZES = (6, 64, 256)
DTYPES = ("float32", "float64")
_SLACK = 10  # Of the size times eps.


@dataclass(frozen=True)
class Factorization:
    function: Callable[[tf.Tensor], Any]
    residual: Callable[..., np.ndarray]  # Of the matrix and the results, in float64.
    is_definite: bool = False


def _lu_residual(a: np.ndarray, packed: np.ndarray, order: np.ndarray) -> np.ndarray:
    return (np.tril(packed, -1) + np.eye(len(a))) @ np.triu(packed) - a[order.astype(int)]


FACTORIZATIONS = {
    "LU": Factorization(tf.linalg.lu, _lu_residual),
    "Cholesky": Factorization(tf.linalg.cholesky, lambda a, factor: factor @ factor.T - a, is_definite=True),
    "Triangular solve": Factorization(
        lambda a: tf.linalg.triangular_solve(a, a), lambda a, x: np.tril(a) @ x - a, is_definite=True
    ),
    "QR": Factorization(tf.linalg.qr, lambda a, q, r: q @ np.triu(r) - a),
    "eigh": Factorization(tf.linalg.eigh, lambda a, values, v: (v * values) @ v.T - a, is_definite=True),
    "SVD": Factorization(tf.linalg.svd, lambda a, values, u, v: (u * values) @ v.T - a),
}


def linalg(settings: "Settings") -> Table:
    rows = []
    for name, size, dtype in product(FACTORIZATIONS, SIZES, DTYPES):
        click.echo(f"{name} {size} {dtype} ...", err=True)
        rows.append(row(settings, name, size, dtype))
    note = "Median µs a call from Python for one square matrix, on one thread. Results are checked by their residuals."
    return Table("Linear algebra", note, rows)


def row(settings: "Settings", name: str, size: int, dtype: str) -> dict[str, str]:
    factorization, noise = FACTORIZATIONS[name], np.random.default_rng(SEED).standard_normal((size, size))
    a = (noise @ noise.T / size + np.eye(size) if factorization.is_definite else noise).astype(dtype)
    spec = tf.TensorSpec(a.shape, dtype)
    function = tf.function(lambda a: tf.nest.flatten(factorization.function(a)), [spec], autograph=False)
    runs = {"tfcompile-py": settings.compile(function, threads=1), "TensorFlow": _session_callable(function)}
    for title, run in runs.items():
        residual = factorization.residual(*(np.asarray(x, np.float64) for x in (a, *run(a))))
        if not np.abs(residual).max() <= _SLACK * size * np.finfo(dtype).eps * np.abs(a).max():
            raise WrongOutput(f"{title} leaves a residual of {np.abs(residual).max():.1e} in {name}")
    # Signs may differ, so the race is given nothing to compare but the matrix.
    times = race({title: _returning_input(run, a) for title, run in runs.items()}, a, settings.seconds)
    cells = {title: microseconds(time) for title, time in times.items()}
    lead = ratio(times["TensorFlow"] / times["tfcompile-py"])
    return {"Factorisation": name, "Size": str(size), "Type": dtype, **cells, "Over TensorFlow": lead}


def _returning_input(run: Callable[[np.ndarray], Any], a: np.ndarray) -> Call:
    def call() -> np.ndarray:
        run(a)
        return a

    return call


def _session_callable(function: Any) -> Callable[[np.ndarray], Any]:
    concrete = function.get_concrete_function()
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=-1)
    session = tf.compat.v1.Session(graph=concrete.graph, config=config)
    return session.make_callable([tensor.name for tensor in concrete.outputs], [concrete.inputs[0].name])
