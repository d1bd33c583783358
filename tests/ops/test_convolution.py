"""Convolutions against loop nests."""

import numpy as np
import pytest
from models import model, noise, run_model

from onnxjit.errors import InvalidArgument

pytestmark = pytest.mark.parametrize("dynamic", [False, True])


def taps(positions, kernel, strides, dilations, before, image):
    """Every (position, tap, pixel) of a sliding window whose pixel is inside the image."""
    for position in np.ndindex(*positions):
        for tap in np.ndindex(*kernel):
            pixel = np.multiply(position, strides) + np.multiply(tap, dilations) - before
            if np.all((pixel >= 0) & (pixel < image)):
                yield position, tap, tuple(pixel)


def dense(w, groups):
    """Grouped filters as one block-diagonal filter."""
    rows, columns = len(w) // groups, w.shape[1]
    full = np.zeros((len(w), columns * groups, *w.shape[2:]))
    for g in range(groups):
        full[g * rows : (g + 1) * rows, g * columns : (g + 1) * columns] = w[g * rows : (g + 1) * rows]
    return full


def convolved(x, w, positions, strides, dilations, before, groups=1):
    y, w = np.zeros((len(x), len(w), *positions)), dense(w, groups)
    for position, tap, pixel in taps(positions, w.shape[2:], strides, dilations, before, x.shape[2:]):
        y[..., *position] += x[..., *pixel] @ w[..., *tap].T
    return y


def spread(x, w, image, strides, dilations, before, groups=1):
    y, w = np.zeros((len(x), w.shape[1] * groups, *image)), dense(w, groups)
    for position, tap, pixel in taps(x.shape[2:], w.shape[2:], strides, dilations, before, image):
        y[..., *pixel] += x[..., *position] @ w[..., *tap]
    return y


def check(node, feed, weights, expected, dynamic):
    (y,) = run_model(model(f"y = {node}", feed, weights), feed, dynamic)
    np.testing.assert_allclose(y, expected.astype(np.float32), atol=2e-5, strict=True)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("transposed", [False, True])
def test_random_geometry(transposed, seed, dynamic):
    rng, rank, groups = np.random.default_rng(seed), 1 + seed % 3, 1 + seed % 2
    kernel, strides, gaps, before, after = rng.integers([[1], [1], [1], [0], [0]], [[4], [4], [3], [3], [3]], (5, rank))
    x, b, spans = noise(2, 2 * groups, *rng.integers(5, 7, rank)), noise(3 * groups), (kernel - 1) * gaps + 1
    given = (
        f"group={groups}, strides={strides.tolist()}, dilations={gaps.tolist()}, pads={np.r_[before, after].tolist()}"
    )
    if transposed:
        w, extra = noise(2 * groups, 3, *kernel), rng.integers(0, strides)
        image = np.subtract(x.shape[2:], 1) * strides + spans + extra - before - after
        node, y = (
            f"ConvTranspose<{given}, output_padding={extra.tolist()}>",
            spread(x, w, image, strides, gaps, before, groups),
        )
    else:
        w, positions = noise(3 * groups, 2, *kernel), (x.shape[2:] + before + after - spans) // strides + 1
        node, y = f"Conv<{given}>", convolved(x, w, positions, strides, gaps, before, groups)
    check(f"{node}(x, w, b)", {"x": x}, {"w": w, "b": b}, y + b.reshape(-1, *[1] * rank), dynamic)


@pytest.mark.parametrize(("mode", "before"), [("SAME_UPPER", [3, 1]), ("SAME_LOWER", [3, 2])])
def test_same_padding_counts_the_dilation(mode, before, dynamic):
    x, w = noise(1, 3, 10, 11), noise(4, 3, 3, 2)
    y = convolved(x, w, (10, 11), 1, 3, before)
    check(f'Conv<auto_pad="{mode}", dilations=[3,3]>(x, w)', {"x": x, "w": w}, {}, y, dynamic)


@pytest.mark.parametrize(
    ("given", "before"), [('auto_pad="SAME_UPPER"', 0), ('auto_pad="SAME_LOWER"', 1), ("output_shape=[1,4,10,12]", 1)]
)
def test_transposed_output_is_cut_from_the_right_end(given, before, dynamic):
    x, w = noise(1, 3, 5, 6), noise(3, 4, 3, 3)
    check(
        f"ConvTranspose<{given}, strides=[2,2]>(x, w)",
        {"x": x},
        {"w": w},
        spread(x, w, (10, 12), 2, 1, before),
        dynamic,
    )


def test_col2im_adds_overlapping_blocks(dynamic):
    feed = {"x": noise(2, 12, 12), "image": np.array([5, 5])}
    y = spread(feed["x"].reshape(2, 12, 3, 4), np.eye(12).reshape(12, 2, 3, 2), (5, 5), [2, 1], [1, 2], [1, 0])
    node = "Col2Im<strides=[2,1], dilations=[1,2], pads=[1,0,1,1]>(x, image, block)"
    check(node, feed, {"block": [3, 2]}, y, dynamic)


def test_deformed_by_a_fraction_blends_two_convolutions(dynamic):
    x, w, offset = noise(2, 4, 5, 6), noise(6, 2, 3, 2), np.zeros((2, 24, 3, 5), np.float32)
    offset[:, 1::2] = 0.25
    y = sum(share * convolved(x, w, (3, 5), 1, 1, [0, -shift], 2) for shift, share in enumerate([0.75, 0.25]))
    check("DeformConv<group=2, offset_group=2>(x, w, offset)", {"x": x, "offset": offset}, {"w": w}, y, dynamic)


@pytest.mark.parametrize(
    ("node", "shape", "message"),
    [
        ("Conv(x, w)", (1, 3, 5, 5), "expects 2 input channels, got 3"),
        ("Conv(x, w)", (1, 2, 2, 5), "does not fit"),
        ("Conv(x, w, w)", (1, 2, 5, 5), "the bias must have shape"),
        ("Conv<strides=[0,1]>(x, w)", (1, 2, 5, 5), "strides must be 2 integers of at least 1"),
        ("Conv<kernel_shape=[2,2]>(x, w)", (1, 2, 5, 5), "kernel_shape"),
        ('Conv<auto_pad="SAME">(x, w)', (1, 2, 5, 5), "auto_pad"),
        ("ConvTranspose<pads=[2,0,2,0]>(x, w)", (1, 4, 1, 1), "output of size -1"),
    ],
)
def test_refusals(node, shape, message, dynamic):
    feed = {"x": noise(*shape)}
    with pytest.raises(InvalidArgument, match=message):
        run_model(model(f"y = {node}", feed, {"w": noise(4, 2, 3, 3)}), feed, dynamic)
