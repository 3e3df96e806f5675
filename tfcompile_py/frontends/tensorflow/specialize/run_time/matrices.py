"""Products, diagonals and square systems."""

import re
from collections.abc import Sequence
from typing import Any

from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import required
from tfcompile_py.frontends.tensorflow.specialize.run_time.table import Node, treats
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import (
    Array,
    agreed,
    bounds_of,
    data_of,
    filled,
    is_live,
    like,
    padded,
    positions,
    resized_along,
    scalar,
    sizes_of,
)
from tfcompile_py.frontends.tensorflow.specialize.scratch.sizes import bound_of, lesser, same, settled
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import UnknownShape
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_BATCH = range(-64, 0)  # Labels of the leading axes, counted back from the last of them.


def _contracted(node: Node, inputs: Sequence[Array], labels: Sequence[Sequence[Any]], result: Sequence[Any]) -> Array:
    """What is summed is zero in the padding of every operand, for zero times NaN is NaN."""
    operands, sizes = agreed(inputs, labels, _BATCH)
    datas = [
        filled(x, 0, [axis for axis, label in enumerate(own) if label not in result])
        for x, own in zip(operands, labels, strict=True)
    ]
    return padded(node(*datas), [sizes[label] for label in result])


def _batch(x: Array, inner: int = 2) -> range:
    return range(inner - x.shape.rank, 0)


@treats("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def matmul(node: Node, a: Array, b: Array) -> Array:
    flips = [node.attrs.get(f"transpose_{own}") or node.attrs.get(f"adj_{other}") for own, other in ("ax", "by")]
    labels = [[*_batch(a), *("km" if flips[0] else "mk")], [*_batch(b), *("nk" if flips[1] else "kn")]]
    return _contracted(node, [a, b], labels, [*max(_batch(a), _batch(b), key=len), *"mn"])


@treats("Einsum")
def einsum(node: Node, *inputs: Array) -> Array:
    *terms, result = re.split(",|->", node.attrs["equation"].replace(" ", ""))
    batches = [_batch(x, len(term.replace(".", ""))) for x, term in zip(inputs, terms, strict=True)]

    def spelt(term: str, batch: range) -> list[Any]:
        before, dots, after = term.partition("...")
        return [*before, *(batch if dots else ()), *after]

    return _contracted(node, inputs, list(map(spelt, terms, batches)), spelt(result, max(batches, key=len)))


def _on_diagonal(rows: int, columns: int) -> tf.Tensor:
    return tf.equal(positions(rows, 0, 2), positions(columns))


def _main_diagonal(offset: Sequence[tf.Tensor]) -> None:
    if offset and required(offset[0], "k").any():
        raise UnknownShape("with a size that depends on data, it takes only the main diagonal. Use tf.gather_nd.")


@treats("MatrixBandPart", takes=[0])
def band_part(node: Node, x: Array, *widths: tf.Tensor) -> Array:
    return like(x, node(data_of(x), *widths))


@treats("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", axes="Any, for the main diagonal", takes=[0])
def diagonal_part(node: Node, x: Array, *rest: tf.Tensor) -> Array:
    _main_diagonal(rest)
    *batch, rows, columns = sizes_of(x)
    return padded(node(data_of(x), *rest), [*batch, lesser(rows, columns)])


@treats("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3", axes="Any, for the main diagonal", takes=[0], sized_by=[])
def diagonal_matrix(node: Node, x: Array, *rest: tf.Tensor) -> Array:
    _main_diagonal(rest)
    *batch, count = sizes_of(x)
    given = [settled(size) for size in rest[1:3]] or [-1, -1]
    sizes = [count if same(size, -1) else size for size in given]
    rows, columns = map(bound_of, sizes)
    entries = resized_along(data_of(x), -1, columns)[..., None, :]
    return padded(
        tf.where(_on_diagonal(rows, columns), entries, scalar(rest[3] if rest else 0, x.dtype)), [*batch, *sizes]
    )


@treats("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", axes="Any, for the main diagonal", takes=[0, 1])
def set_diagonal(node: Node, x: Array, diagonal: Array, *rest: tf.Tensor) -> Array:
    _main_diagonal(rest)
    (x, diagonal), _ = agreed([x, diagonal], [[*_batch(x), None, None], [*_batch(x), None]])
    return like(x, node(data_of(x), resized_along(data_of(diagonal), -1, min(bounds_of(x)[-2:])), *rest))


@treats("Diag")
def outer_diagonal(node: Node, x: Array) -> Array:
    return padded(node(data_of(x)), sizes_of(x) * 2)


@treats("DiagPart")
def inner_diagonal(node: Node, x: Array) -> Array:
    half = x.shape.rank // 2
    (x,), _ = agreed([x], [[*range(half)] * 2])
    return padded(node(data_of(x)), sizes_of(x)[:half])


def _with_identity(matrix: Array) -> tf.Tensor:
    """An identity in the padding leaves the live part's inverse, factor and determinant as they are."""
    mask, bound = is_live(matrix), bounds_of(matrix)[-1]
    identity = tf.cast(_on_diagonal(bound, bound), matrix.dtype)
    return data_of(matrix) if mask is None else tf.where(mask, data_of(matrix), identity)


@treats("Cholesky", "MatrixInverse", "MatrixDeterminant", "LogMatrixDeterminant")
def of_a_square(node: Node, matrix: Array) -> list[Array]:
    (matrix,), _ = agreed([matrix], [[*_batch(matrix), *"nn"]])
    return [padded(data, sizes_of(matrix)[: data.shape.rank]) for data in node.run(_with_identity(matrix))]


@treats("MatrixSolve", "MatrixTriangularSolve")
def solve(node: Node, matrix: Array, rhs: Array) -> Array:
    (matrix, rhs), sizes = agreed([matrix, rhs], [[*_batch(matrix), *"nn"], [*_batch(rhs), *"nk"]], _BATCH)
    labels = [*max(_batch(matrix), _batch(rhs), key=len), *"nk"]
    return padded(node(_with_identity(matrix), filled(rhs, 0)), [sizes[label] for label in labels])
