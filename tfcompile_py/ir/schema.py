"""Every op that a program may hold, with its attributes: the one table behind the reader and the printer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tfcompile_py.ir.program import Op

ELEMENTWISE = frozenset(
    """abs add and atan2 cbrt ceil clamp compare complex convert cosine count_leading_zeros divide exponential
    dequantize quantize
    exponential_minus_one floor imag is_finite log log_plus_one logistic maximum minimum multiply negate not or popcnt
    power real reduce_precision remainder round_nearest_afz round_nearest_even rsqrt select shift_left
    shift_right_arithmetic shift_right_logical sign sine sqrt subtract tan tanh xor
    chlo.acos chlo.acosh chlo.asin chlo.asinh chlo.atan chlo.atanh chlo.bessel_i1e chlo.conj chlo.cosh chlo.digamma
    chlo.erf chlo.erf_inv chlo.erfc chlo.is_inf chlo.is_neg_inf chlo.is_pos_inf chlo.lgamma chlo.mulhi chlo.next_after
    chlo.polygamma chlo.sinh chlo.square chlo.zeta""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Attribute:
    """How one attribute is spelled in MLIR, and its value when it is left out."""

    kind: str
    default: Callable[[Op], Any] | None = None
    enum: str = ""  # The mnemonic, for the kind "enum".


@dataclass(frozen=True)
class Struct:
    """Dimension numbers, whose fields become attributes of their own."""

    mnemonic: str
    binding: str  # Its class in the dialect's Python module.
    fields: tuple[str, ...]


def _fixed(kind: str, default: Any) -> Attribute:
    return Attribute(kind, lambda op: default)


def _per_axis(kind: str, entry: Any, unwindowed: int = 0) -> Attribute:
    return Attribute(kind, lambda op: (entry,) * (len(op.operands[0].shape) - unwindowed))


def _compare_type(op: Op) -> str:
    return {"i": "SIGNED", "u": "UNSIGNED", "b": "UNSIGNED"}.get(op.operands[0].dtype.kind, "FLOAT")


_INT, _INTS, _FALSE = Attribute("i64"), Attribute("ints"), _fixed("bool", False)
_BATCH_NORM = {"epsilon": Attribute("f32"), "feature_index": _INT}
_WINDOW = {"window_strides": _per_axis("ints", 1), "padding": _per_axis("pairs", (0, 0))}
_DOT_FIELDS = tuple(f"{side}_{role}_dimensions" for role in ("batching", "contracting") for side in ("lhs", "rhs"))
_CONVOLUTION_FIELDS = (
    *("input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"),
    *("kernel_input_feature_dimension", "kernel_output_feature_dimension", "kernel_spatial_dimensions"),
    *("output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"),
)
_GATHER_FIELDS = (
    *("offset_dims", "collapsed_slice_dims", "operand_batching_dims", "start_indices_batching_dims"),
    *("start_index_map", "index_vector_dim"),
)
_SCATTER_FIELDS = (
    *("update_window_dims", "inserted_window_dims", "input_batching_dims", "scatter_indices_batching_dims"),
    *("scatter_dims_to_operand_dims", "index_vector_dim"),
)

