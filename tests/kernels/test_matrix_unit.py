"""Products that are large enough for AMX. On other CPUs, they still test the vector kernels."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tfcompile_py
from tests.kernels.test_element_types import integers
from tests.support.objects import Built, lower, source
from tests.support.optimized import CPUS, check, conv, noise, outline
from tfcompile_py import claims, interpreter
from tfcompile_py.kernels import plan_claimed
from tfcompile_py.target import resolve_targets

# The function, the shapes of its operands, and how AMX reads the left one.
LAYERS = {
    "whole registers": (jnp.matmul, (64, 128), (128, 64), "in place"),
    "one register of rows": (jnp.matmul, (13, 192), (192, 75), "in place"),
    "short last register": (jnp.matmul, (77, 96), (96, 41), "in place"),
    "one register of columns": (jnp.matmul, (200, 48), (48, 11), "in place"),
    "odd depth": (jnp.matmul, (45, 131), (131, 100), "gathered"),
    "many weights": (jnp.matmul, (40, 1024), (1024, 300), "in place"),
    "batches": (jnp.matmul, (3, 33, 64), (3, 64, 50), "in place"),
    "odd number of registers": (conv, (1, 5, 43, 64), (3, 3, 64, 20), "in place"),
    "strided": (lambda x, w: conv(x, w, stride=2), (2, 6, 28, 32), (3, 2, 32, 48), "in place"),
    "short rows": (conv, (2, 7, 7, 80), (3, 3, 80, 33), "gathered"),
    "first layer": (lambda x, w: conv(x, w, stride=2), (1, 70, 61, 3), (7, 7, 3, 64), "gathered"),
    "grouped": (lambda x, w: conv(x, w, groups=2), (1, 4, 16, 128), (2, 2, 64, 72), "in place"),
}


def requantized(sums, scale, zero, dtype, low=None):
    limits = np.iinfo(dtype)
    scaled = jnp.minimum(jnp.maximum(sums.astype(np.float32) * scale, low or limits.min - zero), limits.max - zero)
    return (jnp.round(scaled).astype(np.int32) + zero).astype(dtype)


@pytest.mark.parametrize("layer", LAYERS)
def test_sums_are_exact(layer):
    function, left, right, reading = LAYERS[layer]
    unsigned, signed = integers(np.uint8, *left), integers(np.int8, *left)
    weights, offset = integers(np.int8, *right), integers(np.uint8, *right)
    scales = np.abs(noise(right[-1])) / 2000

    def network(unsigned, signed):
        sums = function(unsigned.astype(np.int32) - 9, jnp.int32(weights)) + integers(np.int16, right[-1])
        return requantized(sums, scales, 100, np.uint8), function(signed.astype(np.int32) + 7, jnp.int32(offset) - 100)

    first = next(op for op in check(network, unsigned, signed).ops if op.name == "claimed")
    (target,) = resolve_targets("x86_64-linux-gnu", "sapphirerapids")
    assert f"on the matrix unit, {reading}" in plan_claimed(first, target).notes[0]


@pytest.mark.parametrize("cpu", CPUS)
def test_rounding_to_bytes_saturates(cpu):
    """Ties, numbers that no integer holds, NaN, and a limit inside the bytes' range."""
    x = np.arange(-300, 300, 0.5, np.float32)[:1170].reshape(10, 117)
    x[:, :6] = [np.nan, np.inf, -np.inf, 3e9, -3e9, 40_000]

    def network(x):
        return requantized(x, 1, 3, np.uint8), requantized(x, 0.5, -20, np.int8, low=-7.5)

    with np.errstate(invalid="ignore"):
        assert [op.name for op in check(network, x, cpu=cpu).ops].count("claimed") == 2


def notes(body):
    (target,) = resolve_targets("x86_64-linux-gnu", "sapphirerapids")
    return [note for op in body.ops if op.name == "claimed" for note in plan_claimed(op, target).notes]


FLOAT_LAYERS = {
    "few weights": (jnp.matmul, (200, 96), (96, 112)),
    "uneven everything": (jnp.matmul, (147, 157), (157, 107)),
    "many weights": (jnp.matmul, (80, 256), (256, 700)),
    "several blocks": (jnp.matmul, (250, 1000), (1000, 224)),
    "layers of depth": (jnp.matmul, (96, 2080), (2080, 125)),
    "batches": (jnp.matmul, (3, 128, 128), (3, 128, 144)),
    "transposed weights": (lambda x, w: x @ w.T, (128, 150), (300, 150)),
    "runs of depth": (lambda x, w: conv(x, w, stride=2), (2, 27, 25, 40), (3, 3, 40, 96)),
    "grouped": (lambda x, w: conv(x, w, groups=2), (1, 14, 14, 128), (2, 2, 64, 192)),
}


