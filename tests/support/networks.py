"""Small JAX networks that hold each pattern which quantizing has to follow."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.support.optimized import conv, noise, pool


def exported(function, shape):
    return jax.export.export(jax.jit(lambda x: function(x)))(jax.ShapeDtypeStruct(shape, np.float32))


def samples_for(shape):
    return [[x] for x in noise(6, *shape)]


def relative_error(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


def _weights(*shape):
    return noise(*shape) * np.float32(np.sqrt(2 / np.prod(shape[:-1])))


def _layer(x, size, filters, **options):
    channels = x.shape[-1] // options.get("groups", 1)
    return conv(x, _weights(size, size, channels, filters), **options) + noise(filters) / 4


def _dense(x, units):
    return x @ _weights(x.shape[-1], units) + noise(units) / 4


def _perceptron(x):
    return _dense(jnp.tanh(_dense(jax.nn.relu(_dense(x, 70)), 33)), 3)


def _residual(x):
    x = pool(jnp.maximum(_layer(x, 5, 24, stride=2), 0), 3, 2)
    x = jnp.maximum(_layer(jnp.maximum(_layer(x, 3, 17), 0), 1, 40) + _layer(x, 1, 40), 0)
    x = jnp.maximum(x + _layer(x, 3, 40), 0)
    return _dense(x.mean((1, 2)), 10)


def _inverted(x):
    x = _layer(x, 3, 16)
    wide = jax.nn.silu(_layer(jnp.clip(_layer(x, 1, 48), 0, 6), 3, 48, groups=48))
    gate = jax.nn.sigmoid(_dense(jax.nn.hard_swish(_dense(wide.mean((1, 2)), 12)), 48))
    return _layer(x + _layer(wide * gate[:, None, None], 1, 16), 1, 5)


def _skipping(x):
    top = jnp.maximum(_layer(x, 3, 16), 0)
    low = jnp.maximum(_layer(pool(top, 2, 2, combine=lax.add, initial=0) / 4, 3, 32), 0)
    return _layer(jnp.concatenate([_layer(low, 2, 16, padding=[(1, 1)] * 2, spacing=2), top], -1), 3, 9)


def _attending(x):
    q, k, v = (_dense(x + offset, 64) for offset in (0, 0.5, 1))
    x = x + jax.nn.softmax(q @ k.T / 16) @ v
    x = (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
    return x + _dense(jax.nn.gelu(_dense(x, 128), approximate=False), 64)


def _recurrent(x):
    def step(state, row):
        return jnp.tanh(_dense(state, 40) / 2 + row @ _weights(48, 40)), None

    return lax.scan(step, jnp.zeros((2, 40)), x)[0]


# The function, its input's shape, and whether all its arithmetic becomes exact.
NETWORKS = {
    "perceptron": (_perceptron, (5, 50), True),
    "residual": (_residual, (2, 23, 21, 3), True),
    "inverted": (_inverted, (1, 12, 13, 4), True),
    "skipping": (_skipping, (1, 12, 10, 1), True),
    "attending": (_attending, (20, 64), False),
    "recurrent": (_recurrent, (6, 2, 48), False),
}
