"""Sampling images at positions that are data: flow fields and regions of interest."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxjit import ir
from onnxjit.ir import Dim, Tensor, dims, dtypes
from onnxjit.ops.arguments import check_option
from onnxjit.ops.indexing import require_nonnegative
from onnxjit.ops.interpolation import RADIUS, filter_weight, total
from onnxjit.ops.registry import operator
from onnxjit.ops.sliding import channels_first, channels_last

_MANY_CHANNELS = 8
_FAR = 2.0**30  # coordinates stop here, so that an infinite one has finite weights


class _Tap(NamedTuple):
    """A pixel on one axis that contributes to each sample."""

    pixel: Tensor
    weight: Tensor
    counts: Tensor  # false where the sample reads zero instead


def _neighbours(at: Tensor, mode: str) -> list[tuple[Tensor, Tensor]]:
    """The pixels around the coordinates `at`, each with its weight."""
    if mode == "nearest":
        return [(ir.cast(ir.apply("round", at), dtypes.I64), ir.constant(1, at.dtype))]
    below = ir.apply("floor", at)
    steps = range(1 - RADIUS[mode], 1 + RADIUS[mode])
    return [(ir.cast(below, dtypes.I64) + step, filter_weight(mode, at - below - step)) for step in steps]


def _weighted_pixels(
    x: Tensor, before: Sequence[Tensor], taps: Sequence[Sequence[_Tap]], after: Sequence[Tensor] = ()
) -> Iterator[Tensor]:
    """A term for each combination of one tap per spatial axis. `before` and `after` index the other axes."""
    for corner in itertools.product(*taps):
        values = ir.gather(x, [*before, *(tap.pixel for tap in corner), *after])
        weight = functools.reduce(lambda a, b: a * b, (tap.weight for tap in corner))
        counts = functools.reduce(lambda a, b: a & b, (tap.counts for tap in corner))
        yield ir.where(counts, values * weight, 0)


def _flattened(corner: Sequence[_Tap], image: Sequence[Dim]) -> _Tap:
    """One tap for each axis, as a tap among all of an image's pixels."""
    result = corner[0]
    for tap, extent in zip(corner[1:], image[1:], strict=True):
        result = _Tap(result.pixel * extent + tap.pixel, result.weight * tap.weight, result.counts & tap.counts)
    return result


def _padded_tap(pixel: Tensor, weight: Tensor, extent: Dim, padding_mode: str, align_corners: int) -> _Tap:
    if padding_mode == "reflection":
        # The mirror stands on the outermost pixel's centre if corners are aligned, and else on its edge.
        period = dims.maximum(2 * (extent - 1) if align_corners else 2 * extent, 1)
        pixel = pixel - pixel // period * period
        pixel = ir.minimum(pixel, period - (0 if align_corners else 1) - pixel)
    inside = ir.clamp(pixel, 0, extent - 1)
    return _Tap(inside, weight, ir.equal(inside, pixel) if padding_mode == "zeros" else ir.constant(True))


