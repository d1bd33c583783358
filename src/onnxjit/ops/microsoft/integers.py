"""Products of 8-bit integers that give floats."""

from typing import Any

from onnxjit import ir
from onnxjit.ir import Tensor, dtypes
from onnxjit.ops.microsoft.domain import biased, operator
from onnxjit.ops.microsoft.products import transposed
from onnxjit.ops.quantization import (
    dequantize_linear,
    dynamic_quantize_linear,
    matmul_integer,
    per_column,
    per_row,
    quantized,
)
from onnxjit.ops.recurrent import lstm


@operator("MatMulInteger16")
def matmul_integer_16(a: Tensor, b: Tensor) -> Tensor:
    product = matmul_integer(a, b)
    return ir.cast(product, dtypes.U32) if a.dtype == b.dtype == dtypes.U16 else product


@operator("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    product = ir.cast(matmul_integer(a, b, a_zero_point, b_zero_point), a_scale.dtype)
    return biased(product * (per_row(a_scale, a) * per_column(b_scale, b)), bias)


@operator("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero_point: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    codes, scale, zero_point = dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero_point, b_zero_point, bias)


@operator("QGemm")
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """alpha * (op(a) @ op(b) + c), where `c` is in int32 steps of the product. Without `y_scale` it gives floats."""
    total = matmul_integer(transposed(a, transA), transposed(b, transB), a_zero_point, b_zero_point)
    total = total if c is None else total + ir.broadcast_to(c, total.shape)
    steps, factor = ir.cast(total, a_scale.dtype), alpha * ir.reshape(a_scale, ()) * per_column(b_scale, b)
    if y_scale is None:
        return steps * factor
    zero_point = None if y_zero_point is None else ir.reshape(y_zero_point, ())
    return quantized(steps * (factor / ir.reshape(y_scale, ())), zero_point, a.dtype)


def _lstm_weights(codes: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """As LSTM takes them. Each direction, or each of its columns, has a scale and a zero point."""
    ir.require(codes.rank == 3, "W and R must have rank 3, got {}", codes.rank)
    scale, zero_point = (x[:, None, None] if x.rank == 1 else x[:, None] for x in (scale, zero_point))
    steps = ir.cast(codes, dtypes.F32) - ir.broadcast_to(ir.cast(zero_point, dtypes.F32), codes.shape)
    weights = ir.transpose(steps * ir.broadcast_to(scale, codes.shape), [0, 2, 1])
    value = ir.known_value(weights)  # every step reads them, so they are widened once
    return weights if value is None else ir.constant(value)


@operator("DynamicQuantizeLSTM", like=lstm)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    p: Tensor | None,
    w_scale: Tensor,
    w_zero_point: Tensor,
    r_scale: Tensor,
    r_zero_point: Tensor,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    """LSTM on an input that is rounded to 8 bits. The state is not rounded."""
    weights = _lstm_weights(w, w_scale, w_zero_point), _lstm_weights(r, r_scale, r_zero_point)
    rounded = dequantize_linear(*dynamic_quantize_linear(x))
    return lstm(rounded, *weights, b, sequence_lens, initial_h, initial_c, p, **attributes)
