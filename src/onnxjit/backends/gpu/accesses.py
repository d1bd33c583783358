"""The scalar expressions that kernels add to their prologues and epilogues: scratch memory, and windows."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnxjit.ir import Dim, Shape, dims
from onnxjit.ir.scalar import Access, Buffer, Given, Literal, Load, Scalar, Store, either, walk


def load(buffer: Buffer, index: Sequence[Dim]) -> Scalar:
    return Load(buffer.dtype, buffer, dims.flatten(index, buffer.shape))


def store(buffer: Buffer, index: Sequence[Dim], value: Scalar | None = None) -> Scalar:
    """Without a `value`, it stores the anchor's result."""
    return Store(buffer.dtype, buffer, dims.flatten(index, buffer.shape), value or Given(buffer.dtype))


def reading(buffer: Buffer) -> Access:
    return Access.over(buffer.shape, lambda index: load(buffer, index))


def writing(buffer: Buffer) -> Access:
    return Access.over(buffer.shape, lambda index: store(buffer, index))


def tapped(x: Access, attrs: Mapping[str, Any], pixel: Shape, tap: Sequence[Dim], channel: Dim, fill: Any) -> Scalar:
    """What one tap of the window at an output's `pixel` sees."""
    steps = zip(pixel[1:], attrs["strides"], tap, attrs["dilations"], attrs["before"], strict=True)
    place = [at * stride + offset * gap - before for at, stride, offset, gap, before in steps]
    value, padding = x.at(pixel[0], *place, channel), Literal(x.dtype, fill)
    for at, extent, before, after in zip(place, x.shape[1:-1], attrs["before"], attrs["after"], strict=True):
        if before != 0:
            value = either(at, value, padding)
        if after != 0:
            value = either(extent - 1 - at, value, padding)
    return value


def runs_along(x: Access, axis: int) -> bool:
    """Whether neighbours on this axis are neighbours in memory, so that neighbouring threads should take them."""
    loads = [scalar for scalar in walk(x.value) if isinstance(scalar, Load)]
    largest = max(loads, key=lambda load: dims.estimate(load.buffer.bytes), default=None)
    return largest is not None and dims.stride(largest.position, x.axes[axis]) == 1