@operator("GridSample", widen=False)
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    """Sample x [N, C, *image] at grid [N, *result, axes], whose coordinates span [-1, 1] and list the last first."""
    mode = {"bilinear": "linear", "bicubic": "cubic"}.get(mode, mode)
    check_option("mode", mode, ("nearest", *RADIUS))
    check_option("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    ir.require(
        x.rank == grid.rank > 2, "the input and the grid need one rank above 2, got {} and {}", x.rank, grid.rank
    )
    grid = ir.conform(grid, (x.shape[0], *grid.shape[1:-1], x.rank - 2), "the grid")
    exact = dtypes.F64 if dtypes.F64 in (x.dtype, grid.dtype) or x.dtype.kind in "iu" else dtypes.F32
    # A sample's channels share its position, so many of them are best gathered as one row.
    is_deep = dims.estimate(x.shape[1]) >= _MANY_CHANNELS
    (batch, channels, *image), taps = x.shape, []
    for axis, extent in enumerate(image):
        unit = ir.cast(grid[..., -1 - axis, None] if is_deep else grid[:, None, ..., -1 - axis], exact) + 1
        at = ir.clamp(unit / 2 * (extent - 1) if align_corners else (unit * extent - 1) / 2, -_FAR, _FAR)
        taps.append([_padded_tap(*pair, extent, padding_mode, align_corners) for pair in _neighbours(at, mode)])
    corners = [_flattened(corner, image) for corner in itertools.product(*taps)]
    images, planes = ir.along(ir.iota(batch), 0, x.rank), ir.along(ir.iota(channels), 1, x.rank)
    before, after = ([images], [channels_last(planes)]) if is_deep else ([images, planes], [])
    pixels = ir.reshape(x, (batch, channels, dims.product(image)))
    pixels = channels_last(pixels) if is_deep else pixels
    if mode == "nearest":
        y = ir.where(corners[0].counts, ir.gather(pixels, [*before, corners[0].pixel, *after]), 0)
    else:
        y = total(_weighted_pixels(ir.cast(pixels, exact), before, [corners], after))
        y = ir.store_as(y, x.dtype) if dtypes.is_storage(x.dtype) else ir.cast(y, x.dtype)
    return channels_first(y) if is_deep else y


