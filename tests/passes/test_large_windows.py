"""Large windows and strides, which would take minutes to compile as they are written."""

import numpy as np
import pytest

from tests.support.rewrites import Case, floats, tf
from tfcompile_py import claims, pipeline
from tfcompile_py.options import Options


def optimized_ops(case):
    (variant,) = pipeline.lower(Options.create(*case.graph()))
    return list(claims.optimize(variant.programs[0]).body.walk())


@pytest.mark.parametrize(("window", "stride"), [(31, 1), ((4, 9), 3)])
def test_the_pixels_of_an_average_are_counted_at_once(window, stride):
    case = Case("average", lambda x: tf.nn.avg_pool2d(x, window, stride, "SAME"), [floats(1, 100, 70, 4)])
    assert sum(op.name == "reduce_window" for op in optimized_ops(case)) == 1
    case.check("native")


@pytest.mark.parametrize(
    ("taps", "strides", "padding", "size"),
    [
        ((32, 18), (16, 9), "SAME", (45, 36)),
        ((9, 27), (9, 9), "VALID", (29, 54)),
        ((1, 400), (1, 100), "SAME", (3, 400)),
    ],
)
def test_long_strides_of_a_transposed_convolution_become_filters(taps, strides, padding, size):
    def upsample(x):
        return tf.nn.conv2d_transpose(x, floats(*taps, 3, 5), [2, *size, 3], strides, padding)

    case = Case("upsample", upsample, [floats(2, 3, 4, 5)])
    assert [np.max(op.attributes["lhs_dilation"]) for op in optimized_ops(case) if op.name == "convolution"] == [1]
    case.check("native")
