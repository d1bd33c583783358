"""Quantising, dequantising, and exact products of quantised tensors."""

import math
from typing import Any

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import DType, Tensor, blocks, dims, dtypes
from onnxjit.ops.casts import convert, element_type
from onnxjit.ops.convolution import conv
from onnxjit.ops.registry import operator
from onnxjit.ops.sliding import Ints


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point for the whole of `x`, for each position on `axis` or for each block of them."""
    ir.require(block_size >= 0, "block_size must not be negative, got {}", block_size)
    if parameter.size == 1 or (parameter.rank == 1 and not -x.rank <= axis < x.rank):
        ir.require(dims.equal(parameter.size, 1), f"axis {axis} is out of range for rank {x.rank}")
        return ir.reshape(parameter, ())
    axis = ir.axis_of(axis, x.rank)
    extent = x.shape[axis]
    if block_size:
        shape = (*x.shape[:axis], dims.ceil_div(extent, block_size), *x.shape[axis + 1 :])
        return blocks.spread(ir.conform(parameter, shape, "a blocked scale or zero point"), axis, block_size, extent)
    fits = dims.maximum(dims.equal(parameter.size, 1), dims.equal(parameter.size, extent) * (parameter.rank == 1))
    ir.require(fits, "a scale or zero point must be one value or a vector of {}, got {} values", extent, parameter.size)
    return ir.along(ir.broadcast_to(ir.reshape(parameter, [parameter.size]), [extent]), axis, x.rank)


def _check_zero_point(x: Tensor, zero_point: Tensor | None) -> None:
    if zero_point is not None and zero_point.dtype != x.dtype:
        raise InvalidArgument(f"the zero point of {x} must have its type, got {zero_point.dtype.name}")


def _centred(x: Tensor, zero_point: Tensor | None) -> Tensor:
    """x - zero_point, exactly. Back ends recognise this form in products, and multiply the narrow integers."""
    wide = dtypes.F32 if dtypes.is_float(x.dtype) else dtypes.I32
    if zero_point is None:
        return ir.cast(x, wide)
    _check_zero_point(x, zero_point)
    return ir.cast(x, wide) - ir.broadcast_to(ir.cast(zero_point, wide), x.shape)


def dequantized_blocks(codes: Tensor, scales: Tensor, zero_points: Tensor | None, axis: int, block_size: int) -> Tensor:
    """(codes - zero_points) * scales in floats, which is exact for codes of up to 16 bits.

    Each operand is widened last, so constants stay as they are stored. Back ends recognise this form in products.
    """
    wide = dtypes.F64 if scales.dtype == dtypes.F64 else dtypes.F32
    steps = ir.cast(codes, wide)
    if zero_points is not None:
        steps = steps - ir.cast(_spread(zero_points, codes, axis, block_size), wide)
    return steps * ir.cast(_spread(scales, codes, axis, block_size), wide)


def quantized(steps: Tensor, zero_point: Tensor | None, dtype: DType, saturate: bool = True) -> Tensor:
    """The nearest value of `dtype` to a number of steps from the zero point."""
    if dtypes.is_integer(dtype):
        steps = ir.apply("round", steps)
    if zero_point is not None:
        steps = steps + ir.cast(zero_point, steps.dtype)
    if dtypes.is_integer(dtype):
        return ir.cast(ir.clamp(steps, *dtypes.limits(dtype)), dtype)
    return convert(steps, dtype, saturate=saturate)


@operator("QuantizeLinear", widen=False)
def quantize_linear(
    x: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """saturate(round(x / y_scale) + y_zero_point)."""
    dtype = element_type(output_dtype) if output_dtype else dtypes.U8 if y_zero_point is None else y_zero_point.dtype
    if y_zero_point is not None and y_zero_point.dtype != dtype:
        raise InvalidArgument(f"output_dtype is {dtype.name}, but the zero point is {y_zero_point.dtype.name}")
    exact = element_type(precision) if precision else y_scale.dtype
    if exact not in (dtypes.F16, dtypes.BF16, dtypes.F64):
        exact = dtypes.F32
    scale = _spread(ir.widen(ir.cast(y_scale, exact)), x, axis, block_size)
    steps = ir.widen(ir.cast(ir.widen(ir.cast(x, exact)) / scale, exact))
    zero_point = None if y_zero_point is None else _spread(y_zero_point, x, axis, block_size)
    return quantized(steps, zero_point, dtype, bool(saturate))


@operator("QuantizeLinear", until=22, widen=False)
def _quantize_in_float32(x: Tensor, y_scale: Tensor, y_zero_point: Tensor | None = None, **attributes: int) -> Tensor:
    return quantize_linear(x, ir.widen(y_scale), y_zero_point, **attributes)


@operator("DequantizeLinear", widen=False)
def dequantize_linear(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    """(x - x_zero_point) * x_scale."""
    dtype = element_type(output_dtype) if output_dtype else x_scale.dtype if x_scale.dtype.itemsize > 1 else dtypes.F32
    if block_size:
        _check_zero_point(x, x_zero_point)
        return ir.store_as(dequantized_blocks(x, x_scale, x_zero_point, axis, block_size), dtype)
    wide = dtypes.widened(dtype)
    steps = _centred(x, None if x_zero_point is None else _spread(x_zero_point, x, axis))
    return ir.store_as(ir.cast(steps, wide) * _spread(ir.cast(x_scale, wide), x, axis), dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`x` as uint8, with the scale and zero point that cover its range and 0."""
    low, high = (ir.apply(end, ir.reduce(end, x, range(x.rank), keepdims=False), 0) for end in ("min", "max"))
    scale = ir.where(ir.equal(low, high), 1, (high - low) / 255)
    zero_point = quantized(ir.where(ir.equal(low, -math.inf), 255, -low / scale), None, dtypes.U8)
    return quantized(x / scale, zero_point, dtypes.U8), scale, zero_point


