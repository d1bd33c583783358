import math

import numpy as np
import pytest
from models import model, noise, run_model

from onnxjit.errors import InvalidArgument


def run(body, opset=24, **feed):
    return run_model(model(body, feed, opset=opset), feed, dynamic=True)[0]


@pytest.mark.parametrize(("alpha", "beta"), np.random.default_rng(0).uniform(-100, 100, (8, 2)).round(2).tolist())
def test_hard_sigmoid(alpha, beta):
    x = noise(50, scale=1 / abs(alpha)) - np.float32(beta / alpha)
    y = run(f"y = HardSigmoid<alpha={alpha}, beta={beta}>(x)", x=x)
    np.testing.assert_allclose(y, np.clip(alpha * x.astype(float) + beta, 0, 1), atol=2e-5)


def test_a_hard_sigmoid_gate_is_not_hard_swish():
    x = noise(50, scale=2)
    np.testing.assert_allclose(run("g = HardSigmoid(x) y = Mul(x, g)", x=x), x * np.clip(0.2 * x + 0.5, 0, 1), 1e-5)
    np.testing.assert_allclose(run("y = HardSwish(x)", x=x), x * np.clip(x / 6 + 0.5, 0, 1), 1e-5, 1e-6)


def test_a_gated_split_is_not_swish():
    x = noise(5, 48, scale=2)
    y = run("a, b = Split<axis=1, num_outputs=2>(x) g = Sigmoid(a) y = Mul(g, b)", x=x)
    np.testing.assert_allclose(y, x[:, 24:] / (1 + np.exp(-x[:, :24])), 1e-5)


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("Softplus", [-50, 200], [math.exp(-50), 200]),
        ("Mish", [-50, 200], [-50 * math.exp(-50), 200]),
        ("Elu", [-1e-10, 200], [-1e-10, 200]),
        ("LogSoftmax", [1000, 980, -np.inf], [-math.exp(-20), -20, -np.inf]),
        ("LogSoftmax", [7, 7], [-math.log(2)] * 2),
        ("Hardmax", [1, 5, 5], [0, 1, 0]),
        ("Hardmax", [], []),
    ],
)
def test_extreme_inputs(name, x, expected):
    np.testing.assert_allclose(run(f"y = {name}(x)", x=np.float32(x)), expected, 1e-5)


def test_an_old_softmax_spans_all_trailing_axes():
    x = noise(2, 3, 4)
    np.testing.assert_allclose(run("y = Softmax(x)", 11, x=x), np.exp(x) / np.exp(x).sum((1, 2), keepdims=True), 1e-5)


def test_clip_by_attribute_and_by_one_bound():
    assert run("y = Clip<min=0.0>(x)", 9, x=np.float32([-1, 2])).tolist() == [0, 2]
    assert run('y = Clip(x, "", top)', x=np.int64([-(2**62), 9]), top=np.array(4)).tolist() == [-(2**62), 4]


@pytest.mark.parametrize("training", [False, True])
def test_dropout_follows_a_run_time_switch(training):
    feed = {"x": np.ones(10000, np.float32), "ratio": np.array(0.75, np.float32), "training": np.array(training)}
    y, kept = run_model(model("y, kept = Dropout<seed=1>(x, ratio, training)", feed, outputs=("y", "kept")), feed)
    np.testing.assert_array_equal(y, kept * (4 if training else 1))
    assert kept.mean() == pytest.approx(0.25 if training else 1, abs=0.02)


def test_bad_arguments_are_refused():
    with pytest.raises(InvalidArgument, match="one of none, tanh, got 'fast'"):
        run('y = Gelu<approximate="fast">(x)', x=noise(2))
    with pytest.raises(InvalidArgument, match="ratio must be"):
        run("y = Dropout(x, ratio, training)", x=noise(2), ratio=np.array(1, np.float32), training=np.array(True))
