import ml_dtypes
import numpy as np
import pytest
from jaxlib.mlir.dialects import stablehlo

from tests.support.mlir_text import module
from tfcompile_py import interpreter
from tfcompile_py.errors import ArtifactError, GraphError, UnsupportedError
from tfcompile_py.ir import Block, Program, TensorType, Value, storage
from tfcompile_py.ir.dtypes import BY_NAME
from tfcompile_py.ir.mlir import parse_module, to_bytecode
from tfcompile_py.ir.printer import print_module
from tfcompile_py.ir.reader import read_module
from tfcompile_py.ir.signature import Port, Signature, Variable
from tfcompile_py.ir.writer import Writer

X = np.arange(6, dtype=np.float32).reshape(2, 3)
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
INDICES = np.array([[2, 0], [1, 1]], np.int32)
DOUBLE = "func.func private @double(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {\n" + (
    "%y = stablehlo.add %x, %x : tensor<2x3xf32>\nreturn %y : tensor<2x3xf32>\n}"
)

# Each row: the text, its arguments, the expected result, and the ops that it becomes.
RESPELLED = {
    "dot": ("%r = stablehlo.dot %a, %b : ($a, $b) -> tensor<2x2xf32>", [X, X.T], X @ X.T, ["dot_general"]),
    "broadcast": (
        "%r = stablehlo.broadcast %a, sizes = [2] : ($a) -> tensor<2x2x3xf32>",
        [X],
        np.stack([X, X]),
        ["broadcast_in_dim"],
    ),
    "einsum": (
        '%r = stablehlo.einsum %a, %b, config = "bij,bi->jb" : ($a, $b) -> tensor<4x2xf32>',
        [CUBE, X],
        np.einsum("bij,bi->jb", CUBE, X),
        ["dot_general", "transpose"],
    ),
    "unary_einsum": (
        '%r = stablehlo.unary_einsum %a, config = "bij->jb" : ($a) -> tensor<4x2xf32>',
        [CUBE],
        CUBE.sum(1).T,
        ["constant", "reduce", "transpose"],
    ),
    "torch_index_select": (
        '%r = "stablehlo.torch_index_select"(%a, %b) {dim = 2, batch_dims = 1} : ($a, $b) -> tensor<2x3x2xf32>',
        [CUBE, INDICES],
        np.take_along_axis(CUBE, INDICES[:, None], 2),
        ["gather"],
    ),
    "broadcast_add": (
        "%r = chlo.broadcast_add %a, %b : ($a, $b) -> tensor<2x3xf32>",
        [X, X[1]],
        X + X[1],
        ["broadcast_in_dim", "broadcast_in_dim", "add"],
    ),
    "if": (
        '%r = "stablehlo.if"(%b) ({stablehlo.return %a : $a}, {%n = stablehlo.negate %a : $a\n'
        "stablehlo.return %n : $a}) : ($b) -> tensor<2x3xf32>",
        [X, np.array(False)],
        -X,
        ["convert", "case"],
    ),
    "mhlo": ("%c = mhlo.copy %a : $a\n%r = mhlo.sinh %c : $a", [X * 0], X * 0, ["chlo.sinh"]),
    "tuples and tokens": (
        "%k = stablehlo.after_all : !stablehlo.token\n%i = stablehlo.tuple %a, %k : tuple<$a, !stablehlo.token>\n"
        "%t = stablehlo.tuple %i, %b : tuple<tuple<$a, !stablehlo.token>, $b>\n"
        "%r = stablehlo.get_tuple_element %t[1] : (tuple<tuple<$a, !stablehlo.token>, $b>) -> $b",
        [CUBE, X],
        X,
        [],
    ),
    "sharding": (
        '%r = stablehlo.custom_call @Sharding(%a) {mhlo.sharding = "{replicated}"} : ($a) -> $a',
        [X],
        X,
        [],
    ),
    "call and composite": (
        '%d = call @double(%a) : ($a) -> $a\n%r = stablehlo.composite "a.b" %d {decomposition = @double} : ($a) -> $a',
        [X],
        4 * X,
        ["add", "add"],
    ),
}


@pytest.mark.parametrize(("text", "arguments", "expected", "names"), RESPELLED.values(), ids=RESPELLED)
def test_ops_are_respelled(text, arguments, expected, names):
    result = f"return %r : tensor<{'x'.join(map(str, expected.shape))}xf32>"
    program = read_module(module(f"{text}\n{result}", *arguments, functions=DOUBLE))
    assert [op.name for op in program.body.ops] == names
    for copy in program, read_module(print_module(program)):
        np.testing.assert_array_equal(interpreter.run(copy, arguments)[0], expected, strict=True)


