"""Each kind of kernel on a device, at sizes that reach each of its paths. --provider runs the larger suites there."""

import numpy as np
import pytest
from core.harness import attributes
from devices.comparison import assert_like_the_cpu
from models import model, noise


def whole(high, *shape, low=0, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def conv(x, w, tail="y = Identity(c)", **attributes):
    listed = ", ".join(f"{name}={value}" for name, value in attributes.items())
    return f"c = Conv<{listed}>(x, w, b) {tail}", {"x": noise(*x)}, {"w": noise(*w), "b": noise(w[0])}


def in_float16(body, feed, weights):
    return body, *({name: x.astype(np.float16) for name, x in arrays.items()} for arrays in (feed, weights))


def recurrent(node, gates, batch):
    feed = {"x": noise(6, batch, 5), "n": whole(7, batch, dtype=np.int32)}
    weights = {"w": noise(2, gates * 9, 5), "r": noise(2, gates * 9, 9, scale=0.3), "b": noise(2, gates * 18)}
    body = f'all, h = {node}<hidden_size=9, direction="bidirectional">(x, w, r, b, n) y = Add(all, h)'
    return body, feed, weights


def group_norm(channels, groups, tail):
    body = f"c = Conv(x, w) n = GroupNormalization<num_groups={groups}>(c, s, b) {tail}"
    weights = {"w": noise(channels, 3, 1, 1), "s": noise(channels), "b": noise(channels, seed=1)}
    return body, {"x": noise(2, 3, 7, 5) + 3}, weights


SWISH = "g = Sigmoid(c) y = Mul(c, g)"
TIES = np.where(whole(9, 3, 301) == 0, np.nan, whole(9, 3, 301, low=-9)).astype(np.float32)
CASES = {
    "elementwise": ("h = HardSigmoid(x) y = Mul(h, z)", {"x": noise(3, 1, 301), "z": noise(5, 1)}, {}),
    "concat-in-place": (
        "a = MatMul(x, w) b = MatMul(a, w) c = Concat<axis=1>(a, b) d = MatMul(c, v) e = Concat<axis=1>(a, b, d) "
        "y = Softmax(e)",
        {"x": noise(5, 20)},
        {"w": noise(20, 20, scale=0.2), "v": noise(40, 20, scale=0.2)},
    ),
    "gather-nd": ("y = GatherND(x, at)", {"x": noise(5, 6, 7), "at": whole(5, 40, 2, low=-5)}, {}),
    "scatter-last-wins": (
        "y = ScatterElements(x, at, u)",
        {"x": noise(50), "at": whole(50, 700, low=-50), "u": noise(700)},
        {},
    ),
    "scatter-add": (
        'y = ScatterND<reduction="add">(x, at, u)',
        {"x": noise(6, 300), "at": whole(6, 40, 1), "u": noise(40, 300)},
        {},
    ),
    "sum-of-all": ("y = ReduceSum(x)", {"x": noise(70001) + 1}, {}),
    "max-of-columns": ("y = ReduceMax(x, axes)", {"x": noise(3, 130, 45)}, {"axes": ints(1)}),
    "layer-norm": ("y = LayerNormalization(x, s)", {"x": noise(7, 387) + 100}, {"s": noise(387)}),
    "group-norm": group_norm(21, 3, "y = Swish(n)"),
    "softmax": ("y = Softmax(x)", {"x": noise(9, 1031, scale=9)}, {}),
    "cumsum": ("y = CumSum(x, axis)", {"x": whole(99, 2, 20011, low=-99)}, {"axis": np.array(1)}),
    "top-k": ("v, y = TopK(x, k)", {"x": TIES}, {"k": ints(200)}),
    "gemm": (
        "g = Gemm<transA=1, transB=1, alpha=0.5>(a, b, c) y = Relu(g)",
        {"a": noise(37, 70), "b": noise(67, 37), "c": noise(67)},
        {},
    ),
    "deep-matmul": ("y = MatMul(a, b)", {"a": noise(2, 5, 1543), "b": noise(2, 1543, 9)}, {}),
    "matrix-by-vector": ("y = MatMul(a, b)", {"a": noise(131, 77)}, {"b": noise(77)}),
    "integer-matmul": (
        "y = MatMulInteger(a, b)",
        {"a": whole(256, 9, 35, dtype=np.uint8)},
        {"b": whole(128, 35, 7, low=-128, dtype=np.int8)},
    ),
    "conv-swish": conv((2, 5, 9, 11), (70, 5, 3, 3), SWISH, pads=[1, 0, 2, 1], strides=[1, 2]),
    "conv-float16": in_float16(*conv((1, 6, 9, 8), (18, 2, 2, 3), group=3, dilations=[2, 1], pads=[1] * 4)),
    "depthwise": conv((2, 19, 9, 8), (38, 1, 3, 3), SWISH, group=19, pads=[1] * 4),
    "max-pool": (
        "y = MaxPool<kernel_shape=[3, 2], pads=[1, 1, 1, 0], strides=[2, 1]>(x)",
        {"x": noise(2, 5, 9, 7)},
        {},
    ),
    "attention": (
        "y = Attention<is_causal=1>(q, k, v)",
        {"q": noise(2, 2, 71, 8), "k": noise(2, 2, 71, 8, seed=1), "v": noise(2, 2, 71, 12)},
        {},
    ),
    "lstm": recurrent("LSTM", 4, 1),
    "gru": recurrent("GRU", 3, 5),
}


@pytest.mark.grid(len(CASES), 2 * len(CASES), name=list(CASES), dynamic=[False, True])
def test_kernel(device, name, dynamic):
    body, feed, weights = CASES[name]
    assert_like_the_cpu(device, model(body, feed, weights), feed, dynamic=dynamic)


_TREES = {
    "nodes_treeids": [0, 0, 0, 0, 0, 1],
    "nodes_nodeids": [0, 1, 2, 3, 4, 0],
    "nodes_featureids": [2, 0, 0, 0, 0, 0],
    "nodes_values": [0.1, -0.5, 0.0, 0.0, 0.0, 0.0],
    "nodes_modes": ["BRANCH_LEQ", "BRANCH_GT", "LEAF", "LEAF", "LEAF", "LEAF"],
    "nodes_truenodeids": [1, 3, 0, 0, 0, 0],
    "nodes_falsenodeids": [2, 4, 0, 0, 0, 0],
    "target_treeids": [0, 0, 0, 1],
    "target_nodeids": [2, 3, 4, 0],
    "target_ids": [0, 1, 0, 1],
    "target_weights": [1.0, 2.0, 4.0, 8.0],
    "n_targets": 2,
}
TREES = f"y = ai.onnx.ml.TreeEnsembleRegressor{attributes(**_TREES)}(x)"


def test_trees(device):
    feed = {"x": noise(300, 3)}
    proto = model(TREES, feed)
    proto.opset_import.add(domain="ai.onnx.ml", version=3)
    assert_like_the_cpu(device, proto, feed)
