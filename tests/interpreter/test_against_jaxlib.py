"""jaxlib, running the untouched module on the CPU, supplies the answers."""

from functools import partial

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

from tests.support.mlir_text import module
from tfcompile_py import interpreter
from tfcompile_py.frontends.stablehlo import jaxlib_runner
from tfcompile_py.interpreter import measures
from tfcompile_py.ir import storage
from tfcompile_py.ir.printer import print_module
from tfcompile_py.ir.reader import read_module

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float64": 1e-10, "complex128": 1e-10}
SPECIAL = np.array([0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 3, 7.25, -30.5, np.inf, -np.inf, np.nan])


def noise(*shape, dtype=np.float32):
    real, imaginary = np.random.default_rng(shape).standard_normal((2, *shape))
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real, dtype)


def pairs(values):
    return [np.ascontiguousarray(grid) for grid in np.meshgrid(values, values)]


def edges(dtype):
    limits = np.iinfo(dtype)
    return np.array([0, 1, 2, 3, 7, limits.bits - 1, limits.bits, -1, -2, -7, limits.min, limits.max], object) % (
        1 << limits.bits
    )


def lower(function, *arguments):
    with jax.enable_x64():
        return jax.jit(function, keep_unused=True).lower(*arguments).as_text()


def check(text, *arguments, tolerance=2e-5):
    program = read_module(text)
    assert print_module(storage.from_bytes(storage.to_bytes(program))) == print_module(
        read_module(print_module(program))
    )
    results = zip(interpreter.run(program, arguments), jaxlib_runner.load(program)(arguments), strict=True)
    for index, (got, want) in enumerate(results):
        allowed = 0 if want.dtype.kind in "biu" else TOLERANCES.get(want.dtype.name, tolerance)
        assert measures.agree(got, want, allowed), f"result {index}:\n{got!r}\ninstead of\n{want!r}"


def check_all(functions, *arguments, **options):
    check(lower(lambda *operands: [f(*operands) for f in functions], *arguments), *arguments, **options)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64", "int64"])
def test_integers_at_their_edges(dtype):
    binary = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.lt, lax.bitwise_xor, lax.shift_left]
    binary += [lax.shift_right_logical, lax.shift_right_arithmetic]
    unary = [lax.clz, lax.population_count, lax.neg, lax.sign, lax.bitwise_not]
    unary += [partial(lax.convert_element_type, new_dtype=new) for new in (bool, "int16", "uint32", "float32")]
    values = edges(dtype).astype(f"u{dtype.removeprefix('u')}").view(dtype)
    check_all(binary + [lambda x, _, f=f: f(x) for f in unary], *pairs(values))


@pytest.mark.parametrize(
    "dtype",
    [ml_dtypes.bfloat16, np.float32, *(pytest.param(each, marks=pytest.mark.slow) for each in ("float16", "float64"))],
)
def test_floats_at_their_edges(dtype):
    unary = [lax.abs, lax.sign, lax.floor, lax.ceil, lax.round, jnp.rint, lax.is_finite, lax.sqrt, lax.rsqrt, lax.cbrt]
    unary += [lax.exp, lax.expm1, lax.log, lax.log1p, lax.logistic, lax.sin, lax.cos, lax.tan, lax.tanh, lax.square]
    unary += [lax.asin, lax.acos, lax.atan, lax.sinh, lax.cosh, lax.asinh, lax.acosh, lax.atanh, lax.erf, lax.erfc]
    unary += [lax.erf_inv, lax.lgamma, lax.digamma, lax.bessel_i1e]
    unary += [
        partial(lax.convert_element_type, new_dtype=new) for new in (bool, "int8", "uint32", "int64", "complex64")
    ]
    unary += [partial(lax.reduce_precision, exponent_bits=e, mantissa_bits=m) for e, m in [(3, 2), (8, 0), (5, 1)]]
    check_all(unary, SPECIAL.astype(dtype))
    check_all([lax.div, lax.rem, lax.pow, lax.atan2, lax.max, lax.min, lax.ge, lax.ne], *pairs(SPECIAL.astype(dtype)))