REFUSED = {
    "collective_permute is a collective": (
        '%r = "stablehlo.collective_permute"(%a) {source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>} : ($a) -> $a'
    ),
    "infeed exchanges data": (
        "%k = stablehlo.after_all : !stablehlo.token\n"
        '%r, %l = "stablehlo.infeed"(%k) : (!stablehlo.token) -> ($a, !stablehlo.token)'
    ),
    "node 'log': the host callback 'xla_ffi_python_cpu_callback'": (
        '%r = stablehlo.custom_call @xla_ffi_python_cpu_callback(%a) : ($a) -> $a loc("log")'
    ),
    "custom call 'mine'": "%r = stablehlo.custom_call @mine(%a) : ($a) -> $a",
    "unknown attribute 'saturate'": '%r = "stablehlo.abs"(%a) {saturate = true} : ($a) -> $a',
    "element type f8E5M2": (
        "%s = stablehlo.convert %a : ($a) -> tensor<2x3xf8E5M2>\n%r = stablehlo.convert %s : (tensor<2x3xf8E5M2>) -> $a"
    ),
    "unbounded size": (
        "%s = stablehlo.convert %a : ($a) -> tensor<?x3xf32>\n%r = stablehlo.convert %s : (tensor<?x3xf32>) -> $a"
    ),
    "without eliding constants": "%r = stablehlo.constant dense_resource<__elided__> : $a",
    "@main is recursive": "%r = call @main(%a) : ($a) -> $a",
}


@pytest.mark.parametrize(("message", "text"), REFUSED.items(), ids=REFUSED)
def test_the_unknown_is_refused_by_name(message, text):
    with pytest.raises(UnsupportedError, match=message):
        read_module(module(f"{text}\nreturn %r : $a", X))


def test_broken_modules_give_a_reason():
    good = parse_module(module("return %a : $a", X))
    portable = stablehlo.serialize_portable_artifact(good, stablehlo.get_current_version())
    assert read_module(portable).signature.feeds[0].shape == X.shape
    for source, message in [
        (module("%r = stablehlo.abs %z : $a\nreturn %r : $a", X), "line 3: .*undeclared"),
        ("", "no function @main"),
        (to_bytecode(good)[:40], "not a valid"),
        (portable[:40], "not a valid"),
    ]:
        with pytest.raises(GraphError, match=message):
            read_module(source)


def _returning(*arrays, location=""):
    writer = Writer([], location)
    return Program(Block([], writer.ops, [writer.constant(array) for array in arrays]), Signature((), ()))


@pytest.mark.parametrize("dtype", BY_NAME.values(), ids=str)
def test_constants_keep_every_bit(dtype):
    raw = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 256, 300 * dtype.itemsize, np.uint8)
    many = raw.view(dtype)
    odd = np.array([np.inf, -0.0, np.nan, 1e-40], dtype) if dtype.kind not in "biu" else many[:4]
    arrays = [many.reshape(3, 100), many[:12].reshape(2, 6), odd, many[:0], many[0], np.broadcast_to(many[1], (9, 999))]
    program = _returning(*arrays)
    for copy in read_module(print_module(program)), storage.from_bytes(storage.to_bytes(program)):
        read = [op.attributes["value"] for op in copy.body.ops]
        assert [(x.dtype, x.shape, x.tobytes()) for x in read] == [(x.dtype, x.shape, x.tobytes()) for x in arrays]
        assert read[-1].strides == (0, 0)


def test_any_node_name_survives_as_a_location():
    name = 'a/"b"\\\n ü'
    assert read_module(print_module(_returning(X, location=name))).body.ops[0].location == name


def test_a_long_chain_needs_no_recursion():
    writer, values = Writer([]), [Value(TensorType((), np.dtype(np.int32)))]
    for _ in range(3000):
        values.append(writer.op("add", values[0], values[-1]))
    program = read_module(print_module(Program(Block(values[:1], writer.ops, values[-1:]), Signature((), ()))))
    assert interpreter.run(storage.from_bytes(storage.to_bytes(program)), [np.int32(1)]) == [3001]


def test_a_stored_program_keeps_its_signature_and_notices_damage():
    initial = X.astype(ml_dtypes.bfloat16)
    fetch = Port("y", (5,), np.dtype(bool), "y:0", True, (0,))
    signature = Signature((), (fetch,), (Variable("v", (2, 3), initial.dtype, True, initial),))
    data = storage.to_bytes(Program(_returning(X).body, signature))
    loaded = storage.from_bytes(data).signature
    assert loaded == signature
    np.testing.assert_array_equal(loaded.variables[0].initial, initial)
    with pytest.raises(ArtifactError, match="damaged"):
        storage.from_bytes(data[:-30])
