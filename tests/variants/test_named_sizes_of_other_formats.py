"""Named sizes for JAX, StableHLO and .tflite, at every length, against the source framework at that length."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from jax import lax

import tfcompile_py
from tests.support.optimized import conv, noise, pool
from tests.support.tflite_files import litert

BOUND = 9


def at_every_length(model, judge, *shapes, tolerance=2e-5):
    """Bytes of 255 are NaN wherever the padding is read."""
    names = sorted({size for shape in shapes for size in shape if isinstance(size, str)})
    for lengths in itertools.product(range(BOUND, 0, -1 if len(names) == 1 else -4), repeat=len(names)):
        feeds = [noise(*(dict(zip(names, lengths, strict=True)).get(n, n) for n in shape)) for shape in shapes]
        for workspace in getattr(model._engine, "_idle_workspaces", ()):
            workspace[:] = 255
        for got, want in zip(model(*feeds), judge(*feeds), strict=True):
            assert got.shape == want.shape
            np.testing.assert_allclose(got, want, tolerance, tolerance * np.abs(want).max(initial=1))


def named(*shapes):
    bounds = {size: BOUND for shape in shapes for size in shape if isinstance(size, str)}
    return {"shapes": dict(zip("xy", shapes, strict=False)), "bounds": bounds}


def export(function, *shapes, **options):
    scope = jax.export.SymbolicScope()
    sizes = [jax.export.symbolic_shape(",".join(map(str, shape)), scope=scope) for shape in shapes]
    return jax.export.export(jax.jit(function), **options)(*(jax.ShapeDtypeStruct(each, np.float32) for each in sizes))


def attend(x):
    q, k, v = (jnp.reshape(x @ noise(32, 32 + i)[:, :32], (*x.shape[:2], 2, 16)) / 5 for i in range(3))
    x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
    return x, x.mean(1)


def recur(x):
    return lax.scan(lambda state, step: (jnp.tanh(state @ noise(4, 4) + step),) * 2, jnp.zeros(4, np.float32), x)


JAX = {
    "attention": (attend, (2, "n", 32)),
    "positions": (lambda x: [x + jnp.take(noise(BOUND, 4), jnp.arange(len_(x)), 0), x * len_(x)], ("n", 4)),
    "reductions": (lambda x: [x.max(0), (x - 9).prod(0), x.var(), x.argmin(0), (x > 0).all(0), x.T @ x], ("n", 3)),
    "slices": (lambda x: [x[-1], x[::-1], x[1:], x[::2], x[:, 1:3], x[: (len_(x) + 1) // 2]], ("n", 4)),
    "joins": (
        lambda x, y: [jnp.concatenate([x, y, x]), jnp.pad(x, [(2, 1), (0, 1)], constant_values=3)],
        ("n", 2),
        ("m", 2),
    ),
    "reshapes": (
        lambda x: [x.reshape(-1, 4).cumsum(0), x.reshape(2, -1), x.swapaxes(0, 1).ravel(), jnp.tile(x, (1, 2, 1))],
        (2, "n", 4),
    ),
    "windows": (
        lambda x: [conv(x, noise(3, 3, 2, 4), stride=2), conv(x, noise(3, 2, 2, 4), dilation=2), pool(x, 3, 2)],
        (1, "n", "m", 2),
    ),
    "totals": (lambda x: [x.cumsum(0), lax.cummax(x, 0, reverse=True), jnp.sort(x), lax.top_k(x, 2)[1]], ("n", 5)),
    "indices": (
        lambda x: [
            x[jnp.int32(x[:, 0] * 6)],
            lax.dynamic_index_in_dim(x, jnp.int32(x[0, 0] * 9)),
            lax.dynamic_update_slice(jnp.ones((len_(x) + 3, 4), np.float32), x, (jnp.int32(x[0, 1] * 4), np.int32(0))),
        ],
        ("n", 4),
    ),
    "loop": (recur, ("n", 4)),
    "branch": (lambda x: [lax.cond(x.sum() > 0, lambda: x * 2, lambda: x[::-1])], ("n", 4)),
}


def len_(x):
    return x.shape[0]


@pytest.mark.parametrize("name", JAX)
def test_jax(name, tmp_path):
    function, *shapes = JAX[name]
    exported = export(function, *shapes, platforms=["tpu", "cpu"] if name == "positions" else None)
    model = tfcompile_py.compile(exported, dump_dir=tmp_path, **named(*shapes))
    at_every_length(model, jax.jit(function), *shapes)
    assert ("KERNEL attention" in next(tmp_path.glob("*claims.txt")).read_text()) == (name == "attention")


def test_an_open_batch_and_verify():
    exported, options = export(attend, ("b", "n", 32)), {"shapes": {"x": [-1, "n", 32]}, "bounds": {"n": BOUND}}
    at_every_length(tfcompile_py.compile(exported, backend="numpy", **options), jax.jit(attend), (3, "n", 32))
    assert tfcompile_py.verify(exported, **options).ok


MODULE = """
func.func @main(%x: tensor<?x3xf32>) -> tensor<3xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %grown = stablehlo.exponential %x : tensor<?x3xf32>
  %sum = stablehlo.reduce(%grown init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<?x3xf32>, tensor<f32>) -> tensor<3xf32>
  return %sum : tensor<3xf32>
}"""


def test_a_module_with_open_types():
    options = {"shapes": {"arg0": ["n", 3]}, "bounds": {"n": BOUND}}
    at_every_length(tfcompile_py.compile(MODULE.encode(), **options), lambda x: [np.exp(x).sum(0)], ("n", 3))
    assert tfcompile_py.verify(MODULE.encode(), **options).ok


@pytest.mark.parametrize(
    ("function", "shape", "message"),
    [
        (lambda x: jnp.sort(x, 0), ("n", 4), "sort cannot work along an axis"),
        (lambda x: x.at[0].set(1), ("n", 4), "scatter cannot take a size that has a name"),
        (lambda x: x.reshape(-1, 8), ("2*n", 4), "does not take n=1"),
        (lambda x: x, (BOUND, 4), "Give each size that is open there, and no other"),
    ],
)
def test_jax_refusals(function, shape, message):
    with pytest.raises(tfcompile_py.Error, match=message):
        tfcompile_py.compile(export(function, shape), **named(("n", 4)))


def convert(function, *shapes, quantized=False):
    specs = [
        tf.TensorSpec([None if isinstance(n, str) else n for n in each], name=x)
        for x, each in zip("xy", shapes, strict=False)
    ]
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [tf.function(function, autograph=False).get_concrete_function(*specs)]
    )
    if quantized:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: [[noise(*(size or BOUND for size in spec.shape)) for spec in specs]]
    return converter.convert()


def encode(x):
    length = tf.shape(x)[1]
    x += tf.gather(noise(BOUND, 32), tf.range(length)) + tf.constant(noise(BOUND + 1, 32))[:length]
    q, k, v = (
        tf.transpose(tf.reshape(x @ noise(32, 32 + i)[:, :32] / 9, [2, length, 2, 16]), [0, 2, 1, 3]) for i in range(3)
    )
    attended = tf.nn.softmax(tf.matmul(q, k, transpose_b=True)) @ v
    x += tf.nn.gelu(tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), tf.shape(x)))
    return x, tf.reduce_mean(x, 1), x[:, 0], x[:, -1]


def see(x):
    x = tf.nn.relu(tf.nn.conv2d(x, noise(3, 3, 2, 8) / 4, 2, "SAME"))
    x = tf.nn.depthwise_conv2d(tf.nn.max_pool2d(x, 3, 2, "SAME"), noise(3, 3, 8, 1) / 3, [1] * 4, "SAME")
    x = tf.nn.avg_pool2d(tf.pad(x, [[0, 0], [1, 0], [0, 1], [0, 0]]), 2, 1, "VALID")
    return x, tf.reduce_mean(x, [1, 2]) @ noise(8, 3)


TFLITE = {
    "attention": (encode, (2, "n", 32)),
    "image": (see, (1, "n", "m", 2)),
    "reductions": (
        lambda x: [
            tf.reduce_max(x, 0),
            tf.reduce_prod(x, 0),
            tf.argmin(x),
            tf.cumsum(x, 0, True, True),
            tf.nn.log_softmax(tf.transpose(x)),
        ],
        ("n", 3),
    ),
    "moves": (
        lambda x: [
            tf.concat([x, x[::2] + 1], 0),
            tf.tile(x[None, ..., 1:], [2, 2, 1]),
            tf.reverse(x, [0]),
            tf.stack(tf.split(x, 2, 1)),
            tf.slice(x, [0, 1], [-1, 2]),
            tf.fill(tf.shape(x)[:1] * 2, x[0, 0]),
            tf.one_hot(tf.argmax(x, 1), 4) + tf.broadcast_to(x[0], tf.shape(x)),
        ],
        ("n", 4),
    ),
}


@pytest.mark.parametrize("name", TFLITE)
def test_tflite(name, tmp_path):
    function, *shapes = TFLITE[name]
    (path := tmp_path / "model.tflite").write_bytes(convert(function, *shapes))
    model = tfcompile_py.compile(path, dump_dir=tmp_path, **named(*shapes))
    at_every_length(model, litert(path.read_bytes()), *shapes)
    assert ("KERNEL attention" in next(tmp_path.glob("*claims.txt")).read_text()) == (name == "attention")


def test_quantized_tflite(tmp_path):
    shape = (1, "n", "m", 2)
    (path := tmp_path / "model.tflite").write_bytes(convert(see, shape, quantized=True))
    at_every_length(tfcompile_py.compile(path, **named(shape)), litert(path.read_bytes()), shape, tolerance=0.03)
    assert tfcompile_py.verify(path, **named(shape)).ok


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + noise(BOUND, 4), "ADD .* pairs a size that has a name with one that may differ"),
        (lambda x: tf.math.top_k(tf.transpose(x), 1).values, "TOPK_V2 .* cannot take a size that has a name"),
        (lambda x: tf.split(x, 3)[0], "SPLIT .* cuts an axis whose size has a name"),
        (lambda x: x[4], "its index leaves the tensor"),
    ],
)
def test_tflite_refusals(function, message, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(convert(function, ("n", 4)))
    with pytest.raises(tfcompile_py.UnsupportedError, match=message):
        tfcompile_py.compile(path, **named(("n", 4)))
