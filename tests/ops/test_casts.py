import numpy as np
import pytest
from models import model, run_model
from onnx import TensorProto

from onnxjit.errors import InvalidArgument


def converted(values, to, attributes=""):
    feed = {"x": np.float32(values)}
    return run_model(model(f"n = Cast<to={to}{attributes}>(x) y = Cast<to=11>(n)", feed), feed, dynamic=True)[0]


def test_a_round_trip_through_float16_rounds():
    assert converted([2049, 1e5], TensorProto.FLOAT16).tolist() == [2048, np.inf]


@pytest.mark.parametrize(
    ("to", "saturate", "expected"),
    [
        (TensorProto.FLOAT8E4M3FN, 1, [448, -448]),
        (TensorProto.FLOAT8E4M3FN, 0, [np.nan, np.nan]),
        (TensorProto.FLOAT8E5M2, 0, [np.inf, -np.inf]),
        (TensorProto.FLOAT4E2M1, 0, [6, -6]),
    ],
)
def test_overflow_of_small_floats(to, saturate, expected):
    np.testing.assert_array_equal(converted([1e6, -np.inf], to, f", saturate={saturate}"), expected)


@pytest.mark.parametrize("power", [-127, -126, 0, 126])
@pytest.mark.parametrize(("mode", "expected"), [("up", [1, 2, 2]), ("nearest", [1, 1, 2]), ("down", [1, 1, 1])])
def test_rounding_to_a_power_of_two(power, mode, expected):
    y = converted(np.ldexp([1, 1.25, 1.5], power), TensorProto.FLOAT8E8M0, f', round_mode="{mode}"')
    np.testing.assert_array_equal(y, np.ldexp(np.float64(expected), power))


def test_values_beyond_the_powers_of_two():
    values = [0, 3e38, np.inf, np.nan]
    np.testing.assert_array_equal(converted(values, TensorProto.FLOAT8E8M0), [2.0**-127, 2.0**127, 2.0**127, np.nan])
    assert np.isnan(converted(values, TensorProto.FLOAT8E8M0, ", saturate=0")).all()


def test_floats_round_to_int4_but_truncate_to_int8():
    assert converted([1.9, -1.9], TensorProto.INT4).tolist() == [2, -2]
    assert converted([1.9, -1.9], TensorProto.INT8).tolist() == [1, -1]


def test_an_unknown_type_is_refused():
    with pytest.raises(InvalidArgument, match="999 is not an ONNX element type"):
        converted([1], 999)
