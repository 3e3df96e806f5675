"""A constant that repeats is held with strides of zero, which every kernel must read as such."""

import jax.numpy as jnp
import numpy as np
import pytest

from tests.support.optimized import check, conv, noise, pool

KINDS = {
    "uniform": lambda shape: jnp.full(shape, 0.5, np.float32),
    "zero": lambda shape: jnp.zeros(shape, np.float32),
    "repeated first": lambda shape: jnp.broadcast_to(noise(*shape[1:]), shape),
    "repeated last": lambda shape: jnp.broadcast_to(noise(*shape[:-1], 1), shape),
    "repeated depth": lambda shape: jnp.broadcast_to(noise(*shape[:-2], 1, shape[-1]), shape),
    "identity": lambda shape: jnp.broadcast_to(np.eye(*shape[-2:], dtype=np.float32), shape),
}
# The function, and the shapes of its two operands.
KERNELS = {
    "thin": (jnp.matmul, (5, 64), (64, 1)),
    "thin, several columns": (jnp.matmul, (2, 3, 70), (2, 70, 3)),
    "product": (jnp.matmul, (9, 20), (20, 37)),
    "batched product": (jnp.matmul, (3, 7, 20), (3, 20, 18)),
    "moving average": (lambda x, w: conv(x, w, padding="VALID"), (1, 40, 1), (32, 1, 1)),
    "convolution": (lambda x, w: conv(x, w, stride=2), (2, 7, 6, 5), (3, 2, 5, 19)),
    "winograd": (conv, (1, 12, 12, 32), (3, 3, 32, 32)),
    "grouped": (lambda x, w: conv(x, w, groups=2), (1, 5, 6, 16), (2, 2, 8, 18)),
    "transposed": (lambda x, w: conv(x, w, padding=[(1, 1)] * 2, spacing=2), (1, 4, 5, 6), (3, 3, 6, 17)),
    "depthwise": (lambda x, w: conv(x, w, groups=19), (1, 6, 7, 19), (3, 3, 1, 19)),
    "pool": (lambda x, y: pool(x, 3, 2) * pool(y, 3, 2), (1, 7, 7, 18), (1, 7, 7, 18)),
    "rows": (lambda x, y: jnp.tanh(x - y) * (x * y).sum(-1, keepdims=True), (7, 37), (7, 37)),
    "joined": (lambda x, y: jnp.concatenate([x @ noise(20, 17), y], 1), (6, 20), (6, 21)),
}


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_reads_degenerate_constants(kernel, side):
    function, left, right = KERNELS[kernel]
    if side == "left":
        check(lambda y: [function(make(left), y) for make in KINDS.values()], right, tolerance=3e-5)
    else:
        check(lambda x: [function(x, make(right)) for make in KINDS.values()], left, tolerance=3e-5)
