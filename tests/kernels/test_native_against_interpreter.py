"""Random geometries, compiled as a user's model would be. $PROPERTY_EXAMPLES asks for a longer, fresh search."""

import os

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from jax import lax

from tests.support.objects import Built, lower, source
from tfcompile_py import claims, interpreter
from tfcompile_py.interpreter import measures

EXAMPLES = int(os.environ.get("PROPERTY_EXAMPLES", "0"))
DTYPES = st.sampled_from(["float32"] * 5 + ["int32", "float64", "complex64"])


def quick(examples):
    return settings(
        max_examples=EXAMPLES or examples,
        derandomize=not EXAMPLES,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def whole(low, high, count):
    return st.lists(st.integers(low, high), min_size=count, max_size=count)


def numbers(shape, dtype="float32", seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    return np.asarray({"i": real * 9, "c": real + 1j * imaginary}.get(np.dtype(dtype).kind, real)).astype(dtype)


def assert_agree(results, expected):
    for got, want in zip(results, expected, strict=True):
        assert measures.agree(got, want, 0 if want.dtype.kind in "biu" else 1e-4), f"{got!r}\ninstead of\n{want!r}"


def check(function, feeds, constant=None):
    """The operand at `constant` becomes weights."""
    held = [] if constant is None else [jnp.asarray(feeds.pop(constant))]
    program = lower(lambda *fed: function(*fed[:constant], *held, *fed[constant:]) if held else function(*fed), *feeds)
    expected, optimized = interpreter.run(program, feeds), claims.optimize(program)
    assert_agree(interpreter.run(optimized, feeds), expected)
    assert_agree(Built(source(optimized))(*feeds), expected)


@quick(12)
@given(st.data(), DTYPES, st.sampled_from([None, 0, 1]))
def test_dot(data, dtype, constant):
    counts = data.draw(whole(0, 2, 4))
    sizes = st.sampled_from([1, 2, 3, 5, 8, 17] + [33, 70] * (sum(counts) < 4))
    batch, inner, *free = (data.draw(st.lists(sizes, min_size=count, max_size=count)) for count in counts)
    assume(np.prod([*batch, *inner, *free[0], *free[1]]) < 500_000)
    operands, batching, contracting = [], [], []
    for side in 0, 1:
        shape = [*batch, *inner, *free[side]]
        order = data.draw(st.permutations(range(len(shape))))
        operands.append(numbers([shape[axis] for axis in order], dtype, side))
        batching.append([order.index(axis) for axis in range(len(batch))])
        contracting.append([order.index(len(batch) + axis) for axis in range(len(inner))])
    with jax.enable_x64():
        check(lambda x, y: lax.dot_general(x, y, (contracting, batching)), operands, constant)


@quick(16)
@given(st.data(), DTYPES, st.integers(1, 3), st.sampled_from([1, 1, None]))
def test_convolution(data, dtype, rank, constant):
    taps, extra, strides, dilations = (data.draw(whole(*span, rank)) for span in [(1, 3), (0, 7), (1, 2), (1, 2)])
    spacing = data.draw(st.just([1] * rank) | whole(1, 3, rank))
    padding = [data.draw(whole(-1, 2, 2)) for _ in range(rank)]
    groups, depth, features = (data.draw(st.sampled_from(s)) for s in ([1, 1, 2, 19], [1, 3, 16], [1, 2, 20]))
    batch, by_batch = data.draw(st.integers(1, 2)), data.draw(st.integers(0, 5)) == 5
    spatial = [(tap - 1) * dilation + 3 + more for tap, dilation, more in zip(taps, dilations, extra, strict=True)]
    image = (batch * groups, depth) if by_batch else (batch, depth * groups)
    shapes = [(*image, *spatial), (features * groups, depth, *taps)]
    assume(np.prod(shapes[0]) * features * np.prod(taps) < 3_000_000)
    channels_last = [0, rank + 1, *range(1, rank + 1)], [rank + 1, rank, *range(rank)]
    usual = st.just([channels_last[0], channels_last[1], channels_last[0]])
    layouts = data.draw(usual | st.lists(st.permutations(range(rank + 2)), min_size=3, max_size=3))
    operands = [numbers([shapes[i][axis] for axis in np.argsort(layouts[i])], dtype) for i in (0, 1)]
    dimensions = lax.ConvDimensionNumbers(*map(tuple, layouts))
    counts = (1, groups) if by_batch else (groups, 1)

    def convolve(x, w):
        return lax.conv_general_dilated(x, w, strides, padding, spacing, dilations, dimensions, *counts)

    with jax.enable_x64():
        check(convolve, operands, constant)


@quick(12)
@given(st.data(), st.sampled_from([(lax.max, -np.inf), (lax.min, np.inf), (lax.add, 0)]), st.integers(1, 4))
def test_pooling(data, combiner, rank):
    window, strides, dilations, extra = (data.draw(whole(*span, rank)) for span in [(1, 3), (1, 3), (1, 2), (0, 6)])
    spacing = data.draw(st.just([1] * rank) | whole(1, 2, rank))
    padding = [data.draw(whole(0, size - 1, 2)) for size in window]
    shape = [(size - 1) * dilation + 1 + more for size, dilation, more in zip(window, dilations, extra, strict=True)]
    # Most pooling leaves a batch and channels alone.
    for channels in data.draw(st.sampled_from([[], [3], [21]])):
        shape, padding = [2, *shape, channels], [(0, 0), *padding, (0, 0)]
        window, strides, dilations, spacing = ([1, *each, 1] for each in (window, strides, dilations, spacing))
    combine, initial = combiner

    def pool(x):
        return lax.reduce_window(x, np.float32(initial), combine, window, strides, padding, spacing, dilations)

    check(pool, [numbers(shape)])


@st.composite
def lookups(draw):
    """A table's shape, indices that may be out of range, and the window that each selects."""
    shape = draw(whole(1, 5, draw(st.integers(1, 3))))
    sizes = [draw(st.integers(1, size)) for size in shape]
    axes = draw(st.permutations(range(len(shape))))[: draw(st.integers(1, len(shape)))]
    dropped = tuple(axis for axis, size in enumerate(sizes) if size == 1 and draw(st.booleans()))
    batch = draw(whole(1, 4, draw(st.integers(0, 2))))
    indices = np.random.default_rng(draw(st.integers(0, 9))).integers(-1, 5, (*batch, len(axes)), np.int32)
    rank = len(batch) + len(shape) - len(dropped)
    window_axes = tuple(sorted(draw(st.permutations(range(rank)))[len(batch) :]))
    return shape, indices, (window_axes, dropped, tuple(axes)), sizes


def gather(table, indices, dimensions, sizes):
    return lax.gather(table, indices, lax.GatherDimensionNumbers(*dimensions), sizes, mode="promise_in_bounds")


@quick(8)
@given(lookups(), st.sampled_from([None, 0, 1]))
def test_gather(lookup, constant):
    shape, indices, dimensions, sizes = lookup
    check(lambda table, at: gather(table, at, dimensions, sizes), [numbers(shape), indices], constant)


@quick(8)
@given(lookups(), st.sampled_from([lax.scatter_add, lax.scatter_mul, lax.scatter_max]))
def test_scatter(lookup, scatter):
    shape, indices, dimensions, sizes = lookup
    table = numbers(shape)
    updates = jax.eval_shape(lambda: gather(table, indices, dimensions, sizes))
    numbered = lax.ScatterDimensionNumbers(*dimensions)
    check(lambda *operands: scatter(*operands, numbered), [table, indices, numbers(updates.shape, seed=1)])


@quick(8)
@given(st.data(), st.integers(1, 4))
def test_slices(data, rank):
    shape, strides, gaps = (data.draw(whole(*span, rank)) for span in [(1, 9), (1, 3), (0, 2)])
    starts = [data.draw(st.integers(0, size)) for size in shape]
    limits = [data.draw(st.integers(start, size)) for start, size in zip(starts, shape, strict=True)]
    edges = [(data.draw(st.integers(-1, 2)), data.draw(st.integers(0, 2)), gap) for gap in gaps]

    def cut(x, at):
        part = lax.slice(x, starts, limits, strides)
        moved = lax.dynamic_update_slice(x, part, at)
        return part, moved, lax.dynamic_slice(lax.pad(x, np.float32(1), edges), at, [size - 1 for size in shape])

    check(
        cut, [numbers(shape), np.array(data.draw(whole(-2, 9, rank)), np.int32)], data.draw(st.sampled_from([None, 1]))
    )


def _normalized(x):
    centered = x - x.mean(-1, keepdims=True)
    return centered * lax.rsqrt((centered * centered).mean(-1, keepdims=True) + 0.1)


def _convolved(x, n):
    images = x.reshape(-1, *(1, 1, *x.shape)[-3:])
    kernel = numbers([1 + n % 3, 1 + n % 3, images.shape[-1], n]) / np.float32(images.shape[-1])
    return lax.conv_general_dilated(images, kernel, [1 + n % 2] * 2, "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def _pooled(x, n):
    window = [2 if axis == n % x.ndim else 1 for axis in range(x.ndim)]
    return lax.reduce_window(x, -np.inf, lax.max, window, window, "SAME")


def _fitted(other, x):
    """An earlier value, cut or repeated to the shape of `x`."""
    return other if other.shape == x.shape else jnp.resize(other, x.shape)


# Each step takes the latest value, an earlier one and a small number.
STEPS = {
    "dense": lambda x, _, n: x @ (numbers([x.shape[-1], n]) / np.float32(x.shape[-1])),
    "convolution": lambda x, _, n: _convolved(x, n),
    "gram": lambda x, other, _: jnp.einsum("...i,...j->ij", x, _fitted(other, x)) / x.size,
    "bias": lambda x, _, n: x + numbers(x.shape[-1:], seed=n),
    "scale": lambda x, _, n: x * numbers(x.shape[n % x.ndim :], seed=n),
    "shift": lambda x, _, n: n / 4 - x / n,
    "residual": lambda x, other, _: x + _fitted(other, x),
    "gate": lambda x, other, _: x * jax.nn.sigmoid(_fitted(other, x)),
    "relu6": lambda x, *_: jnp.clip(x, 0, 6),
    "leaky": lambda x, *_: jnp.where(x > 0, x, 0.2 * x),
    "tanh": lambda x, *_: jnp.tanh(x),
    "gelu": lambda x, _, n: jax.nn.gelu(x, approximate=n % 2),
    "softmax": lambda x, _, n: jax.nn.softmax(x, n % x.ndim),
    "normalize": lambda x, *_: _normalized(x),
    "pool": lambda x, _, n: _pooled(x, n),
    "mean": lambda x, _, n: x.mean(n % x.ndim, keepdims=x.ndim == 1 or n > 8),
    "transpose": lambda x, _, n: jnp.moveaxis(x, n % x.ndim, n // 4 % x.ndim),
    "flatten": lambda x, _, n: x.reshape(*x.shape[: n % x.ndim], -1),
    "pad": lambda x, _, n: jnp.pad(x, [(n >> axis & 1, axis % 2) for axis in range(x.ndim)]),
    "slice": lambda x, _, n: lax.slice_in_dim(x, x.shape[n % x.ndim] // 3, None, 1 + n % 2, n % x.ndim),
    "concatenate": lambda x, other, n: jnp.concatenate([x, _fitted(other, x)], n % x.ndim),
    "reverse": lambda x, _, n: jnp.flip(x, n % x.ndim),
    "loop": lambda x, other, n: lax.fori_loop(0, n % 3, lambda i, h: jnp.tanh(h * i + _fitted(other, x)), x),
    "branch": lambda x, other, n: lax.cond(other.max() > n / 7 + 0.01, jnp.abs, jnp.sin, x),
}


@quick(20)
@given(
    st.lists(st.sampled_from([1, 2, 3, 6, 17]), min_size=1, max_size=4),
    st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 9), st.integers(1, 20)), min_size=2, max_size=8),
)
def test_small_program(shape, steps):
    def function(x):
        values = [x]
        for name, earlier, number in steps:
            values.append(STEPS[name](values[-1], values[earlier % len(values)], number).astype(np.float32))
            assume(values[-1].size < 30_000)
        return values[-1], values[steps[0][1] % len(values)]

    x = numbers(shape)
    program = lower(function, x)
    # Leave out programs, such as the mean of a normalised row, whose results are mostly rounding.
    exact = [result.astype(np.float32) for result in interpreter.run(program, [x], wide=True)]
    assume(
        all(
            measures.agree(*pair, 3e-6) and pair[1].any()
            for pair in zip(interpreter.run(program, [x]), exact, strict=True)
        )
    )
    check(function, [x])
