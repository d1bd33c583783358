"""InferenceSession.vjp, and the operators that compute gradients."""

import pickle

import numpy as np
import pytest
from models import model, noise, run_model

import onnxjit
from onnxjit.compiler import Compiler
from onnxjit.errors import InvalidArgument, InvalidGraph, Unsupported

X, W, DY = noise(2, 3), noise(3, 4), noise(2, 4, seed=1)
GRADIENT = "ai.onnx.preview.training.Gradient"


def session_for(body, feed, weights=None, **options):
    return onnxjit.InferenceSession(model(body, feed, weights, **options).SerializeToString())


@pytest.fixture
def linear():
    return session_for("y = MatMul(x, w)", {"x": X}, {"w": W, "unused": noise(2)}, shapes={"x": ["n", 3]})


def forbid_compiling(monkeypatch):
    monkeypatch.setattr(Compiler, "program", lambda *_: pytest.fail("it compiled"))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-6, strict=True)


def test_inputs_and_weights(linear):
    found = linear.vjp({"x": X}, {"y": DY}, ["w", "unused", "x"])
    assert list(found) == ["w", "unused", "x"]
    assert_close(found["x"], DY @ W.T)
    assert_close(found["w"], X.T @ DY)
    assert found["unused"].tolist() == [0, 0]
    assert_close(linear.run(None, {"x": X})[0], X @ W)


def test_new_weights_and_sizes_compile_nothing(linear, monkeypatch):
    linear.vjp({"x": X}, {"y": DY}, ["x", "w"])
    linear.run(None, {"x": X, "w": W})
    forbid_compiling(monkeypatch)
    for seed, rows in enumerate([2, 2, 7, 0]):
        x, w, dy = noise(rows, 3), noise(3, 4, seed=seed), noise(rows, 4)
        found = linear.vjp({"w": w, "x": x}, {"y": dy}, ["x", "w"])
        assert_close(found["x"], dy @ w.T)
        assert_close(found["w"], x.T @ dy)
        assert_close(linear.run(None, {"w": w, "x": x})[0], x @ w)


def test_another_session_finds_the_program_on_disk(linear, monkeypatch):
    expected = linear.vjp({"x": X}, {"y": DY}, ["w"])
    forbid_compiling(monkeypatch)
    assert_close(pickle.loads(pickle.dumps(linear)).vjp({"x": X}, {"y": DY}, ["w"])["w"], expected["w"])


def test_weights_that_were_read_can_be_fed(linear):
    weights = linear.get_weights(["w"])
    weights["w"] *= 2
    assert_close(linear.run(None, {"x": X, **weights})[0], X @ W * 2)
    assert_close(linear.get_weights()["w"], W)


def test_only_the_seeded_outputs_count():
    session = session_for("y = Neg(x) z = Exp(x) i = ArgMax(x)", {"x": X}, outputs=["y", "z", "i"])
    assert_close(session.vjp({"x": X}, {"y": X})["x"], -X)
    assert_close(session.vjp({"x": X}, {"z": X})["x"], X * np.exp(X))


def test_a_broadcast_that_only_the_feed_decides():
    session = session_for("y = Mul(a, b)", {"a": X[0], "b": X[1]}, shapes={"a": ["m"], "b": ["n"]})
    for a, b in [(X[0], X[1]), (X[0, :1], X[1]), (X[0, :1], X[1, :0])]:
        found = session.vjp({"a": a, "b": b}, {"y": np.ones_like(b)})
        assert_close(found["a"], b if a.shape == b.shape else b.sum(keepdims=True))
        assert_close(found["b"], np.broadcast_to(a, b.shape))


@pytest.mark.parametrize(
    ("feed", "seeds", "wrt", "message"),
    [
        ({"x": X}, {"y": DY}, ["v"], r"\['v'\] must be among the model's float inputs"),
        ({"x": X}, {"y": DY}, [], "at least one"),
        ({"x": X}, {"z": DY}, None, r"\['z'\] must be among the model's outputs"),
        ({"x": X}, {}, None, "one or more output names"),
        ({"x": X}, {"y": None}, None, "array of floats, got NoneType"),
        ({"x": X}, {"y": DY[:1]}, None, r"gradient of 'y' must have shape \[2, 4\], got \[1, 4\]"),
        ({"x": X}, {"y": DY[0]}, None, "gradient of 'y' must have shape"),
        ({"x": X, "w": W.T}, {"y": DY}, ["w"], "'w' must have size 3"),
        ({}, {"y": DY}, None, r"lacks \['x'\]"),
    ],
)
def test_bad_arguments(linear, feed, seeds, wrt, message):
    with pytest.raises(InvalidArgument, match=message):
        linear.vjp(feed, seeds, wrt)


GROWING = "g (int64 i, bool go, float[] s) => (bool on, float[] t) { on = Identity(go) t = Concat<axis=0>(s, s) }"


@pytest.mark.parametrize(
    ("operator", "body"),
    [
        *((name, f"y = {name}(x)") for name in ("Floor", "Ceil", "Round", "Sign", "Hardmax", "Bernoulli", "ArgMax")),
        ("ArgMax", "i = ArgMax(x) y = Cast<to=1>(i)"),
        ("Cast", "i = Cast<to=7>(x) f = Cast<to=1>(i) y = Add(x, f)"),
        ("QuantizeLinear", "q = QuantizeLinear(x, s) f = DequantizeLinear(q, s) y = Add(x, f)"),
        ("Loop", f'y = Loop<body = {GROWING}>(n, "", x)'),
    ],
)
def test_an_operator_without_a_gradient_is_named(operator, body):
    session = session_for(body, {"x": X}, {"s": np.float32(0.1), "n": np.int64(2)})
    dy = np.ones(session.run(None, {"x": X})[0].shape, np.float32)
    with pytest.raises(Unsupported, match=f"{operator} node '.' has no gradient"):
        session.vjp({"x": X}, {"y": dy})


def test_dropout_has_one_mask_for_both_passes():
    body = f'd = Dropout(x, ratio, on) z = Mul(d, d) y = {GRADIENT}<xs=["x"],y="z">(x)'
    x = np.ones(200, np.float32)
    (y,) = run_model(model(body, {"x": x}, {"ratio": np.float32(0.5), "on": np.True_}), {"x": x})
    assert set(y.tolist()) == {0, 8}


def test_gradient_is_taken_at_its_inputs():
    body = f'h = Sin(x) p = MatMul(h, w) z = Mul(p, p) y = {GRADIENT}<xs=["w"],zs=["h"],y="z">(other, x)'
    other = noise(3, 4, seed=3)
    (y,) = run_model(model(body, {"x": X}, {"w": W, "other": other}), {"x": X})
    assert_close(y, X.T @ (2 * X @ other))


def test_gradient_cannot_depend_on_itself():
    with pytest.raises(InvalidGraph, match="depends on this node's own outputs"):
        session_for(f'g = {GRADIENT}<xs=["x"],y="y">(x) y = Mul(g, x)', {"x": X})


def test_gather_nd_grad():
    feed = {"shape": np.array([2, 3]), "at": np.array([[[0], [-3]], [[2], [1]]]), "dy": np.array([[1.0, 2], [4, 8]])}
    (y,) = run_model(model("y = com.microsoft.GatherNDGrad<batch_dims=1>(shape, at, dy)", feed), feed)
    assert y.tolist() == [[3, 0, 0], [0, 8, 4]]
