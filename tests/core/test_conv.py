"""Conv against a loop nest."""

import numpy as np
import pytest
from core import oracles
from core.harness import FLOATS, STYLES, assert_close, attributes, case, image_axes
from models import noise, run_model

pytestmark = pytest.mark.usefixtures("instruction_set")

SIDES = {1: (23,), 2: (9, 12), 3: (6, 7, 8)}
KERNELS = {1: (4,), 2: (3, 2), 3: (2, 3, 3)}


def check(x_shape, filters, kernel, fed, dynamic, dtype=np.float32, bias=True, group=1, auto_pad=None, **given):
    """`given` holds any of strides, dilations and pads."""
    rank, depth = len(kernel), x_shape[1] // group
    x = noise(*x_shape, dtype=dtype)
    weights = {"w": noise(filters, depth, *kernel, seed=1, scale=(depth * np.prod(kernel)) ** -0.5, dtype=dtype)}
    if bias:
        weights["b"] = noise(filters, seed=2, dtype=dtype)
    strides, dilations = (np.array(given.get(name, [1] * rank)) for name in ("strides", "dilations"))
    before, after = np.reshape(given.get("pads", [0] * 2 * rank), (2, rank))
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        sides = np.array(x_shape[2:])
        total = np.maximum((sides - 1) // strides * strides + (np.array(kernel) - 1) * dilations + 1 - sides, 0)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        after = total - before
    body = f"y = Conv{attributes(group=group, auto_pad=auto_pad, **given)}(x, {', '.join(weights)})"
    (y,) = run_model(*case(body, {"x": x}, weights, fed, dynamic and {"x": image_axes(x)}))
    assert_close(y, oracles.conv(x, weights["w"], weights.get("b"), group, strides, dilations, before, after), dtype)


@pytest.mark.grid(4, 32, group=[1, 3], dtype=FLOATS, **STYLES)
def test_six_filters_on_three_channels(group, dtype, fed, dynamic):
    check((2, 3, 5, 5), 6, (3, 3), fed, dynamic, dtype, group=group)


@pytest.mark.grid(
    24,
    340,
    depth=[1, 3, 10, 48],
    side=[9, 10, 16, 19],
    kernel=[1, 2, 3, 5],
    group=[1, 2],
    stride=[1, 2],
    dilation=[1, 2],
    pad=[0, 1],
    **STYLES,
)
def test_square_grid(depth, side, kernel, group, stride, dilation, pad, fed, dynamic):
    geometry = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [pad] * 4}
    check((1, depth * group, side, side), depth * group, (kernel, kernel), fed, dynamic, group=group, **geometry)


@pytest.mark.grid(8, 80, rank=[1, 2, 3], dtype=FLOATS, group=[1, 2, 5], bias=[False, True], **STYLES)
def test_each_rank_and_type(rank, dtype, group, bias, fed, dynamic):
    check((2, 10, *SIDES[rank]), 20, KERNELS[rank], fed, dynamic, dtype, bias, group, pads=[1] * 2 * rank)


@pytest.mark.grid(12, 90, rank=[1, 2, 3], depth=[2, 4, 8, 16], group=[3, 8], stride=[1, 2], dtype=FLOATS, **STYLES)
def test_groups_that_fit_a_vector(rank, depth, group, stride, dtype, fed, dynamic):
    shape, geometry = (2, depth * group, *SIDES[rank]), {"strides": [stride] * rank, "pads": [1] * 2 * rank}
    check(shape, depth * group, KERNELS[rank], fed, dynamic, dtype, group=group, **geometry)


@pytest.mark.grid(
    8, 80, rank=[1, 2, 3], channels=[3, 16, 37], multiplier=[1, 2, 3], stride=[1, 2], dtype=FLOATS, **STYLES
)
def test_depthwise(rank, channels, multiplier, stride, dtype, fed, dynamic):
    shape, geometry = (2, channels, *SIDES[rank]), {"strides": [stride] * rank, "pads": [1] * 2 * rank}
    check(shape, channels * multiplier, [3] * rank, fed, dynamic, dtype, group=channels, **geometry)


@pytest.mark.grid(
    8,
    80,
    kernel=[(1, 3), (3, 1), (2, 5), (7, 1), (3, 3)],
    strides=[[1, 1], [1, 2], [3, 1], [2, 3]],
    dilations=[[1, 1], [2, 1], [1, 3]],
    pads=[[0, 0, 1, 1], [2, 0, 0, 1], [0, 3, 1, 0], [4, 1, 2, 5]],
    group=[1, 2, 6],
    **STYLES,
)
def test_nothing_square(kernel, strides, dilations, pads, group, fed, dynamic):
    check((2, 6, 14, 17), 18, kernel, fed, dynamic, group=group, strides=strides, dilations=dilations, pads=pads)


@pytest.mark.grid(4, 32, rank=[1, 3], strides=[[1, 2, 3], [3, 1, 2]], dilations=[[1, 2, 1], [2, 1, 2]], **STYLES)
def test_uneven_geometry_in_one_and_three_dimensions(rank, strides, dilations, fed, dynamic):
    geometry = {"strides": strides[:rank], "dilations": dilations[:rank], "pads": [2, 0, 1][:rank] + [0, 3, 2][:rank]}
    check((2, 5, *SIDES[rank]), 7, KERNELS[rank], fed, dynamic, **geometry)


@pytest.mark.grid(
    9,
    80,
    auto_pad=["SAME_UPPER", "SAME_LOWER", "VALID"],
    rank=[1, 2, 3],
    stride=[1, 2, 3],
    dilation=[1, 2],
    group=[1, 4],
    **STYLES,
)
def test_automatic_padding(auto_pad, rank, stride, dilation, group, fed, dynamic):
    geometry = {"auto_pad": auto_pad, "strides": [stride] * rank, "dilations": [dilation] * rank}
    check((1, 4, *SIDES[rank]), 8, KERNELS[rank], fed, dynamic, group=group, **geometry)


@pytest.mark.grid(4, 24, kernel=[1, 3], shape=[(1, 64, 30, 27), (3, 33, 14, 14), (0, 16, 8, 8)], **STYLES)
def test_wide_layers(kernel, shape, fed, dynamic):
    check(shape, 72, (kernel, kernel), fed, dynamic, pads=[kernel // 2] * 4)
