"""Ops whose results depend on one element of each input, so that padding stays padding."""

from tfcompile_py.frontends.tensorflow.specialize.run_time.table import Node, treats
from tfcompile_py.frontends.tensorflow.specialize.scratch.padding import (
    Array,
    Padded,
    agreed,
    bounded,
    broadcast,
    data_of,
    filled,
    like,
    padded,
    scalar,
    sizes_of,
)
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_UNARY = """
    Abs Acos Acosh Angle Asin Asinh Atan Atanh BesselI0e BesselI1e Bucketize Cast Ceil ComplexAbs Conj Cos Cosh Digamma
    Elu Erf Erfc Erfinv Exp Expm1 FakeQuantWithMinMaxArgs Floor Imag Inv Invert IsFinite IsInf IsNan LeakyRelu Lgamma
    Log Log1p LogicalNot Ndtri Neg OnesLike PopulationCount Real Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid
    Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh ZerosLike
"""
_BROADCASTING = """
    Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor ClipByValue Complex Div DivNoNan FakeQuantWithMinMaxVars
    FloorDiv FloorMod Greater GreaterEqual LeftShift Less LessEqual LogicalAnd LogicalOr Maximum Minimum Mod Mul
    MulNoNan NextAfter Pow RealDiv RightShift SelectV2 SquaredDifference Sub TruncateDiv TruncateMod Xdivy
    Xlog1py Xlogy
"""
_OF_ONE_SHAPE = """
    AccumulateNV2 AddN ApproximateEqual EluGrad LeakyReluGrad ReciprocalGrad Relu6Grad ReluGrad RsqrtGrad SeluGrad
    SigmoidGrad SoftplusGrad SqrtGrad TanhGrad
"""


@treats(*_UNARY.split())
def unary(node: Node, x: Array) -> Array:
    return like(x, node(data_of(x)))


@treats(*_BROADCASTING.split())
def broadcasting(node: Node, *inputs: Array) -> Array:
    operands, sizes = broadcast(inputs)
    data = node(*map(data_of, operands))
    return data if all(isinstance(size, int) for size in sizes) else Padded(data, tuple(sizes))


@treats("Equal", "NotEqual")
def equal(node: Node, x: Array, y: Array) -> Array:
    """`x == y` is a scalar if the shapes do not broadcast. Run-time sizes are taken to, as for any other op."""
    pairs = zip(reversed(x.shape.as_list()), reversed(y.shape.as_list()), strict=False)
    if any(a != b and {a, b}.isdisjoint([1, None]) for a, b in pairs):
        return scalar(node.op == "NotEqual", tf.bool)
    return broadcasting(node, x, y)


@treats(*_OF_ONE_SHAPE.split())
def of_one_shape(node: Node, *inputs: Array) -> Array:
    operands, _ = agreed(inputs, [range(x.shape.rank) for x in inputs])
    return like(operands[0], node(*map(data_of, operands)))


@treats("Igamma", "Igammac", "Betainc", "Zeta", "Polygamma")
def iterative(node: Node, *inputs: Array) -> Array:
    """These loop until every element has converged, which padding might never do."""
    return broadcasting(node, *(like(x, filled(x, 2)) for x in inputs))


@treats("Select")
def select(node: Node, condition: Array, x: Array, y: Array) -> Array:
    """The condition's axes are the first ones."""
    inputs = [condition, x, y]
    operands, _ = agreed(inputs, [range(each.shape.rank) for each in inputs])
    return like(operands[1], node(*map(data_of, operands)))


@treats("BiasAdd", "BiasAddV1")
def bias_add(node: Node, x: Array, bias: Array) -> Array:
    channels = 1 if node.attrs.get("data_format") == "NCHW" else x.shape.rank - 1
    (x, bias), _ = agreed([x, bias], [range(x.shape.rank), [channels]])
    return like(x, node(data_of(x), data_of(bias)))


@treats("Bitcast")
def bitcast(node: Node, x: Array) -> Array:
    if x.dtype.size < node.attrs["type"].size:
        x = bounded(x, node.attrs["type"].size // x.dtype.size, -1)
    data = node(data_of(x))
    return padded(data, [*sizes_of(x), *data.shape[x.shape.rank :]][: data.shape.rank])
