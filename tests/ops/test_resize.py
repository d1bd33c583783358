import numpy as np
import pytest
from models import model, noise, run_model
from peer import assert_like_onnxruntime

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ops.resize import resize

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners"]
TARGETS = [np.float32([1, 1, 2, 3]), np.float32([1, 1, 0.7, 1.3]), np.array([2, 3, 1, 23]), np.array([2, 3, 20, 9])]


def check(attributes, x, target, opset=19, tolerance=1e-5):
    inputs = ", target" if target.dtype == np.float32 else ", , target"
    body = f"y = Resize<{attributes}>(x, {inputs})"
    assert_like_onnxruntime(model(body, {"x": x}, {"target": target}, opset=opset), {"x": x}, tolerance)


@pytest.mark.parametrize("transform", [*TRANSFORMS, "tf_half_pixel_for_nn"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest(transform, rounding):
    for target in TARGETS:
        check(f'coordinate_transformation_mode="{transform}", nearest_mode="{rounding}"', noise(2, 3, 10, 7), target)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", ['"linear"', '"cubic"', '"cubic", exclude_outside=1, cubic_coeff_a=-0.5'])
def test_interpolation(transform, mode):
    for target in TARGETS:
        check(f'coordinate_transformation_mode="{transform}", mode={mode}', noise(2, 3, 10, 7), target)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing(mode):
    check(f'mode="{mode}", antialias=1, exclude_outside=1', noise(1, 2, 40, 9), np.array([1, 2, 3, 7]))


def test_linear_bytes():
    x = np.random.default_rng(0).integers(0, 256, (1, 2, 5, 6), np.uint8)
    check('mode="linear"', x, np.float32([1, 1, 2, 2]), tolerance=0)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ('Upsample<mode="{}", scales=[1.0, 1.0, 2.0, 1.5]>(x)', 7),
        ('Upsample<mode="{}">(x, up)', 9),
        ('Resize<mode="{}">(x, down)', 10),
        ('Resize<mode="{}">(x, empty, empty, sizes)', 11),
    ],
)
def test_old_opsets(mode, node, opset):
    feed = {"x": noise(1, 2, 5, 7)}
    weights = {"up": np.float32([1, 1, 3, 1.5]), "down": np.float32([1, 1, 0.6, 1.5]), "empty": np.float32([])}
    weights["sizes"] = np.array([1, 2, 8, 3])
    assert_like_onnxruntime(model(f"y = {node.format(mode)}", feed, weights, opset=opset), feed)


def test_whole_factors_are_one_gather_at_any_size():
    with ir.Trace() as trace:
        n, c, h, w = (ir.Symbol(name) for name in "nchw")
        x = ir.placeholder("x", (n, c, h, w), ir.dtypes.F32)
        by_scales = resize(x, scales=ir.constant(np.float32([1, 1, 2, 3])))
        assert resize(x, sizes=ir.constant([n, c, 2 * h, 3 * w])) is by_scales
    primitives = {node.primitive for node in trace.graph([x], [by_scales]).nodes()}
    assert primitives == {"input", "iota", "constant", "floordiv", "reshape", "broadcast", "gather"}
    assert by_scales.shape == (n, c, 2 * h, 3 * w)


def test_fed_scales_keep_channels_apart():
    feed = {"x": np.float32([[[1, 3], [np.nan, np.nan]]]), "s": np.float32([1, 1, 2])}
    (y,) = run_model(model('y = Resize<mode="linear">(x, , s)', feed), feed)
    assert y[0, 0].tolist() == [1, 1.5, 2.5, 3]


@pytest.mark.parametrize(
    ("node", "scales", "message"),
    [
        ("Resize(x)", [1, 1], "exactly one of"),
        ("Resize(x, , s)", [1, -2], "must be positive"),
        ("Resize(x, , s)", [2], r"scales must have shape \[2\]"),
        ('Resize<mode="area">(x, , s)', [1, 1], "mode must be one of"),
    ],
)
def test_refuses(node, scales, message):
    feed = {"x": noise(2, 2), "s": np.float32(scales)}
    with pytest.raises(InvalidArgument, match=message):
        run_model(model(f"y = {node}", feed), feed)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_an_axis_that_turns_out_to_keep_its_size_keeps_infinities(mode):
    feed = {"x": np.float32([[1, np.inf, 0, -np.inf, 3]]), "sizes": np.array([1, 5])}
    (y,) = run_model(model(f'y = Resize<mode="{mode}">(x, "", "", sizes)', feed), feed)
    np.testing.assert_array_equal(y, feed["x"])
