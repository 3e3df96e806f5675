"""Float arithmetic runs as it is written, in the loops that XLA makes too."""

import numpy as np
import pytest

from tests.support.rewrites import Case, tf

WHOLE = [41, 47, 49, 55, 83, 98, 0.5, 2.5]
EXTREME = [0, -87, -87.3, 88.5, 800, 1e20, -1e30, 1e-25, np.nan]


def formulas(whole, extreme, divisor):
    shift = 1.5 * 2.0 ** np.finfo(whole.dtype.as_numpy_dtype).nmant
    rounded = [tf.floor(whole / 41), whole // 49, tf.floor(whole / divisor), (whole + shift) - shift]
    table = whole[:6, None] * [[1, 0.5]]
    rounded.append(tf.equal(table / tf.reduce_max(table, 1, keepdims=True), 1))
    grown = tf.exp(extreme)
    ranged = [tf.math.log(grown), grown / tf.exp(extreme + 1), extreme * 1e30 * 1e-30, extreme / extreme / extreme]
    return [*rounded, *(tf.math.is_finite(x) for x in ranged), extreme * extreme >= 0, tf.abs(extreme) >= 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_identity_of_real_numbers_is_applied(dtype):
    Case("formulas", formulas, [dtype(WHOLE), dtype(EXTREME), dtype(41)]).check("native")


def test_exp_is_right_up_to_underflow_and_overflow():
    x = np.r_[np.linspace(-87.33, -86, 500), np.linspace(88, 88.72, 500), -89, 88.73, np.inf, -np.inf].astype("f4")
    Case("exp", lambda x: [tf.math.log(tf.exp(x)), tf.math.log(tf.exp(x[:3]))], [x]).check("native")