OPS: dict[str, dict[str, Any]] = {
    **{name: {} for name in ELEMENTWISE},
    "batch_norm_grad": _BATCH_NORM,
    "batch_norm_inference": _BATCH_NORM,
    "batch_norm_training": _BATCH_NORM,
    "bitcast_convert": {},
    "broadcast_in_dim": {"broadcast_dimensions": _INTS},
    "case": {},
    "chlo.top_k": {"k": _INT},
    "cholesky": {"lower": _FALSE},
    "compare": {
        "comparison_direction": Attribute("enum", enum="comparison_direction"),
        "compare_type": Attribute("enum", _compare_type, enum="comparison_type"),
    },
    "concatenate": {"dimension": _INT},
    "constant": {"value": Attribute("tensor")},
    "convolution": {
        "dimension_numbers": Struct("conv", "ConvDimensionNumbers", _CONVOLUTION_FIELDS),
        "window_strides": _per_axis("ints", 1, unwindowed=2),
        "padding": _per_axis("pairs", (0, 0), unwindowed=2),
        "lhs_dilation": _per_axis("ints", 1, unwindowed=2),
        "rhs_dilation": _per_axis("ints", 1, unwindowed=2),
        "window_reversal": _per_axis("bools", False, unwindowed=2),
        "feature_group_count": _INT,
        "batch_group_count": _INT,
    },
    "custom_call": {
        "call_target_name": Attribute("string"),
        "backend_config": _fixed("config", ""),  # Text, or a dict of numbers and strings for api_version 4.
        "api_version": _fixed("i32", 1),
        "has_side_effect": _FALSE,
        "operand_layouts": _fixed("layouts", None),  # For each operand, its axes from minor to major.
        "result_layouts": _fixed("layouts", None),
        "output_operand_aliases": _fixed("alias", None),  # The operand whose memory the one result takes.
    },
    "dot_general": {"dot_dimension_numbers": Struct("dot", "DotDimensionNumbers", _DOT_FIELDS)},
    "dynamic_reshape": {},
    "dynamic_slice": {"slice_sizes": _INTS},
    "dynamic_update_slice": {},
    "fft": {"fft_type": Attribute("enum", enum="fft_type"), "fft_length": _INTS},
    "gather": {
        "dimension_numbers": Struct("gather", "GatherDimensionNumbers", _GATHER_FIELDS),
        "slice_sizes": _INTS,
        "indices_are_sorted": _FALSE,
    },
    "get_dimension_size": {"dimension": _INT},
    "iota": {"iota_dimension": _INT},
    "map": {"dimensions": _INTS},
    "optimization_barrier": {},
    "pad": {"edge_padding_low": _INTS, "edge_padding_high": _INTS, "interior_padding": _INTS},
    "reduce": {"dimensions": _INTS},
    "reduce_precision": {"exponent_bits": Attribute("i32"), "mantissa_bits": Attribute("i32")},
    "reduce_window": {
        "window_dimensions": _INTS,
        "base_dilations": _per_axis("ints", 1),
        "window_dilations": _per_axis("ints", 1),
        **_WINDOW,
    },
    "reshape": {},
    "reverse": {"dimensions": _INTS},
    "rng": {"rng_distribution": Attribute("enum", enum="rng_distribution")},
    "rng_bit_generator": {"rng_algorithm": Attribute("enum", enum="rng_algorithm")},
    "scatter": {
        "scatter_dimension_numbers": Struct("scatter", "ScatterDimensionNumbers", _SCATTER_FIELDS),
        "indices_are_sorted": _FALSE,
        "unique_indices": _FALSE,
    },
    "select_and_scatter": {"window_dimensions": _per_axis("ints", 1), **_WINDOW},
    "set_dimension_size": {"dimension": _INT},
    "slice": {"start_indices": _INTS, "limit_indices": _INTS, "strides": _INTS},
    "sort": {"dimension": _fixed("i64", -1), "is_stable": _FALSE},
    "transpose": {"permutation": _INTS},
    "triangular_solve": {
        "left_side": Attribute("bool"),
        "lower": Attribute("bool"),
        "unit_diagonal": Attribute("bool"),
        "transpose_a": Attribute("enum", enum="transpose"),
    },
    "while": {},
}


def fill_defaults(op: Op) -> Op:
    """Give `op` the attributes that it leaves out."""
    for name, spec in OPS.get(op.name, {}).items():
        if isinstance(spec, Struct):
            for field in spec.fields:
                op.attributes.setdefault(field, ())
        elif name not in op.attributes and spec.default:
            op.attributes[name] = spec.default(op)
    return op
