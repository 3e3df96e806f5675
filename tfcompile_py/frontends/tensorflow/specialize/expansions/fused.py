"""Ops that Grappler and optimize_for_inference make from several, and retired ops that old graphs still hold."""

from collections.abc import Callable
from typing import Any

from tfcompile_py.frontends.tensorflow.specialize.expansions.resize import resize_bilinear
from tfcompile_py.frontends.tensorflow.specialize.expansions.rules import check, expands
from tfcompile_py.frontends.tensorflow.specialize.scratch.trace import Refusal
from tfcompile_py.frontends.tensorflow.tensorflow_import import tf

_ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "Relu": tf.nn.relu,
    "Relu6": tf.nn.relu6,
    "Elu": tf.nn.elu,
    "Tanh": tf.tanh,
    "Sigmoid": tf.sigmoid,
    "GeluApproximate": lambda x: tf.nn.gelu(x, approximate=True),
    "GeluExact": lambda x: tf.nn.gelu(x, approximate=False),
    "_MklSwish": lambda x: x * tf.sigmoid(x),
    "_MklFusedMish": lambda x: x * tf.tanh(tf.nn.softplus(x)),
    "_FusedHardSwish": lambda x: x * tf.nn.relu6(x + 3) / 6,
}
_ARGUMENT_COUNTS = {"BiasAdd": 1, "Add": 1, "FusedBatchNorm": 4}


def _epilogue(
    x: tf.Tensor,
    args: list[tf.Tensor],
    fused_ops: list[str],
    epsilon: float,
    leakyrelu_alpha: float,
    layout: str = "NHWC",
) -> tf.Tensor:
    check(
        sum(_ARGUMENT_COUNTS.get(op, 0) for op in fused_ops) == len(args),
        f"{len(args)} arguments do not fit {fused_ops}",
    )
    remaining = iter(args)

    def per_channel() -> tf.Tensor:
        return tf.reshape(next(remaining), [-1, *[1] * (x.shape.rank - 2 if layout.startswith("NC") else 0)])

    for op in fused_ops:
        if op == "BiasAdd":
            x += per_channel()
        elif op == "Add":
            x += next(remaining)
        elif op == "FusedBatchNorm":
            scale, offset, mean, variance = (per_channel() for _ in range(4))
            x = tf.nn.batch_normalization(x, mean, variance, offset, scale, epsilon)
        elif op == "LeakyRelu":
            x = tf.nn.leaky_relu(x, leakyrelu_alpha)
        elif op in _ACTIVATIONS:
            x = _ACTIVATIONS[op](x)
        else:
            raise Refusal(f"its fused op '{op}' is not supported. Export the graph without Grappler's remapping.")
    return x


@expands("_FusedMatMul")
def fused_matmul(
    a: tf.Tensor,
    b: tf.Tensor,
    args: list[tf.Tensor],
    *,
    transpose_a: bool,
    transpose_b: bool,
    fused_ops: list[str],
    epsilon: float,
    leakyrelu_alpha: float,
) -> tf.Tensor:
    return _epilogue(tf.matmul(a, b, transpose_a, transpose_b), args, fused_ops, epsilon, leakyrelu_alpha)


def _fused_convolution(op: str, convolve: Callable[..., tf.Tensor], ignoring: list[str]) -> None:
    @expands(op, ignoring=ignoring)
    def rule(
        x: tf.Tensor,
        kernel: tf.Tensor,
        args: list[tf.Tensor],
        *host_args: Any,
        strides: list[int],
        padding: str,
        dilations: list[int],
        data_format: str,
        fused_ops: list[str],
        epsilon: float,
        leakyrelu_alpha: float,
        explicit_paddings: list[int] | None = None,
    ) -> tf.Tensor:
        geometry = {"strides": strides, "padding": padding, "dilations": dilations, "data_format": data_format}
        if explicit_paddings:
            geometry["explicit_paddings"] = explicit_paddings
        return _epilogue(
            convolve(input=x, filter=kernel, **geometry), args, fused_ops, epsilon, leakyrelu_alpha, data_format
        )


_fused_convolution("_FusedConv2D", tf.raw_ops.Conv2D, ["num_args", "use_cudnn_on_gpu"])
_fused_convolution("_FusedDepthwiseConv2dNative", tf.raw_ops.DepthwiseConv2dNative, [])
_fused_convolution("_FusedConv3D", tf.raw_ops.Conv3D, [])


@expands("FusedPadConv2D")
def pad_conv(
    x: tf.Tensor, paddings: tf.Tensor, kernel: tf.Tensor, *, mode: str, strides: list[int], padding: str
) -> tf.Tensor:
    return tf.nn.conv2d(tf.pad(x, paddings, mode), kernel, strides, padding)


@expands("FusedResizeAndPadConv2D")
def resize_pad_conv(
    x: tf.Tensor,
    size: tf.Tensor,
    paddings: tf.Tensor,
    kernel: tf.Tensor,
    *,
    resize_align_corners: bool,
    mode: str,
    strides: list[int],
    padding: str,
) -> tf.Tensor:
    resized = resize_bilinear(x, size, align_corners=resize_align_corners, half_pixel_centers=False)
    return pad_conv(tf.cast(resized, x.dtype), paddings, kernel, mode=mode, strides=strides, padding=padding)


@expands("BatchNormWithGlobalNormalization")
def global_batch_norm(*inputs: tf.Tensor, variance_epsilon: float, scale_after_normalization: bool) -> tf.Tensor:
    x, mean, variance, offset, scale = inputs
    scale = scale if scale_after_normalization else None
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, variance_epsilon)


@expands("Conv3DBackpropInput")
def conv3d_transpose(
    x: tf.Tensor, kernel: tf.Tensor, gradient: tf.Tensor, *, strides: list[int], padding: str, dilations: list[int]
) -> tf.Tensor:
    return tf.nn.conv3d_transpose(gradient, kernel, tf.shape(x), strides, padding, dilations=dilations)


@expands("AdjustContrast")
def adjust_contrast(images: tf.Tensor, factor: tf.Tensor, lowest: tf.Tensor, highest: tf.Tensor) -> tf.Tensor:
    adjusted = tf.raw_ops.AdjustContrastv2(images=tf.cast(images, tf.float32), contrast_factor=factor)
    return tf.clip_by_value(adjusted, lowest, highest)
