"""Convolutions and pooling."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxjit import ir
from onnxjit.backends.cpu.kernels import winograd
from onnxjit.backends.cpu.kernels.tile import Tiling
from onnxjit.backends.cpu.selection import integers
from onnxjit.backends.cpu.selection.panels import packed_once
from onnxjit.backends.cpu.selection.products import contract, has_few_columns, summed
from onnxjit.backends.cpu.targets import Target
from onnxjit.backends.operands import is_weight, reshaped, stored
from onnxjit.ir import Dim, Shape, Tensor, dims, dtypes
from onnxjit.ir.build import make, remake
from onnxjit.ir.movement import strided

MAX_SLICES = 9
SIGNAL_CHANNELS = 8
FRAMED_BYTES = 512 << 10  # of an image whose copy costs more than a kernel for each side of its padding
PASS_TAPS = 12  # as many as cost what one more pass over an image does


def window(target: Target, operands: Sequence[Tensor], shape: Shape, **attrs: Any) -> Tensor:
    dtype = operands[0].dtype
    return make("window", operands, shape, dtype, **attrs, tiling=Tiling.best(target, dtype, shape[-1]))


def _separated(target: Target, node: Tensor, x: Tensor) -> Tensor:
    """Large windows that overlap are combined along the last axis first, and then along the others."""
    attrs, (*outer, last) = node.attrs, node.attrs["kernel"]
    rows = math.prod(outer)
    if rows * last <= math.prod(attrs["strides"][:-1]) * (last + PASS_TAPS) + rows:
        return window(target, [x], node.shape, **attrs)
    idle = {"kernel": 1, "strides": 1, "dilations": 1, "before": 0, "after": 0}
    across = {name: (*[value] * len(outer), attrs[name][-1]) for name, value in idle.items()}
    down = {name: (*attrs[name][:-1], value) for name, value in idle.items()}
    x = window(target, [x], (*x.shape[:-2], *node.shape[-2:]), **attrs | across)
    return window(target, [x], node.shape, **attrs | down)


def pool(target: Target, node: Tensor, x: Tensor) -> Tensor:
    """A small window over an input that is not channels-last joins its slices, and transposes nothing."""
    attrs = node.attrs
    is_planar = x.primitive == "transpose" and x.inputs[0].primitive == "input" and x.attrs["order"][-1] == 1
    if not is_planar or math.prod(attrs["kernel"]) > MAX_SLICES or dims.estimate(node.shape[-2]) < 16:
        return _separated(target, node, x)
    fill = dtypes.identity(attrs["combiner"], x.dtype)
    planes = stored(ir.pad(ir.move_axis(x, -1, 1), [0, 0, *attrs["before"]], [0, 0, *attrs["after"]], fill))

    def shifted(tap: Sequence[int]) -> Tensor:
        starts = (0, 0, *(at * gap for at, gap in zip(tap, attrs["dilations"], strict=True)))
        shape = (*planes.shape[:2], *node.shape[1:-1])
        return make("slice", [planes], shape, x.dtype, starts=starts, steps=(1, 1, *attrs["strides"]))

    slices = map(shifted, itertools.product(*map(range, attrs["kernel"])))
    return ir.move_axis(functools.reduce(functools.partial(ir.apply, attrs["combiner"]), slices), 1, -1)


def _groups_in_lanes(target: Target, node: Tensor, x: Tensor, w: Tensor) -> Tensor:
    """Groups with as many results as inputs, in one vector. On turn t, input i's lane holds the sum for i + t."""
    *kernel, group, filters = map(ir.static_dim, w.shape)
    turn, channel = np.ogrid[:group, :filters]
    places = channel % group * filters + channel - channel % group + (channel + turn) % group
    w = ir.take(reshaped(w, math.prod(kernel), group * filters), ir.constant(places), 1)
    w = stored(reshaped(ir.move_axis(w, 1, 0), group * math.prod(kernel), filters))
    geometry = {name: node.attrs[name] for name in ("strides", "dilations", "before", "after")}
    return window(target, [x, w], node.shape, group=group, combiner="add", kernel=tuple(kernel), **geometry)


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


def _winograd(target: Target, node: Tensor, x: Tensor, w: Tensor, useful: float = 1.0) -> Tensor | None:
    attrs, (*kernel, depth, filters) = node.attrs, map(ir.static_dim, w.shape)
    groups, columns = attrs["groups"], filters // attrs["groups"]
    shape = (*node.shape[:-1], columns)
    if (method := winograd.choose(shape, kernel, attrs["strides"], attrs["dilations"], depth, target, useful)) is None:
        return None
    tiling = Tiling.best(target, node.dtype, columns)
    x = stored(reshaped(x, *x.shape[:-1], groups, depth))
    w = ir.transpose(reshaped(w, method.taps, depth, groups, columns), [2, 1, 0, 3])
    w = packed_once(reshaped(w, groups, depth * method.taps, columns), tiling.panel)
    return make("winograd", [x, w], node.shape, node.dtype, **attrs, tiling=tiling, method=method)


