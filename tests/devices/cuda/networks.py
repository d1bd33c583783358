"""The blocks of five well-known networks, at a size that the interpreter can run or at their own."""

import numpy as np
from models import model, noise


class Builder:
    def __init__(self, dtype, **feed):
        self.dtype, self.feed, self.lines, self.weights = dtype, feed, [], {}

    def node(self, operator, *inputs):
        """Arrays among the inputs become initializers."""
        names = [x if isinstance(x, str) else f"w{len(self.lines)}_{at}" for at, x in enumerate(inputs)]
        self.weights |= {name: x for name, x in zip(names, inputs, strict=True) if not isinstance(x, str)}
        self.lines.append(f"t{len(self.lines)} = {operator}({','.join(names)})")
        return f"t{len(self.lines) - 1}"

    def weight(self, *shape, fan_in=4):
        return noise(*shape, seed=len(self.lines), scale=fan_in**-0.5, dtype=self.dtype)

    def conv(self, x, channels, filters, taps=1, stride=1, groups=1):
        w = self.weight(filters, channels // groups, taps, taps, fan_in=channels // groups * taps**2)
        placement = f"pads={[taps // 2] * 4}, strides={[stride] * 2}, group={groups}"
        return self.node(f"Conv<{placement}>", x, w, self.weight(filters))

    def linear(self, x, depth, width):
        return self.node("Add", self.node("MatMul", x, self.weight(depth, width, fan_in=depth)), self.weight(width))

    def classify(self, x, channels, classes):
        return self.linear(self.node("Flatten", self.node("GlobalAveragePool", x)), channels, classes)

    def finish(self, y):
        return model(" ".join(self.lines), self.feed, self.weights, [y]), self.feed


def resnet(dtype, width=4, side=16):
    n = Builder(dtype, x=noise(1, 3, side, side, dtype=dtype))
    x = n.node("Relu", n.conv("x", 3, width, 7, 2))
    x = n.node("MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>", x)
    for channels, stride in ((width, 2), (4 * width, 1)):
        y = n.node("Relu", n.conv(n.node("Relu", n.conv(x, channels, width)), width, width, 3, stride))
        shortcut = x if stride == 1 else n.conv(x, channels, 4 * width, 1, stride)
        x = n.node("Relu", n.node("Add", n.conv(y, width, 4 * width), shortcut))
    return n.finish(n.classify(x, 4 * width, 10))


def mobilenet(dtype, width=8, side=12):
    n, wide = Builder(dtype, x=noise(2, 3, side, side, dtype=dtype)), 3 * width
    x = n.node("HardSwish", n.conv("x", 3, width, 3, 2))
    y = n.node("HardSwish", n.conv(n.node("HardSwish", n.conv(x, width, wide)), wide, wide, 5, groups=wide))
    squeezed = n.node("Relu", n.conv(n.node("GlobalAveragePool", y), wide, width))
    y = n.node("Mul", y, n.node("HardSigmoid", n.conv(squeezed, width, wide)))
    return n.finish(n.classify(n.node("Add", n.conv(y, wide, width), x), width, 10))


def _attend(n, x, width, heads, mask=None):
    def split(order):
        parts = n.node("Reshape", n.linear(x, width, width), np.array([0, 0, heads, width // heads]))
        return n.node(f"Transpose<perm={order}>", parts)

    scores = n.node("MatMul", split([0, 2, 1, 3]), split([0, 2, 3, 1]))
    scores = n.node("Div", scores, np.array((width // heads) ** 0.5, n.dtype))
    weights = n.node("Softmax", scores if mask is None else n.node("Add", scores, mask))
    mixed = n.node("Transpose<perm=[0, 2, 1, 3]>", n.node("MatMul", weights, split([0, 2, 1, 3])))
    return n.node("Add", n.linear(n.node("Reshape", mixed, np.array([0, 0, width])), width, width), x)


def bert(dtype, width=32, length=7):
    mask = np.where(np.arange(length) < length - 2, 0, -1e4).astype(dtype).reshape(1, 1, 1, length)
    n = Builder(dtype, ids=np.arange(length)[None] * 7 % 50, mask=mask)

    def norm(x):
        return n.node("LayerNormalization", x, n.weight(width), n.weight(width))

    x = norm(_attend(n, norm(n.node("Gather", n.weight(50, width), "ids")), width, 2, "mask"))
    y = n.linear(n.node("Gelu", n.linear(x, width, 4 * width)), 4 * width, width)
    return n.finish(norm(n.node("Add", x, y)))


def lstm(dtype, width=20, steps=3):
    n, x = Builder(dtype, x=noise(steps, 1, 2 * width, dtype=dtype)), "x"
    for _ in range(2):
        weights = [n.weight(2, 4 * width, depth, fan_in=depth) for depth in (2 * width, width)]
        y = n.node(f'LSTM<hidden_size={width}, direction="bidirectional">', x, *weights, n.weight(2, 8 * width))
        x = n.node("Reshape", n.node("Transpose<perm=[0, 2, 1, 3]>", y), np.array([0, 0, -1]))
    return n.finish(x)


def vae(dtype, width=8, side=4):
    n = Builder(dtype, z=noise(1, 4, side, side, dtype=dtype))

    def activated(x):
        """GroupNorm and Swish, as PyTorch exports them."""
        rows, ones = n.node("Reshape", x, np.array([0, width // 4, -1])), np.ones(width // 4, dtype)
        unit = n.node("Reshape", n.node("InstanceNormalization", rows, ones, 0 * ones), n.node("Shape", x))
        y = n.node("Add", n.node("Mul", unit, n.weight(width, 1, 1)), n.weight(width, 1, 1))
        return n.node("Mul", y, n.node("Sigmoid", y))

    x = n.conv("z", 4, width, 3)
    x = n.node("Add", n.conv(activated(x), width, width, 3), x)
    tokens = n.node("Transpose<perm=[0, 2, 1]>", n.node("Reshape", x, np.array([0, width, -1])))
    x = n.node("Reshape", n.node("Transpose<perm=[0, 2, 1]>", _attend(n, tokens, width, 1)), n.node("Shape", x))
    x = n.conv(n.node("Resize", x, "", np.float32([1, 1, 2, 2])), width, width, 3)
    return n.finish(n.conv(activated(x), width, 3, 3))


NETWORKS = [resnet, mobilenet, bert, lstm, vae]
