import numpy as np
import pytest
from models import model, noise, run_model
from peer import assert_like_onnxruntime


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("x", [np.maximum(noise(3, 4, 5), 0), np.zeros(3), noise(2, 0), np.float16([np.nan, -0.0, 1])])
def test_non_zero(x, dynamic):
    (y,) = run_model(model("y = NonZero(x)", {"x": x}), {"x": x}, dynamic)
    np.testing.assert_array_equal(y, np.array(np.nonzero(x)), strict=True)


@pytest.mark.parametrize("keep", [[0, 1], [0, 0, 0], [1, 0, 1, 1, 1]])
@pytest.mark.parametrize("axis", ["", "<axis=-1>"])
def test_compress(keep, axis):
    feed = {"x": noise(2, 3), "keep": np.array(keep, bool)}
    assert_like_onnxruntime(model(f"y = Compress{axis}(x, keep)", feed), feed)


@pytest.mark.parametrize("attributes", ["", "<sorted=0>", "<axis=1>", "<axis=-2, sorted=0>"])
def test_unique(attributes):
    feed = {"x": np.random.default_rng(0).integers(-1, 1, (2, 30, 2))}
    assert_like_onnxruntime(model(f"y, i, j, n = Unique{attributes}(x)", feed, outputs="yijn"), feed)


@pytest.mark.parametrize("x", [np.float32([]), np.float32([np.nan, 1, np.nan]), np.array([True, False, True])])
def test_unique_edge_cases(x):
    results = run_model(model("y, i, j, n = Unique(x)", {"x": x}, outputs="yijn"), {"x": x})
    for got, wanted in zip(results, np.unique(x, True, True, True), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize(
    ("count", "limit", "floor"), [(40, 2**62, 0.3), (40, 3, None), (40, 0, 0), (40, -1, 0), (40, 5, 9), (0, 5, None)]
)
def test_non_max_suppression(centred, count, limit, floor):
    feed = {"boxes": abs(noise(2, count, 4)), "scores": noise(2, 3, count), "limit": np.array([limit])}
    feed["iou"] = np.float32([0.2])
    if floor is not None:
        feed["floor"] = np.float32([floor])
    body = f"y = NonMaxSuppression<center_point_box={centred}>({', '.join(feed)})"
    assert_like_onnxruntime(model(body, feed), feed)


@pytest.mark.parametrize("distinct", [2, 40])
def test_suppression_looks_as_far_down_the_scores_as_it_must(distinct):
    corners = np.float32([0, 0, 1, 1]) + 2 * np.arange(distinct, dtype=np.float32)[:, None]
    boxes = np.repeat(corners, 400 // distinct, 0)[None]
    falling = np.arange(400, 0, -1, dtype=np.float32)
    feed = {"boxes": boxes, "scores": np.stack([falling, noise(400), -falling])[None]}
    constants = {"limit": np.array([3]), "iou": np.float32([0.5])}
    assert_like_onnxruntime(model("y = NonMaxSuppression(boxes, scores, limit, iou)", feed, constants), feed)
