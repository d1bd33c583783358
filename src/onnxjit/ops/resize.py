"""Resize and Upsample: one gather for nearest neighbours, else one weighted sum for each axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxjit import ir
from onnxjit.errors import InvalidArgument
from onnxjit.ir import Dim, DType, Tensor, dims, dtypes
from onnxjit.ops.arguments import check_option
from onnxjit.ops.interpolation import RADIUS, filter_weight, table_positions, total
from onnxjit.ops.registry import operator

_HALF_PIXEL = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_TRANSFORMS = (*_HALF_PIXEL, "asymmetric", "tf_half_pixel_for_nn", "align_corners", "tf_crop_and_resize")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_UNROLLED_TAPS = 8  # a longer filter becomes a reduction
_NEGLIGIBLE = 2.0**-70  # a weight that even float64 rounds away


@dataclass(frozen=True)
class _Axis:
    """How one axis goes from `extent` pixels to `size`."""

    number: int
    extent: Dim
    size: Dim
    scale: Tensor
    factor: int | None  # the scale, if it is known to be whole
    transform: str
    roi: tuple[Tensor, Tensor] | None

    @property
    def is_unchanged(self) -> bool:
        return self.factor == 1 and self.roi is None

    def sources(self, dtype: DType) -> Tensor:
        """Where in the input each pixel of the result lies."""
        at, scale = ir.cast(table_positions(self.size), dtype), ir.cast(self.scale, dtype)
        last, steps = self.extent - 1, dims.maximum(self.size - 1, 1)
        is_single = ir.constant(dims.equal(self.size, 1), dtypes.BOOL)
        if self.roi is not None:
            start, end = (ir.cast(bound, dtype) for bound in self.roi)
            return ir.where(is_single, 0.5 * (start + end) * last, start * last + at * (end - start) * last / steps)
        if self.transform in ("align_corners", "tf_crop_and_resize"):
            return at * last / steps
        if self.transform == "asymmetric":
            return at / scale
        centres = (at + 0.5) / scale
        if self.transform == "tf_half_pixel_for_nn":
            return ir.where(ir.equal(scale, 1), at, centres)
        if self.transform == "half_pixel_symmetric":
            return (1 - self.size / (scale * self.extent)) * self.extent / 2 + centres - 0.5
        return ir.where(is_single, 0, centres - 0.5) if self.transform == "pytorch_half_pixel" else centres - 0.5


def _nearest_pixels(axis: _Axis, rounding: str) -> Tensor:
    """`rounding` is a `nearest_mode`, or "legacy": up where the axis shrinks and down where it grows."""
    factor = axis.factor
    if factor and axis.transform not in ("align_corners", "tf_crop_and_resize"):
        # Pixel i lies at (2i + shift) / (2 * factor), so integers can do the rounding.
        shift = 1 - factor if axis.transform in _HALF_PIXEL else int(axis.transform != "asymmetric")
        bias = {"round_prefer_floor": factor - 1, "round_prefer_ceil": factor, "ceil": 2 * factor - 1}
        offset = (shift + bias.get(rounding, 0)) // 2
        pixels = (ir.iota(axis.size) + offset) // factor
        return ir.clamp(pixels, 0, axis.extent - 1) if offset else pixels
    at = axis.sources(dtypes.F32)  # as onnxruntime does, so that ties fall the same way
    below = ir.apply("floor", at)
    thresholds = {"ceil": 0, "floor": 1, "legacy": ir.cast(axis.scale >= 1, dtypes.F32)}
    threshold = thresholds.get(rounding, 0.5)
    goes_up = at - below >= threshold if rounding == "round_prefer_ceil" else at - below > threshold
    return ir.clamp(ir.cast(below, dtypes.I64) + ir.cast(goes_up, dtypes.I64), 0, axis.extent - 1)


def _nearest(x: Tensor, axes: Sequence[_Axis], rounding: str) -> Tensor:
    positions = ir.coordinates(x.shape)
    changed = [axis for axis in axes if not axis.is_unchanged]
    for axis in changed:
        positions[axis.number] = ir.along(_nearest_pixels(axis, rounding), axis.number, x.rank)
    return ir.gather(x, positions) if changed else x


def _taps(axis: _Axis, mode: str, a: float, antialias: bool, exclude_outside: bool) -> tuple[Tensor, Tensor]:
    """The pixels that each pixel of the result is made of and their weights, both as [taps, size]."""
    at = axis.sources(dtypes.F64)
    reach: Dim = RADIUS[mode]
    squeeze = ir.minimum(axis.scale, 1) if antialias else ir.constant(1.0)
    if antialias:
        widened = ir.bind(ir.cast(ir.apply("ceil", reach / squeeze), dtypes.I64), 1)
        reach = dims.minimum(widened, 2 * reach * (axis.extent + 1))  # a scale near 0 leaves no pixels to make
    below = ir.cast(ir.apply("floor", at), dtypes.I64)
    pixels = below + (table_positions(2 * reach) + (1 - reach))[:, None]
    weights = filter_weight(mode, (ir.cast(pixels, dtypes.F64) - at) * squeeze, a)
    if exclude_outside:
        weights = ir.where((pixels >= 0) & (pixels < axis.extent), weights, 0)
    if exclude_outside or antialias:
        sums = ir.reduce("add", weights, [0])
        weights = weights / ir.where(ir.equal(sums, 0), 1, sums)
    # A tap without weight must not fetch a neighbour's NaN, nor make one from zero times infinity.
    is_idle = ir.equal(weights, 0)
    return ir.clamp(ir.where(is_idle, below, pixels), 0, axis.extent - 1), ir.where(is_idle, _NEGLIGIBLE, weights)


def _filter(x: Tensor, axis: int, pixels: Tensor, weights: Tensor) -> Tensor:
    taps, weights = pixels.shape[0], ir.cast(weights, x.dtype)
    if isinstance(taps, int) and taps <= _UNROLLED_TAPS:
        return total(ir.take(x, pixels[tap], axis) * ir.along(weights[tap], axis, x.rank) for tap in range(taps))
    weights = ir.reshape(weights, (*weights.shape, *[1] * (x.rank - axis - 1)))
    return ir.reduce("add", ir.take(x, pixels, axis) * weights, [axis], keepdims=False)


def _interpolate(
    x: Tensor, axes: Sequence[_Axis], mode: str, a: float = -0.75, antialias: bool = False, exclude: bool = False
) -> Tensor:
    is_float = dtypes.is_float(x.dtype)
    y = ir.widen(x) if is_float else ir.cast(x, dtypes.F32 if x.dtype.itemsize == 1 else dtypes.F64)
    # Inner axes need true gathers and outer ones copy whole rows, so the inner go first, before the rows multiply.
    for axis in sorted(axes, key=lambda axis: -axis.number):
        if not axis.is_unchanged:
            y = _filter(y, axis.number, *_taps(axis, mode, a, antialias, exclude))
    if is_float:
        return ir.store_as(y, x.dtype)
    # onnxruntime truncates plain linear results. The nudge keeps a flat area from dropping by one.
    y = y * (1 + 4 * float(np.finfo(y.dtype).eps)) if mode == "linear" and not antialias else ir.apply("round", y)
    return ir.cast(ir.clamp(y, *dtypes.limits(x.dtype)), x.dtype)


def _scalars(vector: Tensor, count: int, what: str) -> list[Tensor]:
    """The elements of `vector`. Those that were constants before a concatenation still are."""
    vector = ir.conform(vector, [count], what)
    if vector.primitive == "concat" and dims.is_static(*(part.size for part in vector.inputs)):
        return [scalar for part in vector.inputs for scalar in _scalars(part, ir.static_dim(part.size), what)]
    return [vector[at] for at in range(count)]


def _scaled(extent: Dim, scale: Tensor) -> tuple[Dim, Tensor, int | None]:
    """The size, the scale and the whole factor of an axis that is given its scale."""
    scale = ir.cast(scale, dtypes.F32)
    if (value := ir.known_value(scale)) is not None:
        if not 0 < value < np.inf:
            raise InvalidArgument(f"scales must be positive and finite, got {value}")
        numerator, denominator = float(value).as_integer_ratio()
        if denominator <= 256:  # the product is exact, so the size can stay a formula
            return extent * numerator // denominator, ir.cast(scale, dtypes.F64), None if denominator > 1 else numerator
    size = ir.bind(ir.where(scale > 0, ir.cast(scale * extent, dtypes.I64), -1), -1)
    ir.require(dims.at_most(0, size), "scales must be positive")
    return dims.maximum(size, 0), ir.cast(scale, dtypes.F64), None


def _sized(extents: Sequence[Dim], sizes: Sequence[Dim], policy: str) -> list[tuple[Dim, Tensor, int | None]]:
    """The sizes, scales and whole factors of axes that are given their sizes."""
    for size in sizes:
        ir.require(dims.at_most(0, size), "sizes must not be negative, got {}", size)
    pairs = list(zip(extents, sizes, strict=True))
    scales = [ir.constant(size, dtypes.F64) / dims.maximum(extent, 1) for extent, size in pairs]
    if policy == "stretch":
        ratios = [1 if size == extent else 0 if extent == 0 else size // extent for extent, size in pairs]
        return [
            (size, scale, ratio if isinstance(ratio, int) and ratio * extent == size else None)
            for (extent, size), scale, ratio in zip(pairs, scales, ratios, strict=True)
        ]
    scale = scales[0]
    for other in scales[1:]:
        scale = ir.apply("min" if policy == "not_larger" else "max", scale, other)
    return [(ir.bind(ir.cast(scale * extent + 0.5, dtypes.I64), 0), scale, None) for extent in extents]


def _given(tensor: Tensor | None) -> Tensor | None:
    """Exporters leave an input out by passing an empty tensor."""
    return None if tensor is None or ir.static_dim(tensor.size) == 0 else tensor


def _plan(
    x: Tensor,
    numbers: Sequence[int],
    transform: str,
    scales: Tensor | None,
    sizes: Tensor | None = None,
    policy: str = "stretch",
    roi: Tensor | None = None,
) -> list[_Axis]:
    count, extents = len(numbers), [x.shape[number] for number in numbers]
    if scales is not None and sizes is None:
        targets = [_scaled(*pair) for pair in zip(extents, _scalars(scales, count, "scales"), strict=True)]
    elif sizes is not None and scales is None:
        targets = _sized(extents, [ir.bind(size) for size in _scalars(sizes, count, "sizes")], policy)
    else:
        raise InvalidArgument("exactly one of scales and sizes must be given")
    regions: list[tuple[Tensor, Tensor] | None] = [None] * count
    if roi is not None:
        bounds = _scalars(roi, 2 * count, "roi")
        for at, (start, end) in enumerate(zip(bounds[:count], bounds[count:], strict=True)):
            is_whole = ir.known_value(start) == 0 and ir.known_value(end) == 1 and targets[at][2] == 1
            regions[at] = None if is_whole else (start, end)
    return [_Axis(n, x.shape[n], *t, transform, r) for n, t, r in zip(numbers, targets, regions, strict=True)]


@operator("Resize", widen=False)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    """Resample `axes` by `scales` or to `sizes`."""
    transform = coordinate_transformation_mode
    check_option("mode", mode, ("nearest", *RADIUS))
    check_option("coordinate_transformation_mode", transform, _TRANSFORMS)
    check_option("keep_aspect_ratio_policy", keep_aspect_ratio_policy, ("stretch", "not_larger", "not_smaller"))
    roi = _given(roi) if transform == "tf_crop_and_resize" else None
    ir.require(roi is not None or transform != "tf_crop_and_resize", "tf_crop_and_resize needs a roi")
    numbers = ir.axes_of(axes or range(x.rank), x.rank)
    plan = _plan(x, numbers, transform, _given(scales), _given(sizes), keep_aspect_ratio_policy, roi)
    if mode == "nearest":
        check_option("nearest_mode", nearest_mode, _ROUNDINGS)
        y = _nearest(x, plan, nearest_mode)
    else:
        y = _interpolate(x, plan, mode, cubic_coeff_a, bool(antialias), bool(exclude_outside))
    for axis in plan:
        if axis.roi is not None:
            at = ir.along(axis.sources(dtypes.F32), axis.number, x.rank)
            y = ir.where((at < 0) | (at > axis.extent - 1), extrapolation_value, y)
    return y


@operator("Resize", until=10, widen=False)
@operator("Upsample", widen=False)
def upsample(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    """Resample every axis by its scale, with the first pixels of input and result aligned."""
    check_option("mode", mode, ("nearest", "linear", "bilinear"))
    plan = _plan(x, range(x.rank), "asymmetric", scales)
    return _nearest(x, plan, "legacy") if mode == "nearest" else _interpolate(x, plan, "linear")


@operator("Upsample", until=8, widen=False)
def _upsample_by_attribute(x: Tensor, *, scales: Sequence[float], mode: str = "nearest") -> Tensor:
    return upsample(x, ir.constant(scales, dtypes.F32), mode=mode)
