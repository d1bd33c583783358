import numpy as np
import pytest
from models import model, noise, run_model

from onnxjit import ir, ops
from onnxjit.errors import InvalidArgument


def run(body, **feed):
    return run_model(model(body, feed), feed, dynamic=True)[0]


@pytest.mark.parametrize(
    ("attribute", "expected"),
    [
        ("value_int=3", np.int64(3)),
        ("value_ints=[1,2]", np.int64([1, 2])),
        ("value_float=0.5", np.float32(0.5)),
        ("value_floats=[0.5]", np.float32([0.5])),
    ],
)
def test_constant(attribute, expected):
    np.testing.assert_array_equal(run(f"y = Constant<{attribute}>()"), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.int16, np.int64, np.float32])
@pytest.mark.parametrize("arguments", [(0, 5, 2), (5, -1, -2), (5, 0, 1), (-30000, 30000, 7000)])
def test_a_range_whose_arguments_are_fed(dtype, arguments):
    feed = {name: np.array(value, dtype) for name, value in zip("abc", arguments, strict=True)}
    np.testing.assert_array_equal(run("y = Range(a, b, c)", **feed), np.arange(*arguments).astype(dtype), strict=True)


def test_a_range_is_worked_out_while_tracing():
    length = ir.Symbol("length")
    with ir.Trace() as trace:
        zero, one = ir.constant(0), ir.constant(1)
        assert ops.sources.range_(zero, ir.constant(length), one).shape == (length,)
        assert ops.sources.range_(zero, ir.constant(3), one).primitive == "constant"
    assert not trace.binds


def test_a_range_that_never_ends_is_refused():
    with pytest.raises(InvalidArgument, match="delta cannot be 0"):
        run("y = Range(a, b, a)", a=np.array(0), b=np.array(1))
    with pytest.raises(InvalidArgument, match="too long"):
        run("r = Range(a, b, b) y = Size(r)", a=np.array(-np.inf), b=np.array(1.0))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_uniform_noise(dtype):
    y = run("y = RandomUniformLike<seed=1.0>(x)", x=np.zeros((200, 200), dtype))
    assert y.dtype == dtype
    assert 0 <= y.min() < y.max() < 1
    np.testing.assert_allclose(np.histogram(y.astype(float), 8, (0, 1))[0] / y.size, 1 / 8, atol=0.01)


def test_normal_noise():
    y = run("y = RandomNormal<shape=[40000], mean=3.0, scale=2.0, seed=1.0>()")
    np.testing.assert_allclose(np.quantile(y, [0.1587, 0.5, 0.8413, 0.9772]), [1, 3, 5, 7], atol=0.08)
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 0.02


def test_only_a_seed_makes_noise_repeat():
    def draw(seed=""):
        return run(f"y = RandomUniform<shape=[8]{seed}>()").tolist()

    assert draw() != draw()
    assert draw(", seed=1.0") == draw(", seed=1.0") != draw(", seed=2.0")
    assert run("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)", x=noise(8)).any()


def test_bernoulli():
    y = run("y = Bernoulli<seed=1.0>(x)", x=np.tile(np.float32([0, 0.3, 1]), (10000, 1)))
    assert y.mean(0).tolist() == [0, pytest.approx(0.3, abs=0.02), 1]


def test_multinomial():
    logits = np.float32([[0, -np.inf, np.log(3)], [500, 500, -np.inf]])
    y = run("y = Multinomial<sample_size=10000, seed=1.0>(x)", x=logits)
    shares = np.array([np.bincount(row, minlength=3) for row in y]) / 10000
    np.testing.assert_allclose(shares, [[0.25, 0, 0.75], [0.5, 0.5, 0]], rtol=0.06)
