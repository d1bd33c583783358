"""The rule for pooling. Each pixel collects from the windows that cover it, which needs no scatter."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxjit import ir
from onnxjit.autodiff.rules import rule
from onnxjit.ir import Tensor, dims, dtypes, movement


def windows_of(node: Tensor, kernel: Sequence[int], fill: Any) -> Tensor:
    """What a convolution or a pooling reads: [batch, *positions, *kernel, channels]."""
    attrs = node.attrs
    padded = ir.pad(node.inputs[0], [0, *attrs["before"], 0], [0, *attrs["after"], 0], fill)
    return ir.unfold(padded, kernel, attrs["strides"], attrs["dilations"])


def _first_winners(node: Tensor) -> Tensor:
    """The number of the first tap of each window that holds its result."""
    kernel = node.attrs["kernel"]
    values = windows_of(node, kernel, dtypes.identity(node.attrs["combiner"], node.dtype))
    results = ir.reshape(node, (*node.shape[:-1], *[1] * len(kernel), node.shape[-1]))
    numbers = ir.constant(np.arange(math.prod(kernel)).reshape(*kernel, 1), node.dtype)
    candidates = ir.where(ir.equal(values, results) | ~ir.equal(values, values), numbers, math.inf)
    return ir.reduce("min", candidates, range(node.rank - 1, values.rank - 1), keepdims=False)


def _tap_numbers(kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> np.ndarray:
    """[*phases, *windows]: which tap of each nearby window falls on a pixel of each phase, or -1."""
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilations, strict=True)]
    reach = [-(-span // step) for span, step in zip(spans, strides, strict=True)]
    table = np.full(np.multiply(reach, strides), -1)
    taps = tuple(slice(0, span, gap) for span, gap in zip(spans, dilations, strict=True))
    table[taps] = np.arange(math.prod(kernel)).reshape(kernel)
    table = table.reshape([size for pair in zip(reach, strides, strict=True) for size in pair])
    windows = range(0, table.ndim, 2)
    return np.flip(table, tuple(windows)).transpose([*range(1, table.ndim, 2), *windows]).copy()


@rule("window")
def _window(node: Tensor, dy: Tensor, _: int) -> Tensor:
    (x,), strides, before = node.inputs, node.attrs["strides"], node.attrs["before"]
    table = _tap_numbers(node.attrs["kernel"], strides, node.attrs["dilations"])
    (batch, *image, channels), reach, ones = x.shape, table.shape[len(strides) :], [1] * len(strides)
    # A padded pixel's position is block * stride + phase.
    blocks = [dims.ceil_div(low + size, step) for low, size, step in zip(before, image, strides, strict=True)]

    def split(outer: Sequence[ir.Dim], inner: Sequence[ir.Dim]) -> list[ir.Dim]:
        return [size for pair in zip(outer, inner, strict=True) for size in pair]

    def nearby(values: Tensor) -> Tensor:
        after = [count - size for count, size in zip(blocks, node.shape[1:-1], strict=True)]
        padded = ir.pad(values, [0, *(count - 1 for count in reach), 0], [0, *after, 0])
        return ir.reshape(ir.unfold(padded, reach, ones, ones), (batch, *split(blocks, ones), *reach, channels))

    taps = ir.reshape(ir.constant(table, dy.dtype), (*split(ones, strides), *reach, 1))
    chosen = taps >= 0 if node.attrs["combiner"] == "add" else ir.equal(nearby(_first_winners(node)), taps)
    shares = ir.where(chosen, nearby(dy), 0)
    totals = ir.reduce("add", shares, range(-1 - len(reach), -1))
    whole = ir.reshape(totals, (batch, *(count * step for count, step in zip(blocks, strides, strict=True)), channels))
    return movement.strided(whole, [0, *before, 0], x.shape)
