"""`dot_general` for any dtype and dimension numbers."""

from collections.abc import Sequence

from tfcompile_py.ir import TensorType
from tfcompile_py.kernels.general.axes import Axes
from tfcompile_py.kernels.general.contraction import Contraction, Factor, plan_contraction, plan_zeros
from tfcompile_py.kernels.plan import Plan
from tfcompile_py.llvm.builder import Expr, Index
from tfcompile_py.target import Target


def plan_dot(
    lhs: TensorType,
    rhs: TensorType,
    result: TensorType,
    target: Target,
    *,
    lhs_batching_dimensions: Sequence[int],
    rhs_batching_dimensions: Sequence[int],
    lhs_contracting_dimensions: Sequence[int],
    rhs_contracting_dimensions: Sequence[int],
) -> Plan:
    name = f"dot {lhs} {rhs}"
    if not lhs.size or not rhs.size:
        return plan_zeros(name, result.nbytes)
    left = _factor(lhs, lhs_batching_dimensions, lhs_contracting_dimensions)
    right = _factor(rhs, rhs_batching_dimensions, rhs_contracting_dimensions)
    task = Contraction(
        batches=Axes.of(lhs.shape, lhs_batching_dimensions).count,
        depth=Axes.of(lhs.shape, lhs_contracting_dimensions).sizes,
        left=left,
        right=right,
        dtype=result.dtype,
        locate_result=lambda batch, i, j: (batch * left.rows + i) * right.rows + j,
    )
    return plan_contraction(name, task, target)


def _factor(operand: TensorType, batching: Sequence[int], contracting: Sequence[int]) -> Factor:
    batches, depth = Axes.of(operand.shape, batching), Axes.of(operand.shape, contracting)
    rows = Axes.except_for(operand.shape, [*batching, *contracting])

    def locate(batch: Expr, row: Expr, coordinates: Sequence[Expr]) -> tuple[Index, None]:
        return batches.offset_at(batch) + rows.offset_at(row) + depth.offset_of(coordinates), None

    return Factor(operand.dtype, rows.count, locate, rows.is_innermost)
