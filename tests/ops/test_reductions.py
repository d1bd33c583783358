import numpy as np
import pytest
from models import model, noise, run_model

from onnxjit.errors import InvalidArgument


def run(body, opset=13, **feed):
    return run_model(model(body, feed, opset=opset), feed, dynamic=True)[0]


@pytest.mark.parametrize(("name", "oracle"), [("Sum", np.sum), ("Mean", np.mean), ("Min", np.min), ("Prod", np.prod)])
def test_axes_as_an_attribute(name, oracle):
    x = noise(2, 3, 4)
    np.testing.assert_allclose(run(f"y = Reduce{name}<axes=[-1,0], keepdims=0>(x)", 11, x=x), oracle(x, (0, 2)), 1e-5)


@pytest.mark.parametrize(("name", "expected"), [("Sum", 0), ("Mean", 0), ("Prod", 1), ("LogSumExp", -np.inf)])
def test_reducing_nothing(name, expected):
    assert run(f"y = Reduce{name}<axes=[0], keepdims=0>(x)", 11, x=noise(0, 2)).tolist() == [expected] * 2


def test_log_sum_exp_of_large_and_infinite_values():
    x = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]])
    y = run("y = ReduceLogSumExp<axes=[1], keepdims=0>(x)", x=x)
    np.testing.assert_allclose(y, [1000 + np.log(2), -np.inf, np.inf])


def test_narrow_types_do_not_overflow_on_the_way():
    assert run("y = ReduceMean(x)", x=np.full(100, 60000, np.float16)) == 60000
    assert run("y = ReduceMean(x)", x=np.full(100, 2**30, np.int32)) == 2**30
    assert run("y = ReduceL2(x)", x=np.int32([300000, 400000])) == 500000


@pytest.mark.parametrize(("last", "expected"), [(0, [1, 0, 1]), (1, [2, 2, 1])])
def test_arg_max_with_ties_infinities_and_nan(last, expected):
    x = np.float32([[0, 5, 5], [-np.inf] * 3, [1, np.nan, 3]])
    assert run(f"y = ArgMax<axis=1, keepdims=0, select_last_index={last}>(x)", x=x).tolist() == expected


def test_an_exclusive_sum_does_not_subtract_its_own_element():
    y = run("y = CumSum<exclusive=1, reverse=1>(x, axis)", x=np.float32([np.inf, 1e30, 1, 2]), axis=np.array(0))
    np.testing.assert_array_equal(y, np.float32([1e30, 3, 2, 0]))


def test_top_k_keeps_ties_in_order():
    x = np.float16([1, 3, 3, 2])
    assert run("v, y = TopK<k=3>(x)", 9, x=x).tolist() == [1, 2, 3]
    assert run("y, i = TopK<largest=0>(x, k)", x=x, k=np.array([2])).tolist() == [1, 2]


def test_taking_more_than_there_is_is_refused():
    with pytest.raises(InvalidArgument, match="cannot take 5 of 4"):
        run("y, i = TopK(x, k)", x=noise(4), k=np.array([5]))
    with pytest.raises(InvalidArgument, match="axis 0 is empty"):
        run("y = ArgMin(x)", x=noise(0, 2))
