"""Sums of products: dot_general and convolution."""

import math

import numpy as np

from tfcompile_py.interpreter.rules import Array, Call, Ints, evaluates
from tfcompile_py.interpreter.shape import dilate_and_pad, windows


def _accumulator(lhs: Array, rhs: Array, result: np.dtype) -> np.dtype:
    """Integers wrap; 16-bit floats add up in 32 bits."""
    dtypes = lhs.dtype, rhs.dtype, result
    if all(dtype.kind in "biu" for dtype in dtypes):
        # numpy multiplies floats many times faster, and float64 is exact while no sum can pass 2^53.
        sizes = (max(int(x.max(initial=0)), -int(x.min(initial=0))) for x in (lhs, rhs))
        return np.dtype(np.float64) if result.kind != "b" and math.prod(sizes) * rhs.size < 1 << 53 else result
    return np.result_type(np.float32, *(dtype for dtype in dtypes if dtype.kind in "fc"))


def _wrapping(sums: Array, operand: Array, call: Call) -> Array:
    """Integer sums that were made in floats, ready to wrap into the result."""
    are_integers = operand.dtype.kind in "biu" and call.dtypes[0].kind in "iu"
    return sums.astype(np.int64) if are_integers and sums.dtype.kind == "f" else sums


@evaluates("dot_general")
def dot_general(
    lhs: Array,
    rhs: Array,
    *,
    lhs_batching_dimensions: Ints,
    rhs_batching_dimensions: Ints,
    lhs_contracting_dimensions: Ints,
    rhs_contracting_dimensions: Ints,
    call: Call,
) -> Array:
    dtype = _accumulator(lhs, rhs, *call.dtypes)

    def as_matrices(operand: Array, batching: Ints, contracting: Ints) -> tuple[Array, list[int]]:
        free = [axis for axis in range(operand.ndim) if axis not in (*batching, *contracting)]
        sizes = [math.prod(operand.shape[axis] for axis in axes) for axes in (batching, free, contracting)]
        matrices = operand.astype(dtype, copy=False).transpose(*batching, *free, *contracting).reshape(sizes)
        return matrices, [operand.shape[axis] for axis in free]

    rows, row_shape = as_matrices(lhs, lhs_batching_dimensions, lhs_contracting_dimensions)
    columns, column_shape = as_matrices(rhs, rhs_batching_dimensions, rhs_contracting_dimensions)
    batch_shape = [lhs.shape[axis] for axis in lhs_batching_dimensions]
    return _wrapping(rows @ columns.mT, lhs, call).reshape([*batch_shape, *row_shape, *column_shape])


@evaluates("convolution")
def convolution(
    lhs: Array,
    rhs: Array,
    *,
    window_strides: Ints,
    padding: tuple[Ints, ...],
    lhs_dilation: Ints,
    rhs_dilation: Ints,
    window_reversal: tuple[bool, ...],
    input_batch_dimension: int,
    input_feature_dimension: int,
    input_spatial_dimensions: Ints,
    kernel_input_feature_dimension: int,
    kernel_output_feature_dimension: int,
    kernel_spatial_dimensions: Ints,
    output_batch_dimension: int,
    output_feature_dimension: int,
    output_spatial_dimensions: Ints,
    feature_group_count: int,
    batch_group_count: int,
    call: Call,
) -> Array:
    dtype = _accumulator(lhs, rhs, *call.dtypes)
    images = lhs.transpose(input_batch_dimension, *input_spatial_dimensions, input_feature_dimension)
    kernel = rhs.transpose(*kernel_spatial_dimensions, kernel_input_feature_dimension, kernel_output_feature_dimension)
    kernel = np.flip(kernel.astype(dtype, copy=False), tuple(np.flatnonzero(window_reversal)))
    *taps, depth, features = kernel.shape
    groups, batch = feature_group_count * batch_group_count, len(images) // batch_group_count

    images = dilate_and_pad(images.astype(dtype, copy=False), 0, (1, *lhs_dilation, 1), ((0, 0), *padding, (0, 0)))
    patches = windows(images, (1, *taps, 1), (1, *window_strides, 1), (1, *rhs_dilation, 1))
    spatial = patches.shape[images.ndim + 1 : -1]
    positions = batch * math.prod(spatial)
    sums = np.zeros((positions, groups, features // groups), dtype)
    for tap in np.ndindex(*taps):
        # Each group has its own share of the batch or of the input features, and of the output features.
        pixels = patches[(0, *tap, 0)].reshape(batch_group_count, positions, feature_group_count, depth)
        pixels = pixels.swapaxes(0, 1).reshape(positions, groups, depth)
        weights = kernel[tap].reshape(depth, groups, features // groups)
        sums += pixels * weights if depth == 1 else (pixels.swapaxes(0, 1) @ weights.swapaxes(0, 1)).swapaxes(0, 1)
    order = np.argsort([output_batch_dimension, *output_spatial_dimensions, output_feature_dimension])
    return _wrapping(sums, lhs, call).reshape(batch, *spatial, features).transpose(order)