@operator("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    """The grid for GridSample that applies the affine maps `theta` to an image of shape `size`."""
    shape = ir.as_dims(size)
    ir.require(len(shape) in (4, 5), "size must have 4 or 5 elements, got {}", len(shape))
    rank = len(shape) - 2
    ir.require(theta.rank == 3, "theta must have rank 3, got {}", theta.rank)
    theta = ir.conform(theta, (theta.shape[0], rank, rank + 1), "theta")
    maps = ir.reshape(theta, (theta.shape[0], *[1] * rank, rank, rank + 1))
    terms = [maps[..., rank]]
    for axis, extent in enumerate(shape[2:]):
        at = ir.cast(ir.iota(extent), theta.dtype)
        steps = dims.maximum(extent - 1, 1)
        unit = 1 - 2 * (extent - 1 - at) / steps if align_corners else (2 * at + 1) / extent - 1
        terms.append(maps[..., rank - 1 - axis] * ir.along(unit, 1 + axis, rank + 2))
    return total(terms)


# Pooling of regions works on [regions, rows, columns, samples down a bin, samples across it, channels].
_REGION_RANK = 6


def _per_region(values: Tensor) -> Tensor:
    return ir.along(values, 0, _REGION_RANK)


def _bins(axis: int, count: int) -> Tensor:
    ir.require(count > 0, "the pooled size must be positive, got {}", count)
    return ir.along(ir.iota(count), 1 + axis, _REGION_RANK)


def _samples(axis: int, counts: Tensor) -> Tensor:
    """Positions inside a bin, as many as the largest of `counts`."""
    most = ir.bind(ir.reduce("max", counts, range(counts.rank)), 1)
    return ir.along(ir.iota(most), 3 + axis, _REGION_RANK)


def _regions(x: Tensor, rois: Tensor, columns: int) -> Tensor:
    ir.require(x.rank == 4 and rois.rank == 2, "input and rois need ranks 4 and 2, got {} and {}", x.rank, rois.rank)
    return ir.conform(rois, (rois.shape[0], columns), "rois")


def _images(batch_indices: Tensor, rois: Tensor) -> Tensor:
    images = ir.cast(ir.conform(batch_indices, rois.shape[:1], "batch_indices"), dtypes.I64)
    require_nonnegative(images, "batch indices")
    return _per_region(images)


def _channels(x: Tensor) -> Tensor:
    return ir.along(ir.iota(x.shape[1]), -1, _REGION_RANK)


def _largest(values: Tensor, used: Tensor) -> Tensor:
    """The maximum over each bin's samples, or 0 for a bin that has none."""
    largest = ir.reduce("max", ir.where(used, values, -np.inf), [3, 4], keepdims=False)
    return channels_first(ir.where(ir.reduce("max", used, [3, 4], keepdims=False), largest, 0))


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    """Pool each region (x1, y1, x2, y2) into a fixed number of bins, from bilinear samples."""
    check_option("mode", mode, ("avg", "max"))
    check_option("coordinate_transformation_mode", coordinate_transformation_mode, ("half_pixel", "output_half_pixel"))
    ir.require(sampling_ratio >= 0, "sampling_ratio must not be negative, got {}", sampling_ratio)
    is_shifted = coordinate_transformation_mode == "half_pixel"
    corners = _regions(x, rois, 4) * spatial_scale - 0.5 * is_shifted
    taps, used, samples = [], ir.constant(True), ir.constant(1, x.dtype)
    for axis, (extent, bins) in enumerate(zip(x.shape[2:], (output_height, output_width), strict=True)):
        start, end = _per_region(corners[:, 1 - axis]), _per_region(corners[:, 3 - axis])
        step = (end - start if is_shifted else ir.maximum(end - start, 1)) / bins
        count = ir.constant(sampling_ratio, x.dtype) if sampling_ratio else ir.apply("ceil", step)
        sample = ir.cast(_samples(axis, ir.cast(count, dtypes.I64)), x.dtype)
        at = start + ir.cast(_bins(axis, bins), x.dtype) * step + (sample + 0.5) * step / count
        counts = (sample < count) & (at >= -1) & (at <= extent)
        pairs = _neighbours(ir.clamp(at, 0, extent - 1), "linear")
        taps.append([_Tap(ir.minimum(pixel, extent - 1), weight, counts) for pixel, weight in pairs])
        used, samples = used & (sample < count), samples * ir.maximum(count, 1)
    terms = _weighted_pixels(channels_last(x), [_images(batch_indices, rois)], taps, [_channels(x)])
    if mode == "max":
        return _largest(functools.reduce(ir.maximum, terms), used)
    return channels_first((ir.reduce("add", total(terms), [3, 4]) / samples)[:, :, :, 0, 0])


@operator("RoiAlign", until=15)
def _roi_align_unshifted(x: Tensor, rois: Tensor, batch_indices: Tensor, **attributes: Any) -> Tensor:
    attributes.setdefault("coordinate_transformation_mode", "output_half_pixel")
    return roi_align(x, rois, batch_indices, **attributes)


@operator("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Tensor:
    """The largest pixel in each bin of each region (image, x1, y1, x2, y2)."""
    ir.require(len(pooled_shape) == 2, "pooled_shape must have 2 elements, got {}", len(pooled_shape))
    rois = _regions(x, rois, 5)
    scaled = rois[:, 1:] * spatial_scale
    corners = ir.apply("floor", abs(scaled) + 0.5) * ir.where(scaled < 0, -1, ir.constant(1, x.dtype))  # ties go out
    pixels, used = [], ir.constant(True)
    for axis, (extent, bins) in enumerate(zip(x.shape[2:], pooled_shape, strict=True)):
        start, end = _per_region(corners[:, 1 - axis]), _per_region(corners[:, 3 - axis])
        step, at = ir.maximum(end - start + 1, 1) / bins, ir.cast(_bins(axis, bins), x.dtype)
        edges = ir.apply("floor", at * step), ir.apply("ceil", (at + 1) * step)
        low, high = (ir.clamp(ir.cast(start + edge, dtypes.I64), 0, extent) for edge in edges)
        pixel = low + _samples(axis, high - low)
        pixels.append(ir.minimum(pixel, extent - 1))
        used = used & (pixel < high)
    return _largest(ir.gather(channels_last(x), [_images(rois[:, 0], rois), *pixels, _channels(x)]), used)
