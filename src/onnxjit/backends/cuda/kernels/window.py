"""Pooling and depthwise convolution: tiles of pixels by channels, one tap at a time."""

import itertools
import math
from collections.abc import Callable
from typing import Any

from onnxjit.backends.cuda import operations, tiles
from onnxjit.backends.cuda.render import read, write
from onnxjit.backends.cuda.source import Source, Span, Value
from onnxjit.backends.cuda.target import Target
from onnxjit.backends.gpu.accesses import tapped
from onnxjit.backends.gpu.interface import Launch
from onnxjit.ir import Shape, dims, dtypes
from onnxjit.ir.plan import Kernel

UNROLLED_TAPS = 9  # whose loads are in flight together
CHANNELS = 64  # in a tile. Triton gives each thread its own copy of a row this short, and shares a longer one.

Step = Callable[[Source, Value, Shape, Shape, tuple[Span, Span]], Value]  # from a total, a pixel and a tap


def _slide(target: Target, name: str, kernel: Kernel, taps: Shape, start: Any, step: Step) -> list[Launch]:
    source, output = Source(target, name), kernel.output
    *image, channels = output.shape
    pixels, across = dims.product(image), tiles.fitting(channels, CHANNELS)
    spread = dims.estimate(pixels * channels, 16) // (tiles.WAVES * target.processors)
    down = tiles.power_of_two(pixels, tiles.power_of_two(spread, 1024, 256) // across)
    row, column = source.programs(dims.ceil_div(pixels, down), dims.ceil_div(channels, across))
    spans = source.span(row, down, pixels, 0), source.span(column, across, channels, 1)
    pixel = dims.unflatten(spans[0].index, image)
    total = source.variable(source.literal(start, dtypes.widened(kernel.operands[0].dtype)), (down, across))
    known = [tap if isinstance(tap, int) else UNROLLED_TAPS + 1 for tap in taps]
    rolled = next(axis for axis in range(len(taps) + 1) if math.prod(known[axis:]) <= UNROLLED_TAPS)
    for outer in source.loop(dims.product(taps[:rolled])):
        value = total.get()
        for inner in itertools.product(*map(range, known[rolled:])):
            value = step(source, value, pixel, (*dims.unflatten(outer, taps[:rolled]), *inner), spans)
        total.set(value)
    write(source, output.at(*pixel, spans[1].index), spans, total.get())
    return [source.launch(tiles.warps(down * across))]


def window(target: Target, kernel: Kernel) -> list[Launch]:
    (x,), combiner = kernel.operands, kernel.attrs["combiner"]
    identity = dtypes.identity(combiner, x.dtype)

    def step(source: Source, total: Value, pixel: Shape, tap: Shape, spans: tuple[Span, Span]) -> Value:
        seen = read(source, tapped(x, kernel.attrs, pixel, tap, spans[1].index, identity), spans)
        return operations.OPERATIONS[combiner](total, seen)

    return _slide(target, "window", kernel, kernel.attrs["kernel"], identity, step)


def depthwise(target: Target, kernel: Kernel) -> list[Launch]:
    x, w = kernel.operands
    multiplier = w.shape[-1] // kernel.attrs["groups"]

    def step(source: Source, total: Value, pixel: Shape, tap: Shape, spans: tuple[Span, Span]) -> Value:
        channel = spans[1].index
        seen = read(source, tapped(x, kernel.attrs, pixel, tap, channel // multiplier, 0), spans).to(total.dtype)
        weight = read(source, w.at(*tap, 0, channel), spans).to(total.dtype)
        return operations.fma(seen, weight, total) if total.dtype.kind == "f" else seen * weight + total

    return _slide(target, "depthwise", kernel, w.shape[:-2], 0, step)
