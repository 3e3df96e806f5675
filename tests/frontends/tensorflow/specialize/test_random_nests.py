"""Seeded random nests of conds, loops and TensorArrays agree with Session.run."""

import random

import numpy as np
import pytest

from tests.support.rewrites import Case, floats, tf


class Nest:
    """Builds random expressions of type f32[2], each from the tensors and predicates in scope."""

    def __init__(self, seed, limit):
        self.random = random.Random(seed)
        self.limit = limit  # A fed loop bound, from 0 to 3.

    def expression(self, depth, values, predicates):
        kinds = [self.cond, self.cond, self.case, self.loop, self.collect, self.series] if depth else []
        return self.random.choice([self.arithmetic, *kinds] if depth < 3 else kinds)(depth - 1, values, predicates)

    def predicate(self, values, predicates):
        choice = self.random.random()
        if choice < 0.15:
            return tf.constant(self.random.random() < 0.5)
        if choice < 0.65:
            return self.random.choice(predicates)
        return self.random.choice(values)[0] > self.random.uniform(-0.5, 0.5)

    def arithmetic(self, depth, values, predicates):
        a, b = self.random.choices(values, k=2)
        constant = [self.random.uniform(-1, 1), self.random.uniform(-1, 1)]
        return self.random.choice(
            [lambda: a, lambda: tf.constant(constant), lambda: tf.sin(a - b), lambda: a * constant]
        )()

    def series(self, depth, values, predicates):
        first = self.expression(depth, values, predicates)
        with tf.control_dependencies([first] if self.random.random() < 0.5 else []):
            return first + self.expression(depth, [*values, first, first], predicates)

    def cond(self, depth, values, predicates):
        predicate = self.predicate(values, predicates)

        def branch():
            first = self.expression(depth, values, [*predicates, predicate])
            return first, self.arithmetic(depth, [*values, first], predicates)

        return tf.subtract(*tf.cond(predicate, branch, branch))

    def case(self, depth, values, predicates):
        def branch():
            return self.expression(depth, values, predicates)

        return tf.case([(self.predicate(values, predicates), branch) for _ in range(2)], branch)

    def loop(self, depth, values, predicates):
        count = self.random.choice([self.limit, 0, 1, 3])
        stops_early = self.random.random() < 0.3

        def body(i, a, b):
            inner = [*values, a, b, a * tf.cast(i, tf.float32)]
            return i + 1, self.expression(depth, inner, [*predicates, i > 0]), self.random.choice([a, b])

        def goes_on(i, a, b):
            return (i < count) & (a[1] < 0.5) if stops_early else i < count

        return tf.add(*tf.while_loop(goes_on, body, [0, *self.random.choices(values, k=2)])[1:])

    def collect(self, depth, values, predicates):
        grows = self.random.random() < 0.5
        array = tf.TensorArray(tf.float32, 0 if grows else 3, dynamic_size=grows)
        count = tf.minimum(self.limit + 1, 3) if grows else 3

        def body(i, array):
            return i + 1, array.write(i, self.expression(depth, values, [*predicates, i > 1]))

        rows = tf.while_loop(lambda i, _: i < count, body, [0, array])[1].stack()
        return tf.reshape(tf.reduce_sum(rows, 0), [2])


def nest(seed, version):
    def build(p, q, limit, x, y):
        return Nest(seed, limit).expression(3, [x, y], [p, q])

    calls = [
        [
            np.bool_(call & 1),
            np.bool_(call & 2),
            np.int32((call + seed) % 4),
            floats(2, seed=call),
            floats(2, seed=9 + call),
        ]
        for call in range(4)
    ]
    return Case(f"nest_{seed}", build, calls[0], calls[1:], version)


@pytest.mark.parametrize("seed", range(20))
def test_tf1_nests_match_tensorflow(seed):
    nest(seed, version=1).check()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20, 32))
def test_nests_match_tensorflow_natively(seed):
    nest(seed, version=1 + seed % 2).check("native")
