import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from tests.support.general_plans import garbage, run_plan
from tests.support.objects import lower
from tests.support.optimized import CPUS, check, noise, outline
from tfcompile_py import claims
from tfcompile_py.ir import TensorType, Value
from tfcompile_py.ir.view import View
from tfcompile_py.kernels.formula import Formula, Step
from tfcompile_py.kernels.rowwise import Rowwise, common_row
from tfcompile_py.kernels.task import Claim
from tfcompile_py.target import resolve_targets

F32 = np.dtype(np.float32)
# The function, and how many units in the last place it may be off.
FUNCTIONS = {
    "exponential": (np.exp, 2),
    "exponential_minus_one": (np.expm1, 3),
    "log": (np.log, 3),
    "log_plus_one": (np.log1p, 4),
    "sine": (np.sin, 3),
    "cosine": (np.cos, 3),
    "chlo.atan": (np.arctan, 3),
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


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("function", "judge"), [(jnp.power, np.power), (jnp.arctan2, np.arctan2)])
def test_functions_of_two_numbers(function, judge, cpu):
    sizes = np.r_[
        0, 1, 2, 3, 10, 0.5, 0.75, 1 + 2**-23, 1e-30, 3e38, 2**24, 2**23 + 1, np.inf, np.nan, abs(noise(40)) * 9
    ]
    x, y = np.float32(np.meshgrid(np.r_[sizes, -sizes], np.r_[sizes, -sizes]))
    (op,) = claims.optimize(lower(function, x, y)).body.ops
    (target,) = resolve_targets(cpu=cpu)
    (result,) = run_plan(op.attributes["task"].plan(target), target, [x, y], [garbage(x.shape, F32)])
    with np.errstate(all="ignore"):
        exact = judge(x.astype(np.float64), y)
        expected = exact.astype(np.float32)
    np.testing.assert_allclose(result, expected, rtol=3 * 2.0**-23, atol=2e-38)
    np.testing.assert_array_equal(np.signbit(result[~np.isnan(exact)]), np.signbit(expected[~np.isnan(exact)]))
    if judge is np.power:
        np.testing.assert_array_equal(result[exact == expected], expected[exact == expected])


def test_a_very_long_sum_stays_exact():
    assert len(outline(check(lambda x: x.sum(-1), np.full((2, 300_007), 0.1, np.float32), tolerance=3e-6))) == 1


@pytest.mark.parametrize("cpu", CPUS[:2])
@pytest.mark.parametrize("run", [1, 3])
def test_short_runs_at_known_places_are_gathered_in_place(run, cpu):
    def blend(x):
        before, after = (jnp.take(x, np.arange(21) * 3 // 2 + step, 1, mode="clip") for step in (0, 1))
        return before + (after - before) * noise(21, 1)

    assert len(outline(check(blend, (9, 31, run), cpu=cpu))) == 1


@pytest.mark.parametrize("cpu", CPUS[:2])
@pytest.mark.parametrize("shape", [(3, 7, 9), (2, 100, 67), (1, 1300, 24), (1, 20, 1100)])
def test_reductions_down_columns_take_in_what_they_reduce(shape, cpu):
    def moments(x, y, counts):
        return jnp.sqrt(((x - y) ** 2).mean(1)), jnp.abs(x).max(1), (counts * 3).sum(1, dtype=np.int32)

    body = check(moments, shape, (shape[0], 1, shape[2]), np.int32(noise(*shape) * 100), cpu=cpu)
    assert [" down " in name for name in outline(body)] == [True] * 3


def test_a_bag_of_embeddings_is_one_kernel():
    ids = np.random.default_rng(0).integers(-2, 53, (6, 11), np.int32)
    body = check(lambda ids: jnp.take(noise(50, 37), ids, 0, mode="clip").mean(1), ids)
    assert outline(body) == ["add down 6x11x37"]


def test_a_group_norm_has_long_rows():
    def normalize(x):
        groups = x.reshape(2, 12, 12, 8, 5)
        return (groups - groups.mean((1, 2, 4), keepdims=True)).reshape(x.shape)

    last = [op for op in check(normalize, (2, 12, 12, 40)).ops if op.name == "claimed"][-1]
    assert common_row(list(last.attributes["task"].task.formula.inputs)) == 40
