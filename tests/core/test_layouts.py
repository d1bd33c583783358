"""Kernels that are chosen by how tensors lie in memory, against NumPy and onnxruntime."""

import math

import numpy as np
import pytest
from models import model, noise, run_model
from peer import assert_like_onnxruntime

pytestmark = pytest.mark.usefixtures("instruction_set")
SAME_POOL = "MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>"


def check(body, feed, expected, weights=None, shapes=None):
    (y,) = run_model(model(body, feed, weights, shapes=shapes), feed)
    np.testing.assert_array_equal(y, expected, strict=True)


@pytest.mark.grid(
    5, 60, colours=[2, 3, 4], pixels=[16, 37, 4099], dtype=[np.float32, np.uint8, np.float16, np.int64, np.bool_]
)
@pytest.mark.parametrize("to_planes", [False, True])
def test_colours_are_interleaved_and_parted(colours, pixels, dtype, to_planes):
    shape = (3, pixels, colours) if to_planes else (3, colours, pixels)
    x = np.maximum(noise(*shape, scale=30), 0).astype(dtype)
    for declared in (shape, ["n" if extent == pixels else extent for extent in shape]):
        check("y = Transpose<perm = [0, 2, 1]>(x)", {"x": x}, x.transpose(0, 2, 1), shapes={"x": declared})


@pytest.mark.grid(5, 60, step=[2, 3, -1, -2], length=[3, 7, 15, 41, 130], dtype=[np.float32, np.int8, np.float64])
def test_near_strides_load_whole_vectors(step, length, dtype):
    x, limit = noise(3, length, scale=30).astype(dtype), 999 * np.sign(step)
    weights = {"start": [-limit], "end": [limit], "axis": [1], "step": [step]}
    check("y = Slice(x, start, end, axis, step)", {"x": x}, x[:, ::step], weights)


@pytest.mark.grid(6, 24, length=[9, 32, 45, 127], name=["Max", "Min"], dynamic=[False, True])
def test_extremes_of_a_row_see_each_place(length, name, dynamic):
    marks = [np.diag(np.full(length, mark, np.float32)) for mark in (9, -9, np.nan)]
    x = np.concatenate(marks) + noise(3 * length, length)
    expected, shapes = getattr(x, name.lower())(1, keepdims=True), {"x": ["rows", "columns"]} if dynamic else None
    check(f"y = Reduce{name}(x, axes)", {"x": x}, expected, {"axes": [1]}, shapes)


@pytest.mark.grid(4, 24, shape=[(3, 5, 37), (131, 2, 130), (6, 19, 2100)], axis=[0, 1, 2], name=["Max", "Min"])
def test_extremes_keep_nan_wherever_it_lies(shape, axis, name):
    x = noise(*shape)
    x[0, 0, 0] = x[-1, 1, -1] = x[1, -1, 9] = np.nan
    check(f"y = Reduce{name}(x, axes)", {"x": x}, getattr(x, name.lower())(axis, keepdims=True), {"axes": [axis]})


@pytest.mark.grid(
    3,
    24,
    kind=["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1, "],
    window=[
        "kernel_shape = [5, 5], pads = [2, 2, 2, 2]",
        "kernel_shape = [9, 7], pads = [4, 0, 1, 3], strides = [2, 3], ceil_mode = 1",
        "kernel_shape = [6, 5], pads = [1, 2, 0, 1], dilations = [2, 1]",
    ],
)
def test_large_pooling_windows(kind, window):
    feed = {"x": noise(2, 11, 17, 20)}
    assert_like_onnxruntime(model(f"y = {kind}{window}>(x)", feed, opset=21), feed)


@pytest.mark.grid(2, 6, pads=[[1, 1, 1, 1], [0, 2, 1, 0]], source=["Relu(a)", "Concat<axis = 1>(a, x)"])
def test_a_large_image_is_written_inside_its_padding(pads, source):
    feed, channels = {"x": noise(2, 3, 90, 101)}, 9 if source == "Relu(a)" else 12
    weights = {"v": noise(9, 3, 1, 1), "w": noise(5, channels, 3, 3, scale=0.1)}
    body = f"a = Conv(x, v) b = {source} y = Conv<strides = [2, 2], pads = {pads}>(b, w)"
    assert_like_onnxruntime(model(body, feed, weights, opset=21), feed)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_a_large_transpose(dtype):
    x = noise(771, 1030, scale=30).astype(dtype)
    check("t = Transpose(x) y = Neg(t)", {"x": x}, -x.T)


