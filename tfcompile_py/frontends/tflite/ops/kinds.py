"""The types that each operator is compiled for: those that LiteRT runs it on, since tests have no other judge.

They are the types of its main input, with a "q" for integers that have a scale. Control flow takes any.
"""

_QUANTIZED = "qint8 quint8 qint16"
_NARROW = "int8 uint8 int16"
_MOST = f"float32 float16 float64 {_QUANTIZED} {_NARROW} uint16 int32 uint32 int64"
_OPERATORS = {
    _MOST: "BITCAST",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL REDUCE_ANY",
    "complex64 complex128": "COMPLEX_ABS IMAG REAL",
    f"float16 {_QUANTIZED}": "DEQUANTIZE",
    "float32": (
        "BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN CEIL CONV_3D CONV_3D_TRANSPOSE "
        "Convolution2DTransposeBias FAKE_QUANT L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION MULTINOMIAL "
        "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 RFFT2D RNN SQUARE UNIDIRECTIONAL_SEQUENCE_RNN"
    ),
    "float32 float16": "COS FLOOR ROUND SIN",
    "float32 float16 float64": "ATAN2",
    f"float32 float16 float64 {_NARROW} uint16 int32 uint32 int64 uint64 bool": (
        "STABLEHLO_ADD STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY STABLEHLO_SCATTER"
    ),
    "float32 float16 int8 int16 int32 int64": "NEG",
    "float32 float16 qint8 int8": "DENSIFY",
    "float32 float16 qint8 quint8 int16 int32 int64 bool": "EQUAL",
    "float32 float16 qint8 quint8 int32 int64 bool": "NOT_EQUAL",
    f"float32 float16 {_QUANTIZED}": "GELU LOGISTIC SOFTMAX TANH",
    f"float32 float16 {_QUANTIZED} int32": "QUANTIZE",
    f"float32 float16 {_QUANTIZED} int16 int32 int64": "ADD GREATER GREATER_EQUAL LESS LESS_EQUAL",
    f"float32 float16 {_QUANTIZED} int16 int32 uint32 int64 complex64": "MUL",
    f"float32 float16 {_QUANTIZED} {_NARROW} int32 bool": "UNPACK",
    f"float32 float16 {_QUANTIZED} {_NARROW} int32 int64": "MAXIMUM MINIMUM",
    f"float32 float16 {_QUANTIZED} {_NARROW} int32 int64 bool": "GATHER GATHER_ND PAD PADV2 REVERSE_V2",
    f"float32 float16 {_QUANTIZED} {_NARROW} int32 uint32 int64 bool": "CONCATENATION",
    f"float32 float16 {_QUANTIZED} {_NARROW} uint16 int32 uint32 bool": "RESIZE_NEAREST_NEIGHBOR",
    "float32 float64 int32": "SIGN",
    "float32 float64 int32 int64": "BUCKETIZE",
    f"float32 float64 {_NARROW} int32 int64 bool": "STABLEHLO_REDUCE_WINDOW",
    f"float32 float64 {_NARROW} int32 int64": "DILATE REDUCE_WINDOW",
    "float32 int32": (
        "ADD_N POW SEGMENT_SUM UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM"
    ),
    "float32 int32 int64": "CUMSUM RANGE ZEROS_LIKE",
    "float32 int8 int16 int32": "FLOOR_DIV",
    "float32 int8 int16 int32 int64": "FLOOR_MOD",
    "float32 int8 uint8 int32 int64 bool": "SCATTER_ND",
    "float32 qint8": "ELU LSTM SVDF UNIDIRECTIONAL_SEQUENCE_LSTM",
    "float32 qint8 int32": "SQUARED_DIFFERENCE",
    "float32 qint8 qint16": "BATCH_MATMUL EXP LOG RSQRT SQRT",
    "float32 qint8 qint16 int16 int32": "ABS",
    "float32 qint8 qint16 int32 int64": "REDUCE_PROD",
    "float32 qint8 quint8": "HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX RELU_0_TO_1 RELU_N1_TO_1",
    f"float32 float16 {_QUANTIZED} int32 int64": "EMBEDDING_LOOKUP",
    "float32 qint8 quint8 int8 uint8 int32 bool": "ARG_MAX ARG_MIN",
    "float32 qint8 quint8 int8 uint8 int32 int64": "DEPTH_TO_SPACE SPACE_TO_DEPTH SPARSE_TO_DENSE",
    "float32 qint8 quint8 int8 uint8 int32 int64 bool": "ONE_HOT",
    "float32 quint8": "TFLite_Detection_PostProcess",
    "float32 quint8 qint16 uint8 int16 int32 int64": "REVERSE_SEQUENCE",
    f"float32 {_QUANTIZED}": (
        "AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED LEAKY_RELU MAX_POOL_2D PRELU RELU RELU6 "
        "RESIZE_BILINEAR TRANSPOSE_CONV"
    ),
    f"float32 {_QUANTIZED} int32": "DIV",
    f"float32 {_QUANTIZED} int32 int64": "MEAN SUB SUM",
    f"float32 {_QUANTIZED} {_NARROW} int32 int64": "SPLIT SPLIT_V TOPK_V2",
    f"float32 {_QUANTIZED} {_NARROW} int32 int64 bool": "REDUCE_MAX REDUCE_MIN",
    f"float32 {_QUANTIZED} {_NARROW} int32 uint32 int64": "MATRIX_DIAG MATRIX_SET_DIAG PACK",
    "int32 int64": "BROADCAST_ARGS",
    "int32": "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM",
    "int8 int16 int32": "STABLEHLO_SHIFT_LEFT",
    f"{_MOST} bfloat16 bool complex64": "CAST",
    f"{_MOST} uint64 bool complex64": (
        "BATCH_TO_SPACE_ND FILL MIRROR_PAD SELECT SELECT_V2 SLICE SPACE_TO_BATCH_ND STABLEHLO_GATHER STRIDED_SLICE "
        "TILE TRANSPOSE"
    ),
    f"{_MOST} uint64 bool complex64 complex128": (
        "BROADCAST_TO DYNAMIC_UPDATE_SLICE EXPAND_DIMS RANK RESHAPE SHAPE SQUEEZE STABLEHLO_PAD"
    ),
    f"{_NARROW} uint16 int32 uint32": "BITWISE_XOR RIGHT_SHIFT",
    f"{_NARROW} uint16 int32 uint32 int64 uint64 bool": "STABLEHLO_AND",
}
KINDS = {
    name if name.isupper() else f"custom operator {name}": kinds.split()
    for kinds, names in _OPERATORS.items()
    for name in names.split()
}
