"""Pooling at the edges of an image."""

import numpy as np
import pytest
from models import model, noise, run_model

from onnxjit.errors import InvalidArgument

pytestmark = pytest.mark.parametrize("dynamic", [False, True])


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1>", [-1, -3, -5]),
        ("MaxPool<kernel_shape=[2], strides=[3], pads=[1,1], ceil_mode=1>", [-1, -3]),
        ('MaxPool<kernel_shape=[2], dilations=[3], auto_pad="SAME_LOWER">', [-2, -3, -1, -2, -3]),
        ("MaxPool<kernel_shape=[6]>", []),
        ("AveragePool<kernel_shape=[6], strides=[2]>", [-3]),
        ("AveragePool<kernel_shape=[3], strides=[2], pads=[1,1]>", [-1.5, -3, -4.5]),
        ("AveragePool<kernel_shape=[3], strides=[2], pads=[1,1], count_include_pad=1>", [-1, -3, -3]),
        ("AveragePool<kernel_shape=[3], strides=[4], pads=[1,0], count_include_pad=1, ceil_mode=1>", [-1, -4.5]),
        ("AveragePool<kernel_shape=[2], dilations=[2], pads=[1,1]>", [-2, -2, -3, -4, -4]),
        ("LpPool<kernel_shape=[2], strides=[2], p=1, ceil_mode=1>", [3, 7, 5]),
        ("GlobalLpPool<p=3>", [225 ** (1 / 3)]),
    ],
)
def test_edges(node, expected, dynamic):
    feed = {"x": -np.arange(1, 6, dtype=np.float32).reshape(1, 1, 5)}
    (y,) = run_model(model(f"y = {node}(x)", feed), feed, dynamic)
    np.testing.assert_allclose(y, np.float32([[expected]]), rtol=1e-6, strict=True)


@pytest.mark.parametrize("column_major", [0, 1])
def test_indices_point_at_the_maxima(column_major, dynamic):
    feed = {"x": noise(2, 3, 5, 6)}
    body = f"y, at = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,0], storage_order={column_major}>(x)"
    y, at = run_model(model(body, feed, outputs=["y", "at"]), feed, dynamic)
    np.testing.assert_array_equal((feed["x"].swapaxes(2, 3) if column_major else feed["x"]).ravel()[at], y)


def test_a_tie_goes_to_the_first_element_and_never_to_padding(dynamic):
    feed = {"x": np.zeros((1, 1, 4), np.uint8)}
    body = "y, at = MaxPool<kernel_shape=[2], dilations=[2], pads=[1,1]>(x)"
    np.testing.assert_array_equal(run_model(model(body, feed, outputs=["at"]), feed, dynamic)[0], [[[1, 0, 1, 2]]])


def test_unpooling_puts_the_maxima_back(dynamic):
    x = noise(2, 3, 5)
    feed = {"x": x, "shape": np.array(x.shape)}
    body = """top, at = MaxPool<kernel_shape=[5]>(x)
        y = MaxUnpool<kernel_shape=[5]>(top, at, shape)"""
    (y,) = run_model(model(body, feed), feed, dynamic)
    np.testing.assert_array_equal(y, np.where(x == x.max(-1, keepdims=True), x, 0))
    with pytest.raises(InvalidArgument, match="out of range"):
        run_model(model(body, feed), feed | {"shape": np.array([1, 3, 5])}, dynamic)
