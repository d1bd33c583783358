"""Small networks with dynamic sizes. Each function gives a model and a feed."""

import numpy as np
from models import model, noise


def cnn():
    body = """
        a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, stem, bias)  b = Swish(a)
        c = Conv<pads=[1,1,1,1]>(b, wide)  d = GroupNormalization<num_groups=4>(c, scale, bias)
        e = Conv<pads=[1,1,1,1], group=32>(d, depthwise)  gate = HardSigmoid(e)  f = Mul(e, gate)
        g = MaxPool<kernel_shape=[2,2], strides=[2,2]>(f)  h = GlobalAveragePool(g)  i = Flatten(h)
        y = Gemm<transB=1>(i, head)"""
    weights = {
        "stem": noise(32, 3, 3, 3, scale=0.2),
        "wide": noise(32, 32, 3, 3, scale=0.06),
        "depthwise": noise(32, 1, 3, 3, scale=0.3),
        "scale": noise(32, seed=1),
        "bias": noise(32),
        "head": noise(10, 32),
    }
    feed = {"x": noise(2, 3, 45, 38)}
    return model(body, feed, weights, shapes={"x": ["batch", 3, "height", "width"]}), feed


def transformer():
    body = """
        x = Gather(embedding, ids)  n = LayerNormalization(x, scale, bias)
        qkv = MatMul(n, project)  q, k, v = Split<axis=2, num_outputs=3>(qkv)
        heard = Attention<q_num_heads=4, kv_num_heads=4>(q, k, v)  a = Add(x, heard)
        b = MatMul(a, up)  c = Gelu(b)  d = MatMul(c, down)  y = Add(a, d)"""
    weights = {
        "embedding": noise(50, 32),
        "scale": noise(32, seed=1),
        "bias": noise(32),
        "project": noise(32, 96, scale=0.15),
        "up": noise(32, 64, scale=0.15),
        "down": noise(64, 32, scale=0.15),
    }
    feed = {"ids": np.random.default_rng(0).integers(0, 50, (2, 37))}
    return model(body, feed, weights, shapes={"ids": ["batch", "length"]}), feed


def lstm():
    weights = {"w": noise(2, 96, 13, scale=0.3), "r": noise(2, 96, 24, scale=0.2), "b": noise(2, 192, scale=0.3)}
    feed, body = {"x": noise(19, 3, 13)}, 'y = LSTM<direction="bidirectional", hidden_size=24>(x, w, r, b)'
    return model(body, feed, weights, shapes={"x": ["length", "batch", 13]}), feed


def quantized():
    weights = {"w": np.random.default_rng(0).integers(-128, 128, (70, 35)).astype(np.int8), "zero": np.uint8(3)}
    feed = {"x": np.random.default_rng(1).integers(0, 256, (21, 70)).astype(np.uint8)}
    return model("y = MatMulInteger(x, w, zero)", feed, weights, shapes={"x": ["rows", 70]}), feed
