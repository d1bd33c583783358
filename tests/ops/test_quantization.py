import ml_dtypes
import numpy as np
import pytest
from models import model, noise, run_model
from peer import assert_like_onnxruntime

from onnxjit.errors import InvalidArgument


def integers(*shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return np.random.default_rng([1, *shape]).integers(limits.min, limits.max + 1, shape, dtype)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("dtype", "expected"),
    [(np.uint8, [1, 3, 0, 255, 0]), (np.int16, [1, 3, -1, 32767, -32768]), (ml_dtypes.int4, [1, 3, -1, 7, -8])],
)
def test_quantize_rounds_to_even_before_the_zero_point_and_saturates(dtype, expected, dynamic):
    feed = {"x": np.float32([1, 3, -5, 1e30, -np.inf]), "s": np.float32([2]), "z": np.ones(1, dtype)}
    (y,) = run_model(model("y = QuantizeLinear(x, s, z)", feed), feed, dynamic)
    np.testing.assert_array_equal(y, np.array(expected, dtype), strict=True)


@pytest.mark.parametrize(("attributes", "shape"), [("axis=-1", (7,)), ("axis=1, block_size=3", (4, 3))])
def test_round_trip(attributes, shape):
    feed = {"x": noise(4, 7, scale=9), "s": abs(noise(*shape)) + 0.1, "z": integers(*shape, dtype=np.int8)}
    body = f"q = QuantizeLinear<{attributes}>(x, s, z) y = DequantizeLinear<{attributes}>(q, s, z)"
    assert_like_onnxruntime(model(body, feed, outputs="qy", opset=21), feed, 0)


@pytest.mark.parametrize("attributes", ["axis=1", "axis=1, block_size=2"])
def test_a_scale_must_fit_its_axis(attributes):
    feed = {"x": integers(4, 7), "s": noise(4)}
    with pytest.raises(InvalidArgument, match="scale or zero point must"):
        run_model(model(f"y = DequantizeLinear<{attributes}>(x, s)", feed), feed)


@pytest.mark.parametrize("x", [noise(3, 50), abs(noise(9)), np.zeros(4, np.float32), np.float32([1, -np.inf, 0])])
def test_dynamic_quantization(x):
    assert_like_onnxruntime(model("y, s, z = DynamicQuantizeLinear(x)", {"x": x}, outputs="ysz"), {"x": x}, 0)


def test_integer_products_do_not_saturate():
    feed = {"a": np.full((5, 256), 255, np.uint8), "b": np.tile(np.int8([127, -128]), (256, 1))}
    (y,) = run_model(model("y = MatMulInteger(a, b)", feed), feed)
    assert y.tolist() == [[255 * 127 * 256, 255 * -128 * 256]] * 5


@pytest.mark.parametrize("dynamic", [False, True])
def test_zero_points_by_row_and_column(dynamic):
    feed = {"a": integers(4, 4), "b": integers(4, 3), "p": integers(4), "q": integers(3)}
    a, b, p, q = (value.astype(np.int32) for value in feed.values())
    (y,) = run_model(model("y = MatMulInteger(a, b, p, q)", feed), feed, dynamic)
    np.testing.assert_array_equal(y, (a - p[:, None]) @ (b - q), strict=True)


def test_qlinear_conv_pads_with_the_zero_point():
    feed = {"x": integers(2, 4, 6, 5)}
    weights = {"xs": np.float32(0.02), "xz": np.uint8(131), "w": integers(6, 2, 3, 3), "ws": abs(noise(6)) / 50}
    weights |= {"wz": np.uint8(120), "ys": np.float32(0.2), "yz": np.uint8(99), "b": np.arange(6, dtype=np.int32) * 999}
    body = f"y = QLinearConv<group=2, pads=[1, 0, 2, 1], strides=[1, 2]>(x, {', '.join(weights)})"
    assert_like_onnxruntime(model(body, feed, weights), feed, 0)
