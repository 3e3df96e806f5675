"""Run-time sizes through loops, branches and lists; what stays fixed; what is refused; and a whole detector."""

import numpy as np
import pytest

import tfcompile_py
from tests.support.live_sizes import check_live, compile_live
from tests.support.rewrites import Case, floats, tf


def positive(x):
    return tf.boolean_mask(x, x > 0)


def repeat(count, body, first, **options):
    """Loop over a tensor whose sizes may all change."""
    shapes = [tf.TensorShape([]), tf.TensorShape([None] * first.shape.rank)]
    return tf.while_loop(lambda i, _: i < count, lambda i, x: [i + 1, body(i, x)], [0, first], shapes, **options)[1]


def collect(count, item):
    array = tf.TensorArray(tf.float32, count, infer_shape=False, clear_after_read=False)
    return tf.while_loop(lambda i, _: i < count, lambda i, a: [i + 1, a.write(i, item(i))], [0, array])[1]


def branches_of_other_sizes(t):
    x, fixed = t.floats("n", "m"), t.floats(2, 2)
    arms = [lambda: x, lambda: fixed, lambda: tf.transpose(x), lambda: fixed[:0]]
    return tf.reduce_mean(tf.switch_case(t.ints(), arms), 0), tf.cond(tf.size(x) > 0, lambda: x[:1], lambda: fixed)


def keeps_its_sizes(t):
    x = t.floats("n", "m")
    return repeat(t.ints(), lambda i, y: tf.nn.softmax(y + x, 0), x)


def shrinks(t):
    x = t.floats(6)
    return repeat(t.ints(), lambda i, y: positive(y - 0.3), x)


def grows(t):
    x = t.floats("n")
    return repeat(t.m, lambda i, y: tf.concat([y, positive(x + tf.reduce_sum(y))], 0), tf.zeros([0]))


def grows_by_distinct_values(t):
    k = t.ints(9, 2, below=30)
    return repeat(t.ints(below=10), lambda i, y: tf.unique(tf.concat([y, k[i]], 0)).y, k[0], maximum_iterations=9)


def grows_to_a_limit(t):
    x = t.floats("n")
    return repeat(t.ints(below=9), lambda i, y: tf.concat([y, x], 0)[-8:], x)


def grows_in_two_loops(t):
    x = t.floats(3)
    return repeat(t.m, lambda i, y: repeat(i + 1, lambda j, z: tf.concat([z, x[: j + 1]], 0), y), tf.zeros([0]))


def swaps_its_axes(t):
    return repeat(t.ints(), lambda i, y: tf.transpose(y), t.floats("n", "m"))


def counts_what_it_selects(t):
    x = t.floats(3, 4)
    count = repeat(t.m, lambda i, total: total + tf.size(positive(x[i, : tf.size(tf.range(i + 2))])), tf.constant(0))
    return tf.range(count)


def suppresses_by_hand(t):
    def step(left, kept):
        return [tf.boolean_mask(left, tf.abs(left - left[0]) > 0.5), tf.concat([kept, left[:1]], 0)]

    return tf.while_loop(
        lambda left, _: tf.size(left) > 0,
        step,
        [t.floats("n"), tf.zeros([0])],
        [tf.TensorShape([None])] * 2,
        maximum_iterations=8,
    )


def maps_and_scans(t):
    x = t.floats("n", "m")
    rows = tf.concat([x, x[:1] * 2, tf.ones([1, t.m])], 0)
    return (
        tf.map_fn(tf.nn.softmax, rows),
        tf.scan(tf.add, rows),
        tf.foldr(tf.subtract, rows),
        tf.map_fn(tf.reduce_max, x),
    )


def elements_of_many_sizes(t):
    x = t.floats(4, "n", 2)
    array = collect(t.m + 1, lambda i: tf.boolean_mask(x[i], x[i, :, 0] > 0))
    return array.concat(), array.read(t.m), array.read(0)


def sums_over_a_range_in_a_loop(t):
    x = t.floats(5)
    return collect(t.n + 1, lambda i: tf.reduce_sum(tf.gather(x, tf.range(i)))).stack()


def appends_in_a_branch(t):
    x, array = t.floats("n"), tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False).write(0, [1.0])
    return tf.cond(t.bools(), lambda: array.write(1, positive(x)), lambda: array.write(1, x).write(2, x)).concat()


def reads_what_was_not_written(t):
    x, raw, kind = t.floats("n"), tf.raw_ops, {"element_shape": [-1], "element_dtype": tf.float32}
    sized, unsized = (raw.TensorListReserve(num_elements=3, **kind | {"element_shape": s}) for s in (tf.shape(x), [-1]))
    lists = [sized, raw.TensorListSetItem(input_handle=unsized, index=t.ints(below=3), item=x)]
    return [
        [raw.TensorListGetItem(input_handle=a, index=1, **kind), raw.TensorListStack(input_handle=a, **kind)]
        for a in lists
    ]


def sizes_from_data(t):
    x = t.floats("n")
    count = tf.reduce_sum(tf.cast(x > 0, tf.int32))
    half = tf.cast(tf.math.ceil(tf.cast(tf.size(x), tf.float32) * 0.5), tf.int32)
    repeats = tf.minimum(t.ints("n"), 3)
    return [
        *(tf.range(count), tf.zeros([tf.math.count_nonzero(x > 0)]), tf.math.top_k(x, half).values, tf.ones([half])),
        *(tf.repeat(x, repeats), tf.repeat(x, 2), tf.sequence_mask(repeats), tf.linspace(0.0, 1.0, count + 2)),
        *(tf.meshgrid(x, tf.range(3.0)), tf.nn.moments(x, [0]), tf.reduce_logsumexp(x), tf.norm(x)),
        tf.math.segment_sum(x, tf.sort(tf.unique(repeats).idx)),
        tf.sparse.reduce_sum(tf.sparse.from_dense(tf.nn.relu(x))),
    ]


