import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.support.objects import lower
from tests.support.optimized import check, conv, noise, outline, pool
from tfcompile_py import claims
from tfcompile_py.ir import Block, Program, TensorType, Value
from tfcompile_py.ir.printer import print_module
from tfcompile_py.ir.writer import Writer
from tfcompile_py.passes.rewriter import simplify


def simplified(function, *shapes):
    check(function, *shapes)
    return outline(simplify(lower(function, *(noise(*shape) for shape in shapes)).body))


def test_batch_norm_folds_into_weights_and_bias():
    def layer(x):
        return (conv(x, noise(1, 1, 6, 8)) + noise(8) - noise(1, 8)) * jnp.exp(noise(1, 1, 8)) + noise(1, 1, 1, 8)

    assert simplified(layer, (1, 4, 4, 6)) == ["convolution", "add"]


def test_an_infinite_scale_is_not_folded():
    scale = np.array([1, np.inf, 2, 3], np.float32)
    assert simplified(lambda x: x @ noise(6, 4) * scale, (3, 6)) == ["dot_general", "multiply"]


def test_a_stride_moves_up_to_where_it_saves_most():
    def block(x):
        inner = jax.nn.relu(conv(jax.nn.relu(conv(x, noise(3, 3, 8, 8))), noise(1, 1, 8, 8)) + x)
        return conv(inner, noise(1, 1, 8, 16), 2), conv(inner, noise(1, 1, 8, 20), 2)

    assert outline(check(block, (1, 10, 9, 8)))[0] == "conv 8 channels 3x3 -> 1x5x5x8"


def test_space_to_batch_becomes_dilation():
    def layer(x):
        blocks = jnp.pad(x, [(0, 0), (2, 2), (3, 3), (0, 0)]).reshape(2, 6, 2, 5, 3, 4).transpose(2, 4, 0, 1, 3, 5)
        result = conv(blocks.reshape(12, 6, 5, 4), noise(3, 3, 4, 8), padding="VALID")
        return result.reshape(2, 3, 2, 4, 3, 8).transpose(2, 3, 0, 4, 1, 5).reshape(2, 8, 9, 8)[:, :7]

    assert simplified(layer, (2, 8, 9, 4)) == ["convolution"]


def test_channels_first_is_transposed_only_at_the_ends():
    def network(x):
        x = jax.nn.relu(lax.conv(x, noise(8, 5, 3, 3), (1, 1), "SAME") + noise(8, 1, 1))
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        return (lax.conv(jnp.concatenate([x, -x], 1), noise(8, 16, 1, 1), (1, 1), "SAME") + x).mean((2, 3))

    assert simplified(network, (2, 5, 8, 6)).count("transpose") == 1


def test_a_gate_scales_the_weights():
    body = check(lambda x, gate: conv(x * gate, noise(1, 1, 16, 16)), (1, 9, 9, 16), (1, 1, 1, 16))
    assert outline(body) == ["multiply 1x1x16x16", "conv 16 channels 1x1 -> 1x9x9x16"]


def test_a_pad_that_is_not_the_identity_stays_out_of_a_sum():
    def layer(x):
        return pool(jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=2), 3, 1, "VALID", lax.add, 0)

    assert outline(check(layer, (1, 5, 5, 8)))[0] == "pad"


def test_the_input_projection_leaves_a_recurrent_loop():
    def network(steps):
        def cell(state, step):
            return jnp.tanh(jnp.concatenate([step, state], -1) @ (noise(29, 24) / 5)), None

        return lax.scan(cell, jnp.zeros((2, 24), np.float32), steps, reverse=True)[0]

    body = check(network, (7, 2, 5))
    (loop,) = (op for op in body.ops if op.name == "while")
    assert outline(body) == ["matmul 14x5x24", "while"]
    assert "matmul 2x24x24" in outline(loop.regions[1])


def test_loops_lose_fixed_and_unread_state():
    def loop(x, y):
        return lax.while_loop(lambda s: s[0] < 4, lambda s: (s[0] + 1, s[1] * s[2], s[2], s[3] + s[1]), (0, x, y, x))[1]

    (kept,) = (op for op in check(loop, (3,), (3,)).ops if op.name == "while")
    assert len(kept.operands) == 2


def test_huge_broadcast_constants_are_never_written_out():
    program = lower(lambda x: x + (jnp.ones((1 << 20, 1 << 20), np.float32) * 2)[5, :3], noise(3))
    assert outline(claims.optimize(program).body) == ["add"]


def test_the_original_program_is_left_alone():
    program = lower(lambda x: jax.nn.softmax(x @ noise(4, 8) * 2), noise(3, 4))
    before = print_module(program)
    claims.optimize(program)
    assert print_module(program) == before


def test_a_very_long_chain_needs_no_deep_recursion():
    argument = value = Value(TensorType((4, 64), np.dtype(np.float32)))
    writer = Writer([])
    for _ in range(5000):
        value = writer.op("tanh", value)
    program = Program(Block([argument], writer.ops, [value]), lower(jnp.tanh, noise(4, 64)).signature)
    assert set(outline(claims.optimize(program).body)) == {"tanh 4x64"}
