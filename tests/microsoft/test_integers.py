"""Operators on 8-bit tensors against onnxruntime."""

import numpy as np
import pytest
from models import noise

TYPES = [np.uint8, np.int8]
F = np.float32


def codes(dtype, *shape, seed=0, span=256):
    """With a `span` of 128, onnxruntime's sums cannot saturate."""
    low = -span // 2 if dtype == np.int8 else 0
    return np.random.default_rng([seed, *shape]).integers(low, low + span, shape).astype(dtype)


def quantised(dtype, *shape, seed=0):
    return codes(dtype, *shape, seed=seed), F(0.031 + 0.0123 * seed), dtype(100 * (dtype == np.uint8) + 7 + seed)


def result(dtype, scale=0.0537):
    return F(scale), dtype(120 * (dtype == np.uint8) + 3)


def weights(dtype, per_column, *shape):
    columns = (shape[-1],) * per_column
    return codes(dtype, *shape, span=128), F(0.01 + np.abs(noise(*columns)) / 100), codes(dtype, *columns, span=16)


@pytest.mark.grid(2, 8, dynamic=[False, True], dtype=TYPES, per_column=[False, True])
def test_product_to_floats(node, dynamic, dtype, per_column):
    (a, a_scale, a_zero), (b, b_scale, b_zero) = quantised(np.uint8, 2, 3, 9), weights(dtype, per_column, 9, 20)
    if dynamic:
        node("DynamicQuantizeMatMul", noise(2, 3, 9), b, b_scale, b_zero, noise(20)).check()
    else:
        product = node("MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, noise(20))
        product.check()
        assert [kernel.kind for kernel in product.kernels()] == ["contract"]


@pytest.mark.grid(2, 8, dtype=TYPES, per_column=[False, True], flipped=[0, 1], floats=[False, True])
def test_qgemm(node, dtype, per_column, flipped, floats):
    b, *rest = weights(dtype, per_column, 9, 20)
    a, b = quantised(dtype, *((9, 3) if flipped else (3, 9))), b.T.copy() if flipped else b
    inputs = *a, b, *rest, np.int32(noise(20) * 500), *(() if floats else result(dtype, 0.2))
    node("QGemm", *inputs, transA=flipped, transB=flipped, alpha=0.7).check()


def test_matmul_integer_16(node):
    node("MatMulInteger16", np.int16(noise(3, 5) * 5000), np.int16(noise(5, 4) * 5000)).check()


@pytest.mark.grid(2, 8, direction=["forward", "bidirectional"], dtype=TYPES, per_column=[False, True])
def test_dynamic_quantize_lstm(node, direction, dtype, per_column):
    count = 1 + (direction == "bidirectional")
    shape = (count, 16) if per_column else (count,)
    w, r = codes(dtype, count, 5, 16, span=128), codes(dtype, count, 4, 16, span=128)
    scale, zero = F(0.004 + np.abs(noise(*shape)) / 1000), np.full(shape, 64 * (dtype == np.uint8), dtype)
    optional = noise(count, 32), np.int32([3, 2]), *noise(2, count, 2, 4, scale=0.5), noise(count, 12)
    inputs = noise(3, 2, 5), w, r, *optional, scale, zero, scale * 2, zero
    # onnxruntime also rounds the state to 8 bits.
    node("DynamicQuantizeLSTM", *inputs, outputs="y,h,c", hidden_size=4, direction=direction).check(tolerance=5e-3)


def window(**more):
    return {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1], **more}


UNARY = {
    "sigmoid": ("QLinearSigmoid", 1 / 256, {}),
    "leaky": ("QLinearLeakyRelu", 0.0437, {"alpha": 0.2}),
    "pool": ("QLinearAveragePool", 0.0437, window(count_include_pad=1)),
    "pool-last": ("QLinearAveragePool", 0.0437, window(channels_last=1, ceil_mode=1)),
    "global": ("QLinearGlobalAveragePool", 0.0137, {}),
    "global-last": ("QLinearGlobalAveragePool", 0.0137, {"channels_last": 1}),
    "softmax": ("QLinearSoftmax", 1 / 100, {"opset": 13, "axis": 1}),
    "flat-softmax": ("QLinearSoftmax", 1 / 120, {"opset": 11, "axis": 2}),
}


@pytest.mark.grid(8, 16, case=[*UNARY], dtype=TYPES)
def test_unary(node, case, dtype):
    kind, scale, attributes = UNARY[case]
    node(kind, *quantised(dtype, 2, 3, 5, 4), *result(dtype, scale), **attributes).check()


@pytest.mark.grid(4, 8, kind=["Add", "Mul", "Where", "Concat"], dtype=TYPES)
def test_binary(node, kind, dtype):
    operands = *quantised(dtype, 3, 7), *quantised(dtype, 1, 7, seed=1)
    if kind == "Concat":
        node("QLinearConcat", *result(dtype), *operands, fed=[2], axis=0).check()
    else:
        condition = [noise(3, 1) > 0] * (kind == "Where")
        node(f"QLinear{kind}", *condition, *operands, *result(dtype)).check()


def test_channels_last_images(node):
    x, (w, scale, zero) = quantised(np.uint8, 1, 5, 4, 3), weights(np.int8, False, 8, 3, 3, 2)
    node(
        "QLinearConv", *x, w, scale, zero, *result(np.uint8, 0.3), np.int32(noise(8) * 99), **window(channels_last=1)
    ).check()
    node("NhwcMaxPool", x[0], **window()).check()


@pytest.mark.grid(2, 4, dtype=[np.int8, np.uint16], per_axis=[False, True])
def test_quantize_and_dequantize(node, dtype, per_axis):
    shape, axis = ((3,), {"axis": 0}) if per_axis else ((), {})
    parameters = F(0.01 + np.abs(noise(*shape)) / 50), codes(dtype, *shape, span=16)
    node("QuantizeLinear", noise(3, 5), *parameters, **axis).check()
    node("DequantizeLinear", codes(dtype, 3, 5), *parameters, **axis).check()
