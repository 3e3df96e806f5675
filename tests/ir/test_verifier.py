import numpy as np
import pytest

from tfcompile_py.ir import Block, Op, Program, TensorType, Value
from tfcompile_py.ir.inference import RULES, Malformed
from tfcompile_py.ir.signature import Signature
from tfcompile_py.ir.verifier import verify
from tfcompile_py.ir.writer import Writer


def value(*shape, dtype=np.float32):
    return Value(TensorType(shape, np.dtype(dtype)))


DOT = {"lhs_contracting_dimensions": (1,), "rhs_contracting_dimensions": (0,)}
EDGES = {"edge_padding_low": (1,), "edge_padding_high": (-2,), "interior_padding": (1,)}


@pytest.mark.parametrize(
    ("name", "operands", "keywords", "wanted"),
    [
        ("clamp", [value(), value(2, 3), value()], {}, "float32[2,3]"),
        ("abs", [value(2, dtype=np.complex128)], {}, "float64[2]"),
        ("is_finite", [value(2)], {}, "bool[2]"),
        ("convert", [value(2)], {"dtype": np.int8}, "int8[2]"),
        ("bitcast_convert", [value(2)], {"dtype": np.int8}, "int8[2,4]"),
        ("concatenate", [value(2, 3), value(2, 4)], {"dimension": 1}, "float32[2,7]"),
        ("pad", [value(5), value()], EDGES, "float32[8]"),
        ("dot_general", [value(2, 3), value(3, 4)], DOT, "float32[2,4]"),
        ("dot_general", [value(2, 3, dtype="u1"), value(3, 4, dtype="i1")], DOT | {"dtype": "i4"}, "int32[2,4]"),
        ("fft", [value(2, 8)], {"fft_type": "RFFT", "fft_length": (8,)}, "complex64[2,5]"),
    ],
)
def test_result_types_are_inferred(name, operands, keywords, wanted):
    writer = Writer([])
    result = writer.op(name, *operands, **keywords)
    assert str(result.type) == wanted
    verify(Block(operands, writer.ops, [result]))


@pytest.mark.parametrize(
    ("name", "operands", "keywords", "message"),
    [
        ("add", [value(2), value(3)], {}, "one shape"),
        ("add", [value(2), value(2, dtype=np.int8)], {}, "one dtype"),
        ("convert", [value(2)], {}, "cannot tell its result's dtype"),
        ("reshape", [value(2)], {"shape": [3]}, "as many elements"),
        ("dot_general", [value(2, 3), value(4, 4)], DOT, "equal batches and depths"),
    ],
)
def test_operands_that_do_not_fit_are_refused(name, operands, keywords, message):
    with pytest.raises(Malformed, match=message):
        Writer([]).op(name, *operands, **keywords)


X, Y = value(2), value(2)


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ([], "returns a value that is not defined"),
        ([Op("negate", [value(2)], [Y])], "not defined before it"),
        ([Op("negate", [X], [Y])] * 2, "defined twice"),
        ([Op("frobnicate", [X], [Y])], "not in the schema"),
        ([Op("reverse", [X], [Y])], "must have the attributes"),
        ([Op("negate", [X], [value(3)])], "gives the shape"),
        ([Op("negate", [X], [value(2, dtype=np.int8)])], "gives float32"),
    ],
)
def test_faults_are_found(ops, message):
    with pytest.raises(Malformed, match=message):
        verify(Block([X], ops, [Y]))


def test_an_op_without_a_rule_keeps_its_types(monkeypatch):
    monkeypatch.delitem(RULES, "negate")
    result = Writer(ops := []).op("negate", X, shape=[7], dtype=np.int8)
    verify(Block([X], ops, [result]))
    assert str(result.type) == "int8[7]"


def test_passes_are_verified_in_tests():
    from tfcompile_py.claims import claim_kernels, simplify
    from tfcompile_py.passes.quantizing import to_integers

    wrong = value(3)
    body = Block([X], [Op("tanh", [X], [wrong])], [wrong])
    for run in simplify, lambda body: claim_kernels(body, False), lambda b: to_integers(Program(b, Signature((), ()))):
        with pytest.raises(Malformed):
            run(body)
