"""Normalisation layers against float64 NumPy."""

import numpy as np
import pytest
from models import model, noise, run_model

from onnxjit.errors import InvalidArgument

pytestmark = pytest.mark.parametrize("dynamic", [False, True])


def standardized(x, groups):
    rows = x.astype(np.float64).reshape(len(x), groups, -1)
    return ((rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + 1e-5)).reshape(x.shape)


def result(node, x, weights, dynamic, opset=24):
    proto = model(f"y = {node}({', '.join(['x', *weights])})", {"x": x}, weights, opset=opset)
    return run_model(proto, {"x": x}, dynamic)[0]


@pytest.mark.parametrize("image", [(), (5,), (4, 5), (3, 4, 5)])
@pytest.mark.parametrize(("opset", "count"), [(18, 2), (21, 6)])
def test_group_normalization(image, opset, count, dynamic):
    x, (scale, bias) = noise(2, 6, *image), noise(2, count)
    y = result("GroupNormalization<num_groups=2>", x, {"s": scale, "b": bias}, dynamic, opset)
    scale, bias = (values.repeat(6 // count).reshape(6, *[1] * len(image)) for values in (scale, bias))
    np.testing.assert_allclose(y, standardized(x, 2) * scale + bias, atol=1e-5)


@pytest.mark.parametrize("node", ["GroupNormalization<num_groups=4>", "InstanceNormalization", "LayerNormalization"])
@pytest.mark.parametrize(
    "x",
    [1e4 + noise(2, 4, 225), np.full((2, 4, 225), 1235, np.float32), 512 * np.sign(noise(2, 4, 225, dtype=np.float16))],
    ids=["large mean", "constant", "float16 squares overflow"],
)
def test_hard_statistics(node, x, dynamic):
    count = 225 if node == "LayerNormalization" else 4
    y = result(node, x, {"s": np.ones(count, x.dtype), "b": np.ones(count, x.dtype)}, dynamic)
    np.testing.assert_allclose(y, (standardized(x, 4) + 1).astype(x.dtype), atol=2e-3, strict=True)


def test_layer_statistics_stay_float32(dynamic):
    feed = {"x": noise(2, 8, dtype=np.float16), "s": np.ones(8, np.float16)}
    proto = model("y, mean, inverse = LayerNormalization(x, s)", feed, outputs=["mean", "inverse"])
    (mean, inverse), x = run_model(proto, feed, dynamic), feed["x"].astype(np.float32)
    np.testing.assert_allclose(mean, x.mean(1, keepdims=True), atol=1e-6, strict=True)
    np.testing.assert_allclose(inverse, (x.var(1, keepdims=True) + 1e-5) ** -0.5, rtol=1e-5, strict=True)


def test_batch_normalization_of_each_element(dynamic):
    x, (scale, bias, mean, variance) = noise(2, 3, 5), 1 + abs(noise(4, 3, 5))
    y = result("BatchNormalization<spatial=0>", x, {"s": scale, "b": bias, "m": mean, "v": variance}, dynamic, 7)
    np.testing.assert_allclose(y, (x - mean) / np.sqrt(variance + 1e-5) * scale + bias, atol=1e-5)


def test_lrn_of_an_even_size_reaches_further_ahead(dynamic):
    y = result("LRN<size=2, alpha=2.0, beta=0.5, bias=0.0>", np.float32([[[3], [4]]]), {}, dynamic)
    np.testing.assert_allclose(y.ravel(), [0.6, 1], rtol=1e-6)


def test_groups_must_divide_the_channels(dynamic):
    with pytest.raises(InvalidArgument, match="6 channels cannot form 4 groups"):
        result("GroupNormalization<num_groups=4>", noise(1, 6, 2), {"s": noise(6), "b": noise(6)}, dynamic)
