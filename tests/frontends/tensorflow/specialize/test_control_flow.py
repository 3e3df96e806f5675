"""Branches and loops, in TF1's form and in TF2's, against Session.run."""

from dataclasses import replace

import numpy as np
import pytest

import tfcompile_py
from tests.support.rewrites import Case, floats, tf, v1
from tfcompile_py.frontends.tensorflow.specialize import specialize

X = floats(3)
ANY_LENGTH = [tf.TensorShape([]), tf.TensorShape([None])]
TRUE, FALSE = np.True_, np.False_
BOTH_WAYS = {"inputs": [TRUE, X], "more_inputs": [[FALSE, X]]}
ALL_FOUR_WAYS = {"inputs": [TRUE, TRUE, X], "more_inputs": [[TRUE, FALSE, X], [FALSE, TRUE, X], [FALSE, FALSE, X]]}
COUNTS = {"inputs": [np.int32(3), X], "more_inputs": [[np.int32(0), X], [np.int32(1), X]]}


def switch(data, predicate):
    return tf.raw_ops.Switch(data=data, pred=predicate)


def merge(*inputs):
    return tf.raw_ops.Merge(inputs=inputs)


def repeat(count, body, *state, **options):
    return tf.while_loop(lambda i, *_: i < count, lambda i, *s: [i + 1, *body(i, *s)], [0, *state], **options)[1:]


def same_predicate_nested(p, x):
    return tf.cond(p, lambda: tf.cond(p, lambda: x + 1, lambda: x + 2), lambda: tf.cond(p, lambda: x + 3, lambda: -x))


def same_predicate_in_series(p, x):
    for scale in (2.0, 3.0, 4.0):
        x = tf.cond(p, lambda x=x, scale=scale: x * scale, lambda x=x: x - 1)
    return x


def asserting(p, x):
    with tf.control_dependencies([v1.assert_less(x, 100.0), tf.Assert(p | ~p, [tf.strings.as_string(x)])]):
        return x + 1


def growing_tensor(x):
    return repeat(4, lambda i, rows: [tf.concat([rows, rows[-1:] * 2], 0)], x, shape_invariants=ANY_LENGTH)


def shape_from_invariant(n, x):
    shape = tf.shape(x[:, None])
    return repeat(n, lambda i, y: [tf.reshape(tf.reshape(y, shape) * 2, shape[:1])], x)


def counter_sets_shape(x):
    (count,) = tf.while_loop(lambda i: i < 5, lambda i: [i + 2], [0])
    return tf.tile(x, [count])


def three_way_merge(p, q, x):
    not_p, is_p = switch(x, p)
    not_q, is_q = switch(is_p, q)
    return merge(is_q + 1, not_p + 2, not_q + 3)


def merges_that_share_a_branch(p, x):
    """The second Merge needs both the first one and a node of the first one's branch."""
    off, on = switch(x, p)
    shared = on * 2
    off_again, on_again = switch(merge(off, shared).output + 1, p)
    return merge(off_again, on_again * shared).output


