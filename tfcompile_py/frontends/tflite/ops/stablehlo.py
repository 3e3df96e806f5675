"""The StableHLO ops that LiteRT runs, and their built-in kin. Converters emit them when no other operator fits."""

from typing import Any

from tfcompile_py.frontends.tflite.node import Node
from tfcompile_py.frontends.tflite.ops.control import values_of
from tfcompile_py.frontends.tflite.ops.rules import lowers
from tfcompile_py.frontends.tflite.ops.shapes import listed
from tfcompile_py.frontends.tflite.schema import enum_name
from tfcompile_py.ir import Block, TensorType, Value

_BINARY = ("add", "multiply", "maximum", "minimum", "and", "shift_left")
_WINDOW_FUNCTIONS = {"MUL": "multiply", "ALL": "and", "ANY": "or"} | {name.upper(): name for name in _BINARY}


def _attributes(options: Any, *names: str) -> dict[str, Any]:
    """The options have the same names, in camel case."""
    fields = {name: name.partition("_")[0] + "".join(map(str.title, name.split("_")[1:])) for name in names}
    return {name: tuple(listed(getattr(options, field))) for name, field in fields.items()}


def _combiner(n: Node) -> Block:
    (body,), scalar = n.operator.calls, TensorType((), n.stored(0).dtype)
    return n.w.region([scalar, scalar], lambda w, *pair: values_of(n.call(w, body, pair, {})))


@lowers(*(f"STABLEHLO_{name.upper()}" for name in _BINARY))
def binary(n: Node) -> Value:
    return n.w.op(n.operator.name.removeprefix("STABLEHLO_").lower(), n.stored(0), n.stored(1))


@lowers("STABLEHLO_PAD")
def pad(n: Node) -> Value:
    edges = _attributes(n.options("StablehloPad"), "edge_padding_low", "edge_padding_high", "interior_padding")
    return n.w.op("pad", n.stored(0), n.w.reshape(n.stored(1), ()), **edges)


@lowers("STABLEHLO_GATHER")
def gather(n: Node) -> Value:
    options = n.options("StablehloGather")
    numbers = _attributes(options, "offset_dims", "collapsed_slice_dims", "start_index_map", "slice_sizes")
    return n.w.op("gather", n.stored(0), n.stored(1), index_vector_dim=options.indexVectorDim, **numbers)


@lowers("STABLEHLO_SCATTER")
def scatter(n: Node) -> Value:
    options = n.options("StablehloScatter")
    numbers = _attributes(options, "update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims")
    return n.w.op(
        "scatter", *n.all_stored(), regions=[_combiner(n)], index_vector_dim=options.indexVectorDim, **numbers
    )


@lowers("STABLEHLO_REDUCE_WINDOW")
def reduce_window(n: Node) -> Value:
    options = n.options("StablehloReduceWindow")
    window = _attributes(options, "window_dimensions", "window_strides", "base_dilations", "window_dilations")
    edges = listed(options.padding)
    window["padding"] = tuple(zip(edges[::2], edges[1::2], strict=True))
    given = {name: value for name, value in window.items() if value}
    return n.w.op("reduce_window", n.stored(0), n.w.reshape(n.stored(1), ()), regions=[_combiner(n)], **given)


@lowers("DILATE")
def dilate(n: Node) -> Value:
    gaps = tuple(step - 1 for step in n.ints(1))
    edges = dict.fromkeys(("edge_padding_low", "edge_padding_high"), (0,) * len(gaps))
    return n.w.op("pad", n.stored(0), n.w.reshape(n.stored(2), ()), interior_padding=gaps, **edges)


@lowers("REDUCE_WINDOW")
def reduce_window_by_name(n: Node) -> Value:
    w, x = n.w, n.stored(0)
    name = _WINDOW_FUNCTIONS[enum_name("ReduceWindowFunction", n.options("ReduceWindow").reduceFunction)]
    taps, strides, dilations = (tuple(n.ints(position)) for position in (2, 3, 4))
    folded = w.fold_windows(name, x, taps, window_strides=strides, window_dilations=dilations)
    return w.apply(name, folded, w.reshape(n.stored(1), ()))
