"""Random layers and networks on emulated boards, where each result may be written over the image that it is made from.

For more of them: python -m tests.target.test_overlapping_layers FIRST COUNT
"""

import itertools
import math
import sys
import tempfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support.boards import run_in_memory, run_on, scheduled
from tests.support.optimized import assert_near
from tests.support.toolchains import MICROCONTROLLERS
from tfcompile_py import interpreter
from tfcompile_py.kernels import plan_claimed
from tfcompile_py.schedule.steps import Claimed, Space
from tfcompile_py.target import resolve_targets

BOARDS = ["cortex-m55", "cortex-m4", "cortex-m3"]
LAYERS = 8
LAYOUT = ("NHWC", "HWIO", "NHWC")


class Network:
    """Every value is a small integer, so that float32 is exact too."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dtypes = [[np.int8], [np.int8], [np.float32], [np.int8, np.float32]][seed % 4]
        shape = (self.pick(1, 1, 2, 3), self.pick(9, 14, 23), self.pick(1, 2, 5, 12), self.pick(3, 8, 16))
        self.feed = self.bytes(*shape).astype(self.dtypes[0])
        self.earlier = []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def bytes(self, *shape):
        return self.random.integers(-127, 128, shape).astype(np.int8)

    def layer(self, x):
        kinds = [self.convolution, self.convolution, self.pointwise, self.depthwise, self.depthwise, self.pool]
        return self.pick(*kinds)(x)

    def __call__(self, x):
        for _ in range(LAYERS):
            x = self.layer(x)
            self.earlier.append(x)
            if self.random.random() < 0.25:
                x = self.pick(self.moved, self.updated, self.forked, jnp.sort)(x)
        return [x, self.pick(*self.earlier)[..., :1].astype(np.int32).sum(axis=2)]

    def slides(self, x):
        """The taps, strides, padding and dilations. Padding may crop, or exceed the window."""
        axes = []
        for size in x.shape[1:3]:
            taps, dilation = self.pick(1, 2, 3, 3, 5), self.pick(1, 1, 2, 3)
            span = (taps - 1) * dilation
            odd = (self.pick(-1, 0, 1, span + 2), self.pick(-1, 0, 1, span + 2))
            padding = self.pick((span // 2, span - span // 2), (span, 0), (0, span), (0, 0), odd)
            if size + min(sum(padding), *padding) <= span or size > 24:
                padding = (0, 0) if size > span else (span, 0)
            axes.append((taps, self.pick(1, 1, 2, 3) if size > 8 else 1, padding, dilation))
        return tuple(zip(*axes, strict=True))

    def convolution(self, x):
        return self.product(x, self.slides(x), self.pick(1, 3, 8, 17, x.shape[3], x.shape[3]))

    def pointwise(self, x):
        return self.product(x, ((1, 1), (1, 1), [(0, 0)] * 2, (1, 1)), self.pick(2, 16, 33, x.shape[3]))

    def depthwise(self, x):
        return self.product(x, self.slides(x), x.shape[3], groups=x.shape[3])

    def product(self, x, slides, filters, groups=1):
        taps, strides, padding, dilations = slides
        weights = self.bytes(*taps, x.shape[3] // groups, filters)
        if x.dtype == np.int8:
            left, right = x.astype(np.int32) + self.pick(0, 5), jnp.int32(weights)
        else:
            left, right = x, weights.astype(np.float32)
        sums = lax.conv_general_dilated(
            left, right, strides, padding, None, dilations, ("NHWC", "HWIO", "NHWC"), groups
        )
        scale = 2.0 ** -round(math.log2(64 * math.sqrt(weights.size / filters)))
        y = sums.astype(np.float32) * np.float32(scale)
        alike = [each for each in (x, *self.earlier) if each.shape == y.shape]
        if alike and self.pick(False, True):
            y += self.pick(*alike).astype(np.float32)
        return jnp.round(jnp.minimum(jnp.maximum(y, -128), 127)).astype(np.int32).astype(self.pick(*self.dtypes))

    def pool(self, x):
        taps, strides, padding, dilations = self.slides(x)
        padding = [(0, 0), *((max(before, 0), max(after, 0)) for before, after in padding), (0, 0)]
        window = (1, *taps, 1), (1, *strides, 1), padding, None, (1, *dilations, 1)
        return lax.reduce_window(x, x.dtype.type(-128), lax.max, *window)

    def moved(self, x):
        """A kernel reads these in place."""
        one_batch = x.reshape(1, -1, *x.shape[2:])
        return self.pick(jnp.flip(x, 1), jnp.flip(x, 0), x.swapaxes(1, 2), x[-1:], one_batch[:, x.shape[1] // 2 :])

    def updated(self, x):
        return lax.dynamic_update_slice(x, x[:, -1:, :, :1], (0, x[0, 0, 0, 0].astype(np.int64) & 3, 0, 0))

    def forked(self, x):
        return jnp.concatenate([self.pointwise(x), self.pick(x, self.pointwise(x))], axis=3)


def check_network(seed, folder):
    network = Network(seed)
    routine, program = scheduled(network, [network.feed])
    results = run_on(BOARDS[seed % len(BOARDS)], routine, [network.feed], folder)
    assert_near(results, interpreter.run(program, [network.feed]), 0)


def check_leads(seed, folder):
    """Separate layers, each with its result as close to its image as its plan allows."""
    board, networks = BOARDS[seed % len(BOARDS)], [Network(seed * LAYERS + index) for index in range(LAYERS)]
    feeds = [network.feed for network in networks]
    routine, program = scheduled(lambda *xs: [each.layer(x) for each, x in zip(networks, xs, strict=True)], feeds)
    (schedule,), (target,) = routine.schedules, resolve_targets(MICROCONTROLLERS[board].triple)
    expected = interpreter.run(program, feeds)
    room = max(array.nbytes for array in (*feeds, *expected)) // 8 * 8 + 8
    starts = [(2 * index + 1) * room for index in range(LAYERS)]
    leads = [result.nbytes for result in expected]
    for step in schedule.steps:
        for operand, lead in plan_claimed(step.op, target).leads.items() if isinstance(step, Claimed) else ():
            image, result = (schedule.places[each.allocation] for each in (step.operands[operand], *step.results))
            if image.space == result.space == Space.PORT and result.position == LAYERS + image.position:
                leads[image.position] = min(lead, leads[image.position])
    assert sum(lead < result.nbytes for lead, result in zip(leads, expected, strict=True)) > 0
    starts += [(at - lead) // y.itemsize * y.itemsize for at, lead, y in zip(starts, leads, expected, strict=True)]
    arrays = [*feeds, *map(np.zeros_like, expected)]
    assert_near(run_in_memory(board, routine, arrays, starts, folder)[LAYERS:], expected, 0)


@pytest.mark.parametrize("check", [check_leads, check_network])
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 5))])
def test_results_are_exact(check, seed, tmp_path):
    check(seed, tmp_path)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed, check in itertools.product(range(first, first + count), (check_leads, check_network)):
        print(seed, check.__name__, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            check(seed, Path(folder))
