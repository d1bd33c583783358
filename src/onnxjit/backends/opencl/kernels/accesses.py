"""Operands and outputs for kernels that are made of other kernels."""

from collections.abc import Sequence

from onnxjit.ir import Dim, dims
from onnxjit.ir.scalar import Access, Buffer, Given, Load, Scalar, Store, walk


def load(buffer: Buffer, index: Sequence[Dim]) -> Scalar:
    return Load(buffer.dtype, buffer, dims.flatten(index, buffer.shape))


def store(buffer: Buffer, index: Sequence[Dim], value: Scalar | None = None) -> Scalar:
    """Without a `value`, it stores the anchor's result."""
    return Store(buffer.dtype, buffer, dims.flatten(index, buffer.shape), value or Given(buffer.dtype))


def reading(buffer: Buffer) -> Access:
    return Access.over(buffer.shape, lambda index: load(buffer, index))


def writing(buffer: Buffer) -> Access:
    return Access.over(buffer.shape, lambda index: store(buffer, index))


def runs_along(x: Access, axis: int) -> bool:
    """Whether neighbours on this axis are neighbours in memory, so that neighbouring work-items should take them."""
    loads = [scalar for scalar in walk(x.value) if isinstance(scalar, Load)]
    largest = max(loads, key=lambda load: dims.estimate(load.buffer.bytes), default=None)
    return largest is not None and dims.stride(largest.position, x.axes[axis]) == 1
