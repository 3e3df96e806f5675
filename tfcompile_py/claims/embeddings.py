"""Claim the gathers whose table is narrow, or is also a matmul's weights. XLA takes the others."""

from collections.abc import Iterable

import numpy as np

from tfcompile_py.claims.contractions import with_epilogue
from tfcompile_py.claims.fusion import Fuser
from tfcompile_py.claims.operands import stored_weights
from tfcompile_py.ir import Op, Value
from tfcompile_py.ir.view import View
from tfcompile_py.kernels.embedding import Embedding
from tfcompile_py.kernels.formula import Formula
from tfcompile_py.kernels.matmul import Matmul
from tfcompile_py.kernels.task import Task
from tfcompile_py.passes.graph import is_static, taken_rows

_LEAST_SHARED = 1 << 12  # Elements. A smaller table is better stored twice, and read along its rows.


def claim_embedding(fuser: Fuser, op: Op, tasks: Iterable[Task]) -> tuple[Embedding, Value] | None:
    if not taken_rows(op) or not is_static(op) or op.result.dtype.name not in ("float32", "float64"):
        return None
    source, indices = op.operands
    if not fuser.graph.is_known(source) or not (
        found := stored_weights(fuser.graph, source, lambda rows: rows.T[None])
    ):
        return None
    table, coding = found
    products = (task for task in tasks if isinstance(task, Matmul) and table.size >= _LEAST_SHARED)
    tied = next((product.coding for product in products if _holds(product.rhs, table)), None)
    if tied is None and table.dtype == coding.sums:
        return None
    flat = fuser.view(indices, lambda view: view.reshape([view.size]))
    task = Embedding(flat, View.of_array(table), coding, Formula.own(coding.sums), tied)
    return with_epilogue(fuser, op, task, strided=False)


def _holds(weights: View, table: np.ndarray) -> bool:
    alike = weights.is_constant and (weights.shape, weights.dtype) == (table.shape, table.dtype)
    return alike and np.array_equal(weights.to_array(), table)
