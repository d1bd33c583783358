"""Whole models that onnxruntime's optimiser and quantisers wrote. The tiny ones are written under `onnxjit exec`."""

import importlib
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import model, noise, run_model
from peer import onnxruntime

import onnxjit
from onnxjit.cli.contest import worst_error

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
sys.path.append(str(BENCHMARKS))
CASES = importlib.import_module("optimized").CASES

FEED = {"ids": np.int64([[1, 5, 2, 7, 3], [4, 4, 9, 0, 0]]), "mask": np.int64([[1] * 5, [1, 1, 1, 0, 0]])}
ENCODER = """
    words = Gather(table, ids) x = LayerNormalization(words, gamma0, beta0)
    m1 = Unsqueeze(mask, first) m2 = Unsqueeze(m1, second) m3 = Cast<to = 1>(m2) m4 = Sub(one, m3) m5 = Mul(m4, low)
    q1 = MatMul(x, w0) q2 = Add(b0, q1) q3 = Reshape(q2, split) q = Transpose<perm = [0, 2, 1, 3]>(q3)
    k1 = MatMul(x, w1) k2 = Add(b1, k1) k3 = Reshape(k2, split) k = Transpose<perm = [0, 2, 3, 1]>(k3)
    v1 = MatMul(x, w2) v2 = Add(b2, v1) v3 = Reshape(v2, split) v = Transpose<perm = [0, 2, 1, 3]>(v3)
    s1 = MatMul(q, k) s2 = Div(s1, four) s3 = Add(s2, m5) s = Softmax<axis = 3>(s3)
    a1 = MatMul(s, v) a2 = Transpose<perm = [0, 2, 1, 3]>(a1) a3 = Reshape(a2, joined)
    a4 = MatMul(a3, w3) a5 = Add(b3, a4) a6 = Add(a5, x)
    a = LayerNormalization<axis = -1, epsilon = 1e-5>(a6, gamma1, beta1)
    f1 = MatMul(a, w4) f2 = Add(b4, f1) f3 = Div(f2, root) f4 = Erf(f3) f5 = Add(f4, one) f6 = Mul(f2, f5)
    f7 = Mul(f6, half) f8 = MatMul(f7, w5) f9 = Add(b5, f8) f = Add(f9, a)
    n = LayerNormalization<axis = -1, epsilon = 1e-5>(f, gamma2, beta2) y = Tanh(n)
"""
PROGRAM = """
import onnxruntime, optimized
assert onnxruntime.InferenceSession.__module__.startswith("onnxjit")
optimized.fuse_bert("plain.onnx", "fused.onnx", 2, 32, opt_level=0)
optimized.to_int8("fused.onnx", "int8.onnx")
optimized.to_int4("fused.onnx", "int4.onnx", is_symmetric=False)
"""


def encoder():
    numbers = {"one": 1, "four": 4, "half": 0.5, "root": 2**0.5, "low": -10000}
    weights = {name: np.float32(value) for name, value in numbers.items()}
    weights |= {"table": noise(10, 32), "first": [1], "second": [2], "split": [0, 0, 2, 16], "joined": [0, 0, 32]}
    for name, values in {"w": noise(6, 32, 32) / 5, "b": noise(6, 32), "gamma": noise(3, 32)}.items():
        weights |= {f"{name}{at}": value for at, value in enumerate(values)}
    weights |= {f"beta{at}": value for at, value in enumerate(noise(3, 32, seed=1))}
    proto = model(ENCODER, FEED, weights, opset=17, shapes=dict.fromkeys(FEED, ("batch", "length")))
    for node in proto.graph.node:
        node.name = node.output[0]
    return onnx.shape_inference.infer_shapes(proto)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    onnx.save(encoder(), folder / "plain.onnx")
    (folder / "program.py").write_text(PROGRAM)
    search_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(BENCHMARKS)]))
    command = [sys.executable, "-m", "onnxjit", "exec", "program.py"]
    subprocess.run(command, cwd=folder, env={**os.environ, "PYTHONPATH": search_path}, check=True)
    return folder


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("fused", {"Attention", "SkipLayerNormalization", "BiasGelu"}),
        ("int8", {"QAttention", "MatMulInteger"}),
        ("int4", {"MatMulNBits"}),
    ],
)
def test_tiny_encoder(written, kernels, name, operators):
    proto = onnx.load(written / f"{name}.onnx")
    assert operators <= {node.op_type for node in proto.graph.node}
    expected = onnxruntime.InferenceSession(written / f"{name}.onnx").run(None, FEED)
    np.testing.assert_allclose(run_model(proto, FEED), expected, atol=2e-5)
    planned = kernels(proto, FEED)
    counts = Counter(kernel.kind for kernel in planned)
    assert (counts["contract"], counts["attention"], counts["normalize"]) == (4, 1, 3)
    assert {kernel.kind for kernel in planned if "Gelu" in str(kernel.origins)} == {"contract"}


def test_only_the_tools_reach_the_installed_onnxruntime():
    assert not hasattr(onnxjit.capi._pybind_state, "OrtDevice")


@pytest.mark.parametrize("name", CASES)
def test_pretrained_model(name, request):
    if not request.config.getoption("full"):
        pytest.skip("needs a download; run with --full")
    case = CASES[name]
    sessions = onnxjit.InferenceSession(case.model()), onnxruntime.InferenceSession(case.model())
    ours, theirs = ([session.run(None, feed) for feed in case.feeds] for session in sessions)
    assert worst_error(ours, theirs) <= case.tolerance