IN_BOTH_FORMS = [
    Case("cond", lambda p, x: tf.cond(p, lambda: (x * 2, x + 1), lambda: (x, tf.ones([3]))), **BOTH_WAYS),
    Case("constant_predicate", lambda x: tf.cond(tf.size(x) > 2, lambda: x[:2], lambda: tf.zeros([5, 5])), [X]),
    Case("default_predicate", lambda x: tf.cond(v1.placeholder_with_default(False, []), lambda: x, lambda: -x), [X]),
    Case("same_predicate_nested", same_predicate_nested, **BOTH_WAYS),
    Case("same_predicate_in_series", same_predicate_in_series, **BOTH_WAYS),
    Case("branches_of_two_sizes", lambda p, x: tf.cond(p, lambda: x[:2], lambda: x), **BOTH_WAYS),
    Case("case", lambda p, q, x: tf.case([(p, lambda: x), (q, lambda: -x)], lambda: x * x), **ALL_FOUR_WAYS),
    Case("exclusive_case", lambda p, x: tf.case([(p, lambda: x), (~p, lambda: -x)], exclusive=True), **BOTH_WAYS),
    Case("switch_case", lambda n, x: tf.switch_case(n, [lambda: x, lambda: -x, lambda: x * x]), **COUNTS),
    Case("asserts", asserting, **BOTH_WAYS),
    Case("loop", lambda n, x: repeat(n, lambda i, a, b: [b, a + b], x, x * 2), **COUNTS),
    Case("loop_that_never_runs", lambda x: repeat(0, lambda i, y: [y + 1], x), [X]),
    Case("nested_loops", lambda n, x: repeat(n, lambda i, y: repeat(i, lambda j, z: [z * 2 + x], y), x), **COUNTS),
    Case("cond_in_loop", lambda n, x: repeat(n, lambda i, y: [tf.cond(i > 0, lambda: y * x, lambda: -y)], x), **COUNTS),
    Case(
        "loop_in_cond", lambda p, x: tf.cond(p, lambda: repeat(3, lambda i, y: [y * x], x)[0], lambda: x), **BOTH_WAYS
    ),
    Case(
        "cond_in_condition",
        lambda n, x: tf.while_loop(lambda i: tf.cond(i > 1, lambda: i < n * 2, lambda: i < n), lambda i: [i + 1], [0]),
        **COUNTS,
    ),
    Case("shape_from_invariant", shape_from_invariant, **COUNTS),
    Case("counter_sets_shape", counter_sets_shape, [X]),
    Case("constant_loop_sets_shape", lambda x: tf.tile(x, tf.map_fn(lambda n: n * n, tf.constant([2]))), [X]),
    Case("moving_window", lambda x: repeat(2, lambda i, s: [s + tf.reduce_max(x[i : i + 2])], 0.0), [X]),
    Case("window_past_the_end", lambda x: repeat(3, lambda i, s: [s + tf.reduce_mean(x[i : i + 2])], 0.0), [X]),
    Case("growing_tensor", growing_tensor, [X]),
    Case("slice_by_counter", lambda x: repeat(3, lambda i, s: [s + tf.reduce_mean(x[: i + 1])], 0.0), [X]),
]
CASES = [
    *IN_BOTH_FORMS,
    *(replace(case, name=f"{case.name}_v2", version=2) for case in IN_BOTH_FORMS),
    Case("bare_merge", lambda p, x: merge(*(y + i for i, y in enumerate(switch(x, p)))), **BOTH_WAYS),
    Case("merge_of_one", lambda x: merge(switch(x, True).output_true), [X]),
    Case("switch_without_merge", lambda p, x: switch(x, p).output_true + 1, [TRUE, X]),
    Case("negated_predicate", lambda p, x: merge(switch(x, p)[1], switch(-x, ~p)[1]), **BOTH_WAYS),
    Case("three_way_merge", three_way_merge, **ALL_FOUR_WAYS),
    Case("merges_that_share_a_branch", merges_that_share_a_branch, **BOTH_WAYS),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_tensorflow(case):
    case.check()


@pytest.mark.parametrize(
    "condition", [np.int32(0), np.float32(0.5), np.zeros(2, bool), np.zeros(0, np.int32)], ids=repr
)
def test_if_takes_any_tensor_as_its_condition(condition):
    def build(condition, x):
        branches = [tf.function(f, autograph=False).get_concrete_function(x) for f in (lambda x: x + 1, lambda x: -x)]
        for function in branches:
            function.add_to_graph()
        return tf.raw_ops.If(
            cond=condition, input=[x], Tout=[x.dtype], then_branch=branches[0], else_branch=branches[1]
        )

    Case("if", build, [condition, X]).check()


def test_the_order_of_nodes_does_not_matter():
    Case("reversed", same_predicate_in_series, **BOTH_WAYS).check(edit=lambda graph: graph.node.reverse())


@pytest.mark.parametrize("version", [1, 2])
def test_writes_reached_only_by_control_edges_happen_in_order(version):
    def build(n, x):
        total = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[3], shared_name="total")

        def add(value):
            with tf.control_dependencies([tf.raw_ops.AssignAddVariableOp(resource=total, value=value)]):
                return tf.identity(value)

        with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=total, value=x)]):
            (y,) = repeat(n, lambda i, y: [tf.cond(i > 0, lambda: add(y), lambda: y) * 2], x + 0, parallel_iterations=1)
        with tf.control_dependencies([y]):
            return tf.raw_ops.ReadVariableOp(resource=total, dtype=tf.float32)

    graph, config = Case("writes", build, [np.int32(3), X], version=version).graph()
    config = replace(config, variables=[tfcompile_py.Variable("total", shape=[3], dtype="float32")])
    (total,) = tfcompile_py.compile(graph, config, backend="numpy")(np.int32(3), X)
    np.testing.assert_allclose(total, X + 2 * X + 4 * X, rtol=1e-6)


