"""Matrix products and convolutions."""

import math
from collections.abc import Sequence
from typing import Any

from onnxjit import ir
from onnxjit.backends.cpu.kernels import winograd
from onnxjit.backends.cpu.kernels.tile import Tiling
from onnxjit.backends.cpu.selection import integers
from onnxjit.backends.cpu.selection.memory import packed, reshaped, stored
from onnxjit.backends.cpu.selection.statistics import reduce_in_steps
from onnxjit.backends.cpu.targets import Target
from onnxjit.ir import Shape, Tensor, dims, dtypes
from onnxjit.ir.build import make


def _width(target: Target, x: Tensor) -> int:
    return target.vector_bytes // x.dtype.itemsize


def _contract(target: Target, node: Tensor, a: Tensor, b: Tensor, depth_rank: int) -> Tensor:
    if b.shape[-2] == 0:
        return ir.full(node.shape, 0, node.dtype)
    tiling = Tiling.best(target, node.dtype, b.shape[-1])
    b = packed(b if a.dtype == b.dtype else integers.paired(b), tiling.panel)
    return make("contract", [a, b], node.shape, node.dtype, depth_rank=depth_rank, tiling=tiling)


def _summed(node: Tensor, a: Tensor, b: Tensor, axes: Sequence[int]) -> Tensor:
    """A product as a plain reduction, which streams both operands and packs neither."""
    shape = [n if m == 1 else m for m, n in zip(a.shape, b.shape, strict=True)]
    terms = ir.broadcast_to(a, shape) * ir.broadcast_to(b, shape)
    return reshaped(reduce_in_steps("add", terms, axes), *node.shape)


