import numpy as np
import pytest
from models import model, noise, run_model

from onnxjit.errors import InvalidArgument


def run(body, **feed):
    return run_model(model(body, feed, opset=28), feed, dynamic=True)[0]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_truncates_and_survives_what_has_no_answer(dtype):
    a, b = np.array([[7, -7, 9, 5, np.iinfo(dtype).min], [2, 2, -1, 0, -1]], dtype)
    assert run("y = Div(a, b)", a=a, b=b)[:3].tolist() == [3, -3, -9]


def test_division_by_a_constant_zero_survives_folding():
    proto = model("y = Div(a, b)", {}, {"a": [5, 6], "b": 0})
    assert run_model(proto, {})[0].shape == (2,)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float32])
@pytest.mark.parametrize(("fmod", "oracle"), [(0, np.mod), (1, np.fmod)])
def test_remainder_signs(dtype, fmod, oracle):
    a, b = np.arange(-7, 8).astype(dtype)[:, None], np.array([-3, -1, 2, 5], dtype)
    np.testing.assert_array_equal(run(f"y = Mod<fmod={fmod}>(a, b)", a=a, b=b), oracle(a, b), strict=True)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (np.int64([3, -2]), np.int32([39, 3]), [3**39, -8]),
        (np.int32([16, 10]), np.float32([0.5, -1]), [4, 0]),
        (np.float16([-2, 4]), np.int64([3, -1]), [-8, 0.25]),
        (np.float32([-1, -1, -1]), np.int64([2**24 + 1, 2**24 + 2, -(2**40) - 1]), [-1, 1, -1]),
        (np.float32([4, 9]), np.float64([0.5, 0.5]), [2, 3]),
    ],
)
def test_a_power_has_the_type_of_its_base(a, b, expected):
    np.testing.assert_array_equal(run("y = Pow(a, b)", a=a, b=b), np.array(expected, a.dtype), strict=True)


def test_sign_keeps_nan_and_handles_unsigned_types():
    np.testing.assert_array_equal(run("y = Sign(x)", x=np.float32([np.nan, -0.1, 0, 3])), [np.nan, -1, 0, 1])
    assert run("y = Sign(x)", x=np.uint8([0, 200])).tolist() == [0, 1]


def test_a_float16_mean_does_not_overflow():
    assert run("y = Mean(x, x, x)", x=np.float16([60000])) == 60000


@pytest.mark.parametrize(("left", "right"), [((3, 1), (1, 4)), ((0, 4), (1, 4)), ((3, 4), (3, 4))])
def test_a_long_chain_of_run_time_broadcasts(left, right):
    a, b = noise(*left), noise(*right, seed=1)
    steps = " ".join(f"s{i + 1} = Add(s{i}, {'ab'[i % 2]})" for i in range(40))
    y = run(f"s0 = Add(a, b) {steps} y = Flatten<axis=0>(s40)", a=a, b=b)
    np.testing.assert_allclose(y, 21 * (a + b).reshape(1, -1), atol=1e-4)


def test_shapes_that_do_not_broadcast_are_refused():
    with pytest.raises(InvalidArgument, match=r"Add node.*cannot broadcast"):
        run("y = Add(a, b)", a=noise(3), b=noise(4))
