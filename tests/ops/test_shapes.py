import itertools

import ml_dtypes
import numpy as np
import pytest
from models import model, noise, run_model

from onnxjit import ir, ops
from onnxjit.errors import InvalidArgument

X = noise(2, 3, 4)


@pytest.fixture(params=itertools.product([False, True], repeat=2), ids=str)
def run(request):
    """Runs on `x`, whose shape is static or dynamic, with integer arguments that are constant or fed."""
    dynamic, fed = request.param

    def run(body, x, opset=24, **arguments):
        arguments = {name: np.array(value, np.int64) for name, value in arguments.items()}
        feed = {"x": x} | (arguments if fed else {})
        return run_model(model(body, feed, None if fed else arguments, opset=opset), feed, dynamic)[0]

    return run


@pytest.mark.parametrize(
    ("shape", "expected"),
    [([0, -1], (2, 12)), ([-1, 0, 2, 2], (2, 3, 2, 2)), ([1, 0, 0, -1, 1, 1], (1, 3, 4, 2, 1, 1))],
)
def test_reshape(run, shape, expected):
    np.testing.assert_array_equal(run("y = Reshape(x, s)", X, s=shape), X.reshape(expected), strict=True)


def test_reshape_of_nothing(run):
    assert run("y = Reshape(x, s)", noise(0, 4), s=[-1, 2]).shape == (0, 2)
    assert run("y = Reshape<allowzero=1>(x, s)", noise(0, 4), s=[5, 0]).shape == (5, 0)


def test_splitting_heads_keeps_the_dimensions_plain():
    batch, length = ir.Symbol("batch"), ir.Symbol("length")
    with ir.Trace() as trace:
        x = ir.placeholder("x", (batch, length, 64), ir.dtypes.F32)
        target = ops.shapes.concat(ops.shapes.shape(x, end=2), ir.constant([-1, 16]), axis=0)
        assert ops.shapes.reshape(x, target).shape == (batch, length, 4, 16)
    assert not trace.guards
    assert not trace.binds


@pytest.mark.parametrize(
    ("start", "end", "step", "expected"),
    [
        (1, 2**63 - 1, 2, [1, 3]),
        (-2, -1, 1, [3]),
        (3, 1, 1, []),
        (9, -(2**63), -3, [4, 1]),
        (-9, -99, -1, [0]),
        (0, 5, 2**63 - 1, [0]),
    ],
)
def test_slice(run, start, end, step, expected):
    assert run("y = Slice(x, s, e, a, p)", np.arange(5), s=[start], e=[end], a=[-1], p=[step]).tolist() == expected


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize(("before", "after"), [(2, 1), (9, 7), (-1, 2), (3, -3)])
def test_pad(run, mode, before, after):
    cropped = X[..., max(-before, 0) : 4 + min(after, 0)]
    expected = np.pad(cropped, [(0, 0), (1, 0), (max(before, 0), max(after, 0))], mode)
    y = run(f'y = Pad<mode="{mode}">(x, p, "", a)', X, p=[before, 1, after, 0], a=[-1, 1])
    np.testing.assert_array_equal(y, expected, strict=True)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Slice<starts=[1], ends=[-1], axes=[2]>(x)", X[..., 1:-1]),
        ("y = Pad<pads=[0,0,1,0,0,0], value=2.0>(x)", np.insert(X, 0, 2, 2)),
        ("a, y = Split<axis=1, split=[1,2]>(x)", X[:, 1:]),
        ("a, y = Split<axis=2>(x)", X[..., 2:]),
        ("u = Unsqueeze<axes=[4,0]>(x) y = Squeeze<axes=[0]>(u)", X[..., None]),
        ("u = Unsqueeze<axes=[1]>(x) y = Squeeze(u)", X),
    ],
)
def test_attributes_of_old_opsets(run, body, expected):
    np.testing.assert_array_equal(run(body, X, opset=9), expected, strict=True)


def test_empty_operands_of_concat(run):
    empty = "e = Slice(x, zero, zero, one)"
    np.testing.assert_array_equal(run(f"{empty} y = Concat<axis=1>(e, x, e)", X, zero=[0], one=[1]), X)
    assert run(f"{empty} y = Concat<axis=2>(e, e)", X, zero=[0], one=[1]).shape == (2, 0, 8)


@pytest.mark.parametrize(
    ("body", "argument", "message"),
    [
        ("y = Reshape(x, a)", [5, -1], "cannot reshape"),
        ("y = Reshape(x, a)", [-1, -1], "more than one -1"),
        ("y = Reshape(x, a)", [-2, 12], "below -1"),
        ("y = Squeeze(x, a)", [1], "cannot squeeze axis 1, whose size is 3"),
        ("y = Unsqueeze(x, a)", [0, -5], "twice"),
        ("y = Expand(x, a)", [3], "cannot broadcast"),
        ("y = Tile(x, a)", [1, 2], "expected 3 repeats"),
        ("y = Tile(x, a)", [1, -1, 1], "negative size"),
        ("y, z = Split(x, a)", [1, 2], "do not add up"),
        ("y, z = Split(x, a)", [3, -1], "cannot take"),
        ("y = Slice(x, a, a, a, a)", [0], "step cannot be 0"),
        ("y = Pad(x, a)", [1, 1], "expected 6 pads"),
        ('y = Pad<mode="edge">(x, a)', [-2, 0, 0, 1, 0, 0], "empty axis"),
    ],
)
def test_bad_arguments_are_refused(run, body, argument, message):
    with pytest.raises(InvalidArgument, match=message):
        run(body, X, a=argument)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn, ml_dtypes.int4, ml_dtypes.uint2])
def test_operators_that_only_move_elements_take_every_type(dtype):
    feed = {"x": np.arange(4).reshape(2, 2).astype(dtype)}
    body = """a = Concat<axis=0>(x, x) b = Gather(a, at) c = Tile(b, twice) d = Where(keep, c, c)
        e = Expand(d, wide) f = ScatterND(x, row, b) y = Slice(e, at, end)"""
    weights = {"at": [1], "twice": [1, 2], "keep": [True], "wide": [3, 4], "end": [3], "row": [[0]]}
    y, f = run_model(model(body, feed, weights, "yf"), feed)
    np.testing.assert_array_equal(y, np.array([[2, 3, 2, 3]] * 2).astype(dtype), strict=True)
    np.testing.assert_array_equal(f, np.array([[2, 3]] * 2).astype(dtype), strict=True)
