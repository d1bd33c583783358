"""A small model for each path through the kernels, with the name of the kernel that it must reach."""

from typing import NamedTuple

import numpy as np
from devices.test_kernels import TREES
from ml_dtypes import bfloat16
from models import model, noise

F16, F64 = np.float16, np.float64


class Case(NamedTuple):
    kernel: str
    body: str
    feed: dict
    weights: dict | None = None
    outputs: tuple = ("y",)

    def model(self):
        proto = model(self.body, self.feed, self.weights, self.outputs)
        proto.opset_import.add(domain="ai.onnx.ml", version=3)
        return proto


def whole(high, *shape, dtype=np.int64):
    return np.random.default_rng(0).integers(0, high, shape).astype(dtype)


def awkward(*shape, dtype=np.float32):
    """With ties, both zeros, infinities and NaN."""
    x = noise(*shape, scale=5).round().astype(dtype)
    x.flat[1:12:2] = [np.nan, -0.0, np.inf, 0.0, -np.inf, np.nan]
    return x


def product(kernel, dtype, rows, depth, columns):
    feed = {"a": noise(rows, depth, dtype=dtype), "b": noise(columns, depth, dtype=dtype)}
    body = "p = Gemm<transB=1, alpha=0.5>(a, b, c) y = Relu(p)"
    return Case(kernel, body, feed, {"c": noise(columns, dtype=dtype)})


def conv(kernel, dtype, channels, filters, groups=1, taps=3):
    weights = {"w": noise(filters, channels // groups, taps, taps, dtype=dtype)}
    body = f"c = Conv<pads=[1, 0, 2, 1], strides=[1, 2], group={groups}>(x, w) y = HardSwish(c)"
    return Case(kernel, body, {"x": noise(2, channels, 6, 7, dtype=dtype)}, weights)


def attention(dtype, depth):
    feed = {name: noise(1, 2, n, depth, seed=n, dtype=dtype) for name, n in (("q", 9), ("k", 70))}
    mask = np.arange(70) >= np.array([0, 3, 69, 70, 65, 0, 1, 2, 40])[:, None]  # one row has no key, two start late
    feed |= {"v": noise(1, 2, 70, depth + 8, dtype=dtype), "mask": mask}
    return Case("attention", "y = Attention(q, k, v, mask)", feed)


def scatter(kernel, reduction, dtype=np.float32):
    feed = {"x": noise(4, 5, scale=9, dtype=dtype), "i": whole(8, 9, 1) - 4, "u": noise(9, 5, scale=9, dtype=dtype)}
    return Case(kernel, f'y = ScatterND<reduction="{reduction}">(x, i, u)', feed)


def top(kernel, x, count, largest):
    return Case(kernel, f"v, y = TopK<largest={largest}>(x, k)", {"x": x}, {"k": np.array([count])})


def group_norm(kernel, body, shape, dtype=np.float32):
    weights = {name: noise(8, seed=seed, dtype=dtype) for seed, name in enumerate("gb")}
    body += " n = GroupNormalization<num_groups=2>(c, g, b) y = Swish(n)"
    return Case(kernel, body, {"x": noise(*shape, dtype=dtype) + 30}, weights)


RECURRENT = {"x": noise(3, 2, 4), "lengths": np.int32([3, 1])}
CASES = {
    "transpose": Case("loop", "t = Transpose<perm=[2, 0, 1]>(x) y = Erf(t)", {"x": noise(3, 37, 50)}),
    "gather": Case("loop", "y = GatherND(x, i)", {"x": noise(5, 6, 24, dtype=F16), "i": whole(10, 7, 2) - 5}),
    "integers": Case(
        "loop", "p = Pow(a, b) q = Div(p, b) y = Mod(q, a)", {"a": whole(9, 3, 20) - 4, "b": whole(9, 20) - 2}
    ),
    "gemm-float16": product("matmul", F16, 70, 72, 40),
    "gemm-bfloat16": product("matmul", bfloat16, 65, 37, 19),
    "gemm-float32": product("matmul", np.float32, 20, 40, 33),
    "gemm-float64": product("matmul", F64, 5, 20, 17),
    "gemm-deep": product("matmul_sum", F16, 3, 1600, 9),
    "matmul-int32": Case("matmul", "y = MatMul(a, a)", {"a": whole(2**20, 2, 5, 5, dtype=np.int32)}),
    "conv-stem": conv("conv", F16, 3, 16),
    "conv-groups": conv("conv", np.float32, 6, 10, groups=2),
    "conv-depthwise": conv("depthwise", bfloat16, 6, 12, groups=6, taps=4),
    "pool": Case("window", "y = MaxPool<kernel_shape=[3, 2], pads=[1, 0, 1, 1]>(x)", {"x": noise(1, 5, 6, 7)}),
    "sum-split": Case("reduce", "y = ReduceSum(x)", {"x": noise(33001) + 1}),
    "max-columns": Case("reduce", "y = ReduceMax(x, a)", {"x": awkward(40, 70)}, {"a": np.array([0])}),
    "product-rows": Case("reduce", "y = ReduceProd(x, a)", {"x": noise(3, 5, dtype=F64)}, {"a": np.array([1])}),
    "softmax": Case("softmax", "y = Softmax(x)", {"x": awkward(9, 5)}),
    "softmax-long": Case("softmax", "y = Softmax(x)", {"x": noise(1, 8200, scale=4)}),
    "cumsum": Case("scan", "y = CumSum(x, a)", {"x": whole(99, 2, 2100)}, {"a": np.array(1)}),
    "layer-norm": Case("normalize", "y = LayerNormalization(x, g)", {"x": noise(5, 70) + 999}, {"g": noise(70)}),
    "rms-norm-long": Case("normalize", "y = RMSNormalization(x, g)", {"x": noise(1, 8200)}, {"g": noise(8200)}),
    "group-norm-long": group_norm("normalize", "c = Identity(x)", (1, 8, 2100), F64),
    "group-norm-split": group_norm("normalize_sums", "c = Identity(x)", (1, 8, 8200)),
    "group-norm-channels-last": group_norm("normalize_sums", "c = Transpose<perm=[0, 2, 1]>(x)", (2, 2100, 8), F16),
    "attention-float16": attention(F16, 24),
    "attention-deep": attention(np.float32, 72),
    "gru": Case(
        "recurrent",
        'y, h = GRU<hidden_size=40, direction="bidirectional">(x, w, r, , lengths)',
        RECURRENT,
        {"w": noise(2, 120, 4), "r": noise(2, 120, 40, scale=0.2)},
        ("y", "h"),
    ),
    "trees": Case("forest", TREES, {"x": awkward(40, 3)}),
    "top-one": top("argsort_first", noise(3, 2100).round(), 1, 1),
    "top-short": top("argsort_runs", awkward(2, 20, dtype=F64), 20, 1),
    "top-merged": top("argsort_merge", awkward(1, 530), 400, 0),
    "scatter-set": scatter("scatter_compete", "none", F16),
    "scatter-add": scatter("scatter_in_order", "add"),
    "scatter-elements": Case(
        "scatter_in_order",
        'y = ScatterElements<axis=1, reduction="max">(x, i, u)',
        {"x": noise(3, 9, 2), "i": whole(18, 2, 20, 2) - 9, "u": noise(2, 20, 2)},
    ),
    "scatter-min": scatter("scatter_atomic", "min", np.int64),
    "scatter-mul": scatter("scatter_in_order", "mul"),
}
