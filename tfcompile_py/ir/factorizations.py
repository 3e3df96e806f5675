"""The matrix factorisations that a program may hold as custom calls, and how to write them. Leading axes are a batch.

    LU          a -> L and U in one matrix, the row that each step swapped in, the resulting order of the rows
    QR          a -> R with Householder vectors below its diagonal, their taus
    PIVOTED_QR  a -> the same for reordered columns, and their order
    REFLECTORS  Householder vectors, taus -> the first columns of Q
    EIGH        a -> vectors as columns, ascending values
    SVD         a square matrix -> descending values; perhaps also left vectors as columns, right vectors as rows

Our kernels take real matrices of fixed size. XLA expands QR, REFLECTORS and EIGH for the rest.
"""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from tfcompile_py.errors import GraphError, UnsupportedError
from tfcompile_py.ir.dtypes import is_inexact
from tfcompile_py.ir.lu import lu_decomposition
from tfcompile_py.ir.program import Op, TensorType, Value
from tfcompile_py.ir.writer import Writer

LU, QR, REFLECTORS, EIGH = "LuDecomposition", "Qr", "ProductOfElementaryHouseholderReflectors", "Eigh"
PIVOTED_QR, SVD = "tfcompile_py.PivotedQr", "tfcompile_py.Svd"
JACOBI_SIZE = 16  # Below it, TensorFlow's SVD takes Jacobi rotations after a pivoted QR.

_INDEX = np.dtype(np.int32)
_JACOBI_SWEEPS = 100


def fits_kernels(a: Value) -> bool:
    return a.dtype.kind != "c" and not a.type.bounded and a.type.size > 0


def reads_lower(op: Op) -> bool:
    """Which triangle an EIGH reads. Its configuration is "lower,sort,sweeps,tolerance"."""
    return op.attributes["backend_config"].startswith("1")


def lu(writer: Writer, a: Value) -> list[Value]:
    rows, columns = _sides(a, LU)
    if not fits_kernels(a):
        return lu_decomposition(writer, a)
    return _call(writer, LU, [a], [a.type, _per_matrix(a, min(rows, columns), _INDEX), _per_matrix(a, rows, _INDEX)])


def qr(writer: Writer, a: Value) -> list[Value]:
    return _call(writer, QR, [a], [a.type, _per_matrix(a, min(_sides(a, QR)), a.dtype)])


def pivoted_qr(writer: Writer, a: Value) -> list[Value]:
    rows, columns = _sides(a, PIVOTED_QR)
    _require_kernels(a, "a pivoted QR decomposition")
    types = [a.type, _per_matrix(a, min(rows, columns), a.dtype), _per_matrix(a, columns, _INDEX)]
    return _call(writer, PIVOTED_QR, [a], types)


def product_of_reflectors(writer: Writer, packed: Value, taus: Value) -> Value:
    rows, columns = _sides(packed, REFLECTORS)
    fits = taus.dtype == packed.dtype and taus.shape[:-1] == packed.shape[:-2]
    if not (fits and taus.shape and taus.shape[-1] <= columns <= rows):
        raise GraphError(f"the custom call '{REFLECTORS}' cannot take {packed.type} and {taus.type}")
    return _call(writer, REFLECTORS, [packed, taus], [packed.type])[0]


def eigh(writer: Writer, a: Value, lower: bool) -> list[Value]:
    size, columns = _sides(a, EIGH)
    if size != columns:
        raise GraphError(f"the custom call '{EIGH}' needs square matrices, not {a.type}")
    limits = ml_dtypes.finfo(a.dtype)
    types = [a.type, _per_matrix(a, size, limits.dtype)]
    # XLA's tolerance is relative to the whole matrix, and a looser one would lose the small values.
    config = f"{int(lower)},1,{_JACOBI_SWEEPS},{float(limits.eps) ** 2:.1e}"
    if a.dtype.kind != "c" or not a.type.size:
        return _call(writer, EIGH, [a], types, config)
    # XLA also squares the entries, so they are brought near 1.
    batch = range(len(a.shape) - 2)
    sizes = _triangle(writer, writer.op("abs", a), "GE" if lower else "LE")
    scale = writer.reduce("maximum", sizes, limits.tiny, [len(batch), len(batch) + 1])
    divisor = writer.broadcast(scale, a.shape, batch)
    parts = (writer.op("divide", writer.op(part, a), divisor) for part in ("real", "imag"))
    vectors, values = _call(writer, EIGH, [writer.op("complex", *parts)], types, config)
    return [vectors, writer.op("multiply", values, writer.broadcast(scale, values.shape, batch))]


