"""Operators from quantised tensors to quantised tensors: dequantise, compute, quantise."""

from collections.abc import Callable
from typing import Any

from onnxjit import ir
from onnxjit.ir import DType, Tensor
from onnxjit.ops import activations, pooling, quantization, registry
from onnxjit.ops.microsoft.domain import on_image, operator
from onnxjit.ops.quantization import quantized


def _scalar(x: Tensor | None) -> Tensor | None:
    return None if x is None else ir.reshape(x, ())


def _real(x: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    return quantization.dequantize_linear(x, ir.reshape(scale, ()), _scalar(zero_point))


def _codes(y: Tensor, scale: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    return quantized(y / ir.reshape(scale, ()), _scalar(zero_point), dtype)


@operator("QuantizeLinear", widen=False)
def quantize_linear(x: Tensor, y_scale: Tensor, y_zero_point: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return quantization.quantize_linear(x, ir.widen(y_scale), y_zero_point, axis=axis)


@operator("DequantizeLinear", widen=False)
def dequantize_linear(x: Tensor, x_scale: Tensor, x_zero_point: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return quantization.dequantize_linear(x, x_scale, x_zero_point, axis=axis)


def _register_unary(name: str, function: Callable[..., Tensor]) -> None:
    @operator(name, like=function)
    def unary(
        x: Tensor,
        x_scale: Tensor,
        x_zero_point: Tensor | None,
        y_scale: Tensor,
        y_zero_point: Tensor | None = None,
        *,
        channels_last: int = 0,
        **attributes: Any,
    ) -> Tensor:
        y = on_image(lambda image: function(image, **attributes), _real(x, x_scale, x_zero_point), channels_last)
        return _codes(y, y_scale, y_zero_point, x.dtype)


def _register_binary(name: str, primitive: str) -> None:
    @operator(name)
    def binary(
        a: Tensor,
        a_scale: Tensor,
        a_zero_point: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero_point: Tensor | None,
        c_scale: Tensor,
        c_zero_point: Tensor | None = None,
    ) -> Tensor:
        c = ir.apply(primitive, _real(a, a_scale, a_zero_point), _real(b, b_scale, b_zero_point))
        return _codes(c, c_scale, c_zero_point, a.dtype)


_register_unary("QLinearSigmoid", activations.sigmoid)
_register_unary("QLinearLeakyRelu", activations.leaky_relu)
_register_unary("QLinearAveragePool", pooling.average_pool)
_register_unary("QLinearGlobalAveragePool", pooling.global_average_pool)
_register_binary("QLinearAdd", "add")
_register_binary("QLinearMul", "mul")


@operator("QLinearSoftmax")
def qlinear_softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    """Softmax as `opset` defines it. As in onnxruntime, a probability of 1 is a whole number of steps."""
    softmax = registry.find("", "Softmax", opset)
    assert softmax
    steps = softmax(_real(x, x_scale, x_zero_point), axis=axis) * ir.apply("floor", 1 / ir.reshape(y_scale, ()))
    return quantized(steps, _scalar(y_zero_point), x.dtype)


@operator("QLinearWhere")
def qlinear_where(
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    z_scale: Tensor,
    z_zero_point: Tensor,
) -> Tensor:
    z = ir.where(condition, _real(x, x_scale, x_zero_point), _real(y, y_scale, y_zero_point))
    return _codes(z, z_scale, z_zero_point, x.dtype)


@operator("QLinearConcat")
def qlinear_concat(y_scale: Tensor, y_zero_point: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    """`inputs` is each part with its scale and its zero point."""
    ir.require(bool(inputs) and len(inputs) % 3 == 0, "each part must come with a scale and a zero point")
    parts = [_real(*inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return ir.concat([_codes(part, y_scale, y_zero_point, y_zero_point.dtype) for part in parts], axis)


@operator("QLinearConv", like=quantization.conv_integer)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    b: Tensor | None = None,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Tensor:
    rest = x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, b
    return on_image(lambda image: quantization.qlinear_conv(image, *rest, **attributes), x, channels_last)


@operator("NhwcMaxPool", like=pooling.max_pool)
def nhwc_max_pool(x: Tensor, **attributes: Any) -> Tensor:
    max_pool: Callable[..., Any] = pooling.max_pool
    return on_image(lambda image: max_pool(image, **attributes), x, True)