def by_remainder(x, y):
    return lax.sort((x % 3, y), dimension=0, num_keys=1, is_stable=True)


def top_pooled_gradient(x):
    return jax.grad(lambda x: (lax.reduce_window(x, -np.inf, lax.max, (3, 2), (2, 1), "SAME") ** 2).sum())(x)


def collatz_steps(n):
    def step(state):
        return lax.switch(state[0] % 2, [lambda n: n // 2, lambda n: 3 * n + 1], state[0]), state[1] + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]


def filter_gradient(x, w):
    convolve = partial(lax.conv_general_dilated, window_strides=[2], padding="SAME", feature_group_count=2)
    return jax.grad(lambda x, w: (convolve(x, w) ** 2).sum(), (0, 1))(x, w)


def moved_block(x, at):
    return lax.dynamic_update_slice(x, lax.dynamic_slice(x, at[2:4], (2, 2)), at[:2])


def solve_adjoint(a, b):
    return lax.linalg.triangular_solve(a, b, transpose_a=True, conjugate_a=True)


def fold_with_branch(x):
    return lax.reduce(x, np.float32(0), lambda a, b: lax.cond(a > b, lambda: a, lambda: b), [1])


SQUARE = noise(2, 4, 4) @ noise(2, 4, 4).mT + np.eye(4, dtype=np.float32)
WAVES = noise(3, 6, 5, dtype=np.complex64)
PLACES = np.array([3, 0, 3, 9, 3, -1], np.int32)
FUNCTIONS = {
    "complex": (lambda z: [f(z) for f in (jnp.abs, jnp.sign, jnp.sqrt, jnp.log1p, jnp.tanh, jnp.conj)], WAVES),
    "zeta": (lambda x: (lax.zeta(x + 2, x + 1), lax.polygamma(jnp.floor(x), x + 1)), np.linspace(0.0, 4, 7)),
    "next after": (lax.nextafter, noise(5), noise(5)[::-1]),
    "bitcasts": (lambda x: [lax.bitcast_convert_type(x, new) for new in ("uint8", "int32", "int64")], noise(3, 2)),
    "negative padding": (lambda x: lax.pad(x, np.float32(7), [(-3, 2, 1), (1, -4, 2)]), noise(4, 5)),
    "rearranging": (lambda x: jnp.concatenate([x[::-1, 1::2].T, jnp.tile(x[:1, :4], (2, 1))]), noise(4, 5)),
    "clamped slices": (moved_block, noise(4, 5), PLACES),
    "batched gather": (jax.vmap(lambda x, i: x.at[i].get(mode="clip")), noise(2, 4, 3), PLACES.reshape(2, 3)),
    "repeated scatter": (lambda x, i: x[:4].at[i].multiply(x, mode="drop"), noise(6, 2), PLACES),
    "batched scatter": (jax.vmap(lambda x, i: x.at[i].add(1.5)), noise(2, 4, 3), PLACES.reshape(2, 3)),
    "long argmax": (lambda x: (x.argmax(1), x.sum(), x.min(0)), noise(3, 777).round()),
    "empty": (lambda x: (x.sum(0), x.T @ x, jnp.sort(x, 0), jnp.cumsum(x, 0)), noise(0, 3)),
    "region with a branch": (fold_with_branch, noise(2, 5)),
    "long running sum": (lambda x: lax.reduce_window(x, 0, lax.add, [300], [2], [(299, 5)], [1], [2]), np.arange(700)),
    "pooling gradient": (top_pooled_gradient, noise(5, 4)),
    "convolution gradients": (filter_gradient, noise(2, 4, 9), noise(6, 2, 3)),
    "widening dot": (partial(jnp.dot, preferred_element_type=np.int32), *pairs(np.array([127, -128, 99], np.int8))),
    "stable sort": (by_remainder, np.arange(74).reshape(37, 2) * 5, noise(37, 2)),
    "sort of NaN": (lambda x: (jnp.argsort(x), lax.top_k(x, 9)), SPECIAL),
    "fft": (lambda z: (jnp.fft.fft2(z), jnp.fft.ifft(z), jnp.fft.rfftn(z.real), jnp.fft.irfft(z, 9)), WAVES),
    "loop and switch": (collatz_steps, np.array(27)),
    "jax.random": (lambda seed: jax.random.normal(jax.random.key(seed), (7,)), np.array(3)),
    "cholesky": (lambda a: (jnp.linalg.cholesky(a), jnp.linalg.cholesky(-a)), SQUARE),
    "lu": (lambda a: (lax.linalg.lu(a[0, :, :3]), lax.linalg.lu(a[:, :3]), jnp.linalg.det(a * 0)), noise(2, 4, 4)),
    "inverse": (lambda a: (jnp.linalg.inv(a), lax.linalg.lu(a)), WAVES[:, :5]),
    "qr": (lambda a: tuple(jnp.linalg.qr(a)), WAVES),
    "eigenvalues": (jnp.linalg.eigvalsh, SQUARE),
    "solve from the right": (solve_adjoint, WAVES[:, :5], WAVES),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    function, *arguments = FUNCTIONS[name]
    check(lower(function, *arguments), *arguments)


@pytest.mark.parametrize(("algorithm", "words"), [("THREE_FRY", 2), ("PHILOX", 2), ("PHILOX", 3), ("DEFAULT", 2)])
def test_random_bits_are_those_of_xla(algorithm, words):
    types = ["ui32", "5xui32", "3x4x2xui32", "3x5xui32", "3xui64", "2x3xui8", "7xui16"]
    lines = [
        f"%s{i + 1}, %r{i} = stablehlo.rng_bit_generator {f'%s{i}' if i else '%a'}, algorithm = {algorithm} : "
        f"($a) -> ($a, tensor<{type_}>)"
        for i, type_ in enumerate(types)
    ]
    results = ", ".join(f"%r{i}" for i in range(len(types))) + " : $a, " + ", ".join(f"tensor<{t}>" for t in types)
    state = np.array([0x0123456789ABCDEF, 2**64 - 3, 5][:words], np.uint64)
    check(module("\n".join([*lines, f"return %s{len(types)}, {results}"]), state), state)


def test_integer_powers():
    operands = pairs(np.arange(-3, 4))
    check(module("%r = stablehlo.power %a, %b : $a\nreturn %r : $a", *operands), *operands)


def test_batch_norms():
    x, scale, variance = noise(4, 3, 2), noise(3), abs(noise(3))
    attributes = "{epsilon = 0.01 : f32, feature_index = 1 : i64}"
    text = f"""
        %i = "stablehlo.batch_norm_inference"(%a, %b, %c, %b, %c) {attributes} : ($a, $b, $b, $b, $b) -> $a
        %t:3 = "stablehlo.batch_norm_training"(%a, %b, %c) {attributes} : ($a, $b, $b) -> ($a, $b, $b)
        %s = stablehlo.sine %a : $a
        %g:3 = "stablehlo.batch_norm_grad"(%a, %b, %t#1, %t#2, %s) {attributes} : ($a, $b, $b, $b, $a) -> ($a, $b, $b)
        return %i, %t#0, %t#1, %t#2, %g#0, %g#1, %g#2 : $a, $a, $b, $b, $a, $b, $b"""
    check(module(text, x, scale, variance), x, scale, variance)


def test_the_64_bit_mode_keeps_what_float32_rounds_away():
    x = np.array([1e-9, 3e-9], np.float32)
    program = read_module(lower(lambda x: ((x + 1) - 1, lax.bitcast_convert_type(x, np.int32)), x))
    assert interpreter.run(program, [x])[0].tolist() == [0, 0]
    difference, bits = interpreter.run(program, [x], wide=True)
    np.testing.assert_allclose(difference, x.astype(np.float64), 1e-6, strict=True)
    np.testing.assert_array_equal(bits, x.view(np.int32))
