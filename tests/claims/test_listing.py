import jax.numpy as jnp

import tfcompile_py
from tests.support.networks import exported
from tests.support.optimized import noise


def test_the_dump_shows_each_kernel_with_its_plan_and_what_is_left_to_xla(tmp_path):
    tfcompile_py.compile(exported(lambda x: jnp.cbrt(jnp.tanh(x @ noise(20, 32))), (6, 20)), dump_dir=tmp_path)
    (listing,) = (path.read_text() for path in tmp_path.rglob("*claims.txt"))
    assert listing.startswith("KERNEL matmul 6x20x32 -> float32[6,32]")
    for words in ("ops: dot_general tanh", "packed: tiles of", "bytes: 2,560 constant", "XLA cbrt -> float32[6,32]"):
        assert words in listing