@pytest.mark.parametrize(
    "body",
    [
        "b = Conv(a, w) c = Concat<axis = 1>(a, b) d = Conv(c, v) e = Concat<axis = 1>(a, b, d) y = Relu(e)",
        "b = Conv(a, w) c = Concat<axis = 1>(b, a) d = Conv(c, v) e = Concat<axis = 1>(d, c, a) y = Relu(e)",
        "b = Conv(a, w) c = Concat<axis = 3>(a, b, a) d = Conv(c, w) e = Concat<axis = 2>(d, c) y = Conv(e, w)",
        f"b = {SAME_POOL}(a) c = {SAME_POOL}(b) d = Concat<axis = 1>(b, c) e = Conv(d, v) y = Add(e, c)",
        "b = Conv(a, w) c = Concat<axis = 1>(a, b) d = Conv(c, v) y = Concat<axis = 1>(c, d, c)",
        "b = Conv(a, w) c = Concat<axis = 0>(a, b) d = Softmax<axis = 1>(c) y = Concat<axis = 0>(a, b, d)",
    ],
)
def test_parts_of_a_concat_that_are_read_again(body):
    feed, weights = (
        {"x": noise(2, 19, 7, 9)},
        {"w": noise(19, 19, 1, 1, scale=0.2), "v": noise(19, 38, 1, 1, scale=0.2)},
    )
    assert_like_onnxruntime(model(f"a = Conv(x, w) {body}", feed, weights, opset=21), feed)


def test_a_part_is_read_again_beside_one_whose_size_depends_on_the_data():
    body = """a = MatMul(x, w) s = ReduceSum<keepdims = 0>(a, axes) keep = Greater(s, zero)
        b = Compress<axis = 0>(a, keep) c = Concat<axis = 0>(a, b) y = Softmax(c)"""
    feed, weights = {"x": noise(9, 20)}, {"w": noise(20, 20), "axes": [1], "zero": np.float32(0)}
    assert_like_onnxruntime(model(body, feed, weights, opset=21), feed)


@pytest.mark.parametrize("window", ["[2, 2], strides = [2, 2]", "[3, 3], strides = [2, 3], pads = [1, 1, 1, 0]"])
@pytest.mark.parametrize("group", [1, 3])
def test_averages_of_a_pointwise_convolution(window, group):
    body, feed = (
        f"c = Conv<group = {group}>(x, w) y = AveragePool<kernel_shape = {window}>(c)",
        {"x": noise(2, 12, 9, 11)},
    )
    assert_like_onnxruntime(model(body, feed, {"w": noise(21, 12 // group, 1, 1)}, opset=21), feed)


def test_averages_stay_finite_where_the_convolution_shrinks_its_input():
    body, feed = (
        "c = Conv(x, w) y = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(c)",
        {"x": np.full((1, 16, 4, 4), 1e38, np.float32)},
    )
    assert_like_onnxruntime(model(body, feed, {"w": np.full((16, 16, 1, 1), 1e-3, np.float32)}, opset=21), feed)


def test_erf_of_a_quotient_keeps_the_precision_of_float64():
    x = noise(37, dtype=np.float64)
    (y,) = run_model(model("d = Div(x, root) y = Erf(d)", {"x": x}, {"root": np.float64(2**0.5)}), {"x": x})
    np.testing.assert_allclose(y, [math.erf(value / 2**0.5) for value in x], rtol=1e-14)


def test_concats_of_concats():
    x, w = noise(5, 8), noise(8, 3)
    body = """p = MatMul(x, w) a = Concat<axis = 1>(x, p) n = Neg(a) b = Concat<axis = 1>(p, x)
        c = Concat<axis = 0>(b, n, a) y = Concat<axis = 1>(c, c)"""
    assert_like_onnxruntime(model(body, {"x": x}, {"w": w}, opset=21), {"x": x})


@pytest.mark.grid(
    4,
    40,
    image=[(1, 1), (1, 6), (2, 3), (4, 2)],
    geometry=[
        "pads = [1, 2, 1, 2]",
        "pads = [5, 6, 4, 6], dilations = [4, 3]",
        "pads = [3, 4, 2, 0], strides = [2, 3]",
    ],
    groups=[1, 2, 8],
)
def test_taps_that_meet_only_padding(image, geometry, groups):
    feed, weights = {"x": noise(2, 8, *image)}, {"w": noise(16, 8 // groups, 3, 5, scale=0.1)}
    assert_like_onnxruntime(model(f"y = Conv<group = {groups}, {geometry}>(x, w)", feed, weights, opset=21), feed)