def svd(writer: Writer, a: Value, *, has_vectors: bool, is_full: bool) -> list[Value]:
    """Of any shape: the square that a QR decomposition leaves has the same values."""
    rows, columns = _sides(a, SVD)
    _require_kernels(a, "a singular value decomposition")
    size, is_wide = min(rows, columns), rows < columns
    if rows == columns:
        return _call(writer, SVD, [a], [_per_matrix(a, size, a.dtype), *[a.type] * (2 * has_vectors)])
    tall = _transposed(writer, a) if is_wide else a
    packed, taus, *order = (pivoted_qr if size < JACOBI_SIZE else qr)(writer, tall)
    square = _triangle(writer, _part(writer, packed, size, range(size)), "LE")
    values, *vectors = svd(
        writer, _transposed(writer, square) if is_wide else square, has_vectors=has_vectors, is_full=True
    )
    if not vectors:
        return [values]
    long, short = [_transposed(writer, each) for each in reversed(vectors)] if is_wide else vectors
    length, last = max(rows, columns), len(a.shape) - 1
    if is_full:
        room = writer.constant(0, a.dtype, (*a.shape[:-2], length, length - size))
        packed = writer.op("concatenate", packed, room, dimension=last)
    q = product_of_reflectors(writer, packed, taus)
    long = _product(writer, _part(writer, q, length, range(size)), long)
    if is_full:
        long = writer.op("concatenate", long, _part(writer, q, length, range(size, length)), dimension=last)
    if order:
        chosen = writer.compare(
            "EQ", writer.broadcast(order[0], short.shape, range(last)), _counts(writer, short, last)
        )
        short = _product(writer, short, writer.op("convert", chosen, dtype=a.dtype))
    return [values, *([_transposed(writer, short), _transposed(writer, long)] if is_wide else [long, short])]


def _sides(a: Value, target: str) -> tuple[int, int]:
    if len(a.shape) < 2 or not is_inexact(a.dtype):
        raise GraphError(f"the custom call '{target}' needs floating-point matrices, not {a.type}")
    if any(axis >= len(a.shape) - 2 for axis in a.type.bounded):
        raise UnsupportedError(f"'{target}' cannot take a matrix whose size depends on data; pad it to a fixed size")
    return a.shape[-2], a.shape[-1]


def _require_kernels(a: Value, what: str) -> None:
    if not fits_kernels(a):
        raise UnsupportedError(
            f"{what} takes real matrices of a fixed size above zero, not {a.type}. For a JAX function, "
            "jax.export.export(..., platforms=['tpu']) spells it with ordinary operations"
        )


def _call(
    writer: Writer, target: str, operands: Sequence[Value], types: Sequence[TensorType], config: str = ""
) -> list[Value]:
    return writer.append("custom_call", operands, types, call_target_name=target, backend_config=config)


def _per_matrix(a: Value, length: int, dtype: np.dtype) -> TensorType:
    return TensorType((*a.shape[:-2], length), dtype, a.type.bounded)


def _counts(writer: Writer, like: Value, axis: int) -> Value:
    return writer.op("iota", shape=like.shape, dtype=_INDEX, iota_dimension=axis)


def _triangle(writer: Writer, a: Value, row_to_column: str) -> Value:
    rank = len(a.shape)
    inside = writer.compare(row_to_column, _counts(writer, a, rank - 2), _counts(writer, a, rank - 1))
    return writer.op("select", inside, a, writer.constant(0, a.dtype, a.shape))


def _transposed(writer: Writer, a: Value) -> Value:
    rank = len(a.shape)
    return writer.transpose(a, [*range(rank - 2), rank - 1, rank - 2])


def _part(writer: Writer, a: Value, rows: int, columns: range) -> Value:
    rank = len(a.shape)
    starts, limits = (*[0] * (rank - 1), columns.start), (*a.shape[:-2], rows, columns.stop)
    return writer.op("slice", a, start_indices=starts, limit_indices=limits, strides=(1,) * rank)


def _product(writer: Writer, lhs: Value, rhs: Value) -> Value:
    batch = tuple(range(len(lhs.shape) - 2))
    return writer.op(
        "dot_general",
        lhs,
        rhs,
        dtype=lhs.dtype,
        lhs_batching_dimensions=batch,
        rhs_batching_dimensions=batch,
        lhs_contracting_dimensions=(len(batch) + 1,),
        rhs_contracting_dimensions=(len(batch),),
    )
