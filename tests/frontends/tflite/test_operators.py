"""Each operator against LiteRT, in each of its types."""

import numpy as np
import pytest
from scipy import stats

import tfcompile_py
from tests.support.tflite_cases import CASES
from tests.support.tflite_files import File, OpResolverType, assert_matches, litert
from tfcompile_py.frontends.tflite.ops import RULES
from tfcompile_py.frontends.tflite.ops.kinds import KINDS

CONTROL_FLOW = {"IF", "WHILE", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "STABLEHLO_COMPOSITE"}
RANDOM = {"RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"}
ALL_KINDS = sorted({kind for kinds in KINDS.values() for kind in kinds})


def test_every_rule_has_its_types_listed():
    assert RULES.keys() == KINDS.keys() | CONTROL_FLOW


@pytest.mark.parametrize("name", sorted(KINDS.keys() - RANDOM))
def test_operator_matches_litert(name):
    for kind in KINDS[name]:
        cases = [case for case in CASES if case.name == name and case.suits(kind)]
        assert cases, kind
        for case in cases:
            case.build(graph := File().graph(kind), name)
            kernels = OpResolverType.AUTO if case.optimized else OpResolverType.BUILTIN_REF
            has_state = any(tensor.isVariable for tensor in graph.stored.tensors)
            assert_matches(graph, case.allowed(kind), calls=3 if has_state else 1, kernels=kernels)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ALL_KINDS)
def test_native_code_matches_litert(kind):
    graph, steps = File().graph(kind), []
    for case in CASES:
        if kind in KINDS[case.name] and case.suits(kind) and not case.optimized:
            case.build(graph, case.name)
            steps += [case.allowed(kind)] * (len(graph.stored.outputs) - len(steps))
    assert_matches(graph, steps, backend="native", calls=2)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_random_numbers_are_distributed_as_literts(backend):
    g, seeds = File().graph(), {"options": "Random", "seed": 1, "seed2": 2}
    for name in "RANDOM_UNIFORM", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL":
        g.op(name, [2, 3000], **seeds)
    g.op("MULTINOMIAL", g.x(2, 5, span=(-1, 1)), g.const(3000), out="int64", **seeds)
    model = tfcompile_py.compile(g.file.content(), backend=backend)
    first, second = model(*g.feeds), model(*g.feeds)
    assert not np.array_equal(first[0], first[1])
    for got, again, want in zip(first, second, litert(g.file.content())(*g.feeds), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert not np.array_equal(got, again)
        assert stats.ks_2samp(got, want, axis=1).statistic.max() < 0.06


def test_a_quantized_lstm_saturates_each_product():
    """A large input is cut off before the recurrent term is added, which can then pull the gate back."""
    g = File().graph("qint8")
    x = g.fed(np.full((1, 3, 1), 127), "qint8", q=(1.0, 0))
    inputs, recurrent = ([g.const([[sign * 127]], "qint8", q=(0.08, 0)) for _ in range(4)] for sign in (1, -1))
    biases = [g.const([0], "qint32", q=(0.08, 0)) for _ in range(4)]
    states = (
        g.tensor((1, 1), q=(1 / 128, 0), isVariable=True),
        g.tensor((1, 1), "qint16", q=(2**-11, 0), isVariable=True),
    )
    g.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        *(x, *inputs, *recurrent, None, None, None, *biases, None, None, *states),
        q=(1 / 128, 0),
        intermediates=[g.tensor((0,), q=(1 / 128, 0)) for _ in range(5)],
        options="UnidirectionalSequenceLSTM",
        fusedActivationFunction=4,
    )
    assert_matches(g, steps=1)


def test_what_is_unsupported_is_refused_all_at_once():
    g = File().graph()
    x = g.x(4)
    g.op("WHERE", x, out="int64")
    g.op("FlexErf", x)
    g.op("SIN", g.x(4, kind="int32"), out="int32")
    g.op("ADD", x, x, fusedActivationFunction=5)
    g.op("FULLY_CONNECTED", x, g.c(4, 4), weightsFormat=1)
    g.op("FAKE_QUANT", x, narrowRange=True)
    g.op("LSTM", x, options="LSTM", kernelType=1)
    g.op("RESHAPE", x, [4], out="string")
    inner = g.file.graph()
    inner.op("UNIQUE", inner.x(4))
    g.op("STABLEHLO_COMPOSITE", x, options="StableHLOComposite", name="f", decompositionSubgraphIndex=inner.index)
    with pytest.raises(tfcompile_py.UnsupportedError) as refusal:
        tfcompile_py.compile(g.file.content(), backend="numpy")
    assert [line.split(", at '")[0].strip() for line in str(refusal.value).splitlines()[1:-1]] == [
        "ADD with the fused activation SIGN_BIT",
        "FAKE_QUANT with a narrow range",
        "FULLY_CONNECTED with shuffled weights",
        "LSTM with the basic kernel",
        "RESHAPE on a tensor of type string",
        "SIN on int32",
        "UNIQUE",
        "WHERE",
        "a feed or fetch of type string",
        "custom operator FlexErf",
    ]


def test_a_shape_that_depends_on_data_is_refused_by_name():
    g = File().graph()
    g.op("RESHAPE", g.x(6), g.fed([2, 3], name="sizes"))
    with pytest.raises(tfcompile_py.UnsupportedError, match=r"RESHAPE 't2': its input 'sizes' must be known"):
        tfcompile_py.compile(g.file.content(), backend="numpy")
