"""Pooling over windows and over whole images."""

from collections.abc import Sequence

from onnxjit import ir
from onnxjit.ir import Tensor, dims, dtypes
from onnxjit.ops.registry import operator
from onnxjit.ops.sliding import Ints, Window, channels_first, channels_last, spatial_shape


def _windows(
    x: Tensor, kernel: Sequence[int], strides: Ints, dilations: Ints, pads: Ints, auto_pad: str, ceil_mode: int
) -> tuple[Window, Window]:
    """The window as declared, and as it slides once `ceil_mode` has added to its padding."""
    image = spatial_shape(x)
    declared = Window.of(len(image), kernel, strides, dilations, pads).auto_padded(image, auto_pad)
    return declared, declared.rounded_up(image) if ceil_mode else declared


def _pool(combiner: str, x: Tensor, window: Window) -> Tensor:
    excesses = [n - span for n, span in zip(window.padded(x.shape[2:]), window.spans, strict=True)]
    if all(ir.assume(dims.at_most(0, excess)) for excess in excesses):
        return channels_first(ir.window(combiner, channels_last(x), window.kernel, *window.placement))
    # As in onnxruntime, a window that overhangs the padded image by less than a stride still takes one position.
    after = [high + dims.maximum(-excess, 0) for high, excess in zip(window.after, excesses, strict=True)]
    y = ir.window(combiner, channels_last(x), window.kernel, window.strides, window.dilations, window.before, after)
    for axis, (excess, step) in enumerate(zip(excesses, window.strides, strict=True), 1):
        y = ir.narrow(y, axis, 0, y.shape[axis] - dims.at_most(excess, -step))
    return channels_first(y)


def _spatial_axes(x: Tensor) -> range:
    return range(2, 2 + len(spatial_shape(x)))


def _positions_of_maxima(x: Tensor, y: Tensor, window: Window, column_major: bool) -> Tensor:
    """For each maximum in `y`, the flat position in `x` of the first element of its window that equals it."""
    image, rank = x.shape[2:], len(window.kernel)
    grid = ir.coordinates((*y.shape, *window.kernel))
    taps = [window.tap(axis, grid[2 + axis], grid[y.rank + axis]) for axis in range(rank)]
    # Padding is moved to the nearest element so that it can be read, and is then ruled out.
    inside = [ir.clamp(tap, 0, n - 1) for tap, n in zip(taps, image, strict=True)]
    values = ir.gather(x, [*grid[:2], *inside])
    chosen = ir.equal(values, ir.reshape(y, (*y.shape, *[1] * rank))) | ~ir.equal(values, values)
    offset = ir.constant(0, dtypes.I64)
    for tap, clamped, n in zip(taps, inside, image, strict=True):
        chosen, offset = chosen & ir.equal(tap, clamped), offset * n + clamped
    area = dims.product(image)
    first = ir.reduce("min", ir.where(chosen, offset, area), range(y.rank, y.rank + rank), keepdims=False)
    if column_major:
        rest, first = first, ir.constant(0, dtypes.I64)
        for n in reversed(image):
            rest, first = rest // n, first * n + rest - rest // n * n
    batch, channel, *_ = ir.coordinates(y.shape)
    return (batch * x.shape[1] + channel) * area + first


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    output_count: int = 1,
) -> Tensor | tuple[Tensor, Tensor]:
    """The largest element of each window and, as a second output, its position in the flattened input."""
    _, window = _windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = _pool("max", x, window)
    return y if output_count == 1 else (y, _positions_of_maxima(x, y, window, bool(storage_order)))


def _counts(x: Tensor, y: Tensor, window: Window, with_padding: bool) -> Tensor:
    """How many elements each window of `y` covers, ready to broadcast."""
    counts = ir.constant(1, x.dtype)
    for axis, (taps, step, gap) in enumerate(zip(window.kernel, window.strides, window.dilations, strict=True)):
        low, high, extent = window.before[axis], window.after[axis], x.shape[2 + axis]
        first, stop = (0, low + extent + high) if with_padding else (low, low + extent)
        if first == 0 and dims.nonnegative(stop - window.reach(y.shape[2:])[axis]):
            counts = counts * taps
            continue
        start = ir.along(ir.iota(y.shape[2 + axis]), 2 + axis, y.rank) * step
        skipped, reached = (ir.clamp((edge + gap - 1 - start) // gap, 0, taps) for edge in (first, stop))
        counts = counts * ir.cast(ir.maximum(reached - skipped, 1), x.dtype)
    return counts


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """The mean of each window. What `ceil_mode` adds beyond the declared padding never counts."""
    declared, window = _windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    sums = _pool("add", x, window)
    return sums / _counts(x, sums, declared, bool(count_include_pad))


def _root(total: Tensor, p: int) -> Tensor:
    ir.require(p > 0, "p must be positive, got {}", p)
    return ir.apply("sqrt", total) if p == 2 else total ** (1 / p)


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """The p-norm of each window."""
    _, window = _windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return _root(_pool("add", abs(x) ** p, window), p)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    """The mean of each channel's image."""
    return ir.mean(x, _spatial_axes(x))


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    """The largest element of each channel's image."""
    return ir.reduce("max", x, _spatial_axes(x))


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    """The p-norm of each channel's image."""
    return _root(ir.reduce("add", abs(x) ** p, _spatial_axes(x)), p)


@operator("MaxUnpool", widen=False)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """Zeros, with each element of `x` at the flat position that `max_pool` reported for it."""
    image = spatial_shape(x)
    window = Window.of(len(image), kernel_shape, strides, None, pads)
    shape = [*x.shape[:2], *window.image(image)] if output_shape is None else ir.as_dims(output_shape)
    ir.require(len(shape) == x.rank, "output_shape must have {} elements, got {}", x.rank, len(shape))
    zeros = ir.full([dims.product(shape)], 0, x.dtype)
    return ir.reshape(ir.scatter(zeros, [ir.conform(indices, x.shape, "the indices")], x), shape)
