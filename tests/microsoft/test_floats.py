"""Fused activations, products and norms against onnxruntime, or against what they fuse where it has no kernel."""

import numpy as np
import pytest
from models import noise

from onnxjit import ops
from onnxjit.errors import Error

X = noise(2, 3, 8)


def kinds(node):
    return [kernel.kind for kernel in node.kernels()]


@pytest.mark.parametrize(("kind", "biases"), [("Gelu", 0), ("BiasGelu", 1), ("FastGelu", 1), ("QuickGelu", 0)])
def test_gelu(node, kind, biases):
    node(kind, X, *noise(biases, 8)).check()


def test_fusions_without_a_cpu_kernel(node):
    left, right = np.split(X + noise(8), 2, -1)
    node("BiasSplitGelu", X, noise(8)).check([left * node("Gelu", right.copy()).in_onnxruntime()[0]])
    node("BiasAdd", X, noise(8), 2 * X).check([3 * X + noise(8)])
    fused = node("GemmFastGelu", X, noise(8, 24), noise(24))
    fused.check(node("FastGelu", X @ noise(8, 24), noise(24)).in_onnxruntime())
    assert kinds(fused) == ["contract"]


@pytest.mark.grid(2, 8, transA=[0, 1], transB=[0, 1], transBatchA=[0, 1], transBatchB=[0, 1])
def test_fused_matmul(node, transA, transB, transBatchA, transBatchB):
    def stored(x, flip, batch):
        x = x.swapaxes(-1, -2) if flip else x
        return np.ascontiguousarray(np.moveaxis(x, -2, 0) if batch else x)

    a, b = stored(noise(2, 6, 3, 4), transA, transBatchA), stored(noise(2, 6, 4, 5), transB, transBatchB)
    flags = {"transA": transA, "transB": transB, "transBatchA": transBatchA, "transBatchB": transBatchB}
    node("FusedMatMul", a, b, fed=2, alpha=0.3, **flags).check()


@pytest.mark.parametrize(
    ("activation", "parameters"), [("Selu", {"activation_alpha": 1.1, "activation_gamma": 0.7}), ("Tanh", {})]
)
def test_fused_gemm(node, activation, parameters):
    fused = node("FusedGemm", X[0], noise(24, 8), noise(24), transB=1, beta=0.5, activation=activation, **parameters)
    fused.check()
    assert kinds(fused) == ["contract"]


@pytest.mark.grid(4, 8, activation=["Relu", "LeakyRelu", "Clip", "HardSigmoid"], added=[False, True])
def test_fused_conv(node, activation, added):
    values = {"LeakyRelu": [0.2], "Clip": [-0.5, 1.0], "HardSigmoid": [0.3, 0.4]}
    parameters = {"activation_params": values[activation]} if activation in values else {}
    inputs = noise(1, 3, 5, 5), noise(8, 3, 2, 2), noise(8), noise(1, 8, 2, 2) if added else None
    node("FusedConv", *inputs, fed=[0, 3], strides=[2, 2], activation=activation, **parameters).check()


def test_nhwc_conv(node):
    x, w = noise(1, 5, 5, 3), noise(8, 2, 2, 3)
    first = (np.ascontiguousarray(v.transpose(0, 3, 1, 2)) for v in (x, w))
    (y,) = node("Conv", *first, noise(8), domain="", pads=[1, 0, 0, 1]).in_onnxruntime()
    node("NhwcConv", x, w, noise(8), pads=[1, 0, 0, 1]).check([y.transpose(0, 2, 3, 1)])


@pytest.mark.parametrize(("metric", "dtype"), [("euclidean", np.float32), ("sqeuclidean", np.float64)])
def test_cdist(node, metric, dtype):
    node("CDist", noise(3, 5, dtype=dtype), noise(7, 5, dtype=dtype), metric=metric).check()


@pytest.mark.grid(3, 12, simplified=[False, True], skip=[(2, 3, 8), (1, 3, 8), (3, 8)], dtype=[np.float32, np.float16])
def test_skip_layer_normalization(node, simplified, skip, dtype):
    inputs = (x.astype(dtype) for x in (X, noise(*skip, seed=1), *noise(3 - simplified, 8)))
    kind = f"Skip{'Simplified' * simplified}LayerNormalization"
    norm = node(kind, *inputs, fed=2, outputs="y,,,sum", epsilon=0.1)
    norm.check(tolerance=2e-5 if dtype == np.float32 else 2e-3)
    assert [kind for kind in kinds(norm) if kind != "loop"] == ["normalize"]


