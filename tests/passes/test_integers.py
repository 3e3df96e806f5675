"""Integer ops that XLA gets wrong are written out before it sees them."""

import numpy as np
import pytest

import tfcompile_py
from tests.support.rewrites import Case, tf


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_integer_powers_use_every_bit_of_the_exponent(backend):
    feeds = []
    for dtype in (np.int8, np.int64):
        most = np.iinfo(dtype).max
        feeds += [dtype([[0], [1], [-1], [2], [3], [-7], [most]]), dtype([0, 1, 63, 64, 65, most // 2 + 1, most])]

    def powers(*tensors):
        pairs = zip(tensors[::2], tensors[1::2], strict=True)
        return [[tf.pow(base, exponent), base**100, base**5] for base, exponent in pairs]

    Case("powers", powers, feeds).check(backend)


def compile_op(folder, backend, op, operands, result):
    names = [f"%x{index}" for index in range(len(operands))]
    types = [f"tensor<{operand}>" for operand in operands]
    (folder / "op.mlir").write_text(f"""
        func.func @main({", ".join(map(": ".join, zip(names, types, strict=True)))}) -> tensor<{result}> {{
          %y = "stablehlo.{op}"({", ".join(names)}) : ({", ".join(types)}) -> tensor<{result}>
          return %y : tensor<{result}>
        }}""")
    return tfcompile_py.compile(folder / "op.mlir", backend=backend)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_negative_exponents(backend, tmp_path):
    model = compile_op(tmp_path, backend, "power", ["5xi32", "5xi32"], "5xi32")
    assert model(np.int32([1, -1, -1, 2, -3]), np.int32([-5, -3, -64, -1, -64]))[0].tolist() == [1, -1, 1, 0, 0]


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(("name", "words"), [("i8", np.int8([5, -128])), ("f32", np.float32([1, -2.5]))])
def test_a_bitcast_takes_a_bool_as_one_bit(backend, name, words, tmp_path):
    width = 8 * words.itemsize
    flags = [[bool(int(word) >> bit & 1) for bit in range(width)] for word in words.view(f"uint{width}")]
    unpack = compile_op(tmp_path, backend, "bitcast_convert", [f"2x{name}"], f"2x{width}xi1")
    assert unpack(words)[0].tolist() == flags
    pack = compile_op(tmp_path, backend, "bitcast_convert", [f"2x{width}xi1"], f"2x{name}")
    assert pack(np.array(flags))[0].tolist() == words.tolist()
