"""The core operators in plain float64 NumPy."""

import itertools

import numpy as np
from core.harness import sigmoid, wide


def conv(x, w, b=None, groups=1, strides=1, dilations=1, before=0, after=0):
    sides, kernel = np.array(x.shape[2:]), np.array(w.shape[2:])
    positions = (sides + before + after - (kernel - 1) * dilations - 1) // strides + 1
    x = wide(x).reshape(len(x), groups, w.shape[1], *sides)
    w = wide(w).reshape(groups, -1, *w.shape[1:])
    y = np.zeros((len(x), groups, w.shape[1], *positions))
    for position, tap in itertools.product(np.ndindex(*positions), np.ndindex(*kernel)):
        at = np.multiply(position, strides) + np.multiply(tap, dilations) - before
        if all(0 <= i < side for i, side in zip(at, sides, strict=True)):
            for group in range(groups):
                y[:, group, :, *position] += x[:, group, :, *at] @ w[group, :, :, *tap].T
    y = y.reshape(len(x), groups * w.shape[1], *positions)
    return y if b is None else y + wide(b).reshape(-1, *[1] * len(sides))


def group_norm(x, scale, bias, groups, epsilon=1e-5):
    rows = wide(x).reshape(len(x), groups, -1)
    centred = rows - rows.mean(-1, keepdims=True)
    unit = (centred / np.sqrt((centred**2).mean(-1, keepdims=True) + epsilon)).reshape(x.shape)
    per_channel = (-1, *[1] * (x.ndim - 2))
    return unit * wide(scale).reshape(per_channel) + wide(bias).reshape(per_channel)


def swish(x, alpha=1.0):
    return wide(x) * sigmoid(alpha * wide(x))


def lstm(x, w, r, b, lengths, h, c, direction):
    """Every step's hidden state, and the last hidden and cell states."""
    x, w, r, b, h, c = map(wide, (x, w, r, b, h, c))
    y = np.zeros((len(x), *h.shape))
    for d, row in np.ndindex(h.shape[:2]):
        for t in range(lengths[row])[:: -1 if d == 1 or direction == "reverse" else 1]:
            i, o, f, g = np.split(w[d] @ x[t, row] + r[d] @ h[d, row] + sum(np.split(b[d], 2)), 4)
            c[d, row] = sigmoid(f) * c[d, row] + sigmoid(i) * np.tanh(g)
            y[t, d, row] = h[d, row] = sigmoid(o) * np.tanh(c[d, row])
    return y, h, c


def gather_nd(data, indices, batch_dims):
    y = np.empty(indices.shape[:-1] + data.shape[batch_dims + indices.shape[-1] :], data.dtype)
    for position in np.ndindex(indices.shape[:-1]):
        y[position] = data[*position[:batch_dims], *indices[position]]
    return y