@pytest.mark.parametrize("layer", FLOAT_LAYERS)
def test_floats_in_pieces(layer):
    function, left, right = FLOAT_LAYERS[layer]
    residual = jax.eval_shape(function, noise(*left), noise(*right)).shape

    def network(x, w, y):
        return jax.nn.relu(function(x, noise(*right) + 0) + y), function(x, w)

    assert all("in pieces" in note for note in notes(check(network, left, right, residual)))


@pytest.mark.parametrize("kind", ["bfloat16", "float16", "int8", "uint8", "int16", "nibbles", "groups"])
@pytest.mark.parametrize("cpu", CPUS[:2])
def test_narrow_weights_for_many_rows(kind, cpu):
    def network(x):
        if "float" in kind:
            return x @ jnp.asarray(noise(192, 140).astype(kind)).astype(np.float32)
        stored = integers(np.dtype(kind if "int" in kind else np.int8), 192, 140) >> 4 * ("int" not in kind)
        scales = np.abs(noise(6, 140)).repeat(32, 0) + 0.1 if kind == "groups" else noise(140)
        return x @ ((jnp.asarray(stored).astype(np.float32) - 3 * (kind == "uint8")) * scales)

    assert "in pieces" in notes(check(network, (160, 192), cpu=cpu))[0]


def test_pieces_keep_every_bit_and_every_infinity():
    x, w = noise(128, 128) * np.float32(10) ** np.linspace(-25, 37, 128, dtype=np.float32), np.eye(128, dtype="f")
    x[0, 0] = np.finfo(np.float32).min
    optimized = claims.optimize(program := lower(jnp.matmul, x, w))
    multiply = Built(source(optimized))
    assert "in pieces" in notes(optimized.body)[0]
    np.testing.assert_array_equal(multiply(x, w)[0], x)
    np.testing.assert_array_equal(multiply(w, x)[0], x)

    x, w = noise(128, 128).round(1), noise(128, 128).T.round() * np.float32(1e6 + 1)
    x[1, 5], x[2, 6], x[3, 7:9], x[4, 9] = np.inf, np.nan, -np.inf, np.int32(0x7F800001).view(np.float32)
    w[5, 1], w[20, 2], w[21, 3] = -np.inf, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        (expected,) = interpreter.run(program, [x, w], wide=True)
    np.testing.assert_allclose(multiply(x, w)[0], expected, atol=20)


REFUSED = """
import ctypes, sys, numpy as np, tfcompile_py
libc, stack = ctypes.CDLL(None), ctypes.create_string_buffer(8192)
assert libc.sigaltstack((ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, len(stack)), None) == 0
assert libc.syscall(158, 0x1023, 18) != 0
np.save(sys.argv[1] + "/y.npy", tfcompile_py.load(sys.argv[1])(np.load(sys.argv[1] + "/x.npy"))[0])
"""


@pytest.mark.skipif(not resolve_targets()[0].has("amx-int8"), reason="needs AMX")
def test_floats_use_vectors_where_linux_refuses_amx(tmp_path):
    """It does for a process whose signal stack has no room for the registers."""
    x, weights = noise(147, 157), noise(157, 107)
    tfcompile_py.compile(jax.export.export(jax.jit(lambda x: x @ weights))(x)).save(tmp_path)
    np.save(tmp_path / "x.npy", x)
    subprocess.run([sys.executable, "-c", REFUSED, tmp_path], check=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), x.astype(float) @ weights, atol=1e-4)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [("mk,kn->mn", (45, 131), (131, 100)), ("bmk,bnk->bmn", (2, 33, 70), (2, 21, 70)), ("km,kn->mn", (9, 3), (9, 37))],
)
def test_both_operands_may_be_fed_bytes(equation, left, right, cpu):
    def network(signed, unsigned, weights):
        products = [jnp.einsum(equation, signed, weights, preferred_element_type=np.int32)]
        return [*products, jnp.einsum(equation, unsigned.astype(np.int32) - 7, weights.astype(np.int32)) + 1]

    body = check(network, integers(np.int8, *left), integers(np.uint8, *left), integers(np.int8, *right), cpu=cpu)
    assert [name.split()[0] for name in outline(body)] == ["matmul"] * 2


@pytest.mark.parametrize(("threads", "batch"), [(1, 1), (2, 1), (1, 2)])
def test_floats_at_every_length_whichever_unit_it_chooses(threads, batch):
    up, down = noise(96, 2000) / 10, noise(2000, 96) / 45

    def network(x):
        return x + jax.nn.relu(x @ up) @ down

    spec = jax.ShapeDtypeStruct((batch, *jax.export.symbolic_shape("length"), 96), np.float32)
    named = {"shapes": {"x": [batch, "length", 96]}, "bounds": {"length": 270}}
    model = tfcompile_py.compile(jax.export.export(jax.jit(network))(spec), threads=threads, **named)
    x = noise(batch, 270, 96)
    expected = x + np.maximum(x.astype(float) @ up, 0) @ down
    for length in range(270, 0, -1):
        np.testing.assert_allclose(model(x[:, :length].copy())[0], expected[:, :length], atol=2e-5)