FLOWS = [
    *(branches_of_other_sizes, keeps_its_sizes, shrinks, grows, grows_by_distinct_values, grows_to_a_limit),
    *(grows_in_two_loops, swaps_its_axes, counts_what_it_selects, suppresses_by_hand, maps_and_scans),
    *(elements_of_many_sizes, sums_over_a_range_in_a_loop, appends_in_a_branch, sizes_from_data),
    reads_what_was_not_written,
]


@pytest.mark.parametrize("version", [2, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("build", FLOWS)
def test_matches_tensorflow(build, version):
    check_live(build, version=version)


def test_sizes_that_cancel_are_fixed_and_bounds_are_tight():
    def build(t):
        x = positive(t.floats(6))
        count = tf.size(x)
        fixed = tf.pad(x, [[0, 6 - count]]), tf.concat([x, tf.zeros([6 - count])], 0), tf.pad(x, [[0, 4]])[:4]
        return fixed, x[:3], x[-2:], tf.tensordot(x, x, 0)

    found = [(port.shape, port.bounded) for port in check_live(build).fetches]
    assert found == [((6,), ()), ((6,), ()), ((4,), ()), ((3,), (0,)), ((2,), (0,)), ((6, 6), (0, 1))]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda t: tf.raw_ops.MatrixSquareRoot(input=t.floats("n", 2, 2)), r"\(MatrixSquareRoot\): axis 0 of input 0"),
        (lambda t: tf.signal.fft(tf.cast(t.floats("n"), tf.complex64)), r"\(FFT\): axis 0 .* depends on data"),
        (lambda t: tf.nn.conv2d(t.floats(1, 2, 2, 4), t.floats(1, 1, 2, "n"), 1, "SAME"), r"\(Conv2D\): axis 3"),
        (lambda t: tf.squeeze(tf.where(t.bools(4))), r"\(Squeeze\): the rank .* tf.squeeze\(x, axis=1\)"),
        (lambda t: tf.dynamic_stitch([t.ints(2)], [t.floats(2)]), r"\(DynamicStitch\): .* tf.minimum"),
        (lambda t: tf.range(t.ints()), r"\(Range\): .* tf.minimum"),
        (lambda t: tf.tile(t.floats("n"), [t.ints()]), r"\(Tile\): .* tf.minimum"),
        (lambda t: t.floats("n") + tf.ones([t.ints()]), r"\(AddV2\): it needs the result of node 'ones' \(Fill\)"),
        (lambda t: repeat(t.ints(), lambda i, y: tf.concat([y, y], 0), t.floats(1)), "growing.* maximum_iterations"),
    ],
)
def test_what_has_no_row_or_no_bound_is_refused_by_name(build, message):
    with pytest.raises(tfcompile_py.UnsupportedError, match=message):
        compile_live(build)


def test_the_ways_out_of_those_refusals_work():
    def build(t):
        k, doubled = tf.minimum(t.ints(), 3), lambda i, y: tf.concat([y, y], 0)
        stitched = tf.dynamic_stitch([tf.minimum([k, 5], 7)], [t.floats(2)])
        return [
            *(tf.squeeze(tf.where(t.bools(4)), axis=1), tf.gather(stitched, [k, 5]), tf.shape(stitched), tf.range(k)),
            *(tf.tile(t.floats("n"), [k]), repeat(t.ints(), doubled, t.floats(1), maximum_iterations=3)),
        ]

    check_live(build)


def cascade(image):
    """Propose boxes, threshold, suppress, crop, score the crops with a second network, and suppress again."""
    grid = tf.nn.conv2d(
        tf.nn.relu(tf.nn.conv2d(image, floats(3, 3, 3, 8) / 5, 2, "SAME")), floats(3, 3, 8, 5) / 8, 1, "SAME"
    )[0]
    places = tf.where(grid[..., 0] > 1)
    found = tf.gather_nd(grid, places)
    corners = tf.cast(places, tf.float32) / 40 + 0.05 + tf.tanh(found[:, 1:3]) / 30
    boxes = tf.concat([corners, corners + 0.05 + tf.sigmoid(found[:, 3:]) / 10], 1)
    boxes = tf.gather(boxes, tf.image.non_max_suppression(boxes, found[:, 0], 40, 0.3))
    crops = tf.image.crop_and_resize(image, boxes, tf.zeros([tf.shape(boxes)[0]], tf.int32), [12, 12])
    features = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(crops, floats(3, 3, 3, 8) / 5, 1, "VALID")), 2, 2, "SAME")
    outputs = tf.reshape(features, [-1, 200]) @ (floats(200, 6) / 20)
    scores = tf.nn.softmax(outputs[:, :2])[:, 1]
    is_good = scores > tf.reduce_mean(scores)
    boxes, scores = (tf.boolean_mask(x, is_good) for x in (boxes + outputs[:, 2:] / 50, scores))
    kept = tf.image.non_max_suppression(boxes, scores, 20, 0.1)
    return tf.gather(boxes, kept), tf.gather(scores, kept), tf.size(kept)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
def test_a_cascade_of_detectors(backend):
    image = floats(1, 64, 64, 3)
    case = Case("cascade", cascade, [image], [[image / 2], [np.zeros_like(image)]])
    case.check(backend)