def _has_few_columns(target: Target, node: Tensor, run: ir.Dim) -> bool:
    """Whether lanes are better spent along a contiguous `run` of the depth than on the columns."""
    columns, width = node.shape[-1], _width(target, node)
    return isinstance(columns, int) and 0 < columns <= max(width // 4, 1) and dims.estimate(run) >= 2 * width


def matmul(target: Target, node: Tensor, a: Tensor, b: Tensor) -> Tensor:
    is_one_row = dims.product(a.shape[b.rank - 2 : -1]) == 1 and not _is_weight(b)
    if is_one_row or _has_few_columns(target, node, a.shape[-1]):
        b = reshaped(b, *b.shape[:-2], *[1] * (a.rank - b.rank + 1), *b.shape[-2:])
        if is_one_row and not _is_transposed(node.inputs[1]):
            return _summed(node, reshaped(a, *a.shape, 1), b, [a.rank - 1])
        b = ir.move_axis(b, -1, -2)
        return _summed(node, reshaped(a, *a.shape[:-1], 1, a.shape[-1]), b if is_one_row else stored(b), [a.rank])
    a, b = integers.narrowed(a, b)
    a, b = reshaped(a, *a.shape[:-1], 1, a.shape[-1]), reshaped(b, *b.shape[:-2], 1, *b.shape[-2:])
    return _contract(target, node, a, b, 1)


def _is_weight(b: Tensor, effort: int = 8) -> bool:
    """Whether `b` is a constant, or is computed from constants by a few steps."""
    return b.primitive == "constant" or (
        effort > 0 and bool(b.inputs) and all(_is_weight(x, effort - 1) for x in b.inputs)
    )


def _is_transposed(b: Tensor) -> bool:
    while b.primitive in ("cast", "broadcast"):
        b = b.inputs[0]
    return b.primitive == "transpose" and b.attrs["order"][-2] == b.rank - 1


def window(target: Target, operands: Sequence[Tensor], shape: Shape, **attrs: Any) -> Tensor:
    dtype = operands[0].dtype
    return make("window", operands, shape, dtype, **attrs, tiling=Tiling.best(target, dtype, shape[-1]))


def _narrow_groups(target: Target, node: Tensor, x: Tensor, w: Tensor) -> Tensor:
    """Groups that cannot fill a vector run as a depthwise convolution, with a group's inputs as one more axis."""
    attrs, groups, (*kernel, depth, filters) = node.attrs, node.attrs["groups"], w.shape
    pixels = x.shape[:-1]
    x = ir.broadcast_to(reshaped(x, *pixels, groups, 1, depth), (*pixels, groups, filters // groups, depth))
    x = ir.move_axis(reshaped(x, *pixels, filters, depth), -1, 1)
    w = reshaped(ir.move_axis(w, -2, 0), depth * dims.product(kernel), filters)
    geometry = {"kernel": (depth, *kernel), "before": (0, *attrs["before"]), "after": (0, *attrs["after"])}
    geometry |= {name: (1, *attrs[name]) for name in ("strides", "dilations")}
    if depth == 1:
        plain = {name: values[1:] for name, values in geometry.items()}
        return window(target, [reshaped(x, *pixels, filters), w], node.shape, combiner="add", **plain)
    shape = (node.shape[0], 1, *node.shape[1:])
    return reshaped(window(target, [x, w], shape, combiner="add", **geometry), *node.shape)


def _winograd(target: Target, node: Tensor, x: Tensor, w: Tensor) -> Tensor | None:
    attrs, width, (*kernel, depth, filters) = node.attrs, _width(target, node), map(ir.static_dim, w.shape)
    if attrs["groups"] > 1 or node.dtype != dtypes.F32 or set(attrs["strides"]) != {1}:
        return None
    method = winograd.choose(node.shape, kernel, attrs["dilations"], depth, width)
    if method is None:
        return None
    tiling = Tiling.best(target, node.dtype, filters)
    x = stored(ir.pad(x, [0] * x.rank, [*[0] * (x.rank - 1), -depth % width]))
    w = packed(reshaped(ir.move_axis(w, -2, 0), depth * method.taps, filters), tiling.panel)
    return make("winograd", [x, w], node.shape, node.dtype, **attrs, tiling=tiling, method=method)


def _windows(node: Tensor, x: Tensor, kernel: Sequence[int]) -> Tensor:
    """[batch, *positions, *kernel, channels]. Padding is a copy, which is also where a prologue runs."""
    attrs = node.attrs
    x = ir.pad(x, [0, *attrs["before"], 0], [0, *attrs["after"], 0])
    if math.prod(kernel) > 1 or set(attrs["strides"]) != {1}:
        return ir.unfold(stored(x), kernel, attrs["strides"], attrs["dilations"])
    return reshaped(x, *node.shape[:-1], *kernel, x.shape[-1])


def conv(target: Target, exact: bool, node: Tensor, x: Tensor, w: Tensor) -> Tensor:
    rank, groups, (*kernel, depth, filters) = x.rank - 2, node.attrs["groups"], map(ir.static_dim, w.shape)
    if not depth or not filters:
        return ir.full(node.shape, 0, node.dtype)
    if groups > 1 and (depth == 1 or (2 * filters // groups <= _width(target, node) and depth <= 16)):
        return _narrow_groups(target, node, x, w)
    if groups == 1 and math.prod(kernel) <= 7 and _has_few_columns(target, node, depth):
        a = reshaped(_windows(node, x, kernel), *node.shape[:-1], 1, *kernel, depth)
        b = reshaped(stored(ir.move_axis(w, -1, 0)), *[1] * (rank + 1), filters, *kernel, depth)
        return _summed(node, a, b, range(rank + 2, a.rank))
    if not exact and (transformed := _winograd(target, node, x, w)) is not None:
        return transformed
    if groups == 1 or depth % 2 == 0:
        x, w = integers.narrowed(x, w)
        depth = ir.static_dim(w.shape[-2])
    a = ir.move_axis(reshaped(_windows(node, x, kernel), *node.shape[:-1], *kernel, groups, depth), -2, 1 + rank)
    b = ir.move_axis(reshaped(w, math.prod(kernel) * depth, groups, filters // groups), 1, 0)
    return _contract(target, node, a, b, rank + 1)