def _folded_winograd(target: Target, node: Tensor, x: Tensor, w: Tensor) -> Tensor | None:
    """Long strided filters lose their stride when each block of pixels becomes the channels of one pixel."""
    attrs, kernel, rank = node.attrs, list(map(ir.static_dim, w.shape[:-2])), x.rank - 2
    strides = attrs["strides"]
    taps = [-(-extent // stride) for extent, stride in zip(kernel, strides, strict=True)]
    if max(strides) == 1 or max(taps) < 3 or max(attrs["groups"], *attrs["dilations"]) > 1 or not is_weight(w):
        return None
    if math.prod(kernel) == max(kernel) and dims.estimate(w.shape[-2]) <= SIGNAL_CHANNELS:
        return None  # perhaps a spectrogram, whose silent frames must not take up their neighbours' rounding

    def folded(y: Tensor, first: int, blocks: Sequence[Dim]) -> Tensor:
        head, tail, sizes = y.shape[:first], y.shape[first + rank :], list(zip(blocks, strides, strict=True))
        y = strided(y, [0] * y.rank, (*head, *map(dims.product, sizes), *tail))
        y = reshaped(y, *head, *itertools.chain(*sizes), *tail)
        end = first + 2 * rank
        y = ir.transpose(y, [*range(first), *range(first, end, 2), *range(first + 1, end, 2), *range(end, y.rank)])
        return reshaped(y, *head, *blocks, math.prod(strides) * tail[0], *tail[1:])

    spare = [-extent % stride for extent, stride in zip(kernel, strides, strict=True)]
    after = [amount + more for amount, more in zip(attrs["after"], spare, strict=True)]
    blocks = [positions + count - 1 for positions, count in zip(node.shape[1:-1], taps, strict=True)]
    x = folded(ir.pad(x, [0, *attrs["before"], 0], [0, *after, 0]), 1, blocks)
    w = folded(ir.pad(w, [0] * w.rank, [*spare, 0, 0]), 0, taps)
    plain = remake(node, [x, w], strides=(1,) * rank, before=(0,) * rank, after=(0,) * rank)
    return _winograd(target, plain, x, w, math.prod(kernel) / math.prod((*taps, *strides)))


def _framed(x: Tensor, before: Shape, after: Shape, fill: Tensor | int) -> Tensor:
    """A padded image. A large one is a concat, so that the kernel that computes it writes it in place."""
    is_large = (
        dims.estimate(x.shape[0], 1) * dims.estimate(dims.product(x.shape[1:]), 128) * x.dtype.itemsize >= FRAMED_BYTES
    )
    if not is_large or not all(map(dims.nonnegative, (*before, *after))):
        return ir.pad(x, [0, *before, 0], [0, *after, 0], fill)
    value = fill if isinstance(fill, Tensor) else ir.constant(fill, x.dtype)
    for axis, amounts in reversed(list(enumerate(zip(before, after, strict=True), 1))):
        first, last = (ir.broadcast_to(value, (*x.shape[:axis], amount, *x.shape[axis + 1 :])) for amount in amounts)
        x = ir.concat([first, x, last], axis)
    return x


def _windows(node: Tensor, x: Tensor, kernel: Sequence[int], fill: Tensor | int = 0) -> Tensor:
    """[batch, *positions, *kernel, channels]."""
    attrs = node.attrs
    x = _framed(x, attrs["before"], attrs["after"], fill)
    if math.prod(kernel) > 1 or set(attrs["strides"]) != {1}:
        return ir.unfold(stored(x), kernel, attrs["strides"], attrs["dilations"])
    return reshaped(x, *node.shape[:-1], *kernel, x.shape[-1])


def conv(target: Target, exact: bool, node: Tensor, x: Tensor, w: Tensor) -> Tensor:
    rank, groups, (*kernel, depth, filters) = x.rank - 2, node.attrs["groups"], map(ir.static_dim, w.shape)
    if not depth or not filters:
        return ir.full(node.shape, 0, node.dtype)
    fits_lanes = groups > 1 and 1 < depth == filters // groups and target.width(node.dtype) % depth == 0
    if groups > 1 and (depth == 1 or (2 * filters // groups <= target.width(node.dtype) and depth <= 16)):
        return (_groups_in_lanes if fits_lanes else _narrow_groups)(target, node, x, w)
    if groups == 1 and math.prod(kernel) <= 7 and has_few_columns(target, w, depth):
        a = reshaped(_windows(node, x, kernel), *node.shape[:-1], 1, *kernel, depth)
        b = reshaped(stored(ir.move_axis(w, -1, 0)), *[1] * (rank + 1), filters, *kernel, depth)
        return summed(node.shape, a, b, range(rank + 2, a.rank))
    for transform in (_winograd, _folded_winograd) if not exact and node.dtype == dtypes.F32 else ():
        if (transformed := transform(target, node, x, w)) is not None:
            return transformed
    if fits_lanes and math.prod(kernel) > 1:
        return _groups_in_lanes(target, node, x, w)

    def multiply(x: Tensor, w: Tensor, fill: Tensor) -> Tensor:
        depth, filters = w.shape[-2:]
        a = reshaped(_windows(node, x, kernel, fill), *node.shape[:-1], *kernel, groups, depth)
        b = ir.move_axis(reshaped(w, math.prod(kernel) * depth, groups, filters // groups), 1, 0)
        return contract(target, (*node.shape[:-1], filters), ir.move_axis(a, -2, 1 + rank), b, rank + 1)

    if groups > 1 and depth % 2:
        return multiply(x, w, ir.constant(0, x.dtype))
    return integers.product(target, x, w, multiply, is_one_matrix=groups == 1)
