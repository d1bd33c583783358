"""Stages share code only if nothing but their buffers differs."""

import numpy as np
import pytest
from models import model, noise, run_model
from peer import assert_like_onnxruntime

from onnxjit.backends.cpu.kernels.table import KERNELS

ZEROS = {"zero": np.float32(0), "minus_zero": np.float32(-0.0)}


@pytest.mark.parametrize("rows", [5, "rows"])
def test_equal_layers_are_written_once_and_keep_their_own_weights(rows, monkeypatch, tmp_path):
    written, contract = [], KERNELS["contract"]
    monkeypatch.setenv("ONNXJIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setitem(KERNELS, "contract", lambda *arguments: written.append(contract(*arguments)))
    feed, weights = {"x": noise(5, 24)}, {name: noise(24, 24, seed=ord(name), scale=0.2) for name in "uvw"}
    body = "a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, w)"
    (y,) = run_model(model(body, feed, weights, shapes={"x": [rows, 24]}), feed)
    np.testing.assert_allclose(y, feed["x"] @ weights["u"] @ weights["v"] @ weights["w"], atol=1e-5)
    assert len(written) == 1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Sub(x, z)", "Sub(z, x)"),
        ("Mul(x, x)", "Mul(x, z)"),
        ("LeakyRelu<alpha = 0.1>(x)", "LeakyRelu<alpha = 0.2>(z)"),
        ("Transpose(x)", "Transpose<perm = [0, 1]>(z)"),
        ("Softmax<axis = 0>(x)", "Softmax<axis = 1>(z)"),
        ("CumSum(x, axis)", "CumSum<reverse = 1>(z, axis)"),
        ("Gather(x, up)", "Gather(z, down)"),
    ],
)
def test_stages_that_are_nearly_alike(first, second):
    feed = {"x": noise(6, 6), "z": noise(6, 6, seed=1)}
    weights = {"axis": np.array(1), "up": np.int32([0, 0, 1, 2, 4, 5]), "down": np.int32([5, 3, 3, 2, 1, 0])}
    body = f"a = {first} b = {second}"
    assert_like_onnxruntime(model(body, feed, weights, opset=21, outputs="ab"), feed)


def test_attention_layers_keep_their_own_scales():
    layer = "k{0} = Transpose<perm = [0, 2, 1]>({1}) s{0} = MatMul({1}, k{0}) d{0} = Div(s{0}, {2}) "
    layer += "p{0} = Softmax(d{0}) {0} = MatMul(p{0}, {1}) "
    body = layer.format("a", "x", "two") + layer.format("b", "a", "two") + layer.format("y", "b", "three")
    feed, weights = {"x": noise(2, 9, 8)}, {"two": np.float32(2), "three": np.float32(3)}
    assert_like_onnxruntime(model(body, feed, weights, opset=21), feed)


def test_a_zero_keeps_its_sign():
    feed = {"x": np.ones(9, np.float32)}
    a, b = run_model(model("a = Div(x, zero) b = Div(x, minus_zero)", feed, ZEROS, outputs="ab"), feed)
    assert (a[0], b[0]) == (np.inf, -np.inf)