def test_a_reference_variable_is_written_inside_a_frame_and_a_branch():
    def build(n, x):
        total = v1.Variable(tf.zeros([3]), use_resource=False, name="total")

        def body(i):
            with tf.control_dependencies([tf.cond(i > 0, lambda: total.assign_add(x), lambda: total.assign(x * 2))]):
                return [i + 1]

        with tf.control_dependencies(tf.nest.flatten(tf.while_loop(lambda i: i < n, body, [0], parallel_iterations=1))):
            return total.read_value() + 0

    graph, config = Case("references", build, [np.int32(3), X]).graph()
    config = replace(config, variables=[tfcompile_py.Variable("total")])
    (total,) = tfcompile_py.compile(graph, config, backend="numpy")(np.int32(3), X)
    np.testing.assert_allclose(total, 4 * X, rtol=1e-6)


def loop_graph():
    return Case("loop", lambda n, x: repeat(n, lambda i, y: [y * x], x), [np.int32(3), X]).graph()[0]


def rewire(node, position, source):
    def edit(nodes):
        nodes[node].input[position] = source

    return edit


def change_op(node, op):
    def edit(nodes):
        nodes[node].op = op

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (change_op("while/LoopCond", "Identity"), "exactly one LoopCond"),
        (change_op("while/Identity", "LoopCond"), "exactly one LoopCond"),
        (change_op("while/NextIteration_1", "Identity"), "is on a cycle"),
        (change_op("while/Exit_1", "Identity"), "cannot be fetched"),
        (change_op("out0", "Exit"), "'out0' .* is outside any loop"),
        (rewire("while/mul", 1, "in1"), "'while/mul' .* different loop frames"),
        (rewire("while/Exit_1", 0, "while/Switch_1:1"), "'while/Exit_1' .* must read output 0"),
        (rewire("while/Switch_1", 0, "while/mul/Enter"), "'while/Switch_1' .* must read a Merge"),
        (rewire("while/Merge_1", 0, "while/Merge"), "'while/Merge_1' .* must join one Enter"),
        (rewire("while/mul", 1, "while/Switch_1"), "'while/mul' .* only an Exit may"),
        (rewire("while/mul", 1, "while/NextIteration"), "'while/mul' .* only a Merge may"),
        (rewire("while/mul", 1, "missing"), "'missing', which does not exist"),
        (rewire("while/mul", 1, "while/Identity:7"), "output 7 of 'while/Identity'"),
    ],
)
def test_a_malformed_frame_gets_one_clear_error(edit, message):
    graph = loop_graph()
    edit({node.name: node for node in graph.node})
    with pytest.raises(tfcompile_py.GraphError, match=message):
        specialize(graph, ["out0"], tfcompile_py.Limits())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda n, x: merge(switch(x, n > 0)[1], switch(x, n > 1)[1]), "'Merge' .* no live input"),
        (
            lambda n, x: repeat(n, lambda i, y: [tf.concat([y, x], 0)], x, shape_invariants=ANY_LENGTH),
            r"'while/LoopCond' .* keeps growing",
        ),
        (lambda n, x: tf.cond(n > 0, lambda: x, lambda: x[None]), "'cond/Merge' .* one rank"),
    ],
)
def test_what_has_no_static_form_is_refused(build, message):
    with pytest.raises(tfcompile_py.UnsupportedError, match=message):
        Case("refused", build, [np.int32(3), X]).compile()


def test_a_loop_stays_a_loop_and_a_constant_branch_disappears():
    def window(start, x):
        return x[start : start + 1]

    def build(x):
        return repeat(
            1000, lambda i, y: [tf.cond(tf.constant(False), lambda: tf.sin(y), lambda: tf.cos(y + window(i % 2, x)))], x
        )

    graph, _ = specialize(Case("loop", build, [X]).graph()[0], ["out0"], tfcompile_py.Limits())
    ops = [node.op for nodes in (graph.node, *(f.node_def for f in graph.library.function)) for node in nodes]
    assert [ops.count(op) for op in ("While", "Cos", "Sin", "If")] == [1, 1, 0, 0]


@pytest.mark.slow
def test_twenty_thousand_nodes_need_no_recursion():
    graph = Case("cond", lambda p, x: tf.cond(p, lambda: tf.sin(x), lambda: x), [TRUE, X]).graph()[0]
    (sine,) = (node for node in graph.node if node.op == "Sin")
    for index in range(20_000):
        graph.node.add(name=f"link{index}", op="Neg" if index % 2 else "Identity", input=sine.input, attr=sine.attr)
        sine.input[0] = f"link{index}"
    result, problems = specialize(graph, ["out0"], tfcompile_py.Limits())
    assert not problems
    assert max(len(function.node_def) for function in result.library.function) == 10_001
