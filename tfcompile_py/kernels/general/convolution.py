"""`convolution` for any dtype and geometry, as one product for each group: windows times filters."""

from collections.abc import Sequence

from tfcompile_py.ir import TensorType
from tfcompile_py.kernels.general.axes import Axes, unflatten
from tfcompile_py.kernels.general.contraction import Contraction, Factor, plan_contraction, plan_zeros
from tfcompile_py.kernels.plan import Plan
from tfcompile_py.llvm.builder import Expr, Index
from tfcompile_py.target import Target


def plan_convolution(
    lhs: TensorType,
    rhs: TensorType,
    result: TensorType,
    target: Target,
    *,
    window_strides: Sequence[int],
    padding: Sequence[Sequence[int]],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    window_reversal: Sequence[bool],
    input_batch_dimension: int,
    input_feature_dimension: int,
    input_spatial_dimensions: Sequence[int],
    kernel_input_feature_dimension: int,
    kernel_output_feature_dimension: int,
    kernel_spatial_dimensions: Sequence[int],
    output_batch_dimension: int,
    output_feature_dimension: int,
    output_spatial_dimensions: Sequence[int],
    feature_group_count: int = 1,
    batch_group_count: int = 1,
) -> Plan:
    name = f"convolution {lhs} {rhs}"
    if not (lhs.size and rhs.size and result.size):
        return plan_zeros(name, result.nbytes)
    inputs = Axes.of(lhs.shape, [input_batch_dimension, *input_spatial_dimensions, input_feature_dimension])
    taps = Axes.of(rhs.shape, [*kernel_spatial_dimensions, kernel_input_feature_dimension])
    filters = Axes.of(rhs.shape, [kernel_output_feature_dimension])
    windows = Axes.of(result.shape, [output_batch_dimension, *output_spatial_dimensions])
    features = Axes.of(result.shape, [output_feature_dimension])
    groups = feature_group_count * batch_group_count  # One of the two is 1.
    group_filters = filters.count // groups

    def locate_input(group: Expr, window: Expr, tap: Sequence[Expr]) -> tuple[Index, Expr]:
        image, *corner = unflatten(window, windows.sizes)
        channel = tap[-1]
        if batch_group_count > 1:
            image += group * windows.sizes[0]
        else:
            channel += group * taps.sizes[-1]
        exists = group.b.constant(True, bool)
        position = []
        for axis, (size, dilation) in enumerate(zip(inputs.sizes[1:-1], lhs_dilation, strict=True)):
            step = taps.sizes[axis] - 1 - tap[axis] if window_reversal[axis] else tap[axis]
            dilated = corner[axis] * window_strides[axis] + step * rhs_dilation[axis] - padding[axis][0]
            exists &= (dilated >= 0) & (dilated <= (size - 1) * dilation) & (dilated % dilation).equals(0)
            position.append(dilated // dilation)
        return inputs.offset_of([image, *position, channel]), exists

    def locate_weight(group: Expr, row: Expr, tap: Sequence[Expr]) -> tuple[Index, None]:
        return filters.offset_of([group * group_filters + row]) + taps.offset_of(tap), None

    def locate_result(group: Expr, window: Expr, row: Expr) -> Index:
        return windows.offset_at(window) + features.offset_of([group * group_filters + row])

    task = Contraction(
        batches=groups,
        depth=taps.sizes,
        left=Factor(lhs.dtype, windows.count, locate_input, has_adjacent_rows=False),
        right=Factor(rhs.dtype, group_filters, locate_weight, filters.is_innermost),
        dtype=result.dtype,
        locate_result=locate_result,
    )
    return plan_contraction(name, task, target)
