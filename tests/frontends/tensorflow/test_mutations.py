"""Damaged graphs and Configs end in a result or one of our errors. MUTATION_CASES sets how many are tried."""

import os
import random
from contextlib import suppress
from functools import cache

import numpy as np
import pytest
from google.protobuf import text_format

import tfcompile_py
from tests.support.tf1 import graph_of, tf, v1
from tfcompile_py import Config, Feed, Variable
from tfcompile_py.errors import Error
from tfcompile_py.protos import config_pb2

NUMBERS = [-(2**31), -2, -1, 0, 1, 2, 3, 5, 1000, 2**31 - 1, 2**40, 2**63 - 1]


def network(x):
    image = tf.reshape(tf.tile(x, [1, 8]), [1, 4, 4, 3])
    hidden = tf.nn.conv2d(tf.pad(image, [[0, 0], [1, 0], [1, 0], [0, 0]]), np.ones((2, 2, 3, 2), "f"), 1, "VALID")
    hidden = tf.nn.depthwise_conv2d(tf.nn.bias_add(hidden, [1.0, 2.0]), np.ones((2, 2, 2, 1), "f"), [1] * 4, "SAME")
    hidden = tf.nn.avg_pool(tf.nn.max_pool(tf.nn.relu(hidden), 2, 1, "SAME"), 2, 2, "VALID")
    hidden = v1.image.resize_bilinear(tf.nn.depth_to_space(tf.concat([hidden, hidden], 3), 2), [2, 2])
    return tf.nn.softmax(tf.reshape(hidden, [1, -1]) @ np.ones((4, 3), "f"))


def arrays(x):
    values, indices = tf.math.top_k(tf.transpose(x), 2)
    picked = tf.gather(tf.concat(tf.split(values, 2, 1), 0)[1:5:2], [1, 0]) + tf.one_hot(tf.argmax(x, 1), 3)
    return tf.stack([tf.cumsum(picked, 1), x]) * tf.reduce_sum(tf.scatter_nd(indices[:, :1], values, [3, 2]))


def control_flow(x):
    def body(i, rows):
        return i + 1, rows.write(i, tf.cond(x[i, 0] > 0, lambda: x[i] * 2, lambda: -x[i]))

    return tf.while_loop(lambda i, _: i < 2, body, [0, tf.TensorArray(tf.float32, 2, element_shape=[3])])[1].stack()


def functions(x):
    v1.enable_control_flow_v2()
    return tf.function(control_flow, autograph=False)(x)


def state(x):
    total = v1.Variable(tf.zeros([2, 3]), name="total", use_resource=True)
    return v1.scatter_add(total, [1, 1], x) * v1.Variable(1.0, name="scale", use_resource=False).assign_add(2.0)


@cache
def original(build):
    graph = graph_of(lambda: tf.identity(build(v1.placeholder(tf.float32, [2, 3], name="x")), name="y"))
    variables = [Variable("total", [2, 3], np.float32), Variable("scale", [], np.float32)] if build is state else []
    config = Config([Feed("x", [2, 3], name="x", dtype=np.float32)], ["y"], variables)
    return graph, text_format.Parse(config.to_text(), config_pb2.Config())


def places(message):
    """Yield each field that is set, at any depth, with the message that holds it."""
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            items = (
                [value[key] for key in sorted(value)]
                if hasattr(value, "keys")
                else value
                if field.is_repeated
                else [value]
            )
            for item in items:
                yield from places(item) if hasattr(item, "ListFields") else ()


def mutate_field(message, words, rng):
    found = list(places(message))
    numbers = [place for place in found if place[1].name in ("i", "int_val", "tensor_content", "size")]
    # A wrong number passes the first checks, and so reaches much further than other damage.
    owner, field = rng.choice(numbers if numbers and rng.random() < 0.5 else found)
    value = getattr(owner, field.name)
    if hasattr(value, "keys"):
        del value[rng.choice(sorted(value))]
    elif field.is_repeated and (field.message_type or rng.random() < 0.3):
        value.append(rng.choice(value)) if rng.random() < 0.3 else value.pop(rng.randrange(len(value)))
    elif field.message_type:
        owner.ClearField(field.name)
    elif field.is_repeated:
        position = rng.randrange(len(value))
        value[position] = mutated_value(value[position], field, words, rng)
    else:
        setattr(owner, field.name, mutated_value(value, field, words, rng))


def mutated_value(value, field, words, rng):
    if field.enum_type:
        return rng.choice([*field.enum_type.values_by_number, 77])
    if field.name == "tensor_content":
        position = rng.randrange(0, len(value), 4)
        return value[:position] + np.int64(rng.choice(NUMBERS)).tobytes()[:4] + value[position + 4 :]
    if isinstance(value, bytes):
        return rng.choice([b"", b"NCHW", b"SAME", b"EXPLICIT", b"\xff"])
    if isinstance(value, str):
        return rng.choice(words["op"]) if field.name == "op" else rng.choice(["", "", "^"]) + rng.choice(words["name"])
    if isinstance(value, bool):
        return not value
    return rng.choice([n for n in NUMBERS if n < 2**31 or field.cpp_type == field.CPPTYPE_INT64])


def mutate_bytes(data, rng):
    start = rng.randrange(len(data))
    return data[:start] + rng.choice([b"", rng.randbytes(1) + data[start + 1 :], data[start + rng.randrange(1, 20) :]])


@pytest.mark.parametrize("seed", range(int(os.environ.get("MUTATION_CASES", 60))))
def test_mutation_ends_in_a_result_or_our_error(seed, tmp_path):
    rng = random.Random(seed)
    messages = [
        type(m).FromString(m.SerializeToString())
        for m in original(rng.choice([network, arrays, control_flow, functions, state]))
    ]
    nodes = messages[0].node
    words = {"op": [node.op for node in nodes], "name": [node.name + end for node in nodes for end in ("", "", ":1")]}
    victim, in_bytes, as_text = int(rng.random() < 0.2), rng.random() < 0.2, rng.random() < 0.3
    for _ in range(0 if in_bytes else rng.choice([1, 1, 2])):
        mutate_field(messages[victim], words, rng)
    paths = [tmp_path / f"{name}.{'pbtxt' if as_text else 'pb'}" for name in ("graph", "config")]
    for number, (path, message) in enumerate(zip(paths, messages, strict=True)):
        data = text_format.MessageToBytes(message) if as_text else message.SerializeToString(deterministic=True)
        path.write_bytes(mutate_bytes(data, rng) if in_bytes and number == victim else data)

    # Small limits keep a mutation that is valid, but large, from taking long.
    limits = tfcompile_py.Limits(tensor_bytes=1 << 24)
    with suppress(Error):
        model = tfcompile_py.compile(*paths, backend="numpy" if seed % 10 else "native", limits=limits)
        assert model.fetches
        if not any(
            "While" in node.op or node.op == "LoopCond" or "Call" in node.op for node in nodes
        ):  # It may never end.
            results = model(*(np.ones([abs(size) for size in feed.shape], feed.dtype) for feed in model.feeds))
            assert [result.dtype for result in results] == [fetch.dtype for fetch in model.fetches]