def per_row(parameter: Tensor, a: Tensor) -> Tensor:
    return _spread(parameter, a, -2) if parameter.rank <= 1 else parameter


def per_column(parameter: Tensor, b: Tensor) -> Tensor:
    return ir.reshape(parameter, ()) if parameter.size == 1 or b.rank == 1 else parameter


@operator("MatMulInteger", widen=False)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    """(a - a_zero_point) @ (b - b_zero_point) in int32. Zero points may differ by row of a and column of b."""
    left = _centred(a, None if a_zero_point is None else per_row(a_zero_point, a))
    return left @ _centred(b, None if b_zero_point is None else per_column(b_zero_point, b))


def _requantized(y: Tensor, a_scale: Tensor, b_scale: Tensor, y_scale: Tensor, y_zero_point: Tensor) -> Tensor:
    factor = ir.widen(a_scale) * ir.widen(b_scale) / ir.widen(y_scale)
    return quantized(ir.cast(y, factor.dtype) * factor, y_zero_point, y_zero_point.dtype)


@operator("QLinearMatMul", widen=False)
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    """The quantised product of two quantised matrices."""
    if b.rank == 1:  # as a column, so that the scales of a's rows line up with the result
        return qlinear_matmul(a, a_scale, a_zero_point, b[:, None], b_scale, b_zero_point, y_scale, y_zero_point)[
            ..., 0
        ]
    y = matmul_integer(a, b, a_zero_point, b_zero_point)
    scales = per_row(a_scale, a), per_column(b_scale, b), per_row(y_scale, y)
    return _requantized(y, *scales, per_row(y_zero_point, y))


@operator("ConvInteger", widen=False)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """Conv of x - x_zero_point with w - w_zero_point in int32. Each filter may have its own zero point."""
    image = _centred(x, None if x_zero_point is None else ir.reshape(x_zero_point, ()))
    filters = _centred(w, None if w_zero_point is None else _spread(w_zero_point, w, 0))
    return conv(
        image,
        filters,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )


@operator("QLinearConv", widen=False)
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
    **attributes: Any,
) -> Tensor:
    """The quantised result of ConvInteger, whose attributes it takes, plus an int32 bias."""
    y = conv_integer(x, w, x_zero_point, w_zero_point, **attributes)
    if b is not None:
        y = y + ir.along(ir.conform(b, y.shape[1:2], "the bias"), 1, y.rank)
    scales = ir.reshape(x_scale, ()), _spread(w_scale, y, 1), ir.reshape(y_scale, ())
    return _requantized(y, *scales, ir.reshape(y_zero_point, ()))
