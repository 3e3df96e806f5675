import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from tests.support.general_plans import garbage, run_plan
from tests.support.optimized import CPUS, check, noise, outline
from tfcompile_py.ir import TensorType, Value
from tfcompile_py.ir.view import View
from tfcompile_py.kernels.formula import Formula, Step
from tfcompile_py.kernels.rowwise import Rowwise
from tfcompile_py.kernels.task import Claim
from tfcompile_py.target import resolve_targets

F32 = np.dtype(np.float32)
# The function, and how many units in the last place it may be off.
FUNCTIONS = {
    "exponential": (np.exp, 2),
    "exponential_minus_one": (np.expm1, 3),
    "log": (np.log, 3),
    "logistic": (special.expit, 4),
    "tanh": (np.tanh, 4),
    "chlo.erf": (special.erf, 6),
    "chlo.erfc": (special.erfc, 100),  # Far in the tail, the rounding of x * x is magnified.
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2),
}


@pytest.mark.parametrize("cpu", CPUS[::2])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_accurate_everywhere(name, cpu):
    magnitudes = np.r_[np.geomspace(1e-30, 3e38, 4000), np.linspace(0, 100, 20001), np.inf, np.nan]
    x = np.r_[magnitudes, -magnitudes].astype(np.float32)
    operand = Value(TensorType(x.shape, F32))
    formula = Formula((Step("input", F32, detail=0), Step(name, F32, (0,))), (View.dense(operand, x.shape),))
    (target,) = resolve_targets(cpu=cpu)
    (result,) = run_plan(
        Claim(Rowwise(formula, x.shape), (operand,), F32).plan(target), target, [x], [garbage(x.shape, F32)]
    )
    function, units = FUNCTIONS[name]
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(result, expected, rtol=units * 2.0**-23, atol=2e-38)
    if name in ("tanh", "chlo.erf", "logistic"):
        np.testing.assert_array_equal(result[np.abs(x) > 90].round(30), expected[np.abs(x) > 90].round(30))


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-3) * noise(x.shape[-1]) + 0.5


@pytest.mark.parametrize("cpu", CPUS[:2])
@pytest.mark.parametrize("shape", [(1, 5), (3, 3, 64), (7, 20), (4, 171)])
@pytest.mark.parametrize("function", [jax.nn.softmax, jax.nn.log_softmax, layer_norm, lambda x: (x * x).sum(-1) + 1])
def test_reductions_along_rows_are_one_kernel(function, shape, cpu):
    assert len(outline(check(function, shape, cpu=cpu))) == 1


def test_softmax_with_masked_and_nan_rows():
    x = noise(3, 20)
    x[0, 3:], x[1, 19] = -np.inf, np.nan
    assert len(outline(check(jax.nn.softmax, x))) == 1


def test_slices_broadcasts_and_selects_are_fused():
    def gates(x, y):
        return jnp.where((x[:, :30] > 0) & ~(x[:, 2:32] < y), jnp.tanh(x[:, 30:]), jnp.maximum(x[:, 1:31], y))

    assert len(outline(check(gates, (9, 60), (9, 1)))) == 1


def test_long_rows_are_cut_into_parts_and_short_constants_written_out():
    assert outline(check(lambda x: jnp.exp(x), (5000,))) == ["exponential 5000"]
    assert outline(check(lambda x: x * noise(3) + noise(1, 3), (20, 30, 3))) == ["multiply_add 20x30x3"]


@pytest.mark.parametrize("cpu", CPUS)
def test_a_row_maximum_with_one_element_left_over(cpu):
    assert len(outline(check(lambda x: x + x.max(-1, keepdims=True), (6, 65), cpu=cpu))) == 1


@pytest.mark.parametrize("axis", [0, 1])
def test_gathered_rows_are_read_in_place(axis):
    x, fed = noise(6, 9, 21), np.int32([[3, -1, 5], [100, 0, 2]])

    def network(x, fed):
        def take(x, indices):
            return jnp.take(x, indices, axis, mode="clip")

        return take(x, np.array([0, 0, 1, 4])) * 2 + take(x, fed[:, :2].ravel()), take(x, fed).max(-1), take(x * 3, fed)

    assert "gather" not in outline(check(network, x, fed))


def test_positions_and_integer_extremes():
    x = np.random.default_rng(0).integers(0, 256, (50, 21)).astype(np.uint8)
    body = check(lambda x: (x.astype(np.int32) * -256 + jax.lax.broadcasted_iota(np.int32, x.shape, 1)).min(1) & 255, x)
    assert len(outline(body)) == 1


def test_pads_and_copied_pieces_are_kernels():
    def network(x):
        edged = jnp.concatenate([x[:, :1], x, x[:, -1:]], 1)
        return jnp.pad(jnp.tanh(x), [(0, 0), (1, 2), (0, 5)], constant_values=2), jnp.exp(edged)

    assert not {"pad", "concatenate", "slice"} & {*outline(check(network, (5, 12, 24)))}