def test_skip_layer_normalization_statistics(node):
    norm = node("SkipLayerNormalization", X, X, noise(8), fed=2, outputs=",mean,inverse", epsilon=0.1)
    norm.check([2 * X.mean(-1, keepdims=True), (4 * X.var(-1, keepdims=True) + 0.1) ** -0.5])


def test_simplified_layer_normalization(node):
    node("SimplifiedLayerNormalization", X, noise(3, 8), domain="", outputs="y,inverse", axis=1).check()


IDS, KEPT = np.int32([[1, 4, 2], [0, 6, 6]]), np.int32([[1, 1, 1], [1, 0, 0]])


@pytest.mark.grid(2, 8, segments=[False, True], masked=[False, True], positions=[False, True])
def test_embed_layer_normalization(node, segments, masked, positions):
    tables = noise(7, 8), noise(5, 8), noise(2, 8) if segments else None
    rest = KEPT if masked else None, np.int32([[4, 0, 2]]) if positions else None
    inputs = IDS, IDS % 2 if segments else None, *tables, *noise(2, 8), *rest
    node("EmbedLayerNormalization", *inputs, fed=[0, 1, 7, 8], outputs="y,counts,sum").check()


def test_quantised_embed_layer_normalization(node):
    codes = [(noise(*shape, scale=30) + 128).astype(np.uint8) for shape in [(7, 8), (5, 8), (2, 8), (2, 8)]]
    rest = *np.float32([0.1, 0.2, 0.05, 0.02, 0.03]), *np.uint8([120, 130, 128, 90, 140])
    inputs = IDS, IDS % 2, *codes[:3], *codes[3], KEPT, *rest
    node("QEmbedLayerNormalization", *inputs, fed=[0, 1, 7], outputs="y,counts").check()


@pytest.mark.grid(3, 12, last=[1, 0], swish=[0, 1], skip=[None, (2, 6), (2, 6, 3, 4)])
def test_group_norm(node, last, swish, skip):
    def laid_out(image):
        return np.ascontiguousarray(image.transpose(0, 2, 3, 1)) if last and image.ndim == 4 else image

    total = x = noise(2, 6, 3, 4, seed=1)
    (gamma, beta, bias), attributes = noise(3, 6), {"groups": 2, "activation": swish, "channels_last": last}
    if skip:
        total = x + noise(*skip).reshape(*skip, *[1] * (4 - len(skip))) + bias[:, None, None]
    (y,) = node("GroupNormalization", total, gamma, beta, domain="", num_groups=2).in_onnxruntime()
    y = y / (1 + np.exp(-y)) if swish else y
    if skip:
        inputs = laid_out(x), gamma, beta, laid_out(noise(*skip)), bias
        node("SkipGroupNorm", *inputs, outputs="y,sum", **attributes).check([laid_out(y), laid_out(total)])
    else:
        node("GroupNorm", laid_out(x), gamma, beta, **attributes).check([laid_out(y)])


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes", "message"),
    [
        ("SkipLayerNormalization", [X, None, noise(8)], {}, "the input 'skip' is missing"),
        ("QuickGelu", [X], {"alpha": "high"}, "the attribute 'alpha' has the wrong type"),
        ("NhwcConv", [X, X], {"pads": [0.5, 0.5]}, "the attribute 'pads' has the wrong type"),
        ("NhwcConv", [X, X], {"padding": 1}, "unknown attribute 'padding'"),
        ("NhwcMaxPool", [X], {}, "the attribute 'kernel_shape' is missing"),
        ("FusedConv", [X, X], {"activation": "Clip"}, "Clip needs 2 activation_params"),
        ("BeamSearch", [X], {}, "unsupported operators: BeamSearch"),
    ],
)
def test_malformed_nodes_are_named(node, kind, inputs, attributes, message):
    with pytest.raises(Error, match=message):
        node(kind, *inputs, **attributes).run()


def test_the_default_domain_keeps_its_names():
    assert all(getattr(ops, name).__doc__.startswith("ONNX's") for name in ("attention", "rotary_embedding"))
    np.testing.assert_allclose(ops.gelu(np.float32([1]), approximate="tanh"), [0.841192], 1e-6)
