import numpy as np
import pytest
from models import model, noise, run_model
from peer import assert_like_onnxruntime

from onnxjit.errors import InvalidArgument

ROIS = np.float32([[1, 2, 15, 17], [-6, -5, 9, 4], [10, 12, 40, 30], [5, 5, 5, 5], [9, 9, 3, 1], [50, 50, 60, 60]])
IMAGES = np.array([0, 1, 1, 0, 1, 0])


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("aligned", "channels"), [(0, 3), (1, 3), (0, 19)])
def test_grid_sample(mode, padding, aligned, channels):
    feed = {"x": noise(2, channels, 4, 5), "grid": noise(2, 6, 7, 2, scale=2)}
    body = f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={aligned}>(x, grid)'
    assert_like_onnxruntime(model(body, feed, opset=16), feed, 1e-4)


def test_grid_sample_survives_wild_coordinates():
    feed = {"x": np.ones((1, 1, 3), np.float32), "grid": np.float32([[[np.inf], [-1e30], [0], [np.nan]]])}
    assert run_model(model("y = GridSample(x, grid)", feed), feed)[0][0, 0, :3].tolist() == [0, 0, 1]


@pytest.mark.parametrize("size", [[2, 3, 4, 5], [2, 1, 3, 4, 2], [2, 3, 1, 5]])
@pytest.mark.parametrize("aligned", [0, 1])
def test_affine_grid(size, aligned):
    feed = {"theta": noise(2, len(size) - 2, len(size) - 1), "size": np.array(size)}
    assert_like_onnxruntime(model(f"y = AffineGrid<align_corners={aligned}>(theta, size)", feed, opset=20), feed)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize(("opset", "count"), [(10, 6), (16, 4), (16, 0)])
def test_roi_align(mode, ratio, opset, count):
    feed = {"x": noise(2, 3, 9, 11), "rois": ROIS[:count], "images": IMAGES[:count]}
    attributes = f'mode="{mode}", sampling_ratio={ratio}, output_height=2, output_width=3, spatial_scale=0.5'
    assert_like_onnxruntime(model(f"y = RoiAlign<{attributes}>(x, rois, images)", feed, opset=opset), feed)


@pytest.mark.parametrize("image", [-1, 2])
def test_roi_align_checks_the_batch_indices(image):
    feed = {"x": noise(2, 3, 9, 11), "rois": ROIS[:1], "images": np.array([image])}
    with pytest.raises(InvalidArgument, match="RoiAlign"):
        run_model(model("y = RoiAlign(x, rois, images)", feed), feed)


def test_max_roi_pool():
    feed = {"x": noise(2, 3, 9, 11), "rois": np.column_stack([IMAGES, ROIS]).astype(np.float32)}
    body = "y = MaxRoiPool<pooled_shape=[2, 3], spatial_scale=0.5>(x, rois)"
    assert_like_onnxruntime(model(body, feed, opset=21), feed)
