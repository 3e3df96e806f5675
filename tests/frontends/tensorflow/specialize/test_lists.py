"""TensorArrays (TF1) and TensorLists (TF2) against Session.run."""

from dataclasses import replace

import numpy as np
import pytest

import tfcompile_py
from tests.support.rewrites import Case, floats, tf

X = floats(4, 3)
COUNTS = {"inputs": [np.int32(3), X], "more_inputs": [[np.int32(1), X], [np.int32(4), X]]}
ops = tf.raw_ops


def growing():
    return tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False)


def fill(count, body, array, **options):
    return tf.while_loop(lambda i, _: i < count, lambda i, a: [i + 1, body(i, a)], [0, array], **options)[1]


def recurrence(x):
    return tf.scan(lambda h, row: tf.tanh(h + row), x), tf.scan(lambda h, row: h * row, x, reverse=True)


def keep_positive_rows(x):
    def body(i, rows):
        return tf.cond(x[i, 0] > 0, lambda: rows.write(rows.size(), x[i]), lambda: rows)

    return fill(4, body, growing()).stack()


def triangle(x):
    return fill(
        4, lambda i, rows: fill(i, lambda j, rows: rows.write(rows.size(), x[i] * x[j]), rows), growing()
    ).stack()


def list_made_in_a_loop(x):
    def body(i, total):
        return total + tf.reduce_sum(fill(i + 1, lambda j, rows: rows.write(j, x[j]), growing()).stack())

    return fill(4, body, 0.0)


def read_what_was_written(x):
    first = tf.TensorArray(tf.float32, 5, clear_after_read=False).write(0, x[0])
    return fill(4, lambda i, rows: rows.write(i + 1, rows.read(i) * x[i]), first).stack()


def uneven_pieces(x):
    pieces = tf.TensorArray(tf.float32, 2, infer_shape=False, clear_after_read=False).split(x, [1, 3])
    return pieces.read(1), pieces.concat(), pieces.size()


def scatter_and_gather(n, x):
    return tf.TensorArray(tf.float32, 6).scatter([5, 0, n, 2], x).gather([n, 5])


def gradient_of_a_recurrence(x):
    return tf.gradients(tf.reduce_sum(tf.scan(lambda h, row: tf.tanh(h * row + 1), x) ** 2), x)


def empty_list(limit=-1):
    return ops.EmptyTensorList(element_shape=-1, max_num_elements=limit, element_dtype=tf.float32)


def push(items, item):
    return ops.TensorListPushBack(input_handle=items, tensor=item)


def pop(items):
    return ops.TensorListPopBack(input_handle=items, element_shape=-1, element_dtype=tf.float32)


def stack(items):
    return ops.TensorListStack(input_handle=items, element_shape=-1, element_dtype=tf.float32)


def push_twice_pop_once(x):
    rest, last = pop(fill(4, lambda i, items: pop(push(push(items, x[i]), -x[i]))[0], push(empty_list(), x[0])))
    return stack(rest), last, ops.TensorListLength(input_handle=rest)


def resized(x):
    items = ops.TensorListFromTensor(tensor=x, element_shape=[3])
    return stack(ops.TensorListResize(input_handle=ops.TensorListResize(input_handle=items, size=2), size=6))


def with_unused_unbounded_list(n, x):
    return tf.while_loop(lambda i, *_: i < n, lambda i, y, log: [i + 1, y * 2, push(log, y)], [0, x, empty_list()])[1]


IN_BOTH_FORMS = [
    Case("recurrence", recurrence, [X]),
    Case("nested_maps", lambda x: tf.map_fn(lambda row: tf.map_fn(lambda v: v * row, row), x), [X]),
    Case("map_over_bounded_rows", lambda x: tf.map_fn(tf.sin, tf.boolean_mask(x, x[:, 0] > 0)), [X], [[-X]]),
    Case(
        "stops_early",
        lambda n, x: fill(
            n, lambda i, rows: rows.write(i, x[i]), tf.TensorArray(tf.float32, 4, element_shape=[3])
        ).stack(),
        **COUNTS,
    ),
    Case("grows", lambda x: fill(4, lambda i, rows: rows.write(i, x[i]), growing()).stack(), [X]),
    Case("grows_then_concat", lambda x: fill(3, lambda i, rows: rows.write(i, x * x[i]), growing()).concat(), [X]),
    Case(
        "grows_up_to_maximum_iterations",
        lambda n, x: fill(n, lambda i, rows: rows.write(i, x[i]), growing(), maximum_iterations=3).stack(),
        **COUNTS,
    ),
    Case(
        "grows_up_to_a_minimum",
        lambda n, x: fill(tf.minimum(n, 3), lambda i, a: a.write(i, x[i]), growing()).concat(),
        **COUNTS,
    ),
    Case("grows_in_a_branch", keep_positive_rows, [X], [[-X]]),
    Case("grows_in_nested_loops", triangle, [X]),
    Case("list_made_in_a_loop", list_made_in_a_loop, [X]),
    Case("elements_of_many_sizes", lambda x: fill(4, lambda i, a: a.write(i, x[: i + 1]), growing()).concat(), [X]),
    Case("read_what_was_written", read_what_was_written, [X]),
    Case("uneven_pieces", uneven_pieces, [X]),
    Case("scatter_and_gather", scatter_and_gather, [np.int32(3), X], [[np.int32(1), X]]),
    Case("gradient_of_a_recurrence", gradient_of_a_recurrence, [X]),
]
CASES = [
    *IN_BOTH_FORMS,
    *(replace(case, name=f"{case.name}_v2", version=2) for case in IN_BOTH_FORMS),
    Case("push", lambda x: stack(fill(4, lambda i, items: push(items, x[i]), empty_list())), [X], version=2),
    Case(
        "push_up_to_a_limit",
        lambda n, x: stack(fill(n, lambda i, a: push(a, x[i]), empty_list(4))),
        **COUNTS,
        version=2,
    ),
    Case("push_twice_pop_once", push_twice_pop_once, [X], version=2),
    Case("resized", resized, [X], version=2),
    Case("with_unused_unbounded_list", with_unused_unbounded_list, **COUNTS, version=2),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_tensorflow(case):
    case.check()


@pytest.mark.parametrize("version", [1, 2])
def test_a_list_without_a_bound_is_refused(version):
    def build(n, x):
        return fill(n, lambda i, rows: rows.write(i, x), growing()).stack()

    with pytest.raises(tfcompile_py.UnsupportedError, match=r"node 'while.*maximum_iterations"):
        Case("unbounded", build, [np.int32(3), X], version=version).compile()


def test_a_constant_index_is_checked():
    with pytest.raises(tfcompile_py.GraphError, match="index 2 is outside its list of length 2"):
        Case("outside", lambda x: tf.TensorArray(tf.float32, 2).write(2, x).stack(), [X]).compile()


def test_retracing_nested_loops_stops_at_the_node_limit():
    def maps(depth, x):
        return tf.map_fn(lambda row: maps(depth - 1, row), x) if depth else tf.sin(x)

    graph, config = Case("maps", lambda x: maps(6, x), [floats(*[2] * 6)]).graph()
    with pytest.raises(tfcompile_py.LimitError, match="tracing the loops around node 'map/while"):
        tfcompile_py.compile(graph, config, backend="numpy", limits=tfcompile_py.Limits(nodes=1000))
