"""Every kind of step that XLA schedules, run between guard pages with a poisoned workspace."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import tfcompile_py
from tests.support.objects import Built, assert_close, assert_matches_interpreter, lower, source
from tfcompile_py.ir.reader import read_module
from tfcompile_py.ir.signature import Variable
from tfcompile_py.schedule import make_schedule
from tfcompile_py.schedule.steps import Copy, Loop

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.standard_normal((300, 7)).astype(np.float32)
INT_MIN, INT_MAX = np.iinfo(np.int32).min, np.iinfo(np.int32).max
WILD_INDICES = np.array([INT_MIN, -1, 0, 5, 299, 300, INT_MAX], np.int32)
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -3e38, 3e38], np.float32)


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def take_rows(table, indices):
    return lax.gather(
        table, indices[:, None], lax.GatherDimensionNumbers((1,), (0,), (0,)), (1, 7), mode="promise_in_bounds"
    )


def add_rows(table, indices):
    numbers = lax.ScatterDimensionNumbers((1,), (0,), (0,))
    return lax.scatter_add(table, indices[:, None], table[:7], numbers, mode="promise_in_bounds")


def collatz(n):
    return lax.while_loop(
        lambda s: s[0] > 1, lambda s: (jnp.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1), (n, 0)
    )


def unchanged_by_a_loop(x, y):
    return lax.while_loop(lambda s: s[0].sum() < 50, lambda s: (s[0] + abs(s[1]), s[1]), (x, y))


def transcendentals(x):
    return [f(abs(x)) for f in (jnp.exp, jnp.log, jnp.tanh, jnp.log1p, jnp.expm1, lax.erf, lax.rsqrt, jnp.arctan)]


CASES = {
    "softmax": (lambda x: jnp.exp(x) / jnp.exp(x).sum(1, keepdims=True), normal(5, 67)),
    "float32 math": (transcendentals, normal(37)),
    "float64 math": (transcendentals, normal(37, dtype=np.float64)),
    "special values": (lambda x: (*transcendentals(x), x.astype(np.int32), x.astype(np.uint8), x.max()), SPECIAL),
    "integer division": (
        lambda x, y: (lax.div(x, y), lax.rem(x, y)),
        np.array([INT_MIN, 7, 0, -7], np.int32),
        np.array([-1, 0, 0, 2], np.int32),
    ),
    "gather out of range": (lambda i: take_rows(TABLE, i), WILD_INDICES),
    "scatter out of range": (add_rows, TABLE, WILD_INDICES),
    "64-bit indices out of range": (
        lambda x, i: (
            take_rows(x, i),
            add_rows(x, i),
            take_rows(x, i.astype(np.uint64)),
            add_rows(x, i.astype(np.uint64)),
        ),
        TABLE,
        np.array([-(2**63), -(2**32), -1, 5, 2**32 + 5, 2**62, 2**63 - 1]),
    ),
    "slices out of range": (
        lambda x, i: [lax.dynamic_update_slice(x, lax.dynamic_slice(x, [i[6]], [3]), [i[k]]) for k in (0, 3, 6)],
        normal(9),
        WILD_INDICES,
    ),
    "while": (collatz, np.int64(27)),
    "scan": (lambda xs: lax.scan(lambda h, x: (jnp.tanh(h @ TABLE[:7] + x),) * 2, xs[0], xs), normal(9, 7)),
    "weights in a loop": (lambda x: lax.fori_loop(0, 20, lambda i, x: x + jnp.asarray(TABLE)[i], x), normal(7)),
    "transposed by a loop": (lambda x: lax.fori_loop(0, 3, lambda i, y: y.transpose(1, 2, 0), x), normal(4, 4, 4)),
    "unchanged by a loop": (unchanged_by_a_loop, normal(4), normal(4)),
    "cond": (lambda p, x: [lax.cond(q, jnp.sin, lambda x: x, x) for q in (p, ~p)], np.True_, normal(3)),
    "switch": (
        lambda i, x: [lax.switch(k, [jnp.sin, jnp.cos, lax.neg], x) for k in i],
        WILD_INDICES[:4] % 3,
        normal(3),
    ),
    "sort by two keys": (
        lambda a, b: lax.sort((a // 1, b, a), 0, num_keys=2),
        normal(33, 3),
        normal(33, 3, dtype=np.int8),
    ),
    "sort of a transpose": (lambda x: jnp.argsort(x.T, axis=1), normal(9, 5)),
    "top_k": (lambda x: lax.top_k(x, 3), normal(2, 3, 50)),
    "fft": (lambda x: (jnp.fft.rfft(x), jnp.fft.ifft2(x)), normal(6, 10)),
    "dot": (lambda x, y: (x @ y.T, x @ y[0], x.T @ x), normal(40, 50), normal(45, 50)),
    "batched dot": (lambda x: jnp.einsum("bij,bkj->bki", x, x), normal(3, 5, 9)),
    "convolution": (lambda x, w: lax.conv(x, w, (2, 1), "SAME"), normal(2, 3, 9, 8), normal(5, 3, 3, 2)),
    "pooling": (lambda x: lax.reduce_window(x, -np.inf, lax.max, (3, 3), (2, 2), "SAME"), normal(9, 11)),
    "feed, constant and repeat as fetches": (lambda x: (x, x, x + 1, x + 1, TABLE, 2.5, np.ones((9, 9))), normal(4)),
    "broadcast constant": (lambda x: x + np.broadcast_to(TABLE[:, :1], (300, 7)), normal(300, 7)),
    "unused feed": (lambda x, y: -y, normal(4), normal(2)),
    "empty": (
        lambda x, y: (x + 1, x.sum(0), x.T @ x, jnp.concatenate([x, y]), jnp.sort(x)),
        normal(0, 3),
        normal(2, 3),
    ),
    "wide values in a narrow fetch": (lambda x: (jnp.sort(x[:8]).sum() > x,), normal(67, dtype=np.float64)),
    "reinterpreted feed": (
        lambda x: lax.bitcast_convert_type(x, np.int32) + 1,
        np.arange(20, dtype=np.uint8).reshape(5, 4),
    ),
    "complex": (lambda z: (z * z.conj() / (z + 1), abs(z), jnp.exp(z)), normal(9) + 1j * normal(9)),
}


@pytest.mark.parametrize("name", CASES)
def test_step_matches_the_interpreter(name):
    function, *feeds = CASES[name]
    assert_matches_interpreter(lower(function, *feeds), *feeds, tolerance=2e-5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_cast_to_half_precision_and_back_rounds(dtype):
    x = normal(21)
    program = lower(lambda x: x.astype(dtype).astype(np.float32), x)
    assert_close(Built(source(program))(x), [x.astype(dtype).astype(np.float32)], tolerance=0)


@pytest.mark.parametrize(
    ("wide", "narrow"), [(np.float64, np.float16), (np.int64, np.int32), (np.int32, np.uint8), (np.int64, np.int8)]
)
def test_narrowing_writes_nothing_past_the_last_element(wide, narrow):
    feeds = [np.arange(size, dtype=wide) for size in (1, 3, 5, 9, 13, 17, 33, 65)]
    assert_matches_interpreter(lower(lambda *xs: [x.astype(narrow) for x in xs], *feeds), *feeds, tolerance=0)


def test_cholesky_and_triangular_solve():
    program = read_module("""
        func.func @main(%a: tensor<4x4xf32>, %b: tensor<4x2xf32>) -> tensor<4x2xf32> {
          %l = stablehlo.cholesky %a, lower = true : tensor<4x4xf32>
          %x = "stablehlo.triangular_solve"(%l, %b) {left_side = true, lower = true, unit_diagonal = false,
            transpose_a = #stablehlo<transpose NO_TRANSPOSE>} : (tensor<4x4xf32>, tensor<4x2xf32>) -> tensor<4x2xf32>
          return %x : tensor<4x2xf32>
        }""")
    root = normal(4, 4)
    assert_matches_interpreter(program, root @ root.T + np.eye(4, dtype=np.float32), normal(4, 2))


def test_a_loop_does_not_copy_what_it_accumulates():
    program = lower(lambda xs: lax.scan(lambda h, x: (h + x, h * x), xs[0], xs), normal(50, 64))
    (loop,) = (step for step in make_schedule(program).steps if isinstance(step, Loop))
    assert loop.trips == 50
    assert all(step.source.type.size <= 64 for step in loop.body if isinstance(step, Copy))


@pytest.fixture(scope="module")
def cropping():
    bounded = "tensor<?x?x2xf32, #stablehlo.bounds<4, 5, ?>>"
    rows = "tensor<?x5x2xf32, #stablehlo.bounds<4, ?, ?>>"
    return Built(source(read_module(f"""
        func.func @main(%x: tensor<4x5x2xf32>, %m: tensor<i32>, %n: tensor<i32>) -> ({rows}, {bounded}) {{
          %0 = stablehlo.set_dimension_size %x, %m, dim = 0 : (tensor<4x5x2xf32>, tensor<i32>) -> {rows}
          %1 = stablehlo.set_dimension_size %0, %n, dim = 1 : ({rows}, tensor<i32>) -> {bounded}
          return %0, %1 : {rows}, {bounded}
        }}""")))  # fmt: skip


@pytest.mark.parametrize(("rows", "columns"), [(4, 5), (2, 3), (0, 2), (3, 0), (1, 1), (9, 1000), (-1, 2)])
def test_bounded_fetches_are_dense_and_within_their_bounds(cropping, rows, columns):
    x = normal(4, 5, 2)
    assert_close(cropping(x, np.int32(rows), np.int32(columns)), [x[: max(rows, 0)], x[: max(rows, 0), :columns]], 0)


def test_variables_are_updated_in_place_and_reset():
    table = Variable("table", TABLE.shape, TABLE.dtype, initial=TABLE)
    scale = Variable("scale", (), TABLE.dtype, readonly=True, initial=np.array(2, np.float32))
    program = lower(lambda i, t, s: (t[i] * s, t.at[i].add(1)), np.int32(0), variables=[table, scale])
    model = Built(source(program))
    assert model.layout.workspace_bytes < TABLE.nbytes
    for step in range(3):
        assert_close(model(np.int32(5)), [(TABLE[5] + step) * 2])
    model.invoke("reset", model.state)
    assert_close(model(np.int32(5)), [TABLE[5] * 2])


def test_variables_can_swap():
    variables = [
        Variable(name, (3,), np.dtype(np.int32), initial=np.full(3, i, np.int32)) for i, name in enumerate("ab")
    ]
    model = Built(source(lower(lambda a, b: (a, b, a), variables=variables)))
    assert [model()[0][0] for _ in range(4)] == [0, 1, 0, 1]


def drawing(distribution, element):
    draw = f'"stablehlo.rng"(%a, %b, %n) {{rng_distribution = #stablehlo<rng_distribution {distribution}>}}'
    scalar, result = f"tensor<{element}>", f"tensor<4000x{element}>"
    return read_module(f"""
        func.func @main(%a: {scalar}, %b: {scalar}) -> ({result}, {result}) {{
          %n = stablehlo.constant dense<4000> : tensor<1xi64>
          %0 = {draw} : ({scalar}, {scalar}, tensor<1xi64>) -> {result}
          %1 = {draw} : ({scalar}, {scalar}, tensor<1xi64>) -> {result}
          return %0, %1 : {result}, {result}
        }}""")


@pytest.mark.parametrize(
    ("distribution", "element", "dtype", "mean", "deviation"),
    [
        ("UNIFORM", "f32", np.float32, 2, 12**0.5 * 8 / 12),
        ("UNIFORM", "f16", np.float16, 2, 12**0.5 * 8 / 12),
        ("UNIFORM", "i8", np.int8, 1.5, (63 / 12) ** 0.5),
        ("NORMAL", "f64", np.float64, -2, 6),
    ],
)
def test_random_numbers(distribution, element, dtype, mean, deviation):
    model, limits = Built(source(drawing(distribution, element))), (dtype(-2), dtype(6))
    draws = np.array([*model(*limits), *model(*limits)], np.float64)
    assert (draws.mean(), draws.std()) == pytest.approx((mean, deviation), abs=deviation / 30)
    assert distribution == "NORMAL" or (draws.min() >= -2 and draws.max() < 6)
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < 0.06
    model.invoke("reset", model.state)
    np.testing.assert_array_equal(model(*limits), draws[:2])


def test_xlas_loops_are_shared_out_with_the_same_bits():
    def network(x, rows):
        return jnp.cbrt(x + x[0]), (x[rows] > 0).any(1), jnp.cbrt(x.ravel()), (x > 4).any()

    feeds = np.random.default_rng(0).standard_normal((301, 500), np.float32), np.arange(900, dtype=np.int32) % 301
    exported = jax.export.export(jax.jit(network))(*feeds)
    one, three = (tfcompile_py.compile(exported, threads=threads) for threads in (1, 3))
    assert b".task" in three._engine.artifact.code
    for alone, shared, expected in zip(one(*feeds), three(*feeds), network(*feeds), strict=True):
        np.testing.assert_array_equal(alone, shared)
        np.testing.assert_allclose(shared, expected, rtol=1e-6)
